"""Draw a case from a seed."""

import itertools
import random
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from benchmarks.simulation.case import LIMIT, Case, Part, Payment, Trouble
from benchmarks.simulation.features import has
from benchmarks.simulation.mishaps import MISHAPS
from benchmarks.simulation.moves import MOVES
from benchmarks.simulation.routes import ROUTES, STORAGES
from benchmarks.simulation.shapes import SHAPES
from benchmarks.simulation.tools import KINDS

_MOST_DEPTH = 3
_MOST_PAYMENTS = 5
"""Once a case has this many, its remaining parts get one job each."""


def compose(seed: int) -> Case:
    chance = random.Random(seed)
    route = _pick(chance, ROUTES)
    storage = "the server's database" if ROUTES[route].is_served else _pick(chance, STORAGES)
    case = Case(seed, _Composer(chance).part(depth=1), route, storage)
    if chance.random() < 0.08:
        return case
    case = replace(case, mishaps=tuple(_mishap(chance, case) for _ in range(chance.choice([0, 1, 1, 1, 2, 2, 3]))))
    moves = {name: move for name, move in MOVES.items() if _can_make(move, case)}
    chosen = [_pick(chance, moves) for _ in range(chance.choice([0, 1, 1, 2, 3, 4]))]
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


def _mishap(chance: random.Random, case: Case) -> Trouble:
    places = {
        "before": [payment.name for payment in case.payments],
        "after": [payment.name for payment in case.payments],
        "storage": [str(number) for number in range(1, 8 + 4 * len(case.payments))],
    }
    for part in case.parts:
        of_traits = [moment for trait, moment in (("judged", "verdict"), ("checked", "node")) if trait in part.traits]
        for moment in (*SHAPES[part.shape].moments, *of_traits):
            places.setdefault(moment, []).append(part.name)
    offered = {*ROUTES[case.route].interruptions, *STORAGES[case.storage].interruptions}
    possible = {
        name: mishap
        for name, mishap in MISHAPS.items()
        if places.keys() & mishap.moments and (name in offered or not mishap.interrupts)
    }
    name = _pick(chance, possible)
    moment = chance.choice([moment for moment in MISHAPS[name].moments if moment in places])
    return Trouble(name, f"{moment} {chance.choice(places[moment])}")


def _can_make(move: Any, case: Case) -> bool:
    if not move.suits(case) or (move.is_library_only and ROUTES[case.route].is_served):
        return False
    return SHAPES[case.root.shape].keeps_ledger or not move.needs_ledger
