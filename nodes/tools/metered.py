"""Count a call against the budget, once, however often it is tried."""

from dataclasses import replace

from wayline.nodes.runtime.meter import TOOL_CALL, OutOfBudget
from wayline.nodes.runtime.scope import Scope
from wayline.nodes.tools.request import CallTool, ToolCall
from wayline.state.calls import ToolResult


async def metered(inner: CallTool, scope: Scope, call: ToolCall) -> ToolResult:
    scope.run.raise_if_abandoned()
    try:
        scope.run.meter.take_tool_call()
    except OutOfBudget as error:
        return ToolResult("stopped", str(error))
    return replace(await inner(scope, call), usage=TOOL_CALL)
