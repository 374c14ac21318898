"""Threads that sleep, wait for an event or ask, and runs that are delayed."""

import asyncio
import itertools
from contextlib import asynccontextmanager

import pytest

from tests.serve import timed
from tests.serve.clocked import on_site, refused, until
from tests.serve.receiver import SECRET, Receiver
from tests.serve.timed import noted
from wayline import build_agent
from wayline.engine.run.inbox import Inbox
from wayline.serve import local, wakes
from wayline.testing import ScriptedModel

DAY = 86400
APPROVE = {"type": "approve"}


@on_site
async def test_a_sleep_ends_at_its_time_and_not_before(site):
    first = await site.run(f"note:before sleep:{DAY} note:after")
    thread = await site.ann.threads.get("t")
    assert (thread["status"], thread["waiting_for"], thread["waits"][0]["type"]) == ("interrupted", "sleep", "sleep")
    await site.advance(DAY - 600)
    assert (noted, await site.statuses()) == (["before"], ["interrupted"])
    await site.advance(600)
    assert (noted, await site.statuses(), await site.status()) == (
        ["before", "after"],
        ["interrupted", "success"],
        "idle",
    )
    assert {run["first_run_id"] for run in await site.ann.runs.list("t")} == {first["run_id"]}
    assert await site.store.count("wayline_timers") == 0


@on_site
async def test_a_deadline_that_passes_during_downtime_fires_once(site):
    await site.run("sleep:600 note:woke")
    await site.restart(down_for=DAY)
    await site.restart(down_for=DAY)
    assert (noted, await site.statuses()) == (["woke"], ["interrupted", "success"])


@pytest.mark.parametrize("approver", ["ann", "rev"])
@on_site
async def test_a_woken_run_has_the_owner_context_and_config_of_the_one_that_paused(site, approver):
    await site.run("sleep:600 mail:x sleep:600 who", context={"language": "de"}, config={"metadata": {"a": 1}})
    cancelled = await site.begin("note:no", after_seconds=60, context={"language": "fr"})
    await site.ann.runs.cancel("t", cancelled["run_id"])
    await site.restart(down_for=600)
    await site.answer(APPROVE, getattr(site, approver))
    await site.rest()
    await site.advance(600)
    assert (await site.results())[-1] == ["ann", {"language": "de", "account": "ann's"}, {"a": 1}]
    assert await site.store.count("wayline_runs WHERE context IS NOT NULL") == 0


@on_site
async def test_an_event_counts_once_whether_it_comes_before_during_or_after_a_run(site):
    await site.ann.threads.create(thread_id="t")
    await site.send("paid", 1, id="a"), await site.send("paid", "again", id="a")
    await site.begin("wait:paid gate:open wait:paid wait:paid")
    await until(lambda: "at open" in noted)
    await site.send("paid", 2)
    noted.append("open")
    await site.rest()
    await site.send("paid", "again", id="a"), await site.send("other")
    await site.rest()
    assert (await site.status(), await site.statuses()) == ("event", ["interrupted"])
    await site.send("paid", {"n": 3})
    assert await site.results() == [1, "through", 2, {"n": 3}]


@on_site
async def test_an_event_that_comes_as_the_run_pauses_wakes_it(site, monkeypatch):
    finish = site.store.finish

    async def finish_late(*args):
        await site.send("paid", 1, id="a")
        return await finish(*args)

    monkeypatch.setattr(site.store, "finish", finish_late)
    await site.run("wait:paid")
    assert await site.results() == [1]


@on_site
async def test_an_event_wakes_its_thread_though_the_server_died_as_it_was_stored(site, monkeypatch):
    class Dying(Inbox):
        async def send(self, *args):
            await site.rest()
            await super().send(*args)
            raise ConnectionAbortedError

    await site.run("wait:paid")
    monkeypatch.setattr(wakes, "Inbox", Dying)
    with pytest.raises(ConnectionAbortedError):
        await site.send("paid", 1)
    await site.restart(down_for=5)
    assert await site.results() == [1]


