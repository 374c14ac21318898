"""A frozen program's inputs, and the expressions that take the place of its literals."""

import ast
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from wayline.state.generalizing.alignment import Span

CASES = ("", "lower", "upper", "title", "capitalize")
"""The methods that give a text another letter case, after none at all."""


@dataclass(eq=False)
class Input:
    values: list[Any]
    """What it was in each run."""
    name: str
    places: list[Span] = field(default_factory=list)
    """Where it stands in the first run's task, or what it was worked out from there."""
    is_derived: bool = False
    """Whether a model has to work it out, since it cannot be copied from the task."""
    line: str = ""

    @property
    def annotation(self) -> str:
        return annotation(self.values) or "object"


@dataclass(frozen=True)
class Filled:
    """An input where a literal, or a part of a text, was."""

    input: Input
    case: str = ""

    def text(self, run: int) -> str:
        return in_case(str(self.input.values[run]), self.case)

    def node(self) -> ast.expr:
        name = ast.Name(self.input.name, ast.Load())
        return ast.Call(ast.Attribute(name, self.case, ast.Load()), [], []) if self.case else name


Parts = list[str | Filled]
"""A text, as what stays and what is filled in."""


def in_case(text: str, case: str) -> str:
    return str(getattr(text, case)()) if case else text


def filled(input: Input, texts: Sequence[str]) -> Filled | None:
    """The input in the letter case that gives each run's text, if there is one."""
    ways = (Filled(input, case) for case in (CASES if input.annotation == "str" else CASES[:1]))
    return next((way for way in ways if all(way.text(run) == text for run, text in enumerate(texts))), None)


def annotation(values: Sequence[Any]) -> str | None:
    """The one type of some literals."""
    kinds = {type(value).__name__ for value in values}
    if kinds == {"list"}:
        inner = annotation([item for value in values for item in value])
        return inner and f"list[{inner}]"
    return "float" if kinds == {"int", "float"} else kinds.pop() if len(kinds) == 1 else None


def varies(values: Sequence[Any]) -> bool:
    return any(value != values[0] or isinstance(value, bool) != isinstance(values[0], bool) for value in values)


def text_node(parts: Parts) -> ast.expr:
    parts = [part for part in parts if part != ""]
    if all(isinstance(part, str) for part in parts):
        return ast.Constant("".join(map(str, parts)))
    if len(parts) == 1 and isinstance(only := parts[0], Filled):
        is_text = only.input.annotation == "str"
        return only.node() if is_text else ast.Call(ast.Name("str", ast.Load()), [only.node()], [])
    return ast.JoinedStr(format_nodes(parts))


def format_nodes(parts: Parts) -> list[ast.expr]:
    """The parts as they stand in an f-string."""
    return [ast.Constant(p) if isinstance(p, str) else ast.FormattedValue(p.node(), -1, None) for p in parts if p != ""]
