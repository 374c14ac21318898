"""Turn a tool's exception or timeout into a result, after trying again if its policy allows that."""

from dataclasses import replace

from langgraph.errors import GraphBubbleUp

from wayline.engine.calls.request import CallTool, ToolCall
from wayline.engine.run.meter import OutOfBudget
from wayline.engine.run.scope import Scope
from wayline.engine.run.sync_async import TimeUp, sleep
from wayline.engine.run.withheld import error_message
from wayline.state.calls import ToolResult
from wayline.state.errors import Failure, ProviderError
from wayline.state.trace import Repair
from wayline.state.values import clip

_LOST_REPLY = ("Timeout", "ConnectionReset", "ConnectionAborted", "ReadError", "RemoteProtocol", "ServerDisconnected")
"""Parts of the names of errors that clients raise when a request may have arrived and its reply has not."""


async def retry(inner: CallTool, scope: Scope, call: ToolCall) -> ToolResult:
    """Make a tool's exception or timeout a result with a `Failure`, after any further tries that its policy allows."""
    if call.tool.is_agent:  # its own calls have their policies, and its errors are not a tool's
        return await inner(scope, call)
    policy, may_have_acted = call.tool.policy, False
    waits = [policy.backoff * 2**n for n in range(policy.retries)] if policy.safe_to_repeat else []
    while True:
        try:
            result = await inner(scope, call)
            return replace(result, failure=replace(result.why(), may_have_acted=True)) if may_have_acted else result
        except (GraphBubbleUp, ProviderError):
            raise
        except TimeUp:
            may_have_acted = True
            limit = "the time budget" if policy.timeout is None else f"{policy.timeout:g} seconds"
            problem = message = f"{call.name} gave no result within {limit}. It may still take effect."
            raised: BaseException = TimeoutError(problem)
        except (Exception, SystemExit) as error:
            raised, message = error, await error_message(scope.run, error, policy.max_result)
            problem = f"{type(error).__name__}: {message}"
            if _lost_its_reply(error) and call.may_write:
                may_have_acted, problem = True, f"{problem} (It may still take effect.)"
        try:
            scope.run.meter.check_time(waits[0] if waits else 0.01)
        except OutOfBudget as error:
            return ToolResult("stopped", str(error), failure=Failure.of(OutOfBudget, str(error), may_have_acted))
        if not waits:
            failure = Failure.of(type(raised), message, may_have_acted)
            return ToolResult("failed", problem, failure=failure, error=raised)
        scope.log(Repair(text=f"Trying {call.name} again in {waits[0]:g} s, after: {clip(problem, 200)}"))
        await sleep(waits.pop(0))
        scope.run.stop.check()


def _lost_its_reply(error: BaseException) -> bool:
    return any(part in kind.__name__ for kind in type(error).__mro__ for part in _LOST_REPLY)
