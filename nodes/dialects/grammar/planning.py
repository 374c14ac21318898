"""Ask a small model for a plan as lines, under the grammar of `plans.py`."""

from wayline.nodes.dialects.asking import PlanRequest
from wayline.nodes.dialects.grammar import traits
from wayline.nodes.dialects.grammar.examples import LINE_FOLLOW_UPS, LINE_PLANS, LINE_SEARCHES
from wayline.nodes.dialects.grammar.givens import turned_down
from wayline.nodes.dialects.grammar.plans import plan_grammar
from wayline.nodes.model.briefing import briefed, briefing, paragraphs
from wayline.nodes.model.evidence import report
from wayline.nodes.model.prompts import Examples, as_turns
from wayline.nodes.model.request import Request
from wayline.nodes.setup import Setup
from wayline.nodes.tools.tool import Tool
from wayline.nodes.tools.toolbox import Toolbox
from wayline.state.trace import Observation, StepResult
from wayline.state.values import clip


def plan_request(setup: Setup, asked: PlanRequest, calls: list[Observation]) -> Request:
    state, tools = asked.state, setup.tools
    task, results = briefing(state), state.get("results", {})
    finished = {id: result for id, result in asked.results.items() if result.status == "done"}
    if len(finished) < len(results):
        known, usable, ran = [report(_unexplained(results, calls, tools), tools, 300)], [], list(results.values())
    else:
        known = [report(finished, tools, 300), clip(state.get("setback", ""), 400)]
        usable, ran = known, []
    wording = " ".join([setup.instructions or "", *usable, task.replace("Task: ", "")])
    grammar = plan_grammar(tools, setup.strategy.steps, wording, ran, calls)
    text = paragraphs(traits.listing(tools, calls), *known, asked.writes, task)
    messages = [*as_turns(None, _line_examples(setup)), *briefed(state, text)]
    return setup.request(
        "planner", setup.prompts.line_planner, messages, options={"grammar": grammar}, watcher=asked.watcher
    )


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
