"""How far a run got with one plan: its steps' statuses and, for a program, what happened on each line."""

from collections import Counter
from dataclasses import dataclass, field

from wayline.state import trace
from wayline.state.plan import Plan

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
    setbacks: dict[tuple[int, str], Counter[str]] = field(default_factory=dict)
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
            self.setbacks.setdefault((line, record.tool), Counter())[record.status] += 1

    def status(self, id: str) -> str:
        return self.statuses.get(id, "not run")

    def calls_on(self, line: int) -> int:
        """Calls of tools, `llm` and `react`."""
        return self.counts[str(line)] or sum(count for (at, _), count in self.calls.items() if at == line)
