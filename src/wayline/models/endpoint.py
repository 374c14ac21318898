"""The chat model for an OpenAI-compatible server: what is sent, by which way, and how refusals change that."""

import functools
import os
import socket
import ssl
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import AbstractContextManager, aclosing, closing, contextmanager
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies

import httpx2
import openai
from langchain_core.language_models import LanguageModelInput
from langchain_core.language_models.chat_models import agenerate_from_stream, generate_from_stream
from langchain_core.messages import BaseMessage
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable
from langchain_openai import ChatOpenAI
from langchain_openai.chat_models import base as errors
from pydantic import BaseModel, PrivateAttr

from wayline.engine.model.exchange import Reply
from wayline.engine.model.profile import ModelProfile
from wayline.models.grammar import choose_dialect
from wayline.models.wire import REASONING, Author, Pieces, json_bytes, read_response, refused_in, wire_message

_SDK_SETTINGS = (
    *("http_client", "http_async_client", "http_socket_options", "openai_proxy", "default_query"),
    *("client", "async_client", "root_client", "root_async_client", "request_timeout", "openai_api_key"),
)
_SDK_OPTIONS = {"extra_headers": "headers", "extra_query": "params", "timeout": "timeout"}
"""A call's options that are no part of its body, each with the SDK's name for it."""
_KEEP_ALIVE = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)] + [
    (socket.IPPROTO_TCP, getattr(socket, name), 60)
    for name in ("TCP_KEEPIDLE", "TCP_KEEPALIVE")
    if hasattr(socket, name)
]
"""Without probes, a router may drop a connection that is silent while the model thinks."""
_POOL: dict[str, Any] = {"socket_options": _KEEP_ALIVE, "limits": openai.DEFAULT_CONNECTION_LIMITS}
_BY_STATUS: dict[int, type[openai.APIStatusError]] = {
    400: errors.OpenAIInvalidRequestError,
    401: errors.OpenAIAuthenticationError,
    403: errors.OpenAIPermissionDeniedError,
    404: errors.OpenAIModelNotFoundError,
    409: openai.ConflictError,
    422: openai.UnprocessableEntityError,
    429: errors.OpenAIRateLimitError,
}


class Transport:
    """Sends one model's requests. A streamed response is returned unread, and the caller closes it.

    The SDK's request building is a tenth of a ReAct turn's CPU. So it is used only for the settings that need it, such
    as a proxy or the user's own HTTP client. Either way, a failure raises the class that `ChatOpenAI` would.
    """

    def __init__(self, settings: Mapping[str, Any]) -> None:
        """Choose the way by the settings that the model was made with, and by the environment's proxies."""
        has_proxy = bool(os.environ.get("OPENAI_PROXY") or getproxies().keys() - {"no"})
        is_plain = isinstance(settings.get("api_key"), str) and isinstance(settings.get("timeout"), float | int | None)
        self._needs_sdk = has_proxy or not is_plain or any(settings.get(name) is not None for name in _SDK_SETTINGS)
        self._last: tuple[object, dict[str, Any]] = None, {}
        """The SDK's settings at the last call, and the head that was made from them."""

    def post(self, sdk: openai.OpenAI, body: dict[str, Any]) -> httpx2.Response:
        with _as_model_errors():
            if self._needs_sdk or body.keys() & _SDK_OPTIONS:
                return sdk.post("/chat/completions", cast_to=httpx2.Response, **_sdk_arguments(body))  # type: ignore[no-any-return]
            client = _shared_client(_tls())
            response = client.send(self._request(sdk, body, client.cookies), stream=body["stream"])
            if not response.is_success:
                response.read()
            return response.raise_for_status()

    async def apost(self, sdk: openai.AsyncOpenAI, body: dict[str, Any]) -> httpx2.Response:
        with _as_model_errors():
            if self._needs_sdk or body.keys() & _SDK_OPTIONS:
                return await sdk.post("/chat/completions", cast_to=httpx2.Response, **_sdk_arguments(body))  # type: ignore[no-any-return]
            client = self._async_client
            response = await client.send(self._request(sdk, body, client.cookies), stream=body["stream"])
            if not response.is_success:
                await response.aread()
            return response.raise_for_status()

    def _request(self, sdk: Any, body: dict[str, Any], cookies: httpx2.Cookies) -> httpx2.Request:
        settings, last = (sdk, sdk.api_key, sdk.base_url, sdk.timeout), self._last
        if last[0] != settings:
            last = self._last = settings, _head(sdk)
        return httpx2.Request("POST", **last[1], cookies=cookies, content=json_bytes(body))

    @functools.cached_property
    def _async_client(self) -> httpx2.AsyncClient:
        """Not shared among models, since its connections belong to an event loop."""
        return httpx2.AsyncClient(transport=httpx2.AsyncHTTPTransport(_tls(), **_POOL), follow_redirects=True)


