"""Write a plan, replace one that went wrong, and let a person review it."""

from wayline.engine.calls.approval import decision_schema
from wayline.engine.calls.ledger_text import summary
from wayline.engine.model.briefing import paragraphs
from wayline.engine.model.evidence import observed_steps
from wayline.engine.model.setup import Setup
from wayline.engine.plans.checks import checked
from wayline.engine.plans.fixed import fitted, with_given_inputs
from wayline.engine.plans.inputs import unnamed
from wayline.engine.plans.library import saved_plans
from wayline.engine.plans.planner_tools import PlannerTools
from wayline.engine.plans.replanning import PriorWork, carried_over, work_of
from wayline.engine.plans.writing import write_plan
from wayline.engine.run.durable import ask_person, once
from wayline.engine.run.scope import Scope
from wayline.nodes.compaction import compacting
from wayline.nodes.executor import replan_or_stop
from wayline.nodes.node import node, stop
from wayline.state.errors import PlanError
from wayline.state.plan import Plan, Step
from wayline.state.plan_text import read_plan
from wayline.state.schema import AgentState
from wayline.state.trace import Planned, Repair, Routed, StepResult
from wayline.state.values import as_text


@node("model")
@compacting("planner", quotes=True)
async def plan(setup: Setup, state: AgentState, scope: Scope) -> AgentState:
    """Plan the task, or what is left of it. Outcomes: `planned`, `stop`."""
    before, setback, results = state.get("plan"), state.get("setback", ""), state.get("results", {})
    if setup.library and before and not setback and not results:  # from `choose`, so that nodes after this one see it
        return {"plan": scope.log(Planned(plan=before)).plan, "outcome": "planned"}
    if setup.plan and before is None and state["progress"].attempt == 1:
        fixed = await fitted(setup, setup.plan, state, scope)
        if isinstance(fixed, Plan):
            return {"plan": scope.log(Planned(plan=fixed)).plan, "outcome": "planned"}
        if setup.strategy.replan == "never":
            return stop("failed", f"The plan does not fit the task. {fixed}")
        scope.log(Repair(text=f"Planning afresh, since the fixed plan does not fit. {fixed}"))
    if before is None and setback:
        scope.log(Routed(to="hybrid", reason=setback))
        calls = observed_steps(state, scope.run.path)
        results = {id: call for id, call in calls.items() if call.step.tool in setup.tools}  # not ReAct's own helpers
    progress = state["progress"]
    if setback:
        progress = progress.but(writes_before=scope.run.ledger.count)
        scope = scope.but(writes_before=progress.writes_before)

    prior = PriorWork(state, scope.run, setup.tools, results)
    tools = PlannerTools(setup, prior, await saved_plans(setup, scope))
    new, kept = await write_plan(setup, scope, prior, tools)

    if before and setback and not any(_is_new(step, before, results) for step in new.steps if step.id not in kept):
        return stop("failed", f"The planner found nothing new to try. {setback}")
    update: AgentState = {"plan": new, "results": kept, "setback": "", "progress": progress, "outcome": "planned"}
    if noted := tools.noted():
        update["messages"] = noted
    return update


def _is_new(step: Step, before: Plan, results: dict[str, StepResult]) -> bool:
    """A step that was held as a repeat is new once it says that it is meant."""
    statuses = {id: result.status for id, result in results.items()}
    tried = [old for old in before.steps if statuses.get(old.id) != "done" and work_of(step) == work_of(old)]
    return not tried or (step.again and any(statuses.get(old.id) == "held" for old in tried))


@node("fixed")
async def approve_plan(setup: Setup, state: AgentState, scope: Scope) -> AgentState:
    """Pause for a person to approve, edit or reject the plan. Outcomes: `approved`, `replan`, `stop`."""
    proposed, results = state["plan"], state.get("results", {})
    assert proposed
    schema = decision_schema({"approve": {}, "edit": {"required": ["plan"]}, "reject": {}})

    async def review(scope: Scope) -> Plan | AgentState | str:
        """The plan if it is approved, the state's update if it is edited, or the message if it is rejected."""
        question = {
            "type": "plan_approval",
            "plan": proposed.to_data(),
            "description": paragraphs(f"Approve this plan?\n{proposed}", summary(scope.run.ledger.writes())),
        }
        while (decision := ask_person(scope, question, schema))["type"] == "edit":
            given = decision["plan"]
            try:
                edited = unnamed(Plan.from_data(given if isinstance(given, dict) else read_plan(as_text(given))))
                prior = PriorWork(state, scope.run, setup.tools, results)
                edited, kept = (edited, {}) if edited.program else carried_over(edited, prior)
                edited = checked(edited, setup.tools, prior.values)
                edited = with_given_inputs(edited, state) if edited.program else edited
                scope.log(Planned(plan=edited, reason="A person edited the plan."))
                return {"plan": edited, "results": kept}
            except PlanError as error:
                question = {**question, "error": str(error)}
        return proposed if decision["type"] == "approve" else str(decision.get("message", ""))

    verdict = await once(scope.branch("review"), review) if len(proposed.steps) > len(results) else proposed
    if isinstance(verdict, Plan):
        return {"plan": verdict, "outcome": "approved"}
    if not isinstance(verdict, str):
        return {**verdict, "outcome": "approved"}
    setback = f"A person rejected the plan. {verdict}".strip()
    return replan_or_stop(setup, state, setback) if verdict else stop("failed", setback)
