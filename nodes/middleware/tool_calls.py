"""Pass one tool call through every `wrap_tool_call`. The checks, approvals and the ledger are inside them."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from langchain.agents.middleware import ToolCallRequest
from langchain_core.messages import ToolMessage
from langchain_core.tools import InjectedToolArg
from langgraph.errors import GraphInterrupt
from langgraph.types import Command

from wayline.engine.calls.chain import last_call, observation_of
from wayline.engine.calls.invoke import messages_of, result_of, split_command, tool_runtime, with_messages
from wayline.engine.calls.request import CallTool, ToolCall, log_call
from wayline.engine.model.usage import watched
from wayline.engine.run.entries import CallEnded, TryEnded
from wayline.engine.run.ledger import Line, result_preview
from wayline.engine.run.meter import OutOfBudget
from wayline.engine.run.scope import Scope
from wayline.engine.tools.tool import Tool
from wayline.nodes.middleware import hooks
from wayline.nodes.middleware.hooks import AnyMiddleware, Inner, as_langchain_tool, as_toolbox, run_wrapper
from wayline.state.budget import Usage
from wayline.state.calls import BY_MIDDLEWARE, ToolResult, unmade
from wayline.state.errors import AuthorError
from wayline.state.typed import note_for_changed
from wayline.state.values import as_text, plain, with_text_keys


async def wrap_call(wrappers: Sequence[AnyMiddleware], inner: CallTool, scope: Scope, call: ToolCall) -> ToolResult:
    call = call.resolved()  # a guard that goes by the name must get the one that would run
    own = scope.branch(f"middleware:{wrappers[0].name}")  # its questions are apart from those of the chain inside
    if call.blocker and call.blocker.kind == "rejected" and own.has_asked:  # as in `keep_order`
        call = replace(call, blocker=None)
    asked: Any = {"type": "tool_call", "id": call.id, "name": call.name, "args": plain(call.args)}
    tool, runtime = call.tools.get(call.name), tool_runtime(own, call)
    may_be_edited = any(isinstance(m, hooks.ASKS_PEOPLE) and not m.edit_notice for m in wrappers)
    tries = _ToolTries(inner, scope, call, may_be_edited=may_be_edited)
    handler: Inner = tries.run
    for middleware in reversed(wrappers):
        handler = partial(_layer, own, middleware, handler, tries)
    try:
        returned = await handler(
            ToolCallRequest(asked, as_langchain_tool(tool) if tool else None, runtime.state, runtime)
        )
    except GraphInterrupt:
        await tries.keep_over_pause()
        raise
    except OutOfBudget as error:
        result = ToolResult("stopped", str(error))
    except Exception as error:
        if not tries.made or error is not tries.made[-1].result.error:
            await tries.settled(ToolResult("failed", f"Middleware raised {type(error).__name__}."))
            raise
        result = tries.made[-1].result
    else:
        result = await _read_returned(scope, call, returned, tries)
    was_edited = tries.made and (tries.made[-1].call.name, tries.made[-1].call.args) != (call.name, call.args)
    if was_edited and may_be_edited:
        result = replace(result, decision="edit")
    return await tries.settled(result)


async def meter_tools(names: Collection[str], inner: CallTool, scope: Scope, call: ToolCall) -> ToolResult:
    """Count the model calls of the tools that middleware brings."""
    if call.name not in names:
        return await inner(scope, call)
    async with watched(scope, call.name) as own:
        return await inner(own, call)


async def _layer(
    scope: Scope, middleware: AnyMiddleware, inner: Inner, tries: "_ToolTries", request: ToolCallRequest
) -> Any:
    tries.innermost = middleware
    returned = await run_wrapper(scope, middleware, "wrap_tool_call", request, inner)
    if not isinstance(returned, ToolMessage | Command):
        raise AuthorError(f"{middleware.name}.wrap_tool_call returned {returned!r}. Return a ToolMessage or a Command.")
    return returned


@dataclass
class _Try:
    scope: Scope
    call: ToolCall
    result: ToolResult
    content: str
    """The result as middleware is shown it. That has all of a table's rows, so that none escapes a redaction."""

    def ending(self) -> dict[str, Any]:
        """Return the fields of the journal's entry for this try."""
        records = [observation_of(self.scope, self.call, self.result)]
        return {"key": self.scope.key, "records": records, "write": self.result.write, "owner": self.scope.run.owner}


