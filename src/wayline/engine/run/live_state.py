"""The state as tools and middleware see it: what a node began with, and what they have written since.

LangGraph applies a node's writes when it returns, and one of ours may run a whole plan. So each update is journaled,
shown at once to the steps that follow, and handed to LangGraph when the node ends.
"""

from __future__ import annotations

import copy
import dataclasses
import functools
import threading
import uuid
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NotRequired, Required, cast, get_args, get_origin, get_type_hints

from langchain_core.messages import AIMessage, BaseMessage, convert_to_messages
from langgraph.channels import (
    AnyValue,
    BaseChannel,
    BinaryOperatorAggregate,
    DeltaChannel,
    EphemeralValue,
    LastValue,
    UntrackedValue,
)
from langgraph.graph import StateGraph
from langgraph.graph.message import add_messages
from langgraph.types import Command
from typing_extensions import TypedDict, is_typeddict

from wayline.engine.run import internals
from wayline.engine.run.entries import StateChange
from wayline.engine.run.journal import Journal
from wayline.engine.run.stored_types import classes_in
from wayline.state.errors import AuthorError
from wayline.state.schema import AgentInput, AgentResult, AgentState
from wayline.state.values import choices

_LAST_WINS = (LastValue, UntrackedValue, EphemeralValue, AnyValue)
_TO_PARENT = "__parent__"


class BadUpdate(AuthorError):
    """A state update that is the author's mistake, which no model could mend by trying again."""


