"""Read JSON and Python literals out of a model's text, without running or completing anything."""

import ast
import json
import re
from typing import Any

from wayline.state.errors import ReplyError
from wayline.state.values import clip, plain

MAX_TEXT = 1_000_000
"""The most characters that any parser reads. Up to here, parse time is linear."""

_MAX_DEPTH = 64
_WORDS = {"true": True, "false": False, "null": None}
_UNREADABLE = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError, OverflowError)
_MARKS = re.compile(r"""\\.|["'(){}\[\]]""", re.S)
_OBJECT = re.compile(r"""\{\s*["'}]""")


def check_size(text: str) -> None:
    if len(text) > MAX_TEXT:
        raise ReplyError(f"The text is over {MAX_TEXT:,} characters. Write a shorter one.")


def closing(text: str, start: int) -> int | None:
    """Return the index just past the bracket that closes the one at `start`, or None if the text ends first."""
    depth, quote = 0, ""
    for mark in _MARKS.finditer(text, start):
        char = mark.group()
        if quote:
            quote = "" if char == quote else quote
        elif char in "\"'":
            quote = char
        elif char in "({[":
            depth += 1
        elif char in ")}]":
            depth -= 1
            if depth == 0:
                return mark.end()
    return None


def read_value(text: str) -> Any:
    """Read one whole JSON or Python literal."""
    check_size(text)
    try:
        try:
            value = json.loads(text, strict=False)
        except ValueError:
            value = _literal(ast.parse(text.strip(), mode="eval").body)
        return _shallow(value)
    except _UNREADABLE:
        raise ReplyError(f"This is cut off or is not valid JSON: {clip(text, 200)}") from None


def read_arguments(text: str) -> tuple[list[Any], dict[str, Any]]:
    """Read what stands between a call's parentheses, such as `"x", limit=3`."""
    check_size(text)
    try:
        match ast.parse(f"f({text}\n)", mode="eval").body:
            case ast.Call(func=ast.Name(), args=args, keywords=keywords):
                named = {k.arg: _literal(k.value) for k in keywords if k.arg}
                if len(named) == len(keywords):
                    return _shallow([_literal(arg) for arg in args]), _shallow(named)
    except _UNREADABLE:
        pass
    raise ReplyError(f"These arguments are not plain values (put text in quotes): {clip(text, 200)}")


def find_object(text: str) -> dict[str, Any]:
    """Return the one JSON object in a text, which may have prose or a code fence around it."""
    check_size(text)
    found: list[Any] = []
    position = 0
    while opening := _OBJECT.search(text, position):
        end = closing(text, opening.start())
        if end is None:
            raise ReplyError("The JSON object is cut off. Send it whole, and keep it short.")
        found.append(read_value(text[opening.start() : end]))
        position = end
    if not found or not isinstance(found[0], dict):
        raise ReplyError("The reply holds no JSON object.")
    if any(other != found[0] for other in found[1:]):
        raise ReplyError("The reply holds several JSON objects. Send exactly one.")
    return found[0]


def _literal(node: ast.expr) -> Any:
    match node:
        case ast.Name(id=word) if word in _WORDS:
            return _WORDS[word]
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_literal(item) for item in items]
        case ast.Dict(keys=keys, values=values) if all(keys):
            return {_literal(key): _literal(value) for key, value in zip(keys, values, strict=True) if key}
    value = ast.literal_eval(node)
    if value is not None and not isinstance(value, str | int | float):
        raise ValueError("not JSON data")  # such as `...`, which models write for what they leave out
    return value


def _shallow(value: Any) -> Any:
    """Refuse nesting that a checkpoint could not hold."""
    level = [value]
    for _ in range(_MAX_DEPTH):
        level = [x for v in level if isinstance(v, dict | list) for x in (v.values() if isinstance(v, dict) else v)]
        if not level:
            return plain(value)
    raise ValueError("nested too deeply")
