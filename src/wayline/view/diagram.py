"""A diagram as data, how graphs and plans become one, and its Mermaid text."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, cast

from langgraph.graph import END, START, StateGraph
from langgraph.pregel import Pregel

from wayline.engine.model.setup import Setup
from wayline.graphs.outline import Links, about_agent, kind_of, parts_of, style_of
from wayline.nodes.agent_node import AgentNode
from wayline.nodes.inspection import is_agent
from wayline.nodes.node import Node
from wayline.state.plan import Plan
from wayline.state.references import references

AnyGraph = Pregel[Any, Any, Any, Any] | StateGraph[Any, Any, Any, Any]
NOT_RUN = "not run"
ENDED_BADLY = ("failed", "rejected", "expired", "stopped", "held")
PARALLEL = "parallel"
"""The note of a block whose shapes stand side by side."""
STEP_KINDS = {"tool": "tools", "llm": "model", "agent": "agent", "plan": "agent", "code": "fixed"}


@dataclass(eq=False)
class Shape:
    label: str
    kind: str
    """`end`, `fixed`, `model`, `tools`, `wait` or `agent`. One with shapes `inside` is an open box, like a `block`."""
    note: str = ""
    status: str = ""
    inside: list[Shape] = field(default_factory=list)
    is_code: bool = False
    """The note is part of a program, and keeps its lines."""
    name: str = ""
    """What it stands for in a run, as `node:think`, `step:E1` or `line:3`. The inspector knows it by this."""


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
    rows: list[list[Shape]] = field(default_factory=list)
    """If there are any, each stands on one level, under the one before."""

    def walk(self, shapes: list[Shape] | None = None) -> Iterator[Shape]:
        for shape in self.shapes if shapes is None else shapes:
            yield shape
            yield from self.walk(shape.inside)


def title(*parts: str | None) -> str:
    return " · ".join(filter(None, parts))


def in_rows(diagram: Diagram, most: int) -> Diagram:
    """Return the diagram with at most `most` shapes abreast, each in the first free row below all that it needs."""
    needs: dict[Shape, list[Shape]] = {shape: [] for shape in diagram.shapes}
    for edge in diagram.edges:
        needs[edge.end].append(edge.start)
    rows: list[list[Shape]] = []
    levels: dict[Shape, int] = {}
    for shape in diagram.shapes:
        level = max((levels.get(other, -1) for other in needs[shape]), default=-1) + 1
        while level < len(rows) and len(rows[level]) == most:
            level += 1
        if level == len(rows):
            rows.append([])
        rows[level].append(shape)
        levels[shape] = level

    def only_says_order(edge: Edge) -> bool:
        """Return whether the edge touches the start or the end, or is one of many that wait for a group of calls."""
        return "end" in (edge.start.kind, edge.end.kind) or (edge.end.is_code and len(needs[edge.end]) > most)

    # The rows show the order already, and each long edge would take a lane of its own.
    edges = [edge for edge in diagram.edges if levels[edge.end] - levels[edge.start] < 2 or not only_says_order(edge)]
    return replace(diagram, edges=edges, sideways=False, rows=rows)


def node_shape(name: str, kind: str, suffix: str = "") -> Shape:
    """Make the shape of an agent's node. What follows a dot, a hook or an outcome, is its second line."""
    owner, _, detail = name.rpartition(".")
    return Shape(owner + suffix, kind, detail) if owner else Shape(name + suffix, kind)


def of_plan(plan: Plan, statuses: Mapping[str, str] | None = None, marks: Mapping[str, str] | None = None) -> Diagram:
    shapes = {}
    for step in plan.steps:
        status = (statuses or {}).get(step.id, "")
        label = title(step.id, (marks or {}).get(step.id), status)
        shapes[step.id] = Shape(label, STEP_KINDS[step.kind], str(step), status, name=f"step:{step.id}")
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


def of_graph(graph: AnyGraph, opened: bool, open_agents: bool = False) -> Diagram:
    """Make a graph's diagram. `opened` opens its subgraphs, and `open_agents` the agents among them too."""
    diagram = Diagram()
    _add_graph(graph, diagram.shapes, diagram.edges, opened, open_agents, nested=False)
    return diagram


