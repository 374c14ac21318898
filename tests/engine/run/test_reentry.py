"""A run that a budget stopped goes on with `invoke(None)` under a larger one, and repeats no write."""

import threading

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START
from langgraph.types import Command, Send
from typing_extensions import TypedDict

from tests.engine.programs.office import Office
from tests.kit import assert_sendable, said
from wayline import Budget, NodeRuntime, Plan, Step, Workflow, build_agent, build_team, node
from wayline.engine.run.journal import Journal
from wayline.engine.run.reentry import reenter
from wayline.engine.run.sync_async import run_blocking
from wayline.errors import AgentStopped, ResumeError
from wayline.testing import ScriptedModel, call

THREAD = {"configurable": {"thread_id": "1"}}
NAMES = list("abcdef")
LOOP = 'for to in "abcdef":\n    mail(to + llm(f"Say nothing of {to}.")[:0])\nanswer = "Mailed."'
STEPS = Plan(
    steps=[Step(id=f"E{n}", tool="mail", args={"to": to}, after=[f"E{n - 1}"][:n]) for n, to in enumerate(NAMES)],
    answer="Mailed.",
)


def mailer(at_once=1):
    """A ReAct model that mails whoever has no result yet."""

    def reply(messages):
        if "stopped early" in said(messages):
            return "So far."
        left = [to for to in NAMES if f"sent to {to}" not in said(messages)]
        return [call("mail", to=to) for to in left[:at_once]] or "Mailed."

    return ScriptedModel(reply)


def react(office, **options):
    return build_agent(mailer(), office.tools, **options)


def one_reply(office, **options):
    return build_agent(mailer(6), office.tools, **options)


def program(office, **options):
    return office.agent(LOOP, lambda messages: "So far.", **options)


def planned(office, **options):
    def reply(messages):
        if "Say nothing" in said(messages) or office.sent:
            return "Mailed." if office.sent == NAMES else "So far."
        return LOOP

    return build_agent(ScriptedModel(reply), office.tools, strategy="hybrid", **options)


def steps(office, **options):
    return build_agent(mailer(), office.tools, plan=STEPS, **options)


def agent_step(office, **options):
    return build_agent(mailer(), office.tools, plan=Plan.from_python('return react("Mail them.")'), **options)


def subagent(office, **options):
    clerk = react(office, name="clerk", description="Mails.")
    boss = ScriptedModel(lambda messages: "Mailed." if "Mailed." in said(messages) else call("clerk", task="Mail."))
    return build_agent(boss, [clerk], **options)


def subagent_of_a_plan(office, **options):
    clerk = react(office, name="clerk", description="Mails.")
    return build_agent(mailer(), [clerk], plan=Plan.from_python('return clerk("Mail.")'), **options)


def team(office, checkpointer, budget):
    clerk = react(office, name="clerk", description="Mails.", budget=budget)
    desk = build_agent(ScriptedModel(lambda messages: call("transfer_to_clerk")), name="desk", description="Greets.")
    return build_team([desk, clerk], checkpointer=checkpointer, budget=Budget(model_calls=50))


BY_MODEL = [react, program, planned, agent_step, subagent, subagent_of_a_plan, team]
CASES = [
    *((make, "model_calls") for make in BY_MODEL),
    *((make, "tool_calls") for make in [*BY_MODEL, one_reply, steps]),
]


@pytest.mark.parametrize(("make", "limit"), CASES)
def test_a_stopped_run_goes_on_under_a_larger_budget(run, make, limit):
    office, saver = Office(), InMemorySaver()
    for given, most in [("Mail them.", 3), (None, 5)]:
        before = len(office.sent)
        stopped = run(make(office, checkpointer=saver, budget=Budget(**{limit: most})), given, THREAD)
        assert stopped["stop_reason"] == "budget" and before < len(office.sent) < 6
    result = run(make(office, checkpointer=saver, budget=Budget(model_calls=40)), None, THREAD)
    assert (result["stop_reason"], result["answer"], office.sent) == ("done", "Mailed.", NAMES)
    assert [(write.args["to"], write.status) for write in result["ledger"]] == [(to, "done") for to in NAMES]
    assert "So far." not in said(result["messages"]) and "ran out" not in said(result["messages"])
    assert_sendable(result["messages"])


@pytest.mark.parametrize("make", [react, program, subagent, team])
def test_under_the_same_budget_it_stays_as_it_ended(make):
    office = Office()
    agent = make(office, checkpointer=InMemorySaver(), budget=Budget(tool_calls=3))
    first, again = agent.invoke("Mail them.", THREAD), agent.invoke(None, THREAD)
    assert [again[key] for key in ("stop_reason", "answer", "usage")] == ["budget", first["answer"], first["usage"]]


def test_usage_carries_over_and_the_next_task_sees_one_answer(tmp_path):
    office = Office()
    for given, most in [("Mail them.", 3), (None, 20)]:
        with SqliteSaver.from_conn_string(str(tmp_path / "db")) as saver:
            result = program(office, checkpointer=saver, budget=Budget(model_calls=most)).invoke(given, THREAD)
    assert (result["usage"].model_calls, result["usage"].tool_calls) == (7, 6)
    with SqliteSaver.from_conn_string(str(tmp_path / "db")) as saver:
        agent = program(office, checkpointer=saver)
        assert agent.invoke(None, THREAD)["usage"] == result["usage"]
        texts = [message.text for message in agent.invoke("Again.", THREAD)["messages"]]
    assert (texts, office.sent) == (["Mail them.", "Mailed.", "Again.", "Mailed."], NAMES * 2)


