"""When a cron ticks: its expression, read in its time zone."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from wayline.state.errors import AuthorError
from wayline.state.values import clip

_zones = functools.cache(available_timezones)


def zone_named(name: str | None) -> tzinfo:
    if name is None:
        return UTC
    if name not in _zones():
        raise AuthorError(f"There is no time zone {clip(name, 80)!r}. Give an IANA name, such as 'Europe/Berlin'.")
    return ZoneInfo(name)


@dataclass(frozen=True)
class Schedule:
    """Its times are seconds since the epoch. An expression that cannot be read raises `AuthorError`."""

    expression: str
    zone: tzinfo = UTC
    ends: float | None = None

    def next_after(self, time: float) -> float | None:
        return next(self._ticks_after(time), None)

    def last_until(self, time: float, known: float) -> float:
        """Return the last tick that is not after `time`. `known` is an earlier one, or that one."""
        time = min(time, self.ends or math.inf)
        # Going back skips the ticks of a long downtime. Near a change of the clocks it may miss one, so go on from it.
        last = max(known, next((tick for tick in self._ticks(time, reverse=True) if tick <= time), known))
        for tick in self._ticks_after(last):
            if tick > time:
                break
            last = tick
        return last

    def _ticks_after(self, time: float) -> Iterator[float]:
        for tick in self._ticks(time):
            if tick > (self.ends or math.inf):
                return
            if tick > time:  # in an hour that the clocks repeat, cronsim may give a time of the first pass
                yield tick

    def _ticks(self, time: float, *, reverse: bool = False) -> Iterator[float]:
        """Return the ticks from about `time` on. cronsim minds the clocks' changes only for five fields."""
        start = datetime.fromtimestamp(time if reverse else time - 60, self.zone)
        try:
            seconds = sorted(CronSim(self.expression, start).seconds, reverse=reverse)
            minutes = CronSim(" ".join(self.expression.split()[-5:]), start, reverse=reverse)
        except CronSimError as error:
            raise AuthorError(
                f"The schedule {clip(self.expression, 80)!r} cannot be read. {error}. "
                "Give minute, hour, day, month and weekday, as in '30 9 * * MON-FRI'."
            ) from None
        return (minute.timestamp() + second for minute in minutes for second in seconds)
