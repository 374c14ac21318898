"""Saved results are kept for the same code, settings and data, and only for those."""

import importlib
import os
import subprocess
import sys

import pandas as pd
import pytest
from langchain.agents.middleware import ModelFallbackMiddleware, PIIMiddleware, ToolRetryMiddleware, dynamic_prompt
from langgraph.graph import END, START, StateGraph
from pydantic import SecretStr, create_model

from tests.comparing.test_any_graph import Page, graph_of
from tests.conftest import ROOT
from wayline import build_agent, chat_model, compare, node
from wayline.comparing.fingerprint import Fingerprints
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
        {"tools": [{"type": "web_search"}]},
        {"tools": [{"type": "web_search", "max_uses": 1}]},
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
    return [Fingerprints().of(build_agent(**{"model": ScriptedModel(), **each})) for each in settings]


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
    assert Fingerprints().of(build_agent(endpoint(1))) == Fingerprints().of(build_agent(endpoint(2)))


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


APP = """
import functools
from dataclasses import dataclass
from decimal import Decimal
from typing import TypedDict

from langchain.agents import create_agent
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.tools import tool
from langgraph.graph import END, START, StateGraph
from pydantic import BaseModel

import helpers
from wayline import Workflow, build_agent, build_team
from wayline.testing import ScriptedModel, call

PRICES, LOG, count = {"bolt": [101]}, [], 0
PROMPT = ChatPromptTemplate.from_template("Say 102")

class Rate(BaseModel):
    rate: Decimal = Decimal(103)

class Shop:
    fee = 104

    def __init__(self):
        self.tax, self.seen = 105, {}

    @property
    def extra(self):
        return 106

@functools.cache
def cached():
    return 107

def pricing(margin, shop=Shop()):
    def price() -> str:
        '''The price.'''
        global count
        from late import LATE
        count += 1
        LOG.append(count)
        shop.seen[count] = shop.last = object()
        fees = shop.fee, shop.tax, shop.extra
        return str([PRICES, PROMPT, Rate(), fees, cached(), margin, helpers.helper(), LATE, 108])
    return price

price = pricing({"margin": 109})

class State(TypedDict, total=False):
    task: str
    answer: str

def model():
    return ScriptedModel(lambda messages: "ok" if messages[-1].type == "tool" else call("price"))

def agent(name="one", **options):
    return build_agent(model(), [price], name=name, description="Prices.", **options)

def wired(flow):
    for name in "abc":
        flow.add_node(name, lambda state: {}).add_edge(START, name)
    return flow.add_edge(["a", "b", "c"], "n").add_edge("n", END).compile()

def graphs():
    return {
        "agent": agent(),
        "subagent": build_agent(ScriptedModel(lambda messages: "ok"), [agent(strategy="hybrid")]),
        "team": build_team([agent(), agent("two")]),
        "flow": wired(Workflow(State).add_node("n", lambda state: {"answer": price()})),
        "flow of agents": wired(Workflow(State).add_agent("n", agent(), task="{task}", into="answer")),
        "plain": wired(StateGraph(State).add_node("n", lambda state: {"answer": price()})),
        "create_agent": create_agent(model(), [tool(price)], system_prompt="Be brief."),
    }
"""
FILES = {"app.py": APP, "helpers.py": "def inner(): return 110\ndef helper(): return inner()", "late.py": "LATE = 111"}
RUN = """
import app
from wayline import compare
graphs = app.graphs()
for each in (graphs, graphs, app.graphs()):
    report = compare(each, [{"task": "Price?", "expected": "ok"}], save="runs.jsonl")
    assert all(row.stop_reasons == {"done": 1} for row in report.rows), report
print(app.count)
"""


def test_every_kind_of_graph_is_run_once_whatever_its_runs_log_and_in_whichever_process(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    for seed, calls in [("1", 6), ("2", 0), ("3", 0)]:
        printed = subprocess.check_output(
            [sys.executable, "-c", RUN], cwd=tmp_path, env=os.environ | {"PYTHONHASHSEED": seed}
        )
        assert (int(printed), len((tmp_path / "runs.jsonl").read_text().splitlines())) == (calls, 7)


def test_any_code_or_constant_that_a_graph_uses_counts(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def after(old, new):
        for name, text in FILES.items():
            (tmp_path / name).write_text(text.replace(old, new))
        importlib.invalidate_caches()
        try:
            return {Fingerprints().of(graph) for graph in importlib.import_module("app").graphs().values()}
        finally:
            for name in FILES:
                sys.modules.pop(name.removesuffix(".py"), None)

    before = after("", "")
    assert after("\ndef ", "\n# A comment.\ndef ") == before
    assert [number for number in range(101, 112) if after(str(number), "999") & before] == []


def test_a_change_between_two_comparisons_counts_and_so_do_inputs_and_context(tmp_path):
    shop = {"price": 40, "runs": 0}

    def price(state):
        shop["runs"] += 1
        return {"found": shop["price"]}

    graph = graph_of(price)

    def runs(**task):
        compare({"a": graph}, [{"inputs": {"page": "p"}, "expected": {"found": 40}, **task}], save=tmp_path / "saved")
        return shop["runs"]

    assert [runs(), runs(), runs(expected={"page": "p"})] == [1, 1, 1]
    shop["price"] = 99
    assert [runs(), runs(), runs(inputs={"page": "q"})] == [2, 2, 3]
    assert [runs(context={"key": SecretStr(key)}) for key in "aab"] == [4, 4, 5]
    assert [runs(inputs={"found": pd.DataFrame({"n": [*range(500), last]})}) for last in (1, 1, 2)] == [6, 6, 7]


def test_edges_and_routes_count():
    def wired(route, last="b"):
        flow = StateGraph(Page).add_node("a", lambda s: {}).add_node("b", lambda s: {}).add_edge(START, "a")
        return Fingerprints().of(flow.add_conditional_edges("a", route, {True: last, False: END}).compile())

    assert len({wired(lambda s: True), wired(lambda s: True), wired(lambda s: False), wired(lambda s: True, "a")}) == 3
