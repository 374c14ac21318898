"""The type that `llm()` or `ask_user()` is given: its schema, and how a reply is read as a value of it."""

import functools
import json
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any

from wayline.engine.model.chain import closed_object
from wayline.engine.model.output import Output
from wayline.engine.tools.value_types import UNKNOWN, ValueType, map_parts, of_hint
from wayline.state.errors import AuthorError, ReplyError
from wayline.state.literals import find_object, read_value
from wayline.state.typed import Note, data_and_note, note_at
from wayline.state.values import as_text, clip

TEXT = {"type": "string"}
_WORDS = {"yes": True, "true": True, "no": False, "false": False}


class ReplyType(dict[str, Any]):
    """A JSON schema, by which the journal also finds a call."""

    _output: Output | None = None
    _type = UNKNOWN
    _choices_note: Note = None

    @staticmethod
    def of(wanted: Any) -> "ReplyType":
        """Return that of any type that `output=` takes. Raises `ValueError`."""
        try:
            output = Output(wanted)
        except AuthorError:
            raise ValueError(f"A model cannot write {wanted!r} as JSON") from None
        made = ReplyType(_shortened(output.schema))
        made._output, made._type = output, of_hint(wanted, is_given=True)
        return made

    @staticmethod
    def of_choices(choices: list[Any], note: Note) -> "ReplyType":
        if not choices:
            raise TypeError("the list of choices is empty")
        made = ReplyType(enum=choices)
        made._choices_note = note
        return made

    @functools.cached_property
    def wrapped(self) -> dict[str, Any]:
        """The schema of the whole reply. Providers take only an object."""
        value = dict(self)
        definitions = {"$defs": value.pop("$defs")} if "$defs" in value else {}
        return closed_object(value=value) | definitions

    def read(self, reply: str) -> tuple[Any, Note]:
        """Return the value in a reply, as data and its note: from `{"value": ...}` as was asked for, or else bare."""
        problem = ""
        for data in _readings(reply, self._type):
            try:
                return self.checked(data)
            except ReplyError as error:
                problem = problem or (f" {error}" if self._output else "")
        wanted = f'Reply with {{"value": ...}}, where the value fits {as_text(self)}.'
        raise ReplyError(f"{clip(reply, 100)!r} does not fit.{problem} {wanted}")

    def checked(self, data: Any) -> tuple[Any, Note]:
        """Return JSON data as a value of the type, in the form of data and its note. Raises `ReplyError`."""
        if self._output is not None:
            return data_and_note(self._output.check(data).value)
        for place, each in enumerate(self["enum"]):
            if each == data and _is_flag(each) == _is_flag(data):
                return each, note_at(self._choices_note, place)
        raise ReplyError(f"It is not one of {as_text(self['enum'])}.")


def _is_flag(value: object) -> bool:
    return isinstance(value, bool)


def _shortened(schema: Any) -> Any:
    """Leave out what says nothing. A paused run of an earlier release knows its call by the schema in this form."""
    if isinstance(schema, list):
        return list(map(_shortened, schema))
    if not isinstance(schema, dict):
        return schema
    own = {
        key: _shortened(part) if key in ("items", "anyOf", "additionalProperties") else part
        for key, part in schema.items()
    }
    if "const" in own or "enum" in own:
        return {"enum": own.get("enum", [own.get("const")])}
    return {
        key: part for key, part in own.items() if (key, part) not in (("items", {}), ("additionalProperties", True))
    }


def _readings(text: str, wanted: ValueType) -> Iterator[Any]:
    with suppress(ValueError, RecursionError, ReplyError):  # a float would lose digits of a `Decimal`
        exact = map_parts(_unwrapped(json.loads(text, parse_float=Decimal)), wanted, _with_all_digits)
        yield read_value(json.dumps(exact, default=float))
    with suppress(ReplyError):
        yield _unwrapped(read_value(text))
    with suppress(ReplyError):
        yield _unwrapped(find_object(text))
        return
    if (word := text.strip(" .").lower()) in _WORDS:
        yield _WORDS[word]
    yield text


def _with_all_digits(data: Any, own: ValueType) -> Any:
    return str(data) if own.kind is Decimal else data


def _unwrapped(data: Any) -> Any:
    return data["value"] if isinstance(data, dict) and data.keys() == {"value"} else data
