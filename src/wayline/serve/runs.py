"""The routes for runs."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Header, Query, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse
from fastapi.sse import EventSourceResponse, format_sse_event
from starlette.types import Receive, Scope, Send

from wayline.serve import shapes
from wayline.serve.database import Row
from wayline.serve.requests import NewRun, StreamMode, refuse
from wayline.serve.service import Service
from wayline.serve.store import UNFINISHED
from wayline.serve.threads import Owner, PathId, Serving, Thread
from wayline.state.trace import Record
from wayline.view import draw

router = APIRouter()
_KEEP_ALIVE_SECONDS = 5.0
Status = Literal["pending", "running", "success", "error", "interrupted"]


async def _run_row(run_id: PathId, thread: Thread, service: Serving) -> Row:
    return await service.store.run(thread["key"], run_id)


RunRow = Annotated[Row, Depends(_run_row)]


def _location_headers(thread: Row, run: Row, then: str = "") -> dict[str, str]:
    """Build the headers that give the SDK the run's id and where to reconnect, relative to its base URL."""
    path = f"/threads/{thread['id']}/runs/{run['id']}"
    return {"Content-Location": path, **({"Location": path + then} if then else {})}


def _add_start_routes(prefix: str, thread_id: Any) -> None:
    """Add the three routes that start a run. `thread_id` is the annotation that supplies the thread's id."""

    @router.post(prefix)
    async def start_run(id: thread_id, asked: NewRun, service: Serving, owner: Owner) -> Response:
        thread, run = await service.submit(owner, id, asked)
        return JSONResponse(shapes.run(run, thread["id"]), headers=_location_headers(thread, run))

    @router.post(f"{prefix}/wait")
    async def run_and_wait(id: thread_id, asked: NewRun, request: Request, service: Serving, owner: Owner) -> Response:
        thread, run = await service.submit(owner, id, asked, streams=False)
        output = await _join(request, service, run, asked.on_disconnect == "cancel")
        return JSONResponse(output, headers=_location_headers(thread, run, "/join"))

    @router.post(f"{prefix}/stream")
    async def run_and_stream(id: thread_id, asked: NewRun, service: Serving, owner: Owner) -> Response:
        thread, run = await service.submit(owner, id, asked)
        return _stream(service, thread, run, -1, [], asked.on_disconnect == "cancel")


async def _named(thread_id: PathId) -> str:
    return thread_id


async def _unnamed() -> None:
    return None


_add_start_routes("/threads/{thread_id}/runs", Annotated[str, Depends(_named)])
_add_start_routes("/runs", Annotated[None, Depends(_unnamed)])


async def _join(request: Request, service: Service, run: Row, cancel: bool = False) -> Any:
    """Wait for the run, or until the client has gone."""
    joined, gone = asyncio.create_task(service.join(run)), asyncio.create_task(_disconnected(request))
    try:
        await asyncio.wait([joined, gone], return_when=asyncio.FIRST_COMPLETED)
        if joined.done():
            return joined.result()
        if cancel:
            await service.store.cancel(run)
        return None
    finally:
        joined.cancel()
        gone.cancel()


async def _disconnected(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        continue


class _EventStream(EventSourceResponse):
    """Server-sent events that call `on_close` when they end or the client leaves, but not at a shutdown."""

    on_close: Callable[[], Awaitable[object]] | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            task = asyncio.current_task()
            if self.on_close and task and not task.cancelling():
                await self.on_close()


def _stream(service: Service, thread: Row, run: Row, after: int, modes: list[str], cancel: bool) -> Response:
    """Stream the run's events. A route that yields them would get FastAPI's own keep-alive and cache headers."""
    headers = {**_location_headers(thread, run, "/stream"), "Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    response = _EventStream(_encoded_events(service, run, after, modes), headers=headers)
    if cancel:
        response.on_close = partial(service.store.cancel, run)  # does nothing if the run has ended
    return response


async def _encoded_events(service: Service, run: Row, after: int, modes: list[str]) -> AsyncIterator[bytes]:
    """Yield the events of the given modes, or of all, and a keep-alive comment when there has been none for a while."""
    wanted = {"metadata", "error", "end", *(mode.removesuffix("-tuple") for mode in modes)}
    last_sent, events = time.monotonic(), service.events(run, after)
    # A client that leaves cancels this at any await. Shielded, the query under way ends in good order.
    while event := await asyncio.shield(anext(events, None)):
        id, name, data = event
        if name and (not modes or name.partition("|")[0] in wanted):
            last_sent = time.monotonic()
            yield format_sse_event(event=name, data_str=data, id=None if id is None else str(id))
        elif time.monotonic() - last_sent > _KEEP_ALIVE_SECONDS:
            last_sent = time.monotonic()
            yield format_sse_event(comment="alive")


@router.get("/threads/{thread_id}/runs")
async def list_runs(
    thread: Thread,
    service: Serving,
    limit: Annotated[int, Query(ge=1, le=1000)] = 10,
    offset: Annotated[int, Query(ge=0, le=10**9)] = 0,
    status: Status | None = None,
) -> Any:
    runs = await service.store.runs(thread["key"], limit=limit, offset=offset, status=status)
    return [shapes.run(run, thread["id"]) for run in runs]


@router.get("/threads/{thread_id}/runs/{run_id}")
async def get_run(thread: Thread, run: RunRow) -> Any:
    return shapes.run(run, thread["id"])


@router.get("/threads/{thread_id}/runs/{run_id}/join")
async def join_run(run: RunRow, request: Request, service: Serving) -> Response:
    return JSONResponse(await _join(request, service, run))


@router.get("/threads/{thread_id}/runs/{run_id}/stream")
async def join_stream(
    thread: Thread,
    run: RunRow,
    service: Serving,
    last_event_id: Annotated[int, Header(ge=-1, le=2**31 - 1)] = -1,
    stream_mode: Annotated[list[StreamMode | Literal[""]] | None, Query()] = None,
    cancel_on_disconnect: bool = False,
) -> Response:
    """From the run's first event, or from the one after `Last-Event-ID`."""
    return _stream(
        service, thread, run, last_event_id, [mode for mode in stream_mode or () if mode], cancel_on_disconnect
    )


@router.post("/threads/{thread_id}/runs/{run_id}/cancel", status_code=204)
async def cancel_run(
    run: RunRow, request: Request, service: Serving, wait: bool = False, action: Literal["interrupt"] = "interrupt"
) -> None:
    if not await service.store.cancel(run):
        refuse("The run has ended already.", 409)
    if wait:
        await _join(request, service, run)


@router.get("/threads/{thread_id}/runs/{run_id}/report", response_class=HTMLResponse)
async def get_report(thread: Thread, run: RunRow, service: Serving) -> Response:
    """The run as one HTML page."""
    service.graph(run["graph"])
    began = run["status"] == "running" or (run["checkpoint"] and run["status"] not in UNFINISHED)
    state = await service.runner.state(run["graph"], thread["key"], run["checkpoint"]) if began else None
    if (
        not state
        or not isinstance(state.values, dict)
        or not any(isinstance(r, Record) for r in state.values.get("trace") or ())
    ):
        refuse("This run has no report: it has not begun, or its graph is no Wayline agent or Workflow.", 404)
    return HTMLResponse(
        await asyncio.to_thread(lambda: draw(state).html), headers={"X-Content-Type-Options": "nosniff"}
    )
