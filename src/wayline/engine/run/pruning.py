"""Prune a live thread: delete what its old tasks stored, and keep all that its later ones need.

The thread is cut where a task began, at a *base* checkpoint from which all later ones descend. LangGraph's ids rise
with time in every namespace, so what is older than the base's run is old. Two things are stored first, and neither
changes what the thread means: the base gets the whole values of its delta channels, and the old writes that it does not
know of are listed for forks. The rest is one transaction, so a prune may be killed anywhere.
"""

import gc
import gzip
import re
from bisect import bisect
from dataclasses import dataclass
from types import FunctionType, ModuleType
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.pregel import Pregel

from wayline.engine.run import inbox, internals, unknown_writes
from wayline.engine.run.deleting import Deletion, storage_of
from wayline.engine.run.journal import NAMESPACE, Journal, listed
from wayline.engine.run.lineage import Lineage, Pruned, id_of, parent_of
from wayline.engine.run.locks import locked
from wayline.engine.run.packing_saver import PackingSaver, packing
from wayline.engine.run.savers import in_namespace
from wayline.engine.run.stored_children import CHILDREN
from wayline.engine.run.sync_async import either
from wayline.state import media, tables
from wayline.state.errors import AuthorError, ResumeError
from wayline.state.values import clip

AnyGraph = Pregel[Any, Any, Any, Any]
Namespaces = dict[str, list[CheckpointTuple]]
"""A thread's checkpoints as they are stored, by namespace and oldest first."""
_OURS = "wayline:"
_VALUE = re.compile(rf"(?:pack|draft|variables|pruned):[0-9a-f]{{32}}|{media.NAME.pattern}|{tables.NAME.pattern}")
"""The name of a stored value. One of another kind is never deleted."""


@dataclass(frozen=True)
class Pruning:
    """A prune of which only the deletion is left to do."""

    base: str
    """The id of the oldest checkpoint that stays."""
    tasks: int
    """How many tasks go."""
    deletion: Deletion


async def prune(graph: AnyGraph, saver: BaseCheckpointSaver[Any], thread: object, keep: int) -> int:
    """Prune a thread under its lock, and return how many tasks were deleted."""
    if not isinstance(keep, int) or isinstance(keep, bool) or keep < 1:
        raise AuthorError(
            f"keep must be a number of tasks from 1, not {clip(repr(keep), 80)}. To keep nothing, delete the thread."
        )
    inner = packing(saver).inner
    storage_of(inner)
    async with locked(inner, thread):
        if (pruning := await prepare(graph, inner, str(thread), keep)) is None:
            return 0
        await pruning.deletion.apply(inner)
        return pruning.tasks


async def prepare(graph: AnyGraph, saver: BaseCheckpointSaver[Any], thread: str, keep: int) -> Pruning | None:
    """Make a thread ready to lose all but `keep` tasks and an unfinished one. Return None if it has no older task.

    The caller keeps runs off the thread until it has applied the deletion.
    """
    view = internals.checkpointer_of(graph, saver)
    stored = await _checkpoints(saver, thread)
    if not (own := stored.get("")):
        return None
    starts = await _task_starts(view, own, [id_of(run) for run in stored.get(NAMESPACE, ())])
    # An unfinished task is not counted, since it may have yet to close off the task before it.
    keep += await _is_unfinished(view, own[-1].config)
    if not (
        at := next((at for at in reversed(list(starts)[: max(0, len(starts) - keep + 1)]) if _all_descend(own[at:])), 0)
    ):
        return None
    base, cut = id_of(own[at]), starts[at]
    await _make_base(graph, view, own[at])
    journal = Journal(saver, {"configurable": {"thread_id": thread}})
    await (await Lineage.of(journal, base)).pruned_before(cut).store(journal, base)
    firsts = await _first_needed(graph, view, stored, cut)

    stored = await _checkpoints(saver, thread)  # with the base as it is now
    kept = {
        name: [each for each in stored[name] if id_of(each) >= firsts.get(name, "")]
        for name in stored
        if not _is_value(name)
    }
    kept |= await _values_in_use(view, stored, kept, Pruned.name(base))
    deletion = Deletion(thread)
    for name, checkpoints in stored.items():
        if not kept.get(name):
            deletion.namespaces.append(name)
        elif gone := checkpoints[: -len(kept[name])]:
            deletion.checkpoints[name] = list(map(id_of, gone))
        elif name.startswith(inbox.NAMESPACE):
            deletion.writes[name, id_of(checkpoints[0])] = inbox.spent_rows(checkpoints[0], cut)
    return Pruning(base, sum(start < at for start in {0, *starts}), deletion)


