"""`learn=True`, and looking after what was learned."""

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command

from tests.engine.plans.books import NONE, picks
from tests.kit import THREAD, records, roles
from wayline import LearnedPlans, build_agent
from wayline.cli.threads import FileStore
from wayline.errors import AuthorError
from wayline.testing import ScriptedModel

ANN = {"configurable": {"user_id": "ann"}}


@pytest.fixture(params=["memory", "file"])
def store(request, tmp_path):
    return InMemoryStore() if request.param == "memory" else FileStore(tmp_path / "store.db")


def learner(books, store, *replies, **settings):
    return build_agent(ScriptedModel(replies), books.tools, strategy="rewoo", learn=True, store=store, **settings)


def refunding(order):
    return f"answer = refund({order!r})"


def taught(books, store, config=None, **settings):
    agent = learner(books, store, refunding("A1"), refunding("B2"), **settings)
    for order in ("A1", "B2"):
        agent.invoke(f"Refund order {order}.", config)
    [plan] = LearnedPlans(store, user=config and config["configurable"]["user_id"]).list()
    return plan


def test_two_runs_that_agree_save_a_plan_which_later_tasks_use(run, books, store):
    def chasing(least):
        return f"sent = [remind(i['id']) for i in invoices() if i['amount'] > {least}]\nanswer = len(sent)"

    agent = learner(books, store, chasing(500), chasing(800))
    assert not records(run(agent, "Remind the invoices over 500."), "learned")
    [learned] = records(run(agent, "Remind the invoices over 800."), "learned")
    [name] = LearnedPlans(store).get(learned.name).inputs
    result = run(learner(books, store, picks(learned.name, **{name: 30})), "Remind the invoices over 30.")
    assert (roles(result), result["answer"]) == (["chooser"], "3")


def test_users_and_agents_are_kept_apart(books, store):
    taught(books, store, ANN)
    for config, name in [(None, "agent"), ({"configurable": {"user_id": "bo"}}, "agent"), (ANN, "other")]:
        assert roles(learner(books, store, "answer = 1", name=name).invoke("Refund order C3.", config)) == ["planner"]


@pytest.mark.parametrize("why", ["failed", "judged", "conversation", "other program", "no calls"])
def test_what_is_not_learned(books, store, why):
    books.is_down = why == "failed"
    settings = {"judge": lambda answer: False} if why == "judged" else {}
    for number, order in enumerate(["A1", "B2"]):
        program = {
            "other program": ["answer = refund('A1')", "answer = remind('B2')"][number],
            "no calls": "answer = 1",
        }
        model = ScriptedModel(lambda messages, reply=program.get(why, refunding(order)): reply)  # noqa: B008
        earlier = [("user", "Hello"), ("ai", "Hi")] if why == "conversation" else []
        agent = build_agent(model, books.tools, strategy="rewoo", learn=True, store=store, **settings)
        agent.invoke({"messages": [*earlier, ("user", f"Refund order {order}.")]})
    assert LearnedPlans(store).list() == []


def test_a_plan_for_one_value_widens_when_another_comes(books, store):
    agent = learner(books, store, refunding("A1"), refunding("A1"), NONE, refunding("B2"))
    for order in ("A1", "A1"):
        agent.invoke(f"Refund order {order}.")
    assert [plan.inputs for plan in LearnedPlans(store).list()] == [{}]
    agent.invoke("Refund order B2.")
    assert [plan.inputs for plan in LearnedPlans(store).list()] == [{"order": "text"}]


def test_a_plan_that_fails_is_retired(run, books, store):
    plan = taught(books, store)
    books.is_down = True
    result = run(learner(books, store, picks(plan.name, order="C3"), "It failed."), "Refund order C3.")
    assert result["stop_reason"] == "failed" and records(result, "learned")[0].retired
    assert LearnedPlans(store).list() == [] and "need a reason" in LearnedPlans(store).retired()[plan.name]
    assert roles(learner(books, store, "answer = 1").invoke("Refund order C3.")) == ["planner"]


def test_a_persons_no_retires_nothing(books, store):
    plan = taught(books, store)
    agent = learner(books, store, picks(plan.name, order="C3"), "No.", approve=["refund"], checkpointer=InMemorySaver())
    [asked] = agent.invoke("Refund order C3.", THREAD)["__interrupt__"]
    assert agent.invoke(Command(resume={asked.id: {"type": "reject"}}), THREAD)["stop_reason"] == "failed"
    assert LearnedPlans(store).list() == [plan]


def test_other_instructions_or_tools_set_a_plan_aside_until_it_is_learned_again(books, store):
    taught(books, store)
    with pytest.warns(UserWarning, match="learned under other instructions"):
        taught(books, store, instructions="Be brief.")
    books.tools[2].__doc__ = "Refund an order, less the fee."
    with pytest.warns(UserWarning, match="another version of refund"):
        result = learner(books, store, "answer = 1", instructions="Be brief.").invoke("Refund order C3.")
    assert roles(result) == ["planner"]


def test_a_store_that_is_down_costs_no_result(books):
    class Down(InMemoryStore):
        def batch(self, ops):
            raise ConnectionError("no route")

    result = learner(books, Down(), refunding("A1")).invoke("Refund order A1.")
    assert result["stop_reason"] == "done" and "no route" in records(result, "repair")[-1].text


def test_plans_are_exported_and_deleted(books, store, tmp_path):
    plan, learned = taught(books, store), LearnedPlans(store)
    [path] = learned.export(tmp_path / "plans")
    agent = build_agent(ScriptedModel([picks(plan.name, order="C3")]), books.tools, plans=tmp_path / "plans")
    assert agent.invoke("Refund order C3.")["answer"] == "refunded C3"
    path.write_text(path.read_text() + "# checked by hand\n")
    with pytest.raises(AuthorError, match="may hold a person's edits"):
        learned.export(tmp_path / "plans")
    with pytest.raises(AuthorError, match=f"Choose from: {plan.name}"):
        learned.delete("nothing")
    learned.delete(plan.name)
    assert store.search(("wayline",)) == []
    learner(books, store, refunding("A1")).invoke("Refund order A1.")
    learned.clear()
    assert store.search(("wayline",)) == []
