"""Work out a graph's shape, against which a paused run is checked after a deploy."""

from typing import Any

from langgraph.graph.state import CompiledStateGraph

from wayline.engine.model.setup import Setup
from wayline.engine.run import internals
from wayline.engine.run.graph_shape import GraphShape
from wayline.nodes.guest import Guest
from wayline.nodes.inspection import edges_of


def shape_of(graph: CompiledStateGraph[Any, Any, Any, Any]) -> GraphShape:
    """Return the shape of any compiled `StateGraph`, with those of the graphs inside it."""
    builder = graph.builder
    shape = GraphShape(
        nodes=sorted(builder.nodes),
        edges={},
        routers=sorted(name for name, own in builder.branches.items() if any(not each.ends for each in own.values())),
        joins={internals.join_name(starts, end): [*starts, end] for starts, end in builder.waiting_edges},
        deferred=sorted(name for name, spec in builder.nodes.items() if spec.defer),
        keys=sorted(builder.channels),
    )
    for start, end in sorted(edges_of(builder)):
        shape["edges"].setdefault(start, []).append(end)
    inner = {name: spec.runnable for name, spec in builder.nodes.items()} | getattr(graph, "agents", {})
    if isinstance(setup := getattr(graph, "setup", None), Setup):
        shape["tools"] = sorted(setup.tools)
        shape["middleware"] = sorted(each.name for each in setup.middleware.given)
        for name, tool in setup.tools.items():
            if tool.runs:
                inner[name] = tool.runs.graph if isinstance(tool.runs, Guest) else tool.runs
    shape["inner"] = {name: shape_of(each) for name, each in inner.items() if isinstance(each, CompiledStateGraph)}
    return shape
