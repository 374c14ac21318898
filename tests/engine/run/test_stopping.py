"""After a stop by any route no write starts, a write under way gets its ending, and a resume repeats nothing."""

import asyncio
import itertools
import signal
import threading
import time
from contextlib import aclosing, suppress
from typing import Any, TypedDict

import anyio
import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphDrained, NodeTimeoutError
from langgraph.graph import END, START, StateGraph
from langgraph.runtime import RunControl
from langgraph.types import RetryPolicy, Send, TimeoutPolicy, interrupt

from tests.kit import THREAD
from tests.stopping import LONG, Gate, payer
from wayline import NodeRuntime, Plan, ToolPolicy, Workflow, build_agent, compare
from wayline.engine.run import locks, stopping
from wayline.errors import ResumeError
from wayline.testing import ScriptedModel, call

TASK = {"task": "Pay."}
ALL = [0, 1, 2, 3]


class State(TypedDict, total=False):
    task: str
    answer: Any


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(stopping, "GRACE", 0.01)
    monkeypatch.setattr(locks, "PATIENCE", LONG)


def around(kind, node, *, beside=False, **options):
    """Return a graph of one node. With an idle node `beside` it, LangGraph runs both on threads or in tasks."""
    graph = kind(State).add_node("pay", node, **options).add_edge(START, "pay").add_edge("pay", END)
    if beside:
        graph.add_node("idle", lambda state: None).add_edge(START, "idle").add_edge("idle", END)
    return graph.compile(InMemorySaver())


def invoking(agent):
    return lambda state: {"answer": agent.invoke(TASK)["answer"]}


def as_subagent(gate):
    helper = payer(gate, 4, name="payer", description="Pays.")
    model = ScriptedModel(lambda messages: "ok" if messages[-1].type == "tool" else call("payer", task="Pay."))
    return build_agent(model, [helper], checkpointer=InMemorySaver())


def as_workflow_agent(gate):
    flow = Workflow(State).add_agent("pay", payer(gate, 4), task="Pay.", into="answer")
    return flow.add_edge(START, "pay").add_edge("pay", END).compile(InMemorySaver())


def by_runtime(gate):
    def pay(state, runtime: NodeRuntime):
        return {"answer": [runtime.call(gate.pay, {"item": item}) for item in ALL]}

    return around(Workflow, pay)


def by_react(gate):
    calls = [call("pay", item=item) for item in ALL]
    model = ScriptedModel(lambda messages: "ok" if messages[-1].type == "tool" else calls)
    return build_agent(model, [gate.pay], checkpointer=InMemorySaver())


GRAPHS = {
    "program": lambda gate: payer(gate, 4, checkpointer=InMemorySaver()),
    "react": by_react,
    "subagent": as_subagent,
    "workflow's agent": as_workflow_agent,
    "workflow's runtime": by_runtime,
    "invoked by a workflow's node": lambda gate: around(Workflow, invoking(payer(gate, 4)), beside=True),
    "plain graph's node": lambda gate: around(StateGraph, payer(gate, 4), beside=True),
    "invoked by a plain graph's node": lambda gate: around(StateGraph, invoking(payer(gate, 4))),
}


async def drained(stream):
    async with aclosing(stream):
        async for _ in stream:
            pass


async def cancel(work, gate):
    task = asyncio.ensure_future(work)
    await gate.reached()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


async def by_timeout(graph, gate):
    async def expire():
        await gate.reached()
        deadline.reschedule(0)

    with pytest.raises(TimeoutError):
        async with asyncio.timeout(None) as deadline:
            await asyncio.gather(graph.ainvoke(TASK, THREAD), expire())


async def by_cancel_scope(graph, gate, mode="custom"):
    async with anyio.create_task_group() as group:
        group.start_soon(drained, graph.astream(TASK, THREAD, stream_mode=mode))
        await gate.reached()
        group.cancel_scope.cancel()


