"""Agents that hand one conversation to each other."""

import operator
from typing import Annotated, TypedDict

import pytest
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    ModelCallLimitMiddleware,
    PIIMiddleware,
    dynamic_prompt,
    wrap_model_call,
    wrap_tool_call,
)
from langchain_core.messages import ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolRuntime
from langgraph.types import Command
from pydantic import BaseModel

from tests.kit import THREAD, Shop, assert_sendable, plan, records, said, step
from wayline import Budget, ToolPolicy, Workflow, build_agent, build_team
from wayline.errors import AgentStopped, AuthorError, ProviderError, ResumeError
from wayline.testing import ScriptedModel, call

TO_BILLING, TO_DESK = call("transfer_to_billing"), call("transfer_to_desk")
MAIL = call("mail", to="ann")


def agent(name, script=(), tools=(), **settings):
    model = script if isinstance(script, ScriptedModel) else ScriptedModel(script)
    return build_agent(model, tools, name=name, description=f"Does {name} work.", **settings)


def team(*agents, **settings):
    return build_team(agents, checkpointer=InMemorySaver(), **settings)


def decide(paused, type="approve"):
    return Command(resume={question.id: {"type": type} for question in paused["__interrupt__"]})


def ending(result):
    return result["answer"], result["holder"], result["stop_reason"]


def ledger(result):
    return [(write.tool, write.status) for write in result["ledger"]]


def test_an_agent_keeps_the_conversation_until_it_hands_it_back(run):
    desk, billing = ScriptedModel([TO_BILLING, "At nine."]), ScriptedModel(["Which order?", "Paid.", TO_DESK])
    both = team(agent("desk", desk, instructions="GREET"), agent("billing", billing, instructions="BILL"))
    turns = [run(both, task, THREAD) for task in ("Pay me", "Order 7", "When do you open?")]
    assert [ending(turn) for turn in turns] == [
        ("Which order?", "billing", "done"),
        ("Paid.", "billing", "done"),
        ("At nine.", "desk", "done"),
    ]
    assert [turn["usage"].model_calls for turn in turns] == [len(records(turn, "model")) for turn in turns] == [2, 1, 2]
    assert [[record.to for record in records(turn, "route")] for turn in turns] == [["billing"], [], ["desk"]]
    assert "Order 7" in said(desk.requests[-1]) and "GREET" not in said(billing.requests[0])
    messages = turns[-1]["messages"]
    assert [m.text for m in messages if m.type == "human"] == ["Pay me", "Order 7", "When do you open?"]
    assert len(messages) == 10
    assert_sendable(messages)


def test_without_a_checkpointer_the_caller_passes_the_holder_on(run):
    both = build_team([agent("desk", [TO_BILLING]), agent("billing", ["Which order?", "Paid."])])
    first = run(both, "Pay me")
    second = run(both, {"messages": first["messages"], "holder": first["holder"], "task": "Order 7"})
    assert ending(second) == ("Paid.", "billing", "done")
    with pytest.raises(AuthorError, match="'biling' is not an agent of the team"):
        run(both, {"task": "Hi", "holder": "biling"})


def test_of_two_hand_offs_in_one_reply_the_first_stands(run):
    first = agent("desk", [[call("transfer_to_sales"), TO_BILLING]])
    result = run(team(first, agent("billing"), agent("sales", ["Sold."])), "Hi", THREAD)
    assert ending(result) == ("Sold.", "sales", "done")
    assert [m.status for m in result["messages"] if m.type == "tool"] == ["success", "error"]


def test_agents_that_only_hand_over_are_stopped(run):
    both = team(agent("desk", lambda _: TO_BILLING), agent("billing", lambda _: TO_DESK))
    result = run(both, "Hi", THREAD)
    assert (result["stop_reason"], result["usage"].model_calls) == ("loop", 10)
    assert_sendable(result["messages"])


def test_the_teams_budget_covers_all_its_agents(run):
    shop = Shop()
    billing = agent("billing", [call("add", a=1, b=2), "It is 3."], shop.tools)
    result = run(team(agent("desk", [TO_BILLING]), billing, budget=Budget(model_calls=3)), "Hi", THREAD)
    assert (*ending(result), result["usage"].model_calls) == ("It is 3.", "billing", "budget", 3)


