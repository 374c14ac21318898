"""Exceptions. Monty's take one text and have no subclasses, so a program's are objects, which ride on Monty's."""

import datetime
import decimal
from typing import Any

from wayline.engine.programs.prelude.base import Function, Object, bare

library: Function
"""Takes a function's name, its args and its kwargs to `standard.py`, and gives [error's classes, result or args]."""

BASES: dict[str, list[str]] = {}
"""By name, the full names of a standard exception's class and its bases. It is filled in at loading."""
error_classes: dict[tuple[str, ...], Any] = {}
in_flight: dict[int, tuple[Exception, "Error"]] = {}
"""By its id, each of Monty's latest exceptions, with the program's that it carries."""
last_error: list[Any] = [None]


class Error(Object):
    classes_: tuple[str, ...] = ()
    line_: int | None = None
    """The line that first raised it."""
    args: tuple[Any, ...]
    __cause__: Any = None

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        error = object.__new__(cls)
        error.args = args
        return error

    def __init__(self, *args: Any) -> None:
        self.args = args

    def __str__(self) -> str:
        if len(self.args) == 2 and "builtins.OSError" in self.classes_:
            return f"[Errno {self.args[0]}] {self.args[1]}"
        if len(self.args) == 1:
            return repr(self.args[0]) if "builtins.KeyError" in self.classes_ else str(self.args[0])
        return str(self.args) if self.args else ""

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join([repr(arg) for arg in self.args])})"

    def is_also_(self, kind: Any) -> bool:
        return derives_from(type(self), kind)

    def marked_(self) -> Any:
        return None, None, str(self)


def error_class(classes: Any) -> Any:
    """Return the class that stands for one of the host's, given its full name and those of its bases."""
    names = tuple(classes)
    if names not in error_classes:
        error_classes[names] = type(names[0].rpartition(".")[2], (Error,), {"classes_": names})
    return error_classes[names]


def derives_from(own: Any, kind: Any) -> bool:
    """Whether `kind` stands for a base of an exception's class. One that is named with no module goes by its name."""
    wanted: Any = getattr(kind, "classes_", ())
    names = getattr(own, "classes_", ())
    return error_classes.get(wanted) is kind and wanted[0] in [*names, *[name.rpartition(".")[2] for name in names]]


def thrown(error: Any, *cause: Any) -> Exception:
    """Return the exception to raise for a program's. Its text has the class, for when nothing catches it."""
    error = error() if isinstance(error, type) else error
    if not isinstance(error, Error):
        return TypeError("exceptions must derive from BaseException")
    if cause:
        error.__cause__ = cause[0]
    native = StopIteration() if "builtins.StopIteration" in error.classes_ else Exception(error_line(error))
    return carrying(native, error)


def error_line(error: Error) -> str:
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def carrying(native: Exception, error: Error) -> Exception:
    if len(in_flight) > 1000:
        in_flight.pop(next(iter(in_flight)))
    in_flight[id(native)] = native, error
    return native


def caught(native: Exception) -> Error:
    if id(native) not in in_flight:
        classes = BASES.get(type(native).__name__.rpartition(".")[2], BASES["Exception"])
        carrying(native, error_class(classes)(*native.args))
    return in_flight[id(native)][1]


def note(native: Exception, line: int) -> None:
    """Note that an error has left the statement at `line`. Monty forgets where an error began if it passes a `try`."""
    error = last_error[0] = caught(native)
    error.line_ = error.line_ or line


def standard_error(name: str, *args: Any) -> Exception:
    return thrown(error_class(BASES[name])(*args))


AS_THEY_ARE = str, int, float, bytes, type(None), decimal.Decimal, datetime.date, datetime.time, datetime.timedelta
REMOTE: set[str] = set()
"""The names of the functions that the host lets CPython run."""


def as_data(value: Any) -> Any:
    """Return a value with a list for each iterator or view in it, which would cross as its `repr`."""
    value = bare(value)
    if isinstance(value, AS_THEY_ARE):
        return value
    if isinstance(value, dict) or hasattr(value, "keys_"):
        return {as_data(key): as_data(value[key]) for key in value}
    items = [as_data(item) for item in value]
    return tuple(items) if isinstance(value, tuple) else items


def remote(name: str) -> Function:
    """Return a function of the standard library that CPython runs, on data."""
    REMOTE.add(name)

    def function(*args: Any, **kwargs: Any) -> Any:
        classes, result = library(name, as_data(list(args)), as_data(kwargs))
        if classes:
            raise thrown(error_class(classes)(*result))
        return result

    return function
