"""The requests that each strategy and protocol sends, byte for byte.

A change of prompt changes answers and spoils providers' caches, so it must be made on purpose. After one, record again
with `python -m tests.recorded.test_requests`, and read the diff.
"""

import json
from pathlib import Path

import pytest
from pydantic import BaseModel

from tests.mock_server import MockServer, Status, calls, tool_call
from wayline import Plan, Step, Strategy, ToolPolicy, build_agent
from wayline.tools import calculator

HERE = Path(__file__).parent
TASK = "What do 2 lamps cost?"
SMALL = {"grammar": True, "native_tools": False}


@ToolPolicy(read_only=True)
def price(item: str) -> float:
    """What one item costs."""
    if item != "lamp":
        raise ValueError("write the singular")
    return 34


class Cost(BaseModel):
    cost: float


def steps(*written):
    return json.dumps({"steps": [{"id": f"E{n}", **step} for n, step in enumerate(written, 1)]})


def lookup(item):
    return {"tool": "price", "args": {"item": item}}


DOUBLE = {"tool": "calculator", "args": {"expression": "2 * #E1"}}
NATIVE = [calls(tool_call("price", '{"item": "lamp"}')), "68"]
JSON = [json.dumps({"thought": "Look.", "action": lookup("lamp")}), '{"action": {"answer": "68"}}']
TEXT = ['Thought: Look.\nAction: price\nAction Input: {"item": "lamp"}', "Final Answer: 68"]
GRAMMAR = ['Thought: Given: "lamp" is an item. Look.\nAction: price(item="lamp")', "Thought: Twice.\nFinal Answer: 68"]
LINES = '# Given: "lamp" is an item\nE1 = price(item="{}")\nanswer = E1'
FROZEN = Plan(steps=[Step(id="E1", **lookup("#item"))], inputs={"item": "text"}, task="Price of #item?")

CASES = {
    "react": ({}, {}, NATIVE),
    "react_json": ({"protocol": "json"}, {}, JSON),
    "react_text": ({"protocol": "text"}, {}, TEXT),
    "react_refused_tools": ({}, {}, [Status(400, "no tools"), *JSON]),
    "react_grammar": ({}, SMALL, GRAMMAR),
    "react_sent_back": ({"instructions": "Be terse."}, {}, ["", *NATIVE]),
    "act": ({"strategy": "act"}, {}, NATIVE),
    "act_json": ({"strategy": "act", "protocol": "json"}, {}, JSON),
    "act_text": ({"strategy": "act", "protocol": "text"}, {}, TEXT),
    "direct": ({"strategy": "direct"}, {}, ["68"]),
    "cot": ({"strategy": "cot"}, {}, ["Twice 34.\nFinal Answer: 68"]),
    "plan_solve": ({"strategy": "plan_solve"}, {}, ["Twice 34.\nFinal Answer: 68"]),
    "rewoo": ({"strategy": "rewoo"}, {}, [steps(lookup("lamp"), {"prompt": "Double #E1"}), "68", "68"]),
    "rewoo_failed": ({"strategy": "rewoo"}, {}, [steps(lookup("lamps"), DOUBLE), "Unknown."]),
    "rewoo_grammar": ({"strategy": "rewoo"}, SMALL, [LINES.format("lamp"), "68"]),
    "hybrid_repair": ({"strategy": "hybrid"}, {}, [steps(lookup("lamps"), DOUBLE), *NATIVE, "68"]),
    "hybrid_replan": (
        {"strategy": "hybrid"},
        {},
        [steps(lookup("lamps"), DOUBLE), "CANNOT: no", steps(lookup("lamp"), DOUBLE), "68"],
    ),
    "hybrid_grammar": ({"strategy": "hybrid"}, SMALL, [LINES.format("lamps"), *GRAMMAR, "68"]),
    "hybrid_grammar_replan": (
        {"strategy": Strategy.named("hybrid", repair=False)},
        SMALL,
        [LINES.format("lamps"), LINES.format("lamp"), "68"],
    ),
    "fixed_plan": ({"plan": FROZEN, "strategy": "hybrid"}, {}, ['{"item": null}', steps(lookup("lamp")), "68"]),
    "plan_execute": ({"strategy": "plan_execute"}, {}, [steps({"goal": "Price it."}), *NATIVE, "68"]),
    "hierarchical": ({"strategy": "hierarchical"}, {}, [*[steps({"goal": "Price it."})] * 2, *NATIVE, "68", "68"]),
    "auto": ({"strategy": "auto"}, {}, ['{"reason": "two", "route": "hybrid"}', steps(lookup("lamp")), "68"]),
    "output": ({"output": Cost}, {}, [*NATIVE, Status(400, "no schema"), calls(tool_call("solver", '{"cost": 68}'))]),
    "judge": (
        {"judge": "It is right."},
        {},
        ["67", '{"passed": false, "feedback": "Odd."}', "Look it up.", *NATIVE, '{"passed": true}'],
    ),
}


def recorded(name):
    settings, options, script = CASES[name]
    with MockServer() as server:
        build_agent(server.model(*script, **options), [price, calculator], **settings).invoke({"task": TASK})
    assert not server.script, "replies are left over"
    return "".join(json.dumps(body, ensure_ascii=False) + "\n" for body in server.requests)


@pytest.mark.parametrize("name", CASES)
def test_the_requests_are_as_recorded(name):
    assert recorded(name) == (HERE / f"{name}.jsonl").read_text(encoding="utf-8")


if __name__ == "__main__":
    for case in CASES:
        (HERE / f"{case}.jsonl").write_text(recorded(case), encoding="utf-8")
