"""What a graph is asked to stream, and what of that is stored for a run's clients."""

from collections.abc import Iterator
from typing import Any

from wayline.serve import shapes
from wayline.state.trace import Call, Observation
from wayline.state.values import as_text

_GRAPH_MODES = {"messages-tuple": "messages", "tools": "custom"}
"""Tool events are made from the trace: LangGraph's would hold exceptions' text, and miss what was not run."""


class Chunks:
    def __init__(self, graph: shapes.Served, request: dict[str, Any]) -> None:
        self._wanted = {mode.removesuffix("-tuple") for mode in request["stream_mode"]}
        self.modes = list({"values", *(_GRAPH_MODES.get(mode, mode) for mode in request["stream_mode"])})
        if request.get("is_from_chat") and shapes.shown_keys(graph):
            self._inner = self._wanted - {"values"}  # a page would show a step's or subagent's state as the chat
        else:
            self._inner = self._wanted

    def events(self, namespace: tuple[str, ...], mode: str, data: Any) -> Iterator[tuple[str, Any]]:
        if "tools" in self._wanted and isinstance(data, Call | Observation):
            yield "tools", _tool_event(data)
        if mode in (self._inner if namespace else self._wanted):
            yield "|".join([mode, *namespace]), _checkpoint(data) if mode == "checkpoints" else data


def _tool_event(record: Call | Observation) -> dict[str, Any]:
    call = {"toolCallId": record.id, "name": record.tool}
    if isinstance(record, Call):
        return {"event": "on_tool_start", **call, "input": record.args}
    if record.status == "done":
        return {"event": "on_tool_end", **call, "output": record.value}
    return {"event": "on_tool_error", **call, "error": as_text(record.value)}


def _checkpoint(data: dict[str, Any]) -> dict[str, Any]:
    ids = {"id": data["config"], "parent_id": data["parent_config"]}
    found = {key: config["configurable"]["checkpoint_id"] for key, config in ids.items() if config}
    return {**found, "source": data["metadata"]["source"]}
