"""A prune deletes a thread's old tasks, and nothing that its later ones need."""

import asyncio
import base64
import itertools
import random
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pandas as pd
import pytest
from langchain_core.messages import HumanMessage, RemoveMessage
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import Command

from tests.engine.run.billing import Bank, Books, Killed, clerk, graph_of, task_of
from tests.kit import THREAD, said
from tests.stopping import Gate, payer
from tests.stored import graphs as released
from tests.stored.write import HERE
from wayline import NodeRuntime, Workflow, build_agent
from wayline.engine.run import locks, pruning
from wayline.engine.run.sync_async import run_blocking
from wayline.errors import AuthorError, ResumeError
from wayline.testing import Clock, ScriptedModel, call

OUTSIDE = pytest.mark.outside
DATABASES = ["sqlite", pytest.param("postgres", marks=OUTSIDE), pytest.param("pool", marks=OUTSIDE)]


@pytest.fixture
def bank():
    return Bank()


def pay(graph, *bills, config=THREAD, **options):
    return [graph.invoke(task_of(bill), config, **options) for bill in bills][-1]


def approving(paused):
    return Command(resume={question.id: {"type": "approve"} for question in paused["__interrupt__"]})


def rows(saver, config=THREAD):
    """Return the namespace, the id and the number of writes of each checkpoint."""
    return sorted(
        (each.config["configurable"]["checkpoint_ns"], each.checkpoint["id"], len(each.pending_writes))
        for each in saver.list(config)
    )


def names(saver, prefix):
    return {name for name, _, _ in rows(saver) if name.startswith(f"wayline:{prefix}")}


def noise(seed, size=100_000):
    return base64.b64encode(random.Random(seed).randbytes(size)).decode()


@pytest.mark.parametrize("kind", ["memory", *DATABASES])
@pytest.mark.parametrize("shape", ["subagent", "remembering"])
def test_a_paused_thread_goes_on_after_a_prune(opened, thread, bank, shape):
    other = {"configurable": {"thread_id": f"other {thread['configurable']['thread_id']}"}}
    with opened() as saver:
        graph = graph_of(shape, bank, saver)
        pay(graph, "x", "y", config=other)
        paused = pay(graph, "a", "b", "c", "d asks", config=thread)
        state, stored, others = graph.get_state(thread), rows(saver, thread), rows(saver, other)
        assert (graph.prune(thread), graph.prune(thread)) == (2, 0)
        assert len(rows(saver, thread)) < 0.6 * len(stored) and rows(saver, other) == others
    with opened() as saver:
        graph = graph_of(shape, bank, saver)
        assert graph.get_state(thread) == state
        assert graph.invoke(approving(paused), thread)["answer"] == "Done."
        assert bank.paid[-2:] == ["booked d asks", "d asks"] and len(set(bank.paid)) == len(bank.paid)
        assert shape == "subagent" or pay(graph, "e", config=thread)["count"] == 4


@pytest.mark.parametrize("kind", DATABASES)
def test_an_async_checkpointer_is_pruned_from_async_code_and_from_a_thread(aopened, thread, bank):
    async def main():
        async with aopened() as saver:
            graph = clerk(bank, checkpointer=saver)
            for bill in "abc":
                result = await graph.ainvoke(task_of(bill), thread)
            assert await graph.aprune(thread, keep=2) == 1
            assert await asyncio.to_thread(graph.prune, thread) == 1
        async with aopened() as saver:
            graph = clerk(bank, checkpointer=saver)
            assert (await graph.aget_state(thread)).values["messages"] == result["messages"]
            assert [each.metadata["source"] async for each in graph.aget_state_history(thread)].count("input") == 1

    asyncio.run(main())


@pytest.mark.parametrize("kind", ["memory", *DATABASES])
def test_a_thread_that_is_pruned_after_each_task_stays_the_same_size(opened, thread, bank, kind):
    def size(saver):
        if kind == "memory":
            return len(saver.storage[thread["configurable"]["thread_id"]]), len(saver.writes), len(saver.blobs)
        tables = ["checkpoints", *(["writes"] if kind == "sqlite" else ["checkpoint_writes", "checkpoint_blobs"])]
        sql = " UNION ALL ".join(f"SELECT count(*) AS n FROM {table}" for table in tables)
        with saver.cursor() if kind == "sqlite" else saver._cursor() as cursor:
            return cursor.execute(sql).fetchall()

    with opened() as saver:
        graph, sizes = graph_of("subagent", bank, saver), []
        for tick in range(6):
            pay(graph, f"{tick} ok", config=thread)
            asyncio.run(graph.aprune(thread))
            sizes.append(size(saver))
        assert sizes[2:] == [sizes[2]] * 4
        assert said(graph.get_state(thread).values["messages"]).count("Pay <") == 6


