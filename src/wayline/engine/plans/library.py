"""The saved plans that an agent can use: those it is given, and those it has learned and keeps in a store."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any

from langgraph.store.base import BaseStore, SearchItem

from wayline.engine.model.setup import Setup
from wayline.engine.plans.checks import changed_tools, checked
from wayline.engine.run import internals
from wayline.engine.run.scope import Scope
from wayline.engine.run.sync_async import either
from wayline.engine.run.withheld import error_text
from wayline.engine.tools.toolbox import Toolbox
from wayline.state.errors import AuthorError, PlanError, ResumeError
from wayline.state.library import Library
from wayline.state.plan import Plan
from wayline.state.trace import Repair
from wayline.state.values import digest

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
    """Return the key for a shape's runs.

    There are 4,096 keys, so that programs which never recur cannot fill the store.
    """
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
