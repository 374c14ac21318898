"""When each thing ran, and which of them the run had to wait for."""

from __future__ import annotations

import bisect
import math
import time
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass, field

from wayline.state import trace
from wayline.state.values import call_text
from wayline.view.canvas import CELL, Drawing, lines, rect, stack, text, titled, width_of, wrap
from wayline.view.run import Fold, RunView

_ROW, _BARS, _LABEL_CELLS, MOST_ROWS = 19, 440, 40, 600
_MOST_ALIKE, _NARROWEST_GAP = 8, 6
_PAUSE = 1.0
"""A gap of more seconds than this, in which nothing ran, is a pause or a crash, and is cut out."""


@dataclass(eq=False)
class Span:
    label: str
    kind: str
    start: float
    end: float
    failed: bool = False
    fold: Fold | None = None
    inside: list[Span] = field(default_factory=list)
    critical: bool = False
    parts: list[Span] = field(default_factory=list)
    """The calls that share this row."""
    record: trace.Record | None = None
    name: str = ""
    """The tool, model or agent. A loop's calls are grouped by it."""


def spans(fold: Fold, is_workflow: bool = False) -> list[Span]:
    found = []
    agents = {item.label for item in fold.items if isinstance(item, Fold) and not item.step}
    for item in fold.items:
        if isinstance(item, Fold):
            found += _fold_span(item)
        elif isinstance(item, trace.ModelCall):
            label = f"{item.role} model"
            found.append(Span(label, "model", item.at, item.at + item.seconds, record=item, name=label))
        elif isinstance(item, trace.Observation) and item.tool not in agents:
            label, end = call_text(item.tool, item.args), item.at + item.seconds
            found.append(Span(label, "tools", item.at, end, item.status != "done", record=item, name=item.tool))
        elif isinstance(item, trace.Visit) and is_workflow and item.node not in agents:
            found.append(Span(item.node, "fixed", item.at, item.at + item.seconds, record=item))
    return sorted(found, key=lambda span: span.start)


def _fold_span(fold: Fold) -> list[Span]:
    """Return a fold's span, timed by what is inside it, since a resume replays a step in an instant."""
    inside = spans(fold)
    if fold.is_node:  # its model calls are rows of the agent's, so its tool calls are too
        return inside
    label, running = f"{fold.label} {fold.work}", fold.status == "running"
    starts = [span.start for span in inside] or [
        record.at for record in fold.items if running and isinstance(record, trace.Record)
    ]
    if not starts:
        return []
    end = time.time() if running else max(span.end for span in inside)
    span = Span(label, "agent", min(starts), end, fold.status not in ("done", "running"), fold, inside, name=fold.name)
    if fold.step and fold.step.code:
        span.kind = "fixed"
    elif fold.step and len(inside) == 1 and inside[0].kind != "agent":  # the step is that one call
        span.kind, span.record, span.inside = inside[0].kind, inside[0].record, []
    return [span]


def _merged(inside: list[Span]) -> list[Span]:
    """Merge a loop's many calls of one tool, model or agent into one row."""
    groups: dict[tuple[str, str], list[Span]] = {}
    for span in inside:
        groups.setdefault((span.kind, span.name), []).append(span)
    found = []
    for (kind, name), group in groups.items():
        if len(group) <= _MOST_ALIKE:
            found += group
        else:
            end, failed = max(span.end for span in group), any(span.failed for span in group)
            label, critical = f"{name} ×{len(group):,}", any(span.critical for span in group)
            found.append(Span(label, kind, group[0].start, end, failed, critical=critical, parts=group))
    return sorted(found, key=lambda span: span.start)


def mark_critical(siblings: list[Span]) -> None:
    """Walk back from what ended last, each time to the thing that it waited for."""
    by_end = sorted(siblings, key=lambda span: span.end)
    ends = [span.end for span in by_end]
    steps = {span.fold.step.id: span for span in by_end if span.fold and span.fold.step}
    planners = [span for span in by_end if isinstance(span.record, trace.ModelCall) and span.record.role == "planner"]
    span = by_end[-1] if by_end else None
    while span and not span.critical:
        span.critical = True
        mark_critical(span.inside)
        earlier = (by_end[n] for n in reversed(range(bisect.bisect(ends, span.start))))
        # A step may start while its plan is still being written.
        writing = next((each for each in planners if span.fold and each.start < span.start < each.end), None)
        span = _waited_for(span, earlier, steps)
        if writing and (span is None or span.end <= writing.start):
            span = writing


