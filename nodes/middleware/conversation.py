"""The conversation as a hook sees and changes it, and as the state keeps it.

A hook sees the model's last reply, and any answers that hooks gave to its calls, at the end of `messages`. The state
keeps that reply apart, as `pending`, until its calls have their results.
"""

from collections.abc import Sequence
from typing import Any, cast

from langchain_core.messages import AIMessage, AnyMessage, ToolMessage

from wayline.engine.model.messages import SUMMARY, paired, text_of
from wayline.engine.run.live_state import as_messages
from wayline.engine.tools.tool import wire_name
from wayline.engine.tools.toolbox import Toolbox
from wayline.nodes.conversation import continues, messages_update
from wayline.nodes.react import ANSWERED, PROBLEMS, WITHHELD
from wayline.state.schema import AgentState


def with_reply(messages: Sequence[AnyMessage], reply: AIMessage | None, tools: Toolbox) -> list[AnyMessage]:
    """Return the messages that a hook sees: the history, then the pending reply and any answers to its calls.

    Calls have their tools' own names, which a guard goes by. All are copies, since hooks change them in place.
    """
    shown = [message.model_copy() for message in messages]
    if reply is None:
        return shown
    calls = [{**c, "name": tool.name if (tool := tools.find(c["name"])) else c["name"]} for c in reply.tool_calls]
    answers = [ToolMessage(**said, tool_call_id=id) for id, said in reply.response_metadata.get(ANSWERED, {}).items()]
    return [*shown, *cast("Any", as_messages([reply.model_copy(update={"tool_calls": calls}), *answers]))]


def split_reply(
    messages: Sequence[AnyMessage], history: Sequence[AnyMessage]
) -> tuple[list[AnyMessage], AIMessage | None]:
    """Undo `with_reply`. There is no reply if the user has the last word, or if the last reply is in `history`."""
    at = next((at for at in range(len(messages) - 1, -1, -1) if messages[at].type != "tool"), -1)
    reply = messages[at] if messages else None
    if not isinstance(reply, AIMessage) or any(reply.id == old.id for old in history):
        return paired(messages), None
    answers = {m.tool_call_id: {"content": m.text, "status": m.status} for m in messages[at:] if m.type == "tool"}
    notes = {**reply.response_metadata, ANSWERED: answers}
    if not answers:
        del notes[ANSWERED]
    calls = [{**call, "name": wire_name(call["name"])} for call in reply.tool_calls]
    return paired(messages[:at]), reply.model_copy(update={"tool_calls": calls, "response_metadata": notes})


def with_notes(reply: AIMessage, original: AIMessage) -> AIMessage:
    """Copy the marks on calls that must not run to a reply that middleware has built anew, as redaction does."""
    names = {call["id"]: wire_name(call["name"]) for call in original.tool_calls}
    kept = {call["id"] for call in reply.tool_calls if names.get(call["id"]) == wire_name(call["name"])}
    old, notes = original.response_metadata, dict(reply.response_metadata)
    if problems := {id: problem for id, problem in old.get(PROBLEMS, {}).items() if id in kept}:
        notes.setdefault(PROBLEMS, problems)
    if kept and WITHHELD in old:
        notes.setdefault(WITHHELD, old[WITHHELD])
    return reply.model_copy(update={"response_metadata": notes})


def changed_to(state: AgentState, messages: list[AnyMessage]) -> AgentState:
    """Return the update that makes these the state's messages, and keeps the task and its index in step."""
    old, progress = state["messages"], state["progress"]
    messages = cast("list[AnyMessage]", as_messages(messages))
    if not continues(old, messages):
        messages = [_without_summary(message) for message in messages]
    if not (written := messages_update(old, messages)):
        return {}
    task = old[progress.first_message]
    humans = [at for at, message in enumerate(messages) if message.type == "human"]
    at = next((at for at, message in enumerate(messages) if message.id == task.id), humans[-1] if humans else 0)
    update: AgentState = {"messages": written, "progress": progress.but(first_message=at)}
    if task.type != "human":  # as after a hand-off, where the user asked before the work that is there already
        asked = next((message for message in reversed(old[: progress.first_message]) if message.type == "human"), task)
        now = next((message for message in messages if message.id == asked.id), asked)
        return update if text_of(now) == text_of(asked) else {**update, "goal": text_of(now).strip()}
    if messages and (goal := text_of(messages[at]).strip()) != text_of(task).strip() and _is_task(messages, at, state):
        update["goal"] = goal
    return update


def _is_task(messages: list[AnyMessage], at: int, state: AgentState) -> bool:
    """Whether the message at `at` is the task. A new one there is, before any work; later it may be a summary."""
    old, first = state["messages"], state["progress"].first_message
    return messages[at].id == old[first].id or first == len(old) - 1


def _without_summary(message: AnyMessage) -> AnyMessage:
    """Remove our summary from a message, since the messages that it stands for have changed."""
    notes = {key: note for key, note in message.response_metadata.items() if key != SUMMARY}
    return message.model_copy(update={"response_metadata": notes})
