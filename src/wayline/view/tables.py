"""A program's text and a run's ledger, as HTML tables."""

from collections import Counter
from collections.abc import Container, Sequence

from wayline.state.trace import CodeRun
from wayline.state.values import call_text, clip, counted
from wayline.state.writes import Write
from wayline.view.canvas import escape
from wayline.view.listing import outcomes
from wayline.view.progress import Progress

_MOST_LINES, _MOST_WRITES = 1000, 100


def program_table(progress: Progress, not_run: Container[int]) -> str:
    """Each line with its number and what happened there. Empty for a plan that is no program."""
    if (program := progress.plan.program) is None:
        return ""
    decided = {line: said for line, _, said in outcomes(program, CodeRun(counts=progress.counts), slice(0))}
    source = program.split("\n")
    rows = []
    for number, text in enumerate(source[:_MOST_LINES], 1):
        calls, stop = progress.calls_on(number), progress.stopped_at.get(number)
        facts = ", ".join(filter(None, [counted(calls, "call") if calls else "", decided.get(number)]))
        said = f'<b class="done">{facts}</b>' if facts else ""
        if stop:
            said += f'{" " if said else ""}<b class="{escape(stop)}">{escape(stop)}</b>'
        rows.append(
            _row("stop" if stop else "faint" if number in not_run else "", number, escape(clip(text, 600)), said)
        )
    if len(source) > _MOST_LINES:
        rows.append(_row("faint", "…", f"{len(source) - _MOST_LINES:,} more lines", ""))
    return f'<table class="lines">{"".join(rows)}</table>'


def ledger_table(writes: Sequence[Write]) -> str:
    """A long ledger keeps the writes that did not succeed before any others, and counts the rest."""
    shown = {write.number for write in sorted(writes, key=lambda write: write.status == "done")[:_MOST_WRITES]}
    rows = [
        _row(
            "",
            write.number + 1,
            f'<b class="{escape(write.status)}">{escape(write.status)}</b>',
            escape(clip(call_text(write.tool, write.args), 300)),
            f'<span class="muted">{escape(clip(write.result, 200))}</span>',
        )
        for write in writes
        if write.number in shown
    ]
    others = Counter((write.status, write.tool) for write in writes if write.number not in shown)
    rows += [
        _row("", "…", f'<b class="{escape(status)}">{escape(status)}</b>', f"{count:,} more of {escape(tool)}", "")
        for (status, tool), count in others.items()
    ]
    return f'<table class="lines">{"".join(rows)}</table>'


def _row(style: str, number: int | str, *cells: str) -> str:
    """The cells are HTML already."""
    first = f'<td class="muted">{number}</td>'
    return f'<tr class="{style}">{first}{"".join(f"<td>{cell}</td>" for cell in cells)}</tr>'
