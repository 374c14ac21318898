"""One agent's writes, at any depth below it: what ran, how it ended, and which intent each served."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from wayline.state.values import digest
from wayline.state.writes import Write


@dataclass
class Line:
    write: Write
    has_ended: bool
    """False while the call is under way, and after a crash until its branch runs again."""
    value: Any = None
    """The whole result."""
    has_value: bool = False


class Ledger:
    """Lines by the branch that made the call. The journal stores them, and fills this again after a resume."""

    def __init__(self) -> None:
        self._lines: dict[str, Line] = {}
        self._by_call: dict[str, list[str]] = defaultdict(list)
        self._by_asked: dict[str, list[str]] = defaultdict(list)
        """The writes that a person edited, by the call that was asked for."""
        self._essences: dict[str, Callable[[dict[str, Any]], dict[str, Any]]] = {}
        self._latest: dict[str, str] = {}
        """For each idempotency key, the branch of its latest try."""
        self._has_setbacks = False
        self._lock = threading.RLock()
        self.count = 0
        """The number that the next write gets."""
        self._described: dict[str, tuple[list[Line], str]] = {}

    def put(self, branch: str, line: Line) -> None:
        """Add a line, or replace a branch's own. New lines must come in the order of their numbers."""
        with self._lock:
            if branch not in self._lines:
                self._index(branch, line.write)
                self._latest[line.write.key] = branch
            self._lines[branch] = line
            self._has_setbacks |= line.has_ended and line.write.status != "done"
            self.count = max(self.count, line.write.number + 1)

    def compare_by(self, tool: str, essence: Callable[[dict[str, Any]], dict[str, Any]]) -> None:
        """From now on, calls of this tool are the same call if their arguments have the same essence."""
        with self._lock:
            if tool not in self._essences:
                self._essences[tool] = essence
                self._by_call.clear()
                self._by_asked.clear()
                for branch, line in self._lines.items():
                    self._index(branch, line.write)

    def _index(self, branch: str, write: Write) -> None:
        self._by_call[self._name(write.tool, write.args)].append(branch)
        if write.asked is not None:
            self._by_asked[self._name(write.tool, write.asked)].append(branch)

    def behind(self, writes: Iterable[Write]) -> "Ledger":
        """This ledger's lines, after those of other nodes whose journals are not at hand."""
        whole = Ledger()
        for write in writes:
            whole.put(f"earlier:{write.number}", Line(write, has_ended=True))
        for branch, line in self._lines.items():
            whole.put(branch, line)
        return whole

    def begin(self, branch: str, write: Write, repairs: str | None) -> tuple[Write, bool]:
        """Enter a write before it starts. Return it, and whether an earlier try may have taken effect.

        It keeps the key of an intent that has not succeeded: the one that it `repairs`, or one with the same call.
        """
        with self._lock:
            if line := self._lines.get(branch):
                return line.write, True
            earlier = self._unsettled(repairs, write.tool) or next(iter(self.unsettled(write.tool, write.args)), None)
            write = replace(write, number=self.count, key=earlier.key if earlier else write.key, at=time.time())
            self.put(branch, Line(write, has_ended=False))
            return write, earlier is not None and earlier.status == "unknown"

    def withdraw(self, branch: str) -> None:
        """Take out a write whose tool paused for a person, since it starts afresh after the answer."""
        with self._lock:
            write = self._lines.pop(branch).write
            self._by_call[self._name(write.tool, write.args)].remove(branch)
            if write.asked is not None:
                self._by_asked[self._name(write.tool, write.asked)].remove(branch)
            del self._latest[write.key]
            self._latest.update((line.write.key, at) for at, line in self._lines.items() if line.write.key == write.key)

    def line(self, branch: str) -> Line | None:
        return self._lines.get(branch)

    def lines(self, before: int | None = None) -> list[Line]:
        with self._lock:
            return [line for line in self._lines.values() if before is None or line.write.number < before]

    def writes(self, before: int | None = None) -> list[Write]:
        return [line.write for line in self.lines(before)]

    def described(self, tool: str, describe: Callable[[list[Line]], str]) -> str:
        """One tool's lines as text. It is made again only when they change, since each waiting call shows it."""
        lines = [line for line in self.lines() if line.write.tool == tool]
        last = self._described.get(tool)
        if last is None or last[0] != lines:
            last = self._described[tool] = lines, describe(lines)
        return last[1]

    def done(self, tool: str, args: dict[str, Any], before: int, *, or_edited: bool = True) -> list[Line]:
        """The successes of this very call among the first writes, and of what a person made of it."""
        branches = {*self._branches(tool, args), *(self._edited_branches(tool, args) if or_edited else ())}
        lines = sorted((self._lines[branch] for branch in branches), key=lambda line: line.write.number)
        return [line for line in lines if line.write.status == "done" and line.write.number < before]

    def edits_of(self, tool: str, args: dict[str, Any]) -> list[Write]:
        """The writes that a person made of this call, each as its latest try ended."""
        with self._lock:
            keys = (self._lines[branch].write.key for branch in self._edited_branches(tool, args))
            lines = (self._lines[self._latest[key]] for key in keys)
            return [line.write for line in lines if line.has_ended]

    def unsettled(self, tool: str, args: dict[str, Any]) -> list[Write]:
        """The tries at this very call that did not succeed, and that nothing has taken up. Unknown ones are first."""
        if not self._has_setbacks:
            return []
        found = filter(None, (self._unsettled(branch, tool) for branch in self._branches(tool, args)))
        return sorted(found, key=lambda write: write.status != "unknown")

    def _unsettled(self, branch: str | None, tool: str) -> Write | None:
        """The latest try at the intent of this branch's write, if it is over and did not succeed."""
        with self._lock:
            if branch not in self._lines:
                return None
            line = self._lines[self._latest[self._lines[branch].write.key]]
            return line.write if line.has_ended and line.write.status != "done" and line.write.tool == tool else None

    def _branches(self, tool: str, args: dict[str, Any]) -> list[str]:
        with self._lock:
            return list(self._by_call.get(self._name(tool, args), ()))

    def _edited_branches(self, tool: str, asked: dict[str, Any]) -> list[str]:
        with self._lock:
            return list(self._by_asked.get(self._name(tool, asked), ())) if self._by_asked else []

    def _name(self, tool: str, args: dict[str, Any]) -> str:
        return digest(tool, self._essences.get(tool, dict)(args))


def in_doubt(writes: Iterable[Write]) -> list[Write]:
    """The intents of which it is still unknown whether they took effect."""
    return [write for write in {write.key: write for write in writes}.values() if write.status == "unknown"]
