"""Put a reference in place of a large value on its way into a checkpointer, and the value back on its way out.

A value here is a whole channel or write. It is serialised as the checkpointer would, and the bytes are stored as
ranges of packs. So a result is stored once, whichever records, messages or longer texts hold it.
"""

import dataclasses
import hashlib
import json
import re
import threading
import uuid
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, empty_checkpoint
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.types import Send
from pydantic import BaseModel

from wayline.engine.run import internals
from wayline.engine.run.savers import call_async, write_async
from wayline.engine.run.sync_async import either
from wayline.state.errors import ResumeError
from wayline.state.tables import loaded_class

LARGE = 65_536
"""In bytes, roughly."""
_MARK = "wayline:packed:"
"""A reference starts with this if the value is text, and otherwise has it as its key.

PostgreSQL's checkpointer keeps text in another table than the rest, so a reference must be of the same sort.
"""
_SCALARS = frozenset({type(None), bool, int, float})


def is_reference(value: object) -> bool:
    if type(value) is internals.DeltaSnapshot:
        value = value.value
    return value.startswith(_MARK) if isinstance(value, str) else isinstance(value, dict) and _MARK in value


def needs_packing(value: object) -> bool:
    """Whether a value is large, looks like a reference, or is text with a NUL, which PostgreSQL refuses."""
    if type(value) in _SCALARS:
        return False
    if is_reference(value) or (isinstance(value, str) and "\0" in value):
        return True
    return _is_large(value.value if type(value) is internals.DeltaSnapshot else value)


def _is_large(value: object) -> bool:
    """Estimate the size, at far less cost than serialising. A named tuple, such as LangGraph's markers, is small."""
    room, frame = LARGE, loaded_class("pandas", "DataFrame")
    parts: list[Any] = [value]
    for part in parts:
        kind = type(part)
        if kind in _SCALARS:
            continue
        if kind is str or kind is bytes:
            room -= len(part)
        elif kind is frame:
            room -= 64 * part.size
        else:
            inner = part if kind is list or kind is tuple else part.values() if kind is dict else _fields(part)
            room -= 8 * len(inner)
            if room > 0:
                parts += inner
        if room <= 0:
            return True
    return False


