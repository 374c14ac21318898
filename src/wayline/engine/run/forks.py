"""Begin a fork's journal, and tell a run of the writes on its thread's other branches, so that it repeats none unasked.

The list is worked out from the whole thread when it forks, and once more when a task has run to its end on the new
branch, which *settles* it. Every other run takes the list from the run before.
"""

import asyncio
import threading
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.types import StateSnapshot

from wayline.engine.run import internals
from wayline.engine.run.entries import (
    CallEnded,
    CallEntry,
    Entry,
    Forked,
    Replied,
    Result,
    Setback,
    SkippedJoin,
    WeakModel,
    WriteBegan,
)
from wayline.engine.run.graph_shape import GraphShape
from wayline.engine.run.journal import FORMAT, Journal
from wayline.engine.run.ledger import Line
from wayline.engine.run.lineage import Checkpoints, Lineage, id_of, name_of
from wayline.engine.run.sync_async import callers_loop, either
from wayline.state.budget import Usage
from wayline.state.errors import ResumeError
from wayline.state.values import digest
from wayline.state.writes import Write

INHERITED = "inherited:"
"""How the key begins of a write that a fork has in its ledger, and does not replay."""
NO_CHECKPOINT = (
    "The thread has no such checkpoint, or it has been pruned. The thread is untouched. "
    "Take a config from get_state_history."
)
_OF_PARENT = "wayline:branches"
"""The namespace of the journals that hold nothing but the list for a plain LangGraph graph."""


@dataclass
class Kept:
    """What a fork keeps of the superstep that it starts in."""

    entries: list[Entry] = field(default_factory=list)
    """Each under the key that it has in the fork."""
    lines: list[Line] = field(default_factory=list)
    """The writes among them."""

    def write(self, branch: str, line: Line, owner: str) -> None:
        """Keep a write in the ledger, of work that the fork does not come to again."""
        entry: CallEntry = CallEnded(records=[line.call]) if line.call else WriteBegan()
        self.entries.append(replace(entry, key=INHERITED + branch, write=line.write, owner=owner))
        self.lines.append(line)

    def replies(self, run: Journal, before: int) -> None:
        """Keep the `llm()` replies from before an entry, so that a program that starts over words its writes alike."""
        for entry in run.entries(Replied):
            if entry.seq < before and (reply := run.get(Result, entry.branch)):
                branch = INHERITED + entry.branch
                self.entries += [replace(entry, branch=branch), Result(key=branch, value=reply.value)]


def checkpoint_of(state: StateSnapshot) -> str:
    return str(state.config["configurable"].get("checkpoint_id", ""))


async def check_checkpoint(journal: Journal, config: RunnableConfig) -> None:
    """Raise `ResumeError` if a config names a checkpoint that is gone. LangGraph would start from an empty state."""
    addressed = config["configurable"].get("checkpoint_id")
    if addressed and journal.header and not await Checkpoints(journal).get(addressed):
        raise ResumeError(NO_CHECKPOINT)


def other_writes(lineage: Lineage, kept: Iterable[Line]) -> list[Write]:
    """Return the writes that a fork may repeat: those that neither its checkpoint knows of, nor it keeps."""
    names = {name_of(line.write) for line in kept}
    return [write for write in lineage.split()[1] if name_of(write) not in names]


async def begin_fork(
    journal: Journal, old: StateSnapshot, shape: GraphShape, kept: Kept | None = None, copy: str = ""
) -> None:
    """Begin the journal of a run from an old checkpoint. Its ledger has the writes before that, and the `kept` ones.

    `copy` is the id of the checkpoint that the run goes on from, if that has been stored already.
    """
    lineage, inherited, kept = await Lineage.of(journal, checkpoint_of(old)), Kept(), kept or Kept()
    earlier_writes = journal.unknown_writes()
    if origin := lineage.origin():
        known = {branch: line for branch, line in lineage.lines(origin).items() if lineage.knows(origin, branch)}
        inherited.replies(origin, before=max((origin.began(branch).seq for branch in known), default=0))
        for branch, line in known.items():
            inherited.write(branch, line, origin.began(branch).owner)
        inherited.entries += origin.entries(WeakModel)[:1]
        inherited.entries += [each for each in origin.entries(SkippedJoin) if each.checkpoint < checkpoint_of(old)]
        inherited.entries += _setbacks(origin, [*inherited.lines, *kept.lines])
        earlier_writes += _checked_in_earlier_tasks(lineage, origin)
    usage = old.values.get("usage") if isinstance(old.values, dict) else None
    version = origin.header.format if origin and origin.header else FORMAT  # which is that of its state
    carried = usage if isinstance(usage, Usage) and lineage.has_task_begun() else Usage()
    zone = {"utc_offset": origin.header.utc_offset, "zone": origin.header.zone} if origin and origin.header else {}
    await journal.start(format=version, shape=shape, carried=carried, earlier_writes=earlier_writes, **zone)
    await journal.append(Forked(writes=other_writes(lineage, kept.lines), checkpoint=copy))
    for entry in (*inherited.entries, *kept.entries):
        await journal.append(replace(entry, seq=0, usage=None, meters={}))
    for branch, line in journal.lines().items():
        if branch.startswith(INHERITED) and (check := lineage.check_of(line.write)):
            await journal.append(replace(check, key=branch, seq=0))


