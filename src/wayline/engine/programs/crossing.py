"""Values on their way into the sandbox and out of it. On this side each is plain data, with a note of its types."""

from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Any

import pydantic_monty as monty

from wayline.engine.calls.by_reference import SetAside
from wayline.engine.run.journal import Journal
from wayline.state import media
from wayline.state.errors import PlanError
from wayline.state.tables import references_in
from wayline.state.typed import Marked, Note, as_data, in_zone, note_of, recall_classes, restored
from wayline.state.values import as_text, digest, plain

MOST_CHARACTERS = 10_000_000
_MOST_DEPTH = 64


@dataclass(frozen=True)
class Value:
    data: Any
    note: Note = None


@dataclass(frozen=True)
class _Written:
    """What tells the `repr` of a file's bytes in a text, without keeping the file."""

    start: str
    length: int
    digest: str

    @classmethod
    def of(cls, data: bytes) -> "_Written":
        return cls((text := repr(data))[:200], len(text), digest(text))

    def replaced(self, text: str, name: str) -> str:
        at = text.find(self.start)
        while 0 <= at <= len(text) - self.length:
            if digest(text[at : at + self.length]) == self.digest:
                text = text[:at] + name + text[at + self.length :]
            at = text.find(self.start, at + 1)
        return text


def keeps_types(journal: Journal) -> bool:
    """Return False for a run that an earlier release began, whose program goes on with the plain data that it had."""
    return journal.header is None or journal.header.format >= 3


class Crossing:
    """The boundary of one program."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.keeps_types = keeps_types(journal)
        self._set_aside = SetAside(journal)
        self._files: dict[str, _Written] = {}
        """By name, the files that the program got as bytes."""
        self._small_tables: dict[str, Any] = {}

    async def into(self, value: Value) -> Any:
        """Return a value as the prelude's `received` takes it."""
        note, marks = value.note if self.keeps_types else None, list[Marked]()
        recall_classes(note)
        tables = list(references_in(value.data))
        self._small_tables |= {each["table"]: each for each in tables if "rows" in each}

        def finish(marked: Marked) -> Any:
            if marked.kind in ("tuple", "named"):
                return marked.value if marked.kind == "tuple" else in_zone(marked)
            marks.append(marked)
            return marked

        files = await self._journal.stored.read(media.names_in(str(value.data))) if "bytes" in str(note) else {}
        self._files |= {name: _Written.of(restored(name, "bytes", files, finish)) for name in files}
        given = restored(value.data, note, files, finish)
        return Marked("", None, given) if marks or tables else given

    async def rows(self, name: str, start: int, end: int) -> Any:
        """Return some of a table's rows."""
        if table := (await self._journal.tables.named_in(name)).get(name):
            if self.keeps_types and (note := table.note_of_rows(start, end)):
                return await self.into(Value(table.rows(start, end), note))
            return table.rows(start, end)
        if name not in self._small_tables:  # with no checkpointer, an earlier task's lives on only in its reference
            raise PlanError(f"nothing is stored as {name}. Get the table from its tool again.")
        return self._small_tables[name]["rows"][start:end]

    def out_of(self, sent: Any, what: str, room: int = MOST_CHARACTERS, *, is_for_reader: bool = False) -> Value:
        """Return what the prelude has `sent`. Call `store` before it is stored. Raises `PlanError` if it is too large.

        A model or a person reads a file by its name. So in a text for them, that replaces the `repr` of its bytes.
        """
        value = _Unpacking(what, room, self._files if is_for_reader else {}).value(sent, 0)
        if not self.keeps_types:
            return Value(plain(value, as_data))
        data = self._set_aside(value)
        return Value(data, note_of(value, data))

    async def store(self) -> None:
        """Store the files that the program has made since this was last called."""
        if self._set_aside.files:
            made, self._set_aside = self._set_aside, SetAside(self._journal)
            await made.store()

    async def answer(self, sent: Any) -> Any:
        """Return a program's answer. It is JSON already if it has an integer that plain data would make a text of."""
        unpacking = _Unpacking("The answer", MOST_CHARACTERS, self._files)
        value, set_aside = unpacking.value(sent, 0), SetAside(self._journal)
        data = set_aside(value)
        if set_aside.files:
            await set_aside.result(None)
        return as_text(_with_integers(value, data)) if unpacking.has_long_integer else data


def _with_integers(value: Any, data: Any) -> Any:
    value = as_data(value)
    if isinstance(data, dict):
        return dict(zip(data, map(_with_integers, value.values(), data.values()), strict=True))
    if isinstance(data, list):
        return list(map(_with_integers, value, data))
    return value if type(value) is int and value.bit_length() < 14_000 else data


class _Unpacking:
    """Checks the size of a value from the sandbox, and gives its marks the host's class."""

    def __init__(self, what: str, room: int, files: dict[str, _Written]) -> None:
        self._what, self._room, self._left, self._files = what, room, room, files
        self.has_long_integer = False

    def value(self, part: Any, depth: int) -> Any:
        kind = type(part)
        if kind is str and self._files and ("b'" in part or 'b"' in part):
            for name, written in self._files.items():
                part = written.replaced(part, name)
        self._left -= len(part) + 2 if kind is str else 10
        if self._left < 0 or depth > _MOST_DEPTH:
            limit = f"{self._room:,} characters and {_MOST_DEPTH} levels"
            raise PlanError(f"{self._what} is over the limit of {limit}. Pass on less.")
        if kind is list or kind is tuple:
            return kind([self.value(item, depth + 1) for item in part])
        if kind is dict:
            return {self.value(key, depth + 1): self.value(item, depth + 1) for key, item in part.items()}
        self.has_long_integer |= kind is int and part.bit_length() > 63
        return self._marked(part[0], part[1], self.value(part[2], depth)) if kind is monty.MontyNamedTuple else part

    def _marked(self, kind: str | None, about: Any, value: Any) -> Any:
        if kind in ("set", "frozenset"):  # in one order, since the journal finds a call by its arguments
            value = tuple(sorted(value, key=_place_in_a_set))
        if isinstance(value, datetime) and kind == "zoned":
            value = value.replace(tzinfo=timezone(value.utcoffset()))  # type: ignore[arg-type]
        return Marked(kind, about, value) if kind else value


def _place_in_a_set(item: Any) -> tuple[str, Any]:
    data = plain(item, as_data)
    return str(type(data)), data if isinstance(data, str | int | float) else str(data)
