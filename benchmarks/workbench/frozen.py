"""Freeze a program from two tasks of each WorkBench template, and run it on the other eight.

A mock planner writes the reference program, with the task's values in its text. A mock chooser names the right plan
and reads the right inputs. So this measures freezing and the checks of a fit, and no model.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.common import options, table
from benchmarks.workbench import programs, reference
from benchmarks.workbench.checkout import Checkout, Task
from wayline import Plan, WaylineError, build_agent, freeze
from wayline.engine.plans.generalizing import Example, generalized
from wayline.events import Repair
from wayline.state.wording import as_number
from wayline.testing import ScriptedModel


@dataclass(frozen=True)
class Frozen:
    plan: Plan
    slots: dict[str, str | None]
    """For each input, the template's slot that had its values in both tasks."""
    shared: dict[str, Any]
    """The inputs that both tasks agree on. One with no slot is a fixed word of the template."""
    today: str

    def inputs(self, task: Task) -> dict[str, Any]:
        values = _values(task, self.today)
        return {name: values.get(slot) if slot else self.shared.get(name) for name, slot in self.slots.items()}


def _values(task: Task, today: str) -> dict[str, Any]:
    quoted = reference.inputs(task, today).get("quoted", [])
    slots = reference.slots_of(task)
    amounts = {f"amount of {slot}": text.split()[0] for slot, text in slots.items() if text[0].isdigit()}
    return {**slots, **amounts, "today": today, **{f"quoted {n}": each for n, each in enumerate(quoted)}}


def _same(one: object, other: object) -> bool:
    return str(one) == str(other) or (as_number(one) is not None and as_number(one) == as_number(other))


def frozen_from(checkout: Checkout, tasks: list[Task]) -> Frozen:
    results, examples = [], []
    for task in tasks:
        checkout.reset()
        examples.append(Example(task.text, reference.as_planned(task, checkout.today)))
        model = ScriptedModel([f"```python\n{examples[-1].program}\n```", "Done."])
        results.append(build_agent(model, checkout.tools(), strategy="hybrid").invoke(task.text))
    plan, taken = freeze(results), generalized(examples, results[0]["trace"][-1].tools).inputs
    known = [_values(task, checkout.today) for task in tasks]

    def slot_for(name: str) -> str | None:
        pairs = list(zip(taken, known, strict=True))
        return next((slot for slot in known[0] if all(_same(a[name], b.get(slot)) for a, b in pairs)), None)

    shared = {name: value for name, value in taken[0].items() if value == taken[1][name]}
    return Frozen(plan, {name: slot_for(name) for name in plan.inputs}, shared, checkout.today)


def templates(checkout: Checkout, only: str = "") -> Iterator[list[Task]]:
    for digest in dict.fromkeys(task.digest for task in checkout.tasks if task.digest.startswith(only)):
        yield [task for task in checkout.tasks if task.digest == digest]


def outcome(checkout: Checkout, frozen: Frozen, task: Task, *, by_caller: bool) -> tuple[str, str]:
    """How the task ended, and why if the plan was not used."""
    checkout.reset()
    inputs = frozen.inputs(task)
    replies = iter([] if by_caller else [{"plan": frozen.plan.name, "inputs": inputs}])
    model = ScriptedModel(lambda messages: next(replies, "Done."))
    agent = build_agent(model, checkout.tools(), plan=frozen.plan, strategy="rewoo", instructions=checkout.instructions)
    try:
        result = agent.invoke({"inputs": inputs} if by_caller else task.text)
    except WaylineError as error:
        return "not used", str(error)
    if not checkout.calls and result["stop_reason"] != "done":
        return "not used", " ".join(
            [result["stop_detail"], *(r.text for r in result["trace"] if isinstance(r, Repair))]
        )
    return "right" if checkout.score(task, checkout.calls).right else "wrong", ""


def main() -> None:
    given = options(__doc__, workbench=Path("WorkBench"), only="")
    checkout = Checkout(given.workbench)
    ways = {"Frozen, inputs from the caller": True, "Frozen, inputs from the chooser": False}
    counts = {name: Counter[str]() for name in ("Reference programs", *ways)}
    for tasks in templates(checkout, given.only):
        try:
            frozen = frozen_from(checkout, tasks[:2])
        except WaylineError as error:
            frozen = None
            print(f"{tasks[0].digest} was not frozen. {error}", flush=True)
        for task in tasks[2:]:
            is_right = not programs.run(checkout, task) and checkout.score(task, checkout.calls).right
            counts["Reference programs"]["right" if is_right else "wrong"] += 1
            for name, by_caller in ways.items():
                ended, why = outcome(checkout, frozen, task, by_caller=by_caller) if frozen else ("not used", "")
                counts[name][ended] += 1
                if frozen and is_right and ended != "right":
                    print(f"{task.id}, {name}: {ended}. {why}", flush=True)
    table(
        ["", "Right", "Wrong", "Plan not used", "Share right"],
        [[name, c["right"], c["wrong"], c["not used"], c["right"] / c.total()] for name, c in counts.items()],
    )


if __name__ == "__main__":
    main()
