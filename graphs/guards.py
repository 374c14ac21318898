"""Mistakes that LangGraph lets pass while a graph runs, and a workflow's own usage and trace.

These hang on the compiled nodes' writers, so the user's nodes, edges and step counts stay as written.
"""

import time
from collections import defaultdict
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda
from langchain_core.runnables.config import set_config_context
from langgraph._internal._runnable import RunnableCallable
from langgraph.graph import END, START, StateGraph
from langgraph.pregel._write import ChannelWrite, ChannelWriteEntry, ChannelWriteTupleEntry
from langgraph.pregel.protocol import PregelProtocol
from langgraph.types import Command, Overwrite, Send

from wayline.graphs.compiled import Graph, edges_of
from wayline.nodes.runtime import internals
from wayline.nodes.runtime.scope import RUN, Run
from wayline.state.budget import Usage
from wayline.state.errors import AuthorError
from wayline.state.trace import Record, Visit
from wayline.state.values import choices


class AgentUpdate(dict[str, Any]):
    """What an agent's node writes, with the agent's trace on the side."""

    trace: list[Record]


def checked_branches(flow: StateGraph[Any, Any, Any, Any]) -> Any:
    """The conditional edges, made to raise on a target that is not a node."""

    def checker(start: str) -> Runnable[Any, Any]:
        return RunnableLambda(lambda targets: _check_targets(flow, start, targets), name="check")

    return defaultdict(dict) | {
        start: {name: b if b.ends else b._replace(path=b.path | checker(start)) for name, b in branches.items()}
        for start, branches in flow.branches.items()
    }


def _check_targets(flow: StateGraph[Any, Any, Any, Any], start: str, targets: Any) -> Any:
    for target in targets if isinstance(targets, list | tuple) else [targets]:
        if (name := target.node if isinstance(target, Send) else target) not in (END, *flow.nodes):
            raise AuthorError(f"{start!r} goes to {name!r}, which is not a node. {choices(name, flow.nodes)}")
    return targets


def install(graph: Graph, accounts: list[str], may_stop: list[str]) -> None:
    def reset(input: Any) -> list[tuple[str, Any]]:
        fresh = {"usage": Usage(), "trace": []}
        return [(key, Overwrite(fresh[key])) for key in accounts if input is not None]  # None: LangGraph is drawing

    graph.nodes[START].writers.insert(0, ChannelWrite((ChannelWriteTupleEntry(mapper=reset),)))
    if isinstance(graph.output_channels, list):
        graph.output_channels = [*graph.output_channels, *accounts]
    declared = edges_of(graph.builder)
    for name in graph.builder.nodes:
        follows = sorted(start for start, end in declared if end == name)
        update, *edges = graph.nodes[name].writers
        gated = [_Unless.stopped(edge) for edge in edges] if name in may_stop else edges
        graph.nodes[name].writers = [_watcher(graph, name, follows, accounts), update, *gated]


def _watcher(graph: Graph, name: str, follows: list[str], accounts: list[str]) -> Runnable[Any, Any]:
    flow = graph.builder
    keys = [key for key in (*flow.channels, *flow.managed) if key not in accounts]
    is_subgraph = isinstance(flow.nodes[name].runnable, PregelProtocol)  # it may have keys of its own
    joins = sorted({start for starts, end in flow.waiting_edges if end == name for start in starts})

    def watch(returned: Any, config: RunnableConfig) -> Any:
        run: Run = config["configurable"][RUN]
        info = internals.runtime(config).execution_info
        began = (info and info.node_first_attempt_time) or time.time()
        visit = Visit(node=name, path=run.path, at=began, seconds=time.time() - began, follows=follows, joins=joins)
        visit.superstep = config["metadata"]["langgraph_step"]
        if listener := run.audience.listener or internals.listener(config):
            with set_config_context(config) as context:
                context.run(listener, visit)
        records: list[Record] = [visit]
        for update in returned if isinstance(returned, list | tuple) else [returned]:
            if isinstance(update, Command):
                if update.graph == Command.PARENT:
                    continue
                _check_targets(flow, name, update.goto)
                update = update.update
            records += getattr(update, "trace", []) if isinstance(update, AgentUpdate) else []
            for key in update if isinstance(update, dict) and not is_subgraph else ():
                if key not in keys:
                    raise AuthorError(
                        f"{name!r} returned {key!r}, which is not a key of the state. {choices(key, keys)}"
                    )
        written = {"usage": run.meter.usage, "trace": records}
        ChannelWrite.do_write(config, [ChannelWriteEntry(key, written[key]) for key in accounts])
        return returned

    return RunnableCallable(watch, trace=False, recurse=False)


class _Unless(Runnable[Any, Any]):
    """An edge out of an agent's node, which is not taken when the agent goes to its `on_stop` node."""

    def __init__(self, edge: Runnable[Any, Any]) -> None:
        self.edge = edge

    @classmethod
    def stopped(cls, edge: Runnable[Any, Any]) -> Runnable[Any, Any]:
        drawn = (
            [(entry, None) for entry in edge.writes]
            if isinstance(edge, ChannelWrite)
            else getattr(edge, "_is_channel_writer", None)
        )
        return ChannelWrite.register_writer(cls(edge), drawn)  # type: ignore[arg-type]

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return input if isinstance(input, Command) else self.edge.invoke(input, config)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return input if isinstance(input, Command) else await self.edge.ainvoke(input, config)
