"""The routes for a thread's writes of unknown outcome: listing them, and recording what a person found out."""

import logging
from typing import Annotated, Any

from fastapi import APIRouter, Depends
from pydantic import Field, StrictBool

from wayline.engine.run import unknown_writes
from wayline.engine.run.sync_async import run_async
from wayline.serve import shapes
from wayline.serve.access import PathId, Serving, ThreadId, Who, choose_thread, find_thread
from wayline.serve.database import Row
from wayline.serve.errors import BUSY, NotFound, TakenOver, refuse
from wayline.serve.requests import Strict
from wayline.serve.service import Service
from wayline.serve.settings import sees_prompts
from wayline.state.errors import AuthorError, ResumeError
from wayline.state.writes import Write

router = APIRouter()
log = logging.getLogger("wayline")


async def _unknown(service: Service, thread: Row) -> list[Write]:
    return await run_async(unknown_writes.of_thread(service.store.database.saver, thread["key"]))


async def _thread(thread_id: ThreadId, service: Serving, caller: Who) -> Row:
    try:
        return await find_thread(service.store, caller, thread_id)
    except NotFound:
        if not caller.reviewer:
            raise
    named = await service.store.threads_named(thread_id.partition("~")[0])
    waiting = [each for each in named if each["status"] != "busy" and await _unknown(service, each)]
    return choose_thread(waiting, caller, thread_id)


ThreadToCheck = Annotated[Row, Depends(_thread)]
"""A thread that the caller may read. A reviewer also reaches any whose run has ended with an unknown write."""


@router.get("/threads/{thread_id}/unknown-writes")
async def list_unknown_writes(thread: ThreadToCheck, service: Serving) -> Any:
    """List the writes that may or may not have taken effect. One that is under way is among them."""
    return shapes.wire(await _unknown(service, thread))


class Finding(Strict):
    happened: StrictBool = Field(description="Whether the write took effect. If not, it may run again.")
    result: Any = Field(default=None, description="What the tool would have returned.")


@router.post("/threads/{thread_id}/unknown-writes/{key}")
async def resolve_write(thread: ThreadToCheck, key: PathId, finding: Finding, service: Serving, caller: Who) -> Any:
    """Record whether a write took effect, and return its new line in the ledger. Nothing runs."""
    if not sees_prompts(caller):
        refuse("Only a reviewer may resolve a write, since that sets a tool's result or lets it run again.", 403)
    if thread["owner"] == caller.owner and not service.settings.self_review:
        refuse("You may not resolve your own thread's writes. They wait for another reviewer.", 403)
    if thread["status"] == "busy":
        refuse(BUSY, 409)
    # In a cluster a run holds no lock but its epoch, so a run that starts meanwhile must make this write fail.
    saver = service.store.database.saver_for(thread["key"], thread["epoch"])
    try:
        write = await run_async(
            unknown_writes.resolve(saver, thread["key"], key, happened=finding.happened, result=finding.result)
        )
    except AuthorError as error:
        refuse(str(error), 409 if isinstance(error, ResumeError) else 422)
    except TakenOver:
        refuse(BUSY, 409)
    about = {"thread_id": thread["id"], "owner": thread["owner"], "key": key, "tool": write.tool}
    log.info("write resolved", extra={**about, "happened": finding.happened, "resolved_by": caller.owner})
    return shapes.wire(write)
