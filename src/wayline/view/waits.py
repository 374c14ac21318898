"""Waits in words, for the terminal and the pages: what a run waits for, and how a wait ended."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Self

from langgraph.types import Interrupt

from wayline.state.trace import Observation, Waited
from wayline.state.values import call_text, clip, counted
from wayline.state.waits import Wait, as_iso
from wayline.view.listing import question_text

VERB_OF = {"sleep": "sleep", "event": "wait_for", "question": "ask_user"}
"""The verb that makes each type of wait."""
TIMED_OUT = "timed out"
_ENDINGS = {"time": "woke", "event": "came", "answer": "answered", "timeout": TIMED_OUT}
_UNITS = (("day", 86_400), ("hour", 3_600), ("minute", 60), ("second", 1))


@dataclass(frozen=True)
class Pause:
    """One thing that a paused run waits for: a decision, an answer, an event or a time."""

    id: str
    value: Any
    schema: Any
    wait: Wait | None
    node: str = ""
    """The graph's node that is paused on it, if that is known."""

    @classmethod
    def of(cls, interrupt: Interrupt | Mapping[str, Any]) -> Self:
        """Read an interrupt, or its JSON form."""
        if isinstance(interrupt, Interrupt):
            return cls(interrupt.id, interrupt.value, interrupt.response_schema, Wait.of(interrupt))
        return cls(interrupt.get("id", ""), interrupt["value"], interrupt.get("response_schema"), Wait.of(interrupt))

    @property
    def type(self) -> str:
        """`sleep`, `event`, `question`, or `decision` for an approval or a node's own interrupt."""
        return "decision" if self.wait is None or self.wait.type == "tool_approval" else self.wait.type

    @property
    def until(self) -> float | None:
        return self.wait.until if self.wait else None

    @property
    def event(self) -> str:
        return self.wait.name if self.wait else ""

    @property
    def needs_person(self) -> bool:
        return self.wait is None or self.wait.needs_person

    @property
    def is_approval(self) -> bool:
        return isinstance(self.value, dict) and self.value.get("type") in ("tool_approval", "plan_approval")

    @property
    def name(self) -> str:
        """The event's name or the question, as the record of the wait will have it."""
        return str(self.value["question"]) if self.type == "question" else self.event

    @property
    def line(self) -> int | None:
        return self.value.get("line") if self.wait else None

    @property
    def call(self) -> str:
        """For a wait, the call that made it."""
        if self.type == "decision":
            return f"approval of {call_text(self.value['name'], self.value['args'])}"
        return wait_call(self.type, self.name)

    @property
    def deadline(self) -> str:
        return "with no deadline" if self.until is None else f"until {moment(self.until)}"

    def as_data(self) -> dict[str, Any]:
        until = None if self.until is None else as_iso(self.until)
        return {"id": self.id, "type": self.type, "name": self.event or None, "until": until}

    def text(self, now: float | None = None) -> str:
        """Say what it waits for, and until when. Given the time, also say how long that is from now."""
        when = "" if self.until is None else moment(self.until, now)
        if self.type == "sleep":
            return f"Sleeping until {when}."
        if self.type == "event":
            return f"Waiting for the event {self.event!r}{when and f' until {when}'}."
        asked = question_text(self.value)
        return f"{asked}\nExpires at {when}." if when else asked


def moment(at: float, now: float | None = None) -> str:
    """Write a time in this machine's time zone."""
    written = f"{datetime.fromtimestamp(at).astimezone():%Y-%m-%d %H:%M:%S %Z}"
    if now is None:
        return written
    return f"{written} (in {span(at - now)})" if at > now else f"{written} ({span(now - at)} ago)"


def span(seconds: float) -> str:
    """Write a length of time in its two largest units, such as `3 days 4 hours`."""
    place = next((n for n, (_, size) in enumerate(_UNITS) if seconds >= size), len(_UNITS) - 1)
    finest = _UNITS[min(place + 1, len(_UNITS) - 1)][1]
    left, parts = round(seconds / finest) * finest, []
    for name, size in _UNITS:
        count, left = divmod(left, size)
        parts += [counted(count, name)] if count else []
    return " ".join(parts) or "under a second"


def ending_text(wait: Waited) -> str:
    """Say how a wait ended, and how long it took."""
    return f"{_ENDINGS[wait.ending]} after {span(wait.waited)}"


def tally(ended: Sequence[Waited], pending: Sequence[Pause]) -> list[str]:
    """Sum up the waits of one place in a program: how they ended, and until when the others wait."""
    if len(ended) + len(pending) == 1:
        return [ending_text(ended[0]) if ended else f"waiting {pending[0].deadline}"]
    said = [f"{count:,} {_ENDINGS[ending]}" for ending, count in Counter(each.ending for each in ended).items()]
    if pending:
        which = ", the first" if len({each.deadline for each in pending}) > 1 else ""
        said.append(f"{len(pending):,} waiting{which} {soonest(pending)[0].deadline}")
    return said


def soonest(pauses: Sequence[Pause]) -> list[Pause]:
    """Sort pauses by their deadlines."""
    return sorted(pauses, key=lambda each: (each.until is None, each.until))


def in_brief(pauses: Sequence[Pause]) -> str:
    """Say in a few words what a node waits for."""
    first, *others = soonest(pauses)
    call = first.call if len(first.call) <= 28 else f"{first.call[:27]}…"
    return f"{call} {first.deadline}" + (f", and {len(others):,} more" if others else "")


def status_of_call(call: Observation) -> str:
    """Return a call's status, with `expired` for one that nobody rejected, and nobody approved in time."""
    return "expired" if call.has_expired else call.status


def wait_call(type: str, name: str) -> str:
    """Write a wait as the call that made it. `name` is the event's, or the question."""
    return "sleep" if type == "sleep" else f"{VERB_OF[type]}({clip(name, 300)!r})"
