"""A Python function as a program's text. It is read, and never called."""

import ast
import inspect
import sys
import textwrap
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from wayline.state.errors import PlanError
from wayline.state.programs.names import bound_names, loaded_names
from wayline.state.programs.text import read_program


def source_of(function: Callable[..., Any]) -> str:
    """Its source, after lines that bring in the constants and the parts of the standard library that it uses."""
    try:
        source = textwrap.dedent(inspect.getsource(function))
        source = textwrap.dedent(inspect.getcomments(function) or "") + source
    except (OSError, TypeError):
        raise PlanError(f"The source of {function!r} cannot be found. Give the program as text.") from None
    if not inspect.isfunction(function) or function.__name__ == "<lambda>" or inspect.iscoroutinefunction(function):
        raise PlanError("A plan's function is written with a plain def. Its tools may still be async.")
    program = read_program(source)
    around = {**function.__globals__, **dict(_closure(function))}
    free = loaded_names(program.body) - bound_names(program.body) - program.inputs.keys()
    lines = [line for name in sorted(free & around.keys()) if (line := _brought_in(name, around[name]))]
    return "\n".join([*lines, "", "", source]) if lines else source


def _closure(function: Any) -> Iterator[tuple[str, Any]]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            yield name, cell.cell_contents
        except ValueError:  # not assigned yet, so it can only be a tool's name
            continue


def _brought_in(name: str, value: object) -> str:
    """Empty for a tool, a verb, or something that the checks will name."""
    if isinstance(value, ModuleType):
        return f"import {value.__name__}" if value.__name__ == name else f"import {value.__name__} as {name}"
    module = str(getattr(value, "__module__", "")).lstrip("_")
    if callable(value) and module in sys.stdlib_module_names and (own := getattr(value, "__name__", None)):
        return f"from {module} import {own}" if own == name else f"from {module} import {own} as {name}"
    try:
        return f"{name} = {value!r}" if ast.literal_eval(repr(value)) == value else ""
    except (ValueError, SyntaxError, TypeError):
        return ""
