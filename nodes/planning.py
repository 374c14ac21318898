"""The nodes of a plan: write it, let a person approve it, execute its steps, and review the results."""

import json
import time
from contextlib import closing, nullcontext

from wayline.engine.calls.approval import decision_schema, refusal_in
from wayline.engine.calls.ledger_text import summary
from wayline.engine.model.briefing import paragraphs
from wayline.engine.model.findings import observed_steps
from wayline.engine.model.setup import Setup
from wayline.engine.plans.answering import direct_answer, is_overruled, own_answer, with_all_rows
from wayline.engine.plans.checks import checked
from wayline.engine.plans.early_reads import early_reads
from wayline.engine.plans.fixed import fitted, unnamed, with_given_inputs
from wayline.engine.plans.follow_ups import last_program
from wayline.engine.plans.library import saved_plans
from wayline.engine.plans.replanning import PriorWork, carried_over, work_of
from wayline.engine.plans.step_checks import StepChecker, with_objections_weighed, with_writes_in_turn
from wayline.engine.plans.steps import StepRunner, taken_whole
from wayline.engine.plans.writing import PlannerTools, write_plan
from wayline.engine.programs.outside import declared_for
from wayline.engine.programs.restating import ModelReplies
from wayline.engine.programs.running import ProgramRun
from wayline.engine.run.branches import Schedule, concurrency, once, run_all
from wayline.engine.run.entries import CallEnded
from wayline.engine.run.meter import OutOfBudget
from wayline.engine.run.scope import Scope
from wayline.engine.run.unknown_writes import held_from_others_writes
from wayline.engine.run.waits import can_wait, pause
from wayline.nodes.compaction import compacting
from wayline.nodes.node import node_factory, stop
from wayline.state.calls import Outcome
from wayline.state.decisions import PlanApproval
from wayline.state.errors import PlanError, ReplyError
from wayline.state.plan import Plan, Step, marked_for_approval, read_plan
from wayline.state.programs.surroundings import Surroundings
from wayline.state.programs.text import read_program
from wayline.state.references import references
from wayline.state.schema import AgentState
from wayline.state.trace import Planned, Repair, Routed, StepResult, StepStarted
from wayline.state.values import as_text, clip


@node_factory("model")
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
        if setup.plan_is_fixed or setup.strategy.replan == "never":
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

    prior = await _prior_work(setup, state, scope, results)
    tools = PlannerTools(setup, prior, await saved_plans(setup, scope), can_wait=can_wait(scope))
    new, kept = await write_plan(setup, scope, prior, tools)

    may_repeat = any(result.stops_plan for result in results.values())  # a fresh result may pass
    to_run = [step for step in new.steps if step.id not in kept]
    if before and setback and not may_repeat and not any(_is_new(step, before, results) for step in to_run):
        return stop("failed", f"The planner found nothing new to try. {setback}")
    update: AgentState = {"plan": new, "results": kept, "setback": "", "progress": progress, "outcome": "planned"}
    if noted := tools.noted():
        update["messages"] = noted
    return update


async def _prior_work(setup: Setup, state: AgentState, scope: Scope, results: dict[str, StepResult]) -> PriorWork:
    earlier = await last_program(state["messages"], scope.run.journal.stored)
    return PriorWork(state, scope.run, setup.tools, results, earlier)


def _is_new(step: Step, before: Plan, results: dict[str, StepResult]) -> bool:
    """Whether a step has not been tried in vain before. One that was held as a repeat is new once it says `again`."""
    statuses = {id: result.status for id, result in results.items()}
    tried = [old for old in before.steps if statuses.get(old.id) != "done" and work_of(step) == work_of(old)]
    return not tried or (step.again and any(statuses.get(old.id) == "held" for old in tried))


