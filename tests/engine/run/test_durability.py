import asyncio
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command

from benchmarks.scale import stored_bytes, wayline_react
from tests.conftest import ROOT
from tests.kit import THREAD, Shop, assert_sendable, plan, records, said, statuses, step
from wayline import Budget, Step, ToolPolicy, build_agent
from wayline.errors import PlanError, ProviderError, ResumeError
from wayline.testing import ScriptedModel, call

OUTAGE = ProviderError("down")


def python(code, **env):
    done = subprocess.run(
        [sys.executable, *code], cwd=ROOT, env={**os.environ, **env}, capture_output=True, text=True, timeout=200
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def test_a_step_does_not_wait_for_a_slow_sibling(run):
    released = threading.Event()

    def slow() -> bool:
        return released.wait(10)

    def release(n: int) -> None:
        released.set()

    fixed = plan(step("E1", "slow"), step("E2", "stock", sku="K7"), step("E3", "release", n="#E2"), answer="#E1")
    assert run(build_agent(ScriptedModel(), [slow, release, *Shop().tools], plan=fixed), "go")["answer"] == "true"


@pytest.mark.parametrize(("own", "config"), [(3, {}), (32, {"max_concurrency": 3})])
def test_the_concurrency_limit_holds(run, own, config):
    barrier, running, peak = threading.Barrier(3), set(), []

    def work(n: int) -> None:
        running.add(n)
        barrier.wait(10)
        peak.append(len(running))
        barrier.wait(10)
        running.remove(n)

    fixed = plan(*(step(f"E{n}", "work", n=n) for n in range(9)), answer="ok")
    result = run(build_agent(ScriptedModel(), [work], plan=fixed, concurrency=own), "go", config)
    assert (result["stop_reason"], max(peak)) == ("done", 3)


def test_a_plan_past_the_limit_is_refused():
    with pytest.raises(PlanError, match="limit is 5,000"):
        build_agent(ScriptedModel(), Shop().tools, plan=plan(*(step(f"E{n}", "stock", sku="K7") for n in range(5001))))


def test_a_resume_goes_on_inside_an_agent_step_with_its_usage(run):
    fixed = plan(step("E1", "mail", to="ann"), Step(id="E2", goal="count", after=["E1"]), answer="#E2")
    shop, saver = Shop(), InMemorySaver()
    with pytest.raises(ProviderError):
        model = ScriptedModel([call("stock", sku="K7"), OUTAGE])
        run(build_agent(model, shop.tools, plan=fixed, checkpointer=saver), "go", THREAD)
    result = run(build_agent(ScriptedModel(["40"]), shop.tools, plan=fixed, checkpointer=saver), None, THREAD)
    assert shop.log == [("mail", "ann"), ("stock", "K7")]
    assert (result["answer"], result["usage"].model_calls, result["usage"].tool_calls) == ("40", 2, 2)
    assert (len(records(result, "model")), len(records(result, "observation"))) == (2, 2)


def test_the_budget_carries_over_a_resume(run):
    script = [call("add", a=1, b=1), call("add", a=1, b=2), OUTAGE, call("add", a=1, b=3), "so far"]
    with ScriptedModel(script) as model:
        agent = build_agent(model, Shop().tools, budget=Budget(model_calls=4), checkpointer=InMemorySaver())
        with pytest.raises(ProviderError):
            run(agent, "go", THREAD)
        result = run(agent, None, THREAD)
    assert (result["stop_reason"], result["usage"].model_calls) == ("budget", 4)


def test_replaying_an_old_checkpoint_runs_its_calls_again():
    model, shop = ScriptedModel([call("mail", to="ann"), "one", "two"]), Shop()
    agent = build_agent(model, shop.tools, checkpointer=InMemorySaver())
    agent.invoke({"task": "go"}, THREAD)
    before = next(state for state in agent.get_state_history(THREAD) if state.next == ("act",))
    (question,) = agent.invoke(None, before.config)["__interrupt__"]
    result = agent.invoke(Command(resume={question.id: {"type": "approve"}}), THREAD)
    assert (result["answer"], len(shop.log), result["usage"].model_calls) == ("two", 2, 2)


def test_a_safe_tool_is_retried_under_one_idempotency_key_and_others_are_not(run):
    keys = []

    def flaky(n: int, idempotency_key: str) -> str:
        keys.append(idempotency_key)
        if len(keys) < 3:
            raise ConnectionError("blip")
        return "ok"

    fixed = plan(step("E1", "flaky", n=1), step("E2", "flaky", n=1, after=["E1"]), answer="#E2")
    policy = {"flaky": ToolPolicy(safe_to_repeat=True, backoff=0.001)}
    agent = build_agent(ScriptedModel(), [flaky], plan=fixed, tool_policy=policy)
    assert run(agent, "go")["answer"] == "ok"
    assert keys[0] == keys[1] == keys[2] != keys[3]
    assert "idempotency" not in agent.setup.tools.listing()
    keys.clear()
    result = run(build_agent(ScriptedModel(["no"]), [flaky], plan=fixed, strategy="rewoo"), "go")
    assert (len(keys), statuses(result)) == (1, {"E1": "failed", "E2": "skipped"})


def test_sync_and_async_tools_time_out(run):
    def hang() -> None:
        threading.Event().wait()

    @ToolPolicy(timeout=0.02)
    async def hang_async() -> None:
        await asyncio.Event().wait()

    model = ScriptedModel([[call("hang"), call("hang_async")], "both hung"])
    result = run(build_agent(model, [hang, hang_async], tool_policy=ToolPolicy(timeout=0.05, max_concurrency=2)), "go")
    assert "within 0.05 seconds" in result["messages"][2].text and "within 0.02 seconds" in result["messages"][3].text


def test_a_hung_tool_does_not_keep_the_process_alive():
    python(
        [
            "-c",
            """
import asyncio, time
from wayline import ToolPolicy, build_agent
from wayline.testing import ScriptedModel, call
def hang(): time.sleep(9999)
agent = build_agent(ScriptedModel([call("hang"), "a"] * 2), [hang], tool_policy=ToolPolicy(timeout=0.05))
agent.invoke({"task": "go"}), asyncio.run(agent.ainvoke({"task": "go"}))
""",
        ]
    )


@pytest.mark.parametrize("strategy", ["react", "rewoo"])
def test_a_second_task_sees_the_first_with_a_fresh_plan_and_budget(run, strategy):
    first, second = (
        call("stock", sku=s) if strategy == "react" else plan(step("E1", "stock", sku=s)) for s in ("K7", "M2")
    )
    model = ScriptedModel([first, "K7: forty", second, "M2: two"])
    agent = build_agent(
        model, Shop().tools, strategy=strategy, budget=Budget(model_calls=3), checkpointer=InMemorySaver()
    )
    run(agent, "How many K7?", THREAD)
    result = run(agent, {"messages": [("user", "And M2?")]}, THREAD)
    assert "How many K7?" in said(model.requests[2]) and "K7: forty" in said(model.requests[2])
    assert (result["stop_reason"], result["usage"].model_calls) == ("done", 2)
    assert [observation.value for observation in records(result, "observation")] == [2]
    assert records(result, "start")[0].task == "And M2?"


@pytest.mark.parametrize("next_input", [{"task": "next"}, {"messages": [("user", "next")]}])
def test_after_a_cancel_the_history_is_valid_and_keeps_finished_calls(next_input):
    hangs = asyncio.Event()

    async def hang() -> None:
        hangs.set()
        await asyncio.Event().wait()

    model = ScriptedModel([[call("mail", to="ann"), call("hang"), call("mail", to="bob")], "ok"])
    agent = build_agent(model, [hang, *Shop().tools], checkpointer=InMemorySaver())

    async def scenario():
        task = asyncio.create_task(agent.ainvoke({"task": "go"}, THREAD))
        await hangs.wait()
        task.cancel()
        await asyncio.wait([task])
        assert_sendable((await agent.aget_state(THREAD)).values["messages"])
        return await agent.ainvoke(next_input, THREAD)

    messages = asyncio.run(scenario())["messages"]
    assert_sendable(messages)
    assert [m.type for m in messages] == ["human", "ai", "tool", "tool", "tool", "ai", "human", "ai"]
    assert messages[2].text == "sent to ann" and "outcome of this call is unknown" in messages[3].text
    assert "so it did not run" in messages[4].text


def test_closing_a_stream_stops_the_plan():
    shop, closed = Shop(), threading.Event()

    def pause() -> None:
        closed.wait(0.3)

    fixed = plan(step("E1", "pause"), step("E2", "mail", to="ann", after=["E1"]), answer="#E2")
    agent = build_agent(ScriptedModel(), [pause, *shop.tools], plan=fixed, checkpointer=InMemorySaver())
    stream = agent.stream({"task": "go"}, THREAD, stream_mode="custom")
    next(event for event in stream if event.kind == "call")
    stream.close()
    assert shop.log == []
    assert agent.invoke(None, THREAD)["answer"] == "sent to ann"


def test_a_second_run_on_a_busy_thread_is_refused():
    def reenter() -> str:
        with ThreadPoolExecutor() as other:
            return repr(other.submit(agent.invoke, {"task": "b"}, THREAD).exception())

    agent = build_agent(
        ScriptedModel(), [reenter], plan=plan(step("E1", "reenter"), answer="#E1"), checkpointer=InMemorySaver()
    )
    assert "busy with another run" in agent.invoke({"task": "a"}, THREAD)["answer"]


def paused(saver, **changes):
    settings = {"tools": Shop().tools, "approve": ["mail"], "checkpointer": saver, **changes}
    return build_agent(ScriptedModel(lambda m: "sent" if m[-1].type == "tool" else call("mail", to="ann")), **settings)


def test_a_newer_format_is_refused(monkeypatch):
    with monkeypatch.context() as later:
        later.setattr("wayline.engine.run.journal.FORMAT", 99)
        (agent := paused(InMemorySaver())).invoke({"task": "go"}, THREAD)
    with pytest.raises(ResumeError, match="format version 99"):
        agent.invoke(None, THREAD)


def test_two_invocations_in_one_node_are_kept_apart():
    agent = build_agent(ScriptedModel(lambda messages: messages[-1].text))

    def twice(state):
        return {"messages": [str([(r["answer"], r["usage"].model_calls) for r in map(agent.invoke, "ab")])]}

    graph = StateGraph(MessagesState).add_node(twice).add_edge(START, "twice").compile(InMemorySaver())
    assert graph.invoke({"messages": []}, THREAD)["messages"][0].text == "[('a', 1), ('b', 1)]"


@pytest.mark.parametrize("strict", ["true", "false"])
def test_types_come_back_whole_and_quietly(strict):
    done = python(
        [
            "-c",
            """
import sqlite3
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command
from tests.kit import *
from wayline import build_agent
from wayline.testing import ScriptedModel, call
fixed = plan(step("E1", "add", a=2**70, b=1), Step(id="E2", goal="mail #E1"))
saver = SqliteSaver(sqlite3.connect(":memory:", check_same_thread=False))
model = ScriptedModel([call("mail", to="a"), "sent", "done"])
agent = build_agent(model, Shop().tools, plan=fixed, approve=["mail"], checkpointer=saver)
id = agent.invoke({"task": "go"}, THREAD)["__interrupt__"][0].id
result = agent.invoke(Command(resume={id: {"type": "approve"}}), THREAD)
stored = agent.get_state(THREAD).values
assert result["stop_reason"] == "done" and all(stored[key] == result[key] for key in result)
assert stored["plan"] == fixed and stored["results"]["E2"].step.kind == "agent"
""",
        ],
        LANGGRAPH_STRICT_MSGPACK=strict,
    )
    assert done.stderr == ""


def test_checkpoints_grow_linearly():
    small, large = (stored_bytes(wayline_react, turns) for turns in (25, 100))
    assert large < 4 * small and large < 2_000_000


@pytest.mark.slow
def test_real_kills():
    assert "0 faults" in python(["-m", "benchmarks.kill_trials", "--kills", "8"]).stdout