@pytest.mark.parametrize("decision", ["approve", "reject"])
def test_a_pause_in_the_second_agent_repeats_no_write(run, decision):
    shop = Shop()
    desk = agent("desk", [[MAIL, TO_BILLING]], shop.tools)
    script = [[call("add", a=1, b=2), call("mail", to="bo")], "Over.", "Bye."]
    both = team(desk, agent("billing", script, shop.tools, approve=["mail"]))
    paused = run(both, "Mail them", THREAD)
    assert (paused["holder"], paused["stop_reason"]) == ("billing", None)
    assert ledger(paused)[:1] == ledger(both.get_state(THREAD).values)[:1] == [("mail", "done")]
    with pytest.raises(ResumeError, match="cannot be updated"):
        both.update_state(THREAD, {"holder": "desk"})
    result = run(both, decide(paused, decision), THREAD)
    assert ending(result) == ("Over.", "billing", "done")
    assert shop.log == [("mail", "ann"), ("add", 1, 2), *([("mail", "bo")] if decision == "approve" else [])]
    assert result["usage"].model_calls == len(records(result, "model")) == 3
    assert [write.tool for write in result["ledger"] if write.status == "done"] == [each[0] for each in shop.log]
    assert run(both, "Thanks", THREAD)["ledger"] == []


def test_a_hand_off_beside_a_call_that_waits_is_kept(run):
    shop = Shop()
    both = team(agent("desk", [[TO_BILLING, MAIL]], shop.tools, approve=["mail"]), agent("billing", ["Sent."]))
    result = run(both, decide(run(both, "Hi", THREAD)), THREAD)
    assert (ending(result), shop.log) == (("Sent.", "billing", "done"), [("mail", "ann")])


def test_a_hand_off_that_is_rejected_does_not_happen(run):
    desk = agent("desk", [TO_BILLING, "I stay."], tool_policy=ToolPolicy(needs_approval=True))
    both = team(desk, agent("billing"))
    assert ending(run(both, decide(run(both, "Hi", THREAD), "reject"), THREAD)) == ("I stay.", "desk", "done")


def test_the_next_agent_does_not_repeat_a_write_by_accident(run):
    shop = Shop()
    both = team(agent("desk", [MAIL, TO_BILLING], shop.tools), agent("billing", [MAIL, "Sent."], shop.tools))
    assert ledger(run(both, "Mail Ann", THREAD)) == [("mail", "done")] and shop.log == [("mail", "ann")]


def test_a_write_in_doubt_fails_the_turn_whoever_answers(run):
    def pay() -> str:
        """Pay."""
        raise TimeoutError("no reply")

    result = run(team(agent("desk", [call("pay"), TO_BILLING], [pay]), agent("billing", ["Paid."])), "Pay", THREAD)
    assert (result["stop_reason"], ledger(result)) == ("failed", [("pay", "unknown")])


def test_a_turn_goes_on_after_an_outage(run):
    shop = Shop()
    billing = agent("billing", [MAIL, ProviderError("down"), "Sent."], shop.tools)
    both = team(agent("desk", [TO_BILLING]), billing)
    with pytest.raises(ProviderError) as raised:
        run(both, "Mail Ann", THREAD)
    assert [write.tool for write in raised.value.ledger] == ["mail"]
    result = run(both, None, THREAD)
    assert (ending(result), shop.log, result["usage"].model_calls) == (
        ("Sent.", "billing", "done"),
        [("mail", "ann")],
        3,
    )


def test_a_new_task_drops_a_paused_turn_and_is_told_of_its_writes(run):
    shop, model = Shop(), ScriptedModel([call("add", a=1, b=2), MAIL, "Dropped."])
    both = team(agent("desk", [TO_BILLING]), agent("billing", model, shop.tools, approve=["mail"]))
    run(both, "Add, and mail Ann", THREAD)
    result = run(both, "Never mind", THREAD)
    assert (ending(result), shop.log) == (("Dropped.", "billing", "done"), [("add", 1, 2)])
    assert "add(a=1, b=2) -> 3" in said(model.requests[-1])
    assert_sendable(result["messages"])


