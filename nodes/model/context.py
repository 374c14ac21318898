"""Fit a conversation to what providers accept, and to the model's context."""

from collections.abc import Sequence

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, SystemMessage, ToolMessage

from wayline.state.values import as_text, count_tokens

_OMITTED = "\n\n[Some earlier messages were left out to fit the context.]"


def text_of(message: AnyMessage) -> str:
    return message.content if isinstance(message.content, str) else str(message.text)


def estimate(messages: Sequence[AnyMessage]) -> int:
    return sum(map(_size, messages))


def _size(message: AnyMessage) -> int:
    size = 4 + count_tokens(text_of(message))
    if message.type == "ai":  # `isinstance` is slow on pydantic's classes, and this runs over the whole history
        for call in message.tool_calls:
            size += 8 + count_tokens(str(call["args"]))
    return size


def arrange(system: Sequence[str | None], messages: Sequence[AnyMessage]) -> list[AnyMessage]:
    """One system message, first, and a request that does not end on the model's own words."""
    parts = [*system, *(text_of(message) for message in messages if message.type == "system")]
    rest: list[AnyMessage] = [message for message in messages if message.type != "system"]
    if not rest or rest[-1].type == "ai":
        rest.append(HumanMessage("Go on with the task."))
    return [SystemMessage(text), *rest] if (text := "\n\n".join(filter(None, parts))) else rest


def fit(messages: list[AnyMessage], limit: int, task: AnyMessage | None) -> list[AnyMessage]:
    """Drop the oldest exchanges whole, never the task or the latest one. Then shorten the longest texts."""
    excess = estimate(messages) - limit
    if excess <= 0:
        return messages
    head = [message for message in messages[:1] if message.type == "system"]
    task = task or next(message for message in reversed(messages) if message.type == "human")
    at = next((i for i, message in enumerate(messages) if message is task), len(head))
    earlier, work = _exchanges(messages[len(head) : at], "human"), _exchanges(messages[at + 1 :], "ai")
    while excess > 0 and (earlier or len(work) > 1):
        excess -= estimate((earlier or work).pop(0))
    kept = [*head, *(m for group in earlier for m in group), messages[at], *(m for group in work for m in group)]
    if len(kept) < len(messages) and isinstance(task.content, str):
        kept = [_with_text(m, text_of(m) + _OMITTED) if m is messages[at] else m for m in kept]
    return _shorten(kept, excess) if excess > 0 else kept


def _exchanges(messages: Sequence[AnyMessage], opener: str) -> list[list[AnyMessage]]:
    groups: list[list[AnyMessage]] = []
    for message in messages:
        if message.type == opener or not groups:
            groups.append([])
        groups[-1].append(message)
    return groups


def _shorten(messages: list[AnyMessage], excess: int) -> list[AnyMessage]:
    """Cut the middle out of every text over one common cap, so that parallel results share the room."""
    sizes = [0 if m.type == "system" or not isinstance(m.content, str) else _size(m) for m in messages]
    cap = max(sizes)
    while cap > 64 and sum(max(0, size - cap - 16) for size in sizes) < excess:
        cap = cap * 9 // 10

    def cut(message: AnyMessage, size: int) -> AnyMessage:
        text = text_of(message)
        keep = len(text) * cap // size // 2
        return _with_text(message, f"{text[:keep]}\n[… cut to fit the context …]\n{text[len(text) - keep :]}")

    return [cut(message, size) if size > cap else message for message, size in zip(messages, sizes, strict=True)]


def _with_text(message: AnyMessage, text: str) -> AnyMessage:
    return message.model_copy(update={"content": text})


def paired(messages: Sequence[AnyMessage]) -> list[AnyMessage]:
    """Close each call that has no result, and drop each result that has no call. Ids may recur across turns."""
    valid: list[AnyMessage] = []
    waiting: list[str | None] = []
    for message in [*messages, None]:
        if isinstance(message, ToolMessage):
            if message.tool_call_id in waiting:
                waiting.remove(message.tool_call_id)
                valid.append(message)
            continue
        unknown = "Error: the run was interrupted, so the outcome of this call is unknown."
        valid += [ToolMessage(unknown, tool_call_id=as_text(id), status="error") for id in waiting]
        waiting = [call["id"] for call in message.tool_calls] if isinstance(message, AIMessage) else []
        valid += [message] if message else []
    return valid
