"""Decide whether a saved plan fits the task at hand, and write its inputs in.

What a task means is for the choosing model to judge. The checks here look only at values, and can only say no.
"""

import ast
import re
from collections.abc import Container, Mapping, Sequence
from functools import partial
from typing import Any

from langchain_core.messages import HumanMessage, convert_to_messages

from wayline.engine.model.briefing import briefed, briefing, paragraphs
from wayline.engine.model.chain import ask_json, closed_object
from wayline.engine.model.dialects.base import Choice, ChoiceRequest
from wayline.engine.model.dialects.protocols import dialect_for
from wayline.engine.model.exchange import Request, arrange, text_of
from wayline.engine.model.setup import Setup
from wayline.engine.plans.checks import may_write, tools_in
from wayline.engine.plans.generalizing import GAP
from wayline.engine.plans.generalizing.literals import Outline
from wayline.engine.programs.language import reply_schema
from wayline.engine.run.scope import Scope
from wayline.state.errors import AuthorError, ReplyError
from wayline.state.library import annotations, own_words, parameters
from wayline.state.literals import find_object, parse_expression
from wayline.state.media import from_bytes
from wayline.state.plan import Plan, refuse
from wayline.state.programs.text import loaded_names, read_program
from wayline.state.references import TASK, fill_in, references, text_between
from wayline.state.schema import AgentState
from wayline.state.tables import is_frame, is_reference
from wayline.state.trace import Started
from wayline.state.values import as_text, leaves, plain
from wayline.state.wording import NUMBER, as_number, mentions, numbers, salient, words

_SCHEMAS = {"text": {"type": "string"}, "number": {"type": "number"}, "any": {}}
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ][\d:.+Z-]+)?")


async def fitted(setup: Setup, fixed: Plan, state: AgentState, scope: Scope) -> Plan | str:
    """Return the agent's one fixed plan with its inputs written in, or why it does not fit."""
    task = state["goal"]
    given = given_inputs(state)
    if given is not None or (not fixed.inputs and fixed.task is None):
        return await with_inputs(fixed, given or {}, task, scope)
    writes, in_wording = may_write(fixed, setup.tools), matched(fixed, task)
    if in_wording is not None and not writes and not input_problems(fixed, in_wording):
        return bound(fixed, in_wording, task)
    try:
        if writes:
            choice = await chosen(setup, [fixed], state, scope, is_fixed=True)
        else:
            choice = await _read_inputs(setup, fixed, task, scope)
    except ReplyError as error:
        return f"The plan's inputs could not be read from the task. {error}"
    if choice is None:
        return "The task is not of the kind that the plan was made for."
    if fixed.task and in_wording is None:  # it may be another question: the solver can say that the results fall short
        fixed = fixed.model_copy(update={"answer": None})
    ready = if_it_fits(setup, fixed, choice[1], state)
    if isinstance(ready, Plan) and ready.check_answer and in_wording is None and not writes:
        return ready.model_copy(update={"task": fixed.task})  # so that `own_answer` leaves it to the solver
    return ready


async def chosen(
    setup: Setup, plans: Sequence[Plan], state: AgentState, scope: Scope, *, is_fixed: bool = False
) -> Choice:
    asked = ChoiceRequest(state, plans, partial(tools_in, tools=setup.tools), is_fixed)
    return await dialect_for(setup, asked.model_role).choose(scope, asked)


def if_it_fits(setup: Setup, plan: Plan, inputs: dict[str, Any], state: AgentState) -> Plan | str:
    """Return a plan that a model chose with the inputs that it read written in, or why those cannot be trusted."""
    if problems := input_problems(plan, inputs):
        return f"The task gives no inputs for the plan: {'; '.join(problems)}."
    task, values = state["goal"], typed(plan, inputs)
    said = paragraphs(setup.instructions, *map(text_of, briefed(state, briefing(state))))
    read = {name: value for name, value in values.items() if value != plan.defaults.get(name)}
    unsaid = [name for name in read if not all(type(v) is bool or mentions(said, v) for v in leaves(read[name]))]
    if invented := [name for name in unsaid if not _may_be_worked_out(plan, name, read[name])]:
        return f"The task does not hold the value that was read for {', '.join(invented)}."
    if lost := _built_in(plan) - words(task):
        return f"The plan was made for {', '.join(sorted(lost))}, which this task does not mention."
    is_reworded = unsaid or GAP in (plan.task or "")  # some of the task's words have gone into other values
    if not (is_reworded or _reads_task(plan)) and (extra := _without_a_place(plan, task, list(leaves(values)))):
        return f"The plan has no place for {', '.join(sorted(extra))}."
    return bound(plan, values, task)


def _may_be_worked_out(plan: Plan, name: str, value: Any) -> bool:
    """Whether an input is a date, one of a few choices, or one for which the plan's wording has only `…`."""
    if "Literal[" in annotations(plan)[name] or (isinstance(value, str) and _ISO_DATE.fullmatch(value)):
        return True
    return GAP in (plan.task or "") and name not in references(plan.task, plan.inputs)


