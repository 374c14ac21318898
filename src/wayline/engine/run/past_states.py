"""Read a thread as one of a server's runs left it, whatever later runs have done.

A run that paused or failed has part of its work only in the journal, and a resume goes on in the same journal and at
the same checkpoint. So a served resume first notes how it found them.
"""

from collections.abc import AsyncIterator
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.types import Interrupt, StateSnapshot

from wayline.engine.run import internals, snapshots
from wayline.engine.run.entries import Entry, Forked, Resumed
from wayline.engine.run.forks import checkpoint_of
from wayline.engine.run.journal import Journal
from wayline.engine.run.lineage import id_of
from wayline.engine.run.packing_saver import PackingSaver
from wayline.engine.run.snapshots import RunnableGraph
from wayline.engine.run.sync_async import either


async def note_resume(journal: Journal, number: int) -> None:
    """Store how the server's run of this number finds the thread. A second try at that run changes nothing."""
    if not (saver := journal.saver) or journal.header is None or journal.get(Resumed, str(number)):
        return
    where = {"configurable": {"thread_id": journal.thread, "checkpoint_ns": ""}}
    if (saved := await either(saver.get_tuple, saver.aget_tuple, where)) is None:
        return
    known, statuses = _questions(journal), internals.read_task_statuses(saved.pending_writes or [])
    waiting = {task: status.pending_interrupts for task, status in statuses.items() if not status.finished}
    entry = Resumed(
        key=str(number),
        checkpoint=id_of(saved),
        finished=[task for task in statuses if task not in waiting],
        errors={task: error for task in waiting if (error := statuses[task].error)},
        waiting={task: [question.id for question in asked] for task, asked in waiting.items() if asked},
        questions=[question for asked in waiting.values() for question in asked if known.get(question.id) != question],
    )
    await journal.append(entry)


async def state_as_left(graph: RunnableGraph, config: RunnableConfig, checkpoint: str, number: int) -> StateSnapshot:
    """Return what `get_state` gave when the server's run of this number had ended at this checkpoint."""
    state = await snapshots.stored_state(graph, internals.patched(config, {"checkpoint_id": checkpoint}))
    if not state.next or (run := await run_at(graph, config, state)) is None:
        return await snapshots.with_media(graph, config, state)
    later = next((entry for entry in run.entries(Resumed) if int(entry.key) > number), None)
    return await _state_before(graph, state, run, later)


async def states_at(graph: RunnableGraph, config: RunnableConfig, checkpoint: str) -> AsyncIterator[StateSnapshot]:
    """Yield each state that a report has shown for this checkpoint, the latest first."""
    state = await snapshots.stored_state(graph, internals.patched(config, {"checkpoint_id": checkpoint}))
    if not state.next or (run := await run_at(graph, config, state)) is None:
        yield state
        return
    for later in (None, *(entry for entry in reversed(run.entries(Resumed)) if entry.checkpoint == checkpoint)):
        yield await _state_before(graph, state, run, later)


async def run_at(graph: RunnableGraph, config: RunnableConfig, state: StateSnapshot) -> Journal | None:
    """Return the run that a checkpoint's tasks belong to. A fork by an update begins after its first checkpoint."""
    journal, checkpoint = Journal(internals.checkpointer(config, graph.checkpointer), config), checkpoint_of(state)
    runs = [run for run in await journal.runs_of_thread() if not run.is_nested]
    for run in runs:
        places, fork = snapshots.task_places(state, run), run.get(Forked)
        if (fork and fork.checkpoint == checkpoint) or any(each.key.startswith(places) for each in run.entries(Entry)):
            return run
    return next((run for run in reversed(runs) if run.id < checkpoint), None)


async def _state_before(
    graph: RunnableGraph, state: StateSnapshot, run: Journal, later: Resumed | None
) -> StateSnapshot:
    """Return the state at a checkpoint as a resume found it, or as it is now if there was none."""
    saver = run.saver
    assert saver
    saved = await either(saver.get_tuple, saver.aget_tuple, state.config)
    assert saved
    if later:
        run = run.until(later)
    if later and later.checkpoint == id_of(saved):
        questions = _questions(run)
        asked = {task: [questions[id] for id in ids] for task, ids in later.waiting.items()}
        kept = {internals.NO_TASK, *later.finished}
        writes = [write for write in saved.pending_writes or [] if write[0] in kept]
        saved = saved._replace(pending_writes=[*writes, *internals.status_writes(asked, later.errors)])
    config = snapshots.at_newest(state.config)
    state = await snapshots.stored_state(graph, internals.with_checkpointer(config, _EndingAt(saver.inner, saved)))
    return await snapshots.with_journal(graph, config, state, run)


def _questions(journal: Journal) -> dict[str, Interrupt]:
    return {question.id: question for entry in journal.entries(Resumed) for question in entry.questions}


class _EndingAt(PackingSaver):
    """Gives one checkpoint as the thread's newest, since LangGraph adds finished tasks' writes only to that one."""

    def __init__(self, inner: BaseCheckpointSaver[Any], newest: CheckpointTuple) -> None:
        super().__init__(inner)
        self._newest = newest

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return super().get_tuple(config) if config["configurable"].get("checkpoint_id") else self._newest

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await super().aget_tuple(config) if config["configurable"].get("checkpoint_id") else self._newest
