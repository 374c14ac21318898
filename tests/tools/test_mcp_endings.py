"""However an MCP call fails, the ledger says whether it may have acted, and one that may have is not made again."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from wayline import ToolPolicy, build_agent
from wayline.testing import ScriptedModel, call
from wayline.tools import mcp_tools

JSON, HTML = "application/json", "text/html"
RESULTS = {
    "initialize": {"protocolVersion": "2025-11-25", "capabilities": {}, "serverInfo": {"name": "s", "version": "1"}},
    "tools/list": {"tools": [{"name": "pay", "inputSchema": {"type": "object"}}]},
    "tools/call": {"content": [{"type": "text", "text": "paid"}]},
}


def error(code):
    return {"error": {"code": code, "message": "No."}}


REFUSED = {
    "invalid params": (200, JSON, error(-32602)),
    "no login": (401, HTML, "Sign in."),
    "a rate limit": (429, HTML, "Slow down."),
    "a bad request": (400, JSON, error(-32600)),
}
RAISED = {"the tool's error": (200, JSON, {"result": {"content": [], "isError": True}})}
LOST = {
    "a hang-up": None,
    "a gateway's timeout": (504, HTML, "Gateway Time-out"),
    "a request's timeout": (408, HTML, ""),
    "a conflict": (409, HTML, ""),
    "a redirect to the outcome": (303, HTML, ""),
    "a gateway's JSON": (502, JSON, error(-32602)),
    "an internal error": (200, JSON, error(-32603)),
    "a cut stream": (200, "text/event-stream", ": hi\n\n"),
    "half a reply": (200, JSON, '{"jsonrpc": "2.0", "res'),
    "a page": (200, HTML, "Welcome."),
    "no reply": (202, JSON, ""),
    "a result of another shape": (200, JSON, {"result": {"content": 7}}),
}


class Bank(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        reply = 200, JSON, {"result": RESULTS[request["method"]]} if request["method"] in RESULTS else error(-32601)
        if request["method"] == "tools/call":
            self.server.calls += 1
            reply = self.server.first_reply if self.server.calls == 1 else reply
        if reply is None:
            return
        status, kind, body = reply if "id" in request else (202, JSON, "")
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.end_headers()
        text = body if isinstance(body, str) else json.dumps({"jsonrpc": "2.0", "id": request["id"], **body})
        self.wfile.write(text.encode())


@contextmanager
def bank(first_reply=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), Bank) as http:
        http.calls, http.first_reply = 0, first_reply
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        with mcp_tools({"bank": {"url": f"http://127.0.0.1:{http.server_port}/mcp"}}) as tools:
            yield http, tools
        http.shutdown()


def pay_twice(tools):
    result = build_agent(ScriptedModel([call("pay"), call("pay"), "Done."]), tools).invoke("Pay.")
    return [write.status for write in result["ledger"]]


@pytest.mark.parametrize("way", [*REFUSED, *RAISED, *LOST])
def test_a_call_is_made_again_only_if_it_surely_did_not_act(way):
    expected = ["failed", "done"] if way in REFUSED else ["failed"] if way in RAISED else ["unknown"]
    with bank((REFUSED | RAISED | LOST)[way]) as (http, tools):
        assert pay_twice(tools) == expected and http.calls == len(expected)


def test_an_author_can_vouch_that_a_tools_errors_come_before_its_effect():
    with bank(RAISED["the tool's error"]) as (_, [pay]):
        assert pay_twice([ToolPolicy(fails_with=[RuntimeError])(pay)]) == ["failed", "done"]


def test_a_call_to_a_server_that_has_stopped_listening_did_not_act():
    with bank() as (http, tools):
        http.shutdown()
        http.server_close()
        assert pay_twice(tools) == ["failed", "failed"]
