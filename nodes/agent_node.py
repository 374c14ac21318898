"""The node that `Workflow.add_agent` adds: it gives an agent its task, and fits the result to the workflow's state."""

import dataclasses
import itertools
import re
import string
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, MutableSequence, Sequence
from types import NoneType
from typing import Annotated, Any, get_args, get_origin

from langchain_core.messages import AIMessage, BaseMessage, convert_to_messages
from langchain_core.runnables import RunnableConfig
from langgraph.channels import BaseChannel, BinaryOperatorAggregate
from langgraph.graph import END
from langgraph.types import Command, Send
from pydantic import BaseModel

from wayline.engine.model.setup import Setup
from wayline.engine.run import internals
from wayline.engine.run.child import answer_in, attachment_names, output_type, run_child
from wayline.engine.run.entries import Entry
from wayline.engine.run.live_state import fields_of, has_reducer
from wayline.engine.run.own_writes import WRITTEN, keeping_writes, writes_to
from wayline.engine.run.reentry import leave_open
from wayline.engine.run.scope import RUN, Scope
from wayline.engine.run.snapshots import keep_unfinished
from wayline.engine.run.stopping import in_node
from wayline.engine.run.stored_types import classes_in
from wayline.engine.run.sync_async import DualRunnable
from wayline.nodes import inspection
from wayline.nodes.fan_out import STOPPED_ITEM, among_branches, item_in
from wayline.nodes.guest import ANSWER_KEYS, Guest
from wayline.nodes.inspection import Builder
from wayline.nodes.joins import note_skipped
from wayline.nodes.workflow_node import Returned
from wayline.state.errors import AgentStopped, AuthorError
from wayline.state.values import as_text, choices, digest, plain

Channel = BaseChannel[Any, Any, Any]
Task = str | Callable[[Any], str] | None
Inputs = Mapping[str, str] | Callable[[Any], Any] | None
Into = str | Mapping[str, str] | Callable[[dict[str, Any]], Mapping[str, Any]]
_ANSWERS = ("answer", "output")


class Stopped(Returned):
    """What an agent's node returns on its way to `on_stop`."""


