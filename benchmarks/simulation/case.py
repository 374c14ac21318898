"""A case as data: the graph to build, the payments to make, the route to call it by, and what goes wrong."""

from __future__ import annotations

import random
from collections.abc import Iterator
from dataclasses import dataclass

LIMIT = 100
"""Under an approval rule, a payment above this amount waits for a person."""
NEIGHBOUR = "-neighbour"
"""Ends the id of the other thread in a batch, and the names of that thread's orders in the log."""


@dataclass(frozen=True)
class Payment:
    """An order that is to be paid once."""

    name: str
    kind: str
    approval: str
    amount: int

    @property
    def tool(self) -> str:
        return f"pay_{self.kind}_{self.approval}"

    @property
    def must_ask(self) -> bool:
        return self.approval == "asks" or (self.approval == "rule" and self.amount > LIMIT)

    def __str__(self) -> str:
        return f"{self.name}: {self.tool}({self.amount})"


@dataclass(frozen=True)
class Part:
    """A graph, with the payments that it makes and the graphs inside it."""

    name: str
    shape: str
    traits: tuple[str, ...]
    jobs: tuple[Payment | Part, ...]

    def walk(self) -> Iterator[Payment | Part]:
        yield self
        for job in self.jobs:
            yield from job.walk() if isinstance(job, Part) else [job]

    def __str__(self) -> str:
        inside = (f"  {line}" for job in self.jobs for line in str(job).splitlines())
        return "\n".join([f"{self.name}: {', '.join([self.shape, *self.traits])}", *inside])


@dataclass(frozen=True)
class Trouble:
    """A mishap, and the moment at which it strikes, such as "after o3" for just after that order's effect."""

    name: str
    moment: str


@dataclass(frozen=True)
class Case:
    seed: int
    root: Part
    route: str
    storage: str
    mishaps: tuple[Trouble, ...] = ()
    moves: tuple[str, ...] = ()

    @property
    def payments(self) -> list[Payment]:
        return [job for job in self.root.walk() if isinstance(job, Payment)]

    @property
    def parts(self) -> list[Part]:
        return [job for job in self.root.walk() if isinstance(job, Part)]

    def chance(self, *about: object) -> random.Random:
        """Return the dice for one choice. They depend on no other choice, so the order of threads changes nothing."""
        return random.Random(repr((self.seed, *about)))

    def __str__(self) -> str:
        troubles = [*(f"{trouble.name} ({trouble.moment})" for trouble in self.mishaps), *self.moves]
        return f"{self.root}\nroute: {self.route}, {self.storage}\ntroubles: {'; '.join(troubles) or 'none'}"


def receipt(name: str) -> str:
    """Return what a payment or a part gives once it is done. A model knows of a success only by seeing this."""
    return f"[receipt {name}]"
