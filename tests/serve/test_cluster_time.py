"""Crons, waits and webhooks with two API processes and two workers, which are killed and restarted meanwhile.

Temporal's timers follow the real time. So the clocks change in time zones that the test writes, a few seconds from now.
"""

import struct
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path

import pytest
from langgraph_sdk import get_sync_client

from benchmarks.cluster import Cluster
from benchmarks.processes import until
from tests.serve.conftest import noted
from tests.serve.receiver import SECRET, Receiver

pytestmark = pytest.mark.outside
GRAPH = f"{Path(__file__).with_name('timed.py')}:errand"
HOUR, DAY = 3600, 86400
REPEATED = 10
"""The seconds by which the clocks go back in most zones here, so that both passes fit in a test."""
CHANGES = range(15, 33, 3)
"""After how many seconds the clocks change, each time in zones of their own."""


def at_once(*jobs):
    with ThreadPoolExecutor() as pool:
        return [future.result() for future in [pool.submit(job) for job in jobs]]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder, zones = tmp_path_factory.mktemp("time"), tmp_path_factory.mktemp("zones")
    with (
        Receiver() as receiver,
        Cluster(folder, GRAPH, PYTHONTZPATH=str(zones), WAYLINE_WEBHOOK_SECRET=SECRET) as cluster,
    ):
        cluster.zones, cluster.receiver = zones, receiver
        started = at_once(*[lambda: cluster.api("--allow-webhook", receiver.url)] * 2, cluster.worker, cluster.worker)
        cluster.apis, cluster.workers = started[:2], started[2:]
        yield cluster


@pytest.fixture
def sdks(cluster):
    first, second = (get_sync_client(url=api.url, api_key=None) for api in cluster.apis)
    with first, second:
        yield first, second


