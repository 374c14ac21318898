"""The plain data that stands for a table inside a run: its name, its shape and its first rows.

A reference goes wherever a value goes, and is what models and people see. The data stays in `engine/run/tables.py`.
"""

import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeGuard

if TYPE_CHECKING:
    from pandas import DataFrame

Reference = dict[str, Any]
Rows = list[dict[str, Any]]
PREFIX = "stored:table:"
NAME = re.compile(rf"{PREFIX}[0-9a-f]{{20}}")


class StoredRows(ABC):
    """A table as a plan's references read it: like a list of rows, which are made only when they are asked for."""

    reference: Reference

    @abstractmethod
    def rows(self, start: int = 0, end: int | None = None) -> Rows: ...

    def __len__(self) -> int:
        return int(self.reference["row_count"])

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, place: int) -> dict[str, Any]:
        return self.rows(place, place + 1 or None)[0]

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return iter(self.rows())

    def __str__(self) -> str:
        return f"a table of {len(self):,} rows"


def loaded_class(module: str, name: str) -> Any:
    """Return an optional library's class for `isinstance`. If nobody has imported it, no value can be of that class."""
    return getattr(sys.modules.get(module), name, ())


def is_frame(value: object) -> "TypeGuard[DataFrame]":
    return isinstance(value, loaded_class("pandas", "DataFrame"))


def is_reference(value: object) -> TypeGuard[Reference]:
    return isinstance(value, dict) and "row_count" in value and bool(NAME.fullmatch(str(value.get("table"))))


def name_of(value: object) -> str | None:
    """Return a table's name if the value is its reference, or the name itself."""
    if is_reference(value):
        return str(value["table"])
    return value if isinstance(value, str) and NAME.fullmatch(value) else None


def names_in(value: object) -> list[str]:
    """Return the names of the tables that a value holds or mentions, at any depth."""
    return list(dict.fromkeys(NAME.findall(str(value))))


def references_in(value: object) -> Iterator[Reference]:
    if is_reference(value):
        yield value
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from references_in(item)


def map_tables(value: Any, change: Callable[[str], Any]) -> Any:
    """Return the value with `change(name)` in place of each table's reference or name."""
    if name := name_of(value):
        return change(name)
    if isinstance(value, dict):
        return {key: map_tables(item, change) for key, item in value.items()}
    return [map_tables(item, change) for item in value] if isinstance(value, list) else value
