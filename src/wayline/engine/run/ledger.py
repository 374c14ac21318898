"""The ledger: one agent's writes at any depth below it, how each ended, and which intent each served."""

from __future__ import annotations

import threading
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from wayline.engine.run.entries import CallEnded, CallEntry, Resolved
from wayline.state.trace import Observation
from wayline.state.values import as_text, clip, digest
from wayline.state.writes import Write

Identity = Callable[[dict[str, Any]], str]
_RESULT_SHOWN = 300


@dataclass
class Line:
    """A write in the ledger."""

    write: Write
    has_ended: bool
    """False while the call is under way, and after a crash until its branch runs again."""
    call: Observation | None = None
    """The call with its whole result, once the journal has that."""
    is_abandoned: bool = False
    """Whether it was cut short inside a call that has since ended, so that its branch will not run again."""

    @classmethod
    def of(cls, entry: CallEntry) -> Line:
        assert entry.write
        if not isinstance(entry, CallEnded):
            return cls(entry.write, has_ended=False)
        result = entry.write.result or result_preview(entry.observation.value)
        return cls(replace(entry.write, result=result), True, entry.observation)

    @classmethod
    def resolved(cls, entry: Resolved) -> Line:
        write = entry.write
        call = Observation(id="", tool=write.tool, args=write.args, value=entry.value, path=write.path, at=write.at)
        call.writes_seen, call.types = write.number, entry.types
        return cls(write, True, call if write.status == "done" else None)


