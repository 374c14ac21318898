"""Serve the live state to code that reads and writes it through the config, as the files of deepagents do."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any

from wayline.nodes.runtime import internals
from wayline.nodes.runtime.scope import Scope


@asynccontextmanager
async def with_channels(scope: Scope, author: str) -> AsyncIterator[Scope]:
    """As in LangGraph, the code sees its own writes at once, and they count only if it ends well."""
    live = scope.run.live
    if not (added := live.added_keys()):
        yield scope
        return
    (read_stored, send_on), sent = internals.channel_access(scope.config), list[dict[str, Any]]()

    def read(key: str | list[str], fresh: bool = False) -> Any:
        if isinstance(key, str) and key in added:
            return live.value_after(key, [update[key] for update in sent if fresh and key in update])
        return read_stored(key, fresh)

    def send(writes: Sequence[tuple[str, Any]]) -> None:
        sent.extend({key: value} for key, value in writes if key in added)
        send_on([write for write in writes if write[0] not in added])

    yield replace(scope, config=internals.with_channel_access(scope.config, read, send))
    for update in sent:
        await live.update(scope.key, update, author)