ROUTES = {
    "cancel": lambda graph, gate: cancel(graph.ainvoke(TASK, THREAD), gate),
    "timeout": by_timeout,
    "cancel scope": by_cancel_scope,
    "cancel scope, updates": lambda graph, gate: by_cancel_scope(graph, gate, "updates"),
    "to_thread": lambda graph, gate: cancel(asyncio.to_thread(graph.invoke, TASK, THREAD), gate),
    "events": lambda graph, gate: cancel(drained(graph.astream_events(TASK, THREAD, version="v2")), gate),
    "abatch": lambda graph, gate: cancel(graph.abatch([TASK], THREAD), gate),
}


async def ended(graph):
    """Wait until whatever a stop left has ended."""
    async with locks.locked(graph.checkpointer, "t"):
        pass


UNSEEN = "plain graph's node", "to_thread"  # nothing leads from that graph's own threads to its caller's


@pytest.mark.parametrize(("shape", "route"), [each for each in itertools.product(GRAPHS, ROUTES) if each != UNSEEN])
def test_a_cancel_starts_no_write_and_a_resume_makes_the_rest(shape, route, monkeypatch):
    async def main():
        with gate:
            await ROUTES[route](graph, gate)
            with monkeypatch.context() as patch, pytest.raises(ResumeError, match="busy"):
                patch.setattr(locks, "PATIENCE", 0.02)
                await ended(graph)
        await ended(graph)
        assert gate.paid == [0, 1]
        return await graph.ainvoke(None, THREAD)

    graph = GRAPHS[shape](gate := Gate(at=1))
    result = asyncio.run(main())
    assert gate.paid == ALL
    assert [write.status for write in result.get("ledger", [])] in ([], ["done"] * 4)


@pytest.fixture
def ctrl_c():
    """Return a function with which a tool presses Ctrl-C, and that returns once the run is being left."""
    before, pressed = signal.signal(signal.SIGINT, signal.default_int_handler), threading.Lock()

    def press():
        if pressed.acquire(blocking=False):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        stop, deadline = stopping.outer_signal({"configurable": {}}), time.monotonic() + LONG
        while not stop.is_set() and time.monotonic() < deadline:
            time.sleep(0.005)

    yield press
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize("shape", GRAPHS)
def test_ctrl_c_starts_no_write_and_a_resume_makes_the_rest(shape, ctrl_c):
    graph = GRAPHS[shape](gate := Gate())
    gate.on_payment = lambda: gate.paid == [0, 1] and ctrl_c()
    with pytest.raises(KeyboardInterrupt):
        graph.invoke(TASK, THREAD)
    asyncio.run(ended(graph))
    assert gate.paid == [0, 1]
    result = graph.invoke(None, THREAD)
    assert gate.paid == ALL
    assert [write.status for write in result.get("ledger", [])] in ([], ["done"] * 4)


def fanned_out(kind, node):
    graph = kind(State).add_node("pay", node).add_edge("pay", END)
    return graph.add_conditional_edges(START, lambda state: [Send("pay", TASK)] * 5, ["pay"]).compile()


ONE_AT_A_TIME = {"max_concurrency": 1}
MANY = {
    "batch": lambda gate: payer(gate, 4).batch([TASK] * 3, ONE_AT_A_TIME),
    "batch_as_completed": lambda gate: list(payer(gate, 4).batch_as_completed([TASK] * 3, ONE_AT_A_TIME)),
    "compare": lambda gate: compare({"payer": payer(gate, 4)}, [{**TASK, "expected": "ok"}] * 3, concurrency=1),
    "Send in a plain graph": lambda gate: fanned_out(StateGraph, invoking(payer(gate, 4))).invoke(TASK, ONE_AT_A_TIME),
    "Send to plain code": lambda gate: fanned_out(Workflow, lambda _: gate.pay(0) and {}).invoke(TASK, ONE_AT_A_TIME),
}


