"""An agent goes on where it was when LangGraph retries its node, or a plain parent's state is updated."""

import asyncio
import itertools
import operator
from typing import Annotated

import pytest
from langchain_core.tools import ToolException
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Command, RetryPolicy, Send

from wayline import Plan, ToolPolicy, Workflow, build_agent
from wayline.errors import ProviderError, ResumeError
from wayline.testing import ScriptedModel, call

THREAD = {"configurable": {"thread_id": "1"}}
RETRY = RetryPolicy(initial_interval=0, jitter=False, retry_on=(ConnectionError, ProviderError))


class State(MessagesState, total=False):
    note: str
    answers: Annotated[list, operator.add]


class Bank:
    """Its agent words each payment differently, as a real model may."""

    def __init__(self, outages=1, refusals=0):
        self.paid, self.outages, self.refusals, self.memos = [], outages, refusals, itertools.count()
        self.is_model_down = False

    def pay(self, invoice: str, memo: int) -> str:
        """Pay an invoice."""
        if self.refusals:
            self.refusals -= 1
            raise ToolException("The bank is closed.")
        self.paid.append(invoice)
        return f"Paid {invoice}."

    def reply(self, seen):
        if seen[-1].type != "tool":
            return call("pay", invoice=seen[-1].text, memo=next(self.memos))
        if self.is_model_down:
            self.is_model_down = False
            raise ProviderError("The model is down.")
        return seen[-1].text

    def agent(self, **options):
        return build_agent(ScriptedModel(self.reply), [self.pay], **options)

    def outage(self, state=None):
        if self.outages:
            self.outages -= 1
            raise ConnectionError


@pytest.fixture(params=itertools.product([Workflow, StateGraph], [InMemorySaver, None], ["sync", "async"]), ids=str)
def retried(request):
    """Run a node under a retry policy."""
    builder, saver, mode = request.param

    def run(work):
        flow = builder(State).add_node("work", work, retry_policy=RETRY).add_edge(START, "work").add_edge("work", END)
        graph, given = flow.compile(saver and saver()), ({"messages": ["A"]}, THREAD if saver else None)
        return graph.invoke(*given) if mode == "sync" else asyncio.run(graph.ainvoke(*given))

    return run


def test_a_retried_node_gets_its_agents_results(retried):
    bank = Bank(outages=2)
    payer = bank.agent()

    def work(state):
        answers = [payer.invoke("A")["answer"], payer.invoke("A")["answer"]]
        bank.outage()
        return {"answers": [*answers, payer.invoke("B")["answer"]]}

    result = retried(work)
    assert (bank.paid, result["answers"]) == (["A", "A", "B"], ["Paid A.", "Paid A.", "Paid B."])
    if "ledger" in result:
        assert (len(result["ledger"]), result["usage"].model_calls) == (3, 6)


@pytest.mark.parametrize("saver", [InMemorySaver, lambda: None])
def test_a_tool_that_is_tried_again_gets_its_agents_results(run, saver):
    bank = Bank()

    @ToolPolicy(safe_to_repeat=True, backoff=0)
    def settle() -> str:
        """Settle the invoice."""
        answer = bank.agent().invoke("A")["answer"]
        bank.outage()
        return answer

    agent = build_agent(ScriptedModel([call("settle"), "Done."]), [settle], checkpointer=saver())
    result = run(agent, "Settle it.", THREAD)
    assert (bank.paid, result["messages"][-2].text) == (["A"], "Paid A.")


def test_an_agent_that_is_the_retried_node_goes_on_after_its_write(retried):
    bank = Bank()
    bank.is_model_down = True
    assert retried(bank.agent())["messages"][-1].text == "Paid A."
    assert bank.paid == ["A"]


def test_an_agent_inside_a_retried_subgraph_repeats_nothing(retried):
    bank = Bank()
    inner = StateGraph(State).add_sequence([("payer", bank.agent()), ("archive", bank.outage)])
    assert retried(inner.add_edge(START, "payer").compile())["messages"][-1].text == "Paid A."
    assert bank.paid == ["A"]


def test_an_agent_whose_call_failed_cleanly_runs_again(retried):
    bank = Bank(refusals=1)
    payer = bank.agent()

    def work(state):
        result = payer.invoke("A")
        if not bank.paid:
            raise ConnectionError
        return {"answers": [result["answer"], sum(message.type == "human" for message in result["messages"])]}

    assert (retried(work)["answers"], bank.paid) == (["Paid A.", 1], ["A"])


