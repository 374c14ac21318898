"""The time to draw a 200-step run, and the size of its report."""

import random
import time
from typing import Any

from benchmarks.common import table
from wayline import Budget, Plan, Step, build_agent, draw
from wayline.testing import ScriptedModel, call


def page(n: Any) -> str:
    """Read a page."""
    return random.randbytes(1024).hex()


def runs() -> dict[str, Any]:
    chance = random.Random(0)
    earlier = [[f"E{m}" for m in chance.sample(range(n), min(n, 2))] for n in range(200)]
    plan = Plan(steps=[Step(id=f"E{n}", tool="page", args={"n": n}, after=after) for n, after in enumerate(earlier)])
    react = ScriptedModel([*(call("page", n=n) for n in range(200)), "read"])
    return {
        "a plan of 200 steps": build_agent(ScriptedModel(["read"]), [page], plan=plan).invoke({"task": "go"}),
        "200 ReAct turns": build_agent(react, [page], budget=Budget(model_calls=None)).invoke({"task": "go"}),
    }


def main() -> None:
    rows = []
    for name, result in runs().items():
        began = time.perf_counter()
        size = len(draw(result).html.encode())
        rows.append([name, time.perf_counter() - began, size / 1e6])
    table(["Run, with 2 KB results", "Seconds", "MB"], rows)


if __name__ == "__main__":
    main()
