"""Real PostgreSQL, Temporal, API and worker processes, and what happens when each dies."""

import asyncio
import os
import random
import signal
import subprocess
import sys
import time
from contextlib import AsyncExitStack

import httpx
import pytest
from langgraph_sdk import get_sync_client

from benchmarks.cluster import Cluster
from benchmarks.processes import until
from tests.serve.conftest import GRAPHS, noted

pytestmark = pytest.mark.outside
psycopg = pytest.importorskip("psycopg", reason="needs the cluster extra")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster"), GRAPHS[0]) as cluster:
        cluster.apis, cluster.workers = [cluster.api(), cluster.api()], []
        yield cluster


@pytest.fixture
def sdk(cluster):
    cluster.workers = [worker for worker in cluster.workers if worker.poll() is None]
    cluster.workers += [cluster.worker("--max-tries", "2") for _ in range(2 - len(cluster.workers))]
    with get_sync_client(url=cluster.apis[0].url, api_key=None) as client:
        yield client


def at_gate(cluster, name, times=1):
    """The pid of the worker that has come to the gate."""
    until(lambda: sum(line.startswith(f"at {name} ") for line in noted(cluster)) >= times)
    return int([line for line in noted(cluster) if line.startswith(f"at {name} ")][-1].split()[-1])


def start(sdk, thread, task):
    return sdk.runs.create(thread, "agent", input={"task": task}, if_not_exists="create")["run_id"]


def test_any_api_process_can_stream_join_and_cancel(cluster, sdk):
    run = start(sdk, "any", "gate:any")
    at_gate(cluster, "any")
    with get_sync_client(url=cluster.apis[1].url, api_key=None) as other:
        other.runs.cancel("any", run, wait=True)
        assert "values" in [part.event for part in other.runs.join_stream("any", run)]
        assert other.runs.join("any", start(sdk, "any", "note:next"))["answer"] == "Done: next"


def test_a_worker_killed_between_two_approvals_is_replaced_and_grants_nothing(cluster, sdk):
    first = sdk.runs.join("kill", start(sdk, "kill", "note:kill-a mail:kill-b gate:kill mail:kill-c"))["__interrupt__"][
        0
    ]["id"]
    run = sdk.runs.create("kill", "agent", command={"resume": {first: {"type": "approve"}}})["run_id"]
    os.kill(at_gate(cluster, "kill"), signal.SIGKILL)
    killed = time.monotonic()
    at_gate(cluster, "kill", times=2)
    print(f"taken over after {time.monotonic() - killed:.1f} s")
    (cluster.folder / "kill").touch()
    assert sdk.runs.join("kill", run)["__interrupt__"][0]["value"]["args"] == {"text": "kill-c"}
    assert [line for line in noted(cluster) if "kill-" in line] == ["kill-a", "mailed kill-b"]


def test_a_frozen_worker_that_wakes_writes_nothing(cluster, sdk):
    def stored():
        with psycopg.connect(cluster.url) as connection:
            tables = ("checkpoints", "checkpoint_writes", "checkpoint_blobs")
            return [
                connection.execute(f"SELECT count(*) FROM {table} WHERE thread_id = 'freeze'").fetchone()
                for table in tables
            ]

    run = start(sdk, "freeze", "gate:freeze note:thawed")
    os.kill(frozen := at_gate(cluster, "freeze"), signal.SIGSTOP)
    (cluster.folder / "freeze").touch()
    try:
        assert sdk.runs.join("freeze", run)["answer"] == "Done: through, thawed"
        before = stored()
    finally:
        os.kill(frozen, signal.SIGCONT)
    time.sleep(3)  # time to do harm
    assert stored() == before and noted(cluster).count("thawed") == 1
    parents = [
        state["parent_checkpoint"]["checkpoint_id"] for state in sdk.threads.get_history("freeze", limit=99)[:-1]
    ]
    assert len(set(parents)) == len(parents)


def test_a_run_that_kills_its_workers_fails_in_the_end(cluster, sdk):
    run = start(sdk, "poison", "die:")
    until(lambda: all(worker.poll() is not None for worker in cluster.workers))
    cluster.workers.append(cluster.worker("--max-tries", "2"))
    assert "died 2 times" in sdk.runs.join("poison", run)["__error__"]["message"]


