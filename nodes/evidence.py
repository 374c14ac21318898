"""What a run has found so far, for the planner and the solver to read."""

from wayline.nodes.tools.tool import Toolbox, ToolPolicy
from wayline.state.plan import Step
from wayline.state.schema import AgentState
from wayline.state.trace import Judged, Observation, StepResult
from wayline.state.values import as_text, clip, digest


def observed_steps(state: AgentState, path: tuple[str, ...]) -> dict[str, StepResult]:
    """This attempt's ReAct calls as steps that have ended, so that a plan can build on them."""
    calls: dict[str, Observation] = {}
    for record in state["trace"]:
        if isinstance(record, Judged) and record.path == path:
            calls.clear()
        elif isinstance(record, Observation) and record.path == path and record.status not in ("invalid", "stopped"):
            calls[digest(record.tool, record.args, record.value)] = record
    return {
        f"E{n}": StepResult(
            step=Step(id=f"E{n}", tool=call.tool, args=call.args),
            status="done" if call.status == "done" else "failed",
            value=call.value,
        )
        for n, call in enumerate(calls.values(), 1)
    }


def report(results: dict[str, StepResult], tools: Toolbox, limit: int | None = None) -> str:
    lines = []
    for id, result in results.items():
        tool = tools.get(result.step.tool or "")
        shown = clip(as_text(result.value), limit or (tool.policy if tool else ToolPolicy()).max_result)
        lines.append(
            f"{id} = {result.step} -> {'' if result.status == 'done' else result.status.upper() + ': '}{shown}"
        )
    return "Results:\n" + "\n".join(lines) if lines else ""
