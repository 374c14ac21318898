"""The types of a value, as a note beside its plain data. Models and people see the data, and programs get the value.

A note is itself plain data, and is part of the stored format. One note serves all the items of a list that are alike.

| Note | The data stands for |
|---|---|
| None | Itself |
| A key of `_PARSERS` | A text that is read as that type |
| `["list", note]`, `["list", None, [note, ...]]` | A list, with one note for all its items or one for each |
| `["dict", note, {key: note}, keys]` | A dict, with one note for all its values or one by key. See `_key_note` |
| `["member", about, note, [[name, data], ...]]` | A member of an enum |
| `[kind, about, note]` | Any other `Marked` value |

Data that does not fit its note stays as it is, so a note still serves after an edit or a redaction.
"""

import base64
import contextlib
import dataclasses
import functools
import json
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum, ReprEnum
from fractions import Fraction
from typing import Any, NamedTuple
from uuid import UUID
from weakref import WeakValueDictionary
from zoneinfo import ZoneInfo

from pydantic import BaseModel, RootModel, TypeAdapter

from wayline.state.classes import full_name, loaded_by_name
from wayline.state.lost_fields import lost_fields
from wayline.state.media import NAME, Attachments
from wayline.state.tables import is_frame
from wayline.state.values import StandIn, one_level, plain

Note = Any


class Marked(NamedTuple):
    """A value that neither JSON nor the sandbox takes as it is, in parts that the sandbox does take.

    | `kind` | `about` | `value` |
    |---|---|---|
    | `tuple`, `set`, `frozenset`, `deque` | None | The items |
    | `Counter`, `defaultdict` | The name of the factory, if any | A dict |
    | A key of `AS_TEXT` | None | Its text |
    | `zoned` | The zone's key | The datetime, with a fixed offset |
    | `named` | The zone's name, such as `EST` | The datetime |
    | `member` | The enum's full name, its style, and the member's name | The member's value |
    | `object` | Its `lineage`, its style, its fields' names, their keys, and those that are unset | The fields |

    An object's `about` ends with a sixth part if its JSON leaves out or alters any fields: their names.
    """

    kind: str
    about: Any
    value: Any


@functools.cache
def _durations() -> TypeAdapter[timedelta]:
    return TypeAdapter(timedelta)


_PARSERS: dict[str, Callable[[str], Any]] = {
    "Decimal": Decimal,
    "date": date.fromisoformat,
    "datetime": datetime.fromisoformat,
    "time": time.fromisoformat,
    "timedelta": lambda text: _durations().validate_python(text),
    "int": lambda text: int(Decimal(text)),  # `int` refuses more than 4,300 digits
    "bytes": str.encode,
    "base64": base64.urlsafe_b64decode,
}
_SCALARS = (Decimal, datetime, date, time, timedelta)
_PLAIN = {str, int, float, bool, type(None)}
_SEQUENCES = (tuple, set, frozenset, deque)
AS_TEXT = {each.__name__: each for each in (UUID, Fraction, ZoneInfo)}
FACTORIES = {each.__name__: each for each in (list, dict, set, int, float, str, Decimal, timedelta, Counter)}
seen_classes: WeakValueDictionary[str, type] = WeakValueDictionary()
"""By full name, the classes of the objects and members that this process has noted."""


# From a value to its note


class _Unlike(Exception):
    """No one note serves all the values."""


def note_of(value: Any, data: Any) -> Note:
    """Return the note by which `restored` gives the value back from its plain data."""
    return _common_note([value], [data])


def data_and_note(value: Any, stand_in: StandIn = None) -> tuple[Any, Note]:
    data = plain(value, stand_in)
    return data, note_of(value, data)


def _common_note(values: Sequence[Any], data: Sequence[Any]) -> Note:
    """Return one note for several values, which is much quicker than making one for each. Raises `_Unlike`."""
    if None in data:
        values = [value for value, each in zip(values, data, strict=True) if each is not None]
        data = [each for each in data if each is not None]
    kinds = set(map(type, values))
    if kinds <= _PLAIN:
        is_written_out = int in kinds and (int, str) in zip(map(type, values), map(type, data), strict=True)
        return _the_same({"int", *(kinds - {int})}) if is_written_out else None
    kind = _the_same(kinds)
    if kind is list:
        return _list_note(values, data)
    if kind is dict:
        return _dict_note(values, data)
    try:
        return _note_of_objects(kind, values, data)
    except _Unlike:
        raise
    except Exception:  # a class's own code raised. The call has been made, and its data has to do
        return None


