"""The world outside Wayline: a payment service, the log of all that happens, and a gate that can hold a run."""

from __future__ import annotations

import asyncio
import contextvars
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from benchmarks.simulation.case import NEIGHBOUR, Case, receipt
from benchmarks.simulation.idle import wait_until_idle
from benchmarks.simulation.mishaps import MISHAPS

KEY_MINUTES = 24 * 60
"""How long the service remembers an idempotency key."""


@dataclass(frozen=True)
class Event:
    """A line of the log. `judge.py` lists the kinds."""

    kind: str
    subject: str = ""
    facts: dict[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        facts = (f"{name}={value}" for name, value in self.facts.items() if value)
        return " ".join(filter(None, [self.kind, self.subject, *facts]))


class Killed(BaseException):
    """Unwinds a run that has been cut off from the world. Nothing catches it, as nothing would a kill."""


class World:
    """All that the world knows is in its log, so another process can go on from a copy of that."""

    def __init__(self, case: Case, log: Iterable[Event] = ()) -> None:
        self.case, self.log = case, list(log)
        self.lock = threading.RLock()
        self.interrupters: dict[str, Callable[[], object]] = {}
        """The stops and kills that the call under way can suffer, by the mishap's name."""
        self.post: Callable[[str, str, str], bool]
        """The client's way to send an event's name, payload and id. It returns whether that was acknowledged."""
        self.gate = threading.Event()
        self.gate.set()
        self._holder: threading.Thread | None = None

    def note(self, kind: str, subject: str = "", **facts: Any) -> None:
        with self.lock:
            self.log.append(Event(kind, subject, facts))

    def events(self, kind: str, subject: str | None = None) -> list[Event]:
        with self.lock:
            return [event for event in self.log if event.kind == kind and subject in (None, event.subject)]

    @property
    def minutes(self) -> int:
        return sum(event.facts["minutes"] for event in self.events("time"))

    def send_event(self, name: str, id: str = "", value: str = "") -> None:
        """Send the thread an event, by default a new one. Whether it was acknowledged is in the log."""
        with self.lock:
            id = id or f"{name}-{len(self.events('sent'))}"
            self.note("sent", name, id=id, value=(value := value or id))
        if self.post(name, value, id):
            self.note("acked", name, id=id, value=value)

    def wording(self, order: str) -> str:
        """Return a note for a payment. Like a clock's reading or a model's words, it is another after each try.

        A new task and `retry_failed` get the last note again. They are no replays, so with another it is another write.
        """
        with self.lock:
            tries = self.events("start", order)
            if tries and (len(self.events("task")) > 1 or self.events("retry")):
                return tries[-1].facts["note"]
            if tries:
                self.note("reworded", order)
            return f"wording {len(tries)}"

    def take_mishap(self, moment: str) -> str:
        """Return the name of the mishap that strikes at this moment, if any. Each strikes once."""
        with self.lock:
            struck = {event.facts["number"] for event in self.events("mishap")}
            for number, trouble in enumerate(self.case.mishaps):
                if trouble.moment != moment or number in struck:
                    continue
                if not MISHAPS[trouble.name].interrupts or trouble.name in self.interrupters:
                    self.note("mishap", trouble.name, moment=moment, number=number)
                    return trouble.name
        return ""

    def interrupt(self, name: str) -> None:
        """Interrupt the call under way. A call is interrupted at most once."""
        act, self.interrupters = self.interrupters[name], {}
        act()

    def hold(self, deliver: Callable[[], object], *, is_stop: bool = True) -> None:
        """Close the gate, and open it once `deliver` has had its full effect.

        The run is idle before a stop is logged. So a write that was already on its way has reached the gate by then,
        and any later one began after Wayline could have known. `deliver` returns False if it found nobody to tell.
        """

        def deliver_and_open() -> None:
            try:
                wait_until_idle()
                is_delivered = deliver() is not False
                wait_until_idle()
                if is_stop and is_delivered:
                    self.note("stop")
            finally:
                self.gate.set()

        self.gate.clear()
        self._holder = threading.Thread(target=contextvars.copy_context().run, args=[deliver_and_open], daemon=True)
        self._holder.start()

    def settle(self) -> None:
        """Wait until whatever an interrupted call left running has done all that it is going to do."""
        with self.lock:  # another thread may be about to start the holder
            self.interrupters = {}
        if self._holder:
            self._holder.join()
            self._holder = None
            wait_until_idle()


class Link:
    """One process's connection to the world. A kill cuts it."""

    def __init__(self, world: World) -> None:
        self.world, self.case, self.is_cut = world, world.case, False
        self.stores: dict[str, int] = {}
        """How many writes to the checkpointer the call under way has made, since each of some moments."""

    def reach(self, moment: str) -> str:
        """Let the moment's mishap strike, and wait at the gate. Return the mishap's name, unless it is an error."""
        with self.world.lock:
            self.check()
            name = self.world.take_mishap(moment)
            if name and MISHAPS[name].interrupts:
                self.world.interrupt(name)
        self.world.gate.wait()
        self.check()
        if name == "event in a run" and (names := self.case.event_names):
            self.world.send_event(self.case.chance(moment).choice(names))
        if name and (error := MISHAPS[name].error):
            raise error()
        return name

    async def areach(self, moment: str) -> str:
        return await asyncio.to_thread(self.reach, moment)

    def count_stores(self, since: str) -> None:
        with self.world.lock:
            self.stores[since] = 0

    def store(self) -> str:
        """Let a mishap strike at this write to the checkpointer. It never waits, since it may be on an event loop."""
        with self.world.lock:
            self.stores = {since: count + 1 for since, count in self.stores.items()}
            for since, count in self.stores.items():
                if not self.is_cut and (name := self.world.take_mishap(f"{since} {count}")):
                    self.world.interrupt(name)
                    return name
        return ""

    def check(self) -> None:
        if self.is_cut:
            raise Killed

    def tell(self, kind: str, subject: str, **facts: Any) -> None:
        with self.world.lock:
            self.check()
            self.world.note(kind, subject, **facts)

    def finish_payment(self, order: str, key: str | None, is_repeatable: bool) -> str:
        """Take the money, unless the service can tell that it has done so already."""
        self.reach(f"before {order}")
        with self.world.lock:
            self.check()
            earlier, now = self.world.events("effect", order), self.world.minutes
            keys = [effect.facts["key"] for effect in earlier if now - effect.facts["minute"] < KEY_MINUTES]
            if not ((is_repeatable and earlier) or (key and key in keys)):
                self.world.note("effect", order, key=key, minute=now)
        self.reach(f"after {order}")
        with self.world.lock:
            self.check()
            self.world.note("reply", order)
        return receipt(order.removesuffix(NEIGHBOUR))