@dataclasses.dataclass
class AgentNode(DualRunnable):
    """Runs an agent on the named inputs, and writes back only the named keys, so parallel agents cannot collide."""

    agent: inspection.AnyGraph
    task: Task
    inputs: Inputs
    into: Into
    on_stop: str | None
    name: str | None
    channels: Mapping[str, Channel]
    """The workflow's, by state key."""
    skipped_joins: Sequence[str] = ()
    """The joins that are left waiting if it stops. They are known once the workflow is compiled."""
    sends_item: bool = False
    """Whether a `Send` branch that stops passes its item on to `on_stop`. This is known then too."""

    def __post_init__(self) -> None:
        self.setup: Setup | None = getattr(self.agent, "setup", None)
        if not (isinstance(self.into, str | Mapping) or callable(self.into)):
            raise AuthorError(f'The into of {self.name!r} must be a state key, or a dict such as {{"answer": "key"}}.')
        if not (isinstance(self.inputs, Mapping | None) or callable(self.inputs)):
            raise AuthorError(f'The inputs of {self.name!r} must be a dict, such as {{"its input": "state key"}}.')
        keeps_answer = not isinstance(self.into, Mapping) or bool({"answer", "output"} & self.into.keys())
        self._child = keeping_writes(self.agent, self._reduced_alike())
        self.guest = None if self.setup else Guest(self._child, str(self.name), must_answer=keeps_answer)
        about = [part if isinstance(part, str | Mapping) else type(part).__name__ for part in (self.task, self.into)]
        self.__qualname__ = f"{self.agent.name}:{digest(about, self.setup and self.setup.instructions)}"
        """With the node's name, this tells the node from others in a cache."""

    def problems(self, flow: Builder) -> list[str]:
        read, written = list(flow.schemas[flow.nodes[str(self.name)].input_schema]), list(flow.channels)
        found = [
            f"The {part} of {self.name!r} uses {key!r}, which is not a key of the state. {choices(key, keys)}"
            for part, key in self._state_keys()
            if key not in (keys := written if part == "into" else read)
        ]
        if self.on_stop not in (None, END, *flow.nodes):
            found.append(f"The on_stop of {self.name!r} is not a node. {choices(str(self.on_stop), flow.nodes)}")
        if self.task is None and self.inputs is None:
            found.append(f"{self.name!r} is given nothing to work on. Give it a task, or inputs.")
        if self.task is not None and self.guest and not self.guest.takes_task:
            found.append(f"The input of {self.name!r} has no `task` and no `messages`. Give it inputs, and no task.")
        if isinstance(self.inputs, Mapping):
            found += [*self._unknown_inputs(self.inputs), *self._other_reducers(self._passed_through(None, None))]
        if isinstance(self.into, Mapping) and not isinstance(self.agent.output_channels, str):
            given = list(dict.fromkeys([*ANSWER_KEYS, "attachments", *self.agent.output_channels]))
            found += [
                f"The result of {self.name!r} has no {key!r}. {choices(key, given)}"
                for key in self.into
                if key not in given
            ]
        return found

    def _state_keys(self) -> Iterator[tuple[str, str]]:
        if isinstance(self.task, str):
            yield from (("task", key) for key in _template_keys(self.task))
        if isinstance(self.inputs, Mapping):
            yield from (("inputs", key) for key in self.inputs.values())
        if isinstance(self.into, str):
            yield "into", self.into
        elif isinstance(self.into, Mapping):
            yield from (("into", key) for key in self.into.values())

    def _unknown_inputs(self, inputs: Mapping[str, Any]) -> list[str]:
        taken = inspection.input_keys(self.agent)
        if self.setup:
            taken = [*self._plan_inputs(), *self.setup.extension.inputs, "messages"]
        if taken is None:
            return []
        return [f"{self.name!r} takes no input {key!r}. {choices(key, taken)}" for key in inputs if key not in taken]

    def _plan_inputs(self) -> list[str]:
        return list(self.setup.plan.inputs) if self.setup and self.setup.plan else []

    async def _run(self, state: Any, config: RunnableConfig) -> Returned:
        run = config["configurable"][RUN]
        scope = Scope(run.journal.resolved(config), in_node(run, config))
        async with among_branches(scope):
            return await self._visit(scope, state, config)

    async def _visit(self, scope: Scope, state: Any, config: RunnableConfig) -> Returned:
        try:
            given = self._agent_input(state)
        except AuthorError:
            entries = scope.run.journal.entries(Entry)
            if self.guest or not any(entry.key.startswith(f"{scope.key}|") for entry in entries):
                raise
            given = None  # the agent began before a deploy, and goes on with the input that it had
        through = self._passed_through(state, given)
        for problem in self._other_reducers(through):
            raise AuthorError(problem)
        if self.guest:
            ending = await self.guest.run_as_step(scope, given, stop_raises=self.on_stop is None)
        else:
            ending = await run_child(scope, self._child, given)
        trace = scope.records
        if ending.command:
            return Returned(Command(update=ending.command.update, goto=ending.command.goto), trace)
        result = {key: value for key, value in ending.result.items() if key != WRITTEN}
        if "attachments" not in result and (names := attachment_names(scope.run.journal, trace)):
            result["attachments"] = await scope.run.journal.stored.read(names)
        done = result["stop_reason"] == "done"
        if not done and self.on_stop is None:
            said = f"{self.name!r} stopped with {result['stop_reason']!r}. {result['stop_detail']}"
            advice = "To handle this, give add_agent an on_stop node."
            if result["stop_reason"] == "budget":
                advice += f" {await leave_open(scope)}"
            await keep_unfinished(scope.run.journal, f"{scope.key}|stopped", trace)
            raise AgentStopped(said, {**result, "trace": trace}, advice) from ending.error
        gains = [each for name in through if name in result for each in self._gains(name, ending.result, given, config)]
        update = dict(self._state_update({k: v for k, v in result.items() if k not in through}, state, done=done))
        if done:
            return Returned(update, trace, gains)
        await note_skipped(config, self.skipped_joins, f"{self.name!r} stopped with {result['stop_reason']!r}")
        number, item = internals.sent_to_task(config)
        is_sent = number is not None and self.sends_item
        goto = Send(str(self.on_stop), {STOPPED_ITEM: item_in(item)}) if is_sent else str(self.on_stop)
        return Stopped(Command(update=update, goto=goto), trace, gains)

    def _agent_input(self, state: Any) -> Any:
        inputs = self._inputs(state)
        if not isinstance(inputs, Mapping):
            if self.task is not None or inspection.input_keys(self.agent) is not None:
                raise AuthorError(f"The inputs of {self.name!r} must be a dict, not {type(inputs).__name__}.")
            return inputs
        if unknown := self._unknown_inputs(inputs):
            raise AuthorError(" ".join(unknown))
        given = {key: value for key, value in inputs.items() if key not in self._plan_inputs()}
        if self.setup and self.setup.plan and self.inputs is not None:
            for_plan = {key: value for key, value in inputs.items() if key not in given}
            given |= {"inputs": for_plan} if for_plan or self.task is None else {}
        if self.task is None:
            return given
        task = self._task(state)
        asked: dict[str, Any] = self.guest.task_input(task) if self.guest else {"task": task}
        if "messages" in asked:
            asked["messages"] = [*convert_to_messages(given.get("messages", [])), *asked["messages"]]
        return {**given, **asked}

    def _inputs(self, state: Any) -> Any:
        if callable(self.inputs):
            return self.inputs(state)
        try:
            return {name: fields_of(state)[key] for name, key in (self.inputs or {}).items()}
        except KeyError as error:
            raise AuthorError(f"The inputs of {self.name!r} need {error}, which no node before it has set.") from None

    def _task(self, state: Any) -> str:
        if callable(self.task):
            return self.task(state)
        try:
            return _Readable().vformat(str(self.task), (), fields_of(state))
        except (LookupError, AttributeError) as error:
            raise AuthorError(f"The task of {self.name!r} needs {error}, which no node before it has set.") from None

    def _passed_through(self, state: Any, given: Any) -> list[str]:
        """Return the result's keys that went in from the state key that they come back to, where that has a reducer."""
        found = []
        for name, key in self._into_reducers().items():
            if isinstance(self.inputs, Mapping):
                found += [name] if self.inputs.get(name) == key else []
            elif name in fields_of(given):
                is_held = name in (key, "messages") or fields_of(given)[name] is fields_of(state).get(key)
                found += [name] if is_held else []
        return found

    def _into_reducers(self) -> dict[str, str]:
        into = self.into.items() if isinstance(self.into, Mapping) and self.inputs is not None else ()
        return {name: key for name, key in into if has_reducer(self.channels.get(key))}

    def _other_reducers(self, names: Iterable[str]) -> Iterator[str]:
        """Describe each of these keys whose writes in the agent would mean something else to the state's reducer."""
        for name in names:
            key = self._into_reducers()[name]
            if not is_conversation(key, self.channels[key]) and name not in self._reduced_alike():
                yield (
                    f"{key!r} goes into {self.name!r} and comes back, and its reducer would count what went in twice. "
                    f"Give {name!r} the same reducer in the agent's state, or make into a function of the result."
                )

    def _reduced_alike(self) -> list[str]:
        own = self.agent.channels
        return [
            name
            for name, key in self._into_reducers().items()
            if own.get(name) == self.channels[key] and not is_conversation(key, self.channels[key])
        ]

    def _state_update(self, result: dict[str, Any], state: Any, *, done: bool) -> Mapping[str, Any]:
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
        return name in _ANSWERS and has_reducer(channel) and not is_conversation(key, channel)

    def _gains(self, name: str, result: dict[str, Any], given: Any, config: RunnableConfig) -> list[tuple[str, Any]]:
        """Return the writes that give a state key what it gained on its way through the agent."""
        key, (read, _) = self._into_reducers()[name], internals.channel_access(config)
        if is_conversation(key, self.channels[key]):
            return [(key, _new_messages(fields_of(given)[name], read([key]).get(key) or [], result[name]))]
        return [(key, value) for value in writes_to(name, result)]

    def _answer_for(self, key: str, answer: Any, result: dict[str, Any], state: Any) -> Any:
        """Fit an answer to a state key. A conversation gets an `AIMessage`, since text would be the user's words."""
        channel, hint = self.channels[key], output_type(self.agent, result)
        is_missing = answer is None and (hint is None or result["stop_reason"] != "done")
        if is_conversation(key, channel):
            if _is_messages(answer):
                return answer
            reply = [] if is_missing else [as_reply(answer, result)]
            return reply if has_reducer(channel) else [*(fields_of(state).get(key) or []), *reply]
        if not joins_lists(channel, answer):
            return answer
        declared = classes_in(channel.ValueType)
        if answer is None:
            return [None] if not is_missing and {NoneType, Any} & {*(declared[1:] or [Any])} else []
        is_items = isinstance(answer, list | tuple) and (hint is None or _depth(classes_in(hint)) >= _depth(declared))
        return list(answer) if is_items else [answer]


