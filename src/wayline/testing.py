"""For testing agents: a scripted chat model in place of a real one, and a clock that can be moved."""

import json
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable
from pydantic import BaseModel, Field, PrivateAttr

from wayline.engine.run.clock import Clock
from wayline.state.plan import Plan
from wayline.state.values import as_text

__all__ = ["Clock", "ScriptedModel", "call"]


def call(tool: str, /, **args: Any) -> AIMessage:
    """A reply that calls a tool. A list of these is one reply with parallel calls."""
    return AIMessage("", tool_calls=[{"id": None, "name": tool, "args": args}])


class ScriptedModel(BaseChatModel):
    """A chat model that gives prepared replies, and fails on a call too many.

    A reply is text, `call(...)` or a list of them, a `Plan`, a dict (sent as JSON), an `AIMessage`, an exception
    to raise, or a function of the messages that returns one of those. A function in place of the whole script
    answers every call, which suits parallel steps. As a context manager, it also fails on unused replies.
    """

    script: Any
    requests: list[list[BaseMessage]] = Field(default_factory=list)
    """The messages of each call so far."""
    _lock: threading.Lock = PrivateAttr(default_factory=threading.Lock)

    def __init__(self, script: Sequence[Any] | Callable[[list[BaseMessage]], Any] = (), **options: Any) -> None:
        replies = script if callable(script) else [script] if isinstance(script, str) else list(script)
        super().__init__(**{"script": replies, **options})

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def assert_finished(self) -> None:
        """Fail if replies are left over."""
        if not callable(self.script) and (left := self.script[len(self.requests) :]):
            raise AssertionError(f"{len(left)} scripted replies were not used. The next is {left[0]!r}.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if error is None:
            self.assert_finished()

    def bind_tools(self, tools: Sequence[Any], **options: Any) -> Runnable[Any, AIMessage]:
        return self

    def _reply(self, messages: list[BaseMessage]) -> AIMessage:
        with self._lock:
            number = len(self.requests)
            self.requests.append(messages)
        if not callable(self.script) and number >= len(self.script):
            raise AssertionError(f"Call {number + 1} has no scripted reply. It ends with: {messages[-1].text[-300:]!r}")
        reply = self.script if callable(self.script) else self.script[number]
        reply = reply(messages) if callable(reply) else reply
        if isinstance(reply, BaseException):
            raise reply
        if isinstance(reply, AIMessage | list):
            parts = reply if isinstance(reply, list) else [reply]
            asked = [each for part in parts for each in part.tool_calls]
            calls = [{**each, "id": each["id"] or f"call_{number}_{n}"} for n, each in enumerate(asked)]
            return parts[0].model_copy(update={"tool_calls": calls})
        if isinstance(reply, BaseModel):
            reply = reply.model_dump(mode="json", exclude_defaults=isinstance(reply, Plan))
        return AIMessage(as_text(reply))

    def _generate(self, messages: list[BaseMessage], *args: Any, **options: Any) -> ChatResult:
        return ChatResult(generations=[ChatGeneration(message=self._reply(messages))])

    def _stream(self, messages: list[BaseMessage], *args: Any, **options: Any) -> Iterator[ChatGenerationChunk]:
        reply = self._reply(messages)
        for word in re.findall(r"\S+\s*|\s+", reply.text):
            yield ChatGenerationChunk(message=AIMessageChunk(content=word))
        calls: list[Any] = [
            *({**each, "args": json.dumps(each["args"])} for each in reply.tool_calls),
            *reply.invalid_tool_calls,
        ]
        pieces: Any = [
            {"id": each["id"], "name": each["name"], "args": each["args"], "index": n} for n, each in enumerate(calls)
        ]
        about = reply.model_dump(include={"additional_kwargs", "response_metadata", "usage_metadata"})
        yield ChatGenerationChunk(
            message=AIMessageChunk(content="", tool_call_chunks=pieces, chunk_position="last", **about)
        )
