"""Which keys an agent or a workflow shares with the graph that has it as a node.

LangGraph shares every key of the same name. But a parent's `ledger` or `plan` may be anything of its own, so a key
that Wayline has named is shared only if the parent declares it with the type that Wayline gives it.
"""

import contextlib
from collections.abc import Iterable, Mapping
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from wayline.engine.run.live_state import has_reducer, value_with
from wayline.engine.run.stored_types import classes_in
from wayline.state.budget import Usage
from wayline.state.plan import Plan
from wayline.state.schema import Trace
from wayline.state.trace import Record
from wayline.state.writes import Write

_BY_CLASS = {"usage": Usage, "plan": Plan, "trace": Record, "ledger": Write}
"""Shared only with a key whose type names the class. A bare `list` or `Any` does not."""
_TEXTS = dict.fromkeys(("answer", "stop_reason", "stop_detail"), str)


def added_keys(accounts: Iterable[str]) -> dict[str, Any]:
    """Return the types of the keys that Wayline adds to a workflow's result."""
    return {"attachments": dict, **{key: _BY_CLASS[key] for key in accounts}}


def agent_keys(output: Any, *, is_judged: bool) -> dict[str, Any]:
    """Return the types of the keys that Wayline names in an agent. None stands for one that it is not built to fill."""
    return {**_BY_CLASS, **_TEXTS, "attachments": dict, "output": output, "passed": bool if is_judged else None}


def shared(values: Mapping[str, Any], ours: Mapping[str, Any], parent: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values without those of `ours` that the `parent`, given by its channels, uses for something else."""

    def is_shared(key: str) -> bool:
        kind = ours[key] or (None if values[key] is None else type(values[key]))
        hint = _type_of(parent.get(key))
        declared, own = classes_in(hint), classes_in(kind)
        if key in _BY_CLASS:
            return any(issubclass(each, own[0]) for each in declared)
        if not own or not declared or declared[0] is Any:  # a `Literal` names no class
            return kind is not None
        if not _takes_items(parent.get(key), values[key]):  # a `list[str]` holds no `str`
            declared = _outermost(hint)
        return any(_may_hold(each, own[0]) for each in declared)

    return {key: value for key, value in values.items() if key not in ours or is_shared(key)}


def _type_of(channel: object) -> Any:
    """Return the type that a key was declared with. The channel of a `Trace` keeps only `list` of that."""
    is_trace = getattr(channel, "reducer", None) is get_args(Trace)[1].reducer
    return Trace if is_trace else getattr(channel, "ValueType", Any)


def _outermost(hint: Any) -> list[type]:
    """Return the classes of which a value of this type is one: `list` and `int` for `list[str] | int`."""
    if get_origin(hint) in (Union, UnionType, Annotated):
        return [each for part in get_args(hint) for each in _outermost(part)]
    return classes_in(hint)[:1]


def _takes_items(channel: Any, value: Any) -> bool:
    """Whether a key's reducer takes this value as one item of a list."""
    with contextlib.suppress(Exception):  # the user's reducer, which takes no such value
        return has_reducer(channel) and value_with(channel, [], [value]) == [value]
    return False


def _may_hold(declared: type, own: type) -> bool:
    """Whether `own` is a subclass of `declared`. `issubclass` itself refuses a `TypedDict` or a protocol."""
    return declared in own.__mro__ or (declared.__module__ == "collections.abc" and issubclass(own, declared))
