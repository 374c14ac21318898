"""Errors, classed by who can act on them, and a failed call as stored data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from wayline.state.classes import full_name, names_with_bases
from wayline.state.values import Compact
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

    is_still_paused = False
    """Whether a changed graph inside the run was refused before it did anything. Its caller counts as paused too."""


class ToolError(WaylineError):
    """A call from your own node gave no result. `status` is `failed`, `invalid`, `rejected` or `held`."""

    def __init__(self, message: str, status: str = "failed") -> None:
        super().__init__(message)
        self.status = status


class ApprovalExpired(ToolError, TimeoutError):
    """Nobody approved a call within its `approval_timeout`, so it did not run. Its `status` is `rejected`."""


class MadeOnce(RuntimeError):
    """The class of the failure of a write that was held for good, so that its caller is not told how to insist."""


class AgentStopped(WaylineError):
    """A `Workflow`, or an agent or a node in it, stopped short of its end. `result` holds the work that it did."""

    def __init__(self, message: str, result: dict[str, object] | None = None, advice: str = "") -> None:
        super().__init__(f"{message} {advice}".strip())
        self.reason, self.result = message, result or {}


@dataclass(frozen=True)
class Failure(Compact):
    """Why a call gave no result. Checkpoints store the class by module and name, so neither may change."""

    classes: list[str]
    """The error's class and its bases, most specific first. Each has its module, as in `builtins.KeyError`."""
    message: str
    """The error's own text, without its class."""
    may_have_acted: bool = False
    """Whether the call may have taken effect all the same."""
    is_own_error: bool = False
    """Whether the tool's own code raised. The call has then failed, even if it acted first."""

    @classmethod
    def of(cls, kind: type, message: str, may_have_acted: bool = False) -> "Failure":
        return cls(names_with_bases(kind), message, may_have_acted)

    @property
    def is_unknown(self) -> bool:
        """Whether nobody knows how the call ended, as after a timeout or a crash."""
        return self.may_have_acted and not self.is_own_error

    def like(self, write: Write) -> "Failure":
        """Return this failure with the doubt that the ledger has about a write."""
        return replace(self, may_have_acted=write.may_have_acted, is_own_error=write.is_own_error)

    def is_a(self, kind: type) -> bool:
        return full_name(kind) in self.classes
