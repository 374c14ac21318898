"""Run a thread's task again from one of its records, with that record's input edited, as a fork.

The fork's journal starts with copies of the work that had ended before the record. So its node replays that work, as
after a resume, and comes to the chosen call with the same arguments.
"""

import copy
import dataclasses
import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

from langchain_core.messages import HumanMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.types import Overwrite, PregelTask, Send, StateSnapshot
from pydantic import BaseModel

from wayline.engine.calls.forks import call_key
from wayline.engine.run import forks, internals, past_states, snapshots, updating
from wayline.engine.run.changed_graphs import check_shape
from wayline.engine.run.entries import CallEnded, Entry, Forking, Restarted, Result, TryEnded
from wayline.engine.run.forks import Kept
from wayline.engine.run.journal import Journal
from wayline.engine.run.lineage import Lineage
from wayline.engine.run.live_state import fields_of, has_reducer
from wayline.engine.run.snapshots import UNFINISHED
from wayline.engine.run.sync_async import either
from wayline.graphs.compiled import Graph
from wayline.state.errors import ResumeError
from wayline.state.schema import without_accounts
from wayline.state.trace import Call, Observation, Record, StepResult, StepStarted, Visit, handle
from wayline.state.values import call_text, choices, clip
from wayline.state.writes import Write


