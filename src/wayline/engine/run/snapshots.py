"""Read and update a thread: what LangGraph stores, together with what the journal adds to it.

LangGraph's update makes a new checkpoint with new tasks, and forgets where a `Command` was going. So for unfinished
work, the checkpoint is copied with its tasks, the update is stored on the copy, and each task keeps its old name.
"""

import copy
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any, Protocol, cast

from langchain_core.runnables import RunnableConfig
from langgraph.channels import BaseChannel, LastValue
from langgraph.checkpoint.base import BaseCheckpointSaver, PendingWrite
from langgraph.graph import END, START, StateGraph
from langgraph.pregel import Pregel
from langgraph.types import Checkpointer, Interrupt, Overwrite, PregelTask, StateSnapshot, StateUpdate

from wayline.engine.run import internals, old_formats
from wayline.engine.run.attachments import restore_media
from wayline.engine.run.changed_graphs import check_shape
from wayline.engine.run.entries import (
    CallEnded,
    CallEntry,
    Entry,
    Forking,
    Moved,
    Question,
    Resolved,
    Result,
    Traced,
    TryEnded,
)
from wayline.engine.run.forks import begin_fork, checkpoint_of
from wayline.engine.run.graph_shape import GraphShape
from wayline.engine.run.journal import FORMAT, Journal
from wayline.engine.run.live_state import as_messages
from wayline.engine.run.locks import locked
from wayline.engine.run.meter import Tallies
from wayline.engine.run.packing_saver import packing
from wayline.engine.run.sync_async import either
from wayline.state.budget import Budget, Usage
from wayline.state.calls import Approvals, Outcome
from wayline.state.errors import ResumeError
from wayline.state.plan import Plan
from wayline.state.previews import INPUT_ROOM, preview
from wayline.state.schema import AgentState, without_accounts
from wayline.state.trace import Observation, Record, StepResult, StepStarted, Visit, handle, identity
from wayline.state.values import choices

AnyGraph = Pregel[Any, Any, Any, Any]
_IN_USE = ("pending", "plan", "results", "progress", "trace", "usage", "ledger", "outcome")
"""What an agent's unfinished node works from. Its journal and its questions would no longer fit them."""
UNFINISHED = "wayline_unfinished"
"""The key, in the newest state's metadata, of the records of the nodes that have not finished."""


class RunnableGraph(Protocol):
    """What a run needs to know of its graph."""

    config: RunnableConfig | None
    checkpointer: Checkpointer
    budget: Budget | None
    """None for a subgraph that spends its owner's."""
    approve: Approvals | None
    keeps_ledger: bool
    keeps_usage: bool
    is_member: bool
    trace_details: bool
    name: str | None

    @property
    def is_workflow(self) -> bool: ...
    @property
    def is_team(self) -> bool: ...
    def shape(self) -> GraphShape: ...
    def outline(self) -> dict[str, Any]: ...
    def approvals(self) -> list[str]: ...
    def only_reacts(self, node: str) -> bool: ...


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


async def with_journal(
    graph: RunnableGraph, config: RunnableConfig, state: StateSnapshot, run: Journal | None = None
) -> StateSnapshot:
    """Return a state with its media, and with what only the journal has: unfinished work, and a person's checks.

    The run is the thread's latest, unless one is given.
    """
    state = await with_media(graph, config, state)
    if config["configurable"].get("checkpoint_id") or not isinstance(state.values, dict):
        return state
    stored = (state.values.get("ledger") or []) if graph.keeps_ledger else []
    has_ended = not (graph.is_workflow or state.tasks) and state.values.get("stop_reason")
    is_final = has_ended and not any(write.may_have_acted for write in stored)
    if is_final or (journal := _journal(graph, config)) is None:
        return state
    if run is None:
        await (run := journal).load()
    if state.tasks and graph.keeps_usage:
        state = _with_usage(state, run)
    if not graph.keeps_ledger:
        return state
    if state.tasks:  # `next` leaves out a node that has returned, though its superstep has not ended
        places, with_input = task_places(state, run), graph.is_workflow and graph.trace_details
        return with_unfinished(state, run, places, graph.outline(), with_input=with_input)
    writes = run.all_writes()  # it has more than the state if the graph has lost the node that was at work
    is_newer = run.entries(Resolved) or len(writes) > len(stored)
    return state._replace(values={**state.values, "ledger": writes}) if is_newer else state


