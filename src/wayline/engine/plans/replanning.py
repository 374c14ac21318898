"""Join a new plan of steps to the work that the run has done, so that nothing is skipped, repeated or read stale.

The steps are put to a `History` before any of them runs, as a program's calls are while it runs. A step that restates
earlier work gets its result. Where that is in doubt a read runs, and a step that may write sends the plan back.
"""

import functools
from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass, replace
from typing import Any

from wayline.engine.calls.history import Earlier, History, identity_in, stands_alone
from wayline.engine.model.findings import calls_of, planned_call, this_attempt
from wayline.engine.plans.follow_ups import LastProgram, variables_of
from wayline.engine.programs.crossing import keeps_types
from wayline.engine.run.ledger import Line
from wayline.engine.run.scope import Run
from wayline.engine.tools.tool import Toolbox
from wayline.state.plan import Plan, Step, refuse
from wayline.state.references import escaped, rename
from wayline.state.schema import AgentState
from wayline.state.trace import Observation, StepResult
from wayline.state.typed import Note, note_of_parts
from wayline.state.values import digest
from wayline.state.writes import Write


@dataclass(frozen=True)
class PriorWork:
    """What a new plan comes after: the steps that have ended, and the writes that were made."""

    state: AgentState
    run: Run
    tools: Toolbox
    results: dict[str, StepResult]
    """The steps that have ended."""
    last_program: LastProgram
    """That of an earlier task in the conversation."""

    @functools.cached_property
    def finished(self) -> dict[str, StepResult]:
        """The steps that are done, except code steps, which mean nothing outside their own program."""
        done = {id: result for id, result in self.results.items() if result.status == "done" and not result.step.code}
        return {id: _waiting_only_for(done, result) for id, result in done.items()}

    @functools.cached_property
    def values(self) -> dict[str, Any] | None:
        """The variables that a new program starts with. None if there has been no setback."""
        return self._variables[0] if self.results or self.lines else None

    @functools.cached_property
    def _variables(self) -> tuple[dict[str, Any], dict[str, Note]]:
        records = this_attempt(self.state, self.run.path)
        ended = [record for record in records if isinstance(record, StepResult) and record.path == self.run.path]
        return variables_of([*ended, *self.results.values()])  # the last plan's once more, in the order of its text

    @property
    def types(self) -> dict[str, Note]:
        """The notes of the types of `values`. A run that an earlier release began has plain data alone."""
        return self._variables[1] if keeps_types(self.run.journal) else {}

    def with_types(self, plan: Plan) -> Plan:
        """Return a checked program with the types of the variables that `values_for` has given its one step."""
        if plan.program is None or self.values_for(plan) is None:
            return plan
        types, step = self.last_program.types | self.types, plan.steps[0]
        note = note_of_parts({name: types.get(name) for name in step.args if name not in plan.inputs})
        return plan.model_copy(update={"steps": [step.model_copy(update={"types": note})]})

    def values_for(self, plan: Plan) -> dict[str, Any] | None:
        """Return `values`, with those of an earlier task's program that this plan uses."""
        earlier = self.last_program.used_by(plan.program) if plan.program else {}
        return earlier | (self.values or {}) if earlier else self.values

    @property
    def unfinished(self) -> list[Step]:
        """The old plan's steps that are still wanted. One that was held as a repeat is not."""
        if (plan := self.state.get("plan")) is None:
            return []
        held = {id for id, result in self.results.items() if result.status == "held"}
        return [step for step in plan.steps if step.id not in self.finished and step.id not in held and not step.code]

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
    def done(self) -> dict[Earlier, StepResult]:
        """All that a new step may restate: finished steps, other writes, and earlier attempts' reads before a write."""
        writes: dict[str, dict[Earlier, Write]] = defaultdict(dict)
        for line in (line for line in self.lines if line.write.status == "done"):
            ran = identity_in(self.tools, line.write.tool, line.write.args)
            writes[ran][Earlier.of_write(line, self.tools)] = line.write
        found = {self._of_step(id, writes): result for id, result in self.finished.items()}
        left = sorted((pair for same in writes.values() for pair in same.items()), key=lambda pair: pair[1].number)
        found |= {earlier: _as_result(earlier, write) for earlier, write in left}
        last_write = max((line.write.number for line in self.lines if line.write.counts), default=-1)
        trace = self.state["trace"]
        for call in trace[: len(trace) - len(this_attempt(self.state, self.run.path))]:
            is_read = isinstance(call, Observation) and call.read_only and call.status == "done"
            if is_read and isinstance(call, Observation) and call.writes_seen <= last_write:
                earlier = Earlier.of_call(call, self.tools)
                found[earlier] = replace(_as_result(earlier, call), shortened=call.shortened)
        return found

    def _of_step(self, id: str, writes: dict[str, dict[Earlier, Write]]) -> Earlier:
        """Return a finished step, and take the writes that it made out of `writes`."""
        result, place = self.results[id], (*self.run.path, id)
        ran = [identity_in(self.tools, *call) for call in calls_of(result, self.results, self.tools)]
        names = {work_of(result.step), *ran}
        if planned := planned_call(result.step, self.results, self.tools):
            names.add(identity_in(self.tools, *planned))
        step = Earlier(result.step.tool, names, result.value, result.writes_seen, result.writes_beside, step=id)
        step.stands_alone = stands_alone(self.tools, step.tool)
        for same in filter(None, (writes.get(name) for name in ran)):
            own = next((each for each, write in same.items() if write.number >= result.writes_seen), list(same)[-1])
            del same[own]
            step.writes |= own.writes
            step.names |= own.names
        if not step.writes:
            step.writes = {line.write.number for line in self.lines if line.write.path[: len(place)] == place}
        return step


