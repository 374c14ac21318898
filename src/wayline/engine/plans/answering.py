"""The answer that a plan gives by itself, and whether the solver must have the last word all the same."""

from collections.abc import Mapping, Sequence

from wayline.engine.model.findings import planned_call
from wayline.engine.model.setup import Setup
from wayline.engine.run.scope import Scope
from wayline.engine.run.tables import Table, rows_in_text
from wayline.state.plan import Plan
from wayline.state.programs.text import loaded_names, read_program
from wayline.state.references import references, resolve, text_between
from wayline.state.trace import Observation, Planned, Record, StepResult
from wayline.state.values import as_text
from wayline.state.wording import resembles


def direct_answer(plan: Plan, results: dict[str, StepResult], setup: Setup) -> object:
    """Return the results that no step uses, if the plan gives no answer and all are of `return_direct` tools."""
    if plan.answer is not None or any(step.code for step in plan.steps):
        return None
    used = set(references([[step.args, step.prompt, step.goal] for step in plan.steps], results))
    ends = [result for id, result in results.items() if id not in used]
    names = {name for end in ends for name in (end.step.tool, *(tool for tool, _ in end.calls))}
    if not all(name and name in setup.tools and setup.tools[name].returns_direct for name in names):
        return None
    answer = "\n".join(as_text(end.value) for end in ends)
    return _unless_blank(ends[0].value if len(ends) == 1 else answer)


async def with_all_rows(setup: Setup, scope: Scope, answer: str) -> str:
    """Return an answer with all the rows of its tables, unless it goes to a step or a call, which takes references."""
    if setup.typed is None and (setup.depth or scope.run.is_in_subagent):
        return answer
    return rows_in_text(answer, await scope.run.journal.tables.named_in(answer))


def own_answer(
    plan: Plan, results: dict[str, StepResult], tables: Mapping[str, Table], setup: Setup, *, check_answer: bool
) -> object:
    """Return the plan's answer, or None if the solver is to answer. Raises `PlanError` for a broken template.

    With `check_answer`, the solver also answers if the program ignored a result other than None, or went on after a
    failed write, or if the plan still has its `task` wording, which marks a run whose task no model has held against
    the plan.
    """
    is_other_work = any(_is_other_work(result, results, setup) for result in results.values())
    if plan.program is None:
        if plan.answer is None or (is_other_work and _has_words(plan, results)):
            return None
        filled = _filled(plan.answer, results, tables)
        return as_text(filled) if filled is None else filled
    runs = [result.code for result in results.values() if result.code]
    was_changed = is_other_work or any(run.changed for run in runs)
    is_unchecked = any(run.unchecked for run in runs) or _ignores_a_step(plan, results) or plan.task is not None
    if (was_changed and runs) or (check_answer and is_unchecked):
        return None
    return program_answer(plan, results)


def is_overruled(plan: Plan, results: dict[str, StepResult], trace: Sequence[Record]) -> bool:
    """Whether a person changed a call of the task or answered in its place, which the plan's answer may not reflect.

    An answer that only passes on results says nothing of its own. After a replan, though, it may leave that call out.
    """
    if not any(isinstance(record, Observation) and record.decision in ("edit", "respond") for record in trace):
        return False
    was_replanned = sum(isinstance(record, Planned) for record in trace) > 1
    return _has_words(plan, results) or was_replanned or any(result.code for result in results.values())


def _has_words(plan: Plan, results: dict[str, StepResult]) -> bool:
    """Whether the answer has text besides its references, which could misstate what a repair or a person did."""
    return bool("".join(text_between(plan.answer or "", results)).strip())


def program_answer(plan: Plan, results: dict[str, StepResult]) -> object:
    code = [result for result in results.values() if result.code and result.status == "done"]
    has_returned = any(result.code and result.code.returned for result in code)
    if plan.answer is not None and not has_returned:
        answer = _filled(plan.answer, results, {})
    else:
        answer = code[-1].value if code else None
    return _unless_blank(answer)


def _unless_blank(answer: object) -> object:
    return None if isinstance(answer, str) and not answer.strip() else answer


def _filled(template: str, results: dict[str, StepResult], tables: Mapping[str, Table]) -> object:
    return resolve(template, {**tables, **{id: results[id].value for id in references(template, results)}})


def _ignores_a_step(plan: Plan, results: dict[str, StepResult]) -> bool:
    used = {"answer", *loaded_names(read_program(plan.program or "").body)}
    calls = (result for result in results.values() if result.step.tool and result.status == "done")
    return any(call.value is not None and call.step.sets not in used for call in calls)


def _is_other_work(result: StepResult, results: dict[str, StepResult], setup: Setup) -> bool:
    planned = planned_call(result.step, results, setup.tools) if result.calls else None
    return any(not planned or tool != planned[0] or not resembles(args, planned[1]) for tool, args in result.calls)
