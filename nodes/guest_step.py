"""A workflow's node that runs a graph which is not an agent of ours. To the ledger, that is one call of a tool."""

from dataclasses import replace
from typing import Any

from langchain_core.runnables import RunnableConfig

from wayline.engine.calls.chain import enter_in_ledger, journaled
from wayline.engine.calls.repeats import hold_repeats
from wayline.engine.calls.request import CallTool, ToolCall, announce
from wayline.engine.run.scope import RUN, Run, Scope, chain
from wayline.engine.tools.arguments import Arguments
from wayline.engine.tools.policy import POLICY, ToolPolicy
from wayline.engine.tools.tool import Tool
from wayline.engine.tools.toolbox import Toolbox
from wayline.nodes.guest import Ending, Guest
from wayline.state.calls import ToolResult
from wayline.state.plain_data import plain
from wayline.state.trace import Record


async def run_as_step(guest: Guest, given: Any, config: RunnableConfig) -> tuple[Ending, list[Record]]:
    run: Run = config["configurable"][RUN]
    name, journal = str(guest.name), run.journal
    scope = Scope(journal.resolved(config), run).but(path=(*run.path, name))
    if not guest.is_opaque:
        return await guest.run(_inside(scope), given), scope.records
    tool = Tool(name, "", Arguments({}), getattr(guest.graph, POLICY, None) or ToolPolicy(), guest)
    stored, errors = f"result:{scope.key}", list[Exception | None]()

    async def run_graph(own: Scope, call: ToolCall) -> ToolResult:
        ending = await guest.run(_inside(own), given)
        errors.append(ending.error)
        await journal.write(stored, {"value": ending.result, "command": ending.command})
        return replace(ending.as_tool_result(name, may_have_acted=tool.may_write), command=None)

    call = ToolCall(name, name, _shown(given), Toolbox({name: tool}))
    observation = await journaled(chain(hold_repeats, _announced, enter_in_ledger, end=run_graph), scope, call)
    entry = journal.entries.get(stored)
    if entry is None or (observation.status == "done") != (entry["value"]["stop_reason"] == "done"):
        return Ending.stopped("failed", observation.value), scope.records  # the ledger held it back
    return Ending(entry["value"], entry["command"], next(iter(errors), None)), scope.records


def _inside(scope: Scope) -> Scope:
    """With a ledger of its own, as an agent has. A `finish` node would take a step that is under way for a doubt."""
    return scope.but(owner=scope.key) if scope.run.is_top_level else scope


async def _announced(inner: CallTool, scope: Scope, call: ToolCall) -> ToolResult:
    announce(scope, call)
    return await inner(scope, call)


def _shown(given: Any) -> dict[str, Any]:
    """The input as the ledger shows it. A conversation stands there by its last message."""
    args = dict(given) if isinstance(given, dict) else {"input": given}
    if isinstance(messages := args.get("messages"), list) and messages:
        args["messages"] = getattr(messages[-1], "text", messages[-1])
    return {name: plain(str(value) if isinstance(value, str) else value) for name, value in args.items()}
