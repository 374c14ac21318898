"""Plain data: any value as such data, which is the same before and after a checkpoint, and that data as text."""

import contextlib
import dataclasses
import difflib
import enum
import functools
import hashlib
import itertools
import json
import re
from collections import UserString
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping
from decimal import Decimal
from itertools import islice
from types import SimpleNamespace
from typing import Any, NamedTuple

from pydantic import BaseModel
from pydantic_core import PydanticSerializationError, to_jsonable_python

from wayline.state.tables import map_tables


def as_text(value: Any) -> str:
    """Return a text as it is, and any other value as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def map_text(value: Any, change: Callable[[str], Any]) -> Any:
    if isinstance(value, dict):
        return {key: map_text(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [map_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def passages(value: Any) -> list[str]:
    """Return search results as paragraphs, and none for any other value."""
    if isinstance(value, list) and all(isinstance(item, dict) and item.keys() == {"title", "text"} for item in value):
        return [f"About {item['title']}: {item['text']}" for item in value]
    return []


def call_text(tool: str, args: dict[str, Any]) -> str:
    """Write a call. A table is its name, so that it crowds out no other argument."""
    named = {name: map_tables(value, str) for name, value in args.items()}
    shown = (f"{name}={json.dumps(value, ensure_ascii=False, default=str)}" for name, value in named.items())
    return f"{tool}({', '.join(shown)})"


def between(text: str, spans: Iterable[tuple[int, int]]) -> list[str]:
    """Return the text before, between and after some spans, which are in order and do not overlap."""
    edges = [0, *(edge for span in spans for edge in span), len(text)]
    return [text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]


def clip(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[:limit]}… [{len(text) - limit} more characters]"


def head_and_tail(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    return f"{text[: limit // 2]}\n[… cut to fit the context …]\n{text[len(text) - limit // 2 :]}"


def free_name(name: str, taken: Container[str]) -> str:
    """Return `name`, or the first of `name_2`, `name_3` and so on that is not taken."""
    numbered = (f"{name}_{number}" for number in itertools.count(2))
    return next(each for each in itertools.chain([name], numbered) if each not in taken)


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


_IN_ONE_ORDER = json.JSONEncoder(sort_keys=True, default=str)


def digest(*values: Any) -> str:
    """Return a name for some data that is the same in every process."""
    return hashlib.blake2b(_IN_ONE_ORDER.encode(values).encode(), digest_size=16).hexdigest()


def count_tokens(text: str) -> int:
    """Estimate tokens: four ASCII characters to a token, and most of a token for any other character."""
    if text.isascii():
        return (len(text) + 3) // 4
    narrow = len(text.encode("ascii", "ignore"))
    return round(narrow / 4 + (len(text) - narrow) * 0.8)


def choices(wrong: str, known: Iterable[str]) -> str:
    """Return the half of an error about an unknown name that lists the known ones."""
    names = list(known)
    listed = ", ".join(names[:40]) + (", …" if len(names) > 40 else "")
    offer = f"Choose from: {listed}." if names else "There are none."
    return f"{suggestion(wrong, names)} {offer}".lstrip()


def suggestion(wrong: str, known: Iterable[str]) -> str:
    """Return a question that names the nearest known name, or an empty text if none is near."""
    close = difflib.get_close_matches(str(wrong)[:100], known, n=1)
    return f"Did you mean {close[0]!r}?" if close else ""


class Compact:
    """A dataclass that is stored without the fields that have their default. So its defaults may never change."""

    def _asdict(self) -> dict[str, Any]:
        """Return the other fields, which LangGraph's serializer stores as the arguments of the class."""
        kind: type = type(self)
        return {
            name: value
            for name, default in _defaults(kind)
            if type(value := getattr(self, name)) is not type(default) or value != default
        }


@functools.cache
def _defaults(cls: Any) -> list[tuple[str, Any]]:
    empty: dict[Any, Any] = {list: [], dict: {}}
    return [(field.name, empty.get(field.default_factory, field.default)) for field in dataclasses.fields(cls)]


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    else:
        yield value


MOST_LEVELS = 64
"""What lies deeper becomes JSON text. Checkpoints hold 255 levels, and Python's stack little more."""
MOST_ITEMS = 1_000_000
CIRCULAR = "[circular reference]"


StandIn = Callable[[Any], Any] | None


