"""A client's retry joins the run that its first request started, and a new request does not."""

import asyncio
import json
import socket
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import httpx
import httpx2
import openai
import pytest
from langgraph_sdk import get_sync_client
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from benchmarks.processes import Server, until
from tests.serve.conftest import ANN, BO, BOTH, noted, serving
from wayline import WaylineError, build_agent, chat_model
from wayline.engine.model.provider_errors import Refused

NAMES = ("agent", "careful", "thrifty", "planner", "plain")
GRAPHS = [f"{Path(__file__).with_name('shop.py')}:{name}" for name in NAMES]
KEYS = f"ann:{ANN},bo:{BO}"


@pytest.fixture(scope="module", params=BOTH)
def shop(request, tmp_path_factory):
    with serving(request.param, tmp_path_factory.mktemp("shop"), GRAPHS, ["--mcp"], WAYLINE_API_KEYS=KEYS) as server:
        yield server


class Order:
    def __init__(self, server):
        self.server, self.id = server, f"order-{uuid.uuid4().hex[:8]}"
        self.answer = f"Sent {self.id}."

    def writes(self):
        return [line.split()[0] for line in noted(self.server) if line.endswith(self.id)]

    def wait_for_charges(self, count=1):
        until(lambda: self.writes().count("charged") >= count)

    def release(self):
        (self.server.folder / self.id).touch()

    def body(self, graph="agent", **more):
        return {"assistant_id": graph, "input": {"task": self.id}, **more}

    def chat(self, graph="agent"):
        return {"model": graph, "messages": [{"role": "user", "content": self.id}]}


ONCE, TWICE = ["charged", "shipped"], ["charged", "charged", "shipped", "shipped"]


@pytest.fixture
def order(shop):
    yield (order := Order(shop))
    order.release()


@pytest.fixture
def http(shop):
    with httpx.Client(base_url=shop.url, headers={"x-api-key": ANN}, timeout=90) as client:
        yield client


@pytest.fixture
def sdk(shop):
    with get_sync_client(url=shop.url, api_key=ANN) as client:
        yield client


@pytest.fixture
def chat(shop):
    with openai.OpenAI(base_url=f"{shop.url}/v1", api_key=ANN) as client:
        yield client.chat.completions


@contextmanager
def unanswered(server, path, body):
    """Send a request, and hang up at the end of the block without reading a reply."""
    data = json.dumps(body).encode()
    head = f"POST {path} HTTP/1.1\r\nHost: x\r\nX-Api-Key: {ANN}\r\nContent-Type: application/json\r\n"
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        connection.sendall(f"{head}Content-Length: {len(data)}\r\n\r\n".encode() + data)
        yield


def joins(server):
    return server.log.read_text().count("retry joined its run")


def while_released(order, send):
    """Send a retry, and let the charge return once the retry has joined."""
    before = joins(order.server)
    with ThreadPoolExecutor() as pool:
        sent = pool.submit(send)
        try:
            until(lambda: joins(order.server) > before or sent.done(), 30)
        finally:
            order.release()
        return sent.result()


def wait_until_stopped(http, order):
    """Let the charge return once the run's worker has heard of the stop, and wait for the run's end."""

    def stopping():
        lines = [line for log in order.server.folder.glob("*.log") for line in log.read_text().splitlines()]
        ids = {json.loads(line)["thread_id"] for line in lines if "run is stopping" in line}
        return [id for id in ids if order.id in http.get(f"/threads/{id}").json()["task"]]

    [thread] = until(stopping)
    order.release()
    until(lambda: http.get(f"/threads/{thread}").json()["status"] != "busy")


def text_of(reply):
    if isinstance(reply, openai.Stream):
        return "".join(chunk.choices[0].delta.content or "" for chunk in reply)
    return reply.choices[0].message.content


@pytest.mark.parametrize("graph", ["agent", "planner", "plain"])
def test_openais_client_joins_its_run_after_a_timeout(chat, order, graph):
    assert text_of(while_released(order, lambda: chat.create(**order.chat(graph), timeout=4))) == order.answer
    assert order.writes() == ONCE


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("graph", ["agent", "planner", "plain"])
def test_a_chat_client_that_leaves_stops_its_run_and_its_retry_goes_on(shop, http, chat, order, graph, stream):
    with unanswered(shop, "/v1/chat/completions", {**order.chat(graph), "stream": stream}):
        order.wait_for_charges()
    wait_until_stopped(http, order)
    assert order.writes() == ["charged"]
    assert text_of(chat.create(**order.chat(graph), stream=stream)) == order.answer and order.writes() == ONCE
    assert text_of(chat.create(**order.chat(graph), stream=stream)) == order.answer and order.writes() == ONCE * 2


