"""A program's calls, alone and side by side, and its values on their way to and from the host."""

import collections
import copy
import datetime
import decimal
from collections.abc import Callable, Iterable
from typing import Any

from wayline.engine.programs.prelude.base import RECEIVERS, SENDERS, Lazy, Object
from wayline.engine.programs.prelude.errors import AS_THEY_ARE, error_class, last_error, thrown
from wayline.engine.programs.prelude.objects import is_callable
from wayline.engine.programs.prelude.tables import Table, opened, tables

host: Callable[[list[Any]], list[Any]]
"""Takes calls as [line, name, args, kwargs, is_ignored, is_cleanup], and gives [error's classes, value] for each.

A task's call ends with its lane. The value of an error is its args. Given [name, start, end] in place of the
calls, it gives those rows of a table.
"""

PARKED, DROPPED = ":parked", ":dropped"
"""In place of a call's name, these ask for the next parked calls to end, and give some up. See `parking.py`."""

counts: dict[str, int] = {}
ending: dict[str, Any] = {}
tasks: list["Task"] = []
failures = [0]
"""How often a task has raised."""
finally_depth = [0]
clock_reading: list[float] = []
"""The time, if the program has read it since its last call."""


def tally(what: str) -> None:
    if not tasks:
        counts[what] = counts.get(what, 0) + 1


def in_finally(change: int) -> None:
    finally_depth[0] += change


def end(how: str, value: Any = None) -> None:
    """End the program. No `except` of its own catches this, and its `finally` blocks still run."""
    ending.clear()
    ending[how] = value
    raise SystemExit


# Calls


class Task:
    """An expression with no effects but its calls. It is evaluated again with each result, until it needs no more."""

    def __init__(self, evaluate: Callable[[], Any], place: int, lane: str) -> None:
        self.evaluate = evaluate
        self.place = place
        """Among the outermost tasks, its own or that of the one which it is inside."""
        self.lane = lane
        """Its place among the tasks beside it, after the lane of the task that it is inside."""
        self.results: list[Any] = []
        self.times: dict[int, float] = {}
        """What the clock gave, by how many of the results had been used."""
        self.groups: dict[int, list[Task]] = {}
        """The tasks of each `parallel` inside it, by its place among the results."""
        self.used = 0
        self.request: Any = None
        self.is_parked = False
        self.waiting: list[Task] = []
        """What needs a result before it can go on: itself, or tasks inside it."""
        self.value: Any = None
        self.error: Exception | None = None

    def advance(self) -> None:
        self.used, self.waiting = 0, []
        tasks.append(self)
        try:
            self.value = self.evaluate()
        except KeyboardInterrupt:
            pass
        except Exception as error:
            self.error = error
            failures[0] += 1
        tasks.pop()


def call(line: int, name: str, args: list[Any], kwargs: dict[str, Any], is_ignored: bool) -> Any:
    request = [line, name, sent(list(args)), sent(kwargs), is_ignored, finally_depth[0] > 0]
    if not tasks:
        classes, value = host([request])[0]
        clock_reading.clear()
    elif tasks[-1].used < len(tasks[-1].results):
        classes, value = copy.deepcopy(tasks[-1].results[tasks[-1].used])
        tasks[-1].used += 1
    else:
        tasks[-1].request, tasks[-1].waiting = [*request, tasks[-1].lane], [tasks[-1]]
        raise KeyboardInterrupt
    if classes:
        raise thrown(error_class(classes)(*value))
    return received(value)


def together(expressions: list[Callable[[], Any]], has_waits: bool = False) -> list[Any]:
    """Evaluate the expressions, with their calls made in rounds. Raise the error that Python would have met first.

    A call that the host has parked holds up only its own expression. An error ends the expressions after its own.
    """
    if tasks:
        return inside(tasks[-1], expressions) if has_waits else [evaluate() for evaluate in expressions]
    every = [Task(expressions[place], place, f"/{place}") for place in range(len(expressions))]
    ready, last = every, len(every)
    parked: dict[int, Task] = {}
    while ready:
        asking, failed_before = [], failures[0]
        for task in ready:
            task.advance()
            if task.error is not None:
                last = task.place
                break
            asking.extend([each for each in task.waiting if not each.is_parked])
        if parked and failures[0] > failed_before:
            drop_unwanted(parked, every[: last + 1])
        answered = answer_or_park(asking, parked) if asking else []
        if parked and not answered:
            answered = unpark(parked)
        clock_reading.clear()
        ready = [every[place] for place in sorted({task.place for task in answered})]
    return values_of(every)


