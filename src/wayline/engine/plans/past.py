"""What a new plan comes after: the steps that have ended, and the writes that were made."""

import functools
from collections.abc import Container, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from wayline.engine.calls.shortening import is_shortened
from wayline.engine.model.evidence import calls_of, planned_call, this_attempt
from wayline.engine.run.ledger import Line
from wayline.engine.run.scope import Run
from wayline.engine.tools.toolbox import Toolbox
from wayline.state.plan import Step
from wayline.state.references import escaped
from wayline.state.schema import AgentState
from wayline.state.trace import Judged, ModelCall, Observation, StepResult
from wayline.state.values import digest
from wayline.state.writes import Write


@dataclass(eq=False)
class Done:
    """Something that a new step may restate: a finished step, or a call that was made elsewhere."""

    result: StepResult
    id: str | None
    """None if it is no step of the old plan."""
    began: float
    calls: set[str]
    """Digests of its call, as planned and as it ran."""
    writes: set[int] = field(default_factory=set)
    """The numbers of its lines in the ledger."""
    has_value: bool = True


@dataclass(frozen=True)
class Past:
    state: AgentState
    run: Run
    tools: Toolbox
    results: dict[str, StepResult]
    """The steps that have ended."""

    @functools.cached_property
    def finished(self) -> dict[str, StepResult]:
        """The steps that are done, except code steps, which mean nothing outside their own program."""
        done = {id: result for id, result in self.results.items() if result.status == "done" and not result.step.code}
        return {id: _waiting_only_for(done, result) for id, result in done.items()}

    @functools.cached_property
    def values(self) -> dict[str, Any] | None:
        """The variables that a new program starts with. None if there has been no setback."""
        if not self.results and not self.lines:
            return None
        values: dict[str, Any] = {}
        records = this_attempt(self.state, self.run.path)
        ended = [record for record in records if isinstance(record, StepResult) and record.path == self.run.path]
        for result in [*ended, *self.results.values()]:  # the last plan's once more, in the order of its text
            if result.code:
                values |= result.code.variables
            elif result.status == "done" and not is_shortened(result.value):
                values[result.step.sets or result.step.id] = result.value
        return values

    @functools.cached_property
    def unfinished(self) -> list[Step]:
        """The old plan's steps that are still wanted. One that was held as a repeat is not."""
        if (plan := self.state.get("plan")) is None:
            return []
        held = {id for id, result in self.results.items() if result.status == "held"}
        return [step for step in plan.steps if step.id not in self.finished and step.id not in held and not step.code]

    @property
    def had_setback(self) -> bool:
        """Otherwise the planner is only going on, as with `replan="always"`."""
        return bool(self.state.get("setback")) or self.state.get("plan") is None

    @functools.cached_property
    def lines(self) -> list[Line]:
        """The ledger up to the last setback, and what the old plan has added since."""
        path, has_run = self.run.path, bool(self.results)
        return [
            line
            for line in self.run.ledger.lines()
            if line.write.number < self.run.writes_before or (has_run and line.write.path[: len(path)] == path)
        ]

    @functools.cached_property
    def done(self) -> list[Done]:
        lines = {line.write.number: line for line in self.lines if line.write.status == "done"}
        by_call: dict[str, list[Write]] = {}
        for line in lines.values():
            by_call.setdefault(digest(line.write.tool, line.write.args), []).append(line.write)
        steps = [self._of_step(id, by_call) for id in self.finished]
        left = sorted(write.number for writes in by_call.values() for write in writes)
        return [*steps, *(_of_line(lines[number]) for number in left), *self._reads_before_writes()]

    def _reads_before_writes(self) -> Iterator[Done]:
        """Earlier attempts' reads that could not be made again, since the world has been written to."""
        trace, path = self.state["trace"], self.run.path
        end = max(
            (n for n, record in enumerate(trace) if isinstance(record, Judged) and record.path == path), default=0
        )
        last_write = max((line.write.at for line in self.lines if line.write.status != "failed"), default=0.0)
        for call in trace[:end]:
            if isinstance(call, Observation) and call.read_only and call.status == "done" and call.at < last_write:
                yield Done(
                    _as_result(call.tool, call.args, call.value, call.at), None, call.at, {digest(call.tool, call.args)}
                )

    def _of_step(self, id: str, by_call: dict[str, list[Write]]) -> Done:
        """Takes the step's own calls out of `by_call`."""
        result, place = self.results[id], (*self.run.path, id)
        began = result.at if result.reused else self._last_began.get(id, result.at)
        ran = [digest(*call) for call in calls_of(result, self.results, self.tools)]
        planned = planned_call(result.step, self.results, self.tools)
        done = Done(result, id, began, {*ran, digest(*planned)} if planned else {*ran})
        for writes in (by_call.get(call, []) for call in ran):
            if write := next((each for each in writes if each.at >= began), writes[-1] if writes else None):
                writes.remove(write)
                done.writes.add(write.number)
                done.calls |= _calls_in(write)
        if not done.writes:
            done.writes = {line.write.number for line in self.lines if line.write.path[: len(place)] == place}
        return done

    @functools.cached_property
    def _last_began(self) -> dict[str, float]:
        """When each step's last call began. A step's own time is that of its replay, after a resume."""
        path = self.run.path
        return {
            record.path[len(path)]: record.at
            for record in self.state["trace"]
            if isinstance(record, Observation | ModelCall)
            and record.path[len(path) :]
            and record.path[: len(path)] == path
        }


def _waiting_only_for(ids: Container[str], result: StepResult) -> StepResult:
    after = [id for id in result.step.after if id in ids]
    return (
        result if after == result.step.after else replace(result, step=result.step.model_copy(update={"after": after}))
    )


def _as_result(tool: str, args: dict[str, Any], value: Any, at: float) -> StepResult:
    return StepResult(step=Step(id="earlier", tool=tool, args=escaped(args, ())), status="done", value=value, at=at)


def _of_line(line: Line) -> Done:
    write = line.write
    result = _as_result(write.tool, write.args, line.value, write.at)
    if write.asked is not None:
        result.calls = [(write.tool, write.args)]
    return Done(result, None, write.at, _calls_in(write), {write.number}, line.has_value)


def _calls_in(write: Write) -> set[str]:
    """A write that a person edited also counts as the call that was asked for."""
    return {digest(write.tool, args) for args in (write.args, write.asked) if args is not None}
