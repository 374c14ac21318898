"""Read what a person types: an answer as its question's type, and an event's payload."""

import json
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from wayline.reading import json_at, read_json
from wayline.state.errors import AuthorError
from wayline.state.values import as_text, clip
from wayline.view.forms import Form
from wayline.view.waits import Pause, moment

SHORT_ID = 8
"""How many characters of a question's id are shown, and are enough to name it."""
_WORDS = {"y": True, "yes": True, "true": True, "n": False, "no": False, "false": False}


def read_answer(text: str, schema: dict[str, Any]) -> Any:
    """Return the first reading of a typed answer that fits its question's schema. Raises `AuthorError` if none does."""
    import jsonschema  # slow to import

    form, validator, why = Form.of(schema), jsonschema.Draft202012Validator(schema), ""
    for reading in _readings(text.strip(), form):
        if not (error := jsonschema.exceptions.best_match(validator.iter_errors(reading))):
            return reading
        if not why and (isinstance(reading, dict | list) or error.validator not in ("type", "enum", "anyOf")):
            why = f": {clip(error.message, 300)}"
    raise AuthorError(f"{clip(text, 100)!r} does not fit{why}. Answer with {hint(form)}.")


def hint(form: Form) -> str:
    """Say what to type."""
    said = form.hint
    if form.kind == "choice":
        names = map(as_text, form.choices)
        said = "one of " + ", ".join(f"({n}) {name}" if _is_numbered(form) else name for n, name in enumerate(names, 1))
    return f"{said}, or nothing" if form.is_optional else said


def _is_numbered(form: Form) -> bool:
    """Whether a choice may be given by its place in the list, which needs that no choice begins like a number."""
    return not any(as_text(choice).lstrip("+-.")[:1].isdigit() for choice in form.choices)


def _readings(text: str, form: Form) -> Iterator[Any]:
    if not text:
        yield from (None, "")
        return
    yield from (choice for choice in form.choices if as_text(choice) == text)
    if len(alike := [choice for choice in form.choices if as_text(choice).casefold() == text.casefold()]) == 1:
        yield alike[0]
    if _is_numbered(form):
        yield from (choice for number, choice in enumerate(form.choices, 1) if str(number) == text)
    if form.kind == "text":
        yield text
    with suppress(AuthorError):
        if not isinstance(data := parse_json(text), float) or repr(data) == text:  # text keeps a `Decimal`'s digits
            yield data
    yield text
    if text.lower() in _WORDS:
        yield _WORDS[text.lower()]
    with suppress(ValueError):
        yield int(text)
    with suppress(ValueError):
        yield from filter(math.isfinite, [float(text)])


def parse_json(text: str) -> Any:
    """Return the one JSON value that a text is. Raises `AuthorError`."""
    value, end = json_at(text := text.strip(), 0)
    if end < len(text):
        raise AuthorError(f"more text follows the JSON: {clip(text[end:].strip(), 40)!r}.")
    return _finite(value)


def _finite(value: Any) -> Any:
    try:
        json.dumps(value, allow_nan=False)
    except ValueError:
        raise AuthorError("JSON has no NaN and no infinite number. Write null.") from None
    return value


def read_payload(given: str | None) -> Any:
    """Return an event's payload, which is given as JSON or as `@` and a file's name."""
    if given is None:
        return None
    if given.startswith("@"):
        return _finite(read_json(given[1:]))
    try:
        return parse_json(given)
    except AuthorError as error:
        raise AuthorError(
            f"""The event was not sent. In its payload, {error} Write it as '{{"amount": 40}}', '"text"' or @FILE."""
        ) from None


def named(pauses: Sequence[Pause], id: str) -> Pause:
    """Return the question or approval whose id begins so."""
    asked = [each for each in pauses if each.needs_person]
    found = [each for each in asked if each.id.startswith(id)]
    if len(id) < SHORT_ID or len(found) != 1:
        ids = ", ".join(each.id for each in asked) or "none"
        raise AuthorError(f"The thread has no pending question {id!r}. It has: {ids}.")
    return found[0]


def answer_to(question: Pause, text: str, now: float | None = None) -> Any:
    """Return the answer that a command gives to a question. Raises `AuthorError`."""
    if question.is_approval:
        raise AuthorError(f"{question.id[:SHORT_ID]} is an approval, which takes a decision and no answer.")
    if now is not None and question.until is not None and question.until < now:
        raise AuthorError(f"The question expired at {moment(question.until)}, so the answer was not taken.")
    return read_answer(text, question.schema) if question.type == "question" else text
