"""Saved results are kept for the same settings, models, nodes and middleware, and only for those."""

import os
import subprocess
import sys

import pytest
from langchain.agents.middleware import ModelFallbackMiddleware, PIIMiddleware, ToolRetryMiddleware, dynamic_prompt
from pydantic import create_model

from tests.conftest import ROOT
from wayline import build_agent, chat_model, compare, node
from wayline.comparing.fingerprint import fingerprint
from wayline.state.values import digest
from wayline.testing import ScriptedModel


def saying(text, **place):
    return node(name="say", **place or {"after": "answer"})(lambda state: {"answer": text})


def prompting(text):
    return dynamic_prompt(lambda request: text)


def endpoint(port=1, **options):
    """It is never called."""
    return chat_model("mock", base_url=f"http://127.0.0.1:{port}/v1", api_key=f"key-{port}", **options)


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
        {"judge": lambda task, answer: True},
        {"judge": lambda task, answer: False},
        {"judge": "Is it polite?"},
        {"output": create_model("Reply", value=int)},
        {"output": create_model("Reply", value=str)},
        {"max_tools": 3},
        {"model": endpoint()},
        {"model": endpoint(temperature=0.7)},
        {"model": endpoint(extra_body={"top_k": 5})},
        {"model": endpoint().bind(temperature=0.3)},
        {"model": endpoint().bind(temperature=0.4)},
        {"model": endpoint().with_retry()},
        {"model": endpoint(temperature=0.7).with_retry()},
        {"model": endpoint().with_fallbacks([endpoint()])},
        {"model": endpoint().with_fallbacks([endpoint(temperature=1)])},
        {"models": {"planner": endpoint()}},
        {"models": {"solver": endpoint()}},
        {"models": {"solver": endpoint(temperature=1)}},
    ]
    return [digest(fingerprint(build_agent(**{"model": ScriptedModel(), **each}))) for each in settings]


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


def test_a_models_address_and_key_do_not_count():
    assert fingerprint(build_agent(endpoint(1))) == fingerprint(build_agent(endpoint(2)))


class Warm(ScriptedModel):
    temperature: float = 0


@pytest.mark.parametrize(
    ("temperature", "settings"),
    [(1, {}), (0, {"judge": lambda task, answer: True}), (0, {"output": create_model("Reply", value=int)})],
    ids=["temperature", "judge", "output"],
)
def test_a_comparison_runs_again_after_a_change(tmp_path, temperature, settings):
    def has_run(temperature, settings):
        model = Warm(lambda messages: '{"value": 1}', temperature=temperature)
        compare({"a": build_agent(model, **settings)}, [{"task": "Say 1", "expected": 1}], save=tmp_path / "saved")
        return bool(model.requests)

    assert [has_run(*each) for each in [(0, {}), *[(temperature, settings)] * 2, (0, {})]] == [True, True, False, False]
