"""The parameters of a tool that come from the run, and never from the model."""

import inspect
from collections.abc import Iterator
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from langchain_core.callbacks import BaseCallbackManager
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import InjectedToolArg, InjectedToolCallId
from langgraph.prebuilt import InjectedState, InjectedStore, ToolRuntime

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
