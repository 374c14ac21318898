import copy
import gc
import weakref

import pytest
from langchain_core.exceptions import ModelAuthenticationError, ModelInvalidRequestError, ModelRateLimitError
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command

from tests.engine.run.test_durability import python
from tests.kit import THREAD, Shop, plan, step
from tests.mock_server import Status, calls, tool_call
from wayline import Step, build_agent, nodes
from wayline.engine.model.profile import profile_of
from wayline.errors import AuthorError
from wayline.graphs import wire
from wayline.graphs.wiring import blueprint
from wayline.testing import ScriptedModel, call


@pytest.mark.parametrize("is_stored", [False, True])
def test_a_model_that_was_bound_to_tools_is_freed(server, run, is_stored):
    saver = InMemorySaver() if is_stored else None
    model = server.model(calls(tool_call("stock", '{"sku": "K7"}')), "40")
    assert run(build_agent(model, Shop().tools, checkpointer=saver), "go", THREAD)["answer"] == "40"
    assert profile_of(model).native_tools and "wayline" not in str(model.model_dump())
    alive = weakref.ref(model)
    del model
    gc.collect()
    assert alive() is None


def test_a_copy_of_a_model_has_a_profile_of_its_own(server):
    profile_of(model := server.model()).token_ratio = 2
    assert (profile_of(model.model_copy()).token_ratio, profile_of(model).token_ratio) == (1, 2)
    assert copy.deepcopy(profile_of(model)) is None


@pytest.mark.parametrize(
    ("status", "kind"), [(400, ModelInvalidRequestError), (401, ModelAuthenticationError), (429, ModelRateLimitError)]
)
def test_an_endpoint_raises_langchains_error_classes(server, status, kind):
    with pytest.raises(kind):
        server.model(Status(status)).invoke("hi")


def test_a_blueprint_can_be_changed_before_it_compiles():
    setup = nodes.Setup(ScriptedModel([call("stock", sku="K7"), "40"]), nodes.Toolbox.of(Shop().tools))
    one_round = blueprint(setup).with_node(nodes.act, observe="solve", stop="solve")
    result = one_round.builder(setup).compile().invoke({"task": "go"})
    assert [r.node for r in result["trace"] if r.kind == "visit"] == ["begin", "think", "act", "solve", "finish"]
    assert blueprint(setup).rows["act"].routes["observe"] == "think"
    with pytest.raises(AuthorError, match="'act' leads to 'thnk'"):
        one_round.with_node(nodes.act, observe="thnk").builder(setup)


def test_hand_wired_nodes_get_their_subgraphs_from_wire():
    setup = nodes.Setup(ScriptedModel(["hi"]), plan=plan(Step(id="E1", goal="greet")), wire=wire)
    graph = StateGraph(nodes.AgentState).add_sequence(
        [(make.__name__, make(setup)) for make in (nodes.begin, nodes.plan, nodes.execute)]
    )
    assert graph.add_edge(START, "begin").compile().invoke({"task": "go"})["results"]["E1"].value == "hi"


@pytest.mark.parametrize("nested", [False, True])
def test_a_checkpointer_with_a_list_of_its_own_loads_our_types(run, nested):
    saver, shop = InMemorySaver(serde=JsonPlusSerializer(allowed_msgpack_modules=[("mine", "Type")])), Shop()
    fixed = plan(step("E1", "stock", sku="K7"), step("E2", "mail", to="#E1"), answer="#E2")
    graph = build_agent(
        ScriptedModel(), shop.tools, plan=fixed, approve=["mail"], checkpointer=None if nested else saver
    )
    if nested:
        graph = StateGraph(MessagesState).add_node("agent", graph).add_edge(START, "agent").compile(saver)
    (question,) = run(graph, {"messages": [("user", "go")]}, THREAD)["__interrupt__"]
    result = run(graph, Command(resume={question.id: {"type": "approve"}}), THREAD)
    assert (result["messages"][-1].text, len(shop.log)) == ("sent to 40", 2)


def test_hand_wired_nodes_load_whole_in_strict_mode():
    code = """
from langgraph.checkpoint.memory import InMemorySaver
from examples import by_hand
from tests.kit import THREAD
from wayline.testing import ScriptedModel, call
builder = by_hand.build(ScriptedModel([call("calculator", expression="2*4"), "8"])).builder
result = builder.compile(saver := InMemorySaver()).invoke({"task": "go"}, THREAD)
saver.serde = InMemorySaver().serde  # as in a new process
assert builder.compile(saver).get_state(THREAD).values["trace"] == result["trace"]
"""
    assert python(["-c", code], LANGGRAPH_STRICT_MSGPACK="true").stderr == ""
