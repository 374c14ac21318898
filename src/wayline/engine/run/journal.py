"""The journal: what a run has finished inside its nodes, as typed entries in the order in which they were made.

LangGraph stores a node's work when the node returns, and one of ours may run a whole plan. So each piece is written as
it ends, under a key that says what it is rather than when it started. A journal is one checkpoint in a namespace of its
own in the thread's checkpointer, with a write for each entry. Only this module reads or writes it.
"""

from __future__ import annotations

import itertools
import threading
import uuid
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar, cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple, empty_checkpoint
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Interrupt

from wayline.engine.run import clock, internals, old_formats
from wayline.engine.run.answers import DECIDED_AT, check_answer, check_in_time
from wayline.engine.run.entries import (
    Answer,
    CallEnded,
    CallEntry,
    Entry,
    Moved,
    Question,
    Reentered,
    Resolved,
    Result,
    Retried,
    Setback,
    TryEnded,
    WriteBegan,
    WriteWithdrawn,
)
from wayline.engine.run.graph_shape import GraphShape
from wayline.engine.run.large_values import StoredValues
from wayline.engine.run.ledger import Ledger, Line
from wayline.engine.run.meter import UNCAPPED, Meter
from wayline.engine.run.packing_saver import packing
from wayline.engine.run.savers import list_async
from wayline.engine.run.stored_types import allow_stored_types
from wayline.engine.run.sync_async import either
from wayline.engine.run.tables import Tables
from wayline.state.budget import Budget, DefaultBudget, Usage
from wayline.state.errors import ResumeError
from wayline.state.trace import Observation, Waited
from wayline.state.values import plain
from wayline.state.waits import Wait, is_wait
from wayline.state.writes import Write

FORMAT = 3
"""The version of stored threads: the journal, the state keys and the classes that they hold."""
NAMESPACE = "wayline:journal"
_METADATA = {"source": "update", "step": -1}
_TRIES_IN_MEMORY = 100
E = TypeVar("E", bound=Entry)


@dataclass(frozen=True)
class Header:
    """What a run began with."""

    format: int
    shape: GraphShape | list[str] = field(default_factory=list)
    """Of its graph. `read_shape` reads both forms."""
    run_id: str | None = None
    carried: Usage | None = None
    """In a fork, what had been spent before it."""
    earlier_writes: list[Write] = field(default_factory=list)
    """From the thread's earlier tasks: the unknown writes, and those that a person has just checked."""
    has_branches: bool = False
    """Whether a `Forked` entry is to follow."""
    utc_offset: float | None = None
    zone: str | None = None
    """The time zone that its programs see: its offset in seconds, and its key if it has one."""


