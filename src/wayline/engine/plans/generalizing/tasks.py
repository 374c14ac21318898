"""Compare the runs' tasks, and keep track of the inputs that are found in them."""

import ast
import difflib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from wayline.state.wording import NUMBER, PIECES, as_number, spans

Span = tuple[int, int]
DATE = re.compile(r"(?<![\w/-])(?:\d{4}-\d\d(?:-\d\d)?|\d{4}/\d\d?/\d\d?|\d\d?[/.]\d\d?[/.]\d{4})(?![\d/-])", re.A)
TIME = re.compile(r"(?<![\d:])\d\d?:\d\d(?::\d\d)?(?!\d)")
_TOKENS = re.compile(rf"{DATE.pattern}|{TIME.pattern}|(?<!\w){NUMBER}(?![A-Za-z\d_])|{PIECES.pattern}")
"""A date is one token, so that it is never put together from a day that happens to be in the task."""


def token_spans(text: str) -> list[Span]:
    return [found.span() for found in _TOKENS.finditer(text)]


def overlap(one: Span, other: Span) -> bool:
    return one[0] < other[1] and other[0] < one[1]


def places_in(text: str, value: Any) -> list[Span]:
    """Return where a value stands in a text. A number does not count where it is a part of a date or a time."""
    found = spans(text, value)
    if not found or as_number(value) is None:
        return found
    moments = [each.span() for pattern in (DATE, TIME) for each in pattern.finditer(text)]
    return [span for span in found if not any(overlap(span, moment) for moment in moments)]


def differences(texts: list[str], *, ends_only: bool = False) -> list[list[Span]]:
    """Return each stretch in which the texts differ, with where it is in each. It may be empty in some.

    With `ends_only` there is one at most: what lies between their common start and their common end.
    """
    places = [token_spans(text) for text in texts]
    tokens = [[text[a:b].casefold() for a, b in own] for text, own in zip(texts, places, strict=True)]
    matches = [(_same_ends if ends_only else _same_tokens)(tokens[0], other) for other in tokens]
    shared = [[match[n] for match in matches] for n in range(len(tokens[0])) if all(n in match for match in matches)]
    found, before = [], [-1] * len(texts)
    for after in [*shared, [len(own) for own in tokens]]:
        if any(end - start > 1 for start, end in zip(before, after, strict=True)):
            found.append([_between(*each) for each in zip(places, before, after, strict=True)])
        before = after
    return found


def _between(places: list[Span], before: int, after: int) -> Span:
    if after - before > 1:
        return places[before + 1][0], places[after - 1][1]
    at = places[before][1] if before >= 0 else 0
    return at, at


def _same_ends(one: list[str], other: list[str]) -> dict[int, int]:
    start, end, most = 0, 0, min(len(one), len(other))
    while start < most and one[start] == other[start]:
        start += 1
    while start + end < most and one[-1 - end] == other[-1 - end]:
        end += 1
    return {n: n for n in range(start)} | {len(one) - n: len(other) - n for n in range(1, end + 1)}


def _same_tokens(one: list[str], other: list[str]) -> dict[int, int]:
    if len(one) == len(other):
        in_place = {n: n for n, (a, b) in enumerate(zip(one, other, strict=True)) if a == b}
        if all(a == b or (a[-1].isdigit() and b[-1].isdigit()) for a, b in zip(one, other, strict=True)):
            return in_place  # "5 of 7" and "7 of 9" do not share a 7
    blocks = difflib.SequenceMatcher(None, one, other, autojunk=len(other) > 1000).get_matching_blocks()
    return {a + n: b + n for a, b, size in blocks for n in range(size)}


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
        text = str(self.input.values[run])
        return str(getattr(text, self.case)()) if self.case else text

    def node(self) -> ast.expr:
        name = ast.Name(self.input.name, ast.Load())
        return ast.Call(ast.Attribute(name, self.case, ast.Load()), [], []) if self.case else name


Parts = list[str | Filled]
"""A text, as what stays and what is filled in."""


