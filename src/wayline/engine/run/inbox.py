"""A thread's events, from when they are sent until a wait takes them.

The events of one name are the writes of one checkpoint, in a namespace of their own. An event's task id is made from
its id, and a checkpointer keeps only the first write under a task id. So sending takes no lock, and one id counts once.
Only the run that has locked the thread takes events, and it stores a `Claim` beside each.
"""

import threading
import uuid
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple

from wayline.engine.run import clock, internals
from wayline.engine.run.entries import Forked, Result
from wayline.engine.run.journal import Journal
from wayline.engine.run.large_values import ONLY_CHECKPOINT, put_only_checkpoint
from wayline.engine.run.lineage import Lineage
from wayline.engine.run.packing_saver import packing
from wayline.engine.run.savers import write_async
from wayline.engine.run.scope import Scope
from wayline.engine.run.sync_async import either
from wayline.state.errors import AuthorError
from wayline.state.trace import Waited
from wayline.state.typed import Note, data_and_note
from wayline.state.values import clip, digest

NAMESPACE = "wayline:events"
"""How the namespaces of events begin. A digest of the name follows."""
LONGEST_NAME = 256
IDS_LAST = 7 * 86_400
"""For how many seconds a prune spares an event that has been taken, so that its id still counts once."""


@dataclass(frozen=True)
class Event:
    id: str
    name: str
    payload: Any
    types: Note
    at: float
    """When it was sent."""
    number: int
    """One more than any other of its name had by then, which orders them whatever the senders' clocks say."""


@dataclass(frozen=True)
class Claim:
    """A wait has taken an event. This is stored before the run's journal says so."""

    event: str
    wait: str
    """The id of the wait's interrupt."""
    run: str
    """The id of the run's journal."""
    checkpoint: str
    """The id of the thread's newest checkpoint at the time. A fork from a later one keeps the claim."""


@dataclass
class _Named:
    """What is known of the events of one name."""

    unclaimed: dict[str, Event] = field(default_factory=dict)
    """By id, oldest first."""
    by_wait: dict[str, Event] = field(default_factory=dict)
    claimed: set[str] = field(default_factory=set)
    stored: set[str] = field(default_factory=set)
    """The waits whose claims the checkpointer has."""
    is_awaited: bool = False
    """Whether a wait has found no event, and has paused. The waits behind it need not look again."""

    def next_for(self, wait: str, sent_by: float | None) -> Event | None:
        in_time = (event for event in self.unclaimed.values() if sent_by is None or event.at <= sent_by)
        return self.by_wait.get(wait) or next(in_time, None)

    def give(self, event: Event, wait: str) -> None:
        self.by_wait[wait] = event
        self.claimed.add(event.id)
        self.unclaimed.pop(event.id, None)


def check_name(name: object, what: str = "name") -> str:
    """Return an event's name or id. Raises `AuthorError` if it cannot be one."""
    if not (isinstance(name, str) and name.strip() and len(name) <= LONGEST_NAME and name.isprintable()):
        raise AuthorError(
            f"An event's {what} must be a text of 1 to {LONGEST_NAME} printable characters, "
            f"and {clip(repr(name), 60)} is not."
        )
    return name


def _refusing_bytes(part: object) -> object:
    if isinstance(part, bytes | bytearray | memoryview):
        raise AuthorError(
            "An event's payload cannot hold bytes. Send them as text, such as base64, or send a file's id."
        )
    return part


