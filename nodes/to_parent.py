"""A tool's `Command(graph=Command.PARENT)` ends the agent in mid-turn. This adds what the parent would lose by that."""

from dataclasses import replace
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langgraph.types import Command

from wayline.engine.model.briefing import paragraphs
from wayline.engine.model.evidence import findings
from wayline.engine.run.live_state import as_messages, update_of
from wayline.engine.run.scope import Scope
from wayline.engine.tools.tool import wire_name
from wayline.engine.tools.toolbox import Toolbox
from wayline.state.schema import AgentState
from wayline.state.trace import Observation, Record


def completed(command: Command[Any], state: AgentState, last: AgentState, scope: Scope, tools: Toolbox) -> Command[Any]:
    """`last` is the update that the agent's node would have made."""
    update = AgentUpdate(update_of(command))
    update.trace = [*state.get("trace", []), *scope.records]
    if isinstance(update.get("messages"), list):
        sent = as_messages(update["messages"])
        if last.get("results"):
            update["messages"] = _with_plan(sent, scope, findings({**state, **last}, scope.run, tools, 2000))
        elif reply := state.get("pending"):
            update["messages"] = _with_round(sent, reply, list(last.get("messages", [])))
    return replace(command, update=update)


def _with_round(sent: list[BaseMessage], reply: AIMessage, made: list[BaseMessage]) -> list[BaseMessage]:
    """If the tool passes on its own call or result, the whole reply goes along, with the results of its other calls."""
    results = {message.tool_call_id: message for message in made if isinstance(message, ToolMessage)}
    before, after = list(sent), list[BaseMessage]()
    while before and not _is_of_round(before[-1], reply):
        after.insert(0, before.pop())
    if not before or not results:
        return sent
    while before and isinstance(own := before[-1], ToolMessage) and _is_of_round(own, reply):
        results[own.tool_call_id] = own
        before.pop()
    if not before or before[-1].id != reply.id:
        before.append(reply)
    return [*before, *results.values(), *after]


def _is_of_round(message: BaseMessage, reply: AIMessage) -> bool:
    if isinstance(message, ToolMessage):
        return any(call["id"] == message.tool_call_id for call in reply.tool_calls)
    return message.id == reply.id


def _with_plan(sent: list[BaseMessage], scope: Scope, found: str) -> list[BaseMessage]:
    """A plan's calls are not in `messages`. So the tool's result gets a call before it, and tells of the others."""
    calls = {record.id: record for record in scope.records if isinstance(record, Observation)}
    result = sent[-1] if sent else None
    if not isinstance(result, ToolMessage) or (call := calls.get(result.tool_call_id)) is None:
        return sent
    id = wire_name(call.id)
    asked = AIMessage("", tool_calls=[{"id": id, "name": wire_name(call.tool), "args": call.args}])
    told = result.model_copy(update={"content": paragraphs(result.text, found), "tool_call_id": id})
    return [*sent[:-1], *as_messages([asked, told])]


class AgentUpdate(dict[str, Any]):
    """What an agent's node writes, with the agent's trace on the side."""

    trace: list[Record]
