"""Store JSON that repeats, such as a conversation that is in every `values` event, once for each thread.

Packed text is JSON in which long stretches are replaced by their digests. The stretches, packed in turn, are the
thread's parts. A long list becomes a tree of parts, so one more item adds only a few. JSON with no digest in it is
packed text too.
"""

import hashlib
import json
import re
from dataclasses import dataclass
from typing import Any

from wayline.serve.database import ROWS_PER_QUERY, Query, insert_rows
from wayline.serve.errors import NotFound

_MARK = "\x01"
"""JSON never holds this unescaped."""
_DIGEST = re.compile(f"{_MARK}([0-9a-f]{{32}})")
_SHORTEST_PART = 512
_BRANCHES = 4
_DEEPEST = 8
_SLICE = 2048


@dataclass(frozen=True)
class Packed:
    text: str
    parts: dict[str, str]
    """Those that no earlier text of the same `Packer` brought."""


class Packer:
    """What it packs must be stored in the same order."""

    def __init__(self) -> None:
        self._known: set[str] = set()
        self._new: dict[str, str] = {}

    def pack(self, data: Any) -> Packed:
        """Pack strict JSON data. Unpacked, it is what `json.dumps` writes."""
        self._new = {}
        text = self._text(data, _DEEPEST)
        self._known.update(self._new)
        return Packed(text, self._new)

    def _text(self, data: Any, depth: int) -> str:
        if len(text := json.dumps(data)) < _SHORTEST_PART:
            return text
        if depth and isinstance(data, list):
            return f"[{self._tree([self._text(item, depth - 1) for item in data], ', ')}]"
        if depth and isinstance(data, dict):
            fields = [f"{json.dumps(key)}: {self._text(item, depth - 1)}" for key, item in data.items()]
            return f"{{{self._tree(fields, ', ')}}}"
        return self._tree([text[start : start + _SLICE] for start in range(0, len(text), _SLICE)], "")

    def _tree(self, items: list[str], separator: str) -> str:
        """Join items. Only full groups become parts, since those stay the same when items are added."""
        level, rest = [self._part(item) for item in items], list[str]()
        while level:
            full = len(level) - len(level) % _BRANCHES
            rest = level[full:] + rest
            level = [self._part(separator.join(level[n : n + _BRANCHES])) for n in range(0, full, _BRANCHES)]
        return separator.join(rest)

    def _part(self, text: str) -> str:
        if len(text) < _SHORTEST_PART and text.count(_MARK) < _BRANCHES:
            return text
        digest = hashlib.blake2b(text.encode(), digest_size=16).hexdigest()
        if digest not in self._known:
            self._new[digest] = text
        return _MARK + digest


async def store_parts(query: Query, thread: str, packed: list[Packed]) -> None:
    rows = [(thread, *part) for each in packed for part in each.parts.items()]
    await insert_rows(query, "wayline_parts", rows, "ON CONFLICT DO NOTHING")


class Unpacker:
    """Keeps the parts that it has read, so that a stream reads each once."""

    def __init__(self, thread: str) -> None:
        self._thread = thread
        self._parts: dict[str, str] = {}

    def __contains__(self, digest: str) -> bool:
        return digest in self._parts

    async def load(self, query: Query, texts: list[str]) -> None:
        """Read the parts that the texts need."""
        while wanted := list({digest for text in texts for digest in _DIGEST.findall(text)}.difference(self._parts)):
            for start in range(0, len(wanted), ROWS_PER_QUERY):
                batch = wanted[start : start + ROWS_PER_QUERY]
                sql = f"SELECT * FROM wayline_parts WHERE thread = ? AND digest IN ({', '.join('?' * len(batch))})"
                if len(rows := await query(sql, self._thread, *batch)) < len(batch):
                    raise NotFound("The thread has been deleted.")
                self._parts.update((row["digest"], row["data"]) for row in rows)
            texts = [self._parts[digest] for digest in wanted]

    def unpack(self, text: str) -> str:
        return _DIGEST.sub(lambda found: self.unpack(self._parts[found[1]]), text)
