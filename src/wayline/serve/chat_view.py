"""What a chat page needs of a paused thread's newest state, which it reads from the history."""

from typing import Any

from langchain_core.messages import AIMessage
from langgraph.types import StateSnapshot

from wayline.serve import buttons, shapes


def for_chat(state: dict[str, Any], snapshot: StateSnapshot) -> None:
    """Change a state that is in the protocol's shape already."""
    if len(batch := buttons.batch_of(snapshot.interrupts)) > 1:
        _show_together(state, batch[0].id, shapes.wire(buttons.buttons_of(batch)))
    messages = state["values"].get("messages") if isinstance(state["values"], dict) else None
    if snapshot.interrupts and messages and isinstance(messages[-1], dict) and messages[-1].get("type") == "human":
        # The page shows a question only under an assistant's message, and ours joins the others with its results.
        waiting = AIMessage("", id=f"waiting-{state['checkpoint']['checkpoint_id']}")
        messages.append(shapes.wire(snapshot.values.get("pending") or waiting))


def _show_together(state: dict[str, Any], first: str, together: dict[str, Any]) -> None:
    """The first card gets every call. Each card still begins with its own, for pages that show only that."""
    for task in state["tasks"]:
        for question in task["interrupts"]:
            if question["id"] == first:
                question["value"] |= together