def plain(value: Any, stand_in: StandIn = None) -> Any:
    """Return any value as JSON-like data. Nothing is lost, or raises.

    `stand_in` is shown each object that is not such data yet, and returns that object or what is to take its place.
    """
    return _plain(value, (), stand_in)


def _plain(value: Any, outer: tuple[int, ...], stand_in: StandIn) -> Any:
    if type(value) is str and value.isascii():
        return value
    own = one_level(value, stand_in)
    if not isinstance(own, dict | list):
        return own
    if id(value) in outer:
        return CIRCULAR
    if len(outer) >= MOST_LEVELS:
        return "".join(_json_pieces(value, own, set(outer)))
    outer = (*outer, id(value))
    if isinstance(own, dict):
        return {key: _plain(item, outer, stand_in) for key, item in own.items()}
    return [_plain(item, outer, stand_in) for item in own]


def one_level(value: Any, stand_in: StandIn = None) -> Any:
    """Return a plain scalar, a list, or a dict with text keys. The items are not converted yet."""
    kind = type(value)
    if value is None or kind in (bool, float, list):
        return value
    if kind is int:
        # Checkpoints hold 64-bit integers, and `str` refuses more than 4,300 digits.
        return value if -(2**63) <= value < 2**63 else f"{Decimal(value):f}"
    if isinstance(value, str):
        return str.__str__(value) if value.isascii() else value.encode(errors="backslashreplace").decode()
    if kind is dict:
        return (
            value
            if all(type(key) is str and key.isascii() for key in value)
            else with_text_keys(value.items(), stand_in)
        )
    if stand_in and (other := stand_in(value)) is not value:
        return one_level(other, stand_in if isinstance(other, dict) else None)
    try:
        simpler = _simpler(value, stand_in)
        return _text(value) if simpler is value else one_level(simpler)
    except Exception:
        return _text(value)


def _simpler(value: Any, stand_in: StandIn) -> Any:
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value).decode(errors="backslashreplace")
    if (table := from_table(value)) is not NotImplemented:
        return table
    if isinstance(value, Row):
        return with_text_keys(zip(*value, strict=True))
    if isinstance(value, BaseModel) or (dataclasses.is_dataclass(value) and not isinstance(value, type)):
        return _from_model(value, stand_in)
    if isinstance(value, Collection) and hasattr(value, "_asdict"):  # a named tuple, or SQLAlchemy's row
        return dict(value._asdict())
    if isinstance(value, Mapping):
        return with_text_keys(value.items())
    if isinstance(value, Collection) and hasattr(value, "keys"):  # a database's row, whose columns may share a name
        return with_text_keys(zip(value.keys(), value, strict=True))
    return _from_object(value)


def _from_model(value: Any, stand_in: StandIn) -> Any:
    """Convert a model or a dataclass: as pydantic serialises it where that works, and else field by field."""
    if hasattr(value, "__pydantic_serializer__"):
        with contextlib.suppress(Exception):
            return to_jsonable_python(value, fallback=lambda part: plain(part, stand_in), bytes_mode="base64")
    if isinstance(value, BaseModel):
        shown = {name: field for name, field in type(value).model_fields.items() if not field.exclude}
        return {field.serialization_alias or name: getattr(value, name) for name, field in shown.items()}
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


def _from_object(value: Any) -> Any:
    """Convert any other object: to its items, as pydantic would a date or an enum, or to its public attributes."""
    if isinstance(value, Iterator | range):
        items = list(islice(value, MOST_ITEMS + 1))
        return items if len(items) <= MOST_ITEMS else [*items[:-1], "… and more"]
    if isinstance(value, Collection) and not isinstance(value, type | enum.Enum | UserString):
        return list(value)
    with contextlib.suppress(PydanticSerializationError):
        return to_jsonable_python(value)
    if isinstance(getattr(value, "status_code", None), int) and isinstance(getattr(value, "text", None), str):
        return {"status_code": value.status_code, "text": value.text}  # the reply of an HTTP client
    kind: Any = type(value)
    if isinstance(value, SimpleNamespace) or (kind.__str__ is object.__str__ and kind.__repr__ is object.__repr__):
        names = [*getattr(value, "__dict__", ()), *getattr(kind, "__slots__", ())]
        return {name: getattr(value, name) for name in names if name[0] != "_" and hasattr(value, name)} or value
    return value


