"""Ask a model for a plan, and decide whether to accept it."""

from functools import partial
from typing import Any

from wayline.nodes.dialects import dialect_for
from wayline.nodes.dialects.asking import PlanRequest
from wayline.nodes.planning.checks import checked, merged, needless_fields
from wayline.nodes.planning.head_start import HeadStart
from wayline.nodes.runtime.scope import Scope
from wayline.nodes.setup import Setup
from wayline.state.plan import Plan, StepKind, refuse
from wayline.state.references import references
from wayline.state.schema import AgentState
from wayline.state.trace import Planned, Repair, StepResult


async def write_plan(setup: Setup, state: AgentState, scope: Scope, results: dict[str, StepResult]) -> Plan:
    """A checked plan that begins with the steps that are done."""
    finished = {id: result for id, result in results.items() if result.status == "done"}
    dialect = dialect_for(setup, "planner")
    head_start, planned = HeadStart(setup, scope, dialect), None
    watcher = head_start if head_start.tools and not finished else None
    try:
        written = await dialect.plan(
            scope, PlanRequest(state, results, partial(_accept, setup, scope, finished), watcher)
        )
        planned = scope.log(Planned(plan=written, reason=state.get("setback", "")))
        return written
    finally:
        await head_start.hand_over(planned)


def _accept(setup: Setup, scope: Scope, finished: dict[str, StepResult], data: dict[str, Any]) -> Plan:
    kinds = setup.strategy.steps
    written = _of_allowed_kinds(Plan.from_data(data), kinds)
    if not any(references(written.answer, {step.id for step in written.steps})):
        written = written.model_copy(update={"answer": None})  # written before any result, it could only be a guess
    whole = merged(written, finished, setup.tools)
    if needless := needless_fields(whole, setup.tools):
        scope.log(Repair(text=f"Read #{', #'.join(needless)} without the field, since the result is that number."))
        whole = whole.model_copy(update={"steps": [step.renamed(needless) for step in whole.steps]})
    return checked(whole if "tool" in kinds else _in_order(whole, finished), setup.tools)


def _of_allowed_kinds(plan: Plan, kinds: tuple[StepKind, ...]) -> Plan:
    if "agent" not in kinds and "plan" in kinds:
        steps = [step.model_copy(update={"expand": bool(step.goal and not step.agent)}) for step in plan.steps]
        plan = plan.model_copy(update={"steps": steps})
    allowed = " or ".join(dict.fromkeys({"tool": '"tool"', "llm": '"prompt"'}.get(kind, '"goal"') for kind in kinds))
    wrong = [step.id for step in plan.steps if step.kind not in kinds and not (step.agent and "plan" in kinds)]
    refuse([f"Step {id} is of a kind that is not allowed. Each step needs {allowed}." for id in wrong])
    return plan


def _in_order(plan: Plan, finished: dict[str, StepResult]) -> Plan:
    """Each goal waits for those before it, and so gets their results."""
    ids = [step.id for step in plan.steps]
    steps = [
        step if step.id in finished else step.model_copy(update={"after": ids[:n]}) for n, step in enumerate(plan.steps)
    ]
    return plan.model_copy(update={"steps": steps})