@dataclass
class Rerun:
    """A planned fork. `Rerun.of` makes one and changes nothing, `prepare` forks, and input None then runs it."""

    graph: Graph
    config: RunnableConfig
    start: StateSnapshot
    """The state before the node that the record belongs to."""
    saved: CheckpointTuple
    """The checkpoint of that state."""
    run: Journal
    """The run that made the record."""
    record: Record
    before: Sequence[Record]
    """The records of that node that came before the record."""

    @classmethod
    async def of(cls, graph: Graph, config: RunnableConfig, checkpoint: str, record: str) -> "Rerun":
        """Plan a rerun from the visit, step or call whose handle is `record`, in the state at `checkpoint`."""
        state, records, at = await _find(graph, config, checkpoint, record)
        trace = state.values.get("trace", ())
        if at >= len(trace):  # its node has not finished
            start, first = await snapshots.stored_state(graph, state.config), len(trace)
        else:
            first = max(n for n in range(at + 1) if isinstance(records[n], Visit) and not records[n].path)
            start = await _state_before(graph, state, cast("Visit", records[first]))
        run = await past_states.run_at(graph, config, start)
        if run is None or run.saver is None:
            raise ResumeError("The thread no longer has the journal of this run.")
        await check_shape(run, start.config, graph.shape())
        saved = await either(run.saver.get_tuple, run.saver.aget_tuple, start.config)
        assert saved
        before = [*records[first:at], *_replayed_later(run, records[at:])]
        return cls(graph, config, start, saved, run, records[at], before)

    @property
    def input(self) -> dict[str, Any]:
        """What can be edited, as it was."""
        record, values = self.record, self.start.values
        if isinstance(record, Call):
            return record.args
        if isinstance(record, StepStarted):
            return {key: text for key in ("prompt", "goal") if (text := getattr(record.step, key))}
        if (number := internals.send_number(self._task)) is not None:
            sent = internals.sends_in(self.saved)[number].arg
            return without_accounts(dict(fields_of(sent))) if _has_fields(sent) else {"input": sent}
        if self.graph.is_workflow:
            return without_accounts(values)
        if self.start.next == ("begin",) and not self.graph.is_team:
            return {"task": values.get("task") or values["messages"][-1].text}
        return {}

    def check(self, edits: dict[str, Any]) -> None:
        if isinstance(self.record, Call):  # the tool's own check says what is wrong
            setup = self.graph.setup
            tool = setup.tools.find(self.record.tool) if setup else None
            if tool and (problem := tool.problems(tool.bind({**self.input, **edits}))):
                raise ResumeError(problem)
            return
        for key, value in edits.items():
            if key not in self.input:
                raise ResumeError(f"{key!r} cannot be edited here. {choices(key, self.input)}")
            if not self.graph.is_workflow and not (isinstance(value, str) and value.strip()):
                raise ResumeError(f"{key} must be text, and not empty.")

    async def repeats(self) -> list[Write]:
        """Return the writes that the new run does not know of and so may make again, from all branches."""
        lineage = await Lineage.of(self.run, forks.checkpoint_of(self.start))
        return forks.other_writes(lineage, self._kept({}).lines)

    async def prepare(self, edits: dict[str, Any], name: str) -> None:
        """Fork the thread, under a name by which `is_prepared` knows this fork."""
        journal = _journal(self.graph, self.config)
        assert journal.saver
        await updating.load_last_run(self.graph, journal, self.config)
        newest = await snapshots.stored_state(self.graph, snapshots.at_newest(self.config))
        await journal.append(Forking(newest=forks.checkpoint_of(newest)))
        forked = await updating.copy_checkpoint(self.graph, journal, self.start, self._writes(edits))
        tasks = {task.path: task for task in (await snapshots.stored_state(self.graph, forked)).tasks}
        for sibling, writes in self._finished_siblings():
            await either(journal.saver.put_writes, journal.saver.aput_writes, forked, writes, tasks[sibling.path].id)
        places = {self._place_of(task): f"{task.name}:{tasks[task.path].id}" for task in self.start.tasks}
        place, checkpoint = places[self._place_of(self._task)], forked["configurable"]["checkpoint_id"]
        await forks.begin_fork(journal, self.start, self.graph.shape(), self._kept(places), checkpoint)
        restarted = Restarted(key=name, task=place, edits={})
        if isinstance(call := self.record, Call):
            restarted.edits = {key: {**call.args, **edits} for key in self._names_of(call, place)}
            restarted.edited_call = clip(call_text(call.tool, call.args), 300) if edits else ""
        await journal.append(restarted)

    @functools.cached_property
    def _task(self) -> PregelTask:
        """Return the task that made the record. An unfinished node's visit stands for its first unfinished task."""
        if not self.graph.is_workflow:
            return self.start.tasks[0]
        visit, finished = cast("Visit", self.record), internals.finished_writes(self.saved)
        own, tasks = _task_of(visit, self.saved), (task for task in self.start.tasks if task.name == visit.node)
        return min(tasks, key=lambda task: (task.id != own, task.id in finished, task.error is None))

    def _place_of(self, task: PregelTask) -> str:
        return snapshots.original_namespace(task, self.run)

    def _finished_siblings(self) -> list[tuple[PregelTask, list[tuple[str, Any]]]]:
        """Return the other tasks of the superstep that had finished, with their writes. They do not run again."""
        finished = internals.finished_writes(self.saved)

        def is_total(key: str) -> bool:  # which counts the chosen node's work too
            return key in ("ledger", "usage") and key in self.graph.accounts

        siblings = (task for task in self.start.tasks if task.id in finished and task is not self._task)
        return [(task, [write for write in finished[task.id] if not is_total(write[0])]) for task in siblings]

    def _kept(self, places: Mapping[str, str]) -> Kept:
        """Return the entries that the fork replays, and the writes of the work that it skips.

        `places` gives the place in the fork of each task of the superstep.
        """
        own, handles = self._place_of(self._task), set(map(handle, self._reusable()))
        siblings = {self._place_of(task) for task, _ in self._finished_siblings()}
        steps = {(id,) for id in (*self._kept_steps(), *self._earlier_results())}
        replayed = {
            entry.key: entry
            for entry in self._work_in(own)
            if entry.records and handle(last := entry.records[-1]) in handles and last.path[:1] not in steps
        }

        def moved(branch: str) -> str:
            task, bar, rest = branch.partition("|")
            return places.get(task, task) + bar + rest

        kept = Kept()
        for key, line in self.run.lines().items():
            branch = key.removeprefix(forks.INHERITED)  # the run may be a fork that skipped the same work
            task, *inside = itertools.accumulate(branch.split("|"), "{}|{}".format)
            is_skipped = task in siblings or (task == own and line.write.path[:1] in steps)
            if isinstance(entry := replayed.get(key), CallEnded):
                kept.entries.append(replace(entry, key=moved(key), write=line.write))
                kept.lines.append(line)
            elif is_skipped or not replayed.keys().isdisjoint(inside):
                kept.write(moved(branch), line, self.run.began(key).owner)
        others = (entry for entry in replayed.values() if not (isinstance(entry, CallEnded) and entry.write))
        kept.entries += [replace(entry, key=moved(entry.key)) for entry in others]
        return kept

    def _earlier_results(self) -> Mapping[str, StepResult]:
        return {} if self.graph.is_workflow else self.start.values.get("results", {})

    def _work_in(self, place: str) -> list[CallEnded | Result]:
        """Return a task's finished calls and other work, but not that in its subgraphs, which get new names."""
        ended = (each for each in self.run.entries(Entry) if isinstance(each, CallEnded | Result))
        return [
            entry
            for entry in ended
            if entry.key.startswith(place)
            and not isinstance(entry, TryEnded)
            and all(part.startswith("branch:") for part in entry.key.split("|")[1:])
        ]

    def _names_of(self, call: Call, place: str) -> list[str]:
        """Return the names by which the fork knows the chosen call.

        If a person or middleware may have changed its arguments, the record does not say what was asked for. Then
        its branch names it too.
        """
        old, names = self._place_of(self._task), [call_key(call.path, call.tool, call.args)]
        has_wrappers = self.graph.setup and self.graph.setup.middleware.tool_wrappers
        for entry in self._work_in(old):
            is_own = isinstance(entry, CallEnded) and handle(call) in map(handle, entry.records)
            if is_own and (has_wrappers or cast("CallEnded", entry).observation.decision == "edit"):
                names.append(place + entry.key.removeprefix(old))
        return names

    def _reusable(self) -> Sequence[Record]:
        """Return the records that the fork may reuse. With added state keys it is none: a result replays no update."""
        has_added_keys = self.graph.setup and self.graph.setup.extension.hints
        return () if isinstance(self.record, Visit) or has_added_keys else self.before

    def _kept_steps(self) -> dict[str, StepResult]:
        """Return the steps that need not run again. A code step must, since its variables are in no result."""
        own = [each for each in self._reusable() if isinstance(each, StepResult) and not each.path]
        return {each.step.id: each for each in own if each.status == "done" and not each.step.code}

    def _writes(self, edits: dict[str, Any]) -> list[tuple[str, Any]]:
        """Return the fork's changes to its checkpoint. An edit of a `Send` is to that task's input alone."""
        if (number := internals.send_number(self._task)) is None:
            return updating.as_writes(self.graph, self.start, self._update(edits))
        sends = internals.sends_in(self.saved)
        sends[number] = _edited(sends[number], edits)
        return [(internals.SENDS, send) for send in sends]

    def _update(self, edits: dict[str, Any]) -> dict[str, Any]:
        record, values = self.record, self.start.values
        if self.graph.is_workflow:
            return {k: Overwrite(v) if has_reducer(self.graph.channels[k]) else v for k, v in edits.items()}
        if isinstance(record, Visit):
            if not edits or values.get("task"):
                return edits
            return {"messages": [HumanMessage(edits["task"], id=values["messages"][-1].id)]}
        update: dict[str, Any] = {}
        if kept := self._kept_steps():
            update["results"] = {**values.get("results", {}), **kept}
        if isinstance(record, StepStarted) and edits:
            plan, id = values["plan"], record.step.id
            steps = [step.model_copy(update=edits) if step.id == id else step for step in plan.steps]
            update["plan"] = plan.model_copy(update={"steps": steps})
        return update