def test_tasks_that_store_only_their_last_checkpoint_are_pruned_too(bank):
    graph = clerk(bank, checkpointer=InMemorySaver())
    result = pay(graph, *"abcd", durability="exit")
    assert graph.prune(THREAD) == 3 and len(list(graph.get_state_history(THREAD))) == 1
    assert pay(graph, "e")["messages"][:-6] == result["messages"]


# Writes


def test_an_unknown_write_outlasts_its_task(bank):
    graph = clerk(bank, checkpointer=InMemorySaver())
    pay(graph, "a lost", "b", "c")
    assert graph.prune(THREAD) == 2
    [write] = graph.unknown_writes(THREAD)
    assert pay(graph, "a lost")["stop_reason"] == "failed" and bank.paid.count("a lost") == 1
    graph.resolve_write(THREAD, write.key, happened=False)
    graph.prune(THREAD)
    assert pay(graph, "a lost")["stop_reason"] == "done" and bank.paid.count("a lost") == 2


def test_a_fork_still_knows_what_a_person_found_in_a_pruned_task(bank):
    graph = graph_of("program", bank, InMemorySaver())
    pay(graph, "a lost")
    graph.resolve_write(THREAD, graph.unknown_writes(THREAD)[0].key, happened=True, result="paid")
    asked = pay(graph, "a lost")["__interrupt__"][0].value["name"]
    graph.invoke(Command(resume={graph.get_state(THREAD).interrupts[0].id: {"type": "reject"}}), THREAD)
    assert (asked, graph.prune(THREAD)) == ("pay", 1)
    forked = graph.invoke(None, [*graph.get_state_history(THREAD)][-2].config)
    assert forked["__interrupt__"][0].value["name"] == "book"
    assert graph.invoke(approving(forked), THREAD)["__interrupt__"][0].value["name"] == "pay"
    assert bank.paid.count("a lost") == 1


def test_a_fork_asks_before_a_write_of_a_branch_that_was_pruned(bank):
    graph = clerk(bank, checkpointer=InMemorySaver())
    pay(graph, "a")
    before = graph.get_state(THREAD).config
    pay(graph, "b")
    pay(graph, "c quiet", config=before)
    for bill in "de":
        pay(graph, bill)
        assert graph.prune(THREAD)
    forked = pay(graph, "b", config=[*graph.get_state_history(THREAD)][-1].config)
    assert "already made on another branch" in forked["__interrupt__"][0].value["description"]
    assert bank.paid.count("booked b") == 1


def test_a_plain_graph_keeps_the_doubts_of_an_agent_that_last_ran_in_a_pruned_task(bank):
    graph = graph_of("plain", bank, saver := InMemorySaver())
    pay(graph, "a lost", "b quiet", "c quiet")
    assert run_blocking(pruning.prune(graph, saver, "t", 1)) == 2
    pay(graph, "a lost")
    assert bank.paid.count("a lost") == 1


def test_a_plain_graph_remembers_a_pruned_fork_that_reached_no_agent(bank):
    graph = graph_of("plain", bank, saver := InMemorySaver())
    pay(graph, "a")
    before = graph.get_state(THREAD).config
    pay(graph, "b")
    pay(graph, "c quiet", config=before)
    pay(graph, "d quiet")
    assert run_blocking(pruning.prune(graph, saver, "t", 1)) == 3
    assert pay(graph, "b")["__interrupt__"] and bank.paid.count("booked b") == 1


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_a_thread_that_a_release_stored_is_pruned(version):
    connection = sqlite3.connect(":memory:", check_same_thread=False)
    connection.executescript((HERE / version / "threads.sql").read_text(encoding="utf-8"))
    graph, config = (
        released.react.copy({"checkpointer": SqliteSaver(connection)}),
        {"configurable": {"thread_id": "react"}},
    )
    assert graph.prune(config) == 0
    graph.invoke(Command(resume={graph.get_state(config).interrupts[0].id: {"type": "approve"}}), config)
    graph.invoke("Thanks.", config, interrupt_before=["think"])
    graph.invoke("Thanks again.", config, interrupt_before=["think"])
    state = graph.get_state(config)
    assert graph.prune(config) == 1 and graph.get_state(config) == state


