"""A plan's inputs: check what a caller or a model gives, give each its type, and write them into the steps."""

import json
from collections.abc import Container, Mapping, Sequence
from typing import Any

from langchain_core.messages import convert_to_messages
from pydantic import PydanticUserError, TypeAdapter, ValidationError

from wayline.engine.calls.typed_arguments import host_value
from wayline.engine.programs.annotations import Annotations, UnknownType
from wayline.state import tables
from wayline.state.errors import AuthorError
from wayline.state.library import annotations, parameters
from wayline.state.media import from_bytes, names_in
from wayline.state.plan import Plan, explain
from wayline.state.programs.text import read_program
from wayline.state.references import TASK, fill_in, filled_note
from wayline.state.schema import INPUT_TYPES
from wayline.state.tables import is_frame
from wayline.state.typed import Note, data_and_note, note_at, note_of
from wayline.state.values import as_text, plain
from wayline.state.wording import as_number


def bound(plan: Plan, inputs: Mapping[str, Any], task: str, types: Note = None) -> Plan:
    """Return an ordinary plan, with the inputs and the defaults written in as values. `types` is the inputs' note."""
    plan.surroundings.check()
    given, ids = {TASK: task, **inputs, **typed(plan, inputs)}, {step.id for step in plan.steps}
    notes = {}
    for name in plan.inputs if plan.program else ():
        note = note_at(types, name) if name in inputs else read_program(plan.program or "").default_notes.get(name)
        given[name], notes[name] = _of_its_type(plan, name, given[name], note)
    steps = []
    for step in plan.steps:
        filled = {key: fill_in(getattr(step, key), given, ids, key == "args") for key in ("args", "prompt", "goal")}
        steps.append(step.model_copy(update={**filled, "types": filled_note(step.args, step.types, notes)}))
    kept = plan.model_dump(include={"program", "name", "check_answer", "approve"})
    return Plan(steps=steps, answer=fill_in(plan.answer, given, ids, False), **kept)


def input_problems(plan: Plan, given: Mapping[str, Any], types: Note = None) -> list[str]:
    """Return what is wrong with the inputs that a caller gave."""
    needed = [name for name in plan.inputs if name not in plan.defaults]
    found = [f"{name!r} is missing" for name in needed if not _is_given(plan, name, given) or given[name] == ""]
    found += [f"there is no input {name!r}" for name in given if name not in plan.inputs]
    numbers = [name for name, kind in plan.inputs.items() if kind == "number" and given.get(name) not in (None, "")]
    found += [f"{name!r} must be a number" for name in numbers if as_number(given[name]) is None]
    if found or plan.program is None:
        return found
    for name, data in typed(plan, given).items():
        try:
            _of_its_type(plan, name, data, note_at(types, name))
        except ValidationError as error:
            found.append(f"{name!r} must be of the type {annotations(plan)[name]} ({explain(error).rstrip('.')})")
    return found


def _is_given(plan: Plan, name: str, given: Mapping[str, Any]) -> bool:
    """Whether an input has a value. None is one if the input's annotation allows it, or is missing."""
    if given.get(name) is not None or name not in given or plan.program is None:
        return given.get(name) is not None
    try:
        return _adapter(plan, name).validate_python(None) is None
    except ValidationError:
        return False


def _adapter(plan: Plan, name: str) -> TypeAdapter[Any]:
    """Return the adapter of an input's annotation. A type that is not known here takes any value."""
    program = read_program(plan.program or "")
    try:
        return TypeAdapter(
            Annotations(program.body, plan.surroundings.types).of_text(program.annotations[name] or "Any")
        )
    except (UnknownType, PydanticUserError):
        return TypeAdapter(Any)


def _of_its_type(plan: Plan, name: str, data: Any, note: Note) -> tuple[Any, Note]:
    """Return a program's input as its annotation has it, as data and its note. Raises `ValidationError`."""
    if data is None or tables.names_in(data) or names_in(str(data)):  # a table or a file stays where it is stored
        return data, note
    adapter = _adapter(plan, name)
    try:
        value = adapter.validate_python(host_value(data, note))
    except ValidationError:
        value = adapter.validate_json(json.dumps(data))
    if plan.inputs[name] == "number" and value == data:  # to Python, an int is a float too
        return data, None
    return data_and_note(value)


def typed(plan: Plan, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return every input: as it was given, as a number or a text if it is one, or else its default."""
    return plan.defaults | {
        name: _as_taken(plan, name, given[name]) for name in plan.inputs if _is_given(plan, name, given)
    }


def _as_taken(plan: Plan, name: str, value: Any) -> Any:
    if plan.inputs[name] == "number":
        number = as_number(value)
        return (
            int(number)
            if annotations(plan)[name].startswith("int") and number is not None and number % 1 == 0
            else number
        )
    is_text = plan.inputs[name] == "text" and plan.program is not None
    return as_text(value) if is_text and type(value) in (int, float) else value


NO_TASK = (
    'The task is empty. Invoke the agent with {"task": "..."}, or with {"messages": [...]} that hold a user message.'
)


def checked_input(given: Any, plans: Sequence[Plan], added: Container[str] = ()) -> dict[str, Any]:
    given = {"task": given} if isinstance(given, str) else given
    given = given if isinstance(given, Mapping) else getattr(given, "__dict__", {})
    task, messages = given.get("task"), given.get("messages") or []
    if task is not None and not isinstance(task, str):
        raise AuthorError(f"The task must be text, not {type(task).__name__}.")
    inputs, whole = given.get("inputs"), {}
    if isinstance(inputs, Mapping):  # the run sets these aside, once it has a place to store them
        whole = {name: value for name, value in inputs.items() if is_frame(value) or isinstance(value, bytes)}
        inputs = {**inputs, **{name: _in_brief(value) for name, value in whole.items()}}
    if (inputs := plain(inputs)) is not None and plans:
        types = note_of(dict(given["inputs"]), inputs) if isinstance(inputs, dict) else None
        plan = plan_taking(inputs, plans, types)
        task = task or (None if messages else fill_in(plan.task, inputs, (), False) or as_text(inputs))
        inputs |= whole | ({INPUT_TYPES: types} if types else {})
    messages = convert_to_messages(messages if isinstance(messages, list) else [messages])
    asked = next((message.content for message in reversed(messages) if message.type == "human"), "")
    if not (task or "").strip() and not (asked.strip() if isinstance(asked, str) else asked):
        raise AuthorError(NO_TASK)
    others = {key: value for key, value in given.items() if key in added}
    return {**others, "task": task, "messages": messages, **({"inputs": inputs} if plans else {})}


def _in_brief(value: Any) -> Any:
    """Return what a task that is made from its inputs says of a file or a table."""
    if isinstance(value, bytes):
        return from_bytes(value, {})
    return value if len(value) <= 100 else [*plain(value.head()), {"rows_not_shown": len(value) - 5}]


def plan_taking(inputs: Any, plans: Sequence[Plan], types: Note) -> Plan:
    """Return the one plan that a caller's inputs fit. They choose it with no model call, so they must fit one only."""
    problems = [
        input_problems(plan, inputs, types) if isinstance(inputs, dict) else ["they must be a dict"] for plan in plans
    ]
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
