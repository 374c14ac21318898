"""Read a thread: what LangGraph stores, together with what the journal adds to it."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any, Protocol, cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph import START, StateGraph
from langgraph.pregel import Pregel
from langgraph.types import Checkpointer, Interrupt, PregelTask, StateSnapshot, StreamMode

from wayline.engine.run import internals, old_formats
from wayline.engine.run.attachments import restore_media
from wayline.engine.run.entries import (
    Answer,
    CallEnded,
    Entry,
    Question,
    Resolved,
    Result,
    Traced,
    TryEnded,
)
from wayline.engine.run.graph_shape import GraphShape
from wayline.engine.run.journal import FORMAT, Journal
from wayline.engine.run.meter import Tallies
from wayline.engine.run.packing_saver import packing
from wayline.engine.run.sync_async import either
from wayline.state.budget import Budget, Usage
from wayline.state.calls import Approvals, Outcome
from wayline.state.plan import Plan
from wayline.state.previews import INPUT_ROOM, preview
from wayline.state.schema import AgentState, without_accounts
from wayline.state.trace import Observation, Record, StepResult, StepStarted, Visit, handle, identity
from wayline.state.writes import Write

UNFINISHED = "wayline_unfinished"
"""The key, in the newest state's metadata, of the records of the nodes that have not finished."""


class RunnableGraph(Protocol):
    """What a run needs to know of its graph."""

    config: RunnableConfig | None
    checkpointer: Checkpointer
    budget: Budget | None
    """None for a subgraph that spends its owner's."""
    approve: Approvals | None
    accounts: Sequence[str]
    stream_mode: StreamMode
    is_member: bool
    trace_details: bool
    name: str | None

    @property
    def is_workflow(self) -> bool: ...
    @property
    def is_team(self) -> bool: ...
    def shape(self) -> GraphShape: ...
    def outline(self) -> dict[str, Any]: ...
    def named_keys(self) -> dict[str, Any]: ...
    def approvals(self) -> list[str]: ...
    def has_waits(self) -> bool: ...
    def only_reacts(self, node: str) -> bool: ...


def streamed_values(chunk: Any, mode: object) -> tuple[Any, bool]:
    """Return the state in a chunk of a graph's own `values` stream, and whether it is paused.

    The chunk may be in any of LangGraph's forms, from a stream of this `mode`. For any other chunk the state is None.
    """
    if isinstance(chunk, dict) and chunk.keys() == {"type", "ns", "data", "interrupts"}:
        return (None, False) if chunk["ns"] else (chunk["data"], bool(chunk["interrupts"]))
    *where, chunk = chunk if isinstance(chunk, tuple) else [chunk]
    if "values" not in (mode, *where) or any(part not in ((), "values") for part in where):
        return None, False
    return chunk, isinstance(chunk, dict) and "__interrupt__" in chunk and len(chunk) > 1


def journal_of(graph: RunnableGraph, config: RunnableConfig) -> Journal | None:
    """Return the thread's journal. None with no checkpointer, or for a subgraph, whose root looks after it."""
    config = internals.full_config(graph.config, config)
    saver = internals.checkpointer(config, graph.checkpointer)
    return Journal(saver, config) if saver and not internals.namespace(config) else None


async def with_media(graph: RunnableGraph, config: RunnableConfig, state: StateSnapshot) -> StateSnapshot:
    if not graph.is_workflow and (journal := journal_of(graph, config)):
        await restore_media(state.values, journal.stored, Tallies())
    return state


async def with_journal(
    graph: RunnableGraph, config: RunnableConfig, state: StateSnapshot, run: Journal | None = None
) -> StateSnapshot:
    """Return a state with its media, and with what only the journal has: unfinished work, and a person's checks.

    The run is the thread's latest, unless one is given.
    """
    state = await with_media(graph, config, state)
    if config["configurable"].get("checkpoint_id") or not isinstance(state.values, dict):
        return state
    stored = (state.values.get("ledger") or []) if "ledger" in graph.accounts else []
    has_ended = not (graph.is_workflow or state.tasks) and state.values.get("stop_reason")
    is_final = has_ended and not any(write.may_have_acted for write in stored)
    if is_final or (journal := journal_of(graph, config)) is None:
        return state
    if run is None:
        await (run := journal).load()
    state = without_decided(state, run)
    if state.tasks and "usage" in graph.accounts:
        state = _with_usage(state, run)
    if "ledger" not in graph.accounts:
        return state
    if state.tasks:  # `next` leaves out a node that has returned, though its superstep has not ended
        places, with_input = task_places(state, run), graph.is_workflow and graph.trace_details
        return with_unfinished(state, run, places, graph.outline(), with_input=with_input)
    writes = run.all_writes()  # it has more than the state if the graph has lost the node that was at work
    is_newer = run.entries(Resolved) or len(writes) > len(stored) or _has_ended_since(stored, writes)
    return state._replace(values={**state.values, "ledger": writes}) if is_newer else state


def _has_ended_since(stored: list[Write], writes: list[Write]) -> bool:
    """Whether a write that a state has as unknown has ended, as one does that outlasts its node's `timeout`."""
    unknown = {write.key for write in stored if write.status == "unknown"}
    return any(write.key in unknown and write.status != "unknown" for write in writes)


