"""What a fork changes about a call: the arguments that a person gave it, and whether a write must ask first."""

from dataclasses import replace
from typing import Any

from wayline.engine.calls.request import CallTool, ToolCall
from wayline.engine.run.entries import Edited, Forked, Restarted
from wayline.engine.run.scope import Scope
from wayline.state.calls import ToolResult
from wayline.state.errors import ResumeError
from wayline.state.values import clip, digest
from wayline.state.writes import Write

_MOST_LISTED = 20


def call_key(path: tuple[str, ...], tool: str, args: dict[str, Any]) -> str:
    """Return the name by which a fork knows the call that a person chose: what it asks for, and in which step."""
    return digest(path, tool, args)


async def edit_for_fork(inner: CallTool, scope: Scope, call: ToolCall) -> ToolResult:
    """Give a call the person's arguments, if it is the call that they started this fork from.

    Of equal calls it is the first to get here, since those before the chosen one have their results in the journal.
    """
    call, journal = call.resolved(), scope.run.journal
    if (args := _edit_of(scope, call)) is None:
        return await inner(scope, call)
    if not journal.entries(Edited):
        await journal.append(Edited(key=scope.key))
    if journal.entries(Edited)[0].key != scope.key:
        return await inner(scope, call)
    result = await inner(scope, call.edited(args))
    return replace(result, decision="edit") if result.decision in (None, "approve") else result


def check_edit_was_used(scope: Scope) -> None:
    """Raise `ResumeError` if this is the node of a fork's edited call, and it has ended without making that call."""
    fork = scope.run.restarted
    if fork and fork.edited_call and fork.task == scope.key and not scope.run.journal.entries(Edited):
        raise ResumeError(
            f"The edit was not used: the new run did not come to {fork.edited_call}. "
            "Run again from one of the calls that it did make, or from an earlier node."
        )


def why_fork_asks(scope: Scope, call: ToolCall) -> str:
    """Return why a person must approve this write in a fork, or nothing if the other branches give no reason.

    Other arguments may be the same write in other words, unless the tool has an `identity`, a person started the
    fork with them, or they belong to a later task.
    """
    if not call.may_write or (fork := scope.run.journal.get(Forked)) is None:
        return ""
    if not (of_tool := fork.by_tool.get(call.name)):
        return ""
    if same := fork.same_call(call.name, call.tool.identity, call.args):
        return f"This call was already made on another branch of the thread:\n{_listed(same)}"
    is_edit = call.asked is not None and scope.run.journal.get(Edited, scope.key) is not None
    if is_edit or fork.is_settled or call.tool.policy.identity is not None:
        return ""
    return (
        f"This call was not made on another branch of the thread, but these calls of {call.name} were. "
        f"One of them may be the same write in other words:\n{_listed(of_tool)}"
    )


def is_of_another_branch(scope: Scope, write: Write) -> bool:
    fork = scope.run.journal.get(Forked)
    others = fork.by_tool.get(write.tool, []) if fork else []
    return any((other.key, other.at) == (write.key, write.at) for other in others)


def _listed(writes: list[Write]) -> str:
    lines = [clip(str(write), 500) for write in writes[-_MOST_LISTED:]]
    rest = len(writes) - len(lines)
    return "\n".join([*lines, f"And {rest:,} before these."] if rest else lines)


def _edit_of(scope: Scope, call: ToolCall) -> dict[str, Any] | None:
    fork: Restarted | None = scope.run.restarted
    if fork is None or not scope.key.startswith(fork.task):
        return None
    in_format_2 = digest(scope.run.path, call.id, call.name)
    keys = call_key(scope.run.path, call.name, call.args), scope.key, in_format_2
    return next((fork.edits[key] for key in keys if key in fork.edits), None)
