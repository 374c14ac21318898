"""In a run that a person starts again from one call: that call gets their arguments, and earlier ones their results."""

from dataclasses import replace
from typing import Any

from wayline.engine.calls.request import CallTool, ToolCall, announce
from wayline.engine.run.scope import Scope
from wayline.state.calls import ToolResult
from wayline.state.trace import Repair
from wayline.state.values import digest

RERUN = "rerun"
"""The journal's entry: the `task` that it holds for, the `kept` observations, and the `edits`, both by `call_key`."""


def call_key(path: tuple[str, ...], id: str, tool: str) -> str:
    return digest(path, id, tool)


async def as_chosen(inner: CallTool, scope: Scope, call: ToolCall) -> ToolResult:
    rerun: dict[str, Any] = scope.run.journal.entries[RERUN]["value"]
    tool = call.tools.find(call.name)
    if tool is None or not scope.key.startswith(rerun["task"]):
        return await inner(scope, call)
    key = call_key(scope.run.path, call.id, tool.name)
    if (earlier := rerun["kept"].get(key)) and (earlier.decision or earlier.args == tool.bind(call.args)):
        scope.log(Repair(text=f"Kept the earlier result of {tool.name}, and did not run it again."))
        announce(scope, replace(call, name=tool.name, args=earlier.args))
        decision = None if earlier.decision == "approve" else earlier.decision
        return ToolResult(earlier.status, earlier.value, earlier.artifact, decision=decision)
    if key not in rerun["edits"]:
        return await inner(scope, call)
    result = await inner(scope, replace(call, args=tool.bind(call.args)).edited(rerun["edits"][key]))
    return replace(result, decision="edit") if result.decision in (None, "approve") else result
