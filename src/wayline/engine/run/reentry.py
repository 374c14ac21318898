"""Take a finished run back to one of its nodes, as when a budget stopped it and it is resumed under a larger one.

This is no fork. The run keeps its journal, and the node its place there, so nothing that it finished is done again.
"""

import re
from collections.abc import Collection, Sequence
from itertools import compress
from typing import Any, cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple, copy_checkpoint, empty_checkpoint
from langgraph.types import PregelTask

from wayline.engine.run import internals
from wayline.engine.run.changed_graphs import check_shape, refusal
from wayline.engine.run.entries import CleanedUp, Entry, Halted, Moved, Reentered, Refused
from wayline.engine.run.forks import INHERITED
from wayline.engine.run.journal import Journal
from wayline.engine.run.meter import Meter
from wayline.engine.run.savers import in_namespace
from wayline.engine.run.scope import Run, Scope
from wayline.engine.run.snapshots import RunnableGraph
from wayline.engine.run.sync_async import either
from wayline.state.errors import ResumeError


async def reenter(graph: RunnableGraph, journal: Journal, config: RunnableConfig, nodes: Collection[str]) -> list[str]:
    """Make the last visit to any of `nodes` the graph's next work, and return the places of the tasks that run again.

    `config` names the thread and the graph's namespace. The caller holds the thread's lock, and then resumes the graph
    at its newest checkpoint. Other nodes of that superstep keep their results, and later supersteps are dropped.
    If the current task has made no such visit, the list is empty and nothing changes.
    """
    saver = internals.checkpointer(config, journal.saver)
    assert saver
    old, dropped = await _stored(saver, _newest(config)), list[CheckpointTuple]()
    while old and old.metadata["source"] != "input" and not set(nodes) & set(internals.triggered_nodes(old)):
        dropped.append(old)
        old = await _stored(saver, old.parent_config) if old.parent_config else None
    if old is None or old.metadata["source"] == "input":
        return []
    if any(each.metadata["source"] == "update" for each in dropped):
        raise ResumeError(
            "The run cannot go on, since that would drop what update_state has changed since it ended. "
            "The thread is untouched. Give it a new task."
        )

    new, places = _copy_of(old), []
    writes = {internals.NO_TASK: internals.writes_of_task(old, internals.NO_TASK, answers=False)}
    later = sorted({task for each in dropped for task, _, _ in each.pending_writes or ()})
    before, after = await internals.tasks_after(graph, old, saver), await internals.tasks_after(graph, new, saver)
    await _check_graph(graph, journal, old, before)
    _check_fork(journal, tuple(journal.origin(_place(config, was.name, was.id)) for was in before))
    for was, task in zip(before, after, strict=True):
        origin = journal.origin(_place(config, was.name, was.id))
        await journal.append(Moved(key=_place(config, task.name, task.id), origin=origin))
        writes[task.id] = internals.writes_of_task(old, was.id, results=task.name not in nodes)
        if task.name in nodes:
            await journal.append(Reentered(key=origin, dropped=later))
            places.append(origin)
    for id, own in writes.items():
        if own:
            await either(saver.put_writes, saver.aput_writes, new.config, own, id)
    # The checkpoint is stored last, so that a crash cannot leave its tasks without their places.
    parent = {**_newest(config), **(old.parent_config or {}), "metadata": config.get("metadata", {})}
    await either(saver.put, saver.aput, parent, new.checkpoint, new.metadata, {})
    return places


async def _check_graph(
    graph: RunnableGraph, journal: Journal, old: CheckpointTuple, tasks: Sequence[PregelTask]
) -> None:
    """Raise `ResumeError` if a deploy has left the graph unable to find the work after this checkpoint."""
    await check_shape(journal, old.config, graph.shape())
    stored = {task for task, _, _ in old.pending_writes or ()} - {internals.NO_TASK}
    found = {task.name for task in tasks if task.id in stored}
    if stored - {task.id for task in tasks} and (lost := set(internals.triggered_nodes(old)) - found):
        raise refusal([f"node {min(lost)} is gone, or has other joins"])


def _check_fork(journal: Journal, places: tuple[str, ...]) -> None:
    """Raise `ResumeError` if the run forked after the work at these places, whose writes it then cannot replay."""
    has_inherited = any(branch.startswith(INHERITED) for branch in journal.lines())
    worked_at = (entry.place if isinstance(entry, Halted) else entry.key for entry in journal.entries(Entry))
    if has_inherited and not any(place.startswith(places) for place in worked_at):
        raise ResumeError(
            "The run cannot go back to that work, since it is a fork that began after it. The thread is untouched. "
            "Fork again from the step that failed, or give the thread a new task."
        )


async def ending_in(journal: Journal, config: RunnableConfig) -> str | None:
    """Return the `stop_reason` of the graph in a config's namespace, if it has ended."""
    saver = internals.checkpointer(config, journal.saver)
    last = await _stored(saver, _newest(config)) if saver else None
    if last is None or internals.triggered_nodes(last):
        return None
    return cast("str | None", last.checkpoint["channel_values"].get("stop_reason"))


