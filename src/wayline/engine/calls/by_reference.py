"""Tables and files on their way from tool to tool: set aside when one returns them, and put back for the next."""

import base64
import io
import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from wayline.engine.calls.request import ToolCall
from wayline.engine.calls.typed_arguments import with_types
from wayline.engine.run.entries import Attachment
from wayline.engine.run.journal import Journal
from wayline.engine.run.scope import Run
from wayline.engine.run.tables import Table, rows_in_text
from wayline.engine.tools.schemas import TABLE, kinds_of, options_of, part_of
from wayline.engine.tools.tool import Tool
from wayline.state import media, tables
from wayline.state.tables import loaded_class
from wayline.state.typed import Note, as_data, note_at, note_of_parts
from wayline.state.values import Row, as_text, counts_rows, map_text, plain

_BINARY = {"format": "binary"}


class SetAside:
    """Makes values plain data, in which references stand for tables, and names for files."""

    def __init__(self, journal: Journal, given: "Stored | None" = None) -> None:
        self._journal, self._given = journal, given
        self.files: media.Attachments = {}

    def __call__(self, value: object) -> Any:
        return plain(value, self._stand_in)

    def _stand_in(self, value: Any) -> Any:
        value = as_data(value)
        if tables.is_frame(value):
            return self._journal.tables.add(value)
        if isinstance(value, loaded_class("pandas", "Series")):
            from wayline.state.frames import plain_cells

            cells = plain_cells(value)
            return cells if counts_rows(value.index) else Row(list(value.index), tuple(cells))
        if isinstance(value, loaded_class("matplotlib.axes", "Axes")):
            value = value.get_figure(root=True)
        if isinstance(value, loaded_class("matplotlib.figure", "Figure")):
            value.savefig(png := io.BytesIO(), format="png", bbox_inches="tight")
            return media.from_chart(png.getvalue(), self.files)
        if isinstance(value, io.BytesIO):
            value = value.getvalue()
        return (
            media.from_bytes(bytes(value), self.files) if isinstance(value, bytes | bytearray | memoryview) else value
        )

    async def store(self) -> None:
        await self._journal.tables.store()
        await self._journal.stored.keep(self.files)

    async def result(self, returned: object) -> Any:
        """Return a tool's result as plain data, and store what it holds. A file that it was given is named too."""
        value = media.set_aside_result(self(returned), self.files)
        await self.store()
        for name in self.files:
            if not self._journal.get(Attachment, name):
                await self._journal.append(Attachment(key=name))
        return map_text(value, self._given.with_names) if self._given and self._given.as_text else value


