"""The processes that run programs: sharing them, losing them, forking beside them, and their limits."""

import asyncio
import os
import signal
import subprocess
import sys
import threading
from datetime import datetime, timedelta, timezone
from pathlib import Path

import psutil
import pytest

from tests.engine.programs.office import Office, fenced
from tests.kit import records
from wayline import Plan, ToolPolicy, build_agent
from wayline.engine.programs import program_calls, sandbox, workers
from wayline.engine.run.sync_async import run_blocking
from wayline.testing import ScriptedModel


def agent_of(program, *tools, **options):
    model = ScriptedModel(lambda messages: "CANNOT: it failed")
    return build_agent(model, tools, strategy="rewoo", plan=Plan.from_python(program), **options)


@pytest.fixture
def pool(monkeypatch):
    """A pool of the test's own."""
    monkeypatch.setattr(workers, "_pool", own := workers.Pool())
    yield own
    own.stop()


@pytest.fixture
def parked(monkeypatch, pool):
    """The sandboxes that were parked, in order."""
    log, park = [], sandbox.Sandbox._park
    monkeypatch.setattr(sandbox.Sandbox, "_park", lambda self: (log.append(self), park(self)))
    return log


@pytest.fixture
def kill(pool):
    """Send a signal to the workers that the test has started, and wait for their end."""
    before = set(psutil.Process().children())

    def send(number=signal.SIGKILL):
        for child in set(psutil.Process().children()) - before:
            child.send_signal(number)
            os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)

    return send


def session(seed=1.0, now=datetime(2030, 1, 1, tzinfo=timezone(timedelta(hours=2)))):
    return sandbox.Sandbox(seed, now, None, is_given=True)


def value_of(box, source):
    assert run_blocking(box.start(source, {})) is None
    return box.result


def test_a_program_keeps_its_worker_through_slow_calls(run, parked):
    def slow(n: int) -> int:
        threading.Event().wait(0.06)
        return n

    assert (run(agent_of("answer = sum(slow(n) for n in range(3))", slow), "go")["answer"], parked) == ("3", [])


def test_programs_inside_programs_share_one_worker(run, monkeypatch, parked):
    monkeypatch.setattr(workers, "MOST_WORKERS", 1)
    inner = agent_of("answer = sum(n for n in range(4))")

    def middle(n: int) -> int:
        return n + int(inner.invoke("go")["answer"])

    program = "print('a')\nxs = parallel(middle(n) for n in range(3))\nprint('b')\nanswer = [middle(x) for x in xs]"
    result = run(agent_of(program, middle), "go")
    assert result["answer"] == "[12, 13, 14]" and parked
    assert "".join(step.code.printed for step in records(result, "step") if step.code) == "a\nb\n"


def test_programs_that_wait_for_a_worker_take_no_thread(monkeypatch, pool):
    monkeypatch.setattr(workers, "MOST_WORKERS", 2)

    async def all_at_once():
        boxes, before = [session() for _ in range(200)], threading.active_count()
        turns = [asyncio.ensure_future(box.start(f"sum(range(20_000)) * 0 + {n}", {})) for n, box in enumerate(boxes)]
        await asyncio.sleep(0)
        added = threading.active_count() - before
        for turn in turns[100:150]:
            turn.cancel()
        await asyncio.wait(turns)
        for box in boxes:
            box.close()
        return added, [box.result for box in boxes[:100] + boxes[150:]]

    added, results = asyncio.run(all_at_once())
    assert added < 20 and results == [*range(100), *range(150, 200)]


def test_the_program_that_has_computed_least_is_parked_first(monkeypatch, parked):
    monkeypatch.setattr(workers, "MOST_WORKERS", 2)
    large, small, third = session(), session(), session()
    value_of(large, "rows = [{'id': n} for n in range(300_000)]")
    value_of(small, "x = 1")
    value_of(third, "x = 2")
    assert parked == [small] and (value_of(small, "x"), value_of(large, "len(rows)")) == (1, 300_000)


def test_a_program_too_large_to_dump_still_gives_way(monkeypatch, parked):
    monkeypatch.setattr(workers, "MOST_WORKERS", 1)
    large = session()
    value_of(large, "text = 'a' * 150_000_000")
    assert (value_of(session(), "1"), value_of(large, "len(text)")) == (1, 150_000_000)


def test_each_program_has_its_own_seed_clock_and_zone(pool):
    def seen(seed, hours):
        box = session(seed, datetime(2030, 1, hours, tzinfo=timezone(timedelta(hours=hours))))
        return value_of(box, "import random, datetime\nrandom.random(), str(datetime.datetime.now().astimezone())")

    first, second, again = seen(1.0, 1), seen(2.0, 5), seen(1.0, 1)
    assert first == again and first[0] != second[0]
    assert (first[1], second[1]) == ("2030-01-01 00:00:00+01:00", "2030-01-05 00:00:00+05:00")


def test_a_program_whose_worker_is_killed_goes_on_and_repeats_nothing(run, kill):
    sent = []

    def mail(to: str) -> str:
        sent.append(to)
        if to in "bd":
            kill()
        return to.upper()

    program = "print('x')\ngot = [mail(to) for to in 'abc']\nlast = mail('d')\nprint('y')\nanswer = ''.join(got) + last"
    result = run(agent_of(program, mail), "go")
    assert (result["answer"], sent) == ("ABCD", list("abcd"))
    assert "".join(step.code.printed for step in records(result, "step") if step.code) == "x\ny\n"