def _note_of_objects(kind: type, values: Sequence[Any], data: Sequence[Any]) -> Note:
    if issubclass(kind, bytes | bytearray):
        return _the_same(set(map(_bytes_note, values, data)))
    parts = list(map(_in_parts, values, data))
    if _the_same({type(part) is Marked for part in parts}):
        return _marked_note(parts, data)
    if scalar := next((each.__name__ for each in _SCALARS if issubclass(kind, each)), None):
        return scalar if _the_same(set(map(functools.partial(_reads_as, scalar), data, values))) else None
    return _common_note(parts, data)


def _the_same(found: set[Any]) -> Any:
    if len(found) > 1:
        raise _Unlike
    return found.pop()


def _reads_as(name: str, data: Any, value: Any) -> bool:
    """Whether the data gives the value back, or an amount as a model's own serializer has rounded it."""
    with contextlib.suppress(ValueError, TypeError, ArithmeticError):
        return isinstance(data, str) and bool((read := _PARSERS[name](data)) == value or isinstance(read, Decimal))
    return False


def _bytes_note(value: bytes, data: Any) -> Note:
    if _reads_as("bytes", data, value) or NAME.fullmatch(str(data)):
        return "bytes"
    return "base64" if _reads_as("base64", data, value) else None


def _list_note(lists: Sequence[Any], data: Sequence[Any]) -> Note:
    if not _the_same({type(each) is list and len(each) == len(own) for own, each in zip(lists, data, strict=True)}):
        return None
    items, plain_items = [item for own in lists for item in own], [item for each in data for item in each]
    try:
        return (note := _common_note(items, plain_items)) and ["list", note]
    except _Unlike:
        _the_same(set(map(len, lists)))
    size = len(lists[0])
    notes = [_common_note(items[place::size], plain_items[place::size]) for place in range(size)]
    return ["list", None, notes] if any(notes) else None


def _dict_note(dicts: Sequence[Any], data: Sequence[Any]) -> Note:
    if not _the_same({type(each) is dict and len(each) == len(own) for own, each in zip(dicts, data, strict=True)}):
        return None
    texts, plain_items = [text for each in data for text in each], [item for each in data for item in each.values()]
    keys, items = _key_note([key for own in dicts for key in own], texts), [v for own in dicts for v in own.values()]
    with contextlib.suppress(_Unlike):
        note = _common_note(items, plain_items)
        return ["dict", note, {}, keys] if note or keys else None
    places = defaultdict(list)
    for place, text in enumerate(texts):
        places[text].append(place)
    by_key = {text: _common_note([items[n] for n in at], [plain_items[n] for n in at]) for text, at in places.items()}
    by_key = {text: note for text, note in by_key.items() if note}
    return ["dict", None, by_key, keys] if by_key or keys else None


def _key_note(keys: list[Any], texts: list[str]) -> Note:
    """Return `["text", note]` or `["json", note]` for keys that are alike, and else `{text: [data, note]}`."""
    if set(map(type, keys)) <= {str}:
        return None
    data = [plain(key, _in_a_key) for key in keys]
    with contextlib.suppress(_Unlike, ValueError):
        if data == texts:
            return ["text", _common_note(keys, data)]
        if data == list(map(json.loads, texts)):
            return ["json", _common_note(keys, data)]
    by_text: dict[str, Any] = {}
    for key, each, text in zip(keys, data, texts, strict=True):
        if by_text.setdefault(text, entry := [each, note_of(key, each)]) != entry:
            raise _Unlike
    return by_text


def _in_a_key(value: Any) -> Any:
    return base64.urlsafe_b64encode(value).decode() if isinstance(value, bytes) else as_data(value)


def _marked_note(parts: Sequence[Marked], data: Sequence[Any]) -> Note:
    kind, values = _the_same({part.kind for part in parts}), [part.value for part in parts]
    if kind == "member":
        names = {part.about[2]: each for part, each in zip(parts, data, strict=True)}
        about = _the_same({part.about[:2] for part in parts})
        return [kind, list(about), _common_note(values, data), [list(pair) for pair in names.items()]]
    about = _the_same({part.about for part in parts})
    if kind == "object":
        if not _the_same({isinstance(each, dict | list) and len(each) == len(about[3]) for each in data}):
            return None
        values = [dict(zip(about[3], fields, strict=True)) for fields in values]
        data = [each if isinstance(each, dict) else dict(zip(about[3], each, strict=True)) for each in data]
        about = [part if isinstance(part, str) else list(part) for part in about]
    elif isinstance(values[0], tuple):
        values = list(map(list, values))
    return [kind, about, _common_note(values, data)]


