"""Bytes as ranges of *packs*, so that what a thread holds already is referred to, wherever it stands in new bytes.

Bytes are cut into pieces at places that their content decides, so the same content gives the same pieces at any
offset. A piece that a pack holds is a match, and is followed for as long as it goes. The rest makes one new pack.
"""

import hashlib
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

Range = tuple[str, int, int]
"""A pack's name, and a start and an end in it."""

_SHORTEST, _LONGEST = 256, 16_384
_WINDOW = 2048
_REACH = 24
"""A cut depends on about this many bytes before it."""
_MIXER = int.from_bytes(hashlib.blake2b(digest_size=_REACH).digest(), "little")
_MARKS = bytes(2 if byte < 16 else 1 if byte < 20 else 0 for byte in range(256))
_CUT = b"\1\2"
"""In mixed bytes that are translated by `_MARKS`, this comes once in 1,024."""


@dataclass(eq=False)
class _Pack:
    name: str
    data: bytes | bytearray


class Packs:
    """Those of one thread that this run has made or read. A match is compared in full, so a hash decides nothing."""

    def __init__(self) -> None:
        self._by_name: dict[str, _Pack] = {}
        self._places: dict[int, tuple[_Pack, int]] = {}
        """Where a piece starts, by its hash."""
        self._unindexed: list[_Pack] = []
        self._lock = threading.Lock()

    def __contains__(self, name: str) -> bool:
        return name in self._by_name

    def __getitem__(self, name: str) -> bytes | bytearray:
        return self._by_name[name].data

    def add(self, stored: Mapping[str, bytes]) -> None:
        with self._lock:
            for name, data in stored.items():
                if name not in self._by_name:
                    self._by_name[name] = pack = _Pack(name, data)
                    self._unindexed.append(pack)

    def join(self, ranges: list[Range]) -> bytes:
        return b"".join(memoryview(self[name])[start:end] for name, start, end in ranges)

    def split(self, data: bytes) -> list[Range]:
        """The ranges that `join` makes `data` of again."""
        with self._lock:
            self._index()
            new = _Pack("", bytearray())
            parts: list[tuple[_Pack, int, int]] = []
            for pack, start, end in self._parts(data, new):
                if parts and parts[-1][0] is pack and parts[-1][2] == start:
                    start = parts.pop()[1]
                parts.append((pack, start, end))
            if new.data:
                new.name, new.data = f"pack:{hashlib.sha256(new.data).hexdigest()[:32]}", bytes(new.data)
                self._by_name[new.name] = new
            return [(pack.name, start, end) for pack, start, end in parts]

    def _parts(self, data: bytes, new: _Pack) -> Iterator[tuple[_Pack, int, int]]:
        at = 0
        while at < len(data):
            piece = data[at : _next_cut(data, at)]
            pack, start = self._places.get(hash(piece), (new, len(new.data)))
            length = _common_length(data, at, pack.data, start)
            if length < len(piece):
                pack, start, length = new, len(new.data), len(piece)
                self._places[hash(piece)] = new, start
                new.data += piece
            yield pack, start, start + length
            at += length

    def _index(self) -> None:
        """Put off until something is stored, since most readers store nothing."""
        while self._unindexed:
            pack, at = self._unindexed.pop(), 0
            while piece := bytes(pack.data[at : _next_cut(pack.data, at)]):
                self._places.setdefault(hash(piece), (pack, at))
                at += len(piece)


def _next_cut(data: bytes | bytearray, start: int) -> int:
    """One long multiplication mixes each byte with those before it: a rolling hash, with no loop in Python."""
    last = min(start + _LONGEST, len(data))
    for at in range(start + _SHORTEST, last, _WINDOW):
        window = data[at - 2 * _REACH : at + _WINDOW + 1]
        mixed = (int.from_bytes(window, "little") * _MIXER).to_bytes(len(window) + _REACH, "little")
        if (found := mixed.translate(_MARKS).find(_CUT, 2 * _REACH, len(window))) >= 0:
            return at + found - 2 * _REACH
    return last


def _common_length(data: bytes, at: int, other: bytes | bytearray, start: int) -> int:
    length, step = 0, 65_536
    most = min(len(data) - at, len(other) - start)
    while step := min(step, most - length):
        if data.startswith(other[start + length : start + length + step], at + length):
            length += step
        else:
            step //= 2
    return length
