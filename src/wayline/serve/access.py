"""Who a request is from, which threads that caller may reach, and the dependencies that give routes both."""

import hmac
import inspect
import ipaddress
from typing import Annotated, cast
from urllib.parse import urlsplit

from fastapi import Depends, Path, Request
from fastapi.concurrency import run_in_threadpool

from wayline.serve.database import Row
from wayline.serve.errors import NotFound, refuse
from wayline.serve.requests import ID, THREAD_ID
from wayline.serve.sender import Sender
from wayline.serve.service import Service
from wayline.serve.settings import Caller, Settings
from wayline.serve.store import Store
from wayline.state.errors import AuthorError
from wayline.state.values import digest

_CHALLENGE = {"WWW-Authenticate": "Bearer"}
_OTHER_ORIGIN = "Pages of this origin may not call the server. List it with --origin."


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


async def identify(request: Request, settings: Settings) -> Caller:
    given = request.headers.get("x-api-key") or request.headers.get("authorization", "").removeprefix("Bearer ")
    for key, owner in settings.api_keys.items():
        if hmac.compare_digest(given.encode(), key.encode()):
            return Caller(owner, reviewer=owner in settings.reviewers)
    if settings.authenticate:
        return await _by_login(request, settings)
    if settings.api_keys:
        refuse("Send an API key, as X-Api-Key or as a bearer token.", 401, _CHALLENGE)
    return _local_user(request, settings)


async def _by_login(request: Request, settings: Settings) -> Caller:
    assert settings.authenticate
    headers = request.headers
    # A browser adds these by itself, also to a request that another site's page makes.
    is_ambient = "cookie" in headers or headers.get("authorization", "").lower().startswith("basic ")
    if is_ambient and not _is_own_page(request, settings):
        refuse(_OTHER_ORIGIN, 403)
    found = await run_in_threadpool(settings.authenticate, request)  # an async one only makes its coroutine there
    caller = await found if inspect.isawaitable(found) else found
    if caller is None:
        refuse("Sign in first.", 401, _CHALLENGE)
    if not isinstance(caller, Caller) or not isinstance(caller.owner, str) or not caller.owner:
        raise AuthorError('authenticate must return None, or a Caller whose owner is text, such as Caller("ann").')
    if not isinstance(caller.reviewer, bool):
        raise AuthorError("A Caller's reviewer must be True or False.")
    return caller


def _is_own_page(request: Request, settings: Settings) -> bool:
    """Return whether an allowed page sent the request. A proxy may change Host, so the browser's word counts too."""
    origin, host = request.headers.get("origin"), request.headers.get("host", "")
    is_listed = origin in (None, f"http://{host}", f"https://{host}", *settings.origins)
    return is_listed or request.headers.get("sec-fetch-site") == "same-origin"


def _local_user(request: Request, settings: Settings) -> Caller:
    """Admit only this machine's own requests. A web page could reach it through the browser, or by DNS rebinding."""
    host, client = request.headers.get("host", ""), request.client
    try:
        is_local = is_loopback(urlsplit(f"//{host}").hostname) and (not client or is_loopback(client.host))
    except ValueError:
        is_local = False
    if not is_local:
        refuse(
            "Without API keys or `authenticate`, a server answers only this machine, as localhost or 127.0.0.1.", 403
        )
    if request.headers.get("origin") not in (None, f"http://{host}", *settings.origins):
        refuse(_OTHER_ORIGIN, 403)
    return Caller("")


async def find_thread(store: Store, caller: Caller, id: str) -> Row:
    """Return the thread that the caller knows by this id. Their own comes first."""
    if not caller.reviewer:
        return await store.thread(caller.owner, id)
    return choose_thread(await store.threads_open_to(caller.owner, id.partition("~")[0]), caller, id)


def choose_thread(threads: list[Row], caller: Caller, id: str) -> Row:
    """Return the thread that a reviewer means by the id, out of several owners' threads of that name."""
    if "~" in id:
        found = [thread for thread in threads if _long_id(thread) == id]
    else:
        found = [thread for thread in threads if thread["owner"] == caller.owner] or threads
    if not found:
        raise NotFound(f"There is no thread {id}.")
    if len(found) > 1:
        refuse(f"Several owners have a thread {id}. Use one of these ids: {', '.join(map(_long_id, found))}.", 409)
    return {**found[0], "id": id}


async def as_listed(store: Store, caller: Caller, thread: Row) -> Row:
    """Return the thread under an id by which the caller finds it."""
    if thread["owner"] == caller.owner or len(await store.threads_open_to(caller.owner, thread["id"])) == 1:
        return thread
    return {**thread, "id": _long_id(thread)}


def _long_id(thread: Row) -> str:
    return f"{thread['id']}~{digest(thread['owner'])[:16]}"


def check_own(thread: Row, caller: Caller) -> None:
    if thread["owner"] != caller.owner:
        refuse("The thread is another owner's. A reviewer can only read it, decide, and resolve writes.", 403)


PathId = Annotated[str, Path(pattern=ID)]
ThreadId = Annotated[str, Path(pattern=THREAD_ID)]


async def _service(request: Request) -> Service:
    return cast("Service", request.app.state.service)


async def _caller(request: Request) -> Caller:
    return cast("Caller", request.state.caller)


async def _sender(request: Request) -> Sender:
    return cast("Sender", request.state.sender)


Client = Annotated[Sender, Depends(_sender)]
Serving = Annotated[Service, Depends(_service)]
Who = Annotated[Caller, Depends(_caller)]


async def _thread(thread_id: ThreadId, service: Serving, caller: Who) -> Row:
    return await find_thread(service.store, caller, thread_id)


Thread = Annotated[Row, Depends(_thread)]
"""A thread that the caller may read: their own, or one that is open to them as a reviewer."""


async def _run(run_id: PathId, thread: Thread, service: Serving) -> Row:
    return await service.store.run(thread["key"], run_id)


RunRow = Annotated[Row, Depends(_run)]
