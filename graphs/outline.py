"""A graph's nodes and edges as plain data. A run's trace has them, so that its picture needs no graph."""

import weakref
from typing import Any

from langgraph.graph import END, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel

from wayline.engine.model.profile import name_of, unbound
from wayline.nodes.agent_node import AgentNode
from wayline.nodes.inspection import joined_edges
from wayline.nodes.node import Node
from wayline.nodes.own_visit import PlacedNode

Links = list[tuple[str, str, str, bool]]
"""Each edge's start, end and label, and whether it is one of a choice."""
_MOST_TOOLS = 4
_outlines: "weakref.WeakKeyDictionary[StateGraph[Any, Any, Any, Any], dict[str, Any]]" = weakref.WeakKeyDictionary()


def cached_outline(builder: StateGraph[Any, Any, Any, Any]) -> dict[str, Any]:
    """Return `nodes`, with each name's kind and note, and `edges`, with each one's start, end, label and style."""
    if builder not in _outlines:
        runnables, links = parts_of(builder)
        inner = {name: each.agent if isinstance(each, AgentNode) else each for name, each in runnables.items()}
        _outlines[builder] = {
            "nodes": {name: [kind_of(name, each), about_agent(each)] for name, each in inner.items()},
            "edges": [[a, b, label, style_of(runnables.get(a), label, is_choice)] for a, b, label, is_choice in links],
        }
    return _outlines[builder]


def about_agent(graph: object) -> str:
    """Describe an agent in two lines: its strategy and model, then its tools. Anything else gives ""."""
    if not isinstance(graph, Pregel) or (setup := getattr(graph, "setup", None)) is None:
        return ""
    tools = list(setup.tools)
    named = [*tools[: _MOST_TOOLS - 1], f"{len(tools) - _MOST_TOOLS + 1} more"] if len(tools) > _MOST_TOOLS else tools
    return f"{setup.strategy.name} · {name_of(unbound(setup.model))}\n{', '.join(named)}".strip()


def style_of(source: object, label: str, is_choice: bool) -> str:
    """Return how to draw an edge. `label` lists the outcomes of `source` that take it."""
    replans, stops = {"replan"}, {"stop"}
    if isinstance(source, Node) and isinstance(source.work, PlacedNode):
        replans, stops = replans | source.work.replans, stops | {"budget"}
    elif isinstance(source, Node) and "." in (source.name or ""):  # a hook
        stops = {"end"}
    outcomes = set(label.split(", "))
    if outcomes <= replans:
        return "replan"
    return "stop" if outcomes <= stops else "choice" if is_choice else "plain"


def kind_of(name: str, runnable: object) -> str:
    if isinstance(runnable, Node):
        return runnable.kind
    if isinstance(runnable, Pregel | ToolNode):
        return "agent" if isinstance(runnable, Pregel) else "tools"
    return "model" if name in ("model", "llm", "call_model", "chatbot") else "fixed"  # all that a plain function shows


def parts_of(builder: StateGraph[Any, Any, Any, Any]) -> tuple[dict[str, Any], Links]:
    runnables: dict[str, Any] = {
        name: spec.runnable for name, spec in builder.nodes.items() if not spec.is_error_handler
    }
    links: Links = [(start, end, "", False) for start, end in sorted(builder.edges | joined_edges(builder))]
    for name, spec in builder.nodes.items():
        labels = spec.ends if isinstance(spec.ends, dict) else {end: end.strip("_") for end in spec.ends or ()}
        only = len(labels) == 1 and isinstance(spec.runnable, Node)
        links += [(name, end, "" if only else label.replace(" / ", ", "), not only) for end, label in labels.items()]
    for start, branches in builder.branches.items():
        for router, branch in branches.items():
            if branch.ends is None:
                runnables["any node"] = None
            links += [
                (start, end, str(label).strip("_"), True)
                for label, end in (branch.ends or {router: "any node"}).items()
            ]
    leads_on = {start for start, *_ in links} | {"any node"}
    return runnables, links + [(name, END, "", False) for name in runnables if name not in leads_on]
