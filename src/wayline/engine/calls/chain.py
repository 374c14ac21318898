"""One tool call, as a chain of links. ReAct, plans, programs and nodes all call tools through `call_tool`."""

import time
from dataclasses import replace

from langchain_core.tools import BaseTool
from langgraph.errors import GraphBubbleUp

from wayline.engine.calls.approval import approve
from wayline.engine.calls.by_reference import as_given, as_written_before, with_references
from wayline.engine.calls.forks import edit_for_fork
from wayline.engine.calls.history import identity_in
from wayline.engine.calls.invoke import apply_command, invoke, retry
from wayline.engine.calls.order import keep_order
from wayline.engine.calls.repeats import judge_repeat, open_intents, take_turns
from wayline.engine.calls.request import CallTool, ToolCall, log_call
from wayline.engine.calls.typed_arguments import incomplete_object
from wayline.engine.run import clock, telemetry
from wayline.engine.run.branches import attempt
from wayline.engine.run.entries import CallEnded, Resolved, WriteBegan, WriteWithdrawn
from wayline.engine.run.internals import root_checkpoint
from wayline.engine.run.ledger import Line, intent_key, result_preview
from wayline.engine.run.meter import TOOL_CALL, OutOfBudget
from wayline.engine.run.reentry import lift_refusal, note_refusal
from wayline.engine.run.retrying import branch_to_call_in
from wayline.engine.run.scope import Scope, chain
from wayline.engine.run.stopping import CallNotStarted, DrainedAfterTry, to_its_ending
from wayline.state.calls import BY_MIDDLEWARE, ToolResult
from wayline.state.errors import ResumeError
from wayline.state.trace import Call, Observation
from wayline.state.values import plain
from wayline.state.writes import Write


async def check(inner: CallTool, scope: Scope, call: ToolCall) -> ToolResult:
    """Let through only a call of a real tool, with arguments that it takes."""
    call = call.resolved()
    if call.name in call.tools:
        call = await as_written_before(await with_references(call, scope.run.journal), scope.run)
        problem = incomplete_object(call.tool, call.types or {})
        problem = problem or call.tool.problems(await as_given(call, scope.run.journal))
    else:
        problem = call.tools.unknown(call.name)
    if problem:
        log_call(scope, call)
        return ToolResult("invalid", problem)
    return await inner(scope, call)


async def after_replay(inner: CallTool, scope: Scope, call: ToolCall) -> ToolResult:
    """Hold a new write back until the resumed code around it has come to the writes that it made before."""
    if scope.run.before_new_write and call.may_write and scope.run.ledger.line(scope.key) is None:
        for catch_up in scope.run.before_new_write:
            await catch_up()
    return await inner(scope, call)


async def metered(inner: CallTool, scope: Scope, call: ToolCall) -> ToolResult:
    """Start the call, unless the run has been stopped or has no budget left. It counts once for all its tries."""
    scope.run.stop.check()
    log_call(scope, call)
    try:
        scope.run.meter.take_tool_call()
    except OutOfBudget as error:
        return ToolResult("stopped", str(error))
    return replace(await inner(scope, call), usage=TOOL_CALL)


async def in_span(inner: CallTool, scope: Scope, call: ToolCall) -> ToolResult:
    """Wrap the call in an OpenTelemetry span."""
    has_content = telemetry.wants_content()
    about = {
        "gen_ai.tool.name": call.name,
        "gen_ai.tool.call.id": call.id,
        "gen_ai.tool.type": "function",
        "gen_ai.tool.call.arguments": telemetry.as_content(call.args) if has_content else None,
    }
    with telemetry.current(telemetry.start("execute_tool", call.name, about, scope.run.span)) as span:
        result = await inner(scope.but(span=span), call)
        if result.status != "done":
            telemetry.fail(span, type(result.error).__name__ if result.error else result.status)
        elif has_content:
            span.set_attribute("gen_ai.tool.call.result", telemetry.as_content(result.value))
        return result


async def enter_in_ledger(inner: CallTool, scope: Scope, call: ToolCall) -> ToolResult:
    """Give the call its idempotency key. Enter a write in the ledger: durably before it starts, and as it ends."""
    run, key = scope.run, intent_key(scope.config["configurable"].get("thread_id"), scope.key)
    if not call.may_write:
        return await inner(scope, replace(call, key=key))
    if (setback := run.ledger.setbacks.get(call.name, 0)) > run.writes_before:
        scope = scope.but(writes_before=setback)
    own = run.ledger.line(scope.key)
    earlier = [own.write] if own else open_intents(run, call)
    is_new = own is None or own.has_ended
    has_started = False
    try:
        write = await _begin(scope, call, key, earlier) if is_new else earlier[0]
        has_started = True
        result = await inner(scope, replace(call, key=write.key))
    except BaseException as error:
        never_ran = not has_started or (isinstance(error, CallNotStarted) and error.branch == scope.key)
        is_paused = isinstance(error, GraphBubbleUp) or (isinstance(error, ResumeError) and error.is_still_paused)
        if (
            is_new
            and run.ledger.line(scope.key)
            and (never_ran or is_paused)
            and not isinstance(error, DrainedAfterTry)
        ):
            await run.journal.append(WriteWithdrawn(key=scope.key))
        raise
    write = _ended(write, result, [each for each in earlier if each.key == write.key])
    run.ledger.put(scope.key, Line(write, has_ended=True))
    return replace(result, write=write, failure=None if result.status == "done" else result.why().like(write))


