import asyncio
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from benchmarks.processes import free_port, is_listening, until
from tests.kit import plan, records, step
from wayline import WaylineError, build_agent
from wayline.nodes import Toolbox
from wayline.testing import ScriptedModel, call
from wayline.tools import mcp_tools

SERVER = str(Path(__file__).with_name("mcp_server.py"))
STDIO = {"command": sys.executable, "args": [SERVER]}


@pytest.fixture(params=["stdio", "http"])
def config(request, tmp_path):
    path = tmp_path / "mcp.json"
    if request.param == "stdio":
        path.write_text(json.dumps({"mcpServers": {"shop": STDIO}}), encoding="utf-8-sig")
        yield path
        return
    with subprocess.Popen([sys.executable, SERVER, str(port := free_port())]) as process:
        try:
            until(lambda: is_listening(port))
            path.write_text(json.dumps({"mcpServers": {"shop": {"url": f"http://127.0.0.1:{port}/mcp"}}}))
            yield path
        finally:
            process.kill()


def test_calls_work_from_both_entry_points_and_a_death_is_a_tool_error(config):
    with mcp_tools(config) as tools:
        fixed = plan(step("E1", "item", sku="K7"), step("E2", "pid"), answer="#E1.count #E2")
        agent = build_agent(ScriptedModel(), tools, plan=fixed)
        answers = {agent.invoke("go")["answer"], *(asyncio.run(agent.ainvoke("go"))["answer"] for _ in range(2))}
        assert len(answers) == 1 and answers.pop().startswith("40 ")  # one process served them all

        model = ScriptedModel([call("item", sku=[1]), call("item", sku="?"), call("die"), "It died."])
        result = build_agent(model, tools).invoke("go")
    assert [observation.status for observation in records(result, "observation")] == ["invalid", "failed", "failed"]
    assert "went away" in model.requests[-1][-1].text and result["ledger"][-1].status == "unknown"


def test_a_stdio_server_is_started_again_after_a_death_and_stopped_on_close():
    with mcp_tools({"a": STDIO, "b": STDIO}) as tools:
        model = ScriptedModel([call("a_die"), call("a_pid"), lambda messages: messages[-1].text])
        pid = int(build_agent(model, tools).invoke("go")["answer"])
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


@pytest.mark.parametrize(
    ("servers", "message"),
    [
        ({}, "names no server"),
        ({"a": {"command": "x", "trusted": "false"}}, "true or false"),
        ({"a": {"args": []}}, "no command and no url"),
        ({"a": {"command": "no-such-program"}}, "'a' did not start"),
        ({"a": {"command": sys.executable, "args": ["-c", "pass"]}}, "'a' did not start"),
        ({"a": {"command": "x", "env": {"KEY": "${NOT_SET_ANYWHERE}"}}}, "NOT_SET_ANYWHERE}, which is not set"),
    ],
)
def test_a_bad_configuration_is_named(servers, message):
    with pytest.raises(WaylineError, match=message):
        mcp_tools({"mcpServers": servers})


def odd(way="plain", **settings):
    return {
        "odd": {"command": sys.executable, "args": [SERVER.replace("mcp_server", "mcp_odd_server"), way], **settings}
    }


def text(said):
    return {"type": "text", "text": said}


LINK = {"type": "resource_link", "uri": "file:///a.csv", "name": "a"}
NOTE = {"type": "resource", "resource": {"uri": "file:///n.txt", "text": "Hello"}}
RESULTS = [
    ({"content": [text('{"count": 2}')], "structuredContent": {"count": 2}}, {"count": 2}),
    ({"content": [text("Two are late.")], "structuredContent": {"count": 2}}, {"count": 2, "text": "Two are late."}),
    ({"content": [text("1"), text("a")], "structuredContent": {"result": [1, "a"]}}, [1, "a"]),
    ({"content": [], "structuredContent": {"count": "many"}}, {"count": "many"}),
    ({"content": [text("Found:"), NOTE]}, "Found:\nfile:///n.txt:\nHello"),
]


