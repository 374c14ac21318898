"""The worker processes that a process's programs share.

A program keeps its worker while it waits for calls, so a call costs the same whatever the program holds. If another
program needs a worker and no more may be started, a waiting program is parked. Nothing but computing keeps a worker
from being taken, so programs inside programs cannot deadlock.

Write `monty.Name` wherever a class of Monty's is used. A forked process has classes of its own: see `_load_monty_anew`.
"""

import atexit
import errno
import importlib.machinery
import importlib.util
import math
import os
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import pydantic_monty as monty

from wayline.engine.run.sync_async import in_thread, wait_for_thread, within
from wayline.state.processes import after_fork, free_after_fork, leave_to_parent

T = TypeVar("T")
MOST_WORKERS = 128
MOST_SPARE = 8
"""How many workers stay alive with no program."""
PATIENCE = 60.0
"""For how many seconds a program waits if the process has no worker and can start none."""
_FILES_EACH, _FILES_TO_START = 3, 8
_SILENCE = 60.0
"""After how many seconds without a reply a worker is killed."""


class _CannotStart(OSError):
    """No worker process could be started."""


class Worker:
    """One process, which is started for its first session and again after it has died."""

    def __init__(self) -> None:
        self._process: monty.Monty | None = None
        self._session = ExitStack()

    def new_session(self, **settings: Any) -> "monty.MontySession":
        self.end_session()
        if self._process is None:
            if _free_files() < _FILES_TO_START:  # Monty panics if its first start finds too few
                raise _CannotStart(os.strerror(errno.EMFILE))
            self._process = monty.Monty(min_processes=0, max_processes=1, request_timeout=_SILENCE).__enter__()
        try:
            return self._session.enter_context(self._process.checkout(**settings))
        except RuntimeError as error:
            raise _CannotStart(str(error)) from error

    def end_session(self) -> None:
        self._session.close()

    def stop(self) -> None:
        self.end_session()
        if self._process is not None:
            self._process.__exit__(None, None, None)


@dataclass(eq=False)
class Lease:
    """One program's claim to a worker."""

    park: Callable[[], None]
    """Saves the program's session, which is about to be ended."""
    seconds: float = 0.0
    """How long the program has computed. That stands for its size, which Monty does not tell."""
    idle_since: float | None = None
    """None while it computes."""
    is_over: bool = False
    parking: threading.Lock = field(default_factory=threading.Lock)

    def worth(self, now: float) -> float:
        """Rank the program for keeping its worker. A second of computing makes up for 100 of waiting."""
        return (self.idle_since or now) + 100 * self.seconds


@dataclass
class _Turn:
    lease: Lease
    work: Callable[[Worker], Any]
    result: Future[Any] = field(default_factory=Future)
    asked_at: float = field(default_factory=time.monotonic)


