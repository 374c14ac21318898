"""Turn a server's raw response, streamed or whole, into a LangChain message."""

import json
import re
from collections.abc import Iterator
from typing import Any

from langchain_core.exceptions import IncompleteStreamError, ModelAPIError
from langchain_core.messages import AIMessage, AIMessageChunk, UsageMetadata
from langchain_core.messages.tool import tool_call_chunk
from langchain_core.outputs import ChatGenerationChunk

from wayline.models.wire import Author, Signed, is_blank
from wayline.state.values import as_text, clip

_CACHE_READS = ("cached_tokens", "prompt_cache_hit_tokens", "num_cached_tokens", "cache_read_input_tokens")
_CACHE_WRITES = ("cache_write_tokens", "cache_creation_input_tokens", "cache_creation_tokens")
_MARKS = re.compile(r"""\\.?|["{}]""", re.S)
_NOT_METADATA = {
    *("choices", "usage", "model", "object", "created", "timings", "obfuscation"),
    *("index", "message", "delta", "logprobs"),
    *("stop_reason", "status", "repairs", "refused", "problems", "thought"),  # these mean something else to an agent
}


def read_response(content: bytes, repairs: list[str], author: Author) -> AIMessage:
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
    return AIMessage(text, additional_kwargs=kept, tool_calls=valid, invalid_tool_calls=invalid, **pieces.about())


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
            if data.get("error"):
                raise ModelAPIError(as_text(data["error"]))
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
