"""A trace, arranged for reading: as a tree by depth, as the path taken, and as the plans with their fates."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from langgraph.graph import END, START

from wayline import nodes
from wayline.state import trace
from wayline.state.budget import Usage
from wayline.state.calls import BY_MIDDLEWARE
from wayline.state.plan import Plan, Step
from wayline.state.writes import Write
from wayline.view.diagram import Diagram, Edge, Shape, node_shape, of_plan, title
from wayline.view.flow import Flow
from wayline.view.listing import question_text
from wayline.view.progress import NOT_RUN, Progress, calls_in, dropped, is_same, step_marks


@dataclass(eq=False)
class Fold:
    """The whole run, or one step, agent or node inside it."""

    label: str
    items: list[trace.Record | Fold] = field(default_factory=list)
    step: Step | None = None
    status: str = "running"
    began: trace.StepStarted | None = None
    result: trace.StepResult | None = None
    is_node: bool = False
    """It holds the tool calls of one visit to a user's node."""

    @property
    def kind(self) -> str:
        return "step" if self.step else "node" if self.is_node else "agent"

    @property
    def name(self) -> str:
        """The label without the number that tells one call of an agent from the next."""
        return self.label.partition(" ")[0]

    @property
    def work(self) -> str:
        """What its step does, in a line."""
        if self.step and self.step.code:
            return f"code from line {self.step.line}"
        return str(self.step or "")

    def records(self) -> Iterator[trace.Record]:
        for item in self.items:
            yield from item.records() if isinstance(item, Fold) else [item]

    def usage(self) -> Usage:
        records = list(self.records())
        ended = (r for r in records if isinstance(r, trace.Observation) and r.status in ("done", "failed"))
        ran = sum(1 for call in ended if call.decision not in ("respond", BY_MIDDLEWARE))
        return sum((r.usage for r in records if isinstance(r, trace.ModelCall)), Usage(tool_calls=ran))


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
        self.root = _tree(self.records)
        own = [record for record in self.records if not record.path]
        self._visits = [record for record in own if isinstance(record, trace.Visit)]
        started = next((r for r in own if isinstance(r, trace.Started)), None)
        ended = next((r for r in own if isinstance(r, trace.Finished)), None)
        self.title, self.strategy = (started.task, started.strategy) if started else ("Workflow", "")
        self.answer = ended.answer if ended else ""
        self.usage: Usage = usage if isinstance(usage := result.get("usage"), Usage) else self.root.usage()
        # A workflow's state may have anything of its own under these keys, even a generator.
        lists = {key: value for key, value in result.items() if type(value) is list}
        self.ledger = [write for write in lists.get("ledger", ()) if isinstance(write, Write)]
        self.messages = lists.get("messages", [])
        asked = result.get("__interrupt__") or ()
        self.questions = [question_text(each["value"] if isinstance(each, Mapping) else each.value) for each in asked]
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

    def graph(self) -> Diagram:
        """Draw the whole graph with the run laid over it, and the rest faint. A trace of 0.1.0 has only the path."""
        if not (outline := next((visit.graph for visit in self._visits if visit.graph), None)):
            return self.path()
        ran, taken = Counter(visit.node for visit in self._visits), dict(self._edges_taken())
        has_ended = not self.unended and self.status != "running"
        shapes = {START: Shape("start", "end")}
        for name, (kind, note) in outline["nodes"].items():
            shape = shapes[name] = node_shape(name, kind) if not note else Shape(name, kind, note)
            shape.name, shape.status = f"node:{name}", self.unended.get(name, "done" if name in ran else NOT_RUN)
            shape.label = title(_with_count(shape.label, ran[name]), self.unended.get(name, ""))
        shapes[END] = Shape("end", "end", status="" if has_ended else NOT_RUN)
        left, entered = {start for start, _ in taken}, {end for _, end in taken}
        taken |= {(START, name): 1 for name in ran if name == self._visits[0].node or name not in entered}
        taken |= {(name, END): 1 for name in ran if has_ended and name not in left}
        declared = {(start, end) for start, end, *_ in outline["edges"]}
        edges = [
            Edge(shapes[a], shapes[b], _with_count(label, taken.get((a, b), 0)), style, is_faint=(a, b) not in taken)
            for a, b, label, style in outline["edges"]
            if {a, b} <= shapes.keys() and ((a, b) in taken or style != "stop")
        ]
        others = [(a, b) for a, b in taken if (a, b) not in declared and {a, b} <= shapes.keys() and b != END]
        return Diagram(list(shapes.values()), [*edges, *(Edge(shapes[a], shapes[b]) for a, b in others)])

    def path(self) -> Diagram:
        """Draw the nodes that ran and the edges that were taken, with how often."""
        agents = {record.path[0] for record in self.records if record.path}
        shapes, kinds, replan_edges = {}, self._kinds(), self._replan_edges() if self.strategy else set()
        for name, count in Counter(visit.node for visit in self._visits).items():
            if self.strategy:
                kind = getattr(getattr(nodes, name, None), "kind", kinds.get(name, "fixed"))
                shapes[name] = node_shape(name, kind, f" ×{count}")
            else:
                shapes[name] = Shape(f"{name} ×{count}", "agent" if name in agents else "fixed")
            shapes[name].name, shapes[name].status = f"node:{name}", self.unended.get(name, "")
        edges = []
        for (start, end), count in self._edges_taken().items():
            label = "replan" if (start, end) in replan_edges else ""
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

    def _kinds(self) -> dict[str, str]:
        """Return what each node was seen to call, which is all that a trace tells of a hook or a user's node."""
        kinds, name = {}, ""
        for record in self.records:
            if isinstance(record, trace.Visit) and not record.path:
                name = record.node
            elif isinstance(record, trace.ModelCall) and not record.path:
                kinds[name] = "model"
            elif isinstance(record, trace.Call):
                kinds.setdefault(name, "tools")
        return kinds

    def _replan_edges(self) -> set[tuple[str, str]]:
        """Return the edges out of the nodes that asked for a new plan. A user's nodes may stand before `plan`."""
        found: set[tuple[str, str]] = set()
        last, asker, edge, has_plan = "", "", None, False
        for record in (record for record in self.records if not record.path):
            if isinstance(record, trace.Routed) and record.to == "plan" and has_plan:
                asker = last
            elif isinstance(record, trace.Visit):
                edge, last = (last, record.node) if asker == last != "" else edge, record.node
                if last == "plan" and edge:
                    found.add(edge)
                if last in nodes.__all__:
                    asker, edge = last if last in ("review", "solve", "approve_plan") else "", None
                    has_plan = has_plan or last == "plan"
        return found

    def plans(self) -> Iterator[PlanView]:
        for path, versions in self._progress().items():
            for number, progress in enumerate(versions):
                heading = f"Plan {number + 1}" if len(versions) > 1 else "Plan"
                if path:
                    heading += f" of {' / '.join(path)}"
                yield _plan_view(heading, progress, versions[number - 1] if number and progress.reason else None)

    def last_program(self) -> Diagram | None:
        """Draw the run's own last plan, if that is a program."""
        versions = self._progress().get(())
        return Flow(versions[-1].plan, versions[-1]).diagram if versions and versions[-1].plan.program else None

    def _progress(self) -> dict[tuple[str, ...], list[Progress]]:
        """Return the plans that were made at each depth, in order."""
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
        return found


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
        # A program that has not begun, as while it waits for approval, would be faint all over.
        flow = Flow(plan, progress if progress.statuses else None, calls_in(old.plan) if old else None)
        return PlanView(heading, notes, flow.diagram, progress, flow.not_run)
    statuses = {step.id: progress.status(step.id) for step in plan.steps}
    marks = step_marks(old.plan, plan) if old and old.plan.steps else {}
    return PlanView(heading, notes, of_plan(plan, statuses, marks), progress)


