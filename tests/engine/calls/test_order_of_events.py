"""Replans and reruns go by what had ended before what, whatever ran side by side or was replayed after a pause."""

import asyncio
import threading
from typing import TypedDict

import pytest
from langchain.agents.middleware import wrap_tool_call
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START
from langgraph.types import Command, interrupt

from tests.kit import THREAD, plan, said, step
from wayline import Step, Strategy, ToolPolicy, Workflow, build_agent
from wayline.engine.run.snapshots import UNFINISHED
from wayline.errors import ProviderError
from wayline.graphs.reruns import Rerun
from wayline.state.trace import handle
from wayline.testing import ScriptedModel, call

NO_REPAIR = Strategy.named("hybrid", repair=False)


class Asked(TypedDict, total=False):
    task: str
    answer: str


class Desk:
    """Tools with a log of their writes. `archive` begins before `look` ends, and ends after `mail`."""

    def __init__(self):
        self.made, archiving, mailed = [], threading.Event(), threading.Event()

        def archive() -> str:
            """Archive the old tickets."""
            archiving.set()
            assert mailed.wait(10)
            return "archived"

        @ToolPolicy(read_only=True)
        def look(wait: bool = False) -> str:
            """Look at the queue."""
            assert not wait or archiving.wait(10)
            return "empty"

        def create() -> str:
            """Create a ticket."""
            self.made.append("create")
            return "T1"

        def mail(text: str) -> str:
            """Send a mail."""
            self.made.append(f"mail {text}")
            mailed.set()
            return "sent"

        def close(how: str) -> str:
            """Close the ticket."""
            if how == "badly":
                raise ValueError("no")
            self.made.append(f"close {how}")
            return "closed"

        self.tools = [archive, look, create, mail, close]


def closing(*steps):
    """Return a plan whose last step fails, and the same plan with that step mended."""
    return [plan(*steps, step("E9", "close", [steps[-1].id], how=how), answer="#E9") for how in ("badly", "well")]


def approving(agent, result):
    while questions := result.get("__interrupt__"):
        result = agent.invoke(Command(resume={each.id: {"type": "approve"} for each in questions}), THREAD)
    return result


def records_of(agent):
    state = agent.get_state(THREAD)
    return [*state.values["trace"], *state.metadata.get(UNFINISHED, [])]


def rerun(agent, tool, edits):
    """Run again from the call of a tool. Return the writes that were listed as repeats, and the result."""

    async def fork():
        chosen = next(record for record in records_of(agent) if record.kind == "call" and record.tool == tool)
        checkpoint = agent.get_state(THREAD).config["configurable"]["checkpoint_id"]
        planned = await Rerun.of(agent, THREAD, checkpoint, handle(chosen))
        repeats = [write.tool for write in await planned.repeats()]
        await planned.prepare(edits, "fork")
        return repeats

    return asyncio.run(fork()), approving(agent, agent.invoke(None, THREAD))


@pytest.mark.parametrize("left_out", [0, 1])
def test_an_agent_step_that_made_no_call_is_kept_by_a_replan(left_out):
    desk = Desk()
    first, second = closing(step("E1", "create"), Step(id="E2", goal="Draft on #E1"), step("E3", "mail", text="#E2"))
    restated = {"steps": [each.model_dump(exclude_defaults=True) for each in second.steps[left_out:]], "answer": "#E9"}
    models = {"planner": ScriptedModel([first, restated])}
    result = build_agent(ScriptedModel(["one", "two"]), desk.tools, strategy=NO_REPAIR, models=models).invoke("Go.")
    assert (result["stop_reason"], desk.made) == ("done", ["create", "mail one", "close well"])


def test_a_slow_write_beside_a_chain_does_not_make_the_chain_stale():
    desk = Desk()
    chain = step("E2", "look", wait=True), step("E3", "create", ["E2"]), step("E4", "mail", text="#E3")
    model = ScriptedModel(closing(step("E1", "archive"), *chain))
    result = build_agent(model, desk.tools, strategy=NO_REPAIR).invoke("Go.")
    assert (result["stop_reason"], desk.made) == ("done", ["create", "mail T1", "close well"])
    mailed = next(each for each in result["trace"] if each.kind == "observation" and each.tool == "mail")
    assert (mailed.writes_seen, mailed.writes_beside) == (2, [0])


