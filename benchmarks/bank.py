"""Random tasks against a small bank that fails in every way, checked against a plain serial run.

A run must end with the serial run's balances and answer, or else not be `done`. Either way its ledger must be true.
"""

import asyncio
import random
import re
import threading
from collections import Counter
from dataclasses import dataclass
from typing import Any

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from benchmarks.common import options
from wayline import Budget, Strategy, ToolPolicy, build_agent
from wayline.errors import ProviderError
from wayline.testing import ScriptedModel, call

TOO_MUCH, ALLOWED, RATE = 1000, 10, 50
"""A person edits any deposit of the first down to the second."""


class Crash(BaseException):
    """Nothing catches it, as nothing would a kill."""


@dataclass(frozen=True)
class Op:
    tool: str
    account: str = "a"
    amount: int | None = None
    """None in a deposit means the result of the `rate` before it."""


def random_task(chance: random.Random) -> list[Op]:
    ops = []
    for _ in range(chance.randint(1, 5)):
        account = chance.choice("aab")
        ops += chance.choice(
            [
                [Op("balance", account)],
                [Op("deposit", account, chance.choice([50, 50, 7, TOO_MUCH]))],
                [Op("rate"), Op("deposit", account)],
            ]
        )
    return [*ops, Op("balance")]


def serial_run(ops: list[Op], is_approved: bool) -> tuple[dict[str, int], str]:
    balances, seen = {"a": 100, "b": 100}, []
    for op in ops:
        if op.tool == "deposit":
            balances[op.account] += ALLOWED if is_approved and op.amount == TOO_MUCH else op.amount or RATE
        elif op.tool == "balance":
            seen.append(balances[op.account])
    return balances, " ".join(map(str, seen))


class Bank:
    def __init__(self, chance: random.Random) -> None:
        self.balances, self.effects, self.keys = {"a": 100, "b": 100}, Counter[tuple[str, int]](), set[str]()
        faults = ["error", "lost request", "lost reply", "late reply", "crash before", "crash after"]
        self.faults = {chance.randrange(12): chance.choice(faults) for _ in range(chance.randint(0, 3))}
        self.calls, self.given_up = 0, threading.Event()
        self.has_late_reply = "late reply" in self.faults.values()
        self.is_marked, self.is_keyed = chance.random() < 0.5, chance.random() < 0.5

    def _serve(self, work: Any) -> Any:
        fault, self.calls = self.faults.get(self.calls), self.calls + 1
        before = {"error": ValueError("refused"), "lost request": TimeoutError("no reply"), "crash before": Crash()}
        if fault in before:
            raise before[fault]
        result = work()
        if fault == "late reply":
            self.given_up.wait()
        if fault in ("lost reply", "crash after"):
            raise TimeoutError("no reply") if fault == "lost reply" else Crash
        return result

    def _credit(self, account: str, amount: int, key: str | None) -> str:
        if key is None or key not in self.keys:
            self.keys.add(key or "")
            self.balances[account] += amount
            self.effects[account, amount] += 1
        return "ok"

    def tools(self) -> list[Any]:
        def balance(account: str) -> int:
            return self._serve(lambda: self.balances[account])

        def rate() -> int:
            return self._serve(lambda: RATE)

        def deposit(account: str, amount: int) -> str:
            return self._serve(lambda: self._credit(account, amount, None))

        def keyed(account: str, amount: int, idempotency_key: str) -> str:
            return self._serve(lambda: self._credit(account, amount, idempotency_key))

        keyed.__name__ = "deposit"
        reads = [ToolPolicy(read_only=self.is_marked)(tool) for tool in (balance, rate)]
        return [*reads, keyed if self.is_keyed else deposit]


