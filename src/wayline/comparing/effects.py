"""Score a run by the writes that it made."""

import ast
from typing import Any

from wayline.state.programs.names import python_name
from wayline.state.wording import as_number
from wayline.state.writes import Write

Wanted = tuple[str, dict[str, Any]]


def same_writes(answer: str, expected: Any, *, writes: list[Write]) -> float:
    """The run made the expected calls, in any order, and no other write. An argument that is not named may be any."""
    calls = expected_calls(expected)
    fits = [[place for place, write in enumerate(writes) if _is_call(write, *call)] for call in calls]
    return float(len(calls) == len(writes) and _can_pair(fits))


def _can_pair(fits: list[list[int]]) -> bool:
    """Whether each call can have a write of its own. `fits` has, for each call, the places of those that it matches."""
    call_of: dict[int, int] = {}

    def assign(call: int, tried: set[int]) -> bool:
        """Give the call a free write, or else one whose call can move to another."""
        for write in sorted(fits[call], key=lambda write: write in call_of):
            if write not in tried:
                tried.add(write)
                if write not in call_of or assign(call_of[write], tried):
                    call_of[write] = call
                    return True
        return False

    return all(assign(call, set()) for call in range(len(fits)))


def expected_calls(expected: Any) -> list[Wanted]:
    """Raises `ValueError` for what is no call."""
    match expected:
        case list():
            return [call for each in expected for call in expected_calls(each)]
        case {"tool": str(tool), "args": dict(args)}:
            return [(tool, args)]
        case str() if expected.strip().lower() in ("none", "[]"):
            return []
    try:
        return [_call(statement) for statement in ast.parse(str(expected).strip()).body]
    except (SyntaxError, ValueError):
        raise ValueError(
            f'{expected!r} is not a call. Write calls with named arguments, as in refund(order="A1"), or none.'
        ) from None


def _call(statement: ast.stmt) -> Wanted:
    match statement:
        case ast.Expr(ast.Call(func=name, args=[], keywords=keywords)):
            return ast.unparse(name), {str(each.arg): ast.literal_eval(each.value) for each in keywords}
    raise ValueError


def _is_call(write: Write, tool: str, args: dict[str, Any]) -> bool:
    has_args = all(name in write.args and _same(write.args[name], value) for name, value in args.items())
    return has_args and tool in (write.tool, python_name(write.tool))


def _same(made: Any, wanted: Any) -> bool:
    """A tool that takes text gets the number 5 as "5"."""
    is_one_text = isinstance(made, str) != isinstance(wanted, str)
    return bool(
        made == wanted or (is_one_text and as_number(made) is not None and as_number(made) == as_number(wanted))
    )