def _journal(graph: Graph, config: RunnableConfig) -> Journal:
    return Journal(internals.checkpointer(config, graph.checkpointer), config)


async def _find(
    graph: Graph, config: RunnableConfig, checkpoint: str, record: str
) -> tuple[StateSnapshot, list[Record], int]:
    """Return the state at a checkpoint that has a record, all its records, and that record's index."""
    async for state in past_states.states_at(graph, config, checkpoint):
        unfinished = cast("dict[str, Any]", state.metadata or {}).get(UNFINISHED, ())
        records = [*state.values.get("trace", ()), *unfinished]
        at = next((n for n, each in enumerate(records) if isinstance(each, Record) and handle(each) == record), None)
        if at is not None and can_start_at(records[at], is_agent=not graph.is_workflow and not graph.is_team):
            return state, records, at
    raise ResumeError("A run can start again at one of its own nodes, or at an agent's own step or call.")


def _task_of(visit: Visit, saved: CheckpointTuple) -> str | None:
    """Return the id of the checkpoint's task that finished with this visit, if one did."""
    traces = ((task, value) for task, key, value in saved.pending_writes or [] if key == "trace")
    return next((task for task, trace in traces if isinstance(trace, list) and visit in trace[:1]), None)


def _replayed_later(run: Journal, records: Sequence[Record]) -> list[Observation]:
    """Return the writes that had ended before the first record's call began, and that a resume has put after it."""
    call, ended = records[0], [each for each in records if isinstance(each, Observation)]
    own = next((each for each in ended if (each.path, each.at) == (call.path, call.at)), None)
    if own is None or not isinstance(call, Call):
        return []
    seen = set(range(own.writes_seen)) - set(own.writes_beside)
    earlier = {handle(line.call) for line in run.lines().values() if line.call and line.write.number in seen}
    return [each for each in ended if each is not own and handle(each) in earlier]


