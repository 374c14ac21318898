"""NESTFUL's gold graphs as work for a mock model: the tools on offer, and what the model says to each kind of agent."""

import json
import random
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.common import read
from benchmarks.datasets import nestful_plan
from wayline import Plan, Step
from wayline.state.references import paths, resolve

OFFERED = 15
ANSWER = "Here is what you asked for, from the results above."
_TYPES = {str: "string", bool: "boolean", int: "number", float: "number", list: "array", dict: "object"}


@dataclass
class Case:
    task: str
    tools: list[dict[str, Any]]
    plan: Plan
    rounds: list[list[tuple[str, Any]]]
    """The fewest rounds of parallel calls, which is the best that a ReAct agent can do."""

    def replies(self, plans: bool) -> list[Any]:
        return [f"```python\n{self.plan.to_python()}```", ANSWER] if plans else [*self.rounds, ANSWER]


def cases(data: Path) -> list[Case]:
    specs, chance = read(data, "dag_nestful_tools"), random.Random(0)
    made = [
        _case(graph, {spec["name"]: spec for spec in specs if spec["subset"] == graph["subset"]}, chance)
        for graph in read(data, "dag_nestful")
        if graph["valid"]
    ]
    chance.shuffle(made)
    return made


def _name(text: str) -> str:
    return re.sub(r"\W", "_", text)[:64]


def _case(graph: dict[str, Any], specs: dict[str, Any], chance: random.Random) -> Case:
    gold = nestful_plan(graph)
    used = list(dict.fromkeys(str(step.tool) for step in gold.steps))
    offered = sorted(used + chance.sample(sorted(specs.keys() - used), OFFERED - len(used)))
    results = {name: _result(specs.get(name, {})) for name in offered}
    tool_of = {step.id: str(step.tool) for step in gold.steps}
    for id, path in paths([step.args for step in gold.steps], tool_of):
        _plant(results[tool_of[id]], [json.loads(part) for part in re.findall(r'\[("[^"]*"|\d+)\]', path)])
    results = {name: _with_lists(result) for name, result in results.items()}
    values = {id: results[name] for id, name in tool_of.items()}
    calls = {step.id: resolve(step.args, values) for step in gold.steps}
    depth, rounds = dict[str, int](), list[Any]()
    for id, needs in gold.dependencies().items():
        depth[id] = max((depth[need] + 1 for need in needs), default=0)
        rounds += [[]] if depth[id] == len(rounds) else []
        rounds[depth[id]].append((_name(tool_of[id]), calls[id]))
    tools = [
        _tool(name, specs.get(name, {}), results[name], [calls[id] for id in calls if tool_of[id] == name])
        for name in offered
    ]
    steps = [Step(id=step.id, tool=_name(str(step.tool)), args=step.args) for step in gold.steps]
    return Case(graph["request"], tools, Plan(steps=steps), rounds)


def _result(spec: dict[str, Any]) -> dict[str, Any]:
    return {field: f"some {field}" for field in spec.get("output_parameters") or ["status"]}


def _plant(holder: Any, keys: list[Any]) -> None:
    """See to it that a gold reference finds a value."""
    for key, following in zip(keys, [*keys[1:], None], strict=False):
        if not isinstance(holder.get(str(key)), dict):
            holder[str(key)] = f"some {key}" if following is None else {}
        holder = holder[str(key)]


def _with_lists(value: Any) -> Any:
    """What was planted under a number is an item of a list."""
    if not isinstance(value, dict):
        return value
    if value and all(key.isdigit() for key in value):
        return [_with_lists(value.get(str(n))) for n in range(max(map(int, value)) + 1)]
    return {key: _with_lists(item) for key, item in value.items()}


def _tool(name: str, spec: dict[str, Any], result: Any, calls: list[dict[str, Any]]) -> dict[str, Any]:
    """Where the gold calls break the declared parameters, the gold calls win."""
    kinds = ("query_parameters", "path_parameters", "parameters", "arguments")
    declared = {key: about for kind in kinds for key, about in (spec.get(kind) or {}).items()}
    properties = {}
    for key in dict.fromkeys([*declared, *(key for call in calls for key in call)]):
        types = sorted({_TYPES.get(type(call[key]), "null") for call in calls if key in call}) or ["string"]
        about = declared.get(key) if isinstance(declared.get(key), dict) else {}
        properties[key] = {"type": types if types[1:] else types[0], "description": about.get("description") or key}
    required = [
        key
        for key, about in declared.items()
        if isinstance(about, dict) and about.get("required") and all(key in call for call in calls)
    ]
    return {
        "name": _name(name),
        "description": f"{spec.get('description', name)} Returns {', '.join(result)}.",
        "schema": {"type": "object", "properties": properties, "required": required},
        "result": result,
    }
