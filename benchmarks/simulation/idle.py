"""Wait until this process has nothing left to do, by asking Linux. A busy machine makes that later, never wrong."""

import functools
import os
import threading
import time
from collections.abc import Iterator

_one_watcher = threading.Lock()  # two would each see the other at work, for ever


def wait_until_idle() -> None:
    """Return once every other thread, here and in child processes, has slept through a whole look at them all."""
    last = None
    with _one_watcher:
        while (now := _look()) != last or any(state in "RD" for _, state, _ in now):
            last = now
            time.sleep(0.001)


def _look() -> list[tuple[str, str, str]]:
    own = str(os.getpid())
    children = [name for name in os.listdir("/proc") if name.isdigit() and _parent(name) == own]
    return [thread for process in (own, *children) for thread in _threads(process)]


@functools.lru_cache(maxsize=4096)
def _parent(process: str) -> str:
    try:
        return _status(f"/proc/{process}")[1]
    except (OSError, IndexError):  # it has just ended
        return ""


def _threads(process: str) -> Iterator[tuple[str, str, str]]:
    """Yield each thread's id, its state, and the scheduler's counts, which change whenever it runs."""
    try:
        for thread in os.listdir(f"/proc/{process}/task"):
            folder = f"/proc/{process}/task/{thread}"
            if int(thread) != threading.get_native_id():
                yield thread, _status(folder)[0], _read(f"{folder}/schedstat")
    except (OSError, IndexError):  # a thread has just ended, so it was running
        yield process, "R", ""


def _status(folder: str) -> list[str]:
    return _read(f"{folder}/stat").rpartition(")")[2].split()


def _read(path: str) -> str:
    file = os.open(path, os.O_RDONLY)
    try:
        return os.read(file, 4096).decode(errors="replace")
    finally:
        os.close(file)
