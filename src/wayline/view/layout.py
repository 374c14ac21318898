"""Draw a diagram. Graphviz only places boxes of given sizes: it never sees anyone's text."""

import math
from dataclasses import replace
from typing import Any

from wayline import extras
from wayline.view.canvas import LINE, Drawing, lines, paint, rect, stack, text, titled, width_of, wrap
from wayline.view.diagram import ENDED_BADLY, NOT_RUN, PARALLEL, Diagram, Edge, Shape, in_rows, title

_KEY = {"fixed": "fixed code", "model": "model call", "tools": "tool calls", "wait": "wait", "agent": "subgraph"}
_STATUS_COLOURS = {
    "done": "good",
    **dict.fromkeys(ENDED_BADLY, "bad"),
    "running": "accent",
    "paused": "replan",
    "replan": "replan",
}
_FAINT, _PAGE = 0.42, 1000
_MANY_EDGES, _MANY_SHAPES = 150, 60
_CODE_CELLS, _CODE_ROWS = 60, 6
_EDGE_STYLES = {
    "plain": ("muted", 'stroke-width="1.3"'),
    "choice": ("muted", 'stroke-width="1.3" stroke-dasharray="5 3"'),
    "stop": ("muted", 'stroke-width="0.8" stroke-dasharray="2 4"'),
    "uses": ("accent", 'stroke-width="1.3" stroke-dasharray="1.5 3"'),
    "replan": ("replan", 'stroke-width="2.6"'),
}


def drawing(diagram: Diagram, *, key: bool = True, row_width: int = _PAGE) -> Drawing:
    """Draw a diagram. One that can be wrapped into rows is wrapped to `row_width` pixels."""
    if not extras.has("pictures"):
        extras.require("notebook", "Drawing as SVG")
    diagram, placed, names = _fitted(diagram, row_width)
    left, bottom, right, top = map(float, placed.graph_attr["bb"].split(","))

    def point(written: str) -> tuple[float, float]:
        x, y = map(float, written.split(",")[-2:])
        return x - left, top - y

    boxes = {}
    frontier = placed.subgraphs()
    for cluster in frontier:
        boxes[cluster.name] = (cluster.graph_attr.get("bb") or "").split(",")
        frontier += cluster.subgraphs()
    parts = []
    for shape, name in names.items():
        if shape.inside:
            (x, low), (far, y) = point(",".join(boxes[name][:2])), point(",".join(boxes[name][2:]))
            parts.append(_open_box(shape, x, y, far - x, low - y))
    labels = []
    for number, edge in enumerate(diagram.edges):
        route = placed.get_edge(_way_out(edge.start, names), _way_in(edge.end, names), key=str(number)).attr
        parts.append(_faded(_arrow(edge, [point(each) for each in route["pos"].split()]), edge.is_faint))
        if edge.label:
            if edge.start.is_code:  # a slanting edge may run through its own label
                labels.append(_halo(*point(route["lp"]), edge, diagram))
            labels.append(_faded(_label(*point(route["lp"]), edge), edge.is_faint, 0.7))
    for shape, name in names.items():
        if shape.inside:
            x, y = point(f"{boxes[name][0]},{boxes[name][3]}")
            labels.append(_box_heading(shape, x, y))
        else:
            parts.append(_shape(shape, *point(placed.get_node(name).attr["pos"])))
    picture = Drawing(right - left, top - bottom, "".join(parts + labels))
    return stack([picture, legend(diagram)], 14) if key else picture


def _fitted(diagram: Diagram, row_width: int) -> tuple[Diagram, Any, dict[Shape, str]]:
    """Return the first layout that fits a page, or else the narrowest."""
    is_flat = not any(shape.inside for shape in diagram.shapes) and not any(edge.label for edge in diagram.edges)
    is_huge = len(diagram.edges) > _MANY_EDGES and len(diagram.shapes) > _MANY_SHAPES
    can_wrap = is_flat and not is_huge  # in rows, a huge one takes seconds to lay out and still fits no page
    others = [in_rows(diagram, most) for most in (4, 3, 2)] if can_wrap else []
    room, tried = row_width if can_wrap else _PAGE, []
    for each in (diagram, *others, replace(diagram, sideways=not diagram.sideways)):
        placed, names = _place(each)
        if (width := float(placed.graph_attr["bb"].split(",")[2])) <= room:
            return each, placed, names
        tried.append((width, each, placed, names))
    return min(tried, key=lambda found: found[0])[1:]


