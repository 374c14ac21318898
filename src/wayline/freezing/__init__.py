"""Turn successful runs into a plan that needs no planner."""

import ast
import itertools
import re
from collections import Counter, deque
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from langchain_core.language_models import LanguageModelLike
from langchain_core.tools import StructuredTool

from wayline.building import build_agent
from wayline.engine.plans.checks import matched
from wayline.engine.plans.generalizing import Example, generalized, is_reserved, settle_places, wording
from wayline.engine.plans.generalizing.literals import Outline
from wayline.engine.plans.generalizing.tasks import Input
from wayline.engine.tools.tool import ToolPolicy
from wayline.freezing.runs import PastCall, PastRun, Tools, aligned, comparable, past_run, without_dead_ends
from wayline.freezing.straight import StraightPrograms
from wayline.state.budget import Budget
from wayline.state.errors import AuthorError, PlanError, ReplyError, WaylineError
from wayline.state.literals import find_object
from wayline.state.plan import Plan
from wayline.state.programs.text import dotted, program_in, python_name, read_program, walk
from wayline.state.references import structured
from wayline.state.values import as_text, call_text, clip, counted, head_and_tail, leaves
from wayline.state.wording import mentions, numbers, salient, spans
from wayline.testing import ScriptedModel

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
    match ast.parse("\n".join(lines)).body[-1]:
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


Model = LanguageModelLike | str | None
_TRIES = 3
_RESULTS_SHOWN = 60_000
"""Characters, for all runs together."""
_PROMPT = """\
Below are runs of an agent on tasks of one kind. Write one Python function that does any task of that kind, in a \
```python block. Name it for what it does, say that in a docstring, and give it typed parameters for the tasks' values.
- Call the tools as functions. They exist already, give plain data, and raise on failure. You can import datetime, re, \
math, json and the like.
- Work out from the tools' results whatever the agent did, by the task's own rule, with loops and conditions. Lists \
will have other lengths and orders, so never write in a value or a list position that you see in a result.
- Only where text must be understood, `llm(prompt, type)` asks a model. The type is str, bool, int or list[str].
- Return the reply for the user, or nothing to have it written from the results.
- It is replayed on each run's results. It must make every call that is marked as a write, with the same arguments, \
and no call that the run did not make.
After the function, give each run's arguments in a ```json block: {"inputs": [{"name": value}, ...]}."""


def written_by(model: LanguageModelLike | str, runs: list[PastRun], tools: Tools) -> Plan:
    """Have a model write the program, and accept it only if a replay on the runs' results makes their writes."""
    writer = build_agent(model, strategy="direct", instructions=_PROMPT)
    messages, problem = [("user", _described(runs, tools))], ""
    for _ in range(_TRIES):
        result = writer.invoke({"messages": messages})
        if result["stop_reason"] != "done":
            raise AuthorError(f"The model wrote no program. {result['stop_detail']}")
        try:
            return _accepted(result["answer"], runs, tools, model)
        except (PlanError, ReplyError) as error:
            problem = str(error)
        messages += [("assistant", result["answer"]), ("user", f"{problem} Write the function and the inputs again.")]
    raise AuthorError(
        f"In {_TRIES} tries, the model wrote no program that repeats the runs. {problem} Check that they are of one "
        "kind, and that tools which only read are marked read_only."
    )


