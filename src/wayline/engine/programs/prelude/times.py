"""Dates, the clock and time zones.

Monty's datetimes have only fixed offsets. One in a `ZoneInfo` has the offset of its own moment, in a `timezone` that
`zone_of` knows by its identity. Whatever moves such a datetime looks its offset up again.
"""

import collections
import datetime
import functools
import time
from typing import Any

from wayline.engine.programs.prelude.base import (
    CLASS_MEMBERS,
    RECEIVERS,
    SENDERS,
    Function,
    Object,
    bare,
    constructs,
    mends,
)
from wayline.engine.programs.prelude.calls import Marked, seconds_now
from wayline.engine.programs.prelude.errors import remote
from wayline.engine.programs.prelude.objects import OPERATORS

Date = datetime.date
Moment = datetime.datetime
Duration = datetime.timedelta
UTC = datetime.timezone.utc  # noqa: UP017
IsoCalendarDate = collections.namedtuple("IsoCalendarDate", ["year", "week", "weekday"])
offset_at = functools.lru_cache(maxsize=10_000)(remote("offset_at"))
zoned_things: dict[int, tuple[Any, Any, Duration, int]] = {}
"""By its id, each `timezone` or `time` that stands for a zone: itself, the zone, the daylight saving and the fold."""


class ZoneInfo(Object):
    key: str

    def __new__(cls, key: str) -> Any:
        return zone_named(key)

    def __init__(self, key: str) -> None:
        offset_at(key, Moment(2000, 1, 1), 0)  # it raises for an unknown key

    def __repr__(self) -> str:
        return f"zoneinfo.ZoneInfo(key={self.key!r})"

    def __str__(self) -> str:
        return self.key

    def __deepcopy__(self, _: Any) -> Any:
        return self

    def utcoffset(self, moment: Moment | None) -> Duration | None:
        return moment and placed(moment, self, fold_of(moment)).utcoffset()  # type: ignore[return-value]

    def tzname(self, moment: Moment | None) -> str | None:
        return moment and placed(moment, self, fold_of(moment)).tzname()  # type: ignore[return-value]

    def dst(self, moment: Moment | None) -> Duration | None:
        return moment and daylight_saving(placed(moment, self, fold_of(moment)))  # type: ignore[return-value]

    def marked_(self) -> Any:
        return "ZoneInfo", None, self.key


@functools.cache
def zone_named(key: str) -> ZoneInfo:
    zone = object.__new__(ZoneInfo)
    zone.key = key
    OPERATORS[Moment, "<", Moment] = on_one_clock
    return zone


@functools.cache
def fixed_zone(key: str, offset: Duration, name: str, saving: Duration, fold: int) -> datetime.timezone:
    fixed = datetime.timezone(offset, name)
    zoned_things[id(fixed)] = fixed, zone_named(key), saving, fold
    return fixed


def entry_of(value: Any) -> Any:
    return zoned_things.get(id(value.tzinfo if isinstance(value, Moment) else value))


@mends((Moment, datetime.time), "tzinfo", True)
def zone_of(value: Any) -> Any:
    return entry_of(value)[1] if entry_of(value) else value.tzinfo


@mends(Moment, "fold", True)
def fold_of(moment: Moment) -> int:
    return int(entry_of(moment)[3]) if entry_of(moment) else 0


@mends(Moment, "dst")
def daylight_saving(moment: Moment) -> Any:
    return entry_of(moment)[2] if entry_of(moment) else None


def placed(moment: Moment, zone: Any, fold: int = 0) -> Moment:
    """Return the datetime with the same wall clock in a zone."""
    if not isinstance(zone, ZoneInfo):
        return moment.replace(tzinfo=zone)
    return moment.replace(tzinfo=fixed_zone(zone.key, *looked_up(zone, moment.replace(tzinfo=None), fold)))


def looked_up(zone: ZoneInfo, moment: Moment, fold: int) -> Any:
    """Return what `offset_at` does. It is asked once for a whole day on which the clocks do not change."""
    return offset_at(zone.key, moment.date(), fold) or offset_at(zone.key, moment, fold)


