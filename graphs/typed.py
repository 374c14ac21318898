"""What type checkers know of a compiled graph: its input, its result, its context, its events and its nodes."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable, Generator, Mapping, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Generic, Literal, NotRequired, Protocol, TypeAlias, Unpack, overload

from langchain_core.messages import AnyMessage, MessageLikeRepresentation
from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.runtime import RunControl
from langgraph.types import (
    All,
    CachePolicy,
    Command,
    Durability,
    GraphOutput,
    Interrupt,
    RetryPolicy,
    StreamMode,
    StreamPart,
    TimeoutPolicy,
    TracePolicy,
)
from typing_extensions import TypedDict, TypeVar

from wayline.engine.run.internals import StateNode
from wayline.graphs.compiled import Configs, Graph
from wayline.nodes.node_runtime import NodeRuntime
from wayline.state.budget import Usage
from wayline.state.media import Attachments
from wayline.state.plan import Plan
from wayline.state.trace import AnyRecord, Event, StopReason
from wayline.state.writes import Write

InputT = TypeVar("InputT", default=Any)
OutputT = TypeVar("OutputT", default=Any)
ContextT = TypeVar("ContextT", default=Any)
ResultT = TypeVar("ResultT", default=Any)
Modes = StreamMode | Sequence[StreamMode]


class Task(TypedDict, total=False):
    """An agent's input, where that is more than the task's text."""

    task: str | None
    inputs: Mapping[str, Any] | None
    messages: Sequence[MessageLikeRepresentation]


class Result(TypedDict, Generic[OutputT]):
    """An agent's result. Read `output` only if `stop_reason` is `done`. A paused run has `__interrupt__`."""

    answer: str
    output: OutputT
    stop_reason: StopReason | None
    stop_detail: str
    passed: bool | None
    usage: Usage
    plan: Plan | None
    trace: list[AnyRecord]
    ledger: list[Write]
    messages: list[AnyMessage]
    attachments: NotRequired[Attachments]
    __interrupt__: NotRequired[list[Interrupt[Any]]]


class ExtendedResult(dict[str, Any], Generic[OutputT]):
    """For type checkers, a `Result` that has keys of the user's too. At run time it is a plain dict."""

    if TYPE_CHECKING:

        @overload  # type: ignore[no-overload-impl]
        def __getitem__(self, key: Literal["output"], /) -> OutputT: ...
        @overload
        def __getitem__(self, key: Literal["answer", "stop_detail"], /) -> str: ...
        @overload
        def __getitem__(self, key: str, /) -> Any: ...


class _Options(TypedDict, Generic[ContextT], total=False):
    context: ContextT | None
    print_mode: Modes
    interrupt_before: All | Sequence[str] | None
    interrupt_after: All | Sequence[str] | None
    durability: Durability | None
    control: RunControl | None
    debug: bool | None


class _AnyOptions(_Options[ContextT], total=False):
    """With those that change what a call returns."""

    stream_mode: Modes | None
    output_keys: str | Sequence[str] | None
    subgraphs: bool
    version: Literal["v1", "v2"]


Config = RunnableConfig | None
Given: TypeAlias = InputT | Command[Any] | None


