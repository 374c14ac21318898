"""Every use of LangGraph's private names. A lint rule and a test keep them out of other files.

LangGraph tells the parallel parts of one node apart by the order in which they start, and that order
changes after a crash. Giving each part a checkpoint namespace and a scratchpad of its own, by name, needs
these, as does hanging checks on a workflow's compiled nodes. `pyproject.toml` caps LangGraph's minor version
for their sake. So does learning that a graph's caller has left, since LangGraph tells no node of that.
"""

import asyncio
import copy
import inspect
import itertools
import threading
import weakref
from collections.abc import Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, wraps
from typing import Any, cast

from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.config import run_in_executor
from langgraph._internal import _constants as keys
from langgraph._internal._config import ensure_config as full_config
from langgraph._internal._runnable import RunnableCallable
from langgraph._internal._scratchpad import PregelScratchpad
from langgraph._internal._serde import build_serde_allowlist
from langgraph._internal._typing import MISSING
from langgraph.channels import BaseChannel, DeltaChannel
from langgraph.channels.binop import _get_overwrite
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.checkpoint.serde.types import _DeltaSnapshot as DeltaSnapshot
from langgraph.constants import START
from langgraph.errors import GraphBubbleUp
from langgraph.graph._node import StateNode
from langgraph.graph.state import CompiledStateGraph
from langgraph.pregel import Pregel
from langgraph.pregel._algo import _xxhash_str
from langgraph.pregel._checkpoint import achannels_from_checkpoint, channels_from_checkpoint
from langgraph.pregel._task_status import read_task_statuses
from langgraph.pregel._write import ChannelWrite, ChannelWriteEntry, ChannelWriteTupleEntry
from langgraph.pregel.protocol import StreamProtocol
from langgraph.runtime import Runtime
from langgraph.types import Command, Interrupt, PregelTask, Send, StateSnapshot
from langgraph.types import _interrupt_id as interrupt_id

from wayline.engine.run import awaiting
from wayline.engine.run.sync_async import either
from wayline.state.processes import free_after_fork

__all__ = ["DeltaSnapshot", "StateNode", "full_config", "interrupt_id", "read_task_statuses"]
NO_TASK = keys.NULL_TASK_ID
"""Writes that are stored under this task id count as part of their checkpoint's state."""
QUESTIONS, ANSWERS = keys.INTERRUPT, keys.RESUME
SENDS = keys.TASKS
"""The channel that holds the `Send`s of the next superstep."""


class WrappingGraph(CompiledStateGraph[Any, Any, Any, Any]):
    """A compiled graph whose runs and state methods all use a wrapper around their checkpointer."""

    def _wrapped(self, saver: BaseCheckpointSaver[Any]) -> BaseCheckpointSaver[Any]:
        raise NotImplementedError

    def _resolve_checkpointer(self, config: RunnableConfig) -> BaseCheckpointSaver[Any] | None:
        saver = super()._resolve_checkpointer(config)
        return self._wrapped(saver) if isinstance(saver, BaseCheckpointSaver) else saver


def before_reading_a_thread(prepare: Callable[[Any, BaseCheckpointSaver[Any]], None]) -> None:
    """Call `prepare` with any graph and its checkpointer, before a run or a state method uses that.

    This wraps a method of LangGraph's own class, since a graph tells its nodes nothing until it has read its thread.
    """
    resolve = Pregel._resolve_checkpointer

    def prepared(graph: Any, config: RunnableConfig) -> BaseCheckpointSaver[Any] | None:
        if saver := checkpointer(config, graph.checkpointer):
            prepare(graph, saver)
        return resolve(graph, config)

    Pregel._resolve_checkpointer = prepared  # type: ignore[method-assign, assignment]


def patched(config: RunnableConfig, changes: dict[str, Any]) -> RunnableConfig:
    return {**config, "configurable": {**config.get("configurable", {}), **changes}}


def namespace(config: RunnableConfig) -> str:
    return cast("str", config["configurable"].get("checkpoint_ns", ""))


def is_nested(config: RunnableConfig) -> bool:
    return keys.CONFIG_KEY_TASK_ID in config["configurable"]


def is_resuming(config: RunnableConfig) -> bool:
    """Whether a subgraph goes on from the newest checkpoint in its namespace, if there is one."""
    return bool(config["configurable"].get(keys.CONFIG_KEY_RESUMING))


