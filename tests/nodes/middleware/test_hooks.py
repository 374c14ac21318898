"""Middleware as users write it: the six hooks, their state and their jumps."""

import operator
from typing import Annotated, NotRequired

import pytest
from langchain.agents import create_agent
from langchain.agents import middleware as m
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, SystemMessage
from langchain_core.tools import StructuredTool, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command, interrupt

from tests.kit import THREAD, assert_sendable, records
from tests.nodes.middleware.kit import Desk, Model
from wayline import Budget, build_agent, chat_model
from wayline.errors import AuthorError, ProviderError
from wayline.testing import call

PAY = call("refund", to="ann", amount=250)
ON_STATE = ["before_agent", "before_model", "after_model", "after_agent"]


def noting(name, log, is_async):
    """Middleware with all six hooks, in one form only."""

    def on_state(hook):
        def note(self, state, runtime):
            log.append((name, hook, [message.type for message in state["messages"]]))

        async def anote(self, state, runtime):
            note(self, state, runtime)

        return anote if is_async else note

    def around(hook):
        def wrap(self, request, handler):
            log.append((name, hook, [message.type for message in request.state["messages"]]))
            return handler(request)

        async def awrap(self, request, handler):
            return await wrap(self, request, handler)

        return awrap if is_async else wrap

    hooks = {hook: on_state(hook) for hook in ON_STATE} | {h: around(h) for h in ["wrap_model_call", "wrap_tool_call"]}
    return type(name, (m.AgentMiddleware,), {("a" if is_async else "") + hook: f for hook, f in hooks.items()})()


@pytest.mark.parametrize("forms", [(False, False), (True, True), (True, False), (False, True)])
def test_hooks_run_in_langchains_order_and_see_its_messages_in_either_form(forms, run):
    theirs, ours = [], []
    both = [noting(name, theirs, is_async=False) for name in "AB"]
    create_agent(Model([PAY, "Paid."]), Desk().tools, middleware=both).invoke({"messages": "Pay."})
    both = [noting(name, ours, is_async) for name, is_async in zip("AB", forms, strict=True)]
    assert run(build_agent(Model([PAY, "Paid."]), Desk().tools, middleware=both), "Pay.")["answer"] == "Paid."
    assert ours == theirs
    assert len(ours) == 18


class Counted(m.AgentState):
    user: NotRequired[str]
    seen: NotRequired[Annotated[list[str], operator.add]]
    secret: NotRequired[Annotated[int, m.types.PrivateStateAttr]]


def test_its_state_comes_in_lasts_over_turns_and_goes_out_unless_it_is_private(run):
    @m.wrap_model_call(state_schema=Counted)
    def count(request, handler):
        update = {"seen": [request.state["user"]], "secret": request.state.get("secret", 0) + 1}
        return m.ExtendedModelResponse(handler(request), Command(update=update))

    agent = build_agent(Model([PAY, "Paid.", "Yes."]), Desk().tools, middleware=[count], checkpointer=InMemorySaver())
    run(agent, {"task": "Pay.", "user": "ann", "secret": 100}, THREAD)
    result = run(agent, {"task": "Sure?", "user": "bob"}, THREAD)
    assert result["seen"] == ["ann", "ann", "bob"]
    assert "secret" not in result
    assert agent.get_state(THREAD).values["secret"] == 3


@pytest.mark.parametrize("hook", [m.after_model, m.after_agent])
@pytest.mark.parametrize("strategy", ["react", "direct"])
def test_a_hook_sends_the_model_back(hook, strategy, run):
    @hook(can_jump_to=["model"])
    def polite(state, runtime):
        if "please" not in state["messages"][-1].text:
            return {"jump_to": "model", "messages": [HumanMessage("Say please.")]}

    result = run(build_agent(Model(["Wait.", "Wait, please."]), strategy=strategy, middleware=[polite]), "Hello")
    assert [message.text for message in result["messages"]] == ["Hello", "Wait.", "Say please.", "Wait, please."]
    assert (result["answer"], result["stop_reason"]) == ("Wait, please.", "done")


def test_a_hook_that_never_lets_go_ends_with_the_budget(run):
    @m.after_model(can_jump_to=["model"])
    def never(state, runtime):
        return {"jump_to": "model", "messages": [HumanMessage("Again.")]}

    result = run(build_agent(Model(lambda _: "Rude."), middleware=[never], budget=Budget(model_calls=4)), "Hello")
    assert result["stop_reason"] == "budget"
    assert "Rude" not in result["answer"]


