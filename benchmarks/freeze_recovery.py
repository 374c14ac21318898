"""How well `freeze` finds where arguments came from: on NESTFUL's gold graphs, and on real airline runs.

Every call is taken as read-only, so that nothing is refused as a guess at a write.
"""

import ast
import itertools
import json
import random
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.common import options, read, table
from benchmarks.datasets import nestful_plan
from wayline import Plan, WaylineError, freeze
from wayline.events import Observation, Started
from wayline.state.programs.text import python_name, read_program
from wayline.state.references import paths, resolve


def result_of(task: str, calls: list[tuple[str, Any, Any]], answer: str) -> dict[str, Any]:
    made = [
        Observation(id=str(n), tool=tool, args=args, value=value, at=n, read_only=True)
        for n, (tool, args, value) in enumerate(calls)
    ]
    return {"trace": [Started(task=task, strategy="react"), *made], "answer": answer, "stop_reason": "done"}


def _keys(path: str) -> tuple[Any, ...]:
    return tuple(
        int(index) if index else quoted or name
        for index, quoted, name in re.findall(r'\[(\d+)\]|\["([^"]*)"\]|\.(\w+)', path)
    )


def _links(plan: Plan) -> set[tuple[Any, ...]]:
    """Each reference between tool steps: (which call, its argument, which earlier call, the path)."""
    place = {step.id: n for n, step in enumerate(step for step in plan.steps if step.tool)}
    found = (
        (step.id, name, paths(value, place)) for step in plan.steps if step.tool for name, value in step.args.items()
    )
    return {
        (place[user], python_name(name), place[id], _keys(path))
        for user, name, used in found
        for id, path in used
        if id in place
    }


def _calls(frozen: Plan) -> list[ast.Call]:
    lines = read_program(frozen.to_python()).body
    return [line.value for line in lines if isinstance(line, ast.Assign) and isinstance(line.value, ast.Call)]


def _uses(node: ast.AST, keys: tuple[Any, ...] = ()) -> Iterator[tuple[int, tuple[Any, ...]]]:
    """Each earlier result in an expression, with the path into it. What `llm` is shown does not count."""
    match node:
        case ast.Name(id=name) if name.startswith("result_"):
            yield int(name.removeprefix("result_")) - 1, keys
        case ast.Subscript(value=value, slice=ast.Constant(value=key)):
            yield from _uses(value, (key, *keys))
        case ast.Call(func=ast.Name(id="llm")):
            return
        case _:
            for child in ast.iter_child_nodes(node):
                yield from _uses(child, keys)


def _frozen_links(frozen: Plan) -> set[tuple[Any, ...]]:
    """What `_links` gives, for a straight program."""
    arguments = ((n, each) for n, call in enumerate(_calls(frozen)) for each in call.keywords)
    return {(n, each.arg, *use) for n, each in arguments for use in _uses(each.value)}


def _made_up(gold: Plan, chance: random.Random) -> dict[str, Any]:
    """Each result has the fields that later calls use, among others: text, whole numbers, decimals and flags."""

    def value() -> Any:
        return chance.choice(
            [f"id-{chance.getrandbits(24):x}", chance.randint(2, 9999), round(chance.uniform(1, 999), 2)]
        )

    def shaped(wanted: list[tuple[Any, ...]]) -> Any:
        if not (deeper := [keys for keys in wanted if keys]):
            return value()
        fields = {key: shaped([keys[1:] for keys in deeper if keys[0] == key]) for key, *_ in deeper}
        if all(isinstance(key, int) for key in fields):
            return [fields.get(n, value()) for n in range(max(fields) + 2)]
        return {"ok": True, "page": 1, "other": value(), **fields}

    used = [(id, _keys(path)) for step in gold.steps for id, path in paths(step.args, ())]
    return {step.id: shaped([keys for id, keys in used if id == step.id] or [("result",)]) for step in gold.steps}


def nestful_recovery(graphs: list[Any]) -> tuple[int, int, int]:
    """The gold references, how many were recovered, and how many were invented. Each plan is frozen from one run."""
    chance, counts = random.Random(0), Counter[str]()
    for graph in (graph for graph in graphs if graph["valid"]):
        gold = nestful_plan(graph)
        results = _made_up(gold, chance)
        calls = [(str(step.tool), resolve(step.args, results), results[step.id]) for step in gold.steps]
        shown = [results.get(f"E{n}") for n in re.findall(r"\$var(\d+)", json.dumps(graph["result"]))]
        wanted, found = _links(gold), _frozen_links(freeze(result_of(graph["request"], calls, json.dumps(shown))))
        counts.update(gold=len(wanted), recovered=len(wanted & found), invented=len(found - wanted))
    return counts["gold"], counts["recovered"], counts["invented"]


def airline(conversations: list[Any]) -> list[list[Any]]:
    """A conversation's user turns stand as the task."""
    counts, by_task = Counter[str](), dict[str, list[Any]]()
    for conversation in (c for c in conversations if c["correct"]):
        messages = conversation["messages"]
        made = [call["function"] for m in messages for call in m.get("tool_calls") or []]
        given = [m["content"] for m in messages if m["role"] == "tool"]
        calls = [
            (f["name"], json.loads(f["arguments"]), r)
            for f, r in zip(made, given, strict=True)
            if not r.startswith("Error")
        ]
        said = {
            role: " ".join(m["content"] or "" for m in messages if m["role"] == role) for role in ("user", "assistant")
        }
        by_task.setdefault(conversation["id"].rpartition("-")[0], []).append(
            result := result_of(said["user"], calls, said["assistant"])
        )
        try:
            plan = freeze(result)
        except WaylineError:
            counts["runs refused"] += 1
            continue
        counts.update({"runs frozen": 1, "calls": len(calls), "calls in the programs": len(_calls(plan))})
        counts.update({"references": len(_frozen_links(plan)), "inputs": len(plan.inputs)})
        counts["arguments left to llm()"] += plan.to_python().count("llm(f")
    for pair in (pair for results in by_task.values() for pair in itertools.combinations(results, 2)):
        try:
            freeze(pair)
            counts["pairs of runs of one task that froze"] += 1
        except WaylineError:
            counts["pairs refused"] += 1
    return [list(item) for item in counts.items()]


def main() -> None:
    given = options(__doc__, data=Path("../shared/data"))
    table(["Gold references", "Recovered", "Invented"], [list(nestful_recovery(read(given.data, "dag_nestful")))])
    table(["Airline", "Count"], airline(read(given.data, "fc_tau_airline")))


if __name__ == "__main__":
    main()
