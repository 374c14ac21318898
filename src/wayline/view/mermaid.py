"""A diagram as Mermaid text, with ids of our own and every label escaped."""

import re
from collections.abc import Iterator

from wayline.view.diagram import Diagram, Shape
from wayline.view.progress import ENDED_BADLY

_BRACKETS = {"end": "([{}])", "fixed": "[{}]", "model": "({})", "tools": "{{{{{}}}}}", "agent": "[[{}]]"}
_ARROWS = {"plain": "-->", "replan": "==>"}
_STYLES = {
    "not run": "opacity:0.4,stroke-dasharray:3 3",
    **dict.fromkeys(ENDED_BADLY, "stroke:#cf222e,stroke-width:3px"),
}
_MOST_ROWS = 6


def mermaid(diagram: Diagram) -> str:
    ids = {shape: f"n{number}" for number, shape in enumerate(diagram.walk())}
    rows = [f"flowchart {'LR' if diagram.sideways else 'TD'}"]

    def add(shapes: list[Shape], indent: str) -> None:
        for shape in shapes:
            label = _quoted(shape.label, *_note(shape))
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
    """In a program's run, what did not run is faint and what failed is red."""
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
