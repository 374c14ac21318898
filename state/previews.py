"""A value as plain data of bounded size, at a cost that does not grow with the value."""

import dataclasses
import itertools
from collections.abc import Mapping
from typing import Any

from langchain_core.messages import BaseMessage
from pydantic import BaseModel

from wayline.state.plain_data import plain
from wayline.state.requests import as_data
from wayline.state.trace import Record
from wayline.state.values import clip

_SMALLEST = 40
"""The least room, in characters, that an item is given."""


def preview(value: Any, room: int) -> Any:
    """`room` is in characters, roughly. A long list keeps its end, which is what is newest."""
    if value is None or isinstance(value, bool | int | float):
        return plain(value)
    if isinstance(value, str | bytes):
        return plain(clip(value, room)) if isinstance(value, str) else f"({len(value):,} bytes)"
    if room < _SMALLEST:
        return "…"
    if isinstance(value, Record):
        return f"({value.kind} record)"
    if isinstance(value, list | tuple):
        shown = value[-(room // _SMALLEST) :]
        left_out = [f"… {len(value) - len(shown):,} earlier items"] if len(shown) < len(value) else []
        return left_out + _shared(list(shown), room)
    if (fields := _fields(value)) is None:
        data = plain(value)
        return preview(data, room) if isinstance(data, str | list | dict) else data
    keys = list(itertools.islice(fields, room // _SMALLEST))
    found = dict(zip((plain(str(key)) for key in keys), _shared([fields[key] for key in keys], room), strict=True))
    return found | ({"…": f"{len(fields) - len(keys):,} more keys"} if len(keys) < len(fields) else {})


def _shared(items: list[Any], room: int) -> list[Any]:
    """Short items leave their room to the long ones."""
    long = sum(not isinstance(item, bool | int | float | None) and not _is_short(item) for item in items)
    share = (room - 2) // max(long, 1)
    return [preview(item, _SMALLEST if _is_short(item) else share) for item in items]


def _is_short(item: object) -> bool:
    return isinstance(item, str) and len(item) <= _SMALLEST


def _fields(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    if isinstance(value, BaseMessage):
        return as_data(value)
    if isinstance(value, BaseModel):
        return {name: getattr(value, name) for name, field in type(value).model_fields.items() if not field.exclude}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return None


INPUT_ROOM, _CHANGES_ROOM = 3_000, 20_000
"""In characters. A state that grows would otherwise be stored again at each visit."""
