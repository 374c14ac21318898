"""SIGKILL runs at random moments, resume them, and check what they did against an undisturbed run."""

import itertools
import json
import os
import random
import signal
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path
from typing import Any

import jsonschema  # noqa: F401  (loaded before the fork, so that no life is spent on imports)
from langgraph.types import Command

from benchmarks.common import options, runner
from wayline import Budget, Plan, Step, ToolPolicy, build_agent
from wayline.engine.model.usage import price
from wayline.testing import ScriptedModel, call

MARGIN = 0.1
"""What ended this many seconds before a kill must not happen again."""
SCENARIOS = ("plan", "early", "react", "nested", "program")
PROGRAM = """
answer = [read(f"read{n}", []) for n in range(3)]
for n, seen in enumerate(answer[:3]):
    answer += parallel(work(f"work{n}{side}", [seen]) for side in "ab")
    if n != 1:
        answer.append(send(f"send{n}-ok", answer[-2:]))
"""


def note(folder: Path, event: str, name: Any = "", detail: Any = "") -> None:
    with (folder / "log").open("a") as log:
        log.write(json.dumps([time.time(), event, name, detail]) + "\n")


class SlowWriter(ScriptedModel):
    def _stream(self, *args: Any, **options: Any) -> Any:
        for chunk in super()._stream(*args, **options):
            time.sleep(0.0015)
            yield chunk


def make_agent(scenario: str, seed: int, folder: Path) -> Any:
    def work(name: str, inputs: list[str], idempotency_key: str) -> str:
        """Each result spells out its inputs, so a result that went to the wrong step shows in the answer."""
        note(folder, "start", name, idempotency_key)
        time.sleep(random.SystemRandom().uniform(0.01, 0.2))  # steps end in another order in each life
        note(folder, "end", name)
        return f"{name}({','.join(inputs)})"

    def send(name: str, inputs: list[str], idempotency_key: str) -> str:
        """Needs approval."""
        return work(name, inputs, idempotency_key)

    @ToolPolicy(read_only=True)
    def read(name: str, inputs: list[str]) -> str:
        """May start while the planner writes."""
        return work(name, inputs, "")

    def reply(messages: list[Any]) -> Any:
        """Two rounds of parallel calls, then an answer made of every result."""
        time.sleep(0.02)
        goal = next(m.text for m in messages if m.type == "human")
        me, seen = goal.split()[0], [m.text for m in messages if m.type == "tool"]
        if me == "boss" and not seen:
            return [call("helper", task=f"helper{n}") for n in range(3)]
        if not seen:
            made = [("work", "a"), ("work", "b"), ("send", "ok"), ("send", "deny")]
            return [call(tool, name=f"{me}-{name}", inputs=[]) for tool, name in made]
        if len(seen) == 4:
            return [call("work", name=f"{me}-c", inputs=seen[:1]), call("send", name=f"{me}-ok2", inputs=seen[1:3])]
        return f"{goal}: {seen}"

    model, tools = ScriptedModel(reply), [work, send]
    settings: Any = {"approve": ["send"], "budget": Budget(model_calls=100)}
    if scenario == "nested":
        return build_agent(model, [build_agent(model, tools, name="helper", description="Helps.")], **settings)
    if scenario == "react":
        return build_agent(model, tools, **settings)
    if scenario == "program":
        return build_agent(model, [*tools, read], plan=Plan.from_python(PROGRAM), **settings)
    chance, steps = random.Random(seed), []
    for n in range(12):
        inputs = [f"#E{m}" for m in chance.sample(range(n), min(n, chance.randint(0, 2)))]
        tool = "send" if n % 5 == 3 else "read" if scenario == "early" and n % 5 != 2 else "work"
        steps.append(Step(id=f"E{n}", tool=tool, args={"name": f"step{n}-ok", "inputs": inputs}))
    if scenario == "early":  # the planner writes for 0.2 s, while its read-only steps start
        answer = " ".join(f"#E{n}" for n in range(12))
        planner = SlowWriter(lambda messages: note(folder, "planning") or Plan(steps=steps, answer=answer))
        return build_agent(planner, [*tools, read], strategy="rewoo", **settings)
    steps[6] = Step(id="E6", goal="agent6 with #E1")
    return build_agent(model, tools, plan=Plan(steps=steps, answer=" ".join(f"#E{n}" for n in range(12))), **settings)


