"""One program's session in pydantic-monty: a worker process with no files, no network and a stopped clock."""

import atexit
import functools
import os
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from datetime import datetime
from functools import partial
from typing import Any, TypeVar

from pydantic_monty import (
    CollectString,
    FunctionSnapshot,
    Monty,
    MontyClassProxy,
    MontyClassTypeProxy,
    MontyComplete,
    MontyError,
    MontySession,
    MontyStdTypeProxy,
    SyncSnapshot,
)

from wayline.engine.programs.language import HOST, prelude
from wayline.engine.run.sync_async import in_thread, within
from wayline.state.errors import PlanError
from wayline.state.values import as_text, plain

T = TypeVar("T")
SECONDS = 10.0
"""How long one code step may compute. Time that it waits for calls does not count."""
MEMORY = 256 * 2**20
MOST_CALLS = 10_000
MOST_PRINTED = 2**20
_pool_lock = threading.Lock()


@functools.cache
def _pool(process: int) -> Monty:
    """Return a process's own pool of workers. It has no real cap, so that no run can wait for another's worker."""
    pool = Monty(min_processes=0, max_processes=10_000, request_timeout=6 * SECONDS).__enter__()
    atexit.register(pool.__exit__, None, None, None)
    return pool


class Sandbox:
    """A session. `start` and `resume` return the calls that the code waits for, or None once it has ended."""

    def __init__(self, seed: float, now: datetime, seconds: float | None) -> None:
        self._seed, self._now = seed, now
        self._seconds = SECONDS if seconds is None else max(0.01, min(seconds, SECONDS))
        self._stack = ExitStack()
        self._session: MontySession | None = None
        self._waiting: FunctionSnapshot | None = None
        self._parked: bytes | None = None
        self._lock = threading.Lock()
        self._fed = 1
        self.printed = CollectString(MOST_PRINTED)
        self.result: Any = None
        """The value of the last source that ended, if that was an expression."""
        self.keeps_worker = False
        """Whether to hold on to the worker between uses. If not, the session is dumped, and loaded for the next."""
        self.is_large = False
        """Whether the session holds too much to be dumped, which takes time and as much memory again."""

    @property
    def next_file(self) -> str:
        """What tracebacks will call the next source. The prelude is the first."""
        return f"<python-input-{self._fed}>"

    async def start(self, source: str, variables: dict[str, Any]) -> list[Any] | None:
        self._fed += 1
        return await self._off_the_loop(partial(self._start, source, variables))

    async def resume(self, results: list[Any]) -> list[Any] | None:
        return await self._off_the_loop(partial(self._resume, {"return_value": results}))

    async def interrupt(self) -> list[Any] | None:
        """Raise an error where the code waits, which no `except` catches. Its `finally` blocks may ask for calls."""
        return await self._off_the_loop(partial(self._resume, {"exc_type": "KeyboardInterrupt"}))

    async def abandon(self) -> None:
        """End the code that waits, with no further call, and keep its variables."""
        await self._off_the_loop(self._abandon)

    def close(self) -> None:
        """Give the worker back: now, or when a cancelled step that is still computing has ended."""
        if self._lock.acquire(blocking=False):
            self._stack.close()
            self._lock.release()
        else:
            in_thread(partial(self._locked, self._stack.close))

    async def _off_the_loop(self, work: Callable[[], T]) -> T:
        def work_and_park() -> T:
            result = work()
            if not (self.keeps_worker or self.is_large):
                self._park()
            return result

        return await within(None, partial(self._locked, work_and_park), None)

    def _locked(self, work: Callable[[], T]) -> T:
        with self._lock:
            return work()

    def _checked_out(self) -> MontySession:
        with _pool_lock:
            pool = _pool(os.getpid())
        checkout = pool.checkout(
            limits={"max_feed_duration_secs": self._seconds, "max_memory": MEMORY, "max_suspensions": 2 * MOST_CALLS},
            os_policy={
                "datetime": self._now,
                "sleep": "zero",
                "random_start": {"seed": self._seed},
            },
            assert_message_annotations=False,
        )
        self._session = self._stack.enter_context(checkout)
        return self._session

    def _open(self) -> MontySession:
        if self._session is not None:
            return self._session
        session, parked, self._parked = self._checked_out(), self._parked, None
        if parked is None:
            session.feed_run(prelude())
        elif self._waiting is None:
            session.load_session(parked)
        else:
            self._pause_at(session.load_snapshot(parked, print_callback=self.printed))
        return session

    def _park(self) -> None:
        if self._session is not None:
            self._parked, self._session = self._session.dump(), None
            self._stack.close()

    def _start(self, source: str, variables: dict[str, Any]) -> list[Any] | None:
        return self._pause_at(self._open().feed_start(source, inputs=variables, print_callback=self.printed))

    def _resume(self, reply: Any) -> list[Any] | None:
        self._open()
        waiting, self._waiting = self._waiting, None
        assert waiting
        return self._pause_at(waiting.resume(reply))

    def _abandon(self) -> None:
        self._open()
        with suppress(MontyError):
            while self._waiting:  # a `finally` block may ask for more
                self._resume({"exc_type": "KeyboardInterrupt"})

    def _pause_at(self, snapshot: SyncSnapshot) -> list[Any] | None:
        """Run on until the prelude asks for calls. Anything else that the code asks of us is refused."""
        while not isinstance(snapshot, MontyComplete):
            if isinstance(snapshot, FunctionSnapshot) and snapshot.function_name == HOST:
                self._waiting = snapshot
                return list(snapshot.args[0])
            snapshot = snapshot.resume_auto()
        self._waiting, self.result = None, snapshot.output
        return None


MOST_CHARACTERS = 10_000_000
_MOST_DEPTH = 64


def brought_out(value: Any, what: str, room: int = MOST_CHARACTERS) -> Any:
    """Return a sandbox's value as plain data. Raises `PlanError` if it is too large, or no data."""
    left = room

    def convert(part: Any, depth: int) -> Any:
        nonlocal left
        left -= len(part) + 2 if isinstance(part, str | bytes) else 10
        if left < 0 or depth > _MOST_DEPTH:
            raise PlanError(f"{what} is over the limit of {room:,} characters and {_MOST_DEPTH} levels. Pass on less.")
        if isinstance(part, MontyStdTypeProxy | MontyClassTypeProxy | type):
            raise PlanError(f"{what} cannot hold a function or a type. Pass on plain data.")
        part = part.attributes if isinstance(part, MontyClassProxy) else part
        if isinstance(part, dict):
            return {as_text(convert(key, depth + 1)): convert(item, depth + 1) for key, item in part.items()}
        if isinstance(part, set | frozenset):  # the host's own order would differ from one process to the next
            return sorted(
                (convert(item, depth + 1) for item in part),
                key=lambda item: (str(type(item)), item if isinstance(item, str | int | float) else str(item)),
            )
        return [convert(item, depth + 1) for item in part] if isinstance(part, list | tuple) else plain(part)

    return convert(value, 0)


def survives(value: Any) -> bool:
    """Whether plain data can stand for a value in a later program. It cannot for a set, a date or a number key."""
    if isinstance(value, dict):
        return all(isinstance(key, str) and survives(item) for key, item in value.items())
    if isinstance(value, list | tuple):
        return all(map(survives, value))
    return value is None or isinstance(value, str | float) or (isinstance(value, int) and abs(value) < 2**63)
