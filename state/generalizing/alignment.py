"""Where several texts agree, and where they differ."""

import difflib
import re

from wayline.state.wording import NUMBER, PIECES

Span = tuple[int, int]
DATE = re.compile(r"(?<![\w/-])(?:\d{4}-\d\d(?:-\d\d)?|\d{4}/\d\d?/\d\d?|\d\d?[/.]\d\d?[/.]\d{4})(?![\d/-])", re.A)
TIME = re.compile(r"(?<![\d:])\d\d?:\d\d(?::\d\d)?(?!\d)")
_TOKENS = re.compile(rf"{DATE.pattern}|{TIME.pattern}|(?<!\w){NUMBER}(?![A-Za-z\d_])|{PIECES.pattern}")
"""A date is one token, so that it is never put together from a day that happens to be in the task."""


def token_spans(text: str) -> list[Span]:
    return [found.span() for found in _TOKENS.finditer(text)]


def overlap(one: Span, other: Span) -> bool:
    return one[0] < other[1] and other[0] < one[1]


def differences(texts: list[str], *, ends_only: bool = False) -> list[list[Span]]:
    """Each stretch in which the texts differ, with where it is in each. It may be empty in some.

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
