"""Keep an answer out of the state, and so out of every stream and paused result, until the nodes have passed it.

The state holds only the name of a stored draft. Each node is given the state with the draft filled in.
"""

import uuid
from typing import Any, cast

from wayline.engine.run.large_values import StoredValues
from wayline.state.schema import AgentState

_BLANK = {"answer": "", "output": None, "pending": None, "refused_answer": ""}


async def with_draft(state: AgentState, stored: StoredValues) -> AgentState:
    """Return the state with its draft. A value that a person has set with `update_state` stands."""
    name = state.get("unchecked_answer")
    draft = (await stored.read([name])).get(name, {}) if name else {}
    return cast("AgentState", {**state, **{key: value for key, value in draft.items() if not state.get(key)}})


async def held_back(update: AgentState, state: AgentState, stored: StoredValues) -> AgentState:
    """Return a node's update with a new draft in place of its answer. `state` is what `with_draft` gave."""
    if update.keys().isdisjoint(_BLANK):
        return update
    now: dict[str, Any] = {**state, **update}
    draft = {key: now[key] for key, blank in _BLANK.items() if now.get(key, blank) != blank}
    if "pending" in draft and draft["pending"].tool_calls:  # it is no answer
        del draft["pending"]
    name = f"draft:{uuid.uuid4().hex}" if draft else ""
    await stored.keep({name: draft} if draft else {})
    return cast("AgentState", {**update, **{key: _BLANK[key] for key in draft}, "unchecked_answer": name})


def released(update: AgentState, state: AgentState) -> AgentState:
    """Return the update of the node that ends the task, which puts the draft's output into the state."""
    return {"output": state.get("output"), **update, "unchecked_answer": ""}
