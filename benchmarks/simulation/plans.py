"""Write a part's jobs as a program or as steps, in words that vary. A model and a person both write with these."""

import random
from collections.abc import Sequence
from typing import Any

from benchmarks.simulation import waits
from benchmarks.simulation.case import Case, Part, Payment, receipt
from benchmarks.simulation.tools import KINDS, arguments

Job = Payment | Part
_NEW_TASKS = {"new task", "resolve_write", "a day passes"}
"""The moves that may start one."""
_STAMP = ["import random", "import time", "stamp = f'{time.time()} {random.random()}'"]


def as_call(job: Job, chance: random.Random) -> tuple[str, dict[str, Any]]:
    """Return the tool and the arguments that do a job, reworded wherever that leaves it the same write."""
    if isinstance(job, Part):
        return job.name, {"task": f"{chance.choice(['Do', 'Carry out', 'See to'])} {job.name}."}
    args = arguments(job)
    if KINDS[job.kind].may_be_reworded:
        args["note"] = chance.choice(["as agreed", "as discussed", "with thanks"])
    return job.tool, args


def program_lines(
    case: Case, part: Part, jobs: Sequence[Job], chance: random.Random, *, may_delegate: bool = False
) -> list[str]:
    """Return statements that do the jobs in order, grouped at random. Each is one item, however many lines it has."""
    lines, left, is_reworded = [], list(jobs), "reworded" in part.traits
    layout = case.chance("layout", part.name) if has_equal_waits(part) else chance
    while left:
        size = layout.choice([1, 2, 3, 3] if part.waits else [1, 1, 2, 3])
        group, left = left[:size], left[size:]
        calls = [_call_text(job, chance, _computed_note(case, job) if is_reworded else None) for job in group]
        name = f"r{chance.randrange(1000)}"
        has_waits = any(isinstance(job, Payment) and job.waits for job in group)
        is_parallel = any(map(_may_pause, group)) and case.has_time and layout.random() < 0.6
        beside = [step for job in group if is_parallel and isinstance(job, Payment) for step in job.first_steps]
        for n, job in enumerate(group):
            if isinstance(job, Payment) and job.waits:
                lines.append(waits.function_for(job, calls[n], beside, layout))
                calls[n] = f"settle_{job.name}()"
        forms = [
            [f"{name}_{n} = {call}" for n, call in enumerate(calls)],
            [f"if True:\n    {call}" for call in calls],
            [f"{name} = [{', '.join(calls)}]"],
            [f"{name} = parallel({', '.join(calls)})"],
            [f"try:\n    {call}\nexcept Exception:\n    pass" for call in calls],
        ]
        if is_parallel or has_waits:
            together = forms.pop(3)
            lines += together if is_parallel else layout.choice(forms)
            continue
        if not is_reworded and all(
            isinstance(job, Payment) and job.tool == getattr(group[0], "tool", "") for job in group
        ):
            rows = [as_call(job, chance)[1] for job in group]
            forms += [[f"for row in {rows}:\n    {group[0].tool}(row['order'], row['amount'], row['note'])"]]
        if may_delegate and not is_reworded:
            forms += [[f"react('Do only {job.name}.')" for job in group]]
        lines += chance.choice(forms)
    return lines


def has_equal_waits(part: Part) -> bool:
    """Whether only their order tells some of a part's waits apart. A program that starts over then keeps them all."""
    alike = {wait.subject or wait.minutes for wait in part.waits}
    return len(alike) < len(part.waits)


def _may_pause(job: Job) -> bool:
    return bool(job.waits or job.must_ask) if isinstance(job, Payment) else any(map(_may_pause, job.jobs))


def _computed_note(case: Case, job: Job) -> str:
    """Return code for a payment's note. A new task could not come by the same stamp, so it would be another write."""
    is_stamped = _NEW_TASKS.isdisjoint(case.moves) and case.chance("stamp", job.name).random() < 0.5
    return "stamp" if is_stamped else f"llm('Word a note for {job.name}.')"


def _call_text(job: Job, chance: random.Random, note: str | None) -> str:
    tool, args = as_call(job, chance)
    code = {name: note if note and name == "note" else repr(value) for name, value in args.items()}
    if chance.random() < 0.5:
        return f"{tool}({', '.join(code.values())})"
    named = [f"{name}={value}" for name, value in code.items()]
    return f"{tool}({', '.join(chance.sample(named, len(named)))})"


def program(part: Part, lines: Sequence[str]) -> str:
    start = [*(_STAMP if "reworded" in part.traits else []), *([waits.FUNCTION] if part.waits else [])]
    return "\n".join([*start, *lines, f"answer = {receipt(part.name)!r}"])


def steps(
    part: Part, jobs: Sequence[Job], chance: random.Random, *, first: int = 1, goals: float = 0
) -> dict[str, Any]:
    """Return a plan of steps as data. `goals` is the share of steps that are left to ReAct."""
    made: list[dict[str, Any]] = []
    for number, job in enumerate(jobs, first):
        tool, args = as_call(job, chance)
        work = {"goal": f"Do only {job.name}."} if chance.random() < goals else {"tool": tool, "args": args}
        after = [made[-1]["id"]] if made and chance.random() < 0.7 else []
        made.append({"id": f"E{number}", **work, "after": after})
    results = " ".join(f"#{step['id']}" for step in made)
    return {"steps": made, "answer": f"{receipt(part.name)} {results}"} if made else {"steps": []}
