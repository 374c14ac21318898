"""Any callable as a LangChain tool, which gets exactly the arguments that a model was shown."""

import asyncio
import contextlib
import functools
import inspect
import math
import time
from collections.abc import AsyncIterator, Callable, Generator, Iterator
from contextvars import ContextVar
from inspect import Parameter
from typing import Any, NamedTuple

from langchain_core.callbacks import AsyncCallbackManagerForToolRun, CallbackManagerForToolRun
from langchain_core.messages.tool import ToolOutputMixin
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import run_in_executor
from langchain_core.tools import BaseTool, StructuredTool
from langchain_core.utils.pydantic import get_fields, is_pydantic_v1_subclass
from pydantic import BaseModel, InstanceOf
from pydantic.fields import FieldInfo

from wayline.engine.run.sync_async import TimeUp, callers_loop, in_background, in_thread, run_async, within
from wayline.engine.tools.callables import (
    Function,
    docstring_of,
    holds_table,
    is_async,
    name_of,
    signature_of,
    wanted,
    wants_callbacks,
)
from wayline.engine.tools.parameters import Parameters, shown_name, validated
from wayline.state.errors import AuthorError
from wayline.state.values import plain

_MISREAD = {"args", "kwargs", "self", "cls", "callbacks", "run_manager"}
"""Names that `@tool` renames or leaves out when it makes a schema."""
_WAY_IN = ("invoke", "ainvoke", "run", "arun", "_to_args_and_kwargs", "_parse_input", "_run", "_arun")
_BY_NAME = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)


class FunctionTool(StructuredTool):
    """`StructuredTool` passes arguments as keywords of its own methods, where one named `config` is overwritten."""

    parameters: InstanceOf[Parameters] | None = None
    """Set where the schema was made from the function here."""
    result_schema: dict[str, Any] | None = None
    """In place of the function's return annotation."""

    @property
    def function(self) -> Any:
        return self.func or self.coroutine

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        if self.parameters:
            return self.parameters.signature
        try:
            return signature_of(self.function)
        except (ValueError, TypeError):  # a built-in, or no function at all
            return inspect.Signature()

    def _to_args_and_kwargs(self, tool_input: Any, tool_call_id: str | None) -> tuple[Any, dict[str, Any]]:
        return (self._values(tool_input, tool_call_id), tool_call_id is not None), {}

    def _values(self, given: str | dict[str, Any], tool_call_id: str | None) -> dict[str, Any]:
        schema = self.args_schema
        if isinstance(given, str):
            given = {next(iter(self.args)): given}
        if self.parameters:
            return self.parameters.values(given)
        if isinstance(schema, dict):
            needed = (p.name for p in self.signature.parameters.values() if p.default is p.empty)
            declared = {name: (schema.get("properties") or {}).get(name) for name in needed}
            return {
                n: own["default"] for n, own in declared.items() if isinstance(own, dict) and "default" in own
            } | given
        if schema is not None and issubclass(schema, BaseModel):
            injected = {name: given[name] for name in self._injected_args_keys if name in given}
            return {**dict(validated(schema, given)), **injected}
        return super()._to_args_and_kwargs(given, tool_call_id)[1]

    def _run(  # type: ignore[override]
        self, values: dict[str, Any], as_message: bool, config: RunnableConfig, run_manager: CallbackManagerForToolRun
    ) -> Any:
        if self.func is None:
            raise NotImplementedError(f"{self.name} is async. Use ainvoke.")
        with _call.get().around(is_async=False):
            result = finished(self._call(self.func, values, config, run_manager))
        return self._for_message(result) if as_message else result

    async def _arun(  # type: ignore[override]
        self,
        values: dict[str, Any],
        as_message: bool,
        config: RunnableConfig,
        run_manager: AsyncCallbackManagerForToolRun,
    ) -> Any:
        if self.coroutine is None:
            return await run_in_executor(config, self._run, values, as_message, config, run_manager.get_sync())
        with _call.get().around(is_async=True):
            result = await afinished(self._call(self.coroutine, values, config, run_manager))
        return self._for_message(result) if as_message else result

    def _call(self, function: Function, values: dict[str, Any], config: RunnableConfig, run_manager: Any) -> Any:
        for name, parameter in self.signature.parameters.items():
            if wanted(parameter.annotation) is RunnableConfig:
                values = {**values, name: config}
            elif wants_callbacks(parameter) and values.get(name) is None:
                values = {**values, name: run_manager.get_child()}
        args, kwargs = self.parameters.arguments(values) if self.parameters else _placed(self.signature, values)
        return function(*args, **kwargs)

    def _for_message(self, result: Any) -> Any:
        """LangChain would put the `str` of anything but JSON in the message."""
        if self.response_format != "content" and isinstance(result, tuple) and len(result) == 2:
            return _as_content(result[0]), result[1]
        return _as_content(result)


def _as_content(result: Any) -> Any:
    parts = result if isinstance(result, list) else [result]
    return result if any(isinstance(part, ToolOutputMixin) for part in parts) else _call.get().as_data(result)


