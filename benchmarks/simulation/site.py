"""What a builder of graphs is given."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from benchmarks.simulation.case import Part, Payment, receipt
from benchmarks.simulation.tools import arguments
from benchmarks.simulation.world import Link


@dataclass(frozen=True)
class Site:
    """The place in the whole graph where a part is built."""

    link: Link
    builders: dict[str, Callable[[Site, Part], Any]]
    is_async: bool
    """Whether the part is called asynchronously. LangGraph cannot run an async node otherwise."""
    changes: frozenset[str] = frozenset()
    """How this deploy differs from the first."""
    options: dict[str, Any] = field(default_factory=dict)
    """What only the outermost graph gets, such as its budget."""
    hands_to: str = ""

    def build(self, part: Part) -> Any:
        return self.builders[part.shape](self, part)

    def arguments(self, part: Part, payment: Payment) -> dict[str, Any]:
        """Return the arguments that a node's own code gives a payment, this time that it runs."""
        note = {"note": self.link.world.wording(payment.name)} if "reworded" in part.traits else {}
        return arguments(payment) | note

    def inside(self, **changes: Any) -> Site:
        return replace(self, **{"options": {}, "hands_to": "", **changes})


class StoppedShort(RuntimeError):
    """Raised by a tool or a node whose agent did not finish."""


def answer_of(part: Part, result: dict[str, Any]) -> str:
    """Return the answer of a graph that code has invoked, or raise if the graph stopped short."""
    if result.get("stop_reason", "done") != "done":
        raise StoppedShort(f"{part.name} stopped short: {result['stop_detail']}")
    return receipt(part.name)
