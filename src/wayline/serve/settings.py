"""A server's settings."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field

from fastapi import Request

from wayline.serve.callers import Caller
from wayline.state.errors import AuthorError
from wayline.state.values import choices


@dataclass(frozen=True, kw_only=True)
class Settings:
    """How a server runs. `wayline serve` has a flag for each, but takes `api_keys` from `WAYLINE_API_KEYS`."""

    db: str = field(default="wayline.db", repr=False)
    """A SQLite file, as a path or as `sqlite:///path`. Or, with `temporal`, a `postgresql://` URL."""
    temporal: str | None = None
    """Temporal's `host:port`. With it, runs are left to `wayline worker` processes."""
    queue: str = "wayline"
    """Temporal's task queue. Give each database its own."""
    api_keys: Mapping[str, str] = field(default_factory=dict, repr=False)
    """Each key, with the name of its owner. Threads belong to the owner, so a key can be replaced."""
    reviewers: Sequence[str] = ()
    """The owners in `api_keys` who may decide other owners' pending questions."""
    authenticate: Callable[[Request], Awaitable[Caller | None] | Caller | None] | None = None
    """Your own login, sync or async. It is asked about each request that has no API key, and None means 401."""
    self_review: bool = True
    """Whether owners may decide their own threads' questions."""
    context: Sequence[str] = ()
    """The keys of the runtime context that a client may set."""
    origins: Sequence[str] = ()
    """Other web origins whose pages may call the server."""
    mcp: bool = False
    """Offer each graph as an MCP tool, at `/mcp`."""
    cancel_on_disconnect: bool = False
    """Cancel a streamed run when its client leaves, whatever it asked. agent-chat-ui's Cancel button only leaves."""
    slots: int = 256
    """How many runs go on at once in one process."""
    max_runs: int = 1000
    """How many runs one owner may have unfinished."""
    max_tries: int = 10
    """A run whose process has died under it this often fails, in case the run is the cause."""
    max_body: int = 1_000_000
    retention_days: float | None = None
    """Delete threads that have been idle this long. Those with a pending run or question are kept."""
    drain_seconds: float = 30.0
    """How long runs may go on after SIGTERM. The rest go on after the next start."""

    def __post_init__(self) -> None:
        for name in ("context", "origins"):
            if isinstance(given := getattr(self, name), str):  # it would be read as a list of its characters
                object.__setattr__(self, name, (given,) if given else ())
        if self.db.startswith(("postgresql://", "postgres://")) != bool(self.temporal):
            raise AuthorError(
                "PostgreSQL and Temporal go together. Give both --db postgresql://... and --temporal, or neither."
            )
        if any(len(key) < 16 for key in self.api_keys):
            raise AuthorError("An API key must have 16 characters or more. Make one with: openssl rand -hex 24")
        if self.authenticate is not None and not callable(self.authenticate):
            raise AuthorError("authenticate must be a function that takes the request, and returns a Caller or None.")
        if isinstance(self.reviewers, str):
            raise AuthorError(f"reviewers must be a list of names, such as [{self.reviewers!r}].")
        owners = sorted(set(self.api_keys.values()))
        for name in self.reviewers:
            if name not in owners:
                raise AuthorError(f"The reviewer {name!r} has no API key. {choices(name, owners)}")
        if not (self.self_review or self.reviewers or self.authenticate):
            raise AuthorError("Without self-review, nobody could decide a question. Name reviewers, or authenticate.")
        if min(self.slots, self.max_runs, self.max_tries, self.max_body) < 1 or (self.retention_days or 0) < 0:
            raise AuthorError("slots and the max_ settings must be 1 or more, and retention_days 0 or more.")
