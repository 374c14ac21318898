"""Have a model write the program for some runs, and accept it only if it repeats them."""

import ast
import re
from dataclasses import replace
from typing import Any

from langchain_core.language_models import LanguageModelLike

from wayline.building import build_agent
from wayline.engine.plans.generalizing.naming import settle_places, wording
from wayline.engine.plans.generalizing.tasks import Input
from wayline.freezing.replay import difference, inputs_for
from wayline.freezing.runs import PastRun, Tools
from wayline.state.errors import AuthorError, PlanError, ReplyError
from wayline.state.literals import find_object
from wayline.state.plan import Plan
from wayline.state.programs.names import python_name
from wayline.state.programs.text import program_in, read_program
from wayline.state.references import structured
from wayline.state.values import as_text, call_text, clip, head_and_tail, leaves
from wayline.state.wording import mentions, spans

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
    _refuse_what_fits_only_these(plan, inputs, runs, tools, model)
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


def _refuse_what_fits_only_these(
    plan: Plan, inputs: list[dict[str, Any]], runs: list[PastRun], tools: Tools, model: LanguageModelLike | str
) -> None:
    """Raise `ReplyError` if the program passes the replay only by copying values or positions from the runs."""
    nodes = [node for statement in read_program(plan.program or "").body for node in ast.walk(statement)]
    constants = {node.value for node in nodes if isinstance(node, ast.Constant)}
    written = [{value for call in run.writes for value in call.given} for run in runs]
    for run, values, given in zip(runs, written, inputs, strict=True):
        from_results = {value for call in run.calls for value in call.news} & values
        for value in from_results & {*constants, *leaves(given)} - {0, 1}:
            is_shared = all(value in other for other in written) and not re.search(r"[\d@]", as_text(value))
            if not is_shared and not mentions(run.task, value):
                raise ReplyError(f"{value!r} came from a tool's result. Have the program work it out.")
    if any(map(_picks_by_position, nodes)):
        for run, given in zip(runs, inputs, strict=True):
            if difference(plan, given, _reordered(run), tools, model):
                raise ReplyError("The program picks items by their position. Pick them by the task's rule.")


def _picks_by_position(node: ast.AST) -> bool:
    """`[0]` and `[-1]` may well mean the first and the latest."""
    match node:
        case ast.Subscript(slice=ast.Constant(value=int(index))):
            return index > 0
    return False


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
