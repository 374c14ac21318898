"""A paused run goes on after a deploy if that is safe. Otherwise it is refused, and can still be resumed."""

import operator
from typing import Annotated, Any, TypedDict

import pytest
from langchain.agents.middleware import wrap_tool_call
from langchain_core.messages import ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command, Send, interrupt

from tests.kit import THREAD
from wayline import Budget, NodeRuntime, Plan, Workflow, build_agent, build_team
from wayline.errors import ResumeError
from wayline.testing import ScriptedModel, call

TASK = {"task": "Pay."}
APPROVE, REJECT = {"type": "approve"}, {"type": "reject"}
log = []


@pytest.fixture(autouse=True)
def empty_log():
    log.clear()


def charge(order: str) -> str:
    """Charge an order."""
    log.append(f"charge {order}")
    return "charged"


def ship(order: str) -> str:
    """Ship an order."""
    log.append(f"ship {order}")
    return "shipped"


def spare() -> str:
    """Do nothing."""
    return ""


class Deploys:
    """A thread that the first graph has paused."""

    def __init__(self, run, first):
        self.run, self.saver = run, InMemorySaver()
        self.result = self.invoke(first, TASK)
        assert self.result["__interrupt__"]

    def invoke(self, graph, input):
        return self.run(graph.copy({"checkpointer": self.saver}), input, THREAD)

    def answers(self, decision=APPROVE):
        return Command(resume={question.id: decision for question in self.result["__interrupt__"]})

    def resume(self, graph, decision=APPROVE):
        self.result = self.invoke(graph, self.answers(decision))
        return self.result

    def assert_refused(self, graph, message):
        before = list(self.saver.list(None)), list(log)
        for input in (None, self.answers()):
            with pytest.raises(ResumeError, match=message):
                self.invoke(graph, input)
        assert (list(self.saver.list(None)), log) == before


# Workflows


class State(TypedDict, total=False):
    task: str
    answer: Any
    answers: Annotated[list[str], operator.add]
    unused: str


def flow(edges, state=State, deferred=(), kind=Workflow, **agents):
    """Make a workflow from text such as `^>a a+b>c`. `pay` charges, `wait` and `hold` pause, and the rest only log."""
    builder, pairs = kind(state), [edge.replace("^", START).split(">") for edge in edges.split()]
    names = {name for starts, end in pairs for name in (*starts.split("+"), end)} - {START}

    def pay(state, runtime: NodeRuntime):
        return {"answer": runtime.call(charge, {"order": "A7"})}

    def logging(name):
        def node(state):
            if name in ("wait", "hold"):
                interrupt("Go on?")
            log.append(name)

        return node

    for name in sorted(names):
        if name in agents and kind is Workflow:
            builder.add_agent(name, agents[name], task="Pay.", into="answer")
        else:
            builder.add_node(
                name, agents.get(name) or (pay if name == "pay" else logging(name)), defer=name in deferred
            )
    for starts, end in pairs:
        builder.add_edge(starts.split("+") if "+" in starts else starts, end)
    for name in names - {name for starts, _ in pairs for name in starts.split("+")}:
        builder.add_edge(name, END)
    return builder.compile()