def test_a_failure_stands_once_the_node_has_acted_on_it(retried):
    bank = Bank(refusals=1)
    payer = bank.agent()

    def work(state):
        if payer.invoke("by card")["answer"] != "Paid by card.":
            payer.invoke("by transfer")
        bank.outage()

    retried(work)
    assert bank.paid == ["by transfer"]


@pytest.mark.parametrize(("builder", "is_updated"), [(Workflow, False), (StateGraph, False), (StateGraph, True)])
def test_an_agent_that_paid_and_then_failed_does_not_start_over_after_a_resume(builder, is_updated):
    bank, plan = Bank(), Plan.from_python("pay('A', 1)\nanswer = int(task)")
    payer = build_agent(ScriptedModel(lambda seen: "CANNOT: no"), [bank.pay], plan=plan)

    def work(state):
        raise ConnectionError(payer.invoke({"inputs": {}})["stop_reason"])

    flow = builder(State).add_node("work", work, retry_policy=RETRY).add_edge(START, "work").add_edge("work", END)
    graph = flow.compile(InMemorySaver())
    for given in ({"messages": ["A"]}, None):
        with pytest.raises(ConnectionError, match="failed"):
            graph.invoke(given, THREAD)
        if is_updated:
            graph.update_state(THREAD, {"note": "Seen."})
    assert bank.paid == ["A"]


def test_a_retried_node_is_refused_each_time_if_its_agent_has_changed():
    def parent(agent):
        flow = StateGraph(State).add_node("payer", agent, retry_policy=RETRY._replace(retry_on=Exception))
        return flow.add_edge(START, "payer").compile(saver)

    saver = InMemorySaver()
    parent(Bank().agent(approve=["pay"])).invoke({"messages": ["A"]}, THREAD)
    with pytest.raises(ResumeError, match="changed"):
        parent(build_agent(ScriptedModel([]))).invoke(None, THREAD)


def test_another_input_after_a_write_is_refused(retried):
    bank = Bank()
    payer, numbers = bank.agent(), itertools.count()

    def work(state):
        payer.invoke(f"A, try {next(numbers)}")
        bank.outage()

    with pytest.raises(ResumeError, match="another input"):
        retried(work)
    assert bank.paid == ["A, try 0"]


def test_another_input_before_any_write_gets_its_own_answer(retried):
    bank, numbers = Bank(), itertools.count()
    echo = build_agent(ScriptedModel(lambda seen: " ".join(each.text for each in seen if each.type == "human")))

    def work(state):
        answer = echo.invoke(f"try {next(numbers)}")["answer"]
        bank.outage()
        return {"answers": [answer]}

    assert retried(work)["answers"] == ["try 1"]


def approved(graph, result):
    while questions := result.get("__interrupt__"):
        result = graph.invoke(Command(resume={each.id: {"type": "approve"} for each in questions}), THREAD)
    return result


@pytest.mark.parametrize("builder", [Workflow, StateGraph])
def test_a_pause_after_a_retry_resumes(builder):
    bank = Bank()
    payer, careful = bank.agent(), bank.agent(approve=["pay"])

    def work(state):
        payer.invoke("A")
        bank.outage()
        return {"answers": [payer.invoke("B")["answer"], careful.invoke("C")["answer"]]}

    flow = builder(State).add_node(work, retry_policy=RETRY).add_edge(START, "work").add_edge("work", END)
    graph = flow.compile(InMemorySaver())
    assert approved(graph, graph.invoke({}, THREAD))["answers"] == ["Paid B.", "Paid C."]
    assert bank.paid == ["A", "B", "C"]


def shipping_agent(log):
    def charge(order: str) -> str:
        """Charge for an order."""
        log.append(f"charge {order}")
        return order

    def ship(order: str) -> str:
        """Ship an order."""
        log.append(f"ship {order}")
        return order

    plan = Plan.from_python("def fulfil(order: str):\n    charge(order)\n    return ship(order)")
    return build_agent(ScriptedModel([]), [charge, ship], plan=plan, approve={"ship": lambda c: c.args["order"] != "Z"})


def test_updates_to_a_plain_parent_repeat_no_write():
    log = []
    agent = shipping_agent(log)

    def fulfil(order):
        return {"answers": [agent.invoke({"inputs": {"order": order}})["answer"]]}

    flow = StateGraph(State).add_node("list", lambda state: None).add_node(fulfil).add_edge(START, "list")
    flow.add_conditional_edges("list", lambda state: [Send("fulfil", order) for order in state["note"]])
    graph = flow.compile(InMemorySaver())
    graph.invoke({"note": "AB"}, THREAD)
    graph.update_state(THREAD, {"note": "BA"}, as_node="list")
    graph.invoke(None, THREAD)
    graph.update_state(THREAD, {"note": "CBA"}, as_node="list")
    assert approved(graph, graph.invoke(None, THREAD))["answers"] == ["C", "B", "A"]
    assert sorted(log) == [f"{what} {order}" for what in ("charge", "ship") for order in "ABC"]


