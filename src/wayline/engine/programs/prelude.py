"""Runs inside the sandbox before a program, and is never imported here. `rewriting.py` makes programs call it.

It hands calls to the host, and gives Python's meaning to what Monty does otherwise. Its names get a prefix when it is
loaded, so that no program's variable can hide one.
"""

import collections
import copy
import datetime
import itertools
import re
from collections.abc import Callable, Iterable
from typing import Any

host: Callable[[list[Any]], list[Any]]
"""Takes calls as [line, name, args, kwargs, is_ignored, is_cleanup], and gives [error, value] for each."""

counts: dict[str, int] = {}
ending: dict[str, Any] = {}
tasks: list["Task"] = []
finally_depth = [0]
IsoDate = collections.namedtuple("IsoDate", ["year", "week", "weekday"])
raised: list[tuple[Exception, int]] = []
"""The latest errors, each with the line that first raised it. The last one is the last that left a statement."""
ERRORS: dict[str, type[Exception]] = {}
"""The classes that `language.ERRORS` names. They are filled in when this file is loaded."""


def tally(what: str) -> None:
    if not tasks:
        counts[what] = counts.get(what, 0) + 1


def note(error: Exception, line: int) -> None:
    """Note that an error has left the statement at `line`. Monty forgets where an error began if it passes a `try`."""
    first = [at for seen, at in raised if seen is error]
    raised[:] = [each for each in raised[-20:] if each[0] is not error]
    raised.append((error, first[0] if first else line))


def in_finally(change: int) -> None:
    finally_depth[0] += change


def end(how: str, value: Any = None) -> None:
    """End the program. No `except` of its own catches this, and its `finally` blocks still run."""
    ending.clear()
    ending[how] = value
    raise SystemExit


# Calls, alone and side by side


class Task:
    """An expression with no effects but its calls. It is evaluated again with each result, until it needs no more."""

    def __init__(self, evaluate: Callable[[], Any]) -> None:
        self.evaluate = evaluate
        self.results: list[Any] = []
        self.used = 0
        self.request: Any = None
        self.value: Any = None
        self.error: Exception | None = None

    def advance(self) -> None:
        self.used, self.request = 0, None
        tasks.append(self)
        try:
            self.value = self.evaluate()
        except KeyboardInterrupt:
            pass
        except Exception as error:
            self.error = error
        tasks.pop()


def call(line: int, name: str, args: list[Any], kwargs: dict[str, Any], is_ignored: bool) -> Any:
    request = [line, name, [drained(arg) for arg in args], {key: drained(kwargs[key]) for key in kwargs}, is_ignored]
    request.append(finally_depth[0] > 0)
    for given in [*args, *kwargs.values()]:
        if type(given) is type(drained):  # it would cross to the host as text
            raise TypeError(f"{name.lstrip(':')}() is given a function. Call it, and pass on its result.")
    if not tasks:
        error, value = host([request])[0]
    elif tasks[-1].used < len(tasks[-1].results):
        error, value = copy.deepcopy(tasks[-1].results[tasks[-1].used])
        tasks[-1].used += 1
    else:
        tasks[-1].request = request
        raise KeyboardInterrupt
    if error:
        raise ERRORS[error](value)
    return value


def together(expressions: list[Callable[[], Any]]) -> list[Any]:
    """Evaluate the expressions, with their calls made in rounds. Raise the error that Python would have met first."""
    if tasks:
        return [evaluate() for evaluate in expressions]
    every = [Task(evaluate) for evaluate in expressions]
    waiting = every
    while waiting:
        asking = []
        for task in waiting:
            task.advance()
            if task.error is not None:
                break
            if task.request is not None:
                asking.append(task)
        results = host([task.request for task in asking]) if asking else []
        for number in range(len(asking)):
            asking[number].results.append(results[number])
        waiting = asking
    for task in every:
        if task.error is not None:
            raise task.error
    return [task.value for task in every]


def for_each(items: Iterable[Any], step: Callable[[Any], list[Any]]) -> list[Any]:
    """Evaluate a comprehension, working on its items side by side."""

    def of(item: Any) -> Callable[[], Any]:
        return lambda: step(item)

    return [value for values in together([of(item) for item in items]) for value in values]


