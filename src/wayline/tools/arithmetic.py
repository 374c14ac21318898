"""A calculator that walks a parsed expression, and never runs it."""

import ast
import math
import operator
import re
from collections.abc import Callable
from typing import Any

from wayline.engine.tools.policy import ToolPolicy
from wayline.state.literals import parse_expression

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": abs,
    "min": min,
    "max": max,
    "sum": lambda *values: sum(values),
    "round": lambda value, digits=None: round(value, digits and max(-300, min(digits, 300))),
    **{name: getattr(math, name) for name in ("sqrt", "exp", "log", "log10", "sin", "cos", "tan", "floor", "ceil")},
}
_CONSTANTS = {"pi": math.pi, "e": math.e}
_SPELLINGS = str.maketrans({"^": "**", "×": "*", "÷": "/", "−": "-", "（": "(", "）": ")", "％": "%"})
_LARGEST = 10**300
_PERCENT = re.compile(r"(?<=\S)%[-+\s]|%\s*(?:[*/),<>=]|[-+]\s|of\b|$)")
"""A `%` that means percent. Python would read `10% - 5` as the remainder of 10 by -5."""


@ToolPolicy(read_only=True)
def calculator(expression: str) -> float:
    """Does arithmetic."""
    if len(expression) > 2000:
        raise ValueError("the expression is over 2,000 characters")
    spelled = expression.translate(_SPELLINGS).strip()
    if _PERCENT.search(spelled):
        raise ValueError("% is the remainder of a division; write a percentage as a fraction, such as 0.1 for 10%")
    if re.search(r"#|\d,0\d\d(?!\d)", spelled):
        raise ValueError(f"{expression!r} is not arithmetic; write numbers in full, with no commas and no #")
    try:
        value: float = _value(parse_expression(spelled))
    except (SyntaxError, RecursionError, MemoryError):
        raise ValueError(f"{expression!r} is not arithmetic; use numbers, + - * / ** and parentheses") from None
    if isinstance(value, float):
        value = float(f"{value:.15g}")  # 0.1 + 0.2 is 0.3
        return int(value) if value.is_integer() and abs(value) < 1e15 else value
    return value


def _value(node: ast.expr) -> Any:
    value: Any
    match node:
        case ast.Constant(value=int() | float() as number):
            value = number
        case ast.Name(id=name) if name in _CONSTANTS:
            value = _CONSTANTS[name]
        case ast.UnaryOp(op=op, operand=operand) if type(op) in _OPERATORS:
            value = _OPERATORS[type(op)](_value(operand))
        case ast.BinOp(left=left, op=op, right=right) | ast.Compare(left=left, ops=[op], comparators=[right]) if (
            type(op) in _OPERATORS
        ):
            first, second = _value(left), _value(right)
            if isinstance(op, ast.Pow) and abs(first) > 1 and second * math.log10(abs(first)) > 300:
                raise ValueError("the result is too large")
            value = _OPERATORS[type(op)](first, second)
        case ast.Call(func=ast.Name(id=name), args=args, keywords=[]) if name in _FUNCTIONS:
            items = [item for arg in args for item in (arg.elts if isinstance(arg, ast.List) else [arg])]
            value = _FUNCTIONS[name](*map(_value, items))
        case _:
            raise ValueError(f"{ast.unparse(node)!r} is not a number; use plain numbers and {', '.join(_FUNCTIONS)}")
    if isinstance(value, complex) or not abs(value) <= _LARGEST:
        raise ValueError("the result is too large, or not a real number")
    return value
