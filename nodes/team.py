"""The nodes of a team: one that finds who has the conversation, and one for each agent's part in it."""

from collections.abc import Collection, Mapping
from typing import Any, cast

from langchain_core.messages import AnyMessage, RemoveMessage
from langchain_core.runnables import Runnable
from langgraph.channels import BinaryOperatorAggregate, DeltaChannel
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import Overwrite

from wayline.nodes import conversation
from wayline.nodes.hand_offs import HOLDER
from wayline.nodes.node import Node, stop
from wayline.nodes.runtime.effects import either
from wayline.nodes.runtime.extension import Extension
from wayline.nodes.runtime.scope import Scope
from wayline.nodes.setup import Setup
from wayline.nodes.tools.past_writes import WRITES, as_notes
from wayline.state.errors import AuthorError
from wayline.state.plan import Plan
from wayline.state.schema import AgentState
from wayline.state.trace import Finished, Routed
from wayline.state.values import choices

MAX_HAND_OFFS = 10
"""In one turn. The budget alone would not end agents that have no limit, or whose plans need no model."""
_ANSWER = ("answer", "output", "stop_reason", "stop_detail", "passed", "plan")


def checked_holder(holder: Any, names: Collection[str]) -> str:
    if holder not in list(names):
        raise AuthorError(f"The holder {holder!r} is not an agent of the team. {choices(str(holder), names)}")
    return str(holder)


def opening_node(setup: Setup, names: list[str]) -> Node:
    """Its outcome is `to` and the holder's name. A new conversation goes to the first agent."""

    async def begin(setup: Setup, state: AgentState, scope: Scope) -> AgentState:
        holder = checked_holder(state.get(HOLDER) or names[0], names)
        # The calls of a turn that was cut short never reached `messages`. Those of a plan are listed in a note.
        as_planned: AgentState = {**state, "plan": Plan(steps=[])} if state.get("goal") else state
        update = await conversation.begin(setup).work(setup, as_planned, scope)
        return cast("AgentState", {**update, HOLDER: holder, "outcome": f"to {holder}"})

    return Node(begin, setup, "fixed", opens=True, name="begin")


def member_node(setup: Setup, agent: Runnable[Any, Any], own: Setup, names: list[str]) -> Node:
    """Outcomes: `answer`, `stop`, or `to` and the next holder's name."""

    async def take_turn(setup: Setup, state: AgentState, scope: Scope) -> AgentState:
        before = cast("dict[str, Any]", state)
        given = {key: _whole(own.extension, key, before[key], {}) for key in own.extension.channels if key in before}
        config = scope.but().config  # with the run as this node sees it
        result: Any = await either(agent.invoke, agent.ainvoke, {**given, "messages": state["messages"]}, config)
        scope.records.extend(result["trace"])
        holder = checked_holder(result[HOLDER], names)
        shared = [key for key in own.extension.channels if key in result]
        update: Any = {key: _whole(own.extension, key, result[key], before) for key in shared}
        update["messages"] = _changes(state["messages"], result["messages"])
        if scope.run.live.for_parent():  # a tool has handed over to the graph around the team
            return {}
        if result.get("stop_reason"):
            return cast("AgentState", {**update, **_answered(scope, result)})
        scope.log(Routed(to=holder, reason=f"{own.name} handed the conversation over."))
        progress = state["progress"].but(turns=state["progress"].turns + 1, writes_before=scope.run.ledger.count)
        if progress.turns >= MAX_HAND_OFFS:
            update |= stop(
                "loop", f"The agents handed the conversation over {progress.turns} times, and none answered."
            )
        return cast("AgentState", {"outcome": f"to {holder}", "progress": progress, **update})

    return Node(take_turn, setup, "tools", opens=False, name=own.name)


def _answered(scope: Scope, result: Mapping[str, Any]) -> dict[str, Any]:
    update = {key: result.get(key) for key in _ANSWER} | {"goal": "", "outcome": "answer"}
    scope.log(Finished(answer=result["answer"], stop_reason=result["stop_reason"], stop_detail=result["stop_detail"]))
    if scope.run.is_top_level:
        update["ledger"] = writes = scope.run.ledger.writes()
        notes = result["messages"][-1].response_metadata
        if WRITES in notes:  # the other agents' own calls are in the conversation already
            notes[WRITES] = as_notes([write for write in writes if len(write.path) > len(scope.run.path) + 1])
    return update


def _whole(extension: Extension, key: str, value: Any, held: Mapping[str, Any]) -> Any:
    """A value that passes between the team and an agent has been through its reducer already."""
    channel = extension.channels[key]
    if isinstance(channel, BinaryOperatorAggregate) and not channel.is_available() and key not in held:
        return value  # a channel with no value yet keeps its first write as it is, even an `Overwrite`
    return Overwrite(value) if isinstance(channel, BinaryOperatorAggregate | DeltaChannel) else value


def _changes(before: list[AnyMessage], after: list[AnyMessage]) -> list[Any]:
    """The write that turns one conversation into the other. Mostly it only appends."""
    if [message.id for message in after[: len(before)]] != [message.id for message in before]:
        return [RemoveMessage(REMOVE_ALL_MESSAGES), *after]
    return [new for old, new in zip(before, after, strict=False) if old != new] + after[len(before) :]
