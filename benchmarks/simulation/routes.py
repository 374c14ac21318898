"""The ways to call a graph, and the places where its threads are kept."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Route:
    interruptions: tuple[str, ...]
    """The mishaps that interrupt a call by this route."""
    is_served: bool = False
    weight: float = 1


@dataclass(frozen=True)
class Storage:
    interruptions: tuple[str, ...]
    weight: float


_CANCELS = ("Ctrl-C", "task cancel", "asyncio.timeout", "AnyIO scope")
_SERVED = ("server's cancel", "client hangs up", "client's retry")

ROUTES = {
    "invoke": Route(("Ctrl-C", "drain"), weight=3),
    "stream": Route(("Ctrl-C", "drain", "closed stream"), weight=1.5),
    "batch": Route(("Ctrl-C",), weight=0.7),
    "ainvoke": Route((*_CANCELS, "drain"), weight=3),
    "astream": Route((*_CANCELS, "drain", "closed stream"), weight=2),
    "abatch": Route(_CANCELS, weight=0.7),
    "LangGraph server": Route(_SERVED, is_served=True, weight=0.6),
    "OpenAI server": Route(_SERVED, is_served=True, weight=0.3),
    "MCP server": Route(_SERVED, is_served=True, weight=0.3),
}
STORAGES = {
    "memory": Storage(("kill", "failed store", "unconfirmed store"), weight=88),
    "SQLite": Storage((), weight=10),
    "SQLite and new processes": Storage(("SIGKILL",), weight=2),
    "the server's database": Storage((), weight=0),
}
