"""Play cases, each from its first request to its last."""

import signal
import tempfile
import traceback
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from benchmarks.simulation.case import Case, Part, Payment
from benchmarks.simulation.compose import compose
from benchmarks.simulation.exchange import Deploy, Request
from benchmarks.simulation.flows import is_bare_node
from benchmarks.simulation.library import LibraryClient
from benchmarks.simulation.moves import MOVES, send_ahead
from benchmarks.simulation.processes import ProcessClient
from benchmarks.simulation.routes import ROUTES
from benchmarks.simulation.served import ServedClient, Server, serving
from benchmarks.simulation.shapes import SHAPES
from benchmarks.simulation.storage import File, Memory
from benchmarks.simulation.user import User
from benchmarks.simulation.world import World

_MOST_CALLS = 60
_MOST_SECONDS = 120


class Hang(BaseException):
    """A case went on for too long."""


def play(seeds: Iterable[int]) -> Iterator[World]:
    """Yield the world that each seed's case leaves. Call it on the main thread, which alone gets Ctrl-C."""
    return play_cases(map(compose, seeds))


def play_cases(cases: Iterable[Case]) -> Iterator[World]:
    worlds = [World(case) for case in cases]
    served = [world for world in worlds if ROUTES[world.case.route].is_served]
    with tempfile.TemporaryDirectory() as name:
        yield from (_played(world, Path(name), None) for world in worlds if world not in served)
        if served:
            with serving(served, Path(name)) as server:
                yield from (_played(world, Path(name), server) for world in served)


def _played(world: World, folder: Path, server: Server | None) -> World:
    writes = [job for part in world.case.parts for job in part.jobs if _is_one_write(job, part)]
    unwatched = [job for part in world.case.parts for job in part.jobs if is_bare_node(job, part)]
    for payment in world.case.payments:
        is_inside_a_write, is_unwatched = (any(payment in part.walk() for part in each) for each in (writes, unwatched))
        world.note("due", payment.name, is_inside_a_write=is_inside_a_write, is_unwatched=is_unwatched)
        _expect_waits(world, payment)
    try:
        with _signals(), ExitStack() as cleanup:
            _act(User(world, cleanup.enter_context(closing(_client(world, folder, server))), cleanup))
    except (Exception, Hang) as error:
        where = "".join(traceback.format_tb(error.__traceback__)[-3:])
        world.note("error", type(error).__name__, expected=False, message=f"{error}\n{where}")
        world.gate.set()
    return world


def _expect_waits(world: World, payment: Payment) -> None:
    may_recur = any({"insists", "cached"} & {*part.traits} and payment in part.walk() for part in world.case.parts)
    names = [*(wait.name for wait in payment.waits), payment.name]
    for wait, following in zip(payment.waits, names[1:], strict=True):
        leads_to = [] if payment.waits_at_once else [following]
        world.note("wait", wait.name, wait=wait, leads_to=leads_to, may_recur=may_recur)


def _is_one_write(job: Payment | Part, caller: Part) -> bool:
    """Whether a call of a graph is a write of its own: a plain tool invokes it, or its nodes may write unseen."""
    if isinstance(job, Payment):
        return False
    return SHAPES[caller.shape].has_tools if "invoked" in job.traits else not SHAPES[job.shape].is_agent


def _client(world: World, folder: Path, server: Server | None) -> Any:
    case, deploy = world.case, Deploy()
    if server:
        return ServedClient(world, server)
    if "small budget" in case.moves:
        world.note("move", "small budget")
        chance = case.chance("budget")
        deploy = Deploy(
            budget=chance.choice([{"tool_calls": chance.randint(1, 3)}, {"model_calls": chance.randint(2, 4)}])
        )
    storage = Memory() if case.storage == "memory" else File(folder / f"{case.seed}.db")
    return (ProcessClient if "processes" in case.storage else LibraryClient)(world, storage, deploy)


def _act(user: User) -> None:
    if "events before the task" in user.world.case.moves:
        user.world.note("move", "events before the task")
        send_ahead(user)
    moves, request = list(user.world.case.moves), user.new_task()
    for _ in range(_MOST_CALLS):
        user.send(request)
        if (request := _move(user, moves) or user.go_on()) is None:
            return
    raise Hang(f"The task was not over after {_MOST_CALLS} calls.")


def _move(user: User, left: list[str]) -> Request | None:
    """Make the moves that apply, until one has a request to send. While the task goes on, some are kept for later."""
    world = user.world
    for name in list(left):
        is_put_off = user.outcome.is_unfinished and world.case.chance(name, len(world.events("call"))).random() < 0.3
        if MOVES[name].applies(user.outcome) and not is_put_off:
            left.remove(name)
            world.note("move", name)
            if request := MOVES[name].make(user):
                return request
    return None


@contextmanager
def _signals() -> Iterator[None]:
    """Let Ctrl-C raise as it does at a terminal, and end a case that hangs."""

    def give_up(*_: object) -> None:
        raise Hang(f"The case was not over after {_MOST_SECONDS} seconds.")

    on_interrupt, on_alarm = (
        signal.signal(signal.SIGINT, signal.default_int_handler),
        signal.signal(signal.SIGALRM, give_up),
    )
    signal.setitimer(signal.ITIMER_REAL, _MOST_SECONDS, 5)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGINT, on_interrupt)
        signal.signal(signal.SIGALRM, on_alarm)
