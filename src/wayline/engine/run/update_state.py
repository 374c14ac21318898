"""`update_state` and forks, on a thread whose work in progress is in the journal.

LangGraph's update makes a new checkpoint with new tasks, and forgets where a `Command` was going. So for unfinished
work, the checkpoint is copied with its tasks, the update is stored on the copy, and each task keeps its old name.
"""

import copy
from collections.abc import Container, Mapping
from dataclasses import replace
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.channels import BaseChannel, LastValue
from langgraph.pregel import Pregel
from langgraph.types import Interrupt, Overwrite, PregelTask, StateSnapshot, StateUpdate

from wayline.engine.run import internals
from wayline.engine.run.entries import CallEntry, Forked, Moved, Question, Result
from wayline.engine.run.journal import Journal
from wayline.engine.run.live_state import as_messages
from wayline.engine.run.sync_async import either
from wayline.state.budget import Usage
from wayline.state.errors import ResumeError
from wayline.state.values import choices

AnyGraph = Pregel[Any, Any, Any, Any]
_IN_USE = ("pending", "plan", "results", "progress", "trace", "usage", "ledger", "outcome")
"""What an agent's unfinished node works from. Its journal and its questions would no longer fit them."""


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


async def fork_journal(journal: Journal, old: StateSnapshot, shape: list[str], kept: Container[str] = ()) -> None:
    """Begin the journal of a fork. Its ledger has the writes from before the checkpoint, and those that are `kept`."""
    usage = old.values.get("usage") if isinstance(old.values, dict) else None
    await journal.fork(checkpoint_of(old), kept, shape=shape, carried=usage if isinstance(usage, Usage) else None)


async def note_other_branches(journal: Journal, start: StateSnapshot) -> None:
    """Tell a fork's journal of the writes that the thread has made since, so that none is repeated unasked."""
    lines = await journal.writes_after(checkpoint_of(start))
    await journal.append(Forked(writes=[line.write for line in lines]))


def checkpoint_of(state: StateSnapshot) -> str:
    return str(state.config["configurable"].get("checkpoint_id", ""))


def has_work_under_way(state: StateSnapshot, journal: Journal) -> bool:
    places, work = task_places(state, journal), (*journal.entries(Result), *journal.entries(CallEntry))
    return bool(state.interrupts) or any(entry.key.startswith(places) for entry in work)


def task_places(state: StateSnapshot, journal: Journal) -> tuple[str, ...]:
    """Return the prefixes of the journal's keys for the work of the state's tasks."""
    return tuple(_original_namespace(task, journal) for task in state.tasks)


async def update_unfinished(
    graph: AnyGraph, journal: Journal, state: StateSnapshot, values: object, *, is_fork: bool
) -> RunnableConfig:
    """Store an update on a copy of the checkpoint. Unless that is a fork, its tasks keep their questions and work."""
    saver, writes = journal.saver, _as_writes(graph, state, values)
    assert saver
    stored = await either(saver.get_tuple, saver.aget_tuple, state.config)
    pending = (stored.pending_writes if stored else None) or []
    if not is_fork:
        _check_movable(state, journal)
    as_copy = [[StateUpdate(None, "__copy__")]]
    config = await either(Pregel.bulk_update_state, Pregel.abulk_update_state, graph, state.config, as_copy)

    replaced = {key for key, _ in writes if isinstance(graph.channels[key], LastValue)}
    earlier = [(key, value) for task, key, value in pending if task == internals.NO_TASK and key not in replaced]
    await either(saver.put_writes, saver.aput_writes, config, [*earlier, *writes], internals.NO_TASK)
    if is_fork:
        return config
    new = {task.path: task for task in (await stored_state(graph, config)).tasks}
    for task in state.tasks:
        moved = new[task.path]
        await journal.append(Moved(key=f"{moved.name}:{moved.id}", origin=_original_namespace(task, journal)))
        own = [(key, _rekeyed(value, task, moved)) for id, key, value in pending if id == task.id]
        if own:
            await either(saver.put_writes, saver.aput_writes, config, own, moved.id)
    return config


def _as_writes(graph: AnyGraph, state: StateSnapshot, values: object) -> list[tuple[str, Any]]:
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


def _original_namespace(task: PregelTask, journal: Journal) -> str:
    """Return the namespace that a task began in."""
    return internals.namespace(journal.resolved({"configurable": {"checkpoint_ns": f"{task.name}:{task.id}"}}))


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
