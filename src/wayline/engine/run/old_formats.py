"""Read what threads of format versions 1 and 2 hold.

Their journals were dicts of dicts, with each entry's kind in its key or its fields and no order but the clock's. What
is data today was only in a result's text. This is the one module that reads such text, or orders by such times.
"""

import builtins
import re
from bisect import bisect
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

from wayline.engine.run.entries import (
    Answer,
    Attachment,
    CallEnded,
    CallEntry,
    Declined,
    Entry,
    Moved,
    Question,
    Restarted,
    Result,
    Setback,
    Spent,
    StateChange,
    Traced,
    TryEnded,
    Withheld,
    WriteBegan,
)
from wayline.engine.run.ledger import intent_key
from wayline.state.calls import ERROR_BY_STATUS
from wayline.state.errors import Failure
from wayline.state.trace import Observation, Record, Started, StepResult
from wayline.state.values import as_text
from wayline.state.writes import Write, WriteStatus

Old = dict[str, Any]
_UNKNOWN = "It may still take effect."
_SHORTENED = re.compile(r"Only the first \d+ rows are shown\. Filter or aggregate\.|… and \d+ more; list a subfolder")
_BEFORE_1970 = 0x01B21DD213814000
"""In a checkpoint id's units of 100 nanoseconds, which count from 1582."""


def entries_of(old: dict[str, Old], thread: object) -> list[Entry]:
    """Return an old journal's entries in today's form and order."""
    found: list[Entry] = []
    writes_of_version_1 = 0
    for key, fields in sorted(old.items(), key=lambda item: _time_of(item[1])):
        if f"paused:{key}" in old:
            continue
        for entry in _entries(key, fields):
            if isinstance(entry, CallEnded) and "records" in fields and "write" not in fields and "usage" in fields:
                entry.write = _write_of_version_1(entry, writes_of_version_1, intent_key(thread, key))
                writes_of_version_1 += entry.write is not None
            if isinstance(entry, CallEntry) and entry.write:
                entry.checkpoint = _checkpoint_id_at(entry.write.at)
            if isinstance(entry, CallEnded):
                _add_failure(entry.observation, entry.write)
            found.append(entry)
        if "usage" in fields:
            found.append(Spent(usage=fields["usage"], meters=fields["meters"]))
    calls = [entry for entry in found if isinstance(entry, CallEntry)]
    for owner in {entry.owner for entry in calls}:
        writes = {entry.key: entry.write for entry in calls if entry.owner == owner and entry.write}
        ended = [entry.observation for entry in calls if entry.owner == owner and isinstance(entry, CallEnded)]
        complete_results(ended, list(writes.values()))
    return found


def _time_of(fields: Old) -> tuple[float, bool]:
    """Return an old entry's sort key. A write's start comes before its end, and both stand where it began."""
    if "update" in fields:
        return fields["update"][0] / 1e9, False
    write = fields.get("began") or fields.get("write") or fields.get("result", {}).get("write")
    records = fields.get("records") or fields.get("unfinished") or [None]
    return getattr(write or records[-1], "at", 0.0), "began" not in fields


def _entries(key: str, fields: Old) -> Iterator[Entry]:
    """Yield today's entries for one old entry. Early reads and a fork's list of writes are made again instead."""
    kind, _, name = key.partition(":")
    value: Any = fields.get("value")
    match fields:
        case {"records": [*_, Observation()] as records}:
            yield CallEnded(key=key, records=records, write=fields.get("write"), owner=fields.get("owner", ""))
        case {"records": records}:
            yield Result(key=key, value=value, records=records)
        case {"began": write}:
            yield WriteBegan(key=fields["branch"], write=write, owner=fields["owner"])
        case {"result": result, "args": args, "raised": raised}:
            tool = result["write"].tool if result["write"] else ""
            ending = {field: result[field] for field in ("status", "value", "artifact", "decision")}
            records = [Observation(id="", tool=tool, args=args, **ending)]
            tried = TryEnded(key=name, records=records, write=result["write"], usage=result["usage"])
            yield replace(tried, command=result["command"], has_raised=raised)
        case {"update": [_, node, name, update]}:
            yield StateChange(key=node, name=name, update=update)
        case {"unfinished": records}:
            yield Traced(key=key, records=records)
        case {"schema": schema}:
            yield Question(key=name, schema=schema)
        case {"command": command}:
            yield Result(key=f"{name}|result", value=[value, command])
        case _ if kind == "answer":
            yield Answer(key=name, value=value)
        case _ if kind in ("rejected", "refused"):
            yield Declined(key=name, decision=value)
        case _ if kind == "calls":
            yield Traced(key=f"{name.rpartition(':')[0]}|calls", records=value)
        case _ if kind == "stopped short":
            yield Setback(key=name.partition(":")[0], writes=value)
        case _ if kind == "attachment":
            yield Attachment(key=name)
        case _ if kind == "withheld":
            yield Withheld(key=name, text=value)
        case _ if kind == "moved":
            yield Moved(key=name, origin=value)
        case _ if kind == "rerun":
            yield Restarted(key=value["name"], task=value["task"], edits=value["edits"])


