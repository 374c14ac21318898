"""Images and files on their way into a run, where names stand for them, and out of it again."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import AnyMessage

from wayline.engine.run.large_values import StoredValues
from wayline.engine.run.meter import Tallies
from wayline.engine.run.tables import Tables
from wayline.state import media, tables
from wayline.state.values import as_text, plain

_RECENT_TASKS = 10


@dataclass(frozen=True)
class Given:
    """What the caller gave besides the task's words, for the steps that do not get the conversation."""

    system: tuple[AnyMessage, ...] = ()
    names: tuple[str, ...] = ()
    """Of the user's images and files."""
    conversation: Sequence[AnyMessage] = ()
    """That of the outermost agent."""


def user_attachments(messages: Sequence[AnyMessage]) -> dict[str, media.Block | None]:
    """Return the images and files of the latest tasks. The value is None where a step's task only names one."""
    found: dict[str, media.Block | None] = {}
    for message in [message for message in messages if message.type == "human"][-_RECENT_TASKS:]:
        if isinstance(message.content, str):
            found |= dict.fromkeys(media.names_in(message.content))
        else:
            found |= media.blocks_in(message) | media.unknown_blocks_in(message)
    return found


async def given_in(messages: Sequence[AnyMessage], stored: StoredValues, outer: Given) -> Given:
    """Return the system messages and attachments in a conversation, and store those that are not stored yet.

    Those are links, and whatever came by `update_state` or through a plain `StateGraph`.
    """
    found = user_attachments(messages)
    await stored.keep({name: block for name, block in found.items() if block and media.data_of(block) != name})
    system = tuple(message for message in messages if message.type == "system")
    return Given(system, tuple(found), outer.conversation or messages)


async def stored_input(given: dict[str, Any], stored: StoredValues, held: Tables) -> dict[str, Any]:
    """Return an agent's input with names for its images and files, and references for its tables, and store them."""
    found: media.Attachments = {}
    named = {**given, "messages": [media.set_aside(message, found) for message in given["messages"]]}
    held.earlier_names.update(tables.names_in([given.get("task"), *(message.content for message in named["messages"])]))

    def stand_in(value: Any) -> Any:
        return media.from_bytes(value, found) if isinstance(value, bytes) else held.add(value)

    if given.get("inputs"):
        named["inputs"] = plain(given["inputs"], stand_in)
    await stored.keep(found)
    await held.store()
    return named


async def restore_media(values: dict[str, Any], stored: StoredValues, tallies: Tallies) -> None:
    """Give a state's `messages` their data back, so that the caller can show them or send them to any model."""
    messages = values.get("messages")
    if isinstance(messages, list) and tallies.sum("media in the state", may_hold_media, messages):
        values["messages"] = [await _with_data(m, stored) if may_hold_media(m) else m for m in messages]


def may_hold_media(message: AnyMessage) -> bool:
    is_given = getattr(message, "type", None) in ("human", "tool")  # a tool may stream `messages` of any kind
    return is_given and (type(message.content) is list or media.PREFIX in message.content)


async def _with_data(message: AnyMessage, stored: StoredValues) -> AnyMessage:
    content: Any = message.content
    found = await stored.read(name for name in media.names_in(as_text(content)) if media.is_for_models(name))
    if found and isinstance(content, list):
        content = [media.put_back(block, found) if media.standard(block) else block for block in content]
    elif found and message.type == "tool":
        content = [{"type": "text", "text": content}, *map(dict, found.values())]
    return message.model_copy(update={"content": content})
