"""Read-only steps start while the planner writes. Nothing else does."""

import threading

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

from tests.kit import THREAD, plan, records, statuses, step
from wayline import Budget, ToolPolicy, build_agent
from wayline.testing import ScriptedModel


class Desk:
    """Tools, and a planner that holds back the end of each plan until `awaited` has been read, or `patience` ends."""

    def __init__(self, *replies, awaited="a", patience=20):
        self.log, reached, desk = [], threading.Event(), self

        class Slow(ScriptedModel):
            def _stream(self, *args, **options):
                for chunk in super()._stream(*args, **options):
                    if chunk.text.endswith("]}"):
                        reached.wait(patience)
                        reached.clear()
                        desk.log.append("planned")
                    yield chunk

        @ToolPolicy(read_only=True)
        def read(key: str) -> str:
            self.log.append(f"read {key}")
            if key == awaited:
                reached.set()
            return interrupt("Which?") if key == "ask" else key + "!"

        def write(key: str) -> str:
            self.log.append(f"write {key}")
            return key

        self.model, self.tools = Slow(replies), [read, write]

    def agent(self, **settings):
        return build_agent(self.model, self.tools, strategy="rewoo", **settings)


READ, WRITE = step("E1", "read", key="a"), step("E9", "write", key="w")


def test_a_chain_of_reads_runs_before_the_plan_ends_and_only_once(run):
    late = step("E3", "read", after=["E9"], key="late")
    desk = Desk(
        plan(READ, step("E2", "read", key="#E1"), WRITE, late, step("E4", "write", key="#E2")), "ok", awaited="a!"
    )
    result = run(desk.agent(), "task")
    assert desk.log[:3] == ["read a", "read a!", "planned"]
    assert sorted(desk.log[3:]) == ["read late", "write a!!", "write w"]
    assert desk.log.index("write w") < desk.log.index("read late")
    assert result["usage"].tool_calls == len(records(result, "observation")) == 5
    assert records(result, "observation")[0].at < records(result, "plan")[0].at


def test_a_plan_that_is_sent_back_has_no_effect_and_its_reads_are_not_reused(run):
    wrong = plan(READ, WRITE, step("E3", "nothing", key="x"))
    desk = Desk(
        wrong,
        plan(
            step("E0", "read", key="a"),
            WRITE,
            step("E1", "read", after=["E9"], key="a"),
            step("E5", "write", key="#E1"),
        ),
        "ok",
    )
    result = run(desk.agent(), "task")
    assert desk.log == ["read a", "planned", "read a", "planned", "write w", "read a", "write a!"]
    assert result["usage"].tool_calls == 5 and len(records(result, "observation")) == 4
    assert any("Dropped the early call read" in repair.text for repair in records(result, "repair"))


@pytest.mark.parametrize("settings", [{"approve": ["read"]}, {"approve_plan": True}, {"budget": Budget(tool_calls=5)}])
def test_nothing_starts_early_that_a_person_or_the_budget_could_refuse(run, settings):
    desk = Desk(plan(READ, WRITE), "ok", patience=0.1)
    result = run(desk.agent(checkpointer=InMemorySaver(), **settings), "task", THREAD)
    assert "planned" not in desk.log, "the plan was streamed"
    assert ("read a" in desk.log) == ("__interrupt__" not in result)


def test_a_read_that_ended_with_its_plan_is_kept_for_another_process(run):
    desk = Desk(plan(READ, step("E2", "read", key="#E1"), WRITE), "ok", awaited="a!")
    agent = desk.agent(checkpointer=InMemorySaver())
    run(agent, "task", THREAD, interrupt_before=["execute"])
    result = run(agent, None, THREAD)
    assert desk.log.count("read a") == 1 and result["usage"].tool_calls == len(records(result, "observation")) == 3


def test_a_read_that_asks_a_person_asks_from_its_step(run):
    desk = Desk(plan(step("E1", "read", key="ask"), WRITE), "ok", awaited="ask")
    agent = desk.agent(checkpointer=InMemorySaver())
    (question,) = run(agent, "task", THREAD)["__interrupt__"]
    result = run(agent, Command(resume={question.id: "this"}), THREAD)
    assert statuses(result) == {"E1": "done", "E9": "done"} and "-> this" in desk.model.requests[-1][-1].text
