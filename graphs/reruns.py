"""Run a thread's task again from one of its records, with that record's input edited, as a fork."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

from langchain_core.messages import HumanMessage
from langchain_core.runnables import RunnableConfig
from langgraph.types import Overwrite, StateSnapshot

from wayline.engine.calls.forks import call_key
from wayline.engine.run import internals, snapshots
from wayline.engine.run.entries import Restarted
from wayline.engine.run.journal import Journal
from wayline.engine.run.live_state import has_reducer
from wayline.engine.run.snapshots import UNFINISHED
from wayline.graphs.compiled import Graph
from wayline.state.errors import ResumeError
from wayline.state.schema import without_accounts
from wayline.state.trace import Call, Observation, Record, StepResult, StepStarted, Visit, handle
from wayline.state.values import choices
from wayline.state.writes import Write


@dataclass
class Rerun:
    """A planned fork. `Rerun.of` makes one and changes nothing, `prepare` forks, and input None then runs it."""

    graph: Graph
    config: RunnableConfig
    start: StateSnapshot
    """The state before the node that the record belongs to."""
    record: Record
    before: Sequence[Record]
    """The calls and steps of that node that came before the record."""

    @classmethod
    async def of(cls, graph: Graph, config: RunnableConfig, checkpoint: str, record: str) -> "Rerun":
        """Plan a rerun from the visit, step or call whose handle is `record`, in the state at `checkpoint`."""
        state = await graph.aget_state(config)
        if checkpoint != state.config["configurable"].get("checkpoint_id"):
            state = await graph.aget_state(internals.patched(config, {"checkpoint_id": checkpoint}))
        trace = state.values.get("trace", ())
        records = [*trace, *cast("dict[str, Any]", state.metadata or {}).get(UNFINISHED, ())]
        at = next((n for n, each in enumerate(records) if isinstance(each, Record) and handle(each) == record), None)
        if at is None or not can_start_at(records[at], is_agent=not graph.is_workflow and not graph.is_team):
            raise ResumeError("A run can start again at one of its own nodes, or at an agent's own step or call.")
        chosen = records[at]
        if at >= len(trace):  # its node has not finished
            start, first = state, len(trace)
        else:
            first = max(n for n in range(at + 1) if isinstance(records[n], Visit) and not records[n].path)
            start = await _state_before(graph, state, records[first])
        before = [each for each in records[first:at] if isinstance(each, Observation | StepResult)]
        return cls(graph, config, start, chosen, [*before, *await _replayed_later(graph, config, start, records[at:])])

    @property
    def input(self) -> dict[str, Any]:
        """What can be edited, as it was."""
        record, values = self.record, self.start.values
        if isinstance(record, Call):
            return record.args
        if isinstance(record, StepStarted):
            return {key: text for key in ("prompt", "goal") if (text := getattr(record.step, key))}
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
        """Return the writes that were made from this record on, and that the new run may make again."""
        steps = self._kept_steps()
        in_steps = (each for each in self.before if each.path and each.path[0] in steps)
        kept = {handle(each) for each in (*self._kept_calls(), *in_steps)}
        lines = await _journal(self.graph, self.config).writes_after(snapshots.checkpoint_of(self.start))
        return [line.write for line in lines if not (line.call and handle(line.call) in kept)]

    async def prepare(self, edits: dict[str, Any], name: str) -> None:
        """Fork the thread, under a name by which `is_prepared` knows this fork."""
        journal = _journal(self.graph, self.config)
        forked = await snapshots.update_unfinished(self.graph, journal, self.start, self._update(edits), is_fork=True)
        await snapshots.fork_journal(journal, self.start, self.graph.shape(), set(map(handle, self.before)))
        await snapshots.note_other_branches(journal, self.start)
        task = (await snapshots.stored_state(self.graph, forked)).tasks[0]
        record, edited = self.record, {}
        if isinstance(record, Call):
            edited = {call_key(record.path, record.id, record.tool): {**record.args, **edits}}
        kept = {call_key(each.path, each.id, each.tool): each for each in self._kept_calls()}
        await journal.append(Restarted(key=name, task=f"{task.name}:{task.id}", kept=kept, edits=edited))

    def _kept(self) -> Sequence[Record]:
        """Return the records that the fork may reuse. With added state keys it is none: a result replays no update."""
        has_added_keys = self.graph.setup and self.graph.setup.extension.hints
        return () if isinstance(self.record, Visit) or has_added_keys else self.before

    def _kept_calls(self) -> list[Observation]:
        return [each for each in self._kept() if isinstance(each, Observation) and len(each.path) < 2]

    def _kept_steps(self) -> dict[str, StepResult]:
        """Return the steps that need not run again. A code step must, since its variables are in no result."""
        own = [each for each in self._kept() if isinstance(each, StepResult) and not each.path]
        return {each.step.id: each for each in own if each.status == "done" and not each.step.code}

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


async def _replayed_later(
    graph: Graph, config: RunnableConfig, start: StateSnapshot, records: Sequence[Record]
) -> list[Observation]:
    """Return the writes that had ended before the first record's call began, and that a resume has put after it."""
    call, ended = records[0], [each for each in records if isinstance(each, Observation)]
    own = next((each for each in ended if (each.path, each.at) == (call.path, call.at)), None)
    if own is None or not isinstance(call, Call):
        return []
    lines = await _journal(graph, config).writes_after(snapshots.checkpoint_of(start))
    seen = set(range(own.writes_seen)) - set(own.writes_beside)
    earlier = {handle(line.call) for line in lines if line.call and line.write.number in seen}
    return [each for each in ended if each is not own and handle(each) in earlier]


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
    saver = graph.checkpointer
    assert saver and not isinstance(saver, bool)
    config: RunnableConfig | None = state.config
    while config and (saved := await saver.aget_tuple(config)):
        if saved.metadata["step"] < visit.superstep:
            if visit.node in (before := await snapshots.stored_state(graph, saved.config)).next:
                return before
            break
        config = saved.parent_config
    raise ResumeError(f"The thread no longer has the checkpoint before {visit.node!r}.")
