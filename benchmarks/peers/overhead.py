"""Tokens, latency, client CPU and start time, on a mock model. This measures overhead, not skill."""

import contextlib
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.common import options, table
from benchmarks.peers.nestful import Case, cases
from benchmarks.peers.process import PEERS, Contender
from benchmarks.peers.wire import Wire, scripted

MODEL_SECONDS, TOOL_SECONDS = 0.6, 0.3
OURS = {name: {"strategy": name} for name in ("rewoo", "hybrid", "react")} | {
    "rewoo, read-only tools": {"strategy": "rewoo", "read_only": True}
}


@contextlib.contextmanager
def contenders(wire: Wire, ours: list[str]) -> Iterator[dict[str, Contender]]:
    with contextlib.ExitStack() as stack:
        made = {name: Contender("wayline", wire.url, turns=300, **OURS[name]) for name in ours}
        made |= {name: Contender(name, wire.url, turns=300) for name in PEERS}
        yield {name: stack.enter_context(contender) for name, contender in made.items()}


def run_case(wire: Wire, name: str, contender: Contender, case: Case, seconds: float = 0.0) -> dict[str, Any]:
    wire.answer = scripted(case.replies(plans=name.startswith(("rewoo", "hybrid"))))
    row = contender.run(case.task, [{**tool, "seconds": seconds} for tool in case.tools]) | wire.spent()
    return row | {"whole": not row["error"] and row["tool_calls"] == len(case.plan.steps)}


def tokens(work: list[Case]) -> None:
    with Wire() as wire, contenders(wire, ["rewoo", "react"]) as all_:
        runs = [{name: run_case(wire, name, each, case) for name, each in all_.items()} for case in work]
    whole = [run for run in runs if all(row["whole"] for row in run.values())]
    print(f"Every contender made every gold call on {len(whole)} of {len(runs)} graphs, and only those count.")
    mean = {
        name: {k: statistics.mean(run[name][k] for run in whole) for k in ("calls", "read", "written", "schema")}
        for name in all_
    }
    total = {name: spent["read"] + spent["written"] for name, spent in mean.items()}
    table(
        ["Contender", "Model calls", "Tokens", "Of those, a reply schema", "Over create_agent"],
        [
            [
                name,
                f"{spent['calls']:.1f}",
                f"{total[name]:,.0f}",
                f"{spent['schema']:,.0f}",
                total[name] / total["create_agent"],
            ]
            for name, spent in mean.items()
        ],
    )


def latency(work: list[Case]) -> None:
    with Wire() as wire, contenders(wire, ["rewoo", "hybrid", "rewoo, read-only tools"]) as all_:
        for name, contender in all_.items():
            run_case(wire, name, contender, work[0])  # warms up
        wire.seconds, ratios = MODEL_SECONDS, {name: list[float]() for name in all_}
        for case in work:
            line = 2 * MODEL_SECONDS + len(case.rounds) * TOOL_SECONDS
            for name, contender in all_.items():
                row = run_case(wire, name, contender, case, TOOL_SECONDS)
                ratios[name] += [row["seconds"] / line] if row["whole"] else []
    rows = [[name, len(found), statistics.median(found), max(found)] for name, found in ratios.items()]
    table(["Contender", "Graphs", "Median", "Worst"], rows)


def cpu(rounds: int) -> None:
    schema = {"type": "object", "properties": {"page": {"type": "integer"}}, "required": ["page"]}
    tools = [{"name": "read", "description": "Read a page.", "schema": schema, "result": "lorem ipsum " * 170}]
    rows = []
    with Wire() as wire, contenders(wire, ["react"]) as all_:

        def per_turn(contender: Contender, turns: int, way: str) -> float:
            wire.answer = scripted([*([("read", {"page": page})] for page in range(turns)), "Done."])
            row = contender.run("Read the book.", tools, way)
            assert not row["error"] and row["tool_calls"] == turns, row
            return float(1000 * row["cpu"] / turns)

        for way in ("sync", "async", "streamed"):
            able = {name: each for name, each in all_.items() if (name, way) != ("smolagents", "async")}
            for turns, repeats in ((2, 1), (10, 7 * rounds), (200, rounds)):
                runs = [{name: per_turn(each, turns, way) for name, each in able.items()} for _ in range(repeats)]
                ms = {name: statistics.median(run[name] for run in runs) for name in able}
                cells = [f"{ms[name]:.1f}" if name in ms else "" for name in all_]
                if turns > 2:  # 2 turns warm up
                    rows.append([way, turns, *cells, ms["react"] / ms["create_agent"]])
    table(["Way", "Turns", "Wayline", *PEERS, "Over create_agent"], rows)


def start() -> None:
    def seconds(*command: str | Path) -> float:
        began = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True)
        return time.perf_counter() - began

    commands = {
        "wayline --help": [Path(sys.executable).with_name("wayline"), "--help"],
        "python -c pass": [sys.executable, "-c", "pass"],
    }
    table(
        ["Command", "Seconds"],
        [[name, statistics.median(seconds(*c) for _ in range(11))] for name, c in commands.items()],
    )


def main() -> None:
    given = options(__doc__, parts="tokens,latency,cpu,start", data=Path("data"), graphs=100, timed=8, rounds=3)
    parts = {
        "tokens": lambda: tokens(cases(given.data)[: given.graphs]),
        "latency": lambda: latency(cases(given.data)[: given.timed]),
        "cpu": lambda: cpu(given.rounds),
        "start": start,
    }
    for part in given.parts.split(","):
        parts[part]()


if __name__ == "__main__":
    main()
