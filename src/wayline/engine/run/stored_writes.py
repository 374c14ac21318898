"""Read a ledger's lines out of a journal's entries."""

import uuid
from dataclasses import replace
from typing import Any

from wayline.engine.run.ledger import Line
from wayline.state.trace import Observation, Started
from wayline.state.values import as_text, clip, digest
from wayline.state.writes import Write, WriteStatus

RESULT_SHOWN = 300


def intent_key(thread: object, branch: str) -> str:
    """The idempotency key of an intent that is first tried in this branch."""
    return str(uuid.UUID(digest(thread, branch)))


def unfinished_writes(entries: dict[str, Any]) -> dict[str, tuple[str, Line]]:
    """Each write's owner and line by its branch, as it was entered before it started."""
    begun = [entry for key, entry in entries.items() if key.startswith("began:") and f"paused:{key}" not in entries]
    return {entry["branch"]: (entry["owner"], Line(entry["began"], has_ended=False)) for entry in begun}


def finished_writes(entries: dict[str, Any], thread: object) -> dict[str, tuple[str, Line]]:
    calls = {key: entry for key, entry in entries.items() if _is_call(entry)}
    old = sorted((key for key in calls if "write" not in calls[key]), key=lambda key: calls[key]["records"][-1].at)
    migrated = {key: _write_of_version_1(calls[key], number, intent_key(thread, key)) for number, key in enumerate(old)}
    return {
        key: (entry.get("owner", ""), Line(write, True, entry["records"][-1].value, has_value=True))
        for key, entry in calls.items()
        if (write := _write_in(entry) or migrated.get(key))
    }


def stored_beside(write: Write | None, call: Observation) -> dict[str, Any]:
    """A call's entry has its result in the observation, so the write is stored without the same again."""
    if write and write.result == _start_of(call):
        return {"write": replace(write, result=""), "same": True}
    return {"write": write}


def _write_in(entry: dict[str, Any]) -> Write | None:
    write: Write | None = entry.get("write")
    return replace(write, result=_start_of(entry["records"][-1])) if write and entry.get("same") else write


def _start_of(call: Observation) -> str:
    return clip(as_text(call.value), RESULT_SHOWN)


def _is_call(entry: dict[str, Any]) -> bool:
    return bool(entry.get("records")) and isinstance(entry["records"][-1], Observation)


def _write_of_version_1(entry: dict[str, Any], number: int, key: str) -> Write | None:
    call: Observation = entry["records"][-1]
    is_subagent = any(isinstance(record, Started) for record in entry["records"])
    if "usage" not in entry or call.read_only or is_subagent:  # only a call that ran has a cost
        return None
    result = as_text(call.value)
    is_unknown = call.status == "stopped" or result.endswith("It may still take effect.")
    status: WriteStatus = "done" if call.status == "done" else "unknown" if is_unknown else "failed"
    return Write(
        number=number,
        tool=call.tool,
        args=call.args,
        status=status,
        result=_start_of(call),
        key=key,
        path=call.path,
        at=call.at,
        seconds=call.seconds,
    )
