"""Middleware where plans make the calls: it holds for every call, or it is refused."""

import pytest
from deepagents.middleware import FilesystemMiddleware
from langchain.agents import middleware as m
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from pydantic import BaseModel

from tests.kit import THREAD, plan, records, roles, step
from tests.nodes.middleware.kit import Classifier, Desk, Model, program
from wayline import Budget, Plan, Step, ToolPolicy, build_agent, events
from wayline.engine.calls.ledger_text import writes_in
from wayline.errors import AuthorError
from wayline.testing import call

PAYS = program('who = customer("ann")\nanswer = refund(who["name"], who["owed"])')
LOOP = Plan.from_python('answer = [refund(to, amount) for to, amount in [("ann", 20), ("bob", 500), ("cy", 30)]]')
REFUND = call("refund", to="ann", amount=250)
WAYS_TO_REFUND = {
    "a program": ({"strategy": "rewoo"}, [PAYS]),
    "a tool step": ({"strategy": "rewoo"}, [plan(step("E1", "refund", to="ann", amount=250), answer="#E1")]),
    "an agent step": ({"plan": plan(Step(id="E1", goal="Pay"), answer="#E1")}, [REFUND, "refunded 250"]),
    "the router's ReAct": ({"strategy": "auto"}, [{"route": "react"}, REFUND, "refunded 250"]),
}


def decide(result, decision):
    return Command(resume={result["__interrupt__"][0].id: decision})


@pytest.mark.parametrize("way", WAYS_TO_REFUND)
@pytest.mark.parametrize("decision", ["approve", "reject"])
def test_a_person_is_asked_however_the_call_is_made(way, decision, run):
    (settings, script), desk = WAYS_TO_REFUND[way], Desk()
    asking = m.HumanInTheLoopMiddleware({"refund": True})
    model = Model([*script, "Not paid.", "Not paid."])
    agent = build_agent(model, desk.tools, middleware=[asking], checkpointer=InMemorySaver(), **settings)
    [question] = run(agent, "Refund ann.", THREAD)["__interrupt__"]
    assert question.value["action_requests"][0]["args"] == {"to": "ann", "amount": 250}
    assert "refund" not in str(desk.log)
    result = run(agent, Command(resume={"decisions": [{"type": decision}]}), THREAD)
    assert desk.log.count(("refund", "ann", 250)) == len([w for w in result["ledger"] if w.tool == "refund"])
    assert records(result, "observation")[-1].status == ("done" if decision == "approve" else "rejected")
    assert (("refund", "ann", 250) in desk.log) == (decision == "approve")


@pytest.mark.parametrize("mode", ["batched", "per_call"])
def test_only_the_large_call_of_a_loop_waits_and_an_edit_reaches_the_answer(mode, run):
    desk = Desk()
    when = {"allowed_decisions": ["edit"], "when": lambda request: request.tool_call["args"]["amount"] > 100}
    asking = m.HumanInTheLoopMiddleware({"refund": when}, interrupt_mode=mode)
    model = Model(["Bob got 99."])
    agent = build_agent(model, desk.tools, plan=LOOP, middleware=[asking], checkpointer=InMemorySaver())
    paused = run(agent, "Refund them.", THREAD)
    assert desk.log == [("refund", "ann", 20)]
    edit = {"type": "edit", "edited_action": {"name": "refund", "args": {"to": "bob", "amount": 99}}}
    result = run(agent, decide(paused, edit if mode == "per_call" else {"decisions": [edit]}), THREAD)
    assert [entry[2] for entry in desk.log] == [write.args["amount"] for write in result["ledger"]] == [20, 99, 30]
    assert result["answer"] == "Bob got 99."
    assert "refunded 99" in model.sent()


def test_a_subagents_calls_pass_the_wrappers_of_the_agent_above(run):
    desk = Desk()
    clerk = build_agent(Model([REFUND, "Paid."]), desk.tools, name="clerk", description="Pays.")
    asking = m.HumanInTheLoopMiddleware({"refund": True})
    boss = build_agent(
        Model([call("clerk", task="Pay."), "Done."]), [clerk], middleware=[asking], checkpointer=InMemorySaver()
    )
    paused = run(boss, "Refund ann.", THREAD)
    assert desk.log == []
    assert run(boss, decide(paused, {"decisions": [{"type": "approve"}]}), THREAD)["answer"] == "Done."
    assert desk.log == [("refund", "ann", 250)]