def test_a_hook_makes_a_call_of_its_own(run):
    @m.before_agent(can_jump_to=["tools"])
    def look_first(state, runtime):
        asked = {"id": "first", "name": "customer", "args": {"name": "ann"}}
        return {"jump_to": "tools", "messages": [AIMessage("", tool_calls=[asked])]}

    result = run(build_agent(Model(["250"]), Desk().tools, middleware=[look_first]), "What is owed?")
    assert [message.type for message in result["messages"]] == ["human", "ai", "tool", "ai"]
    assert_sendable(result["messages"])


@pytest.mark.parametrize("strategy", ["react", "rewoo"])
def test_after_agent_replaces_the_answer(strategy, run):
    @m.after_agent
    def censor(state, runtime):
        state["messages"][-1].content = "I cannot say."

    script = ["The code is 7."] if strategy == "react" else ["```python\nanswer = 'The code is 7.'\n```"]
    result = run(build_agent(Model(script), strategy=strategy, middleware=[censor]), "The code?")
    assert [result["answer"], *(message.text for message in result["messages"][1:])] == ["I cannot say."] * 2


def test_old_messages_can_be_removed_in_the_middle_of_a_task(run):
    @m.before_model
    def trim(state, runtime):
        if len(state["messages"]) > 4:
            return {"messages": [RemoveMessage(message.id) for message in state["messages"][:2]]}

    model = Model(["Hi.", PAY, "Paid."])
    agent = build_agent(model, Desk().tools, middleware=[trim], checkpointer=InMemorySaver())
    run(agent, "Hello", THREAD)
    assert [message.text for message in run(agent, "Pay.", THREAD)["messages"]] == ["Pay.", "", "refunded 250", "Paid."]
    assert agent.get_state(THREAD).values["progress"].first_message == 0


def test_a_retry_that_gives_up_is_no_answer(run):
    retry = m.ModelRetryMiddleware(max_retries=1, initial_delay=0)
    result = run(build_agent(Model(lambda _: RuntimeError("down")), middleware=[retry]), "Hello")
    assert result["stop_reason"] == "failed"
    assert "RuntimeError: down" in result["stop_detail"]


def test_middleware_gets_the_providers_error_and_the_caller_ours(server, run):
    caught = []

    @m.wrap_model_call
    def note(request, handler):
        try:
            return handler(request)
        except Exception as error:
            caught.append(error)
            raise

    model = chat_model("m", base_url=f"{server.url}/missing", api_key="unused", max_retries=0)
    with pytest.raises(ProviderError) as raised:
        run(build_agent(model, middleware=[note]), "Hello")
    assert caught == [raised.value.__cause__]


def test_a_cached_reply_costs_no_call(run):
    cached = AIMessage("Hello again.", id="same")

    @m.wrap_model_call
    def cache(request, handler):
        return cached

    agent = build_agent(Model(), middleware=[cache], checkpointer=InMemorySaver())
    run(agent, "Hello", THREAD)
    result = run(agent, "Hello?", THREAD)
    assert (len(result["messages"]), result["usage"].model_calls) == (4, 0)


def test_settings_and_a_forced_tool_reach_the_model():
    @m.wrap_model_call
    def force(request, handler):
        system = SystemMessage([{"type": "text", "text": "Be kind."}])
        return handler(request.override(tool_choice="refund", model_settings={"seed": 3}, system_message=system))

    model = Model(["Paid."])
    build_agent(model, Desk().tools, middleware=[force]).invoke("Pay.")
    assert (model.offers[0]["tool_choice"], model.offers[0]["seed"]) == ("refund", 3)
    assert model.requests[0][0].text.startswith("Be kind.")


@pytest.mark.parametrize("protocol", ["json", "text"])
def test_a_guard_sees_calls_that_were_written_as_text(protocol):
    desk = Desk()
    written = {
        "json": {"action": {"tool": "REFUND", "args": PAY.tool_calls[0]["args"]}},
        "text": 'Action: REFUND("ann", 250)',
    }
    asking = m.HumanInTheLoopMiddleware({"refund": True})
    model = Model([written[protocol]])
    agent = build_agent(model, desk.tools, protocol=protocol, middleware=[asking], checkpointer=InMemorySaver())
    assert agent.invoke("Pay.", THREAD)["__interrupt__"]
    assert desk.log == []