@on_site
async def test_a_wait_that_timed_out_leaves_the_next_event_to_the_next_wait(site):
    await site.run("wait:paid:600 wait:paid:600")
    await site.advance(600)
    await site.send("paid", 1)
    assert await site.results() == ["late", 1]
    await site.advance(DAY)
    assert await site.statuses() == ["interrupted", "interrupted", "success"]


@on_site
async def test_an_event_cannot_approve_and_a_bad_one_is_refused(site):
    await site.run("mail:x")
    [question] = (await site.ann.threads.get_state("t"))["interrupts"]
    await site.send(question["id"], APPROVE, id=question["id"])
    for client, thread, body, status, words in [
        (site.ann, "none", {"name": "paid"}, 404, "no thread"),
        (site.bo, "t", {"name": "paid"}, 404, "no thread"),
        (site.rev, "t", {"name": "paid"}, 403, "another owner's"),
        (site.ann, "t", {"name": "paid", "payload": "x" * 10**6}, 413, "--max-body"),
        (site.ann, "t", {"name": " "}, 422, "name must be"),
        (site.ann, "t", {"name": "a\nb"}, 422, "name must be"),
        (site.ann, "t", {"name": "paid", "id": ""}, 422, "id must be"),
        (site.ann, "t", {"payload": 1}, 422, "name"),
    ]:
        async with refused(status, words):
            await client.http.post(f"/threads/{thread}/events", json=body)
    await site.advance(DAY)
    assert (noted, await site.status(), await site.statuses()) == ([], "decision", ["interrupted"])


@on_site
async def test_a_question_is_the_owners_and_an_approval_the_reviewers(site):
    await site.restart(self_review=False)
    await site.run("ask:many", aside="mail:x")
    async with refused(403, "thread's owner"):
        await site.answer(3, site.rev, to="question")
    async with refused(403, "your own"):
        await site.answer(APPROVE, to="tool_approval")
    await site.answer(APPROVE, site.rev, to="tool_approval")
    await site.rest()
    async with refused(422, "not valid"):
        await site.answer("three")
    await site.answer(3)
    assert (await site.results(), noted) == ([3], ["mailed x"])


@on_site
async def test_only_decisions_are_shown_to_reviewers_and_each_kind_is_counted(site):
    tasks = {"sleep": "sleep:600", "event": "wait:paid", "question": "ask:many", "decision": "pay:x"}
    for kind, task in tasks.items():
        await site.run(task, kind)
    assert [await site.status(kind) for kind in tasks] == list(tasks)
    assert len(await site.ann.threads.search(status="interrupted")) == 4
    assert [each["thread_id"] for each in await site.rev.threads.search()] == ["decision"]
    inbox = await site.ann.http.post("/threads/search", json={"waiting_for": ["decision", "question"]})
    assert [each["thread_id"] for each in inbox] == ["decision", "question"]
    async with refused(404):
        await site.rev.threads.get("question")
    metrics = (await site.ann.http.client.get("/metrics")).text
    assert all(f'wayline_threads_waiting{{waiting_for="{kind}"}} 1.0' in metrics for kind in tasks)


@pytest.mark.parametrize("task", ["sleep:600", "wait:paid"])
@on_site
async def test_a_sleep_or_an_event_takes_no_answer(site, task):
    await site.run(task)
    async with refused(409, "takes no answer"):
        await site.answer("now")
    async with refused(409, "takes no answer"):
        await site.ann.runs.create("t", "errand", command={"resume": "now"})
    assert await site.statuses() == ["interrupted"]


@on_site
async def test_an_approval_and_a_question_expire_by_themselves(site):
    await site.run("pay:x ask:many:600")
    await site.advance(3600)
    await site.advance(600)
    assert (await site.results(), noted) == (["late", "late"], [])


@pytest.mark.parametrize("is_in_time", [True, False])
@on_site
async def test_an_answer_counts_by_when_it_was_accepted(site, monkeypatch, is_in_time):
    async def stands_still(target):
        pass

    await site.run("pay:x")
    site.service.draining.set()
    monkeypatch.setattr(site.store, "wake", stands_still)
    if is_in_time:
        await site.answer(APPROVE)
    else:
        site.clock.advance(3600)
        async with refused(409, "" if site.service.settings.temporal else "ran out"):
            await site.answer(APPROVE)
    await site.restart(down_for=DAY)
    assert (await site.results(), noted) == ((["paid x"], ["paid x"]) if is_in_time else (["late"], []))


