"""The routes for runs."""

import re
from collections.abc import AsyncIterator
from functools import partial
from typing import Annotated, Any, Literal, get_args

from fastapi import APIRouter, Depends, Header, Query, Request, Response
from fastapi.responses import JSONResponse

from wayline.serve import shapes
from wayline.serve.access import RunRow, Serving, Thread, ThreadId, Who, check_own
from wayline.serve.database import Row
from wayline.serve.errors import refuse
from wayline.serve.intake import submit
from wayline.serve.requests import Limit, NewRun, Offset, StreamMode
from wayline.serve.service import Service
from wayline.serve.settings import Caller
from wayline.serve.sse import EventStream, Sent, wait_for_output

router = APIRouter()
Status = Literal["pending", "running", "success", "error", "interrupted"]


def _location_headers(thread: Row, run: Row, then: str = "") -> dict[str, str]:
    """Build the headers that give the SDK the run's id and where to reconnect, relative to its base URL."""
    path = f"/threads/{thread['id']}/runs/{run['id']}"
    return {"Content-Location": path, **({"Location": path + then} if then else {})}


def _add_start_routes(prefix: str, thread_id: Any) -> None:
    """Add the three routes that start a run. `thread_id` is the annotation that supplies the thread's id."""

    @router.post(prefix)
    async def start_run(id: thread_id, asked: NewRun, service: Serving, caller: Who) -> Response:
        thread, run = await submit(service, caller, id, asked)
        return JSONResponse(shapes.run(run, thread["id"]), headers=_location_headers(thread, run))

    @router.post(f"{prefix}/wait")
    async def run_and_wait(id: thread_id, asked: NewRun, request: Request, service: Serving, caller: Who) -> Response:
        thread, run = await submit(service, caller, id, asked, modes=[])
        output = await wait_for_output(request, service, run, cancel=asked.on_disconnect == "cancel")
        return JSONResponse(output, headers=_location_headers(thread, run, "/join"))

    @router.post(f"{prefix}/stream")
    async def run_and_stream(id: thread_id, asked: NewRun, service: Serving, caller: Who) -> Response:
        thread, run = await submit(service, caller, id, asked)
        cancels = asked.on_disconnect == "cancel" or service.settings.cancel_on_disconnect
        on_leave = partial(service.store.cancel if cancels else service.store.abandon, run)
        return EventStream(_events(service, run, -1, []), _location_headers(thread, run, "/stream"), on_leave)


async def _named(thread_id: ThreadId) -> str:
    return thread_id


async def _unnamed() -> None:
    return None


_add_start_routes("/threads/{thread_id}/runs", Annotated[str, Depends(_named)])
_add_start_routes("/runs", Annotated[None, Depends(_unnamed)])


async def _events(service: Service, run: Row, after: int, modes: list[str]) -> AsyncIterator[Sent]:
    """Yield the events of the given modes, or of all."""
    wanted = {"metadata", "error", "end", *(mode.removesuffix("-tuple") for mode in modes or get_args(StreamMode))}
    async for id, name, data in service.events(run, after):
        is_wanted = name.partition("|")[0] in wanted
        yield {"event": name, "data_str": data, "id": None if id is None else str(id)} if is_wanted else {}


def _check_may_cancel(thread: Row, run: Row, caller: Caller) -> None:
    if run["caller"] != caller.owner:
        check_own(thread, caller)


@router.get("/threads/{thread_id}/runs")
async def list_runs(
    thread: Thread,
    service: Serving,
    limit: Limit = 10,
    offset: Offset = 0,
    status: Status | None = None,
) -> Any:
    runs = await service.store.runs(thread["key"], limit=limit, offset=offset, status=status)
    return [shapes.run(run, thread["id"]) for run in runs]


@router.get("/threads/{thread_id}/runs/{run_id}")
async def get_run(thread: Thread, run: RunRow) -> Any:
    return shapes.run(run, thread["id"])


@router.get("/threads/{thread_id}/runs/{run_id}/join")
async def join_run(run: RunRow, request: Request, service: Serving) -> Response:
    return JSONResponse(await wait_for_output(request, service, run))


@router.get("/threads/{thread_id}/runs/{run_id}/stream")
async def join_stream(
    thread: Thread,
    run: RunRow,
    service: Serving,
    caller: Who,
    last_event_id: Annotated[int, Header(ge=-1, le=2**31 - 1)] = -1,
    stream_mode: Annotated[list[str] | None, Query()] = None,
    cancel_on_disconnect: bool = False,
) -> Response:
    """Stream the run from its first event, or from the one after `Last-Event-ID`."""
    modes = re.findall(r"[\w-]+", " ".join(stream_mode or ()))  # the JavaScript SDK sends a list as JSON
    if not set(modes) <= set(get_args(StreamMode)):
        refuse(f"stream_mode: the modes are {', '.join(get_args(StreamMode))}")
    if cancel_on_disconnect:
        _check_may_cancel(thread, run, caller)
    on_leave = partial(service.store.cancel, run) if cancel_on_disconnect else None
    return EventStream(_events(service, run, last_event_id, modes), _location_headers(thread, run, "/stream"), on_leave)


@router.post("/threads/{thread_id}/runs/{run_id}/cancel", status_code=204)
async def cancel_run(
    thread: Thread,
    run: RunRow,
    request: Request,
    service: Serving,
    caller: Who,
    wait: bool = False,
    action: Literal["interrupt"] = "interrupt",
) -> None:
    _check_may_cancel(thread, run, caller)
    if not await service.store.cancel(run):
        refuse("The run has ended already.", 409)
    if wait:
        await wait_for_output(request, service, run)
