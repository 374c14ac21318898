"""What a user can do between runs, other than the obvious."""

import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from benchmarks.simulation.case import TICK, Case, receipt
from benchmarks.simulation.exchange import Outcome, Request, Shown
from benchmarks.simulation.features import has
from benchmarks.simulation.mishaps import MISHAPS
from benchmarks.simulation.shapes import SHAPES
from benchmarks.simulation.user import User
from benchmarks.simulation.world import KEY_MINUTES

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
    user.verdicts.setdefault(user.outcome.shown("tool_approval")[0].subject, verdict)


def _race(user: User) -> Request | None:
    if not user.in_time("tool_approval", "question"):
        return None
    return replace(user.decide(), is_sent_twice=True, may_be_refused=True)


def _update_state(user: User) -> Request:
    user.world.note("moved", "graphs")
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
    user.pass_time(until=user.world.minutes + KEY_MINUTES + 60)
    return _ask_again(user)


def _dice(user: User) -> random.Random:
    return user.world.case.chance("timing", len(user.world.events("move")))


def send_ahead(user: User) -> None:
    """Send events for some of the case's waits, wherever the run has got to."""
    names, chance = user.world.case.event_names, _dice(user)
    for name in chance.sample(names, chance.randint(1, len(names))):
        user.send_event(name)


def _send_twice(user: User) -> Request | None:
    """Send an event under an id that has been used, perhaps by one that has ended a wait, and with another payload."""
    name, chance = _dice(user).choice(user.outcome.shown("event")).subject, _dice(user)
    if not user.world.events("sent", name) or chance.random() < 0.3:
        user.send_event(name)
    id = chance.choice(user.world.events("sent", name)).facts["id"]
    user.send_event(name, id, f"{id}-again")
    return Request()


def _at_deadline(types: tuple[str, ...], minutes: int, act: Callable[[User, Shown], Request | None]) -> Move:
    """Return a move that is made this many minutes after the deadline of a pending interrupt."""

    def make(user: User) -> Request | None:
        chosen = _dice(user).choice(_with_deadline(types, user.outcome))
        user.pass_time(until=chosen.until + minutes)
        return act(user, chosen)

    def suits(case: Case) -> bool:
        has_wait = any(wait.minutes and wait.type in types for wait in case.waits)
        return has_wait or ("tool_approval" in types and case.may_expire)

    return Move(partial(_with_deadline, types), make, suits, is_harmless=True, weight=1.5)


def _with_deadline(types: tuple[str, ...], outcome: Outcome) -> list[Shown]:
    return [each for each in outcome.shown(*types) if each.until]


def _send_for(user: User, wait: Shown) -> Request:
    user.send_event(wait.subject)
    return Request()


def _send_before_downtime(user: User, wait: Shown) -> Request:
    user.send_event(wait.subject)
    user.pass_time(until=wait.until + _dice(user).choice([TICK, 3 * KEY_MINUTES]))
    return Request()


def _answer_in_time(user: User, asked: Shown) -> Request | None:
    return user.decide() if asked in user.in_time() else None


def _answer_late(user: User, asked: Shown) -> Request:
    late = user.decided.get(asked.id, "late" if asked.type == "question" else {"type": "approve"})
    return Request(decisions={asked.id: late}, may_be_refused=True)


def _answer_twice(user: User) -> Request:
    """Give another answer to a question that has had one. It may count only if the first was never stored."""
    asked = user.outcome.answered[0]
    user.contested.add(asked.id)
    return Request(
        decisions={asked.id: user.answer(asked) if asked in user.in_time() else "again"}, may_be_refused=True
    )


def _race_to_wake(user: User) -> Request:
    return replace(user.end_a_wait(), is_sent_twice=True, may_be_refused=True)


def _change(name: str, shapes: tuple[str, ...], *, may_be_refused: bool = False) -> Move:
    def deploy(user: User) -> None:
        user.world.note("deployed")
        earlier = user.client.deployed
        if may_be_refused and name not in earlier.changes:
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
    has_timeouts = case.may_expire or any(wait.gives_up for wait in case.waits)
    return has_timeouts or any(MISHAPS[each.name].error for each in case.mishaps)


def _checks_without_waits(case: Case) -> bool:
    """A node after the answer also sees that of a stopped run. The judge cannot tell its next visit from a replay."""
    return not any("late" in part.traits and part.waits for part in case.parts)


def _has_events(case: Case) -> bool:
    return bool(case.event_names)


def _has_questions(case: Case) -> bool:
    return any(wait.type == "question" for wait in case.waits)


def _shows(*types: str) -> Callable[[Outcome], object]:
    return lambda outcome: outcome.shown(*types)


def _is_unfinished(outcome: Outcome) -> bool:
    return outcome.is_unfinished


def _has_answered(outcome: Outcome) -> bool:
    return bool(outcome.answered)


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


_waits, _FOR_A_PERSON = _shows("tool_approval"), ("question", "tool_approval")

TIMING = {
    "events before the task": Move(lambda outcome: False, send_ahead, _has_events, is_harmless=True, weight=1.5),
    "events ahead": Move(_is_unfinished, send_ahead, _has_events, is_harmless=True),
    "idle invoke": Move(_shows(), lambda user: Request(), is_harmless=True, is_library_only=True),
    "double event": Move(_shows("event"), _send_twice, _has_events, is_harmless=True, weight=2),
    "just too soon": _at_deadline(("sleep", "event", *_FOR_A_PERSON), -TICK, lambda user, wait: Request()),
    "event just in time": _at_deadline(("event",), -TICK, _send_for),
    "event before downtime": _at_deadline(("event",), -TICK, _send_before_downtime),
    "late event": _at_deadline(("event",), 0, _send_for),
    "answer just in time": _at_deadline(_FOR_A_PERSON, -TICK, _answer_in_time),
    "late answer": _at_deadline(_FOR_A_PERSON, 0, _answer_late),
    "deadline missed": _at_deadline(("sleep", "event", *_FOR_A_PERSON), TICK, lambda user, wait: Request()),
    "second answer": Move(_has_answered, _answer_twice, _has_questions, is_harmless=True, weight=3),
    "fork after waits": Move(lambda outcome: outcome.ledger or not outcome.is_unfinished, _fork, _has_events),
    "racing wakes": Move(_shows(), _race_to_wake, is_harmless=True, is_library_only=True, needs_ledger=True),
}
"""The moves around waits. A case that has any gets some of these besides its others."""
MOVES = {
    **TIMING,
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
        lambda outcome: False,
        lambda user: None,
        _checks_without_waits,
        is_harmless=True,
        is_library_only=True,
        needs_ledger=True,
    ),
}
"""A case's moves are made in this order, each when it first applies. The small budget and the events before the
task are there from the start."""
