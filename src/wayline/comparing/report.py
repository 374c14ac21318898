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

from wayline.comparing.page import comparison_html, comparison_page
from wayline.comparing.summary import HEAD, Summary, mark
from wayline.state.errors import AuthorError
from wayline.state.values import counted
from wayline.view.canvas import wrap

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
        """A line for each run."""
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
        text = self.to_json() if kind == ".json" else self.to_csv() if kind == ".csv" else comparison_page(self)
        encoding = "utf-8-sig" if kind == ".csv" else "utf-8"  # Excel needs the mark
        target.write_text(text, encoding=encoding, newline="")
        return target

    def __str__(self) -> str:
        table = _columns([HEAD, *(row.cells() for row in self.rows)])
        return "\n".join([*table, "", *self._grid_lines(), "", self.verdict])

    def _grid_lines(self) -> list[str]:
        """Of many tasks, those that some agent missed."""
        grid = self.grid
        shown = grid if len(grid) <= _GRID_ROWS else [row for row in grid if min(row[1].values()) < 1][:_GRID_ROWS]
        rows = [[*map(mark, scores.values()), wrap(task, 70, 1)[0]] for task, scores in shown]
        rest = [f"and {counted(len(grid) - len(shown), 'more task')}"] if len(shown) < len(grid) else []
        return [*_columns([[*(row.name for row in self.rows), "task"], *rows]), *rest]

    def _repr_mimebundle_(self, **options: object) -> dict[str, str]:
        return {"text/html": comparison_html(self), "text/plain": str(self)}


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
