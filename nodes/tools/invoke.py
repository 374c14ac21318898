"""The end of the tool chain: run the user's function or agent, once, within its time."""

import uuid
from functools import partial
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, InjectedToolCallId, StructuredTool
from langchain_core.tools import Tool as SimpleTool
from langgraph.prebuilt import InjectedStore, ToolRuntime
from langgraph.types import Command

from wayline.nodes.runtime import internals
from wayline.nodes.runtime.durable import run_agent
from wayline.nodes.runtime.effects import within
from wayline.nodes.runtime.scope import Scope
from wayline.nodes.tools.attachments import named_result, whole_arguments
from wayline.nodes.tools.request import ToolCall
from wayline.nodes.tools.summary import summary
from wayline.nodes.tools.tool import IDEMPOTENCY_KEY
from wayline.state.calls import ToolResult
from wayline.state.media import names_in, standard
from wayline.state.references import structured
from wayline.state.values import digest, plain


async def invoke(scope: Scope, call: ToolCall) -> ToolResult:
    tool = call.tool.runs
    if not isinstance(tool, BaseTool):
        return await _ask_agent(scope, call)
    journal, names = scope.run.journal, names_in(str(call.args))
    attached = await journal.stored.read(names)
    if unknown := [name for name in names if name not in attached]:
        return ToolResult("failed", f"The call was not run: nothing is stored as {unknown[0]}. Copy the name exactly.")
    given = {**whole_arguments(call.tool, call.args, attached), **_injected(scope, call)}
    if tool.response_format != "content" or tool.handle_tool_error or InjectedToolCallId in call.tool.injected.values():
        given = {"type": "tool_call", "id": call.id, "name": tool.name, "args": given}  # the reply then has a status
    has_sync, has_async = _forms(tool)
    limits = [seconds for seconds in (call.tool.policy.timeout, scope.run.meter.seconds_left()) if seconds is not None]
    returned = await within(
        min(limits, default=None),
        partial(tool.invoke, given, scope.config) if has_sync else None,
        partial(tool.ainvoke, given, scope.config) if has_async else None,
    )
    if isinstance(returned, Command):
        raise TypeError("the tool returned a Command, which Wayline does not apply. Return a value instead")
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
    runtime, found = internals.runtime(scope.config), dict[str, Any]()
    for name, wanted in call.tool.injected.items():
        if wanted is ToolRuntime:
            writer = scope.run.events.listener or runtime.stream_writer
            found[name] = ToolRuntime({}, runtime.context, scope.config, writer, call.id, runtime.store)
        elif wanted is InjectedStore:
            found[name] = runtime.store
        elif wanted == IDEMPOTENCY_KEY:
            found[name] = call.key
    return found


async def _ask_agent(scope: Scope, call: ToolCall) -> ToolResult:
    """If it stops short, its caller is told what it wrote, and so is the agent when it is asked again."""
    if not call.args["task"].strip():
        return ToolResult("invalid", "The task is empty. Say what the agent should do.")
    own, journal = scope.branch("agent", call.name).but(repairing=None), scope.run.journal
    setback = f"stopped short:{digest(own.run.place)}"
    counts = [entry["value"] for key, entry in list(journal.entries.items()) if key.startswith(setback)]
    own = own.but(writes_before=max([own.run.writes_before, *counts]))
    result = await run_agent(own, call.tool.runs, call.args["task"], is_step=False)
    if result["stop_reason"] != "done":
        problem = f"{call.name} stopped short. {result['stop_detail']} Its best answer: {result['answer']}"
        await journal.write(f"{setback}:{uuid.uuid4().hex}", {"value": scope.run.ledger.count})
        made = [write for write in scope.run.ledger.writes() if write.path[: len(own.run.path)] == own.run.path]
        return ToolResult("failed", f"{problem}\n{summary(made)}".strip())
    return ToolResult("done", result["answer"] if result.get("output") is None else result["output"])