def join_threads(before):
    for thread in set(threading.enumerate()) - before:
        if thread.name == "wayline":
            thread.join(LONG)


@pytest.mark.parametrize("way", MANY)
def test_ctrl_c_stops_runs_that_go_on_side_by_side(way, ctrl_c):
    gate, before = Gate(), set(threading.enumerate())
    gate.on_payment = ctrl_c
    with pytest.raises(KeyboardInterrupt):
        MANY[way](gate)
    join_threads(before)
    assert gate.paid == [0]


def test_a_cancelled_abatch_as_completed_stops_its_runs():
    async def main():
        with gate:
            await cancel(drained(graph.abatch_as_completed([TASK], THREAD)), gate)
        await ended(graph)

    graph = GRAPHS["program"](gate := Gate(at=1))
    asyncio.run(main())
    assert gate.paid == [0, 1]


class Swallowing(InMemorySaver):
    """Cancels the run in one of its calls and swallows that, as psycopg's pool does when it is busy."""

    def __init__(self, at, cancel):
        super().__init__()
        self.at, self.cancel, self.calls = at, cancel, itertools.count()

    async def swallow(self):
        if next(self.calls) == self.at:
            self.cancel()
            with suppress(asyncio.CancelledError):
                await asyncio.sleep(0.001)

    async def aget_tuple(self, *args):
        await self.swallow()
        return self.get_tuple(*args)

    async def aput(self, *args):
        await self.swallow()
        return self.put(*args)

    async def aput_writes(self, *args, **kwargs):
        await self.swallow()
        return self.put_writes(*args, **kwargs)


@pytest.mark.parametrize("shape", [shape for shape in GRAPHS if "plain" not in shape])
def test_a_cancel_that_the_checkpointer_swallows_still_stops_the_run(shape):
    async def cancelled_at(at):
        gate, paid_before = Gate(at=None), []

        def cancel():
            paid_before.append(len(gate.paid))
            task.cancel()

        graph = GRAPHS[shape](gate).copy({"checkpointer": Swallowing(at, cancel)})
        await asyncio.wait([task := asyncio.create_task(graph.ainvoke(TASK, THREAD))])
        await ended(graph)
        if paid_before and paid_before != [len(ALL)]:
            assert task.cancelled() and [len(gate.paid)] == paid_before
        return paid_before

    at = 0
    while asyncio.run(cancelled_at(at)) != [len(ALL)]:
        at += 1
    assert at > len(ALL)


def test_a_stream_whose_reader_is_cancelled_elsewhere_stops():
    async def read(stream):
        async for event in stream:
            if event.kind == "call":
                await asyncio.Event().wait()

    async def main():
        stream = graph.astream(TASK, THREAD, stream_mode="custom")
        with gate:
            await cancel(read(stream), gate)
        while not any(write.status == "done" for write in (await graph.aget_state(THREAD)).values["ledger"]):
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.1)
        await stream.aclose()

    graph = GRAPHS["program"](gate := Gate(at=0))
    asyncio.run(main())
    assert gate.paid == [0]


@pytest.mark.parametrize("is_async", [False, True])
def test_a_write_that_is_stopped_as_it_is_about_to_start_is_not_in_doubt(is_async):
    class Cancelling(BaseCallbackHandler):
        run_inline = True

        def on_tool_start(self, *args, **kwargs):
            loop.call_soon_threadsafe(task.cancel)
            if is_async:
                task.cancel()
            while not task.cancelling():
                time.sleep(0.001)

    async def apay(item: int) -> str:
        return gate.pay(item)

    async def main():
        nonlocal loop, task
        loop = asyncio.get_running_loop()
        task = asyncio.create_task(agent.ainvoke(TASK, {**THREAD, "callbacks": [Cancelling()]}))
        with pytest.raises(asyncio.CancelledError):
            await task
        await ended(agent)
        assert (gate.paid, (await agent.aget_state(THREAD)).values["ledger"]) == ([], [])
        await agent.ainvoke(None, THREAD)

    gate, loop, task = Gate(), None, None
    tool = apay if is_async else gate.pay
    plan = Plan.from_python(f"answer = {tool.__name__}(0)")
    agent = build_agent(ScriptedModel(), [tool], plan=plan, checkpointer=InMemorySaver())
    asyncio.run(main())
    assert gate.paid == [0]


