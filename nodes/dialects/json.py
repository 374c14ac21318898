"""One action a turn, as JSON under a schema."""

import re
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from langchain_core.utils.json import parse_partial_json

from wayline.nodes.dialects.asking import Turn, TurnRequest
from wayline.nodes.dialects.base import Dialect
from wayline.nodes.dialects.examples import react_example
from wayline.nodes.dialects.text_form import means_answer, turn_of
from wayline.nodes.dialects.transcript import Notation, Said, transcribed
from wayline.nodes.model.reply import CUT_OFF, Reply, call_in
from wayline.nodes.model.structured import ask_json, closed_object
from wayline.nodes.runtime.scope import Scope
from wayline.nodes.tools.toolbox import Toolbox
from wayline.state.errors import ReplyError
from wayline.state.literals import find_object
from wayline.state.values import as_text

_HALF_AN_ESCAPE = re.compile(r"\\u[0-9a-fA-F]{0,3}$")


class JsonDialect(Dialect):
    async def turn(self, scope: Scope, asked: TurnRequest) -> tuple[Turn, Reply]:
        rules = self.setup.prompts.json_format if self.thinks else self.setup.prompts.json_format_act
        notation = Notation(rules, asked.tools.listing(), self._written, example=react_example())
        request = replace(transcribed(asked.request, asked.tools, notation), visible=_answer_so_far)
        schema = self._schema(asked.tools)
        return await ask_json(scope, request, schema, lambda reply: (read_json(reply, asked.tools), reply))

    def _written(self, said: Said) -> str:
        thought = {"thought": said.thought} if self.thinks else {}
        actions = [{"tool": name, "args": args} for name, args in said.calls] or [{"answer": said.answer}]
        return "\n".join(as_text({**thought, "action": action}) for action in actions)

    def _schema(self, tools: Toolbox) -> dict[str, Any]:
        """Each tool with its own arguments: small models do far better when only valid calls can be decoded."""
        calls = [
            closed_object(tool={"enum": [tool.name]}, args={"additionalProperties": False, **tool.schema})
            for tool in tools.values()
        ]
        thought = {"thought": {"type": "string"}} if self.thinks else {}
        return closed_object(**thought, action={"anyOf": [*calls, closed_object(answer={"type": "string"})]})


def read_json(reply: Reply, tools: Collection[str] = ()) -> Turn:
    if reply.calls:
        return Turn(reply.text, reply.calls)
    try:
        data = find_object(reply.text)
    except ReplyError as error:
        raise ReplyError(CUT_OFF) if reply.cut_off else error from None
    thought = as_text(data.get("thought") or "")
    action = data["action"] if isinstance(data.get("action"), dict) else data
    answer = next((action[key] for key in ("answer", "final_answer") if action.get(key) not in (None, "")), None)
    if (call := call_in(data)) and (answer is None or not means_answer(call.name, tools)):
        return turn_of(thought, call, tools)
    if answer is None or not as_text(answer).strip():
        raise ReplyError('The "action" must be {"tool": ..., "args": {...}} or {"answer": ...}.')
    return Turn(thought, answer=as_text(answer).strip())


def _answer_so_far(text: str) -> str:
    try:
        answer = parse_partial_json(_HALF_AN_ESCAPE.sub("", text[text.index("{") :]))["action"]["answer"]
    except (ValueError, LookupError, TypeError, RecursionError):
        return ""
    return answer.encode(errors="ignore").decode().strip() if isinstance(answer, str) else ""