def checkpointer(config: RunnableConfig, default: object = None) -> BaseCheckpointSaver[Any] | None:
    """Return the checkpointer that a config hands down, or else `default` if that is one."""
    saver = config.get("configurable", {}).get(keys.CONFIG_KEY_CHECKPOINTER, default)
    return saver if isinstance(saver, BaseCheckpointSaver) else None


def decisions(config: RunnableConfig) -> dict[str, Any]:
    """Return the answers by id from the `Command(resume=...)` that the root graph was given."""
    return config["configurable"].get(keys.CONFIG_KEY_RESUME_MAP) or {}


def pending_ids(stored: CheckpointTuple) -> set[str]:
    """Return the ids of the interrupts that wait for an answer at a checkpoint."""
    statuses = read_task_statuses(stored.pending_writes or []).values()
    return {question.id for status in statuses for question in status.pending_interrupts}


def runtime(config: RunnableConfig) -> Runtime[Any]:
    return config["configurable"].get(keys.CONFIG_KEY_RUNTIME) or Runtime()


def listener(config: RunnableConfig) -> Callable[[Any], None] | None:
    """Return the writer of the `custom` stream, if anyone reads it. LangGraph's stand-ins close over no queue."""
    writer = runtime(config).stream_writer
    return writer if getattr(writer, "__closure__", True) else None


def sharing_listener(config: RunnableConfig) -> RunnableConfig:
    """Let subgraphs write to the `custom` stream. LangGraph hands its writer down only if there is an outer stream."""
    if keys.CONFIG_KEY_STREAM in config["configurable"] or not listener(config):
        return config
    return patched(config, {keys.CONFIG_KEY_STREAM: StreamProtocol(lambda chunk: None, set())})


def durable_by_default(config: RunnableConfig) -> RunnableConfig:
    """Store each checkpoint before the next node starts: a plan must be on disk before its tools run."""
    return patched(config, {keys.CONFIG_KEY_DURABILITY: config["configurable"].get(keys.CONFIG_KEY_DURABILITY, "sync")})


def claim_namespace(config: RunnableConfig) -> RunnableConfig:
    """Settle the namespace that LangGraph is about to give a subgraph: a node's second one gets a suffix."""
    pad = config["configurable"].get(keys.CONFIG_KEY_SCRATCHPAD)
    if pad is None:
        return config
    number = pad.subgraph_counter()
    name = f"{namespace(config)}|{number}" if number else namespace(config)
    return patched(config, {"checkpoint_ns": name, keys.CONFIG_KEY_SCRATCHPAD: replace(pad, subgraph_counter=int)})


def resuming_in(config: RunnableConfig, name: str) -> RunnableConfig:
    """Return a config in which a subgraph goes on from the newest checkpoint in the namespace `name`."""
    pad = replace(config["configurable"][keys.CONFIG_KEY_SCRATCHPAD], subgraph_counter=int)
    changes = {keys.CONFIG_KEY_SCRATCHPAD: pad, keys.CONFIG_KEY_RESUMING: True, keys.CONFIG_KEY_REPLAY_STATE: None}
    return patched(config, {**changes, "checkpoint_ns": name})


_HIDDEN_FROM = "__wayline_hidden_from"


def retried_tasks(config: RunnableConfig) -> list[tuple[dict[str, Any], int]]:
    """Return the running tasks around this config that have a retry policy, innermost first.

    Each is given as a dict for notes that last as long as the task, and the number of its attempt.
    """
    found = []
    hidden = config["configurable"].get(_HIDDEN_FROM)
    while (call := _task_call(config)) and call is not hidden:
        if (task := call.args[0]()) and task.retry_policy:
            found.append((task.config["configurable"], attempt_of(config)))
        config = _loop(config).config
    return found


def hiding_retries(config: RunnableConfig) -> RunnableConfig:
    """Return a config for a subgraph, inside which `retried_tasks` gives only that subgraph's own tasks."""
    return patched(config, {_HIDDEN_FROM: _task_call(config)})


def attempt_of(config: RunnableConfig) -> int:
    """Return which attempt at its node this is, from 1. It is 1 again after a resume."""
    info = runtime(config).execution_info
    return info.node_attempt if info else 1


