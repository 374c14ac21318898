"""A frozen plan beside the strategy that it came from, and ReAct, on three made-up task families."""

import random
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.common import options, table
from wayline import Budget, build_agent, chat_model, compare, freeze
from wayline.tools import calculator

PARTS = [
    "bolts",
    "hinges",
    "valves",
    "gaskets",
    "springs",
    "washers",
    "rivets",
    "bearings",
    "clamps",
    "nozzles",
    "filters",
    "gears",
    "fuses",
]
PEAKS = [
    "Arvo",
    "Belka",
    "Corran",
    "Dunmore",
    "Eskil",
    "Farrow",
    "Galt",
    "Hesper",
    "Ivar",
    "Jorund",
    "Kestrel",
    "Lomond",
    "Mirren",
]
PEOPLE = [
    "Amara",
    "Bruno",
    "Chen",
    "Dalia",
    "Emre",
    "Farah",
    "Goran",
    "Hana",
    "Idris",
    "Jonas",
    "Keiko",
    "Luis",
    "Mona",
]
_chance = random.Random(0)
PRICES = dict(zip(PARTS, _chance.sample(range(21, 99), 13), strict=True))
HEIGHTS = dict(zip(PEAKS, sorted(_chance.sample(range(900, 4000), 13), reverse=True), strict=True))
MANAGERS = dict(zip(PEOPLE, PEOPLE[5:] + PEOPLE[:5], strict=True))
DESKS = dict(zip(PEOPLE, _chance.sample(range(100, 999), 13), strict=True))


def unit_price(part: str) -> int:
    """The price of one part."""
    return PRICES[part.lower().removesuffix("s") + "s"]


def height(peak: str) -> int:
    """A peak's height in metres."""
    return HEIGHTS[peak]


def manager_of(employee: str) -> str:
    """Who manages an employee."""
    return MANAGERS[employee]


def desk(person: str) -> int:
    """The number of a person's desk."""
    return DESKS[person]


def cost_task(n: int, reworded: bool) -> tuple[str, int]:
    part, count = PARTS[n], 3 + n
    return (
        f"I want to buy {count} {part}. What will I pay?" if reworded else f"What do {count} {part} cost?"
    ), count * PRICES[part]


def height_task(n: int, reworded: bool) -> tuple[str, int]:
    high, low = sorted([PEAKS[n], PEAKS[(n + 4) % 13]])
    wording = f"By how many metres does {high} top {low}?" if reworded else f"How much higher is {high} than {low}?"
    return wording, HEIGHTS[high] - HEIGHTS[low]


def desk_task(n: int, reworded: bool) -> tuple[str, int]:
    who = PEOPLE[n]
    return (
        f"Find the desk of whoever manages {who}." if reworded else f"What is the desk number of the manager of {who}?"
    ), DESKS[MANAGERS[who]]


FAMILIES: dict[str, tuple[Callable[[int, bool], tuple[str, int]], list[Any]]] = {
    "cost of an order": (cost_task, [unit_price, calculator]),
    "difference in height": (height_task, [height, calculator]),
    "a manager's desk": (desk_task, [manager_of, desk]),
}


def main() -> None:
    given = options(__doc__, save=Path("frozen.jsonl"), react=10)
    model, budget = chat_model(grammar=False), Budget(model_calls=8)
    found: dict[str, list[Any]] = {family: [] for family in FAMILIES}

    def measure(name: str, family: str, tasks: slice, **settings: Any) -> Any:
        """Of a family's 13 tasks, three are to freeze from. Of the ten unseen ones, half are worded another way."""
        make, tools = FAMILIES[family]
        listed = [dict(zip(("task", "expected"), make(n, n >= 3 and n % 2 == 0), strict=True)) for n in range(13)]
        agent = build_agent(model, tools, budget=budget, **settings)
        report = compare({name: agent}, listed[tasks], concurrency=1, save=given.save)
        print(family, report.rows[0].cells(), file=sys.stderr, flush=True)
        return report

    for family, rows in found.items():
        plan = freeze(measure("hybrid", family, slice(3), strategy="hybrid").results("hybrid"))
        print(plan.to_yaml(), file=sys.stderr)
        rows += measure("hybrid", family, slice(3, None), strategy="hybrid").rows
        rows += measure("frozen", family, slice(3, None), plan=plan).rows
    for family, rows in found.items():
        rows += measure("react", family, slice(3, 3 + given.react), strategy="react").rows
    lines = [
        [
            family,
            *(f"{row.accuracy:.0%}, {row.tokens:,.0f}" for row in rows),
            *(rows[1].tokens / rows[n].tokens for n in (0, 2)),
        ]
        for family, rows in found.items()
    ]
    table(["Family", "hybrid: right, tokens", "frozen", "react", "Frozen tokens over hybrid's", "Over react's"], lines)


if __name__ == "__main__":
    main()
