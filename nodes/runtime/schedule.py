"""Which steps of a plan can start, given those that have ended."""

from collections import deque
from collections.abc import Collection


class Schedule:
    """Each step is handed out once, in time linear in the size of the plan."""

    def __init__(self, needs: dict[str, list[str]], done: Collection[str] = ()) -> None:
        self._missing = {id: {n for n in needed if n not in done} for id, needed in needs.items() if id not in done}
        self._users: dict[str, list[str]] = {id: [] for id in needs}
        for id, missing in self._missing.items():
            for needed in missing:
                self._users[needed].append(id)
        self.ready = deque(id for id, missing in self._missing.items() if not missing)

    def succeed(self, id: str) -> None:
        for user in self._users[id]:
            if user in self._missing:
                self._missing[user].remove(id)
                if not self._missing[user]:
                    self.ready.append(user)

    def fail(self, id: str) -> list[str]:
        """Return the steps that can now never start."""
        skipped, frontier = [], [id]
        while frontier:
            for user in self._users[frontier.pop()]:
                if self._missing.pop(user, None) is not None:
                    skipped.append(user)
                    frontier.append(user)
        return skipped
