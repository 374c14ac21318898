"""Have CPython run a function of the standard library for a program, in a process that `standard.py` is."""

import atexit
import contextlib
import os
import queue
import signal
import subprocess
import sys
from typing import Any

from wayline.engine.programs import standard
from wayline.state.classes import names_with_bases

MOST_PROCESSES = 4
_Process = subprocess.Popen[bytes]


class TookTooLong(Exception):
    pass


def _places() -> "queue.LifoQueue[_Process | None]":
    """Return a place for each process that may be started. The one that was used last is taken first."""
    places: queue.LifoQueue[_Process | None] = queue.LifoQueue()
    for _ in range(MOST_PROCESSES):
        places.put(None)
    return places


_idle = {os.getpid(): _places()}
"""By process id, so that a forked process starts its own."""


def answer(name: str, args: list[Any], kwargs: dict[str, Any], seconds: int) -> list[Any]:
    """Return the classes of the function's error and its arguments, or else None and the result.

    Raises `TookTooLong`, or `OSError` if no process can be started or two have died.
    """
    try:
        request = standard.packed([name, args, kwargs])
    except (TypeError, ValueError, RecursionError) as error:
        return [names_with_bases(TypeError), [f"{name}: {error}"]]
    idle = _idle.get(os.getpid()) or _idle.setdefault(os.getpid(), _places())
    process = idle.get()
    try:
        for _ in range(2):  # an idle process may have been killed
            process = process or _started(seconds)
            if reply := _exchange(process, request):
                return list(standard.unpacked(reply))
            status, process = _ended(process), None
            if status == (1 if sys.platform == "win32" else -signal.SIGALRM):
                raise TookTooLong
        raise OSError(f"the process that runs {name} for programs ended with the status {status}")
    except BaseException:
        if process:  # its reply may be half read
            _ended(process)
        process = None
        raise
    finally:
        idle.put(process)


def _started(seconds: int) -> _Process:
    command = [sys.executable, "-P", "-W", "ignore", standard.__file__, str(seconds)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)


def _exchange(process: _Process, request: bytes) -> bytes | None:
    assert process.stdin
    assert process.stdout
    with contextlib.suppress(BrokenPipeError):
        process.stdin.write(len(request).to_bytes(8) + request)
        process.stdin.flush()
    length = int.from_bytes(process.stdout.read(8))
    return reply if len(reply := process.stdout.read(length)) == length else None


def _ended(process: _Process) -> int:
    process.kill()
    with contextlib.suppress(BrokenPipeError):
        process.communicate()
    return process.wait()


@atexit.register
def _end_all() -> None:
    idle = _idle.get(os.getpid())
    for process in filter(None, idle.queue if idle else ()):
        _ended(process)
