"""Tokens on WorkBench's tasks that need a loop, with a mock model that knows the right calls.

A task needs a loop if its reference program has a `for` statement of its own, calls one writing tool at least twice,
and is right. Every contender is offered all 27 tools, which give back what they gave that program.
"""

import ast
import contextlib
import json
import statistics
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from langchain_core.utils.function_calling import convert_to_openai_tool

from benchmarks.common import options, table
from benchmarks.peers.process import Contender
from benchmarks.peers.wire import Wire, scripted
from benchmarks.workbench import mock_replies, programs, reference
from benchmarks.workbench.checkout import Call, Checkout

CONTENDERS: dict[str, tuple[str, bool, dict[str, Any]]] = {
    # The library, whether the program gives the answer itself from its writes' results, and the settings.
    "Wayline hybrid": ("wayline", False, {"strategy": "hybrid"}),
    "create_agent": ("create_agent", False, {}),
    "Pydantic AI code mode": ("pydantic_ai_code", False, {}),
    "Wayline hybrid, the program answers": ("wayline", True, {"strategy": "hybrid"}),
    "Pydantic AI code mode, allow_final_output": ("pydantic_ai_code", True, {"allow_final_output": True}),
}


@dataclass(frozen=True)
class Case:
    id: str
    task: str
    program: str
    calls: list[Call]


def cases(checkout: Checkout) -> Iterator[Case]:
    for task in checkout.tasks:
        if not any(isinstance(node, ast.For) for node in ast.walk(reference.definition(task))):
            continue
        if error := programs.run(checkout, task):
            raise SystemExit(f"The program for {task.id} did not finish: {error}")
        calls = [replace(call, result=as_json(call.result)) for call in checkout.calls]
        repeats = max(Counter(call.tool for call in calls if call.writes).values(), default=0)
        if repeats >= 2 and checkout.score(task, calls).right:
            program = reference.as_planned(task, checkout.today)
            yield Case(task.id, f"{checkout.instructions}\n{task.text}", program, calls)


def as_json(result: Any) -> Any:
    """As JSON has it: a list for an array, and None for NaN."""
    return json.loads(json.dumps(result, default=list), parse_constant=lambda _: None)


def run_case(wire: Wire, name: str, contender: Contender, case: Case, declared: list[Any]) -> dict[str, Any]:
    library, reports, _ = CONTENDERS[name]
    used, writes = {call.tool for call in case.calls}, {call.tool for call in case.calls if call.writes}
    if library == "wayline":
        replies = mock_replies.for_wayline(case.program, writes, reports)
    elif library == "create_agent":
        replies = mock_replies.for_react(case.task, case.calls)
    else:
        replies = mock_replies.for_code_mode(case.program, used | {tool["name"] for tool in declared}, writes, reports)
    tools = [
        {
            "name": tool["name"] if library == "wayline" else mock_replies.flat(tool["name"]),
            "description": tool["description"],
            "schema": tool["parameters"],
            "results": [(call.args, call.result) for call in case.calls if call.tool == tool["name"]],
        }
        for tool in declared
    ]
    wire.answer = scripted(replies)
    row = contender.run(case.task, tools) | wire.spent()
    return row | {"whole": not row["error"] and row["tool_calls"] == len(case.calls)}


def main() -> None:
    given = options(__doc__, workbench=Path("WorkBench"))
    checkout = Checkout(given.workbench)
    work = list(cases(checkout))
    declared = [convert_to_openai_tool(tool)["function"] for tool in checkout.tools()]
    with Wire() as wire, contextlib.ExitStack() as stack:
        all_ = {
            name: stack.enter_context(Contender(library, wire.url, turns=300, **settings))
            for name, (library, _, settings) in CONTENDERS.items()
        }
        runs = [{name: run_case(wire, name, each, case, declared) for name, each in all_.items()} for case in work]
    for case, run in zip(work, runs, strict=True):
        for name, row in run.items():
            if not row["whole"]:
                print(f"{name} made {row['tool_calls']} of {len(case.calls)} calls on {case.id}: {row['error']}")
    whole = [run for run in runs if all(row["whole"] for row in run.values())]
    print(f"Every contender made every call on {len(whole)} of {len(runs)} tasks, and only those count.")
    calls = {name: statistics.mean(run[name]["calls"] for run in whole) for name in all_}
    total = {name: statistics.mean(run[name]["read"] + run[name]["written"] for run in whole) for name in all_}
    table(
        ["Contender", "Model calls", "Tokens", "Over create_agent"],
        [[name, f"{calls[name]:.1f}", f"{total[name]:,.0f}", total[name] / total["create_agent"]] for name in all_],
    )


if __name__ == "__main__":
    main()
