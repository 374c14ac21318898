"""What a comparison found, and its forms as text, JSON, CSV and HTML."""

import csv
import io
import json
import math
import os
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from rich.cells import cell_len

from wayline.state.budget import Usage
from wayline.state.errors import AuthorError
from wayline.state.values import as_text, clip, counted, plain
from wayline.view import report as html
from wayline.view.canvas import LINE, Drawing, escape, paint, printable, rect, text, width_of, wrap
from wayline.view.run import RunView

Z = 1.96
FEWEST_TASKS = 10
_GRID_ROWS = 30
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
    """The task in words, or else its inputs as JSON."""
    expected: Any
    result: dict[str, Any]
    """`answer`, `has_answer`, `stop_reason`, `usage`, `trace`, `ledger` and `seconds`. It can be drawn and frozen.

    `values` has the keys of the graph's own result, and `output` an answer that is not text, both as plain data.
    """
    score: float = 0.0
    unconfirmed: bool = False
    """Whether the reply only mentions the expected answer. It then scores 0, though it may be right."""
    inputs: dict[str, Any] | None = None

    @property
    def label(self) -> str:
        inputs = as_text(self.inputs) if self.inputs else self.task
        return self.task if inputs == self.task else f"{self.task} {inputs}"

    @property
    def got(self) -> Any:
        """The answer, or the result's values under the keys that were expected."""
        values, expected = self.result.get("values", {}), plain(self.expected)
        if isinstance(expected, dict) and expected and expected.keys() <= values.keys():
            return {key: values[key] for key in expected}
        return self.result["answer"]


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
    unconfirmed: float = 0.0
    """The share of runs that only mention the expected answer. They are not counted in `accuracy`."""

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


def mark(trials: list[Trial]) -> str:
    """Return how an agent did in its runs of one task."""
    score, unconfirmed = statistics.fmean(t.score for t in trials), sum(t.unconfirmed for t in trials)
    if unconfirmed:
        return "unconfirmed" if unconfirmed == len(trials) else f"{score:.2f}, {unconfirmed} unconfirmed"
    return "right" if score == 1 else "wrong" if score == 0 else f"{score:.2f}"


