"""How a step ended."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from wayline.state.schema import AgentResult
from wayline.state.trace import CodeRun, Observation, StepStatus


@dataclass(frozen=True)
class Outcome:
    status: StepStatus
    value: Any
    calls: list[tuple[str, dict[str, Any]]] = field(default_factory=list)
    """What really ran, if that is not what the step says."""
    code: CodeRun | None = None

    @classmethod
    def of_call(cls, call: Observation, *, is_changed: bool = False) -> Outcome:
        calls = [(call.tool, call.args)] if is_changed or call.decision == "edit" else []
        return cls("failed" if call.status == "invalid" else call.status, call.value, calls)

    @classmethod
    def of_agent(cls, result: AgentResult) -> Outcome:
        if result["stop_reason"] == "done":
            return cls("done", result["answer"])
        return cls("stopped" if result["stop_reason"] == "budget" else "failed", result["stop_detail"])
