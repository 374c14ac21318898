"""Run a plan on the results that a past run got, to see whether it makes the same writes. No real tool is called."""

import itertools
from collections import Counter, deque
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any

from langchain_core.language_models import LanguageModelLike
from langchain_core.tools import StructuredTool

from wayline.building import build_agent
from wayline.engine.plans.inputs import matched
from wayline.engine.tools.policy import ToolPolicy
from wayline.freezing.runs import PastCall, PastRun, Tools, comparable
from wayline.state.budget import Budget
from wayline.state.errors import ReplyError, WaylineError
from wayline.state.plan import Plan
from wayline.state.programs.text import without_approvals
from wayline.state.values import as_text, clip
from wayline.state.wording import mentions, numbers, salient, spans
from wayline.testing import ScriptedModel

Model = LanguageModelLike | str | None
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
    """How the plan departs from the run, or nothing. `model` answers its `llm` calls."""
    recording, solver = _Recording(run, tools), ScriptedModel(lambda messages: "Done.")
    try:
        result = build_agent(
            model or ScriptedModel(),
            recording.tools,
            strategy="rewoo",
            plan=_unguarded(plan),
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


def _unguarded(plan: Plan) -> Plan:
    return plan.model_copy(update={"program": without_approvals(plan.program or ""), "approve": [], "tools": {}})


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
