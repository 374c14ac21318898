"""A case as data: the graph to build, the payments to make, the route to call it by, and what goes wrong."""

from __future__ import annotations

import random
from collections.abc import Iterator
from dataclasses import dataclass

LIMIT = 100
"""Under an approval rule, a payment above this amount waits for a person."""
NEIGHBOUR = "-neighbour"
"""Ends the id of the other thread in a batch, and the names of that thread's orders in the log."""
TICK = 5
"""The world's time moves by multiples of this many minutes. A case is over before half as many have really passed."""
APPROVAL_MINUTES = 240
"""How long an approval that expires stays open."""
TIMEOUT = "timeout"
"""What code reports of a wait that has timed out."""


@dataclass(frozen=True)
class Wait:
    """A sleep, a wait for an event, or a question."""

    name: str
    type: str
    subject: str
    """The event's name, or the question. Empty for a sleep."""
    minutes: int | None
    gives_up: bool = False
    """Whether a timeout fails the code, which otherwise goes on."""

    def __str__(self) -> str:
        words = [self.name, self.type, self.subject, self.minutes, self.gives_up and "or fails"]
        return " ".join(map(str, filter(None, words)))


@dataclass(frozen=True)
class Payment:
    """An order that is to be paid once."""

    name: str
    kind: str
    approval: str
    amount: int
    waits: tuple[Wait, ...] = ()
    """What the code that pays it waits for first."""
    waits_at_once: bool = False

    @property
    def tool(self) -> str:
        return f"pay_{self.kind}_{self.approval}"

    @property
    def must_ask(self) -> bool:
        return self.approval in ("asks", "expires") or (self.approval == "rule" and self.amount > LIMIT)

    @property
    def first_steps(self) -> list[str]:
        """The names of the waits that it begins with, or else its own."""
        return [wait.name for wait in self.waits[: None if self.waits_at_once else 1]] or [self.name]

    def __str__(self) -> str:
        waits = (" and " if self.waits_at_once else ", then ").join(map(str, self.waits))
        return f"{self.name}: {self.tool}({self.amount})" + (waits and f" after {waits}")


@dataclass(frozen=True)
class Part:
    """A graph, with the payments that it makes and the graphs inside it."""

    name: str
    shape: str
    traits: tuple[str, ...]
    jobs: tuple[Payment | Part, ...]

    @property
    def waits(self) -> list[Wait]:
        """Those of its own code."""
        return [wait for job in self.jobs if isinstance(job, Payment) for wait in job.waits]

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

    @property
    def waits(self) -> list[Wait]:
        return [wait for part in self.parts for wait in part.waits]

    @property
    def event_names(self) -> list[str]:
        """One for each wait for an event."""
        return [wait.subject for wait in self.waits if wait.type == "event"]

    @property
    def may_expire(self) -> bool:
        return any(payment.approval == "expires" for payment in self.payments)

    @property
    def has_time(self) -> bool:
        return bool(self.waits) or self.may_expire

    def chance(self, *about: object) -> random.Random:
        """Return the dice for one choice. They depend on no other choice, so the order of threads changes nothing."""
        return random.Random(repr((self.seed, *about)))

    def __str__(self) -> str:
        troubles = [*(f"{trouble.name} ({trouble.moment})" for trouble in self.mishaps), *self.moves]
        return f"{self.root}\nroute: {self.route}, {self.storage}\ntroubles: {'; '.join(troubles) or 'none'}"


def receipt(name: str) -> str:
    """Return what a payment or a part gives once it is done. A model knows of a success only by seeing this."""
    return f"[receipt {name}]"
