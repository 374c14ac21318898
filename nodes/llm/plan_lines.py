"""Read a plan that a small model wrote as lines of calls, under `grammars.for_plan`.

Given: city "Oslo", city "Cairo"
E1 = temperature(city="Oslo")
E2 = temperature(city="Cairo")
E3 = calculator(expression=E2 - E1)
Answer: E3
"""

import ast
import re
from typing import Any

from wayline.state.errors import PlanError, ReplyError
from wayline.state.literals import read_value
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
