"""Convert between LangChain's messages and the JSON of chat completions, streamed or whole.

Signatures, reasoning and other extra fields are kept whether or not they are known here. They go back only to the model
that wrote them, since another would refuse the field or its signature.
"""

import json
import re
from collections.abc import Container, Iterable, Iterator
from typing import Any, NamedTuple

from langchain_core.exceptions import IncompleteStreamError, ModelAPIError
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, HumanMessage, ToolMessage, UsageMetadata
from langchain_core.messages.tool import tool_call_chunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_openai.chat_models.base import _convert_message_to_dict
from pydantic_core import to_json

from wayline.state.errors import ProviderError
from wayline.state.values import as_text, clip

KEY = "send_back"
"""Where an `AIMessage` keeps those fields, among its `additional_kwargs`."""
REASONING = ("reasoning_content", "reasoning", "reasoning_details")
_OF_A_MESSAGE = ("role", "content", "name", "tool_calls", "function_call", "refusal", "index")
_OF_A_CALL = ("id", "type", "function", "index")
_PIECEWISE = ("text", "summary")
_NOT_TAKEN = re.compile(
    r"unsupported|not supported|unknown|unrecogni[sz]ed|unexpected|not (allowed|permitted)|extra_forbidden"
)


class Author(NamedTuple):
    """Who wrote a reply, or is to read it."""

    host: str
    model: str


class Fields:
    """Gathers the fields of one object, which a stream may send in pieces."""

    def __init__(self, but: Container[str]) -> None:
        self._but = but
        self._pieces: dict[str, list[Any]] = {}

    def read(self, piece: dict[str, Any]) -> None:
        for name, value in piece.items():
            if name not in self._but and value is not None:
                self._pieces.setdefault(name, []).append(value)

    def has(self, name: str) -> bool:
        return name in self._pieces

    def whole(self) -> dict[str, Any]:
        joined = {name: _joined(name, pieces) for name, pieces in self._pieces.items()}
        return {name: value for name, value in joined.items() if not is_blank(value)}


class Signed:
    """Gathers the fields to send back, from a whole message or from the pieces of a stream."""

    def __init__(self, author: Author) -> None:
        self._author = author
        self._fields = Fields(but=_OF_A_MESSAGE)
        self._calls: dict[int, Fields] = {}
        self._parts: list[dict[str, Any]] = []

    def read(self, said: dict[str, Any], *, whole: bool) -> None:
        self._fields.read(said)
        content = said.get("content") or []
        if isinstance(content, str):
            content = [{"type": "text", "text": content}] if self._parts else []
        for part in content:
            if whole or not self._parts or not _extend_part(self._parts[-1], part):
                self._parts.append(dict(part))

    def read_call(self, place: int, piece: dict[str, Any]) -> None:
        """A call's own fields are kept by its place, since its id may be replaced."""
        self._calls.setdefault(place, Fields(but=_OF_A_CALL)).read(piece)

    def kept(self) -> dict[str, Any]:
        """Return the message's `additional_kwargs`."""
        fields, calls = self._fields.whole(), [call.whole() for call in self._calls.values()]
        if calls and self._fields.has("reasoning_content"):
            fields.setdefault("reasoning_content", "")  # DeepSeek wants the field back even so
        if isinstance(audio := fields.get("audio"), dict):
            fields["audio"] = {"id": audio.get("id")}  # OpenAI takes nothing else back
        parts = self._parts if any(part.get("type") != "text" for part in self._parts) else []
        if not (fields or any(calls) or parts):
            return {}
        kept = {KEY: {**self._author._asdict(), "fields": fields, "calls": calls, "parts": parts}}
        return {**kept, "annotations": fields["annotations"]} if "annotations" in fields else kept


def is_blank(value: Any) -> bool:
    """Some servers send every field of their schema, filled with zeros."""
    return all(map(is_blank, value.values())) if isinstance(value, dict) else not value


