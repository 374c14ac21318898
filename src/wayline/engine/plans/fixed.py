"""Decide whether a saved plan fits the task at hand, and write its inputs in.

What a task means is for the choosing model to judge. The checks here look only at values, and can only say no.
"""

import ast
import re
from collections.abc import Sequence
from functools import partial
from typing import Any

from langchain_core.messages import HumanMessage

from wayline.engine.model.briefing import briefed, briefing, paragraphs
from wayline.engine.model.chain import ask_json, closed_object
from wayline.engine.model.dialects.base import Choice, ChoiceRequest
from wayline.engine.model.dialects.protocols import dialect_for
from wayline.engine.model.exchange import Request, arrange, text_of
from wayline.engine.model.setup import Setup
from wayline.engine.plans.checks import may_write, tools_in
from wayline.engine.plans.generalizing import GAP
from wayline.engine.plans.generalizing.literals import Outline
from wayline.engine.plans.inputs import bound, input_problems, typed
from wayline.engine.run.scope import Scope
from wayline.state.errors import ReplyError
from wayline.state.library import annotations, own_words
from wayline.state.literals import find_object
from wayline.state.plan import Plan, refuse
from wayline.state.programs.text import loaded_names, read_program
from wayline.state.references import TASK, references, text_between
from wayline.state.schema import AgentState
from wayline.state.trace import Started
from wayline.state.typed import Note
from wayline.state.values import as_text, leaves
from wayline.state.wording import NUMBER, mentions, numbers, salient, words

_SCHEMAS = {"text": {"type": "string"}, "number": {"type": "number"}, "any": {}}
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ][\d:.+Z-]+)?")


async def fitted(setup: Setup, fixed: Plan, state: AgentState, scope: Scope) -> Plan | str:
    """Return the agent's one fixed plan with its inputs written in, or why it does not fit."""
    task = state["goal"]
    if given_inputs(state)[0] is not None or (not fixed.inputs and fixed.task is None):
        return await with_inputs(fixed, state, scope)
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
    inputs = {name: value for name, value in inputs.items() if value is not None}  # it writes null for what is unsaid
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
    return bound(plan, inputs, task)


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


def given_inputs(state: AgentState) -> tuple[dict[str, Any] | None, Note]:
    """Return the inputs that the caller gave, if any, and the note of their types."""
    return next(((each.inputs, each.types) for each in state["trace"] if isinstance(each, Started)), (None, None))


async def with_inputs(plan: Plan, state: AgentState, scope: Scope) -> Plan:
    """Return the plan with a caller's inputs written in. A path such as `#sales[0]` reads its table by name."""
    given, types = given_inputs(state)
    return bound(plan, (given or {}) | await scope.run.journal.tables.named_in(given), state["goal"], types)


def with_given_inputs(plan: Plan, state: AgentState) -> Plan:
    """Return a program that a person has edited, with the caller's inputs and its own defaults written in."""
    given, types = given_inputs(state)
    given = {name: value for name, value in (given or {}).items() if name in plan.inputs}
    refuse([f"{problem}. Give it a default." for problem in input_problems(plan, given, types)])
    return bound(plan, given, state["goal"], types)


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


def unnamed(plan: Plan) -> Plan:
    """Drop the plan's name. In a run only a saved plan has one, though a model or a reviewer may write a `def`."""
    return plan.model_copy(update={"name": None})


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
