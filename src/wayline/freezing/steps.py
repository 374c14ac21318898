"""Freeze runs into one step for each call."""

from collections import Counter

from wayline.engine.plans.generalizing.naming import plan_name
from wayline.freezing.alignment import aligned
from wayline.freezing.calls import PastRun, Tools, versions
from wayline.freezing.dead_ends import without_dead_ends
from wayline.freezing.guesses import guess_in, refusal
from wayline.freezing.replay import difference
from wayline.freezing.sources import Sources
from wayline.state.errors import AuthorError
from wayline.state.plan import Plan, Step
from wayline.state.references import TASK, parsing_once, references, text_between

_BRANCHED = "chose its calls with a loop or a condition, and was then replaced or repaired"


def from_calls(runs: list[PastRun], tools: Tools) -> Plan:
    in_all_runs = set.intersection(*({call.tool for call in run.calls} for run in runs))
    runs, notes = _commonest_shape([without_dead_ends(run, in_all_runs) for run in runs])
    notes += dict.fromkeys(note for run in runs for note in run.notes)
    if any(run.has_branched for run in runs):
        if runs[0].writes:
            raise refusal(f"A run's program {_BRANCHED}.")
        notes.append(f"A run's program {_BRANCHED}. This plan always makes the same calls.")
    if not runs[0].calls:
        return Plan(steps=[Step(id="E1", prompt=f"#{TASK}")], answer="#E1", notes=notes)
    in_step = [runs[0], *(aligned(run, runs[0]) for run in runs[1:])]
    sources = Sources(in_step)
    with parsing_once():
        steps, answer = _ordered(sources, runs[0], _in_any_order(runs, in_step)), sources.answer()
    inputs, wording, called = sources.kinds(), sources.wording(), dict.fromkeys(call.tool for call in runs[0].calls)
    plan = Plan(
        steps=steps,
        answer=answer,
        inputs=inputs,
        task=wording,
        notes=notes + sources.notes,
        name=plan_name(text_between(wording, inputs), called, inputs),
        tools=versions(called, tools),
    )
    if runs[0].writes:
        _check_writes(plan, runs, sources, tools)
    return plan


def _check_writes(plan: Plan, runs: list[PastRun], sources: Sources, tools: Tools) -> None:
    if guess := guess_in(plan, sources.runs):
        raise refusal(guess)
    if all(step.tool for step in plan.steps):  # what an llm step leads to, a person approves
        for number, run in enumerate(runs):
            if problem := difference(plan, sources.inputs_of(number), run, tools):
                raise refusal(f"The steps do not repeat run {number + 1}. {problem}")


def _commonest_shape(runs: list[PastRun]) -> tuple[list[PastRun], list[str]]:
    """A run that wrote otherwise is never left out: it shows that the writes depend on something."""
    shapes = Counter(run.shape for run in runs)
    shape, count = shapes.most_common(1)[0]
    if count == len(runs):
        return runs, []
    listed = "; ".join(", ".join(shape) or "no calls" for shape in list(shapes)[:5])
    if any(run.writes for run in runs):
        raise refusal(f"The runs share no shape. Their calls are: {listed}.")
    if count == 1 or list(shapes.values()).count(count) > 1:
        raise AuthorError(f"The runs share no shape. Their calls are: {listed}. Freeze each kind of task apart.")
    note = f"{len(runs) - count} of {len(runs)} runs made other calls, and are left out."
    return [run for run in runs if run.shape == shape], [note]


def _in_any_order(runs: list[PastRun], in_step: list[PastRun]) -> set[str]:
    """The tools whose calls the runs made in different orders."""
    pairs = (
        pair for run, other in zip(runs, in_step, strict=True) for pair in zip(run.calls, other.calls, strict=True)
    )
    return {made.tool for made, counterpart in pairs if made is not counterpart and made.tool == counterpart.tool}


def _ordered(sources: Sources, run: PastRun, in_any_order: set[str]) -> list[Step]:
    """A call that may write waits for all before it, and all after it wait for it.

    Calls that follow each other, of a tool that the runs called in any order, wait as one.
    """
    steps: list[Step] = []
    reads, writes, before_writes = list[str](), list[str](), list[str]()
    known: set[str] = set()
    for number, call in enumerate(run.calls):
        *judgements, step = sources.steps_for(number)
        known.update(each.id for each in (*judgements, step))
        if not call.may_write:
            after = writes
            reads.append(step.id)
        elif call.tool in in_any_order and writes and run.calls[number - 1].tool == call.tool:
            after, writes = before_writes, [*writes, step.id]
        else:
            after = before_writes = reads or writes
            reads, writes = [], [step.id]
        used = set(references(step.args, known))
        waits = [id for id in after if id not in used]
        steps += [*judgements, step.model_copy(update={"after": waits, "approve": call.approved})]
    return steps