async def _checkpoints(saver: BaseCheckpointSaver[Any], thread: str) -> Namespaces:
    stored: Namespaces = {}
    for each in sorted(await listed(saver, {"configurable": {"thread_id": thread}}), key=id_of):
        stored.setdefault(internals.namespace(each.config), []).append(each)
    return stored


async def _whole(view: BaseCheckpointSaver[Any], where: RunnableConfig) -> CheckpointTuple:
    """Return a checkpoint with its large values."""
    saver = packing(view)
    found = await either(saver.get_tuple, saver.aget_tuple, where)
    assert found
    return found


async def _is_unfinished(view: BaseCheckpointSaver[Any], where: RunnableConfig) -> bool:
    return bool(internals.Superstep.after(await _whole(view, where)).due)


async def _task_starts(
    view: BaseCheckpointSaver[Any], checkpoints: list[CheckpointTuple], runs: list[str]
) -> dict[int, str]:
    """Return the index of each checkpoint that is a task's first, with the id before which that task stored nothing.

    That id is its run's. A plain LangGraph graph has no runs of its own, so there it is the checkpoint's.
    """
    starts = {}
    for at, each in enumerate(checkpoints):
        previous, source = checkpoints[at - 1] if at else None, each.metadata.get("source")
        begun = runs[bisect(runs, id_of(previous) if previous else "") : bisect(runs, id_of(each))]
        if source == "input" and (begun or not runs):
            starts[at] = max(begun, default=id_of(each))
        elif source == "loop" and begun and not (previous and await _goes_on_from(view, previous, each)):
            starts[at] = max(begun)  # under `durability="exit"`, a task stores no checkpoint for its input
    return starts


async def _goes_on_from(view: BaseCheckpointSaver[Any], previous: CheckpointTuple, each: CheckpointTuple) -> bool:
    """Return whether a checkpoint may be the work of an earlier task: in a fork, or after an unfinished checkpoint."""
    return parent_of(each) != id_of(previous) or await _is_unfinished(view, previous.config)


def _all_descend(checkpoints: list[CheckpointTuple]) -> bool:
    """Return whether the checkpoints after the first all descend from it."""
    return all((parent_of(each) or "") >= id_of(checkpoints[0]) for each in checkpoints[1:])


async def _make_base(graph: AnyGraph, view: BaseCheckpointSaver[Any], stored: CheckpointTuple) -> None:
    """Store a checkpoint again with the values of its delta channels, so that it needs no ancestor."""
    saved = await _whole(view, stored.config)
    checkpoint, versions = saved.checkpoint, saved.checkpoint["channel_versions"]
    values = await internals.replayed_values(graph, saved, packing(view))
    deltas = versions.keys() & saved.metadata.get("counters_since_delta_snapshot", {})
    if lost := deltas - values.keys() - checkpoint["channel_values"].keys():
        raise ResumeError(
            f"The thread has the state key {min(lost)!r}, which this graph cannot read. The thread is untouched. "
            "Prune it with the graph that runs it."
        )
    if not values:
        return
    whole = {**checkpoint, "channel_values": {**checkpoint["channel_values"], **values}}
    parent = saved.parent_config or in_namespace(saved.config, internals.namespace(saved.config))
    # A new wrapper has read no pack, so the values get one of their own and keep no old one alive.
    saver = internals.checkpointer_of(graph, packing(view).inner) if isinstance(view, PackingSaver) else view
    await either(saver.put, saver.aput, parent, whole, saved.metadata, {key: versions[key] for key in values})


