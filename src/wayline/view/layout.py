"""Draw a diagram. Graphviz only places boxes of given sizes: it never sees anyone's text."""

import math
from typing import Any

from wayline import extras
from wayline.view.canvas import LINE, Drawing, lines, paint, rect, stack, text, titled, width_of, wrap
from wayline.view.diagram import Diagram, Edge, Shape

_KEY = {"fixed": "fixed code", "model": "model call", "tools": "tool calls", "agent": "subgraph"}
_STATUS_COLOURS = {
    "done": "good",
    "failed": "bad",
    "rejected": "bad",
    "stopped": "bad",
    "held": "bad",
    "running": "accent",
}
_EDGE_STYLES = {
    "plain": ("muted", 'stroke-width="1.3"'),
    "choice": ("muted", 'stroke-width="1.3" stroke-dasharray="5 3"'),
    "stop": ("muted", 'stroke-width="0.8" stroke-dasharray="2 4"'),
    "uses": ("accent", 'stroke-width="1.3" stroke-dasharray="1.5 3"'),
    "replan": ("replan", 'stroke-width="2.6"'),
}


def drawing(diagram: Diagram, *, key: bool = True) -> Drawing:
    extras.require("notebook", "Drawing as SVG")
    placed, names = _place(diagram)
    left, bottom, right, top = map(float, placed.graph_attr["bb"].split(","))

    def point(written: str) -> tuple[float, float]:
        x, y = map(float, written.split(",")[-2:])
        return x - left, top - y

    boxes = {}
    frontier = placed.subgraphs()
    for cluster in frontier:
        boxes[cluster.name] = cluster.graph_attr["bb"].split(",")
        frontier += cluster.subgraphs()
    parts = []
    for shape, name in names.items():
        if shape.inside:
            (x, low), (far, y) = point(",".join(boxes[name][:2])), point(",".join(boxes[name][2:]))
            parts += [rect(x, y, far - x, low - y, "agent", "rule", 'rx="8"')]
    labels = []
    for number, edge in enumerate(diagram.edges):
        route = placed.get_edge(names[edge.start], names[edge.end], key=str(number)).attr
        parts.append(_arrow(edge, [point(each) for each in route["pos"].split()]))
        if edge.label:
            labels.append(
                _label(*point(route["lp"]), _edge_lines(edge), _EDGE_STYLES[edge.style][0], edge.style == "replan")
            )
    for shape, name in names.items():
        if shape.inside:
            x, y = point(f"{boxes[name][0]},{boxes[name][3]}")
            title = _box_title(shape)
            labels += [rect(x + 6, y + 4, width_of(title) + 4, LINE, "agent"), text(x + 8, y + 12, title, bold=True)]
        else:
            parts.append(_shape(shape, *point(placed.get_node(name).attr["pos"])))
    picture = Drawing(right - left, top - bottom, "".join(parts + labels))
    return stack([picture, legend(diagram)], 14) if key else picture


def _place(diagram: Diagram) -> tuple[Any, dict[Shape, str]]:
    import pygraphviz  # type: ignore[import-untyped]

    names = {shape: f"cluster{n}" if shape.inside else f"n{n}" for n, shape in enumerate(diagram.walk())}
    effort = {"nslimit": 1, "mclimit": 0.1, "splines": "line"} if len(diagram.edges) > 150 else {}
    direction = "LR" if diagram.sideways else "TB"
    graph = pygraphviz.AGraph(directed=True, strict=False, rankdir=direction, nodesep=0.25, ranksep=0.3, **effort)

    def add(parent: Any, shapes: list[Shape]) -> None:
        for shape in shapes:
            if shape.inside:
                add(
                    parent.add_subgraph(name=names[shape], label=_room([_box_title(shape)]), labeljust="l", margin=18),
                    shape.inside,
                )
            else:
                width, height = _size(shape)
                parent.add_node(
                    names[shape], shape="box", label="", fixedsize=True, width=width / 72, height=height / 72
                )

    add(graph, diagram.shapes)
    for number, edge in enumerate(diagram.edges):
        label = {"label": _room(_edge_lines(edge))} if edge.label else {}
        weight = 0 if edge.style == "stop" else 1 if edge.style in ("replan", "uses") else 4
        graph.add_edge(names[edge.start], names[edge.end], key=str(number), weight=weight, arrowsize=0.8, **label)
    graph.layout("dot")
    return graph, names


