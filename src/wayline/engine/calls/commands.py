"""A `Command` that a tool returns: its result, and its changes to the state."""

from dataclasses import replace
from typing import Any

from langchain_core.messages import BaseMessage, ToolMessage
from langgraph.types import Command

from wayline.engine.calls.request import ToolCall
from wayline.engine.run.live_state import BadUpdate, as_messages, writes_of
from wayline.engine.run.scope import Scope


def joined(returned: Any) -> Any:
    """A list of commands, and of messages for them, as one command. Anything else as it is."""
    parts = returned if isinstance(returned, list) else []
    if not (commands := [part for part in parts if isinstance(part, Command)]):
        return returned
    if len(parts) == 1:
        return commands[0]
    if any(command.goto or command.graph for command in commands):
        raise BadUpdate("A Command with a goto or a graph must be returned alone, and not in a list.")
    updates = [writes_of(part) if isinstance(part, Command) else [("messages", [part])] for part in parts]
    return Command(update=[write for update in updates for write in update])


def with_messages(command: Command[Any], messages: list[BaseMessage]) -> Command[Any]:
    """With these in place of its own. The update is a dict, unless a key recurs."""
    writes = [(key, value) for key, value in writes_of(command) if key != "messages"]
    if messages:
        writes.append(("messages", messages))
    return replace(command, update=dict(writes) if len(dict(writes)) == len(writes) else writes)


def messages_of(command: Command[Any]) -> list[BaseMessage]:
    return [message for key, value in writes_of(command) if key == "messages" for message in as_messages(value)]


def split(command: Command[Any], call: ToolCall) -> tuple[ToolMessage, Command[Any]]:
    """The message that answers the call, and the rest. A parent graph gets its command whole."""
    messages = messages_of(command)
    answers = [m for m in messages if isinstance(m, ToolMessage) and m.tool_call_id == call.id]
    answer = answers[-1] if answers else ToolMessage("Done.", tool_call_id=call.id)
    if command.graph == Command.PARENT:
        return answer, command
    return answer, with_messages(command, [message for message in messages if message not in answers])


async def apply(scope: Scope, call: ToolCall, command: Command[Any]) -> None:
    if command.graph == Command.PARENT:
        await scope.run.live.send_to_parent(scope.key, command)
    elif command.goto:
        raise BadUpdate(
            f"{call.name} returned a Command with a goto, which cannot lead to a node of the agent. To end with the "
            "tool's result, set return_direct=True. For a node of the graph around it, add graph=Command.PARENT."
        )
    else:
        updates = [command.update] if isinstance(command.update, dict) else [{k: v} for k, v in writes_of(command)]
        for update in updates:
            await scope.run.live.update(scope.key, update, f"The tool {call.name}")
