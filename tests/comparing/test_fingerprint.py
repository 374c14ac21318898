"""Saved results are kept for the same nodes and middleware, and only for those."""

import os
import subprocess
import sys

from langchain.agents.middleware import ModelFallbackMiddleware, PIIMiddleware, ToolRetryMiddleware, dynamic_prompt

from tests.conftest import ROOT
from wayline import build_agent, compare, node
from wayline.comparing.fingerprint import fingerprint
from wayline.state.values import digest
from wayline.testing import ScriptedModel


def saying(text, **place):
    return node(name="say", **place or {"after": "answer"})(lambda state: {"answer": text})


def prompting(text):
    return dynamic_prompt(lambda request: text)


def fingerprints():
    settings = [
        {},
        {"nodes": [saying("1")]},
        {"nodes": [saying("2")]},
        {"nodes": [saying("1", before="finish")]},
        {"nodes": [node(name="say", after="answer")(lambda state: None)]},
        {"nodes": [node(name="say", after="answer")(lambda state: state["answer"] in {"a", "b", "c"} or None)]},
        {"middleware": [prompting("Be brief.")]},
        {"middleware": [prompting("Be kind.")]},
        {"middleware": [PIIMiddleware("email")]},
        {"middleware": [PIIMiddleware("email", strategy="mask")]},
        {"middleware": [ToolRetryMiddleware(max_retries=1)]},
        {"middleware": [ToolRetryMiddleware(max_retries=2)]},
        {"middleware": [ModelFallbackMiddleware(ScriptedModel())]},
    ]
    return [digest(fingerprint(build_agent(ScriptedModel(), **each))) for each in settings]


def test_they_differ_by_settings_and_not_by_process():
    code = "from tests.comparing.test_fingerprint import fingerprints; print(*fingerprints())"
    other = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, env={**os.environ, "PYTHONHASHSEED": "1"})
    assert other.decode().split() == fingerprints()
    assert len(set(fingerprints())) == len(fingerprints())


def test_a_comparison_runs_again_only_when_a_node_changes(tmp_path):
    model = ScriptedModel(lambda messages: "0")

    def accuracy(text):
        agent = build_agent(model, nodes=[saying(text)], middleware=[PIIMiddleware("email")])
        return compare({"a": agent}, [{"task": "Say 1", "expected": 1}], save=tmp_path / "saved").rows[0].accuracy

    assert ([accuracy(text) for text in "112"], len(model.requests)) == ([1, 1, 0], 2)
