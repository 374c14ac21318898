"""What programs cost in CPU: a call while many rows are held, a long loop with kills, and many runs at once."""

import asyncio
import multiprocessing
import os
import re
import signal
import tempfile
import time
from pathlib import Path
from typing import Any

import pandas as pd
import psutil

from benchmarks.common import options, runner, table
from wayline import Plan, Step, ToolPolicy, build_agent
from wayline.testing import ScriptedModel

CALLS = 3
SLOW_CALLS = 200


async def wait(n: int) -> int:
    await asyncio.sleep(1)
    return n


def cpu_seconds() -> float:
    """Of this process and its sandbox workers."""
    workers = [child.cpu_times() for child in psutil.Process().children()]
    ended = os.times().children_user + os.times().children_system
    return time.process_time() + ended + sum(times.user + times.system for times in workers)


def call_cpu(count: int, form: str, mode: str) -> float:
    """The milliseconds for each call of a 60 ms tool, in a loop over `count` rows."""
    marks = []

    @ToolPolicy(read_only=True)
    def customers() -> Any:
        rows = [{"id": n, "name": f"Customer {n}", "note": f"{n} " + "x" * 200} for n in range(count)]
        return pd.DataFrame(rows) if form == "DataFrame" else rows

    def mail(customer: dict[str, Any]) -> str:
        if customer["id"] in (0, SLOW_CALLS):
            marks.append(cpu_seconds())
        time.sleep(0.06)
        return "sent"

    program = f"for row in customers():\n    mail(row)\n    if row['id'] == {SLOW_CALLS}:\n        return 'ok'"
    agent = build_agent(ScriptedModel(), [customers, mail], plan=Plan.from_python(program))
    with tempfile.TemporaryDirectory() as folder, runner(agent, mode, Path(folder, "db")) as run:
        assert run({"task": "go"})["answer"] == "ok"
    return (marks[1] - marks[0]) / SLOW_CALLS * 1000


def pay_all(folder: Path, writes: int, mode: str, killed_at: int | None, is_resumed: bool) -> None:
    """Run or resume the loop in this process, and add its CPU to a file. The kill comes just after a payment."""

    def note_cpu() -> None:
        with (folder / "cpu").open("a") as file:
            print(cpu_seconds() - began, file=file)

    def pay(n: int) -> int:
        print(n, file=payments, flush=True)
        if n == killed_at:
            note_cpu()
            os.kill(os.getpid(), signal.SIGKILL)
        return n

    program = f"answer = 0\nfor n in range({writes}):\n    answer += pay(n)"
    agent = build_agent(ScriptedModel(), [pay], plan=Plan.from_python(program))
    with (folder / "payments").open("a") as payments, runner(agent, mode, folder / "db") as run:
        began = cpu_seconds()
        if is_resumed:
            (write,) = run(None, "unknown_writes")
            run(None, "resolve_write", write.key, happened=True, result=write.args["n"])
        assert run(None if is_resumed else {"task": "go"})["answer"] == str(sum(range(writes)))
        note_cpu()


def loop_cpu(writes: int, mode: str, killed_after: float | None) -> float:
    """The seconds for a loop of writes on SQLite, over its processes. Each write must be made once, in order."""
    killed_at = None if killed_after is None else int(writes * killed_after)
    lives = [(None, False, 0)] if killed_at is None else [(killed_at, False, -signal.SIGKILL), (None, True, 0)]
    with tempfile.TemporaryDirectory() as folder:
        for at, is_resumed, exit_code in lives:
            given = Path(folder), writes, mode, at, is_resumed
            process = multiprocessing.get_context("spawn").Process(target=pay_all, args=given)
            process.start()
            process.join()
            assert process.exitcode == exit_code
        assert Path(folder, "payments").read_text().split() == [str(n) for n in range(writes)]
        return sum(map(float, Path(folder, "cpu").read_text().split()))


async def at_once(agent: Any, runs: int) -> float:
    began = time.perf_counter()
    results = await asyncio.gather(*(agent.ainvoke("go") for _ in range(runs)))
    assert {result["answer"] for result in results} == {"1"}
    return time.perf_counter() - began


def holding(given: Any) -> None:
    rows = []
    for form in ("list", "DataFrame"):
        for mode in ("sync", "async"):
            few, many = (min(call_cpu(count, form, mode) for _ in range(given.repeats)) for count in (500, 50_000))
            rows.append([form, mode, few, many, many / few])
    table(["The rows are a", "Mode", "CPU ms a call, 500 rows", "50,000 rows", "Ratio"], rows)


def looping(given: Any) -> None:
    rows = []
    for mode, killed_after in [("sync", None), ("sync", 0.01), ("sync", 0.5), ("sync", 0.99), ("async", 0.5)]:
        few, many = (loop_cpu(writes, mode, killed_after) for writes in (given.writes, 10 * given.writes))
        rows.append([mode, f"{killed_after:.0%}" if killed_after else "no kill", few, many, many / few])
    table(["Mode", "Killed after", f"CPU s, {given.writes:,} writes", f"{10 * given.writes:,} writes", "Ratio"], rows)


def crowding(given: Any) -> None:
    steps = [Step(id=f"E{n + 1}", tool="wait", args={"n": f"#E{n}" if n else 1}) for n in range(CALLS)]
    program = f"answer = 1\nfor _ in range({CALLS}):\n    answer = wait(answer)"
    plans = [Plan(steps=steps, answer=f"#E{CALLS}"), Plan.from_python(program)]
    agents = [build_agent(ScriptedModel(), [wait], plan=plan) for plan in plans]
    plain, looped = (min(asyncio.run(at_once(agent, given.runs)) for _ in range(given.repeats)) for agent in agents)
    table(["Runs at once", "Tool steps, s", "Program, s", "Ratio"], [[given.runs, plain, looped, looped / plain]])


def main() -> None:
    given = options(__doc__, only="", writes=5000, runs=200, repeats=3)
    for part in (holding, looping, crowding):
        if re.search(given.only, part.__name__):
            part(given)


if __name__ == "__main__":
    main()