async def update(
    graph: RunnableGraph, config: RunnableConfig, supersteps: Sequence[Sequence[StateUpdate]]
) -> RunnableConfig:
    """Do LangGraph's `bulk_update_state`, but keep unfinished work going, and start a new run in a fork."""
    pregel, journal = cast("AnyGraph", graph), _journal(graph, config)
    if journal is None:
        return await either(Pregel.bulk_update_state, Pregel.abulk_update_state, pregel, config, supersteps)
    assert journal.saver
    async with locked(journal.saver, internals.full_config(graph.config, config)["configurable"].get("thread_id")):
        return await _update_thread(graph, journal, config, supersteps)


async def _update_thread(
    graph: RunnableGraph, journal: Journal, config: RunnableConfig, supersteps: Sequence[Sequence[StateUpdate]]
) -> RunnableConfig:
    pregel = cast("AnyGraph", graph)
    await load_last_run(graph, journal, config)
    newest = await stored_state(graph, at_newest(config))
    addressed = config["configurable"].get("checkpoint_id")
    is_fork = bool(addressed) and addressed != newest.config["configurable"].get("checkpoint_id")
    state = await stored_state(graph, config) if is_fork else newest
    updates = [StateUpdate(*each) for step in supersteps for each in step]
    if all(each.as_node in (None, "__copy__") for each in updates):  # otherwise the caller says where the run goes on
        await check_shape(journal, config, graph.shape())
    if is_fork and journal.header:
        await journal.append(Forking(newest=checkpoint_of(newest)))

    if _must_keep_tasks(graph, state, updates, journal, is_fork):
        if len(updates) != 1 or updates[0].as_node not in (None, "__copy__"):
            raise ResumeError(
                "An unfinished run takes one update at a time, with no as_node: acting as a node would skip its work "
                "and its questions. The thread is untouched."
            )
        if not graph.is_workflow and not is_fork:
            check_update(updates[0].values, is_team=graph.is_team)
        store = copy_checkpoint if is_fork else _update_unfinished
        updated = await store(pregel, journal, state, as_writes(pregel, state, updates[0].values))
    else:
        updated = await either(Pregel.bulk_update_state, Pregel.abulk_update_state, pregel, config, supersteps)
    if is_fork and state.created_at:
        await begin_fork(journal, state, graph.shape(), copy=updated["configurable"]["checkpoint_id"])
    return updated


async def load_last_run(graph: RunnableGraph, journal: Journal, config: RunnableConfig) -> None:
    """Load the thread's latest run. If a fork was cut short after it stored its checkpoint, begin its journal now."""
    await journal.load()
    if (forking := journal.get(Forking)) and forking.newest:
        newest = await stored_state(graph, at_newest(config))
        if checkpoint_of(newest) == forking.newest:
            await journal.append(Forking())
        else:
            await begin_fork(journal, newest, graph.shape(), copy=checkpoint_of(newest))


def _must_keep_tasks(
    graph: RunnableGraph, state: StateSnapshot, updates: list[StateUpdate], journal: Journal, is_fork: bool
) -> bool:
    """Whether an update must keep unfinished tasks. A workflow's are left to LangGraph if idle, or with `as_node`."""
    if not graph.is_workflow:
        return bool(state.next)
    if is_fork or not has_work_under_way(state, journal):
        return False
    if all(each.as_node is None for each in updates) or has_agent_question(state, journal):
        return True
    acted = [task.name for task in state.tasks if journal.has_acted(original_namespace(task, journal))]
    if acted and any(each.as_node not in (END, *(task.name for task in state.tasks)) for each in updates):
        raise ResumeError(
            f"The unfinished node {acted[0]!r} has made writes, and would repeat them if it started afresh. The thread "
            f"is untouched. Leave out as_node to let it go on, or pass as_node={acted[0]!r} to skip the rest of it."
        )
    return False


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


