"""An outside model plays the model of Wayline or of create_agent, for one task of each WorkBench template.

Each invocation runs every task from its start, as far as the stored replies reach, and writes the requests that are
still open to pending.md. Repeat until none is left, then add --score, whose output is not for the player.
"""

import argparse
import hashlib
import itertools
import json
import random
import threading
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware
from langchain_openai import ChatOpenAI
from pydantic import SecretStr

from benchmarks.common import share, table
from benchmarks.peers.wire import Json, Wire, completion
from benchmarks.workbench import exchange
from benchmarks.workbench.checkout import Call, Checkout, Task
from wayline import build_agent, chat_model

_GATHER_SECONDS = 0.15
"""How long an open request is held, so that others that were made side by side with it are listed too."""


class Replay:
    """The endpoint for one task. It gives stored replies, and refuses everything after a request that has none."""

    def __init__(self, name: str, replies: dict[str, str], numbers: dict[str, str]) -> None:
        self._name, self._replies, self._numbers = name, replies, numbers
        self._lock, self._closed = threading.Lock(), False
        self.used: set[str] = set()
        self.pending: dict[str, Json] = {}

    def __call__(self, body: Json) -> Json:
        with self._lock:
            id = None if self._closed else self._id_of(body)
            if id and id in self._replies:
                return completion(id, body, exchange.as_message(id, self._replies[id]))
            if id:
                self.pending[id] = body
        if id:
            time.sleep(_GATHER_SECONDS)
            self._closed = True
        return {"error": {"message": "The player has not replied yet."}}

    def _id_of(self, body: Json) -> str:
        """Calls are numbered as they come. One seen before keeps its number, as parallel calls come in any order."""
        digest = hashlib.sha256(json.dumps(body["messages"]).encode()).hexdigest()[:12]
        mine = (f"{self._name}.{number}" for number in itertools.count(1))
        same = [id for id, seen in self._numbers.items() if seen == digest and id.startswith(f"{self._name}.")]
        id = next(id for id in itertools.chain(same, mine) if id not in self.used)
        self.used.add(id)
        self._numbers[id] = digest
        return id


@dataclass(frozen=True)
class Played:
    name: str
    task: Task
    calls: list[Call]
    stop_reason: str
    model_calls: int
    tokens: int
    pending: dict[str, Json]


def chosen(tasks: list[Task], seed: int) -> list[Task]:
    """One task of each template, in an order that keeps similar templates apart."""
    chance = random.Random(seed)
    digests = sorted({task.digest for task in tasks})
    chance.shuffle(digests)
    return [chance.choice([task for task in tasks if task.digest == digest]) for digest in digests]


def _hybrid(checkout: Checkout, url: str, task: str) -> str:
    model = chat_model("player", base_url=url, api_key="unused")
    agent = build_agent(model, checkout.tools(), strategy="hybrid", instructions=checkout.instructions)
    return str(agent.invoke({"task": task})["stop_reason"])


def _create_agent(checkout: Checkout, url: str, task: str) -> str:
    """As under Wayline, a tool's error goes to the model, and calls run in order, as the tools share tables."""
    model = ChatOpenAI(model="player", base_url=url, api_key=SecretStr("unused"), max_retries=0)
    errors_to_model: list[Any] = [ToolRetryMiddleware(max_retries=0, on_failure="continue")]
    agent = create_agent(model, checkout.tools(), system_prompt=checkout.instructions, middleware=errors_to_model)
    agent.invoke({"messages": [{"role": "user", "content": task}]}, {"max_concurrency": 1})
    return "done"


AGENTS = {"hybrid": _hybrid, "create_agent": _create_agent}


def play(checkout: Checkout, tasks: list[Task], folder: Path, agent: str) -> list[Played]:
    replies, numbers_file = exchange.read_replies(folder), folder / ".numbers.json"
    numbers = json.loads(numbers_file.read_text()) if numbers_file.exists() else {}
    played = []
    with Wire() as wire:
        for place, task in enumerate(tasks, 1):
            name = f"{place:02d}"
            wire.answer = replay = Replay(name, replies, numbers)
            checkout.reset()
            try:
                stop_reason = AGENTS[agent](checkout, wire.url, task.text)
            except Exception as error:
                stop_reason = f"raised {error!r:.200}"
            stop_reason = "waits for a reply" if replay.pending else stop_reason
            spent = wire.spent()
            tokens = spent["read"] + spent["written"]
            played.append(Played(name, task, checkout.calls, stop_reason, len(replay.used), tokens, replay.pending))
    numbers_file.write_text(json.dumps(numbers))
    return played


def report(checkout: Checkout, played: list[Played]) -> None:
    """A task that still waits, or that raised, is wrong whatever state it left."""
    misses, side_effects = [], 0
    for each in played:
        score = checkout.score(each.task, each.calls)
        side_effects += score.side_effects
        if not score.right or each.pending or each.stop_reason.startswith("raised"):
            misses.append([each.name, each.task.id, each.stop_reason, "yes" if score.side_effects else "no"])
    print(f"Right: {share(len(played) - len(misses), len(played))}. Wrong side effects: {side_effects}.")
    print(f"Model calls: {sum(each.model_calls for each in played)}.")
    print(f"Tokens a task: {sum(each.tokens for each in played) // len(played):,}.\n")
    table(["Stop reason", "Tasks"], Counter(each.stop_reason for each in played).most_common())
    print()
    table(["Miss", "Task", "Stop reason", "Side effects"], misses)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workbench", type=Path, default=Path("WorkBench"))
    parser.add_argument("--exchange", type=Path, required=True)
    parser.add_argument("--agent", choices=AGENTS, default="hybrid")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--score", action="store_true")
    given = parser.parse_args()
    given.exchange.mkdir(parents=True, exist_ok=True)
    checkout = Checkout(given.workbench)
    played = play(checkout, chosen(checkout.tasks, given.seed), given.exchange, given.agent)
    if given.score:
        report(checkout, played)
    else:
        pending = {id: body for each in played for id, body in each.pending.items()}
        exchange.write_pending(given.exchange, pending)
        print(f"{len(pending)} requests need a reply. See {given.exchange / 'pending.md'}.")


if __name__ == "__main__":
    main()
