"""The saved plans that an agent can use. One that no longer suits its tools is set aside, with a warning."""

import warnings
from collections import Counter
from collections.abc import Iterable

from wayline.engine.model.setup import Setup
from wayline.engine.plans.checks import changed_tools, checked
from wayline.engine.plans.learned_store import LearnedPlan, Shelf
from wayline.engine.run import internals
from wayline.engine.run.scope import Scope
from wayline.engine.run.withheld import error_text
from wayline.engine.tools.toolbox import Toolbox
from wayline.state.errors import AuthorError, PlanError
from wayline.state.library import Library
from wayline.state.plan import Plan
from wayline.state.trace import Repair
from wayline.state.values import digest

_MOST_CHECKED = 2000


def library_of(plans: Iterable[Plan], tools: Toolbox, *, learns: bool) -> Library:
    named = [plan.model_copy(update={"name": plan.name or f"plan_{n}"}) for n, plan in enumerate(plans, 1)]
    for name, count in Counter(plan.name for plan in named).items():
        if count > 1:
            raise AuthorError(f"{count} saved plans are named {name!r}. Give each its own name.")
    return Library(tuple(ready for plan in named if (ready := _usable(plan, tools))), learns)


async def saved_plans(setup: Setup, scope: Scope) -> list[Plan]:
    """Those that the agent was given, and those that it has learned for this run's user."""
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
    """The plan, checked against the agent's tools. None if it is retired or set aside."""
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
