"""Sum up cases: their faults, and enough else to show that a pass is not an empty one."""

import gc
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import accumulate

from benchmarks.simulation.case import TIMEOUT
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
    "Traits": [*dict.fromkeys(trait for shape in SHAPES.values() for trait in shape.traits), "invoked", "reworded"],
    "Tools": [*KINDS, *APPROVALS],
    "Routes": [*ROUTES, *STORAGES],
    "Mishaps": list(MISHAPS),
    "Moves": list(MOVES),
}
_TOTALS = {
    "call": "calls of a graph",
    "start": "writes begun",
    "effect": "payments",
    "mishap": "mishaps",
    "stop": "stops",
    "kill": "kills",
    "approved": "approvals",
    "rejected": "rejections",
    "resolved": "unknown writes resolved",
    "reworded": "notes reworded",
    "waited": "waits ended",
    "timed out": "timeouts",
    "event": "events",
    "answer": "answers",
    "expired": "approvals expired",
}


@dataclass(frozen=True)
class Verdict:
    seed: int
    faults: list[Fault]
    story: str
    """The case and its log, if it has a fault. One that came of a race may not come again."""
    is_all_paid: bool
    events: Counter[str]
    """How often each kind of event is in its log."""
    used: frozenset[str]
    """The case's ingredients. A trouble counts only if it struck, and a tool only if it was called."""

    @classmethod
    def of(cls, world: World) -> "Verdict":
        case, log = world.case, world.log
        used = {case.route, case.storage, *(event.subject for event in log if event.kind in ("mishap", "move"))}
        used.update(word for part in case.parts for word in (part.shape, *part.traits))
        called = [payment for payment in case.payments if world.events("start", payment.name)]
        used.update(word for payment in called for word in (payment.kind, payment.approval))
        faults, events = judge(log), _counted(world)
        return cls(case.seed, faults, story(world) if faults else "", not unpaid(log), events, frozenset(used))


def _counted(world: World) -> Counter[str]:
    """Count the log's events by kind. Replayed code reports a wait again, and that counts once for each run."""
    counts, waits = Counter(event.kind for event in world.log), {}
    for run, event in zip(accumulate(each.kind in ("task", "fork") for each in world.log), world.log, strict=True):
        if event.kind == "woke":
            waits[run, event.subject, event.facts["place"]] = event.facts["got"]
    counts["waited"], counts["timed out"] = len(waits), list(waits.values()).count(TIMEOUT)
    counts["event"] = sum(event.subject in world.case.event_names for event in world.events("sent"))
    counts["answer"] = counts["sent"] - counts["event"]
    counts["expired"] = sum(bool(event.subject) for event in world.events("expired"))
    return counts


def verdicts(seeds: Iterable[int]) -> list[Verdict]:
    """Play the seeds' cases. Garbage is collected once for them all, which saves a tenth of the time."""
    gc.disable()
    try:
        return [Verdict.of(world) for world in play(seeds)]
    finally:
        gc.enable()
        gc.collect()


def summary(judged: list[Verdict]) -> str:
    used = Counter(name for verdict in judged for name in verdict.used)
    lines = [f"{title}: {', '.join(f'{name} {used[name]}' for name in names)}" for title, names in INGREDIENTS.items()]
    disturbed = sum(not verdict.used.isdisjoint([*MISHAPS, *MOVES]) for verdict in judged)
    events = sum((verdict.events for verdict in judged), Counter[str]())
    lines.append(f"In all: {', '.join(f'{events[kind]} {words}' for kind, words in _TOTALS.items())}")
    whole = sum(verdict.is_all_paid for verdict in judged)
    lines.append(f"{len(judged)} cases, {disturbed} disturbed. {whole} made all their payments.")
    broken = Counter(rule for verdict in judged for rule in {fault.rule for fault in verdict.faults})
    faulty = sum(bool(verdict.faults) for verdict in judged)
    lines.append(f"{faulty} cases with faults" + "".join(f", {count} {rule}" for rule, count in broken.most_common()))
    return "\n".join(lines)


def story(world: World) -> str:
    told = [event for event in world.log if event.kind not in ("due", "wait", "drawn")]
    events = (f"{'' if event.kind in ('call', 'move') else '  '}{event}" for event in told)
    faults = [f"FAULT, {rule}: {detail}" for rule, detail in judge(world.log)] or ["No fault."]
    return "\n".join([f"Seed {world.case.seed}", str(world.case), *events, *faults])