def _loop(config: RunnableConfig) -> Any:
    """Return the `PregelLoop` that runs this config's task."""
    return _task_call(config).keywords["schedule_task"].__self__


def place_in_any_attempt(config: RunnableConfig) -> tuple[Any, ...]:
    """Return a config's place without the task ids and the subgraphs' numbers, which a retry changes."""
    parts = (part for part in namespace(config).split("|") if not part.isdigit())
    names = (part if part.startswith("branch:") else part.partition(":")[0] for part in parts)
    return *names, config["metadata"]["langgraph_path"][:2]


def updated_checkpoint(config: RunnableConfig) -> RunnableConfig | None:
    """Return where the checkpoint that this task started from is stored, if `update_state` made it."""
    if keys.CONFIG_KEY_CALL not in config["configurable"]:
        return None
    loop = _loop(config)
    return loop.checkpoint_config if loop.checkpoint_metadata.get("source") == "update" else None


def config_of_subgraph(config: RunnableConfig) -> RunnableConfig | None:
    """Return the config that this task's graph was invoked with, if another graph's task invoked it."""
    outer: RunnableConfig = _loop(config).config if _task_call(config) else {}
    return outer if _task_call(outer) else None


def with_task_metadata(config: RunnableConfig) -> RunnableConfig:
    """Give a config the metadata of its task, which a node drops if it hands only `configurable` to another thread."""
    task = (call := _task_call(config)) and call.args[0]()
    if not task or "langgraph_node" in config["metadata"]:
        return config
    return {**config, "metadata": {**task.config["metadata"], **config["metadata"]}}


def task_namespace(config: RunnableConfig) -> str:
    return cast("str", config["metadata"]["langgraph_checkpoint_ns"])


def task_namespace_at(config: RunnableConfig, stored: CheckpointTuple) -> str | None:
    """Return the namespace that this config's task had, or would have had, after an earlier checkpoint.

    A `Send` task is known by its input. This is None if that checkpoint sent no such input.
    """
    about, (number, sent) = config["metadata"], sent_to_task(config)
    node, trigger = about["langgraph_node"], [keys.PULL, *about["langgraph_triggers"]]
    if number is not None:
        task = Send(node, sent)
        count = channel_access(config)[0](keys.TASKS)[:number].count(task)
        equal = [n for n, each in enumerate(stored.checkpoint["channel_values"].get(keys.TASKS, ())) if each == task]
        if count >= len(equal):
            return None
        trigger = [keys.PUSH, str(equal[count])]
    return _task_namespace(stored, node, trigger)


def _task_namespace(stored: CheckpointTuple, node: str, trigger: list[str]) -> str:
    name = "|".join(filter(None, [namespace(stored.config), node]))
    id = bytes.fromhex(stored.checkpoint["id"].replace("-", ""))
    return f"{name}:{_xxhash_str(id, name, str(stored.metadata['step'] + 1), node, *trigger)}"


def branch(config: RunnableConfig, name: str, answers: list[Any]) -> RunnableConfig:
    """Return a config in which subgraphs and `interrupt()` belong to the namespace `name`.

    A bare `resume` value never reaches a branch, since nothing says which question it was meant for.
    """
    pad = PregelScratchpad(
        step=0,
        stop=0,
        call_counter=itertools.count().__next__,
        interrupt_counter=itertools.count().__next__,
        subgraph_counter=itertools.count().__next__,
        get_null_resume=lambda consume: None,
        resume=answers,
    )
    changes = {keys.CONFIG_KEY_SCRATCHPAD: pad, keys.CONFIG_KEY_SEND: lambda writes: None}
    return patched(config, {**changes, "checkpoint_ns": name, keys.CONFIG_KEY_RESUMING: True})


def next_question(config: RunnableConfig) -> str:
    """Return the id that the next `interrupt()` of a branch would have, and count that call as made."""
    pad = config["configurable"][keys.CONFIG_KEY_SCRATCHPAD]
    return interrupt_id(namespace(config), min(pad.interrupt_counter(), len(pad.resume)))


def note_answered(config: RunnableConfig) -> None:
    """Count a branch's latest question as answered, though no resume has brought the answer."""
    config["configurable"][keys.CONFIG_KEY_SCRATCHPAD].resume.append(None)


