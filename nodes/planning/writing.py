"""Ask a model for a plan, and read it."""

from dataclasses import replace
from functools import partial

from wayline.nodes.conversation import briefed, briefing
from wayline.nodes.dialects.grammar import lines, traits
from wayline.nodes.dialects.grammar.examples import LINE_FOLLOW_UPS, LINE_PLANS, LINE_SEARCHES
from wayline.nodes.dialects.grammar.givens import turned_down
from wayline.nodes.dialects.grammar.plans import plan_grammar
from wayline.nodes.model.call import Request
from wayline.nodes.model.evidence import observed, report
from wayline.nodes.model.examples import GOAL_PLANS, TOOL_PLANS, as_turns
from wayline.nodes.model.prompts import Examples
from wayline.nodes.model.reply import CUT_OFF, Reply
from wayline.nodes.model.structured import ask_in_grammar, ask_json
from wayline.nodes.planning.checks import checked, merged, needless_fields, plan_schema, specialists
from wayline.nodes.planning.head_start import HeadStart
from wayline.nodes.runtime.scope import Scope
from wayline.nodes.setup import Setup
from wayline.nodes.tools.tool import Tool
from wayline.nodes.tools.toolbox import Toolbox
from wayline.state.errors import PlanError, ReplyError
from wayline.state.plan import Plan, refuse
from wayline.state.plan_text import read_plan
from wayline.state.references import references
from wayline.state.schema import AgentState
from wayline.state.trace import Observation, Planned, Repair, StepResult
from wayline.state.values import clip


async def write_plan(setup: Setup, state: AgentState, scope: Scope, results: dict[str, StepResult]) -> Plan:
    """A checked plan that begins with the steps that are done."""
    finished = {id: result for id, result in results.items() if result.status == "done"}
    head_start, read = HeadStart(setup, scope), partial(_read, setup, scope, finished)
    written = planned = None
    hear = head_start.hear if head_start.tools and not finished else None
    try:
        if setup.writes_lines:
            written = await ask_in_grammar(scope, replace(_for_lines(setup, state, scope, finished), hear=hear), read)
        if written is None:
            written = await ask_json(
                scope, replace(_for_json(setup, state, results), hear=hear), plan_schema(setup), read
            )
        planned = scope.log(Planned(plan=written, reason=state.get("setback", "")))
        return written
    finally:
        await head_start.hand_over(planned)


def _for_lines(setup: Setup, state: AgentState, scope: Scope, finished: dict[str, StepResult]) -> Request:
    task, tools, results = briefing(state), setup.tools, state.get("results", {})
    calls, has_failed = observed(state, scope.run.path), len(finished) < len(results)
    if has_failed:
        known = [report(_unexplained(results, calls, tools), tools, 300)]
    else:
        known = [report(finished, tools, 300), clip(state.get("setback", ""), 400)]
    text = "\n\n".join(filter(None, [traits.listing(tools, calls), *known, task]))
    wording = " ".join([setup.instructions or "", *known * (not has_failed), task.replace("Task: ", "")])
    grammar = plan_grammar(tools, setup.strategy.steps, wording, list(results.values()) if has_failed else (), calls)
    messages = [*as_turns(None, _line_examples(setup)), *briefed(state, text)]
    return setup.request("planner", setup.prompts.line_planner, messages, options={"grammar": grammar})


def _unexplained(results: dict[str, StepResult], calls: list[Observation], tools: Toolbox) -> dict[str, StepResult]:
    """Errors lead a small model astray. It is shown none that the grammar rules out: a wrong name, field or sum."""
    broken = {call.tool for call in calls if call.status == "failed" and not turned_down(call, tools)}
    broken -= {name for name, tool in tools.items() if traits.computes(tool)}
    return {
        id: result
        for id, result in results.items()
        if result.status == "rejected" or (result.status == "failed" and result.step.tool in {*broken, None})
    }


def _line_examples(setup: Setup) -> Examples:
    def suited(tool: Tool) -> Examples:
        if traits.finds_passages(tool):
            return LINE_FOLLOW_UPS
        return LINE_SEARCHES if traits.searches(tool) and "llm" in setup.strategy.steps else LINE_PLANS

    wanted = [suited(tool) for tool in setup.tools.values()]
    return [example for some in (LINE_PLANS, LINE_SEARCHES, LINE_FOLLOW_UPS) if some in wanted for example in some]


def _for_json(setup: Setup, state: AgentState, results: dict[str, StepResult]) -> Request:
    examples = as_turns(setup.prompts.plan_examples, TOOL_PLANS if "tool" in setup.strategy.steps else GOAL_PLANS)
    return setup.request("planner", _rules(setup), [*examples, *briefed(state, _situation(setup, state, results))])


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


def _read(setup: Setup, scope: Scope, finished: dict[str, StepResult], reply: Reply) -> Plan:
    kinds = setup.strategy.steps
    if reply.cut_off:
        raise ReplyError(CUT_OFF)
    try:
        is_lines = reply.text.startswith(lines.OPENING) and setup.writes_lines
        written = Plan.from_data((lines.read_lines if is_lines else read_plan)(reply.text))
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
