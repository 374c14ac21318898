"""One program's session in pydantic-monty: a worker process with no files, no network and no clock.

A session is a dump, and what it has been given since. Its code is deterministic, so a session whose worker has died is
made again from those, and no call is made a second time.
"""

import math
import re
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any
from zoneinfo import ZoneInfo

import pydantic_monty as monty

from wayline.engine.programs import standard_calls
from wayline.engine.programs.loading import HOST, LIBRARY, prelude
from wayline.engine.programs.prelude.errors import REMOTE
from wayline.engine.programs.workers import Lease, Worker, pool

SECONDS = 10.0
"""How long one code step may compute, or a given program between two calls. Waiting for calls does not count."""
LIBRARY_SHARE = 6
"""The functions that CPython runs for a program may take so many times as long, since each call is a round trip."""
MEMORY = 256 * 2**20
MOST_PRINTED = 2**20
_ANY_NUMBER = 2**31 - 1
_Exchange = Callable[[], "monty.SyncSnapshot"]
"""Gives the session some source or a reply, and returns where it then stands."""
_with_prelude: bytes | None = None
"""The dump that every session starts from."""


class SessionLost(Exception):
    """The session has passed a limit, or its worker has died for good. The message says which."""


class Sandbox:
    """A session. `start` and `resume` return the calls that the code waits for, or None once it has ended."""

    def __init__(self, seed: float, now: datetime, seconds: float | None, *, is_given: bool) -> None:
        self._seconds = SECONDS if seconds is None else max(0.01, min(seconds, SECONDS))
        clock = "max_turn_duration_secs" if is_given else "max_feed_duration_secs"
        self._settings = {
            "limits": {clock: self._seconds, "max_memory": MEMORY, "max_suspensions": _ANY_NUMBER},
            "os_policy": {"datetime": now, "sleep": "zero", "random_start": {"seed": seed}, **_zone_of(now)},
            "assert_message_annotations": False,
        }
        self._is_given, self._computed = is_given, 0.0
        self._pool, self._lease = pool(), Lease(self._park)
        self._session: monty.MontySession | None = None
        self._waiting: monty.FunctionSnapshot | None = None
        self._dump: bytes | None = None
        self._is_dump_waiting = False
        self._since_dump: list[tuple[_Exchange, list[Any] | None]] = []
        """Each exchange since the dump, with what the code then asked for."""
        self._lost: SessionLost | None = None
        self._fed = 1
        self._printed_before_dump, self._printed = "", monty.CollectString()
        self.result: Any = None
        """The value of the last source that ended, if that was an expression."""

    @property
    def next_file(self) -> str:
        """What tracebacks will call the next source. The prelude is the first."""
        return f"<python-input-{self._fed}>"

    @property
    def printed(self) -> str:
        with self._lease.parking:
            return self._printed_before_dump + self._printed.output

    async def start(self, source: str, variables: dict[str, Any]) -> list[Any] | None:
        self._fed, self._computed = self._fed + 1, 0.0
        return await self._turn(partial(self._start, source, variables))

    async def resume(self, results: list[Any]) -> list[Any] | None:
        return await self._turn(partial(self._resume, {"return_value": results}))

    async def interrupt(self) -> list[Any] | None:
        """Raise an error where the code waits, which no `except` catches. Its `finally` blocks may ask for calls."""
        return await self._turn(partial(self._resume, {"exc_type": "KeyboardInterrupt"}))

    async def abandon(self) -> None:
        """End the code that waits, with no further call, and keep its variables."""
        with suppress(monty.MontyError, SessionLost):
            while await self.interrupt() is not None:  # a `finally` block may ask for more
                pass

    def note_call(self) -> None:
        """Note that a tool or a verb has been called, after which a given program has its time to compute anew."""
        if self._is_given:
            self._computed = 0.0

    def close(self) -> None:
        self._pool.release(self._lease)

    async def _turn(self, exchange: _Exchange) -> list[Any] | None:
        if self._lost:
            raise self._lost
        try:
            return await self._pool.run(self._lease, partial(self._on_worker, exchange))
        except SessionLost as lost:
            self._lost = lost
            raise

    def _on_worker(self, exchange: _Exchange, worker: Worker) -> list[Any] | None:
        """Make an exchange. If the worker dies, make the session again and try once more."""
        death = None
        while True:
            try:
                if self._session is None:
                    self._restore(worker, death)
                return self._logged(exchange)
            except monty.MontyError as error:
                if limit := _passed_limit(error):
                    raise SessionLost(limit) from error
                if not isinstance(error, monty.MontyCrashedError):
                    raise
                if death:
                    raise SessionLost(f"the program's worker died, and the next one {_cause_of(error)}.") from error
                self._session, death = None, error

    def _logged(self, exchange: _Exchange) -> list[Any] | None:
        try:
            asked = self._run_on(exchange)
        except monty.MontyRuntimeError:
            self._since_dump.append((exchange, None))
            raise
        self._since_dump.append((exchange, asked))
        return asked

    def _run_on(self, exchange: _Exchange) -> list[Any] | None:
        """Run on until the prelude asks for calls. Anything else that the code asks of us is refused."""
        while True:
            snapshot = self._timed(exchange)
            if isinstance(snapshot, monty.MontyComplete):
                self.result = snapshot.output
                return None
            if isinstance(snapshot, monty.FunctionSnapshot) and snapshot.function_name == HOST:
                self._waiting = snapshot
                return list(snapshot.args[0])
            exchange = snapshot.resume_auto
            if isinstance(snapshot, monty.FunctionSnapshot) and snapshot.function_name == LIBRARY:
                exchange = partial(self._from_library, snapshot)

    def _from_library(self, snapshot: "monty.FunctionSnapshot") -> "monty.SyncSnapshot":
        name, args, kwargs = snapshot.args
        assert name in REMOTE
        try:
            return snapshot.resume({"return_value": standard_calls.answer(name, args, kwargs, math.ceil(SECONDS))})
        except standard_calls.TookTooLong:
            raise SessionLost(f"a function of the standard library has run for over {SECONDS:g} seconds.") from None

    def _timed(self, exchange: _Exchange) -> "monty.SyncSnapshot":
        """Count an exchange as computing, less what other threads computed meanwhile, since it waits for those."""
        if self._computed > self._seconds:
            raise SessionLost(_out_of_time())
        wall, process, thread = time.monotonic(), time.process_time(), time.thread_time()
        snapshot = exchange()
        seconds = time.thread_time() - thread + max(0.0, time.monotonic() - wall - (time.process_time() - process))
        self._computed += seconds / LIBRARY_SHARE if getattr(exchange, "func", None) == self._from_library else seconds
        self._lease.seconds += seconds
        return snapshot

    def _start(self, source: str, variables: dict[str, Any]) -> "monty.SyncSnapshot":
        assert self._session
        return self._session.feed_start(source, inputs=variables, print_callback=self._printed)

    def _resume(self, reply: Any) -> "monty.SyncSnapshot":
        waiting, self._waiting = self._waiting, None
        assert waiting
        return waiting.resume(reply)

    def _park(self) -> None:
        session, self._session = self._session, None
        if session is not None and not self._lost:
            with suppress(monty.MontyError, RuntimeError):  # it is too large or has died: the last dump has to do
                self._dump, self._is_dump_waiting, self._since_dump = session.dump(), self._waiting is not None, []
                self._printed_before_dump += self._printed.output
                self._printed = monty.CollectString()

    def _restore(self, worker: Worker, death: Exception | None) -> None:
        """Load the dump into a worker, and repeat the exchanges since."""
        dump, computed = self._dump or _prelude_dump(worker), self._computed
        self._session, self._waiting = worker.new_session(**self._settings), None
        self._printed = monty.CollectString(max(0, MOST_PRINTED - len(self._printed_before_dump)))
        if self._is_dump_waiting:
            self._run_on(partial(self._session.load_snapshot, dump, print_callback=self._printed))
        else:
            self._session.load_session(dump)
        for exchange, asked in self._since_dump:
            self._computed, asked_now = 0.0, None
            try:
                asked_now = self._run_on(exchange)
            except monty.MontyRuntimeError as error:
                if _passed_limit(error):
                    raise
            if asked_now != asked:
                what = _cause_of(death) if death else "was needed for another program"
                raise SessionLost(f"the program's worker {what}, and on a new one the program took another path.")
        self._computed = computed


