"""Find things in prose: values as whole words and numbers, and texts by their keywords. Chinese works too."""

import math
import re
import sqlite3
import threading
import unicodedata
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

NUMBER = r"-?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?"
_HAN = "\u3040-\u30ff\u3400-\u9fff"
_SPACED = rf"[^\W{_HAN}]"
"""A character of a script that puts spaces between words."""
_NUMBERS = re.compile(rf"(?<!{_SPACED})(?<![.)])(?>{NUMBER})(?!\.\d)")
_WORDS = re.compile(rf"{NUMBER[2:]}(?!{_SPACED})|{_SPACED}+|[{_HAN}]")
PIECES = re.compile(rf"{_SPACED}+|\S")
"""Words, and each other character."""
_STARTS_INSIDE = re.compile(rf"(?<={_SPACED}){_SPACED}|(?<=\d[.,])\d")
_ENDS_INSIDE = re.compile(rf"(?<={_SPACED}){_SPACED}|(?<=\d)[.,]\d")


def as_number(value: Any) -> int | float | None:
    if isinstance(value, str) and re.fullmatch(NUMBER, text := value.strip()) and len(text) < 300:
        value = float(text.replace(",", "")) if "." in text else int(text.replace(",", ""))
    return value if type(value) is int or (type(value) is float and math.isfinite(value)) else None


def numbers(text: str) -> Iterator[tuple[int, int, Any]]:
    """Yield each number with where it starts and ends. 83 is not in 830, 8.3 or A83."""
    return ((match.start(), match.end(), as_number(match[0])) for match in _NUMBERS.finditer(text))


def spans(text: str, value: Any) -> list[tuple[int, int]]:
    """Return the places where a number, or a text in any letter case, stands whole."""
    if type(value) in (int, float):
        return [(start, end) for start, end, number in numbers(text) if number == value]
    if not isinstance(value, str) or not (value := value.strip()) or len(value) > len(text):
        return []
    if value.isascii() and value.lower() not in text.casefold():  # spares compiling a pattern
        return []
    pattern, found, at = re.compile(re.escape(value), re.I), [], 0
    while match := pattern.search(text, at):
        is_whole = not (_STARTS_INSIDE.match(text, match.start()) or _ENDS_INSIDE.match(text, match.end()))
        found += [match.span()] if is_whole else []
        at = match.end() if is_whole else match.start() + 1
    return found


def mentions(text: str, value: Any) -> bool:
    return bool(spans(text, value))


def tokens(text: str) -> list[str]:
    """Return the words in lower case. Each Chinese character counts as one."""
    return _WORDS.findall(unicodedata.normalize("NFKC", text).casefold())


def words(text: str) -> set[str]:
    return set(tokens(text))


def salient(text: str) -> set[str]:
    """Return the words that look like values: those with a digit, and capitalised ones inside a sentence."""
    inner = re.sub(rf"(?:^\s*|[.?!:]\s+){_SPACED}+", lambda match: match[0].lower(), text)
    return {
        word.casefold()
        for word in _WORDS.findall(inner)
        if re.search(r"\d", word) or (word[0].isupper() and len(word) > 1)
    }


def resembles(one: Any, other: Any) -> bool:
    """Whether two values are spellings of one thing, as `k-7` and `K7`, or `lamps` and `Lamp`, are."""
    if isinstance(one, dict) and isinstance(other, dict):
        return all(resembles(one[key], other[key]) for key in one.keys() & other.keys())
    if as_number(one) is not None or not (isinstance(one, str) and isinstance(other, str)):
        return bool(one == other) or (as_number(one) is not None and as_number(one) == as_number(other))
    short, long = sorted(("".join(tokens(text)) for text in (one, other)), key=len)
    return long in (short, f"{short}s", f"{short}es")


_COMMON = re.compile("an?|and|by|does|for|how|in|is|of|on|or|the|to|was|what|who", re.I)
_UNSPACED = re.compile(r"[\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]+")
_MOST_WORDS = 200


class Index:
    """Documents as (title, text). English words match by their stems, and a word in a title counts thrice."""

    def __init__(self, documents: Iterable[tuple[str, str]]) -> None:
        self._rows, self._lock = sqlite3.connect(":memory:", check_same_thread=False), threading.Lock()
        weakref.finalize(self, self._rows.close)
        self._rows.execute(
            "CREATE VIRTUAL TABLE found USING fts5(title, text, content='', tokenize='porter unicode61')"
        )
        rows = ((number, _spaced(title), _spaced(text)) for number, (title, text) in enumerate(documents))
        self._rows.executemany("INSERT INTO found (rowid, title, text) VALUES (?, ?, ?)", rows)

    def search(self, words: Sequence[str], limit: int) -> list[int]:
        """Return the numbers of the documents that hold any of these `keywords`, best first."""
        if not words:
            return []
        with self._lock:  # each word is quoted, so that nothing in a query is syntax
            found = self._rows.execute(
                "SELECT rowid FROM found WHERE found MATCH ? ORDER BY bm25(found, 3, 1), rowid LIMIT ?",
                (" OR ".join(f'"{word}"' for word in words), limit),
            ).fetchall()
        return [number for (number,) in found]


def keywords(query: str) -> list[str]:
    """Return a query's words, without the commonest unless it has no others."""
    words = list(dict.fromkeys(re.findall(r"[^\W_]+", _spaced(query))))[:_MOST_WORDS]
    return [word for word in words if not _COMMON.fullmatch(word)] or words


def _spaced(text: str) -> str:
    """Chinese, Japanese and Korean are indexed by characters and by pairs of them."""
    return _UNSPACED.sub(lambda run: f" {' '.join([*run[0], *map(str.__add__, run[0], run[0][1:])])} ", text)
