"""The inspector's rows: a run as a tree of nodes, steps and calls, each with what went in and what came out."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from wayline.graphs.reruns import can_start_at
from wayline.state import trace
from wayline.state.budget import Usage
from wayline.state.calls import BY_MIDDLEWARE
from wayline.state.requests import Message
from wayline.state.values import as_text, call_text, clip, counted
from wayline.view.diagram import title
from wayline.view.listing import record_text
from wayline.view.run import Fold, RunView

_MOST_ALIKE = 8


@dataclass(eq=False)
class Row:
    kind: str
    """`node`, `step`, `agent`, `loop`, `model`, `call` or `note`."""
    label: str
    start: float
    end: float
    status: str = "done"
    note: str = ""
    sections: dict[str, str] = field(default_factory=dict)
    """Texts by their headings."""
    record: trace.Record | None = None
    """A model call's has its request. Running again starts from the others."""
    figure: int | None = None
    """Where it is drawn: 0 for the graph, and from 1 for the plans."""
    key: str = ""
    line: int | None = None
    inside: list[Row] = field(default_factory=list)
    name: str = ""
    """The tool, model or agent. A loop's rows are grouped by it."""
    usage: Usage | None = None

    def walk(self) -> Iterator[Row]:
        yield self
        for row in self.inside:
            yield from row.walk()


def value_text(value: Any) -> str:
    """Return a value as text to read. A dict's texts keep their line breaks, which JSON would escape."""
    if isinstance(value, dict) and any(isinstance(each, str) and "\n" in each for each in value.values()):
        return "\n\n".join(f"{key}:\n{value_text(each)}" for key, each in value.items())
    if isinstance(value, str):
        return value
    text = as_text(value)
    return (
        text if len(text) < 70 or len(text) > 200_000 else json.dumps(value, ensure_ascii=False, indent=2, default=str)
    )


def message_text(message: Message) -> str:
    content = message["content"]
    blocks = [content] if isinstance(content, str) else content
    parts = [
        each["text"] if isinstance(each, dict) and each.get("type") == "text" else value_text(each) for each in blocks
    ]
    for call in message.get("tool_calls", ()):
        name, args = call["name"], call["args"]
        parts.append(f"→ {call_text(name, args) if isinstance(args, dict) else f'{name}({args})'}")
    return "\n".join(filter(None, parts))


class Rows:
    """A run's tree of rows, which begins at `top`."""

    def __init__(self, run: RunView) -> None:
        self._run, self.is_agent = run, run.strategy not in ("", "team")
        plans = [record for record in run.records if isinstance(record, trace.Planned)]
        order = {path: number for number, path in enumerate(dict.fromkeys(plan.path for plan in plans))}
        self._figures = {id(plan): n for n, plan in enumerate(sorted(plans, key=lambda plan: order[plan.path]), 1)}
        self.top = self._nodes()
        for row in self.top:
            _span(row)

    def can_start_at(self, row: Row) -> bool:
        return row.record is not None and can_start_at(row.record, is_agent=self.is_agent)

    def _nodes(self) -> list[Row]:
        """Return a row for each of the run's own visits, each around what happened during it."""
        top: list[Row] = []
        latest: dict[str, Row] = {}
        for row in self._rows(self._run.root, None):
            if row.kind == "node" and isinstance(row.record, trace.Visit):
                top.append(row)
                latest[row.label] = row
            elif row.kind == "agent" and row.label in latest and not self.is_agent:
                node = latest[row.label]
                node.inside += row.inside
                node.sections, node.status = {**row.sections, **node.sections}, row.status
            else:
                (top[-1].inside if top and top[-1].record and top[-1].kind == "node" else top).append(row)
        for name, status in self._run.unended.items():
            if name in latest:
                latest[name].status = status
                latest[name].sections = self._why(status) | latest[name].sections
        return top

    def _why(self, status: str) -> dict[str, str]:
        if status == "paused":
            return {"Waits for": "\n\n".join(self._run.questions)}
        return {"Error": self._run.detail} if status == "failed" else {}

    def _rows(self, fold: Fold, figure: int | None) -> list[Row]:
        """Return a fold's rows. `figure` is that of the plan which the fold is a step of."""
        rows: list[Row] = []
        calls: dict[str, Row] = {}
        own_figure = None
        for item in fold.items:
            if isinstance(item, Fold):
                row = self._fold(item, own_figure if item.step else figure)
                caller = next((call for call in calls.values() if call.name == item.label and not call.inside), None)
                if caller and not item.step:
                    caller.inside = row.inside
                else:
                    rows.append(row)
            elif isinstance(item, trace.Call):
                rows.append(calls.setdefault(item.id, self._call(item, figure)))
            elif isinstance(item, trace.Observation):
                if item.id not in calls:
                    rows.append(calls.setdefault(item.id, self._call(item, figure)))
                _end_call(calls.pop(item.id), item)
            elif isinstance(item, trace.Visit) and fold is self._run.root:
                rows.append(_node(item))
            elif isinstance(item, trace.ModelCall):
                rows.append(_model(item))
            elif said := record_text(item):
                own_figure = self._figures.get(id(item), own_figure)
                rows.append(_note(item, *said, self._figures.get(id(item))))
        rows = list(dict.fromkeys(rows))
        return _in_loops(rows) if fold.step and fold.step.code else rows

    def _call(self, call: trace.Call | trace.Observation, figure: int | None) -> Row:
        line = getattr(call, "line", None)
        row = Row("call", call_text(call.tool, call.args), call.at, call.at, self._status("running"), name=call.tool)
        row.sections["Arguments"], row.record = value_text(call.args), call
        if line:
            row.figure, row.key, row.line = figure, f"line:{line}", line
        return row

    def _status(self, status: str) -> str:
        """Return a row's status. What has not ended shares the state of the run."""
        return self._run.status if status == "running" else status

    def _fold(self, fold: Fold, figure: int | None) -> Row:
        inside, result, step = self._rows(fold, figure), fold.result, fold.step
        at = min((row.start for row in inside), default=result.at if result else fold.began.at if fold.began else 0)
        row = Row(
            fold.kind, fold.label, at, at, self._status(fold.status), inside=inside, name=fold.name, usage=fold.usage()
        )
        if step is None:
            ends = [item for item in fold.items if isinstance(item, trace.Started | trace.Finished)]
            row.sections = {said[0].capitalize(): said[1] for said in map(record_text, ends) if said}
            return row
        if step.tool and len(inside) == 1 and inside[0].kind == "call":
            row = inside[0]
            row.label = f"{step.id} = {row.label}"
        else:
            row.label, row.record = f"{step.id}{' =' if step.tool else ''} {fold.work}", fold.began
            row.sections = {"Step": step.code or str(step), **(_outcome(result) if result else {})}
        row.line = (result and result.code and result.code.error_line) or step.line
        row.figure, row.key = figure, f"line:{row.line}" if row.line else f"step:{step.id}"
        return row


