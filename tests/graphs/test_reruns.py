"""Running again from one record: what is kept, what is listed, and where an edit goes."""

import asyncio
import itertools
import operator
from dataclasses import dataclass
from typing import Annotated, TypedDict

import pytest
from langchain.agents.middleware import AgentMiddleware, AgentState, wrap_tool_call
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START
from langgraph.types import Command, Send, interrupt

from tests.kit import THREAD
from wayline import NodeRuntime, Plan, ToolPolicy, Workflow, build_agent
from wayline.engine.run.snapshots import UNFINISHED
from wayline.errors import ResumeError
from wayline.graphs.reruns import Rerun
from wayline.state.trace import handle
from wayline.testing import ScriptedModel, call


def planned(graph, is_chosen):
    state = graph.get_state(THREAD)
    chosen = next(filter(is_chosen, [*state.values["trace"], *state.metadata.get(UNFINISHED, [])]))
    return asyncio.run(Rerun.of(graph, THREAD, state.config["configurable"]["checkpoint_id"], handle(chosen)))


def rerun(graph, is_chosen, **edits):
    """Return the arguments of the writes that were listed beforehand, and the result of the new run."""
    plan = planned(graph, is_chosen)
    plan.check(edits)
    listed = [" ".join(map(str, write.args.values())) for write in asyncio.run(plan.repeats())]
    asyncio.run(plan.prepare(edits, "fork"))
    return listed, graph.invoke(None, THREAD)


def deciding(graph, result, kind):
    """Decide every question the same way. Return whom they were about, and the last result."""
    asked = []
    while questions := result.get("__interrupt__"):
        asked += [question.value["args"]["to"] for question in questions]
        result = graph.invoke(Command(resume={question.id: {"type": kind} for question in questions}), THREAD)
    return asked, result


def mail_to(name):
    return lambda record: record.kind == "call" and record.args.get("to") == name


class Office:
    def __init__(self):
        self.sent, self.people = [], ["ann", "bo", "cy"]

        def mail(to: str, text: str = "") -> str:
            self.sent.append(f"{to} {text}".strip())
            return "sent"

        @ToolPolicy(read_only=True)
        def people() -> list[str]:
            return self.people

        self.mail, self.tools = mail, [mail, people]

    def agent(self, program, **options):
        """Its model words every text anew."""
        takes = itertools.count(1)
        model = ScriptedModel(lambda messages: f"v{next(takes)}")
        agent = build_agent(model, self.tools, plan=Plan.parse(program), checkpointer=InMemorySaver(), **options)
        agent.invoke({"inputs": {}}, THREAD)
        return agent


WORDED = "for name in people():\n    mail(name, llm(f'Greet {name}'))\nanswer = 'ok'"
LOOP = "for name in people():\n    mail(name, 'hi')\nanswer = 'ok'"


class Noting(AgentMiddleware):
    """With a state key of its own, an agent keeps none of a node's work in a rerun."""

    class state_schema(AgentState):
        note: str


def test_a_loop_keeps_its_wording_up_to_the_chosen_call_and_asks_after_it():
    agent = (office := Office()).agent(WORDED)
    listed, paused = rerun(agent, mail_to("bo"), text="mine")
    assert listed == ["bo v2", "cy v3"] and office.sent[3:] == ["bo mine"]
    asked, result = deciding(agent, paused, "approve")
    assert asked == ["cy"] and [write.args["to"] for write in result["ledger"]] == ["ann", "bo", "cy"]


def test_a_rerun_of_a_rerun_keeps_what_that_kept_and_lists_every_branch():
    agent = (office := Office()).agent(f"mail('first')\n{LOOP}")
    deciding(agent, rerun(agent, mail_to("bo"), text="two")[1], "approve")
    listed, paused = rerun(agent, mail_to("bo"), text="three")
    assert listed == ["bo hi", "cy hi", "bo two", "cy hi"] and office.sent[6:] == ["bo three"]
    assert [write.args["to"] for write in paused["ledger"]] == ["first", "ann", "bo"]


@pytest.mark.parametrize("middleware", [[], [Noting()]], ids=["replayed", "run afresh"])
def test_an_edit_follows_its_call_when_the_items_have_changed(middleware):
    agent = (office := Office()).agent(LOOP, middleware=middleware)
    office.people = ["bo", "al", "ann"]
    rerun(agent, mail_to("bo"), text="mine")
    assert office.sent[3:] == ["bo mine"]


def test_an_edit_whose_call_is_not_reached_is_an_error():
    agent = (office := Office()).agent(LOOP, middleware=[Noting()])
    office.people = []
    with pytest.raises(ResumeError, match=r'edit was not used.*mail\(to="bo"'):
        rerun(agent, mail_to("bo"), text="mine")
    assert len(office.sent) == 3