def test_a_run_that_temporal_does_not_take_is_not_stored(cluster, sdk):
    cluster.temporal.kill(), cluster.temporal.wait()
    try:
        with pytest.raises(httpx.HTTPStatusError, match="not accepted"):
            start(sdk, "refused", "note:never")
        assert sdk.runs.list("refused") == []
    finally:
        cluster.start_temporal()


@pytest.mark.parametrize(
    ("env", "said"),
    [
        ({"TEMPORAL_NAMESPACE": "nowhere"}, "nowhere"),
        ({"TEMPORAL_TLS": "true"}, "Check --temporal"),
        ({"TEMPORAL_API_KEY": "hunter2"}, "Check --temporal"),  # a key turns TLS on, which this server lacks
        ({"WAYLINE_SERVER_DB": "postgresql://wayline:hunter2@127.0.0.1:{port}/postgres"}, "password authentication"),
        ({"WAYLINE_SERVER_DB": "wayline.db"}, "go together"),
    ],
)
def test_settings_reach_the_services_and_a_wrong_one_is_named(cluster, env, said):
    env = {**os.environ, **cluster.env, **{key: value.format(port=cluster.ports[0]) for key, value in env.items()}}
    ended = subprocess.run(
        [sys.executable, "-m", "wayline", "worker", *cluster.args], env=env, capture_output=True, text=True, timeout=90
    )
    assert ended.returncode == 1 and said in ended.stderr and "hunter2" not in ended.stderr


def test_a_cancel_on_a_busy_pool_arrives_and_costs_no_connection(cluster):
    from wayline.serve.postgres import CONNECTIONS, open_postgres

    chance, cancels_that_arrived = random.Random(0), []

    async def cancel_a_poll(database):
        async def poll():
            while not task.cancelling():
                async with database.transaction() as query:
                    await query("SELECT 1")

        task = asyncio.create_task(poll())
        await asyncio.sleep(chance.uniform(0, 0.05))
        task.cancel()
        await asyncio.wait([task])
        cancels_that_arrived.append(task.cancelled())

    async def scenario():
        async with open_postgres(cluster.url, None) as database, AsyncExitStack() as held:
            for _ in range(40):
                await asyncio.gather(*(cancel_a_poll(database) for _ in range(3 * CONNECTIONS)))
            for _ in range(CONNECTIONS):  # raises if one is lost
                await held.enter_async_context(database.store.conn.connection())

    asyncio.run(scenario())
    assert cancels_that_arrived == [True] * 120 * CONNECTIONS


def test_restarts_under_load_lose_no_accepted_run(tmp_path):
    from benchmarks.serving import GRAPH, Load

    def restart_postgres():
        cluster.postgres("stop"), cluster.postgres("start")

    def restart_temporal():
        cluster.temporal.kill(), cluster.temporal.wait(), cluster.start_temporal()

    def restart_api():
        api.kill(), api.start()

    async def scenario():
        load = Load(api.port)
        clients = [asyncio.create_task(load.client()) for _ in range(6)]
        for restart in (restart_postgres, restart_temporal, restart_api, None):
            enough = len(load.accepted) + 10
            await asyncio.to_thread(until, lambda enough=enough: len(load.accepted) >= enough)
            await asyncio.to_thread(restart or int)
        for client in clients:
            client.cancel()
        return await asyncio.wait_for(load.verdict(tmp_path), 180)

    with Cluster(tmp_path, GRAPH, MODEL_SECONDS="0.1") as cluster:
        cluster.worker(), cluster.worker()
        api = cluster.api()
        accepted, lost, unapproved = asyncio.run(scenario())
        assert accepted >= 40 and (lost, unapproved) == (0, 0)
        with psycopg.connect(cluster.url) as connection:  # nor is one stranded whose reply never left
            until(
                lambda: (
                    not connection.execute(
                        "SELECT 1 FROM wayline_runs WHERE status IN ('pending', 'running')"
                    ).fetchall()
                )
            )