def live(scenario: str, mode: str, seed: int, folder: Path) -> None:
    """One life of the process: go on from whatever is stored, and decide one approval at a time."""
    with runner(make_agent(scenario, seed, folder), mode, folder / "db") as run:
        note(folder, "alive")
        result = run(
            None if run(None, "get_state").created_at else {"task": "boss" if scenario == "nested" else "solo"}
        )
        while questions := result.get("__interrupt__"):
            name = questions[0].value["args"]["name"]
            note(folder, "decide", name)
            result = run(Command(resume={questions[0].id: {"type": "reject" if "deny" in name else "approve"}}))
    usage = result["usage"]
    note(folder, "result", [result["stop_reason"], result["answer"]], [usage.model_calls, usage.tool_calls])


def trial(scenario: str, mode: str, seed: int, kills: int) -> list[list[Any]]:
    chance = random.Random(seed)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for life in itertools.count():
            if (child := os.fork()) == 0:
                try:
                    live(scenario, mode, seed, folder)
                    os._exit(0)
                finally:
                    traceback.print_exc()
                    os._exit(1)
            if life < kills:
                time.sleep(chance.uniform(0.05, 0.6))
                os.kill(child, signal.SIGKILL)
            killed_at = time.time()
            code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            assert code in (0, -signal.SIGKILL), "the run crashed"
            if code == 0:
                return [json.loads(line) for line in (folder / "log").read_text().splitlines()]
            note(folder, "kill", "", killed_at)
    raise AssertionError


def faults(log: list[list[Any]], clean: list[list[Any]]) -> list[str]:
    """A read that began before its plan was whole may run again, since there was no plan to keep it with."""
    found = []
    if log[-1][2] != clean[-1][2]:
        found.append(f"wrong result: {log[-1][2]} is not {clean[-1][2]}")
    more_model_calls, more_tool_calls = (now - then for now, then in zip(log[-1][3], clean[-1][3], strict=True))
    ended = fewest_dropped = most_dropped = 0  # the reads of a plan that a kill cut short were made, so they count
    settled: set[tuple[str, str]] = set()
    last: dict[tuple[str, str], float] = {}
    keys: dict[str, str] = {}
    for at, event, name, detail in log[:-1]:
        if event == "kill":
            settled |= {what for what, when in last.items() if when < detail - MARGIN}
            last = {what: when for what, when in last.items() if what in settled}
        elif event == "planning":
            found += [f"ran before its plan was stored: {name}" for name, key in keys.items() if key]
            fewest_dropped, most_dropped = fewest_dropped + len(settled), ended
            settled, last = set(), {}
        elif event in ("end", "decide"):
            if event == "decide" and (event, name) in settled | set(last):
                found.append(f"lost approval: {name}")
            last[event, name] = at
            ended += event == "end"
        elif event == "start":
            if ("end", name) in settled | set(last):
                found.append(f"repeated step: {name}")
            if keys.setdefault(name, detail) != detail:
                found.append(f"changed idempotency key: {name}")
            gated = any(entry[1:3] == ["decide", name] for entry in clean)
            approved = "deny" not in name and any(entry[1:3] == ["decide", name] and entry[0] < at for entry in log)
            if gated and not approved:
                found.append(f"ran without approval: {name}")
    if more_model_calls < 0 or not fewest_dropped <= more_tool_calls <= most_dropped:
        found.append(f"wrong usage: {log[-1][3]} against {clean[-1][3]}")
    return found


def main() -> None:
    given = options(__doc__, kills=200, seed=0)
    price(ScriptedModel(), 0, 0)  # loads the price list before the fork
    cases = itertools.cycle(itertools.product(("sync", "async"), SCENARIOS))
    kills: Counter[str] = Counter()
    found: list[str] = []
    clean: dict[tuple[str, int], Any] = {}
    for seed, (mode, scenario) in enumerate(cases, given.seed):
        if kills.total() >= given.kills and len(kills) == 2 * len(SCENARIOS):
            break
        log = trial(scenario, mode, seed, kills=min(4, max(1, given.kills // 8)))
        kills[f"{scenario}, {mode}"] += sum(1 for entry in log if entry[1] == "kill")
        key = (scenario, seed if scenario in ("plan", "early") else 0)
        if key not in clean:
            clean[key] = trial(scenario, mode, seed, kills=0)
        found += [f"{scenario}, {mode}, seed {seed}: {fault}" for fault in faults(log, clean[key])]
    print(f"{kills.total()} kills {dict(kills)}: {len(found)} faults", *found, sep="\n")
    raise SystemExit(1 if found else 0)


if __name__ == "__main__":
    main()