class Inbox:
    """One thread's events."""

    def __init__(self, saver: BaseCheckpointSaver[Any], thread: object) -> None:
        self._saver, self._thread = packing(saver), str(thread)
        self._known: dict[str, _Named] = {}
        self._lock = threading.Lock()

    @classmethod
    def of(cls, scope: Scope) -> Self:
        """Return the inbox that all the runs of one invocation share, so that no two waits take one event."""
        journal, notes = scope.run.journal, internals.outermost_start(scope.config)[2]
        assert journal.saver
        inbox: Self = notes.setdefault((NAMESPACE, journal.thread), cls(journal.saver, journal.thread))
        return inbox

    async def send(self, name: str, payload: Any = None, id: str | None = None) -> str:
        """Store an event, unless one of this name has had its id. Return the id."""
        id = str(uuid.uuid4()) if id is None else check_name(id, "id")
        data, types = data_and_note(payload, _refusing_bytes)
        events, _ = await self._read(check_name(name))
        if not events:
            await put_only_checkpoint(self._saver.inner, self._where(name), name)
        if id not in events:
            number = max((event.number + 1 for event in events.values()), default=0)
            event = Event(id, name, data, types, clock.now(), number)
            await self._write(name, "event", vars(event), task=str(uuid.uuid5(uuid.NAMESPACE_OID, id)))
        return id

    async def next_for(
        self, name: str, wait: str, sent_by: float | None, scope: Scope | None = None, *, reads: bool = True
    ) -> Event | None:
        """Return the event that a wait has taken, or else the oldest that it could take. `scope` is the wait's.

        The checkpointer is asked only if no such event is known, and if this `reads`.
        """
        known = self._known.setdefault(name, _Named())
        with self._lock:
            if (event := known.next_for(wait, sent_by)) or not reads:
                return event
        events, claims = await self._read(name)
        void = await _void_in_fork(scope, claims) if scope and claims else ()
        with self._lock:
            for claim in claims:
                if claim not in void:
                    known.give(events[claim.event], claim.wait)
                    known.stored.add(claim.wait)
            known.unclaimed = {id: event for id, event in events.items() if id not in known.claimed}
            return known.next_for(wait, sent_by)

    async def take(
        self, name: str, wait: str, sent_by: float | None, scope: Scope, *, is_last_look: bool
    ) -> Event | None:
        """Return what `next_for` does, and store that the wait has it."""
        known = self._known.setdefault(name, _Named())
        while event := await self.next_for(name, wait, sent_by, scope, reads=is_last_look or not known.is_awaited):
            with self._lock:
                if wait in known.stored:
                    return event
                if event.id in known.claimed and wait not in known.by_wait:  # a wait beside this one was quicker
                    continue
                known.give(event, wait)
            run = scope.run.journal.id
            claim = Claim(event.id, wait, run, max(run, internals.root_checkpoint(scope.config)))
            await self._write(name, "claim", vars(claim), task=str(uuid.uuid4()))
            known.stored.add(wait)
            known.is_awaited = False
            return event
        known.is_awaited = not is_last_look
        return None

    async def _read(self, name: str) -> tuple[dict[str, Event], list[Claim]]:
        """Return the events of a name by id, oldest first, and the claims to them."""
        stored = await either(self._saver.get_tuple, self._saver.aget_tuple, self._where(name))
        rows = (stored and stored.pending_writes) or []
        events = [Event(**row) for _, kind, row in rows if kind == "event"]
        events.sort(key=lambda event: (event.number, event.at, event.id))
        return {event.id: event for event in events}, [Claim(**row) for _, kind, row in rows if kind == "claim"]

    async def _write(self, name: str, kind: str, row: dict[str, Any], task: str) -> None:
        """Store a row whole, however large. A sender holds no lock, so a prune could delete a pack from under it."""
        saver, where = self._saver.inner, internals.patched(self._where(name), {"checkpoint_id": ONLY_CHECKPOINT})
        await either(saver.put_writes, partial(write_async, saver, "put_writes"), where, [(kind, row)], task)

    def _where(self, name: str) -> RunnableConfig:
        return {"configurable": {"thread_id": self._thread, "checkpoint_ns": f"{NAMESPACE}:{digest(name)[:32]}"}}


def spent_rows(stored: CheckpointTuple, before: str) -> list[str]:
    """Return the task ids of one name's old events that only runs before an id have taken, and of those claims."""
    rows = stored.pending_writes or []
    claims = {task: Claim(**row) for task, kind, row in rows if kind == "claim"}
    taken = {claim.event for claim in claims.values()} - {
        claim.event for claim in claims.values() if claim.run >= before
    }
    events = {task: Event(**row) for task, kind, row in rows if kind == "event"}
    spent = {
        event.id: task for task, event in events.items() if event.id in taken and event.at < clock.now() - IDS_LAST
    }
    return [*spent.values(), *(task for task, claim in claims.items() if claim.event in spent)]


async def _void_in_fork(scope: Scope, claims: list[Claim]) -> Collection[Claim]:
    """Return the claims that were made on another branch of the thread. What happened there is news to a fork too."""
    journal = scope.run.journal
    start, forks_here, _ = internals.outermost_start(scope.config)
    forked = journal.get(Forked)
    if not start or not ((forked and not forked.is_settled) or (journal.is_nested and forks_here)):
        return ()
    lineage, kept = await Lineage.of(journal, internals.root_checkpoint(scope.config)), _events_in(journal)
    if not lineage.ancestors:  # under a lesser `durability`, it may not be stored yet
        lineage = await Lineage.of(journal, start)
    earlier = {run.id: run for run in lineage.runs if run.id != journal.id and run.id >= lineage.pruned.before}
    return {
        claim
        for claim in claims
        if claim.run in earlier
        and claim.event not in kept
        and not lineage.has_moved_on_from(claim.checkpoint)
        and not lineage.knows_work(earlier[claim.run], claim.checkpoint)
    }


def _events_in(journal: Journal) -> set[str]:
    """Return the ids of the events that a run has had, also in the work that a fork has kept."""
    records = (record for entry in journal.entries(Result) for record in entry.records)
    return {record.event for record in records if isinstance(record, Waited)}
