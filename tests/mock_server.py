"""An OpenAI-compatible server on loopback that says what it is told to, streamed or not."""

import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


@dataclass
class Status:
    code: int
    message: str = "refused"
    headers: dict = field(default_factory=dict)
    error_code: str | None = None
    body: str | None = None
    """In place of an error in OpenAI's form."""


@dataclass
class Raw:
    """These stream events, exactly. With `drop`, the connection then breaks."""

    events: list
    drop: bool = False


HANG_UP = object()


def tool_call(name, arguments, id="c1"):
    call = {"type": "function", "function": {"name": name, "arguments": arguments}}
    return {**call, "id": id} if id else call


def calls(*made, **message):
    return {"content": None, "tool_calls": list(made), **message}


def check_history(messages):
    """What strict providers and chat templates insist on."""
    roles = [message["role"] for message in messages]
    assert "system" not in roles[1:], "a late system message"
    assert "user" in roles, "no user message"
    assert roles[-1] != "assistant", "ends on the assistant"
    waiting = []
    for message in messages:
        if message["role"] == "tool":
            assert message["tool_call_id"] in waiting, "a result without its call"
            waiting.remove(message["tool_call_id"])
        else:
            assert not waiting, "a call without its result"
            waiting = [call["id"] for call in message.get("tool_calls", [])]
            assert all(waiting) and len(set(waiting)) == len(waiting), "bad call ids"
            assert all(isinstance(json.loads(c["function"]["arguments"]), dict) for c in message.get("tool_calls", []))
    assert not waiting, "a call without its result"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def do_GET(self):
        self.send(200, json.dumps({"data": [{"id": name} for name in self.server.models]}))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        try:
            assert urlsplit(self.path).path == "/v1/chat/completions", f"no route {self.path}"
            check_history(body["messages"])
            reply = self.server.next_reply(body)
        except AssertionError as error:
            reply = Status(418, f"mock: {error}")
        if reply is HANG_UP:
            self.close_connection = True
        elif isinstance(reply, Status):
            error = {"error": {"message": reply.message, "code": reply.error_code}}
            self.send(reply.code, reply.body or json.dumps(error), reply.headers)
        elif isinstance(reply, Raw):
            self.stream(reply.events, reply.drop)
        else:
            self.complete(body, {"content": reply} if isinstance(reply, str) else dict(reply))

    def complete(self, body, message):
        prompt = len(
            json.dumps([[m.get("content"), m.get("tool_calls")] for m in body["messages"]] + body.get("tools", []))
        )
        usage = message.pop("usage", {"prompt_tokens": prompt // 4, "completion_tokens": len(json.dumps(message)) // 4})
        finish = message.pop("finish_reason", "tool_calls" if message.get("tool_calls") else "stop")
        if not body.get("stream"):
            choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": finish}
            whole = {"id": "r", "object": "chat.completion", "created": 0, "model": body["model"], "choices": [choice]}
            totals = usage and {**usage, "total_tokens": usage["prompt_tokens"] + usage["completion_tokens"]}
            return self.send(200, json.dumps({**whole, "usage": totals}))
        deltas = [{"role": "assistant"}]
        for key in ("reasoning_content", "reasoning", "content", "refusal"):
            deltas += [{key: piece} for piece in pieces(message.get(key) or "")]
        for index, call in enumerate(message.get("tool_calls", [])):
            arguments = call["function"]["arguments"]
            first, *rest = (pieces(arguments) or [""]) if isinstance(arguments, str) else [arguments]
            deltas.append(
                {"tool_calls": [{**call, "index": index, "function": {**call["function"], "arguments": first}}]}
            )
            deltas += [{"tool_calls": [{"index": index, "function": {"arguments": piece}}]} for piece in rest]
        events = [*map(delta, deltas), delta({}, finish)]
        if usage and body.get("stream_options", {}).get("include_usage"):
            events.append(
                {"choices": [], "usage": {**usage, "total_tokens": usage["prompt_tokens"] + usage["completion_tokens"]}}
            )
        return self.stream([*events, "[DONE]"])

    def stream(self, events, drop=False):
        text = "".join(f"data: {e if isinstance(e, str) else json.dumps(e, ensure_ascii=False)}\n\n" for e in events)
        self.send(200, text, {"content-type": "text/event-stream"}, missing=drop)
        self.close_connection = drop

    def send(self, code, text, headers=(), missing=0):
        self.send_response(code)
        for name, value in {"content-type": "application/json", **dict(headers)}.items():
            self.send_header(name, value)
        self.send_header("content-length", str(len(text.encode()) + missing))
        self.end_headers()
        self.wfile.write(text.encode())


def pieces(text):
    return [text[start : start + 5] for start in range(0, len(text), 5)]


def delta(content, finish=None, **more):
    choice = {"index": 0, "delta": content, "finish_reason": finish}
    return {"id": "r", "object": "chat.completion.chunk", "created": 0, "model": "mock", "choices": [choice], **more}


class MockServer(ThreadingHTTPServer):
    """`script` is a list of replies, or a function of the request's body."""

    request_queue_size = 512

    def __init__(self, script=()):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.script, self.requests, self.models = script, [], ["mock"]

    def next_reply(self, body):
        self.requests.append(body)
        if callable(self.script):
            return self.script(body)
        assert self.script, "no scripted reply is left"
        return self.script.pop(0)

    def model(self, *script, name="mock", **options):
        from wayline import chat_model

        self.script = script[0] if script and callable(script[0]) else list(script)
        return chat_model(name, base_url=self.url, api_key="sk-test-secret", **options)

    def handle_error(self, request, client_address):
        pass  # clients hang up on purpose

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