def test_the_holder_can_be_set_between_turns(run):
    both = team(agent("desk", ["Hello."]), agent("billing", ["Paid."]))
    run(both, "Hi", THREAD)
    both.update_state(THREAD, {"holder": "billing"})
    assert ending(run(both, "Pay me", THREAD)) == ("Paid.", "billing", "done")


@pytest.mark.parametrize("strategy", ["rewoo", "hybrid"])
def test_a_plan_hands_over_with_its_results(run, strategy):
    shop, model = Shop(), ScriptedModel([MAIL, "Sent."])
    steps = plan(step("E1", "mail", to="ann"), step("E2", "transfer_to_billing", after=["E1"]))
    desk = agent("desk", [steps], shop.tools, strategy=strategy)
    result = run(team(desk, agent("billing", model, shop.tools)), "Mail Ann", THREAD)
    assert (ending(result), shop.log) == (("Sent.", "billing", "done"), [("mail", "ann")])
    assert "sent to ann" in said(model.requests[0])
    assert_sendable(result["messages"])


def test_a_planner_takes_over_pauses_and_hands_back(run):
    shop = Shop()
    script = [plan(step("E1", "mail", to="ann")), "Sent.", plan(step("E1", "transfer_to_desk"))]
    billing = agent("billing", script, shop.tools, strategy="hybrid", approve=["mail"])
    both = team(agent("desk", [TO_BILLING, "At nine."]), billing)
    result = run(both, decide(run(both, "Mail Ann", THREAD)), THREAD)
    assert (ending(result), ledger(result)) == (("Sent.", "billing", "done"), [("mail", "done")])
    result = run(both, "When do you open?", THREAD)
    assert (ending(result), result["plan"], shop.log) == (("At nine.", "desk", "done"), None, [("mail", "ann")])


@pytest.mark.parametrize("strategy", ["hybrid", "plan_execute"])
def test_an_agent_step_can_hand_over(run, strategy):
    script = [{"steps": [{"id": "E1", "goal": "Find who can help"}]}, TO_BILLING, "Handed."]
    both = team(agent("desk", script, strategy=strategy), agent("billing", ["Paid."]))
    assert ending(run(both, "Pay me", THREAD)) == ("Paid.", "billing", "done")


def test_a_program_can_hand_over(run):
    program = "```python\nif stock(sku='K7') > 3:\n    transfer_to_billing()\nreturn 'ok'\n```"
    both = team(agent("desk", [program], Shop().tools, strategy="hybrid"), agent("billing", ["Paid."]))
    assert ending(run(both, "Pay me", THREAD)) == ("Paid.", "billing", "done")


def test_each_agent_has_its_own_output(run):
    class Bill(BaseModel):
        total: int

    both = team(agent("desk", [TO_BILLING, "Bye."]), agent("billing", ['{"total": 3}', TO_DESK], output=Bill))
    assert run(both, "My bill?", THREAD)["output"] == Bill(total=3)
    assert run(both, "Thanks", THREAD)["output"] is None


def test_the_agents_share_the_keys_that_they_add(run):
    class Notes(TypedDict):
        notes: Annotated[list[str], operator.add]

    def note(text: str, runtime: ToolRuntime) -> Command:
        """Take a note."""
        return Command(update={"notes": [f"{len(runtime.state['notes'])} {text}"]})

    desk = agent("desk", [call("note", text="a"), TO_BILLING], [note], state_schema=Notes)
    billing = agent("billing", [call("note", text="b"), "Noted.", "Bye."], [note], state_schema=Notes)
    both = team(desk, billing)
    assert run(both, {"task": "Hi", "notes": ["given"]}, THREAD)["notes"] == ["given", "1 a", "2 b"]
    assert run(both, "Thanks", THREAD)["notes"] == ["given", "1 a", "2 b"]


def test_the_answer_streams_once():
    both = team(agent("desk", [TO_BILLING]), agent("billing", ["It is paid."]))
    events = list(both.stream({"task": "Pay me"}, THREAD, stream_mode="custom"))
    assert [event.text for event in events if event.kind == "token"] == ["It", " is", " paid."]
    top = [event.kind for event in events if not event.path and event.kind != "visit"]
    assert top == ["start", "route", "finish"]


