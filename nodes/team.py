"""The nodes of a team: finding who has the conversation, each agent's part in it, and the hand-off."""

from collections.abc import Collection, Mapping
from typing import Any, cast

from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import BaseTool, StructuredTool
from langgraph.channels import BinaryOperatorAggregate
from langgraph.prebuilt import ToolRuntime
from langgraph.pregel import Pregel
from langgraph.types import Command, Overwrite

from wayline.engine.calls.ledger_text import WRITES, as_notes
from wayline.engine.model.briefing import paragraphs
from wayline.engine.model.findings import findings
from wayline.engine.model.setup import Setup
from wayline.engine.run.child import run_child
from wayline.engine.run.live_state import Extension, has_reducer
from wayline.engine.run.own_writes import keeping_writes, writes_to
from wayline.engine.run.scope import Scope
from wayline.engine.tools.policy import ToolPolicy
from wayline.nodes import conversation
from wayline.nodes.conversation import HAS_ANSWER, messages_update, with_id
from wayline.nodes.node import Node, Work, node_factory, stop
from wayline.nodes.react import new_call_id
from wayline.state.errors import AuthorError
from wayline.state.plan import Plan
from wayline.state.schema import AgentState
from wayline.state.trace import Finished, Routed
from wayline.state.values import choices, wire_name

HOLDER = "holder"
"""The state key for the name of the agent that has the conversation."""
_PREFIX = "transfer_to_"
_MARK = "wayline_hand_off"


def hand_off_tool(giver: str, taker: str, description: str) -> BaseTool:
    def transfer(runtime: ToolRuntime[Any, Any]) -> Command[Any]:
        if _is_second_hand_off(runtime, giver, taker):
            raise ValueError("another call hands the conversation over already, and only one agent can have it")
        reply = ToolMessage(_hand_off_text(giver, taker), tool_call_id=runtime.tool_call_id)
        return Command(update={HOLDER: taker, "messages": [reply]})

    about = f"Hand the conversation to {taker}, who then answers the user. {description}"
    tool = StructuredTool.from_function(transfer, name=_PREFIX + taker, description=about, metadata={_MARK: True})
    return ToolPolicy(read_only=True)(tool)


def _hand_off_text(giver: str, taker: str) -> str:
    return f"{giver} has handed the conversation to {taker}. As {taker}, go on with what the user asked."


def _is_second_hand_off(runtime: ToolRuntime[Any, Any], giver: str, taker: str) -> bool:
    """Whether another hand-off takes precedence. The first in a reply stands, whichever of them runs first."""
    ours = {wire_name(tool.name) for tool in runtime.tools if _MARK in (tool.metadata or {})}
    calls = getattr(runtime.state["messages"][-1], "tool_calls", [])
    first = next((call for call in calls if call["name"] in ours), None)
    is_second = first is not None and first["name"] != wire_name(_PREFIX + taker)
    return is_second or runtime.state[HOLDER] not in (giver, taker)


def with_hand_off(work: Work) -> Work:
    """Wrap `work` so that its outcome is `hand_off` if its calls gave the conversation away. A stop still stops."""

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


@node_factory("fixed")
async def hand_off(setup: Setup, state: AgentState, scope: Scope) -> AgentState:
    """End this agent's part. A plan's calls are not in `messages`, so they are told there now. Outcome: `end`."""
    if not state.get("results") or scope.run.live.outer_is_leaving():
        return {"outcome": "end"}
    taker = cast("Mapping[str, str]", state)[HOLDER]
    call = {"id": new_call_id(), "name": wire_name(_PREFIX + taker), "args": {}}
    told = paragraphs(_hand_off_text(setup.name, taker), findings(state, scope.run, setup.tools, 2000))
    result = ToolMessage(told, tool_call_id=call["id"], name=call["name"], response_metadata={"read_only": True})
    return {"messages": [with_id(AIMessage("", tool_calls=[call])), with_id(result)], "outcome": "end"}


MAX_HAND_OFFS = 10
"""In one turn. The budget alone would not end agents that have no limit, or whose plans need no model."""
_ENDING = ("answer", "stop_reason", "stop_detail")
_ANSWER = (*_ENDING, "output", "passed", "plan")


