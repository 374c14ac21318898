"""CPU and memory of a 1,000-step plan over those of a 100-step one, and what 200 ReAct turns store."""

import itertools
import os
import tempfile
import time
import tracemalloc
from pathlib import Path
from typing import Any

from benchmarks.common import runner, table
from wayline import Budget, Plan, Step, build_agent
from wayline.testing import ScriptedModel, call


def add_one(n: int) -> int:
    return n + 1


def cost(shape: str, size: int, mode: str, stored: bool, memory: bool) -> float:
    """CPU seconds or peak bytes, to build the agent and run it."""
    if memory:
        tracemalloc.start()
    began = time.process_time()
    inputs = [0, *(f"#E{n - 1 if shape == 'chain' else 0}" for n in range(1, size))]
    steps = [Step(id=f"E{n}", tool="add_one", args={"n": given}) for n, given in enumerate(inputs)]
    agent = build_agent(ScriptedModel(), [add_one], plan=Plan(steps=steps, answer=f"#E{size - 1}"))
    with tempfile.TemporaryDirectory() as folder, runner(agent, mode, Path(folder, "db") if stored else None) as run:
        assert run({"task": "go"})["answer"] == str(size if shape == "chain" else 2)
    spent = tracemalloc.get_traced_memory()[1] if memory else time.process_time() - began
    tracemalloc.stop()
    return spent


def stored_bytes(make_agent: Any, turns: int) -> int:
    def page(n: int) -> str:
        """Read a page."""
        return os.urandom(1024).hex()

    agent = make_agent(ScriptedModel([*(call("page", n=n) for n in range(turns)), "read"]), [page])
    with tempfile.TemporaryDirectory() as folder:
        with runner(agent, "sync", Path(folder, "db")) as run:
            assert run({"messages": [("user", "go")]})["messages"][-1].text == "read"
        return sum(file.stat().st_size for file in Path(folder).iterdir())


def wayline_react(model: Any, tools: Any) -> Any:
    return build_agent(model, tools, budget=Budget(model_calls=None))


def main() -> None:
    from langchain.agents import create_agent

    rows = []
    for shape, mode, stored in itertools.product(("chain", "fan"), ("sync", "async"), (False, True)):
        cpu = [min(cost(shape, size, mode, stored, False) for _ in range(3)) for size in (100, 1000)]
        memory = [cost(shape, size, mode, stored, True) for size in (100, 1000)]
        rows.append([shape, mode, "SQLite" if stored else "none", cpu[1] / cpu[0], memory[1] / memory[0], cpu[1]])
    table(["Shape", "Mode", "Checkpointer", "CPU ratio", "Memory ratio", "CPU ms a step"], rows)
    agents = {"Wayline": wayline_react, "create_agent": create_agent}
    sizes = [[name, *(stored_bytes(make, turns) / 1e6 for turns in (100, 200))] for name, make in agents.items()]
    table(["Agent", "MB at 100 turns", "MB at 200 turns"], sizes)


if __name__ == "__main__":
    main()