def interrupts_of_task(config: RunnableConfig) -> Sequence[Interrupt]:
    """Return the interrupts with which this config's task had paused, when its graph began this superstep."""
    loop = _loop(config)
    step, statuses = vars(loop).get("wayline_statuses", (None, {}))
    if step != loop.step:  # worked out once for all the tasks of a step
        loop.wayline_statuses = loop.step, (statuses := read_task_statuses(list(loop.checkpoint_pending_writes)))
    status = statuses.get(config["configurable"][keys.CONFIG_KEY_TASK_ID])
    return status.pending_interrupts if status else ()


def channel_access(config: RunnableConfig) -> tuple[Callable[..., Any], Callable[[Any], None]]:
    """Return the functions through which code inside a node reads the state's channels, and writes to them."""
    return config["configurable"][keys.CONFIG_KEY_READ], config["configurable"][keys.CONFIG_KEY_SEND]


def with_channel_access(
    config: RunnableConfig, read: Callable[..., Any], send: Callable[[Any], None]
) -> RunnableConfig:
    return patched(config, {keys.CONFIG_KEY_READ: read, keys.CONFIG_KEY_SEND: send})


def types_in(schemas: list[Any], channels: dict[str, Any] | None = None) -> set[tuple[str, ...]]:
    """Return the types that these schemas hold, as a strict checkpointer's allowlist names them."""
    return build_serde_allowlist(schemas=schemas, channels=channels)


def has_own_loader(serde: Any) -> bool:
    """Whether LangGraph's serializer was given a function of the user's that loads every stored object."""
    return bool(serde._custom_unpack_ext_hook)


def with_checkpointer(config: RunnableConfig, saver: Any) -> RunnableConfig:
    return patched(config, {keys.CONFIG_KEY_CHECKPOINTER: saver})


def meter_key(config: RunnableConfig) -> str:
    """Return a short name for one invocation of a graph, which is the same after a resume."""
    return interrupt_id(namespace(config), 0)[:12]


def copy_hidden_settings(source: CompiledStateGraph[Any, Any, Any, Any], target: object) -> None:
    """Copy the settings that compiling adds after the constructor has run, which LangGraph's own `copy` loses."""
    for name in ("_serde_allowlist", "_output_mapper", "_state_mapper"):
        setattr(target, name, getattr(source, name, None))


def has_typed_result(graph: CompiledStateGraph[Any, Any, Any, Any]) -> bool:
    """Whether `version="v2"` gives its result as a dataclass or a pydantic model."""
    return graph._output_mapper is not None


def replace_result_mappers(graph: CompiledStateGraph[Any, Any, Any, Any], output: Any, state: Any) -> None:
    """Set the functions with which `version="v2"` makes a class of a result and of a state, where it makes one."""
    graph._output_mapper, graph._state_mapper = graph._output_mapper and output, graph._state_mapper and state


def channels_of_parent(config: RunnableConfig, graph: object) -> Mapping[str, Any] | None:
    """Return the channels of the graph that has `graph` as the running node. None if the node's code invokes it."""
    if not _task_call(config):
        return None
    loop = _loop(config)
    node = getattr(loop.nodes.get(config.get("metadata", {}).get("langgraph_node")), "bound", None)
    while inner := getattr(node, "bound", None) or getattr(node, "inner", None):  # LangChain's wrappers, and ours
        node = inner
    return loop.specs if node is graph else None


def function_of(node: object) -> Callable[..., Any] | None:
    """Return the function that a node was made from, or None if it was given as a runnable of another kind."""
    return node.func or node.afunc if isinstance(node, RunnableCallable) else None


def channel_writer(mapper: Callable[[Any], list[tuple[str, Any]]]) -> Runnable[Any, Any]:
    """Make a compiled node's writer, which stores the (channel, value) pairs that `mapper` makes of its output."""
    return ChannelWrite((ChannelWriteTupleEntry(mapper=mapper),))


def sent_to_task(config: RunnableConfig) -> tuple[int | None, Any]:
    """Return a `Send` task's index within its step, and its input. Both are None for any other task."""
    if not is_sent(config):
        return None, None
    number = config["metadata"]["langgraph_path"][1]
    return number, channel_access(config)[0](keys.TASKS)[number].arg


