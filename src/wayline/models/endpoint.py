"""The chat model for an OpenAI-compatible server: what is sent, and how refusals change that."""

from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractContextManager, aclosing, closing, contextmanager
from typing import Any
from urllib.parse import urlsplit

import openai
from langchain_core.language_models.chat_models import agenerate_from_stream, generate_from_stream
from langchain_core.messages import BaseMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_openai import ChatOpenAI
from pydantic import BaseModel, PrivateAttr

from wayline.engine.model.profile import ModelProfile
from wayline.engine.model.reply import Reply
from wayline.models.grammar import choose_dialect
from wayline.models.responses import Pieces, read_response
from wayline.models.transport import Transport
from wayline.models.wire import REASONING, Author, refused_in, wire_message

_ONLY_STREAMS = "stream"
_REFUSABLE_REASONING = ("reasoning_content", "reasoning_details")
_NEGOTIABLE = ("max_tokens", "temperature", "stream_options", *_REFUSABLE_REASONING)


class Endpoint(ChatOpenAI):
    """`ChatOpenAI` for servers as they really behave. Make one with `chat_model`.

    The body is written and read here, as bytes. That skips the SDK's walk over the whole history on each call, and
    lets replies be repaired before anything validates them.
    """

    stream_usage: bool | None = True
    native_tools: bool | None = None
    grammar: bool | None = None
    send_reasoning: bool = True
    """Send the model's reasoning back with its tool calls, as DeepSeek requires."""
    is_temperature_default: bool = False
    """The temperature of 0 is ours and not the user's, so it is left out if the server refuses it."""
    _refused: frozenset[str] = PrivateAttr(default=frozenset())
    """Choices of ours that the server refused, in calls that then worked without them."""
    _transport: Transport = PrivateAttr()

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self._transport = Transport(settings)

    def update_profile(self, profile: ModelProfile, reply: Reply | None) -> None:
        """Tell the engine which dialect suits this model. It asks at the start, and after each reply."""
        choose_dialect(profile, self.grammar, reply)

    def _users_choices(self, options: dict[str, Any]) -> set[str]:
        """Return the options that the user set. Those are always sent, and their refusal is an error."""
        given = {*options, *self.model_kwargs, *(self.extra_body or ()), *(options.get("extra_body") or ())}
        if not self.is_temperature_default or self.temperature != 0:
            given.add("temperature")
        if self.send_reasoning and "send_reasoning" in self.model_fields_set:
            given.update(REASONING)
        return given - {"max_tokens", _ONLY_STREAMS}  # these only change their form

    def _body(
        self, messages: list[BaseMessage], stop: list[str] | None, options: dict[str, Any], refused: set[str]
    ) -> dict[str, Any]:
        author, unwanted = self._author, refused if self.send_reasoning else {*refused, *REASONING}
        body = {**self._default_params, **options, "messages": [wire_message(m, author, unwanted) for m in messages]}
        body = {**(body.pop("extra_body", None) or {}), **body, **({"stop": stop} if stop else {})}
        body.pop("stream_usage", None)
        if "temperature" in refused:
            body.pop("temperature", None)
        if isinstance(wanted := body.get("response_format"), type) and issubclass(wanted, BaseModel):
            schema = {"name": wanted.__name__, "schema": wanted.model_json_schema()}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        if cap := body.pop("max_tokens", None) or body.get("max_completion_tokens"):
            body.pop("max_completion_tokens", None)
            is_openai = any(
                host in (self.openai_api_base or "api.openai.com") for host in ("api.openai.com", "openai.azure.com")
            )
            body["max_completion_tokens" if is_openai or "max_tokens" in refused else "max_tokens"] = cap
        if body["stream"] and self.stream_usage is not False and "stream_options" not in refused:
            body.setdefault("stream_options", {"include_usage": True})
        return {key: value for key, value in body.items() if not key.startswith(("_", "ls_"))}

    @property
    def _author(self) -> Author:
        return Author(urlsplit(self.openai_api_base or "").hostname or "", self.model_name)

    def _tries(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None,
        options: dict[str, Any],
        repairs: list[str],
        *,
        stream: bool,
    ) -> Iterator[AbstractContextManager[dict[str, Any]]]:
        """Yield a context that gives a body to post. A refusal that can be adapted to leads to the next one."""
        insisted = self._users_choices(options)
        refused, lasting = set(self._refused - insisted), set[str]()

        @contextmanager
        def attempt(body: dict[str, Any]) -> Iterator[dict[str, Any]]:
            try:
                yield body
            except openai.APIStatusError as error:
                if not (named := [name for name in _named_in(error, body) if name not in insisted | refused]):
                    raise
                refused.update(named)
                # Reasoning may be refused for its content, such as a stale signature. Other threads need theirs.
                not_taken = refused_in(str(error), body["messages"])
                lasting.update(name for name in named if name in not_taken or name not in _REFUSABLE_REASONING)
                if _ONLY_STREAMS in named:
                    self._refused |= {_ONLY_STREAMS}
                    repairs.append("The endpoint only streams, so calls are streamed.")
                else:
                    repairs.append(f"The endpoint refuses {', '.join(named)}.")
            else:
                self._refused |= lasting  # only now: the refusal may have had another cause

        while stream or _ONLY_STREAMS not in refused:
            yield attempt(self._body(messages, stop, {**options, "stream": stream}, refused))

    def _generate(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: object = None, **options: Any
    ) -> ChatResult:
        for attempt in self._tries(messages, stop, options, repairs := list[str](), stream=False):
            with attempt as body:
                return _result(self._transport.post(self.root_client, body).content, repairs, self._author)
        return generate_from_stream(self._stream(messages, stop, _repairs=repairs, **options))

    async def _agenerate(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: object = None, **options: Any
    ) -> ChatResult:
        for attempt in self._tries(messages, stop, options, repairs := list[str](), stream=False):
            with attempt as body:
                response = await self._transport.apost(self.root_async_client, body)
                return _result(response.content, repairs, self._author)
        return await agenerate_from_stream(self._astream(messages, stop, _repairs=repairs, **options))

    def _stream(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: object = None, **options: Any
    ) -> Iterator[ChatGenerationChunk]:
        pieces = Pieces(options.get("_repairs", []), self._author)
        for attempt in self._tries(messages, stop, options, pieces.repairs, stream=True):
            with attempt as body, closing(self._transport.post(self.root_client, body)) as response:
                for data in response.iter_bytes():
                    yield from pieces.feed(data)
                break
        yield from pieces.end()

    async def _astream(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: object = None, **options: Any
    ) -> AsyncIterator[ChatGenerationChunk]:
        pieces = Pieces(options.get("_repairs", []), self._author)
        for attempt in self._tries(messages, stop, options, pieces.repairs, stream=True):
            with attempt as body:
                async with aclosing(await self._transport.apost(self.root_async_client, body)) as response:
                    async for data in response.aiter_bytes():
                        for chunk in pieces.feed(data):
                            yield chunk
                break
        for chunk in pieces.end():
            yield chunk


def _named_in(error: openai.APIStatusError, body: dict[str, Any]) -> list[str]:
    """Return the parts of a request that a refusal blames."""
    said = str(error).lower()
    if error.status_code not in (400, 422) or "must be passed back" in said:
        return []
    sent = {*body, *(key for message in body["messages"] for key in message)}
    named = [name for name in _NEGOTIABLE if name in said and name in sent]
    if "max_tokens" in named and "max_completion_tokens" not in said:
        named.remove("max_tokens")  # the value is wrong, not the name
    if not body["stream"] and any(words in said for words in ("only support stream", "non-streaming")):
        named.append(_ONLY_STREAMS)
    return list(dict.fromkeys([*named, *refused_in(str(error), body["messages"])]))


def _result(content: bytes, repairs: list[str], author: Author) -> ChatResult:
    return ChatResult(generations=[ChatGeneration(message=read_response(content, repairs, author))])
