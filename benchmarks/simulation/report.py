"""Sum up cases: their faults, and enough else to show that a pass is not an empty one."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from benchmarks.simulation.judge import Fault, judge, unpaid
from benchmarks.simulation.mishaps import MISHAPS
from benchmarks.simulation.moves import MOVES
from benchmarks.simulation.play import play
from benchmarks.simulation.routes import ROUTES, STORAGES
from benchmarks.simulation.shapes import SHAPES
from benchmarks.simulation.tools import APPROVALS, KINDS
from benchmarks.simulation.world import World

INGREDIENTS = {
    "Shapes": list(SHAPES),
    "Traits": [*dict.fromkeys(trait for shape in SHAPES.values() for trait in shape.traits), "invoked"],
    "Tools": [*KINDS, *APPROVALS],
    "Routes": [*ROUTES, *STORAGES],
    "Mishaps": list(MISHAPS),
    "Moves": list(MOVES),
}


@dataclass(frozen=True)
class Verdict:
    seed: int
    faults: list[Fault]
    is_all_paid: bool
    payments: int
    used: frozenset[str]
    """The case's ingredients. A trouble counts only if it struck, and a tool only if it was called."""

    @classmethod
    def of(cls, world: World) -> "Verdict":
        case, log = world.case, world.log
        used = {case.route, case.storage, *(event.subject for event in log if event.kind in ("mishap", "move"))}
        used.update(word for part in case.parts for word in (part.shape, *part.traits))
        called = [payment for payment in case.payments if world.events("start", payment.name)]
        used.update(word for payment in called for word in (payment.kind, payment.approval))
        return cls(case.seed, judge(log), not unpaid(log), len(world.events("effect")), frozenset(used))


def verdicts(seeds: Iterable[int]) -> list[Verdict]:
    return [Verdict.of(world) for world in play(seeds)]


def summary(judged: list[Verdict]) -> str:
    used = Counter(name for verdict in judged for name in verdict.used)
    lines = [f"{title}: {', '.join(f'{name} {used[name]}' for name in names)}" for title, names in INGREDIENTS.items()]
    disturbed = sum(not verdict.used.isdisjoint([*MISHAPS, *MOVES]) for verdict in judged)
    payments, whole = sum(verdict.payments for verdict in judged), sum(verdict.is_all_paid for verdict in judged)
    lines.append(f"{len(judged)} cases, {disturbed} disturbed. {payments} payments. {whole} cases made all of theirs.")
    broken = Counter(rule for verdict in judged for rule in {fault.rule for fault in verdict.faults})
    faulty = sum(bool(verdict.faults) for verdict in judged)
    lines.append(f"{faulty} cases with faults" + "".join(f", {count} {rule}" for rule, count in broken.most_common()))
    return "\n".join(lines)


def story(world: World) -> str:
    events = (f"{'' if event.kind in ('call', 'move') else '  '}{event}" for event in world.log if event.kind != "due")
    faults = [f"FAULT, {rule}: {detail}" for rule, detail in judge(world.log)] or ["No fault."]
    return "\n".join([f"Seed {world.case.seed}", str(world.case), *events, *faults])
