"""Pause a branch until a person answers, an event comes or a time has passed, and tell when a paused thread is due.

A pause holds nothing: it is an interrupt, and a `Question` in the journal. Whatever ends it is stored as the question's
`Answer` before anything acts on it, and the first answer stands.
"""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.errors import GraphInterrupt
from langgraph.types import Interrupt

from wayline.engine.run import clock, internals
from wayline.engine.run.entries import Answer, Question
from wayline.engine.run.inbox import Inbox
from wayline.engine.run.scope import NO_WAITS, Scope
from wayline.state.waits import Wait, as_iso

Look = Callable[[str, float | None, bool], Awaitable[bool]]
"""Says whether what a pause waits for has come, given its id, its deadline, and whether its time is over."""


async def pause(
    scope: Scope, value: Mapping[str, Any], schema: dict[str, Any], until: float | None = None, look: Look | None = None
) -> Answer:
    """Return how this branch's next pause has ended, or else raise its interrupt. Call this inside an `attempt`.

    `until` counts only the first time: a pause keeps the deadline that it was first shown with.
    """
    journal, id = scope.run.journal, internals.next_question(scope.config)
    if answer := journal.get(Answer, id):
        return answer
    asked = journal.get(Question, id)
    until = asked.until if asked else until
    is_over = until is not None and until <= clock.now()  # before looking, so that nothing which is in time is missed
    has_come = look is not None and await look(id, until, is_over)
    if not (has_come or is_over):
        shown = value if until is None else {**value, "until": as_iso(until)}
        raise GraphInterrupt([Interrupt(dict(shown), id, response_schema=schema)])
    await journal.append(answer := Answer(key=id, value=None, is_timeout=not has_come))
    internals.note_answered(scope.config)
    return answer


def can_wait(scope: Scope) -> bool:
    """Whether the run can pause, and its caller will come back to it."""
    return scope.run.journal.saver is not None and NO_WAITS not in scope.config["configurable"]


async def next_wake(
    saver: BaseCheckpointSaver[Any], thread: object, interrupts: Iterable[Interrupt | Mapping[str, Any]]
) -> float | None:
    """Return when a thread with these interrupts has something to go on with, or None if it waits with no deadline."""
    return min((await _wakes(Inbox(saver, thread), interrupts)).values(), default=None)


async def due_among(scope: Scope, interrupts: Iterable[Interrupt]) -> set[str]:
    """Return the ids of those of a run's pauses that can end now."""
    wakes = await _wakes(Inbox.of(scope), interrupts, scope) if scope.run.journal.saver else {}
    return {id for id, time in wakes.items() if time <= clock.now()}


async def _wakes(
    inbox: Inbox, interrupts: Iterable[Interrupt | Mapping[str, Any]], scope: Scope | None = None
) -> dict[str, float]:
    """Return when each interrupt can end with no answer, by id. One whose event is there can end now."""
    wakes, looked_for = {}, set()
    for each in interrupts:
        if (wait := Wait.of(each)) is None:
            continue
        id = each.id if isinstance(each, Interrupt) else each["id"]
        if wait.name and await inbox.next_for(wait.name, id, wait.until, scope, reads=wait.name not in looked_for):
            wakes[id] = clock.now()
        elif wait.until is not None:
            wakes[id] = wait.until
        looked_for.add(wait.name)
    return wakes


def open_waits(scope: Scope) -> set[str]:
    """Return the ids of the waits in a node's own branches with which its task had paused."""
    asked = (scope.run.journal.get(Question, each.id) for each in internals.interrupts_of_task(scope.config))
    return {each.key for each in asked if each and each.branch.startswith(f"{scope.key}|branch:")}


async def stay_paused(scope: Scope) -> None:
    """Raise a task's interrupts again, before any of its code runs, if the run has waits and none of them can end.

    LangGraph runs every paused node on each resume. A thread that is woken often would repeat all their side effects.
    """
    journal = scope.run.journal
    if not journal.has_waited:
        return
    pending = internals.interrupts_of_task(scope.config)
    are_open = all(journal.get(Question, each.id) and not journal.get(Answer, each.id) for each in pending)
    if pending and are_open and not await due_among(scope, pending):
        raise GraphInterrupt(pending)
