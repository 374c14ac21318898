"""A diagram as Mermaid text, with ids of our own and every label escaped."""

import re

from wayline.view.diagram import Diagram, Shape

_BRACKETS = {"end": "([{}])", "fixed": "[{}]", "model": "({})", "tools": "{{{{{}}}}}", "agent": "[[{}]]"}
_ARROWS = {"plain": "-->", "replan": "==>"}


def mermaid(diagram: Diagram) -> str:
    ids = {shape: f"n{number}" for number, shape in enumerate(diagram.walk())}
    rows = [f"flowchart {'LR' if diagram.sideways else 'TD'}"]

    def add(shapes: list[Shape], indent: str) -> None:
        for shape in shapes:
            label = _quoted(shape.label, shape.note)
            if shape.inside:
                rows.append(f"{indent}subgraph {ids[shape]}[{label}]")
                add(shape.inside, indent + "  ")
                rows.append(f"{indent}end")
            else:
                rows.append(indent + ids[shape] + _BRACKETS[shape.kind].format(label))

    add(diagram.shapes, "  ")
    for edge in diagram.edges:
        label = f"|{_quoted(edge.label)}|" if edge.label else ""
        rows.append(f"  {ids[edge.start]} {_ARROWS.get(edge.style, '-.->')}{label} {ids[edge.end]}")
    return "\n".join(rows) + "\n"


def _quoted(*parts: str) -> str:
    shown = (" ".join(part.split())[:120] for part in parts if part)
    escaped = (
        re.sub(r"""[#"<>&`%\\|$*:;\[\]{}\x00-\x1f\x7f]""", lambda char: f"#{ord(char[0])};", part) for part in shown
    )
    return f'"{"<br/>".join(escaped) or " "}"'