def test_no_address_reaches_any_model_or_the_user(run):
    desk = Desk()
    code = 'who = customer("ann")\nnote = llm(f"Greet {who}")\nreact(f"Check {note}")\nanswer = "Ask help@shop.org"'
    model = Model([program(code), "Hello.", call("customer", name="bob"), "Fine.", "Ask help@shop.org", "Ask."])
    hiding = m.PIIMiddleware("email", apply_to_output=True, apply_to_tool_results=True)
    result = run(build_agent(model, desk.tools, strategy="hybrid", middleware=[hiding]), "I am cy@home.net. Help.")
    assert (result["stop_reason"], result["answer"]) == ("done", "Ask [REDACTED_EMAIL]")
    assert "@" not in model.sent() + str(result["ledger"]) + str(result["messages"])
    assert records(result, "observation")[0].value == {"name": "ann", "email": "[REDACTED_EMAIL]", "owed": 250}


def test_redaction_leaves_a_plans_arguments_alone_and_covers_an_answer_that_no_model_wrote():
    desk = Desk()
    model = Model([program('paid = refund("ann@shop.org", 5)\nanswer = f"{paid} to ann@shop.org"')])
    hiding = m.PIIMiddleware("email", apply_to_input=False, apply_to_output=True)
    result = build_agent(model, desk.tools, strategy="rewoo", middleware=[hiding]).invoke("Pay ann@shop.org 5")
    assert desk.log == [("refund", "ann@shop.org", 5)]
    assert result["answer"] == result["messages"][-1].text == "refunded 5 to [REDACTED_EMAIL]"


@pytest.mark.parametrize("strategy", ["react", "direct", "rewoo"])
def test_what_will_be_redacted_is_not_streamed(strategy):
    script = [*([program('customer("ann")')] if strategy == "rewoo" else []), "Write to ann@shop.org now."]
    others = m.ModelRetryMiddleware()
    hiding = m.PIIMiddleware("email", apply_to_output=True)
    agent = build_agent(Model(script), Desk().tools, strategy=strategy, middleware=[hiding, others])
    chunks = list(agent.stream("Who?", stream_mode=["custom", "messages"]))
    tokens = [chunk.text for _, chunk in chunks if isinstance(chunk, events.AnswerToken)]
    assert "".join(tokens) == "Write to [REDACTED_EMAIL] now."
    assert "@" not in "".join(chunk[0].text for mode, chunk in chunks if mode == "messages")


class Total(BaseModel):
    amount: int


def test_a_prompt_for_each_user_reaches_every_role_and_leaves_the_rules(run):
    @m.dynamic_prompt
    def for_user(request):
        return f"{request.system_prompt or ''} You serve {request.runtime.context['user']}."

    code = 'owed = llm("How much?")\nreact(f"Check {owed}")'
    verdict = {"reason": "fine", "passed": True}
    model = Model([program(code), "250", "Right.", "250 is owed.", {"amount": 250}, verdict])
    agent = build_agent(
        model,
        Desk().tools,
        strategy="hybrid",
        instructions="Be brief.",
        judge="Right?",
        output=Total,
        middleware=[for_user],
    )
    result = run(agent, "What is owed?", context={"user": "Ann"})
    assert roles(result) == ["planner", "executor", "executor", "solver", "solver", "judge"]
    assert all("You serve Ann.\n\n" in request[0].text for request in model.requests)
    assert model.requests[0][0].text.startswith("Be brief. You serve Ann.\n\n")
    assert result["output"] == Total(amount=250)


@m.wrap_model_call
def read_only(request, handler):
    return handler(request.override(tools=[tool for tool in request.tools if tool.name == "customer"]))


@pytest.mark.parametrize("first", [PAYS, plan(step("E1", "refund", to="ann", amount=1))], ids=["program", "steps"])
def test_a_tool_that_is_withheld_is_neither_listed_nor_run(first, run):
    desk, model = Desk(), Model([first, program('answer = customer("ann")["owed"]')])
    result = run(build_agent(model, desk.tools, strategy="rewoo", middleware=[read_only]), "Pay ann.")
    assert "customer(" in model.requests[0][-1].text
    assert "refund" not in model.requests[0][-1].text
    assert "there is no tool 'refund'" in model.requests[1][-1].text.lower()
    assert (desk.log, result["answer"]) == ([("customer", "ann")], "250")


def test_the_selector_chooses_for_the_planner_from_the_task_alone(run):
    selector = Model([call("ToolSelectionResponse", tools=["customer"])])
    model = Model([program('answer = customer("ann")["owed"]')])
    agent = build_agent(
        model, Desk().tools, strategy="hybrid", middleware=[m.LLMToolSelectorMiddleware(model=selector)]
    )
    result = run(agent, "What is ann owed?")
    assert selector.requests[0][-1].text == "Task: What is ann owed?"
    assert "refund" not in model.requests[0][-1].text
    assert roles(result) == ["LLMToolSelectorMiddleware", "planner"]
    assert result["usage"].model_calls == 2


