"""A thread takes one run at a time, whichever checkpointer object or process the second one comes through."""

import asyncio
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command

from tests.forked import PROCESSES
from tests.stopping import Gate, hold_thread, payer
from wayline.engine.run import locks
from wayline.errors import ResumeError

OUTSIDE = pytest.mark.outside
KINDS = ["sqlite", pytest.param("postgres", marks=OUTSIDE), pytest.param("pool", marks=OUTSIDE)]


@pytest.fixture(autouse=True)
def little_patience(monkeypatch):
    monkeypatch.setattr(locks, "PATIENCE", 0.2)


def approval(paused):
    return Command(resume={paused["__interrupt__"][0].id: {"type": "approve"}})


@pytest.mark.parametrize("kind", ["memory", *KINDS])
def test_an_approval_that_is_being_acted_on_is_not_acted_on_again(opened, thread):
    gate = Gate(at=0)

    def request(method, *args):
        with opened() as saver:
            return getattr(payer(gate, 1, approve=["pay"], checkpointer=saver), method)(*args)

    approved = approval(request("invoke", "Pay.", thread))
    with ThreadPoolExecutor() as pool, gate:
        first = pool.submit(request, "invoke", approved, thread)
        gate.wait()
        with pytest.raises(ResumeError, match="busy"):
            request("invoke", approved, thread)
        with pytest.raises(ResumeError, match="busy"):
            request("update_state", thread, {"task": "Pay more."})
        assert request("invoke", "Pay.", {"configurable": {"thread_id": str(uuid.uuid4())}})["__interrupt__"]
    assert first.result()["stop_reason"] == "done"
    with pytest.raises(ResumeError, match="not pending"):
        request("invoke", approved, thread)
    assert gate.paid == [0]


@pytest.mark.parametrize("kind", KINDS)
def test_racing_approvals_through_async_checkpointers_pay_once(aopened, thread):
    gate = Gate()

    async def request(given, *, is_sync=False):
        async with aopened() as saver:
            agent = payer(gate, 1, approve=["pay"], checkpointer=saver)
            return await (asyncio.to_thread(agent.invoke, given, thread) if is_sync else agent.ainvoke(given, thread))

    async def race():
        approved = approval(await request("Pay."))
        return await asyncio.gather(*(request(approved, is_sync=n == 1) for n in range(3)), return_exceptions=True)

    assert sorted(type(each).__name__ for each in asyncio.run(race())) == ["ResumeError", "ResumeError", "dict"]
    assert gate.paid == [0]


@pytest.mark.parametrize("kind", KINDS[:2])
def test_another_process_holds_its_thread_until_it_is_killed(address, opened, thread):
    is_paying, gate = PROCESSES.Event(), Gate()
    other = PROCESSES.Process(target=hold_thread, args=(address, thread, is_paying))
    other.start()
    with opened() as saver:
        agent = payer(gate, 1, checkpointer=saver)
        try:
            assert is_paying.wait(120)
            with pytest.raises(ResumeError, match="busy"):
                agent.invoke(None, thread)
        finally:
            other.kill()
            other.join()
        assert [write.status for write in agent.invoke(None, thread)["ledger"]] == ["unknown"]
    assert gate.paid == []


def test_a_run_leaves_no_lock_file(tmp_path, thread):
    with SqliteSaver.from_conn_string(str(tmp_path / "threads.db")) as saver:
        payer(Gate(), 1, checkpointer=saver).invoke("Pay.", thread)
    assert list((tmp_path / "threads.db-locks").iterdir()) == []


@OUTSIDE
@pytest.mark.parametrize("kind", ["pool"])
def test_more_runs_than_the_pool_has_connections_go_on_side_by_side(opened):
    together, gate = threading.Barrier(4, timeout=60), Gate()
    gate.on_payment = together.wait
    with opened() as saver:
        threads = [{"configurable": {"thread_id": str(uuid.uuid4())}} for _ in range(4)]
        results = payer(gate, 1, checkpointer=saver).batch(["Pay."] * 4, threads)
    assert [result["stop_reason"] for result in results] == ["done"] * 4
