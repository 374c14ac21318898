"""A run as a tree of nodes, steps and calls, each with what went in and what came out."""

from __future__ import annotations

import json
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from wayline.engine.run.child import branch_label, without_branch
from wayline.state import trace
from wayline.state.budget import Usage
from wayline.state.calls import BY_MIDDLEWARE
from wayline.state.plan import Step
from wayline.state.requests import Message
from wayline.state.values import as_text, call_text, clip, counted
from wayline.view.diagram import title
from wayline.view.listing import record_text
from wayline.view.waits import TIMED_OUT, VERB_OF, Pause, ending_text, moment, status_of_call, wait_call

_MOST_ALIKE = 8
_Path = tuple[str, ...]


@dataclass(eq=False)
class Row:
    kind: str
    """`node`, `step`, `agent`, `loop`, `model`, `call`, `wait` or `note`."""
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
    """What the row itself spent, without what is inside it."""
    step: Step | None = None


@dataclass(frozen=True)
class Placed:
    """A wait that has not ended, with where it is."""

    wait: Pause
    program: _Path | None = None
    """The path of the program that made it, if that is known."""
    step: Step | None = None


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


def rows_of(records: list[trace.Record], status: str, waits: Sequence[Placed] = ()) -> list[Row]:
    """Return a row for each of the run's own visits, around what happened during it. `status` is the run's."""
    tree, now = _Tree(records), max((record.at + record.seconds for record in records), default=0.0)
    for each in waits:
        tree.add_pending(each, now)
    return _in_loops([_closed(row, status) for row in tree.top], only="wait")


def walk(rows: list[Row]) -> Iterator[Row]:
    for row in rows:
        yield row
        yield from walk(row.inside)


def usage_of(rows: list[Row]) -> Usage:
    return sum((row.usage for row in walk(rows) if row.usage), Usage())


