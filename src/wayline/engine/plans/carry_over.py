"""Join a new plan to what the run has done, so that nothing is skipped, repeated or read stale without a word.

A step that repeats an earlier call can mean two things. It may restate that call, and then it gets the earlier result.
It may be one that the old plan had not reached, or say `again`, and then it runs. Where that cannot be told, a read
runs, and a call that may write sends the plan back.
"""

from dataclasses import replace

from wayline.engine.model.evidence import planned_call
from wayline.engine.plans.checks import same_work
from wayline.engine.plans.past import Done, Past
from wayline.state.plan import Plan, Step, refuse
from wayline.state.references import rename
from wayline.state.trace import StepResult
from wayline.state.values import digest


def carried_over(plan: Plan, past: Past) -> tuple[Plan, dict[str, StepResult]]:
    """The finished steps followed by the plan's, and the results of all that need not run. Raises `PlanError`."""
    if not past.done:
        return plan, {}
    fresh: set[str] = set()
    while True:
        reading = _Reading(plan, past, fresh)
        stale = {id for id in reading.twins if reading.is_stale(id)}
        if not (harmless := {id for id in stale if not reading.may_write(id)}):
            break
        fresh |= harmless
    refuse([reading.question(id) for id in reading.written if id in stale or id in reading.unclear])
    joined = plan.model_copy(update={"steps": reading.steps, "answer": rename(plan.answer, reading.moved)})
    return joined, reading.results


