"""Keep a write from happening twice by accident: after a setback, or while its first outcome is unknown."""

import time
from dataclasses import replace

from wayline.engine.calls.request import CallTool, ToolCall, announce
from wayline.engine.run.ledger import Line
from wayline.engine.run.scope import Scope
from wayline.state.calls import ToolResult
from wayline.state.values import as_text, call_text, clip, counted
from wayline.state.writes import Write

NOT_AGAIN = "It is not tried again, since that could do it twice."


async def hold_repeats(inner: CallTool, scope: Scope, call: ToolCall) -> ToolResult:
    if not call.may_write:
        return await inner(scope, call)
    scope.run.ledger.compare_by(call.name, call.tool.essence)
    if not call.tool.may_try_again and (line := scope.run.ledger.line(scope.key)):
        return _cut_short(scope, call, line.write)
    if refusal := _if_unknown(scope, call) or _if_done(scope, call):
        announce(scope, call)
        return refusal
    return await inner(scope, call)


def _cut_short(scope: Scope, call: ToolCall, began: Write) -> ToolResult:
    """This very call was under way when the run was killed or cancelled."""
    announce(scope, replace(call, args=began.args), began.at)
    problem = f"The run was cut short during this call, so it may have taken effect. {NOT_AGAIN}"
    write = replace(began, result=problem, seconds=time.time() - began.at)
    scope.run.ledger.put(scope.key, Line(write, has_ended=True))
    return ToolResult("failed", problem, write=write, decision=None if began.args == call.args else "edit")


def _if_unknown(scope: Scope, call: ToolCall) -> ToolResult | None:
    tries = [] if call.tool.may_try_again else scope.run.ledger.unsettled(call.name, call.args)
    if any(write.status == "unknown" for write in tries):
        return ToolResult("failed", f"This call was made before, and may have taken effect. {NOT_AGAIN}")
    edits = scope.run.ledger.edits_of(call.name, call.args) if call.asked is None else []
    for write in edits:  # not even an idempotency key makes it safe to try again with other arguments
        if write.status == "unknown" and not _ran_as(call, write):
            return ToolResult("failed", f"Not run. {_changed_to(write)}, which may have taken effect.")
    return None


def _if_done(scope: Scope, call: ToolCall) -> ToolResult | None:
    if call.again or not scope.run.writes_before:
        return None
    earlier = scope.run.ledger.done(call.name, call.args, scope.run.writes_before, or_edited=call.asked is None)
    if len(earlier) <= call.times_held:
        return None
    last = earlier[-1]
    result = clip(as_text(last.value), call.tool.policy.max_result) if last.has_value else last.write.result
    if not _ran_as(call, last.write):
        return ToolResult("held", f"Not run. {_changed_to(last.write)}, which was already made. It gave: {result}")
    return ToolResult(
        "held", f"Not run, since this very call was already made ({counted(len(earlier), 'time')}). It gave: {result}"
    )


def _ran_as(call: ToolCall, write: Write) -> bool:
    return call.tool.essence(write.args) == call.tool.essence(call.args)


def _changed_to(write: Write) -> str:
    return f"A person changed this call to {clip(call_text(write.tool, write.args), 1000)}"
