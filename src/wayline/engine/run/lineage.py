"""Tell a thread's branches apart, and so which of its writes a checkpoint knows of.

A thread's checkpoints form a tree. A write becomes part of the state when its superstep ends, so a checkpoint knows of
it if one of its ancestors ended that superstep. LangGraph's ids rise with each checkpoint, in any namespace.
"""

from __future__ import annotations

import functools
from bisect import bisect
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple

from wayline.engine.run import internals
from wayline.engine.run.journal import Journal, listed
from wayline.engine.run.ledger import Line
from wayline.engine.run.sync_async import either


@functools.lru_cache(256)
def _last_verdict(thread: str) -> list[tuple[str, bool]]:
    """Return a cell with the thread's last answer from `is_on_fork`, so that a resume reads only newer checkpoints."""
    return [("", False)]


class Checkpoints:
    """Reads the checkpoints of a thread's outermost graph, without their large values."""

    def __init__(self, journal: Journal) -> None:
        assert journal.saver
        self.thread = journal.thread
        self._saver: BaseCheckpointSaver[Any] = journal.saver.inner
        self._where: RunnableConfig = {"configurable": {"thread_id": journal.thread, "checkpoint_ns": ""}}

    async def newest(self) -> CheckpointTuple | None:
        return await either(self._saver.get_tuple, self._saver.aget_tuple, self._where)

    async def oldest_first(self) -> list[CheckpointTuple]:
        return sorted(await listed(self._saver, self._where), key=id_of)

    async def is_on_fork(self, checkpoint: str) -> bool:
        """Return whether the thread had forked, when it got to a checkpoint, since a task last ran to its end."""
        where = internals.patched(self._where, {"checkpoint_id": checkpoint})
        current, last = await either(self._saver.get_tuple, self._saver.aget_tuple, where), _last_verdict(self.thread)
        (known, verdict), is_on_fork = last[0], False
        while current and not _ends_a_task(current) and not is_on_fork:
            if id_of(current) == known:
                is_on_fork = verdict
                break
            previous = next(iter(await listed(self._saver, self._where, before=current.config, limit=1)), None)
            is_on_fork = previous is not None and (_source(current) == "fork" or _parent_of(current) != id_of(previous))
            current = previous
        last[0] = checkpoint, is_on_fork
        return is_on_fork


@dataclass
class Lineage:
    """One checkpoint with its ancestors, beside all the runs of its thread."""

    runs: list[Journal]
    """Oldest first."""
    ancestors: list[CheckpointTuple]
    """Oldest first, and ending with the checkpoint itself."""
    breaks: list[str]
    """The ids of the thread's checkpoints that did not just end the superstep of the one stored before them."""

    @classmethod
    async def of(cls, journal: Journal, checkpoint: str) -> Lineage:
        stored = await Checkpoints(journal).oldest_first()
        breaks = [
            id_of(each)
            for previous, each in pairwise(stored)
            if _source(each) != "loop" or _parent_of(each) != id_of(previous)
        ]
        return cls(await journal.runs_of_thread(), list(_ancestors(stored, checkpoint))[::-1], breaks)

    def __post_init__(self) -> None:
        self._steps = [id_of(each) for each in self.ancestors if _source(each) == "loop"]
        self._starts = [run.id for run in self.runs if not run.is_nested]

    def origin(self) -> Journal | None:
        """Return the run that made the checkpoint's state. An update or a copy is no run's own work."""
        made = [id_of(each) for each in self.ancestors if _source(each) in ("loop", "input")]
        return next((run for run in reversed(self.runs) if made and not run.is_nested and run.id < made[-1]), None)

    def knows(self, run: Journal, branch: str) -> bool:
        """Return whether an ancestor took in a write, before the thread left the work that the write was part of."""
        began = max(run.began(branch).checkpoint, run.id)
        step, left = (
            _first_after(began, self._steps),
            _first_after(began, self.breaks if run.is_nested else self._starts),
        )
        return step is not None and (left is None or step < left)

    def other_writes(self, before: str | None = None) -> list[Line]:
        """Return the writes that may have taken effect and that the checkpoint does not know of, oldest first.

        With `before`, those that began after that checkpoint are left out.
        """
        found: dict[tuple[str, float], Line] = {}
        known = set()
        for run in self.runs:
            for branch, line in run.lines().items():
                if self.knows(run, branch):
                    known.add(name_of(line))
                elif before is None or run.began(branch).checkpoint < before:
                    found[name_of(line)] = line
        return [line for name, line in found.items() if name not in known and line.write.counts]


def id_of(stored: CheckpointTuple) -> str:
    return stored.checkpoint["id"]


def name_of(line: Line) -> tuple[str, float]:
    """Return what a write has in common with a fork's copy of it, and with no other write."""
    return line.write.key, line.write.at


def _first_after(id: str, ids: list[str]) -> str | None:
    at = bisect(ids, id)
    return ids[at] if at < len(ids) else None


def _source(stored: CheckpointTuple) -> str | None:
    return stored.metadata.get("source")


def _ends_a_task(stored: CheckpointTuple) -> bool:
    return _source(stored) == "loop" and not internals.triggered_nodes(stored)


def _parent_of(stored: CheckpointTuple) -> str | None:
    return stored.parent_config["configurable"].get("checkpoint_id") if stored.parent_config else None


def _ancestors(stored: list[CheckpointTuple], checkpoint: str) -> Iterator[CheckpointTuple]:
    """Yield a checkpoint and its ancestors. A copy descends from its original, though it is stored beside it."""
    wanted: str | None = checkpoint
    copy: CheckpointTuple | None = None
    for each in reversed(stored):
        if id_of(each) == wanted or (copy and _is_copy_of(copy, each)):
            yield each
            wanted, copy = _parent_of(each), each if _source(each) == "fork" else None


def _is_copy_of(copy: CheckpointTuple, original: CheckpointTuple) -> bool:
    return (
        _parent_of(copy) == _parent_of(original)
        and copy.metadata["step"] == original.metadata["step"] + 1
        and copy.checkpoint["channel_versions"] == original.checkpoint["channel_versions"]
    )
