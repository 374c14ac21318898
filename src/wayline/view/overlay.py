"""A whole graph with a run laid over it: counts on what ran, and the rest faint."""

from collections.abc import Mapping
from typing import Any

from langgraph.graph import END, START

from wayline.view.diagram import Diagram, Edge, Shape, node_shape


def over_graph(outline: Mapping[str, Any], path: Diagram, unended: Mapping[str, str], *, has_ended: bool) -> Diagram:
    """`outline` is from `graphs/outline.py`, and `path` has the nodes that ran and the edges that were taken."""
    ran = {shape.name.removeprefix("node:"): shape for shape in path.shapes if shape.name}
    shapes = {START: Shape("start", "end")}
    for name, (kind, note) in outline["nodes"].items():
        shape = shapes[name] = node_shape(name, kind) if not note else Shape(name, kind, note)
        shape.name, shape.status = f"node:{name}", unended.get(name, "done" if name in ran else "not run")
        if name in ran and (count := ran[name].label.rpartition(" ")[2]) != "×1":
            shape.label += f" {count}"
        if name in unended:
            shape.label += f" · {shape.status}"
    shapes[END] = Shape("end", "end", status="" if has_ended else "not run")

    names = {shape: name for name, shape in ran.items()}
    taken = {(names[edge.start], names[edge.end]): edge.label.rpartition(" ")[2] for edge in path.edges}
    left, entered = {start for start, _ in taken}, {end for _, end in taken}
    first = next(iter(ran), None)
    taken |= {(START, name): "" for name in ran if name == first or name not in entered}
    taken |= {(name, END): "" for name in ran if has_ended and name not in left}
    edges = []
    for start, end, label, style in outline["edges"]:
        is_taken = (start, end) in taken
        if start in shapes and end in shapes and (is_taken or style != "stop"):
            count = taken.get((start, end), "")
            words = " ".join(filter(None, [label, count if count.startswith("×") else ""]))
            edges.append(Edge(shapes[start], shapes[end], words, style, is_faint=not is_taken))
    declared = {(start, end) for start, end, *_ in outline["edges"]}
    edges += [
        Edge(shapes[a], shapes[b])
        for a, b in taken
        if (a, b) not in declared and a in shapes and b in shapes and b != END
    ]
    return Diagram(list(shapes.values()), edges)
