"""Which URLs a webhook may have, and the outbox on each database, against receivers on loopback."""

import asyncio
import base64
import json
import logging
import time
import uuid
from contextlib import AsyncExitStack, asynccontextmanager

import pytest
from fastapi import HTTPException
from prometheus_client import CollectorRegistry
from standardwebhooks import WebhookVerificationError

from benchmarks.cluster import Database
from benchmarks.processes import free_port
from tests.serve.receiver import SECRET, Receiver
from wayline.serve import webhooks
from wayline.serve.database import open_sqlite
from wayline.serve.migrations import migrate
from wayline.serve.parts import Packer, store_parts
from wayline.serve.requests import NewRun
from wayline.serve.store import Store
from wayline.serve.webhooks import Outbox, check_settings, check_url, delivery, enqueue
from wayline.state.errors import AuthorError

ALLOWED = ["https://example.com/hooks", "http://example.org:8080/", "https://example.net/in/"]
OTHER_SECRET = "whsec_" + base64.b64encode(b"another key for the tests").decode()


@pytest.mark.parametrize(
    "url",
    [
        "https://example.com/hooks",
        "https://example.com/hooks/",
        "https://example.com/hooks?token=a/../b",
        "https://EXAMPLE.com:443/hooks/a.b/..c",
        "http://example.org:8080",
        "http://example.org:8080/any/thing",
        "https://example.net/in/a",
    ],
)
def test_a_url_under_a_prefix_passes(url):
    assert check_url(url, ALLOWED) is None


@pytest.mark.parametrize(
    ("url", "said"),
    [
        ("/hooks", "absolute"),
        ("hooks", "absolute"),
        ("", "absolute"),
        ("//example.com/hooks", "absolute"),
        ("https:/hooks", "absolute"),
        ("ftp://example.com/hooks", "absolute"),
        (" https://example.com/hooks", "absolute"),
        ("https://example.com/hooks\r\nHost: example.org", "absolute"),
        ("https://example.com:99999/hooks", "absolute"),
        ("https://example.com:x/hooks", "absolute"),
        ("https://xn--/hooks", "absolute"),
        ("https://example.com/hooks/\ud800", "absolute"),
        ("https://example.com/hooks/" + "a" * 3000, "at most"),
        ("https://example.com@other.example/hooks", "user name"),
        ("https://ann:hunter2@example.com/hooks", "user name"),
        ("https://example.com\\@other.example/hooks", "user name"),
        ("https://example.com/hooks/../admin", r"\.\."),
        ("https://example.com/hooks/./a", r"\.\."),
        ("https://example.com/hooks/%2e%2E/admin", r"\.\."),
        ("https://example.com/hooks/%252e%252e/admin", r"\.\."),
        ("https://example.com/hooks/..%2fadmin", r"\.\."),
        ("https://example.com/hooks/..\\admin", r"\.\."),
        ("https://example.com/hooks/..;/admin", r"\.\."),
        ("https://example.com.other.example/hooks", "prefixes"),
        ("https://sub.example.com/hooks", "prefixes"),
        ("https://exаmple.com/hooks", "prefixes"),  # a Cyrillic letter
        ("https://other.example/https://example.com/hooks", "prefixes"),
        ("https://other.example#example.com/hooks", "prefixes"),
        ("https://example.com:8443/hooks", "prefixes"),
        ("http://example.org:80/", "prefixes"),
        ("http://example.com/hooks", "prefixes"),
        ("https://example.com/hooks-admin?token=hunter2", "prefixes"),
        ("https://example.com/hooks%2fa", "prefixes"),
        ("https://example.com/?/hooks", "prefixes"),
        ("https://example.net/in", "prefixes"),
    ],
    ids=lambda value: ascii(value)[:60],
)
def test_any_other_url_is_refused_with_its_cause_and_is_not_quoted(url, said):
    with pytest.raises(HTTPException, match=f"422.*{said}") as refusal:
        check_url(url, ALLOWED)
    assert "hunter2" not in refusal.value.detail


def test_nothing_is_allowed_by_default():
    with pytest.raises(HTTPException, match=r"422.*--allow-webhook"):
        check_url("https://example.com/hooks", ())


@pytest.mark.parametrize("prefix", ["", "/", "example.com", "https://", "https://*.example.com", "https://a.example?b"])
def test_a_prefix_that_could_not_mean_what_it_seems_to_is_refused(prefix):
    with pytest.raises(AuthorError, match="prefix number 2 must"):
        check_settings([ALLOWED[0], prefix], None)