def _reads_task(plan: Plan) -> bool:
    if plan.program is not None:
        return TASK in loaded_names(read_program(plan.program).body)
    return TASK in references([[step.prompt, step.goal] for step in plan.steps], [TASK])


def _built_in(plan: Plan) -> set[str]:
    """Return the words of a plan's wording that stand for values which the plan cannot change."""
    ids = {TASK, *plan.inputs, *(step.id for step in plan.steps)}
    wording = " ".join(text_between(plan.task or "", ids))
    constants = " ".join(part for step in plan.steps for part in text_between(list(step.args.values()), ids))
    named = salient(wording) if constants.strip() or plan.program or not _reads_task(plan) else set()
    holes = Outline(plan.program).holes if plan.program else []
    held = leaves([hole.value for hole in holes if not isinstance(hole.around[0], ast.JoinedStr)])  # those are prose
    in_program = words(" ".join(value for value in held if isinstance(value, str) and mentions(wording, value)))
    return words(wording) & words(constants) | named | in_program


def _without_a_place(plan: Plan, task: str, values: list[Any]) -> set[str]:
    """Return the task's names and numbers that went into no input. Without a wording to go by, only its numbers."""
    known = f"{own_words(plan)} {' '.join(map(as_text, values))}"
    if plan.task is None:
        return {task[start:end] for start, end, number in numbers(task) if not mentions(known, number)}
    return {word for word in salient(task) - words(known) if not any(mentions(word, value) for value in values)}


def given_inputs(state: AgentState) -> dict[str, Any] | None:
    return next((record.inputs for record in state["trace"] if isinstance(record, Started)), None)


async def with_inputs(plan: Plan, given: Mapping[str, Any], task: str, scope: Scope) -> Plan:
    """Return the plan with a caller's inputs written in. A path such as `#sales[0]` reads its table by name."""
    return bound(plan, typed(plan, given) | await scope.run.journal.tables.named_in(given), task)


def with_given_inputs(plan: Plan, state: AgentState) -> Plan:
    """Return a program that a person has edited, with the caller's inputs and its own defaults written in."""
    given = {name: value for name, value in (given_inputs(state) or {}).items() if name in plan.inputs}
    refuse([f"{problem}. Give it a default." for problem in input_problems(plan, given)])
    return bound(plan, typed(plan, given), state["goal"])


async def _read_inputs(setup: Setup, fixed: Plan, task: str, scope: Scope) -> Choice:
    """Have a model read the inputs of a plan that only reads. A wrong fit then costs only some lookups."""
    if not fixed.inputs:
        return fixed, {}
    fields = {name: _SCHEMAS[kind] for name, kind in fixed.inputs.items()}
    about = [f"Pattern: {fixed.task}" if fixed.task else "", fixed.description, f"Inputs: {', '.join(fields)}"]
    messages = arrange([setup.prompts.read_inputs, "\n".join(filter(None, about))], [HumanMessage(task)])
    schema = closed_object(**{name: {"anyOf": [kind, {"type": "null"}]} for name, kind in fields.items()})
    read = await ask_json(
        scope,
        Request(setup.model_for("planner"), "inputs", messages),
        schema,
        lambda reply: find_object(reply.text),
    )
    is_other_task = all(value is None for value in read.values()) and not fixed.inputs.keys() <= fixed.defaults.keys()
    return None if is_other_task else (fixed, {name: read.get(name) for name in fields})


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
    kept = plan.model_dump(include={"program", "name", "check_answer", "approve"})
    return Plan(steps=steps, answer=fill_in(plan.answer, given, ids, False), **kept)


def unnamed(plan: Plan) -> Plan:
    """Drop the plan's name. In a run only a saved plan has one, though a model or a reviewer may write a `def`."""
    return plan.model_copy(update={"name": None})


def input_problems(plan: Plan, given: Mapping[str, Any]) -> list[str]:
    """Return what is wrong with the inputs that a caller gave."""
    needed = [name for name in plan.inputs if name not in plan.defaults]
    found = [f"{name!r} is missing" for name in needed if given.get(name) in (None, "")]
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
        schema = reply_schema(parse_expression(annotation.replace("typing.", "")))
    except (ValueError, SyntaxError):
        return True
    from wayline.engine.tools.validation import Validator

    return is_reference(value) or not Validator(schema).errors(value)


def typed(plan: Plan, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return every input: as it was given, in its own type, or else its default."""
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
    inputs, whole = given.get("inputs"), {}
    if isinstance(inputs, Mapping):  # the run sets these aside, once it has a place to store them
        whole = {name: value for name, value in inputs.items() if is_frame(value) or isinstance(value, bytes)}
        inputs = {**inputs, **{name: _in_brief(value) for name, value in whole.items()}}
    if (inputs := plain(inputs)) is not None and plans:
        plan = plan_taking(inputs, plans)
        task = task or (None if messages else fill_in(plan.task, inputs, (), False) or as_text(inputs))
        inputs |= whole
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
