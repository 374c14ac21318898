"""Saved plans as a model is shown them, and as functions for other programs."""

import ast
import copy
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from wayline.state.literals import parse_module
from wayline.state.plan import Plan
from wayline.state.programs.steps import ANNOTATIONS, function_def, parameter_list
from wayline.state.programs.text import bound_names, is_for_editors, read_program
from wayline.state.values import clip
from wayline.state.wording import Index, keywords, words

MOST_SHOWN = 8
"""Of more plans than this, a model is shown those that a search for the task finds."""


@dataclass(frozen=True)
class Library:
    plans: tuple[Plan, ...] = ()
    """Checked against the agent's tools, each with a name of its own."""
    learns: bool = False
    checked: dict[str, Plan | None] = field(default_factory=dict, compare=False, repr=False)
    """Learned plans by their digest, so that each is compiled once. None for one that is set aside."""


def annotations(plan: Plan) -> dict[str, str]:
    """Return each input's type as Python writes it, or empty."""
    written = read_program(plan.program).annotations if plan.program else {}
    return {name: written.get(name) or ANNOTATIONS[kind] for name, kind in plan.inputs.items()}


def parameters(plan: Plan) -> str:
    return parameter_list(annotations(plan), plan.defaults)


def summary(plan: Plan, name: str | None = None) -> str:
    """Return one line with a plan's name, inputs and description."""
    about = clip(" ".join((plan.description or "").split()), 800)
    if plan.task and not words(plan.task) <= words(f"{about} {' '.join(plan.inputs)}"):
        about = f"{about} For tasks like: {plan.task}".strip()
    called = dict.fromkeys(step.tool for step in plan.steps if step.tool)
    about = about or f"It calls {', '.join(called or plan.tools) or 'tools'}."
    return f"{name or plan.name or 'plan'}({parameters(plan)}): {about}"


def own_words(plan: Plan) -> str:
    """Return all that a plan says of itself, with names split into words."""
    return re.sub(r"[_#]", " ", summary(plan))


def shortlist(plans: Sequence[Plan], task: str) -> list[Plan]:
    """Return the plans to show for a task. They keep the library's order, so that similar tasks send the same list."""
    if len(plans) <= MOST_SHOWN:
        return list(plans)
    found = Index((plan.name or "", own_words(plan)) for plan in plans).search(keywords(task), MOST_SHOWN)
    return [plans[number] for number in sorted(found)]


def as_function(plan: Plan, name: str) -> str:
    """Write a plan as one `def`, with its imports and helpers inside, so that no name clashes with a caller's."""
    plan.surroundings.check()
    program = read_program(plan.to_python())
    body = [copy.deepcopy(statement) for statement in program.body if not is_for_editors(statement)]
    if "answer" in bound_names(body):
        body = [*parse_module("answer = None").body, *body, ast.Return(ast.Name("answer"))]
    return function_def(name, parameter_list(dict.fromkeys(program.inputs, ""), program.defaults), body)
