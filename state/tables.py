"""The plain data that stands for a table inside a run: its name, its shape and its first rows.

A reference goes wherever a value goes, and is what models and people see. The data stays in `engine/run/tables.py`.
"""

import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, TypeGuard

from wayline.state.values import as_text, clip

Reference = dict[str, Any]
Rows = list[dict[str, Any]]
PREFIX = "stored:table:"
NAME = re.compile(rf"{PREFIX}[0-9a-f]{{20}}")
_ROOM = 6000
"""A table whose rows fit in this many characters is shown whole."""
_FIRST_ROWS, _MOST_COLUMNS, _LONGEST_CELL = 5, 40, 100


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


def summary(count: int, columns: dict[str, str], first: Callable[[int], Rows]) -> Reference:
    """Return a reference but for its name. `first` gives so many of the table's rows."""
    shape = {"row_count": count, "columns": columns}
    if count * max(len(columns), 1) < _ROOM // 6 and len(as_text(whole := {**shape, "rows": first(count)})) <= _ROOM:
        return whole
    shown = list(columns)[:_MOST_COLUMNS]
    rows = [{name: _short(row[name]) for name in shown} for row in first(_FIRST_ROWS)]
    part = f"{len(rows)} of {count:,} rows"
    if len(shown) < len(columns):
        part += f" and {len(shown)} of {len(columns):,} columns"
    note = f"This is not the whole table: it shows {part}. To use all of it, give a tool the table's name."
    return {"row_count": count, "note": note, "columns": {name: columns[name] for name in shown}, "first_rows": rows}


def _short(cell: Any) -> Any:
    return cell if len(text := as_text(cell)) <= _LONGEST_CELL else clip(text, _LONGEST_CELL)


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
