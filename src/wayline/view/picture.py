"""`draw` and `live`, and the picture that they show."""

import contextvars
import os
import re
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.graph import StateGraph
from langgraph.pregel import Pregel
from langgraph.types import GraphOutput, StateSnapshot

from wayline import extras
from wayline.engine.run.snapshots import UNFINISHED
from wayline.events import from_json
from wayline.state.errors import AuthorError
from wayline.state.plan import Plan
from wayline.state.trace import AnswerToken, Record, Visit
from wayline.view import report
from wayline.view.diagram import Diagram, mermaid, of_graph, of_plan
from wayline.view.flow import Flow
from wayline.view.layout import drawing
from wayline.view.run import PAUSED_IN, RunView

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
            return report.inspector_page(self._subject)
        return report.page(self._title, report.figure(self._subject, self._title))

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write `.svg`, `.html` or `.mmd` (Mermaid), as the name ends."""
        target = checked_path(path)
        target.write_text(getattr(self, FORMATS[target.suffix.lower()]), encoding="utf-8")
        return target

    def _repr_mimebundle_(self, **options: object) -> dict[str, str]:
        if isinstance(run := self._subject, RunView):  # a frame that is replaced several times a second would flicker
            shown = report.still_html(run) if run.status == "running" else report.cell(run)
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
    tasks = [task for task in state.tasks if task.id or len(state.next) == 1]  # with no graph, one stands for all
    return {
        **state.values,
        PAUSED_IN: {each.id: task.name for task in tasks for each in task.interrupts},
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
    nodes = {each["id"]: task["name"] for task in state.get("tasks", ()) for each in task.get("interrupts", ())}
    return {**state["values"], **ending, PAUSED_IN: nodes}


_FEW_RECORDS = 100
_RAISED_IN = re.compile(r"During task with name '(.+)' and id")
"""The note that LangGraph adds to an exception at each depth, the outermost last."""


def live(
    graph: Pregel[Any, Any, Any, Any], input: Any, config: RunnableConfig | None = None, **options: Any
) -> dict[str, Any]:
    """Invoke the graph, and show the run as it happens."""
    extras.require("notebook", "The live view")
    cell = _Cell()
    result: dict[str, Any] = {}
    ending: dict[str, Any] = {}
    try:
        for mode, data in graph.stream(
            input, config, stream_mode=["custom", "values"], **{"output_keys": graph.output_channels, **options}
        ):
            if mode == "values":
                questions = [*result.get("__interrupt__", ()), *data.get("__interrupt__", ())]
                result = {**data, **({"__interrupt__": questions} if questions else {})}
                if not questions and (cell.records or not isinstance(input, dict | str)):
                    cell.records = list(data.get("trace", cell.records))
            elif isinstance(data, AnswerToken):
                cell.answer = data.text if data.reset else cell.answer + data.text
            elif isinstance(data, Record):
                cell.records.append(data)
            cell.refresh(at_once=getattr(data, "kind", "") in ("visit", "call") and len(cell.records) < _FEW_RECORDS)
    except BaseException as error:
        ending = {"__error__": error_of(error, cell.node_under_way() or cell.add_failed_visit(error))}
        raise
    finally:
        cell.close(RunView({**result, **ending, "trace": cell.records}))
    return result


class _Cell:
    """Draws at a pace that leaves most of the time to the run. What it skips, it draws a moment later."""

    def __init__(self) -> None:
        from IPython.display import DisplayHandle

        self.records: list[Record] = []
        self.answer, self._began = "", time.time()
        self._handle: Any = DisplayHandle()  # type: ignore[no-untyped-call]
        self._lock, self._next_draw, self._is_closed = threading.Lock(), 0.0, False
        self._later: threading.Timer | None = None
        self._handle.display(Picture(RunView({"trace": []}, running=True), "run"))  # type: ignore[no-untyped-call]

    def node_under_way(self) -> str:
        """Return the name of the agent's node that is running. A workflow's is announced only when it has ended."""
        own = [record for record in self.records if not record.path]
        is_agent = any(record.kind == "start" for record in own)
        return next((each.node for each in reversed(own) if isinstance(each, Visit) and is_agent), "")

    def add_failed_visit(self, error: BaseException) -> str:
        """Record the workflow's node that raised, and return its name. It is empty if the error does not say."""
        if not (names := _RAISED_IN.findall("\n".join(getattr(error, "__notes__", ())))):
            return ""
        visits = [each for each in self.records if isinstance(each, Visit) and not each.path]
        superstep = max((each.superstep for each in visits), default=0) + 1
        began = max((each.at + each.seconds for each in visits), default=self._began)
        self.records.append(Visit(node=names[-1], superstep=superstep, at=began, seconds=time.time() - began))
        return str(names[-1])

    def refresh(self, *, at_once: bool) -> None:
        if at_once or (wait := self._next_draw - time.monotonic()) <= 0:
            self._draw()
        elif self._later is None:
            self._later = threading.Timer(wait, contextvars.copy_context().run, [self._draw])
            self._later.daemon = True
            self._later.start()

    def _draw(self) -> None:
        with self._lock:
            self._later, began = None, time.monotonic()
            if self._is_closed:
                return
            node = self.node_under_way()
            run = RunView({"trace": self.records, "__next__": [node] if node else []}, running=True)
            run.answer = run.answer or self.answer
            self._handle.update(Picture(run, run.title))
            self._next_draw = time.monotonic() + max(0.25, 4 * (time.monotonic() - began))

    def close(self, run: RunView) -> None:
        with self._lock:
            self._is_closed = True
            self._handle.update(Picture(run, run.title))
