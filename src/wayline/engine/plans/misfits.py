"""Why a plan does not fit a task although a model chose it. These checks can only say no."""

import ast
import re
from collections.abc import Mapping
from typing import Any

from wayline.engine.plans.generalizing.literals import Hole, Outline
from wayline.engine.plans.inputs import input_problems, typed
from wayline.state.library import annotations, own_words
from wayline.state.plan import Plan
from wayline.state.programs.names import loaded_names
from wayline.state.programs.text import read_program
from wayline.state.references import TASK, references, text_between
from wayline.state.values import as_text, leaves
from wayline.state.wording import mentions, numbers, salient, words

_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ][\d:.+Z-]+)?")


def misfit(plan: Plan, task: str, inputs: Mapping[str, Any], said: str) -> str:
    """Why the plan could run with another task's values. `said` is all that the inputs may have been read from."""
    if problems := input_problems(plan, inputs):
        return f"The task gives no inputs for the plan: {'; '.join(problems)}."
    read = {name: value for name, value in typed(plan, inputs).items() if value != plan.defaults.get(name)}
    unsaid = [name for name, value in read.items() if not _is_in(said, value)]
    if invented := [name for name in unsaid if not _may_be_worked_out(plan, name, read[name])]:
        return f"The task does not hold the value that was read for {', '.join(invented)}."
    if lost := _built_in(plan) - words(task):
        return f"The plan was made for {', '.join(sorted(lost))}, which this task does not mention."
    is_reworded = unsaid or "…" in (plan.task or "")  # some of the task's words have gone into other values
    extra = set() if is_reworded or _reads_task(plan) else _without_a_place(plan, task, typed(plan, inputs))
    return f"The plan has no place for {', '.join(sorted(extra))}." if extra else ""


def _is_in(text: str, value: Any) -> bool:
    return all(isinstance(leaf, bool) or mentions(text, leaf) for leaf in leaves(value))


def _may_be_worked_out(plan: Plan, name: str, value: Any) -> bool:
    """A date, one of a few choices, or an input for which the plan's wording has only `…`."""
    if "Literal[" in annotations(plan)[name] or (isinstance(value, str) and _ISO_DATE.fullmatch(value)):
        return True
    return "…" in (plan.task or "") and name not in references(plan.task, plan.inputs)


def _ids(plan: Plan) -> set[str]:
    return {TASK, *plan.inputs, *(step.id for step in plan.steps)}


def _reads_task(plan: Plan) -> bool:
    if plan.program is not None:
        return TASK in loaded_names(read_program(plan.program).body)
    return any(TASK in references([step.prompt, step.goal], _ids(plan)) for step in plan.steps)


def _built_in(plan: Plan) -> set[str]:
    """The words of its wording that stand for values which it cannot change."""
    ids = _ids(plan)
    wording = " ".join(text_between(plan.task or "", ids))
    constants = " ".join(part for step in plan.steps for part in text_between(list(step.args.values()), ids))
    has_constants = bool(constants.strip()) or plan.program is not None
    named = salient(wording) if has_constants or not _reads_task(plan) else set()
    held = [hole.value for hole in Outline(plan.program).holes if _decides(hole)] if plan.program else []
    in_program = words(" ".join(value for value in leaves(held) if isinstance(value, str) and mentions(wording, value)))
    return words(wording) & words(constants) | named | in_program


def _decides(hole: Hole) -> bool:
    """Not the words between an f-string's values, which are prose."""
    return not isinstance(hole.around[0], ast.JoinedStr)


def _without_a_place(plan: Plan, task: str, inputs: Mapping[str, Any]) -> set[str]:
    """The task's names and numbers that went into no input. Without a wording to go by, only its numbers."""
    values = list(leaves(dict(inputs)))
    known = f"{own_words(plan)} {' '.join(map(as_text, values))}"
    if plan.task is None:
        return {task[start:end] for start, end, number in numbers(task) if not mentions(known, number)}
    return {word for word in salient(task) - words(known) if not any(mentions(word, value) for value in values)}
