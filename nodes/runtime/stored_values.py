"""Large values, each stored once for a thread, under a name made from its content.

Each is a checkpoint in a namespace of its own in the thread's checkpointer. So it is read only when it is needed,
lasts from turn to turn, is out of other threads' reach, and is deleted with its thread.
"""

import re
import uuid
from collections.abc import Iterable, Mapping
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, empty_checkpoint

from wayline.nodes.runtime.effects import either

_ONLY_CHECKPOINT = str(uuid.UUID(int=0))
"""With one id, two steps that store the same value at once make one row."""


class StoredValues:
    """Without a checkpointer, they last as long as the run."""

    def __init__(self, saver: BaseCheckpointSaver[Any] | None, thread: object) -> None:
        self._saver, self._thread = saver, str(thread)
        self._held: dict[str, Any] = {}

    async def keep(self, values: Mapping[str, Any]) -> None:
        """Call this before anything that holds their names is stored."""
        for name, value in values.items():
            if self._saver and not await self.read([name]):
                checkpoint, versions = empty_checkpoint(), {"value": _first_version(self._saver)}
                checkpoint["id"] = _ONLY_CHECKPOINT
                checkpoint["channel_values"], checkpoint["channel_versions"] = {"value": value}, versions
                metadata = {"source": "update", "step": -1, "parents": {}}
                await either(self._saver.put, self._saver.aput, self._where(name), checkpoint, metadata, versions)
            self._held.setdefault(name, value)

    async def read(self, names: Iterable[str]) -> dict[str, Any]:
        """Names that the thread does not have are left out."""
        found, saver = {}, self._saver
        for name in names:
            if saver and name not in self._held and (stored := await either(saver.get, saver.aget, self._where(name))):
                self._held[name] = stored["channel_values"]["value"]
            if name in self._held:
                found[name] = self._held[name]
        return found

    def _where(self, name: str) -> RunnableConfig:
        return {"configurable": {"thread_id": self._thread, "checkpoint_ns": f"wayline:{name}"}}


def _first_version(saver: BaseCheckpointSaver[Any]) -> str | int | float:
    """Without its random part, since some checkpointers keep a row for each version."""
    version: str | int | float = saver.get_next_version(None, None)
    return re.sub(r"(?<=\.)[\d.e-]+$", "0", version) if isinstance(version, str) else version