def _joined(name: str, pieces: list[Any]) -> Any:
    """Join one field's pieces. Text and lists grow. A value that every piece repeats is a label, and counts once."""
    pieces = [piece for piece in pieces if not is_blank(piece)] or pieces
    first = pieces[0]
    if len(pieces) == 1 or any(type(piece) is not type(first) for piece in pieces):
        return pieces[-1]
    if name not in REASONING and all(piece == first for piece in pieces):
        return first
    if isinstance(first, str):
        return "".join(pieces)
    if isinstance(first, list):
        items = [item for piece in pieces for item in piece]
        return _joined_details(items) if name == "reasoning_details" else items
    if isinstance(first, dict):
        keys = dict.fromkeys(key for piece in pieces for key in piece)
        return {key: _joined(key, [piece[key] for piece in pieces if key in piece]) for key in keys}
    return pieces[-1]


def _joined_details(pieces: list[Any]) -> list[Any]:
    details: list[Any] = []
    for piece in pieces:
        if details and isinstance(piece, dict) and isinstance(details[-1], dict) and _continues(piece, details[-1]):
            texts = {key: (details[-1].get(key) or "") + piece[key] for key in _PIECEWISE if piece.get(key)}
            details[-1] = details[-1] | {key: value for key, value in piece.items() if value} | texts
        else:
            details.append(piece)
    return details


def _continues(piece: dict[str, Any], last: dict[str, Any]) -> bool:
    is_text = piece.get("type") in ("reasoning.text", "reasoning.summary") and not last.get("signature")
    return is_text and all(piece.get(key) == last.get(key) for key in ("type", "index"))


def _extend_part(last: dict[str, Any], piece: dict[str, Any]) -> bool:
    """Mistral streams its content as parts, each with its text or its thinking under the name of its type."""
    kind = piece.get("type")
    if kind != last.get("type") or kind not in ("text", "thinking"):
        return False
    last |= {**piece, kind: last[kind] + piece[kind]}
    return True


def put_back(wire: dict[str, Any], kept: dict[str, Any], reader: Author, unwanted: Container[str]) -> None:
    def wanted(fields: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in fields.items() if name not in unwanted}

    if kept["host"] != reader.host:
        return
    if kept["model"] != reader.model:  # plain reasoning is bound to nothing, and all of DeepSeek's models need it
        wire |= wanted({name: value for name, value in kept["fields"].items() if name == "reasoning_content"})
        return
    wire |= wanted(kept["fields"])
    for call, fields in zip(wire.get("tool_calls", []), kept["calls"], strict=False):
        call |= wanted(fields)
    if kept["parts"] and "reasoning" not in unwanted:
        wire["content"] = _with_text(kept["parts"], wire["content"] or "")


def _with_text(parts: list[dict[str, Any]], text: str) -> list[dict[str, Any]]:
    """Return the parts as they came, unless the message's text has been changed since."""
    if "".join(part.get("text", "") for part in parts).strip() == text.strip():
        return parts
    others = [part for part in parts if part.get("type") != "text"]
    return [*others, {"type": "text", "text": text}] if text else others


def refused_in(said: str, messages: Iterable[dict[str, Any]]) -> list[str]:
    """Return the fields that an error says are not taken. Some servers refuse what they themselves sent."""
    sent: set[str] = set()
    for message in messages:
        if message["role"] == "assistant":
            sent.update(name for name in message if name not in _OF_A_MESSAGE)
            sent.update(name for call in message.get("tool_calls", []) for name in call if name not in _OF_A_CALL)
    named = re.findall(r"""(?<=['"`.])\w+|\w+_\w+""", said)  # as a field is, and not as a word of the sentence
    return sorted(sent.intersection(named)) if _NOT_TAKEN.search(said.lower()) else []


