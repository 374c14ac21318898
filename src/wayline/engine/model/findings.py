"""What a run has found and written, as text for a planner, a solver or a judge."""

import json
from collections import Counter
from collections.abc import Container, Mapping
from datetime import timedelta
from typing import Any

from wayline.engine.calls.ledger_text import as_ran, short_call, summary
from wayline.engine.calls.typed_arguments import host_value
from wayline.engine.calls.waits import wait_text
from wayline.engine.model.briefing import paragraphs
from wayline.engine.model.prompts import CANNOT
from wayline.engine.run.scope import Run
from wayline.engine.tools.policy import ToolPolicy
from wayline.engine.tools.tool import Toolbox
from wayline.state.errors import PlanError
from wayline.state.media import clip_around_names
from wayline.state.plan import Step
from wayline.state.references import escaped, references, resolve
from wayline.state.schema import AgentState
from wayline.state.trace import Judged, Observation, Planned, Record, StepResult, Waited
from wayline.state.typed import Note
from wayline.state.values import as_text, call_text, clip, digest
from wayline.state.writes import Write

_USUAL_RESULT = ToolPolicy().max_result
_MOST_CALLS = 100
"""Past this many of a program's calls, its variables and the ledger speak for them."""
_SHORT = 200
_NOT_RUN = ("invalid", "stopped", "held")


def this_attempt(state: AgentState, path: tuple[str, ...]) -> list[Record]:
    """The records since the last verdict at this path."""
    trace = state["trace"]
    verdicts = [number for number, record in enumerate(trace) if isinstance(record, Judged) and record.path == path]
    return list(trace[verdicts[-1] + 1 :] if verdicts else trace)


def observed(state: AgentState, path: tuple[str, ...]) -> list[Observation]:
    """The calls that ran in this attempt, at this path or below it."""
    calls = (record for record in this_attempt(state, path) if isinstance(record, Observation))
    return [call for call in calls if call.path[: len(path)] == path and call.status not in _NOT_RUN]


def observed_steps(state: AgentState, path: tuple[str, ...]) -> dict[str, StepResult]:
    """This attempt's ReAct calls as steps that have ended, so that a plan can build on them."""
    calls = {digest(call.tool, call.args, call.value): call for call in observed(state, path) if call.path == path}
    return _as_steps(list(calls.values()))


def _as_steps(calls: list[Observation]) -> dict[str, StepResult]:
    return {
        f"E{n}": StepResult(
            step=Step(id=f"E{n}", tool=call.tool, args=escaped(call.args, ())),
            status="done" if call.status == "done" else "failed",
            value=call.value,
            at=call.at,
            seconds=call.seconds,
            shortened=call.shortened,
            types=call.types,
            writes_seen=call.writes_seen,
            writes_beside=call.writes_beside,
        )
        for n, call in enumerate(calls, 1)
    }


def report(
    results: dict[str, StepResult], tools: Toolbox, limit: int | None = None, *, ids: bool = False, room: int = 0
) -> str:
    """A line for each step. A planner needs the `ids`; other readers do better with short values written in.

    Results share the `room`, in characters, and so can be longer than the usual `max_result`.
    """
    values = {id: result.value for id, result in results.items() if result.status == "done"}
    lines = []
    fair_share = _fair_share([len(as_text(result.value)) for result in results.values()], room)
    for id, result in results.items():
        own = tool.policy.max_result if (tool := tools.get(result.step.tool or "")) else _USUAL_RESULT
        shown = _cut(as_text(result.value), limit or (max(own, fair_share) if own == _USUAL_RESULT else own))
        if result.calls:
            ran = "; ".join(clip(call_text(*call), 1000) for call in result.calls)
            step = f"{id} = {ran}" if ids else ran
            step += " (changed from the plan)"
        else:
            step = f"{id} = {result.step}" if ids else _filled_in(result.step, values)
        if result.reused:
            step += " (not run again: this is its earlier result)"
        lines.append(f"{step} -> {'' if result.status == 'done' else result.status.upper() + ': '}{shown}")
    return "Results:\n" + "\n".join(lines) if lines else ""


def _fair_share(sizes: list[int], room: int) -> int:
    """The most that any one may have, so that the small ones are whole and all fit."""
    for number, size in enumerate(sorted(sizes)):
        if size * (len(sizes) - number) > room:
            return room // (len(sizes) - number)
        room -= size
    return max(sizes, default=0)