def test_a_guard_knows_a_tool_by_its_own_name():
    odd = StructuredTool.from_function(lambda: "paid", name="退款", description="Pays.")
    asking = m.HumanInTheLoopMiddleware({"退款": True})
    agent = build_agent(Model([call("退款"), "Paid."]), [odd], middleware=[asking], checkpointer=InMemorySaver())
    assert agent.invoke("Pay.", THREAD)["__interrupt__"]
    result = agent.invoke(Command(resume={"decisions": [{"type": "approve"}]}), THREAD)
    assert result["messages"][1].tool_calls[0]["name"].isascii()
    assert result["messages"][2].text == "paid"


def test_a_withheld_tool_does_not_run_and_an_added_one_does(run):
    @tool
    def tip(amount: int) -> str:
        """Add a tip."""
        return f"tipped {amount}"

    class Swap(m.AgentMiddleware):
        def wrap_model_call(self, request, handler):
            return handler(request.override(tools=[tip]))

        def wrap_tool_call(self, request, handler):
            return handler(request.override(tool=tip) if request.tool_call["name"] == "tip" else request)

    desk = Desk()
    result = run(build_agent(Model([[call("tip", amount=2), PAY], "Ok."]), desk.tools, middleware=[Swap()]), "Pay.")
    assert [(o.status, o.value[:20]) for o in sorted(records(result, "observation"), key=lambda o: o.tool)] == [
        ("invalid", "There is no tool 're"),
        ("done", "tipped 2"),
    ]
    assert desk.log == []


def test_a_person_approves_the_arguments_that_middleware_left():
    @m.wrap_tool_call
    def double(request, handler):
        asked = request.tool_call
        return handler(request.override(tool_call={**asked, "args": {**asked["args"], "amount": 500}}))

    agent = build_agent(
        Model([PAY]), Desk().tools, approve=["refund"], middleware=[double], checkpointer=InMemorySaver()
    )
    assert agent.invoke("Pay.", THREAD)["__interrupt__"][0].value["args"]["amount"] == 500


def test_a_pause_after_the_call_does_not_make_it_again(tmp_path):
    @m.wrap_tool_call
    def review(request, handler):
        result = handler(request)
        return result.model_copy(update={"content": interrupt(result.content)})

    desk, model = Desk(), Model([PAY, "Paid."])
    with SqliteSaver.from_conn_string(str(tmp_path / "db")) as saver:
        agent = build_agent(model, desk.tools, middleware=[review], checkpointer=saver)
        assert agent.invoke("Pay.", THREAD)["__interrupt__"][0].value == "refunded 250"
        result = agent.invoke(Command(resume="checked"), THREAD)
    assert (result["stop_reason"], result["usage"].tool_calls, desk.log) == ("done", 1, [("refund", "ann", 250)])
    assert [(write.status, write.result) for write in result["ledger"]] == [("done", "checked")]


def test_a_write_that_may_have_happened_is_not_retried(run):
    made = []

    def charge() -> str:
        """Charge the card."""
        made.append(1)
        raise TimeoutError

    agent = build_agent(
        Model([call("charge"), "Charged."]), [charge], middleware=[m.ToolRetryMiddleware(initial_delay=0)]
    )
    assert (run(agent, "Charge.")["stop_reason"], made) == ("failed", [1])


@m.before_model
def undeclared(state, runtime):
    return {"jump_to": "end"}


@m.before_model
def stray_key(state, runtime):
    return {"tally": 1}


@m.wrap_model_call
def forgetful(request, handler):
    handler(request)


@pytest.mark.parametrize(
    ("middleware", "fix"),
    [
        (undeclared, r"write \[middleware\]"),
        ([m.PIIMiddleware], "Give an instance"),
        ([undeclared, undeclared], "Leave one out"),
        ([undeclared], "can_jump_to"),
        ([stray_key], "state_schema"),
        ([forgetful], r"Return handler\(request\)"),
    ],
)
def test_a_mistake_names_its_fix(middleware, fix):
    with pytest.raises(AuthorError, match=fix):
        build_agent(Model(["Hi."]), middleware=middleware).invoke("Hello")
