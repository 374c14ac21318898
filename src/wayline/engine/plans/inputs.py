"""What an agent is invoked with, and a plan's inputs: checking them, reading them from a task and writing them in."""

import ast
import re
from collections.abc import Container, Mapping, Sequence
from typing import Any

from langchain_core.messages import convert_to_messages

from wayline.engine.programs.language import reply_schema
from wayline.state.errors import AuthorError
from wayline.state.library import annotations, parameters
from wayline.state.plain_data import plain
from wayline.state.plan import Plan
from wayline.state.references import TASK, fill_in, references, text_between
from wayline.state.values import as_text
from wayline.state.wording import NUMBER, as_number


def bound(plan: Plan, inputs: Mapping[str, Any], task: str) -> Plan:
    """Return an ordinary plan, with the inputs written in as values."""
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
    kept = plan.model_dump(include={"program", "name", "check_answer"})
    return Plan(steps=steps, answer=fill_in(plan.answer, given, ids, False), **kept)


def unnamed(plan: Plan) -> Plan:
    """Drop the plan's name. In a run only a saved plan has one, though a model or a reviewer may write a `def`."""
    return plan.model_copy(update={"name": None})


def input_problems(plan: Plan, given: Mapping[str, Any]) -> list[str]:
    """Return what is wrong with the inputs that a caller gave."""
    found = [f"{name!r} is missing" for name in plan.inputs if _is_missing(plan, name, given)]
    found += [f"there is no input {name!r}" for name in given if name not in plan.inputs]
    numbers = [name for name, kind in plan.inputs.items() if kind == "number" and given.get(name) not in (None, "")]
    found += [f"{name!r} must be a number" for name in numbers if as_number(given[name]) is None]
    if found or plan.program is None:
        return found
    values, types = typed(plan, given), annotations(plan)
    wrong = [name for name in given if given[name] is not None and not _is_of_type(values[name], types[name])]
    return [f"{name!r} must be of the type {types[name]}" for name in wrong]


def _is_of_type(value: Any, annotation: str) -> bool:
    """Return whether a value fits an annotation. A type that JSON has no schema for takes anything."""
    try:
        schema = reply_schema(ast.parse(annotation.replace("typing.", ""), mode="eval").body)
    except (ValueError, SyntaxError):
        return True
    from wayline.engine.tools.validation import Validator

    return not Validator(schema).errors(value)


def _is_missing(plan: Plan, name: str, given: Mapping[str, Any]) -> bool:
    return given.get(name) in (None, "") and name not in plan.defaults


def typed(plan: Plan, given: Mapping[str, Any]) -> dict[str, Any]:
    """Every input: as it was given, or else its default."""
    return plan.defaults | {
        name: _as_taken(plan, name, given[name]) for name in plan.inputs if given.get(name) is not None
    }


def _as_taken(plan: Plan, name: str, value: Any) -> Any:
    if plan.inputs[name] == "number":
        number = as_number(value)
        return int(number) if annotations(plan)[name] == "int" and number is not None and number % 1 == 0 else number
    is_text = plan.inputs[name] == "text" and plan.program is not None
    return as_text(value) if is_text and type(value) in (int, float) else value


def matched(plan: Plan, task: str) -> dict[str, Any] | None:
    """Return the inputs, if the task is the plan's own wording with other values. That needs no model."""
    if plan.task is None or len(task) > len(plan.task) + 200 * len(plan.inputs):
        return None
    names, between = list(references(plan.task, plan.inputs)), text_between(plan.task, plan.inputs)
    if set(names) != set(plan.inputs) or len(names) > 8 or "any" in plan.inputs.values():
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
    """Whether the text is one word or a name such as `New York`. Of any other text, only a model can tell.

    `Oslo and Lima` asks for something that the plan does not do. Chinese has no spaces to show where a value ends.
    """
    parts = text.split()
    is_name = len(parts) == 1 or not any(part[0].islower() for part in parts)
    return is_name and not any(re.search(r"[,;?&\u3000-\u9fff\uff00-\uffef]", part) for part in parts)


NO_TASK = (
    'The task is empty. Invoke the agent with {"task": "..."}, or with {"messages": [...]} that hold a user message.'
)


def checked_input(given: Any, plans: Sequence[Plan], added: Container[str] = ()) -> dict[str, Any]:
    given = {"task": given} if isinstance(given, str) else given
    given = given if isinstance(given, Mapping) else getattr(given, "__dict__", {})
    task, messages = given.get("task"), given.get("messages") or []
    if task is not None and not isinstance(task, str):
        raise AuthorError(f"The task must be text, not {type(task).__name__}.")
    if (inputs := plain(given.get("inputs"))) is not None and plans:
        plan = plan_taking(inputs, plans)
        task = task or (None if messages else fill_in(plan.task, inputs, (), False) or as_text(inputs))
    messages = convert_to_messages(messages if isinstance(messages, list) else [messages])
    asked = next((message.content for message in reversed(messages) if message.type == "human"), "")
    if not (task or "").strip() and not (asked.strip() if isinstance(asked, str) else asked):
        raise AuthorError(NO_TASK)
    others = {key: value for key, value in given.items() if key in added}
    return {**others, "task": task, "messages": messages, **({"inputs": inputs} if plans else {})}


def plan_taking(inputs: Any, plans: Sequence[Plan]) -> Plan:
    """Return the one plan that a caller's inputs fit. They choose it with no model call, so they must fit one only."""
    problems = [input_problems(plan, inputs) if isinstance(inputs, dict) else ["they must be a dict"] for plan in plans]
    fitting = [plan for plan, found in zip(plans, problems, strict=True) if not found]
    if len(fitting) == 1:
        return fitting[0]
    if len(plans) == 1:
        raise AuthorError(
            f"The inputs do not fit the plan, which takes {list(plans[0].inputs)}: {'; '.join(problems[0])}."
        )
    listed = "; ".join(f"{plan.name}({parameters(plan)})" for plan in (fitting or plans)[:10])
    raise AuthorError(
        f"The inputs fit {'more than one' if fitting else 'none'} of the saved plans: {listed}. "
        "Give the task alone, or build an agent with plan= for the one that is meant."
    )
