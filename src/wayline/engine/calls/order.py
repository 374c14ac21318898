"""Run the calls of one ReAct reply: reads and subagents side by side, and writes in the order given.

A model may count on an earlier write, as in "back up, then clear". So a write waits while one before it waits for a
person, and is skipped if one before it did not succeed. It still asks for its own approval at once.
"""

from collections import defaultdict
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from langgraph.errors import GraphInterrupt
from langgraph.types import Interrupt

from wayline.engine.calls.request import Blocker, CallTool, ToolCall, log_call
from wayline.engine.run.branches import Schedule, run_all
from wayline.engine.run.scope import Scope
from wayline.state.calls import ToolResult
from wayline.state.errors import Failure
from wayline.state.trace import CallStatus, Observation


class Skipped(RuntimeError):
    """The class of the failure of a write that was not run, since an earlier one of its reply did not succeed."""


async def run_in_order(
    calls: Sequence[ToolCall], limit: int, make: Callable[[ToolCall], Coroutine[Any, Any, Observation]]
) -> dict[str, Observation]:
    """Make each call when its turn comes, and return how they ended, by id. All their questions are raised together."""
    by_id, groups = {call.id: call for call in calls}, _groups_of_writes(calls)
    group_of = {id: number for number, group in enumerate(groups) for id in group}
    blockers: list[Blocker | None] = [None] * (len(groups) + 1)  # by group, what the groups before it have left
    schedule = Schedule(_needs(calls, groups))
    observations: dict[str, Observation] = {}
    questions: list[Interrupt] = []

    async def run(id: str) -> Blocker | None:
        call = replace(by_id[id], blocker=blockers[group_of[id]]) if id in group_of else by_id[id]
        try:
            observations[id] = await make(call)
        except GraphInterrupt as pause:
            questions.extend(pause.args[0])
            return _graver(call.blocker, Blocker("waits", call.name))
        return _blocker_after(call, observations[id])

    def ended(id: str, blocker: Blocker | None) -> None:
        if id in group_of:
            blockers[group_of[id] + 1] = _graver(blockers[group_of[id] + 1], blocker)
        schedule.succeed(id)

    await run_all(schedule, limit, run, ended)
    if questions:
        raise GraphInterrupt(questions)
    return observations


async def keep_order(inner: CallTool, scope: Scope, call: ToolCall) -> ToolResult:
    """Pause or skip a write because of an earlier one of its reply, as a link of the tool chain.

    After a rejection, a write that a person has approved still runs, since the two were put to them together.
    """
    blocker = call.blocker
    if blocker is None or scope.run.ledger.line(scope.key) or (blocker.kind == "rejected" and scope.has_asked):
        return await inner(scope, call)
    if blocker.kind == "waits":
        raise GraphInterrupt([])
    log_call(scope, call)
    problem = f"Not run, since an earlier call of {blocker.tool} did not succeed. If it is still wanted, call it again."
    status: CallStatus = "stopped" if blocker.is_budget else "failed"
    return ToolResult(status, problem, failure=Failure.of(Skipped, problem))


def was_skipped(ended: Observation) -> bool:
    return ended.failure is not None and ended.failure.is_a(Skipped)


def _groups_of_writes(calls: Sequence[ToolCall]) -> list[list[str]]:
    """Return the writes' ids in order, each in a group of its own, but for neighbours whose tools may overlap."""
    groups: list[list[str]] = []
    last_overlaps = False
    for call in calls:
        tool = call.tools.find(call.name)  # a misspelt name may have been meant for a write
        if tool and (tool.is_agent or not tool.may_write):
            continue
        overlaps = (_max_concurrency(call) or 1) > 1
        if not (overlaps and last_overlaps):
            groups.append([])
        groups[-1].append(call.id)
        last_overlaps = overlaps
    return groups


def _needs(calls: Sequence[ToolCall], groups: list[list[str]]) -> dict[str, list[str]]:
    """Return the calls that each call waits for: the group before its own, and one that makes room for its tool."""
    needs: dict[str, list[str]] = {call.id: [] for call in calls}
    for earlier, group in pairwise(groups):
        for id in group:
            needs[id] += earlier
    by_tool: dict[str, list[str]] = defaultdict(list)
    for call in calls:
        if room := _max_concurrency(call):
            same_tool = by_tool[call.resolved().name]
            if len(same_tool) >= room:
                needs[call.id].append(same_tool[-room])
            same_tool.append(call.id)
    return {id: list(dict.fromkeys(needed)) for id, needed in needs.items()}


def _max_concurrency(call: ToolCall) -> int | None:
    tool = call.tools.find(call.name)
    return tool.policy.max_concurrency if tool else None


def _blocker_after(call: ToolCall, ended: Observation) -> Blocker | None:
    """Return what stands in the way of later writes, once this one has ended. One that was made before is none."""
    was_made_before = ended.status == "held" and not (ended.failure and ended.failure.may_have_acted)
    if ended.status == "done" or was_made_before or was_skipped(ended):
        return call.blocker
    blocker = Blocker("rejected" if ended.status == "rejected" else "failed", ended.tool, ended.status == "stopped")
    return _graver(call.blocker, blocker)


def _graver(first: Blocker | None, second: Blocker | None) -> Blocker | None:
    """Return the blocker that lets less through, or else the first."""
    rank = ["rejected", "waits", "failed"]
    return max(filter(None, [first, second]), key=lambda blocker: rank.index(blocker.kind), default=None)
