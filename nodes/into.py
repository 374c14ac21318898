"""Fit an agent's result to a workflow's state, as the `into` of `add_agent` asks."""

import contextlib
import dataclasses
import inspect
import itertools
import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, MutableSequence, Sequence
from types import NoneType
from typing import Annotated, Any, get_args, get_origin

from langchain_core.messages import AIMessage, BaseMessage, convert_to_messages
from langchain_core.runnables import RunnableConfig
from langgraph.channels import BaseChannel, BinaryOperatorAggregate

from wayline.engine.run import internals
from wayline.engine.run.child import answer_in, output_type
from wayline.engine.run.live_state import fields_of, has_reducer, value_with
from wayline.engine.run.own_writes import has_all_writes, writes_to
from wayline.engine.run.stored_types import classes_in
from wayline.nodes import inspection
from wayline.state.errors import AuthorError
from wayline.state.values import as_text, plain

Channel = BaseChannel[Any, Any, Any]
Into = str | Mapping[str, str] | Callable[[dict[str, Any]], Mapping[str, Any]]
_ANSWERS = ("answer", "output")


@dataclasses.dataclass
class ResultWriter:
    """Makes the state's update of one agent's results."""

    agent: inspection.AnyGraph
    into: Into
    channels: Mapping[str, Channel]
    """The workflow's, by state key."""

    def reduced(self) -> dict[str, str]:
        """Return the state keys with a reducer that a dict in `into` names, by the result's keys."""
        into = self.into.items() if isinstance(self.into, Mapping) else ()
        return {name: key for name, key in into if has_reducer(self.channels.get(key))}

    def by_writes(self) -> list[str]:
        """Return the `reduced` keys that are no conversation, and for which the agent has the same reducer."""
        return [
            name
            for name, key in self.reduced().items()
            if not _is_conversation(key, self.channels[key])
            and _reducer_of(self.agent.channels.get(name)) == _reducer_of(self.channels[key])
        ]

    def update(self, result: dict[str, Any], state: Any, *, done: bool) -> Mapping[str, Any]:
        """Return the update that `into` asks for. A stopped agent has no result, but a dict gets its work so far."""
        if isinstance(self.into, Mapping):
            return {
                key: self._answer_for(key, result[name], result, state) if name in _ANSWERS else result[name]
                for name, key in self.into.items()
                if name in result and (done or not self._collects_answers(name, key))
            }
        if not done:
            return {}
        if callable(self.into):
            return self.into(result)
        return {self.into: self._answer_for(self.into, answer_in(result, self.agent), result, state)}

    def _collects_answers(self, name: str, key: str) -> bool:
        """Whether the result's `name` would join other answers in a state key, where nothing could tell it apart."""
        channel = self.channels[key]
        return name in _ANSWERS and has_reducer(channel) and not _is_conversation(key, channel)

    def gains(self, name: str, result: dict[str, Any], given: Any, config: RunnableConfig) -> list[tuple[str, Any]]:
        """Return the writes that give a state key what it gained on its way through the agent."""
        key, (read, _) = self.reduced()[name], internals.channel_access(config)
        if _is_conversation(key, self.channels[key]):
            return [(key, _new_messages(fields_of(given)[name], read([key]).get(key) or [], result[name]))]
        is_alike = name in self.by_writes()
        if not (is_alike and has_all_writes(result)):
            if (growth := _growth(self.channels[key], fields_of(given)[name], result[name])) is not None:
                return [(key, value) for value in growth]
            if not is_alike:
                raise AuthorError(
                    f"{key!r} went into {self.agent.name!r}, and its reducer cannot make the value that came back. "
                    f"Give {name!r} the same reducer in the agent's state, or make into a function of the result."
                )
        return [(key, value) for value in writes_to(name, result)]

    def _answer_for(self, key: str, answer: Any, result: dict[str, Any], state: Any) -> Any:
        """Fit an answer to a state key. A conversation gets an `AIMessage`, since text would be the user's words."""
        channel, hint = self.channels[key], output_type(self.agent, result)
        is_missing = answer is None and (hint is None or result["stop_reason"] != "done")
        if _is_conversation(key, channel):
            if _is_messages(answer):
                return answer
            reply = [] if is_missing else [_as_reply(answer, result)]
            return reply if has_reducer(channel) else [*(fields_of(state).get(key) or []), *reply]
        if not _joins_lists(channel, answer):
            return answer
        declared = classes_in(channel.ValueType)
        if answer is None:
            return [None] if not is_missing and {NoneType, Any} & {*(declared[1:] or [Any])} else []
        is_items = isinstance(answer, list | tuple) and (hint is None or _depth(classes_in(hint)) >= _depth(declared))
        return list(answer) if is_items else [answer]


