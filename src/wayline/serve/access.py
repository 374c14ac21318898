"""Which threads a caller reaches, and the dependencies through which every route reaches them."""

from typing import Annotated, cast

from fastapi import Depends, Path, Request

from wayline.serve.callers import Caller
from wayline.serve.database import Row
from wayline.serve.requests import ID, THREAD_ID
from wayline.serve.reviewing import check_own, find_thread
from wayline.serve.service import Service

PathId = Annotated[str, Path(pattern=ID)]
ThreadId = Annotated[str, Path(pattern=THREAD_ID)]


async def _service(request: Request) -> Service:
    return cast("Service", request.app.state.service)


async def _caller(request: Request) -> Caller:
    return cast("Caller", request.state.caller)


Serving = Annotated[Service, Depends(_service)]
Who = Annotated[Caller, Depends(_caller)]


async def _thread(thread_id: ThreadId, service: Serving, caller: Who) -> Row:
    return await find_thread(service.store, caller, thread_id)


Thread = Annotated[Row, Depends(_thread)]
"""A thread that the caller may read: their own, or one that is open to them as a reviewer."""


async def _own_thread(thread: Thread, caller: Who) -> Row:
    check_own(thread, caller)
    return thread


OwnThread = Annotated[Row, Depends(_own_thread)]


async def _run(run_id: PathId, thread: Thread, service: Serving) -> Row:
    return await service.store.run(thread["key"], run_id)


RunRow = Annotated[Row, Depends(_run)]
