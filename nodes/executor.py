"""Run a plan: each step as soon as its own inputs are ready."""

import time

from wayline.nodes.model.evidence import planned_call
from wayline.nodes.node import node, stop
from wayline.nodes.planning.head_start import early_calls
from wayline.nodes.planning.outcome import Outcome
from wayline.nodes.planning.steps import StepRunner
from wayline.nodes.runtime.meter import OutOfBudget
from wayline.nodes.runtime.schedule import Schedule, concurrency, run_all
from wayline.nodes.runtime.scope import Scope
from wayline.nodes.setup import Setup
from wayline.state.errors import PlanError, ReplyError
from wayline.state.references import references, resolve, text_between
from wayline.state.schema import AgentState
from wayline.state.trace import StepResult, StepStarted
from wayline.state.values import as_text, clip
from wayline.state.wording import resembles

_SETBACKS = {"failed": "failed", "rejected": "was rejected", "held": "was held"}


@node("tools")
async def execute(setup: Setup, state: AgentState, scope: Scope) -> AgentState:
    """Run the steps that have not run. A failed step skips what depends on it. Outcome: `executed`."""
    plan = state["plan"]
    assert plan
    steps, results = {step.id: step for step in plan.steps}, dict(state.get("results", {}))
    runner, schedule = StepRunner(setup, state["goal"], results), Schedule(plan.dependencies(), done=results)

    async def run(id: str) -> StepResult:
        early = scope.run.early.get((*scope.run.place, id))
        began = scope.log(StepStarted(step=steps[id], at=early.began if early else time.time())).at
        try:
            outcome = await runner.run(scope.branch(id, label=id), steps[id])
        except OutOfBudget as error:
            outcome = Outcome("stopped", str(error))
        except (PlanError, ReplyError) as error:
            outcome = Outcome("failed", str(error))
        ended = early.ended if early and early.ended and outcome.status == "done" else time.time()
        return scope.log(StepResult(step=steps[id], **vars(outcome), at=began, seconds=ended - began))

    def ended(id: str, result: StepResult) -> None:
        results[id] = result
        if result.status != "done":
            for other in schedule.fail(id):
                results[other] = scope.log(StepResult(step=steps[other], status="skipped", value=f"It needs {id}."))
            return
        runner.values[id] = result.value
        if setup.strategy.replan != "always":  # otherwise the planner looks at each result before more starts
            schedule.succeed(id)

    with early_calls(scope, state["trace"]):
        await run_all(schedule, concurrency(scope.config, setup.concurrency), run, ended)
    return {"results": {id: results[id] for id in steps if id in results}, "outcome": "executed"}


@node("fixed")
async def review(setup: Setup, state: AgentState, scope: Scope) -> AgentState:
    """Decide what follows from the results. Outcomes: `solve`, `answer`, `replan`, `stop`."""
    plan, results = state["plan"], state["results"]
    assert plan
    for result in results.values():
        if result.status == "stopped":
            return stop("budget", result.value)
    if failed := [result for result in results.values() if result.status in _SETBACKS]:
        said = (f"Step {r.step.id} {_SETBACKS[r.status]}: {clip(as_text(r.value), 300)}" for r in failed[:5])
        return replan_or_stop(setup, state, " ".join(said))
    if setup.strategy.replan == "always" and len(results) < len(plan.steps):
        return {"outcome": "replan"}
    if plan.answer is None or _misleads(plan.answer, results, setup):
        return {"outcome": "solve"}
    try:
        answer = as_text(resolve(plan.answer, {id: results[id].value for id in references(plan.answer, results)}))
    except PlanError as error:
        return replan_or_stop(setup, state, f"The answer cannot be filled in: {error}")
    return (
        {"outcome": "answer", "answer": answer}
        if answer.strip()
        else replan_or_stop(setup, state, "The answer is empty.")
    )


def _misleads(template: str, results: dict[str, StepResult], setup: Setup) -> bool:
    """Whether an answer that was worded for the plan could misstate what a repair or a person made of it.

    One that is only references says nothing of its own.
    """
    has_words = bool("".join(text_between(template, results)).strip())
    return has_words and any(_is_other_work(result, results, setup) for result in results.values())


def _is_other_work(result: StepResult, results: dict[str, StepResult], setup: Setup) -> bool:
    planned = planned_call(result.step, results, setup.tools) if result.calls else None
    return any(not planned or tool != planned[0] or not resembles(args, planned[1]) for tool, args in result.calls)


def replan_or_stop(setup: Setup, state: AgentState, setback: str) -> AgentState:
    """A replan is counted before it is tried, so one that fails counts too."""
    progress = state["progress"]
    if setup.strategy.replan == "never" or progress.replans >= setup.strategy.max_replans:
        return stop("failed", setback)
    return {"outcome": "replan", "setback": setback, "progress": progress.but(replans=progress.replans + 1)}
