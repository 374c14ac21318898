"""Write a plan, replace one that went wrong, and let a person review it."""

from typing import Any

from wayline.nodes.conversation import briefed, briefing
from wayline.nodes.evidence import observed_steps, report
from wayline.nodes.fixed_plan import fitted
from wayline.nodes.llm.prompts import GOAL_PLANS, TOOL_PLANS, as_turns
from wayline.nodes.llm.reply import CUT_OFF, Reply
from wayline.nodes.llm.structured import ask_json
from wayline.nodes.node import node, stop
from wayline.nodes.plan_rules import checked, merged, needless_fields, plan_schema, same_work, specialists
from wayline.nodes.runtime.scope import Scope
from wayline.nodes.setup import Setup
from wayline.nodes.tools.approval import decision_schema
from wayline.state.errors import PlanError, ReplyError
from wayline.state.plan import Plan, refuse
from wayline.state.plan_text import read_plan
from wayline.state.references import references
from wayline.state.schema import AgentState
from wayline.state.trace import Planned, Repair, Routed, StepResult
from wayline.state.values import as_text


@node("model")
async def plan(setup: Setup, state: AgentState, scope: Scope) -> AgentState:
    """Plan the task, or what is left of it. Outcomes: `planned`, `stop`."""
    before, setback, results = state.get("plan"), state.get("setback", ""), state.get("results", {})
    if setup.plan and before is None and state["progress"].attempt == 1:
        fixed = await fitted(setup, setup.plan, state, scope)
        if isinstance(fixed, Plan):
            return {"plan": scope.log(Planned(plan=fixed)).plan, "outcome": "planned"}
        if setup.strategy.replan == "never":
            return stop("failed", f"The plan does not fit the task. {fixed}")
        scope.log(Repair(text=f"Planning afresh, since the fixed plan does not fit. {fixed}"))
    if before is None and setback:
        scope.log(Routed(to="hybrid", reason=setback))
        results = observed_steps(state, scope.run.path)
    finished = {id: result for id, result in results.items() if result.status == "done"}

    examples = as_turns(setup.prompts.plan_examples, TOOL_PLANS if "tool" in setup.strategy.steps else GOAL_PLANS)
    request = setup.request("planner", _rules(setup), [*examples, *briefed(state, _situation(setup, state, results))])
    new = await ask_json(scope, request, plan_schema(setup), lambda reply: _read(setup, scope, reply, finished))
    scope.log(Planned(plan=new, reason=setback))

    to_do = [step for step in new.steps if step.id not in finished]
    tried = [step for step in before.steps if step.id not in finished] if before else []
    if before and setback and all(any(same_work(step, old) for old in tried) for step in to_do):
        return stop("failed", f"The planner found nothing new to try. {setback}")
    return {"plan": new, "results": finished, "setback": "", "outcome": "planned"}


def _rules(setup: Setup) -> str:
    prompts, kinds = setup.prompts, setup.strategy.steps
    if "tool" in kinds:
        goals = "agent" in kinds or "plan" in kinds
        parts = [prompts.planner, prompts.planner_llm_step * ("llm" in kinds), prompts.planner_agent_step * goals]
    else:
        agents = ", ".join(specialists(setup.tools))
        parts = [prompts.goal_planner, f"{prompts.specialists} {agents}." * bool(agents)]
    return " ".join(filter(None, parts))


def _situation(setup: Setup, state: AgentState, results: dict[str, StepResult]) -> str:
    parts = [setup.tools.listing(), briefing(state)]
    if before := state.get("plan"):
        waiting = [f"{step.id} = {step}" for step in before.steps if step.id not in results]
        parts += ["Planned, but not run:\n" + "\n".join(waiting)] * bool(waiting)
    if results or before:
        parts += [
            report(results, setup.tools, 2000, ids=True),
            f"{state.get('setback', '')} {setup.prompts.replanner}".strip(),
        ]
    return "\n\n".join(filter(None, parts))


def _read(setup: Setup, scope: Scope, reply: Reply, finished: dict[str, StepResult]) -> Plan:
    kinds = setup.strategy.steps
    if reply.cut_off:
        raise ReplyError(CUT_OFF)
    try:
        written = Plan.from_data(read_plan(reply.text))
        if not any(references(written.answer, {step.id for step in written.steps})):
            written = written.model_copy(update={"answer": None})  # written before any result, it could only be a guess
        if "agent" not in kinds and "plan" in kinds:
            steps = [step.model_copy(update={"expand": bool(step.goal and not step.agent)}) for step in written.steps]
            written = written.model_copy(update={"steps": steps})
        allowed = " or ".join(
            dict.fromkeys({"tool": '"tool"', "llm": '"prompt"'}.get(kind, '"goal"') for kind in kinds)
        )
        wrong = [step.id for step in written.steps if step.kind not in kinds and not (step.agent and "plan" in kinds)]
        refuse([f"Step {id} is of a kind that is not allowed. Each step needs {allowed}." for id in wrong])
        whole = merged(written, finished, setup.tools)
        if needless := needless_fields(whole, setup.tools):
            scope.log(Repair(text=f"Read #{', #'.join(needless)} without the field, since the result is that number."))
            whole = whole.model_copy(update={"steps": [step.renamed(needless) for step in whole.steps]})
        return checked(whole if "tool" in kinds else _in_order(whole, finished), setup.tools)
    except PlanError as error:
        raise ReplyError(f"{error} Write the whole plan again.") from None


def _in_order(plan: Plan, finished: dict[str, StepResult]) -> Plan:
    """Each goal waits for those before it, and so gets their results."""
    ids = [step.id for step in plan.steps]
    steps = [
        step if step.id in finished else step.model_copy(update={"after": ids[:n]}) for n, step in enumerate(plan.steps)
    ]
    return plan.model_copy(update={"steps": steps})


@node("fixed")
async def approve_plan(setup: Setup, state: AgentState, scope: Scope) -> AgentState:
    """Pause for a person to approve, edit or reject the plan. Outcomes: `approved`, `replan`, `stop`."""
    proposed, results, progress = state["plan"], state.get("results", {}), state["progress"]
    assert proposed
    schema = decision_schema({"approve": {}, "edit": {"required": ["plan"]}, "reject": {}})

    async def review(scope: Scope) -> Any:
        question = {
            "type": "plan_approval",
            "plan": proposed.to_data(),
            "description": f"Approve this plan?\n{proposed}",
        }
        while (decision := scope.ask_person(question, schema))["type"] == "edit":
            given = decision["plan"]
            try:
                edited = Plan.from_data(given if isinstance(given, dict) else read_plan(as_text(given)))
                edited = checked(merged(edited, results, setup.tools), setup.tools)
                return scope.log(Planned(plan=edited, reason="A person edited the plan.")).plan
            except PlanError as error:
                question = {**question, "error": str(error)}
        return proposed if decision["type"] == "approve" else decision.get("message", "")

    verdict = await scope.branch("review").remember(review) if len(proposed.steps) > len(results) else proposed
    if isinstance(verdict, Plan):
        return {"plan": verdict, "outcome": "approved"}
    setback = f"A person rejected the plan. {verdict}".strip()
    if not verdict or setup.strategy.replan == "never" or progress.replans >= setup.strategy.max_replans:
        return stop("failed", setback)
    return {"setback": setback, "progress": progress.but(replans=progress.replans + 1), "outcome": "replan"}