def parallel(results: list[Any]) -> list[Any]:
    is_many = len(results) == 1 and isinstance(results[0], (list, Lazy))
    return [result for result in results[0]] if is_many else results


# Generators. Monty's are eager, and its own functions cannot wait for a call.


class Lazy:
    """An iterator over all that `step` gives for each of the items."""

    def __init__(self, items: Iterable[Any], step: Callable[[Any], Iterable[Any]]) -> None:
        self.items, self.step, self.current = iter(items), step, iter([])  # type: ignore[var-annotated]

    def __iter__(self) -> "Lazy":
        return self

    def __next__(self) -> Any:
        while True:
            for value in self.current:
                return value
            self.current = iter(self.step(next(self.items)))


def drained(value: Any) -> Any:
    return [item for item in value] if isinstance(value, Lazy) else value


def any_(items: Iterable[Any]) -> bool:
    for item in items:
        if item:
            return True
    return False


def all_(items: Iterable[Any]) -> bool:
    for item in items:
        if not item:
            return False
    return True


def zip_(*iterables: Iterable[Any], strict: bool = False) -> Lazy:
    if strict or not any_([isinstance(each, Lazy) for each in iterables]):
        return Lazy(zip(*[drained(each) for each in iterables], strict=strict), lambda row: [row])
    others = [iter(each) for each in iterables[1:]]
    return Lazy(iterables[0], lambda first: [(first, *[next(other) for other in others])])


def enumerate_(items: Iterable[Any], start: int = 0) -> Lazy:
    numbers = itertools.count(start)
    return Lazy(items, lambda item: [(next(numbers), item)])


def map_(function: Callable[..., Any], *iterables: Iterable[Any]) -> Lazy:
    return Lazy(zip_(*iterables), lambda row: [function(*row)])


def filter_(function: Callable[[Any], Any] | None, items: Iterable[Any]) -> Lazy:
    return Lazy(items, lambda item: [item] if (item if function is None else function(item)) else [])


def reversed_(items: Any) -> Lazy:
    return Lazy(reversed(items), lambda item: [item])


def sorted_(items: Iterable[Any], *, key: Any = None, reverse: bool = False) -> list[Any]:
    values = [item for item in items]
    if key is None:
        return sorted(values, reverse=reverse)
    keys = [key(value) for value in values]
    return [values[number] for number in sorted(range(len(values)), key=lambda number: keys[number], reverse=reverse)]


def extreme(choose: Any, given: Any, key: Any, options: dict[str, Any]) -> Any:
    values = [item for item in (given[0] if len(given) == 1 else given)]
    if key is None or not values:
        return choose(values, **options)
    keys = [key(value) for value in values]
    return values[choose(range(len(values)), key=lambda number: keys[number])]


def min_(*given: Any, key: Any = None, **options: Any) -> Any:
    return extreme(min, given, key, options)


def max_(*given: Any, key: Any = None, **options: Any) -> Any:
    return extreme(max, given, key, options)


def sort(items: Any, **options: Any) -> None:
    items[:] = sorted_(items, **options)


# The rest of what Monty lacks


def attribute(value: Any, name: str) -> Any:
    """Read an attribute, or a dict's field, since a tool's object has become a dict."""
    return value[name] if isinstance(value, dict) and name in value else getattr(value, name)


def method(value: Any, name: str, owners: Any, apply: Callable[..., Any]) -> Any:
    """Return a method that is passed on and not called, as in `key=counts.get` or `key=str.lower`."""
    if isinstance(value, dict) and name in value and dict not in owners:
        return value[name]
    if isinstance(value, owners):
        return lambda *args, **kwargs: apply(value, *args, **kwargs)
    return apply if isinstance(value, type) and value in owners else attribute(value, name)


def has(value: Any, name: str, owners: Any) -> bool:
    return isinstance(value, owners) or hasattr(value, name)


