"""The person at the other end, who starts a task, decides approvals, and goes on after whatever happens."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import partial
from typing import Any

from benchmarks.simulation.exchange import TASK, Deploy, Outcome, Request, Shown
from benchmarks.simulation.mishaps import MISHAPS
from benchmarks.simulation.shapes import SHAPES
from benchmarks.simulation.world import World
from wayline import testing

_EXPECTED_ERRORS = (
    "ProviderError",
    "NodeError",
    "StoppedShort",
    "AgentStopped",
    "ToolError",
    "ApprovalExpired",
    "GaveUp",
    "StorageError",
)
"""What a disturbed run may raise. Any call may also be cut short, and some may be refused."""
_WOULD_BE_A_REPEAT = ("This call was already made on another branch", "A person has checked that it took effect")
"""What a question says of a call that was made before. A person who then approves means the repeat."""
_GRAPH_HAS_CHANGED = "The graph has changed"
_MOST_ERRORS = 2


@dataclass
class User:
    world: World
    client: Any
    cleanup: ExitStack
    outcome: Outcome = field(default_factory=Outcome)
    verdicts: dict[str, str] = field(default_factory=dict)
    """The orders that this person rejects or edits. They approve any other."""
    decided: dict[str, Any] = field(default_factory=dict)
    """Decisions by question. A run that was cut short may list a question again, and then gets the same decision."""
    contested: set[str] = field(default_factory=set)
    """The questions that have had two different answers. Either may be the one that was stored."""
    is_in_fork: bool = False
    rolls_back_to: list[Deploy] = field(default_factory=list)
    """The deploy to return to if a call is refused."""
    errors_borne: int = 0
    is_at_rest: bool = False
    """Whether the last call came to a pause with nothing in its way, so that all which could go on has done so."""
    _is_out_of_date: bool = False
    """Whether the thread may have gone on by itself since the last outcome."""

    def new_task(self) -> Request:
        """Ask for everything again. To pay an order once more whose ending is known is then a deliberate repeat."""
        self.world.note("task")
        self.is_in_fork = False
        self._allow("done", "failed")
        return Request(task=TASK)

    def retry_failed(self) -> Request:
        """Ask for the failed writes again, though a tool's bug may have come after its effect."""
        self.world.note("retry")
        self._allow("failed")
        return Request(retries_failed=True, may_be_refused=True)

    def _allow(self, *statuses: str) -> None:
        for payment in self.world.case.payments:
            if self._known_ending(payment.name) in statuses:
                self.world.note("allowed", payment.name)

    def _known_ending(self, order: str) -> str | None:
        """Return `done` or `failed` if the last try at an order may have acted, and the ledger shows how it ended."""
        ending = shown = None
        for event in self.world.log:
            if event.subject == order and event.kind in ("start", "reply"):
                ending = "done" if event.kind == "reply" else None
            elif event.kind == "mishap" and event.facts["moment"] == f"after {order}":
                ending = "failed" if MISHAPS[event.subject].status == "failed" else None
            elif event.subject == order and event.kind == "resolved":
                ending = shown = "done" if event.facts["happened"] else None
            elif lines := [line for line in event.facts.get("ledger") or [] if line.order == order]:
                shown = lines[-1].status
        return ending if shown in (ending, None) else None

    def decide(self) -> Request:
        """Decide some of the pending approvals and questions."""
        pending = self.in_time("tool_approval", "question")
        chance = self.world.case.chance("decide", len(self.world.events("call")))
        chosen = pending if chance.random() < 0.7 else [chance.choice(pending)]
        self.decided |= {each.id: self._decision(each) for each in chosen if each.id not in self.decided}
        decisions = {each.id: self.decided[each.id] for each in chosen}
        return Request(decisions=decisions, may_be_refused=self._is_out_of_date or bool(self.contested & {*decisions}))

    def in_time(self, *types: str) -> list[Shown]:
        """Return the pending interrupts of these types, or of all, whose deadlines have not passed."""
        return [each for each in self.outcome.shown(*types) if each.until is None or each.until > self.world.minutes]

    def answer(self, question: Shown) -> str:
        value = f"answer-{len(self.world.events('sent'))}"
        self.world.note("sent", question.subject, id=question.id, value=value)
        return value

    def send_event(self, name: str, id: str = "", value: str = "") -> None:
        self.world.send_event(name, id, value)
        self._is_out_of_date = self.client.wakes_by_itself
        self._send_again()

    def _send_again(self) -> None:
        """Send each event that was not acknowledged once more, under its id."""
        for sent in self.world.events("sent"):
            while sent.subject in self.world.case.event_names and replace(sent, kind="acked") not in self.world.log:
                self.world.send_event(sent.subject, **sent.facts)

    def pass_time(self, *, until: int) -> None:
        """Move the clock on. An approval that runs out counts as rejected, and so may one that was never shown."""
        world, minutes = self.world, until - self.world.minutes
        if minutes <= 0:
            return
        for each in self.in_time("tool_approval"):
            if each.until and each.until <= until and each.id not in self.decided:
                world.note("expired", each.subject)
        if world.case.may_expire and self.outcome.is_unfinished and (self._is_out_of_date or not self.is_at_rest):
            world.note("expired")
        world.note("time", minutes=minutes)
        self.client.advance(partial(self.cleanup.enter_context(testing.Clock()).advance, timedelta(minutes=minutes)))
        self._is_out_of_date = self.client.wakes_by_itself

    def end_a_wait(self) -> Request:
        """Decide, send an event, or let the next deadline come. Only a move lets an approval expire."""
        chance, pending = self.world.case.chance("wait", len(self.world.events("call"))), self.in_time()
        if self._is_out_of_date:
            return Request()
        if self.world.case.has_time and not self.is_at_rest:
            pending = pending if chance.random() < 0.4 else []  # what is shown may have ended
        if not pending or (len(pending) < len(self.outcome.questions) and chance.random() < 0.7):
            return Request()
        chosen = chance.choice(pending)
        if chosen.type == "event" and (chosen.until is None or chance.random() < 0.8):
            self.send_event(chosen.subject)
        elif chosen.needs_person or any(each.type == "tool_approval" and each.until for each in pending):
            return self.decide()
        else:
            self.pass_time(until=min(each.until for each in pending if each.until))
        return Request()

    def _decision(self, shown: Shown) -> Any:
        if shown.type == "question":
            return self.answer(shown)
        question = self.outcome.questions[shown.id]
        args = question["args"]
        order = args.get("order", question["name"])
        verdict = self.verdicts.get(order)
        if verdict == "reject":
            self.world.note("rejected", order)
            return {"type": "reject", "message": "Do not pay."}
        if self.is_in_fork or any(words in question.get("description", "") for words in _WOULD_BE_A_REPEAT):
            self.world.note("allowed", order)
        if verdict == "edit":
            args = {**args, "amount": 777}
        self.world.note("approved", order, amount=args.get("amount"))
        edit = {"type": "edit", "edited_action": {"name": question["name"], "args": args}}
        return edit if verdict == "edit" else {"type": "approve"}

    def go_on(self) -> Request | None:
        """Return the obvious next request, or None if the task is over."""
        outcome = self.outcome
        if not outcome.has_begun:
            return Request(task=TASK)
        if self.client.deployed.budget and outcome.ending in ("budget", "error", "failed"):
            self.world.note("moved", "nodes")
            self.client.deploy(replace(self.client.deployed, budget=None))
            return Request()
        self.errors_borne += bool(outcome.errors)
        if not outcome.is_unfinished or (outcome.errors and self.errors_borne > _MOST_ERRORS):
            return None
        return self.end_a_wait()

    def send(self, request: Request) -> None:
        self.world.note("call", _in_words(request))
        begin, asked = len(self.world.log), self.outcome.shown("question")
        was_disturbed = self.outcome.ending in ("cut short", "error")  # a refused answer leaves it so
        outcome, earlier = self.client.send(request), self.rolls_back_to
        mishaps = [MISHAPS[event.subject] for event in self.world.log[begin:] if event.kind == "mishap"]
        is_undisturbed = not (outcome.errors or outcome.is_cut_short or any(each.interrupts for each in mishaps))
        outcome.answered = [each for each in asked if each.id in (request.decisions or {})]
        for each in outcome.answered if is_undisturbed else ():
            self.world.note("acked", each.subject, id=each.id, value=request.decisions[each.id])
        for name, message in list(outcome.errors):
            is_refusal = name == "ResumeError" and bool(request.may_be_refused or earlier)
            has_strayed = name == "ResumeError" and bool(self.world.events("reworded"))
            is_expected = is_refusal or has_strayed or name in _EXPECTED_ERRORS
            self.world.note("error", name, expected=is_expected, message=message[:300])
            if is_refusal and earlier and (_GRAPH_HAS_CHANGED in message or not request.may_be_refused):
                self.client.deploy(earlier[-1])
                self.rolls_back_to = earlier[:-1]
            elif is_refusal:
                outcome.errors.remove((name, message))
                outcome.is_cut_short |= was_disturbed and bool(request.decisions) and not request.is_sent_twice
        self.outcome, self.is_at_rest = outcome, is_undisturbed and outcome.ending == "paused"
        self._is_out_of_date = False
        keeps_ledger = SHAPES[self.world.case.root.shape].keeps_ledger
        seen = {"ledger": outcome.ledger if keeps_ledger else None, "why": outcome.detail}
        self.world.note("outcome", outcome.ending, **seen, shown=outcome.shown() if self.is_at_rest else None)
        self._send_again()


def _in_words(request: Request) -> str:
    if request.task:
        return "task"
    if request.decisions:
        return "decisions"
    return "fork" if request.checkpoint else "retry_failed" if request.retries_failed else "go on"