@pytest.mark.parametrize("secret", ["hunter2!", "whsec_hunter22", "whsec_", f"{SECRET},", "é" * 40])
def test_a_weak_or_unreadable_secret_is_refused_and_is_not_quoted(secret):
    with pytest.raises(AuthorError, match="openssl rand") as error:
        check_settings(ALLOWED, secret)
    assert "hunter2" not in str(error.value)


@pytest.fixture(scope="module")
def postgres():
    with Database() as database:
        yield database.url


class Bench:
    """A database with one thread, whose runs a test ends by hand."""

    def __init__(self, url):
        self._url = url

    def run(self, scenario):
        async def main():
            if self._url.startswith("postgresql"):
                from wayline.serve.postgres import open_postgres as open_database
            else:
                open_database = open_sqlite
            async with open_database(self._url, None) as self.database:
                await migrate(self.database)
                self.store = Store(self.database)
                await self.store.query("DELETE FROM wayline_webhooks")
                self.thread = await self.store.add_thread("ann", str(uuid.uuid4()), {})
                await asyncio.wait_for(scenario(), 60)

        asyncio.run(main())

    def outbox(self, *allowed, secret=SECRET, is_shared=False, registry=None):
        return Outbox(self.database, allowed, secret, is_shared=is_shared, registry=registry)

    async def end_run(self, url, output=None, status="success", then=int):
        asked = NewRun(assistant_id="agent", input={"task": "Go."}, metadata={"order": 7}, context={"pin": "hunter2"})
        packed, id = Packer().pack(output or {"answer": "Done."}), str(uuid.uuid4())
        run = {"id": id, "thread": self.thread["key"], "graph": "agent", "status": status, "output": packed.text}
        run |= {"request": json.dumps(asked.model_dump() | {"webhook": url}), "created": 0.0, "updated": 120.0}
        async with self.database.transaction() as query:
            await store_parts(query, run["thread"], [packed])
            await enqueue(query, run, started=60.0)
            then()
        return id

    async def rows(self):
        return await self.store.query("SELECT * FROM wayline_webhooks")

    async def settled(self, run):
        while (found := await delivery(self.store.query, run))["status"] == "pending":
            await asyncio.sleep(0.01)
        return found


async def until(condition):
    while not condition():
        await asyncio.sleep(0.01)


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.outside)])
def bench(request, tmp_path, monkeypatch):
    monkeypatch.setattr(webhooks, "RETRY_SECONDS", (0.01, 0.02, 0.03))
    monkeypatch.setattr(webhooks, "SHARED_POLL_SECONDS", 0.02)
    monkeypatch.setattr(webhooks, "DRAIN_SECONDS", 0.05)
    return Bench(str(tmp_path / "server.db") if request.param == "sqlite" else request.getfixturevalue("postgres"))


@pytest.fixture
def receiver():
    with Receiver() as receiver:
        yield receiver


def test_a_message_has_langgraphs_payload_and_a_standard_signature(bench, receiver):
    output = {"answer": "Schnee ☃", "rows": [f"row {number}" * 40 for number in range(50)]}

    async def scenario():
        outbox = bench.outbox(receiver.url, secret=f"{SECRET}, {OTHER_SECRET.rstrip('=')}")
        async with outbox.running():
            run = await bench.end_run(f"{receiver.url}/a?token=b", output)
            outbox.notify()
            assert await bench.settled(run) == {"status": "delivered", "tries": 1, "error": None}
        [got] = receiver.got
        body = got.verified()
        assert body == got.verified(OTHER_SECRET) and got.path == "/hooks/a?token=b"
        assert body.pop("run_ended_at") <= body.pop("webhook_sent_at")
        assert body == {
            "run_id": run,
            "thread_id": bench.thread["id"],
            "assistant_id": "agent",
            "status": "success",
            "metadata": {"order": 7},
            "multitask_strategy": "reject",
            "kwargs": {"input": {"task": "Go."}, "command": None},
            "created_at": "1970-01-01T00:00:00+00:00",
            "run_started_at": "1970-01-01T00:01:00+00:00",
            "updated_at": "1970-01-01T00:02:00+00:00",
            "values": output,
        }
        got.raw = got.raw.replace(b"success", b"error")
        with pytest.raises(WebhookVerificationError):
            got.verified()

    bench.run(scenario)


def test_a_failed_run_sends_its_error_and_no_secret_means_no_signature(bench, receiver, caplog):
    error = {"error": "RuntimeError", "message": "The run failed."}

    async def scenario():
        run = await bench.end_run(receiver.url, {"__error__": error}, "error")
        async with bench.outbox(receiver.url, secret=None).running():
            await bench.settled(run)

    bench.run(scenario)
    [got] = receiver.got
    assert (got.body["status"], got.body["error"], got.body["values"]) == ("error", error, {})
    assert "webhook-signature" not in got.headers and "not signed" in caplog.text


