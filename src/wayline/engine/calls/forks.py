"""What the repeat decision needs to know in a fork: the calls that it keeps or edits, and the writes that must ask."""

from dataclasses import replace
from typing import Any

from wayline.engine.calls.request import CallTool, ToolCall
from wayline.engine.run.entries import Forked, Restarted
from wayline.engine.run.scope import Scope
from wayline.state.calls import ToolResult
from wayline.state.values import digest


async def edit_for_fork(inner: CallTool, scope: Scope, call: ToolCall) -> ToolResult:
    """Give a call the person's arguments, if this is a fork that they started from that call."""
    call = call.resolved()
    fork = _fork_around(scope)
    if (args := fork.edits.get(call_key(scope.run.path, call.id, call.name)) if fork else None) is None:
        return await inner(scope, call)
    result = await inner(scope, call.edited(args))
    return replace(result, decision="edit") if result.decision in (None, "approve") else result


def call_key(path: tuple[str, ...], id: str, tool: str) -> str:
    """Return the name by which a fork knows a call of the run that it was started from."""
    return digest(path, id, tool)


def kept_by_fork(scope: Scope, call: ToolCall) -> tuple[ToolResult, dict[str, Any]] | None:
    """Return the result and the arguments of a call that came before the record that this fork started from."""
    fork, identity = _fork_around(scope), call.tool.identity
    earlier = fork.kept.get(call_key(scope.run.path, call.id, call.name)) if fork else None
    if earlier is None or not (earlier.decision == "edit" or identity(earlier.args) == identity(call.args)):
        return None
    decision = None if earlier.decision == "approve" else earlier.decision
    ended = ToolResult(earlier.status, earlier.value, earlier.artifact, decision=decision, failure=earlier.failure)
    return replace(ended, shortened=earlier.shortened), earlier.args


def why_fork_asks(scope: Scope, call: ToolCall) -> str:
    """Return why a person must approve this write in a fork, or nothing if other branches give no reason."""
    if call.may_write and (fork := scope.run.journal.get(Forked)) and _was_made_in(fork, call):
        return "This call was already made on another branch of the thread."
    return ""


def _was_made_in(fork: Forked, call: ToolCall) -> bool:
    identity = call.tool.identity
    if call.name not in fork.identities:
        fork.identities[call.name] = {identity(write.args) for write in fork.writes if write.tool == call.name}
    return identity(call.args) in fork.identities[call.name] or digest(call.name, call.args) in fork.digests


def _fork_around(scope: Scope) -> Restarted | None:
    fork = scope.run.restarted
    return fork if fork and scope.key.startswith(fork.task) else None