def wire_message(message: BaseMessage, reader: Author, unwanted: Container[str]) -> dict[str, Any]:
    """Write one message for the `reader`. `unwanted` names the fields that are not to be sent back."""
    if isinstance(text := message.content, str):  # the common cases, without the general converter's cost
        if type(message) is ToolMessage:
            failed = message.status == "error" and not text.startswith("Error")
            content = f"Error: {text}" if failed else text
            return {"role": "tool", "tool_call_id": message.tool_call_id, "content": content}
        if type(message) is HumanMessage and not message.name:
            return {"role": "user", "content": text}
    if not isinstance(message, AIMessage):
        return _convert_message_to_dict(message)
    wire = _assistant(message)
    if kept := message.additional_kwargs.get(KEY):
        put_back(wire, kept, reader, unwanted)
    elif (reasoning := message.additional_kwargs.get("reasoning_content")) and "reasoning_content" not in unwanted:
        wire["reasoning_content"] = reasoning  # from another client, or from a thread of an earlier release
    return wire


def _assistant(message: AIMessage) -> dict[str, Any]:
    """Write only the text and the calls. The blocks that another provider's client keeps would be refused here."""
    is_plain = isinstance(message.content, str) or (
        KEY not in message.additional_kwargs and all(map(_is_plain_text, message.content))
    )
    content = (message.content or "") if is_plain else str(message.text)
    wire: dict[str, Any] = {"role": "assistant", "content": content}
    if message.name:
        wire["name"] = message.name
    calls = [_call(call["id"], call["name"], json_bytes(call["args"]).decode()) for call in message.tool_calls]
    calls += [_call(call["id"], call["name"], call["args"]) for call in message.invalid_tool_calls]
    return {**wire, "content": content or None, "tool_calls": calls} if calls else wire


def _is_plain_text(block: str | dict[str, Any]) -> bool:
    return isinstance(block, dict) and block.keys() - {"cache_control"} == {"type", "text"} and block["type"] == "text"


def _call(id: str | None, name: str | None, arguments: str | None) -> dict[str, Any]:
    return {"type": "function", "id": id, "function": {"name": name, "arguments": arguments}}


def json_bytes(value: Any) -> bytes:
    try:
        return to_json(value)
    except ValueError:  # half of a surrogate pair
        return json.dumps(value).encode()


_CACHE_READS = ("cached_tokens", "prompt_cache_hit_tokens", "num_cached_tokens", "cache_read_input_tokens")
_CACHE_WRITES = ("cache_write_tokens", "cache_creation_input_tokens", "cache_creation_tokens")
_MARKS = re.compile(r"""\\.?|["{}]""", re.S)
_NOT_METADATA = {
    *("choices", "usage", "model", "object", "created", "timings", "obfuscation"),
    *("index", "message", "delta", "logprobs"),
    *("stop_reason", "status", "repairs", "refused", "problems", "thought"),  # these mean something else to an agent
}


def read_response(content: bytes, repairs: list[str], author: Author) -> ChatResult:
    pieces = Pieces(repairs, author, done=True)
    text, extra = pieces.read(content)
    if not pieces.answered:
        raise ModelAPIError(f"The response holds no reply: {clip(content.decode(errors='replace'), 200)}")
    valid, invalid = [], []
    for call in pieces.calls():
        try:
            args = json.loads(call["args"])
        except (ValueError, RecursionError):
            args = None
        if isinstance(args, dict):
            valid.append({"id": call["id"], "name": call["name"], "args": args})
        else:  # the agent reads these again, more forgivingly, and answers the model if it cannot
            invalid.append({"id": call["id"], "name": call["name"], "args": call["args"], "error": None})
    kept = {**extra, **pieces.signed.kept()}
    message = AIMessage(text, additional_kwargs=kept, tool_calls=valid, invalid_tool_calls=invalid, **pieces.about())
    return ChatResult(generations=[ChatGeneration(message=message)])


