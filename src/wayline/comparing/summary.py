"""What a comparison found."""

import math
import statistics
from collections import Counter
from dataclasses import dataclass
from typing import Any

from wayline.state.budget import Usage
from wayline.state.values import counted

Z = 1.96
FEWEST_TASKS = 10
MARGIN = 0.2
"""An agent is named only if the data rule out that it is this much worse than the best."""
HEAD = ["agent", "accuracy", "95% interval", "model calls", "tool calls", "tokens", "usd", "median s", "p95 s", "stops"]
"""The headings of `Row.cells`."""


@dataclass(frozen=True)
class Trial:
    """One run of one agent on one task."""

    agent: str
    number: int
    """The task's place in the list, from 0."""
    task: str
    expected: Any
    result: dict[str, Any]
    """`answer`, `has_answer`, `stop_reason`, `usage`, `trace`, `ledger` and `seconds`. It can be drawn and frozen."""
    score: float = 0.0


@dataclass(frozen=True)
class Row:
    """One agent. Calls, tokens and dollars are means for one run."""

    name: str
    accuracy: float
    low: float
    high: float
    """With `low`, Wilson's 95% interval. Repeats of a task count as one observation."""
    model_calls: float
    tool_calls: float
    tokens: float
    usd: float | None
    seconds: float
    """The median."""
    p95_seconds: float
    stop_reasons: dict[str, int]

    def cells(self) -> list[str]:
        stops = ", ".join(f"{count} {reason}" for reason, count in self.stop_reasons.items())
        usd = "unknown" if self.usd is None else f"{self.usd:.5f}"
        counts = [f"{self.model_calls:.1f}", f"{self.tool_calls:.1f}", f"{self.tokens:,.0f}", usd]
        return [
            self.name,
            f"{self.accuracy:.0%}",
            f"{self.low:.0%}–{self.high:.0%}",
            *counts,
            f"{self.seconds:.2f}",
            f"{self.p95_seconds:.2f}",
            stops,
        ]


def mark(score: float) -> str:
    return "right" if score == 1 else "wrong" if score == 0 else f"{score:.2f}"


class Summary:
    """Each agent's figures, and which agent they speak for."""

    def __init__(self, trials: list[Trial]) -> None:
        self.trials = trials
        self._scores: dict[str, list[float]] = {}
        self.rows = [self._row(name) for name in dict.fromkeys(trial.agent for trial in trials)]
        self.choice, self.verdict = self._choose()

    def results(self, agent: str) -> list[dict[str, Any]]:
        """Return an agent's results that were scored as right, for `freeze`."""
        return [trial.result for trial in self.trials if trial.agent == agent and trial.score == 1]

    @property
    def grid(self) -> list[tuple[str, dict[str, float]]]:
        """Each task, with every agent's mean score on it."""
        tasks = {trial.number: trial.task for trial in self.trials}
        return [
            (task, {name: scores[place] for name, scores in self._scores.items()})
            for place, task in enumerate(tasks.values())
        ]

    def cost(self, row: Row) -> float:
        return (row.usd or 0.0) if self.priced else row.tokens

    @property
    def priced(self) -> bool:
        """Whether cost is in dollars. Otherwise it is in tokens."""
        return all(row.usd is not None for row in self.rows) and any(row.usd for row in self.rows)

    def _row(self, name: str) -> Row:
        trials = [trial for trial in self.trials if trial.agent == name]
        by_task: dict[int, list[float]] = {}
        for trial in trials:
            by_task.setdefault(trial.number, []).append(trial.score)
        scores = self._scores[name] = [statistics.fmean(repeats) for repeats in by_task.values()]
        accuracy, runs = statistics.fmean(scores), len(trials)
        low, high = wilson_interval(accuracy, len(scores))
        usage = sum((trial.result["usage"] for trial in trials), Usage())
        times = sorted(trial.result["seconds"] for trial in trials)
        return Row(
            name=name,
            accuracy=accuracy,
            low=low,
            high=high,
            model_calls=usage.model_calls / runs,
            tool_calls=usage.tool_calls / runs,
            tokens=usage.tokens / runs,
            usd=None if usage.usd is None else usage.usd / runs,
            seconds=statistics.median(times),
            p95_seconds=times[math.ceil(0.95 * runs) - 1],
            stop_reasons=dict(Counter(trial.result["stop_reason"] for trial in trials).most_common()),
        )

    def _choose(self) -> tuple[str | None, str]:
        best = max(self.rows, key=lambda row: (row.accuracy, -self.cost(row)))
        count = len(self._scores[best.name])
        too_small = f"The sample of {counted(count, 'task')} is too small to tell"
        if best.accuracy == 0:
            return None, "No agent got anything right. Look at the runs, and at the scorer."
        if count < FEWEST_TASKS:
            return None, f"{too_small} which agent to use. Add tasks."
        for row in sorted(self.rows, key=self.cost):
            if row is best:
                break
            least, most = self._shortfall(row, best)
            if least > 0:  # measurably worse
                continue
            if most > MARGIN:
                risk = f"{row.name} is cheaper than {best.name}, and may be up to {most * 100:.0f} points worse"
                return None, f"{too_small}: {risk}. Add tasks."
            reason = f"it is the cheapest that is not measurably worse than the best, {best.name}"
            return row.name, f"Use {row.name}: {reason}."
        return best.name, f"Use {best.name}: it is the best, and any cheaper agent is measurably worse."

    def _shortfall(self, row: Row, best: Row) -> tuple[float, float]:
        """Return a 95% interval for the paired difference. Two made-up tasks keep ties from looking certain."""
        gaps = [a - b for a, b in zip(self._scores[best.name], self._scores[row.name], strict=True)]
        n = len(gaps) + 2
        mean = sum(gaps) / n
        half = Z * math.sqrt(((sum(gap * gap for gap in gaps) + 1) / n - mean * mean) / n)
        return mean - half, mean + half


def wilson_interval(mean: float, n: int) -> tuple[float, float]:
    centre, half = mean + Z * Z / (2 * n), Z * math.sqrt(mean * (1 - mean) / n + Z * Z / (4 * n * n))
    low, high = (round(edge / (1 + Z * Z / n), 12) for edge in (centre - half, centre + half))
    return max(0.0, low), min(1.0, high)