class _ToolTries:
    """The innermost handler. Each time that it is called is a call of its own in the ledger."""

    def __init__(self, inner: CallTool, scope: Scope, call: ToolCall, *, may_be_edited: bool) -> None:
        """If `may_be_edited` is set, arguments that differ from the call's count as a person's edit."""
        self._inner, self._scope, self._call, self._may_be_edited = inner, scope, call, may_be_edited
        self.made: list[_Try] = []
        self.innermost: AnyMiddleware | None = None
        """The last middleware that the call reached. If no try was made, it is the one that answered."""

    async def run(self, request: ToolCallRequest) -> ToolMessage | Command[Any]:
        scope = self._scope.branch(f"try:{len(self.made)}") if self.made else self._scope
        call = self._asked(request)
        if call.name not in self._call.tools and call.tools.approves_all:
            scope = scope.but(approve=scope.run.approve | {call.name})
        kept = scope.run.journal.get(TryEnded, scope.key)
        result = _replayed(scope, call, kept) if kept else await self._inner(scope, call)
        content = as_text(await scope.run.journal.tables.with_rows(plain(result.value)))
        self.made.append(_Try(scope, replace(call, args=last_call(scope).args), result, content))
        if result.error:
            raise result.error
        return _as_returned(call, result, content)

    def _asked(self, request: ToolCallRequest) -> ToolCall:
        tools, name = self._call.tools, request.tool_call["name"]
        if request.tool is not None and request.tool.name == name:
            tools = tools.plus(as_toolbox([request.tool], tools))
        args, hidden = dict(request.tool_call["args"]), tools[name].injected if name in tools else {}
        names = [
            own for own in args if hidden.get(own) is InjectedToolArg and not self._came_from_model(own, args[own])
        ]
        supplied = {own: args.pop(own) for own in names}
        call = self._call.edited(plain(args)) if self._may_be_edited and name == self._call.name else self._call
        return replace(call, name=name, args=plain(args), tools=tools, supplied=supplied)

    def _came_from_model(self, name: str, value: object) -> bool:
        return name in self._call.args and plain(value) == plain(self._call.args[name])

    async def keep_over_pause(self) -> None:
        """Journal the tries so far. The wrappers run again after a pause, and must not repeat them."""
        for made in self.made:
            result = made.result
            entry = TryEnded(**made.ending(), usage=result.usage, command=result.command, has_raised=bool(result.error))
            await made.scope.run.journal.append(entry, made.scope.run.meter)

    async def settled(self, result: ToolResult) -> ToolResult:
        """Record the tries, the last with the result as middleware left it, since models and people read the ledger."""
        if not self.made:
            log_call(self._scope, self._call)
            return result
        run, last = self._scope.run, self.made[-1]
        if write := last.result.write:
            write = replace(write, result=result_preview(result.value))
            last.result = replace(
                last.result, value=result.value, types=result.types, failure=result.failure, write=write
            )
            run.ledger.put(last.scope.key, Line(write, has_ended=True))
        for made in self.made[1:]:  # the first is stored as the call itself
            await run.journal.append(CallEnded(**made.ending()))
        usage = sum((made.result.usage or Usage() for made in self.made), Usage())
        return replace(result, write=self.made[0].result.write, usage=usage)


def _replayed(scope: Scope, call: ToolCall, kept: TryEnded) -> ToolResult:
    """Return how a try had ended before a pause."""
    ended, line = kept.observation, scope.run.ledger.line(scope.key)
    log_call(scope, replace(call, args=ended.args))
    uncounted = None if kept.meters else kept.usage  # earlier releases counted a try only once its call had ended
    scope.run.meter.add(uncounted or Usage())
    result = ToolResult(ended.status, ended.value, ended.artifact, ended.decision, uncounted, ended.failure)
    error = RuntimeError(ended.value) if kept.has_raised else None
    return replace(
        result,
        types=ended.types,
        shortened=ended.shortened,
        write=line.write if line else None,
        command=kept.command,
        error=error,
    )


def _as_returned(call: ToolCall, result: ToolResult, content: str) -> ToolMessage | Command[Any]:
    message = ToolMessage(
        content,
        tool_call_id=call.id,
        name=call.name,
        artifact=result.artifact,
        status="success" if result.status in ("done", "held") else "error",
    )
    if (command := result.command) is None:
        return message
    if command.graph:
        return command
    return with_messages(command, [message, *messages_of(command)])


async def _read_returned(
    scope: Scope, call: ToolCall, returned: ToolMessage | Command[Any], tries: _ToolTries
) -> ToolResult:
    """Read what middleware returned. A failed call stays failed, so that no plan takes the wording for a result."""
    given = await result_of(scope, call, returned)
    if not tries.made:
        return _answered(call.tools.get(call.name), given, tries.innermost)
    real = tries.made[-1].result
    message = split_command(returned, call)[0] if isinstance(returned, Command) else returned
    if message.content == tries.made[-1].content:
        value, failure = real.value, real.failure
    else:
        value = given.value if isinstance(real.value, str) else _data_in(given.value)
        failure = real.failure and replace(real.failure, message=as_text(value))  # it may have been redacted
        real = replace(real, types=note_for_changed(value, real.types))
    status = given.status if real.status == "done" else real.status
    return replace(real, status=status, value=value, failure=failure, artifact=given.artifact, command=given.command)


def _answered(tool: Tool | None, given: ToolResult, middleware: AnyMiddleware | None) -> ToolResult:
    """Return how a call ends that middleware answered without calling the handler."""
    if given.status != "done":
        return replace(given, status="rejected", decision=BY_MIDDLEWARE)
    if tool and not tool.policy.read_only and not hooks.stands_in_for(middleware, tool):
        return unmade(tool.name, given)
    is_data = tool is not None and tool.returns.get("type", "string") != "string"
    return replace(given, value=_data_in(given.value) if is_data else given.value, decision=BY_MIDDLEWARE)


def _data_in(text: Any) -> Any:
    """Parse middleware's text as data if it is that, since a plan needs the list or number that the tool gives."""
    try:
        return json.loads(text, object_pairs_hook=with_text_keys)  # a redaction may have made keys alike
    except (ValueError, TypeError, RecursionError):
        return text
