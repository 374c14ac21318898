"""Any compiled graph as a subagent, and as a workflow's node."""

from typing import Any, TypedDict

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    ModelCallLimitMiddleware,
    ModelRetryMiddleware,
    ToolCallLimitMiddleware,
    dynamic_prompt,
)
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Command, interrupt
from pydantic import BaseModel

from examples import by_hand
from tests.kit import THREAD, Shop, plan, records, said, step
from wayline import Budget, Plan, ToolPolicy, Workflow, build_agent
from wayline.errors import AgentStopped, AuthorError, ProviderError
from wayline.testing import ScriptedModel, call

ASK, MAIL, ADD = call("clerk", task="Mail Ann"), call("mail", to="ann"), call("add", a=1, b=2)
YES = {"decisions": [{"type": "approve"}]}


class Case(TypedDict, total=False):
    task: str
    answer: str
    n: int
    kept: Any


def described(graph):
    graph.description = "Does chores."
    return graph


def clerk(script, tools=(), **settings):
    return described(create_agent(ScriptedModel(script), tools, name="clerk", **settings))


def wired(work, schema=Case, **options):
    return described(StateGraph(schema).add_node("work", work).add_edge(START, "work").compile(name="clerk", **options))


def boss(guest, script=(ASK, "Over."), **settings):
    model = script if isinstance(script, ScriptedModel) else ScriptedModel(script)
    return build_agent(model, [guest], checkpointer=InMemorySaver(), **settings)


def flow_of(guest, **settings):
    flow = Workflow(Case).add_agent("clerk", guest, **{"task": "Mail Ann", "into": "answer", **settings})
    if stop := settings.get("on_stop"):
        flow.add_node(stop, lambda state: {"kept": "stopped"}).add_edge(stop, END)
    return flow.add_edge(START, "clerk").add_edge("clerk", END)


def answered(paused, answer):
    return Command(resume={question.id: answer for question in paused["__interrupt__"]})


def ledger(result):
    return [(write.tool, write.status) for write in result["ledger"]]


def model_calls(result):
    assert result["usage"].model_calls == len(records(result, "model"))
    return result["usage"].model_calls


def observed(result):
    last = [record for record in records(result, "observation") if record.tool == "clerk"][-1]
    return last.status, last.value


