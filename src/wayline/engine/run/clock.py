"""The time of day as runs see it. Tests move it with `wayline.testing.Clock`. It orders nothing."""

import functools
import os
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any, Self
from zoneinfo import ZoneInfo

from wayline.state.errors import AuthorError

_clocks: list["Clock"] = []
on_advance: list[Callable[[], object]] = []
"""What to call when a test has moved time, so that a server's timers look at it again."""


def now() -> float:
    """Return the seconds since the epoch, plus what a test has skipped."""
    return time.time() + sum(clock.skipped.total_seconds() for clock in _clocks)


def local_zone() -> dict[str, Any]:
    """Return this machine's time zone as a journal's header has it."""
    offset = time.localtime().tm_gmtoff
    return {"utc_offset": offset, "zone": _zone_key(os.environ.get("TZ"), offset)}


@functools.lru_cache(maxsize=1)
def _zone_key(variable: str | None, offset: int) -> str | None:
    """Return the zone's key in the time zone database. A setting such as `TZ=AAA-5` has none."""
    import tzlocal

    with suppress(LookupError, ValueError), warnings.catch_warnings(action="ignore"):
        zone = tzlocal.reload_localzone()
        is_local = datetime.now(zone).utcoffset() == timedelta(seconds=offset)
        return ZoneInfo(zone.key).key if is_local and zone.key else None
    return None


class Clock:
    """Moves time forward for a test: `with Clock() as clock: clock.advance(timedelta(days=3))`.

    It holds for every run in the process until the block ends. Time also passes as usual, and only `advance` skips any.
    Waits and approvals go by it. Tools' timeouts and budgets of seconds measure real time, and are not affected.
    """

    def __init__(self) -> None:
        self.skipped = timedelta()

    def __enter__(self) -> Self:
        _clocks.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        _clocks.remove(self)

    def advance(self, by: timedelta | float) -> None:
        """Skip a `timedelta`, or a number of seconds."""
        by = by if isinstance(by, timedelta) else timedelta(seconds=by)
        if self not in _clocks:
            raise AuthorError("A Clock moves time only inside its block. Write `with Clock() as clock:`.")
        if by < timedelta():
            raise AuthorError("A Clock only moves forward. Give advance() a time of 0 or more.")
        self.skipped += by
        for listener in list(on_advance):
            listener()

    def now(self) -> datetime:
        """Return the time that runs see, in the local time zone."""
        return datetime.fromtimestamp(now()).astimezone()
