"""Refuse an answer that a paused run cannot take."""

from wayline.engine.run.entries import Answer, Question
from wayline.state.errors import ResumeError
from wayline.state.values import clip
from wayline.state.waits import NO_ANSWER, as_iso

DECIDED_AT = "__wayline_decided_at"
"""The config key of the time at which a server accepted the answers that a run is resumed with."""


def check_in_time(question: Question, earlier: Answer | None, decided_at: float) -> None:
    """Raise `ResumeError` for an answer that comes after its question's deadline."""
    if question.until is None or question.schema == NO_ANSWER:
        return
    if earlier.is_timeout if earlier else decided_at > question.until:
        raise ResumeError(
            f"The question {question.key} expired at {as_iso(question.until)}, so this answer was not taken. "
            "Go on with invoke(None, config)."
        )


def check_answer(id: str, answer: object, schema: object) -> None:
    """Raise `ResumeError` if an answer does not fit its question's JSON schema."""
    import jsonschema  # slow to import, and most runs never pause

    if schema == NO_ANSWER:
        raise ResumeError(
            f"The interrupt {id} waits for a time or an event, and takes no answer. Send an event with send_event, "
            "and go on with invoke(None, config)."
        )
    if isinstance(schema, dict) and (
        error := jsonschema.exceptions.best_match(jsonschema.Draft202012Validator(schema).iter_errors(answer))
    ):
        raise ResumeError(f"The decision for {id} is not valid, so it is still pending: {clip(error.message, 300)}.")
