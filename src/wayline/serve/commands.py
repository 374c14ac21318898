"""The routes of LangGraph's command protocol, which `@langchain/react` speaks."""

import re
from typing import Annotated, Any

from fastapi import APIRouter, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field, ValidationError

from wayline.serve.access import Serving, Thread, ThreadId, Who
from wayline.serve.errors import refuse
from wayline.serve.intake import submit
from wayline.serve.requests import NewRun, Strict
from wayline.serve.reviewing import find_thread
from wayline.serve.sse import EventStream
from wayline.serve.thread_events import MODES, first_seq, thread_events
from wayline.state.values import clip

router = APIRouter()


class Command(Strict):
    id: int | None = None
    method: str = Field(default="", description="run.start or input.respond")
    params: dict[str, Any] = Field(default_factory=dict)


class Subscription(Strict):
    channels: list[str]
    namespaces: list[list[str]] | None = None
    depth: int | None = None
    since: Annotated[int, Field(ge=0, lt=2**53)] | None = None


class _Start(Strict):
    assistant_id: str
    input: dict[str, Any] | None = None
    config: dict[str, Any] | None = None
    metadata: dict[str, Any] | None = None
    multitask_strategy: str = Field(default="interrupt", alias="multitaskStrategy")
    """By default the hook has dropped the run before, and expects the new one to take its place."""


class _Response(BaseModel):
    interrupt_id: str
    response: Any


class _Responses(Strict):
    responses: list[_Response] = Field(default_factory=list)
    interrupt_id: str | None = None
    response: Any = None
    namespace: list[str] | None = None
    config: dict[str, Any] | None = None
    metadata: dict[str, Any] | None = None

    def as_run(self, graph: str) -> NewRun:
        resume = {each.interrupt_id: each.response for each in self.responses}
        if self.interrupt_id:
            resume[self.interrupt_id] = self.response
        if not resume or not all(re.fullmatch("[0-9a-f]{32}", id) for id in resume):
            refuse("A response needs the `interrupt_id` of its question.")
        asked = {"assistant_id": graph, "command": {"resume": resume}, "config": self.config, "metadata": self.metadata}
        return NewRun.model_validate(asked)


@router.post("/threads/{thread_id}/commands")
async def run_command(thread_id: ThreadId, command: Command, service: Serving, caller: Who) -> Any:
    try:
        if command.method == "run.start":
            start = _Start.model_validate(command.params)
            asked = NewRun.model_validate({**start.model_dump(), "if_not_exists": "create"})
        else:
            thread = await find_thread(service.store, caller, thread_id)
            if command.method != "input.respond":
                refuse(f"The command {clip(command.method, 80)!r} is not supported: only run.start and input.respond.")
            if thread["graph"] is None:
                refuse("The thread has no question to decide.", 409)
            asked = _Responses.model_validate(command.params).as_run(thread["graph"])
    except ValidationError as error:
        raise RequestValidationError([each | {"loc": ("body", *each["loc"])} for each in error.errors()]) from None
    _, run = await submit(service, caller, thread_id, asked, modes=MODES)
    meta = {"applied_through_seq": first_seq(run) - 1}
    return {"type": "success", "id": command.id, "result": {"run_id": run["id"]}, "meta": meta}


# It never ends, so a tool that tries every route in the schema would wait for ever.
@router.post("/threads/{thread_id}/stream/events", include_in_schema=False)
async def follow_thread(thread: Thread, wanted: Subscription, service: Serving, caller: Who) -> Response:
    """The events of the thread's newest run, or those after `since`, and then of each later run."""
    is_root_wanted = not wanted.namespaces or [] in wanted.namespaces
    return EventStream(thread_events(service, caller, thread, wanted.channels if is_root_wanted else [], wanted.since))
