"""Draw a case from a seed."""

import itertools
import random
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from benchmarks.simulation.case import LIMIT, Case, Part, Payment, Trouble, Wait
from benchmarks.simulation.features import has
from benchmarks.simulation.mishaps import MISHAPS
from benchmarks.simulation.moves import MOVES, TIMING
from benchmarks.simulation.routes import ROUTES, STORAGES
from benchmarks.simulation.shapes import SHAPES
from benchmarks.simulation.tools import KINDS

_MOST_DEPTH = 3
_MOST_PAYMENTS = 5
"""Once a case has this many, its remaining parts get one job each."""
_MOST_WAITS = 6


def compose(seed: int) -> Case:
    chance = random.Random(seed)
    route = _pick(chance, ROUTES)
    timing = random.Random(f"time {seed}")
    has_waits = has("send_event") and timing.random() < 0.6
    if has_waits and ROUTES[route].is_served:
        route = "LangGraph server"  # a planner is not told of waits by the others
    storage = "the server's database" if ROUTES[route].is_served else _pick(chance, STORAGES)
    case = Case(seed, _Composer(chance).part(depth=1), route, storage)
    if has_waits:
        case = replace(case, root=_Waits(timing).added_to(case.root))
    if chance.random() < 0.08:
        return case
    case = replace(case, mishaps=tuple(_mishap(chance, case) for _ in range(chance.choice([0, 1, 1, 1, 2, 2, 3]))))
    moves = {name: move for name, move in MOVES.items() if _can_make(move, case) and name not in TIMING}
    chosen = [_pick(chance, moves) for _ in range(chance.choice([0, 1, 1, 2, 3, 4]))]
    if case.has_time:
        more = [_mishap(timing, case, around_waits=True) for _ in range(timing.choice([0, 1, 1, 2, 3]))]
        case = replace(case, mishaps=(*case.mishaps[: timing.choice([0, 1, 3])], *filter(None, more)))
        moves = {name: move for name, move in TIMING.items() if _can_make(move, case)}
        chosen = chosen[: timing.choice([0, 1, 4])] + [_pick(timing, moves) for _ in range(timing.randint(1, 5))]
    return replace(case, moves=tuple(sorted(chosen, key=list(MOVES).index)))


def _pick(chance: random.Random, table: Mapping[str, Any]) -> str:
    names = [name for name, row in table.items() if has(getattr(row, "needs", ""))]
    return chance.choices(names, [table[name].weight for name in names])[0]