@pytest.mark.parametrize("subgraphs", [False, True])
def test_the_messages_stream_has_the_answer_once(subgraphs):
    both = team(agent("desk", [TO_BILLING]), agent("billing", ["It is paid."]))
    chunks = list(both.stream({"task": "Pay me"}, THREAD, stream_mode="messages", subgraphs=subgraphs))
    messages = [chunk[1][0] if subgraphs else chunk[0] for chunk in chunks]
    assert "".join(m.text for m in messages if m.type.lower().startswith("ai")) == "It is paid."


def test_a_team_is_a_subagent_and_a_workflows_node(run):
    def shop_team():
        billing = agent("billing", [MAIL, "Sent."], Shop().tools, approve=["mail"])
        return build_team([agent("desk", [TO_BILLING]), billing], name="support", description="Helps.")

    boss = build_agent(
        ScriptedModel([call("support", task="Mail"), "OK."]), [shop_team()], checkpointer=InMemorySaver()
    )
    result = run(boss, decide(run(boss, "Hi", THREAD)), THREAD)
    assert (result["answer"], ledger(result), result["usage"].model_calls) == ("OK.", [("mail", "done")], 5)

    flow = Workflow(TypedDict("Case", {"reply": str, "by": str}, total=False))
    flow.add_agent("help", shop_team(), task="Mail", into={"answer": "reply", "holder": "by"})
    graph = flow.add_edge(START, "help").add_edge("help", END).compile(InMemorySaver())
    result = run(graph, decide(run(graph, {}, THREAD)), THREAD)
    assert (result["reply"], result["by"], ledger(result)) == ("Sent.", "billing", [("mail", "done")])
    assert result["usage"].model_calls == len(records(result, "model")) == 3