@on_site
async def test_a_late_answer_to_a_cancelled_task_is_refused(site):
    first = await site.run("sleep:60", aside="pay:x")
    await site.ann.runs.cancel("t", first["run_id"], wait=True)
    await site.advance(DAY)
    async with refused(409, "ran out"):
        await site.answer(APPROVE, to="tool_approval")


@on_site
async def test_an_answer_with_a_deadline_is_not_queued_behind_a_run_that_may_pass_it(site):
    await site.run("sleep:60 gate:open", aside="pay:x")
    await site.advance(60, rests=False)
    await until(lambda: "at open" in noted)
    async with refused(409, "cannot be queued"):
        await site.answer(APPROVE, to="tool_approval", multitask_strategy="enqueue")
    noted.append("open")


@on_site
async def test_a_new_message_ends_a_waiting_task_only_if_it_says_so(site):
    await site.run("sleep:600 note:first")
    async with refused(409, "would end it"):
        await site.begin("note:refused")
    async with refused(409, "would end it"):
        start = {"method": "run.start", "params": {"assistant_id": "errand", "input": {"task": "note:refused"}}}
        await site.ann.http.post("/threads/t/commands", json=start)
    async with refused(409, "would end it"):
        oldest = (await site.ann.threads.get_history("t"))[-1]["checkpoint"]["checkpoint_id"]
        await site.ann.runs.create("t", "errand", checkpoint_id=oldest)
    await site.run("note:second sleep:600 note:lost", multitask_strategy="enqueue")
    assert (noted, await site.statuses()) == ([], ["interrupted", "pending"])
    await site.advance(600)
    await site.run("note:third", multitask_strategy="interrupt")
    await site.advance(DAY)
    assert noted == ["first", "second", "third"]


@on_site
async def test_runs_that_are_queued_behind_one_that_then_sleeps_keep_waiting_in_order(site):
    await site.begin("gate:open sleep:600 note:1")
    for task in ("note:2", "note:3"):
        await site.begin(task, multitask_strategy="enqueue")
    await until(lambda: "at open" in noted)
    noted.append("open")
    await site.rest()
    assert (await site.status(), noted[2:]) == ("sleep", [])
    await site.advance(600)
    assert noted[2:] == ["1", "2", "3"]


@on_site
async def test_a_waiting_task_is_cancelled_by_any_of_its_runs_and_can_go_on_later(site):
    earlier = await site.run("note:earlier")
    first = await site.run("sleep:60 sleep:600 note:woke")
    await site.advance(60)
    async with refused(409, "ended already"):
        await site.ann.runs.cancel("t", earlier["run_id"])
    await site.ann.runs.cancel("t", first["run_id"], wait=True)
    await site.advance(DAY)
    assert (await site.status(), noted) == ("idle", ["earlier"])
    await site.ann.runs.wait("t", "errand")
    assert noted == ["earlier", "woke"]


@on_site
async def test_a_cancel_stops_a_woken_run_for_good_and_lets_the_next_task_start(site):
    first = await site.run("sleep:60 gate:never note:lost")
    await site.run("note:next", multitask_strategy="enqueue")
    await site.advance(60, rests=False)
    await until(lambda: "at never" in noted)
    await site.ann.runs.cancel("t", first["run_id"], wait=True)
    await site.advance(DAY)
    assert noted == ["at never", "next"]


@on_site
async def test_a_woken_run_that_fails_is_not_woken_again(site):
    await site.run("sleep:60 fail")
    await site.advance(60)
    await site.advance(DAY)
    assert (await site.status(), await site.statuses()) == ("error", ["interrupted", "error"])


@pytest.mark.parametrize(
    "deployed", [{"other": timed.errand}, {"errand": timed.build("renamed")}], ids=["gone", "changed"]
)
@on_site
async def test_a_wake_outlasts_a_deploy_that_strands_the_thread(site, deployed):
    await site.run("sleep:60 note:woke")
    await site.restart(deployed, down_for=60)
    assert (await site.status(), noted) == ("sleep", []) and "error" in await site.statuses()
    await site.restart(down_for=3600)
    assert (await site.status(), noted) == ("idle", ["woke"])


