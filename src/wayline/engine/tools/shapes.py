"""The shapes that a tool with no return type has really returned. They hold no value, since all users share them."""

import re
import threading
from collections.abc import Iterable
from typing import Any

from wayline.state.references import structured
from wayline.state.values import digest

_MOST_SHAPES = 3
_MOST_FIELDS = 30
_SAMPLE = 5
_KINDS = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}


class Shapes:
    def __init__(self) -> None:
        self._seen: dict[str, None] = {}
        self._first_calls: dict[str, str] = {}
        """For each set of keys, the first call that gave it."""
        self._lock = threading.Lock()

    def __str__(self) -> str:
        with self._lock:
            return " | ".join(self._seen)

    def note(self, args: dict[str, Any], value: Any, description: str) -> None:
        with self._lock:
            if len(self._seen) <= _MOST_SHAPES:
                inner = structured(value)
                shape = self._shape(inner, digest(args), description, 0)
                shown = shape if inner is value else f"string (JSON of {shape})"
                vaguer = [old for old in self._seen if old != shown and _could_stand_for(old, shown)]
                self._seen = {old: None for old in self._seen if old not in vaguer} | {shown: None}
                if shape != "[]" and shape.startswith("["):
                    self._seen.pop("[]", None)

    def _shape(self, value: Any, call: str, description: str, depth: int, *, are_fields: bool = False) -> str:
        if not isinstance(value, list | dict):
            return _KINDS.get(type(value), "any")
        if depth > 3:
            return "array" if isinstance(value, list) else "object"
        if isinstance(value, list):
            items = value[:_SAMPLE]
            are_rows = len(items) > 1 and all(
                isinstance(item, dict) and item.keys() == items[0].keys() for item in items
            )
            return (
                f"[{_either(self._shape(item, call, description, depth + 1, are_fields=are_rows) for item in items)}]"
            )
        shapes = {
            key: self._shape(item, call, description, depth + 1)
            for key, item in list(value.items())[: _MOST_FIELDS + 1]
        }
        if self._has_fields(shapes, call, description, are_fields):
            return f"{{{', '.join(f'{key}: {shape}' for key, shape in shapes.items())}}}"
        return f"{{<key>: {_either(shapes.values())}}}"

    def _has_fields(self, shapes: dict[str, str], call: str, description: str, are_rows: bool) -> bool:
        """Keys can be values too, such as names or dates. They are fields only if something shows it."""
        if len(shapes) > _MOST_FIELDS or not all(re.fullmatch(r"[A-Za-z_][A-Za-z_]*", key) for key in shapes):
            return False
        are_documented = all(re.search(rf"\b{key}\b", description) for key in shapes)
        if len(self._first_calls) < 100:
            self._first_calls.setdefault(digest(list(shapes)), call)
        came_before = self._first_calls.get(digest(list(shapes)), call) != call
        return are_rows or are_documented or came_before or len(set(shapes.values()) - {"null"}) > 1


def _either(shapes: Iterable[str]) -> str:
    return "|".join(list(dict.fromkeys(shapes))[:_MOST_SHAPES])


def _could_stand_for(vague: str, exact: str) -> bool:
    """Whether they are one shape, seen before and after a key proved to be a field."""
    return bool(re.fullmatch(re.escape(vague).replace("<key>", r"\w+"), exact))
