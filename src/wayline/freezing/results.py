"""The results of a run's calls so far, looked up by value."""

import re
from collections.abc import Hashable
from typing import Any

from wayline.freezing.calls import PastCall
from wayline.freezing.lookup import Values
from wayline.state.wording import as_number

_LAST_FIELD = re.compile(r'\.(\w+)$|\["([^"]*)"\]$')


def same(one: Any, other: Any) -> bool:
    """Equal as an argument and a result can be: 5, 5.0 and "5" are, and True is not 1."""
    if (number := as_number(one)) is not None and not (isinstance(one, str) and isinstance(other, str)):
        return bool(number == as_number(other))
    return type(one) is type(other) and bool(one == other)


def key_of(value: Any) -> Hashable:
    """Values that are the `same` have one key."""
    if isinstance(value, dict):
        return frozenset((name, key_of(item)) for name, item in value.items())
    if isinstance(value, list | tuple):
        return tuple(map(key_of, value))
    if (number := as_number(value)) is not None:
        return number
    return value if isinstance(value, Hashable) else None


class Results:
    def __init__(self) -> None:
        self.by_id: dict[str, Any] = {}
        self.leaves = Values()
        self.fields: set[str] = set()
        """The names of all fields in them."""
        self._calls: list[PastCall] = []
        self._paths: dict[tuple[Hashable, str | None], dict[int, list[str]]] = {}

    def add(self, id: str, call: PastCall) -> None:
        self.by_id[id] = call.value
        self.leaves.add(call.leaves)
        for path, part in call.parts.items():
            key, names = key_of(part), list[str | None]([None])
            if last := _LAST_FIELD.search(path):
                self.fields.add(last[1] or last[2])
                names.append((last[1] or last[2]).lower())
            for name in names:
                self._paths.setdefault((key, name), {}).setdefault(len(self._calls), []).append(path)
        self._calls.append(call)

    def candidates(self, value: Any, field: str | None) -> dict[int, list[str]]:
        """By each call's number, the paths that may hold the value. Given a `field`, only those that end in it."""
        return self._paths.get((key_of(value), field), {})

    def holds(self, number: int, path: str, value: Any) -> bool:
        parts = self._calls[number].parts
        return path in parts and same(value, parts[path])
