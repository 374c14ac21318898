"""Decide whether a saved plan fits the task at hand, and write its inputs in."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from langchain_core.messages import HumanMessage

from wayline.engine.model.briefing import briefed, briefing, paragraphs
from wayline.engine.model.dialects import dialect_for
from wayline.engine.model.dialects.asking import Choice, ChoiceRequest
from wayline.engine.model.messages import arrange, text_of
from wayline.engine.model.request import Request
from wayline.engine.model.setup import Setup
from wayline.engine.model.structured import ask_json, closed_object
from wayline.engine.plans.checks import may_write, tools_in
from wayline.engine.plans.doubts import doubt
from wayline.engine.plans.inputs import bound, input_problems, matched, typed
from wayline.engine.plans.misfits import misfit
from wayline.engine.run.scope import Scope
from wayline.state.errors import ReplyError
from wayline.state.literals import find_object
from wayline.state.plan import Plan, refuse
from wayline.state.schema import AgentState
from wayline.state.trace import Started

_SCHEMAS = {"text": {"type": "string"}, "number": {"type": "number"}, "any": {}}


async def fitted(setup: Setup, fixed: Plan, state: AgentState, scope: Scope) -> Plan | str:
    """The agent's one fixed plan with its inputs written in, or why it does not fit."""
    task = state["goal"]
    given = given_inputs(state)
    if given is not None or (not fixed.inputs and fixed.task is None):
        return bound(fixed, typed(fixed, given or {}), task)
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
    return if_it_fits(setup, fixed, choice[1], state)


async def chosen(
    setup: Setup, plans: Sequence[Plan], state: AgentState, scope: Scope, *, is_fixed: bool = False
) -> Choice:
    asked = ChoiceRequest(state, plans, partial(tools_in, tools=setup.tools), is_fixed)
    return await dialect_for(setup, asked.model_role).choose(scope, asked)


def if_it_fits(setup: Setup, plan: Plan, inputs: dict[str, Any], state: AgentState) -> Plan | str:
    """A plan that a model chose, with the inputs that it read written in. Or else why that cannot be trusted."""
    task = state["goal"]
    said = paragraphs(setup.instructions, *map(text_of, briefed(state, briefing(state))))
    if problem := misfit(plan, task, inputs, said):
        return problem
    values = typed(plan, inputs)
    if may_write(plan, setup.tools) and (problem := doubt(plan, task, values)):
        return problem
    return bound(plan, values, task)


def given_inputs(state: AgentState) -> dict[str, Any] | None:
    return next((record.inputs for record in state["trace"] if isinstance(record, Started)), None)


def with_given_inputs(plan: Plan, state: AgentState) -> Plan:
    """A program that a person has edited, with the caller's inputs and its own defaults written in."""
    given = {name: value for name, value in (given_inputs(state) or {}).items() if name in plan.inputs}
    refuse([f"{problem}. Give it a default." for problem in input_problems(plan, given)])
    return bound(plan, typed(plan, given), state["goal"])


async def _read_inputs(setup: Setup, fixed: Plan, task: str, scope: Scope) -> Choice:
    """For a plan that only reads, where a wrong fit costs some lookups."""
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
