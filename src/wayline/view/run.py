"""A trace, arranged for reading: as a tree by depth, as the path taken, and as the plans with their fates."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from wayline import nodes
from wayline.nodes.planning.checks import same_work
from wayline.state import trace
from wayline.state.budget import Usage
from wayline.state.plan import Step
from wayline.view.diagram import Diagram, Edge, Shape, of_plan


@dataclass(eq=False)
class Fold:
    """The whole run, or one step or agent inside it."""

    label: str
    items: list[trace.Record | Fold] = field(default_factory=list)
    step: Step | None = None
    status: str = "running"
    result: trace.StepResult | None = None

    def records(self) -> Iterator[trace.Record]:
        for item in self.items:
            yield from item.records() if isinstance(item, Fold) else [item]

    def usage(self) -> Usage:
        records = list(self.records())
        ran = sum(
            1
            for r in records
            if isinstance(r, trace.Observation) and r.status in ("done", "failed") and (r.decision != "respond")
        )
        return sum((r.usage for r in records if isinstance(r, trace.ModelCall)), Usage(tool_calls=ran))


class RunView:
    """A run's result and trace, arranged to be drawn."""

    def __init__(self, result: Mapping[str, Any], running: bool = False) -> None:
        self.records: list[trace.Record] = list(result["trace"])
        self.root = _tree(self.records)
        own = [record for record in self.records if not record.path]
        started = next((r for r in own if isinstance(r, trace.Started)), None)
        ended = next((r for r in own if isinstance(r, trace.Finished)), None)
        self.title, self.strategy = (started.task, started.strategy) if started else ("Workflow", "")
        self.answer = ended.answer if ended else ""
        self.usage: Usage = result.get("usage") or self.root.usage()
        self.waiting = [getattr(question, "value", question) for question in result.get("__interrupt__", ())]
        unended = "running" if running else "paused" if self.waiting else "unfinished" if started else "done"
        self.status: str = ended.stop_reason if ended else unended
        self.detail = ended.stop_detail if ended and ended.stop_reason != "done" else ""

    def path(self) -> Diagram:
        """The nodes that ran and the edges that were taken, with how often."""
        visits = [r for r in self.records if isinstance(r, trace.Visit) and not r.path]
        agents = {record.path[0] for record in self.records if record.path}
        shapes = {}
        for name, count in Counter(visit.node for visit in visits).items():
            in_workflow = "agent" if name in agents else "fixed"
            kind = getattr(getattr(nodes, name, None), "kind", "fixed") if self.strategy else in_workflow
            shapes[name] = Shape(f"{name} ×{count}", kind)
        waves = [list(wave) for _, wave in itertools.groupby(visits, key=lambda visit: visit.superstep)]
        taken: Counter[tuple[str, str]] = Counter()
        for number, wave in enumerate(waves[1:], 1):
            last, earlier = (
                {v.node for w in some for v in w}
                for some in (waves[number - 1 : number], waves[:number] if wave[0].joins else ())
            )
            for visit in wave:
                sources = (last & set(visit.follows) or last) | earlier & set(visit.joins)
                taken.update((source, visit.node) for source in sorted(sources))
        edges = []
        for (start, end), count in taken.items():
            replans = bool(self.strategy) and end == "plan" and start in ("review", "solve", "approve_plan")
            words = ["replan"] if replans else []
            if count > 1:
                words.append(f"×{count}")
            edges.append(Edge(shapes[start], shapes[end], " ".join(words), "replan" if replans else "plain"))
        return Diagram(list(shapes.values()) or [Shape("nothing has run", "end")], edges, sideways=len(shapes) <= 7)

    def plans(self) -> Iterator[tuple[str, list[str], Diagram]]:
        """Each plan: its heading, why and how it differs from the one before, and its steps with their status."""
        versions: dict[tuple[str, ...], list[tuple[trace.Planned, dict[str, str]]]] = {}
        for record in self.records:
            if isinstance(record, trace.Planned):
                before = versions.setdefault(record.path, [])
                earlier = before[-1][1] if before and not _is_first(record) else {}
                before.append((record, {id: status for id, status in earlier.items() if status == "done"}))
            elif isinstance(record, trace.StepStarted | trace.StepResult) and record.path in versions:
                versions[record.path][-1][1][record.step.id] = getattr(record, "status", "running")
        for path, plans in versions.items():
            for number, (planned, statuses) in enumerate(plans):
                heading = f"Plan {number + 1}" if len(plans) > 1 else "Plan"
                if path:
                    heading += f" of {' / '.join(path)}"
                old = plans[number - 1][0].plan.steps if number and not _is_first(planned) else []
                marks = {
                    s.id: "kept" if any(same_work(s, o) for o in old) else "new" for s in planned.plan.steps if old
                }
                dropped = [f"Dropped {o.id} = {o}" for o in old if not any(same_work(o, s) for s in planned.plan.steps)]
                statuses = {step.id: statuses.get(step.id, "not run") for step in planned.plan.steps}
                notes = [planned.reason, *dropped] if planned.reason else dropped
                yield heading, notes, of_plan(planned.plan, statuses, marks)


def _is_first(planned: trace.Planned) -> bool:
    return not planned.reason


def _tree(records: list[trace.Record]) -> Fold:
    root = Fold("run")
    folds: dict[tuple[str, ...], Fold] = {(): root}

    def fold(path: tuple[str, ...], fresh: bool = False) -> Fold:
        if fresh or path not in folds:
            for below in [other for other in folds if other[: len(path)] == path] if path in folds else ():
                del folds[below]
            folds[path] = Fold(path[-1])
            fold(path[:-1]).items.append(folds[path])
        return folds[path]

    for record in records:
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
            continue
        here.items.append(record)
        if isinstance(record, trace.Finished) and not here.step:
            here.status = record.stop_reason
    return root
