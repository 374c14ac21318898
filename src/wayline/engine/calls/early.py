"""Take the result of a read that began while its plan was being written, or else start the call now."""

from dataclasses import replace

from wayline.engine.calls.request import CallTool, ToolCall, announce
from wayline.engine.calls.shortening import is_shortened
from wayline.engine.run.meter import TOOL_CALL
from wayline.engine.run.scope import Scope
from wayline.engine.run.sync_async import join
from wayline.state.calls import ToolResult


async def take_early_result(inner: CallTool, scope: Scope, call: ToolCall) -> ToolResult:
    early = scope.run.early.pop(scope.run.place, None)
    if early is None or (early.tool, early.args) != (call.name, call.args):
        announce(scope, call)
        return await inner(scope, call)
    announce(scope, call, early.began)
    if early.job is None:  # this process has not counted it
        scope.run.meter.add(TOOL_CALL)
    elif early.result is None:
        await join(early.job)
    if early.result is None or (call.is_for_code and is_shortened(early.result.value)):
        return await inner(scope, call)
    for record in early.records:
        scope.log(record)
    return replace(early.result, usage=TOOL_CALL, ended=early.ended)
