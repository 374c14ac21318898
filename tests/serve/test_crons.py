"""Crons, through the official client."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from tests.serve.clocked import on_site, refused, until
from tests.serve.receiver import SECRET, Receiver
from tests.serve.timed import noted
from wayline.serve.schedules import Schedule

HOUR, DAY, HOURLY = 3600, 86400, "0 * * * *"
BERLIN = ZoneInfo("Europe/Berlin")


async def go_to(site, time):
    await site.advance(time - site.clock.now())


async def create(site, task="note:tick", thread=None, schedule=HOURLY, **options):
    """Create a cron at ten past an hour, so that no tick comes while the test is not looking."""
    await go_to(site, site.clock.now().astimezone(UTC).replace(minute=10) + timedelta(hours=1))
    options |= {"schedule": schedule, "input": {"task": task}}
    if thread is None:
        return await site.ann.crons.create("errand", **options)
    await site.ann.threads.create(thread_id=thread, if_exists="do_nothing")
    return await site.ann.crons.create_for_thread(thread, "errand", **options)


async def ticks(site, thread="t"):
    runs = await site.ann.runs.list(thread, limit=100)
    return [datetime.fromisoformat(run["metadata"]["scheduled_at"]) for run in reversed(runs)]


@pytest.mark.parametrize(("on_run_completed", "kept"), [("keep", 2), (None, 0)])
@on_site
async def test_each_tick_runs_on_a_new_thread_as_the_owner(site, on_run_completed, kept):
    options = {"context": {"language": "de"}, "config": {"metadata": {"a": 1}}, "metadata": {"job": "x"}}
    cron = await create(site, "note:tick who", on_run_completed=on_run_completed, **options)
    await site.advance(HOUR), await site.advance(HOUR)
    threads = await site.ann.threads.search(metadata={"cron_id": cron["cron_id"]})
    assert (noted, len(threads)) == (["tick", "tick"], kept)
    assert await site.store.count("wayline_threads WHERE temporary = 1") == 2 - kept
    for thread in threads:
        assert thread["values"]["results"][1] == ["ann", {"language": "de", "account": "ann's"}, {"a": 1}]
        [run] = await site.ann.runs.list(thread["thread_id"])
        assert (run["metadata"]["job"], run["metadata"]["cron_id"]) == ("x", cron["cron_id"])


@on_site
async def test_only_the_last_tick_of_a_downtime_is_caught_up(site):
    cron = await create(site, thread="t")
    await site.restart(down_for=3 * DAY)
    await site.restart()
    last = datetime.fromisoformat(cron["next_run_date"]) + timedelta(days=3, hours=-1)
    assert await ticks(site) == [last]
    [cron] = await site.ann.crons.search()
    assert datetime.fromisoformat(cron["next_run_date"]) == last + timedelta(hours=1)


@pytest.mark.parametrize(
    ("month", "expected"), [(3, ["02:30+0100", "03:00+0200", "02:30+0200"]), (10, ["02:30+0200"] * 2 + ["02:30+0100"])]
)
@pytest.mark.parametrize("schedule", ["30 2 * * *", "15 30 2 * * *"])
@on_site
async def test_a_nightly_cron_runs_once_on_the_night_that_the_clocks_change(site, schedule, month, expected):
    end = datetime(site.clock.now().year + 1, month, 31, tzinfo=BERLIN)
    sunday = end - timedelta(days=end.isoweekday() % 7)
    await go_to(site, sunday - timedelta(days=1, hours=2))
    await create(site, thread="t", schedule=schedule, timezone=BERLIN)
    await go_to(site, sunday)
    for step in range(10):
        await (site.restart(down_for=1800) if step in (5, 6) else site.advance(1800))
    await site.advance(DAY)
    assert [f"{tick.astimezone(BERLIN):%H:%M%z}" for tick in await ticks(site)] == expected


@pytest.mark.parametrize(
    "expression", ["30 2 * * *", "*/20 * * * *", "15,45 1-3 * * *", "0,40 0,30 2 * * *", "*/20 * * * * *"]
)
@pytest.mark.parametrize("day", [(2030, 3, 31), (2030, 10, 27)])
def test_ticks_are_the_same_from_wherever_one_looks(expression, day):
    schedule, start = Schedule(expression, BERLIN), datetime(*day, tzinfo=BERLIN).timestamp()
    all_ticks = [schedule.next_after(start - 3 * DAY)]
    while all_ticks[-1] < start + DAY:
        all_ticks.append(schedule.next_after(all_ticks[-1]))
    for now in (start + 300 * step + part for step in range(72) for part in (0, 0.5, 25)):
        assert schedule.next_after(now) == min(tick for tick in all_ticks if tick > now)
        assert schedule.last_until(now, all_ticks[0]) == max(tick for tick in all_ticks if tick <= now)


@pytest.mark.parametrize("thread", ["t", None])
@on_site
async def test_a_tick_that_overlaps_the_last_is_skipped(site, thread):
    await create(site, "gate:open", thread)
    await site.advance(HOUR, rests=False)
    await until(lambda: noted)
    await site.advance(HOUR, rests=False)
    skipped = {"outcome": "cron_skipped"}
    await until(lambda: site.service.metrics.registry.get_sample_value("wayline_timers_fired_total", skipped))
    noted.append("open")
    await site.rest()
    assert noted == ["at open", "open"]
    await site.advance(HOUR)
    assert noted == ["at open", "open", "at open"]


@on_site
async def test_a_tick_that_interrupts_cancels_the_run_under_way(site):
    await create(site, thread="t", multitask_strategy="interrupt")
    await site.begin("gate:never")
    await until(lambda: noted)
    await site.advance(HOUR)
    assert (noted, await site.statuses()) == (["at never", "tick"], ["interrupted", "success"])


@pytest.mark.parametrize(("strategy", "queued"), [(None, []), ("interrupt", []), ("enqueue", ["tick"])])
@pytest.mark.parametrize("task", ["wait:paid", "mail:x"])
@on_site
async def test_a_tick_never_ends_the_task_that_waits(site, task, strategy, queued):
    await create(site, thread="t", multitask_strategy=strategy)
    await site.run(f"{task} note:done")
    await site.advance(HOUR), await site.advance(HOUR)
    assert noted == []
    await (site.answer({"type": "approve"}) if task == "mail:x" else site.send("paid"))
    await site.rest()
    assert noted[noted.index("done") :] == ["done", *queued]


@on_site
async def test_a_cron_is_changed_paused_ended_and_deleted(site):
    id = (await create(site, thread="t", metadata={"a": 1}))["cron_id"]
    paused = await site.ann.crons.update(id, enabled=False)
    await site.advance(3 * HOUR)
    assert (paused["enabled"], paused["next_run_date"], noted) == (False, None, [])
    end = site.clock.now() + timedelta(hours=2)
    cron = await site.ann.crons.update(id, enabled=True, input={"task": "note:new"}, metadata={"b": 2}, end_time=end)
    await site.rest()
    assert (cron["metadata"], cron["payload"]["input"], noted) == ({"a": 1, "b": 2}, {"task": "note:new"}, [])
    for _ in range(4):
        await site.advance(HOUR)
    assert (noted, (await site.ann.crons.search())[0]["next_run_date"]) == (["new"] * 2, None)
    await site.ann.crons.update(id, end_time=None, schedule="5 * * * *")
    await site.advance(HOUR)
    await site.ann.crons.delete(id)
    await site.advance(HOUR)
    assert [tick.minute for tick in await ticks(site)] == [0, 0, 5]
    assert await site.store.count("wayline_timers") == 0


@on_site
async def test_crons_are_searched_and_counted_among_their_owners_only(site):
    first = await create(site, thread="t", schedule="0 0 1 1 *", metadata={"a": 1})
    second = await create(site, enabled=False, timezone="Asia/Tokyo")
    search, count, ids = site.ann.crons.search, site.ann.crons.count, [first["cron_id"], second["cron_id"]]
    assert [await count(), await count(thread_id="t"), await count(metadata={"a": 2})] == [2, 1, 0]
    assert [await count(assistant_id="errand"), await count(assistant_id="other")] == [2, 0]
    assert await search(enabled=False, select=["timezone", "user_id"]) == [{"timezone": "Asia/Tokyo", "user_id": "ann"}]
    assert [each["cron_id"] for each in await search(sort_by="next_run_date", sort_order="asc")] == ids
    assert [each["cron_id"] for each in await search(limit=1, offset=1)] == ids[:1]
    assert "ann's" not in str(await search())
    for other in (site.bo, site.rev):
        assert (await other.crons.search(), await other.crons.count()) == ([], 0)
        async with refused(404, "no cron"):
            await other.crons.update(ids[0], enabled=False)
        async with refused(404, "no cron"):
            await other.crons.delete(ids[0])
        async with refused(404, "no thread"):
            await other.crons.create_for_thread("t", "errand", schedule=HOURLY, input={"task": "note:x"})


@on_site
async def test_a_wrong_cron_is_refused_and_changes_nothing(site):
    await site.restart(max_runs=1)
    cron = await create(site)
    for wrong, words in [
        *(
            ({"schedule": each}, "cannot be read")
            for each in ("", "daily", "61 * * * *", "0 0 30 2 *", "0 0 * * MON#6")
        ),
        *(({"timezone": each}, "no time zone") for each in ("Mars/Base", "../etc", "", "Europe")),
        ({"input": {"other": 1}}, "schema"),
        ({"context": {"account": "bo's"}}, "may not set"),
        ({"webhook": "https://example.invalid/"}, "--allow-webhook"),
        ({"interrupt_before": "*"}, "not supported"),
        ({"stream_mode": "debug"}, "stream_mode"),
        ({"end_time": datetime.max}, "year"),
    ]:
        async with refused(422, words):
            await site.bo.crons.create("errand", **{"schedule": HOURLY, "input": {"task": "note:x"}, **wrong})
        async with refused(422, words):
            await site.ann.crons.update(cron["cron_id"], **wrong)
    async with refused(422, "never run"):
        await site.bo.crons.create("errand", schedule=HOURLY, input={"task": ""}, end_time=datetime(2020, 1, 1))
    async with refused(422, "needs input"):
        await site.bo.crons.create("errand", schedule=HOURLY)
    async with refused(404, "no graph"):
        await site.bo.crons.create("other", schedule=HOURLY, input={})
    async with refused(429, "--max-runs"):
        await site.ann.crons.create("errand", schedule=HOURLY, input={"task": ""})
    assert [each | {"now": ""} for each in await site.ann.crons.search()] == [cron | {"now": ""}]
    assert await site.store.count("wayline_crons") == 1


@on_site
async def test_each_tick_calls_the_crons_webhook(site):
    with Receiver() as receiver:
        await site.restart(allowed_webhooks=[receiver.url], webhook_secret=SECRET)
        cron = await create(site, "sleep:60 note:tick", webhook=receiver.url)
        await site.advance(HOUR), await site.advance(60)
        await until(lambda: receiver.got)
    body = receiver.got[0].verified()
    assert (body["status"], body["metadata"]["cron_id"]) == ("success", cron["cron_id"])


@on_site
async def test_a_thread_under_a_cron_stays_bounded_with_keep_tasks(site):
    await site.restart(keep_tasks=2)
    await create(site, "sleep:60 note:tick", "t")
    sizes = []
    for _ in range(10):
        await site.advance(HOUR - 60), await site.advance(60)
        sizes.append([await site.store.count(table) for table in ("checkpoints", "wayline_runs", "wayline_events")])
    assert len(noted) == 10 and sizes[-1] == sizes[4]
