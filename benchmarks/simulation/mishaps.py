"""What can strike during a run: errors, stops, kills and a model's slips."""

import json
from collections.abc import Callable
from dataclasses import dataclass

import httpx
from langchain_core.tools import ToolException

from wayline.errors import ProviderError

SIMULATED = "simulated"
_REQUEST = httpx.Request("POST", "http://payments.invalid/")  # only shown in errors, and never sent
ANYWHERE = ("before", "after", "model", "node", "arriving", "woken")
_AROUND_WAITS = ("pausing", "waking", "waking", "sending")
_KILLS = (*ANYWHERE, "storage", "storage", "storage", *_AROUND_WAITS * 2)


class Declined(Exception):
    """The service's own way to say that it did nothing."""


class NodeError(ConnectionError):
    """A node's own code failed after it had made its calls."""


class StorageError(OSError):
    """The checkpointer failed to write, or to say that it had."""


@dataclass(frozen=True)
class Mishap:
    moments: tuple[str, ...]
    """`before` or `after` a payment's effect, in a `model` call, as a `plan` is written or a `verdict` given, in a
    `node` that has made its calls, or at a write to the checkpointer's `storage`.

    Also when code is `arriving` at a wait or has been `woken`, and
    at a write as a run is `pausing` or `waking`, or as someone is `sending` an event."""
    error: Callable[[], Exception] | None = None
    status: str = ""
    """What the ledger must say of a write that ends with this error."""
    interrupts: bool = False
    """Whether the route or the storage carries it out. It strikes only where one of those offers it."""
    is_harmless: bool = False
    """Whether every payment must be made in spite of it."""
    weight: float = 1


def _http(status: int) -> Callable[[], Exception]:
    return lambda: httpx.HTTPStatusError(SIMULATED, request=_REQUEST, response=httpx.Response(status))


def _wrapped_timeout() -> Exception:
    error = RuntimeError(SIMULATED)
    error.__cause__ = TimeoutError(SIMULATED)
    return error


def _refusal(error: Callable[[], Exception]) -> Mishap:
    return Mishap(("before",), error, "failed", weight=0.5)


def _doubt(error: Callable[[], Exception]) -> Mishap:
    return Mishap(("before", "after", "after"), error, "unknown", weight=0.7)


def _stop() -> Mishap:
    return Mishap(ANYWHERE, interrupts=True, is_harmless=True, weight=3)


MISHAPS = {
    "connection refused": _refusal(lambda: ConnectionRefusedError(SIMULATED)),
    "HTTP 400": _refusal(_http(400)),
    "HTTP 429": _refusal(_http(429)),
    "ToolException": _refusal(lambda: ToolException(SIMULATED)),
    "declined": _refusal(lambda: Declined(SIMULATED)),
    "bug in the tool": Mishap(("before", "after", "after"), lambda: KeyError(SIMULATED), "failed", weight=2),
    "timeout": _doubt(lambda: TimeoutError(SIMULATED)),
    "connection reset": _doubt(lambda: ConnectionResetError(SIMULATED)),
    "lost reply": _doubt(lambda: httpx.ReadError(SIMULATED)),
    "HTTP 408": _doubt(_http(408)),
    "HTTP 409": _doubt(_http(409)),
    "HTTP 502": _doubt(_http(502)),
    "unreadable reply": _doubt(lambda: json.JSONDecodeError(SIMULATED, "<html>", 0)),
    "wrapped timeout": _doubt(_wrapped_timeout),
    "model outage": Mishap(("model",), lambda: ProviderError(SIMULATED), is_harmless=True),
    "error in a node": Mishap(("node",), NodeError, weight=5),
    "bug in the program": Mishap(("plan",), weight=4),
    "replan": Mishap(("plan",), weight=4),
    "failed verdict": Mishap(("verdict",), weight=8),
    "Ctrl-C": _stop(),
    "task cancel": _stop(),
    "asyncio.timeout": _stop(),
    "AnyIO scope": _stop(),
    "drain": _stop(),
    "closed stream": _stop(),
    "server's cancel": _stop(),
    "client hangs up": _stop(),
    "client's retry": Mishap(ANYWHERE, interrupts=True, is_harmless=True, weight=10),
    "kill": Mishap(_KILLS, interrupts=True, weight=6),
    "SIGKILL": Mishap(_KILLS, interrupts=True, weight=40),
    "failed store": Mishap(_AROUND_WAITS, interrupts=True, weight=2),
    "unconfirmed store": Mishap(_AROUND_WAITS, interrupts=True, weight=2),
    "event in a run": Mishap(("arriving", "woken"), is_harmless=True, weight=4),
}
