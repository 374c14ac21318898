"""The end of the tool chain: run the user's function or agent within its time, and read what it returns."""

import itertools
from abc import abstractmethod
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from langchain_core.messages import BaseMessage, ToolMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.tools import BaseTool, InjectedToolCallId, StructuredTool
from langchain_core.tools import Tool as SimpleTool
from langgraph.errors import GraphBubbleUp, GraphDrained
from langgraph.prebuilt import InjectedState, InjectedStore, ToolRuntime
from langgraph.types import Command

from wayline.engine.calls.by_reference import SetAside, Stored
from wayline.engine.calls.endings import Ending, ending_of
from wayline.engine.calls.ledger_text import summary
from wayline.engine.calls.request import CallTool, ToolCall
from wayline.engine.run import internals
from wayline.engine.run.child import run_agent, subagent_label, without_branch
from wayline.engine.run.entries import Setback
from wayline.engine.run.live_state import BadUpdate, as_messages, writes_of
from wayline.engine.run.meter import METERED_FOR, WATCHER, OutOfBudget
from wayline.engine.run.restarts import tries
from wayline.engine.run.scope import RunStopped, Scope
from wayline.engine.run.stopping import CallNotStarted, DrainedAfterTry, ToolWatch
from wayline.engine.run.sync_async import TimeUp, sleep, within
from wayline.engine.run.withheld import error_message
from wayline.engine.tools.callables import IDEMPOTENCY_KEY
from wayline.engine.tools.functions import FunctionTool, call_async, call_sync, limited_to
from wayline.engine.tools.results import read_by
from wayline.engine.tools.tool import Tool
from wayline.state.calls import ToolResult
from wayline.state.errors import Failure, ProviderError, ResumeError
from wayline.state.media import standard
from wayline.state.references import structured
from wayline.state.tables import references_in
from wayline.state.trace import Repair
from wayline.state.typed import note_of
from wayline.state.values import clip, digest, plain


async def retry(inner: CallTool, scope: Scope, call: ToolCall) -> ToolResult:
    """Make a tool's exception or timeout a result with a `Failure`, after any further tries that its policy allows."""
    if call.tool.is_agent:  # its own calls have their policies, and its errors are not a tool's
        return await inner(scope, call)
    policy, endings = call.tool.policy, set[Ending]()
    waits = [policy.backoff * 2**n for n in range(policy.retries)] if policy.safe_to_repeat else []
    scopes = tries(scope) if waits else itertools.repeat(scope)
    while True:
        try:
            result = await inner(next(scopes), call)
            return result if result.status == "done" else replace(result, failure=_after(endings, result.why()))
        except GraphDrained as drained:
            if endings:
                raise DrainedAfterTry(drained.reason) from None
            raise
        except (GraphBubbleUp, ProviderError, ResumeError):
            raise
        except CallNotStarted:
            if len(waits) < policy.retries and policy.safe_to_repeat:  # an earlier try did start
                raise RunStopped from None
            raise
        except TimeUp:
            endings.add("unknown")
            limit = "the time budget" if policy.timeout is None else f"{policy.timeout:g} seconds"
            problem = message = f"{call.name} gave no result within {limit}. It may still take effect."
            raised: BaseException = TimeoutError(problem)
        except (Exception, SystemExit) as error:
            raised, message = error, await error_message(scope.run, error, policy.max_result)
            endings.add(ending := ending_of(error, policy) if call.may_write else "refused")
            problem = f"{type(error).__name__}: {message}"
            if ending == "unknown":
                problem += " (It may still take effect.)"
        try:
            scope.run.meter.check_time(waits[0] if waits else 0.01)
        except OutOfBudget as error:
            return ToolResult("stopped", str(error), failure=_after(endings, Failure.of(OutOfBudget, str(error))))
        if not waits:
            failure = _after(endings, Failure.of(type(raised), message))
            return ToolResult("failed", problem, failure=failure, error=raised)
        scope.log(Repair(text=f"Trying {call.name} again in {waits[0]:g} s, after: {clip(problem, 200)}"))
        await sleep(waits.pop(0))
        scope.run.stop.check()


def _after(endings: set[Ending], failure: Failure) -> Failure:
    """Return a failure with the doubt that the worst of a call's tries leaves."""
    if failure.is_unknown or endings <= {"refused"}:
        return failure
    return replace(failure, may_have_acted=True, is_own_error="unknown" not in endings)


