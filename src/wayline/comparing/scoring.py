"""Choose a scorer and score a run with it, by its answer or by the writes that it made."""

import ast
import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from wayline import scorers
from wayline.comparing.report import Trial
from wayline.state.errors import AuthorError
from wayline.state.literals import parse_module
from wayline.state.programs.text import python_name
from wayline.state.values import choices
from wayline.state.wording import as_number
from wayline.state.writes import Write

Wanted = tuple[str, dict[str, Any]]


def same_writes(answer: str, expected: Any, *, writes: list[Write]) -> float:
    """Score 1 if the run made the expected writes, in any order, and no other. Only named arguments are compared."""
    calls = expected_calls(expected)
    fits = [[place for place, write in enumerate(writes) if _is_call(write, *call)] for call in calls]
    return float(len(calls) == len(writes) and _can_pair(fits))


def _can_pair(fits: list[list[int]]) -> bool:
    """Return whether each call can have a write of its own. `fits` lists the matching writes' places for each call."""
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
    """Read the calls that a task expects. Raise `ValueError` for what is no call."""
    match expected:
        case list():
            return [call for each in expected for call in expected_calls(each)]
        case {"tool": str(tool), "args": dict(args)}:
            return [(tool, args)]
        case str() if expected.strip().lower() in ("none", "[]"):
            return []
    try:
        return [_call(statement) for statement in parse_module(str(expected).strip()).body]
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
    """Return whether two arguments are equal. A tool that takes text gets the number 5 as "5"."""
    is_one_text = isinstance(made, str) != isinstance(wanted, str)
    return bool(
        made == wanted or (is_one_text and as_number(made) is not None and as_number(made) == as_number(wanted))
    )


Scorer = Callable[..., float | bool]
_SCORERS: dict[str, Scorer] = {
    "contains": scorers.contains,
    "exact": scorers.exact,
    "f1": scorers.f1,
    "number": scorers.number(),
    "writes": same_writes,
}


def scorer_for(given: str | Scorer, tasks: list[dict[str, Any]]) -> Scorer:
    """Return the scorer. Tasks that a built-in one cannot read are refused here, before any run is paid for."""
    if isinstance(given, str) and given not in _SCORERS:
        raise AuthorError(f"There is no scorer {given!r}. {choices(given, _SCORERS)}")
    scorer = _SCORERS[given] if isinstance(given, str) else given
    for number, task in enumerate(tasks, 1):
        if scorer is same_writes:
            try:
                expected_calls(task["expected"])
            except ValueError as error:
                raise AuthorError(f"Task {number}: {error}") from None
        elif _reads_answers(scorer) and task["expected"] == []:
            raise AuthorError(f"Task {number}: 'expected' is missing or empty. Give the right answer.")
    return scorer


def _reads_answers(scorer: Scorer) -> bool:
    return scorer.__module__ == scorers.__name__


def scored(trial: Trial, scorer: Scorer) -> Trial:
    """Return the trial with its score. A run with no answer of its own scores 0, whatever its text happens to hold."""
    answer = trial.result["answer"]
    if trial.result["stop_reason"] in ("error", "paused") or not trial.result["has_answer"]:
        return trial
    parameters = inspect.signature(scorer).parameters
    needed = [name for name, each in parameters.items() if each.default is each.empty and name != "writes"]
    task = [trial.task] if len(needed) > 2 else []
    options = trial.expected if _reads_answers(scorer) and isinstance(trial.expected, list) else [trial.expected]
    try:
        named = {"writes": _writes(trial)} if "writes" in parameters else {}
        score = max(float(scorer(answer, expected, *task, **named)) for expected in options)
        if not 0 <= score <= 1:
            raise ValueError(f"it gave {score}, and a score is from 0 to 1")
    except Exception as error:
        return replace(
            trial, result={**trial.result, "stop_reason": "unscored", "stop_detail": f"The scorer failed: {error}"}
        )
    return replace(trial, score=score)


def _writes(trial: Trial) -> list[Write]:
    """Return the writes that took effect, or may have. Tries under one idempotency key count once."""
    if "ledger" not in trial.result:
        raise ValueError("this run kept no ledger of writes. Give reset=, and a scorer that looks at the world itself")
    made = [write for write in trial.result["ledger"] if write.status != "failed"]
    return list({write.key or write.number: write for write in made}.values())