def test_a_guests_own_write_does_not_make_the_work_inside_it_stale():
    desk = Desk()
    model = ScriptedModel(closing(step("E1", "create"), step("E2", "mail", text="#E1")))
    flow = Workflow(Asked).add_node("prepare", lambda state: {})
    flow.add_agent("work", build_agent(model, desk.tools, strategy=NO_REPAIR), task="{task}", into="answer")
    flow.add_edge(START, "prepare").add_edge("prepare", "work").add_edge("work", END)
    guest = flow.compile(name="desk", description="Handles tickets.")
    result = build_agent(ScriptedModel([call("desk", task="Go."), "Done."]), [guest]).invoke("Go.")
    assert (result["stop_reason"], desk.made) == ("done", ["create", "mail T1", "close well"])


def test_the_steps_that_a_rerun_keeps_are_kept_by_a_replan_too():
    desk = Desk()
    plans = closing(step("E1", "create"), step("E2", "mail", text="#E1"), step("E3", "look", ["E2"]))
    model = ScriptedModel([*plans, "Closed."])
    agent = build_agent(model, desk.tools, strategy=NO_REPAIR, approve=["close"], checkpointer=InMemorySaver())
    agent.invoke("Go.", THREAD)
    _, result = rerun(agent, "look", {})
    assert (result["stop_reason"], desk.made) == ("done", ["create", "mail T1", "close well"])


@pytest.mark.parametrize("concurrency", [1, 32])
def test_a_rerun_from_an_approved_call_keeps_a_write_that_was_made_before_the_pause(concurrency):
    desk = Desk()
    model = ScriptedModel([[call("close", how="now"), call("mail", text="hi")], "Done.", "Done."])
    settings = {"tool_policy": ToolPolicy(max_concurrency=2), "concurrency": concurrency}
    agent = build_agent(model, desk.tools, approve=["close"], checkpointer=InMemorySaver(), **settings)
    approving(agent, agent.invoke("Go.", THREAD))
    repeats, _ = rerun(agent, "close", {"how": "later"})
    assert (repeats, desk.made) == (["close"], ["mail hi", "close now", "close later"])


def test_a_rerun_from_a_failed_subagent_lists_the_subagents_writes():
    replies = iter([call("mail", text="hi"), None, "Done."])

    def reply(messages):
        if (given := next(replies)) is None:
            raise ProviderError("down")
        return given

    inner = build_agent(ScriptedModel(reply), Desk().tools, name="clerk", description="Mails.")
    agent = build_agent(ScriptedModel([call("clerk", task="Mail."), "Done."]), [inner], checkpointer=InMemorySaver())
    with pytest.raises(ProviderError):
        agent.invoke("Go.", THREAD)
    repeats, result = rerun(agent, "clerk", {})
    assert (repeats, result["ledger"]) == (["mail"], [])


def test_a_paused_agents_finished_calls_come_after_the_turn_that_made_them():
    model = ScriptedModel([[call("mail", text="hi"), call("close", how="now")]])
    flow = Workflow(Asked).add_agent(
        "a", build_agent(model, Desk().tools, approve=["close"]), task="Go.", into="answer"
    )
    graph = flow.add_edge(START, "a").add_edge("a", END).compile(InMemorySaver())
    graph.invoke({}, THREAD)
    kinds = [record.kind for record in records_of(graph)]
    assert kinds == ["visit", "visit", "start", "visit", "model", "call", "observation"]


def test_a_new_task_is_not_shown_a_result_that_middleware_holds_for_review():
    @wrap_tool_call
    def review(request, handler):
        result = handler(request)
        interrupt("Release it?")
        return result

    model = ScriptedModel([call("look"), "Fine."])
    agent = build_agent(model, Desk().tools, middleware=[review], checkpointer=InMemorySaver())
    agent.invoke("Look.", THREAD)
    result = agent.invoke("Never mind.", THREAD)
    assert "empty" not in said([*model.requests[-1], *result["messages"]])