class TestSubagents:
    @pytest.mark.parametrize("strategy", ["react", "rewoo", "hybrid"])
    def test_a_create_agent_is_metered_and_is_one_write(self, run, strategy):
        shop = Shop()
        first = ASK if strategy == "react" else plan(step("E1", "clerk", task="Mail Ann"))
        result = run(boss(clerk([MAIL, "Sent."], shop.tools), [first, "Over."], strategy=strategy), "Go", THREAD)
        assert (result["stop_reason"], observed(result), shop.log) == ("done", ("done", "Sent."), [("mail", "ann")])
        assert (model_calls(result), ledger(result)) == (4, [("clerk", "done")])
        assert result["usage"].tokens == sum(record.usage.tokens for record in records(result, "model"))

    @pytest.mark.parametrize("middleware", [[], [ModelRetryMiddleware(max_retries=0)]], ids=["bare", "forgiving"])
    def test_the_budget_stops_it(self, run, middleware):
        guest = clerk(lambda _: ADD, Shop().tools, middleware=middleware)
        result = run(boss(guest, budget=Budget(model_calls=5)), "Go", THREAD)
        assert (result["stop_reason"], model_calls(result), observed(result)[0]) == ("budget", 5, "stopped")

    @pytest.mark.parametrize("strategy", ["react", "hybrid"])
    def test_its_pauses_reach_the_caller_and_repeat_nothing(self, run, strategy):
        shop = Shop()
        script = [ADD, MAIL, call("mail", to="bo"), "Sent."]
        guest = clerk(script, shop.tools, middleware=[HumanInTheLoopMiddleware({"mail": True})])
        first = ASK if strategy == "react" else plan(step("E1", "clerk", task="Mail Ann"))
        agent = boss(guest, [first, "Over."], strategy=strategy)
        result = run(agent, answered(run(agent, answered(run(agent, "Go", THREAD), YES), THREAD), YES), THREAD)
        assert (result["stop_reason"], shop.log) == ("done", [("add", 1, 2), ("mail", "ann"), ("mail", "bo")])
        assert (model_calls(result), ledger(result)) == (6, [("clerk", "done")])

    def test_two_calls_of_one_graph_get_their_own_answers(self, run):
        guest = wired(lambda state: {"answer": f"{state['task']} {interrupt(state['task'])}"})
        agent = boss(guest, [[call("clerk", task="a"), call("clerk", task="b")], "Over."])
        questions = run(agent, "Go", THREAD)["__interrupt__"]
        result = run(agent, Command(resume={each.id: each.value.upper() for each in questions}), THREAD)
        assert [m.text for m in result["messages"] if m.type == "tool"] == ["a A", "b B"]

    def test_a_failure_after_a_write_is_not_done_and_not_repeated(self, run):
        shop = Shop()
        guest = clerk([MAIL, call("stock", sku="none")], shop.tools)
        result = run(boss(guest, [ASK, call("clerk", task="Mail Ann, please"), "Sent."]), "Go", THREAD)
        assert (result["stop_reason"], ledger(result)[0]) == ("failed", ("clerk", "unknown"))
        assert shop.log == [("mail", "ann"), ("stock", "none")]

    def test_an_outage_inside_it_repeats_no_write(self, run):
        shop = Shop()
        agent = boss(clerk([MAIL, ProviderError("down"), "Sent."], shop.tools))
        with pytest.raises(ProviderError):
            run(agent, "Go", THREAD)
        result = run(agent, None, THREAD)
        assert shop.log == [("mail", "ann")]
        assert (result["stop_reason"], ledger(result)) == ("failed", [("clerk", "unknown")])

    def test_a_pattern_wired_from_our_nodes(self, run):
        guest = described(by_hand.build(ScriptedModel([call("calculator", expression="1 + 2"), "3"])))
        guest.name = "clerk"
        result = run(boss(guest), "Go", THREAD)
        assert (result["stop_reason"], observed(result), model_calls(result)) == ("done", ("done", "3"), 4)
        assert (
            run(flow_of(by_hand.build(ScriptedModel([call("calculator", expression="1 + 2"), "3"]))).compile(), {})[
                "answer"
            ]
            == "3"
        )

    def test_a_read_only_graph_may_be_asked_again(self, run):
        guest = ToolPolicy(read_only=True)(clerk([RuntimeError("down"), "Found."]))
        result = run(boss(guest, [ASK, ASK, "Over."]), "Go", THREAD)
        assert (result["stop_reason"], observed(result), result["ledger"]) == ("done", ("done", "Found."), [])

    @pytest.mark.parametrize(
        "guest",
        [
            lambda: wired(lambda state: {}, MessagesState),
            lambda: wired(lambda state: {}),
            lambda: wired(lambda state: {"answer": None}),
            lambda: clerk([""]),
            lambda: clerk([RuntimeError("down")], middleware=[ModelRetryMiddleware(max_retries=0)]),
        ],
    )
    def test_no_answer_is_a_failure(self, run, guest):
        assert observed(run(boss(guest()), "Go", THREAD))[0] == "failed"

    def test_a_graph_with_other_inputs_is_called_with_arguments(self, run):
        guest = wired(lambda state: {"twice": state["n"] * 2}, TypedDict("Sum", {"n": int, "twice": int}))
        result = run(boss(guest, [call("clerk", n="many"), call("clerk", n=2), "Over."]), "Go", THREAD)
        assert [record.status for record in records(result, "observation")] == ["invalid", "done"]
        assert observed(result)[1] == {"n": 2, "twice": 4}

    def test_a_workflow_keeps_its_approvals_and_its_ledger(self, run):
        shop = Shop()
        inner = build_agent(ScriptedModel([ADD, MAIL, "Sent."]), shop.tools)
        guest = flow_of(inner, task="{task}").compile(name="clerk", description="Does chores.")
        agent = boss(guest, approve=["mail"])
        result = run(agent, answered(run(agent, "Go", THREAD), {"type": "approve"}), THREAD)
        assert (observed(result), shop.log) == (("done", "Sent."), [("add", 1, 2), ("mail", "ann")])
        assert (model_calls(result), ledger(result)) == (5, [("add", "done"), ("mail", "done")])

    def test_a_workflow_whose_agent_stops_has_failed(self, run):
        inner = build_agent(ScriptedModel([ADD, "Half."]), Shop().tools, budget=Budget(model_calls=2))
        result = run(boss(flow_of(inner).compile(name="clerk", description="Does chores.")), "Go", THREAD)
        assert (observed(result)[0], model_calls(result), ledger(result)) == ("failed", 4, [("add", "done")])

    def test_a_write_in_doubt_in_a_workflow_fails_the_caller(self, run):
        def pay() -> str:
            """Pay."""
            raise TimeoutError("no reply")

        inner = build_agent(ScriptedModel([call("pay"), "Paid."]), [pay])
        result = run(boss(flow_of(inner).compile(name="clerk", description="Does chores.")), "Go", THREAD)
        assert (result["stop_reason"], ledger(result)) == ("failed", [("pay", "unknown")])

    def test_the_context_reaches_it_and_its_words_are_not_the_answer(self):
        model = ScriptedModel(["Inner words."])
        for_user = dynamic_prompt(lambda request: f"Help {request.runtime.context['user']}.")
        agent = boss(described(create_agent(model, name="clerk", middleware=[for_user])))
        events = list(agent.stream({"task": "Go"}, THREAD, context={"user": "Ann"}, stream_mode="custom"))
        assert "Help Ann." in said(model.requests[0])
        assert "".join(event.text for event in events if event.kind == "token") == "Over."
        assert [event.path for event in events if event.kind == "model"] == [(), ("clerk",), ()]

    def test_the_graph_as_a_whole_can_need_approval(self, run):
        shop = Shop()
        agent = boss(clerk([MAIL, "Sent."], shop.tools), approve=["clerk"])
        paused = run(agent, "Go", THREAD)
        assert not shop.log
        assert ledger(run(agent, answered(paused, {"type": "approve"}), THREAD)) == [("clerk", "done")]

    @pytest.mark.parametrize(
        ("build", "problem"),
        [
            (lambda: boss(create_agent(ScriptedModel())), "graph.description"),
            (lambda: boss(clerk([], Shop().tools), approve=["mail"]), "cannot reach it inside 'clerk'"),
            (
                lambda: boss(clerk([], Shop().tools), middleware=[HumanInTheLoopMiddleware({"mail": True})]),
                "cannot reach",
            ),
            (lambda: boss(clerk([], Shop().tools), approve=lambda call: True), "cannot reach what 'clerk' runs"),
            (lambda: boss(clerk([], [ToolPolicy(needs_approval=True)(Shop().tools[2])])), "no ToolPolicy holds"),
            (lambda: boss(wired(lambda state: {}, checkpointer=True)), "no checkpointer"),
            (lambda: boss(wired(lambda state: {}, interrupt_before=["work"])), "Call interrupt"),
        ],
    )
    def test_what_could_not_hold_is_refused(self, build, problem):
        with pytest.raises(AuthorError, match=problem):
            build()


