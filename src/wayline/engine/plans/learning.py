"""At the end of a run: save the program that it agrees on with earlier runs, or retire the plan that failed it."""

import itertools
from dataclasses import replace

from wayline.engine.model.evidence import plans_in
from wayline.engine.model.setup import Setup
from wayline.engine.plans.checks import described, tools_in
from wayline.engine.plans.generalizing import Example, generalized
from wayline.engine.plans.generalizing.literals import shape_of
from wayline.engine.plans.library import LearnedPlan, Shelf, Sighting, in_use, shelf_of
from wayline.engine.run.scope import Scope
from wayline.engine.run.withheld import error_text
from wayline.state.errors import AuthorError, PlanError
from wayline.state.plan import Plan
from wayline.state.schema import AgentState
from wayline.state.trace import Judged, Learned, Observation, Repair, StepResult, StopReason
from wayline.state.values import as_text, clip, digest

_MOST_RUNS = 6
"""Of one shape, only the latest are kept."""


async def learn_from(setup: Setup, state: AgentState, scope: Scope, reason: StopReason, detail: str) -> None:
    shelf, plans = shelf_of(setup, scope), plans_in(state, scope.run.path)
    if shelf is None or not plans:
        return
    first = plans[0].plan
    try:
        if first.name is not None:
            if failure := failure_of(state, scope.run.path, reason, detail):
                await _retire(shelf, first, failure, scope)
        elif reason == "done" and is_worth_learning(state, scope.run.path) and tools_in(first, setup.tools):
            await _learn(setup, shelf, first, Sighting(state["goal"], first.to_python(), plans[0].at), scope)
    except Exception as error:  # the run's work is done, and its result must not be lost for this
        scope.log(Repair(text=f"Nothing was learned from this run. {await error_text(scope.run, error, 1000)}"))


async def _retire(shelf: Shelf, used: Plan, failure: str, scope: Scope) -> None:
    for learned in await shelf.plans():
        if learned.name == used.name and learned.plan.program == used.program and not learned.retired:
            await shelf.save(replace(learned, retired=clip(failure, 500)))
            await shelf.note(learned.shape, [])
            scope.log(Learned(name=learned.name, text=f"Retired the plan {learned.name}. {failure}", retired=True))


async def _learn(setup: Setup, shelf: Shelf, plan: Plan, run: Sighting, scope: Scope) -> None:
    tools = described(tools_in(plan, setup.tools), setup.tools)
    shape = digest(shape_of(run.program), setup.instructions, tools)
    active = [learned for learned in await shelf.plans() if in_use(learned, setup)]
    waiting = [other for other in await shelf.sightings(shape) if other.at != run.at]
    widened = [(learned, learned.runs[-_MOST_RUNS:]) for learned in active if learned.shape == shape]
    for known, others in [*widened, *((None, [other]) for other in reversed(waiting))]:
        runs = [*others, run]
        try:
            agreed = generalized([Example(each.task, each.program) for each in runs], tools, only_varied=True).plan
        except (AuthorError, PlanError):
            continue
        if known is None or not agreed.inputs.keys() <= known.plan.inputs.keys():
            name = known.name if known else _free_name(agreed.name or "plan", setup, active)
            await shelf.save(LearnedPlan(name, agreed.to_data(), shape, digest(setup.instructions), runs))
            await shelf.note(shape, [other for other in waiting if other not in runs])
            scope.log(Learned(name=name, text=f"Learned the plan {name} from {len(runs)} runs."))
        return
    await shelf.note(shape, [*waiting, run][-_MOST_RUNS:])


def _free_name(name: str, setup: Setup, active: list[LearnedPlan]) -> str:
    """Return a name that no plan in use has. A plan that is retired or set aside gives way to its successor."""
    taken = {*(plan.name for plan in setup.given_plans), *(learned.name for learned in active)}
    numbered = (f"{name}_{number}" for number in itertools.count(2))
    return next(each for each in itertools.chain([name], numbered) if each not in taken)


Path = tuple[str, ...]


def is_worth_learning(state: AgentState, path: Path) -> bool:
    """One plan did it all, with nothing put right by anyone, and from nothing but the task's own text.

    A program that follows a conversation, a system message or an image may hold values from those.
    """
    progress, plans = state["progress"], plans_in(state, path)
    stands_alone = progress.first_message == 0 and isinstance(state["messages"][0].content, str)
    went_straight = len(plans) == 1 and not plans[0].reason and progress.attempt == 1 and not progress.replans
    calls = [record for record in state["trace"] if isinstance(record, Observation)]
    return (
        stands_alone
        and went_straight
        and not progress.turns
        and all(call.status == "done" and call.decision in (None, "approve") for call in calls)
        and not any(result.calls for result in state.get("results", {}).values())
    )


def failure_of(state: AgentState, path: Path, reason: StopReason, detail: str) -> str:
    """How the first plan failed, if it did. A person's no, a spent budget or its own `replan()` is no failure."""
    first, *later = plans_in(state, path)
    own = [record for record in state["trace"] if record.path == path]
    after = itertools.dropwhile(lambda record: record is not first, own)
    during = list(itertools.takewhile(lambda record: not later or record is not later[0], after))
    steps = [record for record in during if isinstance(record, StepResult)]
    if failed := [step for step in steps if step.status == "failed"]:
        return as_text(failed[0].value)
    if not steps or any(step.status in ("rejected", "stopped") or (step.code and step.code.replan) for step in steps):
        return ""
    if verdicts := [record for record in during if isinstance(record, Judged) and record.passed is False]:
        return f"The judge did not pass its answer. {verdicts[0].feedback}".strip()
    if later:
        return later[0].reason
    return detail if reason == "failed" else ""
