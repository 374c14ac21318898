"""Choose a scorer and score a run with it, by its answer or by the writes that it made."""

import ast
import contextlib
import inspect
import json
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from pydantic import TypeAdapter

from wayline import scorers
from wayline.comparing.report import Trial
from wayline.state.errors import AuthorError
from wayline.state.literals import parse_module
from wayline.state.programs.text import python_name
from wayline.state.values import as_text, choices, plain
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
    "match": scorers.match,
    "contains": scorers.contains,
    "exact": scorers.exact,
    "f1": scorers.f1,
    "number": scorers.number(),
    "writes": same_writes,
}


def scorer_for(given: str | Scorer, tasks: list[dict[str, Any]], without_answer: list[str]) -> Scorer:
    """Return the scorer. Tasks that a built-in one cannot read are refused here, before any run is paid for.

    `without_answer` names the graphs whose result has several keys, none of which is known to be the answer.
    """
    if isinstance(given, str) and given not in _SCORERS:
        raise AuthorError(f"There is no scorer {given!r}. {choices(given, _SCORERS)}")
    scorer = _SCORERS[given] if isinstance(given, str) else given
    for number, task in enumerate(tasks, 1):
        if scorer is same_writes:
            try:
                expected_calls(task["expected"])
            except ValueError as error:
                raise AuthorError(f"Task {number}: {error}") from None
        elif _reads_answers(scorer):
            expected = plain(task["expected"])
            options = expected if isinstance(expected, list) else [expected]
            if not options or {} in options:
                raise AuthorError(f"Task {number}: 'expected' is missing or empty. Give the right answer.")
            if without_answer and not all(isinstance(option, dict) for option in options):
                raise AuthorError(
                    f"Task {number}: the result of {without_answer[0]!r} has no 'answer' and no 'messages'. "
                    'Say which of its keys to check, as in "expected": {"key": value}.'
                )
    return scorer


def _reads_answers(scorer: Scorer) -> bool:
    return getattr(scorer, "__module__", None) == scorers.__name__


def scored(trial: Trial, scorer: Scorer) -> Trial:
    """Return the trial with its score. A run with no answer of its own scores 0, whatever its text happens to hold."""
    if trial.result["stop_reason"] in ("error", "paused") or not trial.result["has_answer"]:
        return trial
    try:
        score = _score(trial, scorer)
        if not 0 <= score <= 1:
            raise ValueError(f"it gave {score}, and a score is from 0 to 1")
    except Exception as error:
        return replace(
            trial, result={**trial.result, "stop_reason": "unscored", "stop_detail": f"The scorer failed: {error}"}
        )
    is_mention = scorer is scorers.match and score == 0 and _score(trial, _matches_or_mentions) == 1
    return replace(trial, score=score, unconfirmed=is_mention)


def _matches_or_mentions(answer: str, expected: Any, task: str) -> float:
    return scorers.match(answer, expected, task) or scorers.contains(answer, expected)


def _score(trial: Trial, scorer: Scorer) -> float:
    result, parameters = trial.result, inspect.signature(scorer).parameters
    named: dict[str, Any] = {"writes": _writes(trial)} if "writes" in parameters else {}
    if "values" in list(parameters)[2:]:
        named["values"] = result["values"]
    needed = [name for name, each in parameters.items() if each.default is each.empty and name not in named]
    task = [trial.task] if len(needed) > 2 or scorer is scorers.match else []

    def score_text(answer: str, expected: Any) -> float:
        return float(scorer(answer, expected, *task, **named))

    if not _reads_answers(scorer) and scorer is not _matches_or_mentions:
        return score_text(result["answer"], trial.expected)
    expected, output = plain(trial.expected), result["output"]
    if isinstance(output, list) and not isinstance(expected, dict):
        return _fit(output, expected, score_text)
    return max(
        _fit(_values_for(option, result), option, score_text)
        if isinstance(option, dict)
        else _fit(output if isinstance(output, bool | float) else result["answer"], option, score_text)
        for option in (expected if isinstance(expected, list) else [expected])
    )


def _values_for(expected: dict[str, Any], result: dict[str, Any]) -> dict[str, Any]:
    """Return the values that `expected` may name: the result's, and the fields of an answer that is a JSON object."""
    values: dict[str, Any] = result["values"]
    with contextlib.suppress(ValueError, TypeError, RecursionError):
        values = {**(result["output"] or json.loads(result["answer"])), **values}
    for key in expected if result["stop_reason"] == "done" else ():
        if key not in values:
            raise ValueError(f"the result has no {key!r}. {choices(key, values)}")
    return values


def _fit(value: Any, expected: Any, score_text: Callable[[str, Any], float]) -> float:
    """Score a value by its worst part. A dict needs the expected keys, and a list the expected items in their order."""
    if isinstance(expected, dict) and expected:
        if not (isinstance(value, dict) and expected.keys() <= value.keys()):
            return 0.0
        return min(_fit(value[key], item, score_text) for key, item in expected.items())
    if isinstance(expected, list):
        if not isinstance(value, list):
            return max((_fit(value, option, score_text) for option in expected), default=0.0)
        if len(value) != len(expected):
            return 0.0
        return min((_fit(*pair, score_text) for pair in zip(value, expected, strict=True)), default=1.0)
    if isinstance(value, bool):
        with contextlib.suppress(ValueError):  # a task file may say yes or TRUE
            return float(value is TypeAdapter(bool).validate_python(expected))
        return 0.0
    if value is None or expected is None or isinstance(value, dict | list):
        return float(value == expected)
    is_close = (
        type(value) is float and as_number(expected) is not None and math.isclose(value, as_number(expected) or 0)
    )
    return 1.0 if is_close or as_text(value) == as_text(expected) else score_text(as_text(value), expected)


def _writes(trial: Trial) -> list[Write]:
    """Return the writes that took effect, or may have. Tries under one idempotency key count once."""
    if "ledger" not in trial.result:
        raise ValueError("this run kept no ledger of writes. Give reset=, and a scorer that looks at the world itself")
    made = [write for write in trial.result["ledger"] if write.status != "failed"]
    return list({write.key or write.number: write for write in made}.values())
