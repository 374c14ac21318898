"""Turn successful runs into a plan that needs no planner."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from wayline.freezing.calls import PastRun, aligned, past_run
from wayline.freezing.sources import Sources
from wayline.state.errors import AuthorError
from wayline.state.plan import Plan, Step
from wayline.state.references import TASK, parsing_once, references

__all__ = ["freeze"]


def freeze(results: Mapping[str, Any] | Iterable[Mapping[str, Any]]) -> Plan:
    """Make a `Plan` from one or more results of the same kind of task. Review its `notes`, and save `to_yaml()`.

    An argument that came from an earlier result becomes a reference, one that came from the task becomes a named
    input, and one that needed judgement becomes an llm step. Runs with different values show best which is which.

    Raises:
        AuthorError: If no run is `done`, or the runs share no shape.
    """
    given = [results] if isinstance(results, Mapping) else list(results)
    runs = [past_run(result) for result in given if _is_done(result)]
    if not runs:
        raise AuthorError("There is nothing to freeze: give results whose stop_reason is 'done'.")
    notes = []
    if len(runs) < len(given):
        notes.append(f"{len(given) - len(runs)} runs that were not done are left out.")
    runs = _commonest_shape(runs, notes)
    notes += dict.fromkeys(note for run in runs for note in run.notes)
    if len({run.task for run in runs}) == 1:
        notes.append("All this comes from one task. Runs with other values would show better what varies.")
    if not runs[0].calls:
        return Plan(steps=[Step(id="E1", prompt=f"#{TASK}")], answer="#E1", notes=notes)
    sources = Sources([runs[0], *(aligned(run, runs[0]) for run in runs[1:])])
    with parsing_once():
        steps, answer = _ordered(sources, runs[0]), sources.answer()
    return Plan(
        steps=steps,
        answer=answer,
        inputs=sources.kinds(),
        task=sources.wording(),
        notes=notes + sources.notes,
    )


def _is_done(result: object) -> bool:
    if not isinstance(result, Mapping) or "trace" not in result or "stop_reason" not in result:
        raise AuthorError(
            "freeze takes what an agent's invoke returned. For a Workflow, freeze the agent's own results."
        )
    return bool(result["stop_reason"] == "done")


def _commonest_shape(runs: list[PastRun], notes: list[str]) -> list[PastRun]:
    shapes = Counter(run.shape for run in runs)
    shape, count = shapes.most_common(1)[0]
    if count < len(runs):
        if count == 1 or list(shapes.values()).count(count) > 1:
            listed = "; ".join(", ".join(shape) or "no calls" for shape in list(shapes)[:5])
            raise AuthorError(f"The runs share no shape. Their calls are: {listed}. Freeze each kind of task apart.")
        notes.append(f"{len(runs) - count} of {len(runs)} runs made other calls, and are left out.")
    return [run for run in runs if run.shape == shape]


def _ordered(sources: Sources, run: PastRun) -> list[Step]:
    """A call with side effects waits for all before it, and all after it wait for it."""
    steps: list[Step] = []
    since_effect: list[str] = []
    last_effect: list[str] = []
    known: set[str] = set()
    for number, call in enumerate(run.calls):
        *judgements, step = sources.steps_for(number)
        known.update(each.id for each in (*judgements, step))
        used = set(references(step.args, known))
        after = [id for id in (since_effect or last_effect if call.acts else last_effect) if id not in used]
        steps += [*judgements, step.model_copy(update={"after": after, "approve": call.approved})]
        if call.acts:
            since_effect, last_effect = [], [step.id]
        else:
            since_effect.append(step.id)
    return steps
