"""A type that a model is asked for: its schema as providers take it, and how a reply is read as a value of it."""

import inspect
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from langchain_core.language_models import LanguageModelLike
from pydantic import PydanticUserError, TypeAdapter, ValidationError

from wayline.engine.model.chain import closed_object, is_spelled_out
from wayline.engine.model.profile import profile_of
from wayline.engine.model.prompts import CANNOT
from wayline.state.errors import AuthorError, ReplyError
from wayline.state.literals import object_spans, read_value
from wayline.state.plan import explain
from wayline.state.values import as_text

_VALUE, _THOUGHT = "value", "thought"
_NO_VALUE = {"type": "string", "pattern": rf'^{CANNOT} [^"\\]*$'}
_FENCED = re.compile(r"```\w*\n(.*)```\Z", re.S)


@dataclass(frozen=True)
class Typed:
    value: Any
    data: Any
    """The JSON data that the value was validated from."""

    @property
    def text(self) -> str:
        return as_text(self.data) or '""'


class Output:
    """Any type that pydantic's `TypeAdapter` takes."""

    def __init__(self, wanted: Any) -> None:
        try:
            if inspect.isroutine(wanted):
                raise TypeError("It is a function.")  # pydantic would call it with the model's arguments
            self._adapter: TypeAdapter[Any] = TypeAdapter(wanted)
            self.schema = self._adapter.json_schema()
        except (PydanticUserError, TypeError, NameError) as error:
            raise AuthorError(
                f"output={wanted!r} is not a type that a model can write as JSON. Use one that pydantic's TypeAdapter "
                f"takes, such as a model, a dataclass, list[...] or bool. {str(error).partition(chr(10))[0]}"
            ) from None
        has_fields = "properties" in self.schema and not self.schema.get("additionalProperties")
        self._fields = _fields_in(self.schema) if has_fields or is_spelled_out(self.schema) else set()

    def reply_schema(self, *, may_decline: bool, thinks: bool = False) -> dict[str, Any]:
        """Return the schema of a reply. Providers take only an object, so that is mostly `{"value": ...}`.

        A model that is held to a schema has to invent a value that it lacks, unless it `may_decline`.
        """
        if "properties" in self.schema and not (may_decline or thinks):
            return self.schema
        value = dict(self.schema)
        definitions = {"$defs": value.pop("$defs")} if "$defs" in value else {}
        if may_decline:
            value = {"anyOf": [value, _NO_VALUE]}
        thought = {_THOUGHT: {"type": "string"}} if thinks else {}
        return closed_object(**thought, **{_VALUE: value}) | definitions

    def read(self, reply: str) -> Typed:
        """Return the value in a model's reply, wrapped as it was asked for or bare. Raises `ReplyError`."""
        readings = list(_values_in(reply))
        is_wrapped = len(readings) > 1
        return self._first_fit(readings if is_wrapped else [*readings, reply])

    def check(self, data: Any) -> Typed:
        """Return the value of data that code has made. Text that does not fit may hold JSON. Raises `ReplyError`."""
        readings = [data]
        with suppress(ValueError, TypeError):
            readings.append(json.loads(data))
        return self._first_fit(readings)

    def validated(self, value: Any) -> Any:
        """Return a value from the user's code as the type. Raises `ValidationError`."""
        return self._adapter.validate_python(value)

    def as_text(self, value: Any) -> str:
        return as_text(self._adapter.dump_python(value, mode="json", by_alias=True))

    def _first_fit(self, readings: list[Any]) -> Typed:
        problems = []
        for data in readings:
            if self._fields and (strange := _strange_object(data, self._fields)):
                problems.append(f"It has no use for {', '.join(strange)}.")
                continue
            try:
                return Typed(self._adapter.validate_json(json.dumps(data)), data)
            except ValidationError as error:
                problems.append(explain(error))
        raise ReplyError(f"The JSON does not fit the schema: {problems[0]}")


def _fields_in(schema: object) -> set[str]:
    """Return the names of the fields in a schema, at any depth."""
    if not isinstance(schema, dict | list):
        return set()
    own = schema.get("properties", ()) if isinstance(schema, dict) else ()
    return {*own}.union(*map(_fields_in, schema.values() if isinstance(schema, dict) else schema))


def _strange_object(data: Any, fields: set[str]) -> dict[str, Any] | None:
    """Return an object in the data that has none of the fields. A class whose fields have defaults would accept it."""
    if isinstance(data, dict):
        return data if data and fields.isdisjoint(data) else None
    return next(filter(None, (_strange_object(item, fields) for item in data)), None) if type(data) is list else None


def may_decline(model: LanguageModelLike) -> bool:
    """Whether a model is offered a way to give no value. A weak one takes it even when it knows the value."""
    return not profile_of(model).is_weak


def declined(reply: str) -> str | None:
    """Return why a model gives no value, if its reply says so."""
    said = next(_values_in(reply), reply)
    return said.removeprefix(CANNOT).strip() if isinstance(said, str) and said.startswith(CANNOT) else None


def thought_in(reply: str) -> str:
    data = next(_json_in(reply), None)
    return as_text(data[_THOUGHT]) if isinstance(data, dict) and data.keys() == {_THOUGHT, _VALUE} else ""


def _values_in(reply: str) -> Iterator[Any]:
    for data in _json_in(reply):
        if isinstance(data, dict) and data.keys() - {_THOUGHT} == {_VALUE}:
            yield data[_VALUE]
        yield data


def _json_in(reply: str) -> Iterator[Any]:
    """Yield a reply's JSON: the whole of it, or the code fence or the object that it ends with.

    What prose goes on after may be only an example.
    """
    fenced = _FENCED.search(reply)
    objects = [reply[start:] for start, end in object_spans(reply) if end == len(reply)]
    for text in (reply, *([fenced[1]] if fenced else objects)):
        with suppress(ReplyError):
            yield read_value(text)
            return