@mends(Moment, "astimezone")
def moved_to(moment: Moment, tz: Any = None) -> Moment:
    if not isinstance(tz, ZoneInfo):
        return moment.astimezone(tz)
    if zone_of(moment) is tz:
        return moment
    return moment.astimezone(fixed_zone(tz.key, *looked_up(tz, moment.astimezone(UTC), 0)))


@constructs(Moment)
def new_moment(*args: Any, tzinfo: Any = None, fold: int = 0, **parts: Any) -> Moment:
    return placed(Moment(*args[:7], **parts), args[7] if args[7:] else tzinfo, fold)


@constructs(datetime.time)
def new_time(*args: Any, tzinfo: Any = None, **parts: Any) -> datetime.time:
    zone = args[4] if args[4:] else tzinfo
    made = datetime.time(*args[:4], **parts).replace(tzinfo=None if isinstance(zone, ZoneInfo) else zone)
    if isinstance(zone, ZoneInfo):
        zoned_things[id(made)] = made, zone, Duration(), made.fold
    return made


@mends(Moment, "timetz")
def time_in_zone(moment: Moment) -> Any:
    return new_time(moment.hour, moment.minute, moment.second, moment.microsecond, zone_of(moment))


@mends(Date, "replace")
def with_parts(value: Any, *args: Any, **parts: Any) -> Any:
    parts.update(zip(["year", "month", "day", "hour", "minute", "second", "microsecond"], args))  # noqa: B905
    if not isinstance(value, Moment):
        return value.replace(**parts)
    zone, fold = parts.pop("tzinfo", zone_of(value)), parts.pop("fold", fold_of(value))
    return placed(value.replace(**parts), zone, fold)


def combine(date: Date, time: datetime.time, tzinfo: Any = True) -> Moment:
    return placed(Moment.combine(date, time), zone_of(time) if tzinfo is True else tzinfo, time.fold)


def shifted(moment: Moment, by: Duration) -> Moment:
    return placed(moment + by, zone_of(moment)) if entry_of(moment) else moment + by


def on_one_clock(one: Moment, other: Moment) -> tuple[Moment, Moment]:
    """Return two datetimes as Python subtracts and orders them: by the wall clock if they share their zone."""
    is_shared = entry_of(one) and zone_of(one) is zone_of(other)
    return (one.replace(tzinfo=None), other.replace(tzinfo=None)) if is_shared else (one, other)


def difference(one: Moment, other: Moment) -> Duration:
    one, other = on_one_clock(one, other)
    return one - other


def received_moment(key: str, moment: Moment) -> Moment:
    first = placed(moment, zone_named(key))
    return first if first.utcoffset() == moment.utcoffset() else placed(moment, zone_named(key), 1)


RECEIVERS["zoned"] = received_moment
RECEIVERS["ZoneInfo"] = lambda _, key: zone_named(key)
SENDERS[Moment] = lambda moment: Marked("zoned", zone_of(moment).key, moment) if entry_of(moment) else moment


# Durations


def rounded(numerator: int, denominator: int) -> Duration:
    """Return a fraction of microseconds as a duration. A half goes to the even one."""
    whole, rest = divmod(2 * numerator + denominator, 2 * denominator)
    days, microseconds = divmod(whole - 1 if rest == 0 and whole % 2 else whole, 86_400_000_000)
    return Duration(days=days, microseconds=microseconds)


def scaled(duration: Duration, factor: tuple[int, int]) -> Duration:
    microseconds = (duration.days * 86_400 + duration.seconds) * 1_000_000 + duration.microseconds
    return rounded(microseconds * factor[0] * (-1 if factor[1] < 0 else 1), abs(factor[1]))


@constructs(Duration)
def new_duration(
    days: float = 0,
    seconds: float = 0,
    microseconds: float = 0,
    milliseconds: float = 0,
    minutes: float = 0,
    hours: float = 0,
    weeks: float = 0,
) -> Duration:
    amounts = [bare(each) for each in (microseconds, milliseconds, seconds, minutes, hours, days, weeks)]
    units = [1, 10**3, 10**6, 6 * 10**7, 36 * 10**8, 864 * 10**8, 6048 * 10**8]
    numerator, denominator = 0, 1
    for place in range(len(amounts)):
        if not isinstance(amounts[place], int | float):
            raise TypeError(f"unsupported type for timedelta component: {type(amounts[place]).__name__}")
        if amounts[place]:
            above, below = amounts[place].as_integer_ratio()
            numerator, denominator = numerator * below + above * units[place] * denominator, denominator * below
    return rounded(numerator, denominator)


