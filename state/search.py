"""Ranked search over texts in memory: BM25, by SQLite's FTS5."""

import re
import sqlite3
import threading
import weakref
from collections.abc import Iterable, Sequence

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
        """The numbers of the documents that hold any of these `keywords`, best first."""
        if not words:
            return []
        with self._lock:  # each word is quoted, so that nothing in a query is syntax
            found = self._rows.execute(
                "SELECT rowid FROM found WHERE found MATCH ? ORDER BY bm25(found, 3, 1), rowid LIMIT ?",
                (" OR ".join(f'"{word}"' for word in words), limit),
            ).fetchall()
        return [number for (number,) in found]


def keywords(query: str) -> list[str]:
    """Its words, without the commonest unless it has no others."""
    words = list(dict.fromkeys(re.findall(r"[^\W_]+", _spaced(query))))[:_MOST_WORDS]
    return [word for word in words if not _COMMON.fullmatch(word)] or words


def _spaced(text: str) -> str:
    """Chinese, Japanese and Korean are indexed by characters and by pairs of them."""
    return _UNSPACED.sub(lambda run: f" {' '.join([*run[0], *map(str.__add__, run[0], run[0][1:])])} ", text)
