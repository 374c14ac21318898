"""Start a plan's read-only steps while the planner is still writing it, as LLMCompiler does.

Nothing is stored or shown until the whole plan has been checked. A crash before then only repeats calls that change
nothing.
"""

import io
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from wayline.engine.calls.chain import run_tool
from wayline.engine.calls.request import ToolCall
from wayline.engine.calls.shortening import is_shortened
from wayline.engine.model.dialects import Dialect
from wayline.engine.model.evidence import plans_in
from wayline.engine.model.setup import Setup
from wayline.engine.programs.checks import outlines
from wayline.engine.run.meter import TOOL_CALL
from wayline.engine.run.schedule import concurrency
from wayline.engine.run.scope import RUN, EarlyCall, Scope
from wayline.engine.run.sync_async import join, start
from wayline.engine.tools.toolbox import Toolbox
from wayline.state.calls import ToolResult
from wayline.state.errors import PlanError
from wayline.state.plan import Plan, Step
from wayline.state.programs.steps import plan_data
from wayline.state.programs.text import read_program
from wayline.state.schema import AgentState
from wayline.state.trace import Planned, Repair
from wayline.state.values import call_text, clip, digest

_LONGEST_WATCHED = 5000
"""A program is compiled again for each line, so only this much of it is."""
_COMPILED_AT_ONCE = 16
_GROWTH = 1.25
"""Past that length, or that many lines of a program, the reply is read again only when it has grown by this factor."""


class HeadStart:
    """Watches the planner's reply as it grows. Afterwards, `hand_over` the plan that came of it."""

    def __init__(self, setup: Setup, scope: Scope, dialect: Dialect) -> None:
        self._scope, self._dialect, self._limit = scope, dialect, concurrency(scope.config, setup.concurrency)
        self.tools = _eligible(setup, scope)
        self._outlines = outlines(setup.tools)
        self._lock = threading.RLock()
        self._started: list[tuple[Step, EarlyCall]] = []
        self._dropped: list[EarlyCall] = []
        self.on_start()

    def on_start(self) -> None:
        """A new reply begins, so the calls that were started for the last one are dropped."""
        with self._lock:
            self._dropped += [call for _, call in self._started]
            self._started = []
            self._waiting: list[Step] = []
            self._values: dict[str, Any] = {}
            self._seen: set[str] = set()
            self._text = io.StringIO()
            self._read_to = 0
            self._may_have_step = False
            self._next_look = 0.0
            self._compiled = 0

    def on_text(self, piece: str) -> None:
        with self._lock, suppress(ValueError, RecursionError):  # the step is not whole yet, or will be sent back
            self._text.write(piece)
            self._may_have_step = self._may_have_step or "}" in piece or "\n" in piece
            if not self._may_have_step or self._text.tell() < self._next_look:
                return
            text, self._may_have_step = self._text.getvalue(), False
            if len(text) > _LONGEST_WATCHED or self._compiled > _COMPILED_AT_ONCE:
                self._next_look = len(text) * _GROWTH
            while len(self._started) < self._limit:
                data, self._read_to = self._dialect.next_step(text, self._read_to)
                self._start_ready([step for step in self._new_steps(data) if step.tool in self.tools])

    def _new_steps(self, data: dict[str, Any]) -> list[Step]:
        """A program comes whole each time. Its steps do not change as more is written, but for the last."""
        if "program" not in data:
            return Plan.from_data(data).steps
        if len(data["program"]) > _LONGEST_WATCHED:
            return []
        self._compiled += 1
        compiled = plan_data(read_program(data["program"]), self._outlines)
        steps = [Step(**step) for step in compiled["steps"] if step["id"] not in self._seen and not compiled["inputs"]]
        self._seen.update(step.id for step in steps)
        return steps

    def _start_ready(self, steps: list[Step]) -> None:
        """Start those whose inputs are at hand. The others wait."""
        for step in steps:
            if not all(id in self._values for id in step.needs(self._values)):
                self._waiting.append(step)
                continue
            tool = self.tools[step.tool or ""]
            with suppress(PlanError):
                step = step.model_copy(update={"args": tool.bind(step.args)})
                args = tool.filled(step.args, self._values)
                if not tool.problems(args) and len(self._started) < self._limit:
                    call = EarlyCall(tool.name, args)
                    call.job = start(self._run(step, call, self._values))
                    self._started.append((step, call))

    async def _run(self, step: Step, call: EarlyCall, values: dict[str, Any]) -> None:
        branch = self._scope.branch(step.id, label=step.id)
        silent = replace(branch.run, events=replace(branch.run.events, listener=None))
        try:
            made = ToolCall(step.id, call.tool, call.args, self.tools, line=step.line)
            result = await run_tool(Scope(branch.config, silent, call.records), made)
        except Exception:  # such as the tool's own interrupt(). The executor will make the call, and meet it again.
            return
        call.ended, call.result = time.time(), result
        with self._lock:
            if result.status == "done" and values is self._values and not is_shortened(result.value):
                values[step.id] = result.value
                waiting, self._waiting = self._waiting, []
                self._start_ready(waiting)

    async def hand_over(self, planned: Planned | None) -> None:
        """Leave the calls that the plan holds for the executor. Drop the others, but count them."""
        scope = self._scope
        steps = planned.plan.steps if planned else []
        kept: dict[str, EarlyCall] = {}
        with self._lock:
            ids = {step.id for step in steps}
            for step, call in self._started:
                if step in steps and step.id not in kept and all(id in kept for id in step.needs(ids)):
                    kept[step.id] = call
            self._started = [(step, call) for step, call in self._started if kept.get(step.id) is not call]
            self.on_start()
        scope.run.early.update({(*scope.run.place, id): call for id, call in kept.items()})
        for call in self._dropped:
            assert call.job
            call.job.cancel()
        for call in self._dropped:
            scope.log(Repair(text=f"Dropped the early call {clip(call_text(call.tool, call.args), 200)}."))
            await scope.run.journal.write(None, {}, (scope.run.meter, TOOL_CALL))
        ended = {
            id: [c.tool, c.args, [c.result.status, c.result.value], c.began, c.ended]
            for id, c in kept.items()
            if c.result
        }
        if planned and ended:
            await scope.run.journal.write(_key(scope, planned), {"value": ended})
        if len(steps) > self._limit:  # the executor could start others beside these, and pass the limit
            for call in kept.values():
                assert call.job
                await join(call.job)


