"""Choose a scorer, and score a run with it."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from wayline import scorers
from wayline.comparing.effects import expected_calls, same_writes
from wayline.comparing.summary import Trial
from wayline.state.errors import AuthorError
from wayline.state.values import choices
from wayline.state.writes import Write

Scorer = Callable[..., float | bool]
_SCORERS: dict[str, Scorer] = {
    "contains": scorers.contains,
    "exact": scorers.exact,
    "f1": scorers.f1,
    "number": scorers.number(),
    "writes": same_writes,
}


def scorer_for(given: str | Scorer, tasks: list[dict[str, Any]]) -> Scorer:
    """What a built-in scorer cannot read is refused here, before any run is paid for."""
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
    """A run with no answer of its own scores 0, whatever its text happens to hold."""
    answer = trial.result["answer"]
    if trial.result["stop_reason"] in ("error", "paused") or answer.startswith("There is no answer."):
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
    """The writes that took effect, or may have. Tries under one idempotency key count once."""
    if "ledger" not in trial.result:
        raise ValueError("this run kept no ledger of writes. Give reset=, and a scorer that looks at the world itself")
    made = [write for write in trial.result["ledger"] if write.status != "failed"]
    return list({write.key or write.number: write for write in made}.values())
