"""A built-in tool shortens a long list for a model, which reads the note that says so. Code must get all of it."""

import re
from contextvars import ContextVar

from langchain_core.tools import ToolException

from wayline.engine.calls.request import CallTool, ToolCall
from wayline.engine.run.scope import Scope
from wayline.state.calls import ToolResult

MOST_ITEMS = 10_000
ROWS_NOTE = "Only the first {} rows are shown. Filter or aggregate."
FILES_NOTE = "… and {} more; list a subfolder"
_NOTES = re.compile("|".join(re.escape(note).replace(r"\{\}", r"\d+") for note in (ROWS_NOTE, FILES_NOTE)))
_is_for_code = ContextVar("is_for_code", default=False)


class ResultTooLong(ToolException):
    """Code needs the whole result, and that is over the limit."""


async def whole_for_code(inner: CallTool, scope: Scope, call: ToolCall) -> ToolResult:
    """A repair's result takes the place of a step's, so code may get that too."""
    is_for_code = call.is_for_code or scope.run.repairing is not None
    token = _is_for_code.set(is_for_code and not call.tool.is_agent)
    try:
        return await inner(scope, call)
    finally:
        _is_for_code.reset(token)


def item_limit(shown: int) -> int:
    """How many items the running call may give, of a tool that shows a model only so many."""
    return max(shown, MOST_ITEMS) if _is_for_code.get() else shown


def refuse_for_code(problem: str) -> None:
    """For a tool that is about to shorten its result."""
    if _is_for_code.get():
        raise ResultTooLong(problem)


def is_shortened(value: object) -> bool:
    note = value.get("note") if isinstance(value, dict) else None
    if isinstance(value, list) and value:
        note = value[-1]
    return isinstance(note, str) and bool(_NOTES.fullmatch(note))


def was_too_long(error: object) -> bool:
    return str(error).startswith(f"{ResultTooLong.__name__}: ")
