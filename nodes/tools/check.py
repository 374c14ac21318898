"""Let through only a call of a real tool, with arguments that it takes."""

from dataclasses import replace

from wayline.nodes.runtime.scope import Scope
from wayline.nodes.tools.request import CallTool, ToolCall, announce
from wayline.state.calls import ToolResult


async def check(inner: CallTool, scope: Scope, call: ToolCall) -> ToolResult:
    if tool := call.tools.find(call.name):
        call = replace(call, name=tool.name, args=tool.bind(call.args))
    if problem := tool.problems(call.args) if tool else call.tools.unknown(call.name):
        announce(scope, call)
        return ToolResult("invalid", problem)
    return await inner(scope, call)
