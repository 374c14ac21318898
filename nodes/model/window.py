"""The part of a conversation that a model is sent: a summary of what is old, and the rest as it is.

A summary is a note on the first message that it does not cover. So it travels with `messages`, with or without a
checkpointer, and goes when that message is removed.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from langchain_core.messages import AnyMessage

from wayline.nodes.model.messages import with_lead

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
