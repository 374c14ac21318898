"""The dialect for each `protocol=`: the provider's own tool calls, or calls that are written as JSON or as text.

The json and text dialects list the tools in the prompt, and read calls out of the reply's text. They send a
conversation as plain alternating messages, and it is stored as native ones all the same.
"""

import json
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolMessage

from wayline.engine.model.chain import ask, ask_json, call_with_tools, closed_object
from wayline.engine.model.claude import BOUND_TO
from wayline.engine.model.dialects.base import Dialect, TurnRequest, ask_typed
from wayline.engine.model.dialects.examples import react_example
from wayline.engine.model.dialects.text_form import StreamedAnswer, means_answer, parse_text, turn_of
from wayline.engine.model.exchange import (
    BACKGROUND,
    CUT_OFF,
    Reply,
    Request,
    Turn,
    arrange,
    blocks_of,
    call_in,
    calls_amid_prose,
    ending_of,
    stray_calls,
    text_of,
)
from wayline.engine.model.output import Output, may_decline
from wayline.engine.model.profile import name_of, profile_of
from wayline.engine.model.provider_errors import Refused
from wayline.engine.model.setup import Setup
from wayline.engine.model.streaming import Prose, Trimmed
from wayline.engine.run.scope import Scope
from wayline.engine.tools.tool import Toolbox
from wayline.state.errors import ReplyError
from wayline.state.literals import find_object
from wayline.state.media import blocks_in, naming
from wayline.state.trace import Repair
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
            observed = f"{earlier}Observation: {result}"
            shown.append(HumanMessage(observed, response_metadata={BACKGROUND: [observed]}))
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
            closed_object(tool={"enum": [tool.name]}, args={"additionalProperties": False, **tool.offered})
            for tool in tools.values()
        ]
        thought = {"thought": {"type": "string"}} if self.thinks else {}
        typed, model = self.setup.typed, self.setup.model_for("executor")
        answer = dict(typed.reply_schema(may_decline=may_decline(model))) if typed else {"type": "string"}
        definitions = {"$defs": answer.pop("$defs")} if "$defs" in answer else {}
        return closed_object(**thought, action={"anyOf": [*calls, closed_object(answer=answer)]}) | definitions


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


_MOST_PAUSES = 10
_TOOK_A_CALL = "Took a tool call that the server left in the reply's text."
_PROSE = partial(Prose, unless=("{", "`"), until="<tool_call>")


class NativeDialect(Dialect):
    async def turn(self, scope: Scope, asked: TurnRequest) -> tuple[Turn, Reply]:
        request, typed = replace(asked.request, tools=asked.tools.declarations), self.setup.typed
        if typed and not request.tools:
            answer, reply = await ask_typed(scope, request, typed)
            return Turn(answer=answer), reply
        if asked.tool_choice and request.tools:
            request = replace(request, options={"tool_choice": asked.tool_choice})
        if typed:
            request = replace(request, schema=typed.reply_schema(may_decline=may_decline(request.model)))
        else:
            request = replace(request, visible=_PROSE, verbatim=True)
        return await ask(scope, request, partial(_read, scope, asked, typed), through=_to_its_end)


async def _to_its_end(scope: Scope, request: Request) -> Reply:
    """Claude pauses a long turn with its own tools, and goes on when it is sent that turn back."""
    reply = await call_with_tools(scope, request)
    for _ in range(_MOST_PAUSES):
        begun = reply.message
        if ending_of(begun)[1] != "pause_turn" or isinstance(begun.content, str):
            break
        reply = await call_with_tools(scope, replace(request, messages=[*request.messages, begun]))
        whole = reply.message.model_copy(update={"content": [*begun.content, *blocks_of(reply.message)]})
        if BOUND_TO in begun.response_metadata:
            whole.response_metadata[BOUND_TO] = begun.response_metadata[BOUND_TO]
        reply = replace(reply, message=whole, text=text_of(whole).strip())
    return reply


