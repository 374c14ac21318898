"""Store how a call ended, so that a resume does not make it again."""

import time
from typing import cast

from wayline.nodes.runtime.durable import attempt
from wayline.nodes.runtime.scope import Scope
from wayline.nodes.runtime.stored_writes import stored_beside
from wayline.nodes.tools.commands import apply
from wayline.nodes.tools.request import CallTool, ToolCall
from wayline.state.calls import ToolResult
from wayline.state.plain_data import plain
from wayline.state.trace import Call, Observation


async def journaled(inner: CallTool, scope: Scope, call: ToolCall) -> Observation:
    """The journal's entry is the call's records, of which the observation is the last, and its line in the ledger."""
    journal = scope.run.journal
    if entry := journal.entries.get(scope.key):
        scope.records.extend(entry["records"])
        return cast("Observation", entry["records"][-1])
    async with attempt(scope) as own:
        result = await inner(own, call)
    if result.command:
        await apply(own, call, result.command)
    observation = own.log(observation_of(own, call, result))
    charge = (scope.run.meter, result.usage) if result.usage else None
    entry = {"records": own.records, **stored_beside(result.write, observation), "owner": scope.run.owner}
    await journal.write(scope.key, entry, charge)
    scope.records.extend(own.records)
    return observation


def as_made(scope: Scope) -> Call:
    """The call as it last ran, since a person or middleware may have changed it. A subagent's calls lie deeper."""
    return next(r for r in reversed(scope.records) if isinstance(r, Call) and r.path == scope.run.path)


def observation_of(scope: Scope, call: ToolCall, result: ToolResult) -> Observation:
    made = as_made(scope)
    tool = call.tools.get(made.tool)
    return Observation(
        id=made.id,
        tool=made.tool,
        args=made.args,
        status=result.status,
        value=plain(result.value),
        artifact=result.artifact,
        decision=result.decision,
        read_only=tool is not None and tool.policy.read_only,
        at=made.at,
        seconds=(result.ended or time.time()) - made.at,
    )
