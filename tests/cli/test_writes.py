"""A person lists and resolves a thread's unknown writes, and has its run go on."""

import json
from pathlib import Path

import pytest

from tests.cli.test_resume import command_in
from tests.mock_server import calls, tool_call

TILL = Path(__file__).parents[1] / "serve" / "till.py"


@pytest.fixture
def sell(wayline, tmp_path, monkeypatch):
    monkeypatch.setenv("SERVED_FOLDER", str(tmp_path))

    def sell(graph, trouble):
        (tmp_path / f"{trouble}-A7").touch()
        input = {"inputs": {"order": "A7"}} if graph in ("program", "thrifty") else {"task": "A7"}
        ran = wayline("run", f"{TILL}:{graph}", "--input", json.dumps(input), "--thread", "t1")
        (tmp_path / f"{trouble}-A7").unlink()
        return ran

    return sell


def unknown_keys(wayline):
    return [write["key"] for write in json.loads(wayline("writes", "t1", "--json").stdout)]


@pytest.mark.parametrize("graph", ["program", "flow", "parent"])
def test_an_unknown_write_is_listed_and_resolved(wayline, sell, graph):
    sell(graph, "slow")
    listed = wayline("writes", "t1").stdout
    assert 'charge(order="A7")' in listed and "gave no reply" in listed
    assert "may run again" in wayline("resolve", "t1", listed.split()[0], "--not-happened").stdout
    assert unknown_keys(wayline) == []


def test_a_bad_finding_is_named_and_changes_nothing(wayline, sell):
    assert "wayline writes t1" in sell("program", "slow").stderr
    [key] = unknown_keys(wayline)
    for words, said in [
        (["t1", key], "--happened"),
        (["t1", key, "--not-happened", "--result", "R7"], "has no result"),
        (["t1", key, "--happened", "--result-json", "R7"], "is not JSON"),
        (["t1", key, "--happened", "--result", "7", "--result-json", "7"], "not both"),
        (["t1", "nope", "--happened"], key),
        (["t2", key, "--happened"], "There is no thread 't2'"),
    ]:
        refused = wayline("resolve", *words)
        assert refused.returncode in (1, 2) and said in refused.stderr
    assert unknown_keys(wayline) == [key]


def test_a_run_goes_on_under_a_larger_budget(wayline, server, tmp_path):
    mails = [calls(tool_call("mail", json.dumps({"to": to}))) for to in ("ann", "bo")]
    server.script = [mails[0], "Only Ann so far.", mails[1], "Both sent."]
    stopped = wayline("run", "Mail Ann and Bo", "--tools", "tools.py", "--max-calls", "2")
    assert stopped.returncode == 3 and wayline(*command_in(stopped.stderr)).returncode == 3
    done = wayline(*command_in(stopped.stderr), "--max-calls", "6")
    assert done.returncode == 0 and "Both sent." in done.stdout and (tmp_path / "sent.txt").read_text() == "ann\nbo\n"


def test_a_named_graphs_budget_is_raised_in_its_code(wayline, sell, tmp_path):
    assert sell("thrifty", "none").returncode == 3
    assert "has its own budget" in wayline("resume", "t1", "--max-calls", "9").stderr
    assert wayline("resume", "t1", env={"TOOL_CALLS": "2"}).returncode == 0
    assert (tmp_path / "log").read_text() == "charged A7\nshipped A7\n"


@pytest.mark.parametrize("graph", ["program", "flow"])
@pytest.mark.parametrize(("finding", "receipt"), [(["--happened", "--result", "R7"], "R7"), (["--not-happened"], "R1")])
def test_a_retry_goes_by_what_a_person_found(wayline, sell, tmp_path, graph, finding, receipt):
    sell(graph, "slow")
    [key] = unknown_keys(wayline)
    assert key in wayline("retry", "t1").stderr
    wayline("resolve", "t1", key, *finding)
    done = wayline("retry", "t1", "--json")
    assert done.returncode == 0 and json.loads(done.stdout)["answer"] == f"Sent under {receipt}."
    assert (tmp_path / "log").read_text() == "charged A7\n" * (2 if receipt == "R1" else 1) + "shipped A7\n"


def test_a_plain_graph_has_no_retry(wayline, sell):
    sell("parent", "slow")
    assert "is no Wayline agent or Workflow" in wayline("retry", "t1").stderr
