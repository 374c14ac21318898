"""OpenAI's chat completions, with each graph as a model."""

import json
from collections.abc import AsyncIterator
from functools import partial
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse

from wayline.serve.access import Serving, Who
from wayline.serve.completion_requests import Completion, graph_input
from wayline.serve.database import Row
from wayline.serve.endings import Ending, ending_of
from wayline.serve.errors import openai_error
from wayline.serve.intake import submit
from wayline.serve.requests import NewRun
from wayline.serve.service import Service
from wayline.serve.shapes import agent_setup
from wayline.serve.sse import EventStream, Sent, joined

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
async def complete(asked: Completion, request: Request, service: Serving, caller: Who) -> Response:
    """A run that pauses or stops short gives an error, never a completion."""
    graph = service.graph(asked.model)
    setup = agent_setup(graph)
    streams_early = asked.stream and setup is not None and not setup.judge and not setup.output
    new = NewRun(assistant_id=asked.model, input=graph_input(asked, graph))
    thread, run = await submit(service, caller, None, new, modes=["custom", "updates"] if streams_early else [])
    headers = {"X-Thread-Id": thread["id"], "X-Should-Retry": "false"}  # a client's retry would repeat the writes
    if asked.stream:
        return EventStream(_chunks(service, thread, run, asked), headers, partial(service.store.cancel, run))
    if await joined(request, service, run, cancel=True) is None:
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
    read, written = ending.usage.get("input_tokens", 0), ending.usage.get("output_tokens", 0)
    return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}


def _error(ending: Ending, thread: Row) -> dict[str, Any]:
    error = openai_error(f"{ending.text} (Thread {thread['id']}.)", code=ending.reason, kind="agent_stopped")
    error["error"]["thread_id"] = thread["id"]
    return error


async def _chunks(service: Service, thread: Row, run: Row, asked: Completion) -> AsyncIterator[Sent]:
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