class TestMiddleware:
    @pytest.mark.parametrize("strategy", ["react", "hybrid"])
    def test_prompts_and_redaction_hold_in_every_agent(self, run, strategy):
        @dynamic_prompt
        def for_user(request):
            return f"You help {request.runtime.context.user}."

        class User(BaseModel):
            user: str

        settings = {"middleware": [for_user, PIIMiddleware("email")], "context_schema": User}
        desk = ScriptedModel([TO_BILLING if strategy == "react" else plan(step("E1", "transfer_to_billing"))])
        billing = ScriptedModel(["Noted.", "Noted again."])
        both = team(agent("desk", desk, strategy=strategy, **settings), agent("billing", billing, **settings))
        for task in ("I am ann@example.org", "Or ann@example.com"):
            result = run(both, task, THREAD, context={"user": "Ann"})
        assert ending(result) == ("Noted again.", "billing", "done")
        for request in (*desk.requests, *billing.requests):
            assert "You help Ann." in request[0].text and "ann@" not in said(request)
        assert "ann@" not in said(result["messages"]) + said(both.get_state(THREAD).values["messages"])

    def test_a_dropped_turn_is_redacted_too(self, run):
        model = ScriptedModel([MAIL, "Dropped."])
        desk = agent("desk", model, Shop().tools, approve=["mail"], middleware=[PIIMiddleware("email")])
        both = team(desk, agent("billing"))
        run(both, "I am ann@example.org", THREAD)
        result = run(both, "Never mind", THREAD)
        assert "ann@" not in said(model.requests[-1]) + said(result["messages"])

    @pytest.mark.parametrize("strategy", ["react", "hybrid"])
    def test_what_an_agent_reads_is_redacted_before_it_hands_over(self, run, strategy):
        def contact() -> str:
            """The customer's address."""
            return "ann@example.org"

        steps = plan(step("E1", "contact"), step("E2", "transfer_to_billing", after=["E1"]))
        script = [[call("contact"), TO_BILLING] if strategy == "react" else steps]
        hidden, model = [PIIMiddleware("email", apply_to_tool_results=True)], ScriptedModel(["Noted."])
        desk = agent("desk", script, [contact], strategy=strategy, middleware=hidden)
        run(team(desk, agent("billing", model, middleware=hidden)), "Hi", THREAD)
        assert "[REDACTED_EMAIL]" in said(model.requests[0]) and "ann@" not in said(model.requests[0])

    def test_a_planner_that_takes_over_plans_for_what_the_user_asked(self, run):
        steps = plan(step("E1", "mail", to="ann@example.org"), step("E2", "transfer_to_billing", after=["E1"]))
        model = ScriptedModel([plan(step("E1", "add", a=1, b=2)), "It is 3."])
        hidden = [PIIMiddleware("email", apply_to_tool_results=True)]
        billing = agent("billing", model, Shop().tools, strategy="hybrid", middleware=hidden)
        run(team(agent("desk", [steps], Shop().tools, strategy="hybrid"), billing), "Add, for bo@example.org", THREAD)
        for request in model.requests:
            assert "Task: Add, for [REDACTED_EMAIL]" in said(request) and "@example" not in said(request)
        assert "sent to [REDACTED_EMAIL]" in said(model.requests[0])

    def test_redaction_reaches_the_event_stream(self):
        hidden = [PIIMiddleware("email", apply_to_output=True)]
        both = team(agent("desk", [TO_BILLING]), agent("billing", ["Write to bo@example.org now."], middleware=hidden))
        events = list(both.stream_events({"task": "Hi"}, THREAD, version="v3"))
        assert "REDACTED_EMAIL" in str(events)
        assert "bo@" not in str([event for event in events if event["method"] == "messages"])

    @pytest.mark.parametrize("strategy", ["react", "hybrid"])
    def test_hooks_see_the_hand_off_and_can_refuse_it(self, run, strategy):
        offered = []

        @wrap_model_call
        def look(request, handler):
            offered.append([tool.name for tool in request.tools])
            return handler(request)

        @wrap_tool_call
        def refuse(request, handler):
            return ToolMessage("Closed.", tool_call_id=request.tool_call["id"], status="error")

        script = [TO_BILLING] if strategy == "react" else [plan(step("E1", "transfer_to_billing")), plan()]
        desk = agent("desk", [*script, "It is closed."], strategy=strategy, middleware=[look, refuse])
        result = run(team(desk, agent("billing")), "Hi", THREAD)
        assert (result["holder"], offered[0]) == ("desk", ["transfer_to_billing"])

    def test_human_in_the_loop(self, run):
        shop = Shop()
        billing = agent("billing", [MAIL, "Sent."], shop.tools, middleware=[HumanInTheLoopMiddleware({"mail": True})])
        both = team(agent("desk", [TO_BILLING]), billing)
        assert run(both, "Mail Ann", THREAD)["__interrupt__"] and not shop.log
        result = run(both, Command(resume={"decisions": [{"type": "approve"}]}), THREAD)
        assert (ending(result), shop.log) == (("Sent.", "billing", "done"), [("mail", "ann")])

    def test_private_state_lasts_between_turns_and_is_not_shown(self, run):
        desk = agent("desk", ["One.", "Two."], middleware=[ModelCallLimitMiddleware(thread_limit=2, run_limit=1)])
        both = team(desk, agent("billing"))
        turns = [run(both, "Hi", THREAD) for _ in range(3)]
        assert [turn["stop_reason"] for turn in turns] == ["done", "done", "budget"]
        assert "thread_model_call_count" not in turns[0]


def test_a_hand_off_is_offered_among_many_tools(run):
    offered = []

    class Model(ScriptedModel):
        def bind_tools(self, tools, **options):
            offered.extend(tool["function"]["name"] for tool in tools)
            return self

    run(team(agent("desk", Model(["Hello."]), Shop().tools, max_tools=2), agent("billing")), "Hi", THREAD)
    assert "transfer_to_billing" in offered and "add" not in offered


