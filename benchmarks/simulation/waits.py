"""The waits before a payment, as a program's text and as a node's code. Both tell the world as each begins and ends."""

import asyncio
import random
import zlib
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

from langgraph.config import get_config

from benchmarks.simulation.case import NEIGHBOUR, TIMEOUT, Payment, Wait
from benchmarks.simulation.world import Link
from wayline import ToolPolicy

_VERBS = {"sleep": "sleep", "event": "wait_for", "question": "ask_user"}
FUNCTION = f"""\
def wait(name, type, subject, seconds, gives_up, beside):
    arrive(name, beside)
    try:
        if type == 'sleep':
            got = sleep(seconds)
        elif type == 'event':
            got = wait_for(subject, timeout=seconds)
        else:
            got = ask_user(subject, timeout=seconds)
    except TimeoutError:
        woke(name, {TIMEOUT!r}, draw())
        if gives_up:
            raise
        return
    woke(name, got, draw())"""
"""What a program with waits begins with."""


def function_for(payment: Payment, call: str, beside: Sequence[str], chance: random.Random) -> str:
    """Return a function that waits and then makes `call`. `beside` is what the branches beside it do first."""
    beside = sorted({*beside, *payment.first_steps})
    rows = [
        (wait.name, wait.type, wait.subject, _seconds(wait), wait.gives_up, beside if wait.name in beside else [])
        for wait in payment.waits
    ]
    calls, each = [f"wait{row}" for row in rows], "wait(row[0], row[1], row[2], row[3], row[4], row[5])"
    if payment.waits_at_once:
        body = chance.choice([[f"parallel({', '.join(calls)})"], [f"parallel({each} for row in {rows})"]])
    else:
        body = chance.choice([calls, [f"for row in {rows}:", f"    {each}"]])
    return "\n    ".join([f"def settle_{payment.name}():", *body, f"return {call}"])


def reporting_tools(link: Link) -> list[Callable[..., Any]]:
    """Return the tools by which a program tells the world of its waits."""

    def arrive(name: str, beside: list[str]) -> None:
        """Say that a wait begins."""
        _arrive(link, name, _graph(), beside=beside, is_in_program=True)

    def draw() -> int:
        """Draw a ticket. Every branch makes this same call, so only the order of a replay says whose is whose."""
        with link.world.lock:
            link.tell("drawn", "")
            return len(link.world.events("drawn"))

    def woke(name: str, got: str | None, ticket: int) -> None:
        """Say how a wait has ended."""
        _woke(link, name, _graph(), got, ticket=ticket)

    return [ToolPolicy(read_only=True)(tool) for tool in (arrive, draw, woke)]


def wait_in_node(link: Link, runtime: Any, payment: Payment) -> None:
    for wait in payment.waits:
        _arrive(link, wait.name, _place())
        try:
            got = _verb(runtime, wait)
        except TimeoutError:
            got = TIMEOUT
        _end_in_node(link, wait, got)


async def await_in_node(link: Link, runtime: Any, payment: Payment) -> None:
    async def to_its_end(wait: Wait) -> None:
        try:
            got = await _verb(runtime, wait, "a")
        except TimeoutError:
            got = TIMEOUT
        await asyncio.to_thread(_end_in_node, link, wait, got)

    for group in [payment.waits] if payment.waits_at_once else [[wait] for wait in payment.waits]:
        for wait in group:
            await asyncio.to_thread(_arrive, link, wait.name, _place())
        for error in filter(None, await asyncio.gather(*map(to_its_end, group), return_exceptions=True)):
            raise error


def _verb(runtime: Any, wait: Wait, prefix: str = "") -> Any:
    verb, limit = getattr(runtime, prefix + _VERBS[wait.type]), wait.minutes and timedelta(minutes=wait.minutes)
    return verb(limit) if wait.type == "sleep" else verb(wait.subject, timeout=limit)


def _seconds(wait: Wait) -> int | None:
    return wait.minutes and wait.minutes * 60


def _place() -> str:
    """Return LangGraph's name for this visit to a node."""
    return get_config()["metadata"]["langgraph_checkpoint_ns"]


def _graph() -> str:
    """Return the same without the node: the name of this call of its graph, which outlasts a replan."""
    return f"{_place().rpartition('|')[0]}|"


def _short(place: str) -> str:
    return "/".join(f"{zlib.crc32(each.encode()):x}" for each in place.rpartition("|")[::2])


def _arrive(link: Link, name: str, place: str, **facts: Any) -> None:
    if not get_config()["configurable"]["thread_id"].endswith(NEIGHBOUR):  # nothing is to wake that thread
        link.tell("arrive", name, place=_short(place), **facts)
        link.reach(f"arriving {name}")
        link.count_stores(f"pausing {name}")


def _woke(link: Link, name: str, place: str, got: str | None, **facts: Any) -> None:
    link.tell("woke", name, place=_short(place), got=got, **facts)
    link.reach(f"woken {name}")


def _end_in_node(link: Link, wait: Wait, got: str | None) -> None:
    _woke(link, wait.name, _place(), got)
    if got == TIMEOUT and wait.gives_up:
        raise GaveUp(wait.name)


class GaveUp(RuntimeError):
    """A node's wait has timed out, and the node does not go on without what it waited for."""
