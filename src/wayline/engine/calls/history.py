"""What a run had done at its last setback, as a plan that starts over meets it again.

Such a plan may restate an earlier call, and then gets the earlier result. That is right only while the plan keeps to
the order of what happened. Programs and plans of steps are both followed with a `History`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from wayline.engine.run.ledger import Line
from wayline.engine.tools.tool import Toolbox
from wayline.state.trace import Observation
from wayline.state.typed import Note
from wayline.state.values import call_text, clip, digest
from wayline.state.writes import Write

AGAIN_FIX = (
    "If you need a fresh result, or the task needs it done once more, add again=True to the call. "
    "Otherwise leave it out."
)
WAIT_AGAIN_FIX = "To wait once more, add again=True to it. Otherwise leave it out, and use what it gave."


@dataclass(eq=False)
class Earlier:
    """A call or a step that gave a result before the setback."""

    tool: str | None
    names: set[str]
    """The identities that it is known by: of the call as it was asked for, and as it ran."""
    value: Any
    writes_seen: int
    writes_beside: list[int] = field(default_factory=list)
    """Both as in an `Observation`."""
    writes: set[int] = field(default_factory=set)
    """The numbers of its own lines in the ledger."""
    has_value: bool = True
    step: str | None = None
    """Its id, if it is a step of the plan that is being replaced."""
    stands_alone: bool = True
    """Whether other calls of its own tool cannot change its result. See `stands_alone`."""
    types: Note = None

    @classmethod
    def of_call(cls, call: Observation, tools: Toolbox) -> Earlier:
        names = {identity_in(tools, call.tool, call.args)}
        return cls(call.tool, names, call.value, call.writes_seen, call.writes_beside, types=call.types)

    @classmethod
    def of_write(cls, line: Line, tools: Toolbox) -> Earlier:
        write, call = line.write, line.call
        names = {identity_in(tools, write.tool, args) for args in (write.args, write.asked) if args is not None}
        own = cls(write.tool, names, None, write.number, writes={write.number})
        own.stands_alone = stands_alone(tools, write.tool)
        if call is None:  # another node of a plain `StateGraph` made it, and the state has only its line
            return replace(own, has_value=False)
        own.value, own.types = call.value, call.types
        return replace(own, writes_seen=call.writes_seen, writes_beside=call.writes_beside)

    @property
    def place(self) -> int:
        """Its place among the writes."""
        return min(self.writes, default=self.writes_seen)

    def is_changed_by(self, tool: str | None, write: int | None = None, *, is_ignored: bool = False) -> bool:
        """Whether a write of this tool could change what it gives: a new one, or the earlier one with this number."""
        if tool != self.tool:
            return write is None or self.has_missed(write)
        return not (self.stands_alone or is_ignored) and (write is None or write > self.place)

    def has_missed(self, write: int) -> bool:
        """Whether the write with this number had not ended when it began, and so may have changed what it gives."""
        return write >= self.writes_seen or write in self.writes_beside


def identity_in(tools: Toolbox, tool: str, args: dict[str, Any]) -> str:
    """Return a call's identity. A subagent's write may be of a tool that is not among these."""
    return tools[tool].identity(args) if tool in tools else digest(tool, args)


def stands_alone(tools: Toolbox, name: str | None) -> bool:
    """Whether calls of a tool leave each other's results as they are.

    Reads do, and so do writes with an `identity` or a key, which give a receipt. A tool such as a shell does not.
    """
    tool = tools.get(name or "")
    return tool is None or not tool.may_write or tool.takes_key or tool.policy.identity is not None


class History:
    """Follows one new plan."""

    def __init__(
        self,
        writes: Iterable[Write],
        earlier: Iterable[Earlier],
        reads: Iterable[Earlier] = (),
        unclear: Collection[str] = (),
    ) -> None:
        """Take the `writes` that can make a result stale, and the `reads` that the new plan makes afresh.

        For the `unclear` tools it cannot be told whether a call restates an earlier one, or is a further one.
        """
        self._writes = {write.number: write for write in writes}
        self._skipped = dict(self._writes)
        self._by_name: dict[str, list[Earlier]] = defaultdict(list)
        for each in earlier:
            for name in each.names:
                self._by_name[name].append(each)
        self._reads = {name: read for read in reversed(list(reads)) for name in read.names}
        self._unclear = unclear
        self._claimed: set[Earlier] = set()
        self._reused: dict[tuple[str | None, bool], Earlier] = {}
        """The first write that has been restated since the last new one, by its tool and whether it is ignored."""
        self._latest: dict[str | None, Earlier] = {}
        """For each tool, the latest of the writes that have been restated."""
        self._waits: list[tuple[str, int]] = []
        """The waits that have been restated since the last new write, each with the number of the write after it."""
        self._new: set[str] = set()
        """The tools of the new writes."""
        self._changed_from = float("inf")
        """The first write that came after a read which now gives something else."""

    def alike(self, names: Iterable[str]) -> list[Earlier]:
        return list(dict.fromkeys(each for name in sorted(names) for each in self._by_name.get(name, ())))

    def is_free(self, earlier: Earlier) -> bool:
        """Whether the new plan has not restated it yet."""
        return earlier not in self._claimed

    def twin(self, names: Iterable[str], step: str | None = None) -> Earlier | None:
        """Return what a call with one of these identities would restate. One with the same `step` id is preferred."""
        free = list(filter(self.is_free, self.alike(names)))
        return next((each for each in free if step and each.step == step), free[0] if free else None)

    def may_reuse(
        self, twin: Earlier, after: Iterable[Earlier | str | None] | None = None, *, is_ignored: bool = False
    ) -> bool:
        """Whether nothing that the new plan does first could have changed the result.

        `after` is what it does first: earlier work that it restates, and the tools of new work. By default, that is
        all its writes so far.
        """
        if after is None:
            after = self._new if is_ignored else [*self._new, *self._latest.values()]
        for other in after:
            writes = [(other.tool, n) for n in other.writes] if isinstance(other, Earlier) else [(other, None)]
            if any(twin.is_changed_by(tool, number, is_ignored=is_ignored) for tool, number in writes):
                return False
        return twin.has_value and twin.tool not in self._unclear and twin.place < self._changed_from

    def claim(self, twin: Earlier, *, is_ignored: bool = False) -> None:
        """Note that the new plan has been given this result."""
        self._claimed.add(twin)
        for number in twin.writes:
            self._skipped.pop(number, None)
            self._reused.setdefault((twin.tool, is_ignored), twin)
            self._latest[twin.tool] = max(twin, self._latest.get(twin.tool, twin), key=lambda each: each.place)

    def has_passed(self, writes_seen: int) -> bool:
        """Whether the new plan has made a new write, or has restated one from after the first `writes_seen`."""
        return bool(self._new) or any(each.place >= writes_seen for each in self._latest.values())

    def claim_wait(self, shown: str, writes_seen: int) -> None:
        """Note that the new plan has been given the ending of an earlier wait."""
        self._waits.append((shown, writes_seen))

    def skipped_after(self, twin: Earlier, *, is_ignored: bool = False) -> Write | None:
        """Return a write that came after this result, and that the new plan has not restated."""
        later = (w for w in self._skipped.values() if twin.is_changed_by(w.tool, w.number, is_ignored=is_ignored))
        return next(later, None)

    def skipped(self, tool: str) -> list[Write]:
        """Return the tool's earlier writes that the new plan has not restated."""
        return [write for write in self._skipped.values() if write.tool == tool]

    def outdated(self) -> str:
        """Say why a program may neither write nor end: it holds a result that a write which it skipped came after."""
        for (_, is_ignored), twin in list(self._reused.items()):
            if skipped := self.skipped_after(twin, is_ignored=is_ignored):
                used = self._writes[min(twin.writes)]
                made, since = (clip(call_text(write.tool, write.args), 300) for write in (used, skipped))
                return f"{made} was already made, and its result may be out of date after {since}. {AGAIN_FIX}"
        for shown, writes_seen in self._waits:
            if skipped := next((write for write in self._skipped.values() if write.number >= writes_seen), None):
                since = clip(call_text(skipped.tool, skipped.args), 300)
                return f"{shown} had ended before {since}, which this program leaves out. {WAIT_AGAIN_FIX}"
        return ""

    def may_have_changed_a_read(self, write: Write) -> bool:
        return write.number >= self._changed_from

    def note_write(self, tool: str) -> None:
        """Note that the new plan has made a write of its own."""
        self._reused.clear()
        self._waits.clear()
        self._new.add(tool)

    def note_read(self, identity: str, value: Any) -> None:
        """Compare a read with the first time that it was made."""
        first = self._reads.pop(identity, None)
        if first and first.value != value:
            self._changed_from = min(self._changed_from, first.writes_seen)
