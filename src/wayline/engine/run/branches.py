"""Work in the branches of a node: done once across crashes and pauses, and run side by side."""

from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Coroutine
from contextlib import asynccontextmanager
from typing import Any, TypeVar, cast

from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphBubbleUp, GraphInterrupt
from langgraph.types import Interrupt

from wayline.engine.run.entries import Result
from wayline.engine.run.scope import RunStopped, Scope
from wayline.engine.run.sync_async import JobGroup

T = TypeVar("T")


async def once(scope: Scope, work: Callable[[Scope], Awaitable[T]]) -> T:
    """Do this branch's work once. After a resume, its result and records come from the journal."""
    journal = scope.run.journal
    if (entry := journal.get(Result, scope.key)) is None:
        with scope.run.at_work.part():
            scope.run.stop.check()
            async with attempt(scope) as own:
                entry = Result(key=scope.key, value=await work(own), records=own.records)
            await journal.append(entry)
    scope.records.extend(entry.records)
    return cast("T", entry.value)


@asynccontextmanager
async def attempt(scope: Scope) -> AsyncIterator[Scope]:
    """Give the work a scope with records of its own, for the journal. If it pauses, journal its questions."""
    own = Scope(scope.config, scope.run)
    try:
        yield own
    except GraphInterrupt as pause:
        await scope.run.journal.note_questions(pause.args[0], scope.key)
        raise
    except Exception:
        scope.records.extend(own.records)
        raise


async def after_setback(scope: Scope) -> Scope:
    """Return a scope for whoever takes over this branch, who is shown the writes so far and repeats none unmeant."""

    async def count(own: Scope) -> int:
        return own.run.ledger.count

    return scope.but(writes_before=await once(scope.branch("setback"), count))


class Schedule:
    """Tells which steps are ready. Each is handed out once, in time linear in the size of the plan."""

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

    def close(self) -> None:
        """Start no further step."""
        self._missing.clear()
        self.ready.clear()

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
    """Return the agent's limit on parallel work, or LangGraph's `max_concurrency` if that is lower."""
    return min(limit, config.get("max_concurrency") or limit)


async def run_all(
    schedule: Schedule, limit: int, job: Callable[[str], Coroutine[Any, Any, T]], ended: Callable[[str, T], None]
) -> None:
    """Start each job once it is ready and there is room. `ended` tells the schedule what may follow.

    A job that pauses for a person holds up only what depends on it, and all the questions are raised together.
    After an error or a stop nothing new starts, but jobs under way finish, so that their work is kept.
    """
    questions: list[Interrupt] = []
    errors: list[BaseException] = []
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
            except (Exception, RunStopped) as error:
                errors.append(error)
    if errors:
        raise min(errors, key=lambda error: (not isinstance(error, RunStopped), isinstance(error, GraphBubbleUp)))
    if questions:
        raise GraphInterrupt(questions)