def _room(rows: list[str]) -> str:
    size = f'width="{round(width_of(*rows)) + 18}" height="{LINE * len(rows)}"'
    return f'<<table border="0" cellpadding="0" cellspacing="0"><tr><td {size}></td></tr></table>>'


def _box_title(shape: Shape) -> str:
    return wrap(" · ".join(filter(None, [shape.label, shape.note])), 40, 1)[0]


def _edge_lines(edge: Edge) -> list[str]:
    return wrap(edge.label, 20, 2)


def _lines(shape: Shape) -> tuple[list[str], list[str]]:
    return wrap(shape.label, 28, 2), wrap(shape.note, 28, 3) if shape.note else []


def _size(shape: Shape) -> tuple[float, float]:
    label, note = _lines(shape)
    padding = 6 if shape.kind == "end" else 14
    return max(56, width_of(*label, *note) + 28), LINE * (len(label) + len(note)) + padding


def _outline(kind: str, x: float, y: float, width: float, height: float, stroke: str = "muted", more: str = "") -> str:
    """Draw a node's outline. The kinds differ in shape as well as in colour."""
    if kind == "tools":
        cut = min(9, height / 3)
        corners = [
            (0, height / 2),
            (cut, 0),
            (width - cut, 0),
            (width, height / 2),
            (width - cut, height),
            (cut, height),
        ]
        points = " ".join(f"{x + a:.1f},{y + b:.1f}" for a, b in corners)
        return f'<polygon points="{points}" {paint(kind, stroke)} {more}/>'
    radius = {"fixed": 0, "agent": 3}.get(kind, 13)
    outer = rect(x, y, width, height, "paper" if kind == "end" else kind, stroke, f'rx="{radius}" {more}')
    if kind == "agent":
        return outer + rect(x + 3, y + 3, width - 6, height - 6, None, stroke, 'stroke-width="0.6"')
    return outer


def _shape(shape: Shape, x: float, y: float) -> str:
    (width, height), (label, note) = _size(shape), _lines(shape)
    colour = _STATUS_COLOURS.get(shape.status)
    more = ""
    if colour:
        more = 'stroke-width="2"'
    elif shape.status:
        more = 'stroke-dasharray="3 3"'
    first = y - LINE * (len(label) + len(note) - 1) / 2
    rows = [(row, colour or ("muted" if shape.kind == "end" else "ink"), shape.kind != "end") for row in label]
    rows += [(row, "ink", False) for row in note]
    words = "".join(text(x, first + LINE * n, row, ink, "middle", bold) for n, (row, ink, bold) in enumerate(rows))
    outline = _outline(shape.kind, x - width / 2, y - height / 2, width, height, colour or "muted", more)
    return titled(f"{shape.label} {shape.note}".strip(), outline + words)


def _arrow(edge: Edge, points: list[tuple[float, float]]) -> str:
    """Draw an edge. Graphviz gives the arrow's tip first, then the curve's points."""
    (tip_x, tip_y), start, *curve = points
    colour, style = _EDGE_STYLES[edge.style]
    x, y = curve[-1]
    length = math.hypot(tip_x - x, tip_y - y) or 1
    dx, dy = (tip_y - y) / length * 3.5, (x - tip_x) / length * 3.5
    path = f"M{start[0]:.1f},{start[1]:.1f}C" + " ".join(f"{a:.1f},{b:.1f}" for a, b in curve)
    head = f"{tip_x:.1f},{tip_y:.1f} {x + dx:.1f},{y + dy:.1f} {x - dx:.1f},{y - dy:.1f}"
    return f'<path d="{path}" {paint(None, colour)} {style}/><polygon points="{head}" {paint(colour)}/>'


def _label(x: float, y: float, rows: list[str], colour: str, bold: bool) -> str:
    return "".join(
        text(x, y + LINE * (n - (len(rows) - 1) / 2), row, colour, "middle", bold) for n, row in enumerate(rows)
    )


def legend(diagram: Diagram) -> Drawing:
    used = {shape.kind for shape in diagram.walk()}
    entries = [
        stack([Drawing(24, LINE, _outline(kind, 0, 1, 24, LINE - 2)), lines([meaning], "muted")], 5, across=True)
        for kind, meaning in _KEY.items()
        if kind in used
    ]
    return stack(entries, 14, across=True)
