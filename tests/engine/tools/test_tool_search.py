"""With many tools, a model is sent those that a search finds, among those that middleware allows."""

import json

import pytest
from langchain.agents import middleware as m
from langchain_core.messages import AIMessage
from langchain_core.tools import StructuredTool, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from benchmarks import tool_search
from tests.kit import THREAD, plan, records, step
from tests.nodes.middleware.kit import Model, program
from wayline import Plan, Step, Strategy, build_agent
from wayline.engine.model.profile import profile_of
from wayline.errors import AuthorError
from wayline.models.grammar import GrammarDialect
from wayline.testing import call

THINGS = "invoice parcel ticket badge lease permit voucher shift recipe sensor domain poster kennel ferry violin"
VERBS = "get list create delete archive rename export share lock audit"
IN_JSON = Strategy.named("hybrid", replan="always")
TASK = "Show me invoice 7."
SCHEMA = {
    "type": "object",
    "properties": {"number": {"type": "integer"}, "reason": {"type": "string", "default": ""}},
    "required": ["number"],
}


class Office:
    """150 tools that keep a log of their calls."""

    def __init__(self):
        self.log = []
        self.tools = [self._tool(verb, thing) for thing in THINGS.split() for verb in VERBS.split()]

    def _tool(self, verb, thing):
        def work(number: int, reason: str = "") -> str:
            self.log.append(f"{verb}_{thing}")
            return f"{verb} {thing} {number}: ok"

        about = f"{verb.title()} one {thing}. " + "It works in the current workspace, under the caller's rights. " * 4
        return StructuredTool(func=work, name=f"{verb}_{thing}", description=about, args_schema=SCHEMA)


@pytest.fixture(scope="module")
def shared_office():
    return Office()


@pytest.fixture
def office(shared_office):
    shared_office.log.clear()
    return shared_office


def whole(model, number):
    """All that a request held: its messages, tools, schema and grammar."""
    return json.dumps([[message.content for message in model.requests[number]], model.offers[number]])


def everything(model):
    return "".join(whole(model, number) for number in range(len(model.requests)))


def withholding(is_withheld):
    @m.wrap_model_call
    def withhold(request, handler):
        return handler(request.override(tools=[tool for tool in request.tools if not is_withheld(tool.name)]))

    return withhold


NO_DELETES = withholding(lambda name: name.startswith("delete_"))


@pytest.mark.parametrize("role", tool_search.ROLES)
def test_a_first_request_is_at_most_a_fifth_of_its_size_with_every_tool(role, office):
    small, large = (
        tool_search.first_request(
            build_agent(tool_search.FirstRequest(), office.tools, max_tools=most, **tool_search.ROLES[role]), TASK
        )
        for most in (40, None)
    )
    assert "get_invoice" in small
    assert len(small) <= len(large) / 5


def test_up_to_the_limit_every_tool_is_sent_and_nothing_searches(office):
    model = Model(["Hello."])
    build_agent(model, office.tools[:40]).invoke(TASK)
    assert model.tool_names(0) == sorted(tool.name for tool in office.tools[:40])


@pytest.mark.parametrize("most", [0, -1, 1.5, True, "40"])
def test_a_limit_that_is_no_count_is_refused(most):
    with pytest.raises(AuthorError, match="max_tools"):
        build_agent(Model(), max_tools=most)


def test_react_searches_and_what_it_finds_is_added_at_the_end(office, run):
    model = Model([call("search_tools", query="lock a kennel"), call("lock_kennel", number=1), "Locked."])
    result = run(build_agent(model, office.tools), TASK)
    first, second, third = ([tool["function"] for tool in offer["tools"]] for offer in model.offers)
    assert "lock_kennel" not in model.tool_names(0)
    assert "lock_kennel" in model.tool_names(1)
    assert second[: len(first)] == first
    assert third == second
    assert (result["stop_reason"], office.log) == ("done", ["lock_kennel"])


