"""A type that a model is asked for: its schema as providers take it, and how a reply is read as a value of it."""

import inspect
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from wayline.engine.model.chain import closed_object
from wayline.engine.model.prompts import CANNOT
from wayline.state.errors import AuthorError, ReplyError
from wayline.state.literals import find_object, read_value
from wayline.state.plan import explain
from wayline.state.values import as_text

_VALUE, _THOUGHT, _NO_VALUE = "value", "thought", CANNOT.removesuffix(":")
_FENCED = re.compile(r"```\w*\n(.*)```", re.S)


@dataclass(frozen=True)
class Typed:
    value: Any
    text: str
    """The value before it was validated: as JSON, or as it is if it is text."""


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

    def reply_schema(self, *, may_decline: bool, thinks: bool = False) -> dict[str, Any]:
        """Return the schema of a reply. Providers take only an object, so that is mostly `{"value": ...}`.

        A model that is held to a schema has to invent a value that it lacks, unless it `may_decline`.
        """
        if "properties" in self.schema and not may_decline:
            return self.schema
        value = dict(self.schema)
        definitions = {"$defs": value.pop("$defs")} if "$defs" in value else {}
        if may_decline:
            value = {"anyOf": [value, closed_object(**{_NO_VALUE: {"type": "string"}})]}
        thought = {_THOUGHT: {"type": "string"}} if thinks else {}
        return closed_object(**thought, **{_VALUE: value}) | definitions

    def read(self, reply: str) -> Typed:
        """Return the value in a model's reply, wrapped as it was asked for or bare. Raises `ReplyError`."""
        readings = list(_values_in(reply))
        is_wrapped = len(readings) > 1
        return self._first_fit(readings if is_wrapped else [*readings, reply])

    def check(self, answer: str) -> Typed:
        """Return the value of an answer that code has made, which is the whole of it. Raises `ReplyError`."""
        try:
            readings = [read_value(answer), answer]
        except ReplyError:
            readings = [answer]
        return self._first_fit(readings)

    def validated(self, value: Any) -> Any:
        """Return a value from the user's code as the type. Raises `ValidationError`."""
        return self._adapter.validate_python(value)

    def as_text(self, value: Any) -> str:
        return as_text(self._adapter.dump_python(value, mode="json", by_alias=True))

    def _first_fit(self, readings: list[Any]) -> Typed:
        problems = []
        for data in readings:
            if self._is_of_another_kind(data):
                problems.append(f"It has none of the fields {', '.join(self.schema['properties'])}.")
                continue
            try:
                return Typed(self._adapter.validate_json(json.dumps(data)), as_text(data) or '""')
            except ValidationError as error:
                problems.append(explain(error))
        raise ReplyError(f"The JSON does not fit the schema: {problems[0]}")

    def _is_of_another_kind(self, data: Any) -> bool:
        """Whether an object has only unknown keys. A class whose fields all have defaults would accept it."""
        fields = self.schema.get("properties")
        is_closed = bool(fields) and not self.schema.get("additionalProperties")
        return is_closed and isinstance(data, dict) and bool(data) and data.keys().isdisjoint(fields or ())


def declined(reply: str) -> str | None:
    """Return why a model gives no value, if its reply says so."""
    if reply.startswith(CANNOT):
        return reply.removeprefix(CANNOT).strip()
    data = next(_values_in(reply), None)
    return as_text(data[_NO_VALUE]) if isinstance(data, dict) and data.keys() == {_NO_VALUE} else None


def thought_in(reply: str) -> str:
    data = next(_json_in(reply), None)
    return as_text(data[_THOUGHT]) if isinstance(data, dict) and data.keys() == {_THOUGHT, _VALUE} else ""


def _values_in(reply: str) -> Iterator[Any]:
    for data in _json_in(reply):
        if isinstance(data, dict) and data.keys() - {_THOUGHT} == {_VALUE}:
            yield data[_VALUE]
        yield data


def _json_in(reply: str) -> Iterator[Any]:
    """Yield a reply's JSON, if it has any: the whole of it, what a code fence holds, or one object amid prose."""
    fenced = _FENCED.search(reply)
    for text, read in ((reply, read_value), (fenced[1] if fenced else "", read_value), (reply, find_object)):
        with suppress(ReplyError):
            yield read(text)
            return
