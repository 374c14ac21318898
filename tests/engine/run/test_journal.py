"""The journal's stored form, its order, and the stop signal."""

import ast
import asyncio
import itertools
import threading
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph

from tests.conftest import ROOT
from tests.engine.calls.test_writes import REPLANS, Account, chain
from tests.graphs.test_workflow import flow_of
from tests.kit import THREAD, Shop, step
from wayline import Budget, Plan, build_agent
from wayline.engine.run import entries
from wayline.engine.run.entries import Answer, Entry, Setback, Withheld
from wayline.engine.run.journal import Journal
from wayline.engine.run.sync_async import run_blocking
from wayline.errors import ResumeError
from wayline.testing import ScriptedModel, call

KEYS = st.sampled_from("abc")
ENTRIES = st.one_of(
    st.builds(Answer, key=KEYS, value=st.none() | st.integers(0, 9)),
    st.builds(Setback, key=KEYS, writes=st.integers(0, 9)),
    st.builds(Withheld, key=KEYS, text=st.text("xy")),
)


def loaded(saver):
    run_blocking((journal := Journal(saver, THREAD)).load())
    return journal


@given(st.lists(st.lists(ENTRIES, max_size=5), max_size=4))
def test_entries_come_back_in_their_order_through_any_number_of_resumes(sittings):
    run_blocking(Journal(saver := InMemorySaver(), THREAD).start())
    for sitting in sittings:
        journal = loaded(saver)
        for entry in sitting:
            run_blocking(journal.append(entry))
    made, journal = list(itertools.chain(*sittings)), loaded(saver)
    assert journal.entries(Entry) == made and [entry.seq for entry in made] == list(range(1, len(made) + 1))
    for (kind, key), entry in {(type(entry), entry.key): entry for entry in made}.items():
        assert journal.get(kind, key) == entry


def test_an_entry_of_an_unknown_kind_is_refused_and_not_skipped():
    with pytest.raises(ResumeError, match="unknown kind 'wait'"):
        Entry.of_row([1, "wait", "", None, {}, {}])


def test_the_written_format_lists_every_kind():
    text = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    assert [kind for kind in entries._KINDS if f"| `{kind}` |" not in text] == []


def test_only_the_journal_reads_or_writes_stored_rows():
    def names(path):
        return {getattr(node, "attr", "") for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))}

    source = [path for folder in ("src", "nodes", "graphs") for path in (ROOT / folder).rglob("*.py")]
    assert [path.name for path in source if names(path) & {"as_row", "of_row", "entries_of"}] == ["journal.py"]


@pytest.fixture
def clock_runs_backwards(monkeypatch):
    readings = itertools.count(2_000_000_000, -1)
    monkeypatch.setattr(time, "time", lambda: float(next(readings)))


@pytest.mark.usefixtures("clock_runs_backwards")
class TestWhenTheClockRunsBackwards:
    def test_a_workflows_ledger_is_in_the_order_of_the_writes(self, run):
        def mails(to):
            return {"agent": build_agent(ScriptedModel([call("mail", to=to), "ok"]), Shop().tools), "task": "go"}

        steps = {"x": {**mails("1"), "into": "a"}, "y": {**mails("2"), "into": "b"}}
        flow = flow_of((START, "x"), ("x", "y"), ("y", END), **steps).compile()
        assert [write.args["to"] for write in run(flow, {"q": "go"})["ledger"]] == ["1", "2"]

    def test_a_read_is_not_reused_across_a_write(self, run):
        first = chain(step("E1", "balance"), step("E2", "deposit", amount=50), step("E3", "rate"))
        model = ScriptedModel([first, chain(step("E4", "balance"), answer="#E4")])
        assert run(build_agent(model, Account(marked=True).tools, strategy=REPLANS), "go")["answer"] == "150"

    def test_a_fork_keeps_only_the_writes_from_before_its_checkpoint(self, run):
        model = ScriptedModel([call("mail", to="1"), call("mail", to="2"), "ok", "ok"])
        run(agent := build_agent(model, Shop().tools, checkpointer=InMemorySaver()), "go", THREAD)
        between = [state for state in agent.get_state_history(THREAD) if state.next == ("think",)][1]
        assert [write.args["to"] for write in run(agent, None, between.config)["ledger"]] == ["1"]


def test_a_guest_graph_that_is_left_behind_at_its_timeout_starts_no_further_call():
    late, over, model = threading.Event(), threading.Event(), ScriptedModel(["one"])

    def slow(state):
        late.wait(10)
        try:
            return {"messages": [model.invoke("hi")]}
        finally:
            over.set()

    guest = StateGraph(MessagesState).add_node("slow", slow).add_edge(START, "slow").compile()
    steps = {"x": {"agent": guest, "task": "go", "into": "a", "on_stop": END}}
    flow_of((START, "x"), ("x", END), **steps).compile(budget=Budget(seconds=0.3)).invoke({"q": "go"})
    late.set()
    assert over.wait(10) and model.requests == []


def test_an_agent_that_a_tool_invokes_stops_when_the_outer_run_is_cancelled():
    started, cancelled, over = threading.Event(), threading.Event(), threading.Event()

    def wait() -> None:
        started.set()
        cancelled.wait(10)

    inner = build_agent(ScriptedModel(), [wait, *(shop := Shop()).tools], plan=Plan.from_python("wait()\nmail('a')"))

    def delegate() -> None:
        try:
            inner.invoke("go")
        finally:
            over.set()

    async def cancel():
        task = asyncio.ensure_future(build_agent(ScriptedModel([call("delegate")]), [delegate]).ainvoke("go"))
        await asyncio.to_thread(started.wait, 10)
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
        cancelled.set()

    asyncio.run(cancel())
    assert over.wait(10) and shop.log == []