def _read(scope: Scope, asked: TurnRequest, typed: Output | None, reply: Reply) -> tuple[Turn, Reply]:
    if reply.calls:
        profile_of(asked.request.model).native_tools = True
        return Turn(reply.text, reply.calls), reply
    if reply.cut_off:
        raise ReplyError(CUT_OFF)
    if reply.dropped_tools and not asked.tools.hosted:
        scope.run.show_answer("")
        raise Refused(
            f"The server of {name_of(asked.request.model)} drops the tools: the prompt that it reports is too short "
            'to hold them. Its chat template may have no tool support, which protocol="json" does not need.'
        )
    turn = _left_in_text(reply, asked.tools) or _amid_prose(reply, asked) or Turn(answer=reply.answer())
    if turn.calls and typed and _is_a_value(reply.text, typed):
        raise ReplyError(
            'That JSON may be a call or the answer. Send a call as a tool call, and the answer as "value".'
        )
    return turn, reply


def _is_a_value(text: str, typed: Output) -> bool:
    try:
        return isinstance(typed.read(text).data, dict)
    except ReplyError:
        return False


def _left_in_text(reply: Reply, tools: Toolbox) -> Turn | None:
    """Some servers fail to lift a call out of the reply's text or reasoning."""
    last_thought = reply.reasoning[max(0, reply.reasoning.rfind("<tool_call>")) :]
    calls = stray_calls(reply.text or last_thought)
    unknown = [call.name for call in calls if not tools.find(call.name)]
    if calls and not unknown:
        return Turn(calls=calls, repairs=[_TOOK_A_CALL])
    if not calls or not re.search(r'<tool_call>|"action_input"', reply.text):
        return None
    if (turn := turn_of("", calls[0])).answer:
        return turn
    raise ReplyError(tools.unknown(unknown[0]))


def _amid_prose(reply: Reply, asked: TurnRequest) -> Turn | None:
    """Take a call that ends the reply on a line of its own. Any other may be an example, so it goes back to the model.

    So does one that may be quoted from the conversation, or whose endpoint has shown that it makes native calls.
    """
    if not (found := calls_amid_prose(reply.text, asked.tools)):
        return None
    (call, start, end), request = found[0], asked.request
    lead = reply.text[:start]
    stands_alone = end == len(reply.text) and lead.rstrip(" \t").endswith("\n") and lead.count("```") % 2 == 0
    as_json = re.compile(rf"""["']{re.escape(call.name)}\\*["']""")
    may_be_quoted = any(as_json.search(text_of(message)) for message in request.messages)
    if stands_alone and not may_be_quoted and not profile_of(request.model).native_tools:
        return Turn(lead.strip(), [call], repairs=[_TOOK_A_CALL])
    raise ReplyError(
        f"Your reply holds a call of {call.name} as text, so it was not made. To make it, send it as a tool call, with "
        "no other text. If you only mean to show it, answer again with that JSON as inline code, in single backticks."
    )


def dialect_for(setup: Setup, role: str) -> Dialect:
    """The dialect of a role's model, where native tool calls play no part."""
    return (profile_of(setup.model_for(role)).dialect or JsonDialect)(setup)


class AutoDialect(NativeDialect):
    """Native calls, until the endpoint shows that it cannot do them."""

    async def turn(self, scope: Scope, asked: TurnRequest) -> tuple[Turn, Reply]:
        profile = profile_of(asked.request.model)
        is_native_only = bool(asked.tools.hosted) or not asked.tools
        if profile.native_tools is not False or is_native_only:
            try:
                return await super().turn(scope, asked)
            except Refused as error:
                if profile.native_tools or is_native_only:
                    raise
                scope.log(Repair(text=f"Switched to the json protocol. {error}"))
        found = await dialect_for(self.setup, "executor").turn(scope, asked)
        profile.native_tools = False  # only now: the refusal may have had another cause
        return found


_BY_PROTOCOL: dict[str, type[Dialect]] = {
    "auto": AutoDialect,
    "native": NativeDialect,
    "json": JsonDialect,
    "text": TextDialect,
}


def dialect_for_turns(setup: Setup) -> Dialect:
    """ReAct's dialect, which the user may name as `protocol=`."""
    return _BY_PROTOCOL[setup.protocol](setup)
