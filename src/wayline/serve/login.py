"""Find out who a request is from: by its API key, by the service's own login, or by its coming from this machine."""

import hmac
import inspect
import ipaddress
from typing import NoReturn
from urllib.parse import urlsplit

from fastapi import HTTPException, Request
from fastapi.concurrency import run_in_threadpool

from wayline.serve.callers import Caller
from wayline.serve.errors import refuse
from wayline.serve.settings import Settings
from wayline.state.errors import AuthorError

_OTHER_ORIGIN = "Pages of this origin may not call the server. List it with --origin."


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


async def identify(request: Request, settings: Settings) -> Caller:
    if caller := _by_key(request, settings):
        return caller
    if settings.authenticate:
        return await _by_login(request, settings)
    if settings.api_keys:
        _unauthorized("Send an API key, as X-Api-Key or as a bearer token.")
    return _local_user(request, settings)


def _unauthorized(message: str) -> NoReturn:
    raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})


def _by_key(request: Request, settings: Settings) -> Caller | None:
    headers = request.headers
    given = (headers.get("x-api-key") or headers.get("authorization", "").removeprefix("Bearer ")).encode()
    for key, owner in settings.api_keys.items():
        if hmac.compare_digest(given, key.encode()):
            return Caller(owner, reviewer=owner in settings.reviewers)
    return None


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
        _unauthorized("Sign in first.")
    if not isinstance(caller, Caller) or not isinstance(caller.owner, str) or not caller.owner:
        raise AuthorError('authenticate must return None, or a Caller whose owner is text, such as Caller("ann").')
    if not isinstance(caller.reviewer, bool):
        raise AuthorError("A Caller's reviewer must be True or False.")
    return caller


def _is_own_page(request: Request, settings: Settings) -> bool:
    """Behind a proxy the Host may not be the page's, so the browser's own word counts too."""
    origin, host = request.headers.get("origin"), request.headers.get("host", "")
    is_listed = origin in (None, f"http://{host}", f"https://{host}", *settings.origins)
    return is_listed or request.headers.get("sec-fetch-site") == "same-origin"


def _local_user(request: Request, settings: Settings) -> Caller:
    """Without a login, a web page could reach this machine through the user's browser, or through a name of its own."""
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
