"""The verbs of a plan that is written as a function, for editors and type checkers.

`Plan.from_python` reads the function and never calls it. In the sandbox, these names are Wayline's own.
"""

from collections.abc import Iterator
from typing import Any, NoReturn, TypeVar, overload

from wayline.state.errors import AuthorError

T = TypeVar("T")


@overload
def llm(prompt: str) -> str: ...
@overload
def llm(prompt: str, type: type[T]) -> T: ...
@overload
def llm(prompt: str, type: list[T]) -> T: ...
def llm(prompt: str, type: Any = str) -> Any:
    """Ask a model once, with no tools. `type` is `str`, `bool`, `int`, `float`, a list or dict of them, or choices."""
    _outside_a_plan("llm")


def react(goal: str) -> str:
    """Hand a goal to a ReAct subgraph that has the agent's tools, and get its answer."""
    _outside_a_plan("react")


def replan(why: str) -> NoReturn:
    """End the program. The planner goes on, with the results in view."""
    _outside_a_plan("replan")


@overload
def parallel(results: Iterator[T], /) -> list[T]: ...
@overload
def parallel(first: Any, /, *others: Any) -> list[Any]: ...
def parallel(*results: Any) -> list[Any]:
    """The results of its arguments, or of one generator's or list's items. In a plan, their calls run side by side."""
    if len(results) == 1 and isinstance(results[0], Iterator | list):
        return list(results[0])
    return list(results)


def _outside_a_plan(verb: str) -> NoReturn:
    raise AuthorError(
        f"{verb}() works only inside a plan. Run the function with build_agent(plan=Plan.from_python(...))."
    )
