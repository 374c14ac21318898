"""Tokens for a WorkBench task that a library of all 69 frozen plans serves, beside `create_agent`.

Each template's third task counts, if its reference program is right. The mock model knows the right replies.
"""

import json
import statistics
from dataclasses import replace
from pathlib import Path

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from pydantic import SecretStr

from benchmarks.common import options, table
from benchmarks.peers.wire import Wire, scripted
from benchmarks.workbench import mock_replies, programs
from benchmarks.workbench.checkout import Checkout
from benchmarks.workbench.frozen import frozen_from, templates
from benchmarks.workbench.tokens import as_json
from wayline import build_agent, chat_model


def main() -> None:
    given = options(__doc__, workbench=Path("WorkBench"))
    checkout = Checkout(given.workbench)
    groups = list(templates(checkout))
    frozen = [frozen_from(checkout, tasks[:2]) for tasks in groups]
    plans = [each.plan.model_copy(update={"name": f"{each.plan.name}_{n}"}) for n, each in enumerate(frozen)]
    rows, unserved = [], 0
    with Wire() as wire:
        model = chat_model("mock", base_url=wire.url, api_key="unused")
        ours = build_agent(model, checkout.tools(), plans=plans, instructions=checkout.instructions)
        flat = [tool.model_copy(update={"name": mock_replies.flat(tool.name)}) for tool in checkout.tools()]
        peer = create_agent(
            ChatOpenAI(model="mock", base_url=wire.url, api_key=SecretStr("unused")),
            flat,
            system_prompt=checkout.instructions,
        )
        for (_, _, task, *_), each, plan in zip(groups, frozen, plans, strict=True):
            if programs.run(checkout, task) or not checkout.score(task, checkout.calls).right:
                continue
            calls = [replace(call, result=as_json(call.result)) for call in checkout.calls]
            checkout.reset()
            choice = json.dumps({"plan": plan.name, "inputs": each.inputs(task)})
            wire.answer = scripted([choice, *[mock_replies.ANSWER] * 30])
            result, spent = ours.invoke(task.text), wire.spent()
            if getattr(result.get("plan"), "name", None) != plan.name or not checkout.score(task, checkout.calls).right:
                unserved += 1
                continue
            checkout.reset()
            wire.answer = scripted(mock_replies.for_react(task.text, calls))
            peer.invoke({"messages": [("user", task.text)]}, {"max_concurrency": 1})
            rows.append([spent, wire.spent()])
    print(f"A saved plan served {len(rows)} tasks, and only those count. {unserved} were left to the planner.")
    calls_made = [statistics.mean(run["calls"] for run in runs) for runs in zip(*rows, strict=True)]
    tokens = [statistics.mean(run["read"] + run["written"] for run in runs) for runs in zip(*rows, strict=True)]
    table(
        ["Contender", "Model calls", "Tokens", "Over create_agent"],
        [
            [name, f"{calls_made[n]:.1f}", f"{tokens[n]:,.0f}", tokens[n] / tokens[1]]
            for n, name in enumerate(["Wayline with plans=", "create_agent"])
        ],
    )


if __name__ == "__main__":
    main()