def with_text_keys(pairs: Iterable[tuple[Any, Any]], stand_in: StandIn = None) -> dict[str, Any]:
    """Make a dict with text keys. Of keys that read alike, such as `"1"` and `1`, all but the text get a number."""
    listed = list(pairs)
    taken = {key for key, _ in listed if type(key) is str}
    found: dict[str, Any] = {}
    for key, item in listed:
        name = own = text if isinstance(text := plain(key, stand_in), str) else json.dumps(text, ensure_ascii=False)
        count = 1
        while name in found or (name in taken and not (type(key) is str and name == key)):
            count += 1
            name = f"{own} ({count})"
        found[name] = item
    return found


def _text(value: Any) -> str:
    try:
        return str(one_level(str(value)))
    except Exception:
        return f"<{type(value).__name__}>"


def _json_pieces(value: Any, own: dict[str, Any] | list[Any], outer: set[int]) -> Iterator[str]:
    """Yield a value's JSON piece by piece. There is no recursion, so any depth will do."""
    open_ones = [(value, _pieces_of(own))]
    outer.add(id(value))
    while open_ones:
        piece = next(open_ones[-1][1], None)
        if piece is None:
            outer.discard(id(open_ones.pop()[0]))
        elif isinstance(piece, str):
            yield piece
        elif not isinstance(inner := one_level(piece[0]), dict | list):
            yield json.dumps(inner, ensure_ascii=False)
        elif id(piece[0]) in outer or len(open_ones) > MOST_ITEMS:
            yield json.dumps(CIRCULAR)
        else:
            outer.add(id(piece[0]))
            open_ones.append((piece[0], _pieces_of(inner)))


def _pieces_of(own: dict[str, Any] | list[Any]) -> Iterator[str | tuple[Any]]:
    """Yield punctuation as text, and each item in a tuple."""
    yield "{" if isinstance(own, dict) else "["
    for number, key in enumerate(own):
        yield ", " if number else ""
        if isinstance(own, dict):
            yield f"{json.dumps(key, ensure_ascii=False)}: "
        yield (own[key] if isinstance(own, dict) else key,)
    yield "}" if isinstance(own, dict) else "]"


def from_table(value: Any) -> Any:
    """Convert a table or an array, or return `NotImplemented`. Libraries are known by name, so none is imported."""
    for kind in type(value).__mro__:
        match kind.__module__.partition(".")[0], kind.__name__:
            case "pandas", "DataFrame":
                return _rows(value)
            case "pandas", "Series":
                return list(value) if counts_rows(value.index) else Row(list(value.index), tuple(value))
            case "pandas", "NaTType" | "NAType":
                return None
            case "pandas", "Timestamp":
                return value.isoformat() if value.nanosecond else value.to_pydatetime()
            case "pandas", "Index" | "ExtensionArray":
                return list(value)
            case "numpy", "ndarray" | "generic":
                return _from_array(value)
            case "polars", "DataFrame":
                return value.to_dicts()
            case "polars", "Series":
                return value.to_list()
            case "pyarrow", _ if hasattr(value, "to_pylist"):
                return value.to_pylist()
    return NotImplemented


def _rows(frame: Any) -> list[Any]:
    """Return a data frame's rows. The index comes first, unless it only counts the rows."""
    if not counts_rows(frame.index):
        frame = frame.reset_index(allow_duplicates=True)
    columns = list(frame.columns)
    return [Row(columns, row) for row in frame.itertuples(index=False, name=None)]


def counts_rows(index: Any) -> bool:
    """Return whether a pandas index only numbers the rows, from 0."""
    if index.name is not None or index.dtype.kind not in "iu" or not index.is_monotonic_increasing:
        return False
    return bool(index.empty or (index[0] == 0 and index[-1] == len(index) - 1 and index.is_unique))


class Row(NamedTuple):
    """A table's row. Unlike a dict, it can have a label twice."""

    labels: list[Any]
    cells: tuple[Any, ...]


def _from_array(array: Any) -> Any:
    """Convert a NumPy value. `tolist` alone would make bare numbers of times, and drop the names of fields."""
    if array.dtype.kind not in "mM" and not array.dtype.names:
        return array.tolist()
    if array.ndim:
        return list(array)
    if array.dtype.names:
        return {name: array[name] for name in array.dtype.names}
    return None if str(array) == "NaT" else str(array)


def wire_name(name: str) -> str:
    """Return a name for a tool that every provider accepts. It is the same in every run."""
    if re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        return name
    return f"{re.sub(r'[^A-Za-z0-9_-]+', '_', name).strip('_')[:50] or 'tool'}_{digest(name)[:8]}"