async def _first_needed(
    graph: AnyGraph, view: BaseCheckpointSaver[Any], stored: Namespaces, cut: str
) -> dict[str, str]:
    """Return the id from which each namespace's checkpoints stay. Stored values are left out."""
    last_signed = [step for step in stored.get(unknown_writes.REGISTER, ()) if id_of(step) < cut][-1:]
    handing_on = {f"{place}|{NAMESPACE}" for place in unknown_writes.places_in(last_signed)}
    firsts = {}
    for name, checkpoints in stored.items():
        if _is_value(name):
            continue
        if name == unknown_writes.REGISTER:
            firsts[name] = id_of(last_signed[0]) if last_signed else cut
        elif not name or name.endswith(NAMESPACE):
            firsts[name] = "" if name in handing_on else cut
        elif name.startswith(_OURS) and not name.startswith(CHILDREN):
            firsts[name] = ""
        elif ":" in name:  # one task's, so it stays or goes whole
            firsts[name] = "" if id_of(checkpoints[-1]) >= cut else cut
        else:
            firsts[name] = await _base_of_subgraph(graph, view, name, checkpoints, cut)
    return firsts


async def _base_of_subgraph(
    graph: AnyGraph, view: BaseCheckpointSaver[Any], name: str, checkpoints: list[CheckpointTuple], cut: str
) -> str:
    """Give a subgraph with `checkpointer=True`, whose state outlasts a task, a base of its own, and return its id."""
    at = bisect(checkpoints, cut, key=id_of) - 1
    subgraph = next((each for _, each in graph.get_subgraphs(namespace=name, recurse=True)), None)
    if at < 1 or not isinstance(subgraph, Pregel) or not _all_descend(checkpoints[at:]):
        return ""
    await _make_base(subgraph, internals.checkpointer_of(subgraph, view), checkpoints[at])
    return id_of(checkpoints[at])


def _is_value(namespace: str) -> bool:
    return namespace.startswith(_OURS) and bool(_VALUE.fullmatch(namespace.removeprefix(_OURS)))


async def _values_in_use(
    view: BaseCheckpointSaver[Any], stored: Namespaces, kept: Namespaces, *names: str
) -> Namespaces:
    """Return the stored values with these names, and those that the kept checkpoints lead to."""
    used: Namespaces = {}
    saver, wanted = packing(view), set(names)
    for each in (each for checkpoints in kept.values() for each in checkpoints):
        wanted |= (found := _names_in(each))
        if any(name.startswith("pack:") for name in found):
            wanted |= _names_in(await _whole(saver, each.config))
    while wanted:
        if (namespace := _OURS + wanted.pop()) in stored and namespace not in used:
            used[namespace] = stored[namespace]
            wanted |= _names_in(stored[namespace][0])
    return used


def _names_in(stored: CheckpointTuple) -> set[str]:
    """Return the names of stored values in any text of a checkpoint. A user's objects may hold them, at any depth."""
    found: set[str] = set()
    parts: list[Any] = [stored.checkpoint["channel_values"], stored.pending_writes]
    seen, frame = set[int](), tables.loaded_class("pandas", "DataFrame")
    for part in parts:
        if id(part) in seen or isinstance(part, type | ModuleType | FunctionType):
            continue
        seen.add(id(part))
        if isinstance(part, str):
            found.update(_VALUE.findall(part))
        elif isinstance(part, dict):
            table = [gzip.decompress(part["json.gz"]).decode()] if part.keys() == {"reference", "json.gz"} else []
            parts += [*part, *part.values(), *table]
        else:
            parts += [part.to_csv()] if type(part) is frame else gc.get_referents(part)
    return found
