"""The saved plans that an agent can use: those it is given, and those it learns from its runs, stores and retires."""

import itertools
import warnings
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from langgraph.store.base import BaseStore, SearchItem

from wayline.engine.model.findings import plans_in
from wayline.engine.model.setup import Setup
from wayline.engine.plans.checks import changed_tools, checked, described, tools_in
from wayline.engine.plans.generalizing import Example, generalized
from wayline.engine.plans.generalizing.literals import Outline
from wayline.engine.run import internals
from wayline.engine.run.scope import Scope
from wayline.engine.run.sync_async import either
from wayline.engine.run.withheld import error_text
from wayline.engine.tools.tool import Toolbox
from wayline.state.errors import AuthorError, PlanError, ResumeError
from wayline.state.library import Library
from wayline.state.plan import Plan
from wayline.state.schema import AgentState
from wayline.state.trace import Judged, Learned, Observation, Planned, Repair, StepResult, StopReason
from wayline.state.values import as_text, clip, digest, free_name

FORMAT = 1
"""The version of what is stored."""
_PAGE = 200


@dataclass(frozen=True)
class Sighting:
    """A run that succeeded with a program of the planner's."""

    task: str
    program: str
    at: float
    """When it began, which tells it from other runs."""


@dataclass(frozen=True)
class LearnedPlan:
    name: str
    data: dict[str, Any]
    """What a plan file would hold."""
    shape: str
    """What the programs that it stands for have in common."""
    instructions: str
    """A digest of the instructions that the agent had when it learned the plan."""
    runs: list[Sighting] = field(default_factory=list)
    retired: str | None = None
    """How it failed, if it did."""

    @property
    def plan(self) -> Plan:
        return Plan.from_data({**self.data, "name": self.name})


class Shelf:
    def __init__(self, store: BaseStore, agent: str, user: object) -> None:
        owner = digest(agent, str(user))  # of one length, since stores search by prefix
        self._store, self._plans, self._seen = store, ("wayline", "plans", owner), ("wayline", "programs", owner)

    async def plans(self) -> list[LearnedPlan]:
        found = [_read(item.value) for item in await self._all(self._plans)]
        plans = [LearnedPlan(**{**value, "runs": [Sighting(**run) for run in value["runs"]]}) for value in found]
        return sorted(plans, key=lambda learned: learned.name)

    async def save(self, learned: LearnedPlan) -> None:
        await self._put(self._plans, learned.name, asdict(learned))

    async def delete(self, learned: LearnedPlan) -> None:
        await self._delete(self._plans, learned.name)
        await self.note(learned.shape, [])

    async def sightings(self, shape: str) -> list[Sighting]:
        item = await either(self._store.get, self._store.aget, self._seen, _slot(shape))
        value = _read(item.value) if item else {}
        return [Sighting(**run) for run in value["runs"]] if value.get("shape") == shape else []

    async def note(self, shape: str, runs: list[Sighting]) -> None:
        """Keep the runs that wait for another to agree with them."""
        if runs:
            await self._put(self._seen, _slot(shape), {"shape": shape, "runs": [asdict(run) for run in runs]})
        else:
            await self._delete(self._seen, _slot(shape))

    async def clear(self) -> None:
        for namespace in (self._plans, self._seen):
            for item in await self._all(namespace):
                await self._delete(namespace, item.key)

    async def _all(self, namespace: tuple[str, ...]) -> list[SearchItem]:
        found: list[SearchItem] = []
        while True:
            page = await either(self._store.search, self._store.asearch, namespace, limit=_PAGE, offset=len(found))
            found += page
            if len(page) < _PAGE:
                return found

    async def _put(self, namespace: tuple[str, ...], key: str, value: dict[str, Any]) -> None:
        await either(self._store.put, self._store.aput, namespace, key, {"version": FORMAT, **value}, index=False)

    async def _delete(self, namespace: tuple[str, ...], key: str) -> None:
        await either(self._store.delete, self._store.adelete, namespace, key)


def _slot(shape: str) -> str:
    """Return the key for a shape's runs. There are 4,096, so that programs which never recur cannot fill the store."""
    return shape[:3]


