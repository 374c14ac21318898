"""With 150 tools: how large a first request is beside `max_tools=None`, and how often it holds every gold tool.

The tools are all of NESTFUL's, filled up with TaskBench's, and the tasks are NESTFUL's. No model is called.
"""

import json
import random
import re
import statistics
from pathlib import Path
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.tools import BaseTool, StructuredTool

from benchmarks.common import options, read, table
from wayline import Plan, Step, Strategy, build_agent
from wayline.testing import ScriptedModel

_PARAMETERS = ("query_parameters", "path_parameters", "parameters", "arguments")
_AS_A_STEP = Plan(steps=[Step(id="E1", goal="#task")], answer="#E1")
ROLES: dict[str, dict[str, Any]] = {
    "ReAct": {},
    "ReAct, `json` protocol": {"protocol": "json"},
    "ReAct, `text` protocol": {"protocol": "text"},
    "Agent step": {"plan": _AS_A_STEP},
    "Planner, programs": {"strategy": "hybrid"},
    "Planner, JSON": {"strategy": Strategy.named("hybrid", replan="always")},
    "Planner, goals": {"strategy": "plan_execute"},
    "Router": {"strategy": "auto"},
}


class Sent(BaseException):
    """Ends a run at its first request, and holds that as text."""


class FirstRequest(ScriptedModel):
    def bind_tools(self, tools: Any, **options: Any) -> Any:
        return self.bind(tools=tools, **options)

    def _generate(self, messages: list[BaseMessage], *args: Any, **options: Any) -> Any:
        settings = {key: options[key] for key in ("tools", "response_format") if key in options}
        raise Sent(json.dumps([[message.content for message in messages], settings], ensure_ascii=False))


def _name(text: str) -> str:
    return re.sub(r"\W", "_", text)[:64]


def _tool(name: str, description: str, parameters: dict[str, Any]) -> BaseTool:
    about = {key: given if isinstance(given, dict) else {} for key, given in parameters.items()}
    schema = {
        "type": "object",
        "properties": {key: {"type": "string", "description": about[key].get("description") or key} for key in about},
        "required": [key for key in about if about[key].get("required")],
    }
    return StructuredTool(name=_name(name), description=description, args_schema=schema, func=lambda **_: "")


def tools_of(data: Path, count: int) -> list[BaseTool]:
    tools = {}
    for spec in read(data, "dag_nestful_tools"):
        parameters = {key: about for kind in _PARAMETERS for key, about in (spec.get(kind) or {}).items()}
        tools[_name(spec["name"])] = _tool(spec["name"], spec.get("description", spec["name"]), parameters)
    for spec in read(data, "plans_taskbench_tools"):
        inputs = {kind: {"required": True} for kind in spec.get("input-type", ["input"])}
        tools.setdefault(_name(spec["id"]), _tool(spec["id"], spec["desc"], inputs))
    chosen = list(tools.values())[:count]
    random.Random(0).shuffle(chosen)
    return chosen


def tasks_of(data: Path, names: set[str]) -> list[tuple[str, set[str]]]:
    """Each task with its gold tools, if all of them are declared."""
    tasks = [(task["request"], {_name(node["tool"]) for node in task["nodes"]}) for task in read(data, "dag_nestful")]
    return [(task, gold) for task, gold in tasks if gold <= names]


def first_request(agent: Any, task: str) -> str:
    try:
        agent.invoke({"task": task})
    except Sent as sent:
        return str(sent)
    raise AssertionError("The agent called no model.")


def measure(tools: list[BaseTool], tasks: list[tuple[str, set[str]]], settings: dict[str, Any]) -> list[object]:
    searching, plain = (build_agent(FirstRequest(), tools, **settings, **given) for given in ({}, {"max_tools": None}))
    first_task = tasks[0][0]
    without_task = len(first_request(plain, first_task)) - len(first_task)  # the rest is the same for every task
    sizes, shares, whole, named = [], [], [], []
    for task, gold in tasks:
        request = first_request(searching, task)
        sizes.append(len(request))
        shares.append(len(request) / (without_task + len(task)))
        whole.append(all(re.search(rf'"name": "{name}"|\\n- {name}[(:]', request) for name in gold))
        named.append(all(re.search(rf"\b{name}\b", request) for name in gold))
    percentages = [statistics.mean(shares), max(shares), statistics.mean(whole), statistics.mean(named)]
    return [f"{without_task + len(first_task):,}", f"{statistics.mean(sizes):,.0f}", *(f"{p:.1%}" for p in percentages)]


def main() -> None:
    given = options(__doc__, data=Path("data"), tools=150, tasks=300)
    tools = tools_of(given.data, given.tools)
    tasks = tasks_of(given.data, {tool.name for tool in tools})[: given.tasks]
    print(f"{len(tools)} tools, {len(tasks)} tasks. Sizes are in characters.\n")
    table(
        ["Request", "All tools", "Search", "Mean share", "Largest share", "Gold tools all sent", "Sent or named"],
        [[role, *measure(tools, tasks, settings)] for role, settings in ROLES.items()],
    )


if __name__ == "__main__":
    main()