def filled(input: Input, texts: Sequence[str]) -> Filled | None:
    """Return the input in the letter case that gives each run's text, if there is one."""
    ways = (Filled(input, case) for case in (CASES if input.annotation == "str" else CASES[:1]))
    return next((way for way in ways if all(way.text(run) == text for run, text in enumerate(texts))), None)


def annotation(values: Sequence[Any]) -> str | None:
    """Return the one type of some literals."""
    kinds = {type(value).__name__ for value in values}
    if kinds == {"list"}:
        inner = annotation([item for value in values for item in value])
        return inner and f"list[{inner}]"
    return "float" if kinds == {"int", "float"} else kinds.pop() if len(kinds) == 1 else None


def varies(values: Sequence[Any]) -> bool:
    return any(value != values[0] or isinstance(value, bool) != isinstance(values[0], bool) for value in values)


class Tasks:
    """The runs' tasks, and the inputs found in them so far. The first task gives the plan its wording."""

    def __init__(self, texts: list[str]) -> None:
        self.texts = texts
        self.stretches = differences(texts)
        self.inputs: list[Input] = []
        self.notes: list[str] = []
        self._pairs = [differences([texts[0], text]) for text in texts]

    def is_free(self, span: Span) -> bool:
        return not any(overlap(span, place) for input in self.inputs for place in input.places)

    def with_month(self, span: Span) -> Span:
        """Widen a day of the first task by a capitalised word beside it: `May 3` and `May 9` differ only in the day."""
        text, (start, end) = self.texts[0], span
        before, after = re.search(r"(?<= )[A-Z][a-z]+\.? $", text[:start]), re.match(r" [A-Z][a-z]+", text[end:])
        wider = (before.start(), end) if before else (start, end + after.end()) if after else span
        is_free = self.is_free((wider[0], start)) and self.is_free((end, wider[1]))
        return wider if is_free and text[start:end][:1].isdigit() else span

    def known(self, values: Sequence[Any]) -> Input | None:
        return next(
            (input for input in self.inputs if not any(map(varies, zip(input.values, values, strict=True)))), None
        )

    def copied(self, values: Sequence[Any], name: str) -> Input | None:
        """Add and return a new input, if values that vary stand in the tasks where the tasks differ."""
        found = list(map(places_in, self.texts, values))
        if not all(found):
            return None
        free = [span for span in found[0] if self.is_free(span)]
        places = [span for span in free if all(self._facing(span, run, own) for run, own in enumerate(found))]
        if not places and len(found[0]) == 1 and self._is_reworded(values):
            places = free
        if not places:
            return None
        own = [(self._facing(places[0], run, each) or each)[0] for run, each in enumerate(found)]
        texts = [text[a:b] for text, (a, b) in zip(self.texts, own, strict=True)]
        return self.add(Input(list(texts if isinstance(values[0], str) else values), name, places))

    def free_whole(self, texts: Sequence[str]) -> bool:
        """If each task has its text whole, take that stretch from the inputs in it, if they stand elsewhere too.

        A message is one input, although it holds its recipient's name.
        """
        if not all(found := list(map(places_in, self.texts, texts))):
            return False
        whole = found[0][0]
        placed = [input for input in self.inputs if input.places]
        elsewhere = [[span for span in input.places if not overlap(span, whole)] for input in placed]
        if not all(elsewhere):
            return False
        for input, places in zip(placed, elsewhere, strict=True):
            input.places = places
        return True

    def add(self, input: Input) -> Input:
        self.inputs.append(input)
        return input

    def _facing(self, span: Span, run: int, others: list[Span]) -> list[Span]:
        """Return the places in a run's task that are the counterpart of a place in the first task."""
        start, end = span
        for (first, last), (other_first, other_last) in self._pairs[run]:
            if last <= span[0]:
                start = other_last + span[0] - last
            elif first <= span[0]:
                start = other_first
            if last < span[1]:
                end = other_last + span[1] - last
            elif first < span[1]:
                end = other_last
        return [other for other in others if overlap(other, (start, end))]

    def _is_reworded(self, values: Sequence[Any]) -> bool:
        """Whether the values are in other places, and are no mere choice among things that every task names."""
        return not any(all(spans(text, value) for text in self.texts) for value in values)
