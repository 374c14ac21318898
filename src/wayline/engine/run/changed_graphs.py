"""Decide whether a stored run can go on, though its graph has changed since it last ran.

LangGraph drops whatever a checkpoint holds that the graph no longer has, and names a task after its node's joins. So a
run could end silently, or start a node afresh and repeat its writes. Only changes to what the run holds are refused.
"""

from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple, empty_checkpoint
from langgraph.graph import START

from wayline.engine.run import internals
from wayline.engine.run.entries import Question, Shaped
from wayline.engine.run.graph_shape import GraphShape, ahead_of, read_shape
from wayline.engine.run.journal import Journal, listed
from wayline.engine.run.sync_async import either
from wayline.state.calls import is_tool_decision
from wayline.state.errors import ResumeError
from wayline.state.plan import Plan
from wayline.state.programs.text import Names, ToolOutline, read_program
from wayline.state.values import counted, wire_name
from wayline.state.waits import is_wait


def refusal(problems: list[str], writes: int = 0, *, is_nested: bool = False) -> ResumeError:
    """Return the error for a graph that has changed too much for its run to go on."""
    made = f"the {counted(writes, 'write')} that it has made" if writes else "what it has done"
    error = ResumeError(
        f"The graph has changed in a way that this run cannot follow: {'; '.join(problems[:4])}. "
        "Undo that change, or use the earlier graph for this thread, and resume again. "
        f"Do not send its task anew, since that would repeat {made}."
    )
    error.is_still_paused = is_nested
    return error


def _last_shape(journal: Journal, place: str, checkpoint: str | None = None) -> GraphShape | None:
    """Return the shape with which the graph in this namespace last ran, or else stored this checkpoint."""
    if entries := [each for each in journal.entries(Shaped, place) if not checkpoint or each.since < checkpoint]:
        return entries[-1].shape
    return read_shape(journal.header.shape) if journal.header and place == journal.place else None


async def check_shape(journal: Journal, config: RunnableConfig, now: GraphShape) -> None:
    """Raise `ResumeError` if a graph of this shape cannot go on from the config's checkpoint, or else the newest."""
    place = internals.namespace(config)
    checkpoint = config["configurable"].get("checkpoint_id") if not internals.is_nested(config) else None
    if (then := _last_shape(journal, place, checkpoint)) is None or then == now:
        return
    if problems := [each async for each in _Search(journal).problems(place, checkpoint, then, now)]:
        writes = sum(write.status != "failed" for write in journal.all_writes())
        raise refusal(list(dict.fromkeys(problems)), writes, is_nested=internals.is_nested(config))


async def note_shape(journal: Journal, config: RunnableConfig, now: GraphShape) -> None:
    """Store the shape that a graph goes on with, for its next resume to be checked against."""
    place = internals.namespace(config)
    if _last_shape(journal, place) != now:
        await journal.append(Shaped(key=place, shape=now, since=empty_checkpoint()["id"]))


def check_parents(config: RunnableConfig) -> None:
    """Raise `ResumeError` if a graph around this one, which may be anyone's, is starting a paused node afresh."""
    if node := internals.restarted_node(config):
        problem = f"the paused node {node!r} has other joins than it had, or another paused node is gone"
        raise refusal([problem], is_nested=True)


class _Search:
    """Looks for problems in a graph's checkpoint, and in those of the unfinished graphs inside it."""

    def __init__(self, journal: Journal) -> None:
        assert journal.saver
        self._journal, self._saver = journal, journal.saver
        self._namespaces: set[str] | None = None

    async def problems(
        self, place: str, checkpoint: str | None, then: GraphShape, now: GraphShape
    ) -> AsyncIterator[str]:
        where = {"thread_id": self._journal.thread, "checkpoint_ns": place, "checkpoint_id": checkpoint}
        saved = await either(self._saver.get_tuple, self._saver.aget_tuple, {"configurable": where})
        if saved is None or then == now:
            return
        pause = _Pause(self._journal, saved, then, now)
        for problem in (own := list(pause.problems())):
            yield problem
        for node, task in () if own else pause.unfinished:
            inside = list(pause.graphs_run_by(node))
            for child in await self._children(task) if inside else ():
                for suffix, before, after in inside:
                    async for problem in self.problems(child, None, before, after):
                        yield problem + suffix

    async def _children(self, task: str) -> list[str]:
        """Return the namespaces of the graphs that a task has invoked itself."""
        if self._namespaces is None:
            stored = await listed(self._saver.inner, {"configurable": {"thread_id": self._journal.thread}})
            self._namespaces = {internals.namespace(each.config) for each in stored}
        task = internals.namespace(self._journal.resolved({"configurable": {"checkpoint_ns": task}}))
        if task in self._namespaces:
            return [task]
        below = [name for name in self._namespaces if name.startswith(f"{task}|")]
        return sorted(name for name in below if not any(name.startswith(f"{other}|") for other in below))


