"""An agent as another's tool."""

import uuid
from abc import abstractmethod
from dataclasses import replace
from typing import Any

from langchain_core.runnables import Runnable

from wayline.engine.calls.ledger_text import summary
from wayline.engine.run.durable import run_agent
from wayline.engine.run.scope import Scope
from wayline.engine.tools.tool import Tool
from wayline.state.calls import ToolResult
from wayline.state.values import digest


class Adapter(Runnable[Any, Any]):
    """Stands in for a graph that is not an agent of ours. It meters model calls, so it is made in a layer above."""

    takes_task: bool
    """Whether it is asked in words, as opposed to called with arguments."""
    is_opaque: bool
    """Whether it may write where the ledger does not see it. A call of it is then one write."""

    @abstractmethod
    async def ask(self, scope: Scope, tool: Tool, args: dict[str, Any]) -> ToolResult: ...


async def ask_agent(scope: Scope, tool: Tool, args: dict[str, Any]) -> ToolResult:
    """If it stops short, its caller is told what it wrote, and so is the agent when it is asked again."""
    if tool.is_agent and not args["task"].strip():
        return ToolResult("invalid", "The task is empty. Say what the agent should do.")
    own, journal = scope.branch("agent", tool.name).but(repairing=None), scope.run.journal
    setback = f"stopped short:{digest(own.run.place)}"
    counts = [entry["value"] for key, entry in list(journal.entries.items()) if key.startswith(setback)]
    own = own.but(writes_before=max([own.run.writes_before, *counts]))
    result = await (tool.runs.ask(own, tool, args) if isinstance(tool.runs, Adapter) else _ask(own, tool, args["task"]))
    if result.status == "done":
        return result
    await journal.write(f"{setback}:{uuid.uuid4().hex}", {"value": scope.run.ledger.count})
    made = [write for write in scope.run.ledger.writes() if write.path[: len(own.run.path)] == own.run.path]
    return replace(result, value=f"{result.value}\n{summary(made)}".strip())


async def _ask(scope: Scope, tool: Tool, task: str) -> ToolResult:
    result = await run_agent(scope, tool.runs, task, is_step=False)
    if result["stop_reason"] != "done":
        problem = f"{tool.name} stopped short. {result['stop_detail']} Its best answer: {result['answer']}"
        return ToolResult("failed", problem)
    return ToolResult("done", result["answer"] if result.get("output") is None else result["output"])