def check_update(values: object, goto: object = None, *, is_team: bool = False) -> None:
    """Refuse what would take an agent's unfinished work, or a pending question, from under it."""
    keys = dict(values) if isinstance(values, Mapping | list | tuple) else {}
    if is_team and keys:
        raise ResumeError(
            "A team's unfinished turn cannot be updated, since the agent that has it would not see the change. "
            "The thread is untouched. Answer its question, or give the thread a new task."
        )
    if what := "its next node" if goto else ", ".join(key for key in keys if key in _IN_USE):
        raise ResumeError(
            f"An unfinished run cannot have {what} changed, so the thread is untouched. "
            "To change a call or a plan, answer its question with an edit. To drop the run, give the thread a new task."
        )


def has_agent_question(state: StateSnapshot, journal: Journal) -> bool:
    """Whether any of its questions is an agent's, as opposed to one from a node of the user's own."""
    return any(journal.get(Question, question.id) or is_approval(question) for question in state.interrupts)


def is_approval(question: Interrupt) -> bool:
    return isinstance(question.value, dict) and str(question.value.get("type")).endswith("_approval")


def has_work_under_way(state: StateSnapshot, journal: Journal) -> bool:
    places, work = task_places(state, journal), (*journal.entries(Result), *journal.entries(CallEntry))
    return bool(state.interrupts) or any(entry.key.startswith(places) for entry in work)


def task_places(state: StateSnapshot, journal: Journal) -> tuple[str, ...]:
    """Return the prefixes of the journal's keys for the work of the state's tasks."""
    return tuple(original_namespace(task, journal) for task in state.tasks)


async def copy_checkpoint(
    graph: AnyGraph, journal: Journal, state: StateSnapshot, writes: list[tuple[str, Any]]
) -> RunnableConfig:
    """Store a copy of a checkpoint, with these writes to its state. The copy has the same tasks, under new ids."""
    saver = journal.saver
    assert saver
    pending = await _pending_writes(journal, state)
    as_copy = [[StateUpdate(None, "__copy__")]]
    config = await either(Pregel.bulk_update_state, Pregel.abulk_update_state, graph, state.config, as_copy)
    replaced = {key for key, _ in writes if key == internals.SENDS or isinstance(graph.channels[key], LastValue)}
    left_out = {*replaced, internals.ANSWERS}  # a bare answer would go to whatever the copy asks first
    earlier = [(key, value) for task, key, value in pending if task == internals.NO_TASK and key not in left_out]
    await either(saver.put_writes, saver.aput_writes, config, [*earlier, *writes], internals.NO_TASK)
    return config


async def _update_unfinished(
    graph: AnyGraph, journal: Journal, state: StateSnapshot, writes: list[tuple[str, Any]]
) -> RunnableConfig:
    """Store an update on a copy of the newest checkpoint, whose tasks keep their questions and their work."""
    saver, pending = journal.saver, await _pending_writes(journal, state)
    assert saver
    _check_movable(state, journal)
    config = await copy_checkpoint(graph, journal, state, writes)
    new = {task.path: task for task in (await stored_state(graph, config)).tasks}
    for task in state.tasks:
        moved = new[task.path]
        await journal.append(Moved(key=f"{moved.name}:{moved.id}", origin=original_namespace(task, journal)))
        own = [(key, _rekeyed(value, task, moved)) for id, key, value in pending if id == task.id]
        if own:
            await either(saver.put_writes, saver.aput_writes, config, own, moved.id)
    return config


