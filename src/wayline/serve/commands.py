"""LangGraph's command protocol, which `@langchain/react` speaks: its routes, and a thread's events in its form."""

import json
import re
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import suppress
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field, ValidationError

from wayline.serve.access import Client, Serving, Thread, ThreadId, Who, find_thread
from wayline.serve.database import Row
from wayline.serve.errors import NotFound, refuse
from wayline.serve.following import EventStream, Sent
from wayline.serve.intake import submit
from wayline.serve.requests import NewRun, Strict
from wayline.serve.service import Service
from wayline.serve.settings import Caller
from wayline.serve.shapes import text_in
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
    """By default the hook has dropped the run before, and expects the new one to replace it, unless its task waits."""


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
async def run_command(thread_id: ThreadId, command: Command, service: Serving, caller: Who, sender: Client) -> Any:
    try:
        if command.method == "run.start":
            start = _Start.model_validate(command.params)
            asked = NewRun.model_validate({**start.model_dump(), "if_not_exists": "create"})
            if "multitask_strategy" not in start.model_fields_set and await _has_waits(service, caller, thread_id):
                asked.multitask_strategy = "reject"
        else:
            thread = await find_thread(service.store, caller, thread_id)
            if command.method != "input.respond":
                refuse(f"The command {clip(command.method, 80)!r} is not supported: only run.start and input.respond.")
            if thread["graph"] is None:
                refuse("The thread has no question to decide.", 409)
            asked = _Responses.model_validate(command.params).as_run(thread["graph"])
    except ValidationError as error:
        raise RequestValidationError([each | {"loc": ("body", *each["loc"])} for each in error.errors()]) from None
    _, run = await submit(service, caller, thread_id, asked, modes=MODES, sender=sender)
    meta = {"applied_through_seq": first_seq(run) - 1}
    return {"type": "success", "id": command.id, "result": {"run_id": run["id"]}, "meta": meta}


async def _has_waits(service: Service, caller: Caller, thread_id: str) -> bool:
    with suppress(NotFound):
        return bool((await service.store.thread(caller.owner, thread_id))["waits"])
    return False


# It never ends, so a tool that tries every route in the schema would wait for ever.
@router.post("/threads/{thread_id}/stream/events", include_in_schema=False)
async def follow_thread(thread: Thread, wanted: Subscription, service: Serving, caller: Who) -> Response:
    """Stream the events of the thread's newest run, or those after `since`, and then of each later run."""
    is_root_wanted = not wanted.namespaces or [] in wanted.namespaces
    return EventStream(thread_events(service, caller, thread, wanted.channels if is_root_wanted else [], wanted.since))


MODES = ["values", "updates", "messages-tuple", "custom", "tools", "checkpoints"]
"""What a run that a command starts must store."""
_PER_RUN = 10**8
_Event = tuple[str, Any]
"""A method, and its data."""


def first_seq(run: Row) -> int:
    """Return the number after which a run's events begin. Each reading gives the same numbers, so none is stored."""
    return int(run["number"]) * _PER_RUN


async def thread_events(
    service: Service, caller: Caller, thread: Row, channels: Sequence[str], since: int | None
) -> AsyncIterator[Sent]:
    yield {"comment": "connected"}
    number = thread["runs"] - 1 if since is None else since // _PER_RUN - 1
    while not service.draining.is_set():
        signal = service.store.signal(f"runs {thread['key']}")
        run = await service.store.run_after(thread["key"], number)
        try:
            if run is None:
                yield {}
                await service.store.wait(signal, at_least=0.5, at_most=2)
                continue
            if (await find_thread(service.store, caller, thread["id"]))["key"] != thread["key"]:
                return
            number, seq = run["number"], first_seq(run)
            async for method, data in _events_of(service, run):
                if method:  # a heartbeat has no number
                    seq += 1
                is_wanted = method.partition(".")[0] in channels and seq > (since or 0)
                yield _sent(seq, method, data) if is_wanted else {}
        except HTTPException:  # the thread is deleted, or no longer open to this reviewer
            return