@on_site
async def test_the_sweep_spares_what_waits_or_is_planned_and_a_delete_does_not(site):
    await site.run("note:old", "old"), await site.run("sleep:600", "sleeps"), await site.run("wait:paid", "waits")
    await site.run("note:delayed", "delayed", after_seconds=600)
    threadless = await site.run("sleep:600", None)
    await site.ann.threads.create(thread_id="cron")
    await site.ann.crons.create_for_thread("cron", "errand", schedule="0 0 1 1 *", input={"task": "note:tick"})
    await site.store.sweep(0)
    kept = {row["id"] for row in await site.store.query("SELECT id FROM wayline_threads")}
    assert kept == {"sleeps", "waits", "delayed", "cron", threadless["thread_id"]}
    for id in kept:
        await site.ann.threads.delete(id)
    assert [await site.store.count(f"wayline_{table}") for table in ("timers", "crons", "runs")] == [0, 0, 0]


@on_site
async def test_a_delayed_run_leaves_its_thread_free_until_its_time(site):
    later = await site.run("note:later", after_seconds=1200)
    sooner = await site.run("note:sooner", after_seconds=600)
    dropped = await site.run("note:dropped", after_seconds=600)
    assert later["status"] == "pending" and len(await site.ann.runs.list("t", status="pending")) == 3
    joined = asyncio.create_task(site.ann.runs.join("t", sooner["run_id"]))
    await site.ann.runs.cancel("t", dropped["run_id"])
    async with refused(409, "nothing to go on with"):
        await site.ann.runs.create("t", "errand")
    await site.run("note:now")
    await site.advance(600)
    assert (await joined)["results"] == ["sooner"]
    await site.restart(down_for=DAY)
    assert noted == ["now", "sooner", "later"]


@pytest.mark.parametrize("task", ["mail:x", "ask:many"])
@on_site
async def test_a_delayed_run_does_not_take_the_place_of_a_question(site, task):
    await site.run("note:delayed", after_seconds=60)
    await site.run(task)
    await site.advance(DAY)
    assert noted == []
    await site.answer(APPROVE if task == "mail:x" else 3)
    assert await site.results() == ["delayed"]


@on_site
async def test_a_delayed_run_that_interrupts_replaces_those_before_it(site):
    await site.run("note:reminder", after_seconds=DAY)
    for task in ("note:a", "note:b"):
        await site.run(task, after_seconds=600, multitask_strategy="interrupt")
    await site.run("note:now", multitask_strategy="interrupt")
    await site.advance(DAY)
    assert noted == ["now", "b", "reminder"]


@on_site
async def test_a_bad_delay_is_refused(site):
    await site.restart(max_runs=1)
    await site.run("mail:x")
    for seconds in (-1, 10**12, "soon", True):
        async with refused(422, "after_seconds"):
            await site.begin("note:x", after_seconds=seconds)
    async with refused(422, "with input"):
        await site.answer(APPROVE, after_seconds=60)
    await site.begin("note:x", after_seconds=60)
    async with refused(429):
        await site.begin("note:y", after_seconds=60)


@on_site
async def test_a_webhook_hears_when_a_task_needs_a_person_or_is_over_and_not_when_it_sleeps(site):
    with Receiver() as receiver:
        await site.restart(allowed_webhooks=[receiver.url], webhook_secret=SECRET)
        await site.run("sleep:60 mail:x sleep:60", webhook=receiver.url, metadata={"order": 7})
        assert await site.store.count("wayline_webhooks") == 0
        await site.advance(60)
        await until(lambda: receiver.got)
        async with refused(403, "webhook"):
            await site.answer(APPROVE, site.rev, webhook=receiver.url)
        await site.answer(APPROVE, site.rev)
        await site.rest()
        await site.advance(60)
        await until(lambda: len(receiver.got) == 2)
        await site.run("note:another")
        cancelled = await site.run("sleep:60", webhook=receiver.url)
        await site.ann.runs.cancel("t", cancelled["run_id"])
        await until(lambda: len(receiver.got) == 3)
        assert await site.store.count("wayline_webhooks") == 3
    asked, done, ended = (each.verified() for each in receiver.got)
    assert asked["values"]["__interrupt__"][0]["value"]["name"] == "mail"
    assert (done["status"], done["metadata"]) == ("success", {"order": 7})
    assert (ended["run_id"], ended["status"], ended["values"]) == (cancelled["run_id"], "interrupted", {})


