"""A view of the journal: the records of a node that has not returned, of which LangGraph has stored nothing."""

import itertools
from collections.abc import Iterable
from datetime import datetime
from typing import Any

from langgraph.graph import START
from langgraph.types import StateSnapshot

from wayline.engine.run.entries import Entry, Traced, TryEnded
from wayline.engine.run.journal import Journal
from wayline.state.plan import Plan
from wayline.state.previews import INPUT_ROOM, preview
from wayline.state.schema import ACCOUNTS
from wayline.state.trace import Observation, Record, StepResult, StepStarted, Visit, handle, identity

UNFINISHED = "wayline_unfinished"
"""The key under which the newest state's metadata has them."""


async def keep_unfinished(journal: Journal, place: str, records: Iterable[Record]) -> None:
    """Store the records of a node that has paused or failed, from the first that the journal does not have yet."""
    if journal.saver and (records := list(records)):
        known = _journaled(journal, ("",))
        if rest := list(itertools.dropwhile(lambda record: identity(record) in known, records)):
            kept = [handle(record) if identity(record) in known else record for record in rest]
            await journal.append(Traced(key=place, records=kept))


def _journaled(journal: Journal, places: tuple[str, ...]) -> dict[object, Record]:
    """Return the records made below these places, by identity. Each stands where the latest entry with it has it."""
    found: dict[object, Record] = {}
    by_handle: dict[str, Record] = {}
    for entry in journal.entries(Entry):
        if not entry.key.startswith(places) or isinstance(entry, TryEnded):
            continue
        for each in getattr(entry, "records", ()):
            if isinstance(each, str) and each not in by_handle:
                by_handle = {handle(record): record for record in found.values()}
            if record := by_handle.get(each) if isinstance(each, str) else each:
                found.pop(identity(record), None)
                found[identity(record)] = record
    return found


def with_unfinished(
    state: StateSnapshot, journal: Journal, places: tuple[str, ...], outline: dict[str, Any] | None, *, with_input: bool
) -> StateSnapshot:
    """The newest state with its ledger, and the records of its tasks, whose namespaces begin as `places` do."""
    records = _records(journal, state, places)
    visits = _visits(state, records, outline, with_input=with_input)
    metadata: Any = {**(state.metadata or {}), UNFINISHED: [*visits, *records]}
    return state._replace(values={**state.values, "ledger": journal.all_writes()}, metadata=metadata)


def _records(journal: Journal, state: StateSnapshot, places: tuple[str, ...]) -> list[Record]:
    known = {identity(record) for record in state.values.get("trace") or () if isinstance(record, Record)}
    records = [record for key, record in _journaled(journal, places).items() if key not in known]
    return _with_steps(records, state.values) if state.next == ("execute",) else records


def _visits(
    state: StateSnapshot, records: list[Record], outline: dict[str, Any] | None, *, with_input: bool
) -> list[Visit]:
    """A visit for each of the state's next nodes, unless the records have one."""
    stored = {record.node for record in records if isinstance(record, Visit) and not record.path}
    at, step = datetime.fromisoformat(str(state.created_at)).timestamp(), (state.metadata or {}).get("step", 0) + 1
    visits = [
        Visit(node=name, at=at, superstep=step) for name in dict.fromkeys(state.next) if name not in (*stored, START)
    ]
    for visit in visits:
        visit.graph = None if state.values.get("trace") else outline
        if with_input:
            visit.input = preview(
                {key: value for key, value in state.values.items() if key not in ACCOUNTS}, INPUT_ROOM
            )
    return visits


def _with_steps(records: list[Record], values: dict[str, Any]) -> list[Record]:
    """A paused plan has stored its calls but not its steps, so those are told from the calls."""
    plan = values.get("plan")
    if not isinstance(plan, Plan) or any(isinstance(record, StepStarted) and not record.path for record in records):
        return records
    steps, begun, whole = {step.id: step for step in plan.steps}, set(), list[Record]()
    for record in records:
        step = steps.get(record.path[0]) if record.path else None
        if step and step.id not in begun:
            begun.add(step.id)
            whole.append(StepStarted(step=step, at=record.at))
        whole.append(record)
        if step and step.tool and isinstance(record, Observation) and (record.id, record.status) == (step.id, "done"):
            whole.append(StepResult(step=step, status="done", value=record.value, at=record.at, seconds=record.seconds))
    return whole
