"""The records in a result's `trace`. The same ones arrive live from `stream(..., stream_mode="custom")`."""

from wayline.state.budget import Usage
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
]
