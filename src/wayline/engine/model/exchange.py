"""What passes to and from a model: a conversation that every provider accepts, its request, and the reply as read."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from langchain_core.language_models import LanguageModelLike
from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, SystemMessage, ToolCallChunk, ToolMessage

from wayline.engine.run.scope import Handler
from wayline.engine.tools.tool import Toolbox
from wayline.state.errors import ReplyError
from wayline.state.literals import find_object, object_spans, read_value
from wayline.state.media import names_in
from wayline.state.values import as_text, clip, count_tokens, plain


def text_of(message: AnyMessage) -> str:
    return message.content if isinstance(message.content, str) else str(message.text)


def blocks_of(message: AnyMessage) -> list[Any]:
    """Return the content as a list of blocks, with bare text as a text block."""
    content = [message.content] if isinstance(message.content, str) else message.content
    return [{"type": "text", "text": block} if isinstance(block, str) else block for block in content]


def has_media(messages: Sequence[AnyMessage]) -> bool:
    """Whether they hold an image or a file, whose tokens no estimate counts."""
    if any(type(message.content) is str and names_in(message.content) for message in messages):
        return True
    given = (message.content for message in messages if message.type != "ai" and type(message.content) is list)
    return any(isinstance(block, dict) and block.get("type") != "text" for blocks in given for block in blocks)


def estimate(messages: Sequence[AnyMessage]) -> int:
    return sum(map(size_of, messages))


def size_of(message: AnyMessage) -> int:
    size = 4 + count_tokens(text_of(message))
    if message.type == "ai":  # `isinstance` is slow on pydantic's classes, and this runs over the whole history
        for call in message.tool_calls:
            size += 8 + count_tokens(str(call["args"]))
    return size


def arrange(system: Sequence[str | None], messages: Sequence[AnyMessage]) -> list[AnyMessage]:
    """One system message, first, and a request that does not end on the model's own words."""
    parts = [*system, *(text_of(message) for message in messages if message.type == "system")]
    rest: list[AnyMessage] = [message for message in messages if message.type != "system"]
    if not rest or rest[-1].type == "ai":
        rest.append(HumanMessage("Go on with the task."))
    return [SystemMessage(text), *rest] if (text := "\n\n".join(filter(None, parts))) else rest


def paired(messages: Sequence[AnyMessage]) -> list[AnyMessage]:
    """Close each call that has no result, and drop each result that has no call. Ids may recur across turns."""
    valid: list[AnyMessage] = []
    waiting: list[str | None] = []
    for message in [*messages, None]:
        if isinstance(message, ToolMessage):
            if message.tool_call_id in waiting:
                waiting.remove(message.tool_call_id)
                valid.append(message)
            continue
        unknown = "Error: the run was interrupted, so the outcome of this call is unknown."
        valid += [ToolMessage(unknown, tool_call_id=as_text(id), status="error") for id in waiting]
        waiting = [call["id"] for call in message.tool_calls] if isinstance(message, AIMessage) else []
        if message:
            valid.append(message)
    return valid


def with_lead(message: AnyMessage, text: str) -> AnyMessage:
    """The message with a paragraph put before it."""
    body = message.content
    content = f"{text}\n\n{body}" if isinstance(body, str) else [{"type": "text", "text": text}, *body]
    return message.model_copy(update={"content": content})


BACKGROUND = "background"
"""A note on a request's message in the user's role: the texts in it that may be shortened, such as tools' results."""


def with_background(message: AnyMessage, *texts: str) -> AnyMessage:
    """Return the message with a note that these texts in it are no part of the question."""
    return message.model_copy(update={"response_metadata": {**message.response_metadata, BACKGROUND: texts}})


def start_of_turn(messages: Sequence[AnyMessage], at: int) -> int:
    """Return the index of the first of the user's messages in a row that lead up to the one at `at`."""
    while at and messages[at].type == messages[at - 1].type == "human":
        at -= 1
    return at


SUMMARY = "summary"
"""The note's key in `response_metadata`. It holds the `text` to send, and the model's `notes` among it."""


