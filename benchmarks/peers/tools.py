"""What every domain of tool tasks shares."""

import ast
import operator
from typing import Any

_OPERATORS: dict[type, Any] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv,
}  # fmt: skip


def calculator(expression: str) -> float:
    """Evaluates an arithmetic expression."""

    def value(node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=int() | float() as number):
                return number
            case ast.UnaryOp(op=ast.USub()):
                return -value(node.operand)
            case ast.BinOp() if type(node.op) in _OPERATORS:
                return _OPERATORS[type(node.op)](value(node.left), value(node.right))
        raise ValueError(f"{ast.unparse(node)} is not a number. Use numbers and + - * /.")

    return round(value(ast.parse(expression.strip(), mode="eval").body), 6)


def look_up(table: dict[str, Any], key: Any) -> Any:
    for name, found in table.items():
        if name.casefold() == str(key).strip().casefold():
            return found
    raise ValueError(f"{key!r} is unknown. Known: {', '.join(table)}.")