async def fork_to_answer(graph: AnyGraph, journal: Journal, old: StateSnapshot) -> dict[str, str]:
    """Copy an old checkpoint with each node's last question open again. Return the questions' new ids.

    LangGraph would go on in the old checkpoint itself, where a new pause is lost and a write gets its old key.
    """
    saver, pending, ids = journal.saver, await _pending_writes(journal, old), dict[str, str]()
    assert saver
    config = await copy_checkpoint(graph, journal, old, [])
    new = {task.path: task for task in (await stored_state(graph, config)).tasks}
    for task in old.tasks:
        moved = new[task.path]
        ids |= dict(zip(_own_ids(task), _own_ids(moved), strict=True))
        own = {key: value for id, key, value in pending if id == task.id}
        if asked := own.get(internals.QUESTIONS):
            answered = next((n for n, id in enumerate(_own_ids(task)) if id == asked[-1].id), None)
            writes = [(internals.QUESTIONS, _rekeyed(asked, task, moved))]
            if answers := own.get(internals.ANSWERS, [])[:answered]:
                writes.append((internals.ANSWERS, answers))
            await either(saver.put_writes, saver.aput_writes, config, writes, moved.id)
    return ids


async def _pending_writes(journal: Journal, state: StateSnapshot) -> list[PendingWrite]:
    assert journal.saver
    stored = await either(journal.saver.get_tuple, journal.saver.aget_tuple, state.config)
    return (stored.pending_writes if stored else None) or []


def as_writes(graph: AnyGraph, state: StateSnapshot, values: object) -> list[tuple[str, Any]]:
    if values is not None and not isinstance(values, Mapping):
        raise ResumeError(
            "While a run is unfinished, update_state takes a dict of state keys. The thread is untouched."
        )
    keys = graph.stream_channels_list
    for key in (values or {}).keys() - set(keys):
        raise ResumeError(f"{key!r} is not a key of the state. {choices(key, keys)}")
    writes = [(key, _with_ids(value) if key == "messages" else value) for key, value in (values or {}).items()]
    for key, value in writes:  # a value that its reducer refuses must raise now, and not on every later read
        if isinstance(spec := graph.channels[key], BaseChannel) and not isinstance(spec, LastValue):
            channel = spec.copy()
            channel.update([Overwrite(copy.copy(state.values[key]))] if key in state.values else [])
            channel.update([value])
    return writes


def _with_ids(given: Any) -> Any:
    """Return copies of the messages with ids. Otherwise each reading of the checkpoint would give them new ones."""
    if isinstance(given, Overwrite):
        return Overwrite(_with_ids(given.value))
    return as_messages(copy.deepcopy(given))


def original_namespace(task: PregelTask, journal: Journal) -> str:
    """Return the namespace that a task began in."""
    return journal.origin(f"{task.name}:{task.id}")


def _own_ids(task: PregelTask) -> list[str]:
    """Return the ids of the `interrupt()` calls that a node may make itself."""
    return [internals.interrupt_id(f"{task.name}:{task.id}", number) for number in range(100)]


def _check_movable(state: StateSnapshot, journal: Journal) -> None:
    for task in state.tasks:
        if any(not journal.get(Question, each.id) and each.id not in _own_ids(task) for each in task.interrupts):
            raise ResumeError(
                f"{task.name!r} is paused inside a subgraph that an update would start again. The thread is untouched. "
                "Send the update with the answer: Command(resume=..., update=...)."
            )


def _rekeyed(value: Any, task: PregelTask, moved: PregelTask) -> Any:
    """Give a node's own interrupts the moved task's ids, which LangGraph goes by. An agent's questions keep theirs."""
    if not isinstance(value, list | tuple) or not value or not all(isinstance(each, Interrupt) for each in value):
        return value
    ids = dict(zip(_own_ids(task), _own_ids(moved), strict=True))
    return [replace(question, id=ids.get(question.id, question.id)) for question in value]