def write_channels(config: RunnableConfig, values: dict[str, Any]) -> None:
    ChannelWrite.do_write(config, [ChannelWriteEntry(key, value) for key, value in values.items()])


def is_sent(config: RunnableConfig) -> bool:
    """Whether a `Send` started this config's task."""
    kind, *place = config["metadata"]["langgraph_path"]
    return kind == keys.PUSH and isinstance(place[0], int)


def runs_beside_a_graph(config: RunnableConfig) -> bool:
    """Whether more than one task of this config's superstep has a graph inside it."""
    return sum(bool(task.subgraphs) for task in list(_loop(config).tasks.values())) > 1


def fresh(channel: BaseChannel[Any, Any, Any]) -> BaseChannel[Any, Any, Any]:
    """Return the channel as a new thread has it."""
    return channel.from_checkpoint(MISSING)


def is_overwrite(value: object) -> bool:
    """Whether it is an `Overwrite`, or one that has come as JSON."""
    return _get_overwrite(value)[0]


def drawn_as(edge: Runnable[Any, Any], writer: Runnable[Any, Any]) -> Runnable[Any, Any]:
    """Make LangGraph take `writer` for the compiled `edge` that it wraps, in pictures too."""
    if isinstance(edge, ChannelWrite):
        return ChannelWrite.register_writer(writer, [(entry, None) for entry in edge.writes])  # type: ignore[misc]
    return ChannelWrite.register_writer(writer, getattr(edge, "_is_channel_writer", None))


def join_name(starts: Sequence[str], end: str) -> str:
    """Return the name of a join's channel."""
    return f"join:{'+'.join(starts)}:{end}"


@dataclass
class Superstep:
    """The work that a checkpoint holds, read without its graph."""

    due: list[str] = field(default_factory=list)
    """The nodes that it has triggered, finished or not."""
    next: list[str] = field(default_factory=list)
    """The nodes that its finished tasks lead to."""
    joins: dict[str, list[str]] = field(default_factory=dict)
    """The joins that it has stored, each as the nodes that it waits for and then the one that it starts."""
    begun: set[str] = field(default_factory=set)
    """Those of the joins that some branch has reached."""
    deferred: dict[str, bool] = field(default_factory=dict)
    """For each node with a stored trigger, whether that was stored for `defer=True`."""

    @classmethod
    def after(cls, saved: CheckpointTuple) -> "Superstep":
        step = cls(due=[send.node for send in sends_in(saved)])
        for key, value in saved.checkpoint["channel_values"].items():
            is_deferred = isinstance(value, list | tuple)
            match key.split(":"):
                case ["branch", "to", node]:
                    step.due.append(node)
                    step.deferred[node] = is_deferred
                case ["join", starts, node]:
                    arrived = value[0] if is_deferred else value
                    step.joins[key], step.deferred[node] = [*starts.split("+"), node], is_deferred
                    step.begun |= {key} if arrived else set()
                    step.due += [node] if len(arrived) > starts.count("+") else []
                case _ if key == START:
                    step.due.append(key)
        for task, key, value in saved.pending_writes or ():
            match key.split(":"):
                case ["branch", "to", node]:
                    step.next.append(node)
                case ["join", starts, node] if value != START:
                    step.joins[key] = [*starts.split("+"), node]
                    step.begun.add(key)
                    step.next.append(node)
                case [keys.TASKS] if task != NO_TASK:
                    step.next.append(value.node)
        return step


def triggered_nodes(saved: CheckpointTuple) -> list[str]:
    """Return the nodes that run next after a checkpoint."""
    return [node for node in dict.fromkeys(Superstep.after(saved).due) if node != START]


def unfinished_tasks(saved: CheckpointTuple, joins: Mapping[str, Sequence[str]]) -> list[tuple[str, str]]:
    """Return the node and the namespace of each unfinished task after a checkpoint, in a graph with these joins."""
    sent = [(send.node, [keys.PUSH, str(number)]) for number, send in enumerate(sends_in(saved))]
    triggered = Superstep.after(saved).due[len(sent) :]
    finished, tasks = finished_writes(saved), []
    for node in dict.fromkeys(triggered):
        own = [node if node == START else f"branch:to:{node}", *(key for key in joins if joins[key][-1] == node)]
        sent.append((node, [keys.PULL, *sorted(own)]))
    for node, trigger in sent:
        place = _task_namespace(saved, node, trigger)
        tasks += [] if place.rpartition(":")[2] in finished else [(node, place)]
    return tasks