def _in_parts(value: Any, data: Any) -> Any:
    """Return a value as `Marked`, or else one level nearer to its data. None says that it is only that data."""
    kind: Any = type(value)
    if kind is Marked:
        return value
    if isinstance(value, datetime):
        return zoned(value)
    if isinstance(value, _SCALARS):
        return value
    if name := next((name for name, own in AS_TEXT.items() if isinstance(value, own)), None):
        return Marked(name, None, str(value))
    if isinstance(value, Enum):
        seen_classes[full_name(kind)] = kind
        return Marked("member", (full_name(kind), enum_style(kind), str(value.name)), value.value)
    if isinstance(value, RootModel):
        return value.root
    if (style := object_style(kind)) and isinstance(data, dict | list):
        seen_classes[full_name(kind)] = kind
        keys = tuple(data if isinstance(data, dict) else getattr(kind, "_fields", ()))
        names = tuple(_fields_by_key(kind).get(key, key) for key in keys)
        about = (lineage(kind), style, names, keys, (), *filter(None, [lost_fields(value, data)]))
        return Marked("object", about, tuple(getattr(value, name, None) for name in names))
    if kind in _SEQUENCES:
        return Marked(kind.__name__, None, tuple(value))
    if kind is Counter or (kind is defaultdict and value.default_factory in FACTORIES.values()):
        return Marked(kind.__name__, value.default_factory.__name__ if kind is defaultdict else None, dict(value))
    if isinstance(value, Mapping):
        return dict(value)
    return None if is_frame(value) or isinstance(value, Iterator) else one_level(value)


def zoned(moment: datetime) -> Marked | datetime:
    """Return a datetime as `Marked` if its zone is more than an offset."""
    if (offset := moment.utcoffset()) is None:
        return moment
    name, fixed = moment.tzname() or "", moment.replace(tzinfo=timezone(offset))
    if isinstance(moment.tzinfo, ZoneInfo) and moment.tzinfo.key:
        return Marked("zoned", moment.tzinfo.key, fixed)
    return Marked("named", name, fixed) if name.isalpha() and name != "UTC" else moment


def in_zone(marked: Marked) -> datetime:
    """Return the datetime that `zoned` has marked. Its offset says which of a repeated hour is meant."""
    moment: datetime = marked.value
    if marked.kind == "named":
        return moment.replace(tzinfo=timezone(moment.utcoffset() or timedelta(), marked.about))
    zone = ZoneInfo(marked.about)
    readings = (moment.replace(tzinfo=zone, fold=fold) for fold in (0, 1))
    return next((each for each in readings if each.utcoffset() == moment.utcoffset()), moment.astimezone(zone))


def enum_style(kind: type) -> str:
    """Return `plain`, `mixed` if members are also texts or numbers, or `bare` if they are printed as those too."""
    return "bare" if issubclass(kind, ReprEnum) else "mixed" if issubclass(kind, str | int | float) else "plain"


def object_style(kind: type) -> str | None:
    if issubclass(kind, BaseModel):
        return "model"
    if issubclass(kind, tuple):
        return "tuple" if hasattr(kind, "_field_defaults") else None
    return "dataclass" if dataclasses.is_dataclass(kind) else None


@functools.lru_cache(maxsize=1000)
def lineage(kind: type) -> tuple[str, ...]:
    return tuple(full_name(each) for each in kind.__mro__ if object_style(each) and each is not BaseModel)


@functools.lru_cache(maxsize=1000)
def _fields_by_key(kind: type) -> dict[str, str]:
    fields = getattr(kind, "__pydantic_fields__", {}).items()
    computed = getattr(kind, "__pydantic_computed_fields__", {}).items()
    return {field.serialization_alias: name for name, field in fields} | {field.alias: name for name, field in computed}


def as_data(value: Any) -> Any:
    """Return what a `Marked` value's plain data is made from. This is a `stand_in` for `plain`."""
    if type(value) is not Marked:
        return value
    if value.kind == "object" and value.about[1] != "tuple":
        return dict(zip(value.about[3], value.value, strict=True))
    return list(value.value) if type(value.value) is tuple else as_data(value.value)


# From data and its note to the value


