"""A model's reply, with its reasoning set apart and its tool calls read strictly."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import AIMessage, ToolCallChunk

from wayline.nodes.model.endings import ending_of, refusal_text
from wayline.nodes.model.messages import text_of
from wayline.state.errors import ReplyError
from wayline.state.literals import find_object, read_value
from wayline.state.plain_data import plain
from wayline.state.values import as_text, clip

CUT_OFF = "Your reply was cut off. Write a shorter one."
REFUSED = "The model refused"
THINK_END = re.compile(r"(?<!`)</think(?:ing)?>")
THINK_START = re.compile(r"\s*<think(?:ing)?>")
_NAME_KEYS = ("tool", "name", "action", "tool_name", "function")
_ARGS_KEYS = ("args", "arguments", "action_input", "parameters", "input", "tool_input")


class Refusal(ReplyError):
    def __init__(self, reason: str, message: AIMessage | None = None) -> None:
        super().__init__(reason)
        self.message = message


@dataclass
class ToolRequest:
    """A call as the model asked for it."""

    name: str
    args: dict[str, Any] = field(default_factory=dict)
    id: str | None = None
    positional: list[Any] = field(default_factory=list)
    problem: str = ""
    """Why the arguments cannot be read. Such a call is never run."""


@dataclass
class Reply:
    message: AIMessage
    text: str
    reasoning: str = ""
    calls: list[ToolRequest] = field(default_factory=list)
    cut_off: bool = False
    refusal: str = ""
    repairs: list[str] = field(default_factory=list)
    dropped_tools: bool = False
    withheld: frozenset[str] = frozenset()
    """The tools that middleware took out of the request."""

    def answer(self) -> str:
        """The text, if it can stand as an answer."""
        if self.cut_off:
            raise ReplyError(CUT_OFF)
        if not self.text:
            raise ReplyError("Your reply was empty. Write the answer.")
        return self.text


def read_reply(message: AIMessage, streamed_calls: Sequence[ToolCallChunk] = ()) -> Reply:
    """`streamed_calls` holds raw arguments, since LangChain completes cut-off ones by guesswork."""
    about, extra = message.response_metadata, message.additional_kwargs
    inline, text = split_reasoning(plain(text_of(message)))
    blocks = [] if isinstance(message.content, str) else message.content_blocks
    given = [extra.get("reasoning_content"), *(block.get("reasoning") for block in blocks), inline]
    reply = Reply(
        message, text, plain("\n".join(dict.fromkeys(part for part in given if isinstance(part, str) and part)))
    )
    ending, name = ending_of(message)
    reply.cut_off = ending != "good"
    if ending == "refused":
        reply.refusal = f"{REFUSED} ({name}). {clip(plain(refusal_text(message)), 500)}".strip()
    reply.repairs = list(about.get("repairs", []))
    if inline:
        reply.repairs.append("Took the model's reasoning out of its reply.")
    written: Sequence[Mapping[str, Any]] = streamed_calls or [*message.tool_calls, *message.invalid_tool_calls]
    for raw in written:
        call = ToolRequest(plain(raw.get("name") or "unnamed"), id=raw.get("id"))
        try:
            call.args = _read_arguments(raw.get("args"), reply)
        except ReplyError as error:
            call.problem = f"The call was not run. {error} Send the arguments as one whole JSON object."
        reply.calls.append(call)
    return reply


def _read_arguments(given: Any, reply: Reply) -> dict[str, Any]:
    if reply.cut_off:  # some clients complete the arguments by guesswork, so they may look whole
        raise ReplyError("The reply was cut off, and its arguments may have been.")
    value = given
    for depth in range(3):
        if isinstance(value, str):
            if depth or value.lstrip("{ ").startswith("'"):
                reply.repairs.append(
                    "Read tool arguments that were " + ("encoded twice." if depth else "Python, not JSON.")
                )
            value = read_value(value) if value.strip() else {}
    if value is not None and not isinstance(value, dict):
        raise ReplyError(f"Its arguments are not an object: {clip(as_text(given), 200)}")
    return dict(plain(value or {}))


def split_reasoning(text: str) -> tuple[str, str]:
    """Return (reasoning, reply). The opening tag may be missing, since some chat templates write it."""
    opened = THINK_START.match(text)
    start = opened.end() if opened else 0
    if (closed := THINK_END.search(text)) and (opened or "<think" not in text[: closed.start()]):
        return text[start : closed.start()].strip(), text[closed.end() :].strip()
    return (text[start:].strip(), "") if opened else ("", text.strip())


def call_in(data: dict[str, Any]) -> ToolRequest | None:
    """The call that a JSON object stands for, in any of the spellings that models use."""
    data = next((data[key] for key in ("action", "function") if isinstance(data.get(key), dict)), data)
    name = next((data[key] for key in _NAME_KEYS if isinstance(data.get(key), str)), None)
    if name is None:
        return None
    args = next((data[key] for key in _ARGS_KEYS if key in data), None)
    if args is None:  # they may stand beside the name
        args = {key: value for key, value in data.items() if key not in (*_NAME_KEYS, *_ARGS_KEYS, "thought", "type")}
    if isinstance(args, str) and re.match(r"""\s*\{\s*["'}]""", args):
        args = read_value(args)
    return ToolRequest(name, args) if isinstance(args, dict) else ToolRequest(name, positional=[args])


def stray_calls(text: str) -> list[ToolRequest]:
    """Calls that a server left in the text, if they are all that the text holds."""
    lead, tag, rest = text.partition("<tool_call>")
    if tag and lead.count("`") % 2 == 0:
        bodies = [body.partition("</tool_call>") for body in rest.split("<tool_call>")]
        calls = [_tagged_call(body) for body, _, _ in bodies]
        return [] if bodies[-1][2].strip() else calls
    body = text.removeprefix("```json").removeprefix("```").removesuffix("```").strip()
    if body.startswith("{") and body.endswith("}"):
        try:
            data = find_object(body)
        except ReplyError:
            return []
        if any(key in data for key in _ARGS_KEYS) and (call := call_in(data)):
            return [call]
    return []


def _tagged_call(body: str) -> ToolRequest:
    if named := re.match(r"\s*<function=([^>\n]{1,100})>", body):  # Qwen's XML form
        fields = [part.partition(">") for part in body.split("<parameter=")[1:]]
        if "</function>" not in body or any("</parameter>" not in value for _, _, value in fields):
            raise ReplyError("The tool call is cut off. Send it whole.")
        return ToolRequest(named[1], {key: value.partition("</parameter>")[0].strip("\n") for key, _, value in fields})
    if call := call_in(find_object(body)):
        return call
    raise ReplyError("The tool call names no tool.")
