"""`examples/service.py`, on a real server and with a real client."""

import json
import socket
import threading
from contextlib import contextmanager

import httpx
import pytest
import uvicorn

from examples.service import User, create_app
from wayline.errors import ProviderError
from wayline.testing import ScriptedModel, call

USERS = {"ann-token": User("ann"), "bo-token": User("bo")}
ANN, BO = ({"Authorization": f"Bearer {token}"} for token in USERS)
RUNS, APPROVE, REJECT = "/threads/1/runs", {"type": "approve"}, {"type": "reject", "message": "Too much."}
PATIENCE = 30
"""Seconds after which a test that would hang fails."""


def payer(messages):
    """Pay each `name=amount` of the task, one a turn, and then report the receipts."""
    start = max(place for place, message in enumerate(messages) if message.type == "human")
    bills = [bill.split("=") for bill in messages[start].text.split()]
    results = [message.text for message in messages[start:] if message.type == "tool"]
    if len(results) < len(bills):
        to, amount = bills[len(results)]
        return call("pay", to=to, amount=int(amount))
    return {"summary": "Paid.", "receipts": [text for text in results if text.startswith("receipt")]}


class Gate:
    """Keeps whoever passes it waiting until it is opened."""

    def __init__(self):
        self.reached, self.opened = threading.Event(), threading.Event()

    def wait(self):
        self.reached.set()
        assert self.opened.wait(PATIENCE)


class Bank:
    """It ignores idempotency keys, so a repeated call shows as a second payment."""

    def __init__(self):
        self.paid, self.gates = [], {}

    def transfer(self, account, to, amount, key):
        if to == "nobody":
            raise LookupError("no row in core_accounts")
        if to in self.gates:
            self.gates[to].wait()
        self.paid.append((account, to, amount))
        return f"receipt {len(self.paid)}"


@pytest.fixture
def bank():
    return Bank()


@pytest.fixture
def serve(bank, tmp_path):
    """Start the service anew on the test's database, and give Ann's client. Its `left` is set by a disconnect."""

    @contextmanager
    def serve(script=payer):
        app, left = create_app(ScriptedModel(script), USERS.get, bank.transfer, tmp_path / "db"), threading.Event()

        async def watched(scope, receive, send):
            is_complete = False

            async def sending(message):
                nonlocal is_complete
                is_complete = message["type"] == "http.response.body" and not message.get("more_body")
                await send(message)

            await app(scope, receive, sending)
            if scope["type"] == "http" and not is_complete:
                left.set()

        server = uvicorn.Server(uvicorn.Config(watched, log_config=None, ws="none"))
        with socket.create_server(("127.0.0.1", 0)) as listening:  # requests wait here until the server is up
            thread = threading.Thread(target=server.run, args=([listening],), daemon=True)
            url = f"http://127.0.0.1:{listening.getsockname()[1]}"
            thread.start()
            try:
                with httpx.Client(base_url=url, headers=ANN, timeout=PATIENCE, trust_env=False) as client:
                    client.left = left
                    yield client
            finally:
                server.should_exit = True
                thread.join(PATIENCE)

    return serve


def events_of(response):
    assert response.status_code == 200, response.read()
    for line in response.iter_lines():
        if line.startswith("event: "):
            kind = line.removeprefix("event: ")
        elif line.startswith("data: "):
            yield kind, json.loads(line.removeprefix("data: "))


def ending(client, headers=ANN, **body):
    *_, (kind, status) = events_of(client.post(RUNS, json=body, headers=headers))
    assert kind == "status"
    return status


def going_on(client):
    """Return whom the rest of a run pays, and its ending. Each try waits a second for a thread that is still busy."""
    tries = (client.post(RUNS, json={}) for _ in range(PATIENCE))
    events = list(events_of(next(response for response in tries if response.status_code != 409)))
    return [data["args"]["to"] for kind, data in events if kind == "call"], events[-1][1]


def done(*numbers):
    output = {"summary": "Paid.", "receipts": [f"receipt {number}" for number in numbers]}
    return {"status": "done", "approvals": {}, "output": output}


def test_a_run_streams_its_calls_and_ends_with_the_typed_output(serve, bank):
    with serve() as client:
        response = client.post(RUNS, json={"task": "gas=40"})
        assert response.headers["content-type"].startswith("text/event-stream")
        assert list(events_of(response)) == [
            ("call", {"id": "call_0_0", "tool": "pay", "args": {"to": "gas", "amount": 40}}),
            ("observation", {"id": "call_0_0", "status": "done"}),
            ("status", done(1)),
        ]
        assert client.get("/threads/1").json() == ending(client) == done(1)
        assert ending(client, task="water=5") == done(2)
    assert bank.paid == [("ann", "gas", 40), ("ann", "water", 5)]


def test_the_text_of_a_tools_error_is_not_sent(serve):
    with serve() as client:
        response = client.post(RUNS, json={"task": "nobody=1 rent=500"})
        assert ("observation", {"id": "call_0_0", "status": "failed"}) in events_of(response)
        assert "core_accounts" not in response.text + client.get("/threads/1").text


