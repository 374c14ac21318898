"""OpenAI's chat completions, with each graph as a model."""

import contextlib
import json
from collections.abc import AsyncIterator
from typing import Any, Literal

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ConfigDict, Field

from wayline.serve.access import Client, Serving, Who
from wayline.serve.database import Row
from wayline.serve.errors import openai_error, refuse
from wayline.serve.following import Ending, EventStream, Sent, ending_of, wait_for_output
from wayline.serve.graphs import Served, agent_setup, input_schema
from wayline.serve.intake import submit
from wayline.serve.requests import NewRun
from wayline.serve.sender import Sender
from wayline.serve.service import Service

_OWN_TOOLS = "An agent runs its own tools, so a client cannot send tools, their calls or their results."


class _Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[dict[str, Any]] | None = None
    tool_calls: list[Any] | None = None

    @property
    def text(self) -> str:
        if isinstance(self.content, list):
            return "\n".join(str(part.get("text", "")) for part in self.content if part.get("type") == "text")
        return self.content or ""


class Completion(BaseModel):
    """Sampling settings, such as `temperature` and `max_tokens`, are the agent's own, so a client's are ignored."""

    model_config = ConfigDict(extra="ignore")

    model: str
    messages: list[_Message] = Field(min_length=1)
    stream: bool | None = False
    stream_options: dict[str, Any] | None = None
    n: Literal[1] | None = 1
    tools: list[Any] | None = None
    functions: list[Any] | None = None
    response_format: dict[str, Any] | None = None


def graph_input(asked: Completion, graph: Served) -> dict[str, Any]:
    if asked.tools or asked.functions or any(m.tool_calls or m.role in ("tool", "function") for m in asked.messages):
        refuse(_OWN_TOOLS, 400)
    setup = agent_setup(graph)
    if (asked.response_format or {}).get("type", "text") != "text" and not (setup and setup.output):
        refuse("The answer's format is the agent's own. Build it with output=, or leave out response_format.", 400)
    said = [message for message in asked.messages if message.role in ("user", "assistant")]
    if not said or said[-1].role != "user":
        refuse("The last message must be the user's.", 400)
    keys = input_schema(graph).get("properties", {})
    if "messages" not in keys:
        return _as_fields(said[-1].text, keys)
    # A client's system prompt must not outrank the author's, so it counts as the user's words.
    instructions = [
        {"role": "user", "content": m.text} for m in asked.messages if m.role in ("system", "developer") and m.text
    ]
    turns = [{"role": m.role, "content": (m.content or "") if m.role == "user" else m.text} for m in said]
    return {"messages": [*instructions, *turns]}


def _as_fields(text: str, keys: dict[str, Any]) -> dict[str, Any]:
    """Read the last message as the input of a graph that takes no conversation: as JSON, or as its one field."""
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(given := json.loads(text), dict) and given and given.keys() <= keys.keys():
            return given
    if "task" in keys:
        return {"task": text}
    if len(keys) == 1:
        return dict.fromkeys(keys, text)
    refuse(f"This graph takes no messages. Send a JSON object as the message, with keys of {', '.join(keys)}.", 400)


router = APIRouter(prefix="/v1")
_HELD_BACK = 200
"""Text cannot be taken back. What a model says before a tool call is mostly shorter than this, and is never sent."""
_STATUSES = {"paused": 409, "cancelled": 409, "error": 500}


def _model(name: str) -> dict[str, Any]:
    return {"id": name, "object": "model", "created": 0, "owned_by": "wayline"}


@router.get("/models")
async def list_models(service: Serving) -> Any:
    return {"object": "list", "data": [_model(name) for name in service.graphs]}


@router.get("/models/{name}")
async def get_model(name: str, service: Serving) -> Any:
    service.graph(name)
    return _model(name)


