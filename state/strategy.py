"""The settings that choose a way of reasoning."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

from wayline.state.errors import AuthorError
from wayline.state.plan import StepKind
from wayline.state.values import choices

Start = Literal["react", "plan", "answer", "route"]
Replan = Literal["always", "on_failure", "never"]
PlanFormat = Literal["program", "json"]
Reasoning = Literal["none", "steps", "plan_first"]
PlannedKind = Literal["tool", "llm", "agent", "plan"]
"""No planner is offered a `code` step: those come from reading a program."""


@dataclass(frozen=True, kw_only=True)
class Strategy:
    """Which parts of the one graph are wired in, and how.

    Derive your own from a named one: `Strategy.named("plan_execute", replan="always")`.
    """

    name: str = "custom"
    start: Start = "react"
    """Where a task goes first: the ReAct loop, the planner, one call with no tools, or a router among those."""
    reasoning: Reasoning = "steps"
    """What the model writes before it acts or answers."""
    steps: tuple[StepKind, ...] = ("tool", "llm", "agent")
    """The kinds of step that the planner may write. Without `tool`, a plan is a list of goals, run in order."""
    plan_format: PlanFormat = "program"
    """What the planner is asked to write, where `steps` and `replan` allow a program. See `writes_programs`."""
    replan: Replan = "on_failure"
    max_replans: int = 2
    """How often a plan that went wrong is replaced. Replans after a step that went well do not count."""
    repair: bool = False
    """Hand a failed tool step to a ReAct subgraph before replanning."""
    split_on_failure: bool = False
    """Try each goal with ReAct first, and give it a plan of its own only if that fails (ADaPT)."""
    max_depth: int = 2
    """How many levels of plans there may be. On the last level, goals go to ReAct."""
    step_turns: int = 8
    """How many rounds of tool calls one agent step may take, so that it cannot use up the whole budget."""
    escalate_after: int = 6
    """With a router: after this many rounds of tool calls, ReAct hands over to the planner."""
    max_repeats: int | None = 2
    """Stop with `loop` after this many rounds in a row that bring nothing new. `None` turns the guard off."""
    max_attempts: int = 3
    """With a judge: how many attempts there may be."""

    def __post_init__(self) -> None:
        given = [
            ("start", self.start, Start),
            ("plan_format", self.plan_format, PlanFormat),
            ("replan", self.replan, Replan),
            ("reasoning", self.reasoning, Reasoning),
        ]
        for field, value, allowed in [*given, *(("steps", kind, PlannedKind) for kind in self.steps or [""])]:
            if value not in get_args(allowed):
                raise AuthorError(f"Strategy({field}={value!r}) is unknown. {choices(value, get_args(allowed))}")
        for field in ("max_depth", "step_turns", "escalate_after", "max_repeats", "max_attempts"):
            if (limit := getattr(self, field)) is not None and limit < 1:
                raise AuthorError(f"Strategy({field}={limit!r}) must be 1 or more.")

    @property
    def writes_programs(self) -> bool:
        """Whether the planner is asked for a program. Goals, and a look at each result, need single steps in JSON."""
        allows_programs = "tool" in self.steps and "plan" not in self.steps and self.replan != "always"
        return allows_programs and self.plan_format == "program"

    @classmethod
    def named(cls, name: str, /, **changes: Any) -> Strategy:
        """A built-in strategy, with any of its settings changed."""
        if name not in STRATEGIES:
            raise AuthorError(f"There is no strategy {name!r}. {choices(name, STRATEGIES)}")
        return replace(STRATEGIES[name], **changes)


STRATEGIES = {
    strategy.name: strategy
    for strategy in (
        Strategy(name="react"),
        Strategy(name="plan_execute", start="plan", steps=("agent",)),
        Strategy(name="rewoo", start="plan", steps=("tool", "llm"), replan="never"),
        Strategy(name="hybrid", start="plan", repair=True),
        Strategy(name="hierarchical", start="plan", steps=("plan",)),
        Strategy(name="auto", start="route", repair=True),
        Strategy(name="direct", start="answer", reasoning="none"),
        Strategy(name="cot", start="answer"),
        Strategy(name="plan_solve", start="answer", reasoning="plan_first"),
        Strategy(name="act", reasoning="none"),
    )
}