def _node(visit: trace.Visit) -> Row:
    row = Row("node", visit.node, visit.at, visit.at + visit.seconds, record=visit, figure=0, key=f"node:{visit.node}")
    if visit.input is not None:
        row.sections["Input"] = value_text(visit.input)
    if visit.changes is not None:
        row.sections["Changes to the state"] = value_text(visit.changes) if visit.changes else "None."
    return row


def _model(call: trace.ModelCall) -> Row:
    usage, about = call.usage, "about " if call.usage.estimated else ""
    facts = [call.model, f"{about}{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out"]
    facts += [
        f"{usage.cached_tokens:,} cached" if usage.cached_tokens else "",
        f"${usage.usd:.4f}" if usage.usd else "",
    ]
    row = Row("model", f"{call.role} model", call.at, call.at + call.seconds, "rejected" if call.rejected else "done")
    reply = call.reply and (message_text(call.reply) or "(empty)")
    texts = {"Why it was rejected": call.rejected, "Reasoning": call.reasoning, "Reply": reply}
    row.note, row.record, row.name = title(*facts), call, call.role
    row.sections = {heading: text for heading, text in texts.items() if text}
    return row


def _end_call(row: Row, ended: trace.Observation) -> None:
    row.status, row.end = ended.status, ended.at + ended.seconds
    row.label, row.sections["Arguments"] = call_text(ended.tool, ended.args), value_text(ended.args)
    row.sections["Result" if ended.status == "done" else "Error"] = value_text(ended.value)
    if ended.artifact is not None:
        row.sections["Artifact"] = value_text(ended.artifact)
    row.note = "read-only" if ended.read_only else ""
    if ended.decision:
        is_middleware = ended.decision == BY_MIDDLEWARE
        row.note = "middleware answered" if is_middleware else f"a person's decision: {ended.decision}"


def _outcome(result: trace.StepResult) -> dict[str, str]:
    heading = {"done": "Result", "skipped": "Why it was skipped"}.get(result.status, "Error")
    found = {} if result.value is None else {heading: value_text(result.value)}
    if code := result.code:
        texts = {
            "Printed": code.printed,
            "Replan": code.replan,
            "Variables": code.variables and value_text(code.variables),
        }
        found |= {name: text for name, text in texts.items() if text and isinstance(text, str)}
    return found


def _note(record: trace.Record, heading: str, text: str, figure: int | None) -> Row:
    label = f"{heading}: {clip(' '.join(text[:400].split()), 200)}"
    status = getattr(record, "stop_reason", "done")
    sections = {heading.capitalize(): text}
    return Row("note", label, record.at, record.at, status, sections=sections, figure=figure, name=heading)


def _in_loops(rows: list[Row]) -> list[Row]:
    """Put a loop's many calls from one line, or of one model or agent, under one row."""

    def name(row: Row) -> tuple[str, int | None, str]:
        return row.kind, row.line, row.name

    counts, found = Counter(map(name, rows)), list[Row]()
    loops: dict[tuple[str, int | None, str], Row] = {}
    for row in rows:
        if counts[own := name(row)] <= _MOST_ALIKE:
            found.append(row)
            continue
        if own not in loops:
            label = f"{f'line {row.line}: ' if row.line else ''}{own[2]} ×{counts[own]:,}"
            loops[own] = Row("loop", label, row.start, row.end, figure=row.figure, key=row.key, line=row.line)
            found.append(loops[own])
        loops[own].inside.append(row)
    for loop in loops.values():
        failures = Counter(row.status for row in loop.inside if row.status != "done")
        loop.note = ", ".join(
            [counted(len(loop.inside), "item"), *(f"{n:,} {status}" for status, n in failures.items())]
        )
    return found


def _span(row: Row) -> None:
    """Stretch a row's times to cover what is inside it."""
    for inner in row.inside:
        _span(inner)
        row.start, row.end = min(row.start, inner.start), max(row.end, inner.end)
