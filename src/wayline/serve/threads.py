"""The routes for graphs and threads."""

import uuid
from typing import Any, Literal

from fastapi import APIRouter
from langchain_core.messages import AIMessage
from langgraph.types import StateSnapshot

from wayline.serve import decisions, shapes
from wayline.serve.access import OwnThread, PathId, Serving, Thread, Who, as_listed
from wayline.serve.database import Row
from wayline.serve.errors import refuse
from wayline.serve.graphs import input_schema, schema_of
from wayline.serve.requests import Checkpoint, GraphSearch, History, NewThread, StateAt, ThreadChange, ThreadSearch
from wayline.serve.settings import sees_prompts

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
            caller, search.sort_by, descending=search.sort_order == "desc", limit=_THREADS_PER_READ, offset=read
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
async def change_thread(thread: OwnThread, change: ThreadChange, service: Serving) -> Any:
    """Add to the thread's metadata, as for a title."""
    return await get_thread(await service.store.update_metadata(thread, change.metadata or {}), service)


@router.delete("/threads/{thread_id}", status_code=204)
async def delete_thread(thread: OwnThread, service: Serving) -> None:
    if not await service.store.delete(thread["key"]):
        refuse("The thread has a run that is not finished. Cancel it first.", 409)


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