def _read(value: dict[str, Any]) -> dict[str, Any]:
    if value.get("version") != FORMAT:
        raise ResumeError(
            f"A learned plan has format version {value.get('version')}, and this Wayline reads {FORMAT}. Upgrade it."
        )
    return {key: item for key, item in value.items() if key != "version"}


_MOST_CHECKED = 2000


def library_of(plans: Iterable[Plan], tools: Toolbox, *, learns: bool) -> Library:
    named = [plan.model_copy(update={"name": plan.name or f"plan_{n}"}) for n, plan in enumerate(plans, 1)]
    for name, count in Counter(plan.name for plan in named).items():
        if count > 1:
            raise AuthorError(f"{count} saved plans are named {name!r}. Give each its own name.")
    return Library(tuple(ready for plan in named if (ready := _usable(plan, tools))), learns)


async def saved_plans(setup: Setup, scope: Scope) -> list[Plan]:
    """Return the plans that the agent was given, and those that it has learned for this run's user."""
    if setup.library is None:
        return []
    plans = {plan.name: plan for plan in setup.library.plans}
    try:
        stored = await shelf.plans() if (shelf := shelf_of(setup, scope)) else []
    except Exception as error:  # the planner can still do the task
        scope.log(Repair(text=f"The learned plans could not be read. {await error_text(scope.run, error, 1000)}"))
        stored = []
    for learned in stored:
        if plan := in_use(learned, setup):
            plans.setdefault(plan.name, plan)
    return list(plans.values())


def shelf_of(setup: Setup, scope: Scope) -> Shelf | None:
    store = internals.runtime(scope.config).store
    if store is None or setup.library is None or not setup.library.learns:
        return None
    return Shelf(store, setup.name, scope.user)


def in_use(learned: LearnedPlan, setup: Setup) -> Plan | None:
    """Return the plan, checked against the agent's tools. None if it is retired or set aside."""
    assert setup.library
    if learned.retired:
        return None
    known, key = setup.library.checked, digest(learned.name, learned.data, learned.instructions)
    if key in known:
        return known.get(key)
    if learned.instructions != digest(setup.instructions):
        _set_aside(learned.name, "It was learned under other instructions.")
        plan = None
    else:
        plan = _usable(learned.plan, setup.tools)
    if len(known) >= _MOST_CHECKED:
        known.clear()
    known[key] = plan
    return plan


def _usable(plan: Plan, tools: Toolbox) -> Plan | None:
    if changed := changed_tools(plan, tools):
        _set_aside(plan.name, about_changes(changed, tools))
        return None
    try:
        return checked(plan, tools)
    except PlanError as error:
        _set_aside(plan.name, str(error))
        return None


def about_changes(changed: list[str], tools: Toolbox) -> str:
    now = ", ".join(f"{name}={tools[name].version}" if name in tools else f"no {name}" for name in changed)
    return (
        f"It was made with another version of {', '.join(changed)}. Freeze it again or, if it is still right, "
        f"update its `tools`. The agent now has {now}."
    )


def _set_aside(name: str | None, why: str) -> None:
    warnings.warn(f"The saved plan {name!r} is set aside. {why}", stacklevel=2)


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
        elif reason == "done" and is_worth_learning(state, plans) and tools_in(first, setup.tools):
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
    shape = digest(Outline(run.program).shape, setup.instructions, tools)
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
            # A plan that is retired or set aside gives up its name to its successor.
            taken = {*(given.name or "" for given in setup.given_plans), *(learned.name for learned in active)}
            name = known.name if known else free_name(agreed.name or "plan", taken)
            await shelf.save(LearnedPlan(name, agreed.to_data(), shape, digest(setup.instructions), runs))
            await shelf.note(shape, [other for other in waiting if other not in runs])
            scope.log(Learned(name=name, text=f"Learned the plan {name} from {len(runs)} runs."))
        return
    await shelf.note(shape, [*waiting, run][-_MOST_RUNS:])


def is_worth_learning(state: AgentState, plans: list[Planned]) -> bool:
    """Whether one plan did it all, with nothing put right by anyone, and from nothing but the task's own text.

    A program that follows a conversation, a system message or an image may hold values from those.
    """
    progress = state["progress"]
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


def failure_of(state: AgentState, path: tuple[str, ...], reason: StopReason, detail: str) -> str:
    """Return how the first plan failed, if it did. A rejection, a spent budget or its `replan()` is no failure."""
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