class LiveState:
    """One running node's view of the state. A step or subagent also sees the added keys of the agents above it."""

    def __init__(
        self, began: Mapping[str, Any], extension: Extension, journal: Journal, node: str, outer: LiveState | None
    ) -> None:
        is_subagent = outer is not None and node.startswith(tuple(outer._borrowers))  # noqa: SLF001
        theirs = outer.added_channels() if outer and is_subagent else {}
        callers = {key for key in theirs.keys() & extension.public if _are_alike(theirs[key], extension.channels[key])}
        self.began = {key: value for key, value in began.items() if key not in callers} if callers else began
        """The state as the node was given it."""
        self.node = node
        """The node's place."""
        self._extension, self._journal, self._outer = extension, journal, outer
        self._channels = {key: channel for key, channel in extension.channels.items() if key not in callers}
        self._borrowers: list[str] = []
        self._set_by: list[tuple[str, str]] = []
        """Each key that has been updated, with the place that did so, in order."""
        self._read_at: dict[str, int] = {}
        """For each call that was given the state, the length of `_set_by` then."""
        self._lock = threading.Lock()
        self._counts: Counter[str] = Counter()
        self._updates = {each.name: each.update for each in journal.entries(StateChange, node)}
        self._now = self._replayed()

    def values(self) -> dict[str, Any]:
        """Return the state now. While calls run, `messages` ends with their reply, as under `create_agent`."""
        values = {**self.added(), **self._now}
        if isinstance(pending := values.get("pending"), AIMessage) and pending.tool_calls:
            values["messages"] = [*values["messages"], pending]
        return values

    def values_for(self, place: str) -> dict[str, Any]:
        """Return the state for a tool's call, and note when it saw it, since its update may be made from that."""
        if self._outer:
            self._outer.values_for(place)
        with self._lock:
            self._read_at[place] = len(self._set_by)
            return self.values()

    def lend_to(self, place: str) -> None:
        """Have the subagent at a place read and update this state, for the keys that it declares alike."""
        self._borrowers.append(f"{place}|")

    def added(self) -> dict[str, Any]:
        """Return the values of the added keys."""
        own = {key: self._now[key] for key in self._extension.hints if key in self._now}
        return {**self._outer.added(), **own} if self._outer else own

    def added_keys(self) -> list[str]:
        return list(self.added_channels())

    def added_channels(self) -> dict[str, BaseChannel[Any, Any, Any]]:
        return {**(self._outer.added_channels() if self._outer else {}), **self._channels}

    def value_after(self, key: str, writes: list[Any]) -> Any:
        """Return what one of the added keys would hold after these writes, without keeping them."""
        if key not in self._channels and self._outer:
            return self._outer.value_after(key, writes)
        values = self._now
        for value in writes:
            values = self._applied(values, {key: value})
        return values.get(key)

    async def update(self, place: str, update: Mapping[str, Any], author: str) -> None:
        """Apply and journal an update. If `place` runs again after a resume, its updates replace the earlier ones."""
        for key in update.keys() - {"messages", *self.added_keys()}:
            raise BadUpdate(
                f"{author} updates {key!r}, which is not a key that was added to the state. Add it with state_schema=. "
                f"{choices(key, ['messages', *self.added_keys()])}"
            )
        own = {key: value for key, value in update.items() if key == "messages" or key in self._channels}
        if "messages" in own:
            own["messages"] = as_messages(own["messages"])
        if own:
            await self._keep(place, own, author)
        if self._outer and (others := {key: value for key, value in update.items() if key not in own}):
            await self._outer.update(place, others, author)

    async def send_to_parent(self, place: str, command: Command[Any]) -> None:
        """Keep a tool's command for the parent graph. For a step, that is the graph around the step's agent."""
        if self._outer:
            await self._outer.send_to_parent(place, command)
        else:
            await self._keep(place, {_TO_PARENT: {"goto": command.goto, "update": command.update}})

    async def _keep(self, place: str, update: dict[str, Any], author: str = "") -> None:
        channels = self._extension.channels
        stored = {key: value for key, value in update.items() if not isinstance(channels.get(key), UntrackedValue)}
        with self._lock:  # so that the journal has the updates in the order in which they were applied
            self._check_nothing_is_lost(place, update, author)
            self._set_by += [(key, place) for key in update]
            self._counts[place] += 1
            name = f"{place}:{self._counts[place]}"
            is_again, self._updates[name] = name in self._updates, update
            self._now = self._replayed() if is_again else self._applied(self._now, update)
            self._journal.add(entry := StateChange(key=self.node, name=name, update=stored))
        await self._journal.store(entry)

    def _check_nothing_is_lost(self, place: str, update: Mapping[str, Any], author: str) -> None:
        """Refuse to replace a value that another call has set since this one was given the state."""
        for key, other in self._set_by[self._read_at.get(place, len(self._set_by)) :]:
            if key in update and type(self._channels.get(key)) is LastValue and not other.startswith(place):
                if isinstance(update[key], str) and update[key] == self._now.get(key):
                    continue
                raise BadUpdate(
                    f"{author} sets {key!r}, which another call has set while it ran, so one value would be lost. "
                    f"Give {key!r} a reducer, as in Annotated[list, operator.add], or run the calls one at a time."
                )

    def _replayed(self) -> Mapping[str, Any]:
        values = self.began
        for update in self._updates.values():
            values = self._applied(values, update)
        return values

    def _applied(self, values: Mapping[str, Any], update: Mapping[str, Any]) -> dict[str, Any]:
        values = dict(values)
        for key, value in update.items():
            if key == "messages":
                values[key] = add_messages(values.get(key, []), value)
            elif key in self._extension.channels:
                values[key] = _reduced(self._extension.channels[key], values, key, value)
        return values

    def writes(self) -> list[tuple[str, Any]]:
        """Return the writes for LangGraph to apply: only the last for a key with no reducer, as it takes no more."""
        found: dict[tuple[str, str], Any] = {}
        for name, update in self._updates.items():
            for key, value in update.items():
                found[key, "" if isinstance(self._extension.channels.get(key), _LAST_WINS) else name] = value
        return [(key, value) for (key, _), value in found.items() if key != _TO_PARENT]

    def outer_is_leaving(self) -> bool:
        """Whether the node that runs this agent holds a tool's command for its parent graph."""
        return self._outer is not None and self._outer.for_parent() is not None

    def for_parent(self) -> Command[Any] | None:
        """Return the first command that a tool sent to the graph around this agent."""
        sent = next((update[_TO_PARENT] for update in self._updates.values() if _TO_PARENT in update), None)
        return Command(graph=Command.PARENT, **sent) if sent else None


def has_reducer(channel: object) -> bool:
    return isinstance(channel, BinaryOperatorAggregate | DeltaChannel)


def _are_alike(one: BaseChannel[Any, Any, Any], other: BaseChannel[Any, Any, Any]) -> bool:
    """Whether an update that is meant for one key means the same to the other."""
    first, second = ((classes_in(each.ValueType) or [Any])[0] for each in (one, other))
    return has_reducer(one) == has_reducer(other) and (first is second or Any in (first, second))


def _reduced(channel: BaseChannel[Any, Any, Any], values: Mapping[str, Any], key: str, value: Any) -> Any:
    if isinstance(channel, _LAST_WINS):
        return value
    if key in values:
        return value_with(channel, values[key], [value])
    channel = internals.fresh(channel)
    channel.update([copy.copy(value)])
    return channel.get()