def test_only_a_run_that_asks_and_whose_end_commits_has_a_message(bench, receiver):
    async def scenario():
        assert await delivery(bench.store.query, await bench.end_run(None)) is None
        with pytest.raises(ZeroDivisionError):
            await bench.end_run(receiver.url, then=lambda: 1 / 0)
        assert await bench.rows() == []

    bench.run(scenario)


def test_a_message_outlasts_its_thread_and_then_keeps_nothing_of_it(bench, receiver):
    async def scenario():
        run = await bench.end_run(f"{receiver.url}?token=hunter2", {"answer": "private " * 500})
        assert await bench.store.delete(bench.thread["key"])
        async with bench.outbox(receiver.url).running():
            await bench.settled(run)
        assert receiver.got[0].body["values"] == {"answer": "private " * 500}
        assert "private" not in (left := str(await bench.rows())) and "hunter2" not in left

    bench.run(scenario)


def test_a_retry_has_the_same_id_and_a_redirect_is_not_followed(bench, receiver):
    receiver.replies += [(500, {"Set-Cookie": "a=b"}), (307, {"Location": f"{receiver.url}/moved"}), (401, {})]

    async def scenario():
        run = await bench.end_run(receiver.url)
        async with bench.outbox(receiver.url).running():
            assert await bench.settled(run) == {"status": "delivered", "tries": 4, "error": None}

    bench.run(scenario)
    assert [got.path for got in receiver.got] == ["/hooks"] * 4
    assert len({(got.id, got.verified()["run_ended_at"]) for got in receiver.got}) == 1
    assert not any("cookie" in name.lower() for got in receiver.got for name in got.headers)


@pytest.mark.parametrize(("asked", "pause"), [("", 100), ("5", 100), ("soon", 100), ("500", 500), ("9" * 400, 900)])
def test_a_retry_waits_for_its_backoff_or_as_the_receiver_asks(bench, receiver, monkeypatch, asked, pause):
    monkeypatch.setattr(webhooks, "RETRY_SECONDS", (0.01, 100, 900))
    receiver.replies += [(500, {}), (429, {"Retry-After": asked})]

    async def scenario():
        began, run = time.time(), await bench.end_run(receiver.url)
        async with bench.outbox(receiver.url).running():
            while await delivery(bench.store.query, run) != {"status": "pending", "tries": 2, "error": "HTTP 429"}:
                await asyncio.sleep(0.01)
        assert began + pause <= (await bench.rows())[0]["due"] <= time.time() + 1.1 * pause

    bench.run(scenario)


def test_giving_up_shows_in_the_log_the_metrics_and_the_run_and_no_log_has_a_secret(bench, receiver, caplog):
    caplog.set_level(logging.INFO)
    for name in ("wayline", "httpx", "httpcore"):
        caplog.set_level(logging.DEBUG, name)
    receiver.replies.append((410, {}))
    closed, registry = f"http://127.0.0.1:{free_port()}", CollectorRegistry()

    async def scenario():
        gone, down = [await bench.end_run(f"{url}/hunter2?token=hunter2") for url in (receiver.url, closed)]
        async with bench.outbox(receiver.url, closed, registry=registry).running():
            assert await bench.settled(gone) == {"status": "failed", "tries": 1, "error": "HTTP 410"}
            assert await bench.settled(down) == {"status": "failed", "tries": 4, "error": "ConnectError"}
        errors = {record.run_id: record.message for record in caplog.records if record.levelname == "ERROR"}
        assert errors == {gone: "webhook failed", down: "webhook failed"}

    bench.run(scenario)
    counts = [registry.get_sample_value("wayline_webhooks_total", {"outcome": o}) for o in ("failed", "postponed")]
    assert counts == [2, 3]
    logged = str([vars(record) for record in caplog.records if not record.name.startswith("aiosqlite")])
    assert closed in logged and "hunter2" not in logged and SECRET not in logged


def test_a_prefix_that_was_withdrawn_is_not_called(bench, receiver):
    async def scenario():
        run = await bench.end_run(f"{receiver.url}/old")
        async with bench.outbox(f"{receiver.url}/new").running():
            assert await bench.settled(run) == {"status": "failed", "tries": 4, "error": "The URL is no longer allowed"}

    bench.run(scenario)
    assert receiver.got == []


