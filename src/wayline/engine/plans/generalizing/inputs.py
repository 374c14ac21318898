"""Decide which literals of the runs' programs become inputs, and which words of the task give each one."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from wayline.engine.plans.generalizing.literals import Role
from wayline.engine.plans.generalizing.tasks import (
    DATE,
    TIME,
    Filled,
    Input,
    Parts,
    Span,
    Tasks,
    annotation,
    differences,
    filled,
    overlap,
    places_in,
    token_spans,
    varies,
)
from wayline.state.errors import AuthorError
from wayline.state.values import between, clip, leaves
from wayline.state.wording import as_number, mentions, numbers, salient, spans, tokens, words


def filling_for(tasks: Tasks, values: list[Any], role: Role) -> Parts | Input:
    """Return what stands for a literal that varies: a template, an input from the tasks, or else a derived input."""
    kind, derived = annotation(values), Input(values, role.name, is_derived=True, line=role.line)
    if kind is None:
        raise AuthorError(
            f"In `{clip(role.line, 100)}`, the runs have values of different types. Freeze each kind of task apart."
        )
    if kind == "str":
        return template(tasks, values, role) or [Filled(tasks.add(derived))]
    found = tasks.known(values) or (tasks.copied(values, role.name) if kind in ("int", "float") else None)
    return found or tasks.add(derived)


def template(tasks: Tasks, texts: list[str], role: Role) -> Parts | None:
    """Return the texts as fixed parts and inputs, if they can be. An answer or a remark adds no input of its own."""
    count = len(tasks.inputs)
    cuts = _at_inputs(tasks, texts)
    if cuts and (parts := _cut_up(tasks, texts, cuts, role)) and len(tasks.inputs) == count:
        return parts
    del tasks.inputs[count:]
    is_one_value = not role.is_prose and tasks.free_whole(texts)
    by_values: list[list[list[Span]] | None] = [None if is_one_value else cuts, []]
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
    if all(map(_is_moment, texts)):
        name = role.name if is_whole else "date" if DATE.match(texts[0]) else "time"
        return [Filled(tasks.add(Input([*texts], name, is_derived=True, line=role.line)))]
    return None


def _at_inputs(tasks: Tasks, texts: list[str]) -> list[list[Span]] | None:
    """Return where the inputs so far stand in each text, if they do so in the same order in all."""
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


def whole_spans(text: str, value: str) -> list[Span]:
    """Return where a value stands in a text, other than inside a date, a time or a number."""
    inside = [(a, b) for a, b in token_spans(text) if text[a].isdigit()]
    return [
        (s, e) for s, e in spans(text, value) if not any(a < s < b or (a < e < b and text[e] != "T") for a, b in inside)
    ]


ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_CODE = re.compile(r"\S*[\d@]\S*")


def find_sources(tasks: Tasks) -> None:
    """Give each derived input the stretches of the task that it could have been worked out from."""
    copied = [place for input in tasks.inputs if not input.is_derived for place in input.places]
    for input in (input for input in tasks.inputs if input.is_derived and varies(input.values)):
        found = _sources(tasks, input)
        unused = [span for span in found if not any(overlap(span, place) for place in copied)]
        input.places = [tasks.with_month(span) if _is_moment(input.values[0]) else span for span in unused or found]
        if len(input.places) > 1:
            tasks.notes.append(f"It is not clear which words of the task give {clip(repr(input.values[0]), 60)}.")


def _sources(tasks: Tasks, input: Input) -> list[Span]:
    found = []
    for stretch in tasks.stretches:
        said = [text[a:b].casefold() for text, (a, b) in zip(tasks.texts, stretch, strict=True)]
        if _decides(said, input.values) and _can_give(said, input.values, tasks.texts):
            found.append(stretch[0])
    if not found:
        shown = " and ".join(clip(text, 60) for text in list(dict.fromkeys(map(repr, input.values)))[:3])
        raise AuthorError(
            f"In `{clip(input.line, 100)}`, the runs have {shown}, and no difference between their tasks accounts for "
            "that. The value may have come from a tool's result. Have the program look it up, or put it in the task."
        )
    return found


def _decides(said: list[str], values: list[Any]) -> bool:
    """Whether the same words always gave the same value."""
    seen: dict[str, Any] = {}
    return all(seen.setdefault(text, value) == value for text, value in zip(said, values, strict=True))


def _can_give(said: list[str], values: list[Any], tasks: list[str]) -> bool:
    """Whether a model could work the values out from these words. A name gives no id or figure: only a lookup does."""
    has_figure = any(character.isnumeric() for character in "".join(said))

    def can_give(value: Any, task: str) -> bool:
        if isinstance(value, bool) or _is_moment(value):
            return True
        if not isinstance(value, str) or re.fullmatch(r"-?(?:0|[1-9]\d*)(?:\.\d+)?", value):
            return has_figure
        codes = _CODE.findall(TIME.sub(" ", DATE.sub(" ", value)))
        return all("".join(tokens(code)) in "".join(tokens(task)) for code in codes)

    return all(can_give(leaf, task) for value, task in zip(values, tasks, strict=True) for leaf in leaves(value))


def _is_moment(value: Any) -> bool:
    """Whether a value is a date, a time, or both."""
    return isinstance(value, str) and (rest := TIME.sub("", DATE.sub("", value))) != value and not rest.strip("TZ +-")


def dated(tasks: Tasks, date: str, name: str, line: str, *, only_varied: bool) -> Input:
    """Return the input for a date that was the same in all runs and is in no task, as today's date would be."""
    if known := tasks.known([date] * len(tasks.texts)):
        return known
    days = places_in(tasks.texts[0], int(date[-2:])) if ISO_DATE.fullmatch(date) else []
    spoken = [tasks.with_month(span) for span in days if tasks.is_free(span) and tasks.with_month(span) != span]
    if only_varied or not ISO_DATE.fullmatch(date):
        raise AuthorError(
            f"In `{clip(line, 100)}`, the date {date} is not in the task, and would go stale in a plan. "
            "Have the program work it out from date.today(), or give runs in which it differs."
        )
    if not spoken:
        tasks.notes.append(f"The date {date} is not in the task. It is an input, since it would go stale.")
    return tasks.add(Input([date] * len(tasks.texts), name, spoken[:1], is_derived=True, line=line))


