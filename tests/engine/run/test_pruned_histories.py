"""A thread that is pruned now and then behaves as its twin that never is, through a random history."""

import random
import re
import sqlite3
from datetime import timedelta

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command

from tests.engine.run.billing import KINDS, TROUBLES, Bank, Killed, graph_of, task_of
from tests.kit import THREAD
from wayline.engine.run import pruning, unknown_writes
from wayline.engine.run.sync_async import run_blocking
from wayline.errors import ResumeError, WaylineError
from wayline.testing import Clock

MOVES = 24
_IDS = re.compile(r"[0-9a-f]{8}-[0-9a-f-]{27}|[0-9a-f]{32}|[\d-]{10} [\d:]{8} UTC")


class Twin:
    def __init__(self, kind, saver):
        self.bank, self.saver = Bank(), saver
        self.graph = graph_of(kind, self.bank, saver)

    def history(self):
        return [each.config for each in self.saver.list({"configurable": {"thread_id": "t", "checkpoint_ns": ""}})]

    def unknown(self):
        return sorted(run_blocking(unknown_writes.of_thread(self.saver, "t")), key=str)

    def questions(self):
        return sorted(self.graph.get_state(THREAD).interrupts, key=lambda question: str(question.value.get("args")))

    def make(self, move, bill, choice, back):
        """Make a move, and return how it ended."""
        try:
            self._make(move, bill, choice, self.history()[back] if back is not None else THREAD)
        except (WaylineError, Killed) as error:
            return type(error).__name__
        return "returned"

    def _make(self, move, bill, choice, config):
        if move == "task":
            self.graph.invoke(task_of(bill), config)
        elif move == "event":
            self.graph.send_event(config, "due", bill, id=bill)
            self.graph.invoke(None, config)
        elif move in ("go on", "days later"):
            self.graph.invoke(None, config)
        elif move == "update":
            self.graph.update_state(config, None, as_node="__copy__")
        elif move == "decide":
            decision = {"type": "approve" if choice else "reject"}
            self.graph.invoke(Command(resume={self.questions()[0].id: decision}), config)
        elif move == "resolve":
            run_blocking(unknown_writes.resolve(self.saver, "t", self.unknown()[0].key, happened=choice, result=None))
        else:
            self.graph.retry_failed(config)

    def seen(self):
        """Return all that a user can see of the thread, but for ids and times."""
        state = self.graph.get_state(THREAD)
        values = {key: state.values.get(key) for key in ("answer", "stop_reason", "stop_detail", "count", "seen")}
        asked = [sorted(_IDS.sub("", each.value["description"]).splitlines()) for each in self.questions()]
        return {
            "paid": sorted(self.bank.paid),
            "values": _IDS.sub("", str(values)),
            "next": state.next,
            "asked": asked,
            "messages": [(each.type, each.text) for each in state.values.get("messages", ())],
            "trace": sorted(record.kind for record in state.values.get("trace", ())),
            "ledger": sorted(map(str, state.values.get("ledger", ()))),
            "lessons": state.values.get("lessons"),
            "unknown": list(map(str, self.unknown())),
        }


def play(kind, seed):
    """Return how many tasks were pruned."""
    with Clock() as clock:
        return _play(kind, seed, clock)


def _play(kind, seed, clock):
    chance, bills, count = random.Random(f"{kind} {seed}"), [], 0
    saver = SqliteSaver(sqlite3.connect(":memory:", check_same_thread=False)) if seed % 2 else InMemorySaver()
    pruned, whole = Twin(kind, saver), Twin(kind, InMemorySaver())
    # Not both events and forks, since a fork gets the events of other branches again unless they are pruned.
    has_events = kind.startswith("sleeping") and seed % 3 > 0
    for number in range(MOVES):
        moves = ["task"] * 4 + ["go on", *(["event"] * 4 if has_events else ["update", "fork", "fork"])] * bool(bills)
        moves += ["days later"] * 4 * (kind.startswith("sleeping") and bool(bills))
        moves += ["decide"] * 8 * any(
            each.value.get("type") not in ("sleep", "event") for each in whole.questions()
        ) + ["resolve"] * 2 * bool(whole.unknown())
        move = chance.choice(moves + ["retry"] * (kind in ("program", "workflow") and bool(bills)))
        back = chance.randrange(len(pruned.history())) if move in ("fork", "update") else None
        move = chance.choice(["task", "go on"]) if move == "fork" else move
        bill = f"{number} {chance.choice([*TROUBLES, 'ok', 'ok', 'quiet'])}"
        bill = chance.choice(bills[-4:]) if bills and move == "task" and chance.random() < 0.3 else bill
        clock.advance(timedelta(days=4 * (move == "days later")))
        bills += [bill] * (move == "task")
        made = move, bill, chance.random() < 0.7, back
        endings, seen = [twin.make(*made) for twin in (pruned, whole)], [pruned.seen(), whole.seen()]
        assert (endings[0], seen[0]) == (endings[1], seen[1]), (number, made)
        if chance.random() < 0.5:
            before = pruned.history()
            count += run_blocking(pruning.prune(pruned.graph, saver, "t", chance.choice([1, 1, 2, 3])))
            if kind != "plain" and len(pruned.history()) < len(before):
                with pytest.raises(ResumeError, match="pruned"):
                    pruned.graph.invoke(chance.choice([None, task_of("late")]), before[len(pruned.history())])
            assert pruned.seen() == seen[1], (number, "prune")
    return count


@pytest.mark.parametrize("kind", KINDS)
def test_a_pruned_thread_behaves_as_one_that_is_not(kind):
    assert play(kind, seed=1) > 0


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2, 12))
@pytest.mark.parametrize("kind", KINDS)
def test_so_it_does_in_many_more_histories(kind, seed):
    play(kind, seed)
