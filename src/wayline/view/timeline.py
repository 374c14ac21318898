"""When each thing ran, and which of them the run had to wait for."""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable, Container, Iterable, Iterator

from wayline.state import trace
from wayline.view.canvas import CELL, Drawing, lines, rect, stack, text, titled, width_of, wrap
from wayline.view.diagram import STEP_KINDS
from wayline.view.rows import Row, walk
from wayline.view.run import RunView
from wayline.view.waits import TIMED_OUT

_ROW, _BARS, _LABEL_CELLS, MOST_ROWS = 19, 440, 40, 600
_NARROWEST_GAP, _WAIT = 6, 7
_CRITICAL = "replan", 'stroke-width="2"'
_PAUSE = 1.0
"""A gap of more seconds than this, in which nothing ran, is a pause or a crash, and is cut out."""


def _work_in(rows: list[Row], opens: Container[str]) -> list[Row]:
    """Return the rows that get a bar, by their start. A row of a kind in `opens` gives way to those inside it."""
    found = []
    for row in rows:
        if row.kind in opens:
            found += _work_in(row.inside, opens)
        elif row.kind != "note" and (row.kind != "step" or row.inside or row.status == "running"):
            found.append(row)
    return sorted(found, key=lambda row: row.start)


def critical_path(rows: list[Row], is_agent: bool) -> set[Row]:
    """Return the rows that a run waited for. Walk back from what ended last, each time to what it waited for."""
    by_end = sorted(_work_in(rows, ("loop", "node") if is_agent else ("loop",)), key=lambda row: row.end)
    ends, steps = [row.end for row in by_end], {row.step.id for row in by_end if row.step}
    planners = [row for row in by_end if isinstance(row.record, trace.ModelCall) and row.record.role == "planner"]
    found: set[Row] = set()
    row = by_end[-1] if by_end else None
    while row and row not in found:
        found |= {row, *critical_path(row.inside, is_agent)}
        earlier = (by_end[n] for n in reversed(range(bisect.bisect(ends, row.start))))
        # A step may start while its plan is still being written.
        writing = next((each for each in planners if row.step and each.start < row.start < each.end), None)
        row = _waited_for(row, earlier, steps)
        if writing and (row is None or row.end <= writing.start):
            row = writing
    return found


def _waited_for(row: Row, earlier: Iterable[Row], steps: Container[str]) -> Row | None:
    """Return the first of `earlier` that the row could have waited for. A step waits only for those it needs."""
    needed = row.step.needs(steps) if row.step else None
    for other in earlier:
        if other is not row and (needed is None or other.step is None or other.step.id in needed):
            return other
    return None


def _bars(rows: list[Row], is_agent: bool, depth: int = 0) -> Iterator[tuple[int, Row]]:
    """Yield each row that gets a bar, with its depth. An agent's nodes get none, and a loop's items share one."""
    for row in _work_in(rows, ("node",) if is_agent else ()):
        yield min(depth, 8), row
        if row.kind != "loop":
            yield from _bars(row.inside, is_agent, depth + 1)


def _colour(row: Row) -> str:
    if row.step:
        return STEP_KINDS[row.step.kind]
    return "agent" if row.inside else {"model": "model", "call": "tools", "wait": "wait"}.get(row.kind, "fixed")


def _has_failed(row: Row) -> bool:
    items = row.inside if row.kind == "loop" else [row]
    return any(item.status not in ("done", "running", "paused", "unfinished", TIMED_OUT) for item in items)


def _stretches(parts: list[Row], clock: Callable[[float], float], gap: float) -> list[tuple[float, float]]:
    """Return when a row was busy. Calls that overlap, or are no more than `gap` apart, are one stretch."""
    found: list[tuple[float, float]] = []
    for part in sorted(parts, key=lambda part: part.start):
        start, end = clock(part.start), clock(part.end)
        if found and start - found[-1][1] <= gap:
            start, end = found[-1][0], max(end, found.pop()[1])
        found.append((start, end))
    return found


