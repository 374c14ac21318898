"""How a request is refused."""

from collections.abc import Mapping
from typing import Any, NoReturn

from fastapi import HTTPException
from fastapi.responses import JSONResponse
from starlette.types import Scope


def refuse(message: str, status: int = 422) -> NoReturn:
    raise HTTPException(status, message)


def route_path(scope: Scope) -> str:
    """The request's path, without the prefix under which the app is mounted."""
    return str(scope["path"].removeprefix(scope.get("root_path", "")))


def error_response(scope: Scope, status: int, message: Any, headers: Mapping[str, str] | None = None) -> JSONResponse:
    """The error in the form that the route's clients read."""
    if route_path(scope).startswith("/v1/"):
        kind = "server_error" if status >= 500 else "invalid_request_error"
        return JSONResponse(openai_error(str(message), code=None, kind=kind), status, headers)
    return JSONResponse({"detail": message}, status, headers)


def openai_error(message: str, *, code: str | None, kind: str) -> dict[str, Any]:
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}


class Refused(Exception):
    """A request cannot be carried out. The message is written for the client."""

    status: int


class NotFound(Refused):
    """The thread or run does not exist, or is another owner's."""

    status = 404


class Conflict(Refused):
    """The thread cannot take this run."""

    status = 409


class TooManyRuns(Refused):
    """The owner has as many unfinished runs as are allowed."""

    status = 429


class SchedulerUnavailable(Refused):
    """The scheduler cannot be reached, so the run was not stored."""

    status = 503


class TakenOver(Exception):
    """Another worker has the thread now, so this one must write nothing more."""
