import threading
from dataclasses import replace

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START
from langgraph.types import Command, interrupt

from examples import by_hand
from tests.graphs.test_strategies import goals
from tests.graphs.test_workflow import flow_of
from tests.kit import THREAD, Shop, plan, records, said, statuses, step
from wayline import Budget, NodeRuntime, Step, Strategy, ToolPolicy, build_agent
from wayline.engine.calls.ledger_text import summary
from wayline.errors import ProviderError
from wayline.events import Write
from wayline.nodes import Toolbox
from wayline.testing import ScriptedModel, call

REPLANS = Strategy.named("hybrid", repair=False)


class Account:
    def __init__(self, marked=False):
        self.money, self.outages = 100, 1

        def balance() -> int:
            return self.money

        def rate(source: str = "a") -> int:
            self.outages -= 1
            if self.outages >= 0:
                raise ValueError("down")
            return 1

        def deposit(amount: int) -> str:
            self.money += amount
            return "ok"

        self.tools = [ToolPolicy(read_only=marked)(balance), rate, deposit]


def chain(*steps, answer=None):
    return plan(
        *(s.model_copy(update={"after": [b.id for b in steps[:n][-1:]]}) for n, s in enumerate(steps)), answer=answer
    )


def ledger(result):
    return [str(write) for write in result["ledger"]]


def mail_and_ask(state, runtime: NodeRuntime):
    runtime.call(Shop().tools[2], {"to": "a"})
    interrupt("Go on?")


def test_the_state_has_the_writes_of_a_paused_node_that_has_since_been_renamed():
    saver = InMemorySaver()
    flow_of((START, "old"), ("old", END), old=mail_and_ask).compile(saver).invoke({"q": "go"}, THREAD)
    state = flow_of((START, "new"), ("new", END), new=mail_and_ask).compile(saver).get_state(THREAD)
    assert [write.tool for write in state.values["ledger"]] == ["mail"]


def test_a_paused_result_has_the_writes_of_the_paused_node_though_its_sibling_has_finished(run):
    flow = flow_of((START, "asks"), (START, "ends"), ("asks", END), ("ends", END), asks=mail_and_ask)
    result = run(flow.compile(checkpointer=InMemorySaver()), {"q": "go"}, THREAD)
    assert (result["log"], [write.tool for write in result["ledger"]]) == (["ends"], ["mail"])


def test_the_state_has_the_writes_of_a_node_that_returned_just_before_a_crash():
    class Crashing(InMemorySaver):
        def put(self, *args):
            if shop.log:
                raise OSError("The disk is full.")
            return super().put(*args)

    mails = plan(step("E1", "mail", to="a"), answer="#E1")
    agent = build_agent(ScriptedModel([]), (shop := Shop()).tools, plan=mails, checkpointer=Crashing())
    with pytest.raises(OSError, match="full"):
        agent.invoke({"task": "go"}, THREAD)
    state = agent.get_state(THREAD)
    assert (state.next, [write.status for write in state.values["ledger"]]) == ((), ["done"])


def test_whoever_takes_over_from_a_failed_step_sees_its_writes_and_repeats_none(run):
    first = [goals("mail all"), call("mail", to="1"), call("mail", to="2"), call("mail", to="3")]
    second = [goals("mail the rest", start=2), call("mail", to="2"), call("mail", to="3"), "sent", "All sent."]
    with ScriptedModel([*first, *second]) as model:
        strategy = Strategy.named("plan_execute", step_turns=2)
        result = run(build_agent(model, (shop := Shop()).tools, strategy=strategy), "go")
    assert shop.log == [("mail", "1"), ("mail", "2"), ("mail", "3")]
    assert all('mail(to="2") -> sent to 2' in said(model.requests[n]) for n in (4, 5, -1))
    assert "already made (1 time)" in model.requests[6][-1].text and len(result["ledger"]) == 3


def test_a_model_that_was_told_can_still_make_a_write_again(run):
    script = [call("mail", to="a"), "no", "Lesson.", call("mail", to="a"), call("mail", to="a"), "yes"]
    result = run(build_agent(ScriptedModel(script), (shop := Shop()).tools, judge=lambda a: a == "yes"), "go")
    assert ([o.status for o in records(result, "observation")], len(shop.log)) == (["done", "held", "done"], 2)


