"""Run one tool call. ReAct turns and plan steps both come through here."""

import time
import uuid
from functools import partial
from typing import Any, cast

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, InjectedToolCallId, StructuredTool
from langchain_core.tools import Tool as SimpleTool
from langgraph.errors import GraphBubbleUp
from langgraph.prebuilt import InjectedStore, ToolRuntime
from langgraph.types import Command

from wayline.nodes.runtime import internals
from wayline.nodes.runtime.effects import TimeUp, join, sleep, within
from wayline.nodes.runtime.meter import TOOL_CALL, OutOfBudget
from wayline.nodes.runtime.scope import Scope
from wayline.nodes.tools.approval import decide
from wayline.nodes.tools.tool import IDEMPOTENCY_KEY, Tool
from wayline.nodes.tools.toolbox import Toolbox
from wayline.state.errors import ProviderError
from wayline.state.trace import Call, Observation, Repair
from wayline.state.values import clip, digest, plain

Outcome = tuple[Any, Any]
"""An observation's status and value."""


async def call_tool(scope: Scope, tools: Toolbox, id: str, name: str, args: dict[str, Any]) -> Observation:
    """Make the call once, in a branch of its own. Whatever the tool does wrong becomes the observation."""
    await scope.remember(lambda own: _call(own, tools, id, name, args))
    return cast("Observation", scope.run.journal.entries[scope.key]["records"][-1])


async def _call(scope: Scope, tools: Toolbox, id: str, name: str, args: dict[str, Any]) -> None:
    tool, decision = tools.find(name), None
    if tool:
        name, args = tool.name, tool.bind(args)
    problem = tool.problems(args) if tool else tools.unknown(name)
    if tool and not problem and name in scope.run.approve:
        decision = await decide(scope, tool, id, args)
        args = plain(decision["edited_action"]["args"]) if decision["type"] == "edit" else args
    early = scope.run.early.pop(scope.run.place, None)
    early = early if early and (early.tool, early.args) == (name, args) else None
    began = scope.log(Call(id=id, tool=name, args=args, at=early.began if early else time.time())).at
    if not tool or problem:
        status, value = cast("Outcome", ("invalid", problem))
    elif decision and decision["type"] == "reject":
        status, value = "rejected", f"A person rejected this call. Do not try it again. {decision.get('message', '')}"
    elif decision and decision["type"] == "respond":
        status, value = "done", decision["message"]
    elif early and (outcome := early.outcome or await join(early.job)):
        (status, value), scope.charge = outcome, TOOL_CALL
        if early.job is None:
            scope.run.meter.add(TOOL_CALL)
        for record in early.scope.records:
            scope.log(record)
    else:
        status, value = await run_tool(scope, tool, id, args)
    observation = Observation(id=id, tool=name, args=args, status=status, value=plain(value), at=began)
    observation.seconds = ((early and early.ended) or time.time()) - began
    observation.read_only = bool(tool and tool.policy.read_only)
    observation.artifact = scope.artifact
    observation.decision = decision["type"] if decision else None
    scope.log(observation)


async def run_tool(scope: Scope, tool: Tool, id: str, args: dict[str, Any]) -> Outcome:
    scope.check_wanted()
    try:
        scope.run.meter.take_tool_call()
        scope.charge = TOOL_CALL
        return await (
            _run_agent(scope, tool, args["task"]) if tool.is_agent else _run_with_retries(scope, tool, id, args)
        )
    except OutOfBudget as error:
        return "stopped", str(error)


async def _run_agent(scope: Scope, tool: Tool, task: str) -> Outcome:
    if not task.strip():
        return "invalid", "The task is empty. Say what the agent should do."
    result = await scope.branch("agent", tool.name).run_agent(tool.runs, task)
    if result["stop_reason"] != "done":
        return "failed", f"{tool.name} stopped short. {result['stop_detail']} Its best answer: {result['answer']}"
    return "done", result["answer"] if result.get("output") is None else result["output"]


async def _run_with_retries(scope: Scope, tool: Tool, id: str, args: dict[str, Any]) -> Outcome:
    policy, meter = tool.policy, scope.run.meter
    waits = [policy.backoff * 2**n for n in range(policy.retries if policy.safe_to_repeat else 0)]
    while True:
        timeout = min((t for t in (policy.timeout, meter.seconds_left()) if t is not None), default=None)
        try:
            return await _invoke(scope, tool, id, args, timeout)
        except (GraphBubbleUp, ProviderError):
            raise
        except TimeUp:
            meter.check_time()
            problem = f"{tool.name} gave no result within {timeout:g} seconds. It may still take effect."
        except (Exception, SystemExit) as error:
            problem = clip(f"{type(error).__name__}: {error}", policy.max_result)
        if not waits:
            return "failed", problem
        meter.check_time(waits[0])
        scope.log(Repair(text=f"Trying {tool.name} again in {waits[0]:g} s, after: {clip(problem, 200)}"))
        await sleep(waits.pop(0))
        scope.check_wanted()


async def _invoke(scope: Scope, ours: Tool, id: str, args: dict[str, Any], timeout: float | None) -> Outcome:
    tool = cast("BaseTool", ours.runs)
    given: dict[str, Any] = {**args, **_injected(scope, ours, id)}
    if tool.response_format != "content" or tool.handle_tool_error or InjectedToolCallId in ours.injected.values():
        given = {"type": "tool_call", "id": id, "name": tool.name, "args": given}  # the reply then carries a status
    if isinstance(tool, StructuredTool | SimpleTool):
        has_sync, has_async = tool.func is not None, tool.coroutine is not None
    else:
        has_sync, has_async = True, type(tool)._arun is not BaseTool._arun
    sync, async_ = partial(tool.invoke, given, scope.config), partial(tool.ainvoke, given, scope.config)
    result = await within(timeout, sync if has_sync else None, async_ if has_async else None)
    if isinstance(result, Command):
        raise TypeError("the tool returned a Command, which Wayline does not apply. Return a value instead")
    if isinstance(result, ToolMessage):
        scope.artifact = plain(result.artifact)
        return "failed" if result.status == "error" else "done", result.text or result.content
    return "done", plain(result)


def _injected(scope: Scope, tool: Tool, id: str) -> dict[str, Any]:
    """The arguments that come from us, never from the model."""
    runtime, found = internals.runtime(scope.config), dict[str, Any]()
    for name, wanted in tool.injected.items():
        if wanted is ToolRuntime:
            writer = scope.run.audience.listener or runtime.stream_writer
            found[name] = ToolRuntime({}, runtime.context, scope.config, writer, id, runtime.store)
        elif wanted is InjectedStore:
            found[name] = runtime.store
        elif wanted == IDEMPOTENCY_KEY:
            found[name] = str(uuid.UUID(digest(scope.config["configurable"].get("thread_id"), scope.key)))
    return found
