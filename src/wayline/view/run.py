"""A trace, arranged for reading: as a tree by depth, as the path taken, and as the plans with their fates."""

from __future__ import annotations

import functools
import itertools
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from langgraph.graph import END, START

from wayline.engine.run.child import without_branch
from wayline.state import trace
from wayline.state.budget import Usage
from wayline.state.plan import Plan
from wayline.state.writes import Write
from wayline.view.diagram import NOT_RUN, Diagram, Edge, Shape, node_shape, of_plan, title
from wayline.view.flow import Flow
from wayline.view.progress import Progress, Sites, calls_in, dropped, is_same, step_marks
from wayline.view.rows import Placed, rows_of, usage_of
from wayline.view.waits import Pause, in_brief, soonest

PAUSED_IN = "__paused_in__"
"""The key, beside a result's `__interrupt__`, of each interrupt's node by its id."""
_MOST_QUESTIONS = 40
_OLD_OUTLINE: dict[str, Any] = {
    "nodes": dict.fromkeys(("think", "plan", "solve", "respond", "route", "shape", "judge", "reflect"), ("model", ""))
    | dict.fromkeys(("act", "execute"), ("tools", "")),
    "edges": [(name, "plan", "", "replan") for name in ("review", "solve", "approve_plan")],
}
"""What stands in for an agent's graph in a trace of 0.1.0, which has none."""


@dataclass
class PlanView:
    """One of a run's plans, with its fate."""

    heading: str
    notes: list[str]
    """Why and how it differs from the one before."""
    diagram: Diagram
    progress: Progress
    not_run: set[int] = field(default_factory=set)
    """The lines of a program that the run never came to."""


