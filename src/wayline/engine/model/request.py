"""A model call on its way down the chain."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from langchain_core.language_models import LanguageModelLike
from langchain_core.messages import AnyMessage

from wayline.engine.model.reply import Reply
from wayline.engine.run.scope import Handler
from wayline.engine.tools.tool import Toolbox

Filter = Callable[[str], str]
"""Given each piece of one text in turn, returns what that adds to another."""


class ReplyWatcher(Protocol):
    def on_start(self) -> None:
        """A reply begins. What came before it belonged to an earlier try."""

    def on_text(self, piece: str) -> None:
        """The next piece of the reply, without its reasoning."""


@dataclass(frozen=True)
class Offer:
    """Tools that a prompt lists, kept apart from its text so that middleware can choose among them."""

    tools: Toolbox
    listing: Callable[[Toolbox], str]
    refit: "Callable[[Request, Toolbox], Request] | None" = None
    """For other tools than these, changes whatever else in the request names them: its rules, schema or options."""


@dataclass(frozen=True)
class Request:
    model: LanguageModelLike
    role: str
    messages: list[AnyMessage]
    task: AnyMessage | None = None
    """The user's message that is being answered. By default, the last one."""
    opening: AnyMessage | None = None
    """The conversation's first message, if that is not the task. What stands before it are worked examples."""
    tools: Sequence[dict[str, Any]] = ()
    options: dict[str, Any] = field(default_factory=dict)
    schema: dict[str, Any] | None = None
    """Of the reply, if that is to be JSON."""
    reserve: bool = False
    """Whether this call may be the one that the budget keeps back."""
    visible: Callable[[], Filter] | None = None
    """For a call that may write the answer: makes the filter that takes the answer out of a streamed reply."""
    verbatim: bool = False
    """The reply is the answer as it stands, so LangGraph's `messages` stream may carry it."""
    watcher: ReplyWatcher | None = None
    instructions: str | None = None
    """The user's part of the system message, with which that begins."""
    offer: Offer | None = None
    """Its listing is put before the last message."""
    is_hidden: bool = False
    """Middleware may change the reply, and wants none of it streamed before."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Options from middleware, which hold in whichever form the request is sent."""
    tool_extras: Mapping[str, dict[str, Any]] = field(default_factory=dict)
    """By a tool's name, LangChain's `extras` for the provider, such as `defer_loading`."""


def landmarks(conversation: Sequence[AnyMessage]) -> dict[str, Any]:
    """A request's `task` and `opening`."""
    task = next(message for message in reversed(conversation) if message.type == "human")
    first = next(message for message in conversation if message.type != "system")
    return {"task": task, "opening": None if first is task else first}


CallModel = Handler[Request, Reply]
