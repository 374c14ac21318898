"""Timers in real time and real processes, which are killed meanwhile."""

import random
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import pytest
from langgraph_sdk import get_sync_client

from benchmarks.cluster import Cluster
from benchmarks.processes import Server, until
from tests.serve.conftest import noted

GRAPH = f"{Path(__file__).with_name('timed.py')}:errand"


def start(sdk, thread, task, **options):
    return sdk.runs.create(thread, "errand", input={"task": task}, if_not_exists="create", **options)


def plan_work(sdk, threads):
    """Start sleeps, delayed runs and a cron that are due over the next seconds."""
    chance = random.Random(0)
    for thread in threads:
        start(sdk, thread, f"sleep:{chance.uniform(0, 8)} sleep:{chance.uniform(0, 8)}")
        start(sdk, f"{thread}-delayed", "sleep:0", after_seconds=chance.uniform(1, 12))
    sdk.threads.create(thread_id="cron")
    return sdk.crons.create_for_thread("cron", "errand", schedule="* * * * * *", input={"task": "sleep:0"})["cron_id"]


def assert_each_happened_once(sdk, threads, cron):
    for thread in (*threads, *(f"{thread}-delayed" for thread in threads)):
        until(lambda thread=thread: "results" in sdk.threads.get(thread)["values"])
        until(lambda thread=thread: sdk.threads.get(thread)["status"] == "idle")
        statuses = Counter(run["status"] for run in sdk.runs.list(thread))
        assert statuses["success"] == 1 and statuses.total() == 1 + statuses["interrupted"] <= 3
    before = len(sdk.runs.list("cron", limit=1000))
    until(lambda: len(sdk.runs.list("cron", limit=1000)) > before + 1)
    sdk.crons.delete(cron)
    ticks = [run["metadata"]["scheduled_at"] for run in sdk.runs.list("cron", limit=1000)]
    assert len(set(ticks)) == len(ticks)


@pytest.mark.slow
def test_kills_of_one_server_lose_no_timer_and_double_none(tmp_path):
    threads = [f"t{number}" for number in range(20)]
    with Server(tmp_path, GRAPH) as server, get_sync_client(url=server.url, api_key=None) as sdk:
        cron = plan_work(sdk, threads)
        for pause in (0.5, 0.1, 0.3):
            time.sleep(pause)
            server.kill(), server.start()
        assert_each_happened_once(sdk, threads, cron)


@pytest.mark.outside
def test_kills_in_a_cluster_lose_no_timer_and_double_none(tmp_path):
    threads = [f"t{number}" for number in range(20)]
    with Cluster(tmp_path, GRAPH) as cluster, ExitStack() as stack:
        workers, apis = [cluster.worker(), cluster.worker()], [cluster.api(), cluster.api()]
        first, second = (stack.enter_context(get_sync_client(url=api.url, api_key=None)) for api in apis)
        cron = plan_work(first, threads)
        apis[0].kill()
        for worker in workers:
            worker.kill(), cluster.worker()
        cluster.temporal.kill(), cluster.temporal.wait(), cluster.start_temporal()
        assert_each_happened_once(second, threads, cron)


@pytest.mark.outside
def test_timers_outlast_the_loss_of_temporals_data(tmp_path):
    with Cluster(tmp_path, GRAPH) as cluster:
        worker = cluster.worker()
        with get_sync_client(url=cluster.api().url, api_key=None) as sdk:
            sdk.runs.join("t", start(sdk, "t", "sleep:5 note:woke")["run_id"])
        worker.kill(), cluster.temporal.kill(), cluster.temporal.wait()
        for file in tmp_path.glob("temporal.db*"):
            file.unlink()
        cluster.start_temporal(), cluster.worker()
        assert [line.split()[0] for line in until(lambda: noted(cluster))] == ["woke"]
