"""Find an agent's earlier run when LangGraph starts the node that invoked it afresh.

LangGraph gives a subgraph a new namespace each time that it retries a node, after `update_state`, and in each of two
racing runs. The agent would begin again there, and repeat its writes. So it goes back to the namespace that it had,
where it is resumed.
"""

from __future__ import annotations

import itertools
import threading
import uuid
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple, empty_checkpoint
from langgraph.checkpoint.memory import InMemorySaver

from wayline.engine.run import internals
from wayline.engine.run.entries import CallEnded, CallEntry, Moved
from wayline.engine.run.journal import Journal, listed
from wayline.engine.run.lineage import begins_a_branch
from wayline.engine.run.locks import AtWork
from wayline.engine.run.savers import in_namespace
from wayline.engine.run.scope import Run, Scope
from wayline.engine.run.snapshots import RunnableGraph
from wayline.engine.run.sync_async import either
from wayline.engine.run.tables import Table
from wayline.state.errors import ResumeError
from wayline.state.processes import free_after_fork
from wayline.state.tables import is_frame

_lock = free_after_fork(threading.Lock())
_TRY = "__wayline_try"
_ATTEMPTS = "__wayline_attempts"


class _Unserialized:
    def dumps_typed(self, obj: Any) -> tuple[str, Any]:
        return "object", obj

    def loads_typed(self, data: tuple[str, Any]) -> Any:
        return data[1]


class ScratchSaver(InMemorySaver):
    """Holds agents' checkpoints between a node's attempts, in a run with no checkpointer. Any object can be in them."""

    def __init__(self) -> None:
        super().__init__(serde=_Unserialized())


@dataclass(eq=False)
class Child:
    """An agent's run inside a node that LangGraph may retry."""

    place: tuple[Any, ...]
    """The graph's name and where it was invoked, in terms that are the same in every attempt."""
    asked: Any
    namespace: str
    scratch: ScratchSaver
    run: Run | None = None
    began: int = 0
    """The journal's sequence number when it began, or was resumed."""
    at_work: AtWork = field(default_factory=AtWork)

    @property
    def node(self) -> str:
        """The namespace of its node. LangGraph adds a number to that for each child but the first."""
        node, _, last = self.namespace.rpartition("|")
        return node if last.isdigit() else self.namespace

    def must_go_on(self) -> bool:
        """Whether it has waited, or a write of its node may have taken effect since it began, even before a resume."""
        if self.run is None:
            return False
        if any(map(self._holds, self.run.journal.waits())):
            return True
        own = (entry.seq - 1 for entry in self.run.journal.entries(CallEntry) if self._holds(entry.key))
        return self.run.journal.has_acted(self.node, after=min(self.began, next(own, self.began)))

    def _holds(self, branch: str) -> bool:
        """Whether a branch is its own. A node's own calls and later children are below its first child's namespace."""
        name = branch.removeprefix(f"{self.namespace}|").partition("|")[0]
        return branch.startswith(f"{self.namespace}|") and not name.isdigit() and not name.startswith("branch:")

    def joined(self, run: Run) -> Run:
        """Return the run that it goes on in: a new one the first time, and then one with what it has done and spent."""
        if self.run is None:
            self.run, self.began = run, run.journal.seq
        return replace(run, journal=self.run.journal, meter=self.run.meter)

    def with_checkpoints(self, config: RunnableConfig) -> RunnableConfig:
        """Return a config in which the child can be resumed, though the run has no checkpointer."""
        thread = config["configurable"].get("thread_id", uuid.UUID(int=id(self.scratch)).hex)
        return internals.with_checkpointer(internals.patched(config, {"thread_id": thread}), self.scratch)


@dataclass
class _Attempts:
    """The children of one retried task, in the order in which they began."""

    number: int = 1
    current: dict[Child, None] = field(default_factory=dict)
    earlier: dict[Child, None] = field(default_factory=dict)
    """Those of earlier attempts that this one has not come to yet."""
    scratch: ScratchSaver = field(default_factory=ScratchSaver)

    def at(self, number: int) -> _Attempts:
        if number > self.number:
            self.number, self.current, self.earlier = number, {}, self.current | self.earlier
        return self


