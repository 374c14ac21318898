"""Find where steps that repeat some runs would guess at a write on other data."""

import re
from collections.abc import Iterator

from wayline.engine.plans.doubts import CONDITION
from wayline.freezing.calls import PastCall, PastRun
from wayline.state.errors import AuthorError
from wayline.state.plan import Plan
from wayline.state.references import paths, references, text_between
from wayline.state.values import as_text, leaves
from wayline.state.wording import numbers

_EACH = r"\b(?:all|every|each)\b|所有|每个|全部"


def refusal(why: str) -> AuthorError:
    return AuthorError(
        f"These runs cannot be frozen without guessing at a write. {why} Give freeze a model= to write a program, "
        "freeze runs of the hybrid strategy, or mark the tools that only read with ToolPolicy(read_only=True)."
    )


def guess_in(plan: Plan, runs: list[PastRun]) -> str:
    """The first guess at a write, as a sentence, or "". The runs' calls must be in the order of the tool steps."""
    calls = dict(zip((step.id for step in plan.steps if step.tool), runs[0].calls, strict=True))
    guesses = (*_in_arguments(plan, calls), *_copied(plan, runs), *_in_conditions(plan, calls))
    return guesses[0] if guesses else ""


def _in_arguments(plan: Plan, calls: dict[str, PastCall]) -> Iterator[str]:
    """A person who approves a write sees what a model made up for it. Nobody sees the items that a position skips."""
    ids, picked, judged = {step.id for step in plan.steps}, set[str](), set[str]()
    for step in plan.steps:
        used = list(paths([step.args, step.prompt], ids))
        if any(id in picked or re.search(r"\[\d+\]", path) for id, path in used):
            picked.add(step.id)
        if step.prompt or any(id in judged for id, _ in used):
            judged.add(step.id)
        if step.tool and calls[step.id].may_write:
            if step.id in picked:
                yield f"{calls[step.id]} takes an item of a list, and the runs do not show by which rule."
            if step.id in judged and not step.approve:
                yield f"An argument of {calls[step.id]} is neither in the task nor in a result."


def _copied(plan: Plan, runs: list[PastRun]) -> Iterator[str]:
    """A value that all runs happened to find, in different places."""
    ids, found = {*plan.inputs, *(step.id for step in plan.steps)}, set[object]()
    steps = [step for step in plan.steps if step.tool]
    for step, call in zip(steps, runs[0].calls, strict=True):
        for value in leaves(step.args) if call.may_write else ():
            is_fixed = not any(references(value, ids)) and value not in (0, 1)
            if is_fixed and value in found and not runs[0].in_task.mention(value):
                yield f"{as_text(value)} in {call} came from a result, and the runs do not show by which rule."
        found.update(call.news[0])


def _in_conditions(plan: Plan, calls: dict[str, PastCall]) -> Iterator[str]:
    """Steps always run, so nothing that came before a write may have decided on it."""
    in_order = list(calls.items())
    last = max(number for number, (_, call) in enumerate(in_order) if call.may_write)
    write, wording = in_order[last][1], " ".join(text_between(plan.task or "", plan.inputs))
    if last == 0:
        return
    if found := re.search(f"{CONDITION}|{_EACH}", wording, re.I):
        yield f"The task has {found[0]!r}, so {write} may depend on what the calls before it found."
    used = {id for step in plan.steps for id in references([step.args, step.prompt], calls)}
    for id, call in in_order[:last]:
        if id not in used and not call.may_write:
            yield f"No argument comes from {call}, so it may have decided whether to make {write}."
    fixed = {number for step in plan.steps for _, _, number in numbers(" ".join(map(as_text, leaves(step.args))))}
    has_looked = any(call.tool != write.tool for _, call in in_order[:last])
    for _, _, number in numbers(wording):
        if number not in fixed and has_looked:
            yield f"No call takes the task's {number}, so it may have decided whether to make {write}."
