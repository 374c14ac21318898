"""Tables. A table is a list, which stays empty until it is read. `reading.py` sends each use of a value here."""

import collections
from collections.abc import Callable
from typing import Any

from wayline.engine.programs.prelude.base import Function, Object, builtin
from wayline.engine.programs.prelude.iterators import all_of
from wayline.engine.programs.prelude.objects import attributes_of

PAGE = 200
tables: dict[int, "Table"] = {}
"""By the id of its list, each table that can still be handed on as the table that it is."""
unread: dict[int, "Table"] = {}
searched: dict[int, Any] = {}
"""Large values that hold no unread table."""
HOLDERS = (list, tuple, dict, collections.deque, Object)


class Table:
    def __init__(self, reference: dict[str, Any], fetch: Function) -> None:
        """`fetch` takes the table's name and a range of rows, and gives those rows."""
        self.reference, self.count, self.fetch = reference, reference["row_count"], fetch
        self.rows: list[Any] = []
        self.pages: dict[int, list[Any]] = {}
        self.marks: dict[int, int] = {}
        """For each page, what shows whether the program has changed it."""
        tables[id(self.rows)] = unread[id(self.rows)] = self

    def page(self, number: int) -> list[Any]:
        if number not in self.pages:
            rows = self.fetch(self.reference["table"], number * PAGE, (number + 1) * PAGE)
            self.pages[number], self.marks[number] = rows, hash(repr(rows))
        return self.pages[number]

    def all_rows(self) -> list[Any]:
        return [row for number in range((self.count + PAGE - 1) // PAGE) for row in self.page(number)]

    def fill(self) -> None:
        """Make all the rows. Tables that were read earlier are forgotten if they would fill the memory."""
        room = 1_000_000 - self.count * len(self.reference["columns"])
        for key in [key for key in tables if key not in unread][::-1] if self.count > PAGE else []:
            room -= tables[key].count * len(tables[key].reference["columns"])
            if room < 0:
                tables.pop(key)
        self.rows.extend(self.all_rows())
        unread.pop(id(self.rows))

    def is_unchanged(self) -> bool:
        if id(self.rows) not in unread and [id(row) for row in self.rows] != [id(row) for row in self.all_rows()]:
            return False
        return all_of([hash(repr(self.pages[number])) == self.marks[number] for number in self.pages])


def unread_in(value: Any) -> list["Table"]:
    found, seen, waiting, steps = [], {id(value)}, [value], 0
    while waiting:
        holder = waiting.pop()
        if id(holder) in unread:
            found.append(unread[id(holder)])
        elif id(holder) not in searched:
            parts = attributes_of(holder) if isinstance(holder, Object) else holder
            steps += len(parts)
            for item in parts.values() if isinstance(parts, dict) else parts:
                if isinstance(item, HOLDERS) and id(item) not in seen:
                    seen.add(id(item))
                    waiting.append(item)
    if steps > 50 and not found:
        if len(searched) > 20:
            searched.clear()
        searched[id(value)] = value
    return found


def read_whole(value: Any) -> Any:
    """Return a value with the rows of all the tables in it, for a use that may look at any part."""
    if unread and isinstance(value, HOLDERS):
        for table in unread_in(value):
            table.fill()
    return value


def after_reading(getters: list[Callable[[], Any]], function: Any) -> Any:
    for get in getters:
        try:  # noqa: SIM105
            read_whole(get())
        except NameError:  # the variable is not set yet
            pass
    return function


def opened(value: Any) -> Any:
    """Return a value with its rows if it is a table, for a use that looks no deeper."""
    if unread and id(value) in unread:
        unread[id(value)].fill()
    return value


def put_inside(value: Any) -> Any:
    """Return a value that is about to be put in a list or a dict, which may then hold an unread table."""
    if unread and isinstance(value, HOLDERS) and unread_in(value):
        searched.clear()
    return value


def indexed(value: Any, key: Any) -> Any:
    """Return `value[key]`. Of a table, only the rows around those are made."""
    if not unread or id(value) not in unread:
        return value[key]
    table = unread[id(value)]
    if isinstance(key, slice):
        return [table.page(place // PAGE)[place % PAGE] for place in range(table.count)[key]]
    if not isinstance(key, int) or not -table.count <= key < table.count:
        return value[key]  # the error of any list
    return table.page(key % table.count // PAGE)[key % table.count % PAGE]


def tested(value: Any) -> Any:
    return unread[id(value)].count if id(value) in unread else value


def told(value: Any) -> Any:
    """Return what to write in a text for a model: a table's name, and any other value as it is."""
    is_table = id(value) in tables and tables[id(value)].is_unchanged()
    return tables[id(value)].reference["table"] if is_table else read_whole(value)


@builtin("len")
def length(value: Any) -> int:
    if isinstance(value, Object) and hasattr(value, "__len__"):
        return int(value.__len__())
    return unread[id(value)].count if unread and id(value) in unread else len(value)
