"""Read a thread's run without its graph, which may be gone or slow to build."""

from typing import Any, cast

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph import START, StateGraph
from langgraph.types import PregelTask, StateSnapshot

from wayline.nodes.runtime import internals, steering
from wayline.nodes.runtime.effects import either
from wayline.nodes.runtime.journal import Journal
from wayline.nodes.runtime.packing_saver import packing
from wayline.nodes.runtime.unfinished import with_unfinished
from wayline.state.schema import AgentState


async def read_state(saver: BaseCheckpointSaver[Any], thread: str, checkpoint: str | None = None) -> StateSnapshot:
    """It has an agent's keys only, and one task that holds all the questions and the error."""
    config: Any = {"configurable": {"thread_id": thread, **({"checkpoint_id": checkpoint} if checkpoint else {})}}
    journal = Journal(saver, config)
    reader = StateGraph(AgentState).add_node("read", lambda state: None).add_edge(START, "read").compile(packing(saver))
    state = await steering.stored_state(reader, config)
    saved = (
        await either(packing(saver).get_tuple, packing(saver).aget_tuple, state.config) if state.created_at else None
    )
    if saved is None or not (nodes := internals.triggered_nodes(saved)):
        return state
    questions, error = internals.questions_and_error(saved)
    task = PregelTask("", nodes[0], (), cast("Any", error), tuple(questions))
    state = state._replace(next=tuple(nodes), tasks=(task,), interrupts=tuple(questions))
    if checkpoint or "trace" not in state.values:
        return state
    await journal.load()
    return with_unfinished(state, journal, tuple(f"{name}:" for name in nodes), None, with_input=False)
