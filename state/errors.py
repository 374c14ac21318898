"""Errors, classed by who can act on them."""

from collections.abc import Sequence

from wayline.state.writes import Write


class WaylineError(Exception):
    """The base of every error that Wayline raises."""

    ledger: Sequence[Write] = ()
    """If it ended a run, what the run had written by then."""


class AuthorError(WaylineError, ValueError):
    """A mistake in the program or its input. The message names the fix."""


class PlanError(AuthorError):
    """A plan that cannot be read or run. If a model wrote it, the message goes back to the model."""


class ReplyError(WaylineError, ValueError):
    """A reply that cannot be used. The message is written for the model, and goes back to it."""


class ProviderError(WaylineError):
    """The model's endpoint failed, after any retries. With a checkpointer, the run can be resumed."""


class ResumeError(AuthorError):
    """A thread cannot be resumed as asked. It is left as it was."""


class ToolError(WaylineError):
    """A call from your own node gave no result. `status` is `failed`, `invalid`, `rejected` or `held`."""

    def __init__(self, message: str, status: str = "failed") -> None:
        super().__init__(message)
        self.status = status


class AgentStopped(WaylineError):
    """An agent in a `Workflow` stopped short of an answer. `result` holds the work that it did."""

    def __init__(self, message: str, result: dict[str, object] | None = None) -> None:
        super().__init__(message)
        self.result = result or {}