def _cut(text: str, limit: int) -> str:
    if len(text) <= limit or limit < _USUAL_RESULT:
        return clip_around_names(text, limit)
    notice = f"[This result is cut. If the answer depends on the rest, reply {CANNOT} and say so.]"
    return f"{clip_around_names(text, limit)} {notice}"


def variables_text(variables: dict[str, Any], limit: int, types: Mapping[str, Note] | None = None) -> str:
    """List variables as JSON. One with a note in `types` is written as Python, which is how a program has it."""

    def written(data: Any, note: Note) -> str:
        if not note:
            return json.dumps(data, ensure_ascii=False)
        return repr(host_value(data, note))

    texts = {name: written(value, (types or {}).get(name)) for name, value in variables.items()}
    lines = [f"{name} = {clip_around_names(text, limit)}" for name, text in texts.items()]
    return "\n".join(["Variables:", *lines]) if lines else ""


def printed(results: dict[str, StepResult]) -> str:
    text = "".join(result.code.printed for result in results.values() if result.code).strip()
    return f"Printed:\n{clip(text, _USUAL_RESULT)}" if text else ""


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
    lines = dict.fromkeys(f"{call_text(r.tool, r.args)} -> {clip_around_names(as_text(r.value), 1000)}" for r in inside)
    return "".join(f"\n{line}" for line in list(lines)[-20:])


def sources(state: AgentState, run: Run, tools: Toolbox, room: int) -> str:
    """What the agent's own tools gave inside its agent steps, of which `findings` has only each step's conclusion."""
    results, depth = state.get("results", {}), len(run.path)
    in_code = [call for call in observed(state, run.path) if len(call.path) > depth + 1]
    goals = {(*run.path, id) for id, result in results.items() if result.step.goal}
    inside = [*in_code, *(call for call in observed(state, run.path) if call.path in goals)]
    calls = {digest(c.tool, c.args, c.value): c for c in inside if c.status == "done" and c.tool in tools}
    shown = report(_as_steps(list(calls.values())[-_MOST_CALLS:]), tools, room=max(room, 0))
    return f"Inside the steps:\n{shown}" if shown else ""


def other_writes(run: Run, results: dict[str, StepResult], tools: Toolbox) -> str:
    """The part of the ledger that a report of these results does not show: what happened inside steps, or before."""
    shown = Counter(
        digest(tool, args, result.status)
        for result in results.values()
        for tool, args in calls_of(result, results, tools)
    )
    left, edits = [], []
    for write in _in_view(run, tools):
        if shown[key := digest(write.tool, write.args, write.status)]:
            shown[key] -= 1
            if write.asked is not None:
                edits.append(f"Of the results above: {as_ran(write)}")
        else:
            left.append(write)
    return paragraphs("\n".join(edits), summary(left))


def decided_calls(state: AgentState) -> str:
    """What people decided in any of the task's plans, and the ledger does not show."""
    calls = (record for record in state["trace"] if isinstance(record, Observation))
    lines = dict.fromkeys(filter(None, map(_decided, calls)))
    return "\n".join(["Calls that did not run as they were asked for:", *lines]) if lines else ""


def ended_waits(state: AgentState, path: tuple[str, ...]) -> str:
    """How the waits of the agent's programs have ended."""
    waits = [each for each in state["trace"] if isinstance(each, Waited) and each.path[:-1] == path]
    lines = [f"{wait_text(wait)} -> {_ending_of(wait)}" for wait in waits[-_MOST_CALLS:]]
    return (
        "\n".join(["Waits that are over. One that is written again ends at once, unless it has again=True:", *lines])
        if lines
        else ""
    )


def _ending_of(wait: Waited) -> str:
    if wait.type == "sleep":
        return f"slept for {timedelta(seconds=round(wait.waited))}"
    return "TimeoutError" if wait.ending == "timeout" else clip(as_text(wait.value), 1000)


def _decided(call: Observation) -> str:
    if call.status == "rejected":
        outcome = "NOT RUN:"
    elif call.decision == "respond":
        outcome = "NOT RUN: A person answered in its place:"
    elif call.decision == "edit" and call.read_only:
        outcome = "A person gave it these arguments. Its result:"
    else:
        return ""
    return f"{short_call(call.tool, call.args)} -> {outcome} {clip(as_text(call.value), 1000).strip()}"


