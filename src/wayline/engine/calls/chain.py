"""One tool call, as a chain of links. ReAct, plans, programs and nodes all call tools through `call_tool`."""

import time
import uuid
from dataclasses import replace
from typing import cast

from langgraph.errors import GraphBubbleUp

from wayline.engine.calls.approval import approve
from wayline.engine.calls.commands import apply
from wayline.engine.calls.early import take_early_result
from wayline.engine.calls.invoke import invoke
from wayline.engine.calls.repeats import hold_repeats
from wayline.engine.calls.request import CallTool, ToolCall, announce
from wayline.engine.calls.reruns import RERUN, as_chosen
from wayline.engine.calls.retry import retry
from wayline.engine.calls.shortening import whole_for_code
from wayline.engine.run import telemetry
from wayline.engine.run.durable import attempt
from wayline.engine.run.ledger import Line
from wayline.engine.run.meter import TOOL_CALL, OutOfBudget
from wayline.engine.run.scope import Scope, chain
from wayline.engine.run.stored_writes import RESULT_SHOWN, intent_key, stored_beside
from wayline.state.calls import ToolResult
from wayline.state.plain_data import plain
from wayline.state.trace import Call, Observation
from wayline.state.values import as_text, clip
from wayline.state.writes import Write, WriteStatus


async def check(inner: CallTool, scope: Scope, call: ToolCall) -> ToolResult:
    if tool := call.tools.find(call.name):
        call = replace(call, name=tool.name, args=tool.bind(call.args))
    if problem := tool.problems(call.args) if tool else call.tools.unknown(call.name):
        announce(scope, call)
        return ToolResult("invalid", problem)
    return await inner(scope, call)


async def metered(inner: CallTool, scope: Scope, call: ToolCall) -> ToolResult:
    scope.run.raise_if_abandoned()
    try:
        scope.run.meter.take_tool_call()
    except OutOfBudget as error:
        return ToolResult("stopped", str(error))
    return replace(await inner(scope, call), usage=TOOL_CALL)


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


async def enter_in_ledger(inner: CallTool, scope: Scope, call: ToolCall) -> ToolResult:
    run, key = scope.run, intent_key(scope.config["configurable"].get("thread_id"), scope.key)
    if not call.may_write:
        return await inner(scope, replace(call, key=key))
    unknown = Write(
        number=0, tool=call.name, args=call.args, status="unknown", key=key, path=run.path, asked=call.asked
    )
    write, was_in_doubt = run.ledger.begin(scope.key, unknown, run.repairing)
    entry = f"began:{uuid.uuid4().hex}"
    await run.journal.write(entry, {"branch": scope.key, "owner": run.owner, "began": write})
    try:
        result = await inner(scope, replace(call, key=write.key))
    except GraphBubbleUp:
        run.ledger.withdraw(scope.key)
        await run.journal.write(f"paused:{entry}", {})
        raise
    status: WriteStatus = "unknown" if result.may_have_acted or was_in_doubt else "failed"
    write = replace(
        write,
        status="done" if result.status == "done" else status,
        result=clip(as_text(result.value), RESULT_SHOWN),
        seconds=time.time() - write.at,
    )
    run.ledger.put(scope.key, Line(write, True, result.value, has_value=True))
    return replace(result, write=write)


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


run_tool = chain(metered, in_span, enter_in_ledger, retry, whole_for_code, end=invoke)
"""The inner part of the chain, for a call that is already known to be valid and to need no approval."""
_CHAIN = chain(check, hold_repeats, approve, hold_repeats, take_early_result, end=run_tool)
"""Repeats are held before a person is troubled with them, and again since a person may edit a call into one."""


async def call_tool(scope: Scope, call: ToolCall) -> Observation:
    """Make the call once, in a branch of its own. Whatever the tool does wrong becomes the observation."""
    first = [as_chosen] if RERUN in scope.run.journal.entries else []
    return await journaled(chain(*first, *scope.run.tool_wrappers, end=_CHAIN), scope, call)
