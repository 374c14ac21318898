"""`examples/support_desk.py`, as a library, as a script, at the command line and on the server."""

import json
import runpy

from langgraph.types import Command
from langgraph_sdk import get_sync_client
from typer.testing import CliRunner

import wayline
from benchmarks.processes import Server
from examples import support_desk
from tests.conftest import ROOT
from tests.kit import THREAD, said
from tests.mock_server import calls, tool_call
from wayline.cli import app
from wayline.testing import ScriptedModel, call

FILE = ROOT / "examples/support_desk.py"
TO_BILLING, LARGE = call("transfer_to_billing"), call("refund", order="A7", amount=250)
ON_THE_WIRE = [
    calls(tool_call("transfer_to_billing", "{}")),
    calls(tool_call("refund", '{"order": "A7", "amount": 250}')),
]


def test_only_a_large_refund_waits(run):
    model = ScriptedModel([TO_BILLING, call("refund", order="A6", amount=20), "Paid 20.", LARGE, "Paid 250."])
    team, ann = support_desk.build(model), support_desk.Customer("Ann")
    small = run(team, "I am ann@example.org. Refund 20 for A6.", THREAD, context=ann)
    assert (small["answer"], small["holder"], len(small["ledger"])) == ("Paid 20.", "billing", 1)
    paused = run(team, "And 250 for A7.", THREAD, context=ann)
    [question] = paused["__interrupt__"]
    assert (question.value["args"]["amount"], paused["ledger"]) == (250, [])
    large = run(team, Command(resume={question.id: {"type": "approve"}}), THREAD, context=ann)
    assert [write.result for write in large["ledger"]] == ["Refunded 250 for order A7."]
    assert all("The customer is Ann." in request[0].text and "ann@" not in said(request) for request in model.requests)


def test_the_script(monkeypatch, capsys):
    monkeypatch.setattr(wayline, "chat_model", lambda: ScriptedModel([TO_BILLING, LARGE, "Paid."]))
    monkeypatch.setattr("builtins.input", lambda prompt: "y")
    runpy.run_path(str(FILE), run_name="__main__")
    assert capsys.readouterr().out == "billing: Paid.\n"


def test_a_team_at_the_command_line(server, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "plain_desk.py").write_text(
        "from examples.support_desk import build_agent, build_team, chat_model, refund\n"
        "def team():\n"
        "    desk = build_agent(chat_model(), name='desk', description='Greets.')\n"
        "    return build_team([desk, build_agent(chat_model(), [refund], name='billing', description='Pays.')])\n"
    )
    server.script, runner = [*ON_THE_WIRE, "Paid.", "Bye."], CliRunner()
    paused = runner.invoke(app, ["run", "plain_desk.py:team", "Refund A7", "--thread", "t"])
    assert paused.exit_code == 4 and "route billing" in paused.output, paused.output
    done = runner.invoke(app, ["resume", "t", "--report", "run.html"], input="y\n")
    assert done.exit_code == 0 and "done | with billing" in done.output, done.output
    later = json.loads(runner.invoke(app, ["run", "Thanks", "--thread", "t", "--json"]).stdout)
    assert (later["answer"], later["holder"]) == ("Bye.", "billing")


def test_a_team_on_the_server(server, tmp_path):
    server.script = [*ON_THE_WIRE, "Paid.", "Bye."]
    (tmp_path / "langgraph.json").write_text(json.dumps({"graphs": {"desk": f"{FILE}:build"}}))
    with (
        Server(tmp_path, "--context", "name", OPENAI_BASE_URL=server.url) as served,
        get_sync_client(url=served.url, api_key=None) as sdk,
    ):
        thread, ann = sdk.threads.create()["thread_id"], {"name": "Ann"}
        paused = sdk.runs.wait(thread, "desk", input={"task": "I am ann@example.org. Refund A7."}, context=ann)
        approval = {"resume": {paused["__interrupt__"][0]["id"]: {"type": "approve"}}}
        done = sdk.runs.wait(thread, "desk", command=approval, context=ann)
        assert (done["answer"], done["holder"], done["usage"]["model_calls"]) == ("Paid.", "billing", 3)
        assert [write["status"] for write in done["ledger"]] == ["done"]
        assert sdk.runs.wait(thread, "desk", input={"task": "Thanks"}, context=ann)["holder"] == "billing"
        assert "holder" in sdk.assistants.get_schemas("desk")["output_schema"]["properties"]
    assert all("is Ann" in str(request) and "ann@" not in str(request) for request in server.requests)
