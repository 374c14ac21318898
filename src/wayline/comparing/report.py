"""A comparison as text, JSON, CSV or HTML."""

import csv
import io
import json
import os
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rich.cells import cell_len

from wayline.comparing.summary import HEAD, Summary, Trial, mark
from wayline.state.errors import AuthorError
from wayline.state.values import as_text, clip, counted
from wayline.view import report as html
from wayline.view.canvas import LINE, Drawing, escape, paint, rect, text, width_of, wrap
from wayline.view.run import RunView

_GRID_ROWS = 30


class Report(Summary):
    """`rows` has one row for each agent, and `trials` every run. `choice` is the agent to use, if the data tell."""

    def _flat_trials(self) -> list[dict[str, Any]]:
        return [
            {"agent": t.agent, "task": t.task, "expected": t.expected, "score": t.score}
            | {key: t.result.get(key, "") for key in ("answer", "stop_reason", "stop_detail", "seconds")}
            | {key: getattr(t.result["usage"], key) for key in ("model_calls", "tool_calls", "tokens", "usd")}
            for t in self.trials
        ]

    def to_json(self) -> str:
        found = {
            "choice": self.choice,
            "verdict": self.verdict,
            "rows": [asdict(row) for row in self.rows],
            "trials": self._flat_trials(),
        }
        return json.dumps(found, ensure_ascii=False, indent=2, default=str)

    def to_csv(self) -> str:
        """Return CSV with a line for each run."""
        trials, text = self._flat_trials(), io.StringIO()
        rows: list[Sequence[object]] = [
            list(trials[0]),
            *([_escape_formula(cell) for cell in trial.values()] for trial in trials),
        ]
        csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(rows)
        return text.getvalue()

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write `.json`, `.csv` or `.html`, as the name ends."""
        target = checked_path(path)
        kind = target.suffix.lower()
        text = self.to_json() if kind == ".json" else self.to_csv() if kind == ".csv" else self._page()
        encoding = "utf-8-sig" if kind == ".csv" else "utf-8"  # Excel needs the mark
        target.write_text(text, encoding=encoding, newline="")
        return target

    def _page(self) -> str:
        return html.page("Comparison", _html(self))

    def __str__(self) -> str:
        table = _columns([HEAD, *(row.cells() for row in self.rows)])
        return "\n".join([*table, "", *self._grid_lines(), "", self.verdict])

    def _grid_lines(self) -> list[str]:
        """Return the table of tasks by agents. Of many tasks, it has those that some agent missed."""
        grid = self.grid
        shown = grid if len(grid) <= _GRID_ROWS else [row for row in grid if min(row[1].values()) < 1][:_GRID_ROWS]
        rows = [[*map(mark, scores.values()), wrap(task, 70, 1)[0]] for task, scores in shown]
        rest = [f"and {counted(len(grid) - len(shown), 'more task')}"] if len(shown) < len(grid) else []
        return [*_columns([[*(row.name for row in self.rows), "task"], *rows]), *rest]

    def _repr_mimebundle_(self, **options: object) -> dict[str, str]:
        return {"text/html": _html(self), "text/plain": str(self)}


def _columns(table: list[list[str]]) -> list[str]:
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


def _escape_formula(cell: object) -> str | float | None:
    """Quote text that starts like a formula, so that a spreadsheet does not run it."""
    if cell is None or isinstance(cell, int | float):
        return cell
    text = str(cell)
    return f"'{text}" if text.lstrip().startswith(tuple("=+-@＝＋－＠")) or text.startswith(("\t", "\r")) else text


_LEFT, _TOP, _WIDTH, _HEIGHT = 48, 28, 460, 220
_TABLE = (
    "<style>.wayline table{border-collapse:collapse}"
    ".wayline :is(td,th){padding:2px 8px;text-align:right;overflow-wrap:normal}"
    ".wayline .grid :is(td,th):first-child{text-align:left}</style>"
)


def plot(report: Summary) -> Drawing:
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


def _html(report: Summary) -> str:
    rows = [("th", HEAD), *(("td", row.cells()) for row in report.rows)]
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


def _grid(report: Summary) -> str:
    head = "".join(f"<th>{escape(row.name)}</th>" for row in report.rows)
    rows = "".join(
        f"<tr><td>{escape(clip(task, 120))}</td>{''.join(f'<td>{_mark(score)}</td>' for score in scores.values())}</tr>"
        for task, scores in report.grid
    )
    opened = " open" if len(report.grid) <= 40 else ""
    table = f'<table class="grid"><tr><th>task</th>{head}</tr>{rows}</table>'
    return f"<details{opened}><summary><b>Tasks by agents</b></summary>{table}</details>"


def _mark(score: float) -> str:
    colour = "done" if score == 1 else "failed" if score == 0 else ""
    return f'<b class="{colour}">{mark(score)}</b>'


def _trial(trial: Trial, room: int) -> str:
    result = trial.result
    facts = f"{result['stop_reason']}, {result['usage'].tokens:,} tokens"
    log = html.log(RunView(result), room) or f"<p>{escape(clip(result['answer'], room))}</p>"
    detail = "" if result["stop_reason"] == "done" else result.get("stop_detail", "")
    return (
        f"<details><summary>{_mark(trial.score)} {escape(clip(trial.task, 120))} "
        f'<span class="muted">{escape(facts)}</span></summary>'
        f'<div class="inside">{log}<p>Expected: {escape(clip(as_text(trial.expected), 500))}</p>'
        f"<p>{escape(clip(detail, 500))}</p></div></details>"
    )
