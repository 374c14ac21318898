"""Start a plan's read-only steps while the planner is still writing it, as LLMCompiler does.

Each is an ordinary call through the whole tool chain, in a branch of the planner's. Nothing is shown until the plan has
been checked. A step then takes over its read's entry in the journal, and so replays the call as it would after a crash.
"""

import io
import threading
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from langchain_core.tools import BaseTool

from wayline.engine.calls.chain import call_tool
from wayline.engine.calls.request import CallTool, ToolCall
from wayline.engine.model.dialects.base import Dialect
from wayline.engine.model.findings import plans_in
from wayline.engine.model.setup import Setup
from wayline.engine.programs.checks import outlines
from wayline.engine.run.branches import concurrency
from wayline.engine.run.entries import CallEnded, EarlyReads
from wayline.engine.run.scope import RUN, Run, Scope
from wayline.engine.run.sync_async import Job, join, start
from wayline.engine.tools.tool import Toolbox
from wayline.state.calls import ToolResult
from wayline.state.errors import PlanError
from wayline.state.plan import Plan, Step
from wayline.state.programs.steps import plan_data
from wayline.state.programs.text import read_program
from wayline.state.schema import AgentState
from wayline.state.trace import Planned, Repair, handle
from wayline.state.values import call_text, clip

_LONGEST_WATCHED = 5000
"""A program is compiled again for each line, so only this much of it is."""
_COMPILED_AT_ONCE = 16
_GROWTH = 1.25
"""Past that length, or that many lines of a program, the reply is read again only when it has grown by this factor."""


@dataclass(eq=False)
class _Read:
    step: Step
    call: ToolCall
    scope: Scope
    job: Job[None] = field(init=False)
    began: float = field(default_factory=time.time)


class EarlyReader:
    """Watches the planner's reply, and starts the reads in it. `hand_over` then leaves them for the plan's steps."""

    def __init__(self, setup: Setup, scope: Scope, dialect: Dialect) -> None:
        self._scope, self._dialect, self._limit = scope, dialect, concurrency(scope.config, setup.concurrency)
        self.tools = _eligible(setup, scope)
        self._outlines = outlines(setup.tools)
        self._lock = threading.RLock()
        self._started: list[_Read] = []
        self._dropped: list[_Read] = []
        self.on_start()

    def on_start(self) -> None:
        """Begin a new reply, and drop the calls that were started for the last one."""
        with self._lock:
            self._dropped += self._started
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
        """Return the steps not seen before. A program comes whole each time, and only its last step can change."""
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
        """Start the steps whose inputs are at hand. The others wait."""
        for step in steps:
            if not all(id in self._values for id in step.needs(self._values)):
                self._waiting.append(step)
                continue
            tool = self.tools[step.tool or ""]
            with suppress(PlanError):
                step = step.model_copy(update={"args": tool.bind(step.args)})
                args = tool.filled(step.args, self._values)
                if not tool.problems(args) and len(self._started) < self._limit:
                    call = ToolCall(step.id, tool.name, args, self.tools, line=step.line)
                    read = _Read(step, call, self._silent_branch(step.id))
                    read.job = start(self._run(read, self._values))
                    self._started.append(read)

    def _silent_branch(self, step: str) -> Scope:
        branch = self._scope.branch(f"early:{uuid.uuid4().hex}", label=step)
        events = replace(branch.run.events, listener=None)
        return replace(branch, records=[]).but(events=events, tool_wrappers=(_without_commands,))

    async def _run(self, read: _Read, values: dict[str, Any]) -> None:
        try:
            ended = await call_tool(read.scope, read.call)
        except Exception:  # such as the tool's own interrupt(). The executor will make the call, and meet it again.
            return
        with self._lock:
            if ended.status == "done" and values is self._values and not (ended.shortened or ended.types):
                values[read.step.id] = ended.value
                waiting, self._waiting = self._waiting, []
                self._start_ready(waiting)

    async def hand_over(self, planned: Planned | None) -> None:
        """Leave the reads that the plan holds for the executor, and drop the others."""
        scope, steps = self._scope, planned.plan.steps if planned else []
        ids, kept = {step.id for step in steps}, dict[str, _Read]()
        with self._lock:
            for read in self._started:
                if read.step in steps and read.step.id not in kept and all(id in kept for id in read.step.needs(ids)):
                    kept[read.step.id] = read
            self._started = [read for read in self._started if kept.get(read.step.id) is not read]
            self.on_start()
        for read in self._dropped:
            read.job.cancel()
            scope.log(Repair(text=f"Dropped the early call {clip(call_text(read.call.name, read.call.args), 200)}."))
        if planned and kept:
            scope.run.early.update({read.scope.key: read.job for read in kept.values()})
            reads = {id: (read.scope.key, read.began) for id, read in kept.items()}
            await scope.run.journal.append(EarlyReads(key=handle(planned), reads=reads))
        if len(steps) > self._limit:  # the executor could start others beside these, and pass the limit
            for read in kept.values():
                await join(read.job)


async def _without_commands(inner: CallTool, scope: Scope, call: ToolCall) -> ToolResult:
    """Give up a read that returns a `Command`, which must take effect only from its step."""
    result = await inner(scope, call)
    if result.command:
        raise PlanError("The plan has not been accepted yet.")
    return result


def early_reads(state: AgentState, run: Run) -> dict[str, tuple[str, float]]:
    """Return the branch and the start of each read that began before the current plan was whole, by step."""
    plans = plans_in(state, run.path)
    entry = run.journal.get(EarlyReads, handle(plans[-1])) if plans else None
    return entry.reads if entry else {}


async def take_over(scope: Scope, call: ToolCall, branch: str) -> None:
    """Wait for an early read, and journal its ending as that of this step's call, if it can stand for that call."""
    journal = scope.run.journal
    if job := scope.run.early.pop(branch, None):
        await join(job)
    if journal.get(CallEnded, scope.key) or (entry := journal.get(CallEnded, branch)) is None:
        return
    read = entry.observation
    if (read.tool, read.args) == (call.name, call.resolved().args) and not (call.is_for_code and read.shortened):
        await journal.append(CallEnded(key=scope.key, records=entry.records))
        if listener := scope.run.events.listener:
            for record in entry.records:
                listener(record)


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
        or setup.extension.hints  # a tool could update them through its config
    ):
        return Toolbox()
    return Toolbox(
        {
            name: tool
            for name, tool in setup.tools.items()
            if tool.policy.read_only
            and isinstance(tool.runs, BaseTool)
            and not (name in scope.run.approve or scope.run.rules_for(name) or tool.injected)
        }
    )