@pytest.mark.parametrize("shape", ["program", "workflow's agent", "plain graph's node", "workflow's runtime"])
def test_a_drain_pauses_before_the_next_write(shape, run):
    graph, control = GRAPHS[shape](gate := Gate()), RunControl()
    gate.on_payment = lambda: gate.paid == [0, 1] and control.request_drain()
    with pytest.raises(GraphDrained):
        run(graph, TASK, THREAD, control=control)
    assert gate.paid == [0, 1]
    run(graph, None, THREAD)
    assert gate.paid == ALL


@pytest.mark.parametrize("kind", [Workflow, StateGraph])
@pytest.mark.parametrize("on_thread", [False, True])
@pytest.mark.parametrize("is_retried", [False, True])
def test_a_node_that_times_out_stops_its_agent(kind, on_thread, is_retried):
    agent, tries = payer(gate := Gate(at=1), 4), []

    async def pay(state, runtime):
        async def beat():
            while len(gate.paid) < 2 or len(tries) > 1:
                runtime.heartbeat()
                await asyncio.sleep(0.005)

        tries.append(asyncio.ensure_future(beat()))
        if len(tries) > 1:
            asyncio.get_running_loop().call_later(0.1, gate.open)
        await (asyncio.to_thread(agent.invoke, TASK) if on_thread else agent.ainvoke(TASK))

    async def main():
        with gate, suppress(NodeTimeoutError):
            await graph.ainvoke(TASK, THREAD)
        await ended(graph)

    retry = RetryPolicy(initial_interval=0, jitter=False, retry_on=NodeTimeoutError, max_attempts=1 + is_retried)
    graph = around(kind, pay, timeout=TimeoutPolicy(idle_timeout=0.4, refresh_on="heartbeat"), retry_policy=retry)
    asyncio.run(main())
    assert gate.paid == (ALL if is_retried else [0, 1])


@pytest.mark.parametrize("own_thread", [False, True])
def test_an_agent_that_a_tool_invokes_stops_when_the_tool_times_out(own_thread, run):
    inner, before = payer(gate := Gate(at=0), 4), set(threading.enumerate())

    @ToolPolicy(timeout=0.3)
    def delegate() -> str:
        return inner.invoke(TASK, THREAD if own_thread else None)["answer"]

    with gate:
        run(build_agent(ScriptedModel([call("delegate"), "ok"]), [delegate]), TASK)
    join_threads(before)
    assert gate.paid in ([], [0])


def test_a_run_that_a_tool_starts_in_the_background_outlasts_its_starter():
    inner, started = payer(gate := Gate(at=0), 4), []

    async def launch() -> str:
        started.append(asyncio.create_task(inner.ainvoke(TASK, THREAD)))
        return "launched"

    async def main():
        with gate:
            await build_agent(ScriptedModel([call("launch"), "ok"]), [launch]).ainvoke(TASK)
        await started[0]

    asyncio.run(main())
    assert gate.paid == ALL


@pytest.mark.parametrize("route", ["cancel", "cancel scope", "cancel scope, updates"])
def test_an_agent_that_a_plain_node_invokes_after_the_cancel_does_not_start(route):
    gate, inner, has_ended = Gate(at=0), Gate(), threading.Event()

    def pay(state):
        gate.pay(0)
        try:
            payer(inner, 4).invoke(TASK)
        finally:
            has_ended.set()

    async def main():
        with gate:
            await ROUTES[route](graph, gate)
        await asyncio.to_thread(has_ended.wait, LONG)
        await ended(graph)

    graph = around(StateGraph, pay)
    asyncio.run(main())
    assert inner.paid == []


