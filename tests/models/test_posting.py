"""Calls after a model's first do not go through the SDK's request building, and must not differ for it."""

import asyncio
import time

import openai
import pytest

from tests.mock_server import HANG_UP, Handler, Status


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
        seen.append({name.lower(): value for name, value in handler.headers.items()})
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
def test_a_later_call_fails_with_the_sdks_error(server, ask, reply, error):
    model = server.model("a", reply, "b")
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