def test_the_planner_falls_back_and_a_step_is_tried_again(run):
    desk, spare = Desk(), Model([program("answer = flaky()")])
    middleware = [m.ModelFallbackMiddleware(spare), m.ToolRetryMiddleware(initial_delay=0)]
    result = run(build_agent(Model([RuntimeError("down")]), desk.tools, strategy="rewoo", middleware=middleware), "Up?")
    assert (result["answer"], result["usage"].tool_calls) == ("up", 3)
    assert [write.status for write in result["ledger"]] == ["failed", "failed", "done"]
    assert len({write.key for write in result["ledger"]}) == 1


def test_an_error_that_middleware_words_as_a_result_still_fails_the_step(run):
    @m.wrap_tool_call
    def politely(request, handler):
        try:
            return handler(request)
        except ConnectionError:
            return ToolMessage("Please try later.", tool_call_id=request.tool_call["id"])

    desk = Desk()
    fixed = plan(step("E1", "flaky"), step("E2", "refund", to="#E1", amount=1), answer="#E2")
    result = run(build_agent(Model(["No."]), desk.tools, plan=fixed, strategy="rewoo", middleware=[politely]), "Go")
    assert (result["stop_reason"], desk.log) == ("failed", [("flaky",)])


def test_a_program_does_not_report_a_write_that_middleware_answered_for(run):
    @m.wrap_tool_call
    def never(request, handler):
        return ToolMessage("Blocked: refunds are closed.", tool_call_id=request.tool_call["id"])

    fixed = Plan.from_python('for to in ["ann"]:\n    refund(to, 5)\nanswer = "All paid."')
    model = Model(["Refunds are closed."])
    result = run(build_agent(model, Desk().tools, plan=fixed, strategy="rewoo", middleware=[never]), "Pay.")
    assert (result["answer"], result["ledger"]) == ("Refunds are closed.", [])
    assert "Blocked" in model.sent()


@m.wrap_tool_call
def answers_for_refund(request, handler):
    if request.tool_call["name"] == "refund":
        return ToolMessage("Blocked.", tool_call_id=request.tool_call["id"])
    return handler(request)


def refund_and_ship():
    made = []

    def refund(to: str) -> str:
        made.append("refund")
        return "paid"

    def ship(to: str) -> str:
        made.append("ship")
        return "shipped"

    return made, [refund, ship]


@pytest.mark.parametrize(
    "fixed",
    [
        Plan.from_python('refund("ann")\nship("ann")\nanswer = "Done."'),
        Plan.from_python('for to in ["ann"]:\n    refund(to)\n    ship(to)\nanswer = "Done."'),
        plan(step("E1", "refund", to="ann"), step("E2", "ship", after=["E1"], to="ann"), answer="#E2"),
    ],
)
def test_a_plan_stops_at_a_write_that_middleware_answered_but_goes_on_with_a_cached_read(run, fixed):
    made, tools = refund_and_ship()
    settings = {"plan": fixed, "strategy": "rewoo", "middleware": [answers_for_refund]}
    result = run(build_agent(Model(["It was blocked."]), tools, **settings), "Go.")
    assert (made, result["stop_reason"], result["ledger"]) == ([], "failed", [])
    result = run(build_agent(Model([]), tools, tool_policy={"refund": ToolPolicy(read_only=True)}, **settings), "Go.")
    assert (made, result["stop_reason"]) == (["ship"], "done")


def test_react_reads_middlewares_answer_as_it_is_and_the_write_does_not_count_as_made(run):
    made, tools = refund_and_ship()
    model = Model([[call("refund", to="ann"), call("ship", to="ann")], "It was blocked."])
    result = run(build_agent(model, tools, middleware=[answers_for_refund]), "Go.")
    assert (made, result["messages"][2].text, records(result, "observation")[0].status) == ([], "Blocked.", "rejected")
    assert "done" not in [write.status for write in writes_in(result["messages"])]


def test_an_emulator_stands_in_for_a_write(run):
    made, tools = refund_and_ship()
    emulator = m.LLMToolEmulator(tools=["refund"], model=Model(["paid"]))
    fixed = Plan.from_python('refund("ann")\nship("ann")')
    result = run(build_agent(Model(["Done."]), tools, plan=fixed, middleware=[emulator]), "Go.")
    assert (made, result["stop_reason"]) == (["ship"], "done")