class Pieces:
    """Gathers a response. Calls and usage are given out only at the end, whole and once."""

    def __init__(self, repairs: list[str], author: Author, *, done: bool = False) -> None:
        self.repairs = repairs
        self.answered = False
        self.signed = Signed(author)
        self._calls: list[dict[str, Any]] = []
        self._latest: dict[Any, dict[str, Any]] = {}
        self._usage: dict[str, Any] = {}
        self._about: dict[str, Any] = {}
        self._line: list[bytes] = []
        self._unframed: list[bytes] = []
        self._done = done

    def feed(self, data: bytes) -> Iterator[ChatGenerationChunk]:
        """Read server-sent events. Lines are split as bytes, since text may hold other line breaks."""
        self._line.append(data)
        if b"\n" not in data:
            return
        *lines, rest = b"".join(self._line).split(b"\n")
        self._line = [rest]
        for line in lines:
            if not line.startswith((b"data:", b"error:")):
                self._unframed += [] if line.startswith((b":", b"event:", b"id:", b"retry:")) else [line]
            elif (event := line.partition(b":")[2].strip()) == b"[DONE]":
                self._done = True
            elif event:
                yield from self._chunk(b'{"error":%s}' % event if line.startswith(b"error:") else event)

    def end(self) -> Iterator[ChatGenerationChunk]:
        yield from self.feed(b"\n")
        if not self.answered and (whole := b"\n".join(self._unframed).strip()):  # the server ignored `stream`
            self._done = True
            yield from self._chunk(whole)
        if not (self._done or self._about.get("finish_reason") or self._calls):
            raise IncompleteStreamError("The stream ended before the reply did")
        calls = [
            tool_call_chunk(name=call["name"], args=call["args"], id=call["id"], index=index)
            for index, call in enumerate(self.calls())
        ]
        about = {"additional_kwargs": self.signed.kept(), **self.about()}
        yield ChatGenerationChunk(
            message=AIMessageChunk(content="", tool_call_chunks=calls, chunk_position="last", **about)
        )

    def _chunk(self, event: bytes) -> Iterator[ChatGenerationChunk]:
        text, extra = self.read(event)
        if text or extra:
            yield ChatGenerationChunk(message=AIMessageChunk(content=text, additional_kwargs=extra))

    def read(self, event: bytes) -> tuple[str, dict[str, str]]:
        """Take in one JSON object. Return its text, and its reasoning."""
        try:
            data = json.loads(event)
            if error := data.get("error"):
                # An agent that is served as a model has run, and would make its writes again.
                is_final = isinstance(error, dict) and error.get("type") == "agent_stopped"
                raise (ProviderError if is_final else ModelAPIError)(as_text(error))
            usage = data.get("usage") or (data.get("x_groq") or {}).get("usage")
            self._usage = usage or self._usage  # running totals: the last one counts
            self._note(data)
            self._about |= {"model_name": data["model"]} if data.get("model") else {}
            self._about |= {"llama_cpp": True} if "predicted_n" in (data.get("timings") or ()) else {}
            if not data.get("choices"):
                return "", {}
            self.answered, choice = True, data["choices"][0]
            self._note(choice)
            if scores := (choice.get("logprobs") or {}).get("content"):
                self._about.setdefault("logprobs", {"content": []})["content"] += scores
            said = choice.get("delta") or choice.get("message") or {}
            for call in said.get("tool_calls") or []:
                self._add_call(call, whole=not choice.get("delta"))
            self.signed.read(said, whole=not choice.get("delta"))
            self._about |= {"refused": True} if said.get("refusal") else {}
            text = said.get("content") or said.get("refusal") or ""
            reasoning = said.get("reasoning_content") or said.get("reasoning")
            if not isinstance(text, str):  # Mistral's parts
                reasoning = reasoning or "".join(_text_in(part.get("thinking") or "") for part in text)
                text = _text_in(text)
        except (ValueError, AttributeError, TypeError, LookupError):
            raise ModelAPIError(
                f"The response is not a chat completion: {clip(event.decode(errors='replace'), 200)}"
            ) from None
        return text, {"reasoning_content": reasoning} if reasoning and isinstance(reasoning, str) else {}

    def _note(self, fields: dict[str, Any]) -> None:
        """Keep what the server says of its reply, such as its ending, its id and its citations."""
        for name in fields.keys() - _NOT_METADATA:
            if not is_blank(fields[name]):
                self._about[name] = fields[name]

    def _add_call(self, piece: dict[str, Any], whole: bool) -> None:
        function, id = piece.get("function") or {}, str(piece["id"]) if piece.get("id") else None
        name, args, index = function.get("name"), function.get("arguments"), piece.get("index")
        call = None if whole else self._latest.get(index)
        # Some servers give every call the same index, or none. A name then starts a new call.
        if call is None or (name and call["name"] and (id != call["id"] if id else call["args"].is_whole())):
            call = self._latest[index] = {"id": None, "name": "", "args": _Arguments(), "place": len(self._calls)}
            self._calls.append(call)
        if args is not None and not isinstance(args, str):
            self.repairs.append("Read tool arguments that came as an object.")
        call["id"], call["name"] = call["id"] or id, call["name"] or str(name or "")
        self.signed.read_call(call["place"], piece)
        call["args"].add("" if args is None else as_text(args))

    def calls(self) -> list[dict[str, Any]]:
        """Empty arguments mean none, unless the reply was cut off before them."""
        ended = self._about.get("finish_reason") in ("tool_calls", "stop") or (
            self._done and "finish_reason" not in self._about
        )
        return [{**call, "args": str(call["args"]) or ("{}" if ended else "{")} for call in self._calls]

    def about(self) -> dict[str, Any]:
        about: dict[str, Any] = {
            "response_metadata": {**self._about, **({"repairs": self.repairs} if self.repairs else {})}
        }
        if self._usage.get("prompt_tokens"):
            about["usage_metadata"] = _counts(self._usage)
            about["response_metadata"]["token_usage"] = self._usage
        return about