def tries(scope: Scope) -> Iterator[Scope]:
    """Give a scope for each try of a tool. An agent that the tool invokes is then found again, as in a retried node."""
    notes: dict[str, Any] = {}
    for number in itertools.count(1):
        yield replace(scope, config=internals.patched(scope.config, {_TRY: (notes, number)}))


async def claim_place(
    config: RunnableConfig, graph: RunnableGraph, input: object
) -> tuple[RunnableConfig, Child | None]:
    """Settle the namespace of a graph that is about to be invoked. Under a retried node, return it as a child too.

    A child of an earlier attempt is matched by its input. It starts over only if it failed, or its input differs,
    and it has not waited, and nothing has taken effect since it began.
    """
    tasks = [*filter(None, [config["configurable"].get(_TRY)]), *internals.retried_tasks(config)]
    if not tasks:
        return internals.claim_namespace(config), None
    place, asked = (graph.name, *internals.place_in_any_attempt(config)), _without_ids(input)
    config = internals.patched(internals.hiding_retries(config), {_TRY: None})
    with _lock:
        attempts = [notes.setdefault(_ATTEMPTS, _Attempts()).at(number) for notes, number in tasks]
        child, is_same = _earlier_child(attempts, place, asked)
        if child is None:
            config = internals.claim_namespace(config)
            child = Child(place, asked, internals.namespace(config), attempts[-1].scratch)
        else:
            config = internals.resuming_in(config, child.namespace)
        later: dict[Child, None] = next((each.earlier for each in attempts if child in each.earlier), {})
        may_start_over = bool(later) and not any(each.must_go_on() for each in later)
        if later and not may_start_over and graph.checkpointer is False:
            raise ResumeError(
                f"A retried node or tool has made writes or waits, which {graph.name!r} could repeat, so that was not "
                "run. Build it without checkpointer=False, and it will go on where it was."
            )
        for each in attempts:
            each.earlier.pop(child, None)
            each.current[child] = None
    if may_start_over and child.run:  # it has none if its start was refused
        child.asked = asked
        stored = config if internals.checkpointer(config) else child.with_checkpoints(config)
        if not is_same or await _has_failed(child, stored):
            await _start_over(stored)
    return config, child


def _earlier_child(attempts: list[_Attempts], place: tuple[Any, ...], asked: object) -> tuple[Child | None, bool]:
    """Return the child whose namespace an invocation takes over, and whether that had the same input."""
    others = []
    for child in (child for each in attempts for child in each.earlier if child.place == place):
        with suppress(ValueError):  # an array does not say whether it equals another
            if child.asked == asked:
                return child, True
        others.append(child)
    if any(child.must_go_on() for child in others):
        raise other_input(place)
    return next(iter(others), None), False


def other_input(place: tuple[Any, ...]) -> ResumeError:
    return ResumeError(
        f"The retried node or tool gave {place[0]!r} another input than an earlier try, which made writes or "
        "waits. It was not run, since that could repeat them. Keep the time and random values out of the input, "
        "or invoke the agent in a node of its own."
    )


def namespaces_taken(config: RunnableConfig) -> set[str]:
    """Return the namespaces of the children that the retried tasks around a config have come to."""
    with _lock:
        attempts = [notes[_ATTEMPTS] for notes, _ in internals.retried_tasks(config)]
        return {child.namespace for each in attempts for child in each.current | each.earlier}


def _without_ids(input: object) -> object:
    """Return an input without its messages' ids, which are made anew each time."""
    if isinstance(input, Mapping):
        return {key: _without_ids(value) for key, value in input.items()}
    if isinstance(input, list):
        return [_without_ids(item) for item in input]
    if is_frame(input):
        return Table(input)
    return (input.type, input.content) if isinstance(input, BaseMessage) else input


async def _has_failed(child: Child, config: RunnableConfig) -> bool:
    """Whether one of a child's calls failed, or it stopped short for another reason than its budget."""
    assert child.run
    calls = (entry for entry in child.run.journal.entries(CallEnded) if entry.key.startswith(child.namespace))
    if any(entry.seq > child.began and entry.observation.status == "failed" for entry in calls):
        return True
    saver = internals.checkpointer(config)
    last = await _stored(saver, in_namespace(config, child.namespace)) if saver else None
    return last is not None and last.checkpoint["channel_values"].get("stop_reason") in ("failed", "loop")


