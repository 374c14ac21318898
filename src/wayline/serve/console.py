"""The routes for seeing runs: the console's page, reports, and running again from a step."""

import asyncio
import functools
from typing import Any

from fastapi import APIRouter, Response
from fastapi.responses import HTMLResponse
from langgraph.types import StateSnapshot
from pydantic import Field

from wayline.engine.run.past_states import state_as_left
from wayline.graphs.compiled import Graph
from wayline.graphs.reruns import Rerun
from wayline.serve import shapes
from wayline.serve.access import RunRow, Serving, Thread, Who
from wayline.serve.database import Row
from wayline.serve.errors import refuse, refusing
from wayline.serve.intake import check_no_overwrite, submit_rerun
from wayline.serve.requests import Id, Strict
from wayline.serve.service import Service
from wayline.serve.settings import Caller, sees_prompts
from wayline.serve.store import UNFINISHED
from wayline.serve.turns import CANCELLED
from wayline.state.previews import preview
from wayline.state.trace import Record, without_details
from wayline.view import report
from wayline.view.picture import error_of, run_in
from wayline.view.run import RunView
from wayline.view.waits import Pause

router = APIRouter()
_HEADERS = {"X-Content-Type-Options": "nosniff", "Cache-Control": "no-store"}


@functools.cache
def _page() -> str:
    style = report.styles() + report.asset("wayline.serve", "console.css")
    script = report.asset("wayline.view", "inspector.js") + report.asset("wayline.serve", "console.js")
    body = (
        "<noscript>The console needs JavaScript. <code>wayline threads</code> lists and decides questions.</noscript>"
    )
    return report.scripted_page("Wayline", style, body, script, connects=True)


@router.get("/", include_in_schema=False)
async def get_console() -> Response:
    """Serve the console. It holds no data, so it needs no login. No other page may frame its Approve button."""
    return HTMLResponse(_page(), headers={**_HEADERS, "Content-Security-Policy": "frame-ancestors 'none'"})


@router.get("/threads/{thread_id}/report", response_class=HTMLResponse)
async def get_newest_report(thread: Thread, service: Serving, caller: Who) -> Response:
    """Return the thread's newest run as one HTML page."""
    run = await service.store.newest_run(thread["key"], "running" if thread["status"] == "busy" else None)
    return await _report(service, caller, thread, run)


@router.get("/threads/{thread_id}/runs/{run_id}/report", response_class=HTMLResponse)
async def get_report(thread: Thread, run: RunRow, service: Serving, caller: Who) -> Response:
    """Return the run as one HTML page."""
    if run["status"] != "running" and (run["status"] in UNFINISHED or not run["checkpoint"]):
        refuse("This run has no report, since it has not begun.", 404)
    return await _report(service, caller, thread, run, None if run["status"] == "running" else run["checkpoint"])


async def _state(service: Service, thread: Row, run: Row | None, at: str | None) -> StateSnapshot | None:
    """Return the thread's newest state, or the one that a run left at its last checkpoint."""
    if thread["graph"] not in service.graphs:
        return None
    if run and at and isinstance(graph := service.runner.graphs[thread["graph"]], Graph):
        return await state_as_left(graph, {"configurable": {"thread_id": thread["key"]}}, at, run["number"])
    return await service.runner.state(thread["graph"], thread["key"], at)


async def _report(service: Service, caller: Caller, thread: Row, run: Row | None, at: str | None = None) -> Response:
    state = await _state(service, thread, run, at)
    records = state.values.get("trace") if state and isinstance(state.values, dict) else None
    is_ours = isinstance(records, list) and all(isinstance(each, Record) for each in records)
    result = dict(run_in(state) or {}) if is_ours else {}
    if not state or not result.get("trace"):
        refuse("There is no report: nothing has run, or the graph is no Wayline agent or Workflow.", 404)
    if not sees_prompts(caller):
        result["trace"] = list(map(without_details, result["trace"]))
    if not service.shows_errors:
        raised, result["__error__"] = result["__error__"], None  # the state has the exception's own text
        if run and run["status"] == "error":
            said = (await service.store.output(run))["__error__"]
            result["__error__"] = error_of(f"{said['error']}: {said['message']}", raised["node"] if raised else "")
    if run and run["cancelled"] == CANCELLED:  # the state still has its sleeps, though nothing will wake the task
        result["__interrupt__"] = [each for each in state.interrupts if Pause.of(each).needs_person]
    view = RunView(result, running=bool(run and run["status"] == "running"))
    about = {"checkpoint": state.config["configurable"]["checkpoint_id"]}
    return HTMLResponse(await asyncio.to_thread(report.inspector_page, view, about), headers=_HEADERS)


class NewRerun(Strict):
    checkpoint_id: Id = Field(description="The `checkpoint` in the data of the report that was shown.")
    record: Id = Field(description="The `handle` of one of that report's rows.")
    input: dict[str, Any] = Field(default_factory=dict, description="The keys to change.")
    dry_run: bool = Field(default=False, description="Only say what can be edited, and which writes would be repeated.")


@router.post("/threads/{thread_id}/reruns")
async def rerun(thread: Thread, asked: NewRerun, service: Serving, caller: Who) -> Any:
    """Run again from a node, step or call, as a fork."""
    if not sees_prompts(caller):
        refuse("Only a reviewer may run again from a step, since that chooses a tool's arguments.", 403)
    if thread["owner"] != caller.owner and thread["status"] != "interrupted":
        refuse("Another owner's thread can be run again only while it waits for a decision.", 403)
    if thread["status"] == "busy":
        refuse("The thread has a run that is not finished. Cancel it first.", 409)
    if not isinstance(graph := service.runner.graphs.get(thread["graph"]), Graph):
        refuse("Only a Wayline agent or Workflow that has run can be run again from a step.", 409)
    check_no_overwrite(asked.input)
    with refusing():
        found = await Rerun.of(graph, {"configurable": {"thread_id": thread["key"]}}, asked.checkpoint_id, asked.record)
        found.check(asked.input)
    repeats = shapes.wire(await found.repeats())
    if asked.dry_run:
        editable = {key: value for key, value in found.input.items() if preview(value, 10**6) == value}
        return {"input": shapes.wire(editable), "repeats": repeats}
    run = await submit_rerun(service, caller, thread, asked.model_dump(exclude={"dry_run"}))
    return {**shapes.run(run, thread["id"]), "repeats": repeats}
