"""A `Command` that a tool returns: its result, and its changes to the state."""

from dataclasses import replace
from typing import Any

from langchain_core.messages import ToolMessage
from langgraph.types import Command

from wayline.nodes.runtime.live_state import BadUpdate, as_messages, update_of
from wayline.nodes.runtime.scope import Scope
from wayline.nodes.tools.request import ToolCall


def split(command: Command[Any], call: ToolCall) -> tuple[ToolMessage, Command[Any]]:
    """The message that answers the call, and the rest. A parent graph gets its command whole."""
    update = update_of(command)
    messages = as_messages(update.pop("messages", []))
    answers = [m for m in messages if isinstance(m, ToolMessage) and m.tool_call_id == call.id]
    answer = answers[-1] if answers else ToolMessage("Done.", tool_call_id=call.id)
    if command.graph == Command.PARENT:
        return answer, command
    if others := [message for message in messages if message not in answers]:
        update["messages"] = others
    return answer, replace(command, update=update)


async def apply(scope: Scope, call: ToolCall, command: Command[Any]) -> None:
    if command.graph == Command.PARENT:
        await scope.run.live.send_to_parent(scope.key, command)
    elif command.goto:
        raise BadUpdate(
            f"{call.name} returned a Command with a goto, which cannot lead to a node of the agent. To end with the "
            "tool's result, set return_direct=True. For a node of the graph around it, add graph=Command.PARENT."
        )
    else:
        await scope.run.live.update(scope.key, update_of(command), f"The tool {call.name}")
