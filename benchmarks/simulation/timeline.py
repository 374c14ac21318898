"""The judge's own model of waits: which are open, which events and answers are there for them, and what time it is.

The interrupts that a user was shown are held to this model, and never stand in for it. A wait that has not reported its
end may have taken one message unseen, so each such wait excuses one that seems to have been overlooked.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from benchmarks.simulation.case import APPROVAL_MINUTES, TIMEOUT, Wait
from benchmarks.simulation.exchange import Shown
from benchmarks.simulation.world import Event

RULES = LOST, DOUBLED, MISTIMED, NOT_IDLE = "lost wake", "doubled wake", "mistimed wake", "not idle"
Found = Iterator[tuple[str, str]]
"""Rules that are broken, each with a detail."""


@dataclass(eq=False)
class _Waiting:
    """One wait, in one call of its graph. Code that is replayed or restated comes to the same one."""

    wait: Wait
    arrived: int
    """Its line in the log."""
    earliest: float
    """When its time is up at the earliest. A kill before its deadline was stored makes that later."""
    latest: float = float("inf")
    """The same at the latest, once a pause has shown it."""
    woke: int | None = None
    got: Any = None
    may_keep_timeout: bool = False


@dataclass(eq=False)
class _Message:
    """An event, or an answer that was sent in time."""

    subject: str
    id: str
    value: str
    sent: int
    minute: int
    acked: int | None = None
    taker: _Waiting | None = None
    is_owed: bool = True
    """False once a wait has had it, also if a fork may now have it again."""


def _graph_of(place: str) -> str:
    return place.partition("/")[0]


@dataclass
class Timeline:
    minute: int = 0
    line: int = 0
    called: int = 0
    """The line of the latest call."""
    waits: dict[str, Wait] = field(default_factory=dict)
    current: dict[tuple[str, str], _Waiting] = field(default_factory=dict)
    """The waits of this task or fork, by name and place."""
    moved: dict[tuple[str, str], _Waiting] = field(default_factory=dict)
    """By name and graph, or with no graph if that may have moved too, those for whose places there may be new ids."""
    abandoned: Counter[str] = field(default_factory=Counter)
    """By subject, how many waits of earlier tasks and forks may have taken a message unseen."""
    messages: list[_Message] = field(default_factory=list)
    deadlines: dict[str, int | None] = field(default_factory=dict)
    """By interrupt."""
    at_rest: list[Shown] | None = None
    """What the last call showed, if it came to its pause undisturbed and nothing has changed the thread since."""
    earlier: "Timeline | None" = None
    """The run before a new task or a fork, while that may have been refused, or killed before it stored anything."""
    is_idle: bool = False
    """Whether the thread is at rest with a wait, and nothing has come due since."""

    _was_disturbed: bool = False

    def read(self, log: list[Event]) -> Found:
        for self.line, event in enumerate(log):
            if self.is_idle and event.kind in ("arrive", "woke", "start"):
                yield NOT_IDLE, f"{event.kind} {event.subject}, though nothing was due"
            if step := getattr(self, f"_on_{event.kind}", None):
                yield from step(event.subject, **event.facts) or ()

    def _on_wait(self, name: str, wait: Wait, **_: Any) -> None:
        self.waits[name] = wait

    def _on_time(self, _: str, minutes: int) -> None:
        self.minute += minutes
        self.is_idle &= not self._is_due()

    def _on_task(self, _: str) -> None:
        unended = Counter(each.wait.subject for each in self._open())
        self.abandoned += unended - Counter(each.subject for each in self.at_rest or () if self.is_idle)
        self.earlier, self._was_disturbed = Timeline(current=self.current, deadlines=self.deadlines), False
        self.current, self.moved, self.deadlines, self.at_rest = {}, {}, {}, None

    def _go_back(self) -> None:
        self.current, self.earlier = self.earlier.current | self.current, None

    def _on_fork(self, _: str) -> None:
        self._on_task("")
        for message in self.messages:
            message.taker = None

    def _on_retry(self, _: str) -> None:
        self._on_moved("nodes")
        for each in self.current.values():
            if each.got == TIMEOUT:
                each.woke, each.latest, each.may_keep_timeout = None, float("inf"), True

    def _on_deployed(self, _: str) -> None:
        self.at_rest = None

    def _on_moved(self, what: str) -> None:
        self.at_rest = None
        self.moved |= {
            (name, "" if what == "graphs" else _graph_of(at)): each for (name, at), each in self.current.items()
        }

    def _found(self, name: str, place: str) -> _Waiting | None:
        in_graph, anywhere = (self.moved.pop((name, graph), None) for graph in (_graph_of(place), ""))
        if (waiting := in_graph or anywhere) and (name, place) not in self.current:
            self.current = {key: each for key, each in self.current.items() if each is not waiting}
            self.current[name, place] = waiting
        return self.current.get((name, place))

    def _on_sent(self, subject: str, id: str, value: str) -> None:
        first = self._with_id(subject, id)
        if not any(each.acked is not None or each.value == value for each in first):
            self.messages.append(_Message(subject, id, value, self.line, self.minute))
            self.is_idle &= not self._is_due()

    def _on_acked(self, subject: str, id: str, value: str) -> None:
        same = self._with_id(subject, id)
        for each in same:
            if each.value == value and all(other.acked is None for other in same):
                each.acked = self.line

    def _on_call(self, request: str) -> None:
        self.called = self.line
        self.is_idle &= request == "go on" and self.at_rest is not None

    def _on_arrive(self, name: str, place: str, is_in_program: bool = False, **_: Any) -> None:
        if self.earlier and (name, place) in self.earlier.current and not is_in_program and self._was_disturbed:
            self._go_back()
        wait = self.waits[name]
        new = _Waiting(wait, self.line, self.minute + (wait.minutes or float("inf")))
        waiting = self._found(name, place) or self.current.setdefault((name, place), new)
        if is_in_program:  # it has started over, and a wait that had not ended begins anew
            waiting.latest = float("inf")

    def _on_woke(self, name: str, place: str, got: Any, **_: Any) -> Found:
        if self.earlier and self._was_disturbed and not self._found(name, place):
            self._go_back()
        waiting = self._found(name, place)
        if waiting is None:
            yield MISTIMED, f"{name} ended before it began"
        elif waiting.woke is not None:
            yield from [(DOUBLED, f"{name} ended with {waiting.got}, and then with {got}")] * (got != waiting.got)
        else:
            waiting.woke, waiting.got = self.line, got
            yield from self._by_time(waiting) if got in (None, TIMEOUT) else self._by_message(waiting)

    def _by_time(self, waiting: _Waiting) -> Found:
        wait = waiting.wait
        if self.minute < waiting.earliest or (waiting.got is None) != (wait.type == "sleep"):
            yield MISTIMED, f"{wait.name} ended at minute {self.minute}, and was due at {waiting.earliest}"
        in_time = [each for each in self._there_for(wait.subject) if each.minute < waiting.earliest]
        if len(in_time) > self._unseen(wait.subject) and not waiting.may_keep_timeout:
            yield LOST, f"{wait.name} timed out, though {in_time[0].value} had come in time"

    def _by_message(self, waiting: _Waiting) -> Found:
        name, subject, got = waiting.wait.name, waiting.wait.subject, waiting.got
        message = next((each for each in self.messages if (each.subject, each.value) == (subject, got)), None)
        if message is None:
            yield DOUBLED, f"{name} ended with {got}, which was a repeat, late, or not for it"
            return
        if taken := next((each for each in self._with_id(subject, message.id) if each.taker), None):
            yield DOUBLED, f"{name} ended with {got}, after {taken.value} had ended {taken.taker.wait.name}"
        if message.minute >= waiting.latest:
            yield MISTIMED, f"{name} ended with {got}, which came after its deadline"
        if waiting.wait.type == "event":
            older = [each for each in self._there_for(subject) if each.acked < message.sent]
            newer = [each for each in self.messages if each.subject == subject and each.sent > (message.acked or 1e9)]
            is_overtaken = any(each.taker and each.taker.woke < waiting.arrived for each in newer)
            if len(older) > self._unseen(subject) or (is_overtaken and message.is_owed):
                yield LOST, f"{name} ended with {got}, out of turn"
        message.taker = waiting
        for each in self._with_id(subject, message.id):
            each.is_owed = False

    def _on_outcome(self, _: str, shown: list[Shown] | None = None, **more: Any) -> Found:
        if self.earlier and self._was_disturbed and any(each.id in self.earlier.deadlines for each in shown or ()):
            self._go_back()
        self._was_disturbed = shown is None
        if shown is not None:
            self.earlier = None
            if self.is_idle and set(shown) != set(self.at_rest or ()):
                yield NOT_IDLE, f"it showed {shown}, though nothing was due"
            by_subject = defaultdict(list)
            for each in shown:
                yield from self._deadline_of(each)
                by_subject[each.type, each.subject].append(each)
            for (type, subject), alike in by_subject.items():
                yield from self._still_open(subject, alike) if type != "tool_approval" else ()
        self.at_rest = shown
        self.is_idle = any(each.type != "tool_approval" for each in shown or ()) and not self._is_due()

    def _is_due(self) -> bool:
        there = {each.subject for each in self.messages if each.is_owed or each.taker is None}
        return any(self._is_past(each.until) or each.subject in there for each in self.at_rest or ())

    def _deadline_of(self, shown: Shown) -> Found:
        if self.deadlines.setdefault(shown.id, shown.until) != shown.until:
            yield MISTIMED, f"the deadline of {shown} was {self.deadlines[shown.id]}"
        if self._is_past(shown.until):
            yield LOST, f"{shown} is still open at minute {self.minute}"
        if shown.type == "tool_approval" and (shown.until or 0) > self.minute + APPROVAL_MINUTES:
            yield MISTIMED, f"{shown} was asked by minute {self.minute}"

    def _still_open(self, subject: str, alike: list[Shown]) -> Found:
        unended = [each for each in self._open() if each.wait.subject == subject]
        if len(alike) > len(unended):
            yield DOUBLED, f"{alike} are open, and only {[each.wait.name for each in unended]} have not ended"
            return
        for shown in alike:
            until = shown.until or float("inf")
            if not any(each.earliest <= until <= min(each.latest, self._from_now(each)) for each in unended):
                yield MISTIMED, f"{shown} fits none of {[each.wait.name for each in unended]}"
        there = [each for each in self._there_for(subject) if each.acked < self.called or each.id == alike[0].id]
        if len(there) > self._unseen(subject) - len(alike):
            yield LOST, f"{alike[0]} is still open, though {there[0].value} has come"
        for each in unended if len(alike) == len(unended) else ():
            each.latest = min(each.latest, self._from_now(each))

    def _from_now(self, waiting: _Waiting) -> float:
        return self.minute + (waiting.wait.minutes or float("inf"))

    def _is_past(self, until: int | None) -> bool:
        return until is not None and until <= self.minute

    def _open(self) -> list[_Waiting]:
        return [each for each in self.current.values() if each.woke is None]

    def _unseen(self, subject: str) -> int:
        return self.abandoned[subject] + sum(each.wait.subject == subject for each in self._open())

    def _with_id(self, subject: str, id: str) -> list[_Message]:
        return [each for each in self.messages if (each.subject, each.id) == (subject, id)]

    def _there_for(self, subject: str) -> list[_Message]:
        return [each for each in self.messages if each.subject == subject and each.acked is not None and each.is_owed]
