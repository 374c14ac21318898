"""Tell a thread's branches apart, and so which of its writes a checkpoint knows of.

A thread's checkpoints form a tree. A write becomes part of the state when its superstep ends, so a checkpoint knows of
it if one of its ancestors ended that superstep. LangGraph's ids rise with each checkpoint, in any namespace.
"""

from __future__ import annotations

import uuid
from bisect import bisect
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise, takewhile
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple

from wayline.engine.run import internals
from wayline.engine.run.entries import Resolved
from wayline.engine.run.journal import Journal, listed
from wayline.engine.run.ledger import Line
from wayline.engine.run.savers import in_namespace
from wayline.engine.run.sync_async import either
from wayline.state.values import digest
from wayline.state.writes import Write

Name = tuple[str, float]
_LONGEST_PAGE = 64
_MOST_CALLS = 256


class Checkpoints:
    """Reads the checkpoints of a thread's outermost graph, or of a subgraph, without their large values."""

    def __init__(self, journal: Journal, namespace: str = "") -> None:
        assert journal.saver
        self._saver: BaseCheckpointSaver[Any] = journal.saver.inner
        self._where: RunnableConfig = {"configurable": {"thread_id": journal.thread, "checkpoint_ns": namespace}}

    async def get(self, checkpoint: str | None = None) -> CheckpointTuple | None:
        """Return the checkpoint with this id, or the newest."""
        where = internals.patched(self._where, {"checkpoint_id": checkpoint}) if checkpoint else self._where
        return await either(self._saver.get_tuple, self._saver.aget_tuple, where)

    async def oldest_first(self) -> list[CheckpointTuple]:
        return sorted(await listed(self._saver, self._where), key=id_of)

    async def has_updated_an_older(self) -> bool:
        """Return whether `update_state` has begun a branch at a checkpoint that was not the newest."""
        for update in await listed(self._saver, self._where, filter={"source": "update"}):
            if await begins_a_branch(self._saver, update):
                return True
        return False

    async def since(self, mark: str, last: CheckpointTuple) -> tuple[bool, bool]:
        """Return whether the thread forked between an id and a checkpoint, and whether a task then ran to its end."""
        current, has_ended, size = last, False, 1
        page: list[CheckpointTuple] = []
        while id_of(current) > mark:
            has_ended = has_ended or _ends_a_task(current)
            if not page:
                size = min(2 * size, _LONGEST_PAGE)
                page = await listed(self._saver, self._where, before=current.config, limit=size)
            if not page:  # with no mark, a fork may have been among the checkpoints that were pruned
                return not mark and parent_of(current) is not None, has_ended
            previous = page.pop(0)
            if _source(current) == "fork" or parent_of(current) != id_of(previous):
                return True, has_ended
            current = previous
        return False, has_ended


@dataclass(frozen=True)
class Pruned:
    """What a prune leaves of the runs that it deletes. It counts only while its base is the oldest checkpoint."""

    before: str = ""
    """The id before which runs were deleted."""
    writes: list[Write] = field(default_factory=list)
    """Those of their writes that no later checkpoint knows of."""
    made: list[str] = field(default_factory=list)
    """The digests of the latest of their other calls, so that a fork makes no write ask that the thread often makes."""

    @staticmethod
    def name(base: str) -> str:
        return f"pruned:{uuid.UUID(base).hex}"

    async def store(self, journal: Journal, base: str) -> None:
        await journal.stored.keep({self.name(base): vars(self)})

    @classmethod
    async def load(cls, journal: Journal, oldest: CheckpointTuple) -> Pruned:
        found = await journal.stored.read([cls.name(id_of(oldest))]) if parent_of(oldest) else {}
        return cls(**next(iter(found.values()), {}))