@pytest.mark.parametrize("strategy", ["react", "hybrid"])
def test_a_tool_hands_over_in_a_graph_wired_by_hand(run, strategy):
    def to_billing(runtime: ToolRuntime) -> Command:
        """Hand over to billing."""
        reply = ToolMessage("Handed over.", tool_call_id=runtime.tool_call_id)
        return Command(goto="billing", graph=Command.PARENT, update={"messages": [*runtime.state["messages"], reply]})

    shop, model = Shop(), ScriptedModel(["Paid."])
    steps = plan(step("E1", "mail", to="ann"), step("E2", "to_billing"))
    script = [[MAIL, call("to_billing")] if strategy == "react" else steps]
    graph = StateGraph(MessagesState).add_edge(START, "desk").add_node("billing", agent("billing", model))
    graph.add_node("desk", agent("desk", script, [to_billing, *shop.tools], strategy=strategy, approve=["mail"]))
    compiled = graph.compile(InMemorySaver())
    result = run(compiled, decide(run(compiled, {"messages": ["Pay me"]}, THREAD)), THREAD)
    assert (result["messages"][-1].text, shop.log) == ("Paid.", [("mail", "ann")])
    assert "sent to ann" in said(model.requests[0])
    assert_sendable(result["messages"])


@pytest.mark.parametrize("strategy", ["react", "rewoo"])
def test_no_tool_hands_over_while_a_write_is_in_doubt(run, strategy):
    def pay() -> str:
        raise TimeoutError("no reply")

    def escalate() -> Command:
        return Command(goto="person", graph=Command.PARENT)

    script = (
        [call("pay"), call("escalate")] if strategy == "react" else [plan(step("E1", "pay"), step("E2", "escalate"))]
    )
    flow = Workflow(TypedDict("Case", {"reply": str}, total=False))
    desk = agent("desk", [*script, "Unsure."], [pay, escalate], strategy=strategy)
    flow.add_agent("desk", desk, task="Help", into="reply", destinations=["person"]).add_edge(START, "desk")
    flow.add_node("person", lambda state: pytest.fail("handed over")).add_edge("person", END).add_edge("desk", END)
    with pytest.raises(AgentStopped, match="Check whether this took effect"):
        run(flow.compile(), {})


@pytest.mark.parametrize("in_team", [False, True])
def test_a_tool_hands_over_to_a_workflows_node(run, in_team):
    def escalate(why: str) -> Command:
        """Escalate."""
        return Command(goto="person", graph=Command.PARENT, update={"why": why})

    flow = Workflow(TypedDict("Case", {"why": str, "reply": str}, total=False))
    desk = agent("desk", [MAIL, call("escalate", why="angry")], [escalate, *Shop().tools])
    desk = build_team([desk, agent("billing")]) if in_team else desk
    flow.add_agent("desk", desk, task="Help", into="reply", destinations=["person"]).add_edge(START, "desk")
    flow.add_node("person", lambda state: {"reply": f"A person, as {state['why']}."}).add_edge("person", END)
    flow.add_node("send", lambda state: pytest.fail("there is no reply")).add_edge("desk", "send").add_edge("send", END)
    result = run(flow.compile(), {})
    assert result["reply"] == "A person, as angry." and ledger(result)[0] == ("mail", "done")
    assert result["usage"].model_calls == len(records(result, "model")) == 2


def transfer_to_billing() -> str:
    """A tool of the user's."""


@pytest.mark.parametrize(
    ("others", "problem"),
    [
        (lambda: [], "two or more"),
        (lambda: [build_agent(ScriptedModel())], "needs build_agent"),
        (lambda: [agent("billing")], "is taken"),
        (lambda: [agent("a:b")], "another name"),
        (lambda: [agent("Billing")], "is taken"),
        (lambda: [agent("desk", strategy="cot")], "could never hand back"),
        (lambda: [agent("desk", checkpointer=InMemorySaver())], "Give it to build_team"),
        (lambda: [agent("desk", tools=[transfer_to_billing])], "Remove or rename it"),
        (lambda: [agent("desk", state_schema=TypedDict("S", {"holder": int}))], "a team uses itself"),
        (lambda: [agent(t.__name__, state_schema=TypedDict("S", {"n": t})) for t in (int, str)], "another type"),
        (lambda: [agent(t.__name__, context_schema=t) for t in (dict, MessagesState)], "one context"),
        (lambda: [build_team([agent("a"), agent("b")], description="A team.")], "come from build_agent"),
        (lambda: ["desk"], "come from build_agent"),
    ],
)
def test_a_wrong_team_is_refused(others, problem):
    with pytest.raises(AuthorError, match=problem):
        build_team([agent("billing"), *others()])
