"""Run functions of the standard library for programs, where Monty lacks them or differs.

This file is a script. Its process takes data and no code, and has limits of time and memory: a regular expression or a
text of a model's must not hold up the user's own process. `standard_calls.py` starts it.
"""

import marshal
import pkgutil
import re
import sys
from collections.abc import Callable, Iterator
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal, localcontext
from typing import Any

MEMORY = 2**30
_BUILDERS: dict[str, Callable[..., Any]] = {
    each.__name__: each for each in (Decimal, date, datetime, time, timedelta, timezone)
}


def packed(value: Any) -> bytes:
    return marshal.dumps(_tagged(value))


def unpacked(data: bytes) -> Any:
    return _untagged(marshal.loads(data))


def _tagged(value: Any) -> Any:
    """Return a value in built-in types. Another is a tuple of `...`, its name and its arguments."""
    if value is None or type(value) in (str, int, float, bool, bytes):
        return value
    parts: tuple[Any, ...]
    match value:
        case dict():
            return {_tagged(key): _tagged(item) for key, item in value.items()}
        case list() | set() | frozenset() | Iterator():
            return [_tagged(item) for item in value]
        case tuple():
            return tuple(map(_tagged, value))
        case int():
            return int(value)
        case Decimal():
            parts = (str(value),)
        case datetime():
            parts = (*value.timetuple()[:6], value.microsecond, value.tzinfo)
        case date():
            parts = value.timetuple()[:3]
        case time():
            parts = value.hour, value.minute, value.second, value.microsecond, value.tzinfo
        case timedelta():
            parts = value.days, value.seconds, value.microseconds
        case timezone():
            parts = value.__getinitargs__()  # type: ignore[attr-defined]
        case _:
            raise TypeError("this function takes only texts, numbers, dates, and lists or dicts of those")
    return ..., type(value).__name__, _tagged(parts)


def _untagged(value: Any) -> Any:
    if type(value) is tuple:
        return _BUILDERS[value[1]](*_untagged(value[2])) if value[:1] == (...,) else tuple(map(_untagged, value))
    if type(value) is dict:
        return {_untagged(key): _untagged(item) for key, item in value.items()}
    return list(map(_untagged, value)) if type(value) is list else value


# What the prelude asks for that is not one function of the library. Each imports its own module, to start quickly.


def describe_pattern(pattern: Any, flags: int) -> Any:
    compiled = re.compile(pattern, flags)
    return compiled.flags, compiled.groups, dict(compiled.groupindex)


def apply_pattern(pattern: Any, flags: int, how: str, *args: Any) -> Any:
    return getattr(re.compile(pattern, flags), how)(*args)


def find_spans(pattern: Any, flags: int, how: str, *args: Any) -> Any:
    found = apply_pattern(pattern, flags, how, *args)
    return [(match.regs, match.lastindex) for match in (found if how == "finditer" else [found]) if match]


def offset_at(key: str, moment: date, fold: int) -> Any:
    """Return a zone's offset, its name, its daylight saving and the fold, at a wall clock's time or an instant.

    For a date, return those if they hold for all of it and the days around it, and otherwise None.
    """
    from zoneinfo import ZoneInfo

    if not isinstance(moment, datetime):
        if not 1 < moment.year < 9999:
            return None
        midnight = datetime.combine(moment, time(), UTC)
        found = {offset_at(key, midnight + timedelta(days=days), 0)[:3] for days in range(-1, 3)}
        return (*found.pop(), fold) if len(found) == 1 else None
    zone = ZoneInfo(key)
    local = moment.astimezone(zone) if moment.tzinfo else moment.replace(tzinfo=zone, fold=fold)
    return local.utcoffset(), local.tzname(), local.dst(), local.fold


def format_fields(text: str) -> list[str]:
    from string import Formatter

    fields = [(field, spec or "") for _, field, spec, _ in Formatter().parse(text) if field]
    return [name for field, spec in fields for name in (re.split(r"[.\[]", field)[0], *format_fields(spec))]


def statistic(name: str, precision: int, rounding: str, /, *args: Any, **kwargs: Any) -> Any:
    import statistics

    with localcontext(prec=precision, rounding=rounding):
        return getattr(statistics, name)(*args, **kwargs)


def csv_text(rows: list[Any], /, *args: Any, **options: Any) -> str:
    import csv
    import io

    csv.writer(text := io.StringIO(), *args, **options).writerows(rows)
    return text.getvalue()


def fill_template(text: str, how: str, values: dict[str, str]) -> Any:
    from string import Template

    return getattr(Template(text), how)(values)


def compare_sequences(how: str, *given: Any) -> Any:
    from difflib import SequenceMatcher

    return getattr(SequenceMatcher(*given), how)()


def url_part(parts: tuple[str, ...], name: str) -> Any:
    from urllib.parse import ParseResult, SplitResult

    url = ParseResult(*parts) if len(parts) == len(ParseResult._fields) else SplitResult(*parts)
    return url.geturl() if name == "geturl" else getattr(url, name)


def read_fraction(text: str, most: int | None = None) -> tuple[int, int]:
    from fractions import Fraction

    return (Fraction(text).limit_denominator(most) if most else Fraction(text)).as_integer_ratio()


def read_uuid(*args: Any, **kwargs: Any) -> str:
    import uuid

    return str(uuid.UUID(*args, **kwargs))


def named_uuid(function: str, namespace: str, name: str) -> str:
    import uuid

    return str((uuid.uuid3 if function == "uuid3" else uuid.uuid5)(uuid.UUID(namespace), name))


def _answer(name: str, args: list[Any], kwargs: dict[str, Any]) -> bytes:
    try:
        return packed([None, (globals().get(name) or pkgutil.resolve_name(name))(*args, **kwargs)])
    except Exception as error:
        classes = [f"{kind.__module__}.{kind.__qualname__}" for kind in type(error).__mro__[:-1]]
        return packed([classes, list(error.args) if isinstance(error, KeyError) else [str(error)]])


def _serve(seconds: int) -> None:
    """Answer each request, which is a length and that many bytes. A request that takes too long ends the process."""
    import faulthandler
    import signal

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    while length := sys.stdin.buffer.read(8):
        request = unpacked(sys.stdin.buffer.read(int.from_bytes(length)))
        if sys.platform == "win32":
            faulthandler.dump_traceback_later(seconds, exit=True)
        else:
            signal.alarm(seconds)
        answer = _answer(*request)
        if sys.platform == "win32":
            faulthandler.cancel_dump_traceback_later()
        else:
            signal.alarm(0)
        sys.stdout.buffer.write(len(answer).to_bytes(8) + answer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
