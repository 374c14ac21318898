"""Begin a fork's journal, and tell a run of the writes on its thread's other branches, so that it repeats none unasked.

A branch counts as a fork until a task has run to its end on it.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from langchain_core.runnables import RunnableConfig
from langgraph.types import StateSnapshot

from wayline.engine.run import internals
from wayline.engine.run.entries import CallEnded, CallEntry, Entry, Forked, WeakModel, WriteBegan
from wayline.engine.run.journal import FORMAT, Journal
from wayline.engine.run.ledger import Line
from wayline.engine.run.lineage import Checkpoints, Lineage, id_of, name_of
from wayline.state.budget import Usage

INHERITED = "inherited:"
"""How the key begins of a write that a fork has in its ledger, and does not replay."""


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


def checkpoint_of(state: StateSnapshot) -> str:
    return str(state.config["configurable"].get("checkpoint_id", ""))


def other_writes(lineage: Lineage, kept: Iterable[Line]) -> list[Line]:
    """Return the writes that a fork may repeat: those that neither its checkpoint knows of, nor it keeps."""
    names = set(map(name_of, kept))
    return [line for line in lineage.other_writes() if name_of(line) not in names]


async def begin_fork(
    journal: Journal, old: StateSnapshot, shape: list[str], kept: Kept | None = None, copy: str = ""
) -> None:
    """Begin the journal of a run from an old checkpoint. Its ledger has the writes before that, and the `kept` ones.

    `copy` is the id of the checkpoint that the run goes on from, if that has been stored already.
    """
    if journal.header is None:
        await journal.load()  # for the thread's unknown writes
    lineage, inherited, kept = await Lineage.of(journal, checkpoint_of(old)), Kept(), kept or Kept()
    if origin := lineage.origin():
        for branch, line in origin.lines().items():
            if lineage.knows(origin, branch):
                inherited.write(branch, line, origin.began(branch).owner)
        inherited.entries += origin.entries(WeakModel)[:1]
    usage = old.values.get("usage") if isinstance(old.values, dict) else None
    version = origin.header.format if origin and origin.header else FORMAT  # which is that of its state
    carried = usage if isinstance(usage, Usage) else Usage()
    await journal.start(format=version, shape=shape, carried=carried, earlier_writes=journal.unknown_writes())
    writes = [line.write for line in other_writes(lineage, kept.lines)]
    await journal.append(Forked(writes=writes, checkpoint=copy))
    for entry in (*inherited.entries, *kept.entries):
        await journal.append(replace(entry, seq=0, usage=None, meters={}))


def may_be_fork(run: Journal) -> bool:
    """Whether a stored run is a fork, or may be one: earlier releases did not always say."""
    header = run.header
    return header is not None and (header.carried is not None or header.format < FORMAT or bool(run.get(Forked)))


async def note_other_branches(journal: Journal, addressed: str | None, *, may_have_forked: bool) -> None:
    """Tell an outermost run of the other branches' writes, if it is a fork that `begin_fork` has not told.

    That is a new task at an old checkpoint or on a branch that `may_have_forked`, or a fork by an earlier release.
    """
    if journal.get(Forked) or not (addressed or may_have_forked):
        return
    checkpoints = Checkpoints(journal)
    if (newest := await checkpoints.newest()) is None:
        return
    is_fork = addressed not in (None, id_of(newest)) or bool(journal.header and journal.header.carried is not None)
    if is_fork or (may_have_forked and await checkpoints.is_on_fork(id_of(newest))):
        lineage = await Lineage.of(journal, addressed or id_of(newest))
        own = (line for branch, line in journal.lines().items() if not branch.startswith(INHERITED))
        await journal.append(Forked(writes=[line.write for line in other_writes(lineage, own)]))


async def note_branches_of_parent(journal: Journal, config: RunnableConfig) -> None:
    """Tell a run inside a plain LangGraph graph of the other branches' writes, if that graph has forked.

    The first such run of an invocation works the list out, before any has written. No run stores it.
    """
    if journal.saver is None:
        return
    start, forks_here, notes = internals.outermost_start(config)
    if start and journal.thread not in notes:
        lines = []
        if forks_here or await Checkpoints(journal).is_on_fork(start):
            # Where a fork is resumed, what began after its checkpoint is its own work.
            lines = (await Lineage.of(journal, start)).other_writes(before=None if forks_here else start)
        notes.setdefault(journal.thread, lines)
    if lines := notes.get(journal.thread, []):
        own = set(map(name_of, journal.lines().values()))
        journal.add(Forked(writes=[line.write for line in lines if name_of(line) not in own]))
