"""The tables of a run: each is held as the frame that it is, and stored once for its thread."""

from __future__ import annotations

import functools
import hashlib
import itertools
import threading
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from wayline.engine.run.large_values import StoredValues
from wayline.state import tables
from wayline.state.tables import PREFIX, Reference, Rows, StoredRows
from wayline.state.typed import Note, note_of_parts
from wayline.state.values import as_text, clip, digest, map_text

if TYPE_CHECKING:
    from pandas import DataFrame


_ROOM = 6000
"""A table whose rows fit in this many characters is shown whole."""
_FIRST_ROWS, _MOST_COLUMNS, _LONGEST_CELL = 5, 40, 100
_MOST_ROWS = 1000
"""Of a table that a model is sent whole."""


def _frames() -> Any:
    from wayline.state import frames  # pandas is optional

    return frames


class Table(StoredRows):
    """A frame that nothing can change."""

    def __init__(self, frame: DataFrame) -> None:
        self._changeable = _frames().changeable_columns(frame)
        self.held: DataFrame = _frames().snapshot(frame, self._changeable)
        self.reference = {}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Table) and bool(_frames().are_same(self.held, other.held))

    def frame(self) -> DataFrame:
        """Return the frame for a tool or a node, which may change it."""
        return _frames().snapshot(self.held, self._changeable)  # type: ignore[no-any-return]

    @functools.cached_property
    def _flat(self) -> DataFrame:
        return _frames().with_index(self.held)  # type: ignore[no-any-return]

    @functools.cached_property
    def columns(self) -> dict[str, str]:
        """The type of each key of a row."""
        return dict(_frames().column_types(self._flat))

    def cells(self, start: int = 0, end: int | None = None) -> list[tuple[Any, ...]]:
        return list(_frames().cells(self._flat.iloc[start:end]))

    def note_of_rows(self, start: int = 0, end: int | None = None) -> Note:
        """Return the note of the types that the cells of `rows` have in the frame."""
        notes = dict(zip(self.columns, _frames().column_notes(self._flat.iloc[start:end]), strict=True))
        return (row := note_of_parts(notes)) and ["list", row]

    def rows(self, start: int = 0, end: int | None = None) -> Rows:
        return [dict(zip(self.columns, row, strict=True)) for row in self.cells(start, end)]


def _summary(count: int, columns: dict[str, str], first: Callable[[int], Rows]) -> Reference:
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


class Tables:
    """The tables that a run has met, by name. Equal tables have one name, so a name stands for its content."""

    def __init__(self, stored: StoredValues | None) -> None:
        """`stored` is None without a checkpointer. Nothing then reads a table through to name it or to store it."""
        self._stored = stored
        self._held: dict[str, Table] = {}
        self._unstored: dict[str, Any] = {}
        self._lock = threading.Lock()
        self.earlier_names: set[str] = set()
        """Those in the run's input. With no checkpointer their tables are gone, so no other table may take them."""

    def __len__(self) -> int:
        return len(self._held)

    def add(self, frame: DataFrame) -> Reference:
        """Hold a frame, and return its reference. Call `store` before anything that has the reference is stored."""
        table = Table(frame)
        summary = _summary(len(frame), table.columns, functools.partial(table.rows, 0))
        data = _frames().encoded(table.held) if self._stored else None
        with self._lock:
            name = PREFIX + hashlib.sha256(data).hexdigest()[:20] if data else self._name_in_memory(table, summary)
            if name not in self._held:
                table.reference, self._held[name] = {"table": name, **summary}, table
                if data:
                    self._unstored[name] = {"reference": table.reference, "json.gz": _frames().zipped(data)}
            return self._held[name].reference

    def _name_in_memory(self, table: Table, summary: Reference) -> str:
        """Name a table by its summary. Only tables that share one are compared, and numbered if they differ."""
        own = digest(as_text(summary))[:14]
        names = (f"{PREFIX}{own}{number:06x}" for number in itertools.count())
        free = (name for name in names if name not in self.earlier_names or name in self._held or "rows" in summary)
        return next(name for name in free if self._held.get(name, table) is table or self._held[name] == table)

    async def store(self) -> None:
        for name, value in list(self._unstored.items()):
            assert self._stored
            await self._stored.keep({name: value})
            self._unstored.pop(name, None)

    async def named_in(self, value: object) -> dict[str, Table]:
        """Return the tables that a value holds or mentions, leaving out those that the thread does not have."""
        names = tables.names_in(value)
        if self._stored:
            for name, kept in (await self._stored.read(name for name in names if name not in self._held)).items():
                table = Table(_frames().decoded(kept["json.gz"]))
                table.reference = kept["reference"]
                self._held.setdefault(name, table)
        return {name: self._held[name] for name in names if name in self._held}

    async def with_frames(self, value: Any) -> Any:
        """Return the value as a user's code gets it, with a frame for each table."""
        found = await self.named_in(value)
        return tables.map_tables(value, lambda name: found[name].frame() if name in found else name) if found else value

    async def with_rows(self, value: Any) -> Any:
        """Return the value as plain data that needs no run, with all the rows of each table, in its texts too."""
        found = await self.named_in(value)
        return with_rows(value, found) if found else value

    async def with_references(self, value: Any) -> Any:
        """Return the value with the table's own reference wherever it has a table's name, or a reference as JSON."""
        if not tables.names_in(value):
            return value
        found = {name: table.reference for name, table in (await self.named_in(value)).items()}
        names = {as_text(reference): name for name, reference in found.items()}
        # With no checkpointer, a small table of an earlier task lives on only in its reference.
        rows = {each["table"]: each["rows"] for each in tables.references_in(value) if "rows" in each}
        named = map_text(value, lambda text: names.get(text, text))
        return tables.map_tables(named, lambda name: found.get(name, rows.get(name, name)))

    async def for_model(self, text: str, *, has_tools: bool = True) -> str:
        """Write out each table that a text names, as its reference or, for a model with no tools, as all its rows."""
        for name, table in (await self.named_in(text)).items():
            shown = table.reference if has_tools or len(table) > _MOST_ROWS else table.rows()
            text = text.replace(as_text(table.reference), name).replace(name, as_text(shown))
        return text


def with_rows(value: Any, found: Mapping[str, Table]) -> Any:
    return tables.map_tables(
        map_text(value, lambda text: rows_in_text(text, found)),
        lambda name: found[name].rows() if name in found else name,
    )


def rows_in_text(text: str, found: Mapping[str, Table]) -> str:
    """Put all of a table's rows where its reference was written into a text, as by "Sales: #E1"."""
    for table in found.values() if PREFIX in text else ():
        if (written := as_text(table.reference)) in text:
            text = text.replace(written, as_text(table.rows()))
    return text
