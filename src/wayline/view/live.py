"""A run's picture, updated in the notebook's cell while it goes on."""

import contextvars
import re
import threading
import time
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.pregel import Pregel

from wayline import extras
from wayline.state.trace import AnswerToken, Record, Visit
from wayline.view.picture import Picture, error_of
from wayline.view.run import RunView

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