class TestWorkflowNodes:
    def test_a_create_agent_pauses_and_is_metered(self, run):
        shop = Shop()
        guest = clerk([ADD, MAIL, "Sent."], shop.tools, middleware=[HumanInTheLoopMiddleware({"mail": True})])
        graph = flow_of(guest).compile(InMemorySaver())
        result = run(graph, answered(run(graph, {}, THREAD), YES), THREAD)
        assert (result["answer"], shop.log) == ("Sent.", [("add", 1, 2), ("mail", "ann")])
        assert (model_calls(result), ledger(result)) == (3, [("clerk", "done")])

    def test_a_bare_answer_resumes_it(self, run):
        graph = flow_of(wired(lambda state: {"answer": interrupt("Who?") + interrupt("And?")})).compile(InMemorySaver())
        run(graph, {}, THREAD)
        run(graph, Command(resume="a"), THREAD)
        assert run(graph, Command(resume="b"), THREAD)["answer"] == "ab"

    @pytest.mark.parametrize("middleware", [[], [ModelRetryMiddleware(max_retries=0)]], ids=["bare", "forgiving"])
    def test_the_budget_stops_it(self, run, middleware):
        guest = clerk(lambda _: ADD, Shop().tools, middleware=middleware)
        result = run(flow_of(guest, on_stop="person").compile(budget=Budget(model_calls=3)), {})
        assert result["kept"] == "stopped" and "answer" not in result and model_calls(result) <= 3

    def test_a_failure_raises_and_a_resume_does_not_repeat_its_writes(self, run):
        shop = Shop()
        graph = flow_of(clerk([MAIL, call("stock", sku="none")], shop.tools)).compile(InMemorySaver())
        for given in ({}, None):
            with pytest.raises(AgentStopped, match="KeyError") as raised:
                run(graph, given, THREAD)
            assert [write.status for write in raised.value.ledger] == ["unknown"]
        assert shop.log == [("mail", "ann"), ("stock", "none")]

    def test_a_node_in_a_loop_runs_each_time(self, run):
        flow = Workflow(Case).add_edge(START, "clerk")
        flow.add_agent("clerk", wired(lambda state: {"n": state["n"] + 1}), inputs={"n": "n"}, into={"n": "n"})
        flow.add_conditional_edges("clerk", lambda state: END if state["n"] == 3 else "clerk")
        assert run(flow.compile(InMemorySaver()), {"n": 0}, THREAD)["n"] == 3

    def test_a_workflow_in_a_workflow(self, run):
        shop = Shop()
        inner = flow_of(build_agent(ScriptedModel([ADD, MAIL, "Sent."]), shop.tools, approve=["mail"])).compile()
        graph = flow_of(inner).compile(InMemorySaver())
        result = run(graph, answered(run(graph, {}, THREAD), {"type": "approve"}), THREAD)
        assert (result["answer"], shop.log) == ("Sent.", [("add", 1, 2), ("mail", "ann")])
        assert (model_calls(result), ledger(result)) == (3, [("add", "done"), ("mail", "done")])

    def test_an_entrypoint_takes_what_inputs_returns(self, run):
        twice = entrypoint()(lambda n: n * 2)
        assert run(flow_of(twice, task=None, inputs=lambda state: state["n"], into="n").compile(), {"n": 2})["n"] == 4

    def test_a_fixed_plan_gets_inputs_and_more_than_the_answer_is_kept(self, run):
        fixed = Plan.parse("inputs: {a: number}\nsteps: [{id: E1, tool: add, args: {a: '#a', b: 1}}]\nanswer: '#E1'")
        agent = build_agent(ScriptedModel(), Shop().tools, plan=fixed)
        flow = flow_of(agent, task=None, inputs={"a": "n"}, into={"answer": "answer", "stop_reason": "kept"})
        result = run(flow.compile(), {"n": 2})
        assert (result["answer"], result["kept"]) == ("3", "done")

    def test_no_answer_is_needed_if_none_is_kept(self, run):
        guest = wired(lambda state: {"answer": None, "n": 1})
        assert run(flow_of(guest, into={"n": "n"}).compile(), {})["n"] == 1

    def test_into_can_be_a_function(self, run):
        flow = flow_of(clerk(["Sent."]), into=lambda result: {"n": len(result["messages"]), "kept": result["answer"]})
        result = run(flow.compile(), {})
        assert (result["n"], result["kept"]) == (2, "Sent.")

    def test_a_structured_response_is_the_answer(self, run):
        class Bill(BaseModel):
            total: int

        guest = clerk([call("Bill", total=3)], response_format=Bill)
        assert run(flow_of(guest, into="kept").compile(), {})["kept"] == Bill(total=3)

    @pytest.mark.parametrize(
        ("settings", "problem"),
        [
            ({"task": None}, "nothing to work on"),
            ({"inputs": {"m": "n"}}, "takes no input 'm'"),
            ({"inputs": {"n": "m"}}, "uses 'm', which is not a key"),
            ({"into": {"anser": "answer"}}, "has no 'anser'"),
            ({"into": {"answer": "anser"}}, "uses 'anser', which is not a key"),
            ({"into": ["answer"]}, "must be a state key"),
            ({"inputs": ["n"]}, "must be a dict"),
        ],
    )
    def test_mistakes_are_named(self, settings, problem):
        with pytest.raises(AuthorError, match=problem):
            flow_of(wired(lambda state: {}), **settings).compile()


@pytest.mark.parametrize(
    "limit", [ModelCallLimitMiddleware(run_limit=1), ToolCallLimitMiddleware(run_limit=1, exit_behavior="end")]
)
def test_a_guest_that_its_own_limit_ends_has_not_answered(limit):
    guest = clerk([ADD, call("add", a=2, b=2), "Four."], Shop().tools, middleware=[limit])
    flow = Workflow(Case).add_agent("clerk", guest, task="Add", into="answer")
    with pytest.raises(AgentStopped, match="'budget'"):
        flow.add_edge(START, "clerk").add_edge("clerk", END).compile().invoke({})