def test_nothing_of_a_result_is_lost():
    calls = [call("count", **result) for result, _ in RESULTS]
    calls += [call("say", content=[LINK]), call("say", content=[], structuredContent={"why": "full"}, isError=True)]
    with mcp_tools(odd()) as tools:
        result = build_agent(ScriptedModel([*calls, "Done."]), tools).invoke("go")
    *values, link, error = (observation.value for observation in records(result, "observation"))
    assert values == [value for _, value in RESULTS] and json.loads(link) == LINK and '"why": "full"' in error


def test_the_planner_is_shown_the_output_schema_and_a_hint_needs_trust():
    with mcp_tools(odd()) as doubted, mcp_tools(odd(trusted=True)) as trusted:
        assert "-> {count: integer}" in Toolbox.of(doubted)["count"].signature
        assert [tool.policy.read_only for tool in Toolbox.of(doubted).values()] == [False, False]
        assert [tool.policy.read_only for tool in Toolbox.of(trusted).values()] == [True, False]


@pytest.mark.parametrize(
    ("way", "message"), [("silent", "within 1 seconds"), ("endless", "within 1 seconds"), ("circle", "in a circle")]
)
def test_a_listing_that_never_ends_is_given_up(way, message):
    with pytest.raises(WaylineError, match=message):
        mcp_tools(odd(way), timeout=1 if "within" in message else 60)


def test_a_session_that_the_server_has_forgotten_is_opened_again():
    sessions, calls = [], []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            about = {"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": {"name": "s", "version": "1"}}
            results = {
                "initialize": about,
                "tools/list": {"tools": [{"name": "pay", "inputSchema": {"type": "object"}}]},
            }
            if request["method"] == "initialize":
                sessions.append(str(len(sessions)))
            elif self.headers["Mcp-Session-Id"] not in sessions[-1:]:
                return self.send_error(404)
            calls.append(request["method"])
            result = results.get(request["method"], {"content": [text("paid")]})
            self.send_response(200 if "id" in request else 202)
            self.send_header("Content-Type", "application/json")
            self.send_header("Mcp-Session-Id", sessions[-1])
            self.end_headers()
            self.wfile.write(json.dumps({"jsonrpc": "2.0", "id": request.get("id"), "result": result}).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        with mcp_tools({"bank": {"url": f"http://127.0.0.1:{http.server_port}/mcp"}}) as tools:
            sessions.append("after a restart")
            agent = build_agent(ScriptedModel(), tools, plan=plan(step("E1", "pay"), answer="#E1"), strategy="rewoo")
            assert (agent.invoke("go")["answer"], calls.count("tools/call")) == ("paid", 1)
            http.shutdown()
            http.server_close()
            model = ScriptedModel([call("pay"), "It is down."])
            assert [write.status for write in build_agent(model, tools).invoke("go")["ledger"]] == ["failed"]


FORKS = """
import json, os, signal, sys
from wayline import Plan, build_agent
from wayline.testing import ScriptedModel
from wayline.tools import mcp_tools

agent = build_agent(ScriptedModel(), mcp_tools(json.loads(sys.argv[1])), plan=Plan.from_python("answer = pid()"))
before = agent.invoke("go")["answer"]
if (child := os.fork()) == 0:
    signal.alarm(30)
    sys.exit(int(agent.invoke("go")["answer"]) == int(before))
print(os.waitpid(child, 0)[1], agent.invoke("go")["answer"] == before)
"""


def test_a_forked_process_has_a_server_of_its_own_and_leaves_its_parents_alone():
    command = [sys.executable, "-c", FORKS, json.dumps({"shop": STDIO})]
    ended = subprocess.run(command, capture_output=True, text=True, check=False)
    assert ended.stdout.split() == ["0", "True"], ended.stderr
