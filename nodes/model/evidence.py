"""What a run has found so far, for the planner and the solver to read."""

from typing import Any

from wayline.nodes.tools.policy import ToolPolicy
from wayline.nodes.tools.toolbox import Toolbox
from wayline.state.errors import PlanError
from wayline.state.plan import Step
from wayline.state.references import resolve
from wayline.state.schema import AgentState
from wayline.state.trace import Judged, Observation, StepResult
from wayline.state.values import as_text, call_text, clip, digest

_NOT_RUN = ("invalid", "stopped")


def observed(state: AgentState, path: tuple[str, ...]) -> list[Observation]:
    """The calls that ran in this attempt, at this path or below it."""
    calls: list[Observation] = []
    for record in state["trace"]:
        if isinstance(record, Judged) and record.path == path:
            calls.clear()
        elif isinstance(record, Observation) and record.path[: len(path)] == path and record.status not in _NOT_RUN:
            calls.append(record)
    return calls


def observed_steps(state: AgentState, path: tuple[str, ...]) -> dict[str, StepResult]:
    """This attempt's ReAct calls as steps that have ended, so that a plan can build on them."""
    calls = {digest(call.tool, call.args, call.value): call for call in observed(state, path) if call.path == path}
    return {
        f"E{n}": StepResult(
            step=Step(id=f"E{n}", tool=call.tool, args=call.args),
            status="done" if call.status == "done" else "failed",
            value=call.value,
        )
        for n, call in enumerate(calls.values(), 1)
    }


def report(results: dict[str, StepResult], tools: Toolbox, limit: int | None = None, *, ids: bool = False) -> str:
    """A line for each step. A planner needs the `ids`; other readers do better with short values written in."""
    values = {id: result.value for id, result in results.items() if result.status == "done"}
    lines = []
    for id, result in results.items():
        tool = tools.get(result.step.tool or "")
        shown = clip(as_text(result.value), limit or (tool.policy if tool else ToolPolicy()).max_result)
        step = f"{id} = {result.step}" if ids else _filled_in(result.step, values)
        lines.append(f"{step} -> {'' if result.status == 'done' else result.status.upper() + ': '}{shown}")
    return "Results:\n" + "\n".join(lines) if lines else ""


def _filled_in(step: Step, values: dict[str, Any]) -> str:
    def short(written: Any) -> Any:
        try:
            filled = resolve(written, values)
        except PlanError:
            return written
        return filled if len(text := as_text(filled)) < 200 + len(as_text(written)) else clip(text, 200)

    if step.tool:
        return call_text(step.tool, {name: short(value) for name, value in step.args.items()})
    return as_text(short(step.prompt or step.goal))


def loose_ends(state: AgentState, path: tuple[str, ...]) -> str:
    """What tools gave inside the steps that did not end well. After a stop, it may be all that there is."""
    unfinished = {(*path, id) for id, result in state.get("results", {}).items() if result.status != "done"}
    inside = [
        r
        for r in state["trace"]
        if isinstance(r, Observation) and r.status == "done" and r.path[: len(path) + 1] in unfinished
    ]
    lines = dict.fromkeys(f"{call_text(r.tool, r.args)} -> {clip(as_text(r.value), 1000)}" for r in inside)
    return "".join(f"\n{line}" for line in list(lines)[-20:])


def findings(state: AgentState, path: tuple[str, ...], tools: Toolbox, limit: int | None = None) -> str:
    """The plan's results, or else ReAct's."""
    return report(state.get("results") or observed_steps(state, path), tools, limit)
