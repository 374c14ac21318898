"""Data written as JSON, Python literals or YAML. Reading it runs nothing, and completes nothing that is cut off."""

import ast
import json
import re
import threading
from collections.abc import Iterator
from typing import Any

import yaml

from wayline.state.errors import ReplyError
from wayline.state.processes import free_after_fork
from wayline.state.values import clip, plain

MAX_TEXT = 1_000_000
"""The most characters that any parser reads. Up to here, parse time is linear."""

_MAX_DEPTH = 64
_WORDS = {"true": True, "false": False, "null": None}
_UNREADABLE = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError, OverflowError)
_MARKS = re.compile(r"""\\.|["'(){}\[\]]""", re.S)
_OBJECT = re.compile(r"""\{\s*["'}]""")
_parsing = free_after_fork(threading.RLock())
"""Before Python 3.11.8 and 3.12.2, two threads that parse at once can raise `SystemError`."""


def parse_module(source: str) -> ast.Module:
    with _parsing:
        return ast.parse(source)


def parse_expression(source: str) -> ast.expr:
    with _parsing:
        return ast.parse(source, mode="eval").body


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
            value = _literal(parse_expression(text.strip()))
        return _shallow(value)
    except _UNREADABLE:
        raise ReplyError(f"This is cut off or is not valid JSON: {clip(text, 200)}") from None


def read_arguments(text: str) -> tuple[list[Any], dict[str, Any]]:
    """Read what stands between a call's parentheses, such as `"x", limit=3`."""
    check_size(text)
    try:
        match parse_expression(f"f({text}\n)"):
            case ast.Call(func=ast.Name(), args=args, keywords=keywords):
                named = {k.arg: _literal(k.value) for k in keywords if k.arg}
                if len(named) == len(keywords):
                    return _shallow([_literal(arg) for arg in args]), _shallow(named)
    except _UNREADABLE:
        pass
    raise ReplyError(f"These arguments are not plain values (put text in quotes): {clip(text, 200)}")


def object_spans(text: str) -> Iterator[tuple[int, int | None]]:
    """Yield where each outermost JSON object in a text starts and ends. One that is cut off has no end."""
    end: int | None = 0
    while end is not None and (opening := _OBJECT.search(text, end)):
        yield opening.start(), (end := closing(text, opening.start()))


def find_object(text: str) -> dict[str, Any]:
    """Return the one JSON object in a text, which may have prose or a code fence around it."""
    check_size(text)
    found: list[Any] = []
    for start, end in object_spans(text):
        if end is None:
            raise ReplyError("The JSON object is cut off. Send it whole, and keep it short.")
        found.append(read_value(text[start:end]))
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


class _Loader(yaml.SafeLoader):
    """YAML without its traps: `no` and `12:30` stay text, and a key cannot be given twice."""

    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012  (PyYAML's own way to start afresh)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        mapping = super().construct_mapping(node, deep)
        if len(mapping) < len(node.value):
            raise yaml.MarkedYAMLError(problem="a key is given twice", problem_mark=node.start_mark)
        return mapping


for _tag, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"-?(?:0|[1-9][0-9]{0,17})",
    "float": r"-?[0-9]+\.[0-9]+(?:[eE][-+]?[0-9]+)?",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(rf"(?:{_pattern})\Z"), None)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", data, style="|" if "\n" in data else None)


_Dumper.add_representer(str, _Dumper.represent_str)


def write_yaml(data: Any) -> str:
    return str(yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=116))


def read_yaml(text: str) -> Any:
    try:
        _check_tokens(text)
        return plain(yaml.load(text, _Loader))
    except yaml.MarkedYAMLError as error:
        line = f" on line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = " A colon is followed by a no-break space. Type a plain one." if ":\u00a0" in text else ""
        raise ReplyError(f"The YAML is wrong{line}: {error.problem}.{hint}") from None
    except RecursionError:
        raise ReplyError("The YAML is nested too deeply.") from None
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise ReplyError(f"The YAML is wrong: {error}") from None


_OPENING = (
    yaml.FlowSequenceStartToken,
    yaml.FlowMappingStartToken,
    yaml.BlockSequenceStartToken,
    yaml.BlockMappingStartToken,
)
_CLOSING = (yaml.FlowSequenceEndToken, yaml.FlowMappingEndToken, yaml.BlockEndToken)


def _check_tokens(text: str) -> None:
    """Refuse what YAML would silently drop, and what could make a small file huge or slow."""
    depth, read_to = 0, 0
    for token in yaml.scan(text, _Loader):
        if isinstance(token, _OPENING):
            depth += 1
        elif isinstance(token, _CLOSING):
            depth -= 1
        if isinstance(token, yaml.AliasToken | yaml.TagToken) or depth > 64:
            problem = "aliases, tags and deep nesting are not supported"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=token.start_mark)
        # What lies between two tokens is space and comments. An unquoted reference is read as a comment.
        skipped = text[read_to : token.start_mark.index].split("\n", 1)[0]
        if read_to and text[read_to - 1] != "\n" and (lost := re.match(r"[ \t]*(#\w+)", skipped)):
            line = text.count("\n", 0, read_to) + 1
            raise ValueError(
                f"on line {line}, {lost[1]} starts a comment. Quote the value, or put a space after the #."
            )
        read_to = max(read_to, token.end_mark.index)