@dataclass(frozen=True)
class Window:
    """A long conversation as it is sent: a summary of what is old, and the rest as it is.

    The summary is a note on the first message that it does not cover. So it travels with `messages`, and goes when
    that message is removed.
    """

    whole: Sequence[AnyMessage]
    start: int
    """Where the summary ends."""

    @classmethod
    def of(cls, messages: Sequence[AnyMessage]) -> "Window":
        places = range(len(messages) - 1, 0, -1)
        return cls(messages, next((at for at in places if SUMMARY in messages[at].response_metadata), 0))

    def summary(self, part: str = "text") -> str:
        return str(self.whole[self.start].response_metadata[SUMMARY][part]) if self.start else ""

    def messages(self) -> list[AnyMessage]:
        """The summary leads the user's message whose turn it ends in, so that roles still alternate."""
        if not self.start:
            return list(self.whole)
        old, new = self.whole[: self.start + 1], self.whole[self.start :]
        asked = next(message for message in reversed(old) if message.type == "human")
        system = [message for message in old if message.type == "system"]
        return [*system, with_lead(asked, self.summary()), *(new[1:] if new[0] is asked else new)]


Filter = Callable[[str], str]
"""Given each piece of one text in turn, returns what that adds to another."""


class ReplyWatcher(Protocol):
    def on_start(self) -> None:
        """A reply begins. What came before it belonged to an earlier try."""

    def on_text(self, piece: str) -> None:
        """The next piece of the reply, without its reasoning."""


@dataclass(frozen=True)
class Offer:
    """Tools that a prompt lists, kept apart from its text so that middleware can choose among them."""

    tools: Toolbox
    listing: Callable[[Toolbox], str]
    refit: "Callable[[Request, Toolbox], Request] | None" = None
    """For other tools than these, changes whatever else in the request names them: its rules, schema or options."""


@dataclass(frozen=True)
class Request:
    model: LanguageModelLike
    role: str
    messages: list[AnyMessage]
    task: AnyMessage | None = None
    """The user's message that is being answered. By default, the last one."""
    opening: AnyMessage | None = None
    """The conversation's first message, if that is not the task. What stands before it are worked examples."""
    is_all_question: bool = False
    """Whether no message may be dropped or shortened to fit the context."""
    tools: Sequence[dict[str, Any]] = ()
    options: dict[str, Any] = field(default_factory=dict)
    schema: dict[str, Any] | None = None
    """Of the reply, if that is to be JSON."""
    reserve: bool = False
    """Whether this call may be the one that the budget keeps back."""
    visible: Callable[[], Filter] | None = None
    """For a call that may write the answer: makes the filter that takes the answer out of a streamed reply."""
    verbatim: bool = False
    """The reply is the answer as it stands, so LangGraph's `messages` stream may carry it."""
    watcher: ReplyWatcher | None = None
    instructions: str | None = None
    """The user's part of the system message, with which that begins."""
    offer: Offer | None = None
    """Its listing is put before the last message."""
    is_hidden: bool = False
    """Middleware may change the reply, and wants none of it streamed before."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Options from middleware, which hold in whichever form the request is sent."""
    tool_extras: Mapping[str, dict[str, Any]] = field(default_factory=dict)
    """By a tool's name, LangChain's `extras` for the provider, such as `defer_loading`."""


def landmarks(conversation: Sequence[AnyMessage]) -> dict[str, Any]:
    """A request's `task` and `opening`."""
    task = next(message for message in reversed(conversation) if message.type == "human")
    first = next(message for message in conversation if message.type != "system")
    return {"task": task, "opening": None if first is task else first}


CUT_OFF = "Your reply was cut off. Write a shorter one."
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


CallModel = Handler[Request, Reply]


@dataclass
class Turn:
    """What a reply amounts to: calls, or else an answer."""

    thought: str = ""
    calls: list[ToolRequest] = field(default_factory=list)
    answer: str = ""
    repairs: list[str] = field(default_factory=list)


def read_reply(message: AIMessage, streamed_calls: Sequence[ToolCallChunk] = ()) -> Reply:
    """Read a message. `streamed_calls` holds raw arguments, since LangChain completes cut-off ones by guesswork."""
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
        reply.refusal = f"The model refused ({name}). {clip(plain(refusal_text(message)), 500)}".strip()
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


_HAS_ARGS = re.compile(rf"""["'](?:{"|".join(_ARGS_KEYS)})["']\s*:""")


def calls_amid_prose(text: str, tools: Toolbox) -> list[tuple[ToolRequest, int, int]]:
    """Return the calls of these tools that a text holds as JSON, each with its span. Inline code is no call."""
    found = []
    for start, end in object_spans(text):
        is_inline_code = text[start - 1 : start] == "`" and not text.endswith("``", 0, start)
        if end and not is_inline_code and _HAS_ARGS.search(text, start, end):
            with suppress(ReplyError):
                if (call := call_in(find_object(text[start:end]))) and tools.find(call.name):
                    found.append((call, start, end))
    return found


