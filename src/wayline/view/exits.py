"""The loose ends of a program's picture while it is drawn, and how often a run took each."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from wayline.view.diagram import Shape

Times = int | None
"""How often a run came to a place. None if that is not known, as before a run."""


@dataclass(frozen=True)
class Exit:
    """An edge that has no end yet. At the top of an open box it has no start either."""

    start: Shape | None
    times: Times
    label: str = ""


def total(counts: Iterable[Times]) -> Times:
    """At least so often, if only some of them are known."""
    counts = list(counts)
    return sum(filter(None, counts)) or (None if None in counts else 0)


def times_of(exits: list[Exit]) -> Times:
    return total(exit.times for exit in exits)


def less(times: Times, fewer: Times) -> Times:
    if times == 0 or fewer == 0:
        return times
    return None if times is None or fewer is None else max(0, times - fewer)


def with_times(exits: list[Exit], times: Times) -> list[Exit]:
    """The same exits, which together are now known to have been taken so often."""
    if times_of(exits) == times:
        return exits
    first, *others = sorted(exits, key=lambda exit: exit.times == 0) or [Exit(None, None)]
    return [
        replace(first, times=times),
        *(replace(exit, times=0 if 0 in (times, exit.times) else None) for exit in others),
    ]
