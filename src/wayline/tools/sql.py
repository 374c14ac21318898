"""Read-only SQL on a SQLite file."""

import os
import re
import sqlite3
import time
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any, NotRequired

from langchain_core.tools import BaseTool, StructuredTool
from pydantic import WithJsonSchema
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

from wayline.engine.tools.policy import ToolPolicy
from wayline.engine.tools.results import item_limit, shorten
from wayline.engine.tools.schemas import KEYS_ARE
from wayline.state.errors import AuthorError
from wayline.state.values import free_name

_READING = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE}
_PREPARED = {sqlite3.SQLITE_INSERT, sqlite3.SQLITE_UPDATE, sqlite3.SQLITE_DELETE}
"""Virtual tables, such as FTS and `json_each`, prepare these as they open. `mode=ro` keeps them from running."""
_PRAGMAS = {"data_version", "page_size", "table_info", "table_xinfo", "index_list", "index_info", "foreign_key_list"}
_QUOTED = re.compile(r"""'[^']*'|`[^`]*`|\[[^]]*]|--[^\n]*|/\*.*?(?:\*/|\Z)|"((?:[^"]|"")*)\"""", re.S)
"""SQLite's texts, quoted names and comments. The group is what stands in double quotes."""
_ROW = {"type": "object", KEYS_ARE: "column", "additionalProperties": {"type": ["string", "number", "null"]}}


class Rows(TypedDict):
    rows: list[Annotated[dict[str, Any], WithJsonSchema(_ROW)]]
    note: NotRequired[str]


def sqlite_tool(
    path: str | os.PathLike[str], *, name: str = "sql", max_rows: int = 50, seconds: float = 5.0
) -> BaseTool:
    """A tool that runs one SELECT and returns `{"rows": [{column: value}]}`. Its description holds the schema.

    A model is shown the first `max_rows` rows and a `note`. A program, or a later tool in a plan, gets every row, or
    an error if there are over 10,000 and over `max_rows`.
    """
    uri = f"{Path(path).expanduser().resolve().as_uri()}?mode=ro"
    try:
        schema = _schema(uri)
    except sqlite3.Error as error:
        raise AuthorError(f"{path} cannot be read as a SQLite database: {error}. Check the path.") from None

    def run(query: str) -> Rows:
        deadline, limit = time.monotonic() + seconds, item_limit(max_rows)
        with closing(sqlite3.connect(uri, uri=True, timeout=seconds)) as database:
            database.set_authorizer(_authorize)
            database.set_progress_handler(lambda: time.monotonic() > deadline, 1000)
            database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, 10_000_000)
            try:
                _check_quoted_names(database, query)
                cursor = database.execute(query)
                rows = cursor.fetchmany(limit + 1)
            except sqlite3.Error as error:
                if time.monotonic() > deadline:
                    raise TimeoutError(f"the query took over {seconds:g} seconds; narrow it") from None
                raise ValueError(f"{error}. Write one SELECT over: {schema}") from None
        names = _distinct([column[0] for column in cursor.description or ()])
        result: Rows = {"rows": [dict(zip(names, row, strict=True)) for row in rows[:limit]]}
        if len(rows) > limit:
            shorten(f"the query gives over {limit:,} rows. Aggregate in SQL (sum, count, GROUP BY), or filter.")
            result["note"] = f"Only the first {limit} rows are shown. Filter or aggregate."
        return result

    tool = StructuredTool.from_function(run, name=name, description=f"Runs one SQLite SELECT. Tables: {schema}")
    return ToolPolicy(read_only=True, timeout=seconds + 5)(tool)


def _check_quoted_names(database: sqlite3.Connection, query: str) -> None:
    """Raise if a name in double quotes is no column. SQLite would take it for text, though never one in backticks."""

    def in_backticks(quoted: re.Match[str]) -> str:
        return quoted[0] if quoted[1] is None else " `{}` ".format(quoted[1].replace('""', '"').replace("`", "``"))

    if (strict := _QUOTED.sub(in_backticks, query)) != query:
        try:
            database.execute(f"EXPLAIN {strict}")
        except sqlite3.OperationalError as error:
            raise sqlite3.OperationalError(
                f"{error}. Double quotes are for names, and single quotes for text"
            ) from None


def _distinct(columns: list[str]) -> list[str]:
    """Return a key for each column. One that repeats a name gets its position after it."""
    keys: list[str] = []
    for position, column in enumerate(columns, 1):
        keys.append(free_name(f"{column}_{position}", {*columns, *keys}) if column in keys else column)
    return keys


def _authorize(action: int, name: str | None, *_: object) -> int:
    """`mode=ro` alone would still allow ATTACH and VACUUM INTO, which write other files."""
    is_allowed = action in _READING | _PREPARED or (action == sqlite3.SQLITE_PRAGMA and name in _PRAGMAS)
    return sqlite3.SQLITE_OK if is_allowed else sqlite3.SQLITE_DENY


def _schema(uri: str) -> str:
    with closing(sqlite3.connect(uri, uri=True)) as database:
        tables = database.execute(
            "SELECT t.name, group_concat(trim(c.name || ' ' || c.type), ', ') "
            "FROM sqlite_master t, pragma_table_info(t.name) c "
            "WHERE t.type IN ('table', 'view') AND t.name NOT LIKE 'sqlite_%' GROUP BY t.name"
        )
        return "; ".join(f"{table}({columns})" for table, columns in tables)
