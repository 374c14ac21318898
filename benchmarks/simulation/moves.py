"""What a user can do between runs, other than the obvious."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial

from benchmarks.simulation.case import Case, receipt
from benchmarks.simulation.exchange import Outcome, Request
from benchmarks.simulation.features import has
from benchmarks.simulation.mishaps import MISHAPS
from benchmarks.simulation.shapes import SHAPES
from benchmarks.simulation.user import User
from benchmarks.simulation.world import KEY_HOURS
from wayline import testing

_WORKFLOWS = ("workflow", "one node", "Send to a node", "Send to an agent")


@dataclass(frozen=True)
class Move:
    applies: Callable[[Outcome], object]
    make: Callable[[User], Request | None]
    """Does it, and returns the request to send next if it has one."""
    suits: Callable[[Case], bool] = lambda case: True
    """Whether it can come to apply in a case, and make a difference there."""
    is_harmless: bool = False
    """Whether every payment must be made in spite of it."""
    needs: str = ""
    is_library_only: bool = False
    needs_ledger: bool = False
    """Whether it takes a graph of Wayline's at the top, and not a plain `StateGraph`."""
    weight: float = 1


def _verdict(verdict: str, user: User) -> None:
    orders = sorted(question["args"].get("order", "") for question in user.outcome.questions.values())
    user.verdicts.setdefault(orders[0], verdict)


def _race(user: User) -> Request:
    return replace(user.decide(), is_sent_twice=True, may_be_refused=True)


def _update_state(user: User) -> Request:
    user.client.update_state({"done": ["A person's note."]})
    return Request()


def _fork(user: User) -> Request | None:
    if not (older := user.client.checkpoints()[1:]):
        return None
    user.world.note("fork")
    user.is_in_fork, user.decided = True, {}
    chance = user.world.case.chance("fork", len(user.world.events("fork")))
    if chance.random() < 0.4:
        user.verdicts |= {payment.name: "reject" for payment in user.world.case.payments if chance.random() < 0.6}
    return Request(checkpoint=chance.choice(older))


def _resolve(user: User) -> Request | None:
    """Look up each unknown write in the service's records, and tell Wayline what happened."""
    for line in user.client.unknown_writes():
        about = [event.kind for event in user.world.log if event.subject == line.order]
        happened = [kind for kind in about if kind in ("effect", "allowed")][-1:] == ["effect"]
        user.world.note("resolved", line.order, happened=happened)
        user.client.resolve_write(line.key, happened=happened, **({"result": receipt(line.order)} if happened else {}))
    return _ask_again(user)


def _ask_again(user: User) -> Request | None:
    """If the run is over, ask for its work once more, since a move would otherwise be the case's last word."""
    if user.outcome.is_unfinished:
        return None
    may_retry = has("retry_failed") and SHAPES[user.world.case.root.shape].keeps_ledger and _has_failed(user.outcome)
    if may_retry and user.world.case.chance("again", len(user.world.events("call"))).random() < 0.6:
        return user.retry_failed()
    return user.new_task()


def _let_a_day_pass(user: User) -> Request | None:
    user.world.note("time", hours=KEY_HOURS + 1)
    user.cleanup.enter_context(testing.Clock()).advance(timedelta(hours=KEY_HOURS + 1))
    return _ask_again(user)


def _change(name: str, shapes: tuple[str, ...], *, may_be_refused: bool = False) -> Move:
    def deploy(user: User) -> None:
        earlier = user.client.deployed
        if may_be_refused:
            user.rolls_back_to.append(earlier)
        user.client.deploy(replace(earlier, changes=earlier.changes | {name}))

    def suits(case: Case) -> bool:
        return any(part.shape in shapes for part in case.parts)

    return Move(_is_unfinished, deploy, suits, is_harmless=not may_be_refused, is_library_only=True, weight=0.6)


def _has_nodes(case: Case) -> bool:
    return case.root.shape in (*_WORKFLOWS, "StateGraph")


def _asks(case: Case) -> bool:
    return any(payment.must_ask for payment in case.payments)


def _may_be_unknown(case: Case) -> bool:
    return any(MISHAPS[each.name].status == "unknown" or "kill" in each.name.lower() for each in case.mishaps)


def _may_fail(case: Case) -> bool:
    return any(MISHAPS[each.name].error for each in case.mishaps)


def _waits(outcome: Outcome) -> object:
    return outcome.questions


def _is_unfinished(outcome: Outcome) -> bool:
    return outcome.is_unfinished


def _is_under_way(outcome: Outcome) -> bool:
    return outcome.has_begun and outcome.is_unfinished


def _has_begun(outcome: Outcome) -> bool:
    return outcome.has_begun


def _has_unknown(outcome: Outcome) -> bool:
    return any(line.status == "unknown" for line in outcome.ledger)


def _is_unsettled(outcome: Outcome) -> bool:
    return outcome.is_unfinished or _has_unknown(outcome)


def _has_failed(outcome: Outcome) -> object:
    return not outcome.questions and (outcome.errors or outcome.stop_reason == "failed")


MOVES = {
    "rejection": Move(_waits, partial(_verdict, "reject"), _asks, weight=2),
    "edit": Move(_waits, partial(_verdict, "edit"), _asks),
    "racing approvals": Move(_waits, _race, _asks, is_harmless=True, weight=2),
    "a day passes": Move(_is_unsettled, _let_a_day_pass, is_harmless=True, needs="Clock", weight=1.5),
    "update_state": Move(_is_under_way, _update_state, _has_nodes, is_library_only=True, weight=2),
    "node added": _change("node added", (*_WORKFLOWS, "StateGraph")),
    "tool added": _change("tool added", ("ReAct", "program", "steps", "hand-written program")),
    "program rewritten": _change("program rewritten", ("hand-written program",)),
    "nodes renamed": _change("nodes renamed", ("workflow", "one node"), may_be_refused=True),
    "join added": _change("join added", ("workflow",), may_be_refused=True),
    "resolve_write": Move(_has_unknown, _resolve, _may_be_unknown, needs="resolve_write", needs_ledger=True, weight=3),
    "retry_failed": Move(_has_failed, User.retry_failed, _may_fail, needs="retry_failed", needs_ledger=True, weight=3),
    "new task": Move(_has_begun, User.new_task, weight=1.2),
    "fork": Move(_has_begun, _fork, weight=0.8),
    "small budget": Move(
        lambda outcome: False, lambda user: None, is_harmless=True, is_library_only=True, needs_ledger=True
    ),
}
"""A case's moves are made in this order, each when it first applies. The small budget is there from the start."""