def inside(outer: Task, expressions: list[Callable[[], Any]]) -> list[Any]:
    """Evaluate expressions as tasks within a task, whose calls join the rounds of the outermost ones."""
    if outer.used == len(outer.results):
        outer.results.append(None)
        outer.groups[outer.used] = [
            Task(expressions[n], outer.place, f"{outer.lane}/{n}") for n in range(len(expressions))
        ]
    group = outer.groups[outer.used]
    outer.used += 1
    for place in range(len(group)):
        group[place].evaluate = expressions[place]
        group[place].advance()
        if group[place].error is not None:
            break
        outer.waiting.extend(group[place].waiting)
    if outer.waiting:
        raise KeyboardInterrupt
    return values_of(group)


def values_of(group: list[Task]) -> list[Any]:
    for task in group:
        if task.error is not None:
            raise task.error
    return [task.value for task in group]


def answer_or_park(asking: list[Task], parked: dict[int, Task]) -> list[Task]:
    """Have the tasks' calls made, and return the tasks that got a result."""
    results = host([task.request for task in asking])
    for place in range(len(asking)):
        if results[place][0] == [PARKED]:
            asking[place].is_parked = True
            parked[results[place][1]] = asking[place]
        else:
            asking[place].results.append(results[place])
    return [task for task in asking if not task.is_parked]


def unpark(parked: dict[int, Task]) -> list[Task]:
    """Wait until some of the parked calls have ended, and return their tasks."""
    answered = []
    for number, result in host([[0, PARKED, [], {}, False, False]])[0][1]:
        answered.append(parked.pop(number))
        answered[-1].is_parked = False
        answered[-1].results.append(result)
    return answered


def drop_unwanted(parked: dict[int, Task], going_on: list[Task]) -> None:
    """Give up the parked calls that none of these tasks waits for, since an error has ended their expressions."""
    wanted = {id(each) for task in going_on for each in task.waiting}
    numbers = [number for number, task in parked.items() if id(task) not in wanted]
    if numbers:
        host([[0, DROPPED, numbers, {}, False, False]])
    for number in numbers:
        parked.pop(number)


def for_each(items: Iterable[Any], step: Callable[[Any], list[Any]], has_waits: bool = False) -> list[Any]:
    """Evaluate a comprehension, working on its items side by side."""

    def of(item: Any) -> Callable[[], Any]:
        return lambda: step(item)

    return [value for values in together([of(item) for item in items], has_waits) for value in values]


def parallel(results: list[Any]) -> list[Any]:
    is_many = len(results) == 1 and isinstance(results[0], (list, Lazy))
    return [result for result in results[0]] if is_many else results


def type_or_choices(verb: str, given: Any) -> Any:
    """Return the name of a class that was worked out for a verb, or else the list of its choices."""
    if isinstance(given, str):
        raise TypeError(f"{verb}() is given one text for its type. Give it a list of choices.")
    return getattr(given, "__name__", None) or [choice for choice in given]


def seconds_now() -> float:
    """Return the time. It stands still between two calls, also in a task that is evaluated again."""
    times, place = (tasks[-1].times, tasks[-1].used) if tasks else ({}, 0)
    if place not in times:
        if not clock_reading:
            clock_reading.append(host([[0, ":clock", [], {}, False, finally_depth[0] > 0]])[0][1])
        times[place] = clock_reading[0]
    return times[place]


# Values