def restarted_node(config: RunnableConfig) -> str | None:
    """Return a node around this config that has a new task, in a superstep where a paused task is no longer there."""
    while _task_call(config):
        loop, task = _loop(config), config["configurable"][keys.CONFIG_KEY_TASK_ID]
        step, known = vars(loop).get("wayline_tasks", (None, None))
        if step != loop.step:  # worked out once for all the tasks of a step
            statuses = read_task_statuses(list(loop.checkpoint_pending_writes))
            asked = {id: {question.id for question in each.pending_interrupts} for id, each in statuses.items()}
            kept = {question for id in asked if id in loop.tasks for question in asked[id]}
            known = statuses.keys() if any(questions - kept for questions in asked.values()) else None
            loop.wayline_tasks = loop.step, known
        if known is not None and task not in known and config["metadata"]["langgraph_path"][0] == keys.PULL:
            return cast("str", config["metadata"]["langgraph_node"])
        config = loop.config
    return None


async def tasks_after(graph: Any, saved: CheckpointTuple, saver: BaseCheckpointSaver[Any]) -> tuple[PregelTask, ...]:
    """Return the tasks that a graph has after a checkpoint, which need not be stored yet."""
    prepare = graph._prepare_state_snapshot, graph._aprepare_state_snapshot
    state: StateSnapshot = await either(*prepare, saved.config, saved._replace(pending_writes=[]), saver=saver)
    return state.tasks


def checkpointer_of(graph: Any, saver: BaseCheckpointSaver[Any]) -> BaseCheckpointSaver[Any]:
    """Return a checkpointer as a graph's runs would use it."""
    return cast("BaseCheckpointSaver[Any]", graph._resolve_checkpointer(with_checkpointer({}, saver)))


async def replayed_values(graph: Any, saved: CheckpointTuple, saver: BaseCheckpointSaver[Any]) -> dict[str, Any]:
    """Return the values that a checkpoint has only through its ancestors' writes, in the form that it would store."""
    stored = saved.checkpoint
    specs = {
        key: graph.channels[key]
        for key in stored["channel_versions"].keys() - stored["channel_values"].keys()
        if key in graph.channels
    }
    load = channels_from_checkpoint, achannels_from_checkpoint
    channels, _ = await either(*load, specs, stored, saver=saver, config=saved.config)
    values = {
        key: DeltaSnapshot(each.get()) if isinstance(each, DeltaChannel) else each.checkpoint()
        for key, each in channels.items()
        if each.is_available()
    }
    return {key: value for key, value in values.items() if value is not MISSING}


def postgres_cursor(saver: Any) -> Any:
    """Return a context manager, sync or async, for a cursor on a PostgreSQL checkpointer's connection or pool."""
    return saver._cursor(pipeline=bool(saver.pipe))


def writes_of_task(
    saved: CheckpointTuple, task: str, *, results: bool = True, answers: bool = True
) -> list[tuple[str, Any]]:
    """Return what a task stored after a checkpoint: its `results`, and the `answers` to its own interrupts."""
    own = [(key, value) for id, key, value in saved.pending_writes or () if id == task]
    own = [(key, value) for key, value in own if key not in (keys.ERROR, keys.INTERRUPT)]
    return [(key, value) for key, value in own if (answers if key == keys.RESUME else results)]


def questions_and_error(saved: CheckpointTuple) -> tuple[list[Interrupt], object]:
    """Return the interrupts that a checkpoint's tasks wait on, and the error that one of them raised."""
    writes, ids = saved.pending_writes or [], pending_ids(saved)
    asked = {each.id: each for _, key, value in writes if key == keys.INTERRUPT for each in value if each.id in ids}
    return list(asked.values()), next((value for _, key, value in writes if key == keys.ERROR), None)


def root_checkpoint(config: RunnableConfig) -> str:
    """Return the id of the outermost graph's checkpoint that the running task started from."""
    return cast("str", config["configurable"].get("checkpoint_map", {}).get("", ""))