def running_time(run: RunView) -> tuple[Callable[[float], float], bool]:
    """Return a function from a moment to the seconds run until then, and whether it cuts out any pause."""
    busy = [(row.start, row.end) for row in walk(run.rows) if not row.inside and row.start]
    busy += [(each.at, each.at + each.seconds) for each in run.records if isinstance(each, trace.Visit)]
    busy_until = min(busy, default=(0, 0))[0]
    resumed, removed = [busy_until], [busy_until]
    for start, end in sorted(busy):
        if start - busy_until > _PAUSE:
            resumed.append(start)
            removed.append(removed[-1] + start - busy_until)
        busy_until = max(busy_until, end)
    return lambda at: at - removed[max(0, bisect.bisect(resumed, at) - 1)], len(resumed) > 1


def duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds >= 1 else f"{seconds * 1000:.0f} ms"


def ticks(total: float) -> list[float]:
    """Return times at a step of 1, 2 or 5 times a power of ten."""
    power = 10.0 ** math.floor(math.log10(total / 5))
    step = next(factor * power for factor in (1, 2, 5, 10) if total / (factor * power) <= 5.001)
    return [number * step for number in range(int(total / step) + 1)]


def _tick_label(seconds: float) -> str:
    return f"{seconds:g} s" if seconds >= 1 else f"{seconds * 1000:g} ms" if seconds else "0"


def timeline(run: RunView, most_rows: int = MOST_ROWS) -> Drawing:
    if not (rows := list(_bars(run.rows, run.is_agent))):
        return lines(["No calls yet."], "muted")
    (clock, paused), critical = running_time(run), critical_path(run.rows, run.is_agent)
    total = max(max(clock(row.end) for _, row in rows), 1e-3)
    scale, shown = _BARS / total, rows[:most_rows]
    labels = [wrap(row.label, _LABEL_CELLS - 2 * depth, 1)[0] for depth, row in shown]
    left = max(width_of(label) + 2 * CELL * depth for label, (depth, _) in zip(labels, shown, strict=True)) + 16
    parts = [rect(left + at * scale, _ROW, 0.6, _ROW * len(shown), "rule") for at in ticks(total)]
    parts += [text(left + at * scale, 8, _tick_label(at), "muted", "middle") for at in ticks(total)]
    said = [row.note if _colour(row.inside[0] if row.kind == "loop" else row) == "wait" else "" for _, row in shown]
    right = left + _BARS + max(70, width_of(*said) + 16)
    for number, (label, (depth, row)) in enumerate(zip(labels, shown, strict=True), 1):
        y, items = _ROW * number, row.inside if row.kind == "loop" else [row]
        outline = ("muted", 'stroke-width="0.7"') if critical.isdisjoint(items) else _CRITICAL
        fill = _colour(items[0])
        least = _WAIT if fill == "wait" else 2
        bars = "".join(
            rect(left + start * scale, y + 3, max(least, (end - start) * scale), _ROW - 6, fill, *outline)
            for start, end in _stretches(items, clock, gap=_NARROWEST_GAP / scale)
        )
        busy = sum(end - start for start, end in _stretches(items, clock, gap=0))
        words = text(2 * CELL * depth, y + _ROW / 2, label, "bad" if _has_failed(row) else "ink")
        took = text(right, y + _ROW / 2, said[number - 1] or duration(busy), "muted", "end")
        parts.append(titled(row.label, bars + words + took))
    notes = ["Failures are red."] if any(_has_failed(row) for _, row in shown) else []
    notes += ["Pauses are cut out."] if paused or any(said) else []
    notes += [f"{len(rows) - len(shown)} more rows are left out."] if len(rows) > len(shown) else []
    sample = Drawing(24, 16, rect(0, 2, 24, 12, None, *_CRITICAL))
    key = stack(
        [sample, lines([" ".join(["The critical path: what the run waited for.", *notes])], "muted")], 6, across=True
    )
    return stack([Drawing(right + 2, _ROW * (len(shown) + 1), "".join(parts)), key], 8)
