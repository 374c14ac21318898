"""Webhooks from real processes, asked for through the official client."""

import httpx
import pytest
from langgraph_sdk import get_sync_client

from benchmarks.processes import Server, until
from tests.serve.conftest import BOTH, GRAPHS, serving
from tests.serve.receiver import SECRET, Receiver


@pytest.fixture(scope="module")
def receiver():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture(scope="module", params=BOTH)
def sdk(request, tmp_path_factory, receiver):
    folder, flags = tmp_path_factory.mktemp("hooked"), ["--allow-webhook", receiver.url]
    with (
        serving(request.param, folder, GRAPHS[:1], flags, WAYLINE_WEBHOOK_SECRET=SECRET) as server,
        get_sync_client(url=server.url, api_key=None) as client,
    ):
        yield client
    assert not any("token=" in log.read_text() for log in folder.glob("*.log"))


def start(sdk, thread, task, webhook, **options):
    run = sdk.runs.create(thread, "agent", input={"task": task}, webhook=webhook, if_not_exists="create", **options)
    return run["run_id"]


def heard(receiver, thread, count=1):
    """The verified bodies of the thread's messages, once there are this many."""

    def bodies():
        return [got.verified() for got in receiver.got if got.body["thread_id"] == thread]

    until(lambda: len(bodies()) >= count)
    return bodies()


def test_a_runs_result_arrives_signed_after_a_failed_try(sdk, receiver):
    receiver.replies.append((503, {}))
    run = start(sdk, "done", "note:a", f"{receiver.url}?token=abc", metadata={"order": 7})
    first, second = heard(receiver, "done", 2)
    assert first.pop("webhook_sent_at") < second.pop("webhook_sent_at") and first == second
    assert (first["run_id"], first["status"], first["metadata"]) == (run, "success", {"order": 7})
    assert first["values"] == sdk.runs.join("done", run) and first["values"]["answer"] == "Done: a"
    assert first["created_at"] <= first["run_started_at"] <= first["run_ended_at"]
    until(lambda: sdk.runs.get("done", run)["webhook"] == {"status": "delivered", "tries": 2, "error": None})


def test_an_approval_is_decided_from_its_message_and_the_tasks_end_follows(sdk, receiver):
    start(sdk, "asks", "mail:ann", receiver.url)
    [paused] = heard(receiver, "asks")
    [question] = paused["values"]["__interrupt__"]
    sdk.runs.create("asks", "agent", command={"resume": {question["id"]: {"type": "approve"}}})
    _, ended = heard(receiver, "asks", 2)
    assert (paused["status"], ended["status"], ended["values"]["answer"]) == (
        "interrupted",
        "success",
        "Done: mailed ann",
    )


def test_a_failure_is_told_without_its_exceptions_text(sdk, receiver):
    start(sdk, "fails", "crash", receiver.url)
    [failed] = heard(receiver, "fails")
    assert (failed["status"], failed["error"]["error"]) == ("error", "RuntimeError") and "hunter2" not in str(failed)


def test_a_cancel_is_told_whether_or_not_the_run_had_started(sdk, receiver):
    running = start(sdk, "cancelled", "gate:never", receiver.url)
    queued = start(sdk, "cancelled", "note:b", receiver.url, multitask_strategy="enqueue")
    delayed = start(sdk, "cancelled", "note:c", receiver.url, after_seconds=3600)
    for run in (delayed, queued, running):
        sdk.runs.cancel("cancelled", run, wait=True)
    bodies = heard(receiver, "cancelled", 3)
    assert {body["status"] for body in bodies} == {"interrupted"}
    has_started = {body["run_id"]: body["run_started_at"] is not None for body in bodies}
    assert has_started == {running: True, queued: False, delayed: False}


def test_runs_with_no_thread_are_told_of(sdk, receiver):
    sdk.runs.wait(None, "agent", input={"task": "note:waited"}, webhook=f"{receiver.url}/loose")
    list(sdk.runs.stream(None, "agent", input={"task": "note:streamed"}, webhook=f"{receiver.url}/loose"))

    def answers():
        return sorted(got.verified()["values"]["answer"] for got in receiver.got if got.path == "/hooks/loose")

    until(lambda: answers() == ["Done: streamed", "Done: waited"])


@pytest.mark.parametrize("url", ["/ok", "", "{}-admin", "{}/../admin"])
def test_a_url_that_is_not_allowed_starts_no_run_and_no_cron(sdk, receiver, url):
    thread, url = sdk.threads.create()["thread_id"], url.format(receiver.url)
    for ask in (
        lambda: start(sdk, thread, "note:a", url),
        lambda: sdk.crons.create_for_thread(thread, "agent", schedule="@daily", input={"task": "x"}, webhook=url),
    ):
        with pytest.raises(httpx.HTTPStatusError, match="The webhook") as refusal:
            ask()
        assert refusal.value.response.status_code == 422
    assert sdk.runs.list(thread) == [] and sdk.crons.search(thread_id=thread) == []


@pytest.mark.slow
def test_a_message_that_a_killed_server_had_not_delivered_is_sent_by_the_next(tmp_path):
    with (
        Receiver() as receiver,
        Server(tmp_path, GRAPHS[0], "--allow-webhook", receiver.url, WAYLINE_WEBHOOK_SECRET=SECRET) as server,
        get_sync_client(url=server.url, api_key=None) as sdk,
    ):
        receiver.replies.append((503, {"Retry-After": "3"}))
        run = start(sdk, "killed", "note:a", receiver.url)
        until(lambda: (sdk.runs.get("killed", run)["webhook"] or {}).get("error"))
        server.kill(), server.start()
        assert [body["status"] for body in heard(receiver, "killed", 2)] == ["success"] * 2
        assert receiver.got[0].id == receiver.got[1].id