def calls_of(result: StepResult, results: dict[str, StepResult], tools: Toolbox) -> list[tuple[str, dict[str, Any]]]:
    """The calls that a tool step's outcome came from, with the arguments that really ran."""
    tool = result.step.tool
    if result.calls or tool is None:
        return result.calls
    # A call that ReAct made may hold text that only looks like a reference.
    return [planned_call(result.step, results, tools) or (tool, result.step.args)]


def planned_call(
    step: Step, results: dict[str, StepResult], tools: Toolbox, ids: Container[str] = ()
) -> tuple[str, dict[str, Any]] | None:
    """A tool step's call, if the results that it refers to are at hand. `ids` are the plan's other steps."""
    needed = {*references(step.args, results), *references(step.args, ids)}
    if (
        step.tool is None
        or step.tool not in tools
        or any(id not in results or results[id].status != "done" for id in needed)
    ):
        return None
    try:
        return step.tool, tools[step.tool].filled(step.args, {id: results[id].value for id in needed})
    except PlanError:
        return None


def _in_view(run: Run, tools: Toolbox) -> list[Write]:
    """An agent sees its own writes, and those before its last setback that it could make again itself."""
    return [
        write
        for write in run.ledger.writes()
        if write.path[: len(run.path)] == run.path or (write.number < run.writes_before and write.tool in tools)
    ]


def earlier_writes(run: Run, tools: Toolbox) -> str:
    """What was written before the last setback. It stays the same from then on, so it can stand in a system prompt."""
    if not run.writes_before:
        return ""
    return summary([write for write in _in_view(run, tools) if write.number < run.writes_before])


def findings(state: AgentState, run: Run, tools: Toolbox, limit: int | None = None, room: int = 0) -> str:
    """The plan's results, or else ReAct's, and the rest of the ledger."""
    results = state.get("results") or observed_steps(state, run.path)
    if not any(result.step.code for result in results.values()):
        return paragraphs(
            report(results, tools, limit, room=room), other_writes(run, results, tools), decided_calls(state)
        )
    calls = _as_steps([call for call in observed(state, run.path) if len(call.path) <= len(run.path) + 1])
    given = {digest(call.value) for call in calls.values()}
    variables = {
        name: value for result in results.values() if result.code for name, value in result.code.variables.items()
    }
    computed = {name: _without_results(value, given) for name, value in variables.items() if digest(value) not in given}
    setbacks = {
        id: result for id, result in results.items() if result.step.code and result.status not in ("done", "skipped")
    }
    shown = calls if len(calls) <= _MOST_CALLS else {id: call for id, call in calls.items() if call.status != "done"}
    return paragraphs(
        report(dict(list(shown.items())[:_MOST_CALLS]), tools, limit, room=room // 2),
        other_writes(run, shown, tools),
        decided_calls(state),
        ended_waits(state, run.path),
        variables_text(
            computed if shown is calls else variables, limit or max(_USUAL_RESULT, room // 2 // max(1, len(variables)))
        ),
        printed(results),
        *(f"The program stopped. {result.value}" for result in setbacks.values()),
    )


def _without_results(value: Any, shown: Container[str]) -> Any:
    """Return a variable with a pointer in place of each long part that a call gave, and that is shown already."""
    if not isinstance(value, str | list | dict) or len(text := as_text(value)) <= _SHORT:
        return value
    if digest(value) in shown:
        return f"{text[: _SHORT // 2]}… [as above]"
    if isinstance(value, dict):
        return {key: _without_results(item, shown) for key, item in value.items()}
    return [_without_results(item, shown) for item in value] if isinstance(value, list) else value


def since_last_plan(state: AgentState, path: tuple[str, ...]) -> AgentState:
    """The state without the records from before its plan."""
    trace = state["trace"]
    starts = [at for at, record in enumerate(trace) if isinstance(record, Planned) and record.path == path]
    return {**state, "trace": trace[starts[-1] :]} if starts and state.get("plan") else state


def plans_in(state: AgentState, path: tuple[str, ...]) -> list[Planned]:
    """The plans that the agent at `path` has made, oldest first."""
    return [record for record in state["trace"] if isinstance(record, Planned) and record.path == path]