def test_a_receiver_that_hangs_is_tried_again(bench, receiver, monkeypatch):
    monkeypatch.setattr(webhooks, "TRY_SECONDS", 0.05)
    receiver.answers.clear()

    async def scenario():
        run = await bench.end_run(receiver.url)
        async with bench.outbox(receiver.url).running():
            assert await bench.settled(run) == {"status": "failed", "tries": 4, "error": "TimeoutError"}

    bench.run(scenario)


def test_a_try_that_a_shutdown_cut_short_is_made_again_when_its_lease_ends(bench, receiver):
    receiver.answers.clear()

    async def scenario():
        run = await bench.end_run(receiver.url)
        async with bench.outbox(receiver.url).running():
            await until(lambda: receiver.got)
        receiver.answers.set()
        await bench.store.query("UPDATE wayline_webhooks SET due = due - ?", webhooks.LEASE_SECONDS)
        async with bench.outbox(receiver.url).running():
            assert await bench.settled(run) == {"status": "delivered", "tries": 2, "error": None}

    bench.run(scenario)
    assert receiver.got[0].id == receiver.got[1].id


def test_a_failure_that_comes_after_its_lease_does_not_undo_a_delivery(bench, receiver, monkeypatch):
    monkeypatch.setattr(webhooks, "DRAIN_SECONDS", 30)
    receiver.answers.clear()
    receiver.replies.append((500, {}))

    async def scenario():
        run = await bench.end_run(receiver.url)
        async with bench.outbox(receiver.url).running():
            await until(lambda: receiver.got)
            await bench.store.query("UPDATE wayline_webhooks SET status = 'delivered', tries = 2")  # by another process
            receiver.answers.set()
        assert await delivery(bench.store.query, run) == {"status": "delivered", "tries": 2, "error": None}

    bench.run(scenario)


def test_senders_that_share_the_outbox_send_each_message_once(bench, receiver):
    async def scenario():
        async with AsyncExitStack() as stack:
            for allowed in ([receiver.url], [receiver.url], [receiver.url], []):
                await stack.enter_async_context(bench.outbox(*allowed, is_shared=True).running())
            runs = await asyncio.gather(*(bench.end_run(receiver.url) for _ in range(60)))
            assert {(await bench.settled(run))["tries"] for run in runs} == {1}
        assert sorted(got.body["run_id"] for got in receiver.got) == sorted(runs)

    bench.run(scenario)


def test_a_slow_receiver_holds_up_no_other(bench, receiver):
    async def scenario():
        held = [await bench.end_run(slow.url) for _ in range(3 * webhooks.SENDS_PER_RECEIVER)]
        last = await bench.end_run(receiver.url)
        async with bench.outbox(slow.url, receiver.url).running():
            await bench.settled(last)
            await until(lambda: len(slow.got) >= webhooks.SENDS_PER_RECEIVER)
            assert sum(row["tries"] for row in await bench.rows()) == webhooks.SENDS_PER_RECEIVER + 1
            slow.answers.set()
            assert {(await bench.settled(run))["tries"] for run in held} == {1}

    with Receiver() as slow:
        slow.answers.clear()
        bench.run(scenario)


def test_an_idle_outbox_asks_the_database_nothing_and_outlasts_an_outage(bench, receiver):
    async def scenario():
        real, opened = bench.database.transaction, []

        @asynccontextmanager
        async def failing_once():
            opened.append(True)
            if len(opened) == 1:
                raise OSError("The disk is full.")
            async with real() as query:
                yield query

        bench.database.transaction = failing_once
        outbox = bench.outbox(receiver.url)
        async with bench.outbox(is_shared=True).running(), outbox.running():
            await until(lambda: opened)
            outbox.notify()
            await asyncio.sleep(10 * webhooks.SHARED_POLL_SECONDS)
            assert len(opened) == 2
            run = await bench.end_run(receiver.url)
            outbox.notify()
            assert (await bench.settled(run))["status"] == "delivered"

    bench.run(scenario)


def test_old_outcomes_are_removed_and_a_pending_message_never_is(bench, receiver):
    async def scenario():
        old, *pending = [await bench.end_run(receiver.url) for _ in range(3)]
        await bench.store.query("UPDATE wayline_webhooks SET due = due - ?", 2 * webhooks.KEPT_SECONDS)
        await bench.store.query("UPDATE wayline_webhooks SET status = 'failed' WHERE run = ?", old)
        async with bench.outbox(receiver.url).running():
            assert [(await bench.settled(run))["status"] for run in pending] == ["delivered"] * 2
        assert {row["run"] for row in await bench.rows()} == set(pending)

    bench.run(scenario)
