"""A graph's edges, as its author declared them."""

from typing import Any

from langgraph.graph import StateGraph

Builder = StateGraph[Any, Any, Any, Any]


def joined_edges(builder: Builder) -> set[tuple[str, str]]:
    """The edges that wait for each other."""
    return {(start, end) for starts, end in builder.waiting_edges for start in starts}


def edges_of(builder: Builder, *, joined: bool = True) -> set[tuple[str, str]]:
    """Every edge: plain, conditional, by `Command`, and unless `joined` is off those that wait for each other."""
    edges = builder.edges | joined_edges(builder) if joined else set(builder.edges)
    edges |= {(name, end) for name, spec in builder.nodes.items() for end in spec.ends or ()}
    for name, branches in builder.branches.items():
        edges |= {(name, end) for branch in branches.values() for end in (branch.ends or {}).values()}
    return edges
