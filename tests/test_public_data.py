"""Recorded runs of real models. These skip where the data sets are absent."""

import json
import warnings

import pytest
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.memory import InMemorySaver

from benchmarks.datasets import nestful_plan
from benchmarks.replay import FILES, Replayer
from tests.kit import THREAD
from wayline import Budget, Plan, Step, Strategy, build_agent
from wayline.errors import PlanError
from wayline.state.plan import unquote
from wayline.testing import ScriptedModel

pytestmark = pytest.mark.slow


def any_arguments(name, function=lambda **args: "ok"):
    return StructuredTool(
        name=name, description=name, args_schema={"type": "object", "additionalProperties": True}, func=function
    )


@pytest.mark.parametrize("name", FILES)
def test_react_episodes_replay(data, name):
    replayer = Replayer(guard=False)
    for episode in data(name):
        result = replayer.replay(episode)
        turns = [turn if turn["action"] else None for turn in episode["turns"]]
        recorded = {
            n: (turn["action"], turn["arg"]) for n, turn in enumerate(turns) if turn and turn["action"] != "Finish"
        }
        assert replayer.calls == recorded, episode["id"]
        if turns[-1] and turns[-1]["action"] == "Finish":
            assert (result["answer"], result["stop_reason"]) == (turns[-1]["arg"], "done"), episode["id"]


def test_the_loop_guard_spares_right_episodes(data):
    replayer, right = Replayer(guard=True), [episode for name in FILES for episode in data(name) if episode["correct"]]
    assert sum(replayer.replay(episode)["stop_reason"] != "done" for episode in right) <= 0.01 * len(right)


def test_airline_conversations_pair_each_call_with_its_result(data, server):
    conversations, results = data("fc_tau_airline"), []
    names = {
        call["function"]["name"] for c in conversations for m in c["messages"] for call in m.get("tool_calls") or []
    }
    tools = [any_arguments(name, lambda **args: results.pop(0)) for name in sorted(names)]
    settings = {"strategy": Strategy.named("react", max_repeats=None), "budget": Budget(model_calls=100)}
    model = server.model()
    for conversation in conversations:
        recorded = conversation["messages"]
        results[:] = [m["content"] for m in recorded if m["role"] == "tool"]
        made = [call["function"] for m in recorded for call in m.get("tool_calls") or []]
        expected = [(f["name"], json.loads(f["arguments"]), r or "(empty)") for f, r in zip(made, results, strict=True)]
        replies = [{key: value for key, value in m.items() if value} for m in recorded if m["role"] == "assistant"]
        server.script = [*replies, "(the recording ends)"]
        agent = build_agent(model, tools, checkpointer=InMemorySaver(), **settings)
        for message in recorded:
            if message["role"] == "user":
                assert agent.invoke({"messages": [message]}, THREAD)["stop_reason"] == "done"
        sent = server.requests[-1]["messages"]
        answers = {m["tool_call_id"]: m["content"] for m in sent if m["role"] == "tool"}
        paired = [(c["function"], answers[c["id"]]) for m in sent for c in m.get("tool_calls", [])]
        assert len(paired) == len(expected), conversation["id"]
        for (function, answer), (name, args, result) in zip(paired, expected, strict=True):
            assert (function["name"], json.loads(function["arguments"]), answer[:8000]) == (name, args, result[:8000])
        server.requests.clear()


def test_rewoo_plans_give_every_whole_step(data):
    cut = refused = 0
    for recorded in data("rewoo_sports_gpt4omini"):
        if not recorded["steps"]:
            with pytest.raises(PlanError, match="no whole step"):
                Plan.parse(recorded["plan_raw"])
            continue
        if "Input" in (last := recorded["plan_raw"].rstrip().rpartition("\n")[2]) and "LLM[" in last:
            with pytest.raises(PlanError, match="looks like a step"):  # it ends before that step is written out
                Plan.parse(recorded["plan_raw"])
            refused += 1
            continue
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            plan = Plan.parse(recorded["plan_raw"])
        found = [(f"#{s.id}", s.tool or "LLM", s.prompt or s.args["input"]) for s in plan.steps]
        assert found == [(s["id"], s["tool"], unquote(s["arg"])) for s in recorded["steps"]]
        assert len(plan.steps) + len(plan.cut_off) == sum(f"#E{n} =" in recorded["plan_raw"] for n in range(10))
        assert bool(caught) == bool(plan.cut_off)
        cut += bool(caught)
    assert (cut, refused) == (42, 2)


def test_nestful_graphs_give_their_gold_dependencies(data):
    for graph in data("dag_nestful"):
        text = json.dumps(nestful_plan(graph).to_data())
        if graph["valid"]:
            gold = {n["id"].replace("var", "E"): {id.replace("var", "E") for id in n["deps"]} for n in graph["nodes"]}
            assert {id: set(needs) for id, needs in Plan.parse(text).dependencies().items()} == gold
        else:
            with pytest.raises(PlanError, match="steps have the id"):
                Plan.parse(text)


def test_taskbench_plans_with_an_unknown_tool_are_refused(data):
    known, refused = {}, 0
    for tool in data("plans_taskbench_tools"):
        known.setdefault(tool["domain"], {})[tool["id"]] = any_arguments(tool["id"])
    for predicted in data("plans_taskbench_predicted"):
        names, tools = [node["task"] for node in predicted["task_nodes"]], known[predicted["domain"]]
        if unknown := [name for name in names if name not in tools]:
            plan = Plan(steps=[Step(id=f"E{n}", tool=name) for n, name in enumerate(names)])
            with pytest.raises(PlanError, match="Choose from: ") as error:
                build_agent(ScriptedModel(), tools.values(), plan=plan)
            assert repr(unknown[0]) in str(error.value)
            refused += 1
    assert refused == 142
