"""Find values in prose: as whole words and whole numbers, in Chinese too."""

import difflib
import math
import re
import unicodedata
from collections.abc import Iterator
from typing import Any

NUMBER = r"-?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?"
_HAN = "\u3040-\u30ff\u3400-\u9fff"
_SPACED = rf"[^\W{_HAN}]"
"""A character of a script that puts spaces between words."""
_NUMBERS = re.compile(rf"(?<!{_SPACED})(?<![.)])(?>{NUMBER})(?!\.\d)")
_WORDS = re.compile(rf"{NUMBER[2:]}(?!{_SPACED})|{_SPACED}+|[{_HAN}]")
PIECES = re.compile(rf"{_SPACED}+|\S")
"""Words, and each other character. A text that stands whole in another has the same pieces there."""
_MID_WORD = re.compile(rf"(?<={_SPACED}){_SPACED}")
_LATE_IN_NUMBER = re.compile(r"(?<=\d[.,])\d")
_EARLY_IN_NUMBER = re.compile(r"(?<=\d)[.,]\d")


def as_number(value: Any) -> int | float | None:
    if isinstance(value, str) and re.fullmatch(NUMBER, text := value.strip()) and len(text) < 300:
        value = float(text.replace(",", "")) if "." in text else int(text.replace(",", ""))
    return value if type(value) is int or (type(value) is float and math.isfinite(value)) else None


def numbers(text: str) -> Iterator[tuple[int, int, Any]]:
    """Each number with where it starts and ends. 83 is not in 830, 8.3 or A83."""
    return ((match.start(), match.end(), as_number(match[0])) for match in _NUMBERS.finditer(text))


def spans(text: str, value: Any) -> list[tuple[int, int]]:
    """Where a number, or a text in any letter case, stands whole."""
    if type(value) in (int, float):
        return [(start, end) for start, end, number in numbers(text) if number == value]
    if not isinstance(value, str) or not (value := value.strip()) or len(value) > len(text):
        return []
    before = rf"(?<!{_SPACED})" if re.match(_SPACED, value[0]) else ""
    after = rf"(?!{_SPACED})" if re.match(_SPACED, value[-1]) else ""
    if value[0].isdigit():
        before += r"(?<!\d[.,])"
    if value[-1].isdigit():
        after += r"(?![.,]\d)"
    return [match.span() for match in re.finditer(before + re.escape(value) + after, text, re.I)]


def stands_at(text: str, value: str, start: int) -> bool:
    """Whether `spans` would find a text at this place."""
    end = start + len(value)
    if start < 0 or text[start:end].casefold() != value.casefold():
        return False
    is_in_word = _MID_WORD.match(text, start) or _MID_WORD.match(text, end)
    return not (is_in_word or _LATE_IN_NUMBER.match(text, start) or _EARLY_IN_NUMBER.match(text, end))


def mentions(text: str, value: Any) -> bool:
    return bool(spans(text, value))


def tokens(text: str) -> list[str]:
    """Words in lower case. Each Chinese character counts as one."""
    return _WORDS.findall(unicodedata.normalize("NFKC", text).casefold())


def words(text: str) -> set[str]:
    return set(tokens(text))


def salient(text: str) -> set[str]:
    """The words that look like values: those with a digit, and capitalised ones inside a sentence."""
    inner = re.sub(rf"(?:^\s*|[.?!:]\s+){_SPACED}+", lambda match: match[0].lower(), text)
    return {
        word.casefold()
        for word in _WORDS.findall(inner)
        if re.search(r"\d", word) or (word[0].isupper() and len(word) > 1)
    }


def resembles(one: Any, other: Any) -> bool:
    """Whether two values are spellings of one thing, as `k-7` and `K7`, or `Lima` and `Lima, Peru`, are."""
    if isinstance(one, dict) and isinstance(other, dict):
        return all(resembles(one[key], other[key]) for key in one.keys() & other.keys())
    if as_number(one) is not None or not (isinstance(one, str) and isinstance(other, str)):
        return bool(one == other) or (as_number(one) is not None and as_number(one) == as_number(other))
    bare = {"".join(tokens(text)).removesuffix("s") for text in (one, other)}
    is_misspelt = (
        not re.search(r"\d", one + other) and difflib.SequenceMatcher(None, one[:200], other[:200]).ratio() >= 0.8
    )
    return len(bare) == 1 or is_misspelt or mentions(one, other) or mentions(other, one)
