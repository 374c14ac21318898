"""What can be told of a compiled graph from the outside."""

import inspect
from collections.abc import Iterator
from typing import Any

from langchain_core.tools import BaseTool
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel

from wayline.nodes.node import Node
from wayline.nodes.setup import Setup

AnyGraph = Pregel[Any, Any, Any, Any]


def is_agent(graph: object) -> bool:
    """Whether it is from `build_agent` or `build_team`."""
    return isinstance(getattr(graph, "setup", None), Setup)


def input_keys(graph: AnyGraph) -> list[str] | None:
    """None if its input is not a state, as with an `@entrypoint`."""
    builder = getattr(graph, "builder", None)
    return list(builder.schemas[builder.input_schema]) if builder else None


def result_keys(graph: AnyGraph) -> list[str] | None:
    return None if isinstance(graph.output_channels, str) else list(graph.output_channels)


def parts(graph: object) -> Iterator[object]:
    """The nodes at any depth that are not graphs themselves. An agent is one part."""
    builder = getattr(graph, "builder", None)
    if builder is None or is_agent(graph):
        yield graph
        return
    for spec in builder.nodes.values():
        yield from parts(getattr(spec.runnable, "agent", spec.runnable))  # as `add_agent` holds its graph


def is_opaque(graph: AnyGraph) -> bool:
    """Whether it runs code that may write where no ledger and no approval sees it."""
    return not all(is_agent(part) or isinstance(part, Node) for part in parts(graph))


def setups_in(graph: AnyGraph) -> list[Setup]:
    found: list[Setup] = []
    for part in parts(graph):
        if isinstance(part, Node):
            found += part.setup.family()
        elif is_agent(part):
            found += getattr(part, "setups", list)()
    return found


def unseen_tools(graph: AnyGraph) -> list[BaseTool]:
    """Those that LangGraph's `ToolNode` runs, as in `create_agent`."""
    return [tool for part in parts(graph) if isinstance(part, ToolNode) for tool in part.tools_by_name.values()]


def graph_behind(tool: object) -> AnyGraph | None:
    """The graph, if this tool is what its `as_tool` returned."""
    function = getattr(tool, "func", None)
    if not inspect.isfunction(function) or function.__module__ != "langchain_core.tools.convert":
        return None
    runnable = inspect.getclosurevars(function).nonlocals.get("runnable")
    runnable = getattr(runnable, "bound", runnable)  # as it is with an `args_schema`
    return runnable if isinstance(runnable, Pregel) else None