LINE = "^>pay pay>wait wait>send"
FORK = "^>pay ^>a a>wait pay+wait>send"
SIBLINGS = "^>pay ^>wait pay+wait>send"
SAFE = {
    "a node is added after the pause": (LINE, f"{LINE} send>survey", "wait send survey"),
    "a node is added before it": (LINE, "^>check check>pay pay>wait wait>send", "wait send"),
    "a later node is replaced": (LINE, "^>pay pay>wait wait>post", "wait post"),
    "a finished node is removed": (LINE, "^>wait wait>send", "wait send"),
    "a join is added after it": (LINE, "^>pay pay>wait wait>a wait>b b>c a+c>send", "wait a b c send"),
    "a half-filled join stays": (FORK, f"{FORK} send>survey", "wait send survey"),
    "a finished sibling stays": (SIBLINGS, f"{SIBLINGS} send>survey", "wait send survey"),
}
UNSAFE = {
    "the paused node is renamed": (LINE, "^>pay pay>hold hold>send", "node wait is gone"),
    "it gets a join": (LINE, "^>pay ^>a pay+a>wait wait>send", "join of pay and a before wait is new"),
    "it loses a join": ("^>pay ^>a pay+a>wait", "^>pay ^>a pay>wait", "join of pay and a before wait is gone"),
    "a half-filled join grows": (FORK, "^>pay ^>a a>wait a>b pay+wait+b>send", "pay and wait before send is gone"),
    "a sibling's join goes": (SIBLINGS, "^>pay ^>wait wait>send", "pay and wait before send is gone"),
    "a finished sibling goes": ("^>pay ^>wait", "^>wait", "node pay is gone"),
    "a sibling's next node goes": ("^>pay ^>wait pay>send", "^>pay ^>wait", "node send is gone"),
    "a new join needs the past": (LINE, "^>pay ^>a pay>wait wait+a>send", "would wait for a in vain"),
    "a new join needs a sibling": ("^>pay ^>wait wait>send", SIBLINGS, "would wait for pay in vain"),
    "a write moves behind the pause": (LINE, "^>wait wait>pay pay>send", "node pay has made a write"),
    "a node moves before the pause": (LINE, "^>pay pay>send send>wait", "node send was still to come"),
}


@pytest.mark.parametrize("change", SAFE)
def test_a_workflow_goes_on_after_a_safe_change(run, change):
    old, new, rest = SAFE[change]
    thread = Deploys(run, flow(old))
    log.clear()
    assert len(thread.resume(flow(new))["ledger"]) == 1
    assert sorted(log) == sorted(rest.split())


@pytest.mark.parametrize("change", UNSAFE)
def test_an_unsafe_change_is_refused_and_the_earlier_graph_still_goes_on(run, change):
    old, new, message = UNSAFE[change]
    thread = Deploys(run, flow(old))
    thread.assert_refused(flow(new), f"{message}.*Do not send its task anew.* the 1 write")
    thread.resume(flow(old))
    assert (log.count("charge A7"), log.count("wait")) == (1, 1)


@pytest.mark.parametrize(("edges", "node"), [(LINE, "wait"), (FORK, "send")])
@pytest.mark.parametrize("was_deferred", [False, True])
def test_a_waiting_node_must_stay_deferred_or_not(run, edges, node, was_deferred):
    deferred = [node] * was_deferred
    thread = Deploys(run, flow(edges, deferred=deferred))
    thread.assert_refused(flow(edges, deferred={node} - set(deferred)), f"node {node} is .* deferred")
    thread.resume(flow(f"{edges} send>survey", deferred=deferred))
    assert log[-3:] == ["wait", "send", "survey"]


def test_only_the_state_keys_that_a_run_holds_must_remain(run):
    thread = Deploys(run, flow(LINE))
    thread.assert_refused(flow(LINE, TypedDict("Other", {"task": str})), "state key answer is gone")
    assert thread.resume(flow(LINE, TypedDict("Fewer", {"task": str, "answer": str})))["answer"] == "charged"


def test_a_rollback_is_checked_against_the_graph_that_ran_last(run):
    thread = Deploys(run, flow(LINE))
    thread.resume(flow(f"{LINE} send>hold"))
    thread.assert_refused(flow(LINE), "node hold is gone")


def test_an_update_does_not_carry_a_run_over_an_unsafe_change(run):
    thread = Deploys(run, flow(LINE))
    with pytest.raises(ResumeError, match="node wait is gone"):
        flow("^>pay pay>hold").copy({"checkpointer": thread.saver}).update_state(THREAD, {"unused": "x"})


def test_a_fork_is_checked_against_the_graph_that_stored_its_checkpoint(run):
    thread, renamed = Deploys(run, flow(LINE)), flow("^>bill bill>wait wait>send")
    thread.resume(renamed)
    stored = flow(LINE).copy({"checkpointer": thread.saver})
    start = next(state for state in stored.get_state_history(THREAD) if state.next == ("pay",))
    with pytest.raises(ResumeError, match="node pay is gone"):
        run(renamed.copy({"checkpointer": thread.saver}), None, start.config)


