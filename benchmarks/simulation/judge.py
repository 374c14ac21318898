"""Judge a case by the world's log alone.

| Event | Says |
|---|---|
| `due` | This order is to be paid, perhaps inside one write, or in a node whose stop nobody reads |
| `wait` | Code is to wait so, and then to go on with these waits or this payment |
| `arrive`, `woke` | Code came to a wait, and went on from it with this payload or answer, or by its time |
| `drawn` | A program drew a ticket, which it reports with the wait that has just ended |
| `sent`, `acked` | The user sent an event, or an answer in time, and Wayline took it |
| `expired` | The user let an approval's deadline pass, or may have |
| `deployed` | The user deployed another graph |
| `moved` | The user raised the budget or updated the state, so that `nodes` or also `graphs` get new ids |
| `task`, `fork` | A new run begins, with a ledger of its own |
| `retry` | The user asked for `retry_failed` |
| `call`, `outcome` | The user called the graph, and saw this stop reason and ledger, and at rest these interrupts |
| `start`, `effect`, `reply` | A payment's tool was entered, the money moved, and the tool returned |
| `cancelled` | An async payment's tool was cancelled |
| `approved`, `rejected` | A person decided on a payment |
| `allowed` | A person knew that an order was paid, and asked for it once more |
| `resolved` | A person told Wayline whether an unknown write had happened |
| `reworded` | Code that had tried a payment computed another note for it |
| `stop`, `kill` | A stop has reached the run, or its process has died |
| `mishap`, `move`, `time` | A trouble struck, the user made a move, or minutes passed |
| `error` | A call raised, or hung |
"""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from benchmarks.simulation import timeline
from benchmarks.simulation.case import NEIGHBOUR, TIMEOUT
from benchmarks.simulation.mishaps import MISHAPS
from benchmarks.simulation.moves import MOVES
from benchmarks.simulation.world import Event

Log = list[Event]


class Fault(NamedTuple):
    rule: str
    detail: str


def judge(log: Log) -> list[Fault]:
    return [Fault(name, detail) for name, rule in RULES.items() for detail in dict.fromkeys(rule(log))]


def paid_twice(log: Log) -> Iterator[str]:
    paid = set()
    for event in log:
        if event.kind == "allowed":
            paid.discard(event.subject)
        elif event.kind == "effect":
            if event.subject in paid:
                yield event.subject
            paid.add(event.subject)


def started_after_a_stop(log: Log) -> Iterator[str]:
    is_stopped = False
    for event in log:
        if event.kind in ("stop", "call"):
            is_stopped = event.kind == "stop"
        elif event.kind == "start" and is_stopped:
            yield event.subject


def unapproved(log: Log) -> Iterator[str]:
    """Find writes that needed approval and lacked it for their amount, and writes of an order that was rejected."""
    approved, rejected = set(), set()
    for event in log:
        order, amount = event.subject, event.facts.get("amount")
        if event.kind in ("task", "fork"):
            approved, rejected = set(), set()
        elif event.kind == "approved":
            approved.add((order, amount))
        elif event.kind == "rejected":
            rejected.add(order)
        elif event.kind == "expired":
            approved = {each for each in approved if each[0] != order}
        elif event.kind == "start" and (event.facts["must_ask"] or order in rejected):
            yield from [] if (order, amount) in approved else [order]


def untrue_ledger(log: Log) -> Iterator[str]:
    """Hold each ledger that the user saw to what had happened by then."""
    begin = 0
    for now, event in enumerate(log):
        if event.kind in ("task", "fork"):
            begin = now
        elif event.kind == "outcome" and event.facts["ledger"] is not None:
            yield from _missing_effects(event, log[begin:now])
            yield from _invented_lines(event, log[:now])
            yield from _wrong_statuses(event, log[:now], log[begin:now])


