"""Sums over a conversation, without going through all of it again on every turn."""

import operator
from collections.abc import Callable

from langchain_core.messages import AnyMessage


class Tallies:
    """One run's. Each remembers the last messages that it was given, and measures only those added since."""

    def __init__(self) -> None:
        self._last: dict[str, tuple[list[AnyMessage], int]] = {}

    def sum(self, name: str, measure: Callable[[AnyMessage], int], messages: list[AnyMessage]) -> int:
        """The first message is measured each time, since a request's system message is made anew."""
        (seen, total), rest = self._last.get(name, ([], 0)), messages[1:]
        if len(seen) > len(rest) or not all(map(operator.is_, seen, rest)):
            seen, total = [], 0
        total += sum(map(measure, rest[len(seen) :]))
        self._last[name] = rest, total
        return total + sum(map(measure, messages[:1]))
