"""Read lines from standard input, and give up on one when the thread has moved on."""

import locale
import queue
import sys
import threading
from collections.abc import Callable

POLL = 0.2
"""How many seconds pass between two looks at a thread that waits."""


class Overtaken(Exception):
    """The prompt was closed before its line came."""


class Keyboard:
    """A line belongs to the prompt that was open when its reading began, so a late yes approves no other call."""

    def __init__(self) -> None:
        self._lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._reading_for: tuple[str, str] | None = None

    def read(self, question: str, label: str, prompt: str, is_overtaken: Callable[[], bool]) -> str:
        """Return the line for a prompt of the question with this id. Raises `EOFError` and `Overtaken`."""
        own = question, prompt
        if self._reading_for not in (None, own):
            self._wait("What you were asked before has ended. Press Enter for the next question", is_overtaken)
        if self._reading_for is None:
            self._reading_for = own
            threading.Thread(target=self._read_line, daemon=True).start()
        return self._wait(f"{label} {prompt}", is_overtaken)

    def _wait(self, prompt: str, is_overtaken: Callable[[], bool]) -> str:
        print(f"{prompt}: ", end="", file=sys.stderr, flush=True)
        while True:
            try:
                line = self._lines.get(timeout=POLL)
            except queue.Empty:
                if is_overtaken():
                    raise Overtaken from None
                continue
            self._reading_for = None
            if not line:
                raise EOFError
            return line.decode(getattr(sys.stdin, "encoding", None) or locale.getencoding()).strip()

    def _read_line(self) -> None:
        """Read below the buffer, since Python cannot exit while a thread holds the buffer's lock."""
        try:
            self._lines.put(getattr(sys.stdin.buffer, "raw", sys.stdin.buffer).readline())
        except (OSError, ValueError, AttributeError):  # standard input is closed, or there is none
            self._lines.put(b"")