@router.post("/chat/completions")
async def complete(asked: Completion, service: Serving, caller: Who, sender: Client) -> Response:
    """Run the graph as a chat model. A run that pauses or stops short gives an error, never a completion."""
    graph = service.graph(asked.model)
    setup = agent_setup(graph)
    streams_early = asked.stream and setup is not None and not setup.judge and not setup.output
    new = NewRun(assistant_id=asked.model, input=graph_input(asked, graph))
    modes = ["custom", "updates"] if streams_early else []
    thread, run = await submit(service, caller, None, new, modes=modes, sender=sender, on_leave="stop", no_waits=True)
    headers = {"X-Thread-Id": thread["id"], "X-Should-Retry": "false"}  # a retry would get the same ending
    if asked.stream:
        return EventStream(_chunks(service, thread, run, asked, sender), headers)
    if await wait_for_output(sender, service, run) is None:
        return Response()
    ending = await ending_of(service, run)
    if ending.reason != "done":
        return JSONResponse(_error(ending, thread), _STATUSES.get(ending.reason, 422), headers)
    message = {"role": "assistant", "content": ending.text, "refusal": None}
    choice = {"index": 0, "message": message, "finish_reason": "stop", "logprobs": None}
    return JSONResponse(_reply(run, "chat.completion", [choice]) | {"usage": _usage(ending)}, headers=headers)


def _reply(run: Row, kind: str, choices: list[Any]) -> dict[str, Any]:
    about = {"id": f"chatcmpl-{run['id']}", "created": int(run["created"]), "model": run["graph"]}
    return {"object": kind, **about, "choices": choices}


def _usage(ending: Ending) -> dict[str, int]:
    usage = own if isinstance(own := ending.output.get("usage"), dict) else {}
    read, written = usage.get("input_tokens", 0), usage.get("output_tokens", 0)
    return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}


def _error(ending: Ending, thread: Row) -> dict[str, Any]:
    error = openai_error(f"{ending.text} (Thread {thread['id']}.)", code=ending.reason, kind="agent_stopped")
    error["error"]["thread_id"] = thread["id"]
    return error


async def _chunks(service: Service, thread: Row, run: Row, asked: Completion, sender: Sender) -> AsyncIterator[Sent]:
    def chunk(delta: dict[str, Any], finish_reason: str | None = None) -> Sent:
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return {"data_str": json.dumps(_reply(run, "chat.completion.chunk", [choice]))}

    yield chunk({"role": "assistant", "content": ""})
    text = _Text()
    async for _, name, data in service.events(run, after=0):
        yield {}
        for piece in text.read(name, json.loads(data or "null")):
            yield chunk({"content": piece})
    ending = await ending_of(service, run)
    await sender.answer()
    if ending.reason != "done":
        yield {"data_str": json.dumps(_error(ending, thread))}
        return
    for piece in text.rest(ending.text):
        yield chunk({"content": piece})
    yield chunk({}, "stop")
    if asked.stream_options and asked.stream_options.get("include_usage"):
        yield {"data_str": json.dumps(_reply(run, "chat.completion.chunk", []) | {"usage": _usage(ending)})}
    yield {"data_str": "[DONE]"}


class _Text:
    """Decides when an answer's tokens go out."""

    def __init__(self) -> None:
        self._held: list[str] = []
        self._sent = ""
        self._break = ""
        """Separates the answer from text that was sent and then taken back."""
        self._has_stopped = False

    def read(self, name: str, data: Any) -> list[str]:
        if name == "updates" and any(isinstance(each, dict) and each.get("stop_reason") for each in data.values()):
            self._has_stopped = True
        if name != "custom" or not isinstance(data, dict) or data.get("kind") != "token":
            return []
        if data["reset"]:
            self._start_over()
        self._held.append(data["text"])
        is_due = self._sent or sum(map(len, self._held)) > _HELD_BACK
        return self._release() if is_due and not self._has_stopped else []

    def rest(self, answer: str) -> list[str]:
        if not answer.startswith(self._sent):
            self._start_over()
        if self._sent + "".join(self._held) != answer:
            self._held = [answer.removeprefix(self._sent)]
        return self._release()

    def _start_over(self) -> None:
        self._break = "\n\n" if self._sent else self._break
        self._held, self._sent = [], ""

    def _release(self) -> list[str]:
        pieces = [piece for piece in (self._break, *self._held) if piece]
        self._sent += "".join(self._held)
        self._held, self._break = [], ""
        return pieces