class Journal:
    """One run's entries. Without a checkpointer they last as long as the run."""

    def __init__(self, saver: BaseCheckpointSaver[Any] | None, config: RunnableConfig) -> None:
        allow_stored_types(saver)
        self.saver = packing(saver) if saver else None
        self._thread = config["configurable"].get("thread_id")
        self.stored = StoredValues(self.saver.inner if self.saver else None, self._thread)
        self.tables = Tables(self.stored if self.saver else None)
        self.place = internals.namespace(config)
        """The namespace of the graph that began the run."""
        name = "|".join(filter(None, [self.place, NAMESPACE]))
        self._where: RunnableConfig = {"configurable": {"thread_id": str(self._thread), "checkpoint_ns": name}}
        self._lock = threading.RLock()
        self._reset(None)

    def _reset(self, header: Header | None) -> None:
        self.header = header
        self.whole = Ledger()
        """The unknown writes of earlier tasks, and then every owner's writes."""
        for write in header.earlier_writes if header else ():
            if write.status == "unknown":
                self.whole.put(f"earlier task:{write.key}", Line(write, has_ended=True))
        self.ledgers: dict[str, Ledger] = defaultdict(partial(Ledger, self.whole))
        """By owner. They are views of the entries."""
        self.rejected_tools: dict[str, bool] = {}
        """The tools of which a person has rejected a call (True), or has let an approval expire."""
        self.has_waited = False
        self.retried_at = 0
        """The sequence number of the latest `retry_failed`."""
        self.given_up: set[tuple[str, float]] = set()
        """The writes that had failed by then, each as its key and its time. A retry takes over none of their keys."""
        self._seq = 0
        self._by_class: dict[type, list[Entry]] = {}
        self._by_key: dict[tuple[type[Entry], str], list[Entry]] = {}
        self._writes: dict[str, CallEntry] = {}
        """By branch, the first entry of each write."""
        self._below: dict[str, list[str]] = {}
        """For each node and branch, the writes below it."""
        self._spent: dict[str, tuple[Usage, float]] = {}

    # Reading

    @property
    def thread(self) -> str:
        return str(self._thread)

    @property
    def id(self) -> str:
        """The id of the run's own checkpoint, which places its start among the thread's checkpoints."""
        return str(self._where["configurable"].get("checkpoint_id", ""))

    @property
    def is_nested(self) -> bool:
        """Whether the run is inside a plain LangGraph graph."""
        return internals.namespace(self._where) != NAMESPACE

    def began(self, branch: str) -> CallEntry:
        """Return the first entry of a branch's write."""
        return self._writes[branch]

    def get(self, kind: type[E], key: str = "") -> E | None:
        """Return the latest entry of this class with this key."""
        found = self._by_key.get((kind, key))
        return cast("E", found[-1]) if found else None

    def entries(self, kind: type[E], key: str | None = None) -> list[E]:
        """Return the entries of this class and its subclasses, or of the class with one key, oldest first."""
        return cast("list[E]", list(self._by_class.get(kind, ()) if key is None else self._by_key.get((kind, key), ())))

    def lines(self) -> dict[str, Line]:
        """Return the lines of all ledgers by branch, in the order in which their writes began."""
        with self._lock:
            return {key: line for key, entry in self._writes.items() if (line := self.ledgers[entry.owner].line(key))}

    def writes_below(self, place: str) -> dict[str, Write]:
        """Return the writes at any depth below a node or a branch, by their own branches."""
        with self._lock:
            began = (self._writes[key] for key in self._below.get(place, ()) if key in self._writes)
            return {entry.key: line.write for entry in began if (line := self.ledgers[entry.owner].line(entry.key))}

    def all_writes(self) -> list[Write]:
        return [line.write for line in self.lines().values()]

    @property
    def seq(self) -> int:
        """The sequence number of the latest entry."""
        return self._seq

    def has_acted(self, place: str, after: int = 0) -> bool:
        """Whether a write below `place` that began after the entry numbered `after` may have taken effect."""
        with self._lock:
            later = itertools.takewhile(lambda entry: entry.seq > after, reversed(self._writes.values()))
            lines = (self.ledgers[entry.owner].line(entry.key) for entry in later if entry.key.startswith(place))
            return any(line and line.write.counts for line in lines)

    def waits(self) -> list[str]:
        """Return the branches of the sleeps, waits for events and questions to the user that have paused or ended."""
        ended = [entry.key for entry in self.entries(Result) if isinstance(entry.value, Waited)]
        return [*ended, *(entry.branch for entry in self.entries(Question) if entry.branch)]

    def must_go_on(self, place: str) -> bool:
        """Whether starting the work below `place` afresh could repeat a write, or lose an event or a deadline."""
        return self.has_acted(place) or any(branch.startswith(place) for branch in self.waits())

    def ending(self, branch: str) -> CallEnded | None:
        """Return how a branch's call ended, unless a person's check, a larger budget or a retry has reopened it."""
        ended, checked = self.get(CallEnded, branch), self.get(Resolved, branch)
        if ended and (retried := self.get(Reentered, branch)) and retried.seq > ended.seq:
            return None
        if ended and ended.observation.status == "stopped":
            later = (entry.key for entry in self.entries(Reentered) if entry.seq > ended.seq)
            return None if branch.startswith(tuple(later)) else ended
        is_checked = ended and checked and checked.seq > ended.seq
        return None if checked and is_checked and (checked.reopens or self.retried_at > checked.seq) else ended

    def unknown_writes(self) -> list[Write]:
        """Return the thread's writes of which it is not known whether they took effect, also from earlier tasks."""
        return [line.write for line in self.whole.doubts().values() if line.write.status == "unknown"]

    def spent(self, meter: str) -> tuple[Usage, float]:
        """Return a meter's usage and running time as they were when the journal was loaded."""
        return self._spent.get(meter, (Usage(), 0.0))

    def meter(
        self, key: str, budget: Budget, outer: Meter | None, *, pools: bool = False, carried: Usage | None = None
    ) -> Meter:
        """Make a meter that goes on from what it had counted. A default budget does not cap what a fork `carried`."""
        (usage, seconds), carried = self.spent(key), carried or Usage()
        meter = Meter(key, budget, (usage + carried, seconds), outer, pools=pools)
        if isinstance(budget, DefaultBudget):
            meter.uncapped = self.spent(key + UNCAPPED)[0].model_calls + carried.model_calls
        return meter

    def usage(self) -> Usage:
        """Return what the whole run has spent so far, in unfinished nodes too."""
        carried = self.header.carried if self.header else None
        return sum((entry.usage for entry in self.entries(Entry) if entry.usage and entry.meters), carried or Usage())

    def answers(self, branch: str) -> list[Any]:
        """Return the answers so far to the `interrupt()` calls of one branch."""
        found: list[Any] = []
        while answer := self.get(Answer, internals.interrupt_id(branch, len(found))):
            found.append(answer.value)
        return found

    def origin(self, place: str) -> str:
        """Return the place where the task that is now at `place` began."""
        moved = self.get(Moved, place)
        return moved.origin if moved else place

    def resolved(self, config: RunnableConfig) -> RunnableConfig:
        """Return a task's config with the place where the task began, if `update_state` has moved it since."""
        moved = self.get(Moved, internals.namespace(config))
        return internals.patched(config, {"checkpoint_ns": moved.origin}) if moved else config

    # Writing

    async def append(self, entry: Entry, meter: Meter | None = None) -> None:
        """Give an entry its sequence number, and store it. Its `usage` counts on `meter` and on those around that."""
        if meter and entry.usage:
            entry.meters = meter.accounts()
        self.add(entry)
        await self.store(entry)

    async def begin_write(self, entry: WriteBegan, open_intents: Iterable[Write]) -> Write:
        """Store a write before it starts, and return it with its number in its owner's ledger.

        It takes over the idempotency key of the first of `open_intents` that no other write has taken meanwhile.
        """
        assert entry.write
        with self._lock:
            ledger = self.ledgers[entry.owner]
            own = ledger.line(entry.key)  # a person found that this branch's first try did not act
            entry.write = replace(entry.write, number=own.write.number if own else ledger.count)
            if tried := next((each for each in open_intents if ledger.whole.latest_try(each).write == each), None):
                entry.write = replace(entry.write, key=tried.key, key_since=tried.key_since or tried.at)
            entry.checkpoint = max(entry.checkpoint, self._where["configurable"].get("checkpoint_id", ""))
            self.add(entry)
        await self.store(entry)
        return entry.write

    async def note_questions(self, interrupts: Iterable[Interrupt], branch: str) -> None:
        for question in interrupts:
            if not self.get(Question, question.id):
                since, until = (clock.now(), wait.until) if (wait := Wait.of(question)) else (None, None)
                schema = question.response_schema
                where = branch if is_wait(schema) else ""
                await self.append(Question(key=question.id, schema=schema, since=since, until=until, branch=where))

    async def note_answers(self, answers: dict[str, Any], config: RunnableConfig) -> None:
        """Store decisions before anything acts on them. The first valid answer to a question stands.

        A client that lost its reply may send a second answer.
        """
        decided_at = config["configurable"].get(DECIDED_AT) or clock.now()
        for id, answer in answers.items():
            question, earlier = self.get(Question, id), self.get(Answer, id)
            if question:
                check_in_time(question, earlier, decided_at)
            if earlier and plain(earlier.value) != plain(answer):
                raise ResumeError(
                    f"The question {id} was decided already, and the run may have acted on that. "
                    "Go on with invoke(None, config), or give the thread a new task."
                )
        new = [question for id in answers if (question := self.get(Question, id)) and not self.get(Answer, id)]
        answers = answers | {each.key: plain(answers[each.key]) for each in new if is_wait(each.schema)}
        for question in new:
            check_answer(question.key, answers[question.key], question.schema)
        for question in new:
            await self.append(Answer(key=question.key, value=answers[question.key]))

    def add(self, entry: Entry) -> None:
        """Number and index an entry. This is for a caller that holds a lock, and that calls `store` once it is free."""
        with self._lock:
            self._seq = entry.seq = entry.seq or self._seq + 1
            for kind in type(entry).__mro__[:-2]:  # up to `Entry`
                self._by_class.setdefault(kind, []).append(entry)
            self._by_key.setdefault((type(entry), entry.key), []).append(entry)
            if isinstance(entry, WriteWithdrawn) and entry.key in self._writes:
                self.ledgers[self._writes.pop(entry.key).owner].withdraw(entry.key)
            elif isinstance(entry, CallEntry) and entry.write:
                if entry.key not in self._writes:
                    self._index_write(entry.key)
                ledger = self.ledgers[self._writes.setdefault(entry.key, entry).owner]
                ledger.put(entry.key, Line.of(entry))
                if isinstance(entry, CallEnded) and entry.write.status != "done":
                    ledger.note_failure(entry.key, self._below.get(entry.key, ()))
            elif isinstance(entry, Resolved):
                began = self._writes.get(entry.key)
                (self.ledgers[began.owner] if began else self.whole).put(entry.key, Line.resolved(entry))
            elif isinstance(entry, Setback) and entry.tool:
                self.ledgers[entry.key].setbacks[entry.tool] = entry.writes
            elif isinstance(entry, Question):
                self.has_waited |= entry.since is not None
            elif isinstance(entry, Retried):
                self.retried_at = entry.seq
                self.given_up = {(write.key, write.at) for write in self.all_writes() if write.status == "failed"}
            if isinstance(entry, CallEnded) and ((call := entry.observation).decision == "reject" or call.has_expired):
                self.rejected_tools[call.tool] = not call.has_expired

    def _index_write(self, key: str) -> None:
        place = key
        while place := place.rpartition("|")[0]:
            self._below.setdefault(place, []).append(key)

    async def store(self, entry: Entry) -> None:
        """Write an entry under a random task id, since a checkpointer silently drops a second write under one id."""
        if self.saver:
            writes = [("entry", entry.as_row())]
            await either(self.saver.put_writes, self.saver.aput_writes, self._where, writes, str(uuid.uuid4()))

    # The thread's runs

    async def start(self, **header: Any) -> None:
        """Begin a new run, with no entries."""
        self._reset(Header(**{"format": FORMAT, **clock.local_zone(), **header}))
        if self.saver:
            checkpoint = empty_checkpoint()
            versions = {"header": self.saver.get_next_version(None, None)}
            checkpoint["channel_values"], checkpoint["channel_versions"] = {"header": vars(self.header)}, versions
            where = internals.patched(self._where, {"checkpoint_id": None})
            metadata = {**_METADATA, "parents": {}}
            self._where = await either(self.saver.put, self.saver.aput, where, checkpoint, metadata, versions)

    async def load(self) -> None:
        """Read the thread's latest run, if it has one."""
        if self.saver and (stored := await either(self.saver.get_tuple, self.saver.aget_tuple, self._where)):
            self._read(stored)

    async def calls_of_run_before(self) -> list[Observation]:
        """Return the calls that the thread's previous run finished, for when a new task cuts that run short."""
        if not self.saver:
            return []
        where = {"configurable": {k: v for k, v in self._where["configurable"].items() if k != "checkpoint_id"}}
        run = Journal(None, self._where)
        for stored in await listed(self.saver, where, before=self._where, limit=1):
            run._read(stored)
        ended = run.entries(CallEnded)
        return [entry.observation for entry in ended if not isinstance(entry, TryEnded)]  # middleware still holds a try

    async def runs_of_thread(self) -> list[Journal]:
        """Return every run of the thread, oldest first. That includes those inside plain LangGraph graphs."""
        assert self.saver
        found = await listed(self.saver.inner, {"configurable": {"thread_id": self.thread}}, filter=_METADATA)
        runs = []
        for config in (each.config for each in found if internals.namespace(each.config).endswith(NAMESPACE)):
            runs.append(Journal(self.saver, config))
            runs[-1]._where = config
            await runs[-1].load()
        return sorted(runs, key=lambda run: run.id)

    def _read(self, stored: CheckpointTuple) -> None:
        """Load a stored run. One that an earlier release began has rows of two values, and longer ones if resumed."""
        header = stored.checkpoint["channel_values"]["header"]
        if (version := header["format"]) > FORMAT:
            raise ResumeError(f"The thread has format version {version}, and this Wayline reads {FORMAT}. Upgrade it.")
        rows = [row for _, _, row in sorted(stored.pending_writes or [], key=lambda write: write[0])]
        entries = old_formats.entries_of(dict(row for row in rows if len(row) == 2), self._thread)
        entries += sorted((Entry.of_row(row) for row in rows if len(row) > 2), key=lambda entry: entry.seq)
        self._where = stored.config
        self._fill(Header(**header), entries)

    def until(self, last: Entry) -> Journal:
        """Return the run as it was when one of its entries had just been made. It is only for reading."""
        earlier = Journal(None, self._where)
        earlier._fill(self.header, [entry for entry in self.entries(Entry) if entry.seq <= last.seq])
        return earlier

    def _fill(self, header: Header | None, entries: list[Entry]) -> None:
        self._reset(header)
        for entry in entries:
            self.add(entry)
            for meter, seconds in entry.meters.items():
                usage, latest = self.spent(meter)
                self._spent[meter] = usage + (entry.usage or Usage()), max(latest, seconds)


async def listed(saver: BaseCheckpointSaver[Any], where: Any, **options: Any) -> list[CheckpointTuple]:
    """Return what a checkpointer's `list` or `alist` gives."""
    alist = partial(list_async, saver, where, **options)
    if isinstance(getattr(saver, "inner", saver), InMemorySaver):
        for _ in range(_TRIES_IN_MEMORY):
            with suppress(RuntimeError):  # it loops over dicts that a parallel task may add to
                return await either(lambda: list(saver.list(where, **options)), alist)
    return await either(lambda: list(saver.list(where, **options)), alist)
