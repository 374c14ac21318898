"""Find the classes that a program names and does not define: exceptions, and the user's enums and classes of data.

Nothing is imported for a program. An exception is only ever matched by its name, so any that is loaded may be named.
Another class runs the user's code when it is called, so it must be one that a tool or a given plan has declared.
"""

import ast
import builtins
import enum
import importlib
import sys
from collections.abc import Mapping
from typing import Any

from typing_extensions import is_typeddict

from wayline.engine.model.setup import Setup
from wayline.engine.programs.language import Imports, is_module
from wayline.engine.tools.tool import Toolbox
from wayline.state.classes import full_name, loaded_by_name, names_with_bases, subclasses
from wayline.state.programs.text import Names, dotted, walk
from wayline.state.typed import Marked, enum_style, lineage, object_style, seen_classes


def declared_by(tools: Toolbox) -> dict[str, Any]:
    """Return the user's classes that the tools name, by their own names."""
    found = (each for tool in tools.values() for each in tool.classes.values())
    return {each.__name__: each for each in found if is_nameable(each) and each.__module__ != "builtins"}


def declared_for(setup: Setup) -> dict[str, Any]:
    """Return the user's types that an agent's programs may name."""
    of_plans = {name: kind for plan in setup.given_plans for name, kind in plan.surroundings.types.items()}
    return declared_by(setup.tools) | of_plans


def is_nameable(kind: Any) -> bool:
    if not isinstance(kind, type):
        return False
    return bool(
        issubclass(kind, Exception | enum.Enum) or kind is BaseException or object_style(kind) or is_typeddict(kind)
    )


def outside_classes(body: list[ast.stmt], names: Names, declared: Mapping[str, Any]) -> dict[str, Any]:
    """Return the classes by the names that the program writes, such as `Status` or `httpx.HTTPError`."""
    imports, found = Imports(body, for_editors_too=True), {}
    imported = [ast.Name(name, ast.Load()) for name in Imports(body).names]  # An import may go unused.
    for node in (*walk(body), *imported):
        if not isinstance(node, ast.Name | ast.Attribute) or (written := dotted(node)) is None:
            continue
        head, full = written.partition(".")[0], imports.full_name(node)
        is_variable = head in names.variables and head not in imports.names
        if is_variable or names.tool(node) or names.verb(node) or written in found:
            continue
        if is_nameable(declared.get(written)) and not is_module(full.partition(".")[0]):
            found[written] = declared[written]
        elif full and is_module(module := full.partition(".")[0]):
            importlib.import_module(module)
        if error := found.get(written) or _error_named(full or f"builtins.{written}"):
            found[written] = error
    return found


def _error_named(name: str) -> type | None:
    """Return the exception of a full name. With no module to go by, return one that stands for all of that name."""
    kind = loaded_by_name(name)
    if kind is not None:
        return kind if is_nameable(kind) and issubclass(kind, BaseException) else None
    module, _, last = name.rpartition(".")
    if module != "builtins" and (module.partition(".")[0] in sys.stdlib_module_names or module.startswith("builtins")):
        return None
    alike = next((each for each in subclasses(Exception) if each.__name__ == last), None)
    return type(last, (alike,), {"__module__": ""}) if alike and not hasattr(builtins, last) else None


def about_class(kind: Any) -> tuple[tuple[Any, ...], list[Any]]:
    """Return what the prelude's `received_class` makes a class from: its description, and its members or defaults."""
    if issubclass(kind, BaseException):
        return ("error", tuple(name.removeprefix(".") for name in names_with_bases(kind))), []
    seen_classes[full_name(kind)] = kind
    if issubclass(kind, enum.Enum):
        about = full_name(kind), enum_style(kind)
        return ("enum", *about), [Marked("member", (*about, n), each.value) for n, each in kind.__members__.items()]
    if object_style(kind) == "tuple":
        return ("tuple", lineage(kind), kind._fields), list(kind._field_defaults.values())
    return ("object", lineage(kind)), []