def test_updates_to_a_plain_graph_around_a_plain_parent_repeat_no_write():
    bank = Bank(outages=2)
    inner = StateGraph(State).add_sequence([("first", bank.agent()), ("archive", bank.outage), ("last", bank.agent())])
    outer = StateGraph(State).add_node("inner", inner.add_edge(START, "first").compile()).add_edge(START, "inner")
    graph = outer.compile(InMemorySaver())
    for given in ({"messages": ["A"]}, None):
        with pytest.raises(ConnectionError):
            graph.invoke(given, THREAD)
        graph.update_state(THREAD, {"note": "Seen."})
    assert graph.invoke(None, THREAD)["note"] == "Seen."
    assert (bank.paid.count("A"), len(bank.paid)) == (1, 2)


def test_an_update_of_an_older_checkpoint_is_a_fork():
    bank = Bank()
    graph = StateGraph(State).add_node("payer", bank.agent()).add_edge(START, "payer").compile(InMemorySaver())
    graph.invoke({"messages": ["A"]}, THREAD)
    [before] = [state for state in graph.get_state_history(THREAD) if state.next == ("payer",)]
    (question,) = graph.invoke(None, graph.update_state(before.config, {"messages": ["B"]}))["__interrupt__"]
    graph.invoke(Command(resume={question.id: {"type": "approve"}}), THREAD)
    assert bank.paid == ["A", "B"]


def test_agents_in_a_plain_graph_that_a_workflows_node_invokes_go_on_after_each_update():
    paid, outages = [], ["A", "B"]

    def pay(invoice: str) -> None:
        paid.append(invoice)

    def paying(invoice):
        payer = build_agent(ScriptedModel(), [pay], plan=Plan.from_python(f"pay({invoice!r})\nanswer = 'Paid.'"))

        def node(state):
            payer.invoke({"inputs": {}})
            if invoice in outages:
                outages.remove(invoice)
                raise ConnectionError

        return invoice, node

    plain = StateGraph(State).add_sequence([paying("A"), paying("B")]).add_edge(START, "A").compile()
    flow = Workflow(State).add_node("work", lambda state: plain.invoke({"note": "Go."}))
    graph = flow.add_edge(START, "work").add_edge("work", END).compile(InMemorySaver())
    for given in ({"note": "New."}, None):
        with pytest.raises(ConnectionError):
            graph.invoke(given, THREAD)
        graph.update_state(THREAD, {"note": "Seen."})
    graph.invoke(None, THREAD)
    assert paid == ["A", "B"]


def around_plain_graph(builder, *steps):
    inner = StateGraph(State).add_sequence([(f"step{n}", step) for n, step in enumerate(steps)])
    inner = inner.add_edge(START, "step0").compile()

    def work(state):
        return inner.invoke({})

    flow = builder(State).add_node(work, retry_policy=RETRY).add_edge(START, "work").add_edge("work", END)
    return flow.compile(InMemorySaver())


def asking(agent, *tasks):
    return lambda state: {"answers": [agent.invoke(task)["answer"] for task in tasks]}


@pytest.mark.parametrize("builder", [Workflow, StateGraph])
@pytest.mark.parametrize("order", list(itertools.permutations(["pays", "pauses", "fails"])), ids=" ".join)
def test_a_plain_graph_that_is_resumed_and_retried_repeats_no_write(builder, order):
    bank = Bank()
    steps = {
        "pays": asking(bank.agent(), "A", "A"),
        "pauses": asking(bank.agent(approve=["pay"]), "B", "C"),
        "fails": bank.outage,
    }
    graph = around_plain_graph(builder, *(steps[name] for name in order))
    result = approved(graph, graph.invoke({}, THREAD))
    assert sorted(bank.paid) == ["A", "A", "B", "C"]
    assert result["answers"] == [f"Paid {invoice}." for invoice in bank.paid]


@pytest.mark.parametrize("builder", [Workflow, StateGraph])
def test_another_input_than_before_the_resume_is_refused(builder):
    bank, numbers = Bank(), itertools.count()
    payer, careful = bank.agent(), asking(bank.agent(approve=["pay"]), "B")
    graph = around_plain_graph(builder, lambda state: asking(payer, f"A{next(numbers)}")(state), careful, bank.outage)
    with pytest.raises(ResumeError, match="another input"):
        approved(graph, graph.invoke({}, THREAD))
    assert bank.paid == ["A0", "B"]