class _Typed(Graph, Generic[InputT, ResultT, OutputT, ContextT]):
    """`ResultT` is what `invoke` returns, and `OutputT` the `value` of what it returns with `version="v2"`."""

    if TYPE_CHECKING:

        @overload  # type: ignore[override, no-overload-impl]
        def invoke(
            self, input: Given[InputT], config: Config = None, **options: Unpack[_Options[ContextT]]
        ) -> ResultT: ...
        @overload
        def invoke(
            self,
            input: Given[InputT],
            config: Config = None,
            *,
            version: Literal["v2"],
            **options: Unpack[_Options[ContextT]],
        ) -> GraphOutput[OutputT]: ...
        @overload
        def invoke(
            self, input: Given[InputT], config: Config = None, **options: Unpack[_AnyOptions[ContextT]]
        ) -> Any: ...

        @overload  # type: ignore[override, no-overload-impl]
        async def ainvoke(
            self, input: Given[InputT], config: Config = None, **options: Unpack[_Options[ContextT]]
        ) -> ResultT: ...
        @overload
        async def ainvoke(
            self,
            input: Given[InputT],
            config: Config = None,
            *,
            version: Literal["v2"],
            **options: Unpack[_Options[ContextT]],
        ) -> GraphOutput[OutputT]: ...
        @overload
        async def ainvoke(
            self, input: Given[InputT], config: Config = None, **options: Unpack[_AnyOptions[ContextT]]
        ) -> Any: ...

        @overload  # type: ignore[override, no-overload-impl]
        def stream(
            self,
            input: Given[InputT],
            config: Config = None,
            *,
            stream_mode: Literal["custom"],
            **options: Unpack[_Options[ContextT]],
        ) -> Generator[Event]: ...
        @overload
        def stream(
            self,
            input: Given[InputT],
            config: Config = None,
            *,
            version: Literal["v2"],
            stream_mode: Modes | None = None,
            subgraphs: bool = False,
            **options: Unpack[_Options[ContextT]],
        ) -> Generator[StreamPart[Any, OutputT]]: ...
        @overload
        def stream(
            self, input: Given[InputT], config: Config = None, **options: Unpack[_AnyOptions[ContextT]]
        ) -> Generator[Any]: ...

        @overload  # type: ignore[override, no-overload-impl]
        def astream(
            self,
            input: Given[InputT],
            config: Config = None,
            *,
            stream_mode: Literal["custom"],
            **options: Unpack[_Options[ContextT]],
        ) -> AsyncGenerator[Event]: ...
        @overload
        def astream(
            self,
            input: Given[InputT],
            config: Config = None,
            *,
            version: Literal["v2"],
            stream_mode: Modes | None = None,
            subgraphs: bool = False,
            **options: Unpack[_Options[ContextT]],
        ) -> AsyncGenerator[StreamPart[Any, OutputT]]: ...
        @overload
        def astream(
            self, input: Given[InputT], config: Config = None, **options: Unpack[_AnyOptions[ContextT]]
        ) -> AsyncGenerator[Any]: ...

        def batch(  # type: ignore[override]
            self,
            inputs: Sequence[Given[InputT]],
            config: Configs = None,
            *,
            return_exceptions: bool = False,
            **options: Unpack[_Options[ContextT]],
        ) -> list[ResultT]: ...

        async def abatch(  # type: ignore[override]
            self,
            inputs: Sequence[Given[InputT]],
            config: Configs = None,
            *,
            return_exceptions: bool = False,
            **options: Unpack[_Options[ContextT]],
        ) -> list[ResultT]: ...

        def retry_failed(self, config: RunnableConfig, **options: Unpack[_Options[ContextT]]) -> ResultT: ...  # type: ignore[override]

        async def aretry_failed(self, config: RunnableConfig, **options: Unpack[_Options[ContextT]]) -> ResultT: ...  # type: ignore[override]


class Agent(_Typed[str | Task, Result[OutputT], Result[OutputT], ContextT]):
    """What `build_agent` returns, as in `Agent[list[Finding], User]`."""


class ExtendedAgent(_Typed[str | Mapping[str, Any], ExtendedResult[OutputT], ExtendedResult[OutputT], ContextT]):
    """A team, or an agent with a `state_schema` or middleware. Its input and result may have further keys."""


class CompiledWorkflow(_Typed[InputT, dict[str, Any], OutputT, ContextT]):
    """What `Workflow.compile` returns. As in LangGraph, its result has the output's class under `version="v2"`."""


class _TakesRuntime(Protocol[ContextT]):
    def __call__(self, state: Any, /, *, runtime: NodeRuntime[ContextT]) -> Any: ...


NodeAction: TypeAlias = (
    Callable[[Any], Any]
    | Callable[[Any, NodeRuntime[ContextT]], Any]
    | Callable[[Any, Any, Any], Any]
    | _TakesRuntime[ContextT]
    | StateNode[Any, ContextT]
)


class NodeOptions(TypedDict, total=False):
    """LangGraph's options for a node."""

    defer: bool
    metadata: dict[str, Any] | None
    input_schema: type[Any] | None
    retry_policy: RetryPolicy | Sequence[RetryPolicy] | None
    cache_policy: CachePolicy[Any] | None
    error_handler: Callable[..., Any] | Runnable[Any, Any] | None
    timeout: float | timedelta | TimeoutPolicy | None
    trace_policy: TracePolicy | None