def test_a_finished_thread_takes_any_graph(run):
    thread = Deploys(run, flow(LINE))
    thread.resume(flow(LINE))
    assert thread.invoke(flow("^>a"), None)["answer"] == "charged"


# Agents, wherever they run


def _clerk(messages):
    replies = [call("charge", order="A7"), call("ship", order="A7"), "Done."]
    return replies[sum(message.type == "tool" and message.name in ("charge", "ship") for message in messages)]


def clerk(tools=(charge, ship, spare), **options):
    options = {"approve": ["ship"] * (ship in tools), **options}
    return build_agent(ScriptedModel(_clerk), tools, name="clerk", description="Sells.", **options)


def boss(tool, **args):
    name = getattr(tool, "name", None) or tool.__name__
    return build_agent(ScriptedModel(lambda m: "Done." if m[-1].type == "tool" else call(name, **args)), [tool])


def in_team(agent):
    desk = build_agent(ScriptedModel(lambda messages: call("transfer_to_clerk")), name="desk", description="Greets.")
    return build_team([desk, agent])


def under_send(agent):
    builder = Workflow(State).add_agent("sell", agent, task="Pay.", into="answers").add_edge("sell", END)
    return builder.add_conditional_edges(START, lambda state: [Send("sell", {})], ["sell"]).compile()


def by_tool(agent):
    def delegate() -> str:
        """Hand the order over."""
        return agent.invoke("Pay.")["answer"]

    return boss(delegate)


def by_node(agent):
    builder = Workflow(State).add_node("sell", lambda state: {"answer": agent.invoke("Pay.")["answer"]})
    return builder.add_edge(START, "sell").add_edge("sell", END).compile()


KNOWN = {
    "alone": lambda agent: agent,
    "subagent": lambda agent: boss(agent, task="Pay."),
    "team": in_team,
    "workflow": lambda agent: flow("^>sell", sell=agent),
    "Send": under_send,
    "deep": lambda agent: flow("^>inner", inner=flow("^>sell", sell=boss(agent, task="Pay."))),
}
INVOKED = {"tool": by_tool, "node": by_node, "plain graph": lambda a: flow("^>sell", kind=StateGraph, sell=a)}
"""Places where an agent is only known once it is invoked."""
PLACES = KNOWN | INVOKED
BOTH = ["charge A7", "ship A7"]


@pytest.mark.parametrize("place", PLACES)
def test_an_agent_goes_on_without_the_tools_that_it_is_done_with(run, place):
    thread = Deploys(run, PLACES[place](clerk()))
    assert "__interrupt__" not in thread.resume(PLACES[place](clerk([ship], judge=lambda answer: True)))
    assert log == BOTH


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    ("changes", "message"), [({"tools": [charge]}, "tool ship is gone"), ({"strategy": "rewoo"}, "node act is gone")]
)
def test_an_agent_needs_its_paused_node_and_call(run, place, changes, message):
    thread, changed = Deploys(run, PLACES[place](clerk())), PLACES[place](clerk(**changes))
    if place in KNOWN:
        thread.assert_refused(changed, message)
    else:
        with pytest.raises(ResumeError, match=message):
            thread.resume(changed)
    thread.resume(PLACES[place](clerk()))
    assert log == BOTH


def test_an_agent_that_is_not_paused_may_change_freely(run):
    thread = Deploys(run, flow("^>sell sell>other", sell=clerk(), other=clerk()))
    other = build_agent(ScriptedModel(["Thanks."]), strategy="direct")
    assert thread.resume(flow("^>sell sell>other", sell=clerk(), other=other))["answer"] == "Thanks."


def test_a_paused_agent_cannot_become_a_function(run):
    Deploys(run, flow("^>sell", sell=clerk())).assert_refused(flow("^>sell"), "node act is gone in sell")