def test_of_equal_calls_only_the_chosen_one_is_edited_across_a_pause():
    agent = (office := Office()).agent("for n in range(3):\n    mail('ann', 'hi')\nanswer = 'ok'")
    seen = itertools.count(1)
    _, paused = rerun(agent, lambda record: record.kind == "call" and next(seen) == 2, text="mine")
    assert deciding(agent, paused, "approve")[0] == ["ann"] and office.sent[3:] == ["ann mine", "ann hi"]


def test_an_edit_finds_a_call_whose_arguments_middleware_changes():
    @wrap_tool_call
    def shout(request, handler):
        args = {key: value.upper() for key, value in request.tool_call["args"].items()}
        return handler(request.override(tool_call={**request.tool_call, "args": args}))

    office, model = Office(), ScriptedModel([call("mail", to="ann", text="hi"), "Sent.", "Sent."])
    (agent := build_agent(model, office.tools, middleware=[shout], checkpointer=InMemorySaver())).invoke("Go.", THREAD)
    rerun(agent, mail_to("ANN"), text="mine")
    assert office.sent == ["ANN HI", "ANN MINE"]


class Round(TypedDict, total=False):
    text: str
    done: Annotated[list[str], operator.add]


@dataclass
class Letter:
    to: str


def visit_that_did(done):
    return lambda record: record.kind == "visit" and (record.changes or {}).get("done") == [done]


FORMS = {
    "dict": (lambda name: {"to": name}, lambda sent: sent["to"], "to"),
    "dataclass": (Letter, lambda sent: sent.to, "to"),
    "text": (str, str, "input"),
}


def fan_out(office, form="dict", fails=()):
    wrap, unwrap, _ = FORMS[form]

    def post(sent, runtime: NodeRuntime):
        if (name := unwrap(sent)) in fails:
            raise ValueError(name)
        runtime.call(office.mail, {"to": name})
        return {"done": [name]}

    flow = Workflow(Round).add_node("open", lambda state: {}).add_node("post", post).add_edge(START, "open")
    flow.add_conditional_edges("open", lambda state: [Send("post", wrap(name)) for name in office.people], ["post"])
    return flow.add_edge("post", END).compile(InMemorySaver())


@pytest.mark.parametrize("form", FORMS)
def test_an_edit_of_one_send_item_goes_to_that_item_alone(form):
    (graph := fan_out(office := Office(), form)).invoke({"text": "hi"}, THREAD)
    key = FORMS[form][2]
    assert planned(graph, visit_that_did("bo")).input == {key: "bo"}
    listed, paused = rerun(graph, visit_that_did("bo"), **{key: "di"})
    asked, result = deciding(graph, paused, "approve")
    assert (listed, asked, office.sent[3:], result["done"]) == (["bo"], ["di"], ["di"], ["ann", "di", "cy"])
    assert sorted(write.args["to"] for write in result["ledger"]) == ["ann", "cy", "di"]

    assert planned(graph, visit_that_did("di")).input == {key: "di"}
    listed, paused = rerun(graph, visit_that_did("cy"), **{key: "ed"})
    assert sorted(listed) == ["bo", "cy"] and deciding(graph, paused, "approve")[1]["done"] == ["ann", "di", "ed"]
    assert graph.get_state(THREAD).values["done"] == ["ann", "di", "ed"]


def test_the_send_item_that_failed_is_the_one_that_is_edited():
    graph = fan_out(office := Office(), fails=["cy"])
    with pytest.raises(ValueError):
        graph.invoke({"text": "hi"}, THREAD | {"max_concurrency": 1})
    listed, result = rerun(graph, lambda record: getattr(record, "node", "") == "post" and not record.changes, to="di")
    assert (listed, result["done"], office.sent) == ([], ["ann", "bo", "di"], ["ann", "bo", "di"])


def test_a_parallel_sibling_keeps_its_result():
    ran = []
    flow = Workflow(Round)
    for name in ("left", "right"):
        flow.add_node(name, lambda state, name=name: ran.append(name) or {"done": [f"{name} {state['text']}"]})
        flow.add_edge(START, name)
    flow.add_node("join", lambda state: {"done": ["joined"]}).add_edge(["left", "right"], "join").add_edge("join", END)
    (graph := flow.compile(InMemorySaver())).invoke({"text": "old"}, THREAD)
    _, result = rerun(graph, visit_that_did("right old"), text="new")
    assert (result["done"], ran[2:]) == (["left old", "right new", "joined"], ["right"])


def test_a_nodes_own_question_is_asked_again():
    flow = Workflow(Round).add_node("gate", lambda state: {"done": [interrupt(state["text"])]}).add_edge(START, "gate")
    (graph := flow.add_edge("gate", END).compile(InMemorySaver())).invoke({"text": "Pay 5?"}, THREAD)
    graph.invoke(Command(resume="yes"), THREAD)
    _, paused = rerun(graph, visit_that_did("yes"), text="Pay 500?")
    assert [question.value for question in paused["__interrupt__"]] == ["Pay 500?"]
