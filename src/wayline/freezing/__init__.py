"""Turn successful runs into a plan that needs no planner."""

from collections.abc import Iterable, Mapping
from typing import Any

from langchain_core.language_models import LanguageModelLike

from wayline.engine.plans.generalizing.naming import is_reserved
from wayline.freezing.calls import PastRun, Tools, past_run
from wayline.freezing.programs import from_programs
from wayline.freezing.steps import from_calls
from wayline.freezing.writing import written_by
from wayline.state.errors import AuthorError
from wayline.state.plan import Plan
from wayline.state.values import counted

__all__ = ["freeze"]


def freeze(
    results: Mapping[str, Any] | Iterable[Mapping[str, Any]],
    *,
    model: LanguageModelLike | str | None = None,
    name: str | None = None,
) -> Plan:
    """Make a `Plan` from results of one kind of task. Review its `notes`, and save `to_python()` or `to_yaml()`.

    Runs that were programs keep their loops and conditions, and the tasks' values become inputs. Of other runs, the
    calls become steps. Runs with different values show best what varies.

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
    plan = plan.model_copy(update={"name": name or plan.name})
    if plan.program is not None:
        approved = [call.tool for run in runs for call in run.calls if call.approved]
        plan = plan.model_copy(update={"approve": list(dict.fromkeys([*plan.approve, *approved]))})
        plan = Plan.from_python(plan.to_python())
    return plan.model_copy(update={"notes": notes})


def _frozen(runs: list[PastRun], tools: Tools, model: LanguageModelLike | str | None) -> Plan:
    if all(run.program for run in runs):
        try:
            return from_programs(runs, tools)
        except AuthorError as error:
            if model is None and any(run.has_branched for run in runs):
                raise AuthorError(f"{error} Or give freeze a model= to write one program for them.") from None
    return from_calls(runs, tools) if model is None else written_by(model, runs, tools)


def _is_done(result: object) -> bool:
    if not isinstance(result, Mapping) or "trace" not in result or "stop_reason" not in result:
        raise AuthorError(
            "freeze takes what an agent's invoke returned. For a Workflow, freeze the agent's own results."
        )
    return bool(result["stop_reason"] == "done")


def _changed(runs: list[PastRun], tools: Tools) -> list[str]:
    versions = {(tool, about["version"]) for run in runs for tool, about in run.tools.items() if "version" in about}
    return sorted({tool for tool, version in versions if version != tools[tool].get("version", version)})