def test_a_join_before_an_agent_in_a_plain_graph_does_not_start_it_afresh(run):
    old = flow("^>a a>sell", kind=StateGraph, sell=clerk())
    thread = Deploys(run, old)
    with pytest.raises(ResumeError, match="the paused node 'sell' has other joins"):
        thread.resume(flow("^>a a>sell ^>b b>c b+c>sell", kind=StateGraph, sell=clerk()))
    thread.resume(old)
    assert log == ["a", *BOTH]


@pytest.mark.parametrize(("decision", "made"), [(APPROVE, BOTH), (REJECT, BOTH[:1])])
def test_a_decision_holds_though_the_approval_has_been_dropped(run, decision, made):
    Deploys(run, clerk()).resume(clerk(approve=[]), decision)
    assert log == made


def test_middleware_that_has_asked_a_question_must_remain(run):
    @wrap_tool_call
    def confirm(request, handler):
        if request.tool_call["name"] == "ship" and interrupt("Ship?") == REJECT:
            return ToolMessage("No.", tool_call_id=request.tool_call["id"])
        return handler(request)

    Deploys(run, clerk(approve=[], middleware=[confirm])).assert_refused(
        clerk(approve=[]), "middleware confirm is gone"
    )
    log.clear()
    Deploys(run, clerk(middleware=[wrap_tool_call(lambda request, handler: handler(request))])).resume(clerk())
    assert log == BOTH


# Programs

PROGRAM = """\
# wayline approve: ship
for order in ["A7", "B2"]:
    charge(order)
    ship(order)
answer = "All sent."
"""


def fixed(program, tools=(charge, ship), **options):
    return build_agent(ScriptedModel(lambda messages: "Stopped."), tools, plan=Plan.from_python(program), **options)


@pytest.mark.parametrize("place", ["alone", "workflow", "node"])
def test_a_run_keeps_its_program_and_its_approvals(run, place):
    thread, changed = Deploys(run, PLACES[place](fixed(PROGRAM))), PLACES[place](fixed('answer = charge("C3")'))
    assert thread.resume(changed)["__interrupt__"][0].value["args"] == {"order": "B2"}
    assert thread.resume(changed)["answer"] == "All sent."
    assert log == [*BOTH, "charge B2", "ship B2"]
    thread.invoke(changed, TASK)
    assert log[4:] == ["charge C3"]


def test_a_paused_agent_does_not_need_the_inputs_of_its_new_plan(run):
    def selling(program, **inputs):
        builder = Workflow(State).add_agent("sell", fixed(program), task="Pay.", inputs=inputs, into="answer")
        return builder.add_edge(START, "sell").add_edge("sell", END).compile()

    thread = Deploys(run, selling(PROGRAM))
    changed = selling("def sell(order: str):\n    return charge(order)", order="unused")
    thread.resume(changed)
    assert thread.resume(changed)["answer"] == "All sent."


def test_a_run_that_its_budget_stopped_goes_on_only_with_its_tools(run):
    saver, program = InMemorySaver(), PROGRAM.partition("\n")[2]
    assert run(fixed(program, checkpointer=saver, budget=Budget(tool_calls=1)), TASK, THREAD)["stop_reason"] == "budget"
    with pytest.raises(ResumeError, match="tool ship is gone"):
        run(fixed('answer = charge("C3")', [charge], checkpointer=saver), None, THREAD)
    assert run(fixed('answer = charge("C3")', checkpointer=saver), None, THREAD)["answer"] == "All sent."
    assert log == [*BOTH, "charge B2", "ship B2"]


def test_a_kept_program_needs_all_its_tools(run):
    Deploys(run, fixed(PROGRAM)).assert_refused(fixed('answer = ship("C3")', [ship]), "tool charge is gone")


def test_an_agent_step_needs_the_tool_that_it_waits_to_call(run):
    plan = Plan.from_python('answer = react("Sell A7.")')
    Deploys(run, clerk(plan=plan)).assert_refused(clerk([charge], plan=plan), "tool ship is gone")
