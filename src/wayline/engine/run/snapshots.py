"""Read and update a thread: what LangGraph stores, together with what the journal adds to it."""

from collections.abc import Sequence
from typing import Any, cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph import START, StateGraph
from langgraph.pregel import Pregel
from langgraph.types import PregelTask, StateSnapshot, StateUpdate

from wayline.engine.run import internals, update_state
from wayline.engine.run.attachments import make_whole
from wayline.engine.run.journal import Journal
from wayline.engine.run.meter import Tallies
from wayline.engine.run.packing_saver import packing
from wayline.engine.run.start import Openable
from wayline.engine.run.sync_async import either
from wayline.engine.run.unfinished import with_unfinished
from wayline.state.errors import ResumeError
from wayline.state.schema import AgentState


def streamed_values(chunk: Any) -> dict[str, Any] | None:
    """The state in a chunk of an agent's own `values` stream, in any of LangGraph's forms."""
    if isinstance(chunk, tuple):
        *where, chunk = chunk
        if any(part not in ((), "values") for part in where):
            return None
    elif isinstance(chunk, dict) and chunk.get("type") == "values" and not chunk.get("ns"):
        chunk = chunk["data"]
    return chunk if isinstance(chunk, dict) and "messages" in chunk else None


def paused_values(chunk: Any) -> dict[str, Any] | None:
    """The state in a chunk of the `values` stream that shows a pause, in any of LangGraph's forms."""
    if isinstance(chunk, tuple):
        *where, chunk = chunk
        if any(part not in ((), "values") for part in where):
            return None
    elif isinstance(chunk, dict) and chunk.get("type") == "values" and chunk.get("interrupts") and not chunk.get("ns"):
        return chunk["data"] if isinstance(chunk["data"], dict) else None
    return chunk if isinstance(chunk, dict) and "__interrupt__" in chunk and len(chunk) > 1 else None


def _journal(graph: Openable, config: RunnableConfig) -> Journal | None:
    """None for a subgraph's part of a thread, which its root looks after."""
    config = internals.full_config(graph.config, config)
    saver = internals.checkpointer(config, graph.checkpointer)
    return (
        Journal(saver, config) if isinstance(saver, BaseCheckpointSaver) and not internals.namespace(config) else None
    )


async def with_media(graph: Openable, config: RunnableConfig, state: StateSnapshot) -> StateSnapshot:
    if not graph.is_workflow and (journal := _journal(graph, config)):
        await make_whole(state.values, journal.stored, Tallies())
    return state


async def with_ledger(graph: Openable, config: RunnableConfig, state: StateSnapshot) -> StateSnapshot:
    """Until a run has finished, its ledger is only in the journal. So are the records of the nodes under way."""
    is_newest = not config["configurable"].get("checkpoint_id")
    if (
        graph.keeps_ledger
        and is_newest
        and state.next
        and isinstance(state.values, dict)
        and (journal := _journal(graph, config))
    ):
        await journal.load()
        places, with_input = update_state.task_places(state, journal), graph.is_workflow and graph.trace_details
        return with_unfinished(state, journal, places, graph.outline(), with_input=with_input)
    return state


async def update(
    graph: Openable, config: RunnableConfig, supersteps: Sequence[Sequence[StateUpdate]]
) -> RunnableConfig:
    """LangGraph's `bulk_update_state`, which keeps unfinished work going, and starts a new run in a fork."""
    pregel, journal = cast("update_state.AnyGraph", graph), _journal(graph, config)
    if journal is None:
        return await either(Pregel.bulk_update_state, Pregel.abulk_update_state, pregel, config, supersteps)
    await journal.load()
    newest = await update_state.stored_state(graph, update_state.at_newest(config))
    addressed = config["configurable"].get("checkpoint_id")
    is_fork = bool(addressed) and addressed != newest.config["configurable"].get("checkpoint_id")
    state = await update_state.stored_state(graph, config) if is_fork else newest
    updates = [StateUpdate(*each) for step in supersteps for each in step]

    if _is_ours_to_move(graph, state, updates, journal, is_fork):
        assert journal.saver
        values = updates[0].values if len(updates) == 1 else None
        if len(updates) != 1 or updates[0].as_node not in (None, "__copy__"):
            raise ResumeError(
                "An unfinished run takes one update at a time, with no as_node: acting as a node would skip its work "
                "and its questions. The thread is untouched."
            )
        if not graph.is_workflow and not is_fork:
            update_state.check_update(values, is_team=graph.is_team)
        updated = await update_state.update_unfinished(
            pregel, journal.saver, state, values, None if is_fork else journal
        )
    else:
        updated = await either(Pregel.bulk_update_state, Pregel.abulk_update_state, pregel, config, supersteps)
    if is_fork and state.created_at:
        await update_state.fork_journal(journal, state, graph.shape())
    return updated


def _is_ours_to_move(
    graph: Openable, state: StateSnapshot, updates: list[StateUpdate], journal: Journal, is_fork: bool
) -> bool:
    """A workflow's own nodes are left to LangGraph where it does them no harm, or the user acts as one of them."""
    if not graph.is_workflow:
        return bool(state.next)
    if is_fork or not update_state.has_work_under_way(state, journal):
        return False
    return all(each.as_node is None for each in updates) or update_state.asks_for_us(state, journal)


async def read_state(saver: BaseCheckpointSaver[Any], thread: str, checkpoint: str | None = None) -> StateSnapshot:
    """It has an agent's keys only, and one task that holds all the questions and the error."""
    config: Any = {"configurable": {"thread_id": thread, **({"checkpoint_id": checkpoint} if checkpoint else {})}}
    journal = Journal(saver, config)
    reader = StateGraph(AgentState).add_node("read", lambda state: None).add_edge(START, "read").compile(packing(saver))
    state = await update_state.stored_state(reader, config)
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
