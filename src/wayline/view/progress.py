"""How far a run got with one plan, and how that plan differs from the one before it."""

import ast
from collections import Counter
from dataclasses import dataclass, field

from wayline.engine.plans.replanning import work_of
from wayline.state import trace
from wayline.state.plan import Plan, Step
from wayline.view.sites import Sites

NOT_RUN = "not run"
ENDED_BADLY = ("failed", "rejected", "stopped", "held")


@dataclass
class Progress:
    plan: Plan
    reason: str = ""
    statuses: dict[str, str] = field(default_factory=dict)
    code: dict[str, trace.CodeRun] = field(default_factory=dict)
    """What each code step left behind, once it has ended."""
    calls: Counter[tuple[int, str]] = field(default_factory=Counter)
    """The calls that code steps made, by line and tool. Unlike `counts`, they are known while a step runs."""
    failures: dict[tuple[int, str], Counter[str]] = field(default_factory=dict)
    """The statuses of those that did not succeed."""
    counts: Counter[str] = field(default_factory=Counter)
    """The counts of all code steps together, since a helper may be defined in one and called in another."""
    stopped_at: dict[int, str] = field(default_factory=dict)
    """For a line at which a step ended badly, the step's status."""
    _lines: dict[tuple[tuple[str, ...], str], int] = field(default_factory=dict)

    def add_step(self, record: trace.StepStarted | trace.StepResult) -> None:
        id = record.step.id
        self.statuses[id] = record.status if isinstance(record, trace.StepResult) else "running"
        if not isinstance(record, trace.StepResult):
            return
        if record.code and id not in self.code:
            self.code[id] = record.code
            self.counts.update(record.code.counts)
        line = record.code.error_line if record.code else record.step.line if record.step.tool else None
        if line and record.status in ENDED_BADLY:
            self.stopped_at[line] = record.status

    def add_call(self, record: trace.Call | trace.Observation) -> None:
        key = record.path, record.id
        if isinstance(record, trace.Call):
            if record.line and key not in self._lines:
                self._lines[key] = record.line
                self.calls[record.line, record.tool] += 1
        elif record.status != "done" and (line := self._lines.get(key)):
            self.failures.setdefault((line, record.tool), Counter())[record.status] += 1

    def status(self, id: str) -> str:
        return self.statuses.get(id, NOT_RUN)

    def calls_on(self, line: int) -> int:
        """Count a line's calls of tools, `llm` and `react`."""
        return self.counts[str(line)] or sum(count for (at, _), count in self.calls.items() if at == line)


def is_same(one: Step, other: Step) -> bool:
    return work_of(one) == work_of(other)


def step_marks(old: Plan, new: Plan) -> dict[str, str]:
    return {step.id: "kept" if any(is_same(step, other) for other in old.steps) else "new" for step in new.steps}


def calls_in(plan: Plan) -> set[str]:
    """Return each call as Python, written the same way whatever its spacing and quotes."""
    if plan.program is not None:
        return {ast.unparse(site.node) for site in Sites(plan).all}
    return {
        f"{s.tool}({', '.join(f'{name}={value!r}' for name, value in s.args.items())})" for s in plan.steps if s.tool
    }


def dropped(old: Progress, new: Plan) -> list[str]:
    """List what the old plan had and the new one lacks. A program goes on from the last, so calls that ran are kept."""
    if old.plan.program is None:
        return [f"Dropped {s.id} = {s}" for s in old.plan.steps if not any(is_same(s, other) for other in new.steps)]
    kept = calls_in(new)
    done = {step.line for step in old.plan.steps if step.tool and old.status(step.id) == "done"}
    return [
        f"Dropped line {site.line}: {text}"
        for site in sorted(Sites(old.plan).all, key=lambda site: site.line)
        if (text := ast.unparse(site.node)) not in kept
        and (site.line in old.stopped_at or not (site.line in done or old.calls_on(site.line)))
    ]