def _is_messages(answer: object) -> bool:
    items = answer if isinstance(answer, list) and answer else [answer]
    return all(isinstance(item, BaseMessage) for item in items)


def _template_keys(template: str) -> list[str]:
    try:
        return [re.split(r"[.\[]", key)[0] for _, key, _, _ in string.Formatter().parse(template) if key is not None]
    except ValueError as error:
        raise AuthorError(
            f"The task {template!r} is not a template: {error}. Write {{{{ and }}}} for braces."
        ) from None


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


def joins_lists(channel: Channel, answer: object) -> bool:
    """Whether the key's reducer joins lists, as `operator.add` does. One that appends an item takes it bare."""
    if not isinstance(channel, BinaryOperatorAggregate):
        return False
    if not _is_list(classes_in(channel.ValueType)):
        return False
    try:
        return bool(channel.operator([], [answer]) == [answer])
    except Exception:  # the user's reducer, which takes no list
        return False


def as_reply(answer: object, result: Mapping[str, Any]) -> AIMessage:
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


class _Readable(string.Formatter):
    """Fills in a task's template. Lists, dicts and models are shown as JSON, and anything else as `format` shows it."""

    def format_field(self, value: Any, format_spec: str) -> Any:
        is_data = isinstance(value, list | tuple | Mapping) or dataclasses.is_dataclass(value)
        if not format_spec and (is_data or (isinstance(value, BaseModel) and type(value).__str__ is BaseModel.__str__)):
            return as_text(plain(value))
        return format(value, format_spec)


def _depth(classes: list[type]) -> int:
    """Return how many lists deep a type is: 2 for `list[list[str]]`."""
    return len(list(itertools.takewhile(lambda each: each is tuple or _is_list([each]), classes)))


def _is_list(classes: list[type]) -> bool:
    return bool(classes) and classes[0] in (list, Sequence, MutableSequence, Collection, Iterable)
