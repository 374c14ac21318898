"""`sleep`, `wait_for` and `ask_user`, as programs and nodes both make them: once, in a branch of their own."""

import numbers
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta, tzinfo
from decimal import Decimal
from functools import partial
from typing import Any, Self

from wayline.engine.run import clock, internals
from wayline.engine.run.branches import once
from wayline.engine.run.entries import Question, Result, WriteBegan
from wayline.engine.run.inbox import Inbox, check_name
from wayline.engine.run.journal import Journal
from wayline.engine.run.scope import Scope
from wayline.engine.run.waits import pause
from wayline.state.calls import needs_checkpointer
from wayline.state.errors import AuthorError, ReplyError
from wayline.state.trace import Waited
from wayline.state.typed import Note
from wayline.state.values import as_text, clip
from wayline.state.waits import MARK, NO_ANSWER, Waiting, WaitType, as_iso

Time = float | timedelta | datetime
"""How long, in seconds or as a `timedelta`, or else until when."""
_LONGEST = timedelta(days=365_000)


@dataclass(frozen=True)
class WaitCall:
    """A wait as it is asked for."""

    type: WaitType
    name: str = ""
    """The event's name, or the question."""
    limit: float | datetime | None = None
    schema: dict[str, Any] = field(default_factory=dict)
    check: Callable[[Any], tuple[Any, Note]] | None = None
    """Reads a person's answer as data and its note. Raises `ReplyError`."""

    @classmethod
    def sleep(cls, duration: object) -> Self:
        return cls("sleep", limit=_limit(duration, "sleep() takes"))

    @classmethod
    def event(cls, name: object, timeout: object = None) -> Self:
        return cls("event", check_name(name), _timeout(timeout))

    @classmethod
    def question(
        cls, question: object, schema: dict[str, Any], check: Callable[[Any], tuple[Any, Note]], timeout: object
    ) -> Self:
        if question is None or not as_text(question).strip():
            raise AuthorError("ask_user() needs a question that is not empty.")
        return cls("question", as_text(question), _timeout(timeout), dict(schema), check)

    @property
    def subject(self) -> list[Any]:
        """What it waits for, without for how long."""
        return [self.type, self.name, self.schema]

    def in_zone(self, zone: tzinfo | None) -> Self:
        """Return it with a time of day that has no zone read in this one."""
        if isinstance(self.limit, datetime) and self.limit.tzinfo is None:
            return replace(self, limit=self.limit.replace(tzinfo=zone))
        return self


def _timeout(given: object) -> float | datetime | None:
    return None if given is None else _limit(given, "A timeout is")


def _limit(given: object, lead: str) -> float | datetime:
    if isinstance(given, datetime):
        if abs(given.replace(tzinfo=UTC) - datetime.now(UTC)) < _LONGEST:
            return given
    elif isinstance(given, timedelta | numbers.Real | Decimal) and not isinstance(given, bool):
        seconds = given.total_seconds() if isinstance(given, timedelta) else float(given)
        if abs(seconds) < _LONGEST.total_seconds():
            return seconds
    raise AuthorError(
        f"{lead} a number of seconds, a timedelta or a datetime, within 1,000 years from now. "
        f"It was given {clip(repr(given), 60)}."
    )


async def make_wait(scope: Scope, call: WaitCall, line: int | None = None) -> Waited:
    """Return how a wait ended, or else raise its interrupt."""
    if scope.run.journal.saver is None:
        raise AuthorError(needs_checkpointer())
    return await once(branch_to_wait_in(scope), partial(_wait, call, line))


def wait_text(ended: Waited) -> str:
    """Return a wait as a planner is told of it."""
    if ended.type == "sleep":
        return "sleep(...)"
    return f"{'wait_for' if ended.type == 'event' else 'ask_user'}({clip(ended.name, 300)!r})"


def timeout_text(ended: Waited) -> str:
    """Return the message of the `TimeoutError` for a wait that has timed out."""
    what = f"No event {ended.name!r} came" if ended.type == "event" else f"Nobody answered {clip(ended.name, 200)!r}"
    return f"{what} by {as_iso(ended.until or 0)}."


async def _wait(call: WaitCall, line: int | None, scope: Scope) -> Waited:
    asked = scope.run.journal.get(Question, internals.interrupt_id(scope.key, 0))
    since = asked.since if asked and asked.since else clock.now()
    until = asked.until if asked else _deadline(call.limit, since)
    ended = Waited(type=call.type, name=call.name, until=until, line=line)
    shown: Waiting = {"type": call.type, "until": None, "description": _description(call, until)}
    if line is not None:
        shown["line"] = line
    if call.type == "sleep":
        await pause(scope, shown, NO_ANSWER, until)
    elif call.type == "event":
        ended = await _for_event(scope, {**shown, "name": call.name}, ended)
    else:
        ended = await _for_answer(scope, call, {**shown, "question": call.name}, ended)
    return scope.log(replace(ended, waited=max(0.0, clock.now() - since), writes_seen=scope.run.ledger.count))


def _deadline(limit: float | datetime | None, now: float) -> float | None:
    if isinstance(limit, datetime):
        return limit.timestamp()
    return None if limit is None else now + limit


def _description(call: WaitCall, until: float | None) -> str:
    if call.type == "question":
        return call.name
    when = "" if until is None else f" until {datetime.fromtimestamp(until, UTC):%Y-%m-%d %H:%M:%S} UTC"
    return f"Sleeping{when}" if call.type == "sleep" else f"Waiting for the event {call.name!r}{when}"


async def _for_event(scope: Scope, shown: Waiting, wait: Waited) -> Waited:
    inbox = Inbox.of(scope)

    async def look(id: str, sent_by: float | None, is_over: bool) -> bool:
        return await inbox.take(wait.name, id, sent_by, scope, is_last_look=is_over) is not None

    answer = await pause(scope, shown, NO_ANSWER, wait.until, look)
    if answer.is_timeout:
        return replace(wait, ending="timeout")
    event = await inbox.take(wait.name, answer.key, None, scope, is_last_look=True)
    assert event
    return replace(wait, ending="event", value=event.payload, types=event.types, event=event.id)


async def _for_answer(scope: Scope, call: WaitCall, shown: Waiting, wait: Waited) -> Waited:
    """Ask until an answer is of the type. One that does not fit the JSON schema has been refused at the resume."""
    assert call.check
    while not (answer := await pause(scope, shown, {**call.schema, **MARK}, wait.until)).is_timeout:
        try:
            value, types = call.check(answer.value)
        except ReplyError as error:
            shown = {**shown, "error": str(error)}
        else:
            return replace(wait, ending="answer", value=value, types=types)
    return replace(wait, ending="timeout")


def branch_to_wait_in(scope: Scope) -> Scope:
    """Return a wait's own branch, or one below for each `retry_failed` that has made it wait anew."""
    journal = scope.run.journal
    while (ended := journal.get(Result, scope.key)) and ended.seq < journal.retried_at:
        below = scope.branch("retry")
        if not (below.has_asked or journal.get(Result, below.key) or _has_led_nowhere(ended, journal)):
            break
        scope = below
    return scope


def _has_led_nowhere(wait: Result, journal: Journal) -> bool:
    """Whether a wait timed out, and the run then neither began a write nor went on from another wait."""
    if wait.value.ending != "timeout":
        return False
    later = range(wait.seq + 1, journal.retried_at)
    waits = (entry.value for entry in journal.entries(Result) if entry.seq in later)
    has_woken = any(isinstance(each, Waited) and each.ending != "timeout" for each in waits)
    return not has_woken and not any(entry.seq in later for entry in journal.entries(WriteBegan))
