"""Turn successful runs into a plan that needs no planner."""

import ast
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from langchain_core.language_models import LanguageModelLike

from wayline.engine.plans.generalizing import Example, generalized, is_reserved
from wayline.engine.plans.generalizing.literals import Outline
from wayline.freezing.by_model import difference, inputs_for, written_by
from wayline.freezing.runs import PastRun, Tools, aligned, past_run, without_dead_ends
from wayline.freezing.straight import StraightPrograms
from wayline.state.errors import AuthorError, ReplyError
from wayline.state.literals import parse_module
from wayline.state.plan import Plan
from wayline.state.programs.text import dotted, python_name
from wayline.state.values import as_text, counted

__all__ = ["freeze"]


def freeze(
    results: Mapping[str, Any] | Iterable[Mapping[str, Any]],
    *,
    model: LanguageModelLike | str | None = None,
    name: str | None = None,
) -> Plan:
    """Make a `Plan` from results of one kind of task. Review its `notes`, and save `to_python()` or `to_yaml()`.

    Runs that were programs keep their loops and conditions, and the tasks' values become inputs. Of other runs, the
    calls become a straight program. Runs with different values show best what varies.

    Args:
        results: What an agent's `invoke` returned. Those that are not `done` are left out.
        model: Writes a program where the runs have none in common. It must make the same writes as every run.
        name: The plan's name. By default, it is made from the tasks' words.

    Raises:
        AuthorError: If no run is `done`, the runs share no shape, or a write would be a guess.
    """
    given = [results] if isinstance(results, Mapping) else list(results)
    runs = [past_run(result) for result in given if _is_done(result)]
    if not runs:
        raise AuthorError("There is nothing to freeze: give results whose stop_reason is 'done'.")
    tools = {tool: about for run in runs for tool, about in run.tools.items()}
    if name is not None and (not name.isidentifier() or is_reserved(name) or name in tools):
        raise AuthorError(f"A plan cannot be named {name!r}. Use a function's name that no tool or built-in has.")
    plan = _frozen(runs, tools, model)
    notes = list(plan.notes)
    if len(runs) < len(given):
        notes.insert(0, f"Left out: {counted(len(given) - len(runs), 'run')} that did not end as done.")
    if len({run.task for run in runs}) == 1:
        notes.append("All this comes from one task. Runs with other values would show better what varies.")
    notes += [f"The tool {tool} changed between the runs. The plan is for the last." for tool in _changed(runs, tools)]
    approve = dict.fromkeys([*plan.approve, *(call.tool for run in runs for call in run.calls if call.approved)])
    text = plan.model_copy(update={"name": name or plan.name, "approve": list(approve)}).to_python()
    return Plan.from_python(text).model_copy(update={"notes": notes})


def _frozen(runs: list[PastRun], tools: Tools, model: LanguageModelLike | str | None) -> Plan:
    if any(run.has_waited for run in runs):
        shapes = {run.program and Outline(run.program.program or "").shape for run in runs}
        if None in shapes or len(shapes) > 1:
            raise AuthorError(
                "A run slept, waited for an event or asked the user, and its calls alone would leave that out. "
                "Freeze only runs that one program did whole, with no replan or repair, and each kind of task apart."
            )
        return _from_programs(runs, tools)
    if all(run.program for run in runs):
        try:
            return _from_programs(runs, tools)
        except AuthorError as error:
            if model is None and any(run.has_branched for run in runs):
                raise AuthorError(f"{error} Or give freeze a model= to write one program for them.") from None
    return _from_calls(runs, tools) if model is None else written_by(model, runs, tools)


def _from_programs(runs: list[PastRun], tools: Tools) -> Plan:
    """Merge programs of one shape. One of several shapes will do if it also repeats the other runs."""
    programs = [run.program for run in runs if run.program]
    if programs[0].inputs and len({plan.program for plan in programs}) == 1:
        return Plan.from_python(programs[0].to_python())
    is_restated = all(run.calls and run.answer == as_text(run.calls[-1].value) for run in runs)
    shapes: dict[str, list[tuple[PastRun, Example]]] = {}
    for run, plan in zip(runs, programs, strict=True):
        text = _answering(plan) if is_restated else plan.to_python()
        shapes.setdefault(Outline(plan.program or "").shape, []).append((run, Example(run.task, text)))
    if len(shapes) == 1:
        return generalized([example for alike in shapes.values() for _, example in alike], tools).plan
    for shape, alike in sorted(shapes.items(), key=lambda item: -len(item[1])):
        others = [run for other, group in shapes.items() if other != shape for run, _ in group]
        with suppress(AuthorError, ReplyError):
            plan = generalized([example for _, example in alike], tools).plan
            for run in others:
                inputs_for(plan, run, tools)
            note = f"It was checked by replay on {counted(len(others), 'run')} with another program."
            return plan.model_copy(update={"notes": [*plan.notes, note]})
    raise AuthorError(
        "The runs share no shape, and none of their programs repeats the others. Freeze each kind of task apart."
    )


