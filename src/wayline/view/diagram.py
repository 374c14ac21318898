"""A diagram as data, and how graphs and plans become one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, cast

from langgraph.graph import END, START, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel

from wayline.nodes.agent_node import AgentNode
from wayline.nodes.node import Node
from wayline.nodes.own_visit import PlacedNode
from wayline.nodes.setup import Setup
from wayline.state.plan import Plan
from wayline.state.references import references

AnyGraph = Pregel[Any, Any, Any, Any] | StateGraph[Any, Any, Any, Any]
PARALLEL = "parallel"
"""The note of a block whose shapes stand side by side."""
_STEP_KINDS = {"tool": "tools", "llm": "model", "agent": "agent", "plan": "agent", "code": "fixed"}


@dataclass(eq=False)
class Shape:
    label: str
    kind: str
    """`end`, `fixed`, `model`, `tools` or `agent`. One with shapes `inside` is an open box, as a `block` always is."""
    note: str = ""
    status: str = ""
    inside: list[Shape] = field(default_factory=list)
    is_code: bool = False
    """The note is part of a program, and keeps its lines."""


@dataclass(eq=False)
class Edge:
    start: Shape
    end: Shape
    label: str = ""
    style: str = "plain"
    """`plain`, `choice`, `replan`, `stop`, or `uses` for a subgraph that a node runs."""
    is_faint: bool = False
    """A run did not go this way."""


@dataclass
class Diagram:
    shapes: list[Shape] = field(default_factory=list)
    edges: list[Edge] = field(default_factory=list)
    sideways: bool = False

    def walk(self, shapes: list[Shape] | None = None) -> Iterator[Shape]:
        for shape in self.shapes if shapes is None else shapes:
            yield shape
            yield from self.walk(shape.inside)


def node_shape(name: str, kind: str, suffix: str = "") -> Shape:
    """A node of an agent. What follows a dot is its second line: a hook, or the outcome that it comes after."""
    owner, _, detail = name.rpartition(".")
    return Shape(owner + suffix, kind, detail) if owner else Shape(name + suffix, kind)


def of_plan(plan: Plan, statuses: Mapping[str, str] | None = None, marks: Mapping[str, str] | None = None) -> Diagram:
    shapes = {}
    for step in plan.steps:
        status = (statuses or {}).get(step.id, "")
        title = " · ".join(filter(None, [step.id, (marks or {}).get(step.id), status]))
        shapes[step.id] = Shape(title, _STEP_KINDS[step.kind], str(step), status)
    needs = plan.dependencies()
    edges = []
    for step in plan.steps:
        used = set(references([step.args, step.prompt, step.goal], needs))
        implied = {earlier for id in needs[step.id] for earlier in needs.get(id, ())}
        shown = [id for id in needs[step.id] if id in shapes and (id in used or id not in implied)]
        edges += [Edge(shapes[id], shapes[step.id], style="plain" if id in used else "choice") for id in shown]
    if plan.answer:
        answer = Shape("answer", "end")
        edges += [Edge(shapes[id], answer) for id in dict.fromkeys(references(plan.answer, needs)) if id in shapes]
        shapes["#answer"] = answer
    return Diagram(list(shapes.values()) or [Shape("no steps", "end")], edges, sideways=_depth(needs) <= 4)


def _depth(needs: dict[str, list[str]]) -> int:
    levels: dict[str, int] = {}
    for id, earlier in needs.items():
        levels[id] = 1 + max((levels.get(other, 0) for other in earlier), default=0)
    return max(levels.values(), default=0)


def of_graph(graph: AnyGraph, opened: bool) -> Diagram:
    diagram = Diagram()
    _add_graph(graph, diagram.shapes, diagram.edges, opened, nested=False)
    return diagram


def _add_graph(
    graph: AnyGraph, shapes: list[Shape], edges: list[Edge], opened: bool, nested: bool
) -> tuple[Shape, Shape]:
    """Add a graph's shapes and edges. Return where it is entered and left."""
    builder, setup = (
        graph if isinstance(graph, StateGraph) else getattr(graph, "builder", None),
        getattr(graph, "setup", None),
    )
    runnables, links = _parts(builder) if builder else _drawn_parts(cast("Pregel[Any, Any, Any, Any]", graph))
    ends = {} if nested and setup else {START: Shape("start", "end"), END: Shape("end", "end")}
    ports = {name: (shape, shape) for name, shape in ends.items()}
    react = Shape("ReAct", "agent")
    loop = _react_loop(runnables, links) if setup else []
    for name, runnable in runnables.items():
        inner = runnable.agent if isinstance(runnable, AgentNode) else getattr(graph, "agents", {}).get(name, runnable)
        shape = (node_shape if isinstance(inner, Node) else Shape)(name, _kind(name, inner))
        if name in loop and (opened or name in ("think", "act")):
            if react not in shapes:
                shapes.append(react)
            ports[name] = (shape, shape) if opened else (react, react)
            continue
        shapes.append(shape)
        ports[name] = shape, shape
        if isinstance(inner, Pregel):
            shape.note = own.strategy.name if (own := getattr(inner, "setup", None)) else ""
            ports[name] = _add_graph(inner, shape.inside, edges, opened, nested=True) if opened else ports[name]
    react.inside = [ports[name][0] for name in loop] if opened else []
    shapes += ends.values()
    for start, end, label, is_choice in links:
        if start in ports and end in ports and (start == end or ports[start][1] is not ports[end][0]):
            edge = Edge(ports[start][1], ports[end][0], label, _style(runnables.get(start), label, is_choice))
            if not any((e.start, e.end, e.label) == (edge.start, edge.end, label) for e in edges):
                edges.append(edge)
    if setup:
        _add_subgraphs(setup, ports, shapes, edges, opened)
        return ports["begin"][0], ports["finish"][0]
    return ports[START][0], ports[END][0]


