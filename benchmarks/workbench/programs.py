"""One model-written program for each WorkBench template, run through Wayline on all of its tasks."""

from collections import Counter
from pathlib import Path

from benchmarks.common import options, table
from benchmarks.workbench import reference
from benchmarks.workbench.checkout import Checkout, Task
from wayline import Plan, build_agent
from wayline.testing import ScriptedModel

# Model-labelled, by comparing each miss with its gold answer: a template, its tasks, the class and the reason.
_MISSES = [
    ("9a8becf6", range(10), "Doubtful gold", "It passes over people who have no overdue task"),
    ("b1692d8a", range(10), "Doubtful gold", "It counts a task in review as finished"),
    ("4bbdb26b", (0, 2, 3, 4, 5, 9), "Doubtful gold", 'It tests "less than" where the task says "more than"'),
    ("fee49994", (0, 4, 7), "Doubtful gold", "It looks for the earliest deadline in the backlog alone"),
    ("f3aa4802", (3, 9), "Doubtful gold", "Its email has another subject than the task gives"),
]


def run(checkout: Checkout, task: Task) -> str:
    """Run the task's program, and say what stopped it, if anything did. Its calls are left in `checkout.calls`."""
    checkout.reset()
    solver = ScriptedModel(lambda messages: "Done.")
    try:
        agent = build_agent(solver, checkout.tools(), plan=Plan.from_python(reference.program(task)), strategy="rewoo")
        result = agent.invoke({"inputs": reference.inputs(task, checkout.today)})
    except Exception as error:
        return repr(error)
    failed = [record.value for record in result["trace"] if getattr(record, "status", None) == "failed"]
    if failed or result["stop_reason"] != "done":
        return f"{result['stop_reason']}: {result.get('stop_detail') or failed}"
    return ""


def main() -> None:
    given = options(__doc__, workbench=Path("WorkBench"), each=10, only="")
    checkout = Checkout(given.workbench)
    tasks = [task for task in checkout.tasks if task.number < given.each and task.id.startswith(given.only)]
    known = {f"{digest}-{n}": (kind, why) for digest, numbers, kind, why in _MISSES for n in numbers}
    misses, side_effects = Counter[tuple[str, str, str]](), 0
    for task in tasks:
        error = run(checkout, task)
        score = checkout.score(task, checkout.calls)
        if error:
            misses[task.digest, "Did not finish", error[:300]] += 1
        elif not score.right:
            misses[task.digest, *known.get(task.id, ("Not classed", task.id))] += 1
        side_effects += score.side_effects
    right = len(tasks) - misses.total()
    print(f"Right: {right} of {len(tasks)} ({right / len(tasks):.1%}). Wrong side effects: {side_effects}.")
    table(["Template", "Class", "Why", "Misses"], [[*miss, count] for miss, count in misses.most_common()])


if __name__ == "__main__":
    main()