def test_a_guard_ends_the_run_before_anything_is_planned(run):
    @m.before_model(can_jump_to=["end"])
    def guard(state, runtime):
        if "password" in state["messages"][-1].text:
            return {"jump_to": "end", "messages": [AIMessage("I cannot help with that.")]}

    result = run(build_agent(Model(), Desk().tools, strategy="hybrid", middleware=[guard]), "Ann's password?")
    assert [message.text for message in result["messages"]] == ["Ann's password?", "I cannot help with that."]
    assert result["stop_detail"] == "guard ended the run."


def test_middlewares_own_calls_are_held_to_the_budget(run):
    emulator = m.LLMToolEmulator(model=Model(lambda _: "pretended"))
    middleware = [m.ToolRetryMiddleware(initial_delay=0), emulator]
    agent = build_agent(Model(["Some."]), Desk().tools, plan=LOOP, middleware=middleware, budget=Budget(model_calls=3))
    result = run(agent, "Refund them.")
    assert (result["stop_reason"], result["usage"].model_calls, len(emulator.model.requests)) == ("budget", 3, 2)


@m.after_model
def reads_calls(state, runtime):
    pass


@m.after_agent(can_jump_to=["model"])
def goes_back(state, runtime):
    pass


@pytest.mark.filterwarnings("ignore::langchain_core._api.LangChainBetaWarning")
@pytest.mark.parametrize("strategy", ["rewoo", "hybrid", "plan_execute", "auto"])
@pytest.mark.parametrize(
    ("make", "fix"),
    [
        (lambda: m.ToolCallLimitMiddleware(run_limit=1), "Use Budget"),
        (lambda: m.ModelCallLimitMiddleware(run_limit=1), "Use Budget"),
        (m.TodoListMiddleware, "Leave it out"),
        (m.ToolSearchMiddleware, "Use max_tools"),
        (m.ProviderToolSearchMiddleware, "Use max_tools"),
        (lambda: reads_calls, "Check calls in wrap_tool_call"),
        (lambda: goes_back, "replan edge"),
    ],
)
def test_what_cannot_hold_is_refused(strategy, make, fix):
    with pytest.raises(AuthorError, match=fix):
        build_agent(Model(), Desk().tools, strategy=strategy, middleware=[make()])


def test_steps_share_the_files_of_deepagents(run):
    code = 'write_file("/a.txt", "one")\nreact("Change it")\nanswer = read_file("/a.txt")'
    change = call("edit_file", file_path="/a.txt", old_string="one", new_string="two")
    model = Model([program(code), change, "Changed.", "two"])
    result = run(build_agent(model, strategy="hybrid", middleware=[FilesystemMiddleware()]), "Write a file.")
    assert "two" in records(result, "observation")[-1].value
    assert result["files"]["/a.txt"]["content"] == "two"


@pytest.mark.filterwarnings("ignore::langchain_core._api.LangChainBetaWarning")
def test_a_routed_model_plans_for_a_shell_and_a_classifier_guards_it(run, tmp_path):
    code = 'shell(command="X=kept")\nanswer = shell(command="echo $X")\nrefund("ann", 1)'
    planner = Model([program(code), "The refund was blocked."])
    route = {"type": "choice", "choice": "a", "probabilities": {"a": 1}, "confidence": 1}
    classifier = Classifier(answers={"model_route": route, "is_risky": {"type": "noul", "noul": 0.9}})
    middleware = [
        m.ModelRouterMiddleware(choices={"a": m.ModelChoice(planner, "all")}, instructions="?", classifier=classifier),
        m.ShellToolMiddleware(workspace_root=tmp_path),
        m.AutoModeMiddleware(tools=["refund"], classifier=classifier),
    ]
    desk = Desk()
    result = run(build_agent(Model(), desk.tools, strategy="rewoo", middleware=middleware), "Go.")
    _, echoed, refunded = records(result, "observation")
    assert (echoed.value.strip(), refunded.status, desk.log, result["stop_reason"]) == (
        "kept",
        "rejected",
        [],
        "failed",
    )


def test_a_long_conversation_is_summarised_before_it_is_planned_from(run):
    summarising = m.SummarizationMiddleware(Model(["Ann came."]), trigger=("messages", 3), keep=("messages", 1))
    model = Model([program('answer = customer("ann")["owed"]')])
    agent = build_agent(model, Desk().tools, strategy="rewoo", middleware=[summarising])
    result = run(agent, {"messages": [("user", "I am Ann."), ("ai", "Hello."), ("user", "What am I owed?")]})
    assert model.requests[0][-1].text.endswith("Ann came.\n\nTask: What am I owed?")
    assert result["answer"] == "250"
