import operator
from typing import Annotated, Literal, TypedDict

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Command, Send, interrupt
from pydantic import BaseModel

from tests.engine.run.test_budget import tireless
from tests.kit import THREAD, Shop, records, visits
from wayline import Budget, Workflow, build_agent
from wayline.errors import AgentStopped, AuthorError
from wayline.testing import ScriptedModel, call


class State(TypedDict, total=False):
    q: str
    a: str
    b: str
    log: Annotated[list[str], operator.add]


def echo():
    return build_agent(ScriptedModel(lambda messages: messages[-1].text.upper()))


def flow_of(*edges, **nodes):
    """Nodes that are not given log their own name."""
    flow = Workflow(State)
    names = {name for start, end in edges for name in [*([start] if isinstance(start, str) else start), end]}
    for name in sorted({*names, *nodes} - {START, END}):
        if isinstance(nodes.get(name), dict):
            flow.add_agent(name, **nodes[name])
        else:
            flow.add_node(name, nodes.get(name, lambda state, name=name: {"log": [name]}))
    for edge in edges:
        flow.add_edge(*edge)
    return flow


def test_agents_in_parallel_branches_do_not_collide(run):
    agent = echo()
    one, two = {"agent": agent, "task": "one {q}", "into": "a"}, {"agent": agent, "task": "two {q}", "into": "b"}
    flow = flow_of((START, "x"), (START, "y"), (["x", "y"], "join"), ("join", END), x=one, y=two)
    result = run(flow.compile(), {"q": "{hi}", "log": ["seed"]})
    assert (result["a"], result["b"], result["log"]) == ("ONE {HI}", "TWO {HI}", ["seed", "join"])
    assert result["usage"].model_calls == 2
    assert sorted(record.path for record in records(result, "model")) == [("x",), ("y",)]
    assert sorted(visits(result)) == ["join", "x", "y"]


def test_one_budget_covers_every_agent_and_on_stop_replaces_the_edges(run):
    model = tireless()
    stuck = {"agent": build_agent(model, Shop().tools), "task": "go", "on_stop": "person"}
    edges = [(START, "x"), (START, "y"), ("x", "next"), ("next", END), ("person", END)]
    flow = flow_of(*edges, x={**stuck, "into": "a"}, y={**stuck, "into": "b"})
    flow.add_conditional_edges("y", lambda state: "next", ["next"])
    graph = flow.compile(budget=Budget(model_calls=7))
    result = run(graph, {})
    assert len(model.requests) == result["usage"].model_calls == 7
    assert result["log"] == ["person"]
    assert {("x", "next"), ("x", "person"), ("y", "next")} <= {(e.source, e.target) for e in graph.get_graph().edges}


def test_without_on_stop_a_stop_raises_with_the_work_so_far(run):
    stuck = {"agent": build_agent(tireless(), Shop().tools, budget=Budget(model_calls=2)), "task": "go", "into": "a"}
    with pytest.raises(AgentStopped, match="'x' stopped with 'budget'") as stopped:
        run(flow_of((START, "x"), ("x", END), x=stuck).compile(), {})
    assert stopped.value.result["answer"] == "so far"


AGENT = {"agent": echo(), "task": "{q}", "into": "a"}


@pytest.mark.parametrize(
    ("flow", "message"),
    [
        (flow_of((START, "a"), ("a", END), ("lost", END)), "'lost' is unreachable"),
        (flow_of((START, "a"), ("a", "b")), "'b' is a dead end"),
        (flow_of((START, "a"), ("a", "b"), ("b", "a")), "loop with no way to END"),
        (flow_of((START, "a"), (START, "b"), ("b", "c"), ("a", "j"), ("c", "j"), ("j", END)), "'j' would run twice"),
        (flow_of((START, "x"), ("x", END), x={**AGENT, "task": "{qq}"}), "uses 'qq'.*Did you mean 'q'"),
        (flow_of((START, "x"), ("x", END), x={**AGENT, "into": "z"}), "into of 'x' uses 'z'"),
        (flow_of((START, "x"), ("x", END), x={**AGENT, "on_stop": "z"}), "on_stop of 'x' is not a node"),
        (flow_of((START, "x"), ("x", END), x={**AGENT, "task": "{"}), "not a template"),
    ],
)
def test_compiling_names_the_mistake(flow, message):
    with pytest.raises(AuthorError, match=message):
        flow.compile()


def test_sound_joins_loops_and_commands_compile(run):
    def jump(state) -> Command[Literal["d"]]:
        return Command(goto="d")

    edges = [(START, "a"), (START, "b"), ("a", "c"), ("b", "c"), ("d", "e"), (["a", "e"], "j"), ("j", END)]
    flow = flow_of(*edges, jump=jump)
    flow.add_conditional_edges("c", lambda s: "c" if s["log"].count("c") < 2 else "jump", ["c", "jump"])
    assert run(flow.compile(), {})["log"] == ["a", "b", "c", "c", "d", "e", "j"]


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        ({"lgo": []}, "'n' returned 'lgo'.*Did you mean 'log'"),
        (Command(update={"nope": 1}), "returned 'nope'"),
        (Command(goto="nope"), "goes to 'nope'"),
        (Command(goto=Send("nope", {})), "goes to 'nope'"),
    ],
)
def test_an_unknown_key_or_target_raises(run, returned, message):
    with pytest.raises(AuthorError, match=message):
        run(flow_of((START, "n"), ("n", END), n=lambda state: returned).compile(), {})


def test_a_router_that_names_no_node_raises(run):
    flow = flow_of((START, "n"))
    flow.add_conditional_edges("n", lambda state: "nope")
    with pytest.raises(AuthorError, match="goes to 'nope'"):
        run(flow.compile(), {})


def test_pydantic_state_and_a_users_own_interrupt(run):
    class Typed(BaseModel):
        q: str = ""
        a: str = ""

    flow = Workflow(Typed)
    flow.add_node("ask", lambda state: {"q": interrupt("what?")})
    flow.add_agent("x", **AGENT).add_edge(START, "ask").add_edge("ask", "x").add_edge("x", END)
    graph = flow.compile(checkpointer=InMemorySaver())
    for word in ("one", "two"):
        run(graph, {"q": ""}, THREAD)
        result = run(graph, Command(resume=word), THREAD)
        assert (result["a"], result["usage"].model_calls, visits(result)) == (word.upper(), 1, ["ask", "x"])


def test_an_agent_is_a_plain_node_of_a_messages_graph(run):
    model = ScriptedModel([call("stock", sku="K7"), "40", "As I said, 40."])
    builder = StateGraph(MessagesState).add_node("agent", build_agent(model, Shop().tools)).add_edge(START, "agent")
    graph = builder.compile(checkpointer=InMemorySaver())
    run(graph, {"messages": [("user", "K7?")]}, THREAD)
    result = run(graph, {"messages": [("user", "Again?")]}, THREAD)
    assert [message.text for message in result["messages"]] == ["K7?", "", "40", "40", "Again?", "As I said, 40."]