def _setbacks(origin: Journal, lines: list[Line]) -> list[Setback]:
    """Return the setbacks of a run's subagents and tools, for a fork that has these of its writes."""
    setbacks = [entry for entry in origin.entries(Setback) if not entry.tool]
    for owner, ledger in origin.ledgers.items():
        setbacks += [Setback(key=owner, tool=tool, writes=writes) for tool, writes in ledger.setbacks.items()]
    count = max((line.write.number + 1 for line in lines), default=0)
    return [replace(entry, writes=min(entry.writes, count)) for entry in setbacks if count]


def _checked_in_earlier_tasks(lineage: Lineage, origin: Journal) -> list[Write]:
    """Return the writes that earlier tasks handed to a run, and that a person has checked."""
    handed = map(lineage.checked, origin.header.earlier_writes if origin.header else ())
    return [write for write in handed if write.status != "unknown"]


@dataclass(frozen=True)
class Note:
    """What was last stored of a thread's other branches."""

    mark: str = ""
    """An id: the note holds for the checkpoints before it."""
    forked: Forked = field(default_factory=Forked)

    @classmethod
    def of(cls, run: Journal) -> "Note":
        if forked := run.get(Forked):
            return cls(run.id, forked)
        # The releases stored no list, and a run may have died before it could.
        header = run.header
        is_missing = header is None or header.format < FORMAT or header.has_branches or header.carried is not None
        return cls("" if is_missing else run.id)

    @property
    def has_branches(self) -> bool:
        """Whether other branches have made writes, or that is not known."""
        return not self.mark or bool(self.forked.writes)


async def note_other_branches(journal: Journal, addressed: str | None, note: Note | None) -> None:
    """Tell an outermost run of the other branches' writes, unless `begin_fork` has.

    That is a new task at an old checkpoint or after a fork, or a run that an earlier release began.
    """
    has_branches = note is not None and note.has_branches
    if journal.get(Forked) or not (addressed or has_branches) or (newest := await Checkpoints(journal).get()) is None:
        return
    if addressed not in (None, id_of(newest)) or (journal.header and journal.header.carried is not None):
        await journal.append(_for_run(_unsettled(await Lineage.of(journal, addressed or id_of(newest))), journal))
    elif note and has_branches:
        await journal.append(_for_run(await _brought_up_to(newest, journal, note), journal))


async def note_branches_of_parent(journal: Journal, config: RunnableConfig) -> None:
    """Tell a run inside a plain LangGraph graph of the other branches' writes.

    The first such run of an invocation works the list out before any has written, and stores it for the next one.
    """
    if journal.saver is None:
        return
    start, forks_here, notes = internals.outermost_start(config)
    if start and journal.thread not in notes:
        loop = callers_loop()  # a blocking call must not wait for a task on the loop that it blocks
        turn = notes.setdefault((journal.thread, loop), asyncio.Lock() if loop else threading.Lock())
        await either(turn.acquire, turn.acquire)
        try:
            if journal.thread not in notes:
                notes.setdefault(journal.thread, await _list_of_parent(journal, start, forks_here=forks_here))
        finally:
            turn.release()
    forked = notes.get(journal.thread)
    if start and await _is_in_forked_subgraph(journal, config):
        forked = _unsettled(await Lineage.of(journal, start))
    if forked and forked.writes:
        journal.add(_for_run(forked, journal))


async def _is_in_forked_subgraph(journal: Journal, config: RunnableConfig) -> bool:
    """Whether an update has forked a subgraph around this run. That leaves no mark on the outermost graph."""
    subgraphs = internals.graphs_around(config)[:-1]
    for graph in subgraphs:
        if "has_forked" not in graph.notes and (position := graph.position()):
            graph.notes["has_forked"] = await Checkpoints(journal, position.namespace).has_updated_an_older()
    return any(graph.notes.get("has_forked") for graph in subgraphs)


async def _list_of_parent(journal: Journal, start: str, *, forks_here: bool) -> Forked:
    shared = Journal(journal.saver, {"configurable": {"thread_id": journal.thread, "checkpoint_ns": _OF_PARENT}})
    if forks_here:
        forked = _unsettled(await Lineage.of(journal, start))
    elif first := await Checkpoints(journal).get(start):
        await shared.load()
        # Where a fork is resumed, what began after its checkpoint is its own work.
        forked = await _brought_up_to(first, journal, Note.of(shared), before=start)
    else:
        return Forked()
    await shared.start(has_branches=bool(forked.writes))
    if forked.writes:
        await shared.append(forked)
    return forked


async def _brought_up_to(last: CheckpointTuple, journal: Journal, note: Note, before: str | None = None) -> Forked:
    """Return the list for a run that goes on from a checkpoint. Mostly that takes only those since the note."""
    has_forked, has_ended = await Checkpoints(journal).since(note.mark, last)
    settles = has_ended and note.forked.writes and not note.forked.is_settled
    if not (has_forked or settles):
        return Forked(writes=note.forked.writes, is_settled=note.forked.is_settled)
    lineage = await Lineage.of(journal, id_of(last))
    if not has_ended:
        return _unsettled(lineage, before)
    known, others = lineage.split(before)
    made_here = {digest(write.tool, write.args) for write in known} | set(lineage.pruned.made)
    return Forked(writes=[each for each in others if digest(each.tool, each.args) not in made_here], is_settled=True)


def _unsettled(lineage: Lineage, before: str | None = None) -> Forked:
    return Forked(writes=lineage.split(before)[1])


def _for_run(forked: Forked, run: Journal) -> Forked:
    """Return an entry with the list, but for the run's own writes."""
    own = {name_of(line.write) for branch, line in run.lines().items() if not branch.startswith(INHERITED)}
    return Forked(writes=[write for write in forked.writes if name_of(write) not in own], is_settled=forked.is_settled)