def test_a_tool_that_was_not_sent_runs_and_one_called_wrongly_is_sent(office):
    model = Model([[call("lock_kennel", number=1), call("audit_ferry", id=2)], "Ok."])
    build_agent(model, office.tools).invoke(TASK)
    assert office.log == ["lock_kennel"]
    assert "audit_ferry" in model.tool_names(1)


@pytest.mark.parametrize("query", ["", "zzz", '" OR * NEAR(', "退款", 7])
def test_a_search_that_finds_nothing_says_so(query, office):
    result = build_agent(Model([call("search_tools", query=query), "Ok."]), office.tools).invoke(TASK)
    assert records(result, "observation")[0].value.startswith("Nothing matches.")


def test_what_was_found_lasts_over_a_pause_and_a_new_subject_adds_to_it(office, run):
    model = Model([call("search_tools", query="lock_kennel"), call("lock_kennel", number=1), "Locked.", "Ok."])

    def agent():
        return build_agent(model, office.tools, approve=lambda call: True, checkpointer=saver)

    saver = InMemorySaver()
    [question] = run(agent(), TASK, THREAD)["__interrupt__"]
    assert question.value["name"] == "lock_kennel"
    run(agent(), Command(resume={question.id: {"type": "approve"}}), THREAD)
    run(agent(), "Now export violin 2.", THREAD)
    assert model.tool_names(2) == model.tool_names(1)
    assert {"export_violin", *model.tool_names(2)} <= set(model.tool_names(3))


def test_a_tool_of_the_users_keeps_the_name_of_the_search(office):
    def search_tools(query: str) -> str:
        """Search the shed."""
        return "a rake"

    model = Model([call("search_tools", query="rake"), "Ok."])
    result = build_agent(model, [*office.tools, search_tools]).invoke(TASK)
    assert "more_search_tools" in model.tool_names(0)
    assert records(result, "observation")[0].value == "a rake"


SEARCHES = {
    "program": ("hybrid", program('search_tools("lock a kennel")'), program("answer = lock_kennel(1)")),
    "steps": (
        Strategy.named("hybrid", replan="always"),
        plan(step("E1", "search_tools", query="lock a kennel")),
        plan(step("E1", "lock_kennel", number=1), answer="#E1"),
    ),
}


@pytest.mark.parametrize("form", SEARCHES)
@pytest.mark.parametrize("falls_back", [False, True])
def test_a_planner_searches_and_plans_again(form, falls_back, office, run):
    strategy, *replies = SEARCHES[form]
    model, middleware = Model(replies), [m.ModelFallbackMiddleware(spare := Model())] if falls_back else []
    result = run(build_agent(model, office.tools, strategy=strategy, middleware=middleware), TASK)
    assert ["- lock_kennel(" in request[-1].text for request in model.requests] == [False, True]
    assert (result["answer"], office.log) == ("lock kennel 1: ok", ["lock_kennel"])
    assert not (falls_back and spare.requests)


def test_a_plan_that_searches_runs_none_of_its_other_calls(office):
    model = Model([program('delete_invoice(7)\nsearch_tools("kennel")'), program("answer = get_invoice(7)")])
    build_agent(model, office.tools, strategy="rewoo").invoke(TASK)
    assert office.log == ["get_invoice"]


def test_a_planner_that_only_searches_fails(office):
    things = iter(THINGS.split()[1:])
    model = Model(lambda messages: program(f'search_tools("{next(things)}")'))
    assert build_agent(model, office.tools, strategy="rewoo").invoke(TASK)["stop_reason"] == "failed"


def test_a_later_plan_is_shown_what_an_earlier_one_found(office):
    _, search, lock = SEARCHES["program"]
    model = Model([search, lock, program("answer = lock_kennel(2)")])
    agent = build_agent(model, office.tools, strategy="hybrid", checkpointer=InMemorySaver())
    agent.invoke(TASK, THREAD)
    assert len(agent.invoke("Again, for 2.", THREAD)["messages"]) == 4
    assert "- lock_kennel(" in model.requests[2][-1].text