def _prelude_dump(worker: Worker) -> bytes:
    """Return a session that has run the prelude. It has no limits, since a session keeps the lower of two."""
    global _with_prelude
    if _with_prelude is None:
        session = worker.new_session(limits={"max_suspensions": _ANY_NUMBER}, assert_message_annotations=False)
        session.feed_run(prelude())
        _with_prelude = session.dump()
    return _with_prelude


def _zone_of(moment: datetime) -> dict[str, str]:
    """Return the setting for a time zone with daylight saving. Without it, Monty keeps to the moment's offset."""
    return {"timezone": moment.tzinfo.key} if isinstance(moment.tzinfo, ZoneInfo) else {}


def _out_of_time() -> str:
    return f"the program has computed for over {SECONDS:g} seconds. Look for a loop that never ends."


def _passed_limit(error: "monty.MontyError") -> str | None:
    """Say which of the sandbox's limits ended the program, if one did."""
    if isinstance(error, monty.MontyCrashedError):
        return _out_of_time() if error.timed_out else None
    raised = error.exception()
    if isinstance(raised, MemoryError):
        return f"the program has held over {MEMORY // 2**20} MB, or printed over {MOST_PRINTED // 2**20} MB."
    return _out_of_time() if isinstance(raised, TimeoutError) and "limit exceeded" in str(raised) else None


def _cause_of(death: Exception) -> str:
    """Say how a worker died. Monty calls every death a crash, and gives the signal only in its message."""
    found = re.search(r"signal: (\d+)", str(death))
    if found and int(found[1]) not in (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGILL, signal.SIGFPE):
        return f"was killed from outside by signal {found[1]}"
    return f"crashed ({death})"