def critical_calls(run: RunView) -> set[tuple[tuple[str, ...], float]]:
    """Return the path and time of each call and node that the run waited for."""
    top = spans(run.root, is_workflow=not run.strategy)
    mark_critical(top)
    return {(span.record.path, span.record.at) for span in _leaves(top) if span.critical and span.record}


def _waited_for(span: Span, earlier: Iterable[Span], steps: Container[str]) -> Span | None:
    """Return the first of `earlier` that the span could have waited for. A step waits only for those it needs."""
    needed = span.fold.step.needs(steps) if span.fold and span.fold.step else None
    for other in earlier:
        step = other.fold.step if other.fold else None
        if other is not span and (needed is None or step is None or step.id in needed):
            return other
    return None


def _rows(siblings: list[Span], depth: int = 0) -> Iterator[tuple[int, Span]]:
    for span in siblings:
        yield depth, span
        is_code = span.fold and span.fold.step and span.fold.step.code
        yield from _rows(_merged(span.inside) if is_code else span.inside, depth + 1)


def _leaves(siblings: list[Span]) -> list[Span]:
    return [leaf for span in siblings for leaf in _leaves(span.inside) or [span]]


def _stretches(span: Span, clock: Callable[[float], float], gap: float) -> list[tuple[float, float]]:
    """Return when a row was busy. Calls that overlap, or are no more than `gap` apart, are one stretch."""
    found: list[tuple[float, float]] = []
    for part in span.parts or [span]:
        start, end = clock(part.start), clock(part.end)
        if found and start - found[-1][1] <= gap:
            start, end = found[-1][0], max(end, found.pop()[1])
        found.append((start, end))
    return found


def running_time(busy: list[tuple[float, float]]) -> tuple[Callable[[float], float], bool]:
    """Return a function from a moment to the seconds run until then, and whether it cuts out any pause."""
    busy_until = min(busy)[0]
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
    top = spans(run.root, is_workflow=not run.strategy)
    mark_critical(top)
    if not (rows := list(_rows(top))):
        return lines(["No calls yet."], "muted")
    clock, paused = running_time([(span.start, span.end) for span in _leaves(top)])
    total = max(max(clock(span.end) for _, span in rows), 1e-3)
    scale = _BARS / total
    shown = [(min(depth, 8), span) for depth, span in rows[:most_rows]]
    labels = [wrap(span.label, _LABEL_CELLS - 2 * depth, 1)[0] for depth, span in shown]
    left = max(width_of(label) + 2 * CELL * depth for label, (depth, _) in zip(labels, shown, strict=True)) + 16
    parts = [rect(left + at * scale, _ROW, 0.6, _ROW * len(shown), "rule") for at in ticks(total)]
    parts += [text(left + at * scale, 8, _tick_label(at), "muted", "middle") for at in ticks(total)]
    for number, (label, (depth, span)) in enumerate(zip(labels, shown, strict=True), 1):
        y, outline = _ROW * number, "replan" if span.critical else "muted"
        weight = f'stroke-width="{2 if span.critical else 0.7}"'
        bars = "".join(
            rect(left + start * scale, y + 3, max(2, (end - start) * scale), _ROW - 6, span.kind, outline, weight)
            for start, end in _stretches(span, clock, gap=_NARROWEST_GAP / scale)
        )
        busy = sum(end - start for start, end in _stretches(span, clock, gap=0))
        words = text(2 * CELL * depth, y + _ROW / 2, label, "bad" if span.failed else "ink")
        took = text(left + _BARS + 70, y + _ROW / 2, duration(busy), "muted", "end")
        parts.append(titled(span.label, bars + words + took))
    notes = ["Failures are red."] if any(span.failed for _, span in shown) else []
    notes += ["Pauses are cut out."] if paused else []
    notes += [f"{len(rows) - len(shown)} more rows are left out."] if len(rows) > len(shown) else []
    sample = Drawing(24, 16, rect(0, 2, 24, 12, None, "replan", 'stroke-width="2"'))
    key = stack(
        [sample, lines([" ".join(["The critical path: what the run waited for.", *notes])], "muted")], 6, across=True
    )
    return stack([Drawing(left + _BARS + 72, _ROW * (len(shown) + 1), "".join(parts)), key], 8)