@pytest.mark.parametrize(
    "then",
    [
        [call("charge", order="A7"), "Done."],
        [call("charge", order="a7"), "Done."],
        ["CANNOT: no", plan(step("E2", "charge", order="A7"), step("E3", "add", a=1, b=1))],
    ],
)
def test_a_key_is_the_same_through_repair_and_replan(run, then):
    keys = []

    def charge(order: str, idempotency_key: str) -> str:
        keys.append(idempotency_key)
        if len(keys) == 1:
            raise TimeoutError
        return "charged"

    with ScriptedModel([plan(step("E1", "charge", order="A7")), *then, "Charged."]) as model:
        result = run(build_agent(model, [charge, *Shop().tools], strategy="hybrid"), "go")
    assert (len(keys), len(set(keys)), result["stop_reason"]) == (2, 1, "done")
    assert [write.status for write in result["ledger"][:2]] == ["unknown", "done"]


@pytest.mark.parametrize("strategy", ["react", "hybrid"])
def test_an_unknown_outcome_is_not_tried_again_and_the_run_is_not_done(run, strategy):
    charged, once = [], plan(step("E1", "charge"))

    def charge() -> None:
        charged.append(1)
        threading.Event().wait(1)

    script = [call("charge"), call("charge"), "Charged."] if strategy == "react" else [once, once, "Charged."]
    result = run(
        build_agent(ScriptedModel(script), [charge], strategy=strategy, tool_policy=ToolPolicy(timeout=0.1)), "go"
    )
    assert (charged, ledger(result), result["stop_reason"]) == ([1], ["unknown: charge()"], "failed")
    assert "Check whether this took effect: charge()" in result["stop_detail"]


@pytest.mark.parametrize("marked", [False, True])
@pytest.mark.parametrize("ids", [("E2", "E3", "E4"), ("E5", "E6", "E7")])
def test_a_read_is_not_reused_across_a_write(run, marked, ids):
    first = chain(step("E1", "balance"), step("E2", "rate"), step("E3", "deposit", amount=50), step("E4", "balance"))
    rest = [step(ids[0], "rate", source="b"), step(ids[1], "deposit", amount=50), step(ids[2], "balance")]
    model = ScriptedModel([first, chain(*rest, answer=f"#E1 before, #{ids[2]} after")])
    assert run(build_agent(model, Account(marked).tools, strategy=REPLANS), "go")["answer"] == "100 before, 150 after"


@pytest.mark.parametrize("restated", [[], [step("E1", "deposit", amount=50)], [step("E7", "deposit", amount=50)]])
def test_two_planned_deposits_stay_two(run, restated):
    first = chain(step("E1", "deposit", amount=50), step("E2", "rate"), step("E3", "deposit", amount=50))
    second = chain(*restated, step("E8", "rate", source="b"), step("E9", "deposit", amount=50))
    result = run(
        build_agent(ScriptedModel([first, second, "ok"]), (account := Account()).tools, strategy=REPLANS), "go"
    )
    assert (account.money, result["stop_reason"]) == (200, "done")


def test_a_repeat_that_could_mean_either_goes_back_to_the_planner(run):
    first = chain(step("E1", "balance"), step("E2", "deposit", amount=50))
    meant = plan(Step(id="E3", tool="balance", again=True), answer="#E3")
    with ScriptedModel([first, "CANNOT: the new balance", plan(step("E3", "balance")), meant]) as model:
        result = run(build_agent(model, Account().tools, strategy="hybrid"), "go")
    assert '"again": true' in model.requests[3][-1].text and result["answer"] == "150"
    assert result["plan"].to_data()["version"] == 2


def test_the_next_attempt_gets_the_results_of_the_writes_that_it_restates(run):
    steps = chain(step("E1", "balance"), step("E2", "deposit", amount=50), step("E3", "balance"))
    with ScriptedModel([steps, "no", "Lesson.", steps, "yes"]) as model:
        account = Account(marked=True)
        result = run(build_agent(model, account.tools, strategy="rewoo", judge=lambda a: a == "yes"), "go")
    assert "deposit(amount=50) -> ok" in said(model.requests[3]) and (account.money, result["passed"]) == (150, True)
    assert "-> 100\ndeposit(amount=50) (not run again: this is its earlier result) -> ok" in said(model.requests[4])