def test_a_sync_node_that_a_cancel_leaves_behind_keeps_the_thread_locked(monkeypatch):
    async def main():
        with gate:
            await ROUTES["cancel"](graph, gate)
            with pytest.raises(ResumeError, match="busy"):
                await graph.ainvoke(None, THREAD)

    monkeypatch.setattr(locks, "PATIENCE", 0.02)
    gate = Gate(at=0)
    graph = around(Workflow, lambda state: {"answer": gate.pay(0)})
    asyncio.run(main())
    assert gate.paid == [0]


@pytest.mark.parametrize("kind", [Workflow, StateGraph])
def test_a_stopped_node_does_not_go_to_its_error_handler(kind, ctrl_c):
    gate, handled = Gate(), []
    gate.on_payment = lambda: gate.paid == [0, 1] and ctrl_c()
    graph = around(kind, invoking(payer(gate, 4)), beside=True, error_handler=lambda state: handled.append(state))
    with pytest.raises(KeyboardInterrupt):
        graph.invoke(TASK, THREAD)
    graph.invoke(None, THREAD)
    assert (gate.paid, handled) == (ALL, [])


def test_agents_side_by_side_in_a_plain_parent_share_its_lock(run):
    gate = Gate()
    gate.on_payment = threading.Barrier(2, timeout=LONG).wait
    builder = StateGraph(State)
    for item in (0, 1):
        builder.add_node(f"pay{item}", lambda state, item=item: payer(gate, 1, item).invoke(TASK) and None)
        builder.add_edge(START, f"pay{item}")
    graph = builder.compile(InMemorySaver())
    run(graph, TASK, THREAD)
    run(graph, TASK, THREAD)
    assert sorted(gate.paid) == [0, 0, 1, 1]


def test_a_drain_between_the_tries_of_a_write_leaves_it_in_the_ledger(run):
    control = RunControl()

    @ToolPolicy(safe_to_repeat=True, backoff=0)
    def pay() -> None:
        control.request_drain()
        raise TimeoutError

    graph = build_agent(ScriptedModel([call("pay")]), [pay], checkpointer=InMemorySaver())
    with pytest.raises(GraphDrained):
        run(graph, TASK, THREAD, control=control)
    assert [write.status for write in graph.get_state(THREAD).values["ledger"]] == ["unknown"]


def test_a_paused_result_has_the_writes_of_a_node_beside_it_that_was_drained_later(run):
    control, has_asked = RunControl(), threading.Event()

    def pay(item: int) -> None:
        has_asked.wait(LONG)
        time.sleep(0.1)  # until the pause has been streamed
        control.request_drain()

    def ask(state):
        has_asked.set()
        interrupt("Go on?")

    def work(state, runtime: NodeRuntime):
        for item in range(2):
            runtime.call(pay, {"item": item})

    flow = Workflow(State).add_node(ask).add_node(work).add_edge(START, "ask").add_edge(START, "work")
    graph = flow.add_edge(["ask", "work"], END).compile(InMemorySaver())
    result = run(graph, TASK, THREAD, control=control)
    assert result["__interrupt__"] and [write.status for write in result["ledger"]] == ["done"]
    assert result["usage"].tool_calls == 1


def test_abatch_leaves_no_run_writing_when_it_raises():
    paid = []

    async def pay() -> None:
        await asyncio.sleep(0.05)
        paid.append("paid")

    async def work(state, runtime: NodeRuntime):
        if state["task"] == "Fail.":
            raise KeyError("bug")
        await runtime.acall(pay, {})

    graph = Workflow(State).add_node(work).add_edge(START, "work").add_edge("work", END).compile()
    with pytest.raises(KeyError):
        asyncio.run(graph.abatch([{"task": "Fail."}, TASK]))
    assert paid == ["paid"]