class _Tree:
    """Puts each record into the row that holds its path."""

    def __init__(self, records: list[trace.Record]) -> None:
        self.top: list[Row] = []
        self._is_workflow = not any(isinstance(record, trace.Started) and not record.path for record in records)
        self._holders: dict[_Path, Row] = {(): Row("node", "", 0, 0, inside=self.top)}
        self._calls: dict[tuple[_Path, str], Row] = {}
        """The calls that have not ended, by path and id."""
        self._drawn_in: dict[_Path, int] = {}
        """The figure of the latest plan at each path."""
        self._paths = {record.path[:n] for record in records for n in range(1, len(record.path) + 1)}
        self._in_visit: dict[_Path, list[_Path]] = {}
        """By a node's path, those of its `Send` branches whose records go into the row of its latest visit."""
        plans = [record for record in records if isinstance(record, trace.Planned)]
        order = {path: number for number, path in enumerate(dict.fromkeys(plan.path for plan in plans))}
        self._figures = {id(plan): n for n, plan in enumerate(sorted(plans, key=lambda plan: order[plan.path]), 1)}
        for record in records:
            self._add(record)

    def _add(self, record: trace.Record) -> None:
        match record:
            case trace.Visit():
                self._forget(own := (*record.path, record.node.partition(".")[0]))  # what follows a dot names a hook
                for branch in self._in_visit.pop(own, ()):
                    self._forget(branch)
                if not record.path:
                    self._holders[()] = self._holders[own] = _node(record)
                    self.top.append(self._holders[()])
            case trace.StepStarted() | trace.StepResult():
                self._add_step(record)
            case trace.Call() | trace.Observation():
                self._add_call(record)
            case trace.ModelCall():
                self._holder(record.path, record.at).inside.append(_model(record))
            case trace.Waited():
                self._add_wait(self._holder(record.path, record.at), _wait(record), record.path[:-1])
            case _ if said := record_text(record):
                self._add_note(record, *said)

    def add_pending(self, placed: Placed, at: float) -> None:
        wait, path = placed.wait, placed.program
        row = Row("wait", wait.call, at, at, "paused", wait.deadline, {"Waits for": wait.text()}, line=wait.line)
        row.name = VERB_OF.get(wait.type, "approval")
        places = [] if path is None else [path]
        if path is not None and placed.step:
            places.insert(0, (*path, placed.step.id))
            if places[0] not in self._holders:
                self._add_step(trace.StepStarted(step=placed.step, path=path, at=at))
        found = (self._holders.get(place) for place in (*places, (wait.node.partition(".")[0],)) if place)
        self._add_wait(next(filter(None, found), Row("node", "", 0, 0, inside=self.top)), row, path)

    def _add_wait(self, holder: Row, row: Row, program: _Path | None) -> None:
        if row.line and program in self._drawn_in:
            row.figure, row.key = self._drawn_in[program], f"line:{row.line}"
        holder.inside.append(row)

    def _holder(self, path: _Path, at: float) -> Row:
        """Return the row for the records at a path: the visit, call or step that led there, or else a new row."""
        if path not in self._holders and (visit := self._holders.get(_of_node(path))) and visit.kind == "node":
            self._holders[path] = visit
            self._in_visit.setdefault(_of_node(path), []).append(path)
        if path not in self._holders:
            self._holders[path] = Row("node", path[-1], at, at)
            # While a workflow runs, its agents' records come before their visits.
            is_top = self._is_workflow and len(path) == 1
            (self.top if is_top else self._holder(path[:-1], at).inside).append(self._holders[path])
        return self._holders[path]

    def _forget(self, path: _Path) -> None:
        """Have later records at this path, or below it, go into new rows."""
        if path in self._holders:
            self._holders = {other: row for other, row in self._holders.items() if other[: len(path)] != path}

    def _add_step(self, record: trace.StepStarted | trace.StepResult) -> None:
        step, status = record.step, getattr(record, "status", "running")
        if status in ("running", "skipped"):
            self._forget((*record.path, step.id))
        row = self._holder((*record.path, step.id), record.at)
        work = f"code from line {step.line}" if step.code else str(step)
        row.kind, row.step, row.status, row.line = "step", step, status, step.line
        row.label, row.sections = f"{step.id}{' =' if step.tool else ''} {work}", {"Step": step.code or str(step)}
        if isinstance(record, trace.StepResult):
            row.line = (record.code and record.code.error_line) or step.line
            row.sections |= _outcome(record)
        else:
            row.record = record
        row.figure, row.key = self._drawn_in.get(record.path), f"line:{row.line}" if row.line else f"step:{step.id}"

    def _add_call(self, call: trace.Call | trace.Observation) -> None:
        holder, key = self._holder(call.path, call.at), (call.path, call.id)
        if (row := self._calls.get(key)) is None:
            row = self._calls[key] = Row("call", "", call.at, call.at, "running", record=call, name=call.tool)
            holder.inside.append(row)
            self._holders[self._below(call)] = row
            if line := getattr(call, "line", None):
                row.figure, row.key, row.line = holder.figure, f"line:{line}", line
        row.label, row.sections["Arguments"] = call_text(call.tool, call.args), value_text(call.args)
        if isinstance(call, trace.Observation):
            _end_call(self._calls.pop(key), call)
            self._forget(self._below(call))

    def _below(self, call: trace.Call | trace.Observation) -> _Path:
        """Return the path of the records of a call's subagent."""
        named, branch = (*call.path, call.tool), (*call.path, branch_label(call.tool, call.id))
        return branch if branch in self._paths else named

    def _add_note(self, record: trace.Record, heading: str, text: str) -> None:
        """Add a record that is only words. An agent's start and end also tell of the row that holds them."""
        holder, status = self._holder(record.path, record.at), getattr(record, "stop_reason", "done")
        label, sections = f"{heading}: {clip(' '.join(text[:400].split()), 200)}", {heading.capitalize(): text}
        row = Row("note", label, record.at, record.at, status, sections=sections, name=heading)
        holder.inside.append(row)
        if isinstance(record, trace.Planned):
            row.figure = self._drawn_in[record.path] = self._figures[id(record)]
        elif isinstance(record, trace.Started | trace.Finished) and record.path and holder.kind in ("node", "agent"):
            holder.sections |= sections
            if holder.record is None:
                holder.kind, holder.name = "agent", holder.label.partition(" ")[0]  # without the call's number
                holder.status = "running" if isinstance(record, trace.Started) else status
            elif status != "done":
                holder.status = status
            if isinstance(record, trace.Finished):
                self._forget(record.path)