@dataclass
class Lineage:
    """One checkpoint with its ancestors, beside all the runs of its thread."""

    runs: list[Journal]
    """Oldest first."""
    ancestors: list[CheckpointTuple]
    """Oldest first, and ending with the checkpoint itself."""
    breaks: list[str]
    """The ids of the thread's checkpoints that did not just end the superstep of the one stored before them."""
    others: set[str]
    """The ids of the thread's checkpoints that are not among the ancestors."""
    pruned: Pruned

    @classmethod
    async def of(cls, journal: Journal, checkpoint: str) -> Lineage:
        stored = await Checkpoints(journal).oldest_first()
        breaks = [
            id_of(each)
            for previous, each in pairwise(stored)
            if _source(each) != "loop" or parent_of(each) != id_of(previous)
        ]
        ancestors = list(_ancestors(stored, checkpoint))[::-1]
        others = set(map(id_of, stored)) - set(map(id_of, ancestors))
        pruned = await Pruned.load(journal, stored[0]) if stored else Pruned()
        return cls(await journal.runs_of_thread(), ancestors, breaks, others, pruned)

    def __post_init__(self) -> None:
        self._steps = [id_of(each) for each in self.ancestors if _source(each) == "loop"]
        self._starts = [run.id for run in self.runs if not run.is_nested]
        checks = (entry for run in self.runs for entry in run.entries(Resolved))
        self._checks = {name_of(entry.write): entry for entry in checks}

    def check_of(self, write: Write) -> Resolved | None:
        """Return what a person has found out about a write, in any run."""
        return self._checks.get(name_of(write))

    def checked(self, write: Write) -> Write:
        """Return a write with what a person has found out about it."""
        return check.write if (check := self.check_of(write)) else write

    def has_task_begun(self) -> bool:
        """Return whether a node has run since the last input. Until then, the state has the last task's totals."""
        since_input = takewhile(lambda source: source != "input", map(_source, reversed(self.ancestors)))
        return list(since_input).count("loop") > 1

    def origin(self) -> Journal | None:
        """Return the run that made the checkpoint's state. An update or a copy is no run's own work."""
        made = [id_of(each) for each in self.ancestors if _source(each) in ("loop", "input")]
        return next((run for run in reversed(self.runs) if made and not run.is_nested and run.id < made[-1]), None)

    def knows(self, run: Journal, branch: str) -> bool:
        """Return whether an ancestor took in a write, before the thread left the work that the write was part of."""
        return self.knows_work(run, max(run.began(branch).checkpoint, run.id))

    def knows_work(self, run: Journal, began: str) -> bool:
        """Return the same of any work of a run, given the id of the newest checkpoint when it began."""
        step = _first_after(began, self._steps)
        left = _first_after(began, self.breaks if run.is_nested else self._starts)
        return began not in self.others and step is not None and (left is None or step < left)

    def has_moved_on_from(self, began: str) -> bool:
        """Return whether work that began at this id was on the checkpoint's own branch, and a new task has followed."""
        return began not in self.others and any(
            _source(each) == "input" and id_of(each) > began for each in self.ancestors
        )

    def lines(self, run: Journal) -> dict[str, Line]:
        """Return a run's lines by branch, with what a person has found out about them, even in a later run."""
        return {
            branch: Line.resolved(check) if (check := self.check_of(line.write)) else line
            for branch, line in run.lines().items()
        }

    def split(self, before: str | None = None) -> tuple[list[Write], list[Write]]:
        """Return the writes that may have taken effect: those that the checkpoint knows of, and the others.

        With `before`, the others that began after that checkpoint are left out.
        """
        known: dict[Name, Write] = {}
        others = {name_of(write): self.checked(write) for write in self.pruned.writes}
        for run in (run for run in self.runs if run.id >= self.pruned.before):
            for branch, line in self.lines(run).items():
                if self.knows(run, branch):
                    known[name_of(line.write)] = line.write
                elif before is None or run.began(branch).checkpoint < before:
                    others[name_of(line.write)] = line.write
        return (
            [write for write in known.values() if write.counts],
            [write for name, write in others.items() if write.counts and name not in known],
        )

    def pruned_before(self, id: str) -> Pruned:
        """Return what is to be left of the runs that began before an id, if this checkpoint becomes the oldest."""
        known, others = replace(self, runs=[run for run in self.runs if run.id < id]).split()
        made = [*self.pruned.made, *(digest(write.tool, write.args) for write in known if write.status == "done")]
        return Pruned(id, others, list(dict.fromkeys(reversed(made)))[:_MOST_CALLS][::-1])


async def begins_a_branch(saver: BaseCheckpointSaver[Any], stored: CheckpointTuple) -> bool:
    """Return whether a checkpoint was made from another than the one that was then the newest."""
    where = in_namespace(stored.config, internals.namespace(stored.config))
    previous = await listed(saver, where, before=stored.config, limit=1)
    return bool(previous) and id_of(previous[0]) != parent_of(stored)


def id_of(stored: CheckpointTuple) -> str:
    return stored.checkpoint["id"]


def name_of(write: Write) -> Name:
    """Return what a write has in common with a fork's copy of it, and with no other write."""
    return write.key, write.at


def _first_after(id: str, ids: list[str]) -> str | None:
    at = bisect(ids, id)
    return ids[at] if at < len(ids) else None


def _source(stored: CheckpointTuple) -> str | None:
    return stored.metadata.get("source")


def _ends_a_task(stored: CheckpointTuple) -> bool:
    """Return whether no node is left to run. Large `Send`s are only references here, so none is read."""
    has_sends = bool(stored.checkpoint["channel_values"].get(internals.SENDS))
    return _source(stored) == "loop" and not (
        has_sends or internals.triggered_nodes(stored._replace(pending_writes=[]))
    )


def parent_of(stored: CheckpointTuple) -> str | None:
    return stored.parent_config["configurable"].get("checkpoint_id") if stored.parent_config else None


def _ancestors(stored: list[CheckpointTuple], checkpoint: str) -> Iterator[CheckpointTuple]:
    """Yield a checkpoint and its ancestors. A copy descends from its original, though it is stored beside it."""
    wanted: str | None = checkpoint
    copy: CheckpointTuple | None = None
    for each in reversed(stored):
        if id_of(each) == wanted or (copy and _is_copy_of(copy, each)):
            yield each
            wanted, copy = parent_of(each), each if _source(each) == "fork" else None


def _is_copy_of(copy: CheckpointTuple, original: CheckpointTuple) -> bool:
    return (
        parent_of(copy) == parent_of(original)
        and copy.metadata["step"] == original.metadata["step"] + 1
        and copy.checkpoint["channel_versions"] == original.checkpoint["channel_versions"]
    )
