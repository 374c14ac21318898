"""An agent that pays item after item, and a gate that holds one of its payments for a test."""

import asyncio
import threading
import time

from langgraph.checkpoint.sqlite import SqliteSaver

from wayline import Plan, build_agent
from wayline.testing import ScriptedModel

LONG = 60
"""Seconds that no test waits for unless it fails."""


class Gate:
    """Logs payments, and holds that of the item `at` until it is opened, as it is at the end of a `with`."""

    def __init__(self, at=None):
        self.paid, self.on_payment = [], lambda: None
        self._at, self._reached, self._open = at, threading.Event(), threading.Event()

    def pay(self, item: int) -> str:
        """Pay for an item."""
        self.paid.append(item)
        self.on_payment()
        if item == self._at:
            self._reached.set()
            assert self._open.wait(LONG)
        return "paid"

    def wait(self):
        assert self._reached.wait(LONG)

    async def reached(self):
        await asyncio.to_thread(self.wait)

    def open(self):
        self._open.set()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.open()


def payer(gate, items, first=0, **options):
    plan = Plan.from_python(f"for item in range({first}, {first + items}):\n    pay(item)\nanswer = 'ok'")
    return build_agent(ScriptedModel(lambda messages: "CANNOT: no"), [gate.pay], plan=plan, **options)


def saver_at(address):
    if not address.startswith("postgresql:"):
        return SqliteSaver.from_conn_string(address)
    from langgraph.checkpoint.postgres import PostgresSaver

    return PostgresSaver.from_conn_string(address)


def hold_thread(address, thread, is_paying):
    """Stay in the middle of a payment, in a process of its own."""
    gate = Gate()
    gate.on_payment = lambda: (is_paying.set(), time.sleep(2 * LONG))
    with saver_at(address) as saver:
        payer(gate, 1, checkpointer=saver).invoke("Pay.", thread)
