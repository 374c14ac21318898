"""A fork asks before any write that another branch may have made, however it was started and wherever the agent is."""

import asyncio
import itertools
import operator
import sqlite3
from typing import Annotated, TypedDict

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Command, Send, interrupt

from tests.kit import THREAD
from wayline import NodeRuntime, Plan, ToolPolicy, Workflow, build_agent
from wayline.engine.run.journal import Journal
from wayline.engine.run.reentry import reenter
from wayline.errors import ResumeError
from wayline.testing import ScriptedModel, call

APPROVE, REJECT = {"type": "approve"}, {"type": "reject"}
ASKED = {"messages": [("user", "A7")]}


class Killed(BaseException):
    pass


class Bank:
    def __init__(self):
        self.charged, self.keys, self.raises = [], [], []

        def charge(order: str, idempotency_key: str) -> str:
            self.charged.append(order)
            self.keys.append(idempotency_key)
            if self.raises:
                raise self.raises.pop()
            return "charged"

        self.charge, self.args = charge, lambda order: {"order": order}

    def agent(self, **options):
        """It charges each word of its task in turn. A dash asks for nothing."""

        def reply(messages):
            start = max(n for n, message in enumerate(messages) if message.type == "human")
            made = sum(message.type == "tool" for message in messages[start:])
            left = messages[start].text.strip("-").split()[made:]
            return call("charge", **self.args(left[0])) if left else "Done."

        return build_agent(ScriptedModel(reply), [self.charge], **options)


def around(builder, inner):
    builder.add_node("open", lambda state: {}).add_node("work", inner).add_node("close", lambda state: {})
    return builder.add_edge(START, "open").add_edge("open", "work").add_edge("work", "close").add_edge("close", END)


def graph_of(kind, bank, saver=None):
    saver, agent = saver or InMemorySaver(), bank.agent()

    def own(state, runtime: NodeRuntime):
        try:
            runtime.call(bank.charge, bank.args(state["messages"][-1].text))
        except Exception:
            return {}

    match kind:
        case "agent":
            return bank.agent(checkpointer=saver)
        case "workflow":
            return around(Workflow(MessagesState), agent).compile(saver)
        case "own node":
            return around(Workflow(MessagesState), own).compile(saver)
        case "plain":
            return around(StateGraph(MessagesState), agent).compile(saver)
    middle = around(StateGraph(MessagesState), lambda state: agent.invoke({"messages": state["messages"]}) and {})
    return around(StateGraph(MessagesState), middle.compile()).compile(saver)


KINDS = ["agent", "workflow", "own node", "plain", "deep in plain"]


def latest_before_work(graph):
    return next(state.config for state in graph.get_state_history(THREAD) if state.next in [("begin",), ("open",)])


def the_question(result):
    (question,) = result["__interrupt__"]
    assert "another branch" in question.value["description"]
    return question


def decide(run, graph, result, decision):
    return run(graph, Command(resume={the_question(result).id: decision}), THREAD)


