"""The records of a node that has not returned. LangGraph stores nothing of it, so they come from the journal."""

import uuid
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any

from langgraph.graph import START
from langgraph.types import StateSnapshot

from wayline.engine.run.journal import Journal
from wayline.state.plan import Plan
from wayline.state.previews import INPUT_ROOM, preview
from wayline.state.schema import ACCOUNTS
from wayline.state.trace import Observation, Record, StepResult, StepStarted, Visit, identity

UNFINISHED = "wayline_unfinished"
"""The key under which the newest state's metadata has them."""


async def keep_unfinished(journal: Journal, place: str, records: Iterable[Record]) -> None:
    """Store those that the journal does not have yet."""
    if journal.saver and (records := list(records)):
        known = {identity(record) for _, record in _stored(journal)}
        if new := [record for record in records if identity(record) not in known]:
            await journal.write(f"{place}|unfinished:{uuid.uuid4().hex}", {"unfinished": new})


def _stored(journal: Journal) -> Iterator[tuple[str, Record]]:
    for key, entry in list(journal.entries.items()):
        yield from ((key, record) for record in entry.get("records") or entry.get("unfinished") or ())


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
    found = {identity(record): record for key, record in _stored(journal) if key.startswith(places)}
    records = sorted((record for key, record in found.items() if key not in known), key=_when)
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


def _when(record: Record) -> float:
    """What tells how something ended comes after all that happened inside it."""
    return record.at + record.seconds if isinstance(record, Observation | StepResult) else record.at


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