def _tagged_call(body: str) -> ToolRequest:
    if named := re.match(r"\s*<function=([^>\n]{1,100})>", body):  # Qwen's XML form
        fields = [part.partition(">") for part in body.split("<parameter=")[1:]]
        if "</function>" not in body or any("</parameter>" not in value for _, _, value in fields):
            raise ReplyError("The tool call is cut off. Send it whole.")
        return ToolRequest(named[1], {key: value.partition("</parameter>")[0].strip("\n") for key, _, value in fields})
    if call := call_in(find_object(body)):
        return call
    raise ReplyError("The tool call names no tool.")


_KEYS = ("finish_reason", "stop_reason", "stopReason", "done_reason", "status")
_GOOD = re.compile(r"(stop|stop_sequence|end_turn|eos|eos_token|completed?|tool_calls?|tool_use|function_call)*")
"""Repeated, because LangChain joins the endings of a stream that sends its own twice. Many servers send none."""
_REFUSED = re.compile("refusal|content_filter|safety|recitation|prohibited|blocklist|spii|model_armor|guardrail")


def ending_of(message: AIMessage) -> tuple[Literal["good", "cut", "refused"], str]:
    """The kind of ending, and the provider's own name for it."""
    about = message.response_metadata
    if blocked := (about.get("prompt_feedback") or {}).get("block_reason"):  # Gemini then gives no ending
        return "refused", str(getattr(blocked, "name", blocked))
    given = (about.get("incomplete_details") or {}).get("reason") or next(filter(None, map(about.get, _KEYS)), "")
    name = "refusal" if about.get("refused") or _refusal_parts(message) else str(given)
    return "good" if _GOOD.fullmatch(name.lower()) else "refused" if _REFUSED.search(name.lower()) else "cut", name


def refusal_text(message: AIMessage) -> str:
    """The provider's account of a refusal, or else what the model wrote."""
    about = message.response_metadata
    accounts = [
        about.get("finish_message"),
        (about.get("prompt_feedback") or {}).get("block_reason_message"),
        (about.get("stop_details") or {}).get("explanation"),
    ]
    return " ".join([*_refusal_parts(message), *filter(None, accounts)]) or str(message.text)


def _refusal_parts(message: AIMessage) -> list[str]:
    """OpenAI ends a refusal like an answer, and gives its text in a place of its own."""
    blocks = [block for block in message.content if isinstance(block, dict)] if type(message.content) is list else []
    parts = [message.additional_kwargs.get("refusal"), *(block.get("refusal") for block in blocks)]
    return [part for part in parts if part and isinstance(part, str)]


_RAW_CALLS = ("tool_calls", "function_call")
"""Second copies of the calls, which may be malformed."""


def stored_reply(reply: Reply, text: str, calls: Sequence[dict[str, Any]] = (), **notes: object) -> AIMessage:
    """Make the message to store. If `text` and `calls` had to be parsed out of the reply, they replace its markup."""
    original = reply.message
    content, extra = original.content, {k: v for k, v in original.additional_kwargs.items() if k not in _RAW_CALLS}
    if isinstance(content, str) or text != text_of(original).strip() or len(calls) != len(reply.calls):
        content = text
    if len(calls) == len(reply.calls):
        ids = {old.id: new["id"] for old, new in zip(reply.calls, calls, strict=True) if old.id and old.id != new["id"]}
        content, extra = _renamed([content, extra], ids) if ids else (content, extra)
    about = {key: value for key, value in original.response_metadata.items() if key != "repairs"}
    return AIMessage(
        content,
        id=original.id,
        tool_calls=list(calls),
        additional_kwargs=extra,
        response_metadata={**plain(about), **{key: note for key, note in notes.items() if note}},
        usage_metadata=original.usage_metadata,
    )


def _renamed(value: Any, ids: Mapping[str, str]) -> Any:
    """Providers also name a call in their own blocks, and key its signature by that name."""
    if isinstance(value, list):
        return [_renamed(item, ids) for item in value]
    if not isinstance(value, dict):
        return value
    named = {key: ids[id] for key in ("id", "call_id") if isinstance(id := value.get(key), str) and id in ids}
    return {ids.get(key, key): _renamed(item, ids) for key, item in value.items()} | named