def test_a_request_that_says_it_is_a_retry_gets_the_reply_that_was_lost(http, order):
    def send(count):
        return http.post("/v1/chat/completions", json=order.chat(), headers={"x-stainless-retry-count": count}).json()

    order.release()
    first = send("0")
    assert send("1") == send("2") == first and order.writes() == ONCE
    second = send("0")
    assert send("1") == second != first and order.writes() == ONCE * 2


def test_a_retry_is_not_stopped_when_a_proxy_drops_the_first_connection_late(shop, http, order):
    with ThreadPoolExecutor() as pool:
        with unanswered(shop, "/v1/chat/completions", order.chat()):
            order.wait_for_charges()
            before, headers = joins(shop), {"x-stainless-retry-count": "1"}
            retry = pool.submit(http.post, "/v1/chat/completions", json=order.chat(), headers=headers)
            until(lambda: joins(shop) > before)
        http.get("/ok")
        order.release()
        assert retry.result().status_code == 200 and order.writes() == ONCE


def test_equal_requests_that_wait_side_by_side_each_run(chat, order):
    with ThreadPoolExecutor() as pool:
        first = pool.submit(chat.create, **order.chat())
        order.wait_for_charges()
        second = pool.submit(chat.create, **order.chat())
        order.wait_for_charges(2)
        order.release()
        assert first.result().id != second.result().id and sorted(order.writes()) == TWICE


def test_nobody_joins_anothers_run(shop, http, order):
    with unanswered(shop, "/runs/wait", order.body()):
        order.wait_for_charges()
    order.release()
    for headers in ({}, {"x-stainless-retry-count": "9", "idempotency-key": order.id}):
        assert http.post("/runs/wait", json=order.body(), headers={**headers, "x-api-key": BO}).status_code == 200
    http.post("/runs/wait", json=order.body(), headers={"idempotency-key": order.id})
    until(lambda: order.writes().count("shipped") == 4)


@pytest.mark.parametrize("how", ["wait", "stream"])
@pytest.mark.parametrize("is_threaded", [False, True])
def test_a_langgraph_request_that_got_no_answer_is_joined_once(shop, http, order, how, is_threaded):
    path = f"/threads/{order.id}/runs/{how}" if is_threaded else f"/runs/{how}"
    body = order.body(if_not_exists="create")
    with unanswered(shop, path, body):
        order.wait_for_charges()
    assert order.answer in while_released(order, lambda: http.post(path, json=body)).text and order.writes() == ONCE
    assert order.answer in http.post(path, json=body).text and order.writes() == ONCE * 2


def test_the_langgraph_sdk_joins_after_its_timeout_and_after_the_run_has_ended(shop, sdk, order):
    thread = sdk.threads.create()["thread_id"]
    with get_sync_client(url=shop.url, api_key=ANN, timeout=2) as hasty, pytest.raises(httpx.TimeoutException):
        hasty.runs.wait(thread, "agent", input={"task": order.id})
    order.release()
    until(lambda: sdk.threads.get(thread)["status"] == "idle")
    assert sdk.runs.wait(thread, "agent", input={"task": order.id})["answer"] == order.answer
    assert order.writes() == ONCE and len(sdk.runs.list(thread)) == 1


def test_a_decision_that_is_sent_again_joins_its_run(shop, http, order):
    path = f"/threads/{order.id}/runs/wait"
    [question] = http.post(path, json=order.body("careful", if_not_exists="create")).json()["__interrupt__"]
    body = {"assistant_id": "careful", "command": {"resume": {question["id"]: {"type": "approve"}}}}
    with unanswered(shop, path, body):
        order.wait_for_charges()
    assert while_released(order, lambda: http.post(path, json=body)).json()["answer"] == order.answer
    assert http.post(path, json=body).status_code == 409 and order.writes() == ONCE


@pytest.mark.parametrize("way", ["join", "join_stream", "last state", "new task"])
def test_a_client_that_had_its_answer_another_way_starts_a_new_run(sdk, order, way):
    def stream():
        return sdk.runs.stream(order.id, "agent", input={"task": order.id}, if_not_exists="create")

    parts = stream()
    run = next(parts).data["run_id"]
    if way == "last state":
        order.release()
        next(part for part in parts if part.data.get("stop_reason"))
    parts.close()
    order.release()
    until(lambda: sdk.threads.get(order.id)["status"] == "idle")
    if way == "new task":
        (other := Order(order.server)).release()
        sdk.runs.wait(order.id, "agent", input={"task": other.id})
    elif way != "last state":
        list(getattr(sdk.runs, way)(order.id, run))
    metadata, *_ = stream()
    assert metadata.data["run_id"] != run and order.writes() == ONCE * 2


