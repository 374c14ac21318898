"""Turn a tool's exception or timeout into a result, after trying again if its policy allows that."""

from langgraph.errors import GraphBubbleUp

from wayline.nodes.runtime.effects import TimeUp, sleep
from wayline.nodes.runtime.scope import Scope
from wayline.nodes.tools.request import CallTool, ToolCall
from wayline.state.calls import ToolResult
from wayline.state.errors import ProviderError
from wayline.state.trace import Repair
from wayline.state.values import clip


async def retry(inner: CallTool, scope: Scope, call: ToolCall) -> ToolResult:
    if call.tool.is_agent:  # its own calls have their policies, and its errors are not a tool's
        return await inner(scope, call)
    policy, meter = call.tool.policy, scope.run.meter
    waits = [policy.backoff * 2**n for n in range(policy.retries)] if policy.safe_to_repeat else []
    while True:
        try:
            return await inner(scope, call)
        except (GraphBubbleUp, ProviderError):
            raise
        except TimeUp:
            meter.check_time(0.01)
            problem = f"{call.name} gave no result within {policy.timeout:g} seconds. It may still take effect."
        except (Exception, SystemExit) as error:
            problem = clip(f"{type(error).__name__}: {error}", policy.max_result)
        if not waits:
            return ToolResult("failed", problem)
        wait = waits.pop(0)
        meter.check_time(wait)
        scope.log(Repair(text=f"Trying {call.name} again in {wait:g} s, after: {clip(problem, 200)}"))
        await sleep(wait)
        scope.run.raise_if_abandoned()