def _fields(value: Any) -> Any:
    if hasattr(value, "__dataclass_fields__") and not isinstance(value, type):
        if own := getattr(value, "__dict__", None):
            return own.values()
        return [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    if hasattr(type(value), "__pydantic_validator__") and isinstance(value, BaseModel):
        return vars(value).values()
    return [value.arg] if type(value) is Send else ()


class LargeValues:
    """Packs and unpacks one thread's values. It lasts for one run or reading, since threads can be deleted."""

    def __init__(self, saver: BaseCheckpointSaver[Any], thread: object) -> None:
        self._stored, self._packs = StoredValues(saver, thread), Packs()
        self._compressed: dict[str, bytes] = {}

    async def packed(self, value: Any, serde: SerializerProtocol) -> Any:
        """Store the value, and return its reference."""
        if type(value) is internals.DeltaSnapshot:
            return internals.DeltaSnapshot(await self.packed(value.value, serde))
        kind, data = _in_the_clear(serde).dumps_typed(value)
        ranges = self._packs.split(data)
        for name in dict.fromkeys(name for name, _, _ in ranges):  # another step's pack may not be stored yet
            if name not in self._compressed:
                self._compressed[name] = zlib.compress(self._packs[name], 1)
            await self._stored.keep({name: self._compressed[name]})
        reference = json.dumps([kind, ranges], separators=(",", ":"))
        return _MARK + reference if isinstance(value, str) else {_MARK: reference}

    async def whole(self, reference: Any, serde: SerializerProtocol) -> Any:
        if type(reference) is internals.DeltaSnapshot:
            return internals.DeltaSnapshot(await self.whole(reference.value, serde))
        kind, ranges = json.loads(reference.removeprefix(_MARK) if isinstance(reference, str) else reference[_MARK])
        needed = {name for name, _, _ in ranges if name not in self._packs}
        found = await self._stored.read(needed)
        if missing := needed - found.keys():
            raise ResumeError(
                f"A large value of this thread is gone: the checkpoint namespace wayline:{min(missing)} is empty. "
                "Copy or prune a thread with all its namespaces."
            )
        self._compressed |= found
        self._packs.add({name: zlib.decompress(data) for name, data in found.items()})
        return _in_the_clear(serde).loads_typed((kind, self._packs.join(ranges)))


def _in_the_clear(serde: SerializerProtocol) -> SerializerProtocol:
    """Return the serializer without encryption, under which no bytes match. The checkpointer encrypts the packs."""
    return serde.serde if isinstance(serde, EncryptedSerializer) else serde


ONLY_CHECKPOINT = str(uuid.UUID(int=0))
"""With one id, two steps that store the same value at once make one row."""


async def put_only_checkpoint(saver: BaseCheckpointSaver[Any], where: RunnableConfig, value: Any) -> None:
    """Store the one checkpoint of a namespace, with a value that is the same whoever stores it."""
    checkpoint, versions = empty_checkpoint(), {"value": _first_version(saver)}
    checkpoint["id"] = ONLY_CHECKPOINT
    checkpoint["channel_values"], checkpoint["channel_versions"] = {"value": value}, versions
    metadata = {"source": "update", "step": -1, "parents": {}}
    await either(saver.put, partial(write_async, saver, "put"), where, checkpoint, metadata, versions)


class StoredValues:
    """Large values, each stored once for a thread, under a name made from its content.

    Each is a checkpoint in a namespace of its own. So it is read only when it is needed, lasts from turn to turn, is
    out of other threads' reach, and is deleted with its thread. Without a checkpointer, it lasts as long as the run.
    """

    def __init__(self, saver: BaseCheckpointSaver[Any] | None, thread: object) -> None:
        self._saver, self._thread = saver, str(thread)
        self._held: dict[str, Any] = {}

    async def keep(self, values: Mapping[str, Any]) -> None:
        """Store values by name. Call this before anything that holds their names is stored."""
        for name, value in values.items():
            if self._saver and not await self.read([name]):
                await put_only_checkpoint(self._saver, self._where(name), value)
            self._held.setdefault(name, value)

    async def read(self, names: Iterable[str]) -> dict[str, Any]:
        """Return the values of these names, leaving out those that the thread does not have."""
        found, saver = {}, self._saver
        for name in names:
            if saver and name not in self._held:
                stored = await either(saver.get, partial(call_async, saver, "get"), self._where(name))
                self._held |= {name: stored["channel_values"]["value"]} if stored else {}
            if name in self._held:
                found[name] = self._held[name]
        return found

    def _where(self, name: str) -> RunnableConfig:
        return {"configurable": {"thread_id": self._thread, "checkpoint_ns": f"wayline:{name}"}}


def _first_version(saver: BaseCheckpointSaver[Any]) -> str | int | float:
    """Return a first channel version with no random part, since some checkpointers keep a row for each version."""
    version: str | int | float = saver.get_next_version(None, None)
    return re.sub(r"(?<=\.)[\d.e-]+$", "0", version) if isinstance(version, str) else version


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
    """Keeps bytes as ranges of packs, so that what a thread holds already is referred to wherever it recurs.

    Bytes are cut into pieces at places that their content decides, so the same content gives the same pieces at any
    offset. A piece that a pack holds is compared in full, and followed as far as it goes. The rest makes one new pack.
    """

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
        """Store `data`, and return the ranges from which `join` makes it again."""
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
        """Index the packs that were read. This waits until something is stored, since most readers store nothing."""
        while self._unindexed:
            pack, at = self._unindexed.pop(), 0
            while piece := bytes(pack.data[at : _next_cut(pack.data, at)]):
                self._places.setdefault(hash(piece), (pack, at))
                at += len(piece)


def _next_cut(data: bytes | bytearray, start: int) -> int:
    """Return where the next piece ends. One long multiplication serves as a rolling hash, with no loop in Python."""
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