def _described(runs: list[PastRun], tools: Tools) -> str:
    room = max(300, _RESULTS_SHOWN // max(1, sum(len(run.calls) for run in runs)))
    lines = ["Tools:", *(f"- {python_name(name)}({', '.join(about['parameters'])})" for name, about in tools.items())]
    for number, run in enumerate(runs, 1):
        lines += ["", f"Run {number}", f"Task: {run.task}"]
        for call in run.calls:
            kind, result = "write" if call.may_write else "read", head_and_tail(as_text(call.value), room)
            lines.append(f"{kind}: {call_text(python_name(call.tool), call.args)} -> {result}")
        lines.append(f"Answer: {clip(run.answer, 1000)}")
    return "\n".join(lines)


def _accepted(reply: str, runs: list[PastRun], tools: Tools, model: LanguageModelLike | str) -> Plan:
    if (text := program_in(reply)) is None or read_program(text).function is None:
        raise ReplyError("Give one function in a ```python block, and do not call it.")
    plan, inputs = Plan.from_python(text), []
    for number, (run, stated) in enumerate(zip(runs, _stated_inputs(reply, len(runs)), strict=True), 1):
        try:
            inputs.append(inputs_for(plan, run, tools, model, stated))
        except ReplyError as error:
            raise ReplyError(f"The program does not repeat run {number}. {error}") from None
    _refuse_copies(plan, inputs, runs, tools, model)
    used = [name for name in tools if python_name(name) in text and "version" in tools[name]]
    heading = {
        "task": plan.task or _wording(runs[0], inputs[0], plan),
        "tools": {name: tools[name]["version"] for name in used},
        "check_answer": True,
        "notes": ["A model wrote this. It makes the runs' writes, but only a reader can tell that its rule is right."],
    }
    return plan.model_copy(update=heading)


def _stated_inputs(reply: str, count: int) -> list[object]:
    _, fence, rest = reply.rpartition("```json")
    stated = find_object(rest).get("inputs") if fence else None
    return stated if isinstance(stated, list) and len(stated) == count else [None] * count


def _wording(run: PastRun, inputs: dict[str, Any], plan: Plan) -> str | None:
    """Return the run's task with the inputs' names in it, or None if an input is not in the task as it is."""
    said = [Input([value], name, spans(run.task, value)) for name, value in inputs.items()]
    is_whole = all(each.places or plan.defaults.get(each.name) == each.values[0] for each in said)
    settle_places(said, run.task)
    return wording(said, run.task) if is_whole else None


def _refuse_copies(plan: Plan, inputs: list[dict[str, Any]], runs: list[PastRun], tools: Tools, model: Model) -> None:
    """Raise `ReplyError` if the program passes the replay only by copying values or positions from the runs."""
    nodes = list(walk(read_program(plan.program or "").body))
    constants = {node.value for node in nodes if isinstance(node, ast.Constant)}
    written = [{value for call in run.writes for value in call.given} for run in runs]
    for run, values, given in zip(runs, written, inputs, strict=True):
        from_results = {value for call in run.calls for value in call.news} & values
        for value in from_results & {*constants, *leaves(given)} - {0, 1}:
            is_shared = all(value in other for other in written) and not re.search(r"[\d@]", as_text(value))
            if not is_shared and not mentions(run.task, value):
                raise ReplyError(f"{value!r} came from a tool's result. Have the program work it out.")
    keys = [getattr(node.slice, "value", None) for node in nodes if isinstance(node, ast.Subscript)]
    if any(isinstance(key, int) and key > 0 for key in keys):  # `[0]` and `[-1]` may mean the first and the latest
        for run, given in zip(runs, inputs, strict=True):
            if difference(plan, given, _reordered(run), tools, model):
                raise ReplyError("The program picks items by their position. Pick them by the task's rule.")


def _reordered(run: PastRun) -> PastRun:
    """Return the run as if each list of records had its first one last."""

    def rotated(value: Any) -> Any:
        value = structured(value)
        if isinstance(value, dict):
            return {key: rotated(item) for key, item in value.items()}
        is_records = isinstance(value, list) and all(isinstance(item, dict) for item in value)
        return [*value[1:], *value[:1]] if is_records else value

    calls = [replace(call, value=rotated(call.value)) for call in run.calls]
    return replace(run, calls=calls)


_MOST_GUESSES = 60


class _Recording:
    """Tools that give what they gave in a run, in the same order. A call's last result stands from then on."""

    def __init__(self, run: PastRun, tools: Tools) -> None:
        self._failures = set(run.failures)
        self._results: dict[Hashable, deque[PastCall]] = {}
        for call in run.calls:
            self._results.setdefault(call.key, deque()).append(call)
        for call in run.failures:
            self._results.setdefault(call.key, deque([call]))
        self.tools = [self._tool(name, about["parameters"]) for name, about in tools.items()]
        self.made: list[PastCall] = []
        self.unknown: list[PastCall] = []

    def _tool(self, name: str, parameters: list[str]) -> StructuredTool:
        async def give(**args: Any) -> Any:
            results = self._results.get((name, comparable(args)))
            if not results:
                self.unknown.append(PastCall(name, args, None, approved=False, read_only=False))
                raise LookupError("The run made no such call.")
            call = results.popleft() if len(results) > 1 else results[0]
            if call in self._failures:
                raise RuntimeError(call.value)
            self.made.append(call)
            return call.value

        schema = {"type": "object", "properties": {parameter: {} for parameter in parameters}}
        return StructuredTool(name=name, description=name, args_schema=schema, coroutine=give)


def difference(plan: Plan, inputs: Mapping[str, Any], run: PastRun, tools: Tools, model: Model = None) -> str:
    """Replay the plan, and say how it departs from the run, if it does. `model` answers its `llm` calls."""
    recording, solver = _Recording(run, tools), ScriptedModel(lambda messages: "Done.")
    try:
        result = build_agent(
            model or ScriptedModel(),
            recording.tools,
            strategy="rewoo",
            plan=plan.model_copy(update={"approve": [], "tools": {}}),
            models={"solver": solver},
            tool_policy={name: ToolPolicy(read_only=about["read_only"], retries=0) for name, about in tools.items()},
            budget=Budget(model_calls=30 + 2 * len(run.calls)),
            max_tools=None,
        ).invoke({"task": run.task, "inputs": dict(inputs)})
    except (WaylineError, AssertionError) as error:  # a scripted model asserts that it is not called
        return f"It cannot be replayed. {clip(str(error), 600)}"
    if recording.unknown:
        return f"It calls {recording.unknown[0]}, which the run did not."
    if result["stop_reason"] != "done":
        return f"It does not finish. {clip(result['stop_detail'], 600)}"
    if run.calls and not recording.made:
        return "It calls no tool."
    return _other_writes([call for call in recording.made if call.may_write], run.writes)


def _other_writes(made: list[PastCall], wanted: list[PastCall]) -> str:
    """Say how the writes differ. A loop may interleave them, so order counts only between tools and for each value."""
    made_counts, wanted_counts = (Counter(call.key for call in calls) for calls in (made, wanted))
    for calls, surplus, what in (
        (wanted, wanted_counts - made_counts, "It leaves out"),
        (made, made_counts - wanted_counts, "It repeats"),
    ):
        if found := next((call for call in calls if call.key in surplus), None):
            return f"{what} {found}."
    return "" if _order(made) == _order(wanted) else "It makes the run's writes in another order."


def _order(calls: list[PastCall]) -> tuple[list[str], dict[str, list[str]]]:
    by_value: dict[str, list[str]] = {}
    for call in calls:
        for value in set(map(as_text, call.given)):
            by_value.setdefault(value, []).append(call.tool)
    return list(dict.fromkeys(call.tool for call in calls)), by_value


def inputs_for(plan: Plan, run: PastRun, tools: Tools, model: Model = None, stated: object = None) -> dict[str, Any]:
    """Return the inputs with which the plan repeats the run: those that are `stated`, or else values of its task.

    Raises:
        ReplyError: If there are none. It says how the plan departs from the run.
    """
    problems = []
    guesses: Iterable[dict[str, Any]] = [stated] if isinstance(stated, dict) else _guesses(plan, run)
    for inputs in itertools.islice(guesses, _MOST_GUESSES):
        problems.append(difference(plan, inputs, run, tools, model))
        if not problems[-1]:
            return inputs
    raise ReplyError(problems[0] if problems else "The task has no value for one of its inputs.")


def _guesses(plan: Plan, run: PastRun) -> Iterator[dict[str, Any]]:
    if (in_wording := matched(plan, run.task)) is not None:
        yield in_wording
        return
    given = [value for call in run.calls for value in call.given if mentions(run.task, value)]
    named = [run.task[start:end] for word in sorted(salient(run.task)) for start, end in spans(run.task, word)]
    texts = [value for value in dict.fromkeys([*given, *named]) if isinstance(value, str)]
    figures = list(dict.fromkeys(value for _, _, value in numbers(run.task)))
    of_kind = {"text": texts, "number": figures, "any": [*figures, *texts]}
    options = [
        [*of_kind[kind], *([plan.defaults[name]] if name in plan.defaults else [])]
        for name, kind in plan.inputs.items()
    ]
    for values in itertools.product(*options):
        yield dict(zip(plan.inputs, values, strict=True))
