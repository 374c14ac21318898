"""An agent as another's tool."""

import uuid
from typing import Any

from wayline.nodes.runtime.durable import run_agent
from wayline.nodes.runtime.scope import Scope
from wayline.nodes.tools.policy import ToolPolicy, layered
from wayline.nodes.tools.summary import summary
from wayline.nodes.tools.tool import Tool
from wayline.state.calls import ToolResult
from wayline.state.errors import AuthorError
from wayline.state.values import digest


def agent_tool(agent: Any, policies: dict[str, ToolPolicy]) -> Tool:
    if not getattr(agent, "description", None):
        raise AuthorError(
            "An agent that is a tool needs build_agent(name=..., description=...), to say what it is for."
        )
    schema = {"type": "object", "properties": {"task": {"type": "string"}}, "required": ["task"]}
    gate = ToolPolicy(needs_approval=policies.get("*", ToolPolicy()).needs_approval)  # the rest is for functions
    return Tool(agent.name, agent.description, schema, layered(gate, None, policies.get(agent.name)), agent)


async def ask_agent(scope: Scope, tool: Tool, args: dict[str, Any]) -> ToolResult:
    """If it stops short, its caller is told what it wrote, and so is the agent when it is asked again."""
    if not args["task"].strip():
        return ToolResult("invalid", "The task is empty. Say what the agent should do.")
    own, journal = scope.branch("agent", tool.name).but(repairing=None), scope.run.journal
    setback = f"stopped short:{digest(own.run.place)}"
    counts = [entry["value"] for key, entry in list(journal.entries.items()) if key.startswith(setback)]
    own = own.but(writes_before=max([own.run.writes_before, *counts]))
    result = await run_agent(own, tool.runs, args["task"], is_step=False)
    if result["stop_reason"] != "done":
        problem = f"{tool.name} stopped short. {result['stop_detail']} Its best answer: {result['answer']}"
        await journal.write(f"{setback}:{uuid.uuid4().hex}", {"value": scope.run.ledger.count})
        made = [write for write in scope.run.ledger.writes() if write.path[: len(own.run.path)] == own.run.path]
        return ToolResult("failed", f"{problem}\n{summary(made)}".strip())
    return ToolResult("done", result["answer"] if result.get("output") is None else result["output"])