WAYS = {
    "replay": lambda graph, old: (None, old),
    "update": lambda graph, old: (None, graph.update_state(old, {"messages": []})),
    "update, then the thread": lambda graph, old: (graph.update_state(old, {"messages": []}) and None, THREAD),
    "input": lambda graph, old: (ASKED, old),
    "update, then input": lambda graph, old: (graph.update_state(old, {"messages": []}) and ASKED, THREAD),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("kind", KINDS)
def test_a_fork_asks_and_an_approved_repeat_is_a_new_write(run, kind, way):
    run(graph := graph_of(kind, bank := Bank()), ASKED, THREAD)
    paused = run(graph, *WAYS[way](graph, latest_before_work(graph)))
    assert 'done: charge(order="A7")' in the_question(paused).value["description"] and bank.charged == ["A7"]
    assert "__interrupt__" not in decide(run, graph, paused, APPROVE)
    assert bank.charged == ["A7", "A7"] and len(set(bank.keys)) == 2
    assert "__interrupt__" not in run(graph, ASKED, THREAD), "the branch knows of that write by now"


@pytest.mark.parametrize("kind", KINDS)
def test_later_tasks_on_a_fork_ask_about_the_same_write_and_no_other(run, kind):
    run(graph := graph_of(kind, bank := Bank()), ASKED, THREAD)
    paused = run(graph, {"messages": [("user", "B2")]}, latest_before_work(graph))
    decide(run, graph, paused, REJECT)
    for order in ("C3", "D4"):
        assert "__interrupt__" not in run(graph, {"messages": [("user", order)]}, THREAD)
    assert "already made" in the_question(run(graph, ASKED, THREAD)).value["description"]
    assert bank.charged == ["A7", "C3", "D4"]


class Counting(InMemorySaver):
    """Counts the checkpoints that are read. It dies once, at the journal's header or the kind of entry in `fails`."""

    reads, fails = 0, False

    def get_tuple(self, config):
        self.reads += 1
        return super().get_tuple(config)

    def list(self, *args, **kwargs):
        for stored in super().list(*args, **kwargs):
            self.reads += 1
            yield stored

    def put(self, config, *args):
        if self.fails == "header" and config["configurable"]["checkpoint_ns"] == "wayline:journal":
            self.fails = False
            raise Killed
        return super().put(config, *args)

    def put_writes(self, config, writes, *args, **kwargs):
        if writes and writes[0][0] == "entry" and writes[0][1][1] == self.fails:
            self.fails = False
            raise Killed
        super().put_writes(config, writes, *args, **kwargs)


@pytest.mark.parametrize("kind", ["agent", "plain"])
def test_a_task_that_dies_as_it_starts_does_not_lose_the_other_branches(kind):
    (graph := graph_of(kind, bank := Bank(), saver := Counting())).invoke(ASKED, THREAD)
    graph.invoke({"messages": [("user", "-")]}, latest_before_work(graph))
    saver.fails = "forked"
    with pytest.raises(Killed):
        graph.invoke(ASKED, THREAD)
    the_question(graph.invoke(ASKED, THREAD))
    assert bank.charged == ["A7"]


@pytest.mark.parametrize("dies_at", ["header", "forked"])
@pytest.mark.parametrize("kind", ["agent", "workflow"])
def test_an_update_that_dies_halfway_through_its_fork_leaves_one_that_asks(kind, dies_at):
    (graph := graph_of(kind, bank := Bank(), saver := Counting())).invoke(ASKED, THREAD)
    saver.fails = dies_at
    with pytest.raises(Killed):
        graph.update_state(latest_before_work(graph), {"messages": []})
    the_question(graph.invoke(None, THREAD))
    assert bank.charged == ["A7"]


def test_a_fork_that_was_refused_leaves_the_paused_run_as_it_was():
    (agent := (bank := Bank()).agent(checkpointer=InMemorySaver(), approve=["charge"])).invoke("A7 B2", THREAD)
    with pytest.raises(ResumeError):
        agent.update_state(latest_before_work(agent), {"no such key": 1})
    for _ in range(2):
        (question,) = agent.get_state(THREAD).interrupts
        assert "another branch" not in question.value["description"]
        result = agent.invoke(Command(resume={question.id: APPROVE}), THREAD)
    assert result["stop_reason"] == "done" and bank.charged == ["A7", "B2"]


@pytest.mark.parametrize("has_forked", [False, True])
@pytest.mark.parametrize("is_one_task", [False, True])
@pytest.mark.parametrize("builder", [Workflow, StateGraph])
def test_a_task_or_a_resume_reads_no_more_as_the_thread_grows(builder, is_one_task, has_forked):
    def listen(state):
        return {"messages": [("user", interrupt("Next?"))]} if is_one_task else {}

    flow = builder(MessagesState).add_node("open", listen).add_node("work", Bank().agent()).add_edge(START, "open")
    flow.add_edge("open", "work").add_conditional_edges("work", lambda s: "open" if is_one_task else END, ["open", END])
    graph, reads = flow.compile(saver := Counting()), []

    def say(text, config=THREAD):
        graph.invoke(Command(resume=text) if is_one_task else {"messages": [("user", text)]}, config)

    graph.invoke({"messages": [("user", "-")]}, THREAD)
    old = graph.get_state(THREAD).config
    say("A7")
    if has_forked:
        say("-", old)
    for _ in range(8):
        saver.reads = 0
        say("-")
        reads.append(saver.reads)
    assert len(set(reads[3:])) == 1, reads


@pytest.mark.parametrize("kind", KINDS)
def test_tasks_that_name_the_newest_checkpoint_are_no_forks(run, kind):
    run(graph := graph_of(kind, bank := Bank()), ASKED, THREAD)
    run(graph, ASKED, graph.get_state(THREAD).config)
    run(graph, ASKED, THREAD)
    assert bank.charged == ["A7"] * 3


@pytest.mark.parametrize("kind", KINDS)
def test_a_fork_is_not_asked_about_the_writes_of_earlier_tasks(run, kind):
    run(graph := graph_of(kind, bank := Bank()), ASKED, THREAD)
    ended = graph.get_state(THREAD).config
    graph.update_state(THREAD, {"messages": []})
    assert "__interrupt__" not in run(graph, ASKED, ended) and bank.charged == ["A7"] * 2


@pytest.mark.parametrize("way", ["replay", "update"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_fork_of_a_fork_asks_about_the_first_branch(kind, way):
    saver = SqliteSaver(sqlite3.connect(":memory:", check_same_thread=False))
    (graph := graph_of(kind, bank := Bank(), saver)).invoke(ASKED, THREAD)
    paused = graph.invoke(*WAYS[way](graph, latest_before_work(graph)))
    graph.invoke(Command(resume={the_question(paused).id: REJECT}), THREAD)
    the_question(graph.invoke(None, latest_before_work(graph)))
    assert bank.charged == ["A7"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_fork_still_asks_after_a_resume_an_update_and_a_new_task(run, kind):
    run(graph := graph_of(kind, bank := Bank()), ASKED, THREAD)
    the_question(run(graph, None, latest_before_work(graph)))
    the_question(run(graph, None, THREAD))
    the_question(run(graph, ASKED, THREAD))
    if kind != "own node":
        graph.update_state(THREAD, {"messages": []}, **({"as_node": "open"} if "plain" in kind else {}))
        the_question(run(graph, None, THREAD))
    assert bank.charged == ["A7"]


@pytest.mark.parametrize("kind", ["agent", "workflow", "plain"])
def test_a_fork_that_was_killed_still_asks(kind):
    (graph := graph_of(kind, bank := Bank())).invoke({"messages": [("user", "A7 B2")]}, THREAD)
    paused = graph.invoke(None, latest_before_work(graph))
    bank.raises.append(Killed())
    with pytest.raises(Killed):
        graph.invoke(Command(resume={the_question(paused).id: APPROVE}), THREAD)
    assert the_question(graph.invoke(None, THREAD)).value["args"] == {"order": "B2"}
    assert len(set(bank.keys)) == 3


@pytest.mark.parametrize("kind", KINDS)
def test_a_write_in_other_words_asks_and_so_does_one_of_unknown_outcome(kind):
    graph = graph_of(kind, bank := Bank())
    bank.raises.append(Killed())
    with pytest.raises(Killed):
        graph.invoke(ASKED, THREAD)
    said = the_question(graph.invoke({"messages": [("user", "a-7")]}, latest_before_work(graph))).value["description"]
    assert "in other words" in said and 'unknown: charge(order="A7")' in said and bank.charged == ["A7"]


@pytest.mark.parametrize("kind", KINDS)
def test_with_an_identity_only_the_same_write_asks(kind):
    def charge(order: str, note: str) -> str:
        bank.charged.append(order)
        return "charged"

    bank, notes = Bank(), itertools.count()
    bank.charge = ToolPolicy(identity=["order"])(charge)
    bank.args = lambda order: {"order": order, "note": f"Wording {next(notes)}"}
    (graph := graph_of(kind, bank)).invoke(ASKED, THREAD)
    assert "__interrupt__" not in graph.invoke({"messages": [("user", "B2")]}, latest_before_work(graph))
    the_question(graph.invoke(ASKED, latest_before_work(graph)))
    assert bank.charged == ["A7", "B2"]


@pytest.mark.parametrize("kind", KINDS)
def test_an_approved_repeat_of_an_unknown_write_keeps_its_key(kind):
    graph = graph_of(kind, bank := Bank())
    bank.raises.append(Killed())
    with pytest.raises(Killed):
        graph.invoke(ASKED, THREAD)
    decide(lambda graph, *args: graph.invoke(*args), graph, graph.invoke(None, latest_before_work(graph)), APPROVE)
    assert bank.charged == ["A7"] * 2 and len(set(bank.keys)) == 1


@pytest.mark.parametrize("happened", [False, True])
@pytest.mark.parametrize("kind", ["agent", "workflow", "own node"])
def test_a_fork_goes_by_what_a_person_found_out_in_a_later_run(kind, happened):
    graph = graph_of(kind, bank := Bank())
    bank.raises.append(Killed())
    with pytest.raises(Killed):
        graph.invoke(ASKED, THREAD)
    old = latest_before_work(graph)
    graph.update_state(old, {"messages": []})
    graph.resolve_write(THREAD, bank.keys[0], happened=happened)
    result = graph.invoke(None, old)
    assert graph.unknown_writes(THREAD) == [] and len(bank.charged) == (1 if happened else 2)
    assert not happened or 'done: charge(order="A7")' in the_question(result).value["description"]


@pytest.mark.parametrize("durability", ["exit", "async", "sync"])
def test_a_plain_parent_that_is_replayed_at_its_newest_checkpoint_asks(run, durability):
    bank, fails = Bank(), [RuntimeError("after the charge")]

    def work(state):
        bank.agent().invoke({"messages": state["messages"]})
        if fails:
            raise fails.pop()

    graph = around(StateGraph(MessagesState), work).compile(InMemorySaver())
    with pytest.raises(RuntimeError):
        run(graph, ASKED, THREAD, durability=durability)
    the_question(run(graph, None, graph.get_state(THREAD).config, durability=durability))
    assert bank.charged == ["A7"]


@pytest.mark.parametrize("builder", [Workflow, StateGraph])
def test_a_nodes_own_question_that_is_answered_afresh_is_a_fork(run, builder):
    agent = (bank := Bank()).agent()
    flow = builder(MessagesState).add_node("gate", lambda state: interrupt("Go on?") and {}).add_node("work", agent)
    graph = flow.add_edge(START, "gate").add_edge("gate", "work").add_edge("work", END).compile(InMemorySaver())
    run(graph, ASKED, THREAD)
    old = graph.get_state(THREAD).config
    run(graph, Command(resume="yes"), THREAD)
    the_question(run(graph, Command(resume="yes, really"), old))
    assert bank.charged == ["A7"]


@pytest.mark.parametrize("by_id", [False, True])
def test_a_new_answer_at_an_old_checkpoint_replaces_only_the_last_one(run, by_id):
    def survey(state):
        return {"messages": [("user", f"{interrupt('Which?')} {interrupt('Pay?')}")]}

    run(graph := around(Workflow(MessagesState), survey).compile(InMemorySaver()), ASKED, THREAD)
    run(graph, Command(resume="A7"), THREAD)
    old = graph.get_state(THREAD)
    run(graph, Command(resume="yes"), THREAD)
    result = run(graph, Command(resume={old.interrupts[0].id: "no"} if by_id else "no"), old.config)
    assert result["messages"][-1].text == "A7 no"


@pytest.mark.parametrize("by_id", [False, True])
def test_a_repeat_in_the_very_task_that_made_the_write_has_a_new_key(run, by_id):
    def pay(state, runtime: NodeRuntime):
        interrupt("Pay?")
        runtime.call(bank.charge, {"order": "A7"})

    bank = Bank()
    run(graph := around(Workflow(MessagesState), pay).compile(InMemorySaver()), ASKED, THREAD)
    old = graph.get_state(THREAD)
    answer = Command(resume={old.interrupts[0].id: "yes"} if by_id else "yes")
    run(graph, answer, THREAD)
    paused = run(graph, answer, old.config)
    assert bank.charged == ["A7"] and "__interrupt__" not in decide(run, graph, paused, APPROVE)
    assert len(set(bank.keys)) == 2


def test_a_checkpoint_inside_a_plain_parents_agent_is_a_fork_too(run):
    graph = around(StateGraph(MessagesState), (bank := Bank()).agent()).compile(InMemorySaver())
    run(graph, ASKED, THREAD)
    (task,) = next(state.tasks for state in graph.get_state_history(THREAD) if state.next == ("work",))
    inside = next(state.config for state in graph.get_state_history(task.state) if state.next == ("act",))
    run(graph, None, inside)
    assert bank.charged == ["A7"]


def test_a_checkpoint_inside_a_workflows_agent_is_a_fork_too(run):
    run(graph := graph_of("workflow", bank := Bank()), ASKED, THREAD)
    (task,) = next(state.tasks for state in graph.get_state_history(THREAD) if state.next == ("work",))
    inside = next(state.config for state in graph.get_state_history(task.state) if state.next == ("act",))
    the_question(run(graph, None, inside))
    assert bank.charged == ["A7"]


class Batch(TypedDict, total=False):
    orders: list[str]
    done: Annotated[list[str], operator.add]


def test_the_agents_of_a_plain_fork_are_not_asked_about_each_others_writes(run):
    def ship(order: str) -> str:
        shipped.append(order)
        return "shipped"

    def work(order):
        return {"done": [agent.invoke({"inputs": {"order": order}})["answer"]]}

    def shipping(order: str):
        return ship(order)

    shipped, agent = [], build_agent(ScriptedModel([]), [ship], plan=Plan.from_python(shipping))
    flow = StateGraph(Batch).add_node("open", lambda state: {}).add_node("work", work).add_edge(START, "open")
    flow.add_conditional_edges("open", lambda state: [Send("work", order) for order in state["orders"]])
    run(graph := flow.compile(InMemorySaver()), {"orders": []}, THREAD)
    result = run(graph, {"orders": list("abc")}, latest_before_work(graph) | {"max_concurrency": 1})
    assert "__interrupt__" not in result and shipped == list("abc")


def test_the_agents_of_a_plain_graph_read_its_history_once_while_others_write(run):
    class Busy(InMemorySaver):
        whole_lists = 0

        async def alist(self, *args, **kwargs):
            await asyncio.sleep(0)
            for stored in self.list(*args, **kwargs):
                yield stored

        def list(self, config, **options):
            for stored in super().list(config, **options):
                if options.get("filter"):
                    self.storage[THREAD["configurable"]["thread_id"]].setdefault("a parallel task", {})
                yield stored
            self.whole_lists += bool(options.get("filter"))

    flow = StateGraph(MessagesState).add_node("open", lambda state: {}).add_node("work", Bank().agent())
    flow.add_conditional_edges("open", lambda state: [Send("work", {"messages": [("user", to)]}) for to in "abcd"])
    run(graph := flow.add_edge(START, "open").compile(saver := Busy()), ASKED, THREAD)
    assert len(run(graph, None, latest_before_work(graph))["__interrupt__"]) == 4 and saver.whole_lists == 1


def test_a_fork_from_an_update_of_a_paused_run_has_the_writes_before_it_once(run):
    agent = (bank := Bank()).agent(checkpointer=InMemorySaver(), approve={"charge": lambda c: c.args["order"] == "B2"})
    run(agent, "A7 B2", THREAD)
    updated = agent.update_state(THREAD, {"messages": []})
    (question,) = agent.get_state(THREAD).interrupts
    run(agent, Command(resume={question.id: APPROVE}), THREAD)
    paused = run(agent, None, updated)
    assert [write.args["order"] for write in paused["ledger"]] == ["A7"] and bank.charged == ["A7", "B2"]
    assert "already made" in the_question(paused).value["description"]


def test_a_write_of_a_superstep_that_was_taken_back_is_another_branchs():
    (graph := graph_of("own node", bank := Bank())).invoke(ASKED, THREAD)
    asyncio.run((journal := Journal(graph.checkpointer, THREAD)).load())
    assert asyncio.run(reenter(graph, journal, THREAD, ["open"]))
    graph.invoke(None, THREAD, interrupt_before=["work"])
    before_work = graph.get_state(THREAD).config
    graph.update_state(THREAD, {"messages": []})
    the_question(graph.invoke(None, before_work))
    assert bank.charged == ["A7"]


def before_last_turn(graph):
    return next(state.config for state in graph.get_state_history(THREAD) if state.next == ("think",))


@pytest.mark.parametrize("is_invoked", [False, True], ids=["subagent", "invoked by a tool"])
def test_a_fork_does_not_repeat_the_writes_of_a_call_that_had_failed_before_it(is_invoked):
    paid = []

    def pay(order: str) -> str:
        paid.append(order)
        return "paid"

    planner = ScriptedModel(lambda seen: "```python\npay('A7')\nanswer = int(task)\n```")
    roles = {"planner": planner, "solver": ScriptedModel(lambda seen: "CANNOT: no")}
    helper = build_agent(planner, [pay], models=roles, strategy="rewoo", name="clerk", description="Pays.")

    def clerk(task: str) -> str:
        raise KeyError(helper.invoke("Pay.")["stop_reason"])

    model = ScriptedModel([call("clerk", task="Pay."), "No.", call("clerk", task="Pay now."), "No."])
    graph = build_agent(model, [clerk if is_invoked else helper], checkpointer=InMemorySaver())
    graph.invoke("Pay.", THREAD)
    result = graph.invoke(None, before_last_turn(graph))
    assert (result["answer"], paid) == ("No.", ["A7"])


@pytest.mark.parametrize("tasks_between", [0, 1])
def test_a_fork_does_not_repeat_a_write_that_a_person_found_made(tasks_between):
    paid = []

    def pay(order: str) -> str:
        paid.append(order)
        raise TimeoutError

    script = [call("pay", order="A7"), "Unsure.", *["Hello."] * tasks_between, call("pay", order="A7"), "It is paid."]
    graph = build_agent(ScriptedModel(script), [pay], checkpointer=InMemorySaver())
    graph.invoke("Pay.", THREAD)
    for _ in range(tasks_between):
        graph.invoke("Hello.", THREAD)
    graph.resolve_write(THREAD, graph.unknown_writes(THREAD)[0].key, happened=True)
    result = graph.invoke(None, before_last_turn(graph))
    assert (result["answer"], paid) == ("It is paid.", ["A7"])
