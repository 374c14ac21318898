"""`wayline threads`, on threads that sleep, wait for events and ask."""

import json
import uuid

import httpx
import pytest

from benchmarks.processes import Server
from tests import forked
from tests.cli.test_waits import printed, running
from tests.conftest import ROOT


@pytest.fixture(scope="module")
def errands(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("errands"), f"{ROOT}/tests/serve/timed.py:errand") as server:
        yield server


class Errand:
    def __init__(self, server, task, aside=""):
        self.url, self.id = server.url, uuid.uuid4().hex
        body = {"assistant_id": "errand", "input": {"task": task, "aside": aside}, "if_not_exists": "create"}
        httpx.post(f"{self.url}/threads/{self.id}/runs/wait", json=body, timeout=60).raise_for_status()

    def cli(self, command, *words, typed=""):
        return forked.wayline("threads", command, self.id, "--url", self.url, *words, typed=typed)


def test_the_printed_commands_answer_send_and_follow(errands):
    errand = Errand(errands, "ask:Many? wait:paid sleep:1")
    paused = errand.cli("decide")
    *answer, _ = printed(paused.stderr, "To answer")
    assert paused.returncode == 4 and "Answer with a whole number" in forked.wayline(*answer, "few").stderr
    assert "is a question, and no approval" in errand.cli("approve", answer[3]).stderr
    answered = forked.wayline(*answer, "3")
    assert answered.returncode == 4 and "Waiting for the event 'paid'." in answered.stdout
    assert "no pending question. Waiting for the event" in errand.cli("decide").stderr
    listed = [forked.wayline("threads", "--url", errand.url, "--waiting-for", kind) for kind in ("event", "decision")]
    assert "event     Waiting for the event 'paid'." in listed[0].stdout and errand.id not in listed[1].stdout
    sent = forked.wayline(*printed(answered.stderr, "To send the event"), '{"sum": 4}')
    done = forked.wayline(*printed(sent.stdout, "To follow it"))
    assert (done.returncode, json.loads(done.stdout)["results"]) == (0, [3, {"sum": 4}, None])


def test_only_the_approval_is_asked_beside_a_sleep(errands):
    paused = Errand(errands, "pay:5", aside="sleep:9000").cli("decide", typed="a\n")
    assert paused.returncode == 4 and "[1/1] Approval" in paused.stderr and "Expires at" in paused.stderr
    assert "Sleeping until" in paused.stdout and "Approval" not in paused.stdout


def test_a_follower_sees_a_question_end_without_it_and_a_task_cancelled(errands, tmp_path):
    errand = Errand(errands, "wait:go ask:Many?:2 sleep:9000")
    with running(tmp_path, "threads", "wait", errand.id, "--url", errand.url) as (process, sees):
        sees("Waiting here")
        errand.cli("send", "go")
        sees("Sleeping until")
        runs = f"{errand.url}/threads/{errand.id}/runs"
        httpx.post(f"{runs}/{httpx.get(runs).json()[0]['run_id']}/cancel").raise_for_status()
        assert process.wait(60) == 3
        sees("cancelled")


def test_an_event_for_an_unknown_thread_is_refused(errands):
    failed = forked.wayline("threads", "send", "nope", "paid", "--url", errands.url)
    assert failed.returncode == 1 and "404: There is no thread nope" in failed.stderr