def _place(diagram: Diagram) -> tuple[Any, dict[Shape, str]]:
    import pygraphviz  # type: ignore[import-untyped]

    names = {shape: f"cluster{n}" if shape.inside else f"n{n}" for n, shape in enumerate(diagram.walk())}
    effort = {"nslimit": 1, "mclimit": 0.1, "splines": "line"} if len(diagram.edges) > _MANY_EDGES else {}
    direction = "LR" if diagram.sideways else "TB"
    graph = pygraphviz.AGraph(directed=True, strict=False, rankdir=direction, nodesep=0.25, ranksep=0.3, **effort)
    if any(shape.is_code for shape in names):
        graph.graph_attr.update(compound=True, ranksep=0.2, nodesep=0.35)

    def add(parent: Any, shapes: list[Shape]) -> None:
        for shape in shapes:
            if shape.inside:
                room, margin = _room(_box_title(shape)), 12 if shape.is_code else 18
                cluster = parent.add_subgraph(name=names[shape], label=room, labeljust="l", margin=margin)
                add(cluster, shape.inside)
                if shape.kind == "block":
                    _add_doors(cluster, shape, diagram.edges, names)
            else:
                width, height = _size(shape)
                parent.add_node(
                    names[shape], shape="box", label="", fixedsize=True, width=width / 72, height=height / 72
                )

    add(graph, diagram.shapes)
    for number, edge in enumerate(diagram.edges):
        weight = 0 if edge.style == "stop" else 1 if edge.style in ("replan", "uses") else 4
        more: dict[str, object] = {"label": _room(_edge_lines(edge))} if edge.label else {}
        if edge.start.inside:
            more |= {"ltail": names[edge.start], "minlen": 2}
        if edge.end.inside:
            more |= {"lhead": names[edge.end], "minlen": 1 if edge.label and not edge.start.inside else 2}
        ends = _way_out(edge.start, names), _way_in(edge.end, names)
        graph.add_edge(*ends, key=str(number), weight=weight, arrowsize=0.8, **more)
    for number, row in enumerate(diagram.rows):
        graph.add_subgraph([names[shape] for shape in row], name=f"row{number}", rank="same")
        for above, below in zip(diagram.rows[number - 1] if number else (), row, strict=False):
            graph.add_edge(names[above], names[below], style="invis", weight=40)
    graph.layout("dot")
    return graph, names


def _way_in(shape: Shape, names: dict[Shape, str]) -> str:
    """Return the node at which an edge enters a shape. Graphviz joins only nodes, and cuts at the box around them."""
    if not shape.inside:
        return names[shape]
    return f"in_{names[shape]}" if shape.note == PARALLEL else _way_in(shape.inside[0], names)


def _way_out(shape: Shape, names: dict[Shape, str]) -> str:
    return f"out_{names[shape]}" if shape.inside else names[shape]


def _add_doors(cluster: Any, box: Shape, edges: list[Edge], names: dict[Shape, str]) -> None:
    """Put an unseen point below all that a block holds, for edges to leave from, and above a `parallel` too."""
    flow = [edge for edge in edges if edge.style != "uses"]
    starts, ends = {edge.start for edge in flow}, {edge.end for edge in flow}
    point = {"shape": "point", "width": 0.01, "label": ""}
    cluster.add_node(_way_out(box, names), **point)
    if box.note == PARALLEL:
        cluster.add_node(_way_in(box, names), **point)
    for shape in box.inside:
        if shape not in starts:
            cluster.add_edge(_way_out(shape, names), _way_out(box, names))
        if box.note == PARALLEL and shape not in ends:
            cluster.add_edge(_way_in(box, names), _way_in(shape, names))


def _room(rows: list[str]) -> str:
    size = f'width="{round(width_of(*rows)) + 18}" height="{LINE * len(rows)}"'
    return f'<<table border="0" cellpadding="0" cellspacing="0"><tr><td {size}></td></tr></table>>'


def _box_title(shape: Shape) -> list[str]:
    if shape.is_code and " " in shape.note:
        return [shape.label, *wrap(shape.note, _CODE_CELLS + 8, 2)]
    return wrap(title(shape.label, shape.note), 40, 1)


def _open_box(shape: Shape, x: float, y: float, width: float, height: float) -> str:
    if shape.kind != "block":
        return _faded(rect(x, y, width, height, "agent", "rule", 'rx="8"'), _is_faint(shape))
    colour = "bad" if shape.status in ENDED_BADLY else "muted"
    return _faded(rect(x, y, width, height, "block", colour, 'rx="8" stroke-width="0.8"'), _is_faint(shape))