class Ledger:
    """Lines by the branch that made the call. The journal fills it from its entries."""

    def __init__(self, outer: Ledger | None = None) -> None:
        self._outer = outer
        self._lines: dict[str, Line] = {}
        self._under_way: dict[str, Write] = {}
        self._by_call: dict[str, dict[str, None]] = defaultdict(dict)
        """The branches of each call, by its identity. A write that a person edited is also under what was asked for."""
        self._tries: dict[str, dict[str, set[str]]] = defaultdict(dict)
        """For each idempotency key, the branches that tried it, by their calls' identities."""
        self._open: dict[str, dict[str, None]] = defaultdict(dict)
        """By a call's identity, the keys whose latest try has not succeeded."""
        self._identities: dict[str, Identity] = {}
        self._latest: dict[str, str] = {}
        """For each idempotency key, the branch of its latest try."""
        self._doubted: dict[str, None] = {}
        """The keys whose latest try is under way, or gave no result and may have acted."""
        self._lock = threading.RLock()
        self._described: dict[str, tuple[list[Line], str]] = {}
        self.count = 0
        """The number that the next write gets."""
        self.all_went_as_asked = True
        """Whether no write has failed, and none was edited."""
        self.has_edits = False
        self.setbacks: dict[str, int] = {}
        """For a tool that failed after an agent inside it had made writes: how many writes there were by then."""

    @property
    def whole(self) -> Ledger:
        """The ledger that has every owner's lines, after the unknown writes of the thread's earlier tasks."""
        return self._outer or self

    def put(self, branch: str, line: Line) -> None:
        """Add a line, or replace a branch's own. New lines must come in the order of their numbers."""
        with self._lock:
            if branch not in self._lines:
                self._index(branch, line.write)
                self._latest[line.write.key] = branch
            self._lines[branch] = line
            self._under_way[branch] = line.write
            if line.has_ended:
                del self._under_way[branch]
            if line.write.asked is not None or (line.has_ended and line.write.status != "done"):
                self.all_went_as_asked = False
            self.has_edits |= line.write.asked is not None
            self.count = max(self.count, line.write.number + 1)
            self._note_intent(line.write.key)
        if self._outer:
            self._outer.put(branch, line)

    def note_failure(self, branch: str, inside: Iterable[str]) -> None:
        """Note that a write gave no result, so that its tool's next call repeats none of the writes `inside` it."""
        with self._lock:
            for line in filter(None, map(self.line, inside)):
                line.is_abandoned = not line.has_ended
                self.setbacks[self._lines[branch].write.tool] = self.count

    def withdraw(self, branch: str) -> None:
        """Take a branch's line out."""
        with self._lock:
            key = self._lines.pop(branch).write.key
            self._under_way.pop(branch, None)
            for branches in self._by_call.values():
                branches.pop(branch, None)
            for tried in self._tries.get(key, {}).values():
                tried.discard(branch)
            del self._latest[key]
            self._latest.update((key, other) for other, line in self._lines.items() if line.write.key == key)
            self._note_intent(key)
        if self._outer:
            self._outer.withdraw(branch)

    def _note_intent(self, key: str) -> None:
        latest = self._lines[self._latest[key]].write if key in self._latest else None
        if latest and latest.may_have_acted:
            self._doubted[key] = None
        else:
            self._doubted.pop(key, None)
        for name in self._tries.get(key, ()):
            if latest and latest.status != "done":
                self._open[name][key] = None
            else:
                self._open[name].pop(key, None)

    def doubts(self) -> dict[str, Line]:
        """Return by branch the latest try at each intent that has no result, and may have taken effect."""
        with self._lock:
            return {self._latest[key]: self._lines[self._latest[key]] for key in self._doubted}

    def behind(self, writes: Iterable[Write]) -> Ledger:
        """Return a ledger with this one's lines, after those of other nodes whose journals are not at hand."""
        whole = Ledger()
        for write in writes:
            whole.put(f"earlier:{write.number}", Line(write, has_ended=True))
        for branch, line in self._lines.items():
            whole.put(branch, line)
        return whole

    def line(self, branch: str) -> Line | None:
        return self._lines.get(branch)

    def lines(self, before: int | None = None) -> list[Line]:
        with self._lock:
            return [line for line in self._lines.values() if before is None or line.write.number < before]

    def writes(self) -> list[Write]:
        return [line.write for line in self.lines()]

    def position(self, branch: str, tool: str) -> tuple[int, list[int]]:
        """Return a starting call's `writes_seen` and `writes_beside`. A write around the call is not beside it."""
        with self._lock:
            others = (write for place, write in self._under_way.items() if not branch.startswith(place))
            return self.count, [write.number for write in others if write.tool != tool]

    def described(self, tool: str, describe: Callable[[list[Line]], str]) -> str:
        """Return one tool's lines as text. It is made again only when they change, since each waiting call shows it."""
        lines = [line for line in self.lines() if line.write.tool == tool]
        last = self._described.get(tool)
        if last is None or last[0] != lines:
            last = self._described[tool] = lines, describe(lines)
        return last[1]

    def same_call(self, tool: str, identity: Identity, args: dict[str, Any], outside: str = "") -> list[Line]:
        """Return the writes of a tool that ran with these arguments, or were asked for with them, oldest first.

        Those below the branch `outside` are left out.
        """
        with self._lock:
            self._index_tool(tool, identity)
            branches = self._by_call.get(identity(args), ())
            return [self._lines[branch] for branch in branches if not branch.startswith(f"{outside}|")]

    def open_tries(self, tool: str, identity: Identity, args: dict[str, Any]) -> list[Line]:
        """Return the latest try at each intent of `same_call` that has not succeeded. No other line is read."""
        with self._lock:
            self._index_tool(tool, identity)
            name = identity(args)
            return [
                self._lines[self._latest[key]]
                for key in self._open.get(name, ())
                if any(self._lines[branch].write.status != "done" for branch in self._tries[key][name])
            ]

    def latest_try(self, write: Write) -> Line:
        """Return the last write with this one's idempotency key."""
        with self._lock:
            return self._lines[self._latest[write.key]]

    def is_settled(self, key: str) -> bool:
        """Whether the ledger has this intent, and knows how it ended."""
        with self._lock:
            return key in self._latest and self._lines[self._latest[key]].write.status != "unknown"

    def _index_tool(self, tool: str, identity: Identity) -> None:
        if tool not in self._identities:
            self._identities[tool] = identity
            for branch, line in self._lines.items():
                if line.write.tool == tool:
                    self._index(branch, line.write)
                    self._note_intent(line.write.key)

    def _index(self, branch: str, write: Write) -> None:
        if identity := self._identities.get(write.tool):
            for args in (write.args, write.asked):
                if args is not None:
                    self._by_call[name := identity(args)][branch] = None
                    self._tries[write.key].setdefault(name, set()).add(branch)


def intent_key(thread: object, branch: str) -> str:
    """Return the idempotency key of an intent that is first tried in this branch."""
    return str(uuid.UUID(digest(thread, branch)))


def result_preview(result: Any) -> str:
    """Return as much of a result as a line of the ledger shows."""
    return clip(as_text(result), _RESULT_SHOWN)


def in_doubt(writes: Iterable[Write]) -> list[Write]:
    """Return the intents of which it is still unknown whether they took effect."""
    return [write for write in {write.key: write for write in writes}.values() if write.status == "unknown"]