@pytest.mark.parametrize("graph", ["agent", "plain"])
def test_a_write_that_a_disconnect_cut_short_is_not_made_again(shop, sdk, http, order, graph):
    path, body = f"/threads/{order.id}/runs/wait", order.body(graph, if_not_exists="create", on_disconnect="cancel")
    with unanswered(shop, path, body):
        order.wait_for_charges()
    until(lambda: sdk.runs.list(order.id)[0]["status"] == "interrupted")
    order.release()
    again = http.post(path, json=body)
    assert order.writes().count("charged") == 1
    if graph == "agent":
        assert again.json()["ledger"][0]["status"] == "unknown"
    else:
        assert again.status_code == 409 and "was cancelled" in again.text


def test_an_idempotency_key_names_one_run(sdk, http, order):
    def create(key, task=order.id):
        return sdk.runs.create(None, "agent", input={"task": task}, headers={"Idempotency-Key": key})

    with ThreadPoolExecutor() as pool:
        [(thread, run)] = {(each["thread_id"], each["run_id"]) for each in pool.map(create, [order.id] * 4)}
    order.release()
    sdk.runs.join(thread, run)
    assert create(order.id)["run_id"] == run and order.writes() == ONCE
    assert create(f"another {order.id}")["run_id"] != run
    with pytest.raises(httpx.HTTPStatusError, match="another request"):
        create(order.id, "Something else.")


@asynccontextmanager
async def mcp_client(server, mode):
    async with (
        httpx2.AsyncClient(headers={"x-api-key": ANN}, timeout=90) as http,
        Client(streamable_http_client(f"{server.url}/mcp", http_client=http), mode=mode) as client,
    ):
        yield client


@pytest.mark.parametrize("at_once", [False, True])
@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_an_mcp_call_that_is_cancelled_stops_and_goes_on_when_it_is_sent_again(shop, http, order, mode, at_once):
    async def scenario():
        async with mcp_client(shop, mode) as client:
            first, before = asyncio.create_task(client.call_tool("agent", {"task": order.id})), joins(shop)
            await asyncio.to_thread(order.wait_for_charges)
            first.cancel()
            await asyncio.wait([first])
            if not at_once:
                await asyncio.to_thread(wait_until_stopped, http, order)
                assert order.writes() == ["charged"]
            again = asyncio.create_task(client.call_tool("agent", {"task": order.id}))
            await asyncio.to_thread(until, lambda: joins(shop) > before, 30)
            order.release()
            assert (await again).structured_content["answer"] == order.answer and order.writes() == ONCE
            await client.call_tool("agent", {"task": order.id})
            assert order.writes() == ONCE * 2

    asyncio.run(scenario())


def test_waylines_own_client_does_not_send_an_answered_request_again(shop, http, order):
    model = chat_model("careful", base_url=f"{shop.url}/v1", api_key=ANN)
    with pytest.raises(WaylineError, match="waits for a person"):
        build_agent(model, [], strategy="direct").invoke(order.id)
    waiting = http.post("/threads/search", json={"status": "interrupted", "limit": 100}).json()
    assert sum(order.id in thread["task"] for thread in waiting) == 1


@pytest.mark.parametrize("streams", [False, True])
def test_waylines_own_client_does_not_ask_in_another_way_after_a_run_stopped_short(shop, order, streams):
    order.release()
    model = chat_model("thrifty", base_url=f"{shop.url}/v1", api_key=ANN, streaming=streams)
    with pytest.raises(WaylineError, match="stopped short") as stopped:
        build_agent(model, [], strategy="direct").invoke(order.id)
    assert order.writes() == ["charged"] and not isinstance(stopped.value, Refused)


def test_a_retry_joins_its_run_after_the_server_was_killed(tmp_path):
    with Server(tmp_path, GRAPHS[0], WAYLINE_API_KEYS=KEYS) as server:
        order = Order(server)
        with unanswered(server, "/runs/wait", order.body()):
            order.wait_for_charges()
            server.kill()
        order.release()
        again = httpx.post(f"{server.start().url}/runs/wait", json=order.body(), headers={"x-api-key": ANN}, timeout=90)
    assert again.json()["ledger"][0]["status"] == "unknown" and order.writes().count("charged") == 1


def test_a_run_that_was_cancelled_in_the_queue_cannot_be_resumed(sdk, http, order):
    def create(**options):
        return sdk.runs.create(order.id, "agent", if_not_exists="create", **options)["run_id"]

    first = create(input={"task": order.id})
    sdk.runs.cancel(order.id, create(input={"task": "Never."}, multitask_strategy="enqueue"))
    order.release()
    sdk.runs.join(order.id, first)
    refused = http.post(f"/threads/{order.id}/runs/wait", json={"assistant_id": "agent"})
    checkpoint = sdk.threads.get_state(order.id)["checkpoint"]["checkpoint_id"]
    assert refused.status_code == 409 and "Send its input again" in refused.text and checkpoint in refused.text
    assert sdk.runs.wait(order.id, "agent", checkpoint_id=checkpoint)["answer"] == order.answer
