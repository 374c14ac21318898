"""The bodies of the LangGraph protocol's requests."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field, StrictBool, field_validator

from wayline.serve.waiting import WaitingFor

_NAME = "[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}"
ID = f"^{_NAME}$"
THREAD_ID = f"^{_NAME}(~[0-9a-f]{{16}})?$"
"""Ids are per owner. Where a reviewer sees two that are alike, the ending tells them apart."""
Id = Annotated[str, Field(pattern=ID)]
StreamMode = Literal["values", "updates", "messages-tuple", "custom", "tools"]
Limit = Annotated[int, Field(ge=1, le=1000)]
Offset = Annotated[int, Field(ge=0, le=10**9)]
_CENTURY = 100 * 365 * 86400


class Strict(BaseModel):
    """An option that is not listed is refused, never ignored."""

    model_config = ConfigDict(extra="forbid")


class NewThread(Strict):
    thread_id: Id | None = None
    metadata: dict[str, Any] | None = None
    if_exists: Literal["raise", "do_nothing"] = "raise"


class ThreadChange(Strict):
    metadata: dict[str, Any] | None = None


class Search(Strict):
    metadata: dict[str, Any] | None = None
    limit: Limit = 10
    offset: Offset = 0


class GraphSearch(Search):
    graph_id: str | None = None
    name: str | None = None


class ThreadSearch(Search):
    ids: list[str] | None = None
    status: Literal["idle", "busy", "interrupted", "error"] | None = None
    waiting_for: list[WaitingFor] | None = Field(default=None, min_length=1, max_length=4)
    sort_by: Literal["created_at", "updated_at"] = "created_at"
    sort_order: Literal["asc", "desc"] = "desc"
    select: list[str] | None = None


class Checkpoint(Strict):
    thread_id: str | None = None
    checkpoint_id: Id | None = None
    checkpoint_ns: Literal[""] | None = None
    checkpoint_map: dict[str, Any] | None = None


class StateAt(Strict):
    checkpoint: Checkpoint
    subgraphs: Literal[False] = False


class History(Strict):
    limit: Limit = 10
    before: Checkpoint | Id | None = None
    checkpoint: Checkpoint | None = None


class RunCommand(Strict):
    resume: Any = None
    retry_failed: StrictBool = Field(default=False, description="Run the last program, or the failed node, again.")
    goto: list[Any] = Field([], max_length=0, description="Always empty: a client cannot steer a graph.")


class Config(Strict):
    tags: list[str] = []
    metadata: dict[str, Any] = {}
    recursion_limit: int | None = Field(default=None, ge=1, le=10_007)
    configurable: dict[str, Any] = {}


class NewRun(Strict):
    assistant_id: str
    input: dict[str, Any] | None = None
    command: RunCommand | None = None
    checkpoint: Checkpoint | None = None
    checkpoint_id: Id | None = None
    context: dict[str, Any] | None = None
    config: Config | None = None
    metadata: dict[str, Any] | None = None
    stream_mode: list[StreamMode] | StreamMode = ["values"]
    stream_subgraphs: bool = False
    stream_resumable: bool = Field(default=True, description="Every stream can be resumed.")
    strict_resume: bool = Field(default=True, description="Resuming is always strict.")
    multitask_strategy: Literal["reject", "enqueue", "interrupt"] = "reject"
    if_not_exists: Literal["create", "reject"] = "reject"
    on_disconnect: Literal["continue", "cancel"] = "continue"
    on_completion: Literal["delete", "keep"] = "delete"
    durability: Literal["sync"] = "sync"
    after_seconds: float | None = Field(default=None, ge=0, le=_CENTURY, strict=True)
    webhook: str | None = None

    @property
    def is_from_chat(self) -> bool:
        """Chat pages ask for a stream that can be resumed, and for the messages' tokens."""
        return (
            self.stream_resumable
            and "stream_resumable" in self.model_fields_set
            and "messages-tuple" in self.stream_mode
        )

    @property
    def named_checkpoint(self) -> str | None:
        in_config = self.config.configurable.get("checkpoint_id") if self.config else None
        named = (self.checkpoint and self.checkpoint.checkpoint_id) or self.checkpoint_id or in_config
        return str(named) if named else None

    @field_validator("stream_mode", mode="before")
    @classmethod
    def _as_list(cls, given: object) -> list[object]:
        modes = given if isinstance(given, list) else [given]
        if any(mode not in get_args(StreamMode) for mode in modes):
            raise ValueError(f"the modes are {', '.join(get_args(StreamMode))}")
        return modes


class NewEvent(Strict):
    name: str
    payload: Any = None
    id: str | None = Field(default=None, description="Among a thread's events of one name, one id counts once.")


class CronTiming(Strict):
    timezone: str | None = None
    end_time: datetime | None = None
    enabled: StrictBool | None = None

    @field_validator("end_time")
    @classmethod
    def _in_range(cls, end: datetime | None) -> datetime | None:
        if end and not datetime(1971, 1, 1, tzinfo=UTC) < end.replace(tzinfo=UTC) < datetime(9999, 1, 1, tzinfo=UTC):
            raise ValueError("the year must be from 1971 to 9998. For no end, leave it out")
        return end


class _CronFields(CronTiming):
    input: dict[str, Any] | None = None
    context: dict[str, Any] | None = None
    config: Config | None = None
    metadata: dict[str, Any] | None = None
    webhook: str | None = None
    stream_mode: list[StreamMode] | StreamMode | None = None
    stream_subgraphs: bool | None = None
    stream_resumable: bool | None = None
    durability: Literal["sync"] | None = None


class NewThreadCron(_CronFields):
    assistant_id: str
    schedule: str = Field(max_length=1000)
    multitask_strategy: Literal["reject", "enqueue", "interrupt"] = "reject"


class NewCron(NewThreadCron):
    on_run_completed: Literal["delete", "keep"] = "delete"


class CronChange(_CronFields):
    schedule: str | None = Field(default=None, max_length=1000)
    on_run_completed: Literal["delete", "keep"] | None = None


class CronFilter(Strict):
    assistant_id: str | None = None
    thread_id: str | None = None
    metadata: dict[str, Any] | None = None


class CronSearch(Search, CronFilter):
    enabled: bool | None = None
    sort_by: Literal[
        "cron_id", "assistant_id", "thread_id", "created_at", "updated_at", "next_run_date", "end_time"
    ] = "created_at"
    sort_order: Literal["asc", "desc"] = "desc"
    select: list[str] | None = None
