"""The payment tools: one for each kind of mark, under each kind of approval."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from langgraph.config import get_config

from benchmarks.simulation.case import APPROVAL_MINUTES, LIMIT, NEIGHBOUR, Payment
from benchmarks.simulation.mishaps import Declined
from benchmarks.simulation.world import Link
from wayline import ToolPolicy


@dataclass(frozen=True)
class Kind:
    policy: dict[str, Any] = field(default_factory=dict)
    takes_key: bool = False
    needs: str = ""
    weight: float = 1

    @property
    def may_be_reworded(self) -> bool:
        """Whether a call with another note is still the same write."""
        return "identity" in self.policy

    @property
    def may_be_insisted_on(self) -> bool:
        """Whether ReAct is held from repeating a success. With no marks, such a repeat counts as deliberate."""
        return self.takes_key or self.may_be_reworded


KINDS = {
    "unmarked": Kind(weight=3),
    "keyed": Kind(takes_key=True, weight=2),
    "identity": Kind({"identity": ["order"]}, needs="identity"),
    "keyed_identity": Kind({"identity": ["order"]}, takes_key=True, needs="identity"),
    "repeatable": Kind({"safe_to_repeat": True, "backoff": 0}, weight=0.5),
    "fails_with": Kind({"fails_with": [Declined]}, needs="fails_with", weight=0.5),
}
APPROVALS: dict[str, dict[str, Any]] = {
    "free": {},
    "asks": {"needs_approval": True},
    "rule": {"needs_approval": lambda call: call.args["amount"] > LIMIT},
    "expires": {"needs_approval": True, "approval_timeout": APPROVAL_MINUTES * 60},
}


def payment_tool(link: Link, payment: Payment, *, is_async: bool = False) -> Callable[..., Any]:
    """Return the tool that makes this payment, and any other of its kind."""
    kind = KINDS[payment.kind]
    is_repeatable = kind.policy.get("safe_to_repeat", False)

    def start(order: str, amount: int, note: str) -> str:
        if get_config()["configurable"]["thread_id"].endswith(NEIGHBOUR):
            order += NEIGHBOUR
        must_ask = replace(payment, amount=amount).must_ask
        link.tell("start", order, amount=amount, note=note, must_ask=must_ask)
        return order

    def keyed(order: str, amount: int, note: str, idempotency_key: str) -> str:
        return link.finish_payment(start(order, amount, note), idempotency_key, is_repeatable)

    def plain(order: str, amount: int, note: str) -> str:
        return keyed(order, amount, note, "")

    async def keyed_async(order: str, amount: int, note: str, idempotency_key: str) -> str:
        # A request that has been sent goes on though its sender is cancelled.
        order = start(order, amount, note)
        try:
            return await asyncio.to_thread(link.finish_payment, order, idempotency_key, is_repeatable)
        except asyncio.CancelledError:
            if not link.is_cut:
                link.world.note("cancelled", order)
            raise

    async def plain_async(order: str, amount: int, note: str) -> str:
        return await keyed_async(order, amount, note, "")

    with_key, without_key = (keyed_async, plain_async) if is_async else (keyed, plain)
    tool = with_key if kind.takes_key else without_key
    tool.__name__, tool.__doc__ = payment.tool, "Pay for an order."
    policy = kind.policy | APPROVALS[payment.approval]
    return ToolPolicy(**policy)(tool) if policy else tool


def arguments(payment: Payment) -> dict[str, Any]:
    return {"order": payment.name, "amount": payment.amount, "note": "as agreed"}
