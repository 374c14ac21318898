"""A graph's shape: what a stored run may rely on, as plain data. It is part of the stored format."""

from collections import defaultdict
from collections.abc import Iterable
from typing import TypedDict


class GraphShape(TypedDict, total=False):
    nodes: list[str]
    edges: dict[str, list[str]]
    """Where each node is declared to lead, by any kind of edge."""
    routers: list[str]
    """The nodes with a conditional edge that does not say where it leads."""
    joins: dict[str, list[str]]
    """By LangGraph's name for each join: the nodes that it waits for, and last the node that it starts."""
    deferred: list[str]
    keys: list[str]
    """Of the state."""
    tools: list[str]
    middleware: list[str]
    inner: dict[str, "GraphShape"]
    """The graphs that its nodes and tools run, by the node's or the tool's name."""


def ahead_of(shape: GraphShape, nodes: Iterable[str]) -> set[str]:
    """Return these nodes, and all that the declared edges lead to from them."""
    found, frontier = set[str](), list(nodes)
    while frontier:
        if (node := frontier.pop()) not in found:
            found.add(node)
            frontier += shape.get("edges", {}).get(node, ())
    return found


def read_shape(stored: GraphShape | list[str]) -> GraphShape:
    """Return a stored shape. Earlier releases stored facts such as `tool pay in clerk`, and none about joins."""
    if not isinstance(stored, list):
        return stored
    names = {fact.partition(" ")[2] for fact in stored if fact.startswith(("node ", "tool "))}
    own, inner = [], defaultdict(list)
    for fact in stored:
        parts = fact.split(" in ")
        owners = (" in ".join(parts[at:]) for at in range(len(parts) - 1, 0, -1))
        if owner := next((name for name in owners if name in names), None):
            inner[owner].append(fact.removesuffix(f" in {owner}"))
        else:
            own.append(fact.removeprefix("inner "))

    def listed(word: str) -> list[str]:
        return [fact.removeprefix(word) for fact in own if fact.startswith(word)]

    shape = GraphShape(nodes=listed("node "), edges={}, keys=listed("state key "), tools=listed("tool "))
    for start, _, end in (edge.partition(" -> ") for edge in listed("edge ")):
        shape["edges"].setdefault(start, []).append(end)
    shape["inner"] = {name: read_shape(facts) for name, facts in inner.items()}
    return shape
