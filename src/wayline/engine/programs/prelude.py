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
"""Takes calls as [line, name, args, kwargs, is_ignored, is_cleanup], and gives [error, value, has_tables] for each.

Given [name, start, end] in place of the calls, it gives a table's column names and those rows' cells.
"""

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
    listed, named = [drained(arg) for arg in args], {key: drained(kwargs[key]) for key in kwargs}
    request = [line, name, sent(listed), sent(named), is_ignored, finally_depth[0] > 0]
    for given in [*args, *kwargs.values()]:
        if type(given) is type(drained):  # it would cross to the host as text
            raise TypeError(f"{name.lstrip(':')}() is given a function. Call it, and pass on its result.")
    if not tasks:
        error, value, has_tables = host([request])[0]
    elif tasks[-1].used < len(tasks[-1].results):
        error, value, has_tables = copy.deepcopy(tasks[-1].results[tasks[-1].used])
        tasks[-1].used += 1
    else:
        tasks[-1].request = request
        raise KeyboardInterrupt
    if error:
        raise ERRORS[error](value)
    return received(value) if has_tables else value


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


# Tables. A table is a list, which stays empty until it is read. `reading.py` sends each use of a value here.

PAGE = 200
tables: dict[int, "Table"] = {}
"""By the id of its list, each table that can still be handed on as the table that it is."""
unread: dict[int, "Table"] = {}
searched: dict[int, Any] = {}
"""Large values that hold no unread table."""
HOLDERS = (list, tuple, dict, collections.deque)


class Table:
    def __init__(self, reference: dict[str, Any]) -> None:
        self.reference, self.count = reference, reference["row_count"]
        self.rows: list[Any] = []
        self.pages: dict[int, list[Any]] = {}
        self.marks: dict[int, int] = {}
        """For each page, what shows whether the program has changed it."""
        tables[id(self.rows)] = unread[id(self.rows)] = self

    def page(self, number: int) -> list[Any]:
        if number not in self.pages:
            if "rows" in self.reference:
                rows = copy.deepcopy(self.reference["rows"][number * PAGE : (number + 1) * PAGE])
            else:
                names, cells = host([self.reference["table"], number * PAGE, (number + 1) * PAGE])
                rows = [dict(zip(names, row)) for row in cells]  # noqa: B905
            self.pages[number], self.marks[number] = rows, hash(repr(rows))
        return self.pages[number]

    def all_rows(self) -> list[Any]:
        return [row for number in range((self.count + PAGE - 1) // PAGE) for row in self.page(number)]

    def fill(self) -> None:
        """Make all the rows. Tables that were read earlier are forgotten if they would fill the memory."""
        room = 1_000_000 - self.count * len(self.reference["columns"])
        for key in [key for key in tables if key not in unread][::-1] if self.count > PAGE else []:
            room -= tables[key].count * len(tables[key].reference["columns"])
            if room < 0:
                tables.pop(key)
        self.rows.extend(self.all_rows())
        unread.pop(id(self.rows))

    def is_unchanged(self) -> bool:
        if id(self.rows) not in unread and [id(row) for row in self.rows] != [id(row) for row in self.all_rows()]:
            return False
        return all_([hash(repr(self.pages[number])) == self.marks[number] for number in self.pages])


def received(value: Any) -> Any:
    """Return a value from the host with a list for each table's reference. A small table's reference has its rows."""
    if isinstance(value, list):
        return [received(item) for item in value]
    if not isinstance(value, dict):
        return value
    if "row_count" not in value or not str(value.get("table")).startswith("stored:table:"):
        return {key: received(value[key]) for key in value}
    table = Table(value)
    if "rows" in value:
        table.fill()
    return table.rows


def sent(value: Any, depth: int = 0) -> Any:
    """Return a value for the host with its reference for each table, unless the program has changed the table."""
    if not tables or depth > 64 or not isinstance(value, HOLDERS):
        return value
    if id(value) in tables and tables[id(value)].is_unchanged():
        return tables[id(value)].reference
    if isinstance(value, dict):
        return {key: sent(value[key], depth + 1) for key in value}
    items = [sent(item, depth + 1) for item in opened(value)]
    return tuple(items) if isinstance(value, tuple) else items


def unread_in(value: Any) -> list["Table"]:
    found, seen, waiting, steps = [], {id(value)}, [value], 0
    while waiting:
        holder = waiting.pop()
        if id(holder) in unread:
            found.append(unread[id(holder)])
        elif id(holder) not in searched:
            steps += len(holder)
            for item in holder.values() if isinstance(holder, dict) else holder:
                if isinstance(item, HOLDERS) and id(item) not in seen:
                    seen.add(id(item))
                    waiting.append(item)
    if steps > 50 and not found:
        if len(searched) > 20:
            searched.clear()
        searched[id(value)] = value
    return found


def read_whole(value: Any) -> Any:
    """Return a value with the rows of all the tables in it, for a use that may look at any part."""
    if unread and isinstance(value, HOLDERS):
        for table in unread_in(value):
            table.fill()
    return value


def after_reading(getters: list[Callable[[], Any]], function: Any) -> Any:
    for get in getters:
        try:  # noqa: SIM105
            read_whole(get())
        except NameError:  # the variable is not set yet
            pass
    return function


def opened(value: Any) -> Any:
    """Return a value with its rows if it is a table, for a use that looks no deeper."""
    if unread and id(value) in unread:
        unread[id(value)].fill()
    return value


def put_inside(value: Any) -> Any:
    """Return a value that is about to be put in a list or a dict, which may then hold an unread table."""
    if unread and isinstance(value, HOLDERS) and unread_in(value):
        searched.clear()
    return value


def indexed(value: Any, key: Any) -> Any:
    """Return `value[key]`. Of a table, only the rows around those are made."""
    if not unread or id(value) not in unread:
        return value[key]
    table = unread[id(value)]
    if isinstance(key, slice):
        return [table.page(place // PAGE)[place % PAGE] for place in range(table.count)[key]]
    if not isinstance(key, int) or not -table.count <= key < table.count:
        return value[key]  # the error of any list
    return table.page(key % table.count // PAGE)[key % table.count % PAGE]


def tested(value: Any) -> Any:
    return unread[id(value)].count if id(value) in unread else value


def told(value: Any) -> Any:
    """Return what to write in a text for a model: a table's name, and any other value as it is."""
    is_table = id(value) in tables and tables[id(value)].is_unchanged()
    return tables[id(value)].reference["table"] if is_table else read_whole(value)


def length(value: Any) -> int:
    return unread[id(value)].count if unread and id(value) in unread else len(value)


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
    own = [name for name in variables if not name.startswith("_wayline_")]
    return {name: variables[name] for name in own if variables[name] is None or isinstance(variables[name], kinds)}


def report(answer: Any, variables: dict[str, Any], is_over: bool) -> list[Any]:
    """Return the counts, ending, answer, variables and last error's line of the code step that has just ended."""
    counted = dict(counts)
    counts.clear()
    kept = exported(variables) if is_over or ending else {}
    return [counted, sent(ending), sent(drained(answer)), sent(kept), raised[-1][1] if raised else None]