def test_one_goal_for_two_specialists_runs_for_both(run):
    team = [build_agent(ScriptedModel([name]), name=name, description="Helps.") for name in "ab"]
    both = [Step(id=f"E{n}", agent=name, goal="Review it.") for n, name in enumerate("ab", 1)]
    model = ScriptedModel([plan(*both), plan(both[1]), "ok"])
    result = run(build_agent(model, team, strategy=Strategy.named("plan_execute", replan="always")), "go")
    assert [record.value for record in records(result, "step")] == ["a", "b"]


@pytest.mark.parametrize(
    ("repair", "status"),
    [
        ([call("stock", sku="K7"), "CANNOT: only K7"], "failed"),
        ([call("look"), "Done."], "failed"),
        ([call("stock", sku="K7"), "40"], "done"),
    ],
)
def test_a_repair_counts_only_if_it_did_the_steps_job(run, repair, status):
    @ToolPolicy(read_only=True)
    def look() -> str:
        return "all well"

    fixed = plan(step("E1", "stock", sku="Lima"), answer="Lima: #E1")
    with ScriptedModel([*repair, "The solver's word."]) as model:
        strategy = Strategy.named("hybrid", max_replans=0)
        result = run(build_agent(model, [look, *Shop().tools], plan=fixed, strategy=strategy), "go")
    assert (statuses(result), result["answer"]) == ({"E1": status}, "The solver's word.")
    assert status == "failed" or 'stock(sku="K7") (changed from the plan) -> 40' in said(model.requests[-1])


def test_the_solver_and_the_ledger_get_the_arguments_that_a_person_gave(run):
    model, fixed = ScriptedModel(["Paid 10."]), plan(step("E1", "deposit", amount=1000), answer="Paid 1000: #E1")
    agent = build_agent(model, Account().tools, plan=fixed, approve=["deposit"], checkpointer=InMemorySaver())
    (question,) = run(agent, "go", THREAD)["__interrupt__"]
    edit = {"type": "edit", "edited_action": {"name": "deposit", "args": {"amount": 10}}}
    result = run(agent, Command(resume={question.id: edit}), THREAD)
    assert (result["answer"], ledger(result)) == ("Paid 10.", ["done: deposit(amount=10)"])
    told = said(model.requests[0])
    assert "deposit(amount=10) (a person changed it from deposit(amount=1000)" in told and told.count("1000") == 1


@pytest.mark.parametrize("in_workflow", [False, True])
def test_the_ledger_shows_at_a_pause_and_after_an_error(run, in_workflow):
    fixed = chain(step("E1", "add", a=1, b=1), step("E2", "mail", to="ann"))
    graph = build_agent(ScriptedModel([ProviderError("down")]), Shop().tools, plan=fixed, approve=["mail"])
    if in_workflow:
        graph = flow_of((START, "x"), ("x", END), x={"agent": graph, "task": "go", "into": "a"}).compile()
    graph = graph.copy({"checkpointer": InMemorySaver()})
    paused = run(graph, {"task": "go", "q": "go"}, THREAD)
    assert ledger(paused) == ledger(graph.get_state(THREAD).values) == ["done: add(a=1, b=1)"]
    with pytest.raises(ProviderError) as raised:
        run(graph, Command(resume={paused["__interrupt__"][0].id: {"type": "approve"}}), THREAD)
    assert [write.tool for write in raised.value.ledger] == ["add", "mail"]
    assert list(raised.value.ledger) == graph.get_state(THREAD).values["ledger"]


def test_each_task_of_a_thread_and_each_hand_wired_run_has_its_own_ledger(run):
    model = ScriptedModel([call("mail", to="a"), "ok", "hello"])
    agent = build_agent(model, Shop().tools, checkpointer=InMemorySaver())
    assert [ledger(run(agent, task, THREAD)) for task in "ab"] == [['done: mail(to="a")'], []]
    assert run(by_hand.build(ScriptedModel([call("calculator", expression="1"), "1"])), "go")["ledger"] == []


