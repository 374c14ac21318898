"""The node that `Workflow.add_agent` adds: it gives an agent its task, and fits the result to the workflow's state."""

import copy
import dataclasses
import re
import string
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Annotated, Any, get_args, get_origin

from langchain_core.messages import AIMessage, BaseMessage, convert_to_messages
from langchain_core.runnables import RunnableConfig
from langgraph.channels import BaseChannel, BinaryOperatorAggregate
from langgraph.graph import END
from langgraph.types import Command, Send

from wayline.engine.model.setup import Setup
from wayline.engine.run import internals
from wayline.engine.run.child import answer_in, run_child
from wayline.engine.run.entries import Entry
from wayline.engine.run.live_state import fields_of, has_reducer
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
from wayline.nodes.node import AgentUpdate
from wayline.state.errors import AgentStopped, AuthorError
from wayline.state.values import as_text, choices, plain

Channel = BaseChannel[Any, Any, Any]
Task = str | Callable[[Any], str] | None
Inputs = Mapping[str, str] | Callable[[Any], Any] | None
Into = str | Mapping[str, str] | Callable[[dict[str, Any]], Mapping[str, Any]]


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
        self.guest = None if self.setup else Guest(self.agent, str(self.name), must_answer=keeps_answer)

    def problems(self, flow: Builder) -> list[str]:
        keys = list(flow.schemas[flow.state_schema])
        found = [
            f"The {part} of {self.name!r} uses {key!r}, which is not a key of the state. {choices(key, keys)}"
            for part, key in self._state_keys()
            if key not in keys
        ]
        if self.on_stop not in (None, END, *flow.nodes):
            found.append(f"The on_stop of {self.name!r} is not a node. {choices(str(self.on_stop), flow.nodes)}")
        if self.task is None and self.inputs is None:
            found.append(f"{self.name!r} is given nothing to work on. Give it a task, or inputs.")
        if self.task is not None and self.guest and not self.guest.takes_task:
            found.append(f"The input of {self.name!r} has no `task` and no `messages`. Give it inputs, and no task.")
        if isinstance(self.inputs, Mapping):
            found += self._unknown_inputs(self.inputs)
        if isinstance(self.into, Mapping) and not isinstance(self.agent.output_channels, str):
            given = list(dict.fromkeys([*ANSWER_KEYS, *self.agent.output_channels]))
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

    async def _run(self, state: Any, config: RunnableConfig) -> Any:
        run = config["configurable"][RUN]
        scope = Scope(run.journal.resolved(config), in_node(run, config))
        async with among_branches(scope):
            return await self._visit(scope, state, config)

    async def _visit(self, scope: Scope, state: Any, config: RunnableConfig) -> Any:
        try:
            given = self._agent_input(state)
        except AuthorError:
            entries = scope.run.journal.entries(Entry)
            if self.guest or not any(entry.key.startswith(f"{scope.key}|") for entry in entries):
                raise
            given = None  # the agent began before a deploy, and goes on with the input that it had
        if self.guest:
            ending = await self.guest.run_as_step(scope, given, stop_raises=self.on_stop is None)
        else:
            ending = await run_child(scope, self.agent, given)
        result, command, trace = ending.result, ending.command, scope.records
        done = result["stop_reason"] == "done"
        if not done and self.on_stop is None:
            said = f"{self.name!r} stopped with {result['stop_reason']!r}. {result['stop_detail']}"
            advice = "To handle this, give add_agent an on_stop node."
            if result["stop_reason"] == "budget":
                advice += f" {await leave_open(scope)}"
            await keep_unfinished(scope.run.journal, f"{scope.key}|stopped", trace)
            raise AgentStopped(said, {**result, "trace": trace}, advice) from ending.error
        update = AgentUpdate(command.update or {} if command else self._state_update(result, state, given, done=done))
        update.trace = trace
        if command:
            return Command(update=update, goto=command.goto)
        if done:
            return update
        await note_skipped(config, self.skipped_joins, f"{self.name!r} stopped with {result['stop_reason']!r}")
        number, item = internals.sent_to_task(config)
        if number is None or not self.sends_item:
            return Command(update=update, goto=str(self.on_stop))
        return Command(update=update, goto=Send(str(self.on_stop), {STOPPED_ITEM: item_in(item)}))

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
            return str(self.task).format_map(fields_of(state))
        except (LookupError, AttributeError) as error:
            raise AuthorError(f"The task of {self.name!r} needs {error}, which no node before it has set.") from None

    def _state_update(self, result: dict[str, Any], state: Any, given: Any, *, done: bool) -> Mapping[str, Any]:
        """Return the update that `into` asks for. A stopped agent has no result, but a dict gets its work so far."""
        if isinstance(self.into, Mapping):
            kept = {name: key for name, key in self.into.items() if name in result}
            kept = {name: key for name, key in kept.items() if done or not self._collects_answers(name, key)}
            return {key: self._fitted(name, key, result, state, given) for name, key in kept.items()}
        if not done:
            return {}
        if callable(self.into):
            return self.into(result)
        return {self.into: self._answer_for(self.into, answer_in(result), result, state)}

    def _collects_answers(self, name: str, key: str) -> bool:
        """Whether the result's `name` would join other answers in a state key, where nothing could tell it apart."""
        channel = self.channels[key]
        return name in ("answer", "output") and has_reducer(channel) and not is_conversation(key, channel)

    def _fitted(self, name: str, key: str, result: dict[str, Any], state: Any, given: Any) -> Any:
        if name in ("answer", "output"):
            return self._answer_for(key, result[name], result, state)
        held = fields_of(state).get(key)
        went_in = name in fields_of(given) and (isinstance(held, list) or fields_of(given)[name] is held)
        return without_given(self.channels[key], held, result[name]) if went_in else result[name]

    def _answer_for(self, key: str, answer: Any, result: dict[str, Any], state: Any) -> Any:
        """Fit an answer to a state key. A conversation gets an `AIMessage`, since text would be the user's words."""
        channel = self.channels[key]
        if not is_conversation(key, channel):
            items = [] if answer is None else [answer]
            return items if needs_a_list(channel, answer) else answer
        if _is_messages(answer):
            return answer
        reply = [] if answer is None else [as_reply(answer, result)]
        return reply if has_reducer(channel) else [*(fields_of(state).get(key) or []), *reply]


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
    """Return the answer as a message: the agent's last if it is that, so the `messages` stream shows it once."""
    text, messages = as_text(plain(answer)), result.get("messages")
    last = messages[-1] if isinstance(messages, list) and messages else None
    return last if isinstance(last, AIMessage) and not last.tool_calls and last.text == text else AIMessage(text)


def without_given(channel: Channel, given: Any, returned: Any) -> Any:
    """Return only what a value gained in the agent, if the key's reducer would add the given part a second time."""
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
    """Whether two lists are equal, allowing that an agent turns text and tuples into messages with ids."""
    if returned and all(isinstance(item, BaseMessage) for item in returned):
        return [(m.type, m.content) for m in convert_to_messages(given)] == [(m.type, m.content) for m in returned]
    return given == returned
