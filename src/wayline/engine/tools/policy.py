"""How a tool is run: its policy, and how the policies that apply to one tool combine."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from datetime import timedelta
from typing import Any, Self, TypeVar, cast

from langchain_core.tools import BaseTool

from wayline.engine.tools.callables import layers
from wayline.state.calls import Rule
from wayline.state.errors import AuthorError

POLICY = "wayline_policy"
_GIVEN = "_given"
"""Where a policy keeps the names of the settings that it was given, as opposed to defaults."""
_CENTURY = timedelta(days=36_500).total_seconds()
T = TypeVar("T")


class _NotesWhatIsGiven:
    """Notes the names that a policy is made with. In `ToolPolicy` itself, this would hide the real signature."""

    def __new__(cls, **given: object) -> Self:
        policy = super().__new__(cls)
        vars(policy)[_GIVEN] = tuple(given)
        return policy


@dataclass(frozen=True, kw_only=True)
class ToolPolicy(_NotesWhatIsGiven):
    """How a tool is run. Use it as a decorator, or give it to `build_agent(tool_policy=...)`."""

    timeout: float | None = 120.0
    """Seconds for one try. An agent that is used as a tool is bounded by the budget instead."""
    safe_to_repeat: bool = False
    """Whether a call that raised or timed out may be tried again."""
    read_only: bool = False
    """The tool changes nothing, so the order of its calls does not matter."""
    retries: int = 2
    backoff: float = 0.5
    """Seconds before the first retry. Each later wait is twice as long."""
    needs_approval: bool | Rule = False
    """Whether each call waits for a person, or a function of the call that says whether this one does."""
    approval_timeout: timedelta | float | None = None
    """How long a call waits for approval. It then does not run. A number is in seconds."""
    max_result: int = 8000
    """How many characters of a result the model is shown at once."""
    max_concurrency: int | None = None
    """How many calls of the tool in one ReAct reply may run at once. By default reads overlap, and writes do not."""
    identity: Sequence[str] | None = None
    """The arguments that make two calls the same write, such as `["order"]`. By default, all do."""
    fails_with: Sequence[type[BaseException]] = ()
    """The errors that the tool raises only if it has not acted, besides `ToolException`."""
    key_lifetime: timedelta | float = timedelta(hours=23)
    """How long the service remembers an idempotency key. A number is in seconds."""

    def __post_init__(self) -> None:
        if not isinstance(self.needs_approval, bool | AnyRule) and not callable(self.needs_approval):
            object.__setattr__(self, "needs_approval", bool(self.needs_approval))
        if (self.timeout is not None and self.timeout <= 0) or min(self.retries, self.backoff, self.max_result - 1) < 0:
            raise AuthorError("ToolPolicy: timeout and max_result must be above 0, retries and backoff 0 or more.")
        if self.max_concurrency is not None and (type(self.max_concurrency) is not int or self.max_concurrency < 1):
            raise AuthorError("ToolPolicy: max_concurrency must be a whole number, 1 or more.")
        is_time = isinstance(self.approval_timeout, timedelta | int | float) and self.approval_timeout is not True
        if self.approval_timeout is not None and not (is_time and 0 < (self.approval_seconds or 0) < _CENTURY):
            raise AuthorError("ToolPolicy: approval_timeout is a timedelta or a number of seconds, above 0.")
        self._check_write_settings()

    def _check_write_settings(self) -> None:
        """Check the settings for writes, and give each one form. Lists become tuples, so a policy can be hashed."""
        if self.identity is not None:
            if not _is_list_of(self.identity, lambda name: isinstance(name, str)):
                raise AuthorError('ToolPolicy: identity is a list of argument names, such as ["order"].')
            object.__setattr__(self, "identity", tuple(self.identity))
        if not _is_list_of(self.fails_with, lambda kind: isinstance(kind, type) and issubclass(kind, BaseException)):
            raise AuthorError("ToolPolicy: fails_with is a list of exception classes, such as [CardDeclined].")
        object.__setattr__(self, "fails_with", tuple(self.fails_with))
        if not isinstance(self.key_lifetime, timedelta | int | float) or self.key_seconds < 0:
            raise AuthorError("ToolPolicy: key_lifetime is a timedelta or a number of seconds, 0 or more.")

    @property
    def key_seconds(self) -> float:
        return _seconds(self.key_lifetime)

    @property
    def approval_seconds(self) -> float | None:
        return None if self.approval_timeout is None else _seconds(self.approval_timeout)

    def __call__(self, tool: T) -> T:
        if isinstance(tool, BaseTool):
            tool.metadata = {**(tool.metadata or {}), POLICY: self}
            return tool
        try:
            setattr(tool, POLICY, self)
        except AttributeError:  # a bound method, a built-in or a frozen object
            return cast("T", self(functools.partial(cast("Any", tool))))
        return tool


def _seconds(time: timedelta | float) -> float:
    return time.total_seconds() if isinstance(time, timedelta) else time


def _is_list_of(given: object, fits: Callable[[object], bool]) -> bool:
    return isinstance(given, list | tuple | set | frozenset) and all(map(fits, given))


class AnyRule(tuple[Rule, ...]):
    """The rules of several policies for one tool. A call waits if any of them says so."""

    __slots__ = ()


def own_policy(tool: BaseTool) -> ToolPolicy | None:
    """Return the policy on the tool or on its function, however that has been wrapped since."""
    function = getattr(tool, "func", None) or getattr(tool, "coroutine", None)
    found = [(tool.metadata or {}).get(POLICY), *(getattr(layer, POLICY, None) for layer in layers(function))]
    policies = list(dict.fromkeys(filter(None, found)))
    return functools.reduce(_over, policies) if policies else None


def _over(outer: ToolPolicy, inner: ToolPolicy) -> ToolPolicy:
    return ToolPolicy(**_given(inner) | _given(outer))


def rules_in(needs_approval: object) -> tuple[Rule, ...]:
    if isinstance(needs_approval, AnyRule):
        return needs_approval
    return (needs_approval,) if callable(needs_approval) else ()


def layered(default: ToolPolicy | None, own: ToolPolicy | None, named: ToolPolicy | None) -> ToolPolicy:
    """Combine policies, each changing only what it was given. Only the `named` one can switch an approval off."""
    settings: dict[str, Any] = {}
    for policy in (default, own):
        settings |= _given(policy)
    if needs := [policy.needs_approval for policy in (default, own) if policy and policy.needs_approval]:
        rules = [need for need in needs if callable(need)]
        settings["needs_approval"] = AnyRule(rules) if rules == needs else True
    return ToolPolicy(**settings | _given(named))


def _given(policy: ToolPolicy | None) -> dict[str, Any]:
    if policy is None:
        return {}
    names = vars(policy)[_GIVEN]
    if len(names) == len(fields(policy)):  # as `dataclasses.replace` gives them, meant or not
        names = [field.name for field in fields(policy) if getattr(policy, field.name) != field.default]
    return {name: getattr(policy, name) for name in names}