@pytest.mark.parametrize(
    ("decision", "paid"),
    [
        (APPROVE, [("ann", "rent", 500)]),
        (REJECT, []),
        (
            {"type": "edit", "edited_action": {"name": "pay", "args": {"to": "rent", "amount": 450}}},
            [("ann", "rent", 450)],
        ),
    ],
    ids=["approve", "reject", "edit"],
)
def test_an_approval_outlives_a_restart_and_is_decided_once(serve, bank, decision, paid):
    with serve() as client:
        waiting = ending(client, task="rent=500")
    with serve() as client:
        assert client.get("/threads/1").json() == waiting == ending(client)
        [(id, approval)] = waiting["approvals"].items()
        assert (waiting["status"], approval["args"], bank.paid) == ("waiting", {"to": "rent", "amount": 500}, [])
        events = list(events_of(client.post(RUNS, json={"decisions": {id: decision}})))
        assert [kind for kind, _ in events] == ["call", "observation", "status"]
        assert events[-1][1]["status"] == "done"
        stale = client.post(RUNS, json={"decisions": {id: APPROVE}})
    assert (stale.status_code, bank.paid) == (409, paid) and "pending" in stale.json()["detail"]


def test_a_wrong_request_gets_a_4xx_and_leaves_the_approval(serve, bank):
    with serve() as client:
        waiting = ending(client, task="rent=500")
        [id] = waiting["approvals"]
        for body, code in [
            ({"decisions": {id: {"type": "yes"}}}, 422),
            ({"decisions": {id: {"type": "edit"}}}, 422),
            ({"decisions": {id: APPROVE}, "task": "gas=1"}, 422),
            ({"decision": {id: APPROVE}}, 422),
            ({"decisions": {}}, 422),
            ({"task": ""}, 422),
            ({"task": " "}, 422),
            ({"decisions": {id: {"type": "edit", "plan": "answer = 1"}}}, 409),
            ({"decisions": {"0" * 32: APPROVE}}, 409),
            ({"task": "rent=500"}, 409),
        ]:
            assert client.post(RUNS, json=body).status_code == code, body
        assert (client.get("/threads/1").json(), bank.paid) == (waiting, [])


def test_a_user_can_neither_read_nor_resume_anothers_thread(serve, bank):
    with serve() as client:
        waiting = ending(client, task="rent=500")
        approval = {"decisions": dict.fromkeys(waiting["approvals"], APPROVE)}
        for headers, code in [(BO, 404), ({"Authorization": "Bearer guess"}, 401), ({"Authorization": ""}, 401)]:
            for path in ("/threads/1", "/threads/ann%2F1"):
                expected = {code, 404} if "%" in path else {code}
                assert client.get(path, headers=headers).status_code in expected
                for body in ({}, approval):
                    assert client.post(f"{path}/runs", json=body, headers=headers).status_code in expected
        assert ending(client, BO, task="gas=7") == done(1)
        assert client.post(RUNS, json=approval, headers=BO).status_code == 409
        assert client.get("/threads/1").json() == waiting
        assert ending(client, **approval) == done(2)
    assert bank.paid == [("bo", "gas", 7), ("ann", "rent", 500)]


def test_a_busy_thread_gets_409_and_its_run_goes_on(serve, bank):
    gate = bank.gates["gas"] = Gate()
    with serve() as client, client.stream("POST", RUNS, json={"task": "gas=40"}) as first:
        assert gate.reached.wait(PATIENCE)
        assert [client.post(RUNS, json=body).status_code for body in ({}, {"task": "gas=40"})] == [409, 409]
        assert ending(client, BO, task="water=5") == done(1)
        gate.opened.set()
        assert list(events_of(first))[-1] == ("status", done(2))
    assert bank.paid == [("bo", "water", 5), ("ann", "gas", 40)]


def test_after_a_disconnect_no_write_starts_and_a_new_server_goes_on(serve, bank):
    gate = Gate()

    def slow_to_pay_water(messages):
        if messages[-1].type == "tool":
            gate.wait()
        return payer(messages)

    with serve(slow_to_pay_water) as client:
        with client.stream("POST", RUNS, json={"task": "gas=40 water=5"}) as response:
            events = events_of(response)
            assert next(events)[0] == "call" and gate.reached.wait(PATIENCE)
        assert client.left.wait(PATIENCE)
        gate.opened.set()
    assert bank.paid == [("ann", "gas", 40)]
    with serve() as client:
        assert client.get("/threads/1").json()["status"] == "unfinished"
        assert client.post(RUNS, json={"task": "gas=40 water=5"}).status_code == 409
        assert going_on(client) == (["water"], done(1, 2))
    assert bank.paid == [("ann", "gas", 40), ("ann", "water", 5)]


def test_a_payment_that_is_under_way_at_a_disconnect_is_made_once(serve, bank):
    gate = bank.gates["rent"] = Gate()
    with serve() as client:
        approval = {"decisions": dict.fromkeys(ending(client, task="rent=500 water=5")["approvals"], APPROVE)}
        with client.stream("POST", RUNS, json=approval) as response:
            events = events_of(response)
            assert next(events)[0] == "call" and gate.reached.wait(PATIENCE)
        assert client.left.wait(PATIENCE)
        gate.opened.set()
        assert client.post(RUNS, json={"decisions": dict.fromkeys(approval["decisions"], REJECT)}).status_code == 409
        assert going_on(client) == (["water"], done(1, 2))
    assert bank.paid == [("ann", "rent", 500), ("ann", "water", 5)]


def test_a_providers_failure_is_an_event_without_its_text_and_the_run_goes_on(serve, bank, caplog):
    with serve([payer, ProviderError("The key sk-1 has no credit."), payer]) as client:
        response = client.post(RUNS, json={"task": "gas=40"})
        *_, (kind, _), (_, status) = events_of(response)
        assert (kind, status["status"]) == ("error", "unfinished")
        assert "credit" not in response.text and "credit" in caplog.text
        assert ending(client) == done(1)
    assert bank.paid == [("ann", "gas", 40)]
