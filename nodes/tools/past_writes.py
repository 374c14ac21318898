"""The writes that a conversation's messages tell of. A run's ledger ends with the run, and these outlast it."""

from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AnyMessage, ToolMessage

from wayline.nodes.runtime.ledger import Ledger
from wayline.state.trace import Observation
from wayline.state.values import as_text, clip
from wayline.state.writes import Write

WRITES = "writes"
"""The key, in an answer's `response_metadata`, of the writes that steps and subagents made for it."""


def note_outcome(result: ToolMessage, call: Observation, ledger: Ledger) -> None:
    """Add to a result's notes what the ledger knows of its call, and the messages would not show."""
    notes = result.response_metadata
    if call.decision == "edit":
        notes["edited_to"] = _short(call.args)
    if call.status != "done" and call.read_only:
        notes["read_only"] = True
    elif call.status != "done" and any(w.status == "unknown" for w in ledger.unsettled(call.tool, call.args)):
        notes["outcome"] = "unknown"


def as_notes(writes: Sequence[Write]) -> list[dict[str, Any]]:
    return [
        {"tool": write.tool, "args": _short(write.args), "status": write.status, "result": write.result}
        for write in writes
    ]


def _short(args: dict[str, Any]) -> dict[str, Any]:
    return {name: clip(text, 300) if len(text := as_text(value)) > 300 else value for name, value in args.items()}


def writes_in(messages: Sequence[AnyMessage]) -> list[Write]:
    found: list[dict[str, Any]] = []
    asked: dict[str | None, Any] = {}
    for message in messages:
        notes = message.response_metadata
        if message.type == "ai":
            asked = {call["id"]: call for call in message.tool_calls}
            found += notes.get(WRITES, [])
        elif message.type == "tool" and message.tool_call_id in asked and not notes.keys() & {"read_only", "held"}:
            call, status = asked[message.tool_call_id], "done" if message.status == "success" else "failed"
            about = {"status": notes.get("outcome", status), "result": clip(message.text, 200)}
            found.append({"tool": call["name"], "args": notes.get("edited_to", call["args"]), **about})
    return [Write(number=number, **write) for number, write in enumerate(found)]