class Model:
    """It knows the task, and learns how far it has got only from its prompts. It never takes up `again`."""

    def __init__(self, ops: list[Op], chance: random.Random) -> None:
        self.ops, self.chance, self.plans = ops, chance, 0
        self.outages = {chance.randrange(8) for _ in range(chance.randint(0, 1))}
        self.calls, self.writes_programs = 0, chance.random() < 0.4

    def __call__(self, messages: list[Any]) -> Any:
        self.calls += 1
        system, asked = messages[0].text, [m.text for m in messages if m.type == "human"]
        if self.calls in self.outages:
            return ProviderError("down")
        if "Python program" in system and self.writes_programs:
            return self._program()
        if "Python program" in system:
            return self._plan(next(text for text in reversed(asked) if "Task: go" in text))
        if "attempt failed" in system:
            return "Try again."
        if asked[0].startswith("This call failed"):
            return self._repair(asked[0], messages[-1])
        return self._turn(messages) if system.startswith("Do the task") else "CANNOT: something went wrong"

    def _program(self) -> str:
        """Always the whole task: as plain calls, as code, or as some of each."""
        lines, share = [], self.chance.choice([0, 0.5, 1])
        for n, op in enumerate(self.ops):
            given = {"balance": repr(op.account), "rate": ""}.get(
                op.tool, f"{op.account!r}, {op.amount or f'r{n - 1}'}"
            )
            lines.append(f"{'if True: ' if self.chance.random() < share else ''}r{n} = {op.tool}({given})")
        used = ", ".join(f"r{n}" for n in range(len(self.ops)))
        answer = " ".join(f"{{r{n}}}" for n, op in enumerate(self.ops) if op.tool == "balance")
        return "\n".join(["```python", *lines, f"assert None not in [{used}]", f"answer = f'{answer}'", "```"])

    def _plan(self, prompt: str) -> dict[str, Any]:
        """Only what is left, or the whole task again: under the old ids, new ones, or ones that clash with the old."""
        lines = re.findall(r"^(E\d+) = .* -> (.*)$", prompt, re.M)
        finished = [id for id, result in lines if re.fullmatch(r"\d+|ok", result)]
        style = self.chance.choice(["left", "left from 1", "restated", "renumbered"])
        if style == "left from 1" and any(op.tool != "deposit" for op in self.ops[: len(finished)]):
            style = "left"  # it would need the ids that it reuses
        self.plans += 1
        first = 1 if style == "left from 1" or self.plans == 1 else 20 * self.plans
        kept = [] if style == "renumbered" else finished[: len(self.ops)]
        ids = [*kept, *(f"E{first + n}" for n in range(len(self.ops) - len(kept)))]
        start = len(kept) if style.startswith("left") else 0
        steps = [
            {"id": ids[n], "tool": op.tool, "args": _args(op, f"#{ids[n - 1]}"), "after": ids[start:n][-1:]}
            for n, op in enumerate(self.ops)
        ]
        answer = " ".join(f"#{id}" for id, op in zip(ids, self.ops, strict=True) if op.tool == "balance")
        return {"steps": steps[start:], "answer": answer}

    def _repair(self, brief: str, last: Any) -> Any:
        tool, args = re.findall(r"Call: (\w+)\((.*)\)", brief)[0]
        if last.type == "tool":
            is_fixed = last.name == tool and last.status == "success" and "Not run" not in last.text
            return "Done." if is_fixed and tool != "balance" else "CANNOT: it did not work"
        if self.chance.random() < 0.3:
            return self.chance.choice(["CANNOT: no way", call("balance", account="b")])
        given = {
            name: int(value) if value.isdigit() else value.strip('"')
            for name, value in re.findall(r'(\w+)=("?\w+"?)', args)
        }
        return call(tool, **given)

    def _turn(self, messages: list[Any]) -> Any:
        """ReAct tries a failed call again, and gives up when it is told that a call was made in an earlier attempt."""
        results = [m for m in messages if m.type == "tool"]
        done = [m.text.split("\n")[0] for m in results if m.status == "success"]
        if any("Not run" in m.text for m in results) or "Calls already made" in messages[0].text:
            is_deposit = [op for op in self.ops if op.tool == "deposit"]
            return call("deposit", **_args(is_deposit[0], RATE)) if is_deposit and not results else "Gave up."
        if len(done) == len(self.ops):
            return " ".join(value for value, op in zip(done, self.ops, strict=True) if op.tool == "balance")
        return call(self.ops[len(done)].tool, **_args(self.ops[len(done)], RATE))


def _args(op: Op, rate: object) -> dict[str, Any]:
    return {"balance": {"account": op.account}, "rate": {}}.get(
        op.tool, {"account": op.account, "amount": op.amount or rate}
    )


def _decision(question: dict[str, Any]) -> dict[str, Any]:
    if question["args"]["amount"] != TOO_MUCH:
        return {"type": "approve"}
    return {"type": "edit", "edited_action": {"name": "deposit", "args": {**question["args"], "amount": ALLOWED}}}


def trial(seed: int) -> tuple[str, list[str]]:
    """How the run stopped, and what was wrong with it."""
    chance = random.Random(seed)
    ops, bank = random_task(chance), Bank(chance)
    is_approved, is_async, verdicts = chance.random() < 0.4, chance.random() < 0.5, iter([False, True, True])
    agent = build_agent(
        ScriptedModel(Model(ops, chance)),
        bank.tools(),
        strategy=chance.choice(["hybrid", "hybrid", Strategy.named("hybrid", repair=False), "rewoo", "react"]),
        approve=["deposit"] if is_approved else [],
        judge=(lambda answer: next(verdicts, True) and answer != "Gave up.") if chance.random() < 0.3 else None,
        tool_policy=ToolPolicy(timeout=0.25 if bank.has_late_reply else None),
        budget=Budget(model_calls=60),
        checkpointer=InMemorySaver(),
    )
    config: Any = {"configurable": {"thread_id": "t"}}
    input: Any = {"task": "go"}
    while True:
        try:
            result = asyncio.run(agent.ainvoke(input, config)) if is_async else agent.invoke(input, config)
        except (Crash, ProviderError):
            input = None
            continue
        if "__interrupt__" not in result:
            break
        input = Command(resume={question.id: _decision(question.value) for question in result["__interrupt__"]})
    bank.given_up.set()

    faults = _untruths(result["ledger"], bank.effects)
    expected, got = serial_run(ops, is_approved), (bank.balances, result["answer"])
    if result["stop_reason"] == "done" and got != expected:
        faults.append(f"done with {got}, not {expected}")
    if any(bank.balances[account] > most for account, most in expected[0].items()):
        faults.append(f"paid in too much: {bank.balances}, not {expected[0]}")
    return result["stop_reason"], faults


def _untruths(ledger: list[Any], effects: Counter[tuple[str, int]]) -> list[str]:
    intents = {write.key: write for write in ledger if write.tool == "deposit"}.values()
    sure = Counter((w.args["account"], w.args["amount"]) for w in intents if w.status == "done")
    possible = Counter((w.args["account"], w.args["amount"]) for w in intents if w.status != "failed")
    return [] if sure <= effects <= possible else [f"the ledger has {list(map(str, intents))}, but {effects} happened"]


def main() -> None:
    given = options(__doc__, cases=10_000, seed=0)
    stops, faults = Counter[str](), 0
    for seed in range(given.seed, given.seed + given.cases):
        stop, found = trial(seed)
        stops[stop] += 1
        faults += len(found)
        for fault in found:
            print(f"seed {seed}: {fault}", flush=True)
    print(f"{given.cases} cases {dict(stops)}: {faults} faults")
    raise SystemExit(1 if faults else 0)


if __name__ == "__main__":
    main()