def _add_graph(
    graph: AnyGraph, shapes: list[Shape], edges: list[Edge], opened: bool, open_agents: bool, nested: bool
) -> tuple[Shape, Shape]:
    """Add a graph's shapes and edges. Return where it is entered and left."""
    builder = graph if isinstance(graph, StateGraph) else getattr(graph, "builder", None)
    setup = getattr(graph, "setup", None)
    runnables, links = parts_of(builder) if builder else _drawn_parts(cast("Pregel[Any, Any, Any, Any]", graph))
    ends = {} if nested and setup else {START: Shape("start", "end"), END: Shape("end", "end")}
    ports = {name: (shape, shape) for name, shape in ends.items()}
    react = Shape("ReAct", "agent")
    loop = _react_loop(runnables, links) if setup else []
    for name, runnable in runnables.items():
        inner = runnable.agent if isinstance(runnable, AgentNode) else getattr(graph, "agents", {}).get(name, runnable)
        shape = (node_shape if isinstance(inner, Node) else Shape)(name, kind_of(name, inner))
        if name in loop and (opened or name in ("think", "act")):
            if react not in shapes:
                shapes.append(react)
            ports[name] = (shape, shape) if opened else (react, react)
            continue
        shapes.append(shape)
        ports[name] = shape, shape
        shape.note = about_agent(inner) or shape.note
        if isinstance(inner, Pregel) and opened and (open_agents or not is_agent(inner)):
            shape.note = shape.note.partition(" · ")[0]
            ports[name] = _add_graph(inner, shape.inside, edges, opened, open_agents, nested=True)
    react.inside = [ports[name][0] for name in loop] if opened else []
    shapes += ends.values()
    for start, end, label, is_choice in links:
        if start in ports and end in ports and (start == end or ports[start][1] is not ports[end][0]):
            edge = Edge(ports[start][1], ports[end][0], label, style_of(runnables.get(start), label, is_choice))
            if not any((e.start, e.end, e.label) == (edge.start, edge.end, label) for e in edges):
                edges.append(edge)
    if setup:
        _add_subgraphs(setup, ports, shapes, edges, opened)
        return ports["begin"][0], ports["finish"][0]
    return ports[START][0], ports[END][0]


def _react_loop(runnables: Mapping[str, object], links: Links) -> list[str]:
    """Return `think`, `act`, and the hooks and the user's nodes between them, in the order of a turn."""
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
        if setup.strategy.repair and not setup.plan_is_fixed:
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


def _drawn_parts(graph: Pregel[Any, Any, Any, Any]) -> tuple[dict[str, Any], Links]:
    """Return the nodes and links of a graph that was not built from a `StateGraph`."""
    drawn = graph.get_graph()
    runnables = {name: node.data for name, node in drawn.nodes.items() if name not in (START, END)}
    links = [(edge.source, edge.target, str(edge.data or ""), edge.conditional) for edge in drawn.edges]
    alone = [(*pair, "", False) for name in runnables for pair in ((START, name), (name, END))]
    return runnables, links or alone


_BRACKETS = {
    "end": "([{}])",
    "fixed": "[{}]",
    "model": "({})",
    "tools": "{{{{{}}}}}",
    "agent": "[[{}]]",
    "wait": "[/{}/]",
}
_ARROWS = {"plain": "-->", "replan": "==>"}
_STYLES = {
    NOT_RUN: "opacity:0.4,stroke-dasharray:3 3",
    **dict.fromkeys(ENDED_BADLY, "stroke:#cf222e,stroke-width:3px"),
    "paused": "stroke:#bc4c00,stroke-width:3px",
}
_MOST_ROWS = 6


def mermaid(diagram: Diagram) -> str:
    ids = {shape: f"n{number}" for number, shape in enumerate(diagram.walk())}
    rows = [f"flowchart {'LR' if diagram.sideways else 'TD'}"]

    def add(shapes: list[Shape], indent: str) -> None:
        for shape in shapes:
            label = _quoted(*shape.label.split("\n"), *_note(shape))
            if shape.inside:
                if shape.is_code:  # Mermaid leaves room for one line above a subgraph
                    label = _quoted(f"{shape.label} · {shape.note}")
                rows.append(f"{indent}subgraph {ids[shape]}[{label}]")
                if shape.is_code:
                    rows.append(f"{indent}  direction TB")
                add(shape.inside, indent + "  ")
                rows.append(f"{indent}end")
            else:
                rows.append(indent + ids[shape] + _BRACKETS[shape.kind].format(label))

    add(diagram.shapes, "  ")
    for edge in diagram.edges:
        label = f"|{_quoted(edge.label)}|" if edge.label else ""
        rows.append(f"  {ids[edge.start]} {_ARROWS.get(edge.style, '-.->')}{label} {ids[edge.end]}")
    return "\n".join([*rows, *_styles(diagram, ids)]) + "\n"


def _note(shape: Shape) -> list[str]:
    rows = shape.note.split("\n") if shape.is_code or shape.kind == "agent" else [shape.note]
    return rows if len(rows) <= _MOST_ROWS else [*rows[: _MOST_ROWS - 1], "…"]


def _styles(diagram: Diagram, ids: dict[Shape, str]) -> Iterator[str]:
    """Yield the lines that make faint what a program did not run, red what failed, and orange what waits."""
    for shape, id in ids.items():
        if (shape.is_code or shape.kind == "end") and shape.status in _STYLES:
            yield f"  style {id} {_STYLES[shape.status]}"
    if faint := [str(number) for number, edge in enumerate(diagram.edges) if edge.is_faint]:
        yield f"  linkStyle {','.join(faint)} opacity:0.35"


def _quoted(*parts: str) -> str:
    shown = (" ".join(part.split())[:120] for part in parts if part)
    escaped = (
        re.sub(r"""[#"<>&`%\\|$*:;\[\]{}\x00-\x1f\x7f]""", lambda char: f"#{ord(char[0])};", part) for part in shown
    )
    return f'"{"<br/>".join(escaped) or " "}"'