def outermost_start(config: RunnableConfig) -> tuple[str | None, bool, dict[Any, Any]]:
    """Return how the outermost graph around this task was invoked.

    That is the id of the stored checkpoint that it started from, whether it forked the thread there, and a dict for
    notes that last as long as the invocation.
    """
    loop = _loop(config)
    while _task_call(loop.config):
        loop = _loop(loop.config)
    start = loop._initial_checkpoint_config["configurable"].get("checkpoint_id")
    is_replay = loop.input is None or (isinstance(loop.input, Command) and loop.input.resume is None)
    is_fork = loop._addressed_checkpoint_superseded or (loop._addressed and is_replay)
    return start, is_fork, vars(loop).setdefault("wayline_notes", {})


def finished_writes(saved: CheckpointTuple) -> dict[str, list[tuple[str, Any]]]:
    """Return what each finished task of a checkpoint wrote, by task id."""
    statuses = read_task_statuses(saved.pending_writes or [])
    return {id: list(status.output) for id, status in statuses.items() if status.finished}


def sends_in(saved: CheckpointTuple) -> list[Send]:
    """Return the `Send`s that a checkpoint's tasks get. A fork may have stored others in their place."""
    edited = [value for task, key, value in saved.pending_writes or [] if (task, key) == (NO_TASK, SENDS)]
    return edited or list(saved.checkpoint["channel_values"].get(SENDS) or ())


def send_number(task: PregelTask) -> int | None:
    """Return a task's index among its checkpoint's `Send`s, or None if no `Send` made it."""
    kind, number, *_ = task.path
    return number if kind == keys.PUSH and isinstance(number, int) else None


def status_writes(questions: dict[str, list[Interrupt]], errors: dict[str, Any]) -> list[tuple[str, str, Any]]:
    """Return the pending writes which say that tasks have paused or failed. Both arguments are by task id."""
    paused = [(task, keys.INTERRUPT, asked) for task, asked in questions.items()]
    return [*paused, *((task, keys.ERROR, error) for task, error in errors.items())]


def with_function_wrapped(node: Runnable[Any, Any], wrap: Callable[[Any], Any]) -> Runnable[Any, Any]:
    """Return a node that was given as a sync function, with that function wrapped. Any other stays as it is."""
    if not isinstance(node, RunnableCallable) or node.func is None:
        return node
    wrapped = copy.copy(node)
    wrapped.func = wrap(node.func)
    if isinstance(node.afunc, partial):
        wrapped.afunc = wraps(node.func)(partial(run_in_executor, None, wrapped.func))
    return wrapped


@dataclass(frozen=True)
class Position:
    namespace: str
    began: str
    """The id of the checkpoint that the graph began from."""
    id: str
    step: int


