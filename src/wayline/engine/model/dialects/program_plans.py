"""Ask for a plan as a Python program: the prompt, and its steps as they are written."""

from typing import Any

from wayline.engine.calls.shortening import is_shortened
from wayline.engine.model.briefing import briefed, briefing, paragraphs
from wayline.engine.model.dialects.asking import PlanRequest
from wayline.engine.model.evidence import printed, report, variables_text
from wayline.engine.model.prompts import Prompts
from wayline.engine.model.request import Offer, Request
from wayline.engine.model.setup import Setup
from wayline.engine.tools.toolbox import Toolbox
from wayline.state.plan import Plan
from wayline.state.programs.names import python_name

_FOR_JSON = ("planner", "planner_llm_step", "planner_agent_step")


def wants_programs(setup: Setup) -> bool:
    """A planner that looks at each result needs single steps, and a user's own prompts for JSON ask for JSON."""
    prompts, strategy = setup.prompts, setup.strategy
    has_own = prompts.plan_examples or any(getattr(prompts, name) != getattr(Prompts, name) for name in _FOR_JSON)
    return "tool" in strategy.steps and "plan" not in strategy.steps and strategy.replan != "always" and not has_own


def request(setup: Setup, asked: PlanRequest) -> Request:
    """What is the same for every task comes first, so that prompt caches hit."""
    verb_lines = [line for verb, line in asked.verbs.items() if line and verb not in setup.tools]
    rules = " ".join([setup.prompts.program, *verb_lines])
    text = paragraphs(briefing(asked.state), *_setback(setup, asked))
    offer = Offer(setup.tools, lambda tools: paragraphs(_listing(tools), asked.saved_plans()))
    return setup.request("planner", rules, briefed(asked.state, text), watcher=asked.watcher, offer=offer)


def _listing(tools: Toolbox) -> str:
    lines = [f"- {python_name(name)}{tool.signature.removeprefix(name)}" for name, tool in tools.items()]
    return "Tools:\n" + ("\n".join(lines) or "none") + tools.note_on_hosted()


def _setback(setup: Setup, asked: PlanRequest) -> list[str]:
    prompts, before = setup.prompts, asked.state.get("plan")
    again = prompts.program_again if asked.has_written else ""
    if not before and not asked.results:
        return [asked.writes, again]
    steps = {
        result.step.sets or id: result
        for id, result in asked.results.items()
        if not result.step.code and result.status != "skipped" and not is_shortened(result.value)
    }
    others = {name: value for name, value in asked.values.items() if name not in steps or steps[name].value != value}
    is_default = prompts.replanner == Prompts.replanner
    return [
        f"The last plan:\n```python\n{_as_shown(before)}```" if before else "",
        report(steps, setup.tools, 2000, ids=True),
        variables_text(others, 2000),
        printed(asked.results),
        asked.writes,
        asked.state.get("setback", ""),
        f"{prompts.program_replanner if is_default else prompts.replanner} {again}".strip(),
    ]


def _as_shown(plan: Plan) -> str:
    """Without its steps' `again`, which Wayline also sets by itself. A planner that copied it would repeat a write."""
    steps = [step.model_copy(update={"again": False}) for step in plan.steps]
    return plan.model_copy(update={"steps": steps}).to_python()


def next_step(text: str, start: int) -> tuple[dict[str, Any], int]:
    """The program up to its last whole line, and where that ends. Raises `ValueError` if no line has been added."""
    end = text.rindex("\n", start) + 1
    _, fence, rest = text[:end].partition("```")
    return {"program": rest.partition("\n")[2].partition("```")[0] if fence else text[:end]}, end
