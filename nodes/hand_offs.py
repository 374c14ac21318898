"""One agent's side of a hand-off: the tools that name the next holder, and the node that ends its part."""

import uuid
from collections.abc import Mapping
from typing import Any, cast

from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import BaseTool, StructuredTool
from langgraph.prebuilt import ToolRuntime
from langgraph.types import Command

from wayline.nodes.conversation import identified
from wayline.nodes.model.briefing import paragraphs
from wayline.nodes.model.evidence import findings
from wayline.nodes.node import Work, node
from wayline.nodes.runtime.scope import Scope
from wayline.nodes.setup import Setup
from wayline.nodes.tools.policy import ToolPolicy
from wayline.nodes.tools.tool import wire_name
from wayline.state.schema import AgentState

HOLDER = "holder"
"""The state key for the name of the agent that has the conversation."""
_PREFIX = "transfer_to_"
_MARK = "wayline_hand_off"


def hand_off_tool(giver: str, taker: str, description: str) -> BaseTool:
    def transfer(runtime: ToolRuntime[Any, Any]) -> Command[Any]:
        if _rival(runtime, giver, taker):
            raise ValueError("another call hands the conversation over already, and only one agent can have it")
        reply = ToolMessage(_handed(giver, taker), tool_call_id=runtime.tool_call_id)
        return Command(update={HOLDER: taker, "messages": [reply]})

    about = f"Hand the conversation to {taker}, who then answers the user. {description}"
    tool = StructuredTool.from_function(transfer, name=_PREFIX + taker, description=about, metadata={_MARK: True})
    return ToolPolicy(read_only=True)(tool)


def _handed(giver: str, taker: str) -> str:
    return f"{giver} has handed the conversation to {taker}. As {taker}, go on with what the user asked."


def _rival(runtime: ToolRuntime[Any, Any], giver: str, taker: str) -> bool:
    """Of the hand-offs in one reply, the first stands, whichever of them runs first."""
    ours = {wire_name(tool.name) for tool in runtime.tools if _MARK in (tool.metadata or {})}
    calls = getattr(runtime.state["messages"][-1], "tool_calls", [])
    first = next((call for call in calls if call["name"] in ours), None)
    is_second = first is not None and first["name"] != wire_name(_PREFIX + taker)
    return is_second or runtime.state[HOLDER] not in (giver, taker)


def unless_handed(work: Work) -> Work:
    """`work`, with the outcome `hand_off` if its calls gave the conversation away. A stop still stops."""

    async def checked(setup: Setup, state: AgentState, scope: Scope) -> AgentState:
        update = await work(setup, state, scope)
        has_stopped = update["outcome"] == "stop" or any(
            result.status == "stopped" for result in update.get("results", {}).values()
        )
        is_handed = scope.run.live.values()[HOLDER] != setup.name or scope.run.live.outer_is_leaving()
        if has_stopped or not is_handed:
            return update
        return {**update, "outcome": "hand_off"}

    return checked


@node("fixed")
async def hand_off(setup: Setup, state: AgentState, scope: Scope) -> AgentState:
    """End this agent's part. A plan's calls are not in `messages`, so they are told there now. Outcome: `end`."""
    if not state.get("results") or scope.run.live.outer_is_leaving():
        return {"outcome": "end"}
    taker = cast("Mapping[str, str]", state)[HOLDER]
    call = {"id": uuid.uuid4().hex[:9], "name": wire_name(_PREFIX + taker), "args": {}}
    told = paragraphs(_handed(setup.name, taker), findings(state, scope.run, setup.tools, 2000))
    result = ToolMessage(told, tool_call_id=call["id"], name=call["name"], response_metadata={"read_only": True})
    return {"messages": [identified(AIMessage("", tool_calls=[call])), identified(result)], "outcome": "end"}