def timedelta(
    days: float = 0,
    seconds: float = 0,
    microseconds: float = 0,
    milliseconds: float = 0,
    minutes: float = 0,
    hours: float = 0,
    weeks: float = 0,
) -> datetime.timedelta:
    whole = seconds + 60 * (minutes + 60 * (hours + 24 * (days + 7 * weeks)))
    return datetime.timedelta(microseconds=round(microseconds + 1000 * (milliseconds + 1000 * whole)))


def times(one: Any, other: Any) -> Any:
    if isinstance(one, float) and isinstance(other, datetime.timedelta):
        return times(other, one)
    if isinstance(one, datetime.timedelta) and isinstance(other, float):
        return timedelta(seconds=one.total_seconds() * other)
    return one * other


def divided(one: Any, other: Any) -> Any:
    if isinstance(one, datetime.timedelta) and isinstance(other, float):
        return timedelta(seconds=one.total_seconds() / other)
    return one / other


def isocalendar(day: datetime.date) -> Any:
    return IsoDate(int(day.strftime("%G")), int(day.strftime("%V")), day.isoweekday())


def sub(pattern: Any, repl: Any, string: str, count: int = 0, flags: int = 0) -> str:
    compiled = re.compile(pattern, flags) if isinstance(pattern, str) else pattern
    if isinstance(repl, str):
        return str(compiled.sub(repl, string, count))
    parts, position = [], 0
    for match in [each for each in compiled.finditer(string)][: count or None]:
        parts += [string[position : match.start()], repl(match)]
        position = match.end()
    return "".join(parts) + string[position:]


class Module:
    def __init__(self, members: dict[str, Any]) -> None:
        for name in members:
            setattr(self, name, members[name])


def itemgetter(*keys: Any) -> Callable[[Any], Any]:
    return lambda value: value[keys[0]] if len(keys) == 1 else tuple([value[key] for key in keys])


def monthrange(year: int, month: int) -> tuple[int, int]:
    first, following = datetime.date(year, month, 1), datetime.date(year + month // 12, month % 12 + 1, 1)
    return first.weekday(), (following - first).days


def module(name: str) -> Module:
    """Return the members that `language.ADDED` lists for a module."""
    lower = "abcdefghijklmnopqrstuvwxyz"
    members: dict[str, dict[str, Any]] = {
        "calendar": {
            "monthrange": monthrange,
            "isleap": lambda year: monthrange(year, 2)[1] == 29,
            "day_name": [datetime.date(2024, 1, day).strftime("%A") for day in range(1, 8)],
            "month_name": ["", *[datetime.date(2024, month, 1).strftime("%B") for month in range(1, 13)]],
        },
        "collections": {"OrderedDict": dict},
        "datetime": {"UTC": datetime.timezone.utc},  # noqa: UP017
        "heapq": {
            "nlargest": lambda n, items, key=None: sorted_(items, key=key, reverse=True)[: max(n, 0)],
            "nsmallest": lambda n, items, key=None: sorted_(items, key=key)[: max(n, 0)],
        },
        "operator": {
            "itemgetter": itemgetter,
            "attrgetter": lambda name: lambda value: attribute(value, name),
            "add": lambda one, other: one + other,
            "mul": times,
        },
        "string": {
            "ascii_lowercase": lower,
            "ascii_uppercase": lower.upper(),
            "ascii_letters": lower + lower.upper(),
            "digits": "0123456789",
            "punctuation": "".join([chr(code) for code in range(33, 127) if not chr(code).isalnum()]),
        },
    }
    return Module(members[name])


def exported(variables: dict[str, Any]) -> dict[str, Any]:
    """Return the variables that hold data. Functions and the like would cross to the host as text."""
    kinds = (str, int, float, list, dict, tuple, set, datetime.date, datetime.timedelta)
    return {
        name: variables[name] for name in variables if variables[name] is None or isinstance(variables[name], kinds)
    }


def report(answer: Any, variables: dict[str, Any], is_over: bool) -> list[Any]:
    """Return the counts, ending, answer, variables and last error's line of the code step that has just ended."""
    counted = dict(counts)
    counts.clear()
    kept = exported(variables) if is_over or ending else {}
    return [counted, ending, drained(answer), kept, raised[-1][1] if raised else None]