async def _start_over(config: RunnableConfig) -> None:
    """Make an empty checkpoint the newest in a namespace. LangGraph then begins there as in a new one."""
    saver, where = internals.checkpointer(config), in_namespace(config, internals.namespace(config))
    assert saver
    await either(saver.put, saver.aput, where, empty_checkpoint(), {"source": "input", "step": -2, "parents": {}}, {})


async def in_earlier_place(config: RunnableConfig, saver: BaseCheckpointSaver[Any], run: Run | None) -> RunnableConfig:
    """Return the config in which an agent goes on, if an update or a race started the plain graph around it afresh.

    That is its earlier namespace if it has written or waited there. Otherwise it starts again, and so sees the update.
    """
    moves = run.journal.entries(Moved) if run else []
    for earlier in await _earlier_places(config, saver, moves) if moves or not run else ():
        if await must_go_on_in(earlier, config, saver, run):
            return internals.resuming_in(config, earlier)
    return config


async def must_go_on_in(
    namespace: str, config: RunnableConfig, saver: BaseCheckpointSaver[Any], run: Run | None
) -> bool:
    """Whether a child has written or waited in a namespace. With no `run` around it, it has its own journal."""
    journal = run.journal if run else Journal(saver, in_namespace(config, namespace))
    if run is None:
        await journal.load()
    return journal.must_go_on(f"{namespace}|")


async def _earlier_places(config: RunnableConfig, saver: BaseCheckpointSaver[Any], moves: list[Moved]) -> list[str]:
    """Return the namespaces that a config had before an update or a race of its graph, or of one around that."""
    starts, place, task = [], internals.namespace(config), internals.task_namespace(config)
    if origin := next((move.origin for move in moves if move.key == task), None):  # the task is a workflow's
        earlier = [origin, *(move.key for move in moves if move.origin == origin and move.key != task)]
        return [place.replace(task, each, 1) for each in earlier if place.startswith(task)]
    if updated := internals.updated_checkpoint(config):
        checkpoint = await _stored(saver, updated)
        while checkpoint and checkpoint.metadata["source"] == "update" and checkpoint.parent_config:
            before = await _stored(saver, checkpoint.parent_config)
            if before is None or await begins_a_branch(saver, checkpoint):
                break
            starts.append(checkpoint := before)
    elif outer := internals.config_of_subgraph(config):  # it has started afresh, and is at the same step again
        same_step = {"step": config["metadata"]["langgraph_step"] - 1}
        starts += await _of_racing_runs(config, saver)
        for each in await _earlier_places(outer, saver, moves):
            starts += await listed(saver, in_namespace(config, each), filter=same_step)
    tasks = filter(None, (internals.task_namespace_at(config, start) for start in starts))
    return [place.replace(task, each, 1) for each in tasks]


async def _of_racing_runs(config: RunnableConfig, saver: BaseCheckpointSaver[Any]) -> list[CheckpointTuple]:
    """Return the checkpoints that other runs stored for the step at which this task's subgraph is.

    The loser of a race may store one before it is refused, and the thread then goes on from that.
    """
    graph = internals.graphs_around(config)[0]
    if "has_no_rival" in graph.notes or (own := graph.position()) is None:
        return []
    where = in_namespace(config, own.namespace)
    rivals = [each for each in await listed(saver, where, filter={"step": own.step}) if each.checkpoint["id"] != own.id]
    for source in ("fork", "update") if rivals else ():  # what came before one of these is another branch
        for branching in await listed(saver, where, filter={"source": source}, limit=1):
            rivals = [each for each in rivals if each.checkpoint["id"] > branching.checkpoint["id"]]
    if not rivals:
        graph.notes["has_no_rival"] = True  # nor at any later step
    return rivals


async def _stored(saver: BaseCheckpointSaver[Any], where: RunnableConfig) -> CheckpointTuple | None:
    return await either(saver.get_tuple, saver.aget_tuple, where)