def _has_fields(sent: object) -> bool:
    return isinstance(sent, Mapping | BaseModel) or dataclasses.is_dataclass(sent)


def _edited(send: Send, edits: dict[str, Any]) -> Send:
    """Return a `Send` with edits to its input, which keeps its type."""
    sent, changed = send.arg, copy.copy(send)
    if not _has_fields(sent):
        changed.arg = edits.get("input", sent)
    elif isinstance(sent, Mapping):
        changed.arg = {**sent, **edits}
    else:
        changed.arg = sent.model_copy(update=edits) if isinstance(sent, BaseModel) else replace(sent, **edits)
    return changed


async def is_prepared(graph: Graph, config: RunnableConfig, name: str) -> bool:
    journal = _journal(graph, config)
    await journal.load()
    return journal.get(Restarted, name) is not None


def can_start_at(record: Record, *, is_agent: bool) -> bool:
    if isinstance(record, Visit):
        return not record.path
    if isinstance(record, StepStarted):
        return is_agent and not record.path and not record.step.tool
    if not isinstance(record, Call) or not is_agent or len(record.path) > 1:
        return False
    return not record.path or record.id.partition(".")[0] == record.path[0]  # a step's own, not its agent's


async def _state_before(graph: Graph, state: StateSnapshot, visit: Visit) -> StateSnapshot:
    saver = _journal(graph, state.config).saver
    assert saver
    config: RunnableConfig | None = state.config
    while config and (saved := await saver.aget_tuple(config)):
        # A copy of a checkpoint counts as a later step, and has the visits of the tasks that had finished.
        if saved.metadata["step"] < visit.superstep or _task_of(visit, saved):
            if visit.node in (before := await snapshots.stored_state(graph, saved.config)).next:
                return before
            break
        config = saved.parent_config
    raise ResumeError(f"The thread no longer has the checkpoint before {visit.node!r}.")