@node_factory("fixed")
async def approve_plan(setup: Setup, state: AgentState, scope: Scope) -> AgentState:
    """Pause for a person to approve, edit or reject the plan. Outcomes: `approved`, `replan`, `stop`."""
    proposed, results = state["plan"], state.get("results", {})
    assert proposed
    schema = decision_schema({"approve": {}, "edit": {"required": ["plan"]}, "reject": {}})

    async def review(scope: Scope) -> Plan | AgentState | str:
        """Return the plan if it is approved, the state's update if it is edited, or the rejection's message."""
        question: PlanApproval = {
            "type": "plan_approval",
            "plan": proposed.to_data(),
            "description": paragraphs(f"Approve this plan?\n{proposed}", summary(scope.run.ledger.writes())),
        }
        while (decision := (await pause(scope, question, schema)).value)["type"] == "edit":
            given = decision["plan"]
            try:
                edited = unnamed(Plan.from_data(given if isinstance(given, dict) else read_plan(as_text(given))))
                prior = await _prior_work(setup, state, scope, results)
                edited, kept = (edited, {}) if edited.program else carried_over(edited, prior)
                edited = edited.surrounded_by(Surroundings(declared_for(setup)))
                edited = prior.with_types(checked(edited, setup.tools, prior.values_for(edited)))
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


_SETBACKS = {"failed": "failed", "rejected": "was rejected", "held": "was held"}


@node_factory("tools")
async def execute(setup: Setup, state: AgentState, scope: Scope) -> AgentState:
    """Run the steps that have not run. A failed step skips what depends on it. Outcome: `executed`."""
    plan = state["plan"]
    assert plan
    if setup.is_given(plan):
        scope = scope.but(meter=scope.run.meter.for_plan())
    steps = {step.id: step for step in plan.steps}
    results = with_objections_weighed(plan, state.get("results", {}))
    if any(result.stops_plan for result in results.values()):
        return {"results": results, "outcome": "executed"}
    if scope.run.journal.saver:  # after a deploy, the agent's settings may be those of another plan
        scope = scope.but(approve=scope.run.approve | marked_for_approval(plan))
    whole = taken_whole(plan)
    for id in whole & results.keys():
        if steps[id].tool and results[id].shortened:  # it was read for a model, and a tool now needs it all
            del results[id]
    may_write = not all(tool.policy.read_only for tool in setup.tools.values())
    replies = ModelReplies(scope.run) if plan.program and may_write else None
    check = StepChecker(setup, state, scope, results) if setup.step_checks else None
    program = ProgramRun(setup, plan, state, scope, replies, check) if any(step.code for step in plan.steps) else None
    early = early_reads(state, scope.run)
    repairs = setup.strategy.repair and not setup.keeps_to_plan(state["progress"])
    runner = StepRunner(setup, state["goal"], results, program, whole, early, repairs, plan, replies)
    schedule = Schedule(with_writes_in_turn(plan, setup.tools) if check else plan.dependencies(), results)
    one_at_a_time = setup.strategy.replan == "always" and plan.program is None

    async def run(id: str) -> StepResult:
        began = scope.log(StepStarted(step=steps[id], at=early[id][1] if id in early else time.time())).at
        branch = scope.branch(id, label=id)
        try:
            outcome = await runner.run(branch, steps[id])
        except OutOfBudget as error:
            outcome = Outcome("stopped", str(error))
        except (PlanError, ReplyError) as error:
            outcome = Outcome("failed", str(error))
        read = scope.run.journal.get(CallEnded, branch.key) if id in early else None
        ended = read.observation.at + read.observation.seconds if read and not read.observation.failure else time.time()
        result = StepResult(step=steps[id], **vars(outcome), path=scope.run.path, at=began, seconds=ended - began)
        return scope.log(await check(result) if check and result.status == "done" else result)

    def ended(id: str, result: StepResult) -> None:
        results[id] = result
        if result.stops_plan:
            schedule.close()
            return
        has_ended = result.code is not None and result.code.returned
        if result.status != "done" or has_ended:
            why = "The program ended before it." if has_ended else f"It needs {id}."
            for other in schedule.fail(id):
                results[other] = scope.log(StepResult(step=steps[other], status="skipped", value=why))
            return
        runner.values[id] = result.value
        if not one_at_a_time:  # otherwise the planner looks at each result before more starts
            schedule.succeed(id)

    with closing(program) if program else nullcontext():
        await run_all(schedule, concurrency(scope.config, setup.concurrency), run, ended)
    return {"results": {id: results[id] for id in steps if id in results}, "outcome": "executed"}