def write_zone(path, change, hour, shift):
    """Write a zone whose clocks, at the time `change`, go from `hour` o'clock to `shift` seconds later."""
    offset = (round(hour * HOUR) - change + DAY // 2) % DAY - DAY // 2
    head = struct.pack(">4s16x6l", b"TZif", 0, 0, 0, 1, 2, 4)
    path.write_bytes(head + struct.pack(">lBl2xl2x4s", change, 1, offset, offset + shift, b"ZZZ"))


def seconds(text):
    return datetime.fromisoformat(text).timestamp()


def heard(cluster, path):
    """The verified messages that came to a path. One that came again under its id counts once."""
    return list({got.id: got.verified() for got in cluster.receiver.got if got.path == f"/hooks/{path}"}.values())


def notes(cluster):
    return Counter(line.split()[0] for line in noted(cluster))


def replace_worker(cluster, number, stop):
    stop(old := cluster.workers[number]), old.wait()
    cluster.workers[number] = cluster.worker()


def restart_everything_in_turn(cluster):
    at_once(
        lambda: (cluster.apis[0].kill(), cluster.apis[0].start()),
        lambda: replace_worker(cluster, 0, lambda worker: worker.kill()),
    )
    cluster.temporal.kill(), cluster.temporal.wait(), cluster.start_temporal()
    at_once(
        lambda: (cluster.apis[1].process.terminate(), cluster.apis[1].process.wait(), cluster.apis[1].start()),
        lambda: replace_worker(cluster, 1, lambda worker: worker.terminate()),
    )
    cluster.postgres("stop"), cluster.postgres("start")


def test_each_tick_runs_once_across_kills_and_changes_of_the_clocks(cluster, sdks):
    began, half = int(time.time()), REPEATED // 2
    # Each cron's schedule, zone, the ticks that it must run, and its next tick after those.
    crons = {}
    for number, change in enumerate(began + after for after in CHANGES):
        write_zone(cluster.zones / f"spring{number}", change, 2, HOUR)
        write_zone(cluster.zones / f"autumn{number}", change, 2.5 + half / HOUR, -REPEATED)
        daily = "0 30 2 * * *" if number % 2 else "30 2 * * *"
        crons[f"skipped{number}"] = daily, f"spring{number}", [change], change + DAY - HOUR / 2
        crons[f"repeated{number}"] = daily, f"autumn{number}", [change - half], change + half + DAY
    write_zone(cluster.zones / "autumn", began + CHANGES[0], 3, -HOUR)
    crons["past"] = "0 2 * * *", "autumn", [], began + CHANGES[0] + DAY  # its first pass was an hour ago

    def create(sdk, name, schedule, zone):
        sdk.threads.create(thread_id=name)
        options = {"input": {"task": f"note:{name}"}, "webhook": f"{cluster.receiver.url}/{name}"}
        sdk.crons.create_for_thread(name, "errand", schedule=schedule, timezone=zone, **options)

    for number, (name, (schedule, zone, *_)) in enumerate(crons.items()):
        create(sdks[number // 4 % 2], name, schedule, zone)
    create(sdks[0], "often", "*/2 * * * * *", "UTC")
    until(lambda: notes(cluster)["skipped0"])
    restart_everything_in_turn(cluster)

    sdk, end = sdks[0], max(time.time(), began + CHANGES[-1] + half)
    until(lambda: any(seconds(body["metadata"]["scheduled_at"]) > end for body in heard(cluster, "often")))
    sdk.crons.delete(sdk.crons.search(thread_id="often")[0]["cron_id"])
    for name, (_, _, ticks, following) in crons.items():
        assert ticks_of(cluster, sdk, name, len(ticks)) == ticks, name
        assert seconds(sdk.crons.search(thread_id=name)[0]["next_run_date"]) == following, name
    # Of the ticks that pass during an outage, only the last runs.
    often = ticks_of(cluster, sdk, "often", 2)
    assert len(set(often)) == len(often) and {tick % 2 for tick in often} == {0}


def ticks_of(cluster, sdk, name, at_least):
    """The ticks that a thread has runs for. Each run's write was made once, and its webhook was told once."""

    def all_heard():
        runs, bodies = sdk.runs.list(name, limit=1000), heard(cluster, name)
        return len(runs) >= at_least and sorted(r["run_id"] for r in runs) == sorted(b["run_id"] for b in bodies)

    until(all_heard)
    bodies = heard(cluster, name)
    # A kill in the middle of a write leaves it unknown, and it is not made again.
    cut_short = [body["error"] for body in bodies if body["status"] != "success"]
    assert all("cut short" in error["message"] for error in cut_short), cut_short
    assert len(bodies) - len(cut_short) <= notes(cluster)[name] <= len(bodies)
    return sorted(seconds(body["metadata"]["scheduled_at"]) for body in bodies)


def test_a_deadline_that_passes_while_all_is_down_fires_once(cluster, sdks):
    tasks = {
        "sleeps": "sleep:12 note:slept",
        "expires": "wait:paid:12 note:expired",
        "paid": "wait:paid:3600 note:shipped",
    }
    for name, task in tasks.items():
        options = {"webhook": f"{cluster.receiver.url}/{name}", "if_not_exists": "create"}
        sdks[0].runs.create(name, "errand", input={"task": task}, **options)
    waits = [until(lambda name=name: sdks[1].threads.get(name)["waits"])[0] for name in tasks]
    for worker in cluster.workers:
        worker.kill(), worker.wait()
    for sdk in sdks:  # one event, sent twice while no worker is there
        sdk.http.post("/threads/paid/events", json={"name": "paid", "payload": {"amount": 40}, "id": "evt_1"})
    for api in cluster.apis:
        api.kill()
    cluster.temporal.kill(), cluster.temporal.wait(), cluster.postgres("stop")
    assert not notes(cluster).keys() & {"slept", "expired", "shipped"}
    until(lambda: time.time() > max(seconds(wait["until"]) for wait in waits[:2]))

    cluster.postgres("start"), cluster.start_temporal()
    cluster.workers = at_once(cluster.worker, cluster.worker, *(api.start for api in cluster.apis))[:2]
    results = {"sleeps": [None, "slept"], "expires": ["late", "expired"], "paid": [{"amount": 40}, "shipped"]}
    for name, expected in results.items():
        [body] = until(lambda name=name: heard(cluster, name))
        assert (body["status"], body["values"]["results"]) == ("success", expected)
        assert [run["status"] for run in sdks[1].runs.list(name)] == ["success", "interrupted"]
        assert notes(cluster)[expected[-1]] == 1