class Report:
    """`rows` has one row for each agent, and `trials` every run. `choice` is the agent to use, if the data tell."""

    def __init__(self, trials: list[Trial]) -> None:
        self.trials = trials
        self._scores: dict[str, list[float]] = {}
        self.rows = [self._row(name) for name in dict.fromkeys(trial.agent for trial in trials)]
        self.choice, self.verdict = self._choose()
        if count := sum(trial.unconfirmed for trial in trials):
            self._allow_for_unconfirmed(count)

    def results(self, agent: str) -> list[dict[str, Any]]:
        """Return an agent's results that were scored as right, for `freeze`."""
        return [trial.result for trial in self.trials if trial.agent == agent and trial.score == 1]

    @property
    def grid(self) -> list[tuple[str, dict[str, float]]]:
        """Each task, with every agent's mean score on it."""
        return [
            (runs[0][0].task, {each[0].agent: statistics.fmean(trial.score for trial in each) for each in runs})
            for runs in _by_task(self)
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
            unconfirmed=statistics.fmean(trial.unconfirmed for trial in trials),
        )

    def _choose(self) -> tuple[str | None, str]:
        best = max(self.rows, key=lambda row: (row.accuracy, -self.cost(row)))
        count = len(self._scores[best.name])
        too_small = f"The sample of {counted(count, 'task')} is too small to tell"
        if best.accuracy == 0:
            errors = [t.result["stop_detail"] for t in self.trials if t.result["stop_reason"] in ("error", "unscored")]
            advice = f"The first error: {clip(errors[0], 300)}" if errors else "Look at the runs, and at the scorer."
            return None, f"No agent got anything right. {advice}"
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

    def _allow_for_unconfirmed(self, count: int) -> None:
        """Keep the choice only if it stands with its own unconfirmed answers wrong, and all the others' right."""
        hopeful = [replace(t, score=float(t.agent != self.choice)) if t.unconfirmed else t for t in self.trials]
        other = Report([replace(trial, unconfirmed=False) for trial in hopeful])
        if other.choice != self.choice:
            self.choice, self.verdict = None, "Which agent to use depends on the unconfirmed answers."
        elif self.choice is None:
            self.verdict = other.verdict
        self.verdict += (
            f" Unconfirmed: {counted(count, 'run')} only mentioned the expected answer, which does not count as right."
            " Read the replies, ask for the bare answer, or choose a scorer such as number, judge or contains."
        )

    def _shortfall(self, row: Row, best: Row) -> tuple[float, float]:
        """Return a 95% interval for the paired difference. Two made-up tasks keep ties from looking certain."""
        gaps = [a - b for a, b in zip(self._scores[best.name], self._scores[row.name], strict=True)]
        n = len(gaps) + 2
        mean = sum(gaps) / n
        half = Z * math.sqrt(((sum(gap * gap for gap in gaps) + 1) / n - mean * mean) / n)
        return mean - half, mean + half

    def _flat_trials(self) -> list[dict[str, Any]]:
        return [
            {"agent": t.agent, "task": t.task, "expected": plain(t.expected), "score": t.score}
            | {key: t.result.get(key, "") for key in ("answer", "stop_reason", "stop_detail", "seconds")}
            | {key: getattr(t.result["usage"], key) for key in ("model_calls", "tool_calls", "tokens", "usd")}
            | {"unconfirmed": t.unconfirmed, "inputs": t.inputs, "got": t.got}
            for t in self.trials
        ]

    def to_json(self) -> str:
        found = {
            "choice": self.choice,
            "verdict": self.verdict,
            "rows": [asdict(row) for row in self.rows],
            "trials": self._flat_trials(),
        }
        return _encodable(json.dumps(found, ensure_ascii=False, indent=2, default=str))

    def to_csv(self) -> str:
        """Return CSV with a line for each run."""
        trials, text = self._flat_trials(), io.StringIO()
        rows: list[Sequence[object]] = [
            list(trials[0]),
            *([_escape_formula(cell) for cell in trial.values()] for trial in trials),
        ]
        csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(rows)
        return _encodable(text.getvalue())

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write `.json`, `.csv` or `.html`, as the name ends."""
        target = checked_path(path)
        kind = target.suffix.lower()
        forms = {".json": self.to_json, ".csv": self.to_csv}
        text = forms[kind]() if kind in forms else html.page("Comparison", _html(self))
        encoding = "utf-8-sig" if kind == ".csv" else "utf-8"  # Excel needs the mark
        target.write_bytes(text.encode(encoding))
        return target

    def __str__(self) -> str:
        table = _columns(_table(self))
        return "\n".join([*table, "", *self._grid_lines(), "", printable(self.verdict)])

    def _grid_lines(self) -> list[str]:
        """Return the table of tasks by agents. Of many tasks, it has those that some agent missed."""
        grid = _by_task(self)
        missed = [runs for runs in grid if any(trial.score < 1 for each in runs for trial in each)]
        shown = grid if len(grid) <= _GRID_ROWS else missed[:_GRID_ROWS]
        rows = [[*map(mark, runs), wrap(runs[0][0].label, 70, 1)[0]] for runs in shown]
        rest = [f"and {counted(len(grid) - len(shown), 'more task')}"] if len(shown) < len(grid) else []
        return [*_columns([[*(row.name for row in self.rows), "task"], *rows]), *rest]

    def _repr_mimebundle_(self, **options: object) -> dict[str, str]:
        return {"text/html": _html(self), "text/plain": str(self)}


def _table(report: Report) -> list[list[str]]:
    """Return the headings and each agent's cells, with a column for unconfirmed answers if there are any."""
    table = [[*HEAD], *(row.cells() for row in report.rows)]
    if any(row.unconfirmed for row in report.rows):
        for cells, cell in zip(table, ["unconfirmed", *(f"{row.unconfirmed:.0%}" for row in report.rows)], strict=True):
            cells.insert(3, cell)
    return table


def _by_task(report: Report) -> list[list[list[Trial]]]:
    """Return, for each task, each agent's runs of it."""
    tasks: dict[int, dict[str, list[Trial]]] = {}
    for trial in report.trials:
        tasks.setdefault(trial.number, {}).setdefault(trial.agent, []).append(trial)
    return [[runs[row.name] for row in report.rows] for runs in tasks.values()]


def wilson_interval(mean: float, n: int) -> tuple[float, float]:
    centre, half = mean + Z * Z / (2 * n), Z * math.sqrt(mean * (1 - mean) / n + Z * Z / (4 * n * n))
    low, high = (round(edge / (1 + Z * Z / n), 12) for edge in (centre - half, centre + half))
    return max(0.0, low), min(1.0, high)


def _columns(table: list[list[str]]) -> list[str]:
    table = [[printable(cell) for cell in row] for row in table]
    widths = [max(map(cell_len, column)) for column in zip(*table, strict=True)]
    return [
        "  ".join(cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)).rstrip()
        for row in table
    ]


def checked_path(path: str | os.PathLike[str]) -> Path:
    target = Path(path).expanduser()
    if target.suffix.lower() not in (".json", ".csv", ".html") or not target.parent.is_dir():
        raise AuthorError(
            f"A report cannot be saved as {target}. Name a .json, .csv or .html file in a folder that exists."
        )
    return target


def _encodable(text: str) -> str:
    """Write half of a surrogate pair, which no file can hold, as JSON's escape for it."""
    return text.encode(errors="backslashreplace").decode()


def _escape_formula(cell: object) -> str | float | None:
    """Quote text that starts like a formula, so that a spreadsheet does not run it."""
    if cell is None or isinstance(cell, int | float):
        return cell
    text = as_text(cell)
    return f"'{text}" if text.lstrip().startswith(tuple("=+-@＝＋－＠")) or text.startswith(("\t", "\r")) else text


