"""Give a tool a program's arguments as the values that they were, wherever its parameters take those."""

import enum
from collections import Counter, defaultdict, deque, namedtuple
from collections.abc import Mapping
from functools import partial
from types import SimpleNamespace
from typing import Any

from pydantic import BaseModel

from wayline.engine.run import instances
from wayline.engine.tools.tool import Tool
from wayline.state.media import Attachments
from wayline.state.typed import (
    AS_TEXT,
    FACTORIES,
    Marked,
    Note,
    as_data,
    classes_in,
    in_zone,
    lineage,
    restored,
    seen_classes,
)

_CONTAINERS: dict[str, Any] = {each.__name__: each for each in (tuple, set, frozenset, deque, Counter)} | AS_TEXT


def with_types(
    tool: Tool, given: dict[str, Any], typed: Mapping[str, tuple[Any, Note]], files: Attachments
) -> dict[str, Any]:
    """Return the arguments with the value of each `typed` one, which is given as its data and its note.

    A parameter that refuses the value gets it with dicts for objects, and else as it is `given`. So a `str` takes a
    date as its text.
    """
    for make in (partial(as_value, classes=tool.classes), _without_objects):
        values = {name: restored(data, note, files, make) for name, (data, note) in typed.items()}
        unfit = tool.arguments.unfit(given | values) if values else set()
        given = given | {name: value for name, value in values.items() if name not in unfit}
        typed = {name: typed[name] for name in typed if name in unfit}
    return given


def incomplete_object(tool: Tool, notes: Mapping[str, Note]) -> str:
    """Say why an object cannot be given to a tool that takes its class, if fields of it were lost on the way."""
    for parameter, note in notes.items():
        for name, lost in classes_in(note):
            if lost and any(each in tool.classes for each in lineage(seen_classes.get(name, object)) or [name]):
                return (
                    f"{tool.name} was not called: {parameter} holds a {name.rpartition('.')[2]} whose JSON leaves out "
                    f"or alters {', '.join(lost)}, and a program has only that. Give a dict, or an id, in its place."
                )
    return ""


def host_value(data: Any, note: Note, classes: Mapping[str, type] | None = None) -> Any:
    """Return the value that data and its note stand for. A file stays its name."""
    return restored(data, note, {}, partial(as_value, classes=classes or {}))


def _without_objects(marked: Marked) -> Any:
    return as_data(marked) if marked.kind in ("object", "member") else as_value(marked, {})


def as_value(marked: Marked, classes: Mapping[str, type]) -> Any:
    """Make what is marked. Only `classes` and those that tools have returned are used, so no name imports anything."""
    kind, about, value = marked
    if kind in ("zoned", "named"):
        return in_zone(marked)
    if kind == "defaultdict":
        return defaultdict(FACTORIES.get(about), value)
    if kind in _CONTAINERS:
        return _CONTAINERS[kind](value)
    name = about[0] if kind == "member" else about[0][0]
    cls: Any = classes.get(name) or seen_classes.get(name) or _like(name.rpartition(".")[2], marked)
    if kind == "member":
        return cls(value)
    fields = dict(zip(about[2], value, strict=True))
    if issubclass(cls, BaseModel):
        cls.model_validate(fields := _without_computed(cls, fields), by_name=True)  # a program may have changed it
        model = instances.model_from_dump(cls, fields)
        model.model_fields_set.difference_update(about[4])
        return model
    return cls(**fields) if issubclass(cls, tuple | SimpleNamespace) else instances.dataclass_from_dump(cls, fields)


def _without_computed(cls: type[BaseModel], fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name not in cls.model_computed_fields}


def _like(name: str, marked: Marked) -> Any:
    """Return a class that stands in for a program's own: with its name and its data, and none of its code."""
    if marked.kind == "member":
        mixed_in = None if marked.about[1] == "plain" else type(marked.value)
        base: Any = enum.ReprEnum if marked.about[1] == "bare" else enum.Enum
        return base(name, {marked.about[2]: marked.value}, type=mixed_in)
    if marked.about[1] == "tuple":
        return namedtuple(name, marked.about[2])
    return type(name, (SimpleNamespace,), {"__hash__": object.__hash__})
