"""How a request is refused."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NoReturn

from fastapi import HTTPException
from fastapi.responses import JSONResponse
from starlette.types import Scope

from wayline.state.errors import AuthorError

BUSY = "The thread has a run that is not finished. Wait for it, or cancel it."


def refuse(message: str, status: int = 422, headers: dict[str, str] | None = None) -> NoReturn:
    """End the request with an error. The message is written for the client."""
    raise HTTPException(status, message, headers) from None


@contextmanager
def refusing(status: int = 422) -> Iterator[None]:
    """Turn an `AuthorError`, whose cause is then the request, into a refusal."""
    try:
        yield
    except AuthorError as error:
        refuse(str(error), status)


def route_path(scope: Scope) -> str:
    """Return the request's path, without the prefix under which the app is mounted."""
    return str(scope["path"].removeprefix(scope.get("root_path", "")))


def error_response(scope: Scope, status: int, message: Any, headers: Mapping[str, str] | None = None) -> JSONResponse:
    """Return the error in the form that the route's clients read."""
    if route_path(scope).startswith("/v1/"):
        kind = "server_error" if status >= 500 else "invalid_request_error"
        return JSONResponse(openai_error(str(message), code=None, kind=kind), status, headers)
    return JSONResponse({"detail": message}, status, headers)


def openai_error(message: str, *, code: str | None, kind: str) -> dict[str, Any]:
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}


class NotFound(HTTPException):
    """The thread or run does not exist, or is another owner's."""

    def __init__(self, message: str) -> None:
        super().__init__(404, message)


class TakenOver(Exception):
    """Another worker has the thread now, so this one must write nothing more."""
