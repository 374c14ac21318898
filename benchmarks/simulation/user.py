"""The person at the other end, who starts a task, decides approvals, and goes on after whatever happens."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any

from benchmarks.simulation.exchange import TASK, Deploy, Outcome, Request
from benchmarks.simulation.mishaps import MISHAPS
from benchmarks.simulation.shapes import SHAPES
from benchmarks.simulation.world import World

_EXPECTED_ERRORS = ("ProviderError", "NodeError", "StoppedShort", "AgentStopped", "ToolError")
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
    is_in_fork: bool = False
    rolls_back_to: list[Deploy] = field(default_factory=list)
    """The deploy to return to if a call is refused."""
    errors_borne: int = 0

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
        """Decide some of the pending approvals."""
        pending = sorted(self.outcome.questions.items(), key=lambda item: item[1]["args"].get("order", ""))
        chance = self.world.case.chance("decide", len(self.world.events("call")))
        chosen = pending if chance.random() < 0.7 else [chance.choice(pending)]
        self.decided |= {id: self._decision(question) for id, question in chosen if id not in self.decided}
        return Request(decisions={id: self.decided[id] for id, _ in chosen})

    def _decision(self, question: dict[str, Any]) -> dict[str, Any]:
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
            self.client.deploy(replace(self.client.deployed, budget=None))
            return Request()
        self.errors_borne += bool(outcome.errors)
        if not outcome.is_unfinished or (outcome.errors and self.errors_borne > _MOST_ERRORS):
            return None
        return self.decide() if outcome.questions else Request()

    def send(self, request: Request) -> None:
        self.world.note("call", _in_words(request))
        outcome, earlier = self.client.send(request), self.rolls_back_to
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
        self.outcome = outcome
        keeps_ledger = SHAPES[self.world.case.root.shape].keeps_ledger
        self.world.note("outcome", outcome.ending, ledger=outcome.ledger if keeps_ledger else None, why=outcome.detail)


def _in_words(request: Request) -> str:
    if request.task:
        return "task"
    if request.decisions:
        return "decisions"
    return "fork" if request.checkpoint else "retry_failed" if request.retries_failed else "go on"