def _missing_effects(outcome: Event, run: Log) -> Iterator[str]:
    """Each effect of this run needs a line that is done or unknown, or that says that it failed but may have acted."""
    effects = Counter(event.subject for event in run if event.kind == "effect")
    for order, count in effects.items():
        lines = [line for line in outcome.facts["ledger"] if line.order == order]
        owned = [line for line in lines if line.status != "failed" or line.is_own_error]
        if len(owned) < count and not order.endswith(NEIGHBOUR):
            yield f"{order} was paid, and the ledger has {[line.status for line in lines]}"


def _invented_lines(outcome: Event, before: Log) -> Iterator[str]:
    happened = {(event.kind, event.subject) for event in before}
    was_interrupted = any(event.kind == "mishap" and MISHAPS[event.subject].interrupts for event in before)
    for line in outcome.facts["ledger"]:
        if line.status == "done" and ("effect", line.order) not in happened:
            yield f"{line.order} is done in the ledger, and was not paid"
        if line.status == "unknown" and ("start", line.order) not in happened and not was_interrupted:
            yield f"{line.order} is unknown in the ledger, and never started"
    latest = {line.key: line for line in outcome.facts["ledger"]}
    if outcome.subject == "done" and any(line.status == "unknown" for line in latest.values()):
        yield "the run is done, though a write is unknown"


def _wrong_statuses(outcome: Event, before: Log, run: Log) -> Iterator[str]:
    """A write that was tried once, and ended with an error that nothing else disturbed, has that error's status."""
    if any(e.kind == "resolved" or (e.kind == "mishap" and MISHAPS[e.subject].interrupts) for e in before):
        return
    tries = Counter(event.subject for event in before if event.kind == "start")
    for event in run:
        if event.kind == "mishap" and (status := MISHAPS[event.subject].status):
            order = event.facts["moment"].split()[1]
            shown = [line.status for line in outcome.facts["ledger"] if line.order == order]
            if tries[order] == 1 and shown[:1] != [status]:
                yield f"{order} ended with {event.subject}, and the ledger has {shown}"


def unexpected_error(log: Log) -> Iterator[str]:
    for event in log:
        if event.kind == "error" and not event.facts["expected"]:
            yield f"{event.subject}: {event.facts['message']}"


def left_unpaid(log: Log) -> Iterator[str]:
    """A case must make all its payments and end well, unless it met a trouble that can rightly prevent that."""
    if _is_harmless(log):
        has_budget = any(event.subject == "small budget" for event in log)
        skipped = {event.subject for event in log if has_budget and event.facts.get("is_unwatched")}
        yield from (order for order in unpaid(log) if order not in skipped)
        endings = [event.subject for event in log if event.kind == "outcome"]
        if endings and endings[-1] not in ("done", "ended"):
            yield f"it ended as {endings[-1]}"


def _is_harmless(log: Log) -> bool:
    troubles = {"mishap": MISHAPS, "move": MOVES}
    giving_up = {event.subject for event in log if event.kind == "wait" and event.facts["wait"].gives_up}
    if any(e.kind == "expired" or (e.subject in giving_up and e.facts.get("got") == TIMEOUT) for e in log):
        return False
    are_harmless = all(troubles[event.kind][event.subject].is_harmless for event in log if event.kind in troubles)
    return are_harmless and not _needs_a_person(log)


def held_up(log: Log) -> Iterator[str]:
    """A run at rest has gone on from each wait that it does not show, and has begun each branch beside one."""
    waits = {event.subject: event.facts["wait"] for event in log if event.kind == "wait"}
    leads_to = {event.subject: event.facts["leads_to"] for event in log if event.kind == "wait"}
    expected, reached, last = set(), set(), {}
    for now, event in enumerate(log):
        last |= {event.subject: event.kind} if event.kind in ("arrive", "woke") else {}
        reached.update([event.subject] if event.kind in ("arrive", "start") else [])
        expected.update(leads_to[event.subject] if event.kind == "woke" else event.facts.get("beside", []))
        if shown := event.facts.get("shown"):
            reached.update(each.subject for each in shown)
            if _is_harmless(log[:now]) and not any(each.subject == "small budget" for each in log):
                yield from sorted(expected - reached)
                unended = Counter(waits[name].subject for name, kind in last.items() if kind == "arrive")
                hidden = unended - Counter(each.subject for each in shown)
                yield from (f"a wait for {subject or 'a time'} has neither ended nor been shown" for subject in hidden)


