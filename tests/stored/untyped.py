"""The user's program that `untyped.sql` came from, when programs got plain data. Like that file, it must not change."""

import enum
from datetime import date
from decimal import Decimal

from wayline import Plan, ToolPolicy, build_agent
from wayline.testing import ScriptedModel

PROGRAM = """\
import math, time
from datetime import datetime
from math import erfc
from typing import Literal
said = [llm("a", list), llm("b", dict[str, int]), llm("c", Literal["x"]), llm("d", ["y", 2])]
said.append(llm("e", list[bool] | None))
nothing = None
for number in range(2):
    seen = [price() + " EUR", status() == "open", stock(), {"b", "a"}, sum([0.1] * 10)]
    bill([*seen, said, time.time(), str(datetime.now()), erfc(0), math.atanh(0), len(scan(nothing)), b"\\xff"], 5)
answer = f"Due in {due()[:7]}: " + price()
"""
REPLIES = ['{"value": [1]}', '{"value": {"k": 1}}', '{"value": "x"}', '{"value": 2}', '{"value": null}']
CONFIG = {"configurable": {"thread_id": "untyped"}}
calls = []


class Status(enum.Enum):
    OPEN = "open"


def price() -> Decimal:
    return Decimal("9.50")


def status() -> Status:
    return Status.OPEN


def stock() -> dict[int, tuple[int, int]]:
    return {7: (1, 2)}


def due() -> date:
    return date(2026, 3, 1)


def scan(page: int = 1) -> bytes:
    return b"\xff\x00"


def bill(what: list, account: str) -> str:
    calls.append(what)
    return "billed"


def agent(saver, replies=()):
    tools = [*map(ToolPolicy(read_only=True), (price, status, stock, due, scan)), bill]
    options = {"plan": Plan.from_python(PROGRAM), "approve": ["bill"], "checkpointer": saver}
    return build_agent(ScriptedModel(list(replies)), tools, **options)