def test_a_write_of_an_abandoned_fork_does_not_ask_if_a_pruned_task_made_it_too(bank):
    graph = clerk(bank, checkpointer=InMemorySaver())
    pay(graph, "a", "b")
    before = graph.get_state(THREAD).config
    pay(graph, "a")
    assert graph.prune(THREAD, keep=2) == 1
    graph.invoke(approving(pay(graph, "c", config=before)), THREAD)
    assert pay(graph, "a")["stop_reason"] == "done" and bank.paid.count("a") == 3


def test_a_failed_task_is_retried_after_a_prune(bank):
    graph = graph_of("program", bank, InMemorySaver())
    assert pay(graph, "a", "b refused")["stop_reason"] == "failed"
    assert graph.prune(THREAD) == 1
    assert graph.retry_failed(THREAD)["stop_reason"] == "done"
    assert bank.paid[2:] == ["booked b refused", "b refused"]


def test_a_task_that_is_killed_as_it_begins_can_still_close_off_the_one_before(bank):
    def pay_twice(messages):
        return [call("book", bill="a"), call("pay", bill="a asks")] if len(messages) < 3 else "Done."

    graph = build_agent(ScriptedModel(pay_twice), [bank.book, bank.pay], checkpointer=InMemorySaver())
    pay(graph, "a")
    graph.invoke("Never mind.", THREAD, interrupt_before=["begin"])
    assert graph.prune(THREAD) == 0
    assert next(each.text for each in graph.invoke(None, THREAD)["messages"] if each.type == "tool") == "booked"


@pytest.mark.parametrize(
    "use",
    [
        lambda graph, old: graph.invoke(None, old),
        lambda graph, old: graph.invoke("Pay <c>.", old),
        lambda graph, old: graph.update_state(old, {"messages": [HumanMessage("Hello.")]}),
    ],
)
def test_a_pruned_checkpoint_cannot_be_forked(bank, use):
    graph = clerk(bank, checkpointer=(saver := InMemorySaver()))
    pay(graph, "a")
    old = graph.get_state(THREAD).config
    pay(graph, "b")
    graph.prune(THREAD)
    stored = rows(saver)
    with pytest.raises(ResumeError, match="has been pruned"):
        use(graph, old)
    assert rows(saver) == stored


# Waits and events


@pytest.mark.parametrize("shape", ["sleeping", "sleeping node"])
def test_a_thread_that_is_pruned_in_its_sleep_wakes_as_it_would_have(bank, shape):
    graph = graph_of(shape, bank, InMemorySaver())
    with Clock() as clock:
        pay(graph, "a", "b", "c")
        graph.send_event(THREAD, "due", noise(0))
        asleep, state = graph.invoke(None, THREAD), graph.get_state(THREAD)
        clock.advance(timedelta(hours=23))
        assert graph.prune(THREAD) == 1 and graph.get_state(THREAD) == state
        assert graph.invoke(None, THREAD)["__interrupt__"] == asleep["__interrupt__"]
        clock.advance(timedelta(hours=2))
        assert graph.invoke(None, THREAD)["answer"] == f"paid c: {noise(0)}"
    assert bank.paid == ["booked a", "booked b", "booked c", "c"]


def listener(saver):
    def listen(state, runtime: NodeRuntime):
        return {"answer": runtime.wait_for("due")}

    return Workflow(Books).add_node(listen).add_edge(START, "listen").add_edge("listen", END).compile(saver)


@pytest.mark.parametrize("kind", ["memory", *DATABASES])
def test_a_thread_with_an_event_each_day_stays_the_same_size_and_takes_each_once_in_order(opened, thread):
    with opened() as saver, Clock() as clock:
        graph, sizes = listener(saver), []
        for early in range(3):
            graph.send_event(thread, "due", early, id=str(early))
        for day in range(12):
            for id in (day + 3, day + 2, day):  # a new one, and two that are sent again
                graph.send_event(thread, "due", id, id=str(id))
            assert graph.invoke({}, thread)["answer"] == day
            graph.prune(thread)
            sizes.append(sum(writes for _, _, writes in rows(saver, thread)))
            clock.advance(timedelta(days=1, minutes=1))
        assert sizes[-3:] == [sizes[-1]] * 3


def test_an_event_waits_for_any_time_and_the_id_of_a_taken_one_counts_for_a_week():
    graph = listener(InMemorySaver())

    def task(id):
        graph.send_event(THREAD, "due", id, id=id)
        result = graph.invoke({}, THREAD)
        graph.prune(THREAD)
        return None if "__interrupt__" in result else result["answer"]

    with Clock() as clock:
        assert [task("a"), task("b"), task("c")] == ["a", "b", "c"]
        clock.advance(timedelta(days=6))
        assert [task("d"), task("a")] == ["d", None]
        graph.send_event(THREAD, "due", "early")
        clock.advance(timedelta(days=30))
        assert [task("e"), task("a"), task("f")] == ["early", "e", "a"]