def _copy_of(old: CheckpointTuple) -> CheckpointTuple:
    """Return a copy of a checkpoint, as LangGraph's own `__copy__` would store it."""
    fresh, checkpoint = empty_checkpoint(), copy_checkpoint(old.checkpoint)
    checkpoint["id"], checkpoint["ts"] = fresh["id"], fresh["ts"]
    kept = {key: value for key, value in old.metadata.items() if key in ("parents", "counters_since_delta_snapshot")}
    metadata: Any = {**kept, "source": "fork", "step": old.metadata["step"] + 1}
    return CheckpointTuple(internals.patched(old.config, {"checkpoint_id": fresh["id"]}), checkpoint, metadata)


def _place(config: RunnableConfig, node: str, task: str) -> str:
    return "|".join(filter(None, [internals.namespace(config), f"{node}:{task}"]))


def _newest(config: RunnableConfig) -> RunnableConfig:
    return in_namespace(config, internals.namespace(config))


async def _stored(saver: BaseCheckpointSaver[Any], where: RunnableConfig) -> CheckpointTuple | None:
    return await either(saver.get_tuple, saver.aget_tuple, where)


def branch_of_dropped_visit(scope: Scope, key: str, label: str | None) -> Scope | None:
    """Return the branch in which a dropped visit to this node made a write, so that this visit does not repeat it."""
    journal, node = scope.run.journal, scope.key.rpartition(":")[0]
    for task in (task for entry in journal.entries(Reentered) for task in entry.dropped):
        config = internals.patched(scope.config, {"checkpoint_ns": journal.origin(f"{node}:{task}")})
        branch = Scope(config, scope.run, scope.records).branch(key, label)
        if (line := scope.run.ledger.line(branch.key)) and line.write.status != "failed":
            return branch
    return None


# After a budget's stop


async def note_refusal(scope: Scope) -> None:
    """Store that a budget stopped this scope's call."""
    meter = scope.run.meter
    await scope.run.journal.append(Refused(key=scope.key, budgets=meter.budgets(), ran_out=meter.ran_out()))


async def lift_refusal(scope: Scope) -> None:
    """Reopen a call that other budgets stopped, if its node was cut short before it had written in answer to that."""
    journal = scope.run.journal
    refusal = journal.get(Refused, scope.key)
    if refusal is None or not (ended := journal.ending(scope.key)) or ended.observation.status != "stopped":
        return
    node = re.sub(r"(\|branch:[^|]*)+$", "", scope.key)
    if not (_stands(refusal, scope.run.meter) or journal.has_acted(node, after=refusal.seq)):
        await journal.append(Reentered(key=scope.key))


def _stands(refusal: Refused, meter: Meter) -> bool:
    """Whether the budgets are as they were. If so, tell the meters that had run out, for the callers to stop too."""
    if refusal.budgets != meter.budgets():
        return False
    for each in compress(meter.chain(), refusal.ran_out):
        each.has_refused = True
    return True


async def note_halt(scope: Scope) -> None:
    """Store that the budget ran out in this scope's node."""
    if scope.run.journal.saver:
        graph, meter = scope.key.rpartition("|")[0], scope.run.meter
        halt = Halted(key=graph, place=scope.key, budgets=meter.budgets(), ran_out=meter.ran_out())
        await scope.run.journal.append(halt)


async def leave_open(scope: Scope) -> str:
    """Have a node that raises for a budget's stop make the stopped calls when it runs again. Return advice on that."""
    await scope.run.journal.append(Reentered(key=scope.key))
    return "To go on, resume the thread with invoke(None) under a larger budget." if scope.run.journal.saver else ""


async def lift_halt(graph: RunnableGraph, run: Run, config: RunnableConfig) -> None:
    """Take a graph that a budget stopped back to the node where that ran out, if it is resumed under other budgets.

    Each graph inside does the same when its turn comes. So a team goes back in any case, and leaves it to its agent.
    """
    journal = run.journal
    if (halt := journal.get(Halted, internals.namespace(config))) is None:
        return
    is_unchanged = _stands(halt, run.meter)
    if journal.get(CleanedUp, halt.place) or (is_unchanged and not graph.is_team):
        return
    ending = await ending_in(journal, config)
    if ending == "budget" or (ending is None and not is_unchanged and _is_still_halting(journal, halt)):
        await reenter(graph, journal, config, [halt.place.rpartition("|")[2].rpartition(":")[0]])


def _is_still_halting(journal: Journal, halt: Halted) -> bool:
    """Whether an unfinished graph was cut short on its way from a budget's stop to its end, with no write since."""
    was_lifted = any(entry.seq > halt.seq for entry in journal.entries(Reentered, halt.place))
    return not was_lifted and not journal.has_acted(halt.key, after=halt.seq)
