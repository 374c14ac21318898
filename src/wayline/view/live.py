"""A run's picture, updated in the notebook's cell while it goes on."""

import time
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.pregel import Pregel

from wayline import extras
from wayline.state.trace import AnswerToken, Record
from wayline.view.picture import Picture
from wayline.view.run import RunView


def live(
    graph: Pregel[Any, Any, Any, Any], input: Any, config: RunnableConfig | None = None, **options: Any
) -> dict[str, Any]:
    """Like `graph.invoke`, and shows the run as it happens."""
    extras.require("notebook", "The live view")
    from IPython.display import DisplayHandle

    cell: Any = DisplayHandle()  # type: ignore[no-untyped-call]
    records: list[Record] = []
    result: dict[str, Any] = {}
    answer, next_draw = "", 0.0
    cell.display(Picture(RunView({"trace": []}, running=True), "run"))
    try:
        for mode, data in graph.stream(
            input, config, stream_mode=["custom", "values"], **{"output_keys": graph.output_channels, **options}
        ):
            if mode == "values":
                questions = [*result.get("__interrupt__", ()), *data.get("__interrupt__", ())]
                result = {**data, **({"__interrupt__": questions} if questions else {})}
                records = list(data.get("trace", records)) if records or not isinstance(input, dict | str) else []
            elif isinstance(data, AnswerToken):
                answer = data.text if data.reset else answer + data.text
            elif isinstance(data, Record):
                records.append(data)
            # A node's or a call's start may be the last event for a long while, so those are always drawn.
            if (began := time.monotonic()) >= next_draw or (
                getattr(data, "kind", "") in ("visit", "call") and len(records) < 100
            ):
                run = RunView({"trace": records}, running=True)
                run.answer = run.answer or answer
                cell.update(Picture(run, run.title))
                next_draw = time.monotonic() + max(0.25, 4 * (time.monotonic() - began))
    finally:
        cell.update(Picture(run := RunView({**result, "trace": records}), run.title))
    return result