def _write_of_version_1(entry: CallEnded, number: int, key: str) -> Write | None:
    """Make a ledger's write from a call that ran, since version 1 had no ledger."""
    call = entry.observation
    if call.read_only or any(isinstance(record, Started) for record in entry.records):
        return None
    is_unknown = call.status == "stopped" or as_text(call.value).endswith(_UNKNOWN)
    status: WriteStatus = "done" if call.status == "done" else "unknown" if is_unknown else "failed"
    write = Write(number=number, tool=call.tool, args=call.args, status=status, key=key, path=call.path)
    return replace(write, at=call.at, seconds=call.seconds)


def _checkpoint_id_at(seconds: float) -> str:
    """Return the start of the id that LangGraph gives a checkpoint at this time."""
    ticks = f"{int(seconds * 1e7) + _BEFORE_1970:015x}"
    return f"{ticks[:8]}-{ticks[8:12]}-6{ticks[12:]}"


def _add_failure(call: Observation, write: Write | None) -> None:
    """Give an old observation its `Failure`, so that a resumed program gets the exception that it got before."""
    if call.status == "done":
        return
    message = as_text(call.value)
    raised = re.match(r"(\w+): ", message) if call.status == "failed" else None
    if raised:
        kind, message = getattr(builtins, raised[1], Exception), message[raised.end() :]
    else:
        kind = TimeoutError if message.startswith(f"{call.tool} gave no result") else ERROR_BY_STATUS[call.status]
    call.failure = Failure.of(kind if isinstance(kind, type) else Exception, message)
    if write:
        write.is_own_error = write.status == "failed" and raised is not None and raised[1] != "ToolException"
        call.failure = call.failure.like(write)


def complete_results(records: Iterable[Record], writes: Sequence[Write]) -> None:
    """Fill in `shortened`, `writes_seen` and `writes_beside` for the calls and steps of an old run, from its ledger."""
    all_begun_by = list(accumulate((write.at for write in writes), max))
    all_ended_by = list(accumulate((write.at + write.seconds for write in writes), max))
    last_call: dict[tuple[str, ...], float] = {}
    for record in records:
        if isinstance(record, Observation):
            began = last_call[record.path] = record.at
        elif isinstance(record, StepResult):  # after a resume, a step's own time is that of its replay
            began = min(record.at, last_call.get((*record.path, record.step.id), record.at))
        else:
            continue
        record.shortened |= _is_shortened(record.value)
        if not record.writes_seen:
            record.writes_seen = bisect(all_begun_by, began)
            latest = writes[bisect(all_ended_by, began) : record.writes_seen]
            record.writes_beside = [write.number for write in latest if write.at + write.seconds > began]


def in_order(records: Iterable[Record]) -> list[Record]:
    """Sort an old run's records by their times. The end of a call or a step comes after all that happened inside it."""
    endings = (Observation, StepResult)
    return sorted(records, key=lambda record: record.at + record.seconds if isinstance(record, endings) else record.at)


def was_cut(text: str) -> bool:
    """Return whether an old tool message, which has no note of that, shows only part of its result."""
    return "To read on, call" in text


def _is_shortened(value: object) -> bool:
    note = value.get("note") if isinstance(value, dict) else value[-1] if isinstance(value, list) and value else None
    return isinstance(note, str) and bool(_SHORTENED.fullmatch(note))