def _waiting_only_for(ids: Container[str], result: StepResult) -> StepResult:
    after = [id for id in result.step.after if id in ids]
    if after == result.step.after:
        return result
    return replace(result, step=result.step.model_copy(update={"after": after}))


def _as_result(earlier: Earlier, call: Write | Observation) -> StepResult:
    step = Step(id="earlier", tool=call.tool, args=escaped(call.args, ()))
    edited = [(call.tool, call.args)] if isinstance(call, Write) and call.asked is not None else []
    result = StepResult(step=step, status="done", value=earlier.value, calls=edited, at=call.at)
    return replace(result, types=earlier.types, writes_seen=earlier.writes_seen, writes_beside=earlier.writes_beside)


def work_of(step: Step) -> str:
    """Return a name for what a step does, whatever its id and whatever it waits for."""
    return digest(step.tool, step.args, step.prompt, step.goal, step.agent, step.code)


def carried_over(plan: Plan, prior: PriorWork) -> tuple[Plan, dict[str, StepResult]]:
    """Return the finished steps followed by the plan's, and the results of all that need not run.

    Raises `PlanError` with the steps that may or may not be meant as a repeat.
    """
    if not prior.done:
        return plan, {}
    fresh: set[str] = set()
    while True:
        joined = _Joined(plan, prior, fresh)
        doubtful = joined.doubtful()
        if not (harmless := {id for id in doubtful if not joined.may_write(id)}):
            break
        fresh |= harmless
    refuse([joined.question(id) for id in doubtful])
    return plan.model_copy(update={"steps": joined.steps, "answer": rename(plan.answer, joined.moved)}), joined.results


