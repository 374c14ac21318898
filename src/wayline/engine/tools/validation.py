"""Check arguments against a JSON schema with the library, in the schema's own dialect."""

from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from typing import Any

import regex
from jsonschema import (
    Draft4Validator,
    Draft7Validator,
    Draft201909Validator,
    Draft202012Validator,
    SchemaError,
    ValidationError,
    validators,
)
from jsonschema.exceptions import best_match
from referencing import Registry

_DIALECTS: tuple[Any, ...] = (Draft202012Validator, Draft201909Validator, Draft7Validator, Draft4Validator)
_SECONDS_TO_MATCH = 0.2


class Validator:
    def __init__(self, schema: dict[str, Any]) -> None:
        dialect = _dialect(schema)
        ours = {"pattern": _pattern, "multipleOf": _multiple_of, "type": _or_nullable(dialect.VALIDATORS["type"])}
        unnamed = {key: value for key, value in schema.items() if key != "$schema"}  # or "#" would lose our keywords
        extended = validators.extend(dialect, ours)  # type: ignore[no-untyped-call]
        self._validator = extended(unnamed, registry=Registry())  # which fetches nothing

    def errors(self, args: dict[str, Any]) -> list[tuple[list[Any], str]]:
        """The place and message of each. What the library cannot check is left to the tool."""
        found: list[tuple[list[Any], str]] = []
        with suppress(Exception):
            for error in self._validator.iter_errors(args):
                found.append((list(error.path), _message(error)))
        return found


def _dialect(schema: dict[str, Any]) -> Any:
    """The one that it names, or else the newest in which it is valid."""
    named: Any = validators.validator_for(schema, default=Draft202012Validator) if "$schema" in schema else _DIALECTS[0]
    for dialect in (named, *_DIALECTS):
        try:
            dialect.check_schema(schema, format_checker=None)
        except SchemaError:
            continue
        return dialect
    return named


def _message(error: ValidationError) -> str:
    if not error.context or error.path:
        return error.message
    return f"no alternative fits: {best_match(error.context).message}"


def _pattern(validator: Any, pattern: str, value: Any, schema: Any) -> Iterator[ValidationError]:
    """Patterns are JavaScript's, where `\\p{L}` is any letter but `\\w` is ASCII, so either reading will do."""
    try:
        if isinstance(value, str) and not any(
            regex.search(pattern, value, flags, timeout=_SECONDS_TO_MATCH) for flags in (regex.UNICODE, regex.ASCII)
        ):
            yield ValidationError(f"{value!r} does not match {pattern!r}")
    except (regex.error, TimeoutError):
        return


def _multiple_of(validator: Any, step: Any, value: Any, schema: Any) -> Iterator[ValidationError]:
    """In decimals, as they were written: to floats, 19.99 is no multiple of 0.01."""
    if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
        yield ValidationError(f"{value!r} is not a multiple of {step}")


def _or_nullable(check: Any) -> Any:
    """OpenAPI's way to allow null."""

    def checked(validator: Any, kinds: Any, value: Any, schema: dict[str, Any]) -> Iterator[ValidationError]:
        if not (value is None and schema.get("nullable") is True):
            yield from check(validator, kinds, value, schema)

    return checked