@functools.cache
def _shared_client(tls: ssl.SSLContext) -> httpx2.Client:
    return httpx2.Client(transport=httpx2.HTTPTransport(tls, **_POOL), follow_redirects=True)


def _tls() -> ssl.SSLContext:
    return _tls_trusting(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))


@functools.cache
def _tls_trusting(*roots: str | None) -> ssl.SSLContext:
    """Load the trusted roots that the environment names, once, since that takes 30 ms."""
    return httpx2.create_ssl_context()


def _sdk_arguments(body: dict[str, Any]) -> dict[str, Any]:
    options = {name: body[key] for key, name in _SDK_OPTIONS.items() if body.get(key) is not None}
    content = json_bytes({key: value for key, value in body.items() if key not in _SDK_OPTIONS})
    return {"content": content, "options": {**options, "security": {"bearer_auth": True}}, "stream": body["stream"]}


def _head(sdk: openai.OpenAI | openai.AsyncOpenAI) -> dict[str, Any]:
    """Return a request's URL, headers and timeout from the SDK's settings, less the headers that describe the SDK."""
    given = {name.lower(): value for name, value in (*sdk.auth_headers.items(), *sdk.default_headers.items())}
    headers = {name: value for name, value in given.items() if isinstance(value, str) and "x-stainless" not in name}
    return {
        "url": sdk.base_url.copy_with(path=f"{sdk.base_url.path.rstrip('/')}/chat/completions"),
        "headers": httpx2.Headers({"accept-encoding": "gzip", **headers}),
        "extensions": {"timeout": httpx2.Timeout(sdk.timeout).as_dict()},
    }


@contextmanager
def _as_model_errors() -> Iterator[None]:
    try:
        yield
    except (httpx2.HTTPStatusError, openai.APIStatusError) as error:
        raise _status_error(error.response) from None
    except (httpx2.TimeoutException, openai.APITimeoutError) as error:
        raise errors.OpenAITimeoutError(error.request) from error
    except (httpx2.RequestError, openai.APIConnectionError) as error:
        raise errors.OpenAIConnectionError(request=error.request) from error


def _status_error(response: httpx2.Response) -> openai.APIStatusError:
    try:
        body = response.json()
    except ValueError:
        body = response.text.strip()
    body = body.get("error", body) if isinstance(body, dict) else body
    status, said = response.status_code, body.get("message") if isinstance(body, dict) else None
    kind = _BY_STATUS.get(status, errors.OpenAIAPIError if status >= 500 else openai.APIStatusError)
    return kind(f"Error code: {status} - {said}" if said else f"Error code: {status}", response=response, body=body)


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

    def with_structured_output(self, schema: Any = None, **options: Any) -> Runnable[LanguageModelInput, Any]:
        """Read a pydantic type from the reply's text. `ChatOpenAI` leaves that to the SDK, which is not used here."""
        is_model = isinstance(schema, type) and issubclass(schema, BaseModel)
        if is_model and options.get("method", "json_schema") == "json_schema":
            options = {**options, "method": "json_mode", "strict": None, "response_format": schema}
        return super().with_structured_output(schema, **options)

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
                return read_response(self._transport.post(self.root_client, body).content, repairs, self._author)
        return generate_from_stream(self._stream(messages, stop, _repairs=repairs, **options))

    async def _agenerate(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: object = None, **options: Any
    ) -> ChatResult:
        for attempt in self._tries(messages, stop, options, repairs := list[str](), stream=False):
            with attempt as body:
                response = await self._transport.apost(self.root_async_client, body)
                return read_response(response.content, repairs, self._author)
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
