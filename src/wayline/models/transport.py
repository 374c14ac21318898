"""POST a chat completion, as plain HTTP or through the public interface of OpenAI's SDK.

The SDK's request building is a tenth of a ReAct turn's CPU. So it is used only for the settings that need it, such as a
proxy or the user's own HTTP client. Either way, a failure raises the class that `ChatOpenAI` would.
"""

import functools
import os
import socket
import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.request import getproxies

import httpx2
import openai
from langchain_openai.chat_models import base as errors

from wayline.models.wire import json_bytes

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
    """Sends one model's requests. A streamed response is returned unread, and the caller closes it."""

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