@on_site
async def test_a_failure_of_any_one_transaction_loses_no_wake_and_doubles_none(site, monkeypatch):
    """Each round, one more transaction of the wake succeeds before one is rolled back at its commit."""
    transaction, left = site.store.database.transaction, [-1]

    @asynccontextmanager
    async def failing(**options):
        async with transaction(**options) as query:
            yield query
            if asyncio.current_task() is not test:
                left[0] -= 1
                if left[0] == -1:
                    raise OSError("The disk is gone.")

    test = asyncio.current_task()
    monkeypatch.setattr(local, "_RETRY_SECONDS", 0)
    monkeypatch.setattr(site.store.database, "transaction", failing)
    monkeypatch.setattr(site.store.database, "is_outage", lambda error: isinstance(error, OSError))
    for round in itertools.count():
        await site.run(f"sleep:60 note:woke{round}", f"t{round}")
        left[0] = round
        await site.advance(60)
        assert noted.count(f"woke{round}") == 1
        has_failed, left[0] = left[0] < 0, -1
        assert await site.statuses(f"t{round}") == ["interrupted", "success"]
        if not has_failed:
            break
    assert round > 5


@on_site
async def test_a_chat_completion_is_planned_without_waits(site):
    prompts = []

    def plan(messages):
        prompts.append(str(messages))
        return "answer = 1"

    await site.restart({"agent": build_agent(ScriptedModel(plan), [timed.note], strategy="hybrid")})
    await site.ann.http.post(
        "/v1/chat/completions", json={"model": "agent", "messages": [{"role": "user", "content": "Go."}]}
    )
    assert prompts and "wait_for" not in str(prompts)
    await site.ann.runs.wait(None, "agent", input={"task": "Go."})
    assert "wait_for" in str(prompts)


@on_site
async def test_a_chat_completion_whose_graph_waits_anyway_says_so_and_goes_on(site):
    asked = {"model": "errand", "messages": [{"role": "user", "content": "sleep:60 note:woke"}]}
    reply = await site.ann.http.client.post("/v1/chat/completions", json=asked)
    assert reply.status_code == 409 and "go on by itself" in reply.json()["error"]["message"]
    await site.advance(60)
    assert noted == ["woke"]


FULFIL = """
def fulfil(order):
    sleep(order * 600)
    note(f"{order} {wait_for(f'paid {order}')}")

parallel(mail("x"), fulfil(1), fulfil(2), fulfil(3))
answer = "Done."
"""


@on_site
async def test_a_programs_branches_wake_past_an_approval_of_which_the_webhook_hears_once(site):
    with Receiver() as receiver:
        tools = [timed.note, timed.mail]
        agent = build_agent(ScriptedModel([FULFIL, "Done."]), tools, strategy="hybrid", approve=["mail"])
        await site.restart({"errand": agent}, allowed_webhooks=[receiver.url])
        await site.ann.runs.wait("t", "errand", input={"task": "Go."}, if_not_exists="create", webhook=receiver.url)
        await asyncio.gather(*(site.send(f"paid {order}", order * 10, id="a") for order in (3, 2, 2, 3)))
        await site.advance(1200)
        assert (noted, await site.status()) == (["2 20"], "decision")
        await site.advance(600)
        await site.send("paid 1", 10)
        await site.rest()
        assert (noted, await site.store.count("wayline_webhooks")) == (["2 20", "3 30", "1 10"], 1)
        await site.answer(APPROVE)
        await until(lambda: len(receiver.got) == 2)
    assert receiver.got[1].body["values"]["answer"] == "Done."