_LEFT, _TOP, _WIDTH, _HEIGHT = 48, 28, 460, 220
_TABLE = (
    "<style>.wayline table{border-collapse:collapse}"
    ".wayline :is(td,th){padding:2px 8px;text-align:right;overflow-wrap:normal}"
    ".wayline .grid :is(td,th):first-child{text-align:left}</style>"
)


def plot(report: Report) -> Drawing:
    most = max(map(report.cost, report.rows)) * 1.1 or 1

    def y_of(accuracy: float) -> float:
        return _TOP + _HEIGHT * (1 - accuracy)

    parts = [text(0, 6, "accuracy, with its 95% interval", "muted")]
    for quarter in range(5):
        y, x, cost = y_of(quarter / 4), _LEFT + _WIDTH * quarter / 4, most * quarter / 4
        parts += [rect(_LEFT, y, _WIDTH, 0.6, "rule"), text(_LEFT - 8, y, f"{quarter / 4:.0%}", "muted", "end")]
        parts.append(text(x, y_of(0) + 14, f"${cost:.3g}" if report.priced else f"{cost:,.0f}", "muted", "middle"))
    parts.append(
        text(
            _LEFT + _WIDTH / 2, y_of(0) + 34, "cost of a run" if report.priced else "tokens in a run", "muted", "middle"
        )
    )
    label_y, right = -LINE * 1.0, _LEFT + _WIDTH + 24.0
    for row in sorted(report.rows, key=lambda row: (-row.accuracy, -report.cost(row))):
        x, y = _LEFT + _WIDTH * report.cost(row) / most, y_of(row.accuracy)
        colour = "good" if row.name == report.choice else "accent"
        label_y, label = max(y - 12, label_y + LINE + 8), wrap(row.name, 30, 1)[0]  # never two on one line
        parts.append(rect(x - 0.7, y_of(row.high), 1.4, y_of(row.low) - y_of(row.high), colour))
        parts.append(f'<circle cx="{x:.1f}" cy="{y:.1f}" r="5" {paint(colour, "paper")}/>')
        parts += [
            rect(x + 6, label_y - 7, width_of(label) + 4, 14, "paper"),
            text(x + 8, label_y, label, colour, bold=True),
        ]
        right = max(right, x + 12 + width_of(label))
    return Drawing(right, max(y_of(0) + 44, label_y + LINE), "".join(parts))


def _html(report: Report) -> str:
    rows = [("td" if place else "th", cells) for place, cells in enumerate(_table(report))]
    table = "".join(f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>" for tag, cells in rows)
    parts = [
        f"<p><b>{escape(report.verdict)}</b></p><table>{table}</table>",
        html.as_image(plot(report).svg("Accuracy against cost")),
        _grid(report),
    ]
    room = max(200, 1_000_000 // max(1, sum(len(trial.result["trace"]) for trial in report.trials)))
    opened = " open" if len(report.trials) <= 40 else ""
    for row in report.rows:
        trials = "".join(_trial(trial, room) for trial in report.trials if trial.agent == row.name)
        parts.append(
            f'<details{opened}><summary><b>{escape(row.name)}</b></summary><div class="inside">{trials}</div></details>'
        )
    return f'{html.STYLE}{_TABLE}<div class="wayline">{"".join(parts)}</div>'


def _grid(report: Report) -> str:
    head = "".join(f"<th>{escape(row.name)}</th>" for row in report.rows)
    rows = "".join(
        f"<tr><td>{escape(clip(runs[0][0].label, 120))}</td>{''.join(f'<td>{_mark(each)}</td>' for each in runs)}</tr>"
        for runs in _by_task(report)
    )
    opened = " open" if len(report.grid) <= 40 else ""
    table = f'<table class="grid"><tr><th>task</th>{head}</tr>{rows}</table>'
    return f"<details{opened}><summary><b>Tasks by agents</b></summary>{table}</details>"


def _mark(trials: list[Trial]) -> str:
    colour = {"right": "done", "wrong": "failed"}.get(word := mark(trials), "")
    return f'<b class="{colour}">{word}</b>'


def _trial(trial: Trial, room: int) -> str:
    result = trial.result
    facts = f"{result['stop_reason']}, {result['usage'].tokens:,} tokens"
    log = html.log(RunView(result), room)
    detail = "" if result["stop_reason"] == "done" else result.get("stop_detail", "")
    return (
        f"<details><summary>{_mark([trial])} {escape(clip(trial.label, 120))} "
        f'<span class="muted">{escape(facts)}</span></summary>'
        f'<div class="inside">{log}<p>Expected: {escape(clip(as_text(plain(trial.expected)), 500))}</p>'
        f"<p>Got: {escape(clip(as_text(trial.got), max(room, 500)))}</p>"
        f"<p>{escape(clip(detail, 500))}</p></div></details>"
    )