def _tree(records: list[trace.Record]) -> Fold:
    root = Fold("run")
    folds: dict[tuple[str, ...], Fold] = {(): root}
    agents = {record.path for record in records if isinstance(record, trace.Started)}
    own_node: dict[tuple[str, ...], str | None] = {}
    """For each agent, the user's node that it is in."""

    def fold(path: tuple[str, ...], fresh: bool = False) -> Fold:
        if fresh or path not in folds:
            for below in [other for other in folds if other[: len(path)] == path] if path in folds else ():
                del folds[below]
            is_node = own_node.get(path[:-1]) == path[-1]
            folds[path] = Fold(path[-1], status="done", is_node=True) if is_node else Fold(path[-1])
            fold(path[:-1]).items.append(folds[path])
        return folds[path]

    for record in records:
        if isinstance(record, trace.Visit) and record.path in agents:
            name = record.node.partition(".")[0]
            own_node[record.path] = None if name in nodes.__all__ else name
            if own_node[record.path]:  # each visit has a fold of its own
                own = (*record.path, name)
                for earlier in [path for path in folds if path[: len(own)] == own]:
                    del folds[earlier]
        here = folds.get(record.path)
        again = isinstance(record, trace.Started) and bool(
            record.path and here and not here.step and here.status != "running"
        )
        here = fold(record.path, fresh=again)
        if isinstance(record, trace.StepStarted | trace.StepResult):
            status = getattr(record, "status", "running")
            inner = fold((*record.path, record.step.id), fresh=status in ("running", "skipped"))
            inner.step, inner.status = record.step, status
            inner.result = record if isinstance(record, trace.StepResult) else None
            inner.began = record if isinstance(record, trace.StepStarted) else inner.began
            continue
        here.items.append(record)
        if here.is_node and isinstance(record, trace.Observation) and record.status != "done":
            here.status = record.status
        if isinstance(record, trace.Finished) and not here.step:
            here.status = record.stop_reason
    return root


def _with_count(label: str, count: int) -> str:
    return f"{label} ×{count}".strip() if count > 1 else label