class RunView:
    """A run's result and trace, arranged to be drawn."""

    def __init__(self, result: Mapping[str, Any], running: bool = False) -> None:
        self.records: list[trace.Record] = list(result["trace"])
        own = [record for record in self.records if not record.path]
        self._visits = [record for record in own if isinstance(record, trace.Visit)]
        self._outline = next((visit.graph for visit in self._visits if visit.graph), {})
        started = next((r for r in own if isinstance(r, trace.Started)), None)
        ended = next((r for r in own if isinstance(r, trace.Finished)), None)
        self.title, self.strategy = (started.task, started.strategy) if started else ("Workflow", "")
        self.is_agent = self.strategy not in ("", "team")
        self.answer = ended.answer if ended else ""
        # A workflow's state may have anything of its own under these keys, even a generator.
        lists = {key: value for key, value in result.items() if type(value) is list}
        self.ledger = [write for write in lists.get("ledger", ()) if isinstance(write, Write)]
        self.messages = lists.get("messages", [])
        pauses, nodes = map(Pause.of, result.get("__interrupt__") or ()), result.get(PAUSED_IN, {})
        self._pauses = [replace(each, node=nodes.get(each.id, "")) for each in pauses]
        self.questions = _texts(self._pauses)
        error, next_nodes = result.get("__error__") or {}, result.get("__next__") or ()
        self.status: str = "unfinished" if started or next_nodes else "done"
        self.detail = ""
        if running:
            self.status = "running"
        elif error:
            self.status, self.detail = "failed", error["message"]
        elif self.questions:
            self.status = "paused"
        elif ended:
            self.status, self.detail = ended.stop_reason, "" if ended.stop_reason == "done" else ended.stop_detail
        self.unended = dict.fromkeys(next_nodes, "unfinished" if error.get("node") else self.status)
        """The status of each node that has begun and not returned."""
        if error.get("node"):
            self.unended[error["node"]] = "failed"
        waits = [each for each in self._pauses if each.wait and self.status == "paused"]
        self._waits = [self._placed(each) for each in soonest(waits)]
        self.rows = rows_of(self.records, self.status, self._waits)
        self.usage: Usage = usage if isinstance(usage := result.get("usage"), Usage) else usage_of(self.rows)
        latest = {row.label: row for row in self.rows if row.kind == "node"}
        for name in self.unended.keys() & latest.keys():
            asked = _texts([each for each in self._pauses if each.node in ("", name)])
            why = {"paused": {"Waits for": "\n\n".join(asked)} if asked else {}, "failed": {"Error": self.detail}}
            latest[name].status = self.unended[name]
            latest[name].sections = why.get(self.unended[name], {}) | latest[name].sections

    def _placed(self, wait: Pause) -> Placed:
        """Find the program that a wait is in, and note the wait there.

        An interrupt has a line and no path. If several programs could have made the wait, it stays with its node.
        """
        found = [
            (path, progress)
            for path, (progress, sites) in self._unfinished.items()
            if self.is_agent or not wait.node or (path and without_branch(path[0]) == wait.node)
            if any(sites.may_make(site, wait) for site in sites.on_line.get(wait.line or 0, ()))
        ]
        if len(found) != 1 or wait.line is None:
            return Placed(wait)
        path, progress = found[0]
        progress.pending.setdefault(wait.line, []).append(wait)
        # A step has no record until one of its calls ends. With no record of any step, it is not known which one waits.
        step = next((each for each in progress.plan.steps if each.code and progress.status(each.id) != "done"), None)
        if step is None or not progress.statuses:
            return Placed(wait, path)
        progress.statuses.setdefault(step.id, "running")
        return Placed(wait, path, step)

    @functools.cached_property
    def _unfinished(self) -> dict[tuple[str, ...], tuple[Progress, Sites]]:
        """The latest program at each path whose task has not ended."""
        last = {each.path: each.kind for each in self.records if isinstance(each, trace.Planned | trace.Finished)}
        latest = {path: versions[-1] for path, versions in self._progress.items() if last[path] == "plan"}
        return {path: (each, Sites(each.plan, each.tools)) for path, each in latest.items() if each.plan.program}

    def _note_waits(self, name: str, shape: Shape) -> None:
        """Have a node's shape say what the node waits for, in place of an agent's model and tools."""
        if waits := [each.wait for each in self._waits if each.wait.node == name]:
            shape.note = title("" if shape.kind == "agent" else shape.note, in_brief(waits))

    def graph(self) -> Diagram:
        """Draw the whole graph with the run laid over it, and the rest faint. A trace of 0.1.0 has only the path."""
        if not self._outline:
            return self.path()
        ran, taken = Counter(visit.node for visit in self._visits), dict(self._edges_taken())
        has_ended = not self.unended and self.status != "running"
        shapes = {START: Shape("start", "end")}
        for name, (kind, note) in self._outline["nodes"].items():
            shape = shapes[name] = node_shape(name, kind) if not note else Shape(name, kind, note)
            shape.name, shape.status = f"node:{name}", self.unended.get(name, "done" if name in ran else NOT_RUN)
            shape.label = title(_with_count(shape.label, ran[name]), self.unended.get(name, ""))
            self._note_waits(name, shape)
        shapes[END] = Shape("end", "end", status="" if has_ended else NOT_RUN)
        left, entered = {start for start, _ in taken}, {end for _, end in taken}
        taken |= {(START, name): 1 for name in ran if name == self._visits[0].node or name not in entered}
        taken |= {(name, END): 1 for name in ran if has_ended and name not in left}
        declared = {(start, end) for start, end, *_ in self._outline["edges"]}
        edges = [
            Edge(shapes[a], shapes[b], _with_count(label, taken.get((a, b), 0)), style, is_faint=(a, b) not in taken)
            for a, b, label, style in self._outline["edges"]
            if {a, b} <= shapes.keys() and ((a, b) in taken or style != "stop")
        ]
        others = [(a, b) for a, b in taken if (a, b) not in declared and {a, b} <= shapes.keys() and b != END]
        return Diagram(list(shapes.values()), [*edges, *(Edge(shapes[a], shapes[b]) for a, b in others)])

    def path(self) -> Diagram:
        """Draw the nodes that ran and the edges that were taken, with how often."""
        outline = self._outline or (_OLD_OUTLINE if self.strategy else {"nodes": {}, "edges": []})
        agents, shapes = {without_branch(record.path[0]) for record in self.records if record.path}, {}
        for name, count in Counter(visit.node for visit in self._visits).items():
            kind, _ = outline["nodes"].get(name, ("agent" if name in agents else "fixed", ""))
            shape = node_shape(name, kind, f" ×{count}") if self.strategy else Shape(f"{name} ×{count}", kind)
            shapes[name] = replace(shape, name=f"node:{name}", status=self.unended.get(name, ""))
            self._note_waits(name, shapes[name])
        replans = {(start, end) for start, end, _, style in outline["edges"] if style == "replan"}
        edges = []
        for (start, end), count in self._edges_taken().items():
            label = "replan" if (start, end) in replans else ""
            edges.append(Edge(shapes[start], shapes[end], _with_count(label, count), label or "plain"))
        return Diagram(list(shapes.values()) or [Shape("nothing has run", "end")], edges, sideways=len(shapes) <= 7)

    def _edges_taken(self) -> Counter[tuple[str, str]]:
        taken: Counter[tuple[str, str]] = Counter()
        last, earlier = set[str](), set[str]()
        for _, group in itertools.groupby(self._visits, key=lambda visit: visit.superstep):
            wave = list(group)
            for visit in wave:
                sources = (last & set(visit.follows) or last) | earlier & set(visit.joins)
                taken.update((source, visit.node) for source in sorted(sources))
            last = {visit.node for visit in wave}
            earlier |= last
        return taken

    def plans(self) -> Iterator[PlanView]:
        for path, versions in self._progress.items():
            for number, progress in enumerate(versions):
                heading = f"Plan {number + 1}" if len(versions) > 1 else "Plan"
                if path:
                    heading += f" of {' / '.join(path)}"
                yield _plan_view(heading, progress, versions[number - 1] if number and progress.reason else None)

    def last_program(self) -> Diagram | None:
        """Draw the run's own last plan, if that is a program."""
        versions = self._progress.get(())
        return Flow(versions[-1].plan, versions[-1]).diagram if versions and versions[-1].plan.program else None

    @functools.cached_property
    def _progress(self) -> dict[tuple[str, ...], list[Progress]]:
        """The plans that were made at each depth, in order."""
        found: dict[tuple[str, ...], list[Progress]] = {}
        for record in self.records:
            if isinstance(record, trace.Planned):
                before = found.setdefault(record.path, [])
                done = _still_done(before[-1], record.plan) if before and record.reason else {}
                before.append(Progress(record.plan, record.reason, done))
            elif isinstance(record, trace.StepStarted | trace.StepResult) and record.path in found:
                found[record.path][-1].add_step(record)
            elif isinstance(record, trace.Call | trace.Observation) and record.path and record.path[:-1] in found:
                found[record.path[:-1]][-1].add_call(record)
            elif isinstance(record, trace.Waited) and record.line and record.path[:-1] in found:
                found[record.path[:-1]][-1].waits.setdefault(record.line, []).append(record)
            elif isinstance(record, trace.Finished) and record.path in found:
                found[record.path][-1].tools.update(record.tools)
        approving = {each.value.get("name") for each in self._pauses if each.is_approval}
        for versions in found.values():
            tools = set().union(*(each.tools for each in versions), filter(None, approving))
            for each in versions:
                each.tools = tools
        return found


