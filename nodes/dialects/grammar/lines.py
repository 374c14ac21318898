"""A plan as lines of calls.

Given: "Oslo" is a city, "Cairo" is a city
E1 = temperature(city="Oslo")
E2 = temperature(city="Cairo")
E3 = calculator(expression=E2 - E1)
Answer: E3
"""

import ast
import json
import re
from contextlib import suppress
from typing import Any

from wayline.state.errors import PlanError, ReplyError
from wayline.state.literals import read_value
from wayline.state.plan import Step
from wayline.state.values import clip

OPENING = "Given: "
_LINE = re.compile(r"^(E\d{1,3}) = (?:(llm|agent): (.+)|([^(\n]+)\((.*)\))$", re.M)
_ID = re.compile(r"\bE\d{1,3}\b")


def read_lines(text: str) -> dict[str, Any]:
    """The whole lines of a reply, as what a plan file would hold."""
    steps: list[dict[str, Any]] = []
    for id, kind, words, tool, arguments in _LINE.findall(text):
        if kind:
            steps.append(
                {"id": id, "prompt" if kind == "llm" else "goal": re.sub(rf"#?({_ID.pattern})", r"#\1", words)}
            )
        else:
            steps.append({"id": id, "tool": tool, "args": _arguments(arguments)})
    return {"steps": steps}


def write_lines(steps: list[Step]) -> str:
    """The steps, numbered from E1, so that `read_lines` gives them back."""
    ids = {step.id: f"E{n}" for n, step in enumerate(steps, 1)}

    def line(step: Step) -> str:
        if not step.tool:
            return f"{'llm' if step.prompt else 'agent'}: {' '.join((step.prompt or step.goal or '').split())}"
        return f"{step.tool}({', '.join(f'{name}={_written(value)}' for name, value in step.args.items())})"

    return "\n".join(f"{ids[step.id]} = {line(step.renamed(ids))}" for step in steps)


def _written(value: Any) -> str:
    if not isinstance(value, str):
        return repr(value)
    with suppress(PlanError):
        if "#E" in value and _arguments(f"x={(bare := value.replace('#E', 'E'))}") == {"x": value}:
            return bare
    return json.dumps(value, ensure_ascii=False)


def _arguments(text: str) -> dict[str, Any]:
    try:
        match ast.parse(f"f({text})", mode="eval").body:
            case ast.Call(func=ast.Name(), args=[], keywords=keywords):
                return {str(each.arg): _value(each.value) for each in keywords}
    except (SyntaxError, ValueError, RecursionError, MemoryError, ReplyError):
        pass
    raise PlanError(f"These arguments cannot be read: {clip(text, 200)}.")


def _value(node: ast.expr) -> Any:
    if isinstance(node, ast.List):
        return [_value(item) for item in node.elts]
    text = ast.unparse(node)
    if isinstance(node, ast.Name | ast.Attribute | ast.Subscript | ast.BinOp | ast.Call):
        return _ID.sub(r"#\g<0>", text)
    return read_value(text)