def restored(data: Any, note: Note, files: Attachments, finish: Callable[[Marked], Any]) -> Any:
    """Return the value that data stands for. `files` has the bytes that it names, and `finish` makes what is marked."""

    def value_of(data: Any, note: Note) -> Any:
        if note is None or data is None:
            return data
        if isinstance(note, str):
            return _parsed(data, note, files)
        if note[0] == "list" and isinstance(data, list):
            return [value_of(item, note_at(note, place)) for place, item in enumerate(data)]
        if note[0] == "dict" and isinstance(data, dict):
            return {key_of(text, note[3]): value_of(item, note_at(note, text)) for text, item in data.items()}
        if note[0] in ("list", "dict"):
            return data
        if note[0] == "object" and isinstance(data, list):
            data = dict(zip(note[1][3], data, strict=False))
        inner = value_of(data, note[2])
        with contextlib.suppress(ValueError, TypeError, LookupError):  # such as a text that is no UUID any more
            return finish(marked) if (marked := _marked(inner, data, note)) else inner
        return inner

    def key_of(text: str, keys: Note) -> Any:
        if isinstance(keys, dict):
            return value_of(*keys[text]) if text in keys else text
        with contextlib.suppress(ValueError):
            return text if keys is None else value_of(text if keys[0] == "text" else json.loads(text), keys[1])
        return text

    return value_of(data, note)


def _parsed(data: Any, name: str, files: Attachments) -> Any:
    if not isinstance(data, str):
        return data
    if name == "bytes" and data in files:
        return base64.b64decode(files[data]["base64"])
    try:
        return _PARSERS[name](data)
    except (ValueError, ArithmeticError):
        return data


def _marked(inner: Any, data: Any, note: Note) -> Marked | None:
    kind, about = note[:2]
    if kind == "member":
        name = next((name for name, own in note[3] if own == data), None)
        return None if name is None else Marked(kind, (*about, name), inner)
    if kind == "object":
        names = dict(zip(about[3], about[2], strict=True))
        fields = tuple(names.get(key, key) for key in inner)
        own = (tuple(about[0]), about[1], fields, tuple(inner), *map(tuple, about[4:]))
        return Marked(kind, own, tuple(inner.values())) if isinstance(inner, dict) else None
    if kind in ("zoned", "named"):
        return Marked(kind, about, inner) if isinstance(inner, datetime) and inner.tzinfo else None
    if kind in AS_TEXT:
        return Marked(kind, about, str(AS_TEXT[kind](str(inner))))
    if kind in ("Counter", "defaultdict"):
        return Marked(kind, about, inner) if isinstance(inner, dict) else None
    if not isinstance(inner, list):
        return None
    is_merged = kind in ("set", "frozenset") and len(set(map(repr, inner))) < len(inner)  # as by a redaction
    return None if is_merged else Marked(kind, about, tuple(inner))


def classes_in(note: Note) -> Iterator[tuple[str, Sequence[str]]]:
    """Yield the full name of each class in a note, with the fields that the data has lost."""
    match note:
        case ["member", [str(name), _], *_]:
            yield name, ()
        case ["object", [[str(name), *_], *about], _]:
            yield name, about[4] if about[4:] else ()
    for part in note.values() if isinstance(note, dict) else note if isinstance(note, list) else ():
        yield from classes_in(part)


def recall_classes(note: Note) -> None:
    """Add the loaded classes that a stored note names to `seen_classes`. Another process may have written it."""
    for name, _ in classes_in(note):
        kind = seen_classes.get(name) or loaded_by_name(name)
        if isinstance(kind, type) and (issubclass(kind, Enum) or object_style(kind)):
            seen_classes[name] = kind


def note_for_changed(data: Any, note: Note) -> Note:
    """Return what still holds of a note after its data was changed. It then names no key that a redaction removed."""
    return note and note_of(restored(data, note, {}, lambda marked: marked), data)


def note_at(note: Note, key: str | int) -> Note:
    """Return the note of a list's item or a dict's value."""
    match note:
        case ["list", None, list(notes)] if isinstance(key, int):
            return notes[key] if key < len(notes) else None
        case ["list", common]:
            return common
        case ["dict", common, by_key, _]:
            return common or by_key.get(key)
        case ["object" | "Counter" | "defaultdict", _, inner]:
            return note_at(inner, key)
    return None


def note_of_parts(notes: list[Note] | dict[str, Note]) -> Note:
    """Return the note of a list or a dict, given those of its items."""
    if isinstance(notes, list):
        return ["list", None, notes] if any(notes) else None
    return ["dict", None, {key: note for key, note in notes.items() if note}, None] if any(notes.values()) else None
