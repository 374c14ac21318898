"""Read a run out of whatever holds it: a result, a thread's state, or the JSON of either from a server."""

from collections.abc import Mapping
from typing import Any

from langgraph.types import GraphOutput, StateSnapshot

from wayline.engine.run.unfinished import UNFINISHED
from wayline.records import from_json
from wayline.state.errors import AuthorError


def run_in(subject: object) -> Mapping[str, Any] | None:
    """A result with a typed trace. It may also have `__interrupt__`, `__error__`, and the `__next__` nodes."""
    if isinstance(subject, StateSnapshot):
        return _of_state(subject)
    if isinstance(subject, GraphOutput):
        subject = {**subject.value, "__interrupt__": subject.interrupts}
    if not isinstance(subject, Mapping):
        return None
    if "trace" not in subject and isinstance(subject.get("values"), Mapping):
        subject = _of_served_state(subject)
    if "trace" not in subject:
        return {**subject, "trace": []} if "__error__" in subject else None
    if not any(isinstance(record, Mapping) for record in subject["trace"]):
        return subject
    try:
        return from_json(subject)
    except (ValueError, LookupError, TypeError):
        raise AuthorError("This result's `trace` is not a Wayline run's, so it cannot be drawn.") from None


def error_of(error: object, node: str = "") -> dict[str, str]:
    """In the form that a server gives."""
    message = f"{type(error).__name__}: {error}" if isinstance(error, BaseException) else str(error)
    return {"message": message, "node": node}


def _of_state(state: StateSnapshot) -> Mapping[str, Any] | None:
    if not isinstance(state.values, Mapping) or "trace" not in state.values:
        return None
    metadata: Mapping[str, Any] = state.metadata or {}
    failed = next((task for task in state.tasks if task.error), None)
    return {
        **state.values,
        "trace": [*state.values["trace"], *metadata.get(UNFINISHED, ())],
        "__interrupt__": state.interrupts,
        "__next__": state.next,
        "__error__": failed and error_of(failed.error, failed.name),
    }


def _of_served_state(state: Mapping[str, Any]) -> Mapping[str, Any]:
    asked = state.get("interrupts") or []
    asked = [each for task in asked.values() for each in task] if isinstance(asked, Mapping) else asked
    errors = [error_of(task["error"], task["name"]) for task in state.get("tasks", ()) if task["error"]]
    ending = {"__interrupt__": asked, "__next__": state.get("next", ()), "__error__": next(iter(errors), None)}
    return {**state["values"], **ending}
