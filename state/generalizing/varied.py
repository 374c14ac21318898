"""Account for the literals that differ between runs."""

from collections.abc import Sequence
from typing import Any

from wayline.state.errors import AuthorError
from wayline.state.generalizing.alignment import DATE, TIME, Span, differences, overlap, token_spans
from wayline.state.generalizing.inputs import Filled, Input, Parts, annotation, filled, varies
from wayline.state.generalizing.roles import Role
from wayline.state.generalizing.tasks import Tasks
from wayline.state.values import clip
from wayline.state.wording import as_number, spans


def varied_value(tasks: Tasks, values: list[Any], role: Role) -> Input:
    """The input for numbers, booleans or lists."""
    kind = annotation(values)
    if kind is None:
        raise AuthorError(
            f"In `{clip(role.line, 100)}`, the runs have values of different types. Freeze each kind of task apart."
        )
    found = tasks.known(values) or (tasks.copied(values, role.name) if kind in ("int", "float") else None)
    return found or tasks.add(Input(values, role.name, is_derived=True, line=role.line))


def varied_text(tasks: Tasks, texts: list[str], role: Role) -> Parts:
    """A text as a template of inputs. If there is none, the whole text is a derived input."""
    return template(tasks, texts, role) or [
        Filled(tasks.add(Input([*texts], role.name, is_derived=True, line=role.line)))
    ]


def template(tasks: Tasks, texts: list[str], role: Role) -> Parts | None:
    """The texts as fixed parts and inputs, if they can be. An answer or a remark adds no input of its own."""
    count = len(tasks.inputs)
    cuts = _at_inputs(tasks, texts)
    if cuts and (parts := _cut_up(tasks, texts, cuts, role)) and len(tasks.inputs) == count:
        return parts
    del tasks.inputs[count:]
    is_one_value = not role.is_prose and tasks.free_whole(texts)
    by_values: list[list[list[Span]] | None] = [None if is_one_value else cuts, [], _at_moments(texts)]
    for cuts in (*by_values, differences(texts, ends_only=True), differences(texts)):
        if cuts is not None and (parts := _cut_up(tasks, texts, cuts, role)):
            return parts
        del tasks.inputs[count:]
    return None


def _cut_up(tasks: Tasks, texts: list[str], cuts: list[list[Span]], role: Role) -> Parts | None:
    edges = [[0, *(edge for cut in cuts for edge in cut[run]), len(text)] for run, text in enumerate(texts)]
    parts: Parts = []
    for n in range(2 * len(cuts) + 1):
        pieces = [text[own[n] : own[n + 1]] for text, own in zip(texts, edges, strict=True)]
        found = _piece(tasks, pieces, role, is_whole=not cuts)
        if found is None and n % 2 == 0 and cuts and all(map(str.__ne__, pieces, texts)):
            found = template(tasks, pieces, role)
        if found is None:
            return None
        parts += found
    return parts


def _piece(tasks: Tasks, texts: list[str], role: Role, *, is_whole: bool) -> Parts | None:
    if not varies(texts):
        return [texts[0]]
    if known := next(filter(None, (filled(input, texts) for input in tasks.inputs)), None):
        return [known]
    if role.is_prose or any(text != text.strip() for text in texts):
        return None
    numbers = [as_number(text) for text in texts]
    are_numbers = [str(number) for number in numbers] == texts
    tries: list[tuple[Sequence[Any], str]] = [(texts, role.name if is_whole else "")]
    if are_numbers and not is_whole:
        tries.insert(0, (numbers, ""))
    for values, name in tries:
        if input := tasks.copied(values, name):
            if way := filled(input, texts):
                if way.case == "title" and not any(" " in text for text in texts):
                    tasks.notes.append(f"{texts[0]!r} had a capital that the task lacks. Every word will get one.")
                return [way]
            tasks.inputs.remove(input)
    for kind, pattern in (("date", DATE), ("time", TIME)):
        if all(map(pattern.fullmatch, texts)):
            return [
                Filled(tasks.add(Input([*texts], role.name if is_whole else kind, is_derived=True, line=role.line)))
            ]
    return None


def _at_inputs(tasks: Tasks, texts: list[str]) -> list[list[Span]] | None:
    """Where the inputs so far stand in each text, if they do so in the same order in all."""
    taken: list[list[tuple[Span, int]]] = [[] for _ in texts]
    for number, input in sorted(enumerate(tasks.inputs), key=lambda each: -len(str(each[1].values[0]))):
        found = [
            [span for span in whole_spans(text, str(value)) if not any(overlap(span, other) for other, _ in own)]
            for text, value, own in zip(texts, input.values, taken, strict=True)
        ]
        if len(set(map(len, found))) == 1:
            for own, places in zip(taken, found, strict=True):
                own += [(span, number) for span in places]
    orders = {tuple(number for _, number in sorted(own)) for own in taken}
    if len(orders) > 1 or not taken[0]:
        return None
    return [[span for span, _ in cut] for cut in zip(*map(sorted, taken), strict=True)]


def _at_moments(texts: list[str]) -> list[list[Span]] | None:
    """Where the dates and times stand in each text, if all have as many."""
    found = [sorted(each.span() for pattern in (DATE, TIME) for each in pattern.finditer(text)) for text in texts]
    return [list(cut) for cut in zip(*found, strict=True)] if found[0] and len(set(map(len, found))) == 1 else None


def whole_spans(text: str, value: str) -> list[Span]:
    """Where a value stands in a text, other than inside a date, a time or a number."""
    inside = [(a, b) for a, b in token_spans(text) if text[a].isdigit()]
    return [
        (s, e) for s, e in spans(text, value) if not any(a < s < b or (a < e < b and text[e] != "T") for a, b in inside)
    ]
