"""How a plan differs from the one before it. Programs are compared by their calls, since their steps are arbitrary."""

import ast

from wayline.engine.plans.checks import same_work
from wayline.state.plan import Plan, Step
from wayline.view.progress import Progress
from wayline.view.sites import Sites


def is_same(one: Step, other: Step) -> bool:
    return one.code == other.code and same_work(one, other)


def marks(old: Plan, new: Plan) -> dict[str, str]:
    return {step.id: "kept" if any(is_same(step, other) for other in old.steps) else "new" for step in new.steps}


def calls_in(plan: Plan) -> set[str]:
    """Each call as Python, written the same way whatever its spacing and quotes."""
    if plan.program is not None:
        return {ast.unparse(site.node) for site in Sites(plan).all}
    return {
        f"{s.tool}({', '.join(f'{name}={value!r}' for name, value in s.args.items())})" for s in plan.steps if s.tool
    }


def dropped(old: Progress, new: Plan) -> list[str]:
    """What the old plan had and the new one has not. A program goes on from the last, so calls that ran are no loss."""
    if old.plan.program is None:
        return [f"Dropped {s.id} = {s}" for s in old.plan.steps if not any(is_same(s, other) for other in new.steps)]
    kept = calls_in(new)
    done = {step.line for step in old.plan.steps if step.tool and old.status(step.id) == "done"}
    return [
        f"Dropped line {site.line}: {text}"
        for site in sorted(Sites(old.plan).all, key=lambda site: site.line)
        if (text := ast.unparse(site.node)) not in kept
        and (site.line in old.stopped_at or not (site.line in done or old.calls_on(site.line)))
    ]