def _box_heading(shape: Shape, x: float, y: float) -> str:
    rows = _box_title(shape)
    if not shape.is_code:  # an edge may cross it
        return rect(x + 6, y + 4, width_of(*rows) + 4, LINE, "agent") + text(x + 8, y + 12, rows[0], bold=True)
    colour = _STATUS_COLOURS.get(shape.status, "ink")
    words = "".join(
        text(x + 10, y + 14 + LINE * n, row, "ink" if n else colour, bold=not n) for n, row in enumerate(rows)
    )
    return _faded(titled(f"{shape.label} {shape.note}", words, shape.name), _is_faint(shape))


def _is_faint(shape: Shape) -> bool:
    return shape.status == NOT_RUN and (shape.is_code or shape.kind == "end" or shape.name.startswith("node:"))


def _faded(content: str, is_faint: bool, opacity: float = _FAINT) -> str:
    return f'<g opacity="{opacity}">{content}</g>' if is_faint else content


def _edge_lines(edge: Edge) -> list[str]:
    return wrap(edge.label, 20, 3)


def _lines(shape: Shape) -> tuple[list[str], list[str]]:
    if not shape.is_code:
        return wrap(shape.label, 28, 2), [row for line in shape.note.split("\n", 1) for row in wrap(line, 28, 3) if row]
    statements = shape.note.split("\n") if shape.note else []
    rows = [
        row
        for each in statements[: _CODE_ROWS + 1]
        for row in wrap(each, _CODE_CELLS, 3 if len(statements) == 1 else 1)
    ]
    label = [row for line in shape.label.split("\n") for row in wrap(line, _CODE_CELLS, 2)]
    return label, rows if len(rows) <= _CODE_ROWS else [*rows[: _CODE_ROWS - 1], "…"]


def _size(shape: Shape) -> tuple[float, float]:
    label, note = _lines(shape)
    padding = 6 if shape.kind == "end" and not note else 14
    return max(56, width_of(*label, *note) + 28), LINE * (len(label) + len(note)) + padding


def _outline(kind: str, x: float, y: float, width: float, height: float, stroke: str = "muted", more: str = "") -> str:
    """Draw a node's outline. The kinds differ in shape as well as in colour."""
    if kind in ("tools", "wait"):
        cut = min(9, height / 3)
        edge = [(0, height / 2), (cut, 0), (width - cut, 0)] if kind == "tools" else [(0, height), (cut, 0)]
        corners = [*edge, *((width - a, height - b) for a, b in edge)]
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
    more = 'stroke-width="2"' if colour else 'stroke-dasharray="3 3"' if shape.status else ""
    first = y - LINE * (len(label) + len(note) - 1) / 2
    rows = [
        (row, colour or ("muted" if shape.kind == "end" else "ink"), shape.kind != "end" or shape.is_code)
        for row in label
    ]
    rows += [(row, "ink", False) for row in note]
    at, anchor = (x - width / 2 + 14, "start") if shape.is_code else (x, "middle")
    words = "".join(text(at, first + LINE * n, row, ink, anchor, bold) for n, (row, ink, bold) in enumerate(rows))
    outline = _outline(shape.kind, x - width / 2, y - height / 2, width, height, colour or "muted", more)
    return _faded(titled(f"{shape.label} {shape.note}".strip(), outline + words, shape.name), _is_faint(shape))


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


def _halo(x: float, y: float, edge: Edge, diagram: Diagram) -> str:
    """Draw a patch of the background behind an edge's label."""
    width, height = width_of(*_edge_lines(edge)) + 4, LINE * len(_edge_lines(edge)) - 4
    colour = next((shape.kind for shape in diagram.walk() if edge.start in shape.inside), "paper")
    return rect(x - width / 2, y - height / 2, width, height, colour)


def _label(x: float, y: float, edge: Edge) -> str:
    rows, colour, bold = _edge_lines(edge), _EDGE_STYLES[edge.style][0], edge.style == "replan"
    top = y - LINE * (len(rows) - 1) / 2
    return "".join(text(x, top + LINE * n, row, colour, "middle", bold) for n, row in enumerate(rows))


def legend(diagram: Diagram) -> Drawing:
    used = {shape.kind for shape in diagram.walk()}
    entries = [
        stack([Drawing(24, LINE, _outline(kind, 0, 1, 24, LINE - 2)), lines([meaning], "muted")], 5, across=True)
        for kind, meaning in _KEY.items()
        if kind in used
    ]
    return stack(entries, 14, across=True)