def _answering(plan: Plan) -> str:
    """Return the program, with the result of a bare call of a tool on its last line as the answer."""
    lines, tool = plan.to_python().split("\n"), plan.steps[-1].tool
    match parse_module("\n".join(lines)).body[-1]:
        case ast.Expr(value=ast.Call(func=callee), col_offset=0, lineno=line) if tool:
            if dotted(callee) == python_name(tool):  # a `parallel(...)` would give a list
                lines[line - 1] = f"answer = {lines[line - 1]}"
    return "\n".join(lines)


def _from_calls(runs: list[PastRun], tools: Tools) -> Plan:
    """Write each run's calls as a straight program, and merge those. Refuse wherever a write would be a guess."""
    in_all_runs = set.intersection(*({call.tool for call in run.calls} for run in runs))
    runs, notes = _commonest_shape([without_dead_ends(run, in_all_runs) for run in runs])
    first, notes = runs[0], [*notes, *(note for run in runs for note in run.notes)]
    if any(run.has_branched for run in runs):
        branched = "A run's program chose its calls with a loop or a condition, and was then replaced or repaired."
        if first.writes:
            raise _refusal(branched)
        notes.append(f"{branched} This plan always makes the same calls.")
    if not first.calls:
        return Plan.from_python("def frozen():\n    return llm(task)").model_copy(update={"notes": notes})
    programs = StraightPrograms([aligned(run, first) for run in runs])
    if programs.guesses:
        raise _refusal(programs.guesses[0])
    later_writes = ", ".join(dict.fromkeys(call.tool for call in first.calls[1:] if call.may_write))
    caveat = f"It tests no condition, and calls {later_writes} whatever it has found." if later_writes else ""
    examples = [Example(run.task, text) for run, text in zip(runs, programs.texts, strict=True)]
    plan, inputs = generalized(examples, tools, caveat=caveat)
    if first.writes and not programs.asks_model:  # a person approves what a model's reply leads to
        for number, run in enumerate(runs):
            if problem := difference(plan, inputs[number], run, tools):
                raise _refusal(f"The calls do not repeat run {number + 1}. {problem}")
    return plan.model_copy(update={"notes": list(dict.fromkeys([*notes, *programs.notes, *plan.notes]))})


def _commonest_shape(runs: list[PastRun]) -> tuple[list[PastRun], list[str]]:
    """Leave out the runs with other calls. None goes if any writes: it shows that the writes depend on something."""
    shapes = Counter(run.shape for run in runs)
    shape, count = shapes.most_common(1)[0]
    if count == len(runs):
        return runs, []
    listed = "; ".join(", ".join(shape) or "no calls" for shape in list(shapes)[:5])
    if any(run.writes for run in runs):
        raise _refusal(f"The runs share no shape. Their calls are: {listed}.")
    if count == 1 or list(shapes.values()).count(count) > 1:
        raise AuthorError(f"The runs share no shape. Their calls are: {listed}. Freeze each kind of task apart.")
    note = f"{len(runs) - count} of {len(runs)} runs made other calls, and are left out."
    return [run for run in runs if run.shape == shape], [note]


def _refusal(why: str) -> AuthorError:
    return AuthorError(
        f"These runs cannot be frozen without guessing at a write. {why} Give freeze a model= to write a program, "
        "freeze runs of the hybrid strategy, or mark the tools that only read with ToolPolicy(read_only=True)."
    )


def _is_done(result: object) -> bool:
    if not isinstance(result, Mapping) or "trace" not in result or "stop_reason" not in result:
        raise AuthorError(
            "freeze takes what an agent's invoke returned. For a Workflow, freeze the agent's own results."
        )
    return bool(result["stop_reason"] == "done")


def _changed(runs: list[PastRun], tools: Tools) -> list[str]:
    versions = {(tool, about["version"]) for run in runs for tool, about in run.tools.items() if "version" in about}
    return sorted({tool for tool, version in versions if version != tools[tool].get("version", version)})
