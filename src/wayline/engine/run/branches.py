"""A fork leaves work on other branches of its thread. On a server, a write made there is not repeated unasked."""

from datetime import datetime
from typing import Any

from langgraph.types import StateSnapshot

from wayline.engine.run.journal import Journal
from wayline.state.values import digest
from wayline.state.writes import Write

_ENTRY = "other_branches"


async def writes_left_behind(journal: Journal, start: StateSnapshot) -> list[Write]:
    """The writes that may have taken effect, and that a fork from this checkpoint would not know of."""
    since = datetime.fromisoformat(str(start.created_at)).timestamp()
    return [write for write in await journal.writes_since(since) if write.status != "failed"]


async def note_other_branches(journal: Journal, start: StateSnapshot) -> None:
    calls = {digest(write.tool, write.args): True for write in await writes_left_behind(journal, start)}
    await journal.write(_ENTRY, {"value": calls})


def was_made_on_another_branch(journal: Journal, tool: str, args: dict[str, Any]) -> bool:
    return _ENTRY in journal.entries and digest(tool, args) in journal.entries[_ENTRY]["value"]
