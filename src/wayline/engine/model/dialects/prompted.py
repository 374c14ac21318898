"""The json and text dialects, which list the tools in the prompt and read calls out of the reply's text.

A conversation is sent as plain alternating messages, and stored as native ones all the same.
"""

import json
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolMessage

from wayline.engine.model.chain import ask
from wayline.engine.model.dialects.asking import Turn, TurnRequest
from wayline.engine.model.dialects.base import Dialect
from wayline.engine.model.dialects.examples import react_example
from wayline.engine.model.dialects.text_form import StreamedAnswer, means_answer, parse_text, turn_of
from wayline.engine.model.messages import arrange, text_of
from wayline.engine.model.reply import CUT_OFF, Reply, call_in
from wayline.engine.model.request import Request
from wayline.engine.model.streaming import Trimmed
from wayline.engine.model.structured import ask_json, closed_object
from wayline.engine.run.scope import Scope
from wayline.engine.tools.tool import Toolbox
from wayline.state.errors import ReplyError
from wayline.state.literals import find_object
from wayline.state.media import blocks_in, naming
from wayline.state.values import as_text


@dataclass(frozen=True)
class Said:
    """One of the model's earlier turns."""

    thought: str
    calls: list[tuple[str, dict[str, Any]]]
    answer: str


@dataclass(frozen=True)
class Notation:
    """How a dialect writes each part of a conversation."""

    rules: str
    listing: str
    turn: Callable[[Said], str]
    example: Sequence[AnyMessage] = ()
    """A worked example in native messages, to be written like the rest."""
    written_example: Sequence[AnyMessage] = ()
    result: Callable[[str], str] = str
    lists_tools_last: bool = False
    """List the tools with the newest task. With the first, each request extends the one before, and caches hit."""


def transcribed(request: Request, tools: Toolbox, notation: Notation) -> Request:
    shown, task = list(notation.written_example), None
    opening = request.task if notation.lists_tools_last else request.opening or request.task
    for message in [*notation.example, *request.messages]:
        if isinstance(message, AIMessage):
            shown.append(AIMessage(notation.turn(_said(message, tools))))
        elif isinstance(message, ToolMessage):
            earlier = f"{shown.pop().content}\n" if shown[-1].type == "human" else ""
            result = naming(notation.result(text_of(message)), blocks_in(message))
            shown.append(HumanMessage(f"{earlier}Observation: {result}"))
        elif message is opening:
            head, body = f"{notation.listing}\n\nTask: ", message.content
            task = HumanMessage(head + body if isinstance(body, str) else [{"type": "text", "text": head}, *body])
            shown.append(task)
        elif message.type != "system":
            shown.append(message)
    system = [text_of(message) for message in request.messages if message.type == "system"]
    return replace(
        request,
        messages=arrange([*system, notation.rules], shown),
        task=task,
        opening=request.opening if notation.lists_tools_last else None,
    )


def _said(message: AIMessage, tools: Toolbox) -> Said:
    calls = [(tool.name if (tool := tools.find(c["name"])) else c["name"], c["args"]) for c in message.tool_calls]
    if calls:
        return Said(text_of(message), calls, "")
    return Said(message.response_metadata.get("thought", ""), [], text_of(message))


_ACTION = re.compile(r'"action"\s*:')
_ANSWER = re.compile(r'\s*\{(?:\s*"\w+"\s*:\s*"[^"\\]*"\s*,)*\s*"answer"\s*:\s*"')
_LONGEST_OPENING = 200
_CHARACTERS = re.compile(r'(?:[^"\\]+|\\["\\/bfnrt]|\\u(?i:(?!d[89ab])[0-9a-f]{4}|d[89ab][0-9a-f]{2}(?=.{6})))*+', re.S)
"""Of a JSON string, up to its end or to half an escape. The first of a surrogate pair waits for the second."""


class JsonDialect(Dialect):
    async def turn(self, scope: Scope, asked: TurnRequest) -> tuple[Turn, Reply]:
        rules = self.setup.prompts.json_format if self.thinks else self.setup.prompts.json_format_act
        notation = Notation(rules, asked.tools.listing(), self._written, example=react_example())
        request = replace(transcribed(asked.request, asked.tools, notation), visible=StreamedJsonAnswer)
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


class StreamedJsonAnswer:
    """For streaming: the text of the action's `answer`."""

    def __init__(self) -> None:
        self._unread, self._trimmed = "", Trimmed()
        self._place: Literal["before", "action", "answer", "after"] = "before"

    def __call__(self, piece: str) -> str:
        text = self._unread + piece
        if self._place == "before" and (key := _ACTION.search(text)):
            text, self._place = text[key.end() :], "action"
        if self._place == "action" and (opening := _ANSWER.match(text)):
            text, self._place = text[opening.end() :], "answer"
        if self._place == "answer":
            return self._read(text)
        if self._place == "action" and len(text) > _LONGEST_OPENING:
            self._place = "after"
        self._unread = text[-_LONGEST_OPENING:]
        return ""

    def _read(self, text: str) -> str:
        whole = _CHARACTERS.match(text)
        assert whole  # the pattern can match nothing
        self._unread = text[whole.end() :]
        if self._unread.startswith('"') or len(self._unread) > _LONGEST_OPENING:
            self._place = "after"
        return self._trimmed(json.loads(f'"{whole[0]}"', strict=False).encode(errors="ignore").decode())


class TextDialect(Dialect):
    async def turn(self, scope: Scope, asked: TurnRequest) -> tuple[Turn, Reply]:
        rules = self.setup.prompts.text_format if self.thinks else self.setup.prompts.text_format_act
        notation = Notation(rules, asked.tools.listing(), self._written, example=react_example())
        request = replace(transcribed(asked.request, asked.tools, notation), visible=StreamedAnswer)
        return await ask(scope, request, partial(read_text, tools=asked.tools))

    def _written(self, said: Said) -> str:
        actions = [f"{name}\nAction Input: {as_text(args)}" for name, args in said.calls]
        return labelled(said.thought if self.thinks else "", actions, said.answer)


def labelled(thought: str, actions: list[str], answer: str) -> str:
    lines = [f"Action: {action}" for action in actions] or [f"Final Answer: {answer}"]
    return "\n".join([f"Thought: {thought}", *lines] if thought else lines)


def read_text(reply: Reply, tools: Collection[str] = ()) -> tuple[Turn, Reply]:
    if reply.calls:
        return Turn(reply.text, reply.calls), reply
    return parse_text(reply.text, cut_off=reply.cut_off, tools=tools), reply
