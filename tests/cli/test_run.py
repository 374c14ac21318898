import json
import subprocess
import sys

from tests.conftest import ROOT
from tests.kit import plan, step
from tests.mock_server import Status, calls, tool_call


def test_a_run_shows_each_step_and_keeps_text_as_text(wayline, server):
    server.script = [json.dumps(plan(step("E1", "mail", to="ann")).to_data()), "Mailed."]
    done = wayline("run", "Mail Ann", "--tools", "tools.py", "--strategy", "rewoo")
    assert done.returncode == 0, done.stderr
    for text in ('plan E1 = mail(to="ann")', "\\x1b[2J[bold]sent", "Mailed.", "done | 2 model calls, 1 tool call"):
        assert text in done.stdout


def test_json_and_the_exit_code_of_a_stop(wayline, server):
    server.script = [calls(tool_call("calculator", '{"expression": "6*7"}')), "Perhaps 42."]
    stopped = wayline("run", "6*7?", "--json", "--max-calls", "2")
    result = json.loads(stopped.stdout)
    assert (stopped.returncode, result["stop_reason"], result["usage"]["model_calls"]) == (3, "budget", 2)
    assert [record["value"] for record in result["trace"] if record["kind"] == "observation"] == [42]


def test_a_wrong_key_is_one_line_without_the_key(wayline, server, tmp_path):
    server.script = [Status(401, "Incorrect API key: sk-test-secret")]
    failed = wayline("run", "hi")
    assert (failed.returncode, failed.stderr.count("\n")) == (1, 1)
    assert "OPENAI_API_KEY" in failed.stderr and "sk-test-secret" not in failed.stderr
    assert b"sk-test-secret" not in (tmp_path / "threads.db").read_bytes()


def test_bad_input_is_one_line(wayline):
    for args, message in [
        ([""], "task is empty"),
        (["hi", "--strategy", "x"], "no strategy 'x'"),
        (["a.py:g"], "no file a.py"),
    ]:
        failed = wayline("run", *args)
        assert (failed.returncode, failed.stderr.count("\n")) == (1, 1) and message in failed.stderr


def test_a_named_workflow(wayline, server):
    steps = [step("E1", "worst_product", region="East"), step("E2", "what_happened", region="East", product="#E1")]
    server.script = [json.dumps(plan(*steps, answer="#E2").to_data())]
    done = wayline("run", f"{ROOT}/examples/sales.py:build")
    assert done.returncode == 0, done.stderr
    assert "East fell. A warehouse flood" in done.stdout


def test_help_does_not_import_langchain():
    helped = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "wayline", "--help"], capture_output=True, text=True
    )
    assert "Usage" in helped.stdout and "langchain" not in helped.stderr


def test_tools_from_an_mcp_file(wayline, server, tmp_path):
    shop = {"command": sys.executable, "args": [str(ROOT / "tests/tools/mcp_server.py")]}
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"shop": shop}}))
    server.script = [calls(tool_call("item", '{"sku": "K7"}')), "Forty."]
    done = wayline("run", "K7?", "--mcp", "mcp.json")
    assert (done.returncode, done.stderr) == (0, "") and '"count": 40' in done.stdout
