"""The records in a result's `trace`. The same ones arrive live from `stream(..., stream_mode="custom")`."""

from collections.abc import Mapping
from typing import Any

from wayline.state.budget import Usage
from wayline.state.errors import AuthorError
from wayline.state.requests import Requests
from wayline.state.trace import (
    AnswerToken,
    Call,
    Compacted,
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
)
from wayline.state.writes import Write

__all__ = [
    "AnswerToken",
    "Call",
    "Compacted",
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
    "Write",
    "request_of",
]


def request_of(result: Mapping[str, Any], call: ModelCall) -> dict[str, Any]:
    """The `messages`, `tools` and `schema` that one of a result's model calls was sent, as plain data."""
    if call.request is None:
        raise AuthorError("This call's request was not kept, as with trace_details=False, or was not sent by a server.")
    messages, tools = Requests(result["trace"], result.get("messages", ())).whole(call.request)
    return {"messages": messages, "tools": tools, "schema": call.request.schema}
