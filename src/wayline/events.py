"""The records in a result's `trace`. The same ones arrive live from `stream(..., stream_mode="custom")`."""

import functools
import json
from collections.abc import Mapping
from typing import Any, get_args

from pydantic import TypeAdapter

from wayline.state.budget import Usage
from wayline.state.errors import AuthorError, Failure
from wayline.state.requests import Requests
from wayline.state.trace import (
    AnswerToken,
    Call,
    Compacted,
    Event,
    Finished,
    Judged,
    Learned,
    Lesson,
    ModelCall,
    Observation,
    Planned,
    Record,
    Repair,
    Routed,
    Started,
    StepResult,
    StepStarted,
    Thought,
    Visit,
    Waited,
)
from wayline.state.values import plain
from wayline.state.writes import Write

__all__ = [
    "AnswerToken",
    "Call",
    "Compacted",
    "Event",
    "Failure",
    "Finished",
    "Judged",
    "Learned",
    "Lesson",
    "ModelCall",
    "Observation",
    "Planned",
    "Record",
    "Repair",
    "Routed",
    "Started",
    "StepResult",
    "StepStarted",
    "Thought",
    "Usage",
    "Visit",
    "Waited",
    "Write",
    "from_json",
    "request_of",
    "to_json",
]


def request_of(result: Mapping[str, Any], call: ModelCall) -> dict[str, Any]:
    """The `messages`, `tools` and `schema` that one of a result's model calls was sent, as plain data."""
    if call.request is None:
        raise AuthorError("This call's request was not kept, as with trace_details=False, or was not sent by a server.")
    messages, tools = Requests(result["trace"], result.get("messages", ())).whole(call.request)
    return {"messages": messages, "tools": tools, "schema": call.request.schema}


def to_json(given: Mapping[str, Any] | Record) -> dict[str, Any]:
    """Return a result, or one event, as JSON data. NaN and infinity, which JSON lacks, become null."""
    data = plain(given if isinstance(given, Record) else {"trace": [], **given})
    return dict(json.loads(json.dumps(data), parse_constant=lambda name: None))


def from_json(data: Mapping[str, Any]) -> dict[str, Any]:
    """Give the trace, ledger and usage their types back. Records of kinds that are unknown are left out."""
    readers = _readers()
    trace = [readers[record["kind"]].validate_python(record) for record in data["trace"] if record["kind"] in readers]
    ledger = {"ledger": TypeAdapter(list[Write]).validate_python(data["ledger"])} if "ledger" in data else {}
    usage = {"usage": TypeAdapter(Usage).validate_python(data["usage"])} if "usage" in data else {}
    return {**data, **ledger, **usage, "trace": trace}


@functools.cache
def _readers() -> dict[str, TypeAdapter[Any]]:
    return {kind.kind: TypeAdapter(kind) for kind in get_args(Event)}
