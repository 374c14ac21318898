"""Have users' nodes check each step of a plan, before anything builds on its result and before any later write."""

import heapq
from dataclasses import dataclass, replace

from wayline.engine.model.setup import Setup
from wayline.engine.run.branches import Schedule
from wayline.engine.run.meter import OutOfBudget
from wayline.engine.run.scope import Scope
from wayline.engine.tools.tool import Toolbox
from wayline.state.plan import Plan, Step
from wayline.state.references import references
from wayline.state.schema import AgentState
from wayline.state.trace import StepResult
from wayline.state.values import as_text, clip


def with_writes_in_turn(plan: Plan, tools: Toolbox) -> dict[str, list[str]]:
    """Return what each step waits for, if one that may write waits for all before it, and holds up all after it."""
    needs, steps = plan.dependencies(), {step.id: step for step in plan.steps}
    last_write, since = list[str](), list[str]()
    for id in _in_order(needs):
        if _may_write(steps[id], tools):
            needs[id] = [*needs[id], *last_write, *since]
            last_write, since = [id], []
        else:
            needs[id] = [*needs[id], *last_write]
            since.append(id)
    return needs


def _in_order(needs: dict[str, list[str]]) -> list[str]:
    """Return the steps in the plan's order, but for one that needs a later step, which follows that."""
    places, schedule = {id: place for place, id in enumerate(needs)}, Schedule(needs)
    ready, ordered = list[tuple[int, str]](), list[str]()
    while schedule.ready or ready:
        while schedule.ready:
            id = schedule.ready.popleft()
            heapq.heappush(ready, (places[id], id))
        ordered.append(heapq.heappop(ready)[1])
        schedule.succeed(ordered[-1])
    return ordered


def _may_write(step: Step, tools: Toolbox) -> bool:
    """A code step that may write has its place already, from `state/programs/steps.py`."""
    if name := step.tool or step.agent:
        return name not in tools or not tools[name].policy.read_only
    return bool(step.goal) and not all(tool.policy.read_only for tool in tools.values())


def with_objections_weighed(plan: Plan, results: dict[str, StepResult]) -> dict[str, StepResult]:
    """Return the results that a plan starts with. One that a node did not accept stops it again if it is used."""
    if not any(result.objection for result in results.values()):
        return dict(results)
    to_run = [[step.args, step.prompt, step.goal] for step in plan.steps if step.id not in results]
    used = set(references([to_run, plan.answer], results))
    return {id: replace(result, stops_plan=bool(result.objection) and id in used) for id, result in results.items()}


@dataclass(frozen=True)
class StepChecker:
    """Puts results to the nodes after `step`: those of a plan's steps, and of the calls inside its code."""

    setup: Setup
    state: AgentState
    scope: Scope
    results: dict[str, StepResult]
    """The steps that have ended so far."""

    async def __call__(self, result: StepResult) -> StepResult:
        """Return a result with the objection of the first node that has one.

        Such a step counts as rejected, so that a later plan makes it afresh. One that has written stays done.
        """
        scope, results = self.scope, {**self.results, result.step.id: result}
        seen: AgentState = {**self.state, "results": results, "trace": [*self.state["trace"], *scope.records]}
        for check in self.setup.step_checks:
            try:
                objection = await check(self.setup, seen, scope, result)
            except OutOfBudget as error:
                return replace(result, status="stopped", value=str(error))
            if objection is None:
                continue
            result, place = replace(result, objection=objection, stops_plan=True), (*scope.run.path, result.step.id)
            if result.step.code or any(write.path[: len(place)] == place for write in scope.run.ledger.writes()):
                return result
            said = f"`{objection['node']}` did not accept the result {clip(as_text(result.value), 1000)}"
            return replace(result, status="rejected", value=said)
        return result
