"""Ask a small model for a program, under a grammar."""

import re
from collections.abc import Sequence
from dataclasses import replace

from wayline.engine.model.briefing import briefed, briefing, paragraphs
from wayline.engine.model.dialects.asking import PlanRequest
from wayline.engine.model.prompts import Examples, as_turns
from wayline.engine.model.request import Offer, Request
from wayline.engine.model.setup import Setup
from wayline.engine.tools.toolbox import Toolbox
from wayline.models.grammar import gbnf, traits, words
from wayline.models.grammar.actions import Actions
from wayline.models.grammar.examples import ACTIONS, FOLLOW_UPS, LISTS, LOOKUPS, SEARCHES
from wayline.models.grammar.givens import turned_down
from wayline.models.grammar.permits import permits
from wayline.models.grammar.questions import Questions
from wayline.models.grammar.shapes import shape_of
from wayline.models.grammar.values import Values
from wayline.state.plan import Plan
from wayline.state.trace import Observation
from wayline.state.values import as_text, call_text, clip
from wayline.state.wording import numbers

_OWN_NAMES = {"item", "answer", "result", "abs", "float", "len", "max", "min", "str", "sum"}


def can_plan(tools: Toolbox) -> bool:
    return traits.can_write(tools) and all(traits.is_name(name) and name not in _OWN_NAMES for name in tools)


def plan_grammar(
    tools: Toolbox,
    kinds: tuple[str, ...],
    task: str,
    calls: Sequence[Observation] = (),
    *,
    context: str = "",
    must_test: bool = False,
) -> str:
    """Values may also come from the `context`. A replan starts over, knowing what the `calls` gave and turned down."""
    tools = _without_calculators(tools)
    values, allowed = Values(tools, f"{context} {task}".strip(), calls), permits(tools, task)
    can_act = any(map(traits.acts, tools.values()))
    verbs = ["llm"] if "llm" in kinds and "llm" not in tools else []
    if "agent" in kinds and "react" not in tools and not can_act:  # a goal of its own could ask for any write
        verbs.append("react")
    root = Questions(values, allowed.lookups, verbs).rule()
    if can_act:
        goals = gbnf.any_of(tool.name for tool in allowed.lookups)
        question = goals and f'{goals} "\\n" {root}'
        root = f'"# Goal: " {gbnf.either(question, Actions(values, allowed, must_test).rule())}'
    return gbnf.written({"root": root, **values.rules})


def plan_request(setup: Setup, asked: PlanRequest, calls: list[Observation], *, must_test: bool = False) -> Request:
    state, tools = asked.state, _without_calculators(setup.tools)
    task, setback = briefing(state), _setback(asked, calls, setup.tools)
    before = task.removesuffix(f"Task: {state['goal']}")
    context = " ".join([setup.instructions or "", "" if calls else setback, before])

    def grammar(offered: Toolbox) -> str:
        return plan_grammar(offered, setup.strategy.steps, state["goal"], calls, context=context, must_test=must_test)

    def refit(request: Request, offered: Toolbox) -> Request:
        has_grammar = "grammar" in request.options and can_plan(offered)
        return replace(request, options={"grammar": grammar(offered)} if has_grammar else {})

    text = paragraphs(setback, asked.writes, task)
    messages = [*as_turns(None, _examples(tools, setup.strategy.steps)), *briefed(state, text)]
    offer = Offer(tools, lambda offered: traits.listing(_without_calculators(offered), calls), refit)
    return setup.request(
        "planner",
        setup.prompts.line_planner,
        messages,
        options={"grammar": grammar(tools)},
        watcher=asked.watcher,
        offer=offer,
    )


def leaves_out_a_test(program: str, task: str) -> bool:
    """Whether a task about many things has a number that the program, which tests nothing, has no use for."""
    form = program.partition("\n")[0].rpartition(", ")[2]
    is_about_many = form == "for all" or (form == "once" and bool(words.EVERY.search(task)))
    used = {number for _, _, number in numbers(re.sub("[\"']", " ", program))}
    return is_about_many and any(number not in used for _, _, number in numbers(task))


def was_asked_to_act(plan: Plan | None) -> bool:
    """Whether the model wrote this plan in one of the forms for actions, or for nothing to do."""
    program = plan.program if plan and plan.program else ""
    return program.startswith("# Goal: ") and "\n# Given: " not in program


def _without_calculators(tools: Toolbox) -> Toolbox:
    """The model writes arithmetic as Python does."""
    return Toolbox({name: tool for name, tool in tools.items() if not traits.computes(tool)})


def _setback(asked: PlanRequest, calls: list[Observation], tools: Toolbox) -> str:
    """Errors lead a small model astray. It is shown none that the grammar rules out, such as a wrong name or field."""
    failed = [call for call in calls if call.status != "done" and not turned_down(call, tools)]
    if failed:
        lines = (f"{call_text(c.tool, c.args)} -> {c.status.upper()}: {clip(as_text(c.value), 300)}" for c in failed)
        return "\n".join(["Results:", *dict.fromkeys(lines)])
    if calls and any(result.status == "failed" for result in asked.results.values()):
        return ""
    return clip(asked.state.get("setback", ""), 400)


def _examples(tools: Toolbox, kinds: tuple[str, ...]) -> Examples:
    """Only those that suit the tools, since each is read on a slow machine."""
    if any(map(traits.acts, tools.values())):
        return ACTIONS
    searches = [tool for tool in tools.values() if traits.searches(tool)]
    finds_passages = any(map(traits.finds_passages, searches))
    reads_results = "llm" in kinds and not all(map(traits.finds_passages, searches))
    wanted = [
        (LOOKUPS, len(searches) < len(tools) or not (reads_results or finds_passages)),
        (LISTS, any(shape_of(tool).kind == "list" for tool in tools.values() if tool not in searches)),
        (SEARCHES, reads_results),
        (FOLLOW_UPS, finds_passages),
    ]
    return [example for some, suits in wanted if suits for example in some]
