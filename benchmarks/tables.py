"""The CPU of handing a table from one tool to the next, at two sizes and with no checkpointer."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.common import options, table
from benchmarks.programs import cpu_seconds
from wayline import Plan, Step, build_agent
from wayline.state.tables import names_in
from wayline.testing import ScriptedModel, call

FEW, MANY = 2_000, 200_000


def sales(count: int) -> pd.DataFrame:
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "order": [f"A{number}" for number in range(count)],
            "region": random.choice(["North", "East", "South", "West"], count),
            "day": pd.Timestamp("2026-01-01") + pd.to_timedelta(random.integers(365, size=count), "D"),
            "units": random.integers(1, 9, count),
            "amount": random.random(count),
        }
    )


def react(messages: list[Any]) -> Any:
    results = [message.content for message in messages if message.type == "tool"]
    if len(results) == 1:
        return call("count", table=names_in(results)[0])
    return results[-1] if results else call("load")


STEPS = [Step(id="E1", tool="load"), Step(id="E2", tool="count", args={"table": "#E1"})]
WAYS = {
    "A program's plain calls": Plan.from_python("table = load()\nanswer = count(table)"),
    "In a program's loop": Plan.from_python("for n in range(1):\n    table = load()\n    answer = count(table)"),
    "Through a tool that returns it": Plan.from_python("table = load()\nsame = check(table)\nanswer = count(same)"),
    "A plan of steps": Plan(steps=STEPS, answer="#E2"),
    "ReAct": None,
}


def batch(plan: Plan | None, frame: pd.DataFrame, runs: int) -> Callable[[], float]:
    """Return a function that measures the CPU of a run, in milliseconds. The tools themselves do next to nothing."""

    def load() -> pd.DataFrame:
        return frame

    def check(table: pd.DataFrame) -> pd.DataFrame:
        return table

    def count(table: pd.DataFrame) -> int:
        return len(table)

    agent = build_agent(ScriptedModel(react), [load, check, count], plan=plan)

    def measure() -> float:
        began = cpu_seconds()
        assert {agent.invoke("How many?")["answer"] for _ in range(runs)} == {str(len(frame))}
        return 1000 * (cpu_seconds() - began) / runs

    return measure


def main() -> None:
    given, frames = options(__doc__, runs=20, repeats=3), [sales(FEW), sales(MANY)]
    rows: list[list[object]] = []
    for name, plan in WAYS.items():
        batches = [batch(plan, frame, given.runs) for frame in frames]
        few, many = map(min, zip(*([measure() for measure in batches] for _ in range(given.repeats)), strict=True))
        rows.append([name, f"{few:.1f}", f"{many:.1f}", f"{many / few:.2f}"])
    table(["The table passes", f"CPU ms, {FEW:,} rows", f"CPU ms, {MANY:,} rows", "Ratio"], rows)


if __name__ == "__main__":
    main()
