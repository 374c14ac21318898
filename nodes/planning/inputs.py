"""A plan's inputs: reading them from a task, and making sure that the task is one that the plan was made for."""

import re
from collections.abc import Mapping
from typing import Any

from wayline.state.plan import Plan
from wayline.state.references import TASK, fill_in, references, text_between
from wayline.state.values import as_text
from wayline.state.wording import NUMBER, as_number, mentions, salient, words

_LIST_MARKS = re.compile(r"\b(?:and|or|but|not|than)\b|[,;?，、；？和或与]", re.I)


def bound(plan: Plan, inputs: Mapping[str, Any], task: str) -> Plan:
    """An ordinary plan, with the inputs written in as values."""
    given, ids = {TASK: task, **inputs}, {step.id for step in plan.steps}
    steps = [
        step.model_copy(
            update={
                field: fill_in(getattr(step, field), given, ids, field == "args")
                for field in ("args", "prompt", "goal")
            }
        )
        for step in plan.steps
    ]
    return Plan(steps=steps, answer=fill_in(plan.answer, given, ids, False), program=plan.program)


def checked_inputs(plan: Plan, given: Mapping[str, Any]) -> list[str]:
    """What is wrong with the inputs that a caller gave."""
    found = [f"{name!r} is missing" for name in plan.inputs if _is_missing(plan, name, given)]
    found += [f"there is no input {name!r}" for name in given if name not in plan.inputs]
    numbers = [name for name, kind in plan.inputs.items() if kind == "number" and given.get(name) not in (None, "")]
    return found + [f"{name!r} must be a number" for name in numbers if as_number(given[name]) is None]


def _is_missing(plan: Plan, name: str, given: Mapping[str, Any]) -> bool:
    return given.get(name) in (None, "") and name not in plan.defaults


def typed(plan: Plan, given: Mapping[str, Any]) -> dict[str, Any]:
    """Every input: as it was given, or else its default."""
    found = {name: given[name] for name in plan.inputs if given.get(name) is not None}
    return plan.defaults | {
        name: as_number(value) if plan.inputs[name] == "number" else value for name, value in found.items()
    }


def matched(plan: Plan, task: str) -> dict[str, Any] | None:
    """The inputs, if the task is the plan's own wording with other values. That needs no model."""
    if plan.task is None or len(task) > len(plan.task) + 200 * len(plan.inputs):
        return None
    names, between = list(references(plan.task, plan.inputs)), text_between(plan.task, plan.inputs)
    if set(names) != set(plan.inputs) or len(names) > 8:
        return None
    pattern = re.escape(between[0])
    for number, (name, text) in enumerate(zip(names, between[1:], strict=True)):
        alike = number and plan.inputs[name] == plan.inputs[names[number - 1]]
        if alike and not between[number].strip():
            return None  # nothing shows where one value ends and the next begins
        slot = NUMBER if plan.inputs[name] == "number" else r"\S+(?: \S+){0,3}?"
        pattern += (f"(?P={name})" if name in names[:number] else f"(?P<{name}>{slot})") + re.escape(text)
    found = re.fullmatch(pattern, task, re.I)
    if found is None or any(
        plan.inputs[name] == "text" and not _is_one_value(value) for name, value in found.groupdict().items()
    ):
        return None
    return typed(plan, found.groupdict())


def _is_one_value(text: str) -> bool:
    """`New York` is, but `Oslo and Lima` or `Oslo in winter` asks for something that the plan does not do."""
    return not _LIST_MARKS.search(text) and len({word[0].isupper() for word in text.split() if word[0].isalpha()}) < 2


def _is_in(task: str, value: Any) -> bool:
    if isinstance(value, list | dict):
        return all(_is_in(task, item) for item in (value.values() if isinstance(value, dict) else value))
    return isinstance(value, bool) or mentions(task, value)


def misfit(plan: Plan, task: str, inputs: Mapping[str, Any]) -> str:
    """Why the plan, with the inputs that a model read, could answer with another task's values."""
    if problems := checked_inputs(plan, inputs):
        return f"The task gives no inputs for the plan: {'; '.join(problems)}."
    read = {name: value for name, value in typed(plan, inputs).items() if value != plan.defaults.get(name)}
    if invented := [name for name, value in read.items() if not _is_in(task, value)]:
        return f"The task does not hold the value that was read for {', '.join(invented)}."
    if plan.task is None:
        return ""
    ids = {TASK, *plan.inputs, *(step.id for step in plan.steps)}
    wording = " ".join(text_between(plan.task, ids))
    constants = " ".join(part for step in plan.steps for part in text_between(list(step.args.values()), ids))
    built_in = words(wording) & words(constants)
    reads_task = any(TASK in references([step.prompt, step.goal], ids) for step in plan.steps)
    if constants.strip() or not reads_task:
        built_in |= salient(wording)
    if lost := built_in - words(task):
        return f"The plan was made for {', '.join(sorted(lost))}, which this task does not mention."
    extra = set() if reads_task else salient(task) - words(f"{wording} {' '.join(map(as_text, inputs.values()))}")
    extra = {word for word in extra if not any(mentions(word, value) for value in typed(plan, inputs).values())}
    return f"The plan has no place for {', '.join(sorted(extra))}." if extra else ""