@dataclass
class _Pause:
    """One graph's checkpoint, between the shape that stored it and the shape that is to go on from it."""

    journal: Journal
    saved: CheckpointTuple
    then: GraphShape
    now: GraphShape

    def __post_init__(self) -> None:
        self.held = internals.Superstep.after(self.saved)
        self.waiting = [*self.held.due, *self.held.next]
        self.unfinished = internals.unfinished_tasks(self.saved, self.now.get("joins", {}))
        """Each as its node and its namespace."""

    def problems(self) -> Iterator[str]:
        if not self.waiting:
            return
        lost = list(self._lost_parts())
        is_its_own = set(self.held.due) <= {START, *self.then.get("nodes", ())}  # a node may run several graphs
        yield from (*self._changed_joins(), *self._moved_nodes()) if is_its_own and not lost else lost

    def _lost_parts(self) -> Iterator[str]:
        keys = [*self.saved.checkpoint["channel_versions"], *(key for _, key, _ in self.saved.pending_writes or ())]
        asking = self.then.get("middleware", []) if self._has_question_from_middleware() else []
        in_use: list[tuple[str, Literal["nodes", "keys", "tools", "middleware"], list[str]]] = [
            ("node", "nodes", self.waiting),
            ("state key", "keys", keys),
            ("tool", "tools", self.tools),
            ("middleware", "middleware", asking),
        ]
        for word, part, names in in_use:
            gone = set(self.then.get(part, ())) - set(self.now.get(part, ()))
            yield from (f"{word} {name} is gone" for name in names if name in gone)

    def _values(self, key: str) -> list[object]:
        """Return what the checkpoint has under a state key, and what its finished tasks have written there."""
        written = (value for _, name, value in self.saved.pending_writes or () if name == key)
        return [self.saved.checkpoint["channel_values"].get(key), *written]

    @cached_property
    def tools(self) -> list[str]:
        """The tools that the plan or the model's last reply calls."""
        known, called = self.then.get("tools", []), set[str]()
        for plan in (each for each in self._values("plan") if isinstance(each, Plan)):
            called.update(name for step in plan.steps if (name := step.tool or step.agent))
            if plan.program is not None:
                body = read_program(plan.program).body
                names = Names(body, (), {name: ToolOutline(name) for name in known})
                called.update(tool.name for tool in names.tools_in(body))
        for reply in (each for each in self._values("pending") if isinstance(each, AIMessage)):
            called.update(call["name"] for call in reply.tool_calls)
        return [name for name in known if name in called or wire_name(name) in called]

    def graphs_run_by(self, node: str) -> Iterator[tuple[str, GraphShape, GraphShape]]:
        """Yield each graph that a node may be running: how to name it in a problem, and its two shapes."""
        before, after = self.then.get("inner", {}), self.now.get("inner", {})
        for name in [node] if node in before else self.tools:
            if name in before and before[name] != after.get(name):
                yield f" in {name}", before[name], after.get(name, GraphShape())
        if node == "execute" and self.then.get("tools"):  # a plan's agent steps and repairs have the agent's tools
            yield "", self.then, self.now

    def _has_question_from_middleware(self) -> bool:
        """Whether a pending question may be middleware's. Without that middleware, a rejected call would run."""
        asked = (self.journal.get(Question, id) for id in internals.pending_ids(self.saved))
        return any(each and not (is_tool_decision(each.schema) or is_wait(each.schema)) for each in asked)

    def _joins_then(self) -> dict[str, list[str]]:
        if "joins" in self.then:
            return self.then["joins"]
        edges = self.then.get("edges", {})  # earlier releases stored a join as its edges, and no edges of a guest
        kept = {
            name: nodes
            for name, nodes in self.now.get("joins", {}).items()
            if not edges or all(nodes[-1] in edges.get(start, ()) for start in nodes[:-1])
        }
        return self.held.joins | kept

    def _changed_joins(self) -> Iterator[str]:
        before, after = self._joins_then(), self.now.get("joins", {})
        to_come = self._ahead(self.now)
        for name in sorted(before.keys() ^ after.keys()):
            *starts, end = before.get(name) or after[name]
            join = f"the join of {' and '.join(starts)} before {end}"
            if end in self.held.due or name in self.held.begun:
                yield f"{join} is {'new' if name in after else 'gone'}"
            elif name in after and (passed := set(starts) - to_come) and (self._may_go_anywhere or passed < {*starts}):
                yield f"{join} is new, and would wait for {min(passed)} in vain"
        if "joins" not in self.then and (node := self._restarted_node()):
            yield f"node {node} has other joins than it had"
        for node, was_deferred in self.held.deferred.items():
            if node in self.now.get("nodes", ()) and was_deferred != (node in self.now.get("deferred", ())):
                yield f"node {node} is {'no longer' if was_deferred else 'now'} deferred"

    def _restarted_node(self) -> str | None:
        """Return a node whose task would be a new one, if a task that has paused or failed would be left behind."""
        statuses = internals.read_task_statuses(self.saved.pending_writes or [])
        tasks = {place.rpartition(":")[2]: node for node, place in self.unfinished}
        is_left_behind = any(not status.finished and id not in tasks for id, status in statuses.items())
        return next((node for id, node in tasks.items() if is_left_behind and id not in statuses), None)

    def _moved_nodes(self) -> Iterator[str]:
        """Yield the nodes of a workflow that have changed sides: one would write again, and another never run."""
        if "tools" in self.now or not self.then.get("edges"):
            return
        before, after = self._ahead(self.then), self._ahead(self.now)
        place = internals.namespace(self.saved.config)
        below = (key.removeprefix(place).lstrip("|") for key in self.journal.lines() if key.startswith(place))
        writers = {key.partition(":")[0] for key in below}
        for node in sorted((after - before) & writers):
            yield f"node {node} has made a write, and now comes after the pause"
        if not self._may_go_anywhere:
            for node in sorted((before - after) & ahead_of(self.now, [START]) & set(self.now.get("nodes", ()))):
                yield f"node {node} was still to come, and now comes only before the pause"

    def _ahead(self, shape: GraphShape) -> set[str]:
        """Return the nodes that may still run. A task that has finished has stored where it leads."""
        return ahead_of(shape, [*(node for node, _ in self.unfinished), *self.held.next])

    @property
    def _may_go_anywhere(self) -> bool:
        return not self._ahead(self.now).isdisjoint(self.now.get("routers", ()))
