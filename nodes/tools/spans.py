"""An `execute_tool` span for each call that runs."""

from wayline.nodes.runtime import telemetry
from wayline.nodes.runtime.scope import Scope
from wayline.nodes.tools.request import CallTool, ToolCall
from wayline.state.calls import ToolResult


async def in_span(inner: CallTool, scope: Scope, call: ToolCall) -> ToolResult:
    if (parent := scope.run.span) is None:
        return await inner(scope, call)
    has_content = telemetry.wants_content()
    about = {
        "gen_ai.tool.name": call.name,
        "gen_ai.tool.call.id": call.id,
        "gen_ai.tool.type": "function",
        "gen_ai.tool.call.arguments": telemetry.as_content(call.args) if has_content else None,
    }
    with telemetry.current(telemetry.start("execute_tool", call.name, about, parent)) as span:
        result = await inner(scope.but(span=span), call)
        if result.status != "done":
            telemetry.fail(span, type(result.error).__name__ if result.error else result.status)
        elif has_content:
            span.set_attribute("gen_ai.tool.call.result", telemetry.as_content(result.value))
        return result
