"""Fit what an agent gives to the key of a workflow's state that it goes into."""

import copy
from collections.abc import Mapping
from typing import Annotated, Any, get_args, get_origin

from langchain_core.messages import AIMessage, BaseMessage, convert_to_messages
from langgraph.channels import BaseChannel, BinaryOperatorAggregate

from wayline.engine.run.stored_types import classes_in
from wayline.state.plain_data import plain
from wayline.state.values import as_text

Channel = BaseChannel[Any, Any, Any]


def is_conversation(key: str, channel: Channel) -> bool:
    reducer = getattr(channel, "operator", None)
    if getattr(getattr(reducer, "func", reducer), "__name__", None) in ("add_messages", "_add_messages"):
        return True
    hint = channel.ValueType
    hint = get_args(hint)[0] if get_origin(hint) is Annotated else hint
    classes = classes_in(hint)
    if not _is_list(classes):
        return False
    items = [item for item in classes[1:] if item not in (Any, type(None))]
    return any(issubclass(item, BaseMessage) for item in items) or (key == "messages" and not items)


def needs_a_list(channel: Channel, answer: object) -> bool:
    """Whether the key's reducer joins lists, as `operator.add` does. One that appends an item takes it bare."""
    if not isinstance(channel, BinaryOperatorAggregate) or isinstance(answer, list | tuple):
        return False
    if not _is_list(classes_in(channel.ValueType)):
        return False
    try:
        return bool(channel.operator([], [answer]) == [answer])
    except Exception:  # the user's reducer, which takes no list
        return False


def as_reply(answer: object, result: Mapping[str, Any]) -> AIMessage:
    """The agent's own last message if that is the answer, so that the `messages` stream does not show it twice."""
    text, messages = as_text(plain(answer)), result.get("messages")
    last = messages[-1] if isinstance(messages, list) and messages else None
    return last if isinstance(last, AIMessage) and not last.tool_calls and last.text == text else AIMessage(text)


def without_given(channel: Channel, given: Any, returned: Any) -> Any:
    """A value that went in and comes back has grown. A reducer that adds must get only the growth."""
    if not isinstance(channel, BinaryOperatorAggregate):
        return returned
    if isinstance(given, list) and isinstance(returned, list) and _is_same(given, returned[: len(given)]):
        kept, growth = returned[: len(given)], returned[len(given) :]
        adds = channel.operator(copy.copy(kept), copy.copy(returned)) == kept + returned
        return growth if adds else returned
    if type(given) in (int, float) and type(returned) in (int, float):
        adds = channel.operator(given, given) == given + given  # `max` and the like leave it as it is
        return returned - given if adds and channel.operator(given, returned) == given + returned else returned
    if isinstance(given, str) and isinstance(returned, str) and channel.operator(given, returned) == given + returned:
        return returned.removeprefix(given)
    return returned


def _is_list(classes: list[type]) -> bool:
    return bool(classes) and issubclass(list, classes[0]) and classes[0] is not object


def _is_same(given: list[Any], returned: list[Any]) -> bool:
    """An agent turns text and tuples into messages, and gives them ids."""
    if returned and all(isinstance(item, BaseMessage) for item in returned):
        return [(m.type, m.content) for m in convert_to_messages(given)] == [(m.type, m.content) for m in returned]
    return given == returned