@pytest.mark.parametrize("days", [0, 30])
def test_a_fork_gets_no_event_that_a_pruned_task_took(bank, days):
    graph = graph_of("sleeping node", bank, InMemorySaver())
    with Clock() as clock:
        graph.send_event(THREAD, "due", 40)
        pay(graph, "a", "b", "c")  # the first takes the event, and is ended in its sleep
        clock.advance(timedelta(days=days))
        assert graph.prune(THREAD) == 1
        forked = graph.invoke(None, [*graph.get_state_history(THREAD)][-1].config)
        assert graph.invoke(approving(forked), THREAD)["__interrupt__"][0].value["type"] == "event"


def test_a_large_event_that_is_sent_during_a_prune_is_whole(monkeypatch):
    async def prepare_slowly(*args, prepare=pruning.prepare):
        planned = await prepare(*args)
        graph.send_event(THREAD, "due", noise(0))
        return planned

    graph = listener(InMemorySaver())
    with Clock() as clock:
        for payload in (noise(0), "small", "small"):
            graph.send_event(THREAD, "due", payload)
            graph.invoke({}, THREAD)
        clock.advance(timedelta(days=30))
        monkeypatch.setattr(pruning, "prepare", prepare_slowly)
        assert graph.prune(THREAD) == 2
        assert graph.invoke({}, THREAD)["answer"] == noise(0)


# Stored values


def test_large_values_go_with_the_last_checkpoint_that_has_them():
    def fill(state):
        return {"answer": noise(state["task"]), **({} if state.get("seen") else {"seen": [noise("first")]})}

    flow = Workflow(Books).add_node(fill).add_edge(START, "fill").add_edge("fill", END)
    graph, counts = flow.compile(saver := InMemorySaver()), []
    for tick in range(6):
        graph.invoke({"task": str(tick)}, THREAD)
        graph.prune(THREAD)
        counts.append(len(names(saver, "pack")))
    values = graph.get_state(THREAD).values
    assert (values["answer"], values["seen"]) == (noise("5"), [noise("first")])
    assert max(counts[3:]) <= counts[2]


@pytest.mark.parametrize("is_encrypted", [False, True])
def test_a_table_stays_for_as_long_as_the_conversation_names_it(is_encrypted):
    class Reversing:
        def encrypt(self, data):
            return "reversed", data[::-1]

        def decrypt(self, name, data):
            return data[::-1]

    def sales() -> pd.DataFrame:
        """Get the sales."""
        return pd.DataFrame({"amount": range(5000)})

    def total(table: pd.DataFrame) -> int:
        """Add the sales up."""
        return int(table["amount"].sum())

    saver = InMemorySaver(serde=EncryptedSerializer(Reversing()) if is_encrypted else None)
    add_up = lambda messages: call("total", table=min(names(saver, "stored")).removeprefix("wayline:"))  # noqa: E731
    model = ScriptedModel([call("sales"), noise(0), "Yes.", "Yes.", add_up, "Added.", "Yes.", "Yes."])
    graph = build_agent(model, [sales, total], checkpointer=saver)
    for task in ("Get the sales.", "Ready?", "Sure?", "Add them up."):
        result = graph.invoke(task, THREAD)
        graph.prune(THREAD)
    assert result["messages"][-2].text == str(sum(range(5000)))
    graph.update_state(THREAD, {"messages": [RemoveMessage(REMOVE_ALL_MESSAGES)]})
    for _ in range(2):
        graph.invoke("Ready?", THREAD)
    graph.prune(THREAD)
    assert names(saver, "stored") == names(saver, "pack") == set()


def test_an_image_and_a_programs_variables_outlast_their_task():
    def fetch() -> str:
        """Get the text."""
        return noise(1, 9000)

    image = {"type": "image", "base64": noise(2, 300), "mime_type": "image/png"}
    script = ["text = fetch()\nanswer = text[:3]", "answer = 'yes'", "answer = str(len(text))"]
    graph = build_agent(ScriptedModel(script), [fetch], strategy="hybrid", checkpointer=InMemorySaver())
    graph.invoke({"messages": [HumanMessage([{"type": "text", "text": "Fetch."}, image])]}, THREAD)
    graph.invoke("Ready?", THREAD)
    assert graph.prune(THREAD) == 1
    result = graph.invoke("How long is it?", THREAD)
    assert result["answer"] == "12000" and result["messages"][0].content[1]["base64"] == image["base64"]