@pytest.mark.parametrize("approve", [["lock_kennel"], {"lock_kennel": lambda call: True}], ids=["name", "rule"])
def test_a_tool_that_the_planner_was_not_shown_still_needs_its_approval(approve, office):
    model = Model([program("answer = lock_kennel(1)")])
    agent = build_agent(model, office.tools, strategy="hybrid", approve=approve, checkpointer=InMemorySaver())
    assert agent.invoke(TASK, THREAD)["__interrupt__"]
    assert office.log == []


def test_a_search_alone_repairs_no_step(office):
    def pay(amount: int) -> str:
        """Pay."""
        raise ValueError("closed")

    model = Model([call("search_tools", query="kennel"), "Paid.", "It was not paid."])
    fixed, strategy = plan(step("E1", "pay", amount=1), answer="#E1"), Strategy.named("hybrid", replan="never")
    result = build_agent(model, [*office.tools, pay], plan=fixed, strategy=strategy).invoke("Pay.")
    assert result["stop_reason"] == "failed"


def test_a_router_that_has_not_seen_every_tool_does_not_rule_them_out(office):
    model = Model([{"reason": "nothing fits", "route": "direct"}, "Hello."])
    assert records(build_agent(model, office.tools, strategy="auto").invoke(TASK), "route")[0].to == "react"


@pytest.mark.parametrize(("strategy", "reply"), [("react", "Ok."), ("rewoo", program("answer = get_invoice(7)"))])
def test_middleware_sees_every_tool_and_its_own_are_sent(strategy, reply, office, run):
    seen = []

    @tool
    def jot(text: str) -> str:
        """Keep a note."""
        return "kept"

    class Notes(m.AgentMiddleware):
        tools = (jot,)

        def wrap_model_call(self, request, handler):
            seen.append([tool.name for tool in request.tools])
            return handler(request.override(system_prompt="Prefer audit_ferry."))

    model = Model([reply])
    run(build_agent(model, office.tools, strategy=strategy, middleware=[Notes()]), TASK)
    assert seen == [["jot", *(tool.name for tool in office.tools)]]
    assert "Keep a note." in whole(model, 0)
    assert "Audit one ferry." in whole(model, 0)
    assert "Lock one kennel." not in whole(model, 0)


def test_a_tool_that_middleware_adds_to_a_turn_is_sent_and_runs(office, run):
    @tool
    def tip(amount: int) -> str:
        """Add a tip."""
        return f"tipped {amount}"

    class Adds(m.AgentMiddleware):
        def wrap_model_call(self, request, handler):
            return handler(request.override(tools=[*request.tools, tip]))

        def wrap_tool_call(self, request, handler):
            return handler(request.override(tool=tip))

    model = Model([call("tip", amount=2), "Ok."])
    result = run(build_agent(model, office.tools, middleware=[Adds(), NO_DELETES]), TASK)
    assert {"tip", "search_tools", "get_invoice"} <= set(model.tool_names(0))
    assert records(result, "observation")[0].value == "tipped 2"


@pytest.mark.parametrize("protocol", ["native", "json", "text"])
def test_react_is_never_told_of_a_withheld_tool(protocol, office, run):
    def says(name, **args):
        if protocol == "native":
            return call(name, **args)
        if protocol == "text":
            return f"Thought: Try.\nAction: {name}\nAction Input: {json.dumps(args)}"
        return {"thought": "Try.", "action": name, "action_input": args}

    searches = [says("search_tools", query=query) for query in ("delete kennel", "zzz")]
    last = {"native": "No.", "text": "Final Answer: No.", "json": {"thought": "", "answer": "No."}}[protocol]
    model = Model([*searches, says("delet_invoice", number=7), last])
    result = run(build_agent(model, office.tools, protocol=protocol, middleware=[NO_DELETES]), "Delete invoice 7.")
    assert [observation.status for observation in records(result, "observation")] == ["done", "done", "invalid"]
    assert "lock_kennel" in everything(model)
    assert "delete_" not in everything(model)


@m.wrap_model_call
def rebuilds(request, handler):
    [reply] = handler(request).result
    return AIMessage(reply.content, tool_calls=reply.tool_calls)


