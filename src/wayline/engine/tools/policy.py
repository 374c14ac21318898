"""How a tool is run, and how several policies for one tool combine."""

import functools
from dataclasses import dataclass, fields
from typing import Any, Self, TypeVar, cast

from langchain_core.tools import BaseTool

from wayline.engine.tools.callables import layers
from wayline.state.calls import Rule
from wayline.state.errors import AuthorError

POLICY = "wayline_policy"
_GIVEN = "_given"
"""Where a policy keeps the names of the settings that it was given, as opposed to defaults."""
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
    max_result: int = 8000
    """How many characters of a result the model is shown at once."""

    def __post_init__(self) -> None:
        if not isinstance(self.needs_approval, bool | AnyRule) and not callable(self.needs_approval):
            object.__setattr__(self, "needs_approval", bool(self.needs_approval))
        if (self.timeout is not None and self.timeout <= 0) or min(self.retries, self.backoff, self.max_result - 1) < 0:
            raise AuthorError("ToolPolicy: timeout and max_result must be above 0, retries and backoff 0 or more.")

    def __call__(self, tool: T) -> T:
        if isinstance(tool, BaseTool):
            tool.metadata = {**(tool.metadata or {}), POLICY: self}
            return tool
        try:
            setattr(tool, POLICY, self)
        except AttributeError:  # a bound method, a built-in or a frozen object
            return cast("T", self(functools.partial(cast("Any", tool))))
        return tool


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
