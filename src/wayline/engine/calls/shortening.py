"""A built-in tool shortens a long list for a model, which reads the note that says so. Code must get all of it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from langchain_core.tools import ToolException

MOST_ITEMS = 10_000


class ResultTooLong(ToolException):
    """Code needs the whole result, and that is over the limit."""


@dataclass
class Reader:
    """Who gets the running call's result, and whether the tool has shortened it."""

    is_code: bool = False
    got_a_part: bool = False


_reader: ContextVar[Reader | None] = ContextVar("wayline_reader", default=None)


@contextmanager
def read_by(*, code: bool) -> Iterator[Reader]:
    """Tell the tool that runs inside whether code will compute on its result."""
    token = _reader.set(reader := Reader(code))
    try:
        yield reader
    finally:
        _reader.reset(token)


def item_limit(shown: int) -> int:
    """Return how many items the running call may give, for a tool that shows a model only so many."""
    return max(shown, MOST_ITEMS) if (_reader.get() or Reader()).is_code else shown


def shorten(problem: str) -> None:
    """Mark the running call's result as shortened. If it is for code, raise `ResultTooLong` with the `problem`."""
    reader = _reader.get() or Reader()
    if reader.is_code:
        raise ResultTooLong(problem)
    reader.got_a_part = True
