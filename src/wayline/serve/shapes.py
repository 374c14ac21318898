"""Our values in the shapes of the LangGraph HTTP protocol."""

import dataclasses
import json
import math
from collections.abc import Mapping
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.types import Interrupt, Overwrite, StateSnapshot

from wayline.engine.run import clock
from wayline.engine.run.tables import Table
from wayline.serve.database import Row
from wayline.serve.decisions import QUESTIONS, with_buttons
from wayline.serve.graphs import Served, shown_keys
from wayline.serve.turns import first_run_id
from wayline.serve.waiting import Waiting
from wayline.state.previews import holds_iterator, preview
from wayline.state.tables import is_frame
from wayline.state.trace import Record, without_details
from wayline.state.values import plain
from wayline.state.waits import as_iso

_PREVIEW_ROOM = 100_000
"""For a value that holds an iterator. The run may still need its items, so a client gets only a preview."""


def wire(value: Any, details: bool = False) -> Any:
    """Convert a value to strict JSON data. Without `details`, its records lose their prompts and nodes' inputs."""
    if isinstance(value, Mapping):
        return {plain(str(key)): wire(item, details) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [wire(item, details) for item in value]
    if is_frame(value) and not holds_iterator(value.loc[:, value.dtypes == "object"]):
        return wire(Table(value).rows())
    if isinstance(value, Overwrite):
        return wire(value.value, details)
    if isinstance(value, Record):
        return wire(_fields(value if details else without_details(value)))
    if isinstance(value, Interrupt):
        return wire({**_fields(value), "value": with_buttons(value)})
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return plain(value)
    return wire(preview(value, _PREVIEW_ROOM) if holds_iterator(value) else plain(value))


def text_in(content: str | list[Any]) -> str:
    """Return the text of a message's content, which is text or a list of blocks."""
    blocks = [content] if isinstance(content, str) else content
    texts = (each for each in blocks if isinstance(each, str) or each.get("type") == "text")
    return "".join(each if isinstance(each, str) else each["text"] for each in texts)


def _fields(value: Record | Interrupt) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


def _times(row: Row) -> dict[str, str]:
    return {"created_at": as_iso(row["created"]), "updated_at": as_iso(row["updated"])}


def assistant(name: str, graph: Served) -> dict[str, Any]:
    return {
        "assistant_id": name,
        "graph_id": name,
        "config": {},
        "context": {},
        "metadata": {},
        "name": name,
        "description": getattr(graph, "description", None),
        "version": 1,
        "created_at": as_iso(0),
        "updated_at": as_iso(0),
    }


def thread_metadata(row: Row) -> dict[str, Any]:
    return {**json.loads(row["metadata"]), **({"graph_id": row["graph"]} if row["graph"] else {})}


def thread(row: Row, current: dict[str, Any] | None) -> dict[str, Any]:
    """Return a thread in the protocol's shape. Without its `current` state, it has neither values nor interrupts."""
    about = {"thread_id": row["id"], "owner": row["owner"], "metadata": thread_metadata(row), "status": row["status"]}
    about |= {"task": row["task"], **_times(row)}
    is_paused = row["status"] == "interrupted"
    about["waiting_for"] = row["waiting"] if is_paused else None
    about["waits"] = Waiting.of(row).listed() if is_paused else []
    if current is None:
        return about
    interrupts = {task["id"]: task["interrupts"] for task in current["tasks"] if task["interrupts"]}
    return {**about, "values": current["values"], "interrupts": interrupts}


def run(row: Row, thread_id: str) -> dict[str, Any]:
    request = json.loads(row["request"])
    return {
        "run_id": row["id"],
        "thread_id": thread_id,
        "assistant_id": row["graph"],
        "status": "pending" if row["status"] == "delayed" else row["status"],
        "first_run_id": first_run_id(row),
        "due_at": row["due"] and as_iso(row["due"]),
        "metadata": request["metadata"] or {},
        "multitask_strategy": request["multitask_strategy"],
        "decisions": _decisions(row, request),
        **_times(row),
    }


def cron(row: Row) -> dict[str, Any]:
    payload = json.loads(row["payload"])
    return {
        "cron_id": row["id"],
        "assistant_id": row["graph"],
        "thread_id": row["thread_id"],
        "user_id": row["owner"] or None,
        "schedule": row["schedule"],
        "timezone": row["zone"],
        "end_time": row["ends"] and as_iso(row["ends"]),
        "enabled": bool(row["enabled"]),
        "next_run_date": row["due"] and as_iso(row["due"]),
        "on_run_completed": None if row["thread"] else payload.get("on_run_completed", "delete"),
        "payload": payload,
        "metadata": payload.get("metadata", {}),
        "now": as_iso(clock.now()),
        **_times(row),
    }


def _decisions(row: Row, request: dict[str, Any]) -> list[dict[str, Any]]:
    decided, questions = (request["command"] or {}).get("resume", {}), request.get("questions", {})
    made = {"decided_by": row["caller"], "decided_at": as_iso(row["created"])}
    return [{"interrupt_id": id, "question": questions.get(id), "decision": decided[id], **made} for id in decided]


def state(row: Row, graph: Served | None, snapshot: StateSnapshot | None, *, details: bool = False) -> dict[str, Any]:
    def checkpoint(config: RunnableConfig | None) -> dict[str, Any]:
        return {
            "thread_id": row["id"],
            "checkpoint_ns": "",
            "checkpoint_id": (config or {}).get("configurable", {}).get("checkpoint_id"),
        }

    snapshot = snapshot or StateSnapshot({}, (), {}, None, None, None, (), ())
    tasks = [
        {
            "id": task.id,
            "name": task.name,
            "error": task.error and "It failed. The run has the cause.",
            "interrupts": wire(task.interrupts),
            "checkpoint": None,
            "state": None,
            "result": None,
        }
        for task in snapshot.tasks
    ]
    keys = graph and shown_keys(graph)
    values = {key: snapshot.values[key] for key in keys if key in snapshot.values} if keys else snapshot.values
    asked = {"checkpoint_map": {QUESTIONS: [each.id for each in snapshot.interrupts]}} if snapshot.interrupts else {}
    return {
        "values": wire(values, details) if graph else {},
        "next": list(snapshot.next),
        "tasks": tasks,
        "interrupts": wire(snapshot.interrupts),
        "checkpoint": checkpoint(snapshot.config) | asked,
        "parent_checkpoint": checkpoint(snapshot.parent_config) if snapshot.parent_config else None,
        "metadata": wire(
            {key: value for key, value in (snapshot.metadata or {}).items() if key in ("source", "step", "run_id")}
        ),
        "created_at": snapshot.created_at,
    }