def checked_holder(holder: Any, names: Collection[str]) -> str:
    if holder not in list(names):
        raise AuthorError(f"The holder {holder!r} is not an agent of the team. {choices(str(holder), names)}")
    return str(holder)


def begin_node(setup: Setup, names: list[str]) -> Node:
    """Make the team's first node. Its outcome is `to` and the holder's name, at first the first agent's."""

    async def begin(setup: Setup, state: AgentState, scope: Scope) -> AgentState:
        holder = checked_holder(state.get(HOLDER) or names[0], names)
        # The calls of a turn that was cut short never reached `messages`. Those of a plan are listed in a note.
        as_planned: AgentState = {**state, "plan": Plan(steps=[])} if state.get("goal") else state
        update = await conversation.begin(setup).work(setup, as_planned, scope)
        return cast("AgentState", {**update, HOLDER: holder, "outcome": f"to {holder}"})

    return Node(begin, setup, "fixed", opens=True, name="begin")


def member_node(setup: Setup, agent: Pregel[Any, Any, Any, Any], own: Setup, names: list[str]) -> Node:
    """Make the node that runs one agent. Outcomes: `answer`, `stop`, or `to` and the next holder's name."""
    reduced = [key for key, channel in own.extension.channels.items() if has_reducer(channel)]
    agent = keeping_writes(agent, reduced)

    async def take_turn(setup: Setup, state: AgentState, scope: Scope) -> AgentState:
        live = scope.run.live  # if the team is a subagent, this has its caller's values of the keys that they share
        before = {key: value for key, value in live.values().items() if key in state or key in own.extension.public}
        given = {key: _as_overwrite(own.extension, key, before[key]) for key in own.extension.channels if key in before}
        result = (await run_child(scope, agent, {**given, "messages": state["messages"]})).result
        holder = checked_holder(result[HOLDER], names)
        update: Any = {HOLDER: holder, "messages": messages_update(state["messages"], result["messages"])}
        if scope.run.live.for_parent():  # a tool has handed over to the graph around the team
            return {}
        for key in (key for key in own.extension.channels if key in result and key != HOLDER):
            if key in reduced:
                for write in writes_to(key, result) if key in before else [result[key]]:
                    await live.update(scope.key, {key: write}, own.name)
            elif key not in before or result[key] is not before[key]:
                await live.update(scope.key, {key: result[key]}, own.name)
        if result.get("stop_reason"):
            return cast("AgentState", {**update, **_answered(scope, result)})
        scope.log(Routed(to=holder, reason=f"{own.name} handed the conversation over."))
        progress = state["progress"].but(turns=state["progress"].turns + 1, writes_before=scope.run.ledger.count)
        if progress.turns >= MAX_HAND_OFFS:
            update |= stop(
                "loop", f"The agents handed the conversation over {progress.turns} times, and none answered."
            )
        return cast("AgentState", {"outcome": f"to {holder}", "progress": progress, **update})

    return Node(take_turn, setup, "tools", name=own.name)


def _answered(scope: Scope, result: Mapping[str, Any]) -> dict[str, Any]:
    update = {key: result.get(key) for key in _ANSWER} | {"goal": "", "outcome": "answer"}
    notes, ending = result["messages"][-1].response_metadata, {key: result[key] for key in _ENDING}
    scope.log(Finished(**ending, has_answer=notes.get(HAS_ANSWER, True)))
    if scope.run.is_top_level:
        update["ledger"] = writes = scope.run.ledger.writes()
        if WRITES in notes:  # the other agents' own calls are in the conversation already
            notes[WRITES] = as_notes([write for write in writes if len(write.path) > len(scope.run.path) + 1])
    return update


def _as_overwrite(extension: Extension, key: str, value: Any) -> Any:
    """Return a write that bypasses the key's reducer, which the value has been through already."""
    channel = extension.channels[key]
    if isinstance(channel, BinaryOperatorAggregate) and not channel.is_available():
        return value  # a channel with no value yet keeps its first write as it is, even an `Overwrite`
    return Overwrite(value) if has_reducer(channel) else value