def _texts(pauses: list[Pause]) -> list[str]:
    """Say what each pause waits for, those that need a person first."""
    texts = [each.text() for each in sorted(soonest(pauses), key=lambda each: not each.needs_person)]
    rest = len(texts) - _MOST_QUESTIONS
    return [*texts[:_MOST_QUESTIONS], f"… and {rest:,} more."] if rest > 0 else texts


def _still_done(old: Progress, new: Plan) -> dict[str, str]:
    """Return the done steps that a new plan takes over. A program numbers its steps afresh, so an id is not enough."""
    done = {step.id: step for step in old.plan.steps if old.status(step.id) == "done"}
    ids_hold = old.plan.program is None and new.program is None
    return {
        step.id: "done"
        for step in new.steps
        if step.id in done and (ids_hold or (step.tool and is_same(step, done[step.id])))
    }


def _plan_view(heading: str, progress: Progress, old: Progress | None) -> PlanView:
    plan = progress.plan
    notes = [progress.reason] if progress.reason else []
    if old:
        notes += dropped(old, plan)
    if plan.program is not None:
        flow = Flow(plan, progress, calls_in(old.plan) if old else None)
        return PlanView(heading, notes, flow.diagram, progress, flow.not_run)
    statuses = {step.id: progress.status(step.id) for step in plan.steps}
    marks = step_marks(old.plan, plan) if old and old.plan.steps else {}
    return PlanView(heading, notes, of_plan(plan, statuses, marks), progress)


def _with_count(label: str, count: int) -> str:
    return f"{label} ×{count}".strip() if count > 1 else label