async def as_arguments(journal: Journal, args: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments that a user's code gives as plain data, and store their tables and files."""
    if journal.header and journal.header.format < 3:  # a paused run finds its calls by their rows
        return dict(plain(dict(args)))
    given = (set_aside := SetAside(journal))(dict(args))
    await set_aside.store()
    return dict(given)


@dataclass
class Stored:
    """The tables and files that a call's arguments name."""

    tables: dict[str, Table]
    files: media.Attachments
    as_text: dict[str, str]
    """The base64 of the files that the tool got as text, by name."""

    @classmethod
    async def named_in(cls, args: dict[str, Any], journal: Journal) -> "Stored":
        text = str(args)
        return cls(await journal.tables.named_in(text), await journal.stored.read(media.names_in(text)), {})

    def problem(self, args: dict[str, Any]) -> str:
        """Return why the arguments cannot be given to a tool, if they cannot."""
        used: list[str] = []
        rest = tables.map_tables(args, used.append)
        for name in [*used, *media.names_in(str(rest))]:
            if name not in self.tables and name not in self.files:
                return f"nothing is stored as {name}. Copy the name exactly."
        for reference in tables.references_in(args) if used else ():
            if _from_a_client(reference) != _from_a_client(self.tables[reference["table"]].reference):
                return f"{reference['table']} was edited, and a table cannot be. Give rows in its place."
        return ""

    def given_to(self, call: ToolCall) -> dict[str, Any]:
        """Return the arguments with each table, file and typed value in the form that its parameter takes."""
        tool, args = call.tool, call.args
        if tool.is_agent or tool.is_internal:
            return args
        given, binary = args, tool.arguments.taking_bytes
        if self.tables or self.files:
            schemas = {name: _BINARY if name in binary else part_of(tool.schema, name) for name in args}
            given = {name: self._given(args[name], schemas[name], tool) for name in args}
        if call.types is None:
            return given
        typed = {name: (args[name], call.types.get(name)) for name in args}
        for name in (name for name in args if self.tables and tables.names_in(args[name])):
            typed[name] = given[name], self._with_rows(args[name], given[name], call.types.get(name))
        return with_types(tool, given, {name: pair for name, pair in typed.items() if pair[1]}, self.files)

    def _with_rows(self, value: Any, given: Any, note: Note) -> Note:
        """Return a value's note with those of the tables in it that are `given` as rows."""
        if table := self.tables.get(tables.name_of(value) or ""):
            return table.note_of_rows() if isinstance(given, list) else None
        if not (isinstance(value, list | dict) and tables.names_in(value)):
            return note
        if note and (note[0] not in ("list", "dict") or note[3:] not in ([], [None])):  # its own type would be lost
            return note
        keys = value if isinstance(value, dict) else range(len(value))
        parts: dict[Any, Note] = {key: self._with_rows(value[key], given[key], note_at(note, key)) for key in keys}
        return note_of_parts(parts if isinstance(value, dict) else list(parts.values()))

    def _given(self, value: Any, schema: Any, tool: Tool) -> Any:
        options = [each for each in (schema, *options_of(schema)) if isinstance(each, dict)]
        if table := self.tables.get(tables.name_of(value) or ""):
            if any(option.get("title") == TABLE for option in options):
                return table.frame()
            wants_text = kinds_of(schema) <= {"string", "null"} and tool.policy.read_only
            return as_text(table.rows()) if wants_text else table.rows()
        if any(option.get("format") == "binary" for option in options) and (file := self._file(value)):
            return base64.b64decode(file["base64"])
        if isinstance(value, list):
            return [self._given(item, part_of(schema, place), tool) for place, item in enumerate(value)]
        if isinstance(value, dict) and not media.standard(value):
            return {key: self._given(item, part_of(schema, key), tool) for key, item in value.items()}
        for name in media.names_in(str(value)):
            self.as_text |= {name: data} if (data := self.files.get(name, {}).get("base64")) else {}
        return media.put_back(rows_in_text(value, self.tables) if isinstance(value, str) else value, self.files)

    def _file(self, value: Any) -> media.Block | None:
        """Return the file that a value is: by its name, or as a content block or a `data:` URL with that name."""
        file = self.files.get(media.base64_in(value), {})
        return file if "base64" in file else None

    def with_names(self, text: str) -> str:
        for name, data in self.as_text.items():
            text = text.replace(data, name)
        return text


def _from_a_client(reference: tables.Reference) -> Any:
    """Return a reference as a browser sends it back: with no infinity or NaN, and with every number a float."""
    return json.loads(json.dumps(reference), parse_constant=lambda _: None, parse_int=float)


async def with_references(call: ToolCall, journal: Journal) -> ToolCall:
    """Return the call with each table as its own reference, so that a person who is asked sees what is given."""
    if not tables.names_in(call.args) or call.tool.is_internal:
        return call
    if call.tool.is_agent:
        return replace(call, args={k: as_text(v) if any(tables.references_in(v)) else v for k, v in call.args.items()})
    return replace(call, args=await journal.tables.with_references(call.args))


async def as_written_before(call: ToolCall, run: Run) -> ToolCall:
    """Return a write in the form that it had earlier, if that differs only as a table does from a list of its rows."""
    counts = {name: count for name, value in call.args.items() if (count := _row_count(value))}
    for write in run.ledger.writes() if counts and call.may_write and run.journal.tables else ():
        unlike = (name for name in counts if type(write.args.get(name)) is not type(call.args[name]))
        before = {name: write.args[name] for name in unlike if _row_count(write.args.get(name)) == counts[name]}
        if (
            before
            and write.tool == call.name
            and call.tool.identity(call.args | before) == call.tool.identity(write.args)
        ):
            rows = await run.journal.tables.with_rows([before, {name: call.args[name] for name in before}])
            if rows[0] == rows[1]:
                return replace(call, args=call.args | before)
    return call


def _row_count(value: Any) -> int:
    if tables.is_reference(value):
        return int(value["row_count"])
    return len(value) if isinstance(value, list) and value and isinstance(value[0], dict) else 0


async def as_given(call: ToolCall, journal: Journal) -> dict[str, Any]:
    """Return the arguments with their tables and files, as the tool will get them."""
    return (await Stored.named_in(call.args, journal)).given_to(call)