class RunningGraph:
    """A graph, ours or anyone's, that is running one of its nodes.

    It stands in for the exit stack of LangGraph's loop. So it learns that the graph is being left before LangGraph
    waits for the graph's threads, and it learns when that wait is over.
    """

    def __init__(self, loop: Any, tasks: Any) -> None:
        self._loop, self._stack = weakref.ref(loop), loop.stack
        self._commit = None if tasks is None else tasks.callback
        """A weak reference to a method of the loop's runner."""
        self._at_end: list[Callable[[], object]] = []
        self._end = weakref.finalize(loop, _call_all, self._at_end)
        self.is_left = False
        """Whether it has been cancelled, closed or interrupted by Ctrl-C, or has dropped its nodes after an error."""
        self.notes: dict[str, Any] = {}
        """What the nodes of this one invocation share."""

    @classmethod
    def of(cls, loop: Any, tasks: Any) -> "RunningGraph":
        """Return the one for a loop. `tasks` are the futures of a step of it, or None if that step is over."""
        is_dropped = not isinstance(loop.stack, cls) and awaiting.is_dropped(tasks or ())
        with _attaching:
            if not isinstance(loop.stack, cls):
                loop.stack = cls(loop, tasks)
                loop.stack._attach(loop, is_dropped)
        return cast("RunningGraph", loop.stack)

    def _attach(self, loop: Any, is_dropped: bool) -> None:
        """Ask to be told of the loop's end, and find out whether its caller left before any of our code ran in it."""
        exits = self._stack._exit_callbacks
        exits.appendleft((True, self._ended))
        is_unwinding = not any(getattr(exit, "__self__", None) is loop for _, exit in list(exits))
        if is_unwinding or is_dropped or (self._commit and not self._commit()):
            if loop.status == "pending":
                self._leave()
            self._end()

    def at_end(self, function: Callable[[], object]) -> None:
        """Call a function once the graph has ended, and has stored its last checkpoint."""
        self._at_end.append(function)
        if not self._end.alive:
            _call_all(self._at_end)

    def skip_error_handlers(self) -> None:
        """Keep LangGraph from taking a stopped node for a failed one, whose `error_handler` a resume would run."""
        if commit := self._commit and self._commit():
            commit.__self__.node_error_handler_map = {}

    def drain_reason(self) -> str | None:
        return getattr(getattr(self._loop(), "control", None), "drain_reason", None)

    def has_checkpointer(self) -> bool:
        return getattr(self._loop(), "checkpointer", None) is not None

    def saves_each_step(self) -> bool:
        return self.has_checkpointer() and getattr(self._loop(), "durability", None) != "exit"

    def position(self) -> Position | None:
        """Return where it is among its stored checkpoints, or None if those of others say nothing of a race.

        That is so in a fork, and in a subgraph with `checkpointer=True`, whose invocations share one namespace.
        """
        loop: Any = self._loop()
        start = loop._initial_checkpoint_config
        is_shared = loop.is_nested and keys.NS_END not in namespace(start)
        if is_shared or loop._addressed_checkpoint_superseded or (loop.is_nested and not loop._loaded_latest):
            return None
        began = start["configurable"].get("checkpoint_id") or ""
        return Position(namespace(start), began, loop.checkpoint["id"], loop.checkpoint_metadata["step"])

    def has_missed_a_result(self, stored: CheckpointTuple) -> bool:
        """Whether its present checkpoint, as stored, holds the result of a task that it has not seen end."""
        loop: Any = self._loop()
        seen = finished_writes(stored._replace(pending_writes=list(loop.checkpoint_pending_writes)))
        return any(task not in seen for task in finished_writes(stored))

    def _leave(self) -> None:
        self.skip_error_handlers()
        self.is_left = True

    def _ended(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if error and not isinstance(error, GraphBubbleUp):
            self._leave()
        self._end()

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> Any:
        if error and not isinstance(error, Exception):  # after an error, LangGraph lets sync nodes finish
            self._leave()
        return self._stack.__exit__(kind, error, traceback)

    def __aexit__(self, kind: Any, error: BaseException | None, traceback: Any) -> Coroutine[Any, Any, Any]:
        """Unwind in a task. An AnyIO cancel scope cancels LangGraph's own before it starts, so nodes would run on."""
        if error and not isinstance(error, GraphBubbleUp):
            self._leave()
        unwinding = asyncio.ensure_future(self._stack.__aexit__(kind, error, traceback))

        async def unwound() -> Any:
            return await asyncio.shield(unwinding)

        return unwound()


_attaching = free_after_fork(threading.RLock())


def _call_all(functions: list[Callable[[], object]]) -> None:
    while functions:
        functions.pop()()


def graphs_around(config: RunnableConfig) -> list[RunningGraph]:
    """Return the graphs that a node with this config runs in, innermost first."""
    graphs = []
    while call := _task_call(config):
        loop = _loop(config)
        graphs.append(RunningGraph.of(loop, call.keywords["futures"]()))
        config = loop.config
    return graphs


def timed_out(config: RunnableConfig) -> Callable[[], bool] | None:
    """For a node with a `timeout`, return a function that tells whether LangGraph has given this attempt up."""
    attempt = _timed_attempt(config).get("self")
    return (lambda: not attempt._active) if attempt else None


def _task_call(config: RunnableConfig) -> Any:
    """Return the `partial` through which a task starts others. It leads to the task, its step and its graph's loop."""
    return _timed_attempt(config).get("call") or config.get("configurable", {}).get(keys.CONFIG_KEY_CALL)


def _timed_attempt(config: RunnableConfig) -> dict[str, Any]:
    call = config.get("configurable", {}).get(keys.CONFIG_KEY_CALL)
    return dict(inspect.getclosurevars(call).nonlocals) if inspect.isfunction(call) else {}