SharedLiteral = tuple[Any, Role]
_OF_FORMULAS = {0, 1, -1, 2, 7, 10, 12, 24, 30, 60, 100, 365, 1000, 1024, 3600}
"""Numbers that a formula may have of its own."""
_LONGEST = 200
_NAME = re.compile(r"[A-Z][\w-]*(?: [A-Z][\w-]*)*")


def add_shared_inputs(tasks: Tasks, literals: list[SharedLiteral], fixed_words: set[str]) -> None:
    """Make an input of each value that stands in the tasks, unless the program could mean something else by it."""
    code = [(value, role) for value, role in literals if not role.is_prose]
    found = [value for value, _ in code if not isinstance(value, bool)]
    in_texts = [number for value in found if isinstance(value, str) for _, _, number in numbers(value)]
    names = (name for value, role in code if role.use == "argument" for name in _NAME.findall(str(value)))
    in_texts += [name for name in names if words(name) <= salient(tasks.texts[0])]
    taken = set[Any]()
    for value in dict.fromkeys([*sorted(found, key=lambda value: -len(str(value))), *in_texts]):
        if isinstance(value, str) and (not re.search(r"\w", value) or value != value.strip() or len(value) > _LONGEST):
            continue
        places = [places_in(text, value) for text in tasks.texts]
        uses = [(other, role) for other, role in code if _holds(other, value) and other not in taken]
        is_one_variable = isinstance(value, str) and _is_one_value(value, uses)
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


def _is_one_value(value: Any, uses: list[SharedLiteral]) -> bool:
    """Whether the program has the value only as one variable, or only as the argument for parameters of one name."""
    ways = {(literal, role.use, role.name) for literal, role in uses}
    return len(ways) == 1 and uses[0][0] == value and uses[0][1].use in ("variable", "argument")


def _is_clear(input: Input, value: Any, uses: list[SharedLiteral]) -> bool:
    if not uses:
        return False
    if (number := as_number(value)) is not None:
        (literal, role), *others = uses
        is_whole = as_number(literal) == number
        if others and not _is_one_value(value, uses):
            return False
        if isinstance(literal, str) and len(whole_spans(literal, str(value))) != 1:
            return False
        is_plain = is_whole and role.use in ("variable", "field")
        return role.use == "argument" or number not in ((0, 1, -1) if is_plain else _OF_FORMULAS)
    whole = [role.use for literal, role in uses if literal.casefold() == value.casefold()]
    if not (set(whole) <= {"argument", "field"} or whole == ["variable"]):
        return False
    return all(_fills_every_place(input, literal) for literal, _ in uses)


def _fills_every_place(input: Input, text: str) -> bool:
    places = whole_spans(text, input.values[0])
    are_all = len(places) == text.casefold().count(input.values[0].casefold())
    return are_all and all(filled(input, [text[a:b]] * len(input.values)) for a, b in places)


def shared_text(tasks: Tasks, text: str, role: Role, shared: Iterable[Input], *, only_varied: bool) -> Parts:
    """Put inputs into a text that all runs have, for the values that they share and for dates that would go stale."""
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
    first, *rest = between(text, places := sorted(ways))
    return [first, *(part for place, after in zip(places, rest, strict=True) for part in (ways[place], after))]
