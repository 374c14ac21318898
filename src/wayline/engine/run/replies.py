"""Give a model that a user's node calls by itself the same reply after a resume.

A reply is stored only once the node acts on it: by a write, by invoking an agent, or by asking a person. Until then a
retry gets a new one. LangChain's only hook for answering in a model's place is a cache that is global and that streams
skip, so `BaseChatModel` itself is wrapped. Outside a user's node the wrappers only pass the call on.
"""

from __future__ import annotations

import functools
import itertools
import threading
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessageChunk, BaseMessage
from langchain_core.messages.ai import add_ai_message_chunks
from langchain_core.outputs import ChatGeneration, LLMResult
from langchain_core.runnables.config import RunnableConfig, ensure_config, merge_configs, var_child_runnable_config

from wayline.engine.run import internals
from wayline.engine.run.entries import Result
from wayline.engine.run.scope import Scope
from wayline.state.trace import ModelCall, Record
from wayline.state.values import digest

_REPLIES = "__wayline_replies"
_STREAMED = "wayline_streamed"
"""Marks a stream's call, since a model that cannot stream goes on to `generate`."""
_AS_NAMED = ("model_name", "model", "model_id")


class Replies:
    """The replies of one visit to a node. Each is named by what was asked, and its count among equal calls."""

    def __init__(self, scope: Scope, config: RunnableConfig) -> None:
        """`config` is the one that the node's function runs under."""
        _wrap_chat_models()
        self._scope, self.namespace = scope, internals.namespace(config)
        self.config = internals.patched(config, {_REPLIES: self})
        self._lock = threading.Lock()
        self._counts: Counter[str] = Counter()
        self._new: list[Result] = []
        self._traced: set[int] = set()

    def name(self, model: BaseChatModel, how: str, prompts: Sequence[Sequence[BaseMessage]]) -> str:
        names = [str(getattr(model, attribute, "")) for attribute in _AS_NAMED]
        said = [[(each.type, each.content) for each in prompt] for prompt in prompts]
        asked = digest(type(model).__name__, names, how, said)
        with self._lock:
            self._counts[asked] += 1
            return f"{self._scope.key}|reply:{asked[:16]}:{self._counts[asked]}"

    def stored(self, name: str) -> Any:
        """Return what a call gave before the resume, or None."""
        if (entry := self._scope.run.journal.get(Result, name)) is None:
            return None
        self._scope.records.extend(entry.records)
        return entry.value

    def note(self, name: str, value: Any) -> None:
        """Hold a new reply until the node acts, with the latest record of a model call that no other reply has."""
        with self._lock:
            calls = (record for record in reversed(self._scope.records) if isinstance(record, ModelCall))
            records: list[Record] = [*itertools.islice((call for call in calls if id(call) not in self._traced), 1)]
            self._traced.update(map(id, records))
            self._new.append(Result(key=name, value=value, records=records))

    async def keep(self) -> None:
        """Store the replies so far. Call this before the node acts on them."""
        with self._lock:
            new, self._new = self._new, []
        for entry in new:
            await self._scope.run.journal.append(entry)


async def keep_replies(config: RunnableConfig) -> None:
    """Store the replies of the user's node that this config comes from, if there is one."""
    if replies := config["configurable"].get(_REPLIES):
        await replies.keep()


def _replies(metadata: Mapping[str, Any] | None = None) -> Replies | None:
    """Return the replies of the node that is calling. Wayline's own calls, tools and subgraphs are stored elsewhere."""
    settings = (var_child_runnable_config.get() or {}).get("configurable", {})
    replies: Replies | None = settings.get(_REPLIES)
    if replies is None or settings.get("checkpoint_ns") != replies.namespace:
        return None
    return None if (metadata or {}).keys() & {"wayline_role", _STREAMED} else replies


def _as_result(stored: list[list[BaseMessage]]) -> LLMResult:
    return LLMResult(generations=[[ChatGeneration(message=each.model_copy()) for each in row] for row in stored])


def _as_stored(result: LLMResult) -> list[list[BaseMessage]]:
    return [
        [each.message.model_copy() for each in row if isinstance(each, ChatGeneration)] for row in result.generations
    ]


def _once_streamed(stream: Callable[..., Any], replayed: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a chat model's `stream` or `astream`."""

    @functools.wraps(stream)
    def stream_once(self: BaseChatModel, input: Any, config: Any = None, **options: Any) -> Any:
        if (replies := _replies((config or {}).get("metadata"))) is None:
            return stream(self, input, config, **options)
        name = replies.name(self, "stream", [self._convert_input(input).to_messages()])
        config = merge_configs(ensure_config(config), {"metadata": {_STREAMED: True}})
        return replayed(replies, name, stream(self, input, config, **options))

    return stream_once


@functools.cache
def _wrap_chat_models() -> None:
    base: Any = BaseChatModel
    generate, agenerate = base.generate, base.agenerate

    @functools.wraps(generate)
    def generate_once(self: BaseChatModel, messages: Any, *args: Any, **options: Any) -> Any:
        if (replies := _replies(options.get("metadata"))) is None:
            return generate(self, messages, *args, **options)
        if stored := replies.stored(name := replies.name(self, "generate", messages)):
            return _as_result(stored)
        result = generate(self, messages, *args, **options)
        replies.note(name, _as_stored(result))
        return result

    @functools.wraps(agenerate)
    async def agenerate_once(self: BaseChatModel, messages: Any, *args: Any, **options: Any) -> Any:
        if (replies := _replies(options.get("metadata"))) is None:
            return await agenerate(self, messages, *args, **options)
        if stored := replies.stored(name := replies.name(self, "generate", messages)):
            return _as_result(stored)
        result = await agenerate(self, messages, *args, **options)
        replies.note(name, _as_stored(result))
        return result

    base.generate, base.agenerate = generate_once, agenerate_once
    base.stream, base.astream = _once_streamed(base.stream, _streamed), _once_streamed(base.astream, _astreamed)


def _streamed(replies: Replies, name: str, chunks: Iterator[AIMessageChunk]) -> Iterator[AIMessageChunk]:
    if stored := replies.stored(name):
        yield from stored
        return
    seen = []
    for chunk in chunks:
        seen.append(chunk)
        yield chunk
    replies.note(name, seen[:1] if len(seen) < 2 else [add_ai_message_chunks(*seen)])


async def _astreamed(
    replies: Replies, name: str, chunks: AsyncIterator[AIMessageChunk]
) -> AsyncIterator[AIMessageChunk]:
    if stored := replies.stored(name):
        for chunk in stored:
            yield chunk
        return
    seen = []
    async for chunk in chunks:
        seen.append(chunk)
        yield chunk
    replies.note(name, seen[:1] if len(seen) < 2 else [add_ai_message_chunks(*seen)])