Marked = collections.namedtuple("Marked", ["kind", "about", "value"])
"""As in `typed.py`. Every named tuple that crosses, in either direction, is one."""
host_tuples: dict[type, tuple[str, ...]] = {}
"""For each class of named tuples that stands for one of the host's, the full names of that class."""
SCALARS = {*AS_THEY_ARE, bool}
FACTORIES: dict[str, Any] = {each.__name__: each for each in (list, dict, set, int, float, str, collections.Counter)}
FACTORIES.update(Decimal=decimal.Decimal, timedelta=datetime.timedelta)
RECEIVERS.update(
    tuple=lambda _, items: items,
    set=lambda _, items: set(items),
    frozenset=lambda _, items: frozenset(items),
    deque=lambda _, items: collections.deque(items),
    Counter=lambda _, items: collections.Counter(items),
    defaultdict=lambda factory, items: collections.defaultdict(FACTORIES[factory], items),
)


def received(given: Any) -> Any:
    """Return a value from the host. One that holds a table or something marked comes inside a mark."""
    return unmarked(given) if hasattr(given, "about") else given


def unmarked(value: Any) -> Any:
    kind = type(value)
    if kind in SCALARS:
        return value
    if kind is list:
        return [unmarked(item) for item in value]
    if kind is dict:
        if "row_count" not in value or not str(value.get("table")).startswith("stored:table:"):
            return {unmarked(key): unmarked(item) for key, item in value.items()}
        table = Table(value, lambda *rows: received(host(list(rows))))
        if "rows" in value:
            table.fill()
        return table.rows
    if kind is tuple:
        return tuple([unmarked(item) for item in value])
    if not hasattr(value, "about"):
        return value
    return RECEIVERS[value.kind](value.about, unmarked(value.value)) if value.kind else unmarked(value.value)


def sent(value: Any, depth: int = 0) -> Any:
    """Return a value for the host. A table is its reference, unless the program has changed the table."""
    kind = type(value)
    if kind in SCALARS:
        return value
    if depth > 64:
        raise ValueError("a value is over the limit of 64 levels, or holds itself. Pass on less.")
    if id(value) in tables and tables[id(value)].is_unchanged():
        return tables[id(value)].reference
    if kind is dict:
        return {sent(key, depth + 1): sent(item, depth + 1) for key, item in value.items()}
    if kind is tuple:
        return tuple([sent(item, depth + 1) for item in value])
    if kind in SENDERS:
        return SENDERS[kind](value)
    if kind is not list and (parts := marked(value)):
        return Marked(parts[0], parts[1], sent(parts[2], depth + 1))
    return [sent(item, depth + 1) for item in opened(value)]


def marked(value: Any) -> Any:
    """Return the parts of a value's mark, or None for any other iterable, which goes as a list."""
    if isinstance(value, Object):
        return value.marked_()
    if is_callable(value):
        raise TypeError("a function or a class cannot be passed on. Call it, and pass on its result.")
    name = type(value).__name__
    if isinstance(value, tuple):
        fields = tuple(value._fields)  # type: ignore[attr-defined]
        return (
            "object",
            (host_tuples.get(type(value), (f"<program>.{name}",)), "tuple", fields, fields, ()),
            tuple(value),
        )
    if isinstance(value, collections.defaultdict):
        factories = [own for own in FACTORIES if FACTORIES[own] is value.default_factory]
        return (name, factories[0], dict(value)) if factories else (None, None, dict(value))
    if isinstance(value, dict):
        return name, None, dict(value)
    return (name, None, tuple(value)) if isinstance(value, set | frozenset | collections.deque) else None


def exported(variables: dict[str, Any], names: list[str]) -> dict[str, Any]:
    """Return those of the variables that hold data."""
    kept = {}
    for name in [name for name in names if name in variables and not hasattr(variables[name], "__next__")]:
        try:  # noqa: SIM105
            kept[name] = sent(variables[name])
        except Exception:
            pass
    return kept


def report(answer: Any, variables: dict[str, Any], names: list[str], is_over: bool) -> list[Any]:
    """Return the counts, ending, answer, variables and last error's line of the code step that has just ended."""
    counted = dict(counts)
    counts.clear()
    clock_reading.clear()
    kept = exported(variables, names) if is_over or ending else {}
    return [counted, sent(ending), sent(answer), kept, last_error[0].line_ if last_error[0] else None]