def _of_node(path: _Path) -> _Path:
    return (*path[:-1], without_branch(path[-1]))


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
    row.note, row.record, row.name, row.usage = title(*facts), call, row.label, usage
    row.sections = {heading: text for heading, text in texts.items() if text}
    return row


def _wait(wait: trace.Waited) -> Row:
    """Make the row of a wait that has ended. It takes no time, so that days of waiting leave the work its scale."""
    row = Row("wait", wait_call(wait.type, wait.name), wait.at, wait.at, note=ending_text(wait), line=wait.line)
    row.name, row.status = VERB_OF[wait.type], TIMED_OUT if wait.ending == "timeout" else "done"
    texts = {
        "Question": wait.name if wait.type == "question" else "",
        "Deadline": moment(wait.until) if wait.until else "",
        "Event's id": wait.event,
        "Payload": value_text(wait.value) if wait.ending == "event" else "",
        "Answer": value_text(wait.value) if wait.ending == "answer" else "",
    }
    row.sections = {heading: text for heading, text in texts.items() if text}
    return row


def _end_call(row: Row, ended: trace.Observation) -> None:
    row.status, row.end = status_of_call(ended), ended.at + ended.seconds
    if ended.status in ("done", "failed") and ended.decision not in ("respond", BY_MIDDLEWARE):
        row.usage = Usage(tool_calls=1)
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


def _in_loops(rows: list[Row], only: str | None = None) -> list[Row]:
    """Put a loop's many calls from one line, or of one model or agent, under one row. `only` names a kind."""

    def name(row: Row) -> tuple[str, int | None, str]:
        return row.kind, row.line, row.name

    counts, found = Counter(map(name, rows)), list[Row]()
    loops: dict[tuple[str, int | None, str], Row] = {}
    for row in rows:
        if counts[own := name(row)] <= _MOST_ALIKE or only not in (None, row.kind):
            found.append(row)
            continue
        if own not in loops:
            label = f"{f'line {row.line}: ' if row.line else ''}{own[2]} ×{counts[own]:,}"
            loops[own] = Row("loop", label, row.start, row.end, figure=row.figure, key=row.key, line=row.line)
            found.append(loops[own])
        loops[own].inside.append(row)
    for loop in loops.values():
        _cover(loop)
        failures = Counter(row.status for row in loop.inside if row.status != "done")
        loop.status = "paused" if any(row.kind == "wait" and row.status == "paused" for row in loop.inside) else "done"
        loop.note = ", ".join(
            [counted(len(loop.inside), "item"), *(f"{n:,} {status}" for status, n in failures.items())]
        )
    return found


def _closed(row: Row, status: str) -> Row:
    """Return a row as it is shown, timed to cover what is inside it. What has not ended shares the run's `status`."""
    row.inside = [_closed(inner, status) for inner in row.inside]
    if row.step and row.inside:  # a resume replays a step in an instant, so its own times say nothing
        row.start = row.end = row.inside[0].start
    refusals = [inner.status for inner in row.inside if inner.status in ("rejected", "expired")]
    if row.step and row.status == "rejected" and refusals:
        row.status = refusals[-1]
    if row.status == "running":
        row.status, row.end = status, time.time() if status == "running" else row.end
    _cover(row)
    if row.step and row.step.code:
        row.inside = _in_loops(row.inside)
    elif row.step and row.step.tool and [inner.kind for inner in row.inside] == ["call"]:
        label = f"{row.step.id} = {row.inside[0].label}"
        return replace(row.inside[0], label=label, step=row.step, figure=row.figure, key=row.key, line=row.line)
    else:
        row.inside = _in_loops(row.inside, only="wait")
    return row


def _cover(row: Row) -> None:
    for inner in row.inside:
        row.start, row.end = min(row.start, inner.start), max(row.end, inner.end)
