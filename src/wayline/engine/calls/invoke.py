"""The end of the tool chain: run the user's function or agent, once, within its time."""

import base64
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, InjectedToolCallId, StructuredTool
from langchain_core.tools import Tool as SimpleTool
from langgraph.prebuilt import InjectedState, InjectedStore, ToolRuntime
from langgraph.types import Command

from wayline.engine.calls.commands import joined, split
from wayline.engine.calls.request import ToolCall
from wayline.engine.calls.shortening import read_by
from wayline.engine.calls.subagents import ask_agent
from wayline.engine.run import internals
from wayline.engine.run.attachments import keep_from_tool
from wayline.engine.run.journal import Journal
from wayline.engine.run.scope import Scope
from wayline.engine.run.sync_async import within
from wayline.engine.tools.callables import IDEMPOTENCY_KEY
from wayline.engine.tools.functions import FunctionTool, afinished, finished, limited_to
from wayline.engine.tools.tool import Tool
from wayline.state import media
from wayline.state.calls import ToolResult
from wayline.state.media import names_in, standard
from wayline.state.plain_data import plain
from wayline.state.references import structured
from wayline.state.values import as_text, map_text


async def invoke(scope: Scope, call: ToolCall) -> ToolResult:
    tool = call.tool.callee
    if not isinstance(tool, BaseTool):
        return await ask_agent(scope, call.tool, call.args)
    journal, names = scope.run.journal, names_in(str(call.args))
    attached = await journal.stored.read(names)
    if unknown := [name for name in names if name not in attached]:
        return ToolResult("failed", f"The call was not run: nothing is stored as {unknown[0]}. Copy the name exactly.")
    given = {**whole_arguments(call.tool, call.args, attached), **call.supplied, **_injected(scope, call)}
    wants_id = InjectedToolCallId in call.tool.injected.values() and not isinstance(tool, FunctionTool)
    if tool.response_format != "content" or tool.handle_tool_error or wants_id:
        given = {"type": "tool_call", "id": call.id, "name": tool.name, "args": given}  # the reply then has a status
    has_sync, has_async = _forms(tool)
    limits = [seconds for seconds in (call.tool.policy.timeout, scope.run.meter.seconds_left()) if seconds is not None]
    is_for_code = call.is_for_code or scope.run.repairing is not None  # a repair's result takes a step's place
    async with with_channels(scope, f"The tool {call.name}") as own:
        with limited_to(seconds := min(limits, default=None)), read_by(code=is_for_code) as reader:
            returned = await within(
                seconds,
                (lambda: finished(tool.invoke(given, own.config))) if has_sync else None,
                (lambda: afinished(tool.ainvoke(given, own.config))) if has_async else None,
            )
    result = await result_of(scope, call, joined(returned), attached)
    return replace(result, shortened=True) if reader.got_a_part else result


async def result_of(scope: Scope, call: ToolCall, returned: Any, attached: dict[str, Any]) -> ToolResult:
    """Read what a tool returned: a value, a `ToolMessage` or a `Command`."""
    journal = scope.run.journal
    if isinstance(returned, Command):
        message, command = split(returned, call)
        return replace(await result_of(scope, call, message, attached), command=command)
    if isinstance(returned, ToolMessage):
        value, artifact = await named_result(journal, _content(returned), attached), plain(returned.artifact)
        return ToolResult("failed" if returned.status == "error" else "done", value, artifact)
    return ToolResult("done", await named_result(journal, returned, attached))


def _content(message: ToolMessage) -> object:
    """Its blocks if they hold an image or a file, and else its text. LangChain writes some blocks as JSON."""
    blocks = structured(message.content)
    if any(map(standard, blocks if isinstance(blocks, list) else [blocks])):
        return blocks
    return message.text or message.content


def _forms(tool: BaseTool) -> tuple[bool, bool]:
    """Whether the tool has a sync form, and an async one."""
    if isinstance(tool, StructuredTool | SimpleTool):
        return tool.func is not None, tool.coroutine is not None
    return True, type(tool)._arun is not BaseTool._arun  # noqa: SLF001  (what subclasses override)


def _injected(scope: Scope, call: ToolCall) -> dict[str, Any]:
    """The arguments that come from us, never from the model."""
    found: dict[str, Any] = {}
    for name, wanted in call.tool.injected.items():
        if wanted is ToolRuntime:
            found[name] = tool_runtime(scope, call)
        elif isinstance(wanted, InjectedState):
            state = scope.run.live.values()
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
        scope.run.live.values(),
        runtime.context,
        scope.config,
        scope.run.events.listener or runtime.stream_writer,
        call.id,
        runtime.store,
        [tool.runs for tool in call.tools.values() if isinstance(tool.runs, BaseTool)],
        runtime.execution_info,
        runtime.server_info,
    )


def whole_arguments(tool: Tool, args: dict[str, Any], found: media.Attachments) -> dict[str, Any]:
    """A name becomes base64, or bytes for a parameter that takes those."""

    def whole(parameter: str, value: Any) -> Any:
        block = found.get(value, {}) if isinstance(value, str) else {}
        if "base64" in block and '"format": "binary"' in as_text(tool.parameters.get(parameter)):
            return base64.b64decode(block["base64"])
        return media.put_back(value, found)

    return {parameter: whole(parameter, value) for parameter, value in args.items()} if found else args


async def named_result(journal: Journal, returned: object, given: media.Attachments) -> Any:
    """The result as plain data. What the tool was `given` gets its name back wherever the result repeats it."""
    found: media.Attachments = {}
    value = media.set_aside_result(plain(media.from_bytes(returned, found)), found)
    await keep_from_tool(journal, found)
    data = {name: block["base64"] for name, block in given.items() if "base64" in block}

    def named(text: str) -> str:
        for name, whole in data.items():
            text = text.replace(whole, name)
        return text

    return map_text(value, named) if data else value


@asynccontextmanager
async def with_channels(scope: Scope, author: str) -> AsyncIterator[Scope]:
    """As in LangGraph, the code sees its own writes at once, and they count only if it ends well."""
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
