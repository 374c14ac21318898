"""A person lists and resolves a thread's unknown writes, and has its run go on."""

import json
from pathlib import Path

import pytest

TILL = Path(__file__).parents[1] / "serve" / "till.py"
INPUTS = {"program": '{"inputs": {"order": "A7"}}', "flow": '{"task": "A7"}', "parent": '{"task": "A7"}'}


@pytest.fixture
def sell(wayline, tmp_path, monkeypatch):
    monkeypatch.setenv("SERVED_FOLDER", str(tmp_path))

    def sell(graph, trouble):
        (tmp_path / f"{trouble}-A7").touch()
        ran = wayline("run", f"{TILL}:{graph}", "--input", INPUTS[graph], "--thread", "t1")
        (tmp_path / f"{trouble}-A7").unlink()
        return ran

    return sell


def unknown_keys(wayline):
    return [write["key"] for write in json.loads(wayline("writes", "t1", "--json").stdout)]


@pytest.mark.parametrize("graph", INPUTS)
def test_an_unknown_write_is_listed_and_resolved(wayline, sell, graph):
    sell(graph, "slow")
    listed = wayline("writes", "t1").stdout
    assert 'charge(order="A7")' in listed and "gave no reply" in listed
    assert "may run again" in wayline("resolve", "t1", listed.split()[0], "--not-happened").stdout
    assert unknown_keys(wayline) == []


def test_a_bad_finding_is_named_and_changes_nothing(wayline, sell):
    sell("program", "slow")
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
