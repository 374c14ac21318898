"""A thread's writes of unknown outcome: handed from task to task, until a person or a further try settles them.

A task's run takes them from the journal before its own. Under a plain `StateGraph` each visit of an agent has a journal
in another namespace, so there the runs of each superstep sign a register, which the next runs read.
"""

from dataclasses import replace
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple, empty_checkpoint

from wayline.engine.run import internals
from wayline.engine.run.entries import Blocked, CallEnded, Question, Resolved, WriteBegan
from wayline.engine.run.journal import Journal, listed
from wayline.engine.run.ledger import intent_key, result_preview
from wayline.engine.run.locks import locked
from wayline.engine.run.savers import in_namespace
from wayline.engine.run.scope import Run
from wayline.engine.run.sync_async import either
from wayline.state.errors import AuthorError, ResumeError
from wayline.state.typed import note_of
from wayline.state.values import clip, plain
from wayline.state.writes import Write

REGISTER = "wayline:runs"
"""The namespace of the register. It has a checkpoint for each superstep in which an agent ran, under that step's id."""
_NOT_MADE = "A person has checked that it did not take effect."


async def from_earlier_tasks(journal: Journal, config: RunnableConfig) -> list[Write]:
    """Return what a new run must know of earlier ones: their unknown writes, and those that a person has checked.

    Unless the run is inside a plain graph, `journal` still holds the thread's last run.
    """
    runs = [journal]
    if journal.saver and internals.is_nested(config):
        runs = await _registered_runs(journal.saver, config, before=internals.root_checkpoint(config))
    checked = {
        entry.write.key: entry.write
        for run in runs
        for entry in run.entries(Resolved)
        if run.whole.latest_try(entry.write).write == entry.write
    }
    return [*_unknown_in(runs), *checked.values()]


def _unknown_in(runs: list[Journal]) -> list[Write]:
    """Return the writes that are unknown in any of these runs, and that none of them has settled."""
    found = {write.key: write for run in runs for write in run.unknown_writes()}
    return [write for key, write in found.items() if not any(run.whole.is_settled(key) for run in runs)]


async def _registered_runs(
    saver: BaseCheckpointSaver[Any], config: RunnableConfig, before: str | None = None
) -> list[Journal]:
    """Return the runs of the register's latest superstep, but for those that ended with nothing to hand on."""
    bound = {"configurable": {"checkpoint_id": before}} if before else None
    steps = await listed(saver, in_namespace(config, REGISTER), before=bound, limit=1)
    runs = [Journal(saver, internals.patched(config, {"checkpoint_ns": place})) for place in places_in(steps)]
    for run in runs:
        await run.load()
    return runs


def places_in(steps: list[CheckpointTuple]) -> list[str]:
    """Return the places of the runs that signed the register at these supersteps, and may have something to hand on."""
    rows = [(name, place) for step in steps for _, name, place in step.pending_writes or ()]
    return sorted(
        {place for name, place in rows if name == "began"} - {place for name, place in rows if name == "clear"}
    )


async def register(journal: Journal, config: RunnableConfig) -> None:
    """Sign the register for a run inside a plain graph. Doing so again after a resume changes nothing."""
    if saver := journal.saver:
        checkpoint = {**empty_checkpoint(), "id": internals.root_checkpoint(config)}
        metadata = {"source": "update", "step": -1, "parents": {}}
        await either(saver.put, saver.aput, in_namespace(config, REGISTER), checkpoint, metadata, {})
        await _sign(saver, config, "began")


async def sign_off(journal: Journal, config: RunnableConfig) -> None:
    """Note that a registered run has ended with nothing to hand on, so that later runs need not read its journal."""
    has_news = (
        journal.unknown_writes() or journal.entries(Resolved) or (journal.header and journal.header.earlier_writes)
    )
    if journal.saver and not has_news:
        await _sign(journal.saver, config, "clear")


async def _sign(saver: BaseCheckpointSaver[Any], config: RunnableConfig, name: str) -> None:
    place = internals.namespace(config)
    where = internals.patched(in_namespace(config, REGISTER), {"checkpoint_id": internals.root_checkpoint(config)})
    await either(saver.put_writes, saver.aput_writes, where, [(name, place)], intent_key(name, place))


def held_from_others_writes(run: Run) -> list[Write]:
    """Return the unknown writes of earlier tasks and other agents that this agent was held from repeating."""
    doubts = run.ledger.whole.doubts() if run.is_top_level else {}
    others = (line.write for branch, line in doubts.items() if not run.ledger.line(branch))
    return [write for write in others if run.journal.get(Blocked, f"{run.owner}:{write.key}")]


async def of_thread(saver: BaseCheckpointSaver[Any], thread: object) -> list[Write]:
    """Return a thread's unknown writes. One that is under way is among them."""
    return _unknown_in(await _runs_of(saver, thread))


async def _runs_of(saver: BaseCheckpointSaver[Any], thread: object) -> list[Journal]:
    config: RunnableConfig = {"configurable": {"thread_id": thread}}
    journal = Journal(saver, config)
    await journal.load()
    return [journal] if journal.header else await _registered_runs(saver, config)


async def resolve(
    saver: BaseCheckpointSaver[Any], thread: object, key: str, *, happened: bool, result: object
) -> Write:
    """Store what a person found out about a write that gave no result and may have acted, and return its new line."""
    if not isinstance(happened, bool):
        raise AuthorError(f"happened must be True or False, not {clip(repr(happened), 80)}.")
    if not happened and result is not None:
        raise AuthorError("A write that did not happen has no result. Leave result out, or pass happened=True.")
    async with locked(saver, thread):
        return await _resolve(await _runs_of(saver, thread), key, happened=happened, result=result)


async def _resolve(runs: list[Journal], key: str, *, happened: bool, result: object) -> Write:
    doubts = [(run, *item) for run in runs for item in run.whole.doubts().items() if item[1].write.key == key]
    if not doubts:
        unknown = "; ".join(f"{write.key} for {clip(str(write), 200)}" for write in _unknown_in(runs)[:10])
        others = f"Its unknown writes are: {unknown}." if unknown else "It has no unknown write."
        raise ResumeError(f"No write of the thread under the key {clip(str(key), 80)!r} is in doubt. {others}")
    value = plain(result) if happened else _NOT_MADE
    for run, branch, line in doubts:
        write = replace(line.write, status="done" if happened else "failed", is_own_error=False)
        write.result = result_preview(value)
        entry = Resolved(key=branch, write=write, value=value, types=note_of(result, value))
        await run.append(replace(entry, reopens=_nothing_rests_on(run, branch)))
    return write


def _nothing_rests_on(run: Journal, branch: str) -> bool:
    """Whether no write was made, and no person was asked, after this call had given no result."""
    ended = run.get(CallEnded, branch)
    return ended is None or all(entry.seq < ended.seq for entry in (*run.entries(WriteBegan), *run.entries(Question)))