def _counts(usage: dict[str, Any]) -> UsageMetadata:
    """Gemini and xAI leave thinking out of `completion_tokens`. It is billed all the same, and the total shows it."""
    read, shown = usage["prompt_tokens"], usage.get("completion_tokens") or 0
    written = max(shown, (usage.get("total_tokens") or 0) - read)
    given = {**usage, **{name: count for name, count in (usage.get("prompt_tokens_details") or {}).items() if count}}
    counts = UsageMetadata(input_tokens=read, output_tokens=written, total_tokens=read + written)
    counts["input_token_details"] = {"cache_read": next(filter(None, map(given.get, _CACHE_READS)), 0)}
    if stored := next(filter(None, map(given.get, _CACHE_WRITES)), 0):
        counts["input_token_details"]["cache_creation"] = stored
    if thinking := (usage.get("completion_tokens_details") or {}).get("reasoning_tokens") or written - shown:
        counts["output_token_details"] = {"reasoning": thinking}
    return counts


def _text_in(parts: str | list[dict[str, Any]]) -> str:
    return parts if isinstance(parts, str) else "".join(part.get("text", "") for part in parts)


class _Arguments:
    """A call's arguments as they arrive. Braces are counted, so that they are parsed only when they may be whole."""

    def __init__(self) -> None:
        self._pieces: list[str] = []
        self._depth, self._is_quoted, self._half_escape = 0, False, ""

    def __str__(self) -> str:
        return "".join(self._pieces)

    def add(self, piece: str) -> None:
        self._pieces.append(piece)
        marks = _MARKS.findall(self._half_escape + piece)
        self._half_escape = "\\" if marks[-1:] == ["\\"] else ""
        for mark in marks:
            if mark == '"':
                self._is_quoted = not self._is_quoted
            elif mark in "{}" and not self._is_quoted:
                self._depth += 1 if mark == "{" else -1

    def is_whole(self) -> bool:
        if self._depth or self._is_quoted:
            return False
        try:
            json.loads(str(self))
        except (ValueError, RecursionError):
            return False
        return True
