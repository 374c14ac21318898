"""What a user's plan takes from the code around it: constants, standard modules and classes."""

import ast
import contextlib
import inspect
import re
import sys
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import date, timedelta
from decimal import Decimal
from types import ModuleType
from typing import Any, get_origin
from zoneinfo import ZoneInfo

from wayline.state.classes import loaded_by_name
from wayline.state.errors import PlanError
from wayline.state.literals import parse_expression
from wayline.state.programs.text import (
    bound_names,
    dotted,
    is_for_editors,
    loaded_names,
    read_program,
    walk,
)

_CONSTANTS = {Decimal: "decimal", date: "datetime", timedelta: "datetime", ZoneInfo: "zoneinfo", re.Pattern: "re"}
"""Besides literals, each with its module."""


@dataclass(frozen=True)
class Surroundings:
    types: dict[str, Any] = field(default_factory=dict, compare=False)
    """The user's classes and aliases of types, by the names that the program writes."""
    function: Callable[..., Any] | None = field(default=None, compare=False)
    constants: dict[str, str] = field(default_factory=dict, compare=False)
    """By name, the lines that the program has for the function's constants."""
    refusal: str = field(default="", compare=False)
    """Why no new run of the plan may start."""

    def check(self) -> None:
        """Raise `PlanError` if no run may start, as when a constant is no longer what it was when the plan was read."""
        if self.refusal:
            raise PlanError(self.refusal)
        around = _names_around(self.function) if self.function and self.constants else {}
        for name, lines in self.constants.items():
            if _constant(name, around.get(name)) != lines:
                raise PlanError(
                    f"{name} has changed since Plan.from_python read it, and the plan has the old value. "
                    "Make it an input of the plan, or read it with a tool."
                )


def read_text(source: str) -> Surroundings:
    """Return the types that a program imports from the user's modules, as far as those are loaded already."""
    program = read_program(source)
    imports = (each for each in program.body if isinstance(each, ast.ImportFrom) and is_for_editors(each))
    found = {alias.name: loaded_by_name(f"{each.module}.{alias.name}") for each in imports for alias in each.names}
    return Surroundings({name: value for name, value in found.items() if _is_users_type(value)})


def read_function(function: Callable[..., Any]) -> tuple[str, Surroundings]:
    """Return a function's source, after lines that bring in what it uses of the names around it."""
    try:
        source = textwrap.dedent(inspect.getsource(function))
        source = textwrap.dedent(inspect.getcomments(function) or "") + source
    except (OSError, TypeError):
        raise PlanError(f"The source of {function!r} cannot be found. Give the program as text.") from None
    if not inspect.isfunction(function) or function.__name__ == "<lambda>" or inspect.iscoroutinefunction(function):
        raise PlanError("A plan's function is written with a plain def. Its tools may still be async.")
    program, around = read_program(source), _names_around(function)
    its_own = bound_names(program.body) | program.inputs.keys()
    annotations = [parse_expression(text) for text in program.annotations.values() if text]
    written = {dotted(node) or "" for node in walk([*program.body, *annotations]) if isinstance(node, ast.expr)}
    values = {
        name: _value_of(name, around) for name in sorted(written) if name.partition(".")[0] in around.keys() - its_own
    }
    types = {name: value for name, value in values.items() if _is_users_type(value)}
    for name, text in program.annotations.items():  # a closure does not hold what only an annotation names
        if text and not isinstance(hint := function.__annotations__[name], str):
            types[text] = hint
    used = {name: values[name] for name in sorted(loaded_names(program.body) & values.keys())}
    constants = {name: own for name, value in used.items() if name not in types and (own := _constant(name, value))}
    brought = (constants.get(name) or _import(name, value) for name, value in used.items())
    lines = list(dict.fromkeys(line for each in brought for line in each.splitlines()))
    return "\n".join([*lines, "", "", source]) if lines else source, Surroundings(types, function, constants)


def _names_around(function: Any) -> dict[str, Any]:
    found = dict(function.__globals__)
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # not assigned yet, so it can only be a tool's name
            found[name] = cell.cell_contents
    return found


def _value_of(written: str, around: Mapping[str, Any]) -> Any:
    head, _, rest = written.partition(".")
    value = around[head]
    if rest:
        return loaded_by_name(f"{value.__name__}.{rest}") if isinstance(value, ModuleType) else None
    return value


def _module_of(value: object) -> str:
    return str(getattr(value, "__module__", "")).lstrip("_")


def _is_users_type(value: object) -> bool:
    is_standard = _module_of(value).partition(".")[0] in sys.stdlib_module_names
    return get_origin(value) is not None or (isinstance(value, type) and not is_standard)


def _import(name: str, value: object) -> str:
    """Return the line that imports a name. It is empty for a tool, a verb, or something that the checks will name."""
    if isinstance(value, ModuleType):
        return f"import {value.__name__}" if value.__name__ == name else f"import {value.__name__} as {name}"
    module = {"posixpath": "os.path"}.get(_module_of(value), _module_of(value))
    if callable(value) and module.partition(".")[0] in sys.stdlib_module_names and not get_origin(value):
        own = getattr(value, "__name__", name)
        package = module.partition(".")[0]
        module = package if loaded_by_name(f"{package}.{own}") is value else module
        return f"from {module} import {own}" if own == name else f"from {module} import {own} as {name}"
    return ""


def _constant(name: str, value: object) -> str:
    """Return the lines that define a constant, or an empty text if the value is none."""
    modules: set[str] = set()

    def written(value: Any) -> str:
        kind = type(value)
        if kind in _CONSTANTS:
            modules.add(module := _CONSTANTS[kind])
            own = f"compile({value.pattern!r}, {value.flags})" if kind is re.Pattern else repr(value)
            return f"{module}_.{own.removeprefix(f'{module}.')}"
        if kind is dict:
            return f"{{{', '.join(f'{written(key)}: {written(item)}' for key, item in value.items())}}}"
        if kind in (set, frozenset):  # in one order, so that the program is the same in every process
            items = f"{{{', '.join(sorted(map(written, value)))}}}" if value else "set()"
            return items if kind is set else f"frozenset({items})"
        if kind in (list, tuple):
            items = ", ".join(map(written, value))
            return f"[{items}]" if kind is list else f"({items}{',' * (len(value) == 1)})"
        if ast.literal_eval(repr(value)) != value:
            raise ValueError(name)
        return repr(value)

    try:
        line = f"{name} = {written(value)}"
    except (ValueError, SyntaxError, TypeError, RecursionError):
        return ""
    return "\n".join([*(f"import {module} as {module}_" for module in sorted(modules)), line])