def test_a_new_task_leaves_the_stopped_one_behind():
    office, saver = Office(), InMemorySaver()
    program(office, checkpointer=saver, budget=Budget(tool_calls=2)).invoke("Mail them.", THREAD)
    agent = office.agent('answer = "Hello."', checkpointer=saver)
    agent.invoke("Hello.", THREAD)
    assert (agent.invoke(None, THREAD)["answer"], office.sent) == ("Hello.", ["a", "b"])


def test_an_approval_that_the_budget_outran_is_not_asked_for_again():
    office, saver = Office(), InMemorySaver()
    small, large = (
        office.agent('answer = mail("a")', checkpointer=saver, approve=["mail"], budget=Budget(tool_calls=most))
        for most in (0, 1)
    )
    (question,) = small.invoke("Go.", THREAD)["__interrupt__"]
    assert small.invoke(Command(resume={question.id: {"type": "approve"}}), THREAD)["stop_reason"] == "budget"
    assert (large.invoke(None, THREAD)["stop_reason"], office.sent) == ("done", ["a"])


@pytest.mark.parametrize(("happened", "ending", "tries"), [(None, "failed", 1), (True, "done", 1), (False, "done", 2)])
def test_a_write_that_the_time_budget_cut_off_needs_a_person(happened, ending, tries):
    saver, begun, release = InMemorySaver(), [], threading.Event()

    def pay(to: str) -> str:
        """Pay."""
        begun.append(to)
        release.wait(20)
        return "paid"

    def agent(seconds):
        plan, model = Plan.from_python('answer = pay("a")'), ScriptedModel(lambda messages: "So far.")
        return build_agent(model, [pay], plan=plan, checkpointer=saver, budget=Budget(seconds=seconds))

    assert agent(1).invoke("Go.", THREAD)["stop_reason"] == "budget"
    release.set()
    if happened is not None:
        (write,) = agent(1).unknown_writes(THREAD)
        agent(1).resolve_write(THREAD, write.key, happened=happened, result="paid" if happened else None)
    result = agent(100).invoke(None, THREAD)
    assert (result["stop_reason"], len(begun)) == (ending, tries)
    assert result["ledger"][-1].status == ("unknown" if happened is None else "done")


@pytest.mark.parametrize("stores", range(1, 4))
def test_a_crash_while_going_back_repeats_nothing(stores):
    class Crashing(InMemorySaver):
        left = -1

        def count(self):
            self.left -= 1
            if self.left == 0:
                raise OSError("The disk is gone.")

        def put(self, *args):
            return self.count() or super().put(*args)

        def put_writes(self, *args):
            return self.count() or super().put_writes(*args)

    office, saver = Office(), Crashing()
    program(office, checkpointer=saver, budget=Budget(tool_calls=2)).invoke("Mail them.", THREAD)
    saver.left = stores
    with pytest.raises(OSError, match="disk"):
        program(office, checkpointer=saver).invoke(None, THREAD)
    assert (program(office, checkpointer=saver).invoke(None, THREAD)["stop_reason"], office.sent) == ("done", NAMES)


def test_a_node_that_ran_after_the_stop_repeats_no_write():
    office, saver = Office(), InMemorySaver()

    @node(before="finish")
    def tell(state, runtime):
        runtime.call("mail", {"to": "audit"})
        runtime.call("mail", {"to": state["answer"]})

    for given, most in [("Mail them.", 3), (None, 20)]:
        result = program(office, checkpointer=saver, nodes=[tell], budget=Budget(model_calls=most)).invoke(
            given, THREAD
        )
    assert (result["stop_reason"], office.sent) == ("done", ["a", "b", "audit", "So far.", *"cdef", "Mailed."])


def test_an_update_since_the_stop_is_not_dropped():
    office, saver = Office(), InMemorySaver()
    small = program(office, checkpointer=saver, budget=Budget(tool_calls=2))
    small.invoke("Mail them.", THREAD)
    small.update_state(THREAD, {"messages": [("user", "Leave the rest.")]})
    with pytest.raises(ResumeError, match="update_state"):
        program(office, checkpointer=saver).invoke(None, THREAD)
    assert office.sent == ["a", "b"]


class Job(TypedDict, total=False):
    to: str
    said: str


def test_a_workflows_agent_goes_on(run):
    office, saver = Office(), InMemorySaver()

    def flow(most):
        built = Workflow(Job).add_agent("clerk", program(office), task="Mail them.", into="said")
        return built.add_edge(START, "clerk").add_edge("clerk", END).compile(saver, budget=Budget(tool_calls=most))

    with pytest.raises(AgentStopped):
        run(flow(2), {}, THREAD)
    assert (run(flow(6), None, THREAD)["said"], office.sent) == ("Mailed.", NAMES)


def test_any_node_can_be_reentered_and_its_siblings_keep_their_results():
    office, saver, visits = Office(), InMemorySaver(), []

    def send(state, runtime: NodeRuntime):
        visits.append(state["to"])
        runtime.call(office.tools[-1], {"to": state["to"]})

    def beside(state):
        visits.append("beside")
        return {"said": "kept"}

    flow = Workflow(Job).add_node(send).add_node(beside).add_edge(START, "beside")
    flow.add_conditional_edges(START, lambda state: [Send("send", {"to": to}) for to in "ab"], ["send"])
    graph = flow.add_edge("send", END).add_edge("beside", END).compile(saver)
    graph.invoke({}, THREAD)
    journal = Journal(saver, THREAD)
    run_blocking(journal.load())
    assert run_blocking(reenter(graph, journal, THREAD, ["other"])) == []
    assert len(run_blocking(reenter(graph, journal, THREAD, ["send"]))) == 2
    assert graph.invoke(None, THREAD)["said"] == "kept"
    assert (sorted(visits), sorted(office.sent)) == (["a", "a", "b", "b", "beside"], ["a", "b"])
