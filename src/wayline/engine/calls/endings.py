"""What an error says about a write: that it did not act, that it may have, or that its outcome is unknown.

An error is judged by its class, its HTTP status and whatever it wraps, and never by its text. One that is not
recognised may have come after the effect, so a gap in these tables cannot lead to a second write.
"""

from collections.abc import Iterator
from typing import Literal

from langchain_core.tools import ToolException

from wayline.engine.tools.policy import ToolPolicy

Ending = Literal["refused", "raised", "unknown"]
"""`refused`: the write did not act. `raised`: the tool's own code failed, perhaps after acting."""
_Kind = Literal["refused", "unconnected", "lost", "transport"]

_CLASSES: dict[_Kind, tuple[str, ...]] = {
    "refused": (
        "builtins.ConnectionRefusedError",
        "socket.gaierror",
        "ssl.SSLCertVerificationError",
        "aiohttp.ClientConnectorError",
        "httpcore.ConnectError",
        "httpx.ConnectError",
        "urllib3.NewConnectionError",
    ),
    # A timeout before anything was sent. The plain `TimeoutError` inside one is no lost reply.
    "unconnected": (
        "httpcore.ConnectTimeout",
        "httpx.ConnectTimeout",
        "httpx.PoolTimeout",
        "requests.ConnectTimeout",
        "urllib3.ConnectTimeoutError",
    ),
    "lost": (
        "builtins.TimeoutError",
        "builtins.ConnectionResetError",
        "builtins.ConnectionAbortedError",
        "builtins.BrokenPipeError",
        "builtins.EOFError",
        "concurrent.CancelledError",
        "http.HTTPException",
        "json.JSONDecodeError",
        "subprocess.TimeoutExpired",
        "botocore.HTTPClientError",
        "httpx.TransportError",
        "httpx.DecodingError",
        "redis.TimeoutError",
        "requests.Timeout",
        "requests.ChunkedEncodingError",
        "urllib3.HTTPError",
    ),
    # Clients raise these for any trouble on the way. Each counts as `lost`, unless it wraps only a refusal.
    "transport": (
        "builtins.ConnectionError",
        "ssl.SSLError",
        "urllib.URLError",
        "aiohttp.ClientError",
        "grpc.RpcError",
        "psycopg.OperationalError",
        "redis.ConnectionError",
        "requests.ConnectionError",
        "urllib3.MaxRetryError",
    ),
}
"""Classes by their top package and their name, since most of these libraries are not installed."""
_KINDS = {name: kind for kind, names in _CLASSES.items() for name in names}
_SAME_CLASSES = {"httpx2": "httpx", "httpcore2": "httpcore"}
_MOST_LEVELS = 20


def ending_of(error: BaseException, policy: ToolPolicy) -> Ending:
    """Return how a write ended that raised this error. Any doubt inside the error outweighs a refusal."""
    is_declared = isinstance(error, tuple(policy.fails_with))
    if is_declared and _kind(error):  # the author vouches for this very timeout, and so for its causes
        return "refused"
    if _is_lost(error):
        return "unknown"
    return "refused" if is_declared or isinstance(error, ToolException) or _is_refused(error) else "raised"


def _is_lost(error: BaseException, *, is_connecting: bool = False, level: int = 0) -> bool:
    """Whether a request may have arrived and its reply has not, here or in an error that was being handled."""
    kind = _kind(error)
    if is_connecting and isinstance(error, TimeoutError):
        is_connecting = False
    elif kind == "lost" or (kind == "transport" and not _is_refused(error)):
        return True
    inner = {id(each): each for each in (*_causes(error), error.__context__) if each is not None}
    return level < _MOST_LEVELS and any(
        _is_lost(each, is_connecting=is_connecting or kind == "unconnected", level=level + 1) for each in inner.values()
    )


def _is_refused(error: BaseException, level: int = 0) -> bool:
    """Whether the error, or all that it names as its cause, is a request that was not sent or was turned down."""
    if _kind(error) in ("refused", "unconnected"):
        return True
    causes = list(_causes(error)) if level < _MOST_LEVELS else []
    return bool(causes) and all(_is_refused(cause, level + 1) for cause in causes)


def _causes(error: BaseException) -> Iterator[BaseException]:
    """Yield the errors that this one stands for. One that was only being handled meanwhile is none of them."""
    members = error.exceptions if isinstance(error, BaseExceptionGroup) else error.args
    return (each for each in (error.__cause__, *members) if isinstance(each, BaseException))


def _kind(error: BaseException) -> _Kind | None:
    if (status := _http_status(error)) is not None:
        if status >= 500 or status in (408, 409):
            return "lost"
        headers = getattr(getattr(error, "response", None), "headers", None) or {}
        return None if headers.get("x-should-retry") == "false" else "refused"  # as a served agent that has run says
    for each in type(error).__mro__:
        package = each.__module__.partition(".")[0]
        if kind := _KINDS.get(f"{_SAME_CLASSES.get(package, package)}.{each.__name__}"):
            return kind
    return None


def _http_status(error: BaseException) -> int | None:
    """Return the status of the error reply that an error carries, in any of the places where clients put it."""
    response = getattr(error, "response", None)
    found = [getattr(each, name, None) for each in (error, response) for name in ("status_code", "status")]
    found.append(getattr(error, "http_status", None))
    if isinstance(response, dict):
        found.append(response.get("ResponseMetadata", {}).get("HTTPStatusCode"))
    return next((status for status in found if isinstance(status, int) and 400 <= status < 600), None)
