"""Fit a fixed plan to the task at hand."""

from typing import Any

from langchain_core.messages import HumanMessage

from wayline.nodes.model.messages import arrange
from wayline.nodes.model.request import Request
from wayline.nodes.model.structured import ask_json, closed_object
from wayline.nodes.planning.inputs import bound, checked_inputs, matched, misfit, typed
from wayline.nodes.runtime.scope import Scope
from wayline.nodes.setup import Setup
from wayline.state.errors import ReplyError
from wayline.state.literals import find_object
from wayline.state.plan import Plan, refuse
from wayline.state.schema import AgentState
from wayline.state.trace import Started

_SCHEMAS = {"text": {"type": "string"}, "number": {"type": "number"}, "any": {}}


async def fitted(setup: Setup, fixed: Plan, state: AgentState, scope: Scope) -> Plan | str:
    """The plan with its inputs written in, or why it does not fit."""
    task = state["goal"]
    given = _given_inputs(state)
    if given is not None or (not fixed.inputs and fixed.task is None):
        return bound(fixed, typed(fixed, given or {}), task)
    if (inputs := matched(fixed, task)) is not None:
        return bound(fixed, inputs, task)
    try:
        inputs = await _read_inputs(setup, fixed, task, scope) if fixed.inputs else {}
    except ReplyError as error:
        return f"The plan's inputs could not be read from the task. {error}"
    if inputs is None:
        return "The task is not of the kind that the plan was made for."
    # Another wording may be another question. The solver reads it, and can say that the results fall short.
    unsure = fixed.model_copy(update={"answer": None}) if fixed.task else fixed
    return misfit(fixed, task, inputs) or bound(unsure, typed(fixed, inputs), task)


def _given_inputs(state: AgentState) -> dict[str, Any] | None:
    return next((record.inputs for record in state["trace"] if isinstance(record, Started)), None)


def with_given_inputs(plan: Plan, state: AgentState) -> Plan:
    """A program that a person has edited, with the caller's inputs and its own defaults written in."""
    given = {name: value for name, value in (_given_inputs(state) or {}).items() if name in plan.inputs}
    refuse([f"{problem}. Give it a default." for problem in checked_inputs(plan, given)])
    return bound(plan, typed(plan, given), state["goal"])


async def _read_inputs(setup: Setup, fixed: Plan, task: str, scope: Scope) -> dict[str, Any] | None:
    fields = {name: _SCHEMAS[kind] for name, kind in fixed.inputs.items()}
    about = [f"Pattern: {fixed.task}" if fixed.task else "", f"Inputs: {', '.join(fields)}"]
    messages = arrange([setup.prompts.read_inputs, "\n".join(filter(None, about))], [HumanMessage(task)])
    schema = closed_object(**{name: {"anyOf": [kind, {"type": "null"}]} for name, kind in fields.items()})
    read = await ask_json(
        scope,
        Request(setup.model_for("planner"), "inputs", messages),
        schema,
        lambda reply: find_object(reply.text),
    )
    is_other_task = all(value is None for value in read.values()) and not fixed.inputs.keys() <= fixed.defaults.keys()
    return None if is_other_task else {name: read.get(name) for name in fields}