async def read_state(saver: BaseCheckpointSaver[Any], thread: str, checkpoint: str | None = None) -> StateSnapshot:
    """Read a thread without its graph. The state has only an agent's keys, and one task for all that is pending."""
    config: Any = {"configurable": {"thread_id": thread, **({"checkpoint_id": checkpoint} if checkpoint else {})}}
    saver, journal = packing(saver), Journal(saver, config)
    reader = StateGraph(AgentState).add_node("read", lambda state: None).add_edge(START, "read").compile(saver)
    state = await stored_state(reader, config)
    saved = await either(saver.get_tuple, saver.aget_tuple, state.config) if state.created_at else None
    if saved is None or not (nodes := internals.triggered_nodes(saved)):
        return state
    questions, error = internals.questions_and_error(saved)
    task = PregelTask("", nodes[0], (), cast("Any", error), tuple(questions))
    state = state._replace(next=tuple(nodes), tasks=(task,), interrupts=tuple(questions))
    if checkpoint or "trace" not in state.values:
        return state
    await journal.load()
    places = tuple(f"{name}:" for name in nodes)
    return with_unfinished(_with_usage(state, journal), journal, places, None, with_input=False)


def without_decided(state: StateSnapshot, journal: Journal) -> StateSnapshot:
    """Drop the questions that a run which was cut short had answers to. LangGraph lists them until the node returns."""

    def undecided(questions: tuple[Interrupt, ...]) -> tuple[Interrupt, ...]:
        return tuple(question for question in questions if not journal.get(Answer, question.id))

    tasks = tuple(task._replace(interrupts=undecided(task.interrupts)) for task in state.tasks)
    return state._replace(tasks=tasks, interrupts=undecided(state.interrupts))


def _with_usage(state: StateSnapshot, journal: Journal) -> StateSnapshot:
    """Give an unfinished state the run's total, since a node writes `usage` only when it returns."""
    is_known = journal.header and isinstance(state.values.get("usage"), Usage)
    return state._replace(values={**state.values, "usage": journal.usage()}) if is_known else state


async def keep_unfinished(journal: Journal, place: str, records: Iterable[Record]) -> None:
    """Store the records of a node that has paused or failed, from the first that the journal does not have yet."""
    if journal.saver and (records := list(records)):
        graph = place.rpartition("|")[0]
        known = set(map(identity, _records_in(_entries_below(journal, (graph,)))))
        if rest := list(itertools.dropwhile(lambda record: identity(record) in known, records)):
            kept = [handle(record) if identity(record) in known else record for record in rest]
            await journal.append(Traced(key=place, records=kept))


def _entries_below(journal: Journal, places: tuple[str, ...]) -> list[Traced | CallEnded | Result]:
    below = (entry for entry in journal.entries(Entry) if entry.key.startswith(places))
    return [each for each in below if isinstance(each, Traced | CallEnded | Result) and not isinstance(each, TryEnded)]


def _records_in(entries: Iterable[Traced | CallEnded | Result]) -> Iterator[Record]:
    return (record for entry in entries for record in entry.records if isinstance(record, Record))


def _journaled(journal: Journal, places: tuple[str, ...]) -> list[Record]:
    """Return the records made below these places, in the order in which they were made.

    A record stands where the latest entry with it has it. An unfinished node's entry is stored last, though its records
    lead up to the work below the node, so it stands before the first entry of that work.
    """
    entries = _entries_below(journal, places)
    by_handle = {handle(record): record for record in _records_in(entries)}
    first_below: dict[str, int] = {}
    for entry in entries:
        for place in itertools.accumulate(entry.key.split("|"), "{}|{}".format):
            first_below.setdefault(place, entry.seq)
    positions = {}
    for entry in entries:
        start = first_below[entry.key] if isinstance(entry, Traced) else entry.seq
        for number, each in enumerate(entry.records):
            positions[each if isinstance(each, str) else handle(each)] = start, len(entry.key), entry.seq, number
    records = [by_handle[name] for name in sorted(by_handle, key=positions.__getitem__)]
    return old_formats.in_order(records) if journal.header and journal.header.format < FORMAT else records


def with_unfinished(
    state: StateSnapshot, journal: Journal, places: tuple[str, ...], outline: dict[str, Any] | None, *, with_input: bool
) -> StateSnapshot:
    """Add the ledger to the newest state, and the records of its tasks, whose namespaces begin as `places` do."""
    known = {identity(record) for record in state.values.get("trace") or () if isinstance(record, Record)}
    records = [record for record in _journaled(journal, places) if identity(record) not in known]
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
            whole.append(StepResult(step=step, **vars(Outcome.of_call(record)), at=record.at, seconds=record.seconds))
    return whole


def at_newest(config: RunnableConfig) -> RunnableConfig:
    dropped = ("checkpoint_id", "checkpoint_map")
    return {**config, "configurable": {k: v for k, v in config["configurable"].items() if k not in dropped}}


async def stored_state(graph: object, config: RunnableConfig) -> StateSnapshot:
    """Return the state as LangGraph's own `get_state` has it, without what the journal adds."""
    return await either(Pregel.get_state, Pregel.aget_state, graph, config)


def has_agent_question(state: StateSnapshot, journal: Journal) -> bool:
    """Whether any of its questions is an agent's, as opposed to one from a node of the user's own."""
    return any(journal.get(Question, question.id) or is_approval(question) for question in state.interrupts)


def is_approval(question: Interrupt) -> bool:
    return isinstance(question.value, dict) and str(question.value.get("type")).endswith("_approval")


def task_places(state: StateSnapshot, journal: Journal) -> tuple[str, ...]:
    """Return the prefixes of the journal's keys for the work of the state's tasks."""
    return tuple(original_namespace(task, journal) for task in state.tasks)


def original_namespace(task: PregelTask, journal: Journal) -> str:
    """Return the namespace that a task began in."""
    return journal.origin(f"{task.name}:{task.id}")
