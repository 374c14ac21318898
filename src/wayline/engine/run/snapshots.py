"""Read and update a thread: what LangGraph stores, together with what the journal adds to it."""

import itertools
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any, cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph import START, StateGraph
from langgraph.pregel import Pregel
from langgraph.types import PregelTask, StateSnapshot, StateUpdate

from wayline.engine.run import internals, update_state
from wayline.engine.run.attachments import restore_media
from wayline.engine.run.entries import Entry, Traced, TryEnded
from wayline.engine.run.journal import Journal
from wayline.engine.run.meter import Tallies
from wayline.engine.run.packing_saver import packing
from wayline.engine.run.start import RunnableGraph
from wayline.engine.run.sync_async import either
from wayline.state.errors import ResumeError
from wayline.state.plan import Plan
from wayline.state.previews import INPUT_ROOM, preview
from wayline.state.schema import AgentState, without_accounts
from wayline.state.trace import Observation, Record, StepResult, StepStarted, Visit, handle, identity


def streamed_values(chunk: Any) -> tuple[dict[str, Any], bool]:
    """Return the state in a chunk of a graph's own `values` stream, and whether it is paused.

    The chunk may be in any of LangGraph's forms. For a chunk of another stream the state is empty.
    """
    if isinstance(chunk, tuple):
        *where, chunk = chunk
        if any(part not in ((), "values") for part in where):
            return {}, False
    elif isinstance(chunk, dict) and chunk.get("type") == "values" and not chunk.get("ns"):
        return (chunk["data"], bool(chunk.get("interrupts"))) if isinstance(chunk["data"], dict) else ({}, False)
    return (chunk, "__interrupt__" in chunk and len(chunk) > 1) if isinstance(chunk, dict) else ({}, False)


def _journal(graph: RunnableGraph, config: RunnableConfig) -> Journal | None:
    """Return the thread's journal. None with no checkpointer, or for a subgraph, whose root looks after it."""
    config = internals.full_config(graph.config, config)
    saver = internals.checkpointer(config, graph.checkpointer)
    return Journal(saver, config) if saver and not internals.namespace(config) else None


async def with_media(graph: RunnableGraph, config: RunnableConfig, state: StateSnapshot) -> StateSnapshot:
    if not graph.is_workflow and (journal := _journal(graph, config)):
        await restore_media(state.values, journal.stored, Tallies())
    return state


async def with_journal(graph: RunnableGraph, config: RunnableConfig, state: StateSnapshot) -> StateSnapshot:
    """Return a state with its media, and with what only the journal has of an unfinished run: ledger and records."""
    state = await with_media(graph, config, state)
    is_unfinished = state.next and not config["configurable"].get("checkpoint_id")
    if graph.keeps_ledger and is_unfinished and isinstance(state.values, dict) and (journal := _journal(graph, config)):
        await journal.load()
        places, with_input = update_state.task_places(state, journal), graph.is_workflow and graph.trace_details
        return with_unfinished(state, journal, places, graph.outline(), with_input=with_input)
    return state


async def update(
    graph: RunnableGraph, config: RunnableConfig, supersteps: Sequence[Sequence[StateUpdate]]
) -> RunnableConfig:
    """Do LangGraph's `bulk_update_state`, but keep unfinished work going, and start a new run in a fork."""
    pregel, journal = cast("update_state.AnyGraph", graph), _journal(graph, config)
    if journal is None:
        return await either(Pregel.bulk_update_state, Pregel.abulk_update_state, pregel, config, supersteps)
    await journal.load()
    newest = await update_state.stored_state(graph, update_state.at_newest(config))
    addressed = config["configurable"].get("checkpoint_id")
    is_fork = bool(addressed) and addressed != newest.config["configurable"].get("checkpoint_id")
    state = await update_state.stored_state(graph, config) if is_fork else newest
    updates = [StateUpdate(*each) for step in supersteps for each in step]

    if _must_keep_tasks(graph, state, updates, journal, is_fork):
        if len(updates) != 1 or updates[0].as_node not in (None, "__copy__"):
            raise ResumeError(
                "An unfinished run takes one update at a time, with no as_node: acting as a node would skip its work "
                "and its questions. The thread is untouched."
            )
        if not graph.is_workflow and not is_fork:
            update_state.check_update(updates[0].values, is_team=graph.is_team)
        updated = await update_state.update_unfinished(pregel, journal, state, updates[0].values, is_fork=is_fork)
    else:
        updated = await either(Pregel.bulk_update_state, Pregel.abulk_update_state, pregel, config, supersteps)
    if is_fork and state.created_at:
        await update_state.fork_journal(journal, state, graph.shape())
    return updated


def _must_keep_tasks(
    graph: RunnableGraph, state: StateSnapshot, updates: list[StateUpdate], journal: Journal, is_fork: bool
) -> bool:
    """Whether an update must keep unfinished tasks. A workflow's are left to LangGraph if idle, or with `as_node`."""
    if not graph.is_workflow:
        return bool(state.next)
    if is_fork or not update_state.has_work_under_way(state, journal):
        return False
    return all(each.as_node is None for each in updates) or update_state.has_agent_question(state, journal)