async def _begin(scope: Scope, call: ToolCall, key: str, open_intents: list[Write]) -> Write:
    run = scope.run
    write = Write(number=0, tool=call.name, args=call.args, status="unknown", key=key, asked=call.asked)
    write.path, write.at = run.path, clock.now()
    entry = WriteBegan(key=scope.key, owner=run.owner, write=write, checkpoint=root_checkpoint(scope.config))
    return await run.journal.begin_write(entry, open_intents)


def _ended(write: Write, result: ToolResult, tries: list[Write]) -> Write:
    """Return a write with its ending. A failure cannot lift the doubt about earlier `tries` under the same key."""
    write = replace(write, status="done", result=result_preview(result.value), seconds=clock.now() - write.at)
    if result.status == "done":
        return write
    is_unknown = result.why().is_unknown or any(each.status == "unknown" for each in tries)
    may_have_acted = result.why().may_have_acted or any(each.may_have_acted for each in tries)
    return replace(write, status="unknown" if is_unknown else "failed", is_own_error=may_have_acted and not is_unknown)


async def journaled(inner: CallTool, scope: Scope, call: ToolCall) -> Observation:
    """Store how the call ends, with its records and its line in the ledger. After a resume, give that back."""
    run = scope.run
    await lift_refusal(scope)
    if (entry := run.journal.ending(scope.key)) is None:
        position = run.ledger.position(scope.key, call.name)
        async with attempt(scope) as own:
            result = await inner(own, call)
        if result.status == "done" and call.types is not None and not result.types and _is_stood_in_for(scope, result):
            value, types = call.tool.as_result(result.value)
            result = replace(result, value=value, types=types)
        if result.restated:
            scope.records.extend(own.records)
            return Observation(id=call.id, tool=call.name, args=call.args, value=result.value, types=result.types)
        if result.command:
            await apply_command(own, call, result.command)
        observation = observation_of(own, call, result)
        observation.writes_seen, observation.writes_beside = position
        own.log(observation)
        write = result.write
        if write and write.result == result_preview(observation.value):
            write = replace(write, result="")
        if result.status == "stopped":
            await note_refusal(scope)
        entry = CallEnded(key=scope.key, records=own.records, write=write, owner=run.owner, usage=result.usage)
        await run.journal.append(entry, run.meter)
    scope.records.extend(entry.records)
    ended = entry.observation
    if call.history and not ended.read_only and ended.status != "invalid":
        call.history.note_write(call.name)
    elif call.history and ended.status == "done":
        call.history.note_read(identity_in(call.tools, ended.tool, ended.args), ended.value)
    return ended


def _is_stood_in_for(scope: Scope, result: ToolResult) -> bool:
    """Whether the result may be from a person or from middleware, who write JSON where the tool has types."""
    if result.decision in ("respond", BY_MIDDLEWARE):
        return True
    return any(entry.value == result.value for entry in scope.run.journal.entries(Resolved))


def last_call(scope: Scope) -> Call:
    """Return this place's last call as it ran, after any edit by a person or middleware. It skips subagents' calls."""
    return next(r for r in reversed(scope.records) if isinstance(r, Call) and r.path == scope.run.path)


def observation_of(scope: Scope, call: ToolCall, result: ToolResult) -> Observation:
    made = last_call(scope)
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
        failure=None if result.status == "done" else result.why(),
        shortened=result.shortened,
        types=result.types,
        at=made.at,
        seconds=time.time() - made.at,
    )


_DECIDING = check, take_turns, judge_repeat, after_replay, approve, keep_order, metered
_PLAIN = chain(*_DECIDING, enter_in_ledger, retry, end=invoke)
_TRACED = chain(*_DECIDING, in_span, enter_in_ledger, retry, end=invoke)


async def call_tool(scope: Scope, call: ToolCall) -> Observation:
    """Make the call once, in a branch of its own. Whatever the tool does wrong becomes the observation."""
    run = scope.run
    if run.journal.retried_at and not call.is_by_react:
        scope = branch_to_call_in(scope)
    first = [edit_for_fork] if run.restarted else []
    if run.tool_wrappers and call.history:  # middleware must not ask about a call that is reused
        first.append(judge_repeat)
    if call.blocker and call.blocker.kind == "failed":  # nobody is asked about a call that will be skipped
        first.append(keep_order)
    links = chain(*first, *run.tool_wrappers, end=_TRACED if run.span else _PLAIN)
    tool = call.tools.find(call.name)
    if call.is_by_react and tool and (tool.may_write or tool.is_agent):
        scope = scope.but(react_call=scope.key)
    with run.at_work.part():
        run.stop.check()
        if tool and tool.may_write and isinstance(tool.callee, BaseTool):
            may_move = tool.policy.timeout is not None  # the tool then runs on another thread anyway
            return await to_its_ending(scope, lambda own: journaled(links, own, call), may_move=may_move)
        return await journaled(links, scope, call)