async def invoke(scope: Scope, call: ToolCall) -> ToolResult:
    if call.tool.is_agent:
        return await _ask_subagent(scope, call)
    tool, stored = call.tool.callee, await Stored.named_in(call.args, scope.run.journal)
    if problem := stored.problem(call.args):
        return ToolResult("failed", f"The call was not run: {problem}")
    args, set_aside = stored.given_to(call), SetAside(scope.run.journal, stored)
    if not isinstance(tool, BaseTool):
        result = await ask_agent(scope, call, args)
        value = await set_aside.result(result.value)
        return replace(result, value=value, types=note_of(result.value, value))
    watch = ToolWatch(scope, is_write=call.may_write)
    scope = watch.scope
    given = {**args, **call.supplied, **_injected(scope, call)}
    wants_id = InjectedToolCallId in call.tool.injected.values() and not isinstance(tool, FunctionTool)
    if tool.response_format != "content" or tool.handle_tool_error or wants_id:
        given = {"type": "tool_call", "id": call.id, "name": tool.name, "args": given}  # the reply then has a status
    if watcher := scope.config.get("metadata", {}).get(WATCHER):
        scope = replace(scope, config={**scope.config, "metadata": {**scope.config["metadata"], METERED_FOR: watcher}})
    seconds = scope.run.meter.seconds_left(call.tool.policy.timeout)
    is_for_code = call.is_for_code or scope.run.repairing is not None  # a repair's result takes a step's place
    async with with_channels(scope, f"The tool {call.name}") as own:
        with read_by(code=is_for_code, tables=stored.tables) as reader:
            returned = await _run_tool(tool, given, own.config, seconds, watch, set_aside)
    result = await result_of(scope, call, merge_commands(returned), set_aside)
    return replace(result, shortened=True) if reader.got_a_part else result


async def _run_tool(
    tool: BaseTool, given: Any, config: RunnableConfig, seconds: float | None, watch: ToolWatch, set_aside: SetAside
) -> Any:
    has_sync, has_async = _forms(tool)
    sync = partial(call_sync, tool, given, config) if has_sync else None
    async_ = partial(call_async, tool, given, config) if has_async else None
    try:
        with limited_to(seconds, watch.around, set_aside):
            return await within(seconds, sync, async_)
    except TimeUp:
        watch.give_up()
        raise
    except RunStopped:
        if watch.has_started:
            raise
        raise CallNotStarted(watch.scope.key) from None


async def result_of(scope: Scope, call: ToolCall, returned: Any, set_aside: SetAside | None = None) -> ToolResult:
    """Read what a tool returned: a value, a `ToolMessage` or a `Command`."""
    set_aside = set_aside or SetAside(scope.run.journal)
    if isinstance(returned, Command):
        message, command = split_command(returned, call)
        return replace(await result_of(scope, call, message, set_aside), command=command)
    if isinstance(returned, ToolMessage):
        value, artifact = await set_aside.result(_content(returned)), plain(returned.artifact)
        return ToolResult("failed" if returned.status == "error" else "done", value, artifact)
    value = await set_aside.result(returned)
    return ToolResult("done", value, types=note_of(returned, value))


def _content(message: ToolMessage) -> object:
    """Return a message's blocks if they hold media or a table, and else its text. LangChain writes data as JSON."""
    blocks = structured(message.content)
    if any(map(standard, blocks if isinstance(blocks, list) else [blocks])) or any(references_in(blocks)):
        return blocks
    return message.text or message.content


def _forms(tool: BaseTool) -> tuple[bool, bool]:
    """Whether the tool has a sync form, and an async one."""
    if isinstance(tool, StructuredTool | SimpleTool):
        return tool.func is not None, tool.coroutine is not None
    return True, type(tool)._arun is not BaseTool._arun  # noqa: SLF001  (what subclasses override)


def _injected(scope: Scope, call: ToolCall) -> dict[str, Any]:
    """Return the arguments that Wayline supplies, and a model never does."""
    found: dict[str, Any] = {}
    for name, wanted in call.tool.injected.items():
        if wanted is ToolRuntime:
            found[name] = tool_runtime(scope, call)
        elif isinstance(wanted, InjectedState):
            state = scope.run.live.values_for(scope.key)
            if wanted.field is None or wanted.field in state:  # otherwise the parameter's default stands, if any
                found[name] = state if wanted.field is None else state[wanted.field]
        elif wanted is InjectedStore:
            found[name] = internals.runtime(scope.config).store
        elif wanted is InjectedToolCallId:
            found[name] = call.id
        elif wanted == IDEMPOTENCY_KEY:
            found[name] = call.key
    return found


def tool_runtime(scope: Scope, call: ToolCall) -> ToolRuntime[Any, Any]:
    runtime = internals.runtime(scope.config)
    return ToolRuntime(
        scope.run.live.values_for(scope.key),
        runtime.context,
        scope.config,
        scope.run.events.listener or runtime.stream_writer,
        call.id,
        runtime.store,
        [tool.runs for tool in call.tools.values() if isinstance(tool.runs, BaseTool)],
        runtime.execution_info,
        runtime.server_info,
    )


@asynccontextmanager
async def with_channels(scope: Scope, author: str) -> AsyncIterator[Scope]:
    """Give users' code the added state keys. As in LangGraph, it sees its writes at once, which count on success."""
    live = scope.run.live
    if not (added := live.added_keys()):
        yield scope
        return
    (read_stored, send_on), sent = internals.channel_access(scope.config), list[dict[str, Any]]()

    def read(key: str | list[str], fresh: bool = False) -> Any:
        if isinstance(key, str) and key in added:
            return live.value_after(key, [update[key] for update in sent if fresh and key in update])
        return read_stored(key, fresh)

    def send(writes: Sequence[tuple[str, Any]]) -> None:
        sent.extend({key: value} for key, value in writes if key in added)
        send_on([write for write in writes if write[0] not in added])

    yield replace(scope, config=internals.with_channel_access(scope.config, read, send))
    for update in sent:
        await live.update(scope.key, update, author)