OPERATORS[Moment, "+", Duration] = shifted
OPERATORS[Duration, "+", Moment] = lambda by, moment: shifted(moment, by)
OPERATORS[Moment, "-", Duration] = lambda moment, by: shifted(moment, -by)
OPERATORS[Moment, "-", Moment] = difference
OPERATORS[Duration, "*", float] = lambda duration, factor: scaled(duration, factor.as_integer_ratio())
OPERATORS[float, "*", Duration] = lambda factor, duration: scaled(duration, factor.as_integer_ratio())
OPERATORS[Duration, "/", float] = lambda duration, divisor: scaled(duration, divisor.as_integer_ratio()[::-1])


# Reading and writing


def parsing(kind: Any, name: str) -> Function:
    """Return `fromisoformat`. Monty's is trusted with a text only if it writes that same text back."""
    in_cpython = remote(name)

    def parse(text: str) -> Any:
        try:
            parsed = kind.fromisoformat(text)
            if text.replace("Z", "+00:00") in (parsed.isoformat(), str(parsed)):
                return parsed
        except (ValueError, AttributeError):
            pass
        return in_cpython(text)

    return parse


strptime_in_cpython = remote("datetime.datetime.strptime")


def strptime(text: str, form: str) -> Any:
    """Read a time by a format. Monty's reading is trusted if it gives the text back, and has the century."""
    try:
        parsed = Moment.strptime(text, form)
        is_plain = {part[:1] for part in form.split("%")[1:]} <= set("YmdHMSbB")
        if is_plain and parsed.year >= 1000 and parsed.strftime(form) == text:
            return parsed
    except ValueError:
        pass
    return strptime_in_cpython(text, form)


@mends(Date, "isocalendar")
def isocalendar(day: Date) -> Any:
    return IsoCalendarDate(int(day.strftime("%G")), int(day.strftime("%V")), day.isoweekday())


@mends(Date, "timetuple")
def timetuple(day: Date) -> Any:
    return time.gmtime(
        (Moment.combine(day, day.time() if isinstance(day, Moment) else datetime.time(), UTC)).timestamp()
    )


def from_timestamp(timestamp: float, tz: Any = None) -> Moment:
    return Moment.fromtimestamp(timestamp) if tz is None else moved_to(Moment.fromtimestamp(timestamp, UTC), tz)


def at_time(function: Function) -> Function:
    """Return a function of `time` that takes seconds, or else the program's clock."""
    return lambda seconds=None: function(seconds_now() if seconds is None else seconds)


mends(Date, "ctime")(lambda day: day.strftime("%a %b %e %H:%M:%S %Y"))
OF_CLASSES: dict[type, dict[str, Function]] = {
    Date: {
        "today": lambda: Date.fromtimestamp(seconds_now()),
        "fromtimestamp": lambda timestamp: Date.fromtimestamp(timestamp),
        "fromordinal": lambda ordinal: Date.fromordinal(ordinal),
        "fromisoformat": parsing(Date, "datetime.date.fromisoformat"),
        "fromisocalendar": remote("datetime.date.fromisocalendar"),
    },
    Moment: {
        "now": lambda tz=None: from_timestamp(seconds_now(), tz),
        "today": lambda: from_timestamp(seconds_now()),
        "utcnow": lambda: from_timestamp(seconds_now(), UTC).replace(tzinfo=None),
        "fromtimestamp": from_timestamp,
        "utcfromtimestamp": lambda timestamp: from_timestamp(timestamp, UTC).replace(tzinfo=None),
        "fromordinal": remote("datetime.datetime.fromordinal"),
        "fromisoformat": parsing(Moment, "datetime.datetime.fromisoformat"),
        "fromisocalendar": remote("datetime.datetime.fromisocalendar"),
        "strptime": strptime,
        "combine": combine,
    },
    datetime.time: {"fromisoformat": parsing(datetime.time, "datetime.time.fromisoformat")},
}
for each_class, each_members in OF_CLASSES.items():
    for each_name in each_members:
        CLASS_MEMBERS[each_class, each_name] = each_members[each_name]
