import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.processes import free_port, is_listening, until
from tests.kit import plan, records, step
from wayline import WaylineError, build_agent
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
    assert "went away" in model.requests[-1][-1].text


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
        ({"a": {"args": []}}, "no command and no url"),
        ({"a": {"command": "no-such-program"}}, "'a' did not start"),
        ({"a": {"command": sys.executable, "args": ["-c", "pass"]}}, "'a' did not start"),
        ({"a": {"command": "x", "env": {"KEY": "${NOT_SET_ANYWHERE}"}}}, "NOT_SET_ANYWHERE}, which is not set"),
    ],
)
def test_a_bad_configuration_is_named(servers, message):
    with pytest.raises(WaylineError, match=message):
        mcp_tools({"mcpServers": servers})
