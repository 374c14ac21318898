"""Make each call in a new process, on a SQLite file, where a kill is a real SIGKILL."""

import multiprocessing
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from multiprocessing.connection import Connection
from typing import Any

from benchmarks.simulation.case import Case
from benchmarks.simulation.exchange import Deploy, Outcome, Request
from benchmarks.simulation.library import LibraryClient
from benchmarks.simulation.storage import File
from benchmarks.simulation.world import Event, World
from wayline import testing

# A fork of this process would inherit its threads' locks, and a fresh interpreter takes seconds to import.
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload([__name__, "jsonschema", "pydantic_monty"])


class ProcessClient(LibraryClient):
    def send(self, request: Request) -> Outcome:
        ours, theirs = _PROCESSES.Pipe(duplex=False)
        given = (theirs, self.world.case, self.world.log, self.storage, self.deployed, request)
        child = _PROCESSES.Process(target=_live, args=given)
        child.start()
        theirs.close()
        try:
            with suppress(EOFError):
                while isinstance(received := ours.recv(), Event):
                    self.world.log.append(received)
                return received
        finally:
            child.kill()
            child.join()
            ours.close()
        if child.exitcode != -signal.SIGKILL:
            raise RuntimeError(f"The process ended with {child.exitcode}.")
        self.world.note("kill")
        return self.look(is_cut_short=True)


class _ReportedWorld(World):
    """Sends each event to the parent before anything can follow from it."""

    parent: Connection

    def note(self, kind: str, subject: str = "", **facts: Any) -> None:
        with self.lock:
            super().note(kind, subject, **facts)
            self.parent.send(self.log[-1])


def _live(parent: Connection, case: Case, log: list[Event], storage: File, deploy: Deploy, request: Request) -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    world = _ReportedWorld(case, log)
    world.parent = parent
    world.interrupters["SIGKILL"] = lambda: os.kill(os.getpid(), signal.SIGKILL)
    with _later_by(world.minutes):
        outcome = LibraryClient(world, storage, deploy).send(request)
    with world.lock:
        parent.send(outcome)


@contextmanager
def _later_by(minutes: int) -> Iterator[None]:
    if not minutes:
        yield
        return
    with testing.Clock() as clock:
        clock.advance(timedelta(minutes=minutes))
        yield
