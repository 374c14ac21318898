"""`draw`, and the picture that it returns."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from langgraph.graph import StateGraph
from langgraph.pregel import Pregel
from langgraph.types import GraphOutput, StateSnapshot

from wayline import extras
from wayline.state.errors import AuthorError
from wayline.state.plan import Plan
from wayline.view import report
from wayline.view.diagram import Diagram, of_graph, of_plan
from wayline.view.flow import Flow
from wayline.view.layout import drawing
from wayline.view.mermaid import mermaid
from wayline.view.run import RunView

FORMATS = {".svg": "svg", ".html": "html", ".htm": "html", ".mmd": "mermaid", ".mermaid": "mermaid"}


class Picture:
    """A graph, a plan or a run. It displays itself in a notebook."""

    def __init__(self, subject: Diagram | RunView, title: str) -> None:
        self._subject, self._title = subject, title

    @property
    def svg(self) -> str:
        """Needs the `notebook` extra. For a run, this is everything but the log."""
        subject = self._subject
        return (report.run_drawing(subject) if isinstance(subject, RunView) else drawing(subject)).svg(self._title)

    @property
    def mermaid(self) -> str:
        """For a run, the path taken: through its last program if it has one, and otherwise through the graph."""
        if isinstance(self._subject, Diagram):
            return mermaid(self._subject)
        return mermaid(self._subject.last_program() or self._subject.path())

    @property
    def html(self) -> str:
        """One self-contained page."""
        subject = self._subject
        body = (
            report.run_html(subject, str) if isinstance(subject, RunView) else report.figure(subject, self._title, str)
        )
        return report.page(self._title, body)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write `.svg`, `.html` or `.mmd` (Mermaid), as the name ends."""
        target = checked_path(path)
        target.write_text(getattr(self, FORMATS[target.suffix.lower()]), encoding="utf-8")
        return target

    def _repr_mimebundle_(self, **options: object) -> dict[str, str]:
        if isinstance(self._subject, RunView):
            return {"text/html": report.run_html(self._subject, report.as_image), "text/plain": repr(self)}
        if extras.has("notebook"):
            return {"image/svg+xml": self.svg, "text/plain": repr(self)}
        return {"text/plain": f"{self.mermaid}%% For a picture: {extras.install_command('notebook')}"}

    def __repr__(self) -> str:
        return f"<Picture of {self._title[:60]!r}>"


def checked_path(path: str | os.PathLike[str]) -> Path:
    target = Path(path).expanduser()
    if target.suffix.lower() not in FORMATS:
        raise AuthorError(f"A picture cannot be saved as {target.name!r}. End the name with .svg, .html or .mmd.")
    if not target.parent.is_dir():
        raise AuthorError(f"There is no folder {target.parent}. Make it first.")
    return target


def draw(subject: Any, /, *, expand: bool = True) -> Picture:
    """Draw any LangGraph graph, a `Plan`, or a run: what `invoke` or `get_state` returned.

    With `expand=False`, a graph's subgraphs are closed boxes.
    """
    if isinstance(subject, Pregel | StateGraph):
        return Picture(of_graph(subject, expand), getattr(subject, "name", "workflow"))
    if isinstance(subject, Plan):
        return Picture(of_plan(subject) if subject.program is None else Flow(subject).diagram, "plan")
    if isinstance(subject, StateSnapshot | GraphOutput):
        values = subject.values if isinstance(subject, StateSnapshot) else subject.value
        subject = {**values, "__interrupt__": subject.interrupts}
    if isinstance(subject, Mapping) and "trace" in subject:
        return Picture(run := RunView(subject), run.title)
    raise AuthorError(
        f"draw takes a graph, a Plan, or an agent's or Workflow's result, and this {type(subject).__name__} is none."
    )
