"""An agent as another's tool."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any

from langchain_core.runnables import Runnable

from wayline.engine.calls.ledger_text import summary
from wayline.engine.run.child import run_agent
from wayline.engine.run.entries import Setback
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
    place = digest(own.run.place)
    own = own.but(writes_before=max([own.run.writes_before, *(s.writes for s in journal.entries(Setback, place))]))
    if isinstance(tool.runs, Adapter):
        result = await tool.runs.ask(own, tool, args)
    else:
        ending = await run_agent(own, tool.runs, args["task"], is_step=False)
        result = ending.as_tool_result(tool.name, note=f" Its best answer: {ending.result.get('answer')}")
    if result.status == "done":
        return result
    await journal.append(Setback(key=place, writes=scope.run.ledger.count))
    made = [write for write in scope.run.ledger.writes() if write.path[: len(own.run.path)] == own.run.path]
    return replace(result, value=f"{result.value}\n{summary(made)}".strip())
