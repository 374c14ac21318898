"""Turn a server's raw response, streamed or whole, into a LangChain message."""

import json
from collections.abc import Iterator
from typing import Any

from langchain_core.exceptions import IncompleteStreamError, ModelAPIError
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.messages.tool import tool_call_chunk
from langchain_core.outputs import ChatGenerationChunk

from wayline.models.signed import Signed
from wayline.state.values import as_text, clip


def read_response(content: bytes, repairs: list[str]) -> AIMessage:
    pieces = Pieces(repairs, done=True)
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
    kept = {**extra, **pieces.signed.kept(pieces.calls())}
    return AIMessage(text, additional_kwargs=kept, tool_calls=valid, invalid_tool_calls=invalid, **pieces.about())


class Pieces:
    """Gathers a response. Calls and usage are given out only at the end, whole and once."""

    def __init__(self, repairs: list[str], *, done: bool = False) -> None:
        self.repairs = repairs
        self.answered = False
        self.signed = Signed()
        self._calls: list[dict[str, Any]] = []
        self._latest: dict[Any, dict[str, Any]] = {}
        self._usage: dict[str, Any] = {}
        self._about: dict[str, Any] = {}
        self._buffer = b""
        self._unframed: list[bytes] = []
        self._done = done

    def feed(self, data: bytes) -> Iterator[ChatGenerationChunk]:
        """Read server-sent events. Lines are split as bytes, since text may hold other line breaks."""
        *lines, self._buffer = (self._buffer + data).split(b"\n")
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
        about = {"additional_kwargs": self.signed.kept(self._calls), **self.about()}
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
            self._usage = data.get("usage") or self._usage  # running totals: the last one counts
            self._about |= {"model_name": data["model"]} if data.get("model") else {}
            self._about |= {"llama_cpp": True} if "predicted_n" in (data.get("timings") or ()) else {}
            if not data.get("choices"):
                return "", {}
            self.answered, choice = True, data["choices"][0]
            self._about |= {"finish_reason": choice["finish_reason"]} if choice.get("finish_reason") else {}
            said = choice.get("delta") or choice.get("message") or {}
            for call in said.get("tool_calls") or []:
                self._add_call(call, whole=not choice.get("delta"))
            self.signed.read(said, whole=not choice.get("delta"))
            self._about |= {"refused": True} if said.get("refusal") else {}
            text = said.get("content") or said.get("refusal") or ""
            text = text if isinstance(text, str) else "".join(part.get("text", "") for part in text)
        except (ValueError, AttributeError, TypeError, LookupError):
            raise ModelAPIError(
                f"The response is not a chat completion: {clip(event.decode(errors='replace'), 200)}"
            ) from None
        reasoning = said.get("reasoning_content") or said.get("reasoning")
        return text, {"reasoning_content": reasoning} if reasoning and isinstance(reasoning, str) else {}

    def _add_call(self, piece: dict[str, Any], whole: bool) -> None:
        function, id = piece.get("function") or {}, str(piece["id"]) if piece.get("id") else None
        name, args, index = function.get("name"), function.get("arguments"), piece.get("index")
        call = None if whole else self._latest.get(index)
        # Some servers give every call the same index, or none. A name then starts a new call.
        if call is None or (name and call["name"] and (id != call["id"] if id else _is_whole(call["args"]))):
            call = self._latest[index] = {"id": None, "name": "", "args": ""}
            self._calls.append(call)
        if args is not None and not isinstance(args, str):
            self.repairs.append("Read tool arguments that came as an object.")
        call["id"], call["name"] = call["id"] or id, call["name"] or str(name or "")
        call |= {"extra_content": piece["extra_content"]} if piece.get("extra_content") else {}
        call["args"] += "" if args is None else as_text(args)

    def calls(self) -> list[dict[str, Any]]:
        """Empty arguments mean none, unless the reply was cut off before them."""
        ended = self._about.get("finish_reason") in ("tool_calls", "stop") or (
            self._done and "finish_reason" not in self._about
        )
        return [{**call, "args": call["args"] or ("{}" if ended else "{")} for call in self._calls]

    def about(self) -> dict[str, Any]:
        about: dict[str, Any] = {
            "response_metadata": {**self._about, **({"repairs": self.repairs} if self.repairs else {})}
        }
        read, written = self._usage.get("prompt_tokens"), self._usage.get("completion_tokens") or 0
        if read:
            cached = (self._usage.get("prompt_tokens_details") or {}).get("cached_tokens")
            details = {"cache_read": cached or self._usage.get("prompt_cache_hit_tokens") or 0}
            counts = {"input_tokens": read, "output_tokens": written, "total_tokens": read + written}
            about["usage_metadata"] = {**counts, "input_token_details": details}
        return about


def _is_whole(arguments: str) -> bool:
    try:
        json.loads(arguments)
    except (ValueError, RecursionError):
        return False
    return True
