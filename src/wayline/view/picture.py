"""`draw`, and the picture that it returns."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from langgraph.graph import StateGraph
from langgraph.pregel import Pregel
from langgraph.types import GraphOutput, StateSnapshot

from wayline import extras
from wayline.engine.run.snapshots import UNFINISHED
from wayline.events import from_json
from wayline.state.errors import AuthorError
from wayline.state.plan import Plan
from wayline.view import inspector, report
from wayline.view.diagram import Diagram, mermaid, of_graph, of_plan
from wayline.view.flow import Flow
from wayline.view.layout import drawing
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
        """One self-contained page. For a run, it is the inspector."""
        if isinstance(self._subject, RunView):
            return inspector.inspector_page(self._subject)
        return report.page(self._title, report.figure(self._subject, self._title))

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write `.svg`, `.html` or `.mmd` (Mermaid), as the name ends."""
        target = checked_path(path)
        target.write_text(getattr(self, FORMATS[target.suffix.lower()]), encoding="utf-8")
        return target

    def _repr_mimebundle_(self, **options: object) -> dict[str, str]:
        if isinstance(run := self._subject, RunView):  # a frame that is replaced several times a second would flicker
            shown = report.still_html(run) if run.status == "running" else inspector.cell(run)
            return {"text/html": shown, "text/plain": repr(self)}
        if extras.has("pictures"):  # a notebook that is not trusted shows no SVG output
            svg = self.svg
            return {"image/svg+xml": svg, "text/html": report.as_image(svg), "text/plain": repr(self)}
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


def draw(subject: Any, /, *, expand: bool = True, open_agents: bool = False) -> Picture:
    """Draw any LangGraph graph, a `Plan`, or a run: what `invoke`, `get_state` or a server returned.

    With `expand=False`, a graph's subgraphs are closed boxes. A workflow's agents are closed unless `open_agents`.
    """
    if isinstance(subject, Pregel | StateGraph):
        return Picture(of_graph(subject, expand, open_agents), getattr(subject, "name", "workflow"))
    if isinstance(subject, Plan):
        return Picture(of_plan(subject) if subject.program is None else Flow(subject).diagram, "plan")
    if (result := run_in(subject)) is not None:
        return Picture(run := RunView(result), run.title)
    raise AuthorError(
        f"draw takes a graph, a Plan, or an agent's or Workflow's result, and this {type(subject).__name__} is none."
    )


def run_in(subject: object) -> Mapping[str, Any] | None:
    """Return the subject as a result with a typed trace, and perhaps `__interrupt__`, `__error__` and `__next__`."""
    if isinstance(subject, StateSnapshot):
        return _of_state(subject)
    if isinstance(subject, GraphOutput):
        subject = {**subject.value, "__interrupt__": subject.interrupts}
    if not isinstance(subject, Mapping):
        return None
    if "trace" not in subject and isinstance(subject.get("values"), Mapping):
        subject = _of_served_state(subject)
    if "trace" not in subject:
        return {**subject, "trace": []} if "__error__" in subject else None
    if not any(isinstance(record, Mapping) for record in subject["trace"]):
        return subject
    try:
        return from_json(subject)
    except (ValueError, LookupError, TypeError):
        raise AuthorError("This result's `trace` is not a Wayline run's, so it cannot be drawn.") from None


def error_of(error: object, node: str = "") -> dict[str, str]:
    """Return an error in the form that a server gives."""
    message = f"{type(error).__name__}: {error}" if isinstance(error, BaseException) else str(error)
    return {"message": message, "node": node}


def _of_state(state: StateSnapshot) -> Mapping[str, Any] | None:
    if not isinstance(state.values, Mapping) or "trace" not in state.values:
        return None
    metadata: Mapping[str, Any] = state.metadata or {}
    failed = next((task for task in state.tasks if task.error), None)
    return {
        **state.values,
        "trace": [*state.values["trace"], *metadata.get(UNFINISHED, ())],
        "__interrupt__": state.interrupts,
        "__next__": state.next,
        "__error__": failed and error_of(failed.error, failed.name),
    }


def _of_served_state(state: Mapping[str, Any]) -> Mapping[str, Any]:
    asked = state.get("interrupts") or []
    asked = [each for task in asked.values() for each in task] if isinstance(asked, Mapping) else asked
    errors = [error_of(task["error"], task["name"]) for task in state.get("tasks", ()) if task["error"]]
    ending = {"__interrupt__": asked, "__next__": state.get("next", ()), "__error__": next(iter(errors), None)}
    return {**state["values"], **ending}