class Adapter(Runnable[Any, Any]):
    """Stands in for a graph that is not an agent of ours. It meters model calls, so it is made in a layer above."""

    takes_task: bool
    """Whether it is asked in words, as opposed to called with arguments."""
    is_opaque: bool
    """Whether it may write where the ledger does not see it. A call of it is then one write."""

    @abstractmethod
    async def ask(self, scope: Scope, tool: Tool, args: dict[str, Any]) -> ToolResult: ...


async def _ask_subagent(scope: Scope, call: ToolCall) -> ToolResult:
    """Ask an agent in words. It is shown the tables that its task names, and may answer with a table."""
    task = await scope.run.journal.tables.for_model(call.args["task"])
    result = await ask_agent(scope.but(is_in_subagent=True), call, {**call.args, "task": task})
    if result.status != "done":
        return result
    data = structured(result.value)
    value = await SetAside(scope.run.journal).result(data if any(references_in(data)) else result.value)
    return replace(
        result, value=await scope.run.journal.tables.with_references(value), types=note_of(result.value, value)
    )


async def ask_agent(scope: Scope, call: ToolCall, args: dict[str, Any]) -> ToolResult:
    """Run a subagent. If it stops short, its caller is told of its writes, and so is the agent when asked again."""
    tool, journal, depth = call.tool, scope.run.journal, len(scope.run.path)
    if tool.is_agent and not args["task"].strip():
        return ToolResult("invalid", "The task is empty. Say what the agent should do.")
    own = scope.branch("agent", await subagent_label(scope, tool.name, call.id)).but(repairing=None)
    place = digest([own.run.meter.key, *scope.run.path, tool.name])
    own = own.but(writes_before=max([own.run.writes_before, *(s.writes for s in journal.entries(Setback, place))]))
    if isinstance(tool.runs, Adapter):
        result = await tool.runs.ask(own, tool, args)
    else:
        ending = await run_agent(own, tool.runs, args["task"], is_step=False)
        result = ending.as_tool_result(tool.name, note=f" Its best answer: {ending.result.get('answer')}")
    if result.status == "done":
        return result
    if any(scope.run.meter.ran_out()):  # its caller stops too, and under a larger budget the subagent goes on
        result = replace(result, status="stopped")
    else:
        await journal.append(Setback(key=place, writes=scope.run.ledger.count))
    below = (write for write in scope.run.ledger.writes() if write.path[:depth] == scope.run.path)
    made = [write for write in below if write.path[depth:] and without_branch(write.path[depth]) == tool.name]
    return replace(result, value=f"{result.value}\n{summary(made)}".strip())


def merge_commands(returned: Any) -> Any:
    """Merge a list of commands, and of messages for them, into one command. Return anything else as it is."""
    parts = returned if isinstance(returned, list) else []
    if not (commands := [part for part in parts if isinstance(part, Command)]):
        return returned
    if len(parts) == 1:
        return commands[0]
    if any(command.goto or command.graph for command in commands):
        raise BadUpdate("A Command with a goto or a graph must be returned alone, and not in a list.")
    updates = [writes_of(part) if isinstance(part, Command) else [("messages", [part])] for part in parts]
    return Command(update=[write for update in updates for write in update])


def with_messages(command: Command[Any], messages: list[BaseMessage]) -> Command[Any]:
    """Return the command with these messages in place of its own. Its update is a dict, unless a key recurs."""
    writes = [(key, value) for key, value in writes_of(command) if key != "messages"]
    if messages:
        writes.append(("messages", messages))
    return replace(command, update=dict(writes) if len(dict(writes)) == len(writes) else writes)


def messages_of(command: Command[Any]) -> list[BaseMessage]:
    return [message for key, value in writes_of(command) if key == "messages" for message in as_messages(value)]


def split_command(command: Command[Any], call: ToolCall) -> tuple[ToolMessage, Command[Any]]:
    """Return the message that answers the call, and the rest of the command. A parent graph gets its command whole."""
    messages = messages_of(command)
    answers = [m for m in messages if isinstance(m, ToolMessage) and m.tool_call_id == call.id]
    answer = answers[-1] if answers else ToolMessage("Done.", tool_call_id=call.id)
    if command.graph == Command.PARENT:
        return answer, command
    return answer, with_messages(command, [message for message in messages if message not in answers])


async def apply_command(scope: Scope, call: ToolCall, command: Command[Any]) -> None:
    if command.graph == Command.PARENT:
        await scope.run.live.send_to_parent(scope.key, command)
    elif command.goto:
        raise BadUpdate(
            f"{call.name} returned a Command with a goto, which cannot lead to a node of the agent. To end with the "
            "tool's result, set return_direct=True. For a node of the graph around it, add graph=Command.PARENT."
        )
    else:
        updates = [command.update] if isinstance(command.update, dict) else [{k: v} for k, v in writes_of(command)]
        for update in updates:
            await scope.run.live.update(scope.key, update, f"The tool {call.name}")
