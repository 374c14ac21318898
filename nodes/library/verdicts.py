"""What a run's trace says of its first plan."""

import itertools

from wayline.nodes.planning.past import plans_in
from wayline.state.schema import AgentState
from wayline.state.trace import Judged, Observation, StepResult, StopReason
from wayline.state.values import as_text

Path = tuple[str, ...]


def is_worth_learning(state: AgentState, path: Path) -> bool:
    """One plan did it all, with nothing put right by anyone, and from nothing but the task's own text.

    A program that follows a conversation, a system message or an image may hold values from those.
    """
    progress, plans = state["progress"], plans_in(state, path)
    stands_alone = progress.first_message == 0 and isinstance(state["messages"][0].content, str)
    went_straight = len(plans) == 1 and not plans[0].reason and progress.attempt == 1 and not progress.replans
    calls = [record for record in state["trace"] if isinstance(record, Observation)]
    return (
        stands_alone
        and went_straight
        and not progress.turns
        and all(call.status == "done" and call.decision in (None, "approve") for call in calls)
        and not any(result.calls for result in state.get("results", {}).values())
    )


def failure_of(state: AgentState, path: Path, reason: StopReason, detail: str) -> str:
    """How the first plan failed, if it did. A person's no, a spent budget or its own `replan()` is no failure."""
    first, *later = plans_in(state, path)
    own = [record for record in state["trace"] if record.path == path]
    after = itertools.dropwhile(lambda record: record is not first, own)
    during = list(itertools.takewhile(lambda record: not later or record is not later[0], after))
    steps = [record for record in during if isinstance(record, StepResult)]
    if failed := [step for step in steps if step.status == "failed"]:
        return as_text(failed[0].value)
    if not steps or any(step.status in ("rejected", "stopped") or (step.code and step.code.replan) for step in steps):
        return ""
    if verdicts := [record for record in during if isinstance(record, Judged) and record.passed is False]:
        return f"The judge did not pass its answer. {verdicts[0].feedback}".strip()
    if later:
        return later[0].reason
    return detail if reason == "failed" else ""