@pytest.mark.parametrize(
    "outer", [[], [rebuilds], [m.PIIMiddleware("email", apply_to_output=True)]], ids=["alone", "wrapper", "hook"]
)
def test_a_withheld_tool_is_not_run_or_found_even_if_the_reply_is_built_anew(outer, office, run):
    calls = [*call("delete_invoice", number=7).tool_calls, *call("search_tools", query="delete").tool_calls]
    model = Model([AIMessage("For ann@shop.org.", tool_calls=calls), "No."])
    result = run(build_agent(model, office.tools, middleware=[*outer, NO_DELETES]), TASK)
    assert office.log == []
    assert "delete_" not in next(o.value for o in records(result, "observation") if o.tool == "search_tools")


@pytest.mark.parametrize("strategy", ["react", "rewoo"])
def test_if_middleware_leaves_few_all_of_them_are_sent(strategy, office):
    model = Model(["Ok." if strategy == "react" else program("answer = get_violin(1)")])
    middleware = [withholding(lambda name: "violin" not in name)]
    build_agent(model, office.tools, strategy=strategy, middleware=middleware).invoke(TASK)
    assert all(f"{verb.title()} one violin." in whole(model, 0) for verb in VERBS.split())
    assert "search_tools" not in whole(model, 0)
    assert "_invoice" not in whole(model, 0)


@pytest.mark.parametrize("most", [40, None])
@pytest.mark.parametrize("form", ["program", "steps", "grammar"])
def test_a_planner_is_never_told_of_a_withheld_tool(form, most, office, run):
    def calls(name, **args):
        if form == "steps":
            return plan(step("E1", name, **args), answer="#E1")
        return program(f"answer = {name}({next(iter(args.values()))!r})")

    searches = [calls("search_tools", query=query) for query in ("delete kennel", "zzz") if most]
    model = Model([*searches, calls("delet_invoice", number=1), calls("get_invoice", number=1), "Ok.", "Ok."])
    profile_of(model).dialect = GrammarDialect if form == "grammar" else None
    strategy = IN_JSON if form == "steps" else "rewoo"
    run(build_agent(model, office.tools, strategy=strategy, middleware=[NO_DELETES], max_tools=most), "Delete invoice.")
    assert office.log == ["get_invoice"]
    assert ("grammar" in model.offers[0]) == (form == "grammar")
    assert "delete_" not in everything(model)


@pytest.mark.parametrize("first", [program("answer = delete_invoice()"), plan(step("E1", "delete_invoice", number=7))])
def test_a_plan_that_guesses_a_withheld_tool_is_sent_back(first, office):
    model = Model([first, program("answer = get_invoice(7)")])
    build_agent(model, office.tools, strategy="rewoo", middleware=[NO_DELETES]).invoke(TASK)
    assert office.log == ["get_invoice"]
    assert "here is no tool 'delete_invoice'" in model.requests[1][-1].text
    assert "Delete one" not in everything(model)


def test_a_replan_keeps_the_finished_step_of_a_tool_that_is_now_withheld(office):
    first, then = step("E1", "delete_invoice", number=7), step("E2", "get_invoice", after=["E1"], number=8)
    model = Model([plan(first, then), plan(then, answer="#E2")])
    once = withholding(lambda name: name in office.log)
    result = build_agent(model, office.tools, strategy=IN_JSON, middleware=[once]).invoke(TASK)
    assert (result["stop_reason"], office.log) == ("done", ["delete_invoice", "get_invoice"])


@pytest.mark.parametrize("strategy", ["plan_execute", "auto"])
def test_routers_and_planners_of_goals_are_not_told_either(strategy, office):
    eraser = build_agent(Model(), name="delete_all", description="Erases.")
    first = Plan(steps=[Step(id="E1", goal="Look.")]) if strategy == "plan_execute" else {"route": "react"}
    model = Model([first, "Ok.", "Ok."])
    build_agent(model, [*office.tools, eraser], strategy=strategy, middleware=[NO_DELETES]).invoke("Delete invoice 7.")
    assert "get_invoice" in whole(model, 0)
    assert "delete_" not in everything(model)
