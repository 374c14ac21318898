"""Have a model write the program for some runs, and accept it only if a replay on their results makes their writes."""

import ast
import itertools
import re
from collections import Counter, deque
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from langchain_core.language_models import LanguageModelLike
from langchain_core.tools import StructuredTool

from wayline.building import build_agent
from wayline.engine.plans.fixed import matched
from wayline.engine.plans.generalizing import settle_places, wording
from wayline.engine.plans.generalizing.tasks import Input
from wayline.engine.tools.policy import ToolPolicy
from wayline.freezing.runs import PastCall, PastRun, Tools, comparable
from wayline.state.budget import Budget
from wayline.state.errors import AuthorError, PlanError, ReplyError, WaylineError
from wayline.state.literals import find_object
from wayline.state.plan import Plan
from wayline.state.programs.text import program_in, python_name, read_program, walk
from wayline.state.references import structured
from wayline.state.values import as_text, call_text, clip, head_and_tail, leaves
from wayline.state.wording import mentions, numbers, salient, spans
from wayline.testing import ScriptedModel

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
