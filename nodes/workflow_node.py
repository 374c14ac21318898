"""Run a workflow's own node inside the run, and give it a `NodeRuntime` if it asks for one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.graph.state import CompiledStateGraph
from langgraph.pregel.protocol import PregelProtocol

from wayline.engine.run import internals
from wayline.engine.run.child import below_node
from wayline.engine.run.live_state import Extension, LiveState, fields_of
from wayline.engine.run.meter import OutOfBudget
from wayline.engine.run.reentry import leave_open
from wayline.engine.run.retrying import report_not_reached
from wayline.engine.run.scope import RUN, Run, Scope
from wayline.engine.run.stopping import as_part_of_run, in_node
from wayline.engine.run.sync_async import DualRunnable, either
from wayline.engine.run.waits import stay_paused
from wayline.engine.tools.tool import Toolbox
from wayline.nodes.fan_out import among_branches
from wayline.nodes.node_calls import NodeCalls
from wayline.nodes.node_runtime import runtime_for
from wayline.nodes.own import parameters_of
from wayline.state.errors import AgentStopped, AuthorError
from wayline.state.trace import Record


def add_runtimes(graph: CompiledStateGraph[Any, Any, Any, Any], tools: Toolbox, keys: Mapping[str, object]) -> None:
    """Wrap the nodes of a compiled workflow that are functions or chains. The builder keeps them as they were written.

    `keys` are the state's channels, which the tools that a node calls may read and update.
    """
    extension = Extension({key: Annotated[Any, channel] for key, channel in keys.items() if key != "messages"})
    for name in graph.builder.nodes:
        node = graph.nodes[name]
        if not isinstance(node.bound, PregelProtocol | DualRunnable):
            function = internals.function_of(node.bound)
            bound = internals.with_function_wrapped(node.bound, as_part_of_run)
            graph.nodes[name] = node.copy({"bound": WorkflowNode(bound, function, name, tools, extension)})


@dataclass(frozen=True)
class Returned:
    """What a node returned, on the way to the node's writers."""

    value: Any
    records: Sequence[Record] = ()
    writes: Sequence[tuple[str, Any]] = ()
    """The updates of the tools that it called."""


@dataclass(eq=False)
class WorkflowNode(DualRunnable):
    """One of a workflow's own nodes. The writes of all of them are in the workflow's own ledger."""

    inner: Runnable[Any, Any]
    function: Callable[..., Any] | None
    """None for a runnable of another kind, such as `prompt | model`."""
    node: str
    tools: Toolbox
    extension: Extension

    def __post_init__(self) -> None:
        asked = parameters_of(self.function) if self.function else {}
        self._runtimes = [name for name, what in asked.items() if what == "runtime"]
        for name in ("__module__", "__qualname__"):  # LangGraph tells nodes apart by these in a cache
            setattr(self, name, getattr(self.function or self.inner, name, None))

    async def _run(self, state: Any, config: RunnableConfig) -> Returned:
        run: Run = config["configurable"][RUN]
        run.events.listener = run.events.listener or internals.listener(config)
        scope = below_node(Scope(run.journal.resolved(config), in_node(run, config)))
        async with among_branches(scope):
            await stay_paused(scope)
            return await self._visit(scope, state, config)

    async def _visit(self, scope: Scope, state: Any, config: RunnableConfig) -> Returned:
        live = LiveState(fields_of(state), self.extension, scope.run.journal, scope.key, None)
        is_async = self.function is getattr(self.inner, "afunc", None)
        calls = NodeCalls(
            self.node, self.function, scope.but(state=live), self.tools, None, is_async=is_async, may_use_reserve=True
        )
        try:
            async with calls.opened(config) as config:
                given = dict.fromkeys(self._runtimes, runtime_for(calls, config))
                value = await either(self.inner.invoke, self.inner.ainvoke, state, config, **given)
        except OutOfBudget as error:
            result: dict[str, object] = {"stop_reason": "budget", "stop_detail": str(error), "trace": scope.records}
            advice = await leave_open(scope)
            raise AgentStopped(f"{self.node!r} stopped with 'budget'. {error}", result, advice) from error
        report_not_reached(scope, f"{scope.key}|branch:", scope.records)
        if live.for_parent():
            raise AuthorError(
                f"A tool that {self.node!r} called returned a Command for the parent graph. "
                "Have it return a value, and return the Command from the node."
            )
        return Returned(value, scope.records, live.writes())
