"""The routes of LangGraph's HTTP protocol: graphs, threads and runs."""

import re
import uuid
from collections.abc import AsyncIterator
from typing import Annotated, Any, Literal, get_args

from fastapi import APIRouter, Depends, Header, Query, Response
from fastapi.responses import JSONResponse
from langchain_core.messages import AIMessage
from langgraph.types import StateSnapshot

from wayline.serve import decisions, shapes, wakes, webhooks
from wayline.serve.access import Client, PathId, RunRow, Serving, Thread, ThreadId, Who, as_listed, check_own
from wayline.serve.database import Row
from wayline.serve.errors import refuse
from wayline.serve.following import EventStream, Sent, wait_for_output
from wayline.serve.graphs import input_schema, schema_of
from wayline.serve.intake import submit
from wayline.serve.requests import (
    Checkpoint,
    GraphSearch,
    History,
    Limit,
    NewEvent,
    NewRun,
    NewThread,
    Offset,
    StateAt,
    StreamMode,
    ThreadChange,
    ThreadSearch,
)
from wayline.serve.sender import Outcome, Sender
from wayline.serve.service import Service
from wayline.serve.settings import Caller, sees_prompts

router = APIRouter()
_THREADS_PER_READ = 500


# Routes return `Any`: FastAPI would take another type as a response model, and validate and publish it.
@router.post("/assistants/search")
async def list_graphs(search: GraphSearch, service: Serving) -> Any:
    names = [
        name
        for name in service.graphs
        if search.graph_id in (None, name) and (search.name or "") in name and not search.metadata
    ]
    return [
        shapes.assistant(name, service.graphs[name]) for name in names[search.offset : search.offset + search.limit]
    ]


@router.get("/assistants/{name}")
async def get_graph(name: str, service: Serving) -> Any:
    return shapes.assistant(name, service.graph(name))


@router.get("/assistants/{name}/graph")
async def get_graph_shape(name: str, service: Serving, xray: bool | int = False) -> Any:
    return shapes.wire(service.graph(name).get_graph(xray=xray).to_json())


@router.get("/assistants/{name}/schemas")
async def get_schemas(name: str, service: Serving) -> Any:
    graph = service.graph(name)
    builder = getattr(graph, "builder", None)
    kinds = {name: getattr(builder, name, None) for name in ("output_schema", "state_schema", "context_schema")}
    schemas = {name: kind and schema_of(kind) for name, kind in kinds.items()}
    return {"graph_id": name, "input_schema": input_schema(graph), **schemas, "config_schema": None}


@router.post("/threads")
async def create_thread(new: NewThread, service: Serving, caller: Who) -> Any:
    id = new.thread_id or str(uuid.uuid4())
    thread = await service.store.add_thread(caller.owner, id, new.metadata or {})
    if thread is None and new.if_exists == "raise":
        refuse(f"The thread {id} exists already.", 409)
    return await get_thread(thread or await service.store.thread(caller.owner, id), service)


@router.post("/threads/search")
async def list_threads(search: ThreadSearch, service: Serving, caller: Who) -> Any:
    """List the caller's threads. A client's filters are applied here, and never reach SQL or the checkpointer."""
    wanted = search.offset + search.limit
    found: list[Row] = []
    read = 0
    while len(found) < wanted:
        rows = await service.store.threads(
            caller,
            search.sort_by,
            search.waiting_for,
            descending=search.sort_order == "desc",
            limit=_THREADS_PER_READ,
            offset=read,
        )
        read += len(rows)
        found += [row for row in rows if _matches(row, search)]
        if len(rows) < _THREADS_PER_READ:
            break
    listed = [await as_listed(service.store, caller, row) for row in found[search.offset : wanted]]
    needs_state = not search.select or "values" in search.select or "interrupts" in search.select
    threads = [shapes.thread(row, await service.state(row) if needs_state else None) for row in listed]
    return [{key: each[key] for key in search.select if key in each} for each in threads] if search.select else threads


def _matches(thread: Row, search: ThreadSearch) -> bool:
    """Return whether the search lists the thread. A temporary thread is listed only while it is interrupted."""
    if thread["temporary"] and thread["status"] != "interrupted":
        return False
    return (
        search.status in (None, thread["status"])
        and (search.ids is None or thread["id"] in search.ids)
        and (search.metadata or {}).items() <= shapes.thread_metadata(thread).items()
    )


@router.get("/threads/{thread_id}")
async def get_thread(thread: Thread, service: Serving) -> Any:
    return shapes.thread(thread, await service.state(thread))