@pytest.mark.parametrize(("number", "cause"), [(signal.SIGKILL, "killed from outside by signal 9"), (6, "crashed")])
def test_a_worker_that_dies_again_is_reported_with_its_cause(monkeypatch, kill, number, cause):
    resume = sandbox.Sandbox._resume
    monkeypatch.setattr(sandbox.Sandbox, "_resume", lambda self, reply: (kill(number), resume(self, reply))[1])
    office = Office()
    result = office.agent("answer = [mail(to) for to in 'ab']", strategy="rewoo").invoke("go")
    assert (result["stop_reason"], office.sent) == ("failed", ["a"])
    assert cause in result["stop_detail"] and "MB" not in result["stop_detail"]


def test_only_a_models_program_has_a_cap_on_its_calls(monkeypatch):
    monkeypatch.setattr(program_calls, "MOST_CALLS", 20)
    program = "for n in range(30):\n    try:\n        people()\n    except Exception:\n        pass\nanswer = 'ok'"
    assert Office().agent(program).invoke("go")["answer"] == "ok"
    result = Office().planning(fenced(program), "It failed.", strategy="rewoo").invoke("go")
    assert result["stop_reason"] == "failed" and "limit of 20 calls" in result["stop_detail"]


def test_a_given_programs_time_to_compute_starts_anew_at_each_call(monkeypatch):
    monkeypatch.setattr(sandbox, "SECONDS", 0.3)

    @ToolPolicy(read_only=True)
    def tick() -> int:
        return 1

    program = "for n in range(1200):\n    for m in range(10_000):\n        pass\n    tick()\nanswer = 'ok'"
    assert agent_of(program, tick).invoke("go")["answer"] == "ok"
    result = build_agent(ScriptedModel([fenced(program), "No."]), [tick], strategy="rewoo").invoke("go")
    assert "loop that never ends" in result["stop_detail"]


def test_a_loop_that_asks_the_host_for_anything_but_calls_is_ended(monkeypatch, pool):
    monkeypatch.setattr(sandbox, "SECONDS", 0.2)
    with pytest.raises(sandbox.SessionLost, match="never ends"):
        value_of(session(), "while True:\n    try:\n        unknown()\n    except NameError:\n        pass")


SCRIPT = """
import asyncio, os, resource, signal, sys, threading
from wayline import Plan, build_agent
from wayline.testing import ScriptedModel

signal.alarm(100)

async def echo(n: int) -> int:
    await asyncio.sleep(0.01)
    return n

def agent_of(program, *tools):
    return build_agent(ScriptedModel(lambda m: "CANNOT: no"), [echo, *tools], plan=Plan.from_python(program))

agent = agent_of("try:\\n    1 / 0\\nexcept ZeroDivisionError:\\n    return sum(echo(n) for n in range(3))")
"""
FORKS = """
import psutil
from wayline.engine.programs.workers import _pool_lock
from wayline.engine.run.sync_async import _loop_lock

def fork(depth: int) -> int:
    workers = psutil.Process().children()
    _pool_lock.acquire(), _loop_lock.acquire()  # as another thread may have
    if (pid := os.fork()) == 0:
        signal.alarm(50)
        assert agent.invoke("go")["answer"] == "3"
        assert "ZeroDivisionError" in agent_of("answer = 1 / 0").invoke("go")["stop_detail"]
        assert depth == 0 or fork(depth - 1) == 0
        sys.exit(0)
    _pool_lock.release(), _loop_lock.release()
    status = os.waitpid(pid, 0)[1]
    assert workers and all(worker.status() != "zombie" for worker in workers)
    return status

waits, forked = threading.Event(), threading.Event()

def wait() -> int:
    waits.set()
    return int(forked.wait())

answers = []
beside = agent_of("answer = sum(wait() for _ in range(2))", wait)
thread = threading.Thread(target=lambda: answers.append(beside.invoke("go")["answer"]))
thread.start()
waits.wait()
assert agent.invoke("go")["answer"] == "3"
status = fork(1)
forked.set()
thread.join()
print(status, *answers, agent.invoke("go")["answer"])
"""
FEW_FILES = """
async def main(free):
    await agent_of("echo(1)").ainvoke("go")
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    files = []
    try:
        while True:
            files.append(open(os.devnull))
    except OSError:
        asyncio.get_running_loop().call_later(0.5, lambda: [file.close() for file in files[:free]])
    print(*{result["answer"] for result in await asyncio.gather(*(agent.ainvoke("go") for _ in range(60)))})

asyncio.run(main(20))
"""


@pytest.mark.parametrize(("script", "printed"), [(FORKS, "0 2 3"), (FEW_FILES, "3")], ids=["forks", "few files"])
def test_programs_run_in_a_process_that(script, printed):
    ended = subprocess.run([sys.executable, "-c", SCRIPT + script], capture_output=True, text=True, check=False)
    assert ended.stdout.strip() == printed, ended.stderr


def test_no_module_keeps_a_class_of_montys_which_a_fork_would_replace():
    sources = Path(workers.__file__).parents[1].rglob("*.py")
    assert not [path.name for path in sources if "from pydantic_monty import" in path.read_text()]