class _Reading:
    """The new plan, step by step, given that the steps in `fresh` must run."""

    def __init__(self, plan: Plan, past: Past, fresh: set[str]) -> None:
        self.past, self.fresh = past, fresh
        self.written = {step.id: self._bound(step) for step in plan.steps}
        self.steps = [result.step for result in past.finished.values()]
        self.results = dict(past.finished)
        self.moved: dict[str, str] = {}
        self.twins: dict[str, Done] = {}
        """What each step restates, by the id that it was written with."""
        self.unclear: set[str] = set()
        self._ids = {*past.finished, *self.written}
        self._unfinished = list(past.unfinished)
        for step in plan.steps:
            self._read(self._bound(step).renamed(self.moved))

    def _bound(self, step: Step) -> Step:
        tool = self.past.tools.find(step.tool) if step.tool else None
        return step.model_copy(update={"tool": tool.name, "args": tool.bind(step.args)}) if tool else step

    def _read(self, step: Step) -> None:
        call = self._call(step, self.results)
        alike = [
            done for done in self.past.done if call in done.calls or (done.id and same_work(step, done.result.step))
        ]
        free = [done for done in alike if done not in self.twins.values()]
        twin = next((done for done in free if done.id == step.id), free[0] if free else None)
        is_waiting = self._take_unfinished(step, call)
        if is_waiting and self.may_write(step.id) and not step.again and self._could_be_restated(step, call, twin):
            self.unclear.add(step.id)
        if twin is None or step.id in self.fresh or is_waiting or step.again:
            is_meant = step.again or (self.may_write(step.id) and (bool(alike) or (is_waiting and call is None)))
            self._add(step.model_copy(update={"again": is_meant}))
            return
        self.twins[step.id] = twin
        is_guess = twin.id != step.id and not self.past.had_setback
        if self.may_write(step.id) and (is_guess or not twin.has_value):
            self.unclear.add(step.id)
        if twin.id is None:
            added = self._add(step)
            self.results[added.id] = replace(twin.result, step=added, reused=True)
        else:
            self.moved[step.id] = twin.id
            if twin.id != step.id and self.may_write(step.id):
                self.results[twin.id] = replace(twin.result, reused=True, at=twin.began)

    def _add(self, step: Step) -> Step:
        if step.id in self.past.finished:
            self.moved[step.id] = next(id for n in range(1, len(self._ids) + 2) if (id := f"E{n}") not in self._ids)
            self._ids.add(self.moved[step.id])
        self.steps.append(step.model_copy(update={"id": self.moved.get(step.id, step.id)}))
        return self.steps[-1]

    def _call(self, step: Step, results: dict[str, StepResult]) -> str | None:
        call = planned_call(step, results, self.past.tools, self._ids | self.past.results.keys())
        return digest(*call) if call else None

    def _could_match(self, step: Step, call: str | None, other: Step) -> bool:
        """Arguments that wait for another step could turn out to be any."""
        if step.tool is None or step.tool != other.tool:
            return same_work(step, other)
        other_call = self._call(other, self.results)
        return call is None or other_call is None or call == other_call

    def _take_unfinished(self, step: Step, call: str | None) -> bool:
        """Whether this is a step that the old plan had not done. Of several alike, the last ones are those."""
        waiting = [other for other in self._unfinished if self._could_match(step, call, other)]
        if not waiting:
            return False
        later = list(self.written.values())[list(self.written).index(step.id) + 1 :]
        if sum(1 for other in later if self._could_match(step, call, other.renamed(self.moved))) >= len(waiting):
            return False
        self._unfinished.remove(next((other for other in waiting if same_work(step, other)), waiting[0]))
        return True

    def _could_be_restated(self, step: Step, call: str | None, twin: Done | None) -> bool:
        """It has a finished step's id, or the call was made where the old plan did not count on it."""
        free = [done for done in self.past.done if done not in self.twins.values() and done.id is None]
        was_made_elsewhere = any(self._could_match(step, call, done.result.step) for done in free)
        return was_made_elsewhere or (twin is not None and twin.id == step.id)

    def may_write(self, id: str) -> bool:
        """An agent's calls are held one by one as it makes them, so a step for an agent is no write itself."""
        tool = self.past.tools.get(self.written[id].tool or "")
        return tool is not None and tool.may_write

    def is_stale(self, id: str) -> bool:
        """Whether another tool may write between the earlier call and the place where this step stands.

        Two calls of one tool are both reads or both writes, so they never make each other stale.
        """
        step, twin = self.written[id], self.twins[id]
        if step.prompt:
            return False
        before = self._before(id)
        restated_later = {n for other, done in self.twins.items() if other not in before for n in done.writes}
        retried = {self.written[other].tool for other in self.written.keys() - self.twins.keys() - before}
        since = [
            line.write.number
            for line in self.past.lines
            if (line.write.status == "done" or (line.write.status == "unknown" and line.write.tool not in retried))
            and line.write.tool != step.tool
            and line.write.at + line.write.seconds > twin.began
        ]
        new = [other for other in before if other not in self.twins and self.written[other].tool != step.tool]
        return bool(set(since) - restated_later - twin.writes) or any(
            self._may_act(other) or other in self.fresh for other in new
        )

    def _may_act(self, id: str) -> bool:
        step = self.written[id]
        tool = self.past.tools.get(step.tool or "")
        return not step.prompt and not (tool and tool.policy.read_only)

    def _before(self, id: str) -> set[str]:
        """The steps that this one waits for, and those that the planner has moved in front of it."""
        found, frontier = set[str](), [id]
        while frontier:
            new = set(self.written[frontier.pop()].needs(self.written)) & self.written.keys() - found
            found |= new
            frontier += new
        old, own = [*self.past.results, None], self.twins[id].id
        for other in list(self.written)[: list(self.written).index(id)]:
            if other not in self.twins:
                is_moved = own != id
            else:
                is_moved = (
                    own is not None
                    and self.twins[other].id is not None
                    and old.index(self.twins[other].id) > old.index(own)
                )
            if is_moved:
                found.add(other)
        return found

    def question(self, id: str) -> str:
        twin = self.twins.get(id)
        instead = f", and use #{twin.id} for its result" if twin and twin.id else ""
        return (
            f"Step {id} is {self.written[id]}, a call that was already made. If you need a fresh result, or the task "
            f'needs it done once more, give the step "again": true. Otherwise leave it out{instead}.'
        )
