"""A program that comes after a setback, and makes calls that the run has made before.

If it starts over, those calls get their earlier results, in order, until it has caught up. That is right only while it
keeps to what happened. Wherever it does not, the call is held, and the planner is told.
"""

from collections import Counter
from typing import Any

from wayline.engine.run.ledger import Line
from wayline.engine.run.scope import Run
from wayline.engine.tools.tool import Tool
from wayline.state.trace import Observation
from wayline.state.values import call_text, clip, digest

_FIX = (
    "If you need a fresh result, or the task needs it done once more, add again=True to the call. "
    "Otherwise leave it out."
)


class Held(Exception):
    """It cannot be told whether a call is meant again. The message is for the planner."""


class Restart:
    def __init__(self, run: Run, calls: list[Observation], fewer_places: set[str]) -> None:
        """`calls` are the earlier ones that gave a result. The tools in `fewer_places` had more places before."""
        self._run, self._fewer_places = run, fewer_places
        self._unclaimed = {
            line.write.number: line for line in run.ledger.lines(run.writes_before) if line.write.status == "done"
        }
        self._reads = {digest(read.tool, read.args): read for read in reversed(calls) if read.read_only}
        self._responses = [call for call in calls if call.decision == "respond" and not call.read_only]
        self._reused: dict[str, Line] = {}
        """For each tool, the first call that got its earlier result."""
        self._written: set[str] = set()
        self._changed_since = float("inf")
        """When the earliest read was first made that gives something else now."""

    def earlier(self, tool: str, args: dict[str, Any]) -> Line | None:
        """The write that this one restates, if any. Raises `Held`."""
        alike = self._run.ledger.done(tool, args, self._run.writes_before) if self._unclaimed else []
        line = next((line for line in alike if line.write.number in self._unclaimed), None)
        if line is None:
            return None
        if self._is_out_of_place(tool, line.write.at) or not line.has_value:
            raise Held(f"{clip(call_text(tool, args), 300)} was already made, so it was not run. {_FIX}")
        del self._unclaimed[line.write.number]
        self._reused.setdefault(tool, line)
        return line

    def response(self, tool: Tool, args: dict[str, Any]) -> Observation | None:
        """The call that this one restates, if a person answered in its place. Where in doubt, they are asked again."""
        alike = (c for c in self._responses if c.tool == tool.name and tool.essence(c.args) == tool.essence(args))
        call = next(alike, None)
        if call is None or self._is_out_of_place(tool.name, call.at):
            return None
        self._responses.remove(call)
        return call

    def _is_out_of_place(self, tool: str, first_made: float) -> bool:
        return bool(self._written - {tool}) or self._changed_since < first_made or tool in self._fewer_places

    def check_retry(self, tool: str, args: dict[str, Any]) -> None:
        """Raises `Held` if a read that came before this call's first try may now show that try's effect."""
        for write in self._run.ledger.unsettled(tool, args):
            if write.status == "unknown" and write.number < self._run.writes_before and self._changed_since < write.at:
                raise Held(
                    f"{clip(call_text(tool, args), 300)} was not tried again. It may have taken effect, and a read "
                    "before it now gives something else. Use that read's earlier result, or add again=True to the call."
                )

    def has_caught_up_with(self, tool: str, args: dict[str, Any]) -> bool:
        """Whether the program has restated this very call, so that one more of it is meant."""
        return bool(self._run.writes_before and self._run.ledger.done(tool, args, self._run.writes_before))

    def note_write(self, tool: str) -> None:
        """A new write is about to be made. Raises `Held` if that could rest on a result that is out of date."""
        self.check_caught_up()
        self._written.add(tool)

    def note_read(self, read: Observation) -> None:
        first = self._reads.pop(digest(read.tool, read.args), None)
        if first and first.value != read.value:
            self._changed_since = min(self._changed_since, first.at)

    def check_caught_up(self) -> None:
        """Calls of one tool are all reads or all writes, so they never make each other stale."""
        for tool, used in self._reused.items():
            later = (line.write for line in self._unclaimed.values() if line.write.number > used.write.number)
            if skipped := next((write for write in later if write.tool != tool), None):
                made, since = (clip(call_text(write.tool, write.args), 300) for write in (used.write, skipped))
                raise Held(f"{made} was already made, and its result may be out of date after {since}. {_FIX}")
        self._reused.clear()


def called_from_fewer_places(old: list[str], new: list[str]) -> set[str]:
    """With the other places gone, a call that is left could be the one that was made, or one that was not."""
    return set(Counter(old) - Counter(new))