def _placed(signature: inspect.Signature, values: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    named = dict(values)
    by_place = (p for p in signature.parameters.values() if p.kind is Parameter.POSITIONAL_ONLY)
    return [named.pop(p.name, p.default) for p in by_place if p.name in named or p.default is not p.empty], named


def from_function(function: Any) -> BaseTool:
    if isinstance(function, list):
        raise AuthorError("tools holds a list of tools. Unpack it, as in [calculator, *file_tools(folder)].")
    if not callable(function) or (name := name_of(function)) == "<lambda>":
        raise AuthorError(f"{function!r} is not a tool. Give a named function, a LangChain tool or an agent.")
    if str(getattr(function, "__module__", "")).startswith("wayline.tools") and name.endswith(("_tool", "_tools")):
        raise AuthorError(f"{name} makes tools, and is not one. Call it, as in {name}(path).")
    settings: dict[str, Any] = {
        "coroutine" if is_async(function) else "func": function,
        "name": name,
        "description": docstring_of(function) or name.replace("_", " "),
    }
    if any(map(_is_pydantic_1, getattr(function, "__annotations__", {}).values())):
        return StructuredTool.from_function(**settings)
    parameters = Parameters.of(function, name)
    return FunctionTool(**settings, parameters=parameters, args_schema=parameters.schema())


def _is_pydantic_1(hint: Any) -> bool:
    return inspect.isclass(hint) and is_pydantic_v1_subclass(hint)


def exact(tool: BaseTool) -> BaseTool:
    """Return the `FunctionTool` to call in place of a `StructuredTool`. A tool of any other class stays as it is."""
    if not isinstance(tool, StructuredTool) or any(_overrides(tool, name) for name in _WAY_IN):
        return tool
    made = FunctionTool(**{name: getattr(tool, name) for name in StructuredTool.model_fields})
    function, model = tool.func or tool.coroutine, tool.args_schema
    is_inferred = getattr(model, "__module__", "") == "langchain_core.utils.pydantic"
    if function is None or not (model is None or (is_inferred and _is_misread(made.signature))):
        return made
    parameters = Parameters.of(function, tool.name)
    schema = parameters.schema()
    for name, field in get_fields(model).items() if isinstance(model, type) else ():  # as from `parse_docstring`
        own = schema["properties"].get(name.removeprefix("v__"))
        if own is not None and (description := getattr(field, "description", None)):
            own.setdefault("description", description)
    return made.model_copy(update={"parameters": parameters, "args_schema": schema})


def _overrides(tool: StructuredTool, name: str) -> bool:
    return getattr(type(tool), name) is not getattr(StructuredTool, name)


def _is_misread(signature: inspect.Signature) -> bool:
    return any(
        parameter.kind not in _BY_NAME
        or name in _MISREAD
        or name.startswith("_")
        or _has_alias(parameter)
        or (holds_table(parameter.annotation) and not wanted(parameter.annotation))
        or (wanted(parameter.annotation) is RunnableConfig and parameter.annotation is not RunnableConfig)
        for name, parameter in signature.parameters.items()
    )


def _has_alias(parameter: Parameter) -> bool:
    marks = (parameter.default, *getattr(parameter.annotation, "__metadata__", ()))
    return any(isinstance(mark, FieldInfo) and shown_name(parameter.name, mark) != parameter.name for mark in marks)


MOST_ITEMS = 1_000_000


Around = Callable[..., contextlib.AbstractContextManager[None]]


def _nothing_around(is_async: bool) -> contextlib.AbstractContextManager[None]:
    return contextlib.nullcontext()


class _Call(NamedTuple):
    deadline: float = math.inf
    loop: asyncio.AbstractEventLoop | None = None
    around: Around = _nothing_around
    """Wraps a `FunctionTool`'s function, inside LangChain's callbacks."""
    as_data: Callable[[Any], Any] = plain
    """Converts a result that LangChain is about to write into a message."""


_call = ContextVar("wayline_call", default=_Call())  # noqa: B039  (it cannot change)


@contextlib.contextmanager
def limited_to(seconds: float | None, around: Around, as_data: Callable[[Any], Any]) -> Iterator[None]:
    deadline = math.inf if seconds is None else time.monotonic() + seconds
    token = _call.set(_Call(deadline, callers_loop(), around, as_data))
    try:
        yield
    finally:
        _call.reset(token)


def call_sync(tool: BaseTool, given: Any, config: RunnableConfig) -> Any:
    """Call a tool under `limited_to`, to its end."""
    with (_nothing_around if isinstance(tool, FunctionTool) else _call.get().around)(is_async=False):
        return finished(tool.invoke(given, config))


async def call_async(tool: BaseTool, given: Any, config: RunnableConfig) -> Any:
    with (_nothing_around if isinstance(tool, FunctionTool) else _call.get().around)(is_async=True):
        return await afinished(tool.ainvoke(given, config))


def finished(result: Any) -> Any:
    """Finish what a sync function has only begun: await its coroutine or run its generator, within the call's time."""
    if inspect.isawaitable(result) or isinstance(result, AsyncIterator):
        call = _call.get()
        left = None if call.deadline == math.inf else call.deadline - time.monotonic()
        work = run_async(within(left, None, lambda: afinished(result)))
        return (asyncio.run_coroutine_threadsafe(work, call.loop) if call.loop else in_background(work)).result()
    return _items(result) if isinstance(result, Iterator) else result


async def afinished(result: Any) -> Any:
    while inspect.isawaitable(result):
        result = await result
    if isinstance(result, AsyncIterator):
        items: list[Any] = []
        async for item in result:
            items.append(item)
            _check(items)
        return items
    return await asyncio.wrap_future(in_thread(lambda: _items(result))) if isinstance(result, Iterator) else result


def _items(iterator: Iterator[Any]) -> list[Any]:
    """Collect the items. What a generator returns comes after what it yields."""
    items: list[Any] = []
    try:
        while True:
            items.append(next(iterator))
            _check(items)
    except StopIteration as end:
        return items if end.value is None else [*items, end.value]
    finally:
        if isinstance(iterator, Generator):
            iterator.close()


def _check(items: list[Any]) -> None:
    if time.monotonic() > _call.get().deadline:
        raise TimeUp
    if len(items) > MOST_ITEMS:
        raise TimeoutError(f"it was stopped after {MOST_ITEMS:,} items, and may never end")
