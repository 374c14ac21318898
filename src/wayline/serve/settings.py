"""A server's settings, and the `Caller` that its login returns, with the context that the caller's runs get."""

import dataclasses
import functools
import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

from fastapi import Request
from pydantic import BaseModel, PydanticUserError, Secret, SecretStr, TypeAdapter
from pydantic_core import PydanticSerializationError, to_jsonable_python

from wayline.serve.webhooks import check_settings
from wayline.state.errors import AuthorError
from wayline.state.values import choices


@dataclass(frozen=True)
class Caller:
    """What `Settings.authenticate` returns for a request that it accepts."""

    owner: str
    """The name that the caller's threads belong to, and their runs' `user_id`."""
    context: Any = field(default=None, repr=False)
    """The runtime context of the caller's runs: a dict, dataclass or pydantic model that JSON can hold."""
    reviewer: bool = False
    """Whether the caller may find and decide other owners' pending questions."""


def stored_context(caller: Caller) -> str | None:
    """Return the caller's context as JSON, in which form it reaches workers and outlasts a restart."""
    if caller.context is None:
        return None
    try:
        data = TypeAdapter(Any).dump_python(caller.context)
        if isinstance(data, dict):
            return json.dumps(data, default=_as_data)
    except (PydanticSerializationError, TypeError):
        pass
    raise AuthorError(
        "A Caller's context must be a dict, dataclass or pydantic model that JSON can hold. "
        "Give ids, and open connections in the tools."
    )


def _as_data(value: object) -> Any:
    return value.get_secret_value() if isinstance(value, SecretStr | Secret) else to_jsonable_python(value)


def run_context(schema: Any, from_client: dict[str, Any], stored: str | None) -> Any:
    """Return the context that a run gets. Where both set a key, the login's value stands."""
    if stored is None:
        return from_client or None
    values = {**from_client, **json.loads(stored)}
    if isinstance(schema, type) and issubclass(schema, BaseModel):
        return schema.model_validate(values, by_name=True)
    if not dataclasses.is_dataclass(schema):
        return values
    # The login may serve several graphs, each with keys of its own.
    values = {each.name: values[each.name] for each in dataclasses.fields(schema) if each.name in values}
    adapter = _adapter(cast("Any", schema))
    return adapter.validate_python(values) if adapter else values


@functools.cache
def _adapter(schema: Any) -> TypeAdapter[Any] | None:
    """Return a dataclass's validator, or None if pydantic cannot read it. LangGraph then builds it unchecked."""
    try:
        return TypeAdapter(schema)
    except PydanticUserError:
        return None


def sees_prompts(caller: Caller) -> bool:
    """Return whether the caller may see prompts: a reviewer may, and so may the user of a server with no login."""
    return caller.reviewer or not caller.owner


@dataclass(frozen=True, kw_only=True)
class Settings:
    """How a server runs. `wayline serve` has a flag for each, but takes secrets from the environment."""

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
    """How many runs one owner may have unfinished, and how many delayed runs and crons."""
    max_tries: int = 10
    """A run whose process has died under it this often fails, in case the run is the cause."""
    max_body: int = 1_000_000
    retention_days: float | None = None
    """Delete threads that have been idle this long. Those that wait, or have a run or a cron ahead, are kept."""
    keep_tasks: int | None = None
    """After each run, delete the checkpoints and runs of all but the thread's last tasks."""
    allowed_webhooks: Sequence[str] = ()
    """The URL prefixes that a run's `webhook` may call."""
    webhook_secret: str | None = field(default=None, repr=False)
    """What webhooks are signed with: `whsec_` and 24 or more bytes in base64."""
    drain_seconds: float = 30.0
    """How long runs may go on after SIGTERM. The rest go on after the next start."""

    def __post_init__(self) -> None:
        for name in ("context", "origins", "allowed_webhooks"):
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
        check_settings(self.allowed_webhooks, self.webhook_secret)
        if self.keep_tasks is not None and self.keep_tasks < 1:
            raise AuthorError("keep_tasks must be 1 or more, or None to keep every task.")
        if min(self.slots, self.max_runs, self.max_tries, self.max_body) < 1 or (self.retention_days or 0) < 0:
            raise AuthorError("slots and the max_ settings must be 1 or more, and retention_days 0 or more.")
