"""What the sandbox costs: CPU as a loop grows, and many runs at once beside the same work as tool steps."""

import asyncio
import os
import tempfile
import time
from pathlib import Path
from typing import Any

import psutil

from benchmarks.common import options, runner, table
from wayline import Plan, Step, build_agent
from wayline.testing import ScriptedModel

CALLS = 3


def add(a: int, b: int) -> int:
    return a + b


async def wait(n: int) -> int:
    await asyncio.sleep(1)
    return n


def cpu_seconds() -> float:
    """Of this process and its sandbox workers."""
    workers = [child.cpu_times() for child in psutil.Process().children()]
    ended = os.times().children_user + os.times().children_system
    return time.process_time() + ended + sum(times.user + times.system for times in workers)


def loop_cpu(calls: int, mode: str, is_stored: bool) -> float:
    plan = Plan.from_python(f"answer = 0\nfor n in range({calls}):\n    answer = add(answer, 1)")
    agent = build_agent(ScriptedModel(), [add], plan=plan)
    with tempfile.TemporaryDirectory() as folder, runner(agent, mode, Path(folder, "db") if is_stored else None) as run:
        began = cpu_seconds()
        assert run({"task": "go"})["answer"] == str(calls)
        return cpu_seconds() - began


async def at_once(agent: Any, runs: int) -> float:
    began = time.perf_counter()
    results = await asyncio.gather(*(agent.ainvoke("go") for _ in range(runs)))
    assert {result["answer"] for result in results} == {"1"}
    return time.perf_counter() - began


def main() -> None:
    given = options(__doc__, runs=200, repeats=3)
    rows: list[list[object]] = []
    for mode, is_stored in [("sync", False), ("async", False), ("sync", True), ("async", True)]:
        few, many = (min(loop_cpu(calls, mode, is_stored) for _ in range(given.repeats)) for calls in (100, 1000))
        rows.append([mode, "SQLite" if is_stored else "none", few, many, many / few])
    table(["Mode", "Checkpointer", "CPU s, 100 calls", "CPU s, 1,000 calls", "Ratio"], rows)

    steps = [Step(id=f"E{n + 1}", tool="wait", args={"n": f"#E{n}" if n else 1}) for n in range(CALLS)]
    program = f"answer = 1\nfor _ in range({CALLS}):\n    answer = wait(answer)"
    plans = [Plan(steps=steps, answer=f"#E{CALLS}"), Plan.from_python(program)]
    agents = [build_agent(ScriptedModel(), [wait], plan=plan) for plan in plans]
    plain, looped = (min(asyncio.run(at_once(agent, given.runs)) for _ in range(given.repeats)) for agent in agents)
    table(["Runs at once", "Tool steps, s", "Program, s", "Ratio"], [[given.runs, plain, looped, looped / plain]])


if __name__ == "__main__":
    main()
