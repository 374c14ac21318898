"""A user's node in an agent's graph: `@node`, which says where a function goes."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from wayline.state.errors import AuthorError

NEXT = "next"
"""The outcome of a node that names none."""
STOP = "stop"
STEP = "step"
"""The place after each step of a plan."""
OUT_OF_BUDGET = "budget"
"""Not for a function to return: it leads to the best answer so far."""


@dataclass(frozen=True)
class OwnNode:
    """What `@node` makes. Calling it calls the function."""

    function: Callable[..., Any]
    name: str
    before: str | None
    after: str | None
    outcomes: Mapping[str, str]
    max_visits: int

    def __post_init__(self) -> None:
        if not self.name.isidentifier():
            raise AuthorError(f"A node cannot be named {self.name!r}. Give it a name such as node(name='verify').")
        if self.before is not None and self.after is not None:
            raise AuthorError(f"The node {self.name!r} has both before= and after=. Keep one.")
        if not isinstance(self.outcomes, Mapping) or not all(
            isinstance(word, str) and word for pair in self.outcomes.items() for word in pair
        ):
            raise AuthorError(f'The outcomes of {self.name!r} must name nodes, as in outcomes={{"replan": "plan"}}.')
        for outcome in self.outcomes:
            if outcome in (STOP, OUT_OF_BUDGET) or (outcome == NEXT and self.has_place):
                raise AuthorError(f"The outcome {outcome!r} of {self.name!r} is built in. Leave it out, or rename it.")
        if not self.has_place and NEXT not in self.outcomes:
            raise AuthorError(
                f"The node {self.name!r} needs a place: before= or after=. "
                f'If only outcomes lead to it, say where it goes on to: outcomes={{"{NEXT}": ...}}.'
            )
        if self.max_visits < 1:
            raise AuthorError(f"The max_visits of {self.name!r} must be 1 or more.")
        if not self._takes("state", **dict.fromkeys(self.asks_for)):
            raise AuthorError(f"The node {self.name!r} must take (state) or (state, runtime).")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    @property
    def has_place(self) -> bool:
        return self.before is not None or self.after is not None

    @property
    def sees_plans_first(self) -> bool:
        """Whether the node may refuse a plan or a step, so that no step can start while the plan is being written."""
        return self.before == "execute" or self.after in ("plan", "plan.planned", STEP)

    @property
    def asks_for(self) -> dict[str, str]:
        """By the name of each parameter after the state, what it is given."""
        return parameters_of(self.function)

    @property
    def takes_runtime(self) -> bool:
        return "runtime" in self.asks_for.values()

    @property
    def is_async(self) -> bool:
        forms = (self.function, inspect.unwrap(self.function), type(self.function).__call__)
        return any(map(inspect.iscoroutinefunction, forms))

    def _takes(self, *args: str, **kwargs: None) -> bool:
        try:
            inspect.signature(self.function).bind(*args, **kwargs)
        except TypeError:
            return False
        return True


_BY_NAME = ("runtime", "config", "store", "writer")
_LANGGRAPHS = ("error", "previous")
"""The other parameters that LangGraph fills in by name."""


def parameters_of(function: Callable[..., Any]) -> dict[str, str]:
    """Return which of `_BY_NAME` each of a node's parameters gets, in a workflow as in an agent.

    The runtime also goes to a parameter of its type, and to a second one that has no default and no other meaning.
    """
    try:
        _, *parameters = inspect.signature(function).parameters.values()
    except ValueError:  # it takes nothing, or is a built-in with no signature
        return {}
    found = {}
    for place, each in enumerate(parameters):
        is_second = place == 0 and each.default is each.empty and each.kind is each.POSITIONAL_OR_KEYWORD
        if each.name in _BY_NAME:
            found[each.name] = each.name
        elif re.search(r"\bNodeRuntime\b", str(each.annotation)) or (is_second and each.name not in _LANGGRAPHS):
            found[each.name] = "runtime"
    return found


def node(
    *,
    before: str | None = None,
    after: str | None = None,
    outcomes: Mapping[str, str] | None = None,
    name: str | None = None,
    max_visits: int = 10,
) -> Callable[[Callable[..., Any]], OwnNode]:
    """Make a function, sync or async, a node for `build_agent(nodes=[...])`.

    It takes the state, and a `NodeRuntime` if it has a second parameter. It returns None to go on, or a dict of
    updates, which may also hold an `outcome` and its `reason`. The outcome `stop` ends the run as failed.

    Args:
        before: A node of the strategy, such as `"think"` or `"finish"`.
        after: A node of the strategy, one outcome of it such as `"think.call"`, `"answer"` for every answer, or
            `"step"` for each step of a plan that succeeds.
        outcomes: The node that each outcome leads to, as in `{"replan": "plan"}`.
        name: Its name in the graph. By default, the function's.
        max_visits: How often it may run with none of the strategy's nodes in between. Then the run stops with `loop`.
    """

    def decorate(function: Callable[..., Any]) -> OwnNode:
        named = name or getattr(function, "__name__", repr(function))
        return OwnNode(function, str(named), before, after, outcomes or {}, max_visits)

    return decorate