@router.patch("/threads/{thread_id}")
async def change_thread(thread: Thread, change: ThreadChange, service: Serving, caller: Who) -> Any:
    """Add to the thread's metadata, as for a title."""
    check_own(thread, caller)
    return await get_thread(await service.store.update_metadata(thread, change.metadata or {}), service)


@router.delete("/threads/{thread_id}", status_code=204)
async def delete_thread(thread: Thread, service: Serving, caller: Who) -> None:
    check_own(thread, caller)
    if not await service.store.delete(thread["key"]):
        refuse("The thread has a run that is not finished. Cancel it first.", 409)


@router.post("/threads/{thread_id}/events")
async def send_event(thread: Thread, event: NewEvent, service: Serving, caller: Who, sender: Client) -> Any:
    """Store an event for the thread's `wait_for`, which may come later. An event is data, and decides nothing."""
    check_own(thread, caller)
    id = (sender.key or str(uuid.uuid4())) if event.id is None else event.id
    await wakes.send_event(service.store, thread, event.name, event.payload, id)
    return {"id": id, "name": event.name}


@router.get("/threads/{thread_id}/state")
async def get_state(thread: Thread, service: Serving, caller: Who, subgraphs: Literal["false"] = "false") -> Any:
    return await service.state(thread, details=sees_prompts(caller))


@router.get("/threads/{thread_id}/state/{checkpoint_id}")
async def get_old_state(
    thread: Thread, checkpoint_id: PathId, service: Serving, caller: Who, subgraphs: Literal["false"] = "false"
) -> Any:
    return await service.state(thread, checkpoint_id, details=sees_prompts(caller))


@router.post("/threads/{thread_id}/state/checkpoint")
async def get_state_at(thread: Thread, at: StateAt, service: Serving, caller: Who) -> Any:
    return await service.state(thread, at.checkpoint.checkpoint_id, details=sees_prompts(caller))


@router.post("/threads/{thread_id}/state", include_in_schema=False)
async def update_state(thread: Thread) -> None:
    refuse(
        "A client cannot change a thread's state, since that could get past an approval. Send input or a decision.", 403
    )


@router.post("/threads/{thread_id}/history")
async def get_history(thread: Thread, asked: History, service: Serving) -> Any:
    if (graph := service.runner.graphs.get(thread["graph"])) is None:
        return []
    before = asked.before.checkpoint_id if isinstance(asked.before, Checkpoint) else asked.before
    where: dict[str, Any] = {
        "thread_id": thread["key"],
        "checkpoint_ns": "",
        "checkpoint_id": asked.checkpoint and asked.checkpoint.checkpoint_id,
    }
    history = graph.aget_state_history(
        {"configurable": where},
        before={"configurable": {"checkpoint_id": before}} if before else None,
        limit=asked.limit,
    )
    snapshots = [snapshot async for snapshot in history]
    states = [shapes.state(thread, graph, snapshot) for snapshot in snapshots]
    if states and thread["status"] == "interrupted" and not before and not where["checkpoint_id"]:
        _adapt_for_chat(states[0], snapshots[0])
    return states


def _adapt_for_chat(state: dict[str, Any], snapshot: StateSnapshot) -> None:
    """Change a paused thread's newest state, in the protocol's shape already, to what a chat page needs."""
    if len(batch := decisions.batch_of(snapshot.interrupts)) > 1:
        # The first card gets every call. Each card still begins with its own, for pages that show only that.
        for question in (each for task in state["tasks"] for each in task["interrupts"] if each["id"] == batch[0].id):
            question["value"] |= shapes.wire(decisions.buttons_of(batch))
    messages = state["values"].get("messages") if isinstance(state["values"], dict) else None
    if snapshot.interrupts and messages and isinstance(messages[-1], dict) and messages[-1].get("type") == "human":
        # The page shows a question only under an assistant's message, and ours joins the others with its results.
        waiting = AIMessage("", id=f"waiting-{state['checkpoint']['checkpoint_id']}")
        messages.append(shapes.wire(snapshot.values.get("pending") or waiting))


Status = Literal["pending", "running", "success", "error", "interrupted"]


def _location_headers(thread: Row, run: Row, then: str = "") -> dict[str, str]:
    """Build the headers that give the SDK the run's id and where to reconnect, relative to its base URL."""
    path = f"/threads/{thread['id']}/runs/{run['id']}"
    return {"Content-Location": path, **({"Location": path + then} if then else {})}


