"""Check that a node or a program which runs again asks for the writes that it made before.

Such code's calls are found in the journal by their arguments. Code that now words a write differently would not find
it, and would make it a second time. After a resume that is an error. After `retry_failed`, whose reads are fresh, the
code may rightly take another path, so a write that could be an earlier one asks a person.
"""

import time
from dataclasses import dataclass
from functools import partial
from itertools import takewhile

from wayline.engine.run.entries import CallEnded
from wayline.engine.run.scope import Scope
from wayline.engine.run.sync_async import sleep
from wayline.engine.tools.tool import Tool
from wayline.state.errors import ResumeError
from wayline.state.values import call_text, clip
from wayline.state.writes import Write


@dataclass
class _Tried:
    """A branch's writes from before `retry_failed`, with the sequence numbers that they lie between."""

    tools: set[str]
    done: list[Write]
    began: int
    ended: int


def _writes_by_branch(scope: Scope) -> dict[str, dict[str, Write]]:
    """Group the writes below a place by its branches. An agent that a node invokes by itself is in none of them."""
    found: dict[str, dict[str, Write]] = {}
    for key, write in scope.run.journal.writes_below(scope.key).items():
        if key.startswith(f"{scope.key}|branch:"):
            branch = key[len(scope.key) + 1 :].partition("|")[0]
            found.setdefault(f"{scope.key}|{branch}", {})[key] = write
    return found


class Replay:
    """Follows one visit to a node, or one code step, through the branches that hold its earlier writes."""

    def __init__(self, scope: Scope, who: str) -> None:
        self._scope, self._who = scope, who
        self._left: dict[str, Write] = {}
        """The branches that the code must still come to, each with one of its writes."""
        self._tried: dict[str, _Tried] = {}
        self._may_stand_for: dict[str, list[Write]] = {}
        self._moved_at = 0.0
        journal = scope.run.journal
        for branch, writes in _writes_by_branch(scope).items():
            began = {key: journal.began(key).seq for key in writes}
            if since := [writes[key] for key in writes if began[key] > journal.retried_at and writes[key].counts]:
                self._left[branch] = since[0]
            if before := [key for key in writes if began[key] < journal.retried_at]:
                ended = (journal.get(CallEnded, before[-1]) or journal.began(before[-1])).seq
                done = [writes[key] for key in before if writes[key].status == "done"]
                self._tried[branch] = _Tried({writes[key].tool for key in before}, done, began[before[0]], ended)
        self._known = frozenset(self._tried)

    @property
    def is_behind(self) -> bool:
        return bool(self._left)

    def reach(self, key: str, tool: Tool | None = None, *, is_agent: bool = False) -> None:
        """Note that the code has asked for a branch, in which it calls a tool, an agent, or else a model."""
        if not (self._left or self._known):
            return
        branch = self._scope.branch_name(key)
        if self._left.pop(branch, None):
            self._moved_at = time.monotonic()
        if branch in self._known:
            self._pass(self._tried.pop(branch, None))
        elif is_agent or (tool and tool.is_agent):
            self._may_stand_for[key] = [write for tried in self._tried.values() for write in tried.done]
        elif tool and tool.may_write:  # it takes the place of its tool's next write
            alike = next((branch for branch, tried in self._tried.items() if tool.name in tried.tools), None)
            self._may_stand_for[key] = self._tried.pop(alike).done if alike else []

    def _pass(self, reached: _Tried | None) -> None:
        """Forget the earlier writes that had ended before one that the code has come to. It has left them out."""
        for branch in list(takewhile(lambda each: reached and self._tried[each].ended < reached.began, self._tried)):
            del self._tried[branch]

    def branch(self, scope: Scope, key: str, label: str | None = None, patience: float = 0.0) -> Scope:
        """Return a branch's scope, in which a new write waits until the code has come to all the earlier ones.

        `patience` is for how many seconds other threads or tasks of the code may do nothing towards that.
        """
        scope = scope.branch(key, label)
        if self._left:
            scope = scope.but(before_new_write=(*scope.run.before_new_write, partial(self._catch_up, patience)))
        if writes := self._may_stand_for.get(key):
            scope = scope.but(may_stand_for=(*scope.run.may_stand_for, *writes))
        return scope

    async def _catch_up(self, patience: float) -> None:
        began = time.monotonic()
        while self._left and time.monotonic() < max(began, self._moved_at) + patience:
            await sleep(0.005)
            self._scope.run.stop.check()
        self.check()

    def check(self) -> None:
        """Raise `ResumeError` if the code, which can get no further, has not come to all its earlier writes."""
        if left := list(self._left.values()):
            raise ResumeError(
                f"{self._who} had made the write {clip(call_text(left[0].tool, left[0].args), 300)}, and did not ask "
                "for it again when it was resumed. It was stopped, since it could repeat that write in other words. "
                "Resume it with the code and the tools that began it, and take the time and random values from the "
                "state or a tool. Or give the thread a new task that leaves out the writes in its ledger."
            )
