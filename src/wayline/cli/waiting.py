"""What a command does while its thread is paused: ask, wait, or say how to go on."""

import math
import os
import shlex
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from wayline.cli.answers import SHORT_ID
from wayline.cli.asking import ask_person
from wayline.cli.keyboard import POLL, Keyboard
from wayline.cli.terminal import Printer, at_most, printable
from wayline.engine.run import clock
from wayline.view.waits import Pause, soonest

PATIENCE = 60.0
"""The seconds that a command waits unasked: for each sleep at a terminal, and for all together in a script."""


class Attendant:
    """Sees a thread through its pauses. `stays` is True for `--wait`, False for `--no-wait`, and else None."""

    def __init__(self, printer: Printer, stays: bool | None) -> None:
        self._printer, self._stays, self._keyboard = printer, stays, Keyboard()
        self._has_terminal = os.isatty(0)
        self._patience = PATIENCE
        self._shown: set[str] = set()

    def attend(self, pauses: Sequence[Pause], can_go_on: Callable[[], bool]) -> dict[str, Any] | None:
        """Return the person's decisions, or none once the thread can go on without any. None leaves it paused."""
        waits = [each for each in pauses if not each.needs_person and each.id not in self._shown]
        self._shown.update(each.id for each in waits)
        for line in at_most([each.text(clock.now()) for each in soonest(waits)]):
            self._printer.question(line)
        if decisions := self._ask(pauses, can_go_on):
            return decisions
        if self._stays is False or not (self._stays or self._is_worth_waiting(pauses, can_go_on)):
            return None
        began = time.monotonic()
        if self._stays and not can_go_on():
            self._printer.question("Waiting here. Ctrl-C leaves the thread as it is.")
        while not can_go_on():
            time.sleep(POLL)
        if not self._has_terminal:
            self._patience -= max(POLL, time.monotonic() - began)
        return {}

    def _ask(self, pauses: Sequence[Pause], can_go_on: Callable[[], bool]) -> dict[str, Any]:
        """Ask the person. A script may keep its input open and never write to it, so that is not waited for long."""
        is_endless = self._stays or self._has_terminal or not any(each.wait for each in pauses)
        began, asked = time.monotonic(), [each for each in pauses if each.needs_person]
        end = math.inf if is_endless else began + self._patience
        decisions = ask_person(asked, self._printer, self._keyboard, lambda: can_go_on() or time.monotonic() > end)
        if not (decisions or is_endless):
            self._patience -= time.monotonic() - began
        return decisions

    def _is_worth_waiting(self, pauses: Sequence[Pause], can_go_on: Callable[[], bool]) -> bool:
        """Whether a sleep ends soon. A timeout is not waited for, since the caller may be the one to send or answer."""
        soon = clock.now() + self._patience
        ends_soon = any(each.type == "sleep" and (each.until or 0) <= soon for each in pauses)
        return self._patience > 0 and (ends_soon or can_go_on())


def ways_on(pauses: Sequence[Pause], send: Callable[[str], str], answer: Callable[[str], str]) -> Iterator[str]:
    """Yield the commands that end a thread's waits. `send` writes one for an event's name, and `answer` for an id."""
    events = dict.fromkeys(each.event for each in pauses if each.event)
    yield from at_most([f"To send the event: {send(name)}" for name in events])
    yield from at_most([f"To answer: {answer(each.id[:SHORT_ID])}" for each in pauses if each.type == "question"])


def command(*words: str, last: str | None = None) -> str:
    """Write a command for a shell. `last` is an argument that may look like a flag, as an event's name can."""
    return shlex.join(["wayline", *words, *(() if last is None else ("--", last) if last[:1] == "-" else (last,))])


def show_pauses(pauses: Sequence[Pause]) -> None:
    """List what a thread waits for. Only what a person can answer has its id."""
    for pause in pauses:
        id = printable(pause.id[:SHORT_ID]) if pause.needs_person else pause.type
        print(f"    {id:<{SHORT_ID}}  " + printable(pause.text(clock.now())).replace("\n", "\n" + " " * 14))
