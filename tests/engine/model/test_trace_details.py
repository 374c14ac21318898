"""What the trace keeps of model calls and of a workflow's nodes."""

import json
import operator
from typing import Annotated, TypedDict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain.agents.middleware import wrap_model_call
from langgraph.channels import UntrackedValue
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START
from langgraph.types import Command, Send

from tests.kit import THREAD, Shop, records
from tests.view.scenes import claims, replan
from wayline import Budget, Workflow, build_agent, draw
from wayline.errors import AuthorError
from wayline.events import from_json, request_of, to_json
from wayline.state.previews import preview
from wayline.state.requests import as_data
from wayline.testing import ScriptedModel, call


def assert_kept(result, requests):
    kept = [request_of(result, each)["messages"] for each in records(result, "model")]
    assert kept == [[as_data(message) for message in request] for request in requests]


def kept_size(result):
    return len(json.dumps([each["request"] for each in to_json(result)["trace"] if each["kind"] == "model"]))


def test_every_request_and_reply_is_kept_with_the_rejected_ones():
    agent = replan()
    result = agent.invoke("Remind about N-1.")
    assert_kept(result, agent.setup.model.requests)
    assert_kept(from_json(to_json(result)), agent.setup.model.requests)
    first, second, repair, _ = records(result, "model")
    assert (first.model, first.reply["content"], second.rejected) == ("ScriptedModel", "not a plan (", "")
    assert "not valid Python" in first.rejected and request_of(result, repair)["tools"]


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(st.sets(st.integers(0, 5)), min_size=6, max_size=6), st.sampled_from(["native", "json"]))
def test_requests_are_whole_whatever_middleware_leaves_out(dropped, protocol):
    turns = iter(dropped)

    @wrap_model_call
    def forgetful(request, handler):
        gone, (task, *rounds) = next(turns), request.messages
        kept = [message for n, message in enumerate(rounds) if n // 2 not in gone]
        return handler(
            request.override(messages=[task, *kept], system_message=None if 0 in gone else request.system_message)
        )

    calls = [
        call("add", a=n, b=1) if protocol == "native" else {"tool": "add", "args": {"a": n, "b": 1}} for n in range(5)
    ]
    model = ScriptedModel([*calls, "Done." if protocol == "native" else {"answer": "Done."}])
    result = build_agent(model, Shop().tools, middleware=[forgetful], protocol=protocol).invoke("Add.")
    assert_kept(result, model.requests)


def test_what_is_kept_stays_linear_through_approvals_and_turns():
    def run(rounds):
        model = ScriptedModel([*(call("mail", to=f"{n}" * 200) for n in range(rounds)), "Sent.", "Hello."])
        agent = build_agent(
            model, Shop().tools, approve=["mail"], budget=Budget(model_calls=99), checkpointer=InMemorySaver()
        )
        result = agent.invoke("Mail.", THREAD)
        while asked := result.get("__interrupt__"):
            result = agent.invoke(Command(resume={asked[0].id: {"type": "approve"}}), THREAD)
        assert_kept(result, model.requests)
        later = agent.invoke("Hi.", THREAD)
        assert_kept(later, model.requests[-1:])
        return kept_size(result), kept_size(later)

    (small, small_later), (large, large_later) = run(3), run(9)
    assert large < 3 * small and large_later < small_later + 10


def test_an_image_is_named_and_not_stored_again():
    image = {"type": "image", "mime_type": "image/png", "base64": "QUJD" * 5000}
    result = build_agent(ScriptedModel(["A cat."])).invoke(
        {"messages": [("user", [{"type": "text", "text": "What?"}, image])]}
    )
    assert "image/png" in str(request_of(result, records(result, "model")[0])) and kept_size(result) < 2000


def test_a_setting_turns_it_off_for_all_that_is_inside():
    for result in (
        replan(trace_details=False).invoke("Go."),
        claims(trace_details=False).invoke({"claim": "C", "amount": 1}),
    ):
        assert {(each.request, each.reply) for each in records(result, "model")} == {(None, None)}
        assert {(each.input, each.changes) for each in records(result, "visit")} == {(None, None)}
        assert draw(result).html
        with pytest.raises(AuthorError, match="trace_details=False"):
            request_of(result, records(result, "model")[0])


def test_a_workflows_nodes_have_their_input_and_changes_without_what_is_untracked():
    class State(TypedDict, total=False):
        token: Annotated[str, UntrackedValue]
        items: list[int]
        doubled: Annotated[list[int], operator.add]

    flow = Workflow(State).add_node("list", lambda state: {"items": [1, 2], "token": "hunter2"})
    flow.add_node("double", lambda item: Command(update={"doubled": [2 * item["n"]]}))
    flow.add_conditional_edges("list", lambda state: [Send("double", {"n": n}) for n in state["items"]], ["double"])
    result = flow.add_edge(START, "list").add_edge("double", END).compile().invoke({"items": []})
    assert [(each.input, each.changes) for each in records(result, "visit")] == [
        ({"items": [], "doubled": []}, {"items": [1, 2]}),
        ({"n": 1}, {"doubled": [2]}),
        ({"n": 2}, {"doubled": [4]}),
    ]


@settings(derandomize=True)
@given(
    st.recursive(
        st.none() | st.integers(0, 9) | st.text("ab"),
        lambda inner: st.lists(inner) | st.dictionaries(st.text("k"), inner),
    )
)
def test_a_preview_is_bounded_and_leaves_what_fits(value):
    assert len(json.dumps(preview([[value] * 500] * 500, 1000))) < 20_000
    assert preview(value, 10**12) == value