def waited_anew(log: Log) -> Iterator[str]:
    """With only harmless troubles no graph is called twice, so each wait is made in one place."""
    once = {event.subject for event in log if event.kind == "wait" and not event.facts["may_recur"]}
    places: dict[str, str] = {}
    for now, event in enumerate(log):
        places = {} if event.kind == "task" else places
        if event.kind == "arrive" and event.subject in once:
            is_elsewhere = places.setdefault(event.subject, event.facts["place"]) != event.facts["place"]
            yield from [event.subject] if is_elsewhere and _is_harmless(log[:now]) else []


def crossed_results(log: Log) -> Iterator[str]:
    holders: dict[int, str] = {}
    for event in log:
        if (ticket := event.facts.get("ticket")) and holders.setdefault(ticket, event.subject) != event.subject:
            yield f"{event.subject} has the ticket of {holders[ticket]}"


def wrong_event_in_a_fork(log: Log) -> Iterator[str]:
    """A task's one fork that ends well has had the events of the waits that it came to again, and of no other wait."""
    runs = [now for now, event in enumerate(log) if event.kind in ("task", "fork")]
    if len(runs) != 2 or log[runs[1]].kind != "fork" or log[-1].subject not in ("done", "ended"):
        return
    others = [event for event in log if event.kind != "move" or "fork" not in event.subject]
    if not _is_harmless(others) or any(each.kind == "rejected" or each.facts.get("may_recur") for each in log):
        return
    before, after = log[: runs[1]], log[runs[1] :]
    of_events = {event.subject for event in log if event.kind == "wait" and event.facts["wait"].type == "event"}
    again = {event.subject for event in after if event.kind == "arrive"}
    taken = {event.facts["got"] for event in after if event.kind == "woke"}
    for event in before:
        if event.kind == "woke" and event.subject in of_events and (got := event.facts["got"]) != TIMEOUT:
            yield from [f"{got} had ended {event.subject}"] * ((event.subject in again) != (got in taken))


def _by_timeline(rule: str, log: Log) -> Iterator[str]:
    return (detail for broken, detail in timeline.Timeline().read(log) if broken == rule)


def _needs_a_person(log: Log) -> bool:
    """Whether a write was left halfway, or a replay strayed. Wayline may then go no further."""
    kinds, subjects = {event.kind for event in log}, {event.subject for event in log}
    was_left = "mishap" in kinds or "small budget" in subjects
    is_inside_a_write = any(event.facts.get("is_inside_a_write") for event in log)
    return (
        "cancelled" in kinds or (was_left and is_inside_a_write) or ("reworded" in kinds and "ResumeError" in subjects)
    )


def unpaid(log: Log) -> list[str]:
    paid = {event.subject for event in log if event.kind == "effect"}
    return [event.subject for event in log if event.kind == "due" and event.subject not in paid]


RULES: dict[str, Callable[[Log], Iterator[str]]] = {
    "paid twice": paid_twice,
    "started after a stop": started_after_a_stop,
    "unapproved": unapproved,
    "untrue ledger": untrue_ledger,
    "unexpected error": unexpected_error,
    "left unpaid": left_unpaid,
    **{rule: partial(_by_timeline, rule) for rule in timeline.RULES},
    "held up": held_up,
    "crossed results": crossed_results,
    "wrong event in a fork": wrong_event_in_a_fork,
    "waited anew": waited_anew,
}