class _Composer:
    def __init__(self, chance: random.Random) -> None:
        self.chance, self.numbers, self.payments = chance, itertools.count(1), 0
        self.approvals = chance.choice([["free"], ["free", "free", "asks", "rule"]])

    def part(self, depth: int, among: tuple[str, ...] = ()) -> Part:
        chance = self.chance
        shapes = {name: SHAPES[name] for name in among or SHAPES}
        if depth >= _MOST_DEPTH:
            shapes = {name: shape for name, shape in shapes.items() if shape.pays and has(shape.needs_to_pay)}
        name, kind = f"p{next(self.numbers)}", _pick(chance, shapes)
        shape = SHAPES[kind]
        offered = (*shape.traits, "invoked") if depth > 1 and not among else shape.traits
        traits = tuple(trait for trait in offered if chance.random() < 0.35)
        traits += ("reworded",) if depth == 1 and shape.may_reword and chance.random() < 0.6 else ()
        count = 1 if self.payments >= _MOST_PAYMENTS else chance.choice([2, 2, 3] if depth == 1 else [1, 2, 2])
        nesting = 0 if depth >= _MOST_DEPTH or self.payments >= _MOST_PAYMENTS else 0.2 / depth
        if not (shape.pays and has(shape.needs_to_pay)):
            nesting = 1
        jobs = [
            self.part(depth + 1, shape.members) if chance.random() < nesting else self.payment()
            for _ in range(max(count, shape.fewest_jobs))
        ]
        return Part(name, kind, traits, tuple(jobs))

    def payment(self) -> Payment:
        chance = self.chance
        self.payments += 1
        amount = chance.choice([LIMIT // 2, LIMIT * 2, LIMIT * 2])
        return Payment(f"o{next(self.numbers)}", _pick(chance, KINDS), chance.choice(self.approvals), amount)


class _Waits:
    """Puts waits before payments, and lets approvals expire."""

    def __init__(self, chance: random.Random) -> None:
        self.chance, self.count = chance, 0
        self.types = chance.choice([["event"], ["event", "event", "sleep", "question"]])
        self.shares_names, self.expiring = chance.random() < 0.6, chance.choice([0, 0, 0.4])

    def added_to(self, part: Part) -> Part:
        in_code = part.jobs[: SHAPES[part.shape].waiting_jobs]
        jobs = (self.added_to(job) if isinstance(job, Part) else self.payment(job, job in in_code) for job in part.jobs)
        return replace(part, jobs=tuple(jobs))

    def payment(self, payment: Payment, may_wait: bool) -> Payment:
        chance = self.chance
        count = min(chance.choice([0, 1, 1, 1, 2, 2, 3]), _MOST_WAITS - self.count) if may_wait else 0
        approval = "expires" if chance.random() < self.expiring else payment.approval
        waits = tuple(self.wait() for _ in range(count))
        return replace(payment, approval=approval, waits=waits, waits_at_once=count > 1 and chance.random() < 0.4)

    def wait(self) -> Wait:
        chance = self.chance
        self.count += 1
        name, type = f"w{self.count}", chance.choice(self.types)
        event = chance.choice(["paid", "paid", "packed"]) if self.shares_names else f"for_{name}"
        subject = {"sleep": "", "event": event, "question": f"{name}?"}[type]
        minutes = chance.choice([60, 60, 120] if type == "sleep" else [None, 60, 60, 120])
        return Wait(name, type, subject, minutes, gives_up=type != "sleep" and bool(minutes) and chance.random() < 0.2)


def _mishap(chance: random.Random, case: Case, *, around_waits: bool = False) -> Trouble | None:
    places = _places_around_waits(case) if around_waits else _places(case)
    offered = {*ROUTES[case.route].interruptions, *STORAGES[case.storage].interruptions}
    possible = {
        name: mishap
        for name, mishap in MISHAPS.items()
        if places.keys() & mishap.moments and (name in offered or not mishap.interrupts)
    }
    if not possible:
        return None
    name = _pick(chance, possible)
    moment = chance.choice([moment for moment in MISHAPS[name].moments if moment in places])
    return Trouble(name, f"{moment} {chance.choice(places[moment])}")


def _places_around_waits(case: Case) -> dict[str, list[str]]:
    names = [wait.name for wait in case.waits]
    places = {
        "arriving": names,
        "woken": names,
        "pausing": [f"{name} {store}" for name in names for store in range(1, 6)],
        "waking": [f"{pause} {store}" for pause in range(1, 2 + len(names) // 2) for store in range(1, 7)],
        "sending": ["1", "2"] if case.event_names else [],
    }
    return {moment: each for moment, each in places.items() if each}


def _places(case: Case) -> dict[str, list[str]]:
    places = {
        "before": [payment.name for payment in case.payments],
        "after": [payment.name for payment in case.payments],
        "storage": [str(number) for number in range(1, 8 + 4 * len(case.payments))],
    }
    for part in case.parts:
        of_traits = [moment for trait, moment in (("judged", "verdict"), ("checked", "node")) if trait in part.traits]
        for moment in (*SHAPES[part.shape].moments, *of_traits):
            places.setdefault(moment, []).append(part.name)
    return places


def _can_make(move: Any, case: Case) -> bool:
    if not move.suits(case) or (move.is_library_only and ROUTES[case.route].is_served):
        return False
    return SHAPES[case.root.shape].keeps_ledger or not move.needs_ledger