async def read_state(saver: BaseCheckpointSaver[Any], thread: str, checkpoint: str | None = None) -> StateSnapshot:
    """Read a thread without its graph. The state has only an agent's keys, and one task for all that is pending."""
    config: Any = {"configurable": {"thread_id": thread, **({"checkpoint_id": checkpoint} if checkpoint else {})}}
    saver, journal = packing(saver), Journal(saver, config)
    reader = StateGraph(AgentState).add_node("read", lambda state: None).add_edge(START, "read").compile(saver)
    state = await update_state.stored_state(reader, config)
    saved = await either(saver.get_tuple, saver.aget_tuple, state.config) if state.created_at else None
    if saved is None or not (nodes := internals.triggered_nodes(saved)):
        return state
    questions, error = internals.questions_and_error(saved)
    task = PregelTask("", nodes[0], (), cast("Any", error), tuple(questions))
    state = state._replace(next=tuple(nodes), tasks=(task,), interrupts=tuple(questions))
    if checkpoint or "trace" not in state.values:
        return state
    await journal.load()
    return with_unfinished(state, journal, tuple(f"{name}:" for name in nodes), None, with_input=False)


UNFINISHED = "wayline_unfinished"
"""The key, in the newest state's metadata, of the records of the nodes that have not finished."""


async def keep_unfinished(journal: Journal, place: str, records: Iterable[Record]) -> None:
    """Store the records of a node that has paused or failed, from the first that the journal does not have yet."""
    if journal.saver and (records := list(records)):
        known = _journaled(journal, ("",))
        if rest := list(itertools.dropwhile(lambda record: identity(record) in known, records)):
            kept = [handle(record) if identity(record) in known else record for record in rest]
            await journal.append(Traced(key=place, records=kept))


def _journaled(journal: Journal, places: tuple[str, ...]) -> dict[object, Record]:
    """Return the records made below these places, by identity. Each stands where the latest entry with it has it."""
    found: dict[object, Record] = {}
    by_handle: dict[str, Record] = {}
    for entry in journal.entries(Entry):
        if not entry.key.startswith(places) or isinstance(entry, TryEnded):
            continue
        for each in getattr(entry, "records", ()):
            if isinstance(each, str) and each not in by_handle:
                by_handle = {handle(record): record for record in found.values()}
            if record := by_handle.get(each) if isinstance(each, str) else each:
                found.pop(identity(record), None)
                found[identity(record)] = record
    return found


def with_unfinished(
    state: StateSnapshot, journal: Journal, places: tuple[str, ...], outline: dict[str, Any] | None, *, with_input: bool
) -> StateSnapshot:
    """Add the ledger to the newest state, and the records of its tasks, whose namespaces begin as `places` do."""
    known = {identity(record) for record in state.values.get("trace") or () if isinstance(record, Record)}
    records = [record for key, record in _journaled(journal, places).items() if key not in known]
    if state.next == ("execute",):
        records = _with_steps(records, state.values)
    visits = _visits(state, records, outline, with_input=with_input)
    metadata: Any = {**(state.metadata or {}), UNFINISHED: [*visits, *records]}
    return state._replace(values={**state.values, "ledger": journal.all_writes()}, metadata=metadata)


def _visits(
    state: StateSnapshot, records: list[Record], outline: dict[str, Any] | None, *, with_input: bool
) -> list[Visit]:
    """Make a visit for each of the state's next nodes, unless the records have one."""
    stored = {record.node for record in records if isinstance(record, Visit) and not record.path}
    at, step = datetime.fromisoformat(str(state.created_at)).timestamp(), (state.metadata or {}).get("step", 0) + 1
    graph = None if state.values.get("trace") else outline
    shown = preview(without_accounts(state.values), INPUT_ROOM) if with_input else None
    names = (name for name in dict.fromkeys(state.next) if name not in (*stored, START))
    return [Visit(node=name, at=at, superstep=step, graph=graph, input=shown) for name in names]


def _with_steps(records: list[Record], values: dict[str, Any]) -> list[Record]:
    """Add the records of a paused plan's steps, made from its calls, since only the calls were stored."""
    plan = values.get("plan")
    if not isinstance(plan, Plan) or any(isinstance(record, StepStarted) and not record.path for record in records):
        return records
    steps, begun, whole = {step.id: step for step in plan.steps}, set(), list[Record]()
    for record in records:
        step = steps.get(record.path[0]) if record.path else None
        if step and step.id not in begun:
            begun.add(step.id)
            whole.append(StepStarted(step=step, at=record.at))
        whole.append(record)
        if step and step.tool and isinstance(record, Observation) and (record.id, record.status) == (step.id, "done"):
            whole.append(StepResult(step=step, status="done", value=record.value, at=record.at, seconds=record.seconds))
    return whole
