"""Ask a model for a plan, and decide whether to accept it."""

from collections.abc import Container
from typing import Any

from wayline.engine.model.briefing import paragraphs
from wayline.engine.model.dialects.asking import Accepted, PlanRequest
from wayline.engine.model.dialects.native import dialect_for
from wayline.engine.model.evidence import decided_calls, other_writes
from wayline.engine.model.setup import Setup
from wayline.engine.plans.checks import checked, needless_fields
from wayline.engine.plans.early_reads import EarlyReader
from wayline.engine.plans.inputs import bound, unnamed
from wayline.engine.plans.planner_tools import PlannerTools
from wayline.engine.plans.replanning import PriorWork, carried_over
from wayline.engine.programs.verbs import allowed_verbs
from wayline.engine.run.scope import Scope
from wayline.engine.tools.toolbox import Toolbox
from wayline.state.plan import Plan, StepKind, refuse
from wayline.state.references import references
from wayline.state.trace import Planned, Repair
from wayline.state.values import clip


async def write_plan(setup: Setup, scope: Scope, prior: PriorWork, tools: PlannerTools) -> Accepted:
    """A checked plan that begins with the steps that are done, and the results of all that need not run."""
    dialect = dialect_for(setup, "planner")
    reader, planned = EarlyReader(setup, scope, dialect), None
    writes = other_writes(scope.run, prior.results, setup.tools) if prior.lines else ""
    asked = PlanRequest(
        prior.state,
        prior.results,
        writes=paragraphs(writes, decided_calls(prior.state)),
        has_written=any(line.write.status == "done" for line in prior.lines),
        values=prior.values or {},
        verbs=allowed_verbs(setup),
        accept=lambda data: _accept(setup, tools.usable, scope, prior, data),
        watcher=reader if reader.tools and not prior.done else None,
    )
    try:
        written, results = await tools.plan(scope, asked)
        planned = scope.log(Planned(plan=written, reason=prior.state.get("setback", "")))
    finally:
        await reader.hand_over(planned)
    for id, result in results.items():
        if result.reused and result is not prior.finished.get(id):
            scope.log(
                Repair(text=f"Kept the earlier result of {clip(str(result.step), 200)}, and did not run it again.")
            )
            if id not in prior.finished:
                results[id] = scope.log(result)
    return written, results


def _accept(setup: Setup, tools: Toolbox, scope: Scope, prior: PriorWork, data: dict[str, Any]) -> Accepted:
    kinds = setup.strategy.steps
    if "program" in data:
        return _accept_program(setup, tools, prior, Plan.from_data({"program": data["program"]})), {}
    written = _of_allowed_kinds(unnamed(Plan.from_data(data)), kinds)
    if not any(references(written.answer, {step.id for step in written.steps})):
        written = written.model_copy(update={"answer": None})  # written before any result, it could only be a guess
    whole, results = carried_over(written if "tool" in kinds else _in_order(written), prior)
    if needless := needless_fields(whole, tools):
        scope.log(Repair(text=f"Read #{', #'.join(needless)} without the field, since the result is that number."))
        whole = whole.model_copy(update={"steps": [step.renamed(needless) for step in whole.steps]})
    return checked(whole if "tool" in kinds else _in_order(whole, results), tools), results


def _accept_program(setup: Setup, tools: Toolbox, prior: PriorWork, plan: Plan) -> Plan:
    if "tool" not in setup.strategy.steps:
        refuse(["Write it as JSON, and not as a program."])
    unset = [name for name in plan.inputs if name not in plan.defaults]
    refuse([f"The function's parameter {name} has no value. Write a body with no def." for name in unset])
    plan = checked(unnamed(plan), tools, prior.values, allowed_verbs(setup))
    return bound(plan, plan.defaults, prior.state["goal"]) if plan.inputs else plan


def _of_allowed_kinds(plan: Plan, kinds: tuple[StepKind, ...]) -> Plan:
    if "agent" not in kinds and "plan" in kinds:
        steps = [step.model_copy(update={"expand": bool(step.goal and not step.agent)}) for step in plan.steps]
        plan = plan.model_copy(update={"steps": steps})
    allowed = " or ".join(dict.fromkeys({"tool": '"tool"', "llm": '"prompt"'}.get(kind, '"goal"') for kind in kinds))
    wrong = [step.id for step in plan.steps if step.kind not in kinds and not (step.agent and "plan" in kinds)]
    refuse([f"Step {id} is of a kind that is not allowed. Each step needs {allowed}." for id in wrong])
    return plan


def _in_order(plan: Plan, finished: Container[str] = ()) -> Plan:
    """Each goal waits for those before it, and so gets their results."""
    ids = [step.id for step in plan.steps]
    steps = [
        step if step.id in finished else step.model_copy(update={"after": ids[:n]}) for n, step in enumerate(plan.steps)
    ]
    return plan.model_copy(update={"steps": steps})
