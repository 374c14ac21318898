"""Run jobs side by side, each as soon as those that it needs have ended."""

from collections import deque
from collections.abc import Callable, Collection, Coroutine
from typing import Any, TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphBubbleUp, GraphInterrupt
from langgraph.types import Interrupt

from wayline.engine.run.sync_async import JobGroup

T = TypeVar("T")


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


def concurrency(config: RunnableConfig, limit: int) -> int:
    """LangGraph's `max_concurrency` lowers the agent's own limit."""
    return min(limit, config.get("max_concurrency") or limit)


async def run_all(
    schedule: Schedule, limit: int, job: Callable[[str], Coroutine[Any, Any, T]], ended: Callable[[str, T], None]
) -> None:
    """Start each job once it is ready and there is room. `ended` tells the schedule what may follow.

    A job that pauses for a person holds up only what depends on it, and all the questions are raised together.
    After an error nothing new starts, but jobs under way finish, so that their work is kept.
    """
    questions: list[Interrupt] = []
    errors: list[Exception] = []
    async with JobGroup[T]() as group:
        while len(group) or (schedule.ready and not errors):
            while schedule.ready and len(group) < limit and not errors:
                key = schedule.ready.popleft()
                group.start(key, job(key))
            key, result = await group.next()
            try:
                ended(key, result())
            except GraphInterrupt as pause:
                questions += pause.args[0]
            except Exception as error:
                errors.append(error)
    if errors:
        raise min(errors, key=lambda error: isinstance(error, GraphBubbleUp))
    if questions:
        raise GraphInterrupt(questions)