def _sent(seq: int, method: str, data: Any) -> Sent:
    params = {"namespace": [], "timestamp": int(time.time() * 1000), "data": data}
    event = {"type": "event", "event_id": str(seq), "seq": seq, "method": method, "params": params}
    return {"event": method, "id": str(seq), "data_str": json.dumps(event)}


async def _events_of(service: Service, run: Row) -> AsyncIterator[_Event]:
    """Yield a run's events in the command protocol's form. An empty method is a heartbeat."""
    yield "lifecycle", {"event": "running", "graph_name": run["graph"]}
    translator = _Translator(first_seq(run))
    async for _, name, text in service.events(run, after=0):
        for event in translator.read(name, json.loads(text)) if name else [("", None)]:
            yield event
    for event in translator.end_message():
        yield event
    ended = await service.store.run(run["thread"], run["id"])
    for event in _ending(ended, await service.store.output(ended)):
        yield event


def _ending(run: Row, output: Any) -> Iterator[_Event]:
    """Yield a run's last events. They are made from its output, which a run has even if it stored no events."""
    values = dict(output) if isinstance(output, dict) else {}
    error, questions = values.pop("__error__", None), values.pop("__interrupt__", [])
    if values:
        yield "values", values
    for question in questions:
        yield "input.requested", {"interrupt_id": question["id"], "payload": question["value"]}
    if error:
        yield "lifecycle", {"event": "failed", "error": error["message"]}
    else:
        yield "lifecycle", {"event": "completed" if run["status"] == "success" else "interrupted"}


class _Translator:
    def __init__(self, step: int) -> None:
        self._step = step
        self._message: str | None = None
        self._pieces: list[str] = []
        self._values: Any = None

    def read(self, name: str, data: Any) -> Iterator[_Event]:
        match name:
            case "messages":
                yield from self._token(data[0])
            case "values" if isinstance(data, dict) and "__interrupt__" not in data:
                yield from self.end_message()
                self._values = data
                yield "values", data
            case "checkpoints" if self._values is not None:
                # A client ignores removals from a state with a lower step, as a fork's are. So this one only rises.
                self._step += 1
                yield "checkpoints", {**data, "step": self._step}
                yield "values", self._values
            case "updates" if isinstance(data, dict):
                for node, values in data.items():
                    if not node.startswith("__"):
                        yield "updates", {"node": node, "values": values}
            case "custom":
                yield "custom", {"payload": data}
            case "tools":
                yield "tools", _tool_event(data)

    def _token(self, chunk: dict[str, Any]) -> Iterator[_Event]:
        """Yield the events for a piece of a message's text. Whole messages, with their calls, come with the values."""
        text = text_in(chunk.get("content", ""))
        if chunk.get("type") != "AIMessageChunk" or not text:
            return
        if chunk["id"] != self._message:
            yield from self.end_message()
            self._message = chunk["id"]
            yield "messages", {"event": "message-start", "role": "ai", "id": chunk["id"]}
            yield "messages", {"event": "content-block-start", "index": 0, "content": {"type": "text", "text": ""}}
        self._pieces.append(text)
        yield "messages", {"event": "content-block-delta", "index": 0, "delta": {"type": "text-delta", "text": text}}

    def end_message(self) -> Iterator[_Event]:
        if self._message:
            whole = {"type": "text", "text": "".join(self._pieces)}
            self._message, self._pieces = None, []
            yield "messages", {"event": "content-block-finish", "index": 0, "content": whole}
            yield "messages", {"event": "message-finish"}


def _tool_event(data: dict[str, Any]) -> dict[str, Any]:
    call = {"tool_call_id": data["toolCallId"]}
    if data["event"] == "on_tool_start":
        return {"event": "tool-started", **call, "tool_name": data["name"], "input": data["input"]}
    if data["event"] == "on_tool_end":
        return {"event": "tool-finished", **call, "output": data["output"]}
    return {"event": "tool-error", **call, "message": data["error"]}
