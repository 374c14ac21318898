"""What a client may send: checked input, listed context, and decisions for pending interrupts. Nothing else."""

import functools
from collections.abc import Sequence
from typing import Annotated, Any, Literal, NoReturn, cast, get_args

import jsonschema
from fastapi import HTTPException
from jsonschema.protocols import Validator
from langchain_core.messages import convert_to_messages
from langgraph.types import Interrupt
from pydantic import BaseModel, ConfigDict, Field, field_validator

from wayline.graphs.compiled import Graph
from wayline.nodes.planning.task import checked_input
from wayline.nodes.runtime.journal import check_answer
from wayline.nodes.runtime.opening import decisions_by_id
from wayline.serve.schemas import input_schema, schema_of
from wayline.serve.shapes import Served
from wayline.state.errors import AuthorError
from wayline.state.values import choices, clip

ID = r"^[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}$"
Id = Annotated[str, Field(pattern=ID)]
StreamMode = Literal["values", "updates", "messages-tuple", "custom"]
Limit = Annotated[int, Field(ge=1, le=1000)]
Offset = Annotated[int, Field(ge=0, le=10**9)]


class Strict(BaseModel):
    """An option that is not listed is refused, never ignored."""

    model_config = ConfigDict(extra="forbid")


class NewThread(Strict):
    thread_id: Id | None = None
    metadata: dict[str, Any] | None = None
    if_exists: Literal["raise", "do_nothing"] = "raise"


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
    sort_by: Literal["created_at", "updated_at"] = "created_at"
    sort_order: Literal["asc", "desc"] = "desc"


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


class Decisions(Strict):
    resume: Any
    goto: list[Any] = Field([], max_length=0, description="Always empty: a client cannot steer a graph.")


class Config(Strict):
    tags: list[str] = []
    metadata: dict[str, Any] = {}
    recursion_limit: int | None = Field(default=None, ge=1, le=10_007)
    configurable: dict[str, Any] = {}


class NewRun(Strict):
    assistant_id: str
    input: dict[str, Any] | None = None
    command: Decisions | None = None
    context: dict[str, Any] | None = None
    config: Config | None = None
    metadata: dict[str, Any] | None = None
    stream_mode: list[StreamMode] | StreamMode = ["values"]
    stream_subgraphs: bool = False
    stream_resumable: bool = Field(default=True, description="Every stream can be resumed.")
    strict_resume: bool = Field(default=True, description="Resuming is always strict.")
    multitask_strategy: Literal["reject", "enqueue"] = "reject"
    if_not_exists: Literal["create", "reject"] = "reject"
    on_disconnect: Literal["continue", "cancel"] = "continue"
    on_completion: Literal["delete", "keep"] = "delete"
    durability: Literal["sync"] = "sync"

    @field_validator("stream_mode", mode="before")
    @classmethod
    def _as_list(cls, given: object) -> list[object]:
        modes = given if isinstance(given, list) else [given]
        if any(mode not in get_args(StreamMode) for mode in modes):
            raise ValueError(f"the modes are {', '.join(get_args(StreamMode))}")
        return modes


def refuse(message: str, status: int = 422) -> NoReturn:
    raise HTTPException(status, message)


@functools.cache
def _validator(graph: Served) -> Validator:
    return jsonschema.Draft202012Validator(input_schema(graph))


def check_run(request: NewRun, graph: Served, allowed: Sequence[str]) -> dict[str, Any]:
    """Check a request, and return it as it is stored. `check_decisions` checks its decisions."""
    if request.command and (request.input is not None or request.command.resume is None):
        refuse("A command holds only `resume`, with a value, and goes without input.")
    configurable = {
        key: value for key, value in (request.config or Config()).configurable.items() if key != "thread_id"
    }
    context = {**configurable, **(request.context or {})}
    for key in context.keys() - set(allowed):
        refuse(f"A client may not set {clip(key, 80)!r}. {choices(key, allowed)}")
    if _overwrites([request.input, context, request.command and request.command.resume]):
        refuse("`__overwrite__` is not accepted from a client.")
    if context and graph.context_schema:
        _check(jsonschema.Draft202012Validator(schema_of(cast("Any", graph.context_schema))), context, "context")
    if request.input is not None:
        _check(_validator(graph), request.input, "input")
        _check_messages(request.input.get("messages", []))
        if isinstance(graph, Graph) and graph.setup:
            try:
                checked_input(request.input, graph.setup.given_plans)
            except AuthorError as error:
                refuse(str(error))
    return {**request.model_dump(), "context": context}


def _check(validator: Validator, value: Any, what: str) -> None:
    if error := jsonschema.exceptions.best_match(validator.iter_errors(value)):
        refuse(f"The {what} does not fit the graph's schema at {error.json_path}: {clip(error.message, 300)}.")


def _check_messages(given: Any) -> None:
    """Refuse tool calls, which some graphs would run, and system messages, which would outrank the author's."""
    try:
        messages = convert_to_messages(given)
    except Exception as error:  # LangChain raises errors of many kinds here
        refuse(f"The messages cannot be read: {clip(str(error).partition(chr(10))[0], 200)}")
    for message in messages:
        calls = getattr(message, "tool_calls", None) or getattr(message, "invalid_tool_calls", None)
        if (
            message.type not in ("human", "ai")
            or calls
            or (message.type == "ai" and (message.additional_kwargs or not isinstance(message.content, str)))
        ):
            refuse("A client may send user messages and assistant text, but no system or tool message or call.")


def _overwrites(value: object) -> bool:
    if isinstance(value, dict):
        return "__overwrite__" in value or value.get("type") == "__overwrite__" or any(map(_overwrites, value.values()))
    return isinstance(value, list) and any(map(_overwrites, value))


def check_decisions(resume: Any, pending: Sequence[Interrupt]) -> dict[str, Any]:
    """Bind decisions to their interrupts now, so that no retry can give them to another."""
    try:
        decisions = decisions_by_id(resume, pending)
    except AuthorError as error:
        refuse(str(error), 409)
    try:
        for question in pending:
            if question.id in decisions:
                check_answer(question.id, decisions[question.id], question.response_schema)
    except AuthorError as error:
        refuse(str(error))
    return decisions
