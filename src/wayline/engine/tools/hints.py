"""Read annotations: as pydantic needs them, as the schema of a result, and as requests for injected arguments."""

import dataclasses
import inspect
from collections import abc
from collections.abc import Iterator
from types import UnionType
from typing import Annotated, Any, NotRequired, Required, Union, get_args, get_origin, get_type_hints

from langchain_core.callbacks import BaseCallbackManager
from langchain_core.messages.tool import ToolOutputMixin
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import InjectedToolArg, InjectedToolCallId
from langgraph.prebuilt import InjectedState, InjectedStore, ToolRuntime
from pydantic import TypeAdapter
from typing_extensions import TypedDict, is_typeddict

from wayline.engine.tools.callables import Function, signature_of

_LAZY = (abc.Iterator, abc.Iterable, abc.Generator, abc.AsyncIterator, abc.AsyncIterable, abc.AsyncGenerator)


def return_schema(function: Function, *, has_artifact: bool = False) -> dict[str, Any]:
    """Of the result as plain data. Empty if there is no annotation, or one that has no schema."""
    try:
        hint = signature_of(function).return_annotation
        if get_origin(hint) in (abc.Awaitable, abc.Coroutine):
            hint = get_args(hint)[-1]
        if has_artifact:
            hint = get_args(hint)[0]
        if get_origin(hint) in _LAZY:
            hint = list[get_args(hint)[0]]  # type: ignore[misc]
        if inspect.isclass(kind := get_origin(hint) or hint) and issubclass(kind, ToolOutputMixin):
            return {}
        return TypeAdapter(for_pydantic(hint, is_result=True)).json_schema(mode="serialization")
    except Exception:
        return {}


def for_pydantic(hint: Any, *, is_result: bool = False, outer: tuple[Any, ...] = ()) -> Any:
    """On Python 3.11, pydantic refuses `typing.TypedDict`. In a result, a named tuple is an object."""
    is_record = is_result and inspect.isclass(hint) and _becomes_a_dict(hint)
    if is_record or (is_typeddict(hint) and not hasattr(hint, "__pydantic_config__")):
        if hint in outer:
            return dict
        fields = {}
        for name, (inner, is_required) in fields_of(hint).items():
            own = for_pydantic(inner, is_result=is_result, outer=(*outer, hint))
            fields[name] = own if is_required else NotRequired[own]
        rebuilt: Any = TypedDict(hint.__name__, fields)  # type: ignore[misc]
        rebuilt.__doc__ = None if is_record else hint.__doc__
        return rebuilt
    parts = tuple(for_pydantic(part, is_result=is_result, outer=outer) for part in get_args(hint))
    if all(new is old for new, old in zip(parts, get_args(hint), strict=True)):
        return hint
    origin: Any = Union if isinstance(hint, UnionType) else get_origin(hint)
    return origin[parts]


def _becomes_a_dict(kind: type) -> bool:
    is_plain_dataclass = dataclasses.is_dataclass(kind) and not hasattr(kind, "__pydantic_serializer__")
    return is_plain_dataclass or (issubclass(kind, tuple) and hasattr(kind, "_fields"))


def fields_of(record: Any) -> dict[str, tuple[Any, bool]]:
    """Each key of a `TypedDict`, a dataclass or a named tuple, with its type and whether it is required."""
    hints = get_type_hints(record, include_extras=True)
    if dataclasses.is_dataclass(record):
        return {field.name: (hints[field.name], True) for field in dataclasses.fields(record)}
    if hasattr(record, "_fields"):
        return {name: (hints.get(name, Any), True) for name in record._fields}
    return {name: _unmarked(hint, name in record.__required_keys__) for name, hint in hints.items()}


def _unmarked(hint: Any, is_required: bool) -> tuple[Any, bool]:
    """`__required_keys__` misses a `NotRequired` that was written under `from __future__ import annotations`."""
    origin, parts = get_origin(hint), get_args(hint)
    if origin in (Required, NotRequired):
        return parts[0], origin is Required
    if origin is Annotated:
        inner, is_required = _unmarked(parts[0], is_required)
        return Annotated[inner, *parts[1:]], is_required
    return hint, is_required


IDEMPOTENCY_KEY = "idempotency_key"
CALLBACKS = "callbacks"
_KINDS = (ToolRuntime, InjectedStore, InjectedToolCallId, InjectedState, InjectedToolArg)


def wanted(hint: Any) -> Any:
    """What an annotation asks for: one of `_KINDS`, an `InjectedState` with its field, or `RunnableConfig`."""
    for mark in _marks(hint):
        if mark is RunnableConfig:
            return RunnableConfig
        for kind in _KINDS:
            if isinstance(mark, kind) or (inspect.isclass(mark) and issubclass(mark, kind)):
                return kind if kind is not InjectedState else mark if isinstance(mark, kind) else InjectedState()
    return None


def wants_callbacks(parameter: inspect.Parameter) -> bool:
    """By LangChain's custom, unless its annotation says that it is something else."""
    marks = set(map(id, _marks(parameter.annotation)))
    return parameter.name == CALLBACKS and bool(marks & {id(parameter.empty), id(Any), id(BaseCallbackManager)})


def _marks(hint: Any) -> Iterator[Any]:
    origin, parts = get_origin(hint), get_args(hint)
    if origin is Annotated:
        yield from parts[1:]
        yield from _marks(parts[0])
    elif origin in (Union, UnionType):
        for part in parts:
            yield from _marks(part)
    else:
        yield origin or hint
