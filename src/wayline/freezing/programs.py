"""Freeze runs that were programs."""

import ast
from contextlib import suppress

from wayline.engine.plans.generalizing import Example, generalized
from wayline.engine.plans.generalizing.literals import shape_of
from wayline.freezing.calls import PastRun, Tools
from wayline.freezing.replay import inputs_for
from wayline.state.errors import AuthorError, ReplyError
from wayline.state.plan import Plan
from wayline.state.programs.names import dotted, python_name
from wayline.state.values import as_text, counted


def from_programs(runs: list[PastRun], tools: Tools) -> Plan:
    """Programs of one shape are merged. One of several shapes will do if it also repeats the other runs."""
    programs = [run.program for run in runs if run.program]
    if programs[0].inputs and len({plan.program for plan in programs}) == 1:
        return Plan.from_python(programs[0].to_python())
    is_restated = all(run.calls and run.answer == as_text(run.calls[-1].value) for run in runs)
    shapes: dict[str, list[tuple[PastRun, Example]]] = {}
    for run, plan in zip(runs, programs, strict=True):
        text = _answering(plan) if is_restated else plan.to_python()
        shapes.setdefault(shape_of(plan.program or ""), []).append((run, Example(run.task, text)))
    if len(shapes) == 1:
        return generalized([example for alike in shapes.values() for _, example in alike], tools)
    for shape, alike in sorted(shapes.items(), key=lambda item: -len(item[1])):
        others = [run for other, group in shapes.items() if other != shape for run, _ in group]
        with suppress(AuthorError, ReplyError):
            plan = generalized([example for _, example in alike], tools)
            for run in others:
                inputs_for(plan, run, tools)
            note = f"It was checked by replay on {counted(len(others), 'run')} with another program."
            return plan.model_copy(update={"notes": [*plan.notes, note]})
    raise AuthorError(
        "The runs share no shape, and none of their programs repeats the others. Freeze each kind of task apart."
    )


def _answering(plan: Plan) -> str:
    """The program, with the result of a bare call on its last line as the answer."""
    text = plan.to_python()
    last = ast.parse(text).body[-1]
    if not _only_calls(last, plan):
        return text
    lines = text.split("\n")
    lines[last.lineno - 1] = f"answer = {lines[last.lineno - 1]}"
    return "\n".join(lines)


def _only_calls(last: ast.stmt, plan: Plan) -> bool:
    """Whether the last line is a bare call of the last step's tool. A `parallel(...)` gives a list instead."""
    match last:
        case ast.Expr(value=ast.Call(func=callee), col_offset=0) if tool := plan.steps[-1].tool:
            return dotted(callee) == python_name(tool)
    return False
