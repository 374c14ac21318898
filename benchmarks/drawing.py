"""The time to make a long run's report and to open it in Chromium, and its size."""

import random
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.common import table
from tests.browser import chromium
from wayline import Budget, Plan, Step, build_agent, draw
from wayline.testing import ScriptedModel, call


def page(n: Any) -> str:
    """Read a page."""
    return random.randbytes(1024).hex()


def plan(steps: int) -> Any:
    chance = random.Random(0)
    earlier = [[f"E{m}" for m in chance.sample(range(n), min(n, 2))] for n in range(steps)]
    fixed = Plan(steps=[Step(id=f"E{n}", tool="page", args={"n": n}, after=after) for n, after in enumerate(earlier)])
    return build_agent(ScriptedModel(["read"]), [page], plan=fixed).invoke({"task": "go"})


def react(turns: int) -> Any:
    model = ScriptedModel([*(call("page", n=n) for n in range(turns)), "read"])
    return build_agent(model, [page], budget=Budget(model_calls=None)).invoke({"task": "go"})


def loop(calls: int) -> Any:
    program = Plan.from_python(f"for n in range({calls}):\n    answer = page(n)")
    return build_agent(ScriptedModel([]), [page], plan=program).invoke({"task": "go"})


def seconds_to_open(browser: Any, report: Path) -> float:
    """From asking for the file until the page is drawn, and has answered a click on a row."""
    tab = browser.new_page()
    began = time.perf_counter()
    tab.goto(report.as_uri())
    tab.locator(".canvas svg").wait_for()
    tab.locator(".entry.node").nth(1).click()
    tab.locator(".details.has-row").wait_for()
    tab.evaluate("new Promise((painted) => requestAnimationFrame(() => setTimeout(painted)))")
    seconds = time.perf_counter() - began
    tab.close()
    return seconds


def main() -> None:
    results = {
        "a plan of 200 steps": plan(200),
        "200 ReAct turns": react(200),
        "a loop of 1,000 calls": loop(1000),
        "1,000 ReAct turns": react(1000),
    }
    rows = []
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        for name, result in results.items():
            assert result["stop_reason"] == "done", result["stop_detail"]
            began = time.perf_counter()
            report = draw(result).save(Path(folder, "run.html"))
            seconds = time.perf_counter() - began
            rows.append([name, seconds, seconds_to_open(browser, report), report.stat().st_size / 1e6])
    table(["Run, with 2 KB results", "Seconds to make", "Seconds to open", "MB"], rows)


if __name__ == "__main__":
    main()