def value_with(channel: BaseChannel[Any, Any, Any], held: Any, writes: list[Any]) -> Any:
    """Return what a key's reducer makes of a value and these writes. It gets copies, since it may change them."""
    channel = channel.from_checkpoint(copy.copy(held))
    channel.update([copy.copy(value) for value in writes])
    return channel.get()


def as_messages(given: Any) -> list[BaseMessage]:
    """Convert to messages and give each an id, which a reducer would otherwise make anew on every read."""
    messages = convert_to_messages(given if isinstance(given, list) else [given])
    for message in messages:
        message.id = message.id or str(uuid.uuid4())
    return messages


def writes_of(command: Command[Any]) -> list[tuple[str, Any]]:
    """Return a command's update as (key, value) pairs, in which a key may recur."""
    update = command.update or {}
    return list(update if isinstance(update, list | tuple) else fields_of(update).items())


def fields_of(state: Any) -> Mapping[str, Any]:
    """Return a state's values by key, be it a dict, a pydantic model or a dataclass, which may have slots."""
    if isinstance(state, Mapping):
        return state
    if dataclasses.is_dataclass(state):
        names = [field.name for field in dataclasses.fields(state)]
        return {name: getattr(state, name) for name in names if hasattr(state, name)} | getattr(state, "__dict__", {})
    return getattr(state, "__dict__", {})


def update_of(command: Command[Any]) -> dict[str, Any]:
    return dict(writes_of(command))


_LANGCHAINS = ("messages", "jump_to", "structured_response")
"""The keys of LangChain's own `AgentState`, which the schemas of middleware extend."""


@dataclass(frozen=True)
class Extension:
    """The keys that `state_schema=` and middleware add to an agent's state, with their types."""

    hints: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, schemas: Iterable[type[Any]]) -> Extension:
        ours, hints = _hints(AgentState), dict[str, Any]()
        for schema in schemas:
            if not is_typeddict(schema):
                raise AuthorError(f"The state schema {schema!r} is not a TypedDict. Write it as one.")
            for key, hint in _hints(schema).items():
                if key in ours and key not in _LANGCHAINS and hint != ours[key]:
                    raise AuthorError(f"{schema.__name__} has the key {key!r}, which an agent uses itself. Rename it.")
                if key not in ours and key not in _LANGCHAINS:
                    hints[key] = hint
        return cls(hints)

    @functools.cached_property
    def channels(self) -> Mapping[str, BaseChannel[Any, Any, Any]]:
        """By key, how updates combine. A value that LangGraph manages, such as `RemainingSteps`, has none."""
        return StateGraph(_typed_dict("Extension", self.hints)).channels if self.hints else {}

    @functools.cached_property
    def inputs(self) -> dict[str, Any]:
        return self._shown_in("input")

    @functools.cached_property
    def public(self) -> set[str]:
        """The keys that are in both the input and the result. The others are middleware's own, such as its counters."""
        return self.inputs.keys() & self._shown_in("output").keys()

    def schemas(self) -> tuple[type[Any], type[Any], type[Any]]:
        """Return the types of the state, the input and the result."""
        if not self.hints:
            return AgentState, AgentInput, AgentResult
        return (
            _typed_dict("AgentState", {**_hints(AgentState), **self.hints}),
            _typed_dict("AgentInput", {**_hints(AgentInput), **self.inputs}),
            _typed_dict("AgentResult", {**_hints(AgentResult), **self._shown_in("output")}),
        )

    def _shown_in(self, side: str) -> dict[str, Any]:
        """Return the keys of the `input` or the `output`, less those that LangChain's `OmitFromSchema` hides."""
        return {
            key: hint
            for key, hint in self.hints.items()
            if key in self.channels
            and not any(getattr(mark, side, None) is True for mark in getattr(hint, "__metadata__", ()))
        }


def _hints(schema: type[Any]) -> dict[str, Any]:
    hints = get_type_hints(schema, include_extras=True)
    return {
        key: get_args(hint)[0] if get_origin(hint) in (Required, NotRequired) else hint for key, hint in hints.items()
    }


def _typed_dict(name: str, hints: Mapping[str, Any]) -> type[Any]:
    return cast("type[Any]", cast("Any", TypedDict)(name, dict(hints), total=False))