def _react_loop(runnables: Mapping[str, object], links: Links) -> list[str]:
    """`think` and `act`, with the hooks and the user's nodes that a turn passes, in the order in which it does."""
    if "think" not in runnables:
        return []
    onward = {start: end for start, end, label, _ in links if {"", "next", "call", "observe"} & set(label.split(", "))}
    onward |= {start: end for start, end, label, _ in links if "tools" in label.split(", ") and start not in onward}

    def way(start: str, end: str) -> list[str]:
        names = [start]
        while (name := onward.get(names[-1])) and name != end and name not in names:
            names.append(name)
        return names[1:] if name == end else []

    back, ways_in = way("act", "think"), Counter(end for _, end, *_ in links)
    entry = next((at for at, name in enumerate(back) if ways_in[name] > 1), len(back))
    return list(dict.fromkeys([*back[entry:], "think", *way("think", "act"), "act", *back[:entry]]))


def _style(source: object, label: str, is_choice: bool) -> str:
    """`label` lists the outcomes of `source` that take an edge."""
    replans, stops = {"replan"}, {"stop"}
    if isinstance(source, Node) and isinstance(source.work, PlacedNode):
        replans, stops = replans | source.work.replans, stops | {"budget"}
    elif isinstance(source, Node) and "." in (source.name or ""):  # a hook
        stops = {"end"}
    outcomes = set(label.split(", "))
    if outcomes <= replans:
        return "replan"
    return "stop" if outcomes <= stops else "choice" if is_choice else "plain"


def _add_subgraphs(
    setup: Setup, ports: dict[str, tuple[Shape, Shape]], shapes: list[Shape], edges: list[Edge], opened: bool
) -> None:
    """Add what `execute` and `act` run inside themselves."""
    kinds = {*setup.strategy.steps, *(step.kind for step in (setup.plan.steps if setup.plan else ()))}
    if "execute" in ports:
        execute = ports["execute"][0]
        uses = []
        if kinds & {"agent", "plan"}:
            uses.append("agent step")
        if setup.strategy.repair:
            uses.append("repair")
        if uses:
            think, act = Shape("think", "model"), Shape("act", "tools")
            shapes.append(Shape("ReAct", "agent", inside=[think, act] if opened else []))
            edges.append(Edge(execute, think if opened else shapes[-1], ", ".join(uses), "uses"))
            if opened:
                edges += [Edge(think, act, "call", "choice"), Edge(act, think, "observe", "choice")]
        if "plan" in kinds and setup.strategy.max_depth > 1:
            shapes.append(Shape("sub-plan", "agent", f"to depth {setup.strategy.max_depth}"))
            edges.append(Edge(execute, shapes[-1], "expand", "uses"))
    callers = [ports[name][0] for name in ("act", "execute") if name in ports]
    for tool in setup.tools.values():
        if tool.is_agent and callers:
            shapes.append(Shape(tool.name, "agent", "subagent"))
            edges += [Edge(caller, shapes[-1], style="uses") for caller in callers]


def _kind(name: str, runnable: object) -> str:
    if isinstance(runnable, Node):
        return runnable.kind
    if isinstance(runnable, Pregel | ToolNode):
        return "agent" if isinstance(runnable, Pregel) else "tools"
    return "model" if name in ("model", "llm", "call_model", "chatbot") else "fixed"  # all that a plain function shows


Links = list[tuple[str, str, str, bool]]


def _parts(builder: StateGraph[Any, Any, Any, Any]) -> tuple[dict[str, Any], Links]:
    runnables: dict[str, Any] = {
        name: spec.runnable for name, spec in builder.nodes.items() if not spec.is_error_handler
    }
    joins = {(start, end) for starts, end in builder.waiting_edges for start in starts}
    links: Links = [(start, end, "", False) for start, end in sorted(builder.edges | joins)]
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


def _drawn_parts(graph: Pregel[Any, Any, Any, Any]) -> tuple[dict[str, Any], Links]:
    """Return the nodes and links of a graph that was not built from a `StateGraph`."""
    drawn = graph.get_graph()
    runnables = {name: node.data for name, node in drawn.nodes.items() if name not in (START, END)}
    links = [(edge.source, edge.target, str(edge.data or ""), edge.conditional) for edge in drawn.edges]
    alone = [(*pair, "", False) for name in runnables for pair in ((START, name), (name, END))]
    return runnables, links or alone