def _add_start_routes(prefix: str, thread_id: Any) -> None:
    """Add the three routes that start a run. `thread_id` is the annotation that supplies the thread's id."""

    @router.post(prefix)
    async def start_run(id: thread_id, asked: NewRun, service: Serving, caller: Who, sender: Client) -> Response:
        thread, run = await submit(service, caller, id, asked, sender=sender)
        return JSONResponse(shapes.run(run, thread["id"]), headers=_location_headers(thread, run))

    @router.post(f"{prefix}/wait")
    async def run_and_wait(id: thread_id, asked: NewRun, service: Serving, caller: Who, sender: Client) -> Response:
        thread, run = await submit(service, caller, id, asked, modes=[], sender=sender, on_leave=asked.on_disconnect)
        output = await wait_for_output(sender, service, run)
        return JSONResponse(output, headers=_location_headers(thread, run, "/join"))

    @router.post(f"{prefix}/stream")
    async def run_and_stream(id: thread_id, asked: NewRun, service: Serving, caller: Who, sender: Client) -> Response:
        cancels = asked.on_disconnect == "cancel" or service.settings.cancel_on_disconnect
        thread, run = await submit(
            service, caller, id, asked, sender=sender, on_leave="cancel" if cancels else "abandon"
        )
        return EventStream(_events(service, run, sender, -1, []), _location_headers(thread, run, "/stream"))


async def _named(thread_id: ThreadId) -> str:
    return thread_id


async def _unnamed() -> None:
    return None


_add_start_routes("/threads/{thread_id}/runs", Annotated[str, Depends(_named)])
_add_start_routes("/runs", Annotated[None, Depends(_unnamed)])


async def _events(service: Service, run: Row, sender: Sender, after: int, modes: list[str]) -> AsyncIterator[Sent]:
    """Yield the events of the given modes, or of all."""
    wanted = {"metadata", "error", "end", *(mode.removesuffix("-tuple") for mode in modes or get_args(StreamMode))}
    async for id, name, data in service.events(run, after):
        if name in ("error", "end"):
            await sender.answer()
        is_wanted = name.partition("|")[0] in wanted
        yield {"event": name, "data_str": data, "id": None if id is None else str(id)} if is_wanted else {}
        if id and name in ("values", "updates"):
            sender.seen = id


def _check_may_cancel(thread: Row, run: Row, caller: Caller) -> None:
    if run["caller"] != caller.owner:
        check_own(thread, caller)


@router.get("/threads/{thread_id}/runs")
async def list_runs(
    thread: Thread, service: Serving, limit: Limit = 10, offset: Offset = 0, status: Status | None = None
) -> Any:
    runs = await service.store.runs(thread["key"], limit=limit, offset=offset, status=status)
    return [shapes.run(run, thread["id"]) for run in runs]


@router.get("/threads/{thread_id}/runs/{run_id}")
async def get_run(thread: Thread, run: RunRow, service: Serving) -> Any:
    return {**shapes.run(run, thread["id"]), "webhook": await webhooks.delivery(service.store.query, run["id"])}


@router.get("/threads/{thread_id}/runs/{run_id}/join")
async def join_run(run: RunRow, service: Serving, caller: Who, sender: Client) -> Response:
    _follow_by_id(service, run, caller, sender)
    return JSONResponse(await wait_for_output(sender, service, run))


def _follow_by_id(service: Service, run: Row, caller: Caller, sender: Sender, *, cancels: bool = False) -> None:
    """Have the run's own request count as answered once this one is. With `cancels`, leaving cancels the run."""

    async def on_end(outcome: Outcome) -> None:
        if outcome == "answered":
            await service.retries.note_answered(run, caller)
        elif outcome == "left" and cancels:
            await service.store.cancel(run)

    sender.on_end = on_end


@router.get("/threads/{thread_id}/runs/{run_id}/stream")
async def join_stream(
    thread: Thread,
    run: RunRow,
    service: Serving,
    caller: Who,
    sender: Client,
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
    _follow_by_id(service, run, caller, sender, cancels=cancel_on_disconnect)
    return EventStream(_events(service, run, sender, last_event_id, modes), _location_headers(thread, run, "/stream"))


@router.post("/threads/{thread_id}/runs/{run_id}/cancel", status_code=204)
async def cancel_run(
    thread: Thread,
    run: RunRow,
    sender: Client,
    service: Serving,
    caller: Who,
    wait: bool = False,
    action: Literal["interrupt"] = "interrupt",
) -> None:
    """Cancel a run. If it has ended and its task waits, cancel the task."""
    _check_may_cancel(thread, run, caller)
    cancelled = run if await service.store.cancel(run) else None
    if cancelled is None and thread["owner"] == caller.owner:
        cancelled = await service.store.cancel_task(run)
    if cancelled is None:
        refuse("The run has ended already.", 409)
    await service.retries.note_answered(run, caller)
    if wait:
        await wait_for_output(sender, service, cancelled)
