"""A served thread loses its old tasks with their runs, events and parts, and nothing that a client may still need."""

import asyncio
import json
from contextlib import asynccontextmanager
from datetime import timedelta

import pytest
from fastapi import HTTPException
from langgraph_sdk import get_sync_client

from benchmarks.cluster import Cluster
from benchmarks.processes import until
from tests.engine.run.billing import Bank, graph_of, task_of
from tests.serve.conftest import GRAPHS
from wayline.engine.run import pruning
from wayline.serve import retention
from wayline.serve.intake import submit
from wayline.serve.requests import NewRun
from wayline.serve.service import Service
from wayline.serve.settings import Caller, Settings
from wayline.serve.wakes import send_event
from wayline.testing import Clock

TABLES = ["checkpoints", "writes", "wayline_runs", "wayline_events", "wayline_parts"]


class Client:
    def __init__(self, service, bank):
        self.service, self.store, self.bank = service, service.store, bank

    async def start(self, **body):
        body = {"assistant_id": "bills", "if_not_exists": "create", "stream_mode": ["values"], **body}
        _, self.last = await submit(self.service, Caller(""), "t", NewRun.model_validate(body))

    async def run(self, **body):
        await self.start(**body)
        return await self.service.join(self.last)

    async def pay(self, *bills):
        return [await self.run(input=task_of(bill)) for bill in bills][-1]

    async def prune(self, keep=1):
        thread = await self.store.thread("", "t")
        run = {**self.last, "epoch": thread["epoch"], "thread_id": "t"}
        await retention.prune_thread(self.store, self.service.runner.graphs["bills"], run, keep)

    async def counts(self):
        return {table: (await self.store.query(f"SELECT count(*) AS n FROM {table}"))[0]["n"] for table in TABLES}

    async def events(self):
        return [json.loads(data) async for _, name, data in self.service.events(self.last, 0) if name == "values"]


@asynccontextmanager
async def client_of(kind, folder, **settings):
    bank = Bank()
    service = Service({"bills": graph_of(kind, bank, None)}, Settings(db=str(folder / "db"), **settings))
    await service.start()
    try:
        yield Client(service, bank)
    finally:
        await service.stop()


@pytest.fixture
def served(tmp_path, caplog):
    """Run a test's coroutine with a client, and fail if a prune logged an error."""

    def served(test, kind="react", **settings):
        async def main():
            async with client_of(kind, tmp_path, **settings) as client:
                await test(client)

        asyncio.run(main())
        assert "could not be pruned" not in caplog.text

    return served


@pytest.mark.parametrize("kind", ["remembering", "plain"])
def test_the_tables_stay_the_same_size_and_a_kept_run_reads_as_before(served, kind):
    async def test(client):
        sizes = []
        for tick in range(5):
            output = await client.pay(f"{tick} {'x' * 600}")
            events = await client.events()
            await client.prune()
            assert (await client.service.join(client.last), await client.events()) == (output, events)
            sizes.append(await client.counts())
        if kind == "plain":  # its state has a list that grows
            sizes = [{**size, "wayline_parts": 0} for size in sizes]
        assert sizes[-1] == sizes[-2] and sizes[-1]["wayline_runs"] == 1
        assert output.get("count") == 4 or len(output["seen"]) == 5

    served(test, kind)


def test_a_paused_task_goes_on_and_a_late_decision_still_names_no_question(served):
    async def test(client):
        first = await client.pay("a asks")
        await client.run(command={"resume": {first["__interrupt__"][0]["id"]: {"type": "approve"}}})
        paused = await client.pay("b", "c", "d asks")
        await client.prune()
        assert (await client.counts())["wayline_runs"] == 3
        with pytest.raises(HTTPException) as refused:
            await client.start(command={"resume": {"decisions": [{"type": "approve"}]}})
        assert refused.value.status_code == 409 and "d asks" not in client.bank.paid
        await client.run(command={"resume": {paused["__interrupt__"][0]["id"]: {"type": "approve"}}})
        assert client.bank.paid[-2:] == ["booked d asks", "d asks"]

    served(test)


def test_a_run_stays_while_a_retry_may_ask_for_it(served):
    async def test(client):
        output, first = await client.pay("a"), client.last
        await client.store.query(
            "INSERT INTO wayline_requests VALUES (?, 't', '', 'key', '', 'answered', 0, 0, 0)", first["id"]
        )
        await client.pay("b", "c")
        await client.prune()
        assert (await client.counts())["wayline_runs"] == 2 and await client.service.join(first) == output

    served(test)


def test_a_pruned_checkpoint_is_refused(served):
    async def test(client):
        await client.pay("a")
        old = (await client.service.runner.newest("t")).checkpoint["id"]
        await client.pay("b")
        await client.prune()
        with pytest.raises(HTTPException, match="no checkpoint"):
            await client.start(input=task_of("c"), checkpoint_id=old)

    served(test)


@pytest.mark.parametrize(
    "meanwhile",
    [
        "UPDATE wayline_threads SET epoch = epoch + 1",
        """UPDATE wayline_runs SET status = 'delayed', request = '{"checkpoint_id": "1"}' WHERE number = 1""",
    ],
    ids=["another run is claimed", "a fork is accepted"],
)
def test_nothing_is_deleted_if_a_run_comes_between(served, monkeypatch, meanwhile):
    async def test(client):
        async def prepare_slowly(*args, prepare=pruning.prepare):
            planned = await prepare(*args)
            await client.store.query(meanwhile)
            before.update(await client.counts())
            return planned

        before = {}
        monkeypatch.setattr(pruning, "prepare", prepare_slowly)
        await client.pay("a", "b", "c")
        await client.prune()
        assert await client.counts() == before

    served(test)


def test_nothing_is_pruned_by_default(served):
    async def test(client):
        await client.pay("a", "b", "c")
        history = client.service.runner.graphs["bills"].aget_state_history({"configurable": {"thread_id": "t"}})
        assert [each.metadata["source"] async for each in history].count("input") == 3

    served(test)


def test_the_setting_prunes_a_thread_that_sleeps_and_it_still_wakes(served):
    async def test(client):
        async def until_idle():
            while (await client.store.thread("", "t"))["status"] != "idle":
                await asyncio.sleep(0.01)

        with Clock() as clock:
            for bill in "abcd":
                await client.pay(bill)
                await send_event(client.store, await client.store.thread("", "t"), "due", bill, bill)
                clock.advance(timedelta(days=2))
                await asyncio.wait_for(until_idle(), 30)
        assert (await client.service.runner.state("bills", "t")).values["answer"] == "paid d: d"
        assert client.bank.paid == [each for bill in "abcd" for each in (f"booked {bill}", bill)]
        tasks = await client.store.query("SELECT 1 FROM checkpoints WHERE checkpoint_ns = 'wayline:journal'")
        assert len(tasks) == 2

    served(test, "sleeping", keep_tasks=1)


@pytest.mark.outside
def test_a_clusters_workers_prune_a_thread(tmp_path):
    with Cluster(tmp_path, *GRAPHS) as cluster:
        cluster.worker("--keep-tasks", "2")
        client = get_sync_client(url=cluster.api().url)
        thread = client.threads.create()["thread_id"]
        for _ in range(6):
            result = client.runs.wait(thread, "agent", input={"task": "Hello."})
        until(lambda: len(client.runs.list(thread)) == 2)
        assert client.threads.get_state(thread)["values"]["messages"] == result["messages"]
        assert [each["metadata"]["source"] for each in client.threads.get_history(thread, limit=99)].count("input") == 2
