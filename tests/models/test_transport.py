"""A request goes as plain HTTP or through the SDK, and the settings hold either way."""

import asyncio
import time

import httpx
import httpx2
import openai
import pytest

from tests.mock_server import HANG_UP, Handler, Status
from wayline import chat_model


@pytest.fixture(params=["whole", "whole async", "streamed", "streamed async"])
def ask(request):
    async def joined(chunks):
        return "".join([chunk.text async for chunk in chunks])

    with asyncio.Runner() as loop:
        yield {
            "whole": lambda model, text, **options: model.invoke(text, **options).text,
            "whole async": lambda model, text, **options: loop.run(model.ainvoke(text, **options)).text,
            "streamed": lambda model, text, **options: "".join(c.text for c in model.stream(text, **options)),
            "streamed async": lambda model, text, **options: loop.run(joined(model.astream(text, **options))),
        }[request.param]


@pytest.fixture
def headers(monkeypatch):
    seen, do_post = [], Handler.do_POST

    def noting(handler):
        seen.append({"path": handler.path, **{name.lower(): value for name, value in handler.headers.items()}})
        do_post(handler)

    monkeypatch.setattr(Handler, "do_POST", noting)
    return seen


def test_a_later_call_has_the_same_headers_and_its_own_body(server, ask, headers):
    model = server.model("a", "b", default_headers={"x-team": "7"})
    assert [ask(model, "one"), ask(model, "twenty-two")] == ["a", "b"]
    assert [request["messages"][0]["content"] for request in server.requests] == ["one", "twenty-two"]
    assert headers[1] == {**headers[0], "content-length": str(int(headers[0]["content-length"]) + 7)}
    assert headers[1]["x-team"] == "7" and headers[1]["authorization"] == "Bearer sk-test-secret"


def test_one_calls_headers_reach_no_other(server, ask, headers):
    model = server.model(lambda body: "a")
    for extra in ({"x-user": "ann"}, {"x-user": "bo"}, None, {"x-user": "ann"}):
        ask(model, "hi", extra_headers=extra)
    assert [sent.get("x-user") for sent in headers] == ["ann", "bo", None, "ann"]


def test_a_changed_key_is_sent(server, ask, headers):
    model = server.model(lambda body: "a")
    ask(model, "hi")
    model.root_client.api_key = model.root_async_client.api_key = "sk-new"
    ask(model, "hi")
    assert headers[1]["authorization"] == "Bearer sk-new"


@pytest.mark.parametrize(
    ("reply", "error"),
    [
        (Status(429), openai.RateLimitError),
        (Status(401), openai.AuthenticationError),
        (HANG_UP, openai.APIConnectionError),
    ],
)
@pytest.mark.parametrize("settings", [{}, {"default_query": {"v": "1"}}], ids=["plain", "sdk"])
def test_a_call_fails_with_the_sdks_error(server, ask, reply, error, settings):
    model = server.model("a", reply, "b", **settings)
    ask(model, "hi")
    with pytest.raises(error):
        ask(model, "hi")
    assert ask(model, "hi") == "b"


def test_a_later_call_times_out(server, ask):
    def slow_after_one(body):
        time.sleep(5 * (len(server.requests) - 1))
        return "a"

    model = server.model(slow_after_one, timeout=1)
    ask(model, "hi")
    with pytest.raises(openai.APITimeoutError):
        ask(model, "hi")


@pytest.mark.parametrize("library", [httpx, httpx2])
def test_the_users_own_client_is_used(server, ask, headers, library):
    own = {"headers": {"x-own": "1"}}
    model = server.model("a", http_client=library.Client(**own), http_async_client=library.AsyncClient(**own))
    assert ask(model, "hi") == "a" and headers[0]["x-own"] == "1"


def test_a_function_gives_the_key_for_each_call(server, ask, headers):
    server.model("a", "b")
    keys = iter(["sk-one", "sk-two"])
    model = chat_model("mock", base_url=server.url, api_key=lambda: next(keys))
    ask(model, "hi"), ask(model, "hi")
    assert [sent["authorization"] for sent in headers] == ["Bearer sk-one", "Bearer sk-two"]


def test_a_header_replaces_the_key_and_the_organization_is_sent(server, ask, headers):
    ask(server.model("a", default_headers={"AUTHORIZATION": "Basic eA=="}, organization="org-7"), "hi")
    assert (headers[0]["authorization"], headers[0]["openai-organization"]) == ("Basic eA==", "org-7")


def test_a_query_is_sent(server, ask, headers):
    ask(server.model("a", default_query={"v": "1"}), "hi", extra_query={"w": "2"})
    assert headers[0]["path"].endswith("/chat/completions?v=1&w=2")


@pytest.mark.parametrize("variable", ["http_proxy", "OPENAI_PROXY", None])
def test_a_proxy_is_used(server, ask, headers, monkeypatch, variable):
    """The mock is its own proxy, and a proxy is asked for the whole URL."""
    proxy = server.url.removesuffix("/v1")
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    if variable:
        monkeypatch.setenv(variable, proxy)
    assert ask(server.model("a", **({} if variable else {"openai_proxy": proxy})), "hi") == "a"
    assert headers[0]["path"] == f"{server.url}/chat/completions"
