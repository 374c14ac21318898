"""POST to an endpoint, without having the OpenAI SDK build the same URL and headers again for every call.

That building is an eighth of a ReAct turn's CPU. So once a call through the SDK has worked, its request is the
pattern for later ones. They go straight to the SDK's HTTP client, and fail with the SDK's errors.
"""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import anyio
import httpx2
import openai


@dataclass(frozen=True)
class Post:
    content: bytes
    options: dict[str, Any]
    """The SDK's, such as headers and a timeout."""
    stream: bool
    may_repeat: bool
    """False if the headers may differ from call to call, as with a function for the key."""

    def for_sdk(self) -> dict[str, Any]:
        unread = {"X-Stainless-Raw-Response": "stream"} if self.stream else {}  # hands a response over before its body
        options = {**self.options, "headers": {**self.options["headers"], **unread}}
        return {"path": "/chat/completions", "cast_to": httpx2.Response, "content": self.content, "options": options}


class Poster:
    """One model's."""

    def __init__(self) -> None:
        self._last: tuple[object, httpx2.Request] | None = None
        """The settings of the last call through the SDK, and its request without the body."""

    def send(self, sdk: Any, post: Post) -> httpx2.Response:
        settings = _settings(sdk, post)
        if (request := self._like_last(settings, post)) is None:
            return self._noted(settings, post, sdk.post(**post.for_sdk()))
        with _as_sdk_errors(request):
            response: httpx2.Response = sdk._client.send(request, stream=post.stream)
            if not response.is_success:
                response.read()
                raise sdk._make_status_error_from_response(response)
        return response

    async def asend(self, sdk: Any, post: Post) -> httpx2.Response:
        settings = _settings(sdk, post)
        if (request := self._like_last(settings, post)) is None:
            return self._noted(settings, post, await sdk.post(**post.for_sdk()))
        with _as_sdk_errors(request):
            response: httpx2.Response = await sdk._client.send(request, stream=post.stream)
            if not response.is_success:
                await response.aread()
                raise sdk._make_status_error_from_response(response)
        return response

    def _noted(self, settings: object, post: Post, response: httpx2.Response) -> httpx2.Response:
        if post.may_repeat and not response.history:
            sent = response.request
            headers = [(name, value) for name, value in sent.headers.raw if name.lower() != b"content-length"]
            self._last = settings, _request(sent, headers, b"")
        return response

    def _like_last(self, settings: object, post: Post) -> httpx2.Request | None:
        last = self._last
        if last is None or last[0] != settings or not post.may_repeat:
            return None
        return _request(last[1], [*last[1].headers.raw, (b"Content-Length", b"%d" % len(post.content))], post.content)


def _settings(sdk: Any, post: Post) -> object:
    """What may change between calls, of all that the SDK makes a request's URL and headers from."""
    cookies = [(cookie.name, cookie.value) for cookie in sdk._client.cookies.jar]
    return sdk, sdk.api_key, sdk.base_url, sdk.timeout, cookies, post.options, post.stream


def _request(like: httpx2.Request, headers: list[tuple[bytes, bytes]], content: bytes) -> httpx2.Request:
    body = httpx2.ByteStream(content)  # with `content=`, the headers would be worked out again
    return httpx2.Request("POST", like.url, headers=headers, stream=body, extensions=like.extensions)


@contextmanager
def _as_sdk_errors(request: httpx2.Request) -> Iterator[None]:
    try:
        yield
    except httpx2.TimeoutException as error:
        raise openai.APITimeoutError(request=request) from error
    except (httpx2.RequestError, ssl.SSLError, anyio.EndOfStream) as error:
        raise openai.APIConnectionError(request=request) from error
