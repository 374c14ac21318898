"""A look at a user's value that leaves the value as it is.

Only what a value already holds is read, through the built-in types' own methods. None of its code runs, so a
generator, a cursor, a file or a lazy query is named and never used up. Kinds are told by `type`, since `isinstance`
would ask a lazy proxy for its `__class__`, and so load it.
"""

import contextlib
import enum
import inspect
import math
from collections import deque
from collections.abc import Iterator
from itertools import islice
from types import GetSetDescriptorType, MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any

from langchain_core.messages import BaseMessage
from pydantic import BaseModel

from wayline.state.requests import message_fields
from wayline.state.trace import Record
from wayline.state.values import Row, clip, from_table, plain

INPUT_ROOM, CHANGES_ROOM = 3_000, 20_000
"""In characters. A state that grows would otherwise be stored again at each visit."""
_SMALLEST = 40
"""The least room, in characters, that an item is given."""
_MOST_LEVELS = 32
_COLLECTIONS: tuple[Any, ...] = (list, tuple, deque, set, frozenset)
_SCALAR_LIBRARIES = ("datetime", "decimal", "uuid", "pathlib")
_TABLE_LIBRARIES = ("numpy", "pandas", "polars", "pyarrow")


def preview(value: Any, room: int, levels: int = _MOST_LEVELS) -> Any:
    """Return the value as plain data of about `room` characters, at a cost that does not grow with the value.

    A long list keeps its end, which is what is newest.
    """
    kind, most = type(value), room // _SMALLEST
    if (scalar := _scalar(value, room)) is not NotImplemented:
        return scalar
    if not most or not levels:
        return "…"
    if issubclass(kind, Record):
        return f"({kind.kind} record)"
    if (inner := _unwrapped(value, room)) is not NotImplemented:
        return preview(inner, room, levels - 1)
    if base := _collection_type(kind):
        count = base.__len__(value)
        shown = tuple.__getitem__(value, slice(-most, None)) if base is tuple else _last_items(base, value, most)
        return ([f"… {count - most:,} earlier items"] if count > most else []) + _shared(list(shown), room, levels)
    if (fields := _fields(value)) is None:
        return f"<{kind.__name__}>"
    count, pairs = dict.__len__(fields), list(islice(dict.items(fields), most))
    keys = [str(preview(key, room // len(pairs), 1)) for key, _ in pairs]
    found = dict(zip(keys, _shared([item for _, item in pairs], room, levels), strict=True))
    return found | ({"…": f"{count - most:,} more keys"} if count > most else {})


def holds_iterator(value: Any) -> bool:
    """Return whether the value is or holds an iterator, which converting it with `plain` would use up."""
    seen, waiting = {}, [value]
    while waiting:
        if (kind := type(item := waiting.pop())) is str or id(item) in seen:
            continue
        if issubclass(kind, Iterator):
            return True
        seen[id(item)] = item
        if base := _collection_type(kind):
            waiting += base.__iter__(item)
        elif kind.__module__.partition(".")[0] in _TABLE_LIBRARIES:
            waiting.append(from_table(item))
        elif not issubclass(kind, type | ModuleType):  # a class or a module would lead through the whole program
            waiting += dict.values(item if issubclass(kind, dict) else _attributes(item))
    return False


def _scalar(value: Any, room: int) -> Any:
    """Return a value that holds no others as plain data, and `NotImplemented` for any other value."""
    kind = type(value)
    if value is None or kind is bool:
        return value
    if issubclass(kind, str):
        start, more = str.__getitem__(value, slice(room)), str.__len__(value) - room
        return plain(f"{start}… [{more} more characters]" if more > 0 else start)
    if issubclass(kind, int):
        return plain(int.__int__(value)) if (bits := int.bit_length(value)) < 1000 else f"({bits:,} bits)"
    if issubclass(kind, float):
        return float.__float__(value)
    if kind in (bytes, bytearray):
        return f"({len(value):,} bytes)"
    if kind.__module__.partition(".")[0] in _SCALAR_LIBRARIES and not issubclass(kind, Iterator):
        return clip(str(plain(value)), max(room, _SMALLEST))
    return NotImplemented


def _unwrapped(value: Any, room: int) -> Any:
    """Return the data that an enum, a message or a table stands for. A large table gives only its shape."""
    kind = type(value)
    if issubclass(kind, enum.Enum):
        return _attributes(value).get("_value_")
    if issubclass(kind, BaseMessage):
        return message_fields(value)
    if kind is Row:
        return dict(zip(*value, strict=True))
    if kind.__module__.partition(".")[0] not in _TABLE_LIBRARIES:
        return NotImplemented
    if inspect.getattr_static(value, "shape", None) is None:
        return from_table(value) if kind.__name__ in ("Timestamp", "NaTType", "NAType") else NotImplemented
    if math.prod(max(1, size) for size in value.shape) > room // 4:
        return f"<{kind.__name__} {' × '.join(f'{size:,}' for size in value.shape)}>"
    return from_table(value)


def _collection_type(kind: type) -> Any:
    return next((base for base in _COLLECTIONS if issubclass(kind, base)), None)


def _last_items(base: Any, value: Any, most: int) -> list[Any]:
    """Return the last items of a list or a deque, or any items of a set."""
    return list(islice(getattr(base, "__reversed__", base.__iter__)(value), most))[::-1]


def _shared(items: list[Any], room: int, levels: int) -> list[Any]:
    """Preview items that share the room. Short items leave theirs to the long ones."""
    short = [
        type(item) in (bool, int, float, type(None)) or (type(item) is str and len(item) <= _SMALLEST) for item in items
    ]
    share = (room - 2) // max(short.count(False), 1)
    return [
        preview(item, _SMALLEST if is_short else share, levels - 1) for item, is_short in zip(items, short, strict=True)
    ]


def _fields(value: Any) -> dict[Any, Any] | None:
    """Return what a dict, a model, a dataclass or a simple object holds, by name. Any other value gives None."""
    kind: Any = type(value)
    if issubclass(kind, dict):
        return value  # type: ignore[no-any-return]
    held = _attributes(value)
    if issubclass(kind, BaseModel):
        return {name: held[name] for name, field in kind.model_fields.items() if name in held and not field.exclude}
    if hasattr(kind, "__dataclass_fields__"):
        return {name: held[name] for name in kind.__dataclass_fields__ if name in held}
    # A class with a text of its own may have it to hide a secret.
    is_simple = kind is SimpleNamespace or (kind.__str__ is object.__str__ and kind.__repr__ is object.__repr__)
    if is_simple and not issubclass(kind, Iterator):
        return {name: item for name, item in held.items() if str(name)[:1] != "_"} or None
    return None


def _attributes(value: Any) -> dict[str, Any]:
    """Return an object's `__dict__` and its slots, without running a property or `__getattr__`."""
    found: dict[str, Any] = {}
    for base in type(value).__mro__:
        own: Any = vars(base)
        for name in ("__dict__", *(own if "__slots__" in own else ())):
            if type(slot := own.get(name)) in (MemberDescriptorType, GetSetDescriptorType) and name != "__weakref__":
                with contextlib.suppress(AttributeError):  # a slot that was never set
                    found |= slot.__get__(value) if name == "__dict__" else {name: slot.__get__(value)}
    return found
