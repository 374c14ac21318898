"""Once a model that is too weak to be trusted with a write has had a say in a run, each write asks a person."""

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command

from tests.graphs.test_workflow import flow_of
from tests.kit import THREAD, Shop, plan, step
from wayline import Plan, ToolPolicy, build_agent, build_team, node, nodes
from wayline.engine.model.usage import as_weak
from wayline.testing import ScriptedModel, call

APPROVE = {"type": "approve"}
MAIL = call("mail", to="a")


def weak(*replies):
    return ScriptedModel(replies, **as_weak({}))


def as_react(tools, **settings):
    return build_agent(weak(MAIL, "ok"), tools, **settings)


def as_planner(tools, **settings):
    return build_agent(weak(plan(step("E1", "mail", to="a")), "ok"), tools, strategy="hybrid", **settings)


def as_llm_in_a_program(tools, **settings):
    program = "to = llm('Who?')\ntry:\n    mail(to)\nexcept Exception:\n    pass\nanswer = 'ok'"
    return build_agent(weak("a", "ok"), tools, plan=Plan.from_python(program), **settings)


def as_the_caller_of_a_strong_subagent(tools, **settings):
    helper = build_agent(ScriptedModel([MAIL, "ok"]), tools, name="helper", description="Mails.")
    return build_agent(weak(call("helper", task="Mail a."), "ok"), [helper], **settings)


def as_the_subagent_of_a_strong_caller(tools, **settings):
    helper = build_agent(weak("a"), name="helper", description="Knows.")
    return build_agent(ScriptedModel([call("helper", task="Who?"), MAIL, "ok"]), [helper, *tools], **settings)


def as_a_nodes_own_call(tools, **settings):
    @node(before="think")
    def notify(state, runtime):
        runtime.call("mail", {"to": weak("a").invoke("Who?").text})

    return build_agent(ScriptedModel(["ok"]), tools, nodes=[notify], **settings)


def as_a_tools_own_call(tools, **settings):
    @ToolPolicy(read_only=True)
    async def guess() -> str:
        return (await weak("a").ainvoke("Who?")).text

    return build_agent(ScriptedModel([call("guess"), MAIL, "ok"]), [guess, *tools], **settings)


def as_a_teammate(tools, checkpointer=None, **settings):
    desk = build_agent(weak(call("transfer_to_post")), name="desk", description="Greets.")
    post = build_agent(ScriptedModel([MAIL, "ok"]), tools, name="post", description="Mails.", **settings)
    return build_team([desk, post], checkpointer=checkpointer)


ROLES = [
    as_react,
    as_planner,
    as_llm_in_a_program,
    as_the_caller_of_a_strong_subagent,
    as_the_subagent_of_a_strong_caller,
    as_a_nodes_own_call,
    as_a_tools_own_call,
    as_a_teammate,
]


@pytest.mark.parametrize("build", ROLES)
def test_a_write_waits_for_a_person(run, build):
    agent = build((shop := Shop()).tools, checkpointer=InMemorySaver())
    (question,) = run(agent, "go", THREAD)["__interrupt__"]
    assert shop.log == [] and "too small to be trusted" in question.value["description"]
    assert run(agent, Command(resume={question.id: APPROVE}), THREAD)["stop_reason"] == "done"
    assert shop.log == [("mail", "a")]


@pytest.mark.parametrize("build", ROLES)
def test_with_no_checkpointer_it_is_refused_and_the_run_names_the_fixes(run, build):
    result = run(build((shop := Shop()).tools), "go")
    assert (shop.log, result["stop_reason"], result["ledger"]) == ([], "failed", [])
    assert all(fix in result["stop_detail"] for fix in ("read_only", "checkpointer", "approve={'mail': False}"))


@pytest.mark.parametrize("build", ROLES)
def test_its_author_can_let_one_tool_run(run, build):
    result = run(build((shop := Shop()).tools, approve={"mail": False}), "go")
    assert (shop.log, result["stop_reason"]) == ([("mail", "a")], "done")


def test_a_read_needs_nobody(run):
    result = run(as_react((shop := Shop()).tools, tool_policy=ToolPolicy(read_only=True)), "go")
    assert (shop.log, result["stop_reason"]) == ([("mail", "a")], "done")


def test_a_rule_that_lets_the_call_pass_does_not_count(run):
    agent = as_react(Shop().tools, approve={"mail": lambda call: False}, checkpointer=InMemorySaver())
    assert run(agent, "go", THREAD)["__interrupt__"]


def test_the_writes_before_its_say_run_unasked(run):
    program = Plan.from_python("mail('a')\nanswer = mail(llm('Who else?'))")
    agent = build_agent(weak("b"), (shop := Shop()).tools, plan=program, checkpointer=InMemorySaver())
    (question,) = run(agent, "go", THREAD)["__interrupt__"]
    assert (shop.log, question.value["args"]) == ([("mail", "a")], {"to": "b"})


def test_a_later_agent_of_a_workflow_asks(run):
    first = {"agent": build_agent(weak("a")), "task": "Who?", "into": "a"}
    second = {"agent": build_agent(ScriptedModel([MAIL]), (shop := Shop()).tools), "task": "Mail {a}", "into": "b"}
    flow = flow_of((START, "x"), ("x", "y"), ("y", END), x=first, y=second).compile(InMemorySaver())
    assert run(flow, {"q": "go"}, THREAD)["__interrupt__"] and shop.log == []


def test_so_does_one_after_a_plain_node_has_called_it_and_the_run_has_paused(run):
    agent = build_agent(ScriptedModel([MAIL]), (shop := Shop()).tools)
    steps = {"x": lambda state: {"a": weak("a").invoke("Who?").text}, "y": {"agent": agent, "task": "{a}", "into": "b"}}
    flow = flow_of((START, "x"), ("x", "y"), ("y", END), **steps).compile(InMemorySaver(), interrupt_before=["y"])
    run(flow, {"q": "go"}, THREAD)
    assert run(flow, None, THREAD)["__interrupt__"] and shop.log == []


def test_a_fork_from_after_its_say_asks_again(run):
    agent = as_react((shop := Shop()).tools, checkpointer=InMemorySaver())
    (question,) = run(agent, "go", THREAD)["__interrupt__"]
    run(agent, Command(resume={question.id: APPROVE}), THREAD)
    before = next(state for state in agent.get_state_history(THREAD) if state.next == ("act",))
    assert run(agent, None, before.config)["__interrupt__"] and len(shop.log) == 1


def test_nodes_that_are_wired_by_hand_refuse_too(run):
    setup = nodes.Setup(weak(MAIL), nodes.Toolbox.of((shop := Shop()).tools))
    steps = [(each.__name__, each(setup)) for each in (nodes.begin, nodes.think, nodes.act)]
    graph = StateGraph(nodes.AgentState).add_sequence(steps).add_edge(START, "begin").compile()
    assert run(graph, "go")["stop_reason"] == "failed" and shop.log == []
