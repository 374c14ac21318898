"""Name a class, and find it again among those that are loaded. Nothing here imports a module."""

import functools
import sys
from collections.abc import Iterator
from typing import Any


def full_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def names_with_bases(kind: type) -> list[str]:
    """Return the full names of a class and its bases, most specific first, without `object`."""
    return [full_name(each) for each in kind.__mro__[:-1]]


def loaded_by_name(name: str) -> Any:
    """Return what a full name stands for, if its module is loaded already, and otherwise None."""
    module, *path = name.split(".")
    while path and f"{module}.{path[0]}" in sys.modules:
        module += f".{path.pop(0)}"
    return functools.reduce(lambda found, part: getattr(found, "__dict__", {}).get(part), path, sys.modules.get(module))


def subclasses(kind: type) -> Iterator[type]:
    """Yield the subclasses at any depth."""
    direct: list[type] = type.__subclasses__(kind)
    for each in direct:
        yield each
        yield from subclasses(each)
