"""Wall time over critical path, on AsyncHow's graphs: Wayline, `Send` waves, and a serial run."""

import asyncio
import graphlib
import operator
import random
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Annotated, Any, TypedDict

from langgraph.graph import END, START, StateGraph
from langgraph.types import Send

from benchmarks.common import options, read, runner, table
from wayline import Plan, Step, build_agent
from wayline.testing import ScriptedModel

CRITICAL_PATH = 2.0
Nodes = dict[str, tuple[float, list[str]]]


def scaled(graph: dict[str, Any]) -> Nodes:
    nodes = {f"E{node['id']}": (node["seconds"], [f"E{id}" for id in node["deps"]]) for node in graph["nodes"]}
    ends: dict[str, float] = {}
    for id in graphlib.TopologicalSorter({id: needs for id, (_, needs) in nodes.items()}).static_order():
        ends[id] = nodes[id][0] + max((ends[need] for need in nodes[id][1]), default=0)
    return {id: (seconds * CRITICAL_PATH / max(ends.values()), needs) for id, (seconds, needs) in nodes.items()}


def work(seconds: float) -> str:
    time.sleep(seconds)
    return "ok"


async def async_work(seconds: float) -> str:
    await asyncio.sleep(seconds)
    return "ok"


def wayline(nodes: Nodes, mode: str, concurrency: int = 32) -> Any:
    tool = work if mode == "sync" else async_work
    steps = [Step(id=id, tool=tool.__name__, args={"seconds": s}, after=needs) for id, (s, needs) in nodes.items()]
    return build_agent(ScriptedModel(), [tool], plan=Plan(steps=steps, answer="ok"), concurrency=concurrency)


class Waves(TypedDict):
    task: str
    done: Annotated[list[str], operator.add]


def send_waves(nodes: Nodes) -> Any:
    async def step(id: Any) -> dict[str, list[str]]:
        await async_work(nodes[id][0])
        return {"done": [id]}

    def ready(state: Waves) -> Any:
        done = set(state["done"])
        return [Send("step", id) for id, (_, needs) in nodes.items() if id not in done and done >= set(needs)] or END

    builder = StateGraph(Waves).add_node("wave", lambda state: {}).add_node(step)
    return builder.add_edge(START, "wave").add_edge("step", "wave").add_conditional_edges("wave", ready).compile()


def measure(nodes: Nodes, scheduler: str, mode: str, stored: bool) -> float:
    time.sleep(random.SystemRandom().uniform(0, 0.6))  # or the workers would all start, and all end, together
    graph = send_waves(nodes) if scheduler == "Send waves" else wayline(nodes, mode, 1 if scheduler == "serial" else 32)
    with tempfile.TemporaryDirectory() as folder, runner(graph, mode, Path(folder, "db") if stored else None) as run:
        if stored:
            run(None, "get_state")  # makes the tables
        began = time.perf_counter()
        result = run({"task": "go"})
        seconds = time.perf_counter() - began
    assert result.get("stop_reason", "done") == "done"
    return seconds / CRITICAL_PATH


def main() -> None:
    given = options(__doc__, data=Path("data"), graphs=100, workers=10)
    parallel = [graph for graph in read(given.data, "dag_asynchow_timed") if graph["valid"] and graph["width"] > 1]
    sample = [scaled(graph) for graph in random.Random(0).sample(parallel, given.graphs)]
    cases = [("Wayline", mode, stored) for stored in (False, True) for mode in ("sync", "async")]
    rows = []
    with ProcessPoolExecutor(given.workers) as pool:  # the graphs sleep, so several can be timed at once
        for case in [*cases, ("Send waves", "async", False), ("serial", "async", False)]:
            ratios = [job.result() for job in [pool.submit(measure, nodes, *case) for nodes in sample]]
            rows.append([*case[:2], "SQLite" if case[2] else "none", statistics.median(ratios), max(ratios)])
    table(["Scheduler", "Mode", "Checkpointer", "Median", "Worst"], rows)


if __name__ == "__main__":
    main()