def _growth(channel: Channel, given: Any, returned: Any) -> list[Any] | None:
    """Return the writes that add to a key what `returned` has beyond `given`, or None if that cannot be told."""
    differences: list[Callable[[], list[Any]]] = [
        list,
        lambda: [returned[len(given) :]],
        lambda: [returned - given],
        lambda: [{key: value for key, value in returned.items() if key not in given or given[key] != value}],
    ]
    for difference in differences:
        with contextlib.suppress(Exception):  # the values have no such difference, or the user's reducer refuses it
            writes = difference()
            made = value_with(channel, given, writes)
            if made == returned or (writes and isinstance(made, float) and math.isclose(made, returned)):
                return writes
    with contextlib.suppress(Exception):
        if value_with(channel, given, [given]) == given:  # as with `max`, nothing counts twice
            return [returned]
    return None


def _reducer_of(channel: object) -> object:
    """Return what tells a key's reducer from others. Two functions with the same code are one reducer."""
    reducer = getattr(channel, "operator", None) or getattr(channel, "reducer", None)
    if not inspect.isfunction(reducer) or reducer.__closure__:
        return reducer
    return reducer.__code__.co_code, reducer.__code__.co_consts, reducer.__code__.co_names


def _is_messages(answer: object) -> bool:
    items = answer if isinstance(answer, list) and answer else [answer]
    return all(isinstance(item, BaseMessage) for item in items)


def _is_conversation(key: str, channel: Channel) -> bool:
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


def _joins_lists(channel: Channel, answer: object) -> bool:
    """Whether the key's reducer joins lists, as `operator.add` does. One that appends an item takes it bare."""
    if not isinstance(channel, BinaryOperatorAggregate):
        return False
    if not _is_list(classes_in(channel.ValueType)):
        return False
    try:
        return bool(channel.operator([], [answer]) == [answer])
    except Exception:  # the user's reducer, which takes no list
        return False


def _as_reply(answer: object, result: Mapping[str, Any]) -> AIMessage:
    """Return the answer as a message: the agent's last if it is that, so the `messages` stream shows it once."""
    text, messages = as_text(plain(answer)), result.get("messages")
    last = messages[-1] if isinstance(messages, list) and messages else None
    return last if isinstance(last, AIMessage) and not last.tool_calls and last.text == text else AIMessage(text)


def _new_messages(given: Any, held: Any, returned: Any) -> list[BaseMessage]:
    """Return an agent's conversation without the messages that it was `given` from those that the state has `held`."""

    def gist(message: BaseMessage) -> tuple[str, ...]:  # not its id, which the state's copy may lack
        return message.type, message.text, *(str(call["id"]) for call in getattr(message, "tool_calls", ()))

    def counted(messages: Any) -> Counter[tuple[str, ...]]:
        return Counter(map(gist, convert_to_messages(messages if isinstance(messages, list | tuple) else [messages])))

    old, new = counted(given) & counted(held), []
    for message in convert_to_messages(returned):
        old[gist(message)] -= 1
        new += [message] if old[gist(message)] < 0 else []
    return new


def _depth(classes: list[type]) -> int:
    """Return how many lists deep a type is: 2 for `list[list[str]]`."""
    return len(list(itertools.takewhile(lambda each: each is tuple or _is_list([each]), classes)))


def _is_list(classes: list[type]) -> bool:
    return bool(classes) and classes[0] in (list, Sequence, MutableSequence, Collection, Iterable)
