"""Read a compiled graph from the outside: its input, its nodes, its edges and the agents in it."""

import inspect
from collections.abc import Iterable, Iterator
from typing import Any

from langchain_core.tools import BaseTool
from langgraph.graph import END, START, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel

from wayline.engine.model.setup import Setup
from wayline.nodes.node import Node

AnyGraph = Pregel[Any, Any, Any, Any]


def is_agent(graph: object) -> bool:
    """Whether it is from `build_agent` or `build_team`."""
    return isinstance(getattr(graph, "setup", None), Setup)


def input_keys(graph: AnyGraph) -> list[str] | None:
    """Return the keys of a graph's input, or None if that is not a state, as with an `@entrypoint`."""
    builder = getattr(graph, "builder", None)
    return list(builder.schemas[builder.input_schema]) if builder else None


def parts(graph: object) -> Iterator[object]:
    """Yield a graph's nodes at any depth, but for those that are graphs themselves. An agent counts as one node."""
    builder = getattr(graph, "builder", None)
    if builder is None or is_agent(graph):
        yield graph
        return
    for spec in builder.nodes.values():
        yield from parts(getattr(spec.runnable, "agent", spec.runnable))  # as `add_agent` holds its graph


def is_opaque(graph: AnyGraph) -> bool:
    """Whether it runs code that may write where no ledger and no approval sees it."""
    return not all(is_agent(part) or isinstance(part, Node) for part in parts(graph))


def setups_in(graph: object) -> list[Setup]:
    found: list[Setup] = []
    for part in parts(graph):
        if isinstance(part, Node):
            found += part.setup.family()
        elif is_agent(part):
            found += getattr(part, "setups", list)()
    return found


def unseen_tools(graph: AnyGraph) -> list[BaseTool]:
    """Return the tools that LangGraph's `ToolNode` runs, as in `create_agent`, outside our tool chain."""
    return [tool for part in parts(graph) if isinstance(part, ToolNode) for tool in part.tools_by_name.values()]


def graph_behind(tool: object) -> AnyGraph | None:
    """Return the graph whose `as_tool` made this tool, if there is one."""
    function = getattr(tool, "func", None)
    if not inspect.isfunction(function) or function.__module__ != "langchain_core.tools.convert":
        return None
    runnable = inspect.getclosurevars(function).nonlocals.get("runnable")
    runnable = getattr(runnable, "bound", runnable)  # as it is with an `args_schema`
    return runnable if isinstance(runnable, Pregel) else None


Builder = StateGraph[Any, Any, Any, Any]


def joined_edges(builder: Builder) -> set[tuple[str, str]]:
    """Return the edges that wait for each other at a join."""
    return {(start, end) for starts, end in builder.waiting_edges for start in starts}


def edges_of(builder: Builder, *, joined: bool = True) -> set[tuple[str, str]]:
    """Return every edge: plain, conditional, by `Command`, and unless `joined` is off those of joins."""
    edges = builder.edges | joined_edges(builder) if joined else set(builder.edges)
    edges |= {(name, end) for name, spec in builder.nodes.items() for end in spec.ends or ()}
    for name, branches in builder.branches.items():
        edges |= {(name, end) for branch in branches.values() for end in (branch.ends or {}).values()}
    return edges


Edges = dict[str, set[str]]


def by_start(flow: Builder, pairs: Iterable[tuple[str, str]]) -> Edges:
    edges: Edges = {name: set() for name in (START, END, *flow.nodes)}
    for start, end in pairs:
        edges[start].add(end)
    return edges


def reach(edges: Edges, start: str) -> set[str]:
    return set(arrivals(edges, start, start))


def arrivals(edges: Edges, fork: str, first: str) -> dict[str, tuple[int, str]]:
    """Return, for each node on a branch, after how many steps it is first reached, and from which node."""
    found, frontier = {first: (1, fork)}, [first]
    for name in frontier:
        for target in sorted(edges.get(name, set()) - found.keys() - {fork}):
            found[target] = found[name][0] + 1, name
            frontier.append(target)
    return found
