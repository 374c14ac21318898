"""Hand a task's program and its variables to the next task of the conversation, on the answer's message."""

import ast
import builtins
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage

from wayline.engine.run.large_values import StoredValues
from wayline.state import tables
from wayline.state.programs.text import bound_names, loaded_names, read_program, walk
from wayline.state.references import TASK
from wayline.state.schema import AgentState
from wayline.state.trace import StepResult
from wayline.state.typed import Note
from wayline.state.values import as_text, clip

_KEY = "program"
_SOURCE = "the program"
"""Stands among the variables' names for the program's text."""
_TYPES = "their types"
"""Stands there for the notes of the variables' types."""
_ROOM = 2000
"""Characters of the program. A message holds twice as many itself, and the rest is stored once, with the thread."""


@dataclass(frozen=True)
class LastProgram:
    source: str = ""
    values: dict[str, Any] = field(default_factory=dict)
    types: dict[str, Note] = field(default_factory=dict)

    def used_by(self, source: str) -> dict[str, Any]:
        """Return the variables that a new program reads before it has set them. What it calls is no variable."""
        if not self.values:
            return {}
        body, known, free = read_program(source).body, set[str](), set[str]()
        for statement in body:
            free |= loaded_names([statement]) - known
            known |= bound_names([statement])
        calls = (node.func for node in walk(body) if isinstance(node, ast.Call))
        free -= {TASK, *(callee.id for callee in calls if isinstance(callee, ast.Name))}
        return {name: value for name, value in self.values.items() if name in free}


def variables_of(results: Sequence[StepResult]) -> tuple[dict[str, Any], dict[str, Note]]:
    """Return what these steps have left in variables, and the notes of its types. A step may go by its id."""
    values: dict[str, Any] = {}
    types: dict[str, Note] = {}
    for result in results:
        if result.objection and result.status == "done":  # a node has seen its value, and did not accept it
            continue
        if result.code:
            values |= result.code.variables
            types |= {name: result.code.types.get(name) for name in result.code.variables}
        elif result.status == "done" and not result.shortened:
            name = result.step.sets or result.step.id
            values[name], types[name] = result.value, result.types
    return values, types


async def with_program(answer: AIMessage, state: AgentState, stored: StoredValues, *, is_private: bool) -> AIMessage:
    """Return the answer's message with a note of the task's program, where no provider is sent it.

    If the program `is_private`, as when its answer may have been redacted, the note holds only a name for it.
    """
    plan, results = state.get("plan"), state.get("results", {}).values()
    values, types = variables_of([result for result in results if result.code or result.step.sets])
    values = {name: value for name, value in values.items() if name != "answer" and not hasattr(builtins, name)}
    if plan is None or plan.program is None or not values:
        return answer
    noted = {name: types[name] for name in values if types[name]}
    whole = {_SOURCE: clip(plan.program, _ROOM), **values, **({_TYPES: noted} if noted else {})}
    small, room = {}, 0 if is_private else 2 * _ROOM
    for name, value in whole.items():
        if (size := len(name) + len(as_text(value))) <= room and not tables.names_in(value):
            small[name], room = value, room - size
    note: dict[str, Any] = {"values": small}
    if large := {name: value for name, value in whole.items() if name not in small}:
        note["stored"] = f"variables:{uuid.uuid4().hex}"
        await stored.keep({note["stored"]: large})
    return answer.model_copy(update={"response_metadata": {**answer.response_metadata, _KEY: note}})


async def last_program(messages: Sequence[AnyMessage], stored: StoredValues) -> LastProgram:
    notes = (message.response_metadata.get(_KEY) for message in reversed(messages) if message.type == "ai")
    match next(filter(None, notes), None):
        case {"values": dict(small), "stored": str(name)}:
            values = small | (await stored.read([name])).get(name, {})
        case {"values": dict(small)}:
            values = dict(small)
        case _:
            values = {}
    return LastProgram(values.pop(_SOURCE, ""), values, values.pop(_TYPES, {}))
