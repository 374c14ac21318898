"""Decide which of the literals that all runs share are the task's values."""

import re
from collections.abc import Iterable
from typing import Any

from wayline.state.generalizing.alignment import DATE, overlap
from wayline.state.generalizing.derived import dated
from wayline.state.generalizing.inputs import Filled, Input, Parts, filled
from wayline.state.generalizing.roles import Role
from wayline.state.generalizing.tasks import Tasks
from wayline.state.generalizing.varied import whole_spans
from wayline.state.values import clip
from wayline.state.wording import as_number, mentions, numbers

SharedLiteral = tuple[Any, Role]
_OF_FORMULAS = {0, 1, -1, 2, 7, 10, 12, 24, 30, 60, 100, 365, 1000, 1024, 3600}
"""Numbers that a formula may have of its own."""
_LONGEST = 200


def add_shared_inputs(tasks: Tasks, literals: list[SharedLiteral], fixed_words: set[str]) -> None:
    """Make an input of each value that stands in the tasks, unless the program could mean something else by it."""
    code = [(value, role) for value, role in literals if not role.is_prose]
    found = [value for value, _ in code if not isinstance(value, bool)]
    in_texts = [number for value in found if isinstance(value, str) for _, _, number in numbers(value)]
    taken = set[Any]()
    for value in dict.fromkeys([*sorted(found, key=lambda value: -len(str(value))), *in_texts]):
        if isinstance(value, str) and (not re.search(r"\w", value) or value != value.strip() or len(value) > _LONGEST):
            continue
        places = [tasks.places(run, value) for run in range(len(tasks.texts))]
        uses = [(other, role) for other, role in code if _holds(other, value) and other not in taken]
        used_as = [(other, role.use) for other, role in uses]
        is_one_variable = isinstance(value, str) and used_as == [(value, "variable")]
        if is_one_variable:  # the program itself says that this is one value, however often the task has it
            places[0] = list(filter(tasks.is_free, places[0]))
        if not all(places) or not all(map(tasks.is_free, places[0])):
            continue
        said = [text[own[0][0] : own[0][1]] for text, own in zip(tasks.texts, places, strict=True)]
        input = Input(list(said) if isinstance(value, str) else [value] * len(said), "", places[0])
        is_repeated = len(places[0]) > 1 and not is_one_variable
        if is_repeated or str(value).casefold() in fixed_words or not _is_clear(input, value, uses):
            tasks.notes.append(
                f"{clip(repr(value), 60)} stays fixed, since it is not clear that the program means the task's. "
                "Give runs in which it differs to make it an input."
            )
            continue
        input.name = uses[0][1].name if uses[0][0] == value else ""
        tasks.add(input)
        taken.add(value)
        tasks.notes.append(f"{clip(repr(value), 60)} was the same in all runs. It is an input, as it is in the task.")


def _holds(literal: Any, value: Any) -> bool:
    if isinstance(literal, str):
        is_number = as_number(value) is not None
        return mentions(literal, as_number(value)) if is_number else str(value).casefold() in literal.casefold()
    return not isinstance(literal, bool) and literal == as_number(value)


def _is_clear(input: Input, value: Any, uses: list[SharedLiteral]) -> bool:
    if not uses:
        return False
    if (number := as_number(value)) is not None:
        (literal, role), *others = uses
        is_whole = as_number(literal) == number
        if others or (isinstance(literal, str) and len(whole_spans(literal, str(value))) != 1):
            return False
        if is_whole and role.use in ("argument", "variable", "field"):
            return role.use == "argument" or number not in (0, 1, -1)
        return number not in _OF_FORMULAS
    whole = [role.use for literal, role in uses if literal.casefold() == value.casefold()]
    if not (set(whole) <= {"argument", "field"} or whole == ["variable"]):
        return False
    return all(_fills_every_place(input, literal) for literal, _ in uses)


def _fills_every_place(input: Input, text: str) -> bool:
    places = whole_spans(text, input.values[0])
    are_all = len(places) == text.casefold().count(input.values[0].casefold())
    return are_all and all(filled(input, [text[a:b]] * len(input.values)) for a, b in places)


def shared_text(tasks: Tasks, text: str, role: Role, shared: Iterable[Input], *, only_varied: bool) -> Parts:
    """A text that all runs have, with the inputs in it that they all have, and without a date that would go stale."""
    ways: dict[tuple[int, int], Filled] = {}
    for input in shared:
        for start, end in whole_spans(text, str(input.values[0])):
            way = filled(input, [text[start:end]] * len(input.values))
            if way and not any(overlap((start, end), other) for other in ways):
                ways[start, end] = way
    for date in DATE.finditer(text):
        is_taken = any(overlap(date.span(), other) for other in ways)
        if not (is_taken or role.use == "remark" or all(date[0] in task for task in tasks.texts)):
            name = role.name if date[0] == text and role.use != "answer" else "date"
            ways[date.span()] = Filled(dated(tasks, date[0], name, role.line, only_varied=only_varied))
    parts: Parts = []
    at = 0
    for (start, end), way in sorted(ways.items(), key=lambda item: item[0]):
        parts += [text[at:start], way]
        at = end
    return [*parts, text[at:]]
