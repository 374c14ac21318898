"""A conversation in the shape that every provider accepts, and its size.

A long conversation is sent as a `Window`: a summary of what is old, and the rest as it is. The summary is a note on the
first message that it does not cover. So it travels with `messages`, and goes when that message is removed.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, SystemMessage, ToolMessage

from wayline.state.media import names_in
from wayline.state.values import as_text, count_tokens


def text_of(message: AnyMessage) -> str:
    return message.content if isinstance(message.content, str) else str(message.text)


def blocks_of(message: AnyMessage) -> list[Any]:
    """Return the content as a list of blocks, with bare text as a text block."""
    content = [message.content] if isinstance(message.content, str) else message.content
    return [{"type": "text", "text": block} if isinstance(block, str) else block for block in content]


def has_media(messages: Sequence[AnyMessage]) -> bool:
    """Whether they hold an image or a file, whose tokens no estimate counts."""
    if any(type(message.content) is str and names_in(message.content) for message in messages):
        return True
    given = (message.content for message in messages if message.type != "ai" and type(message.content) is list)
    return any(isinstance(block, dict) and block.get("type") != "text" for blocks in given for block in blocks)


def estimate(messages: Sequence[AnyMessage]) -> int:
    return sum(map(size_of, messages))


def size_of(message: AnyMessage) -> int:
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
        if message:
            valid.append(message)
    return valid


def with_lead(message: AnyMessage, text: str) -> AnyMessage:
    """The message with a paragraph put before it."""
    body = message.content
    content = f"{text}\n\n{body}" if isinstance(body, str) else [{"type": "text", "text": text}, *body]
    return message.model_copy(update={"content": content})


SUMMARY = "summary"
"""The note's key in `response_metadata`. It holds the `text` to send, and the model's `notes` among it."""


@dataclass(frozen=True)
class Window:
    whole: Sequence[AnyMessage]
    start: int
    """Where the summary ends."""

    @classmethod
    def of(cls, messages: Sequence[AnyMessage]) -> "Window":
        places = range(len(messages) - 1, 0, -1)
        return cls(messages, next((at for at in places if SUMMARY in messages[at].response_metadata), 0))

    def summary(self, part: str = "text") -> str:
        return str(self.whole[self.start].response_metadata[SUMMARY][part]) if self.start else ""

    def messages(self) -> list[AnyMessage]:
        """The summary leads the user's message whose turn it ends in, so that roles still alternate."""
        if not self.start:
            return list(self.whole)
        old, new = self.whole[: self.start + 1], self.whole[self.start :]
        asked = next(message for message in reversed(old) if message.type == "human")
        system = [message for message in old if message.type == "system"]
        return [*system, with_lead(asked, self.summary()), *(new[1:] if new[0] is asked else new)]
