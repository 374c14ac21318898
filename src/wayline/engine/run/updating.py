"""Update a thread, or copy one of its checkpoints for a fork.

LangGraph's update makes a new checkpoint with new tasks, and forgets where a `Command` was going. So for unfinished
work, the checkpoint is copied with its tasks, the update is stored on the copy, and each task keeps its old name.
"""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

from langchain_core.runnables import RunnableConfig
from langgraph.channels import BaseChannel, LastValue
from langgraph.checkpoint.base import PendingWrite
from langgraph.graph import END
from langgraph.pregel import Pregel
from langgraph.types import Interrupt, Overwrite, PregelTask, StateSnapshot, StateUpdate

from wayline.engine.run import internals
from wayline.engine.run.changed_graphs import check_shape
from wayline.engine.run.entries import (
    CallEntry,
    Forking,
    Moved,
    Question,
    Result,
)
from wayline.engine.run.forks import begin_fork, check_checkpoint, checkpoint_of
from wayline.engine.run.journal import Journal
from wayline.engine.run.live_state import as_messages
from wayline.engine.run.locks import locked
from wayline.engine.run.snapshots import (
    RunnableGraph,
    at_newest,
    has_agent_question,
    journal_of,
    original_namespace,
    stored_state,
    task_places,
)
from wayline.engine.run.sync_async import either
from wayline.state.errors import ResumeError
from wayline.state.values import choices

AnyGraph = Pregel[Any, Any, Any, Any]
_IN_USE = ("pending", "plan", "results", "progress", "trace", "usage", "ledger", "outcome")
"""What an agent's unfinished node works from. Its journal and its questions would no longer fit them."""


async def update(
    graph: RunnableGraph, config: RunnableConfig, supersteps: Sequence[Sequence[StateUpdate]]
) -> RunnableConfig:
    """Do LangGraph's `bulk_update_state`, but keep unfinished work going, and start a new run in a fork."""
    pregel, journal = cast("AnyGraph", graph), journal_of(graph, config)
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
    await check_checkpoint(journal, config)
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
        if graph.is_workflow and len(updates) == 1 and updates[0].as_node is None:
            supersteps = [[updates[0]._replace(as_node=await _sent_node_to_act_as(graph, journal, state))]]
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


async def _sent_node_to_act_as(graph: RunnableGraph, journal: Journal, state: StateSnapshot) -> str | None:
    """Return the node that ran last, if `Send`s started it and they have made writes or waits.

    LangGraph overlooks such tasks when it looks for the last node. It would act as their sender, and send them again.
    """
    steps: list[tuple[PregelTask, ...]] = []
    while state.parent_config and (source := (state.metadata or {}).get("source")) != "input":
        state = await stored_state(graph, state.parent_config)
        if source == "loop":
            if not all(internals.send_number(task) is not None for task in state.tasks):
                break
            steps.append(state.tasks)
    if not any(journal.must_go_on(original_namespace(task, journal)) for tasks in steps for task in tasks):
        return None
    last = sorted({task.name for task in steps[0]})
    if len(last) > 1:
        raise ResumeError(f"The nodes {last} ran last, side by side. Pass one as as_node. The thread is untouched.")
    return last[0]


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


def has_work_under_way(state: StateSnapshot, journal: Journal) -> bool:
    places, work = task_places(state, journal), (*journal.entries(Result), *journal.entries(CallEntry))
    return bool(state.interrupts) or any(entry.key.startswith(places) for entry in work)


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
