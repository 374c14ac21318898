"""How hosted models end their replies and word their errors, and what one request may teach the next."""

import json

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.memory import InMemorySaver

from tests.kit import THREAD, Shop
from tests.mock_server import Raw, Status, calls, delta, tool_call
from wayline import build_agent
from wayline.errors import ProviderError
from wayline.testing import ScriptedModel, call

MAIL = [{"name": "mail", "args": {"to": "ad"}, "id": "c1"}]
CUTS = [
    {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}},
    *({"stop_reason": name} for name in ("max_tokens", "pause_turn", "model_context_window_exceeded")),
    *({"finish_reason": name} for name in ("error", "model_length", "abort", "MAX_TOKENS", "never heard of")),
]
OVERFLOW = Status(400, "prompt is too long")


@pytest.mark.parametrize("ending", CUTS)
@pytest.mark.parametrize(
    "said",
    [{"content": "Half"}, {"content": "", "tool_calls": MAIL}, {"content": json.dumps(MAIL[0])}],
    ids=["answer", "call", "call in text"],
)
def test_an_ending_that_is_not_known_to_be_good_gives_no_answer_and_runs_no_call(ending, said):
    model = ScriptedModel([AIMessage(**said, response_metadata=ending), "Whole."])
    assert (build_agent(model, (shop := Shop()).tools).invoke("go")["answer"], shop.log) == ("Whole.", [])


@pytest.mark.parametrize(
    "ending", [{}, {"status": "completed"}, {"stop_reason": "end_turn"}, {"finish_reason": "STOP"}]
)
def test_a_good_ending_is_an_answer(ending):
    assert build_agent(ScriptedModel([AIMessage("Hi.", response_metadata=ending)])).invoke("go")["answer"] == "Hi."


@pytest.mark.parametrize("strategy", ["direct", "react", "hybrid", "plan_execute"])
@pytest.mark.parametrize(
    ("said", "words"),
    [
        ({"content": "No.", "response_metadata": {"stop_reason": "refusal"}}, "(refusal). No."),
        ({"content": "", "response_metadata": {"finish_reason": "SAFETY"}}, "(SAFETY)"),
        ({"content": "", "tool_calls": MAIL, "response_metadata": {"finish_reason": "RECITATION"}}, "(RECITATION)"),
        ({"content": [{"type": "refusal", "refusal": "I will not."}]}, "I will not."),
    ],
)
def test_a_refusal_is_reported_at_once(run, strategy, said, words):
    model, shop = ScriptedModel(lambda messages: AIMessage(**said)), Shop()
    result = run(build_agent(model, [] if strategy == "direct" else shop.tools, strategy=strategy), "go")
    assert (result["stop_reason"], shop.log, len(model.requests)) == ("failed", [], 1)
    assert "The model refused" in result["stop_detail"] and words in result["stop_detail"]


@pytest.mark.parametrize("modes", [["values"], ["values", "messages"]])
def test_a_refusal_over_chat_completions_is_no_answer(server, modes):
    agent = build_agent(server.model({"content": None, "refusal": "I will not."}))
    result = [value for mode, value in agent.stream({"task": "go"}, stream_mode=modes) if mode == "values"][-1]
    assert result["stop_reason"] == "failed" and "I will not." in result["stop_detail"]


@pytest.mark.parametrize(
    "body",
    [
        '[{"error": {"code": 403, "message": "the real cause"}}]',
        "the real cause",
        '{"detail": "the real cause"}',
        '{"error": {"message": "Provider returned error", "metadata": {"raw": "the real cause"}}}',
    ],
)
def test_an_error_shows_the_providers_own_words(server, body):
    with pytest.raises(ProviderError, match="the real cause"):
        build_agent(server.model(Status(403, body=body))).invoke("go")


def test_a_malformed_call_is_tried_again_with_the_tools(server):
    failed = Status(400, "Failed to call a function", {"retry-after": "0"}, "tool_use_failed")
    model = server.model(failed, calls(tool_call("stock", '{"sku": "K7"}')), "40")
    assert build_agent(model, Shop().tools).invoke("go")["answer"] == "40"
    assert all("tools" in body for body in server.requests)


def test_tools_that_are_billed_cheaply_are_not_taken_for_dropped(server):
    def numbered(n):
        def tool(order: str, note: str = "", urgent: bool = False) -> str:
            """Look an order up in one of the depots."""
            return ""

        tool.__name__ = f"depot_{n}"
        return tool

    model = server.model({"content": "Hello.", "usage": {"prompt_tokens": 380, "completion_tokens": 2}})
    assert build_agent(model, [numbered(n) for n in range(19)]).invoke("Hi")["answer"] == "Hello."


LONG_AGO = [("user", "word " * 1500 + "end"), ("ai", "Noted.")]


def test_an_overflow_with_an_image_does_not_cut_the_next_request(server):
    agent = build_agent(server.model(OVERFLOW, "Seen.", "Read."))
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    for task in ([{"type": "text", "text": "Look."}, image], "Read."):
        assert agent.invoke({"messages": [*LONG_AGO, HumanMessage(task)]})["stop_reason"] == "done"
    assert server.requests[-1]["messages"][1]["content"] == LONG_AGO[0][1]


def test_an_overflow_does_not_overrule_a_context_size_that_was_given(server):
    agent = build_agent(server.model(OVERFLOW, "One.", "Two.", context_tokens=100_000))
    for _ in range(2):
        agent.invoke({"messages": [*LONG_AGO, ("user", "Read.")]})
    assert [body["messages"][1]["content"] == LONG_AGO[0][1] for body in server.requests] == [True, False, True]


SIGNATURE = {"google": {"thought_signature": "c2lnbg=="}}
DETAIL = {"type": "reasoning.text", "index": 0}


@pytest.mark.parametrize("is_streamed", [False, True])
def test_what_was_signed_goes_back(server, is_streamed):
    made = [{**tool_call("stock", '{"sku": "K7"}'), "extra_content": SIGNATURE}, tool_call("stock", '{"sku": "M2"}')]
    whole = {"reasoning_content": "", "reasoning_details": [{**DETAIL, "text": "Look it up.", "signature": "s"}]}
    pieces = [{"text": "Look "}, {"text": "it up."}, {"signature": "s"}]
    events = [delta({"reasoning_content": "", "reasoning_details": [DETAIL | piece]}) for piece in pieces]
    events += [delta({"tool_calls": [{**call, "index": n}]}) for n, call in enumerate(made)]
    reply = Raw([*events, delta({}, "tool_calls"), "[DONE]"]) if is_streamed else calls(*made, **whole)
    agent = build_agent(server.model(reply, "42"), Shop().tools, checkpointer=InMemorySaver())
    list(agent.stream({"task": "go"}, THREAD, stream_mode="messages" if is_streamed else "values"))
    sent = next(message for message in server.requests[1]["messages"] if message["role"] == "assistant")
    assert {key: sent.get(key) for key in whole} == whole
    assert [call.get("extra_content") for call in sent["tool_calls"]] == [SIGNATURE, None]


def test_a_long_result_shows_how_it_ends():
    def tests() -> str:
        return "ok\n" * 20_000 + "FAILED"

    model = ScriptedModel([call("tests"), "They fail."])
    build_agent(model, [tests]).invoke("go")
    assert model.requests[1][-1].text.endswith("FAILED") and len(model.requests[1][-1].text) < 30_000
