"""Writes as text: a summary of a ledger for whoever decides next, and the notes that messages keep of them."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AnyMessage, ToolMessage

from wayline.state.trace import Observation
from wayline.state.values import as_text, call_text, clip, count_tokens
from wayline.state.writes import Write

HEADING = "Calls already made, which may have changed things:"
_LABELS = {"done": "", "failed": "FAILED: ", "unknown": "OUTCOME UNKNOWN: "}
_LONG = 20


def summary(writes: Sequence[Write]) -> str:
    """List the writes, a line each. A long ledger loses results and what its calls have in common, but no call."""
    if not writes:
        return ""
    if len(writes) <= _LONG:
        return "\n".join([HEADING, *map(_line, writes)])
    groups: dict[tuple[str, ...], list[Write]] = {}
    kinds: dict[str, set[str]] = {}
    for write in writes:
        kinds.setdefault(write.tool, set()).add(_kind_of_result(write))
    for write in writes:  # tools also report failure as a result, so results that differ are kept apart if they are few
        kind = _kind_of_result(write) if len(kinds[write.tool]) <= _LONG else ""
        alone = "" if write.asked is None else str(write.number)  # a group would not show the edit
        groups.setdefault((write.tool, write.status, kind, alone, *write.args), []).append(write)
    return "\n".join(
        [HEADING, *(_group(group) if len(group) > 2 else "\n".join(map(_line, group)) for group in groups.values())]
    )


def summary_within(writes: Sequence[Write], tokens: int) -> str:
    """Return `summary`, but with the oldest writes only counted where the whole would exceed `tokens`."""
    counted = 0
    while count_tokens(text := summary(writes[counted:])) > tokens:
        counted += max(1, (len(writes) - counted) // 5)
    counts = Counter(f"{write.tool} ({write.status})" for write in writes[:counted])
    older = ", ".join(f"{count} of {kind}" for kind, count in counts.items())
    if not older:
        return text
    return f"{text or HEADING}\nAnd earlier calls, too many to list, so look before you repeat one: {older}."


def _kind_of_result(write: Write) -> str:
    """Return a write's result without what differs from call to call: its arguments and numbers."""
    result = write.result
    for value in write.args.values():
        result = result.replace(as_text(value), "") if len(as_text(value)) > 1 else result
    return re.sub(r"\S*\d\S*", "", result)


def _line(write: Write) -> str:
    return f"{as_ran(write)} -> {_LABELS[write.status]}{write.result}"


def as_ran(write: Write) -> str:
    """Show a write's call, and also what was asked for if a person changed it."""
    call = short_call(write.tool, write.args)
    if write.asked is None:
        return call
    return f"{call} (a person changed it from {short_call(write.tool, write.asked)}, and that decision stands)"


def short_call(tool: str, args: dict[str, Any], limit: int = 300) -> str:
    short = {name: clip(value, limit) if isinstance(value, str) else value for name, value in args.items()}
    return call_text(tool, short)


def _group(writes: list[Write]) -> str:
    first = writes[0]
    varying = [name for name in first.args if any(write.args[name] != first.args[name] for write in writes)]
    common = {name: value for name, value in first.args.items() if name not in varying}
    head = f"{short_call(first.tool, common, 100)} {len(writes)} times"
    if varying:
        head += f", with {', '.join(varying)} = {'; '.join(_distinct(writes, varying))}"
    results = Counter(write.result for write in writes).most_common()
    others = " and so on" if len(results) > 1 else ""
    return f"{head} -> {_LABELS[first.status]}{results[0][0]}{others}"


def _distinct(writes: list[Write], names: list[str]) -> list[str]:
    """Return each call's values, as short as they can be and still tell the calls apart."""
    whole = [tuple(as_text(write.args[name]) for name in names) for write in writes]
    for limit in (60, 300):
        short = [tuple(value if len(value) <= limit else f"{value[:limit]}…" for value in values) for values in whole]
        if len(set(short)) == len(set(whole)):
            whole = short
            break
    return [", ".join(values) + (f" ({count} times)" if count > 1 else "") for values, count in Counter(whole).items()]


WRITES = "writes"
"""The key, in an answer's `response_metadata`, of the writes that steps and subagents made for it."""


def note_outcome(result: ToolMessage, call: Observation) -> None:
    """Add to a result's notes how its call ended, where the messages would not show that."""
    notes = result.response_metadata
    if call.decision == "edit":
        notes["edited_to"] = _short(call.args)
    if call.status != "done" and call.read_only:
        notes["read_only"] = True
    elif call.failure and call.failure.is_unknown:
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
