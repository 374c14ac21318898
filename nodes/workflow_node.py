"""Run a workflow's own node inside the run, and give it a `NodeRuntime` if it asks for one."""

import inspect
import re
from dataclasses import dataclass
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.graph.state import CompiledStateGraph

from wayline.engine.run.live_state import Extension, LiveState, fields_of
from wayline.engine.run.meter import OutOfBudget
from wayline.engine.run.scope import RUN, Run, Scope
from wayline.engine.run.sync_async import DualRunnable, either
from wayline.engine.tools.tool import Toolbox
from wayline.nodes.node_runtime import NodeCalls
from wayline.state.errors import AgentStopped
from wayline.state.trace import Record


def add_runtimes(graph: CompiledStateGraph[Any, Any, Any, Any], tools: Toolbox) -> None:
    """Wrap the nodes of a compiled workflow that take a `NodeRuntime`. The builder keeps them as they were written."""
    for name in graph.builder.nodes:
        node = graph.nodes[name]
        if parameter := _runtime_parameter(node.bound):
            graph.nodes[name] = node.copy({"bound": WorkflowNode(node.bound, name, parameter, tools)})


def _runtime_parameter(node: Runnable[Any, Any]) -> str | None:
    """Return the name of the parameter that is annotated `NodeRuntime`. The annotation may be text."""
    function = getattr(node, "func", None) or getattr(node, "afunc", None)
    parameters = inspect.signature(function).parameters.values() if function else ()
    return next((each.name for each in parameters if re.search(r"\bNodeRuntime\b", str(each.annotation))), None)


@dataclass(frozen=True)
class Returned:
    """What a node returned, with the records of its calls, on the way to the node's writers."""

    value: Any
    records: list[Record]


@dataclass(eq=False)
class WorkflowNode(DualRunnable):
    """One of a workflow's own nodes. The writes of all of them are in the workflow's own ledger."""

    inner: Runnable[Any, Any]
    node: str
    parameter: str
    tools: Toolbox

    async def _run(self, state: Any, config: RunnableConfig) -> Returned:
        run: Run = config["configurable"][RUN]
        scope = Scope(run.journal.resolved(config), run)
        scope = scope.but(state=LiveState(fields_of(state), Extension(), run.journal, scope.key, run.state))
        is_async = getattr(self.inner, "func", None) is None
        calls = NodeCalls(self.node, scope, self.tools, None, is_async=is_async, may_use_reserve=True)
        try:
            async with calls.opened() as runtime:
                value = await either(self.inner.invoke, self.inner.ainvoke, state, config, **{self.parameter: runtime})
        except OutOfBudget as error:
            result: dict[str, object] = {"stop_reason": "budget", "stop_detail": str(error), "trace": scope.records}
            raise AgentStopped(f"{self.node!r} stopped with 'budget'. {error}", result) from error
        return Returned(value, scope.records)