# Trouble


@pytest.mark.parametrize("isolation", ["DEFERRED", pytest.param(None, marks=pytest.mark.slow)])
def test_a_prune_that_dies_at_any_statement_loses_nothing(bank, isolation):
    original = sqlite3.connect(":memory:", check_same_thread=False)
    graph = graph_of("subagent", bank, SqliteSaver(original))
    graph.update_state(THREAD, {"messages": [HumanMessage(noise(0, 60_000))]}, as_node="finish")
    pay(graph, "a lost", "b", "c")
    paused, state, paid = pay(graph, "d asks"), graph.get_state(THREAD), list(bank.paid)

    class Dying(sqlite3.Cursor):
        def execute(self, sql, *values):
            if sql.startswith(("INSERT", "DELETE")) and next(left) == 0:
                raise Killed
            return super().execute(sql, *values)

    class Connection(sqlite3.Connection):
        def cursor(self):
            return super().cursor(Dying)

    for last in itertools.count():
        left, bank.paid = itertools.count(last, -1), list(paid)
        original.backup(
            copy := sqlite3.connect(":memory:", factory=Connection, isolation_level=isolation, check_same_thread=False)
        )
        graph = graph_of("subagent", bank, SqliteSaver(copy))
        history = [each.values for each in graph.get_state_history(THREAD)]
        try:
            graph.prune(THREAD)
            break
        except Killed:
            assert [each.values for each in graph.get_state_history(THREAD)] == history
        assert graph.prune(THREAD) == 3 and graph.get_state(THREAD) == state
        graph.invoke(approving(paused), THREAD)
        assert bank.paid == [*paid, "d asks"] and graph.unknown_writes(THREAD)
    assert last > 5


@pytest.mark.parametrize("kind", ["memory", *DATABASES])
def test_a_thread_is_not_pruned_while_it_runs(opened, thread, monkeypatch):
    monkeypatch.setattr(locks, "PATIENCE", 0.05)
    gate = Gate(at=0)
    with opened() as saver, opened() as other, ThreadPoolExecutor() as pool, gate:
        running = pool.submit(payer(gate, 1, checkpointer=saver).invoke, "Pay.", thread)
        gate.wait()
        with pytest.raises(ResumeError, match="busy"):
            payer(gate, 1, checkpointer=other).prune(thread)
    assert running.result()["stop_reason"] == "done"


def test_a_checkpointer_of_another_kind_is_refused(bank):
    class Forwarding(BaseCheckpointSaver):
        pass

    memory = InMemorySaver()
    saver = Forwarding(serde=memory.serde)
    for method in ("get_tuple", "list", "put", "put_writes", "get_next_version"):
        setattr(saver, method, getattr(memory, method))
    graph = clerk(bank, checkpointer=saver)
    pay(graph, "a", "b")
    stored = rows(memory)
    with pytest.raises(AuthorError, match="in a Forwarding cannot be pruned"):
        graph.prune(THREAD)
    assert rows(memory) == stored


def test_another_graph_cannot_prune_a_conversation_away(bank):
    pay(clerk(bank, checkpointer=(saver := InMemorySaver())), "a", "b")
    stored = rows(saver)
    with pytest.raises(ResumeError, match="'messages', which this graph cannot read"):
        graph_of("workflow", bank, saver).prune(THREAD)
    assert rows(saver) == stored


@pytest.mark.parametrize("keep", [0, -1, 1.5, "3", True, None])
def test_keep_is_a_number_of_tasks(bank, keep):
    with pytest.raises(AuthorError, match="keep must be"):
        clerk(bank, checkpointer=InMemorySaver()).prune(THREAD, keep=keep)


def test_there_must_be_a_stored_thread(bank):
    assert clerk(bank, checkpointer=InMemorySaver()).prune(THREAD) == 0
    with pytest.raises(AuthorError, match="stored thread"):
        clerk(bank).prune(THREAD)


def test_a_forked_thread_takes_a_task_after_one_with_a_large_send(bank):
    graph = graph_of("workflow", bank, InMemorySaver())
    pay(graph, "a")
    before = graph.get_state(THREAD).config
    pay(graph, "b")
    pay(graph, "c", config=before)
    pay(graph, noise(0), interrupt_before=["enter"])
    assert graph.prune(THREAD) == 2
    assert pay(graph, "b")["__interrupt__"]