class Pool:
    """Gives programs their turns on workers. A turn that waits for a worker takes no thread."""

    def __init__(self) -> None:
        self._pid = os.getpid()
        self._lock = threading.Lock()
        self._workers: set[Worker] = set()
        self._held: dict[Lease, Worker] = {}
        self._spare: list[Worker] = []
        self._queue: deque[_Turn] = deque()
        self._full_until = 0.0

    async def run(self, lease: Lease, work: Callable[[Worker], T]) -> T:
        """Do `work` on the program's own worker, or on the next that can be had, which then is its own."""
        if self._pid != os.getpid():
            raise RuntimeError("This program was running when the process forked, and goes on only in the parent.")
        turn = _Turn(lease, work)
        with self._lock:
            lease.idle_since = None
            if (worker := self._held.get(lease)) is None:
                self._queue.append(turn)
                self._hand_out()
        if worker:
            turn.result.set_running_or_notify_cancel()
            await within(None, partial(self._take, turn, worker), None)
        return await wait_for_thread(turn.result)  # type: ignore[no-any-return]

    def release(self, lease: Lease) -> None:
        """Take a program's worker back: now, or when a cancelled turn that is still computing has ended."""
        if self._pid != os.getpid():
            return
        with self._lock:
            lease.is_over = True
            worker = self._held.pop(lease, None) if lease.idle_since else None
        if worker:
            self._put_back(worker)

    def stop(self) -> None:
        """End the spare workers. The others end when their pipes close."""
        if self._pid == os.getpid():
            with self._lock:
                spare, self._spare = self._spare, []
            for worker in spare:
                self._drop(worker)

    def _hand_out(self) -> None:
        """Start the queued turns for which there is a worker. The caller holds the lock."""
        while self._queue:
            turn, parked = self._queue[0], None
            if turn.lease.is_over:
                self._queue.popleft()
                continue
            if self._spare:
                worker = self._spare.pop()
            elif self._may_grow():
                self._workers.add(worker := Worker())
            else:
                parked = min(self._held, key=partial(Lease.worth, now=time.monotonic()), default=None)
                if parked is None or parked.idle_since is None:  # this is tried again when its turn ends
                    return
                worker = self._held.pop(parked)
                parked.parking.acquire()
            self._held[self._queue.popleft().lease] = worker
            in_thread(partial(self._move_in, turn, worker, parked))

    def _may_grow(self) -> bool:
        """Whether to start another worker. Workers leave the process twice as many descriptors as they take."""
        count = len(self._workers)
        if count == 0:
            return True
        if count >= MOST_WORKERS or time.monotonic() < self._full_until:
            return False
        if _free_files() >= 2 * _FILES_EACH * count + 2 * _FILES_TO_START:
            return True
        self._full_until = time.monotonic() + 1
        return False

    def _move_in(self, turn: _Turn, worker: Worker, parked: Lease | None) -> None:
        if parked:
            try:
                parked.park()
            finally:
                parked.parking.release()
        with turn.lease.parking:  # it may itself be on its way out of another worker
            pass
        if turn.result.running() or turn.result.set_running_or_notify_cancel():
            self._take(turn, worker)
        else:
            self._end_turn(turn.lease, worker)

    def _take(self, turn: _Turn, worker: Worker) -> None:
        try:
            result = turn.work(worker)
        except _CannotStart as error:
            self._try_later(turn, worker, error)
        except BaseException as error:
            self._end_turn(turn.lease, worker)
            turn.result.set_exception(error)
        else:
            self._end_turn(turn.lease, worker)
            turn.result.set_result(result)

    def _end_turn(self, lease: Lease, worker: Worker) -> None:
        with self._lock:
            lease.idle_since = time.monotonic()
            if not lease.is_over:
                self._hand_out()
                return
            del self._held[lease]
        self._put_back(worker)

    def _try_later(self, turn: _Turn, worker: Worker, error: OSError) -> None:
        """Queue a turn again whose worker did not start. For a while, the workers that there are have to do."""
        time.sleep(0.05)
        with self._lock:
            del self._held[turn.lease]
            self._full_until = time.monotonic() + 1
            if len(self._workers) > 1 or time.monotonic() < turn.asked_at + PATIENCE:
                self._queue.appendleft(turn)
            else:
                advice = "Close files that the process no longer needs, or raise its limits (ulimit -n, ulimit -u)."
                turn.result.set_exception(OSError(f"No worker for a program could be started: {error}. {advice}"))
        self._drop(worker)

    def _put_back(self, worker: Worker) -> None:
        worker.end_session()
        with self._lock:
            if len(self._spare) < MOST_SPARE:
                self._spare.append(worker)
                self._hand_out()
                return
        self._drop(worker)

    def _drop(self, worker: Worker) -> None:
        worker.stop()
        with self._lock:
            self._workers.remove(worker)
            self._hand_out()


def _free_files() -> float:
    """Return how many more files the process may open."""
    if sys.platform == "win32":
        return math.inf
    try:
        return os.sysconf("SC_OPEN_MAX") - len(os.listdir("/dev/fd"))
    except OSError as error:
        return 0 if error.errno in (errno.EMFILE, errno.ENFILE) else math.inf


_pool: Pool | None = None
_pool_lock = free_after_fork(threading.Lock())
_is_monty_inherited = False


def pool() -> Pool:
    """Return this process's pool."""
    global _pool, _is_monty_inherited
    with _pool_lock:
        if _is_monty_inherited:
            _load_monty_anew()
            _is_monty_inherited = False
        if _pool is None:
            _pool = Pool()
            atexit.register(_pool.stop)
        return _pool


def _leave_pool_to_parent() -> None:
    """Forget the parent's pool after a fork. Freeing it here would kill the parent's workers."""
    global _pool, _is_monty_inherited
    if _pool is not None:
        leave_to_parent(_pool)
        _pool, _is_monty_inherited = None, True


def _load_monty_anew() -> None:
    """Load a copy of Monty's extension module, and put its classes in the package.

    The extension starts its I/O threads once, and a fork leaves them behind. Only a copy of its file starts new ones.
    """
    name = "pydantic_monty._monty"
    with ExitStack() as stack:
        if sys.platform == "linux":  # where the temporary folder may be read-only or `noexec`
            copy = Path(f"/proc/self/fd/{os.memfd_create(name)}")  # left open, so that no later copy gets its path
        else:
            copy = Path(stack.enter_context(tempfile.TemporaryDirectory()), "monty")
        copy.write_bytes(Path(str(sys.modules[name].__file__)).read_bytes())
        spec = importlib.util.spec_from_loader(name, importlib.machinery.ExtensionFileLoader(name, str(copy)))
        assert spec and spec.loader
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    importlib.reload(monty)


after_fork(_leave_pool_to_parent)