class _Joined:
    """The finished steps and the new plan's, given that the steps in `fresh` must run."""

    def __init__(self, plan: Plan, prior: PriorWork, fresh: set[str]) -> None:
        self.prior, self.fresh = prior, fresh
        self.written = {step.id: self._bound(step) for step in plan.steps}
        self.steps = [result.step for result in prior.finished.values()]
        self.results = dict(prior.finished)
        self.moved: dict[str, str] = {}
        self._twins: dict[str, Earlier] = {}
        """What each step restates, by the id that it was written with."""
        self._unclear: set[str] = set()
        self._ids = {*prior.finished, *self.written}
        self._unfinished = prior.unfinished
        planned = {step.tool for step in self.written.values()}
        writes = [line.write for line in prior.lines if line.write.counts]
        self._history = History((w for w in writes if w.status == "done" or w.tool not in planned), prior.done)
        for step in plan.steps:
            self._read(self._bound(step).renamed(self.moved))

    def _bound(self, step: Step) -> Step:
        tool = self.prior.tools.find(step.tool) if step.tool else None
        return step.model_copy(update={"tool": tool.name, "args": tool.bind(step.args)}) if tool else step

    def _read(self, step: Step) -> None:
        call = self._call(step)
        names = {work_of(step), call or ""}
        twin, may_write = self._history.twin(names, step.id), self.may_write(step.id)
        is_waiting = self._take_unfinished(step, call)
        if is_waiting and may_write and not step.again and self._could_be_restated(step, call, twin):
            self._unclear.add(step.id)
        if twin is None or step.id in self.fresh or is_waiting or step.again:
            is_meant = may_write and (bool(self._history.alike(names)) or (is_waiting and call is None))
            self._add(step.model_copy(update={"again": step.again or is_meant}))
            return
        self._twins[step.id] = twin
        self._history.claim(twin)
        is_going_on = not self.prior.state.get("setback") and self.prior.state.get("plan")  # as `replan="always"` does
        if may_write and is_going_on and twin.step != step.id:
            self._unclear.add(step.id)
        if twin.step is None:
            added = self._add(step)
            self.results[added.id] = replace(self.prior.done[twin], step=added, reused=True)
        else:
            self.moved[step.id] = twin.step
            if twin.step != step.id and may_write:
                self.results[twin.step] = replace(self.prior.done[twin], reused=True)

    def _add(self, step: Step) -> Step:
        if step.id in self.prior.finished:
            self.moved[step.id] = next(id for n in range(1, len(self._ids) + 2) if (id := f"E{n}") not in self._ids)
            self._ids.add(self.moved[step.id])
        self.steps.append(step.model_copy(update={"id": self.moved.get(step.id, step.id)}))
        return self.steps[-1]

    def _call(self, step: Step) -> str | None:
        """Return the identity of a tool step's call, if its arguments are known by now."""
        call = planned_call(step, self.results, self.prior.tools, self._ids | self.prior.results.keys())
        return identity_in(self.prior.tools, *call) if call else None

    def _could_match(self, step: Step, call: str | None, other: Step) -> bool:
        """Whether two steps may come to the same call. Arguments that wait for a step could turn out to be any."""
        if step.tool is None or step.tool != other.tool:
            return work_of(step) == work_of(other)
        return call is None or self._call(other) in (None, call)

    def _take_unfinished(self, step: Step, call: str | None) -> bool:
        """Whether the old plan still had this step to do. If it had n alike left, the new plan's last n are those."""
        waiting = [other for other in self._unfinished if self._could_match(step, call, other)]
        if not waiting:
            return False
        later = list(self.written.values())[list(self.written).index(step.id) + 1 :]
        if sum(1 for other in later if self._could_match(step, call, other.renamed(self.moved))) >= len(waiting):
            return False
        self._unfinished.remove(next((other for other in waiting if work_of(step) == work_of(other)), waiting[0]))
        return True

    def _could_be_restated(self, step: Step, call: str | None, twin: Earlier | None) -> bool:
        """Whether it has a finished step's id, or its call was made where the old plan did not count on that."""
        elsewhere = (
            result for each, result in self.prior.done.items() if not each.step and self._history.is_free(each)
        )
        was_made = any(self._could_match(step, call, result.step) for result in elsewhere)
        return was_made or (twin is not None and twin.step == step.id)

    def may_write(self, id: str) -> bool:
        """Whether a step is a write. An agent's calls are judged one by one as it makes them, so its step is none."""
        tool = self.prior.tools.get(self.written[id].tool or "")
        return tool is not None and tool.may_write

    def doubtful(self) -> list[str]:
        """Return the steps that may be a repeat, and whose earlier result may not be the one that is wanted."""
        stale = {
            id
            for id, twin in self._twins.items()
            if not self.written[id].prompt
            and (self._history.skipped_after(twin) or not self._history.may_reuse(twin, self._work_before(id)))
        }
        return [id for id in self.written if id in stale or id in self._unclear]

    def _work_before(self, id: str) -> list[Earlier | str | None]:
        """Return what a restated step waits for, or has had moved in front of it, and that may change its result."""
        before, frontier = set[str](), [id]
        while frontier:
            new = set(self.written[frontier.pop()].needs(self.written)) & self.written.keys() - before
            before |= new
            frontier += new
        old, own = list(self.prior.results), self._twins[id].step
        for other in list(self.written)[: list(self.written).index(id)]:
            if (twin := self._twins.get(other)) is None:
                is_moved = own != id
            else:
                is_moved = own is not None and twin.step is not None and old.index(twin.step) > old.index(own)
            if is_moved:
                before.add(other)
        restated = [self._twins[other] for other in before if other in self._twins]
        return [*restated, *(self.written[other].tool for other in before - self._twins.keys() if self._may_act(other))]

    def _may_act(self, id: str) -> bool:
        step = self.written[id]
        tool = self.prior.tools.get(step.tool or "")
        return id in self.fresh or not (step.prompt or (tool and tool.policy.read_only))

    def question(self, id: str) -> str:
        twin = self._twins.get(id)
        instead = f", and use #{twin.step} for its result" if twin and twin.step else ""
        return (
            f"Step {id} is {self.written[id]}, a call that was already made. If you need a fresh result, or the task "
            f'needs it done once more, give the step "again": true. Otherwise leave it out{instead}.'
        )