def test_a_tool_that_pauses_itself_is_one_write(run):
    def ask() -> str:
        return interrupt("sure?")

    agent = build_agent(ScriptedModel([call("ask"), "ok"]), [ask], checkpointer=InMemorySaver())
    assert ledger(run(agent, "go", THREAD)) == []
    assert ledger(run(agent, Command(resume="yes"), THREAD)) == ["done: ask()"]


def test_the_caller_of_a_subagent_that_stopped_short_is_told_of_its_writes(run):
    script = [call("mail", to="a"), call("mail", to="a"), "so far", call("mail", to="a"), "sent"]
    helper = build_agent(
        ScriptedModel(script), (shop := Shop()).tools, name="h", description="Mails.", strategy=Strategy(max_repeats=1)
    )
    with ScriptedModel([call("h", task="mail"), call("h", task="again"), "ok"]) as model:
        result = run(build_agent(model, [helper]), "go")
    assert 'mail(to="a") -> sent to a' in model.requests[1][-1].text
    assert (len(shop.log), {write.path for write in result["ledger"]}) == (2, {("h",)})


def test_a_long_ledger_is_short_and_names_every_call():
    writes = [Write(number=n, tool="mail", args={"to": f"c{n}", "text": "x" * 5000}, status="done") for n in range(500)]
    text = summary([*writes, replace(writes[0], status="unknown")])
    assert len(text) < 4000 and "OUTCOME UNKNOWN" in text and all(f"c{n}; " in text for n in range(499))


@pytest.mark.parametrize(("last", "reason"), [("edit", "done"), ("look", "loop")])
def test_the_loop_guard_knows_that_a_write_changes_the_world(run, last, reason):
    @ToolPolicy(read_only=True)
    def test() -> str:
        return "1 failed"

    @ToolPolicy(read_only=True)
    def lint() -> str:
        return "clean"

    def edit() -> str:
        return "saved"

    @ToolPolicy(read_only=True)
    def look() -> str:
        return "code"

    model = ScriptedModel([*map(call, ["test", "lint", last, "test", "lint"]), "ok"])
    assert run(build_agent(model, [test, lint, edit, look]), "go")["stop_reason"] == reason


def test_a_function_judge_is_held_to_the_time_budget(run):
    agent = build_agent(
        ScriptedModel(["a"]), judge=lambda answer: threading.Event().wait(30), budget=Budget(seconds=0.5)
    )
    assert run(agent, "go")["stop_reason"] == "budget"


GATED = ToolPolicy(needs_approval=True)


@pytest.mark.parametrize(
    ("default", "own", "named", "setting", "value"),
    [
        (ToolPolicy(safe_to_repeat=True), ToolPolicy(safe_to_repeat=False), None, "safe_to_repeat", False),
        (ToolPolicy(timeout=5), None, ToolPolicy(timeout=120), "timeout", 120),
        (ToolPolicy(timeout=5), ToolPolicy(read_only=True), None, "timeout", 5),
        (None, GATED, ToolPolicy(timeout=5), "needs_approval", True),
        (None, GATED, replace(ToolPolicy(), timeout=5), "needs_approval", True),
        (ToolPolicy(needs_approval=False), GATED, None, "needs_approval", True),
        (GATED, ToolPolicy(needs_approval=False), None, "needs_approval", True),
        (GATED, None, ToolPolicy(needs_approval=False), "needs_approval", False),
    ],
)
def test_an_explicit_setting_wins_and_no_approval_goes_by_accident(default, own, named, setting, value):
    def pay() -> None: ...

    policies = {name: policy for name, policy in (("*", default), ("pay", named)) if policy}
    assert getattr(Toolbox.of([own(pay) if own else pay], policies)["pay"].policy, setting) == value


def test_a_default_approval_reaches_a_subagent_and_its_tools(run):
    helper = build_agent(ScriptedModel([call("mail", to="a")]), (shop := Shop()).tools, name="h", description="Mails.")
    agent = build_agent(
        ScriptedModel([call("h", task="go")]), [helper], tool_policy=GATED, checkpointer=InMemorySaver()
    )
    (outer,) = run(agent, "go", THREAD)["__interrupt__"]
    (inner,) = run(agent, Command(resume={outer.id: {"type": "approve"}}), THREAD)["__interrupt__"]
    assert (outer.value["name"], inner.value["name"], shop.log) == ("h", "mail", [])