@node_factory("fixed")
async def review(setup: Setup, state: AgentState, scope: Scope) -> AgentState:
    """Decide what follows from the results. Outcomes: `solve`, `answer`, `replan`, `stop`."""
    plan, results = state["plan"], state["results"]
    assert plan
    for result in results.values():
        if result.status == "stopped":
            return stop("budget", result.value)
    if failed := [result for result in results.values() if result.status in _SETBACKS]:
        setback = " ".join(_setback(plan, result) for result in failed[:5])
        if held_from_others_writes(scope.run):  # the planner was told of them, and only a person can settle them
            return stop("failed", setback)
        return replan_or_stop(setup, state, setback)
    for result in results.values():
        if result.code and result.code.replan is not None:
            why = f"The program asked for a new plan: {result.code.replan}"
            return replan_or_stop(setup, state, why, is_asked_for=True)
    if setup.strategy.replan == "always" and len(results) < len(plan.steps):
        return {"outcome": "replan"}
    if (answer := direct_answer(plan, results, setup)) is not None:
        return await _answered(setup, scope, answer)
    if is_overruled(plan, results, state["trace"]):
        return {"outcome": "solve"}
    is_given = setup.keeps_to_plan(state["progress"]) or (setup.plan is not None and setup.plan.program == plan.program)
    is_saved = plan.name is not None or is_given
    try:
        tables = await scope.run.journal.tables.named_in([results[id].value for id in references(plan.answer, results)])
        answer = own_answer(plan, results, tables, setup, check_answer=plan.check_answer or not is_saved)
    except PlanError as error:
        return replan_or_stop(setup, state, f"The answer cannot be filled in: {error}")
    if answer is None:
        return {"outcome": "solve"}
    if not as_text(answer).strip():
        return replan_or_stop(setup, state, "The answer is empty.")
    return await _answered(setup, scope, answer)


async def _answered(setup: Setup, scope: Scope, value: object) -> AgentState:
    """End with the plan's own answer. If that is not of the `output` type, the solver is to mend it."""
    answer = await with_all_rows(setup, scope, as_text(value))
    if setup.typed is None:
        return {"outcome": "answer", "answer": answer}
    try:
        typed = setup.typed.check(answer if isinstance(value, str) else json.loads(answer))
    except ReplyError as error:
        scope.log(Repair(text=f"The solver answers, since the plan's answer is not of the output type. {error}"))
        return {"outcome": "solve"}
    return {"outcome": "answer", "answer": typed.text, "output": typed.value}


def _setback(plan: Plan, result: StepResult) -> str:
    if result.step.code:
        return clip(as_text(result.value), 1500)
    line = result.step.line
    where = read_program(plan.program).at(line) if plan.program and line else f"Step {result.step.id}"
    return f"{where} {_SETBACKS[result.status]}: {clip(as_text(result.value), 300)}"


def replan_or_stop(setup: Setup, state: AgentState, setback: str, *, is_asked_for: bool = False) -> AgentState:
    """Ask for a new plan if one is allowed, or else stop. A replan counts now, so one that fails counts too."""
    progress = state["progress"]
    if refusal := refusal_in(state["trace"]):
        return stop("failed", refusal)
    if setup.keeps_to_plan(progress) and not is_asked_for:
        return stop("failed", setback)
    if setup.strategy.replan == "never" or progress.replans >= setup.strategy.max_replans:
        return stop("failed", setback)
    return {"outcome": "replan", "setback": setback, "progress": progress.but(replans=progress.replans + 1)}
