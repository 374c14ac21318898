"""One endpoint for every contender, so that all are answered and counted alike."""

import json
import threading
import time
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

import httpx

from wayline.state.values import count_tokens

Json = dict[str, Any]
_PIECE = 16
"""Characters in a streamed piece."""


class Wire(ThreadingHTTPServer):
    """`answer` turns a request into a chat completion. A reply takes `seconds`, spread over its pieces if streamed."""

    def __init__(self, answer: Callable[[Json], Json] | None = None, seconds: float = 0.0) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer, self.seconds, self.usage = answer, seconds, list[Json]()
        self.url = f"http://127.0.0.1:{self.server_port}/v1"

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def spent(self) -> Json:
        """The counts since this was last called."""
        usage, self.usage = self.usage, []
        return {
            "calls": len(usage),
            "read": sum(each["prompt_tokens"] for each in usage),
            "written": sum(each["completion_tokens"] for each in usage),
            "cached": sum((each.get("prompt_tokens_details") or {}).get("cached_tokens", 0) for each in usage),
            "schema": sum(each.get("schema_tokens", 0) for each in usage),
        }


def forward(url: str, key: str) -> Callable[[Json], Json]:
    """A real model, with the same sampling and output cap for all."""

    def answer(body: Json) -> Json:
        body = {k: v for k, v in body.items() if k not in ("stream", "stream_options", "max_completion_tokens")}
        body |= {"temperature": 0, "max_tokens": min(body.get("max_tokens") or 512, 512)}
        headers = {"Authorization": f"Bearer {key}"}
        return dict(httpx.post(f"{url}/chat/completions", json=body, headers=headers, timeout=None).json())

    return answer


def scripted(replies: list[Any]) -> Callable[[Json], Json]:
    """A mock. Each reply is text, or a list of (tool, arguments)."""
    left = iter(enumerate(replies))

    def answer(body: Json) -> Json:
        turn, reply = next(left)
        if isinstance(reply, str) and any(tool["function"]["name"] == "final_answer" for tool in body.get("tools", [])):
            reply = [("final_answer", {"answer": reply})]  # how smolagents ends
        message: Json = {"role": "assistant", "content": reply if isinstance(reply, str) else None}
        if not isinstance(reply, str):
            message["tool_calls"] = [
                {
                    "id": f"call_{turn}_{n}",
                    "type": "function",
                    "function": {"name": name, "arguments": json.dumps(args)},
                }
                for n, (name, args) in enumerate(reply)
            ]
        return completion(f"reply-{turn}", body, message)

    return answer


def completion(id: str, body: Json, message: Json) -> Json:
    """The response that gives this message. All that is sent and written counts, at 4 characters a token."""
    *sent, written = (
        count_tokens(json.dumps(part)) if part else 0
        for part in (body["messages"], body.get("tools"), body.get("response_format"), message)
    )
    usage = {"prompt_tokens": sum(sent), "completion_tokens": written, "total_tokens": sum(sent) + written}
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
    about = {"id": id, "object": "chat.completion", "created": 1, "model": "mock"}
    return {**about, "choices": [choice], "usage": {**usage, "schema_tokens": sent[2]}}


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True
    server: Wire

    def do_POST(self) -> None:
        began, body = time.monotonic(), json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        assert self.server.answer
        reply = self.server.answer(body)
        self.server.usage += [reply["usage"]] if "usage" in reply else []
        streams = body.get("stream") and "choices" in reply
        parts = _events(reply) if streams else [json.dumps(reply).encode()]
        self.send_response(200 if "choices" in reply else 400)
        self.send_header("Content-Type", "text/event-stream" if streams else "application/json")
        self.send_header("Content-Length", str(sum(map(len, parts))))
        self.end_headers()
        for number, part in enumerate(parts, 1):
            time.sleep(max(0.0, began + self.server.seconds * number / len(parts) - time.monotonic()))
            self.wfile.write(part)

    def log_message(self, *_: object) -> None:
        return


def _events(reply: Json) -> list[bytes]:
    def event(**fields: object) -> bytes:
        head = {key: reply[key] for key in ("id", "created", "model")}
        return b"data: %s\n\n" % json.dumps({**head, "object": "chat.completion.chunk", **fields}).encode()

    def delta(reason: str | None = None, **said: object) -> bytes:
        return event(choices=[{"index": 0, "delta": {"role": "assistant", **said}, "finish_reason": reason}])

    choice = reply["choices"][0]
    text, calls = choice["message"].get("content") or "", choice["message"].get("tool_calls") or []
    return [
        *(delta(content=text[at : at + _PIECE]) for at in range(0, len(text), _PIECE)),
        *(delta(tool_calls=[{"index": n, **call}]) for n, call in enumerate(calls)),
        delta(choice["finish_reason"]) + event(choices=[], usage=reply["usage"]) + b"data: [DONE]\n\n",
    ]