def _key(scope: Scope, planned: Planned) -> str:
    return f"early:{digest(scope.run.place, planned.at)}"


@contextmanager
def early_calls(scope: Scope, state: AgentState) -> Iterator[None]:
    """Around the executor. After a crash, the calls that had ended with the plan come from the journal."""
    run = scope.run
    plans = plans_in(state, run.path)
    stored = run.journal.entries.get(_key(scope, plans[-1]), {}).get("value", {}) if plans else {}
    for id, (tool, args, outcome, began, ended) in stored.items():
        run.early.setdefault((*run.place, id), EarlyCall(tool, args, ToolResult(*outcome), began, ended))
    yield
    for id in stored:
        run.early.pop((*run.place, id), None)


def _eligible(setup: Setup, scope: Scope) -> Toolbox:
    strategy, model = setup.strategy, setup.model_for("planner")
    if (
        setup.approve_plan
        or any(own.sees_plans_first for own in setup.nodes)
        or strategy.replan == "always"
        or "tool" not in strategy.steps
        or RUN not in scope.config["configurable"]  # in a plain StateGraph, nodes share nothing but the state
        or not getattr(model, "stream_usage", True)  # streaming would lose the token counts
        or any(meter.budget.tool_calls is not None for meter in scope.run.meter.chain())  # no call may be wasted
        or scope.run.tool_wrappers
        or scope.run.model_wrapper  # either may hold a call back
        or setup.extension.hints  # the journal would not keep an early update
    ):
        return Toolbox()
    return Toolbox(
        {
            name: tool
            for name, tool in setup.tools.items()
            if tool.policy.read_only
            and getattr(tool.runs, "response_format", "") == "content"  # the journal would not keep an early artifact
            and not (name in scope.run.approve or scope.run.rules_for(name) or tool.injected)
        }
    )
