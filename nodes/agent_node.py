"""The node that `Workflow.add_agent` adds: it gives an agent its task, and fits the result to the workflow's state."""

import dataclasses
import re
import string
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from langchain_core.messages import convert_to_messages
from langchain_core.runnables import RunnableConfig
from langgraph.graph import END
from langgraph.types import Command, Send
from pydantic import BaseModel

from wayline.engine.model.setup import Setup
from wayline.engine.run import internals
from wayline.engine.run.child import attachment_names, run_child
from wayline.engine.run.entries import Entry
from wayline.engine.run.live_state import fields_of
from wayline.engine.run.own_writes import WRITTEN, keeping_writes
from wayline.engine.run.reentry import leave_open
from wayline.engine.run.scope import RUN, Scope
from wayline.engine.run.snapshots import keep_unfinished
from wayline.engine.run.stopping import in_node
from wayline.engine.run.sync_async import DualRunnable
from wayline.engine.run.tables import Tables
from wayline.engine.run.waits import stay_paused
from wayline.nodes import inspection
from wayline.nodes.fan_out import STOPPED_ITEM, among_branches, item_in
from wayline.nodes.guest import ANSWER_KEYS, Guest
from wayline.nodes.inspection import Builder
from wayline.nodes.into import Channel, Into, ResultWriter
from wayline.nodes.joins import note_skipped
from wayline.nodes.workflow_node import Returned
from wayline.state.errors import AgentStopped, AuthorError
from wayline.state.tables import is_frame
from wayline.state.values import as_text, choices, digest, plain

Task = str | Callable[[Any], str] | None
Inputs = Mapping[str, str] | Callable[[Any], Any] | None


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
        self._writer = ResultWriter(self.agent, self.into, self.channels)
        self._child = keeping_writes(self.agent, self._writer.by_writes() if self.inputs else ())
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
            found += self._unknown_inputs(self.inputs)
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
            await stay_paused(scope)
            return await self._visit(scope, state, config)

    async def _visit(self, scope: Scope, state: Any, config: RunnableConfig) -> Returned:
        try:
            given = self._agent_input(state, scope.run.journal.tables)
            await scope.run.journal.tables.store()
        except AuthorError:
            entries = scope.run.journal.entries(Entry)
            if self.guest or not any(entry.key.startswith(f"{scope.key}|") for entry in entries):
                raise
            given = None  # the agent began before a deploy, and goes on with the input that it had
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
        came_back = {name: result.pop(name) for name in self._passed_through(state, given) if name in result}
        gains = [write for name in came_back for write in self._writer.gains(name, ending.result, given, config)]
        update = dict(self._writer.update(result, state, done=done))
        if done:
            return Returned(update, trace, gains)
        await note_skipped(config, self.skipped_joins, f"{self.name!r} stopped with {result['stop_reason']!r}")
        number, item = internals.sent_to_task(config)
        is_sent = number is not None and self.sends_item
        goto = Send(str(self.on_stop), {STOPPED_ITEM: item_in(item)}) if is_sent else str(self.on_stop)
        return Stopped(Command(update=update, goto=goto), trace, gains)

    def _agent_input(self, state: Any, tables: Tables) -> Any:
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
        task = self._task(state, tables)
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

    def _task(self, state: Any, tables: Tables) -> str:
        if callable(self.task):
            return self.task(state)
        try:
            return _Readable(tables).vformat(str(self.task), (), fields_of(state))
        except (LookupError, AttributeError) as error:
            raise AuthorError(f"The task of {self.name!r} needs {error}, which no node before it has set.") from None

    def _passed_through(self, state: Any, given: Any) -> list[str]:
        """Return the result's keys that went in from the state key that they come back to, where that has a reducer."""
        found = []
        for name, key in self._writer.reduced().items():
            if isinstance(self.inputs, Mapping):
                found += [name] if self.inputs.get(name) == key else []
            elif name in fields_of(given):
                is_held = name in (key, "messages") or fields_of(given)[name] is fields_of(state).get(key)
                found += [name] if is_held else []
        return found


def _template_keys(template: str) -> list[str]:
    try:
        return [re.split(r"[.\[]", key)[0] for _, key, _, _ in string.Formatter().parse(template) if key is not None]
    except ValueError as error:
        raise AuthorError(
            f"The task {template!r} is not a template: {error}. Write {{{{ and }}}} for braces."
        ) from None


class _Readable(string.Formatter):
    """Fills in a task's template. Lists, dicts and models are shown as JSON, unless they have a text of their own."""

    def __init__(self, tables: Tables) -> None:
        self._tables = tables

    def format_field(self, value: Any, format_spec: str) -> Any:
        value = self._tables.add(value) if is_frame(value) else value
        is_data = isinstance(value, list | tuple | dict | BaseModel) or dataclasses.is_dataclass(value)
        stock_texts: tuple[object, ...] = object.__str__, BaseModel.__str__
        if is_data and not format_spec and type(value).__str__ in stock_texts:
            return as_text(plain(value))
        return format(value, format_spec)
