"""What a server sends with a reply is kept, counted, and sent back to that model alone."""

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.memory import InMemorySaver

from tests.kit import THREAD, Shop, records
from tests.mock_server import Raw, Status, calls, delta, tool_call
from wayline import build_agent, chat_model

STOCK = tool_call("stock", '{"sku": "K7"}')
CITED = [{"type": "url_citation", "url_citation": {"url": "https://example.org/a"}}]


def own(server):
    return [message for message in server.requests[-1]["messages"] if message["role"] == "assistant"]


def two_turns(model, later=None, mode="values"):
    saver = InMemorySaver()
    list(build_agent(model, Shop().tools, checkpointer=saver).stream({"task": "go"}, THREAD, stream_mode=mode))
    return build_agent(later or model, Shop().tools, checkpointer=saver).invoke({"task": "more"}, THREAD)


def test_unknown_fields_go_back_under_their_own_names_and_blank_ones_do_not(server):
    blanks = {"refusal": None, "audio": {"id": "", "expires_at": 0}, "annotations": []}
    first = calls({**STOCK, "seal": "s1", "custom": {"name": ""}}, reasoning="hm", wax={"a": [1]}, **blanks)
    two_turns(server.model(first, {"content": "40", "wax": "s2"}, "ok"))
    call, answer = own(server)
    assert call.keys() == {"role", "content", "tool_calls", "reasoning", "wax"} and call["wax"] == {"a": [1]}
    assert call["tool_calls"][0].keys() == {"id", "type", "function", "seal"}
    assert answer == {"role": "assistant", "content": "40", "wax": "s2"}


def test_unknown_fields_are_joined_from_a_stream(server):
    pieces = [{"reasoning": "ha", "wax": "a", "channel": "c", "seals": [1]}, {"reasoning": "ha", "wax": "b"}]
    pieces += [{"channel": "c", "seals": [2], "content": "40"}]
    two_turns(server.model(Raw([*map(delta, pieces), delta({}, "stop")]), "ok"), mode="messages")
    joined = {"reasoning": "haha", "wax": "ab", "channel": "c", "seals": [1, 2]}
    assert own(server) == [{"role": "assistant", "content": "40", **joined}]


@pytest.mark.parametrize("mode", ["values", "messages"])
def test_thinking_in_parts_is_traced_and_goes_back(server, mode):
    def thinking(*texts):
        return {"type": "thinking", "thinking": [{"type": "text", "text": text} for text in texts]}

    parts = [thinking("a", "b"), {"type": "text", "text": "40"}]
    pieces = [delta({"content": piece}) for piece in ([thinking("a")], [thinking("b")], "4", "0")]
    reply = Raw([*pieces, delta({}, "stop")]) if mode == "messages" else {"content": parts}
    two_turns(server.model(reply, "ok"), mode=mode)
    assert own(server)[0]["content"] == parts
    assert records(build_agent(server.model({"content": parts})).invoke("go"), "model")[0].reasoning == "ab"


@pytest.mark.parametrize(
    ("name", "host", "kept"), [("other", "127.0.0.1", {"reasoning_content"}), ("mock", "localhost", set())]
)
def test_another_model_gets_no_signature_and_another_host_no_field(server, name, host, kept):
    first = calls({**STOCK, "extra_content": {"signature": "s"}}, reasoning_content="hm", wax="s")
    later = chat_model(name, base_url=server.url.replace("127.0.0.1", host))
    two_turns(server.model(first, "40", "ok"), later)
    assert own(server)[0].keys() == {"role", "content", "tool_calls", *kept}
    assert "extra_content" not in own(server)[0]["tool_calls"][0]


def test_another_providers_blocks_are_sent_as_their_text(server):
    blocks = [{"type": "redacted_thinking", "data": "x"}, {"type": "text", "text": "40", "citations": [{}]}]
    server.model("ok").invoke([HumanMessage("go"), AIMessage(blocks), HumanMessage("more")])
    assert own(server) == [{"role": "assistant", "content": "40"}]


def test_a_server_that_refuses_its_own_field_is_not_sent_it_again(server):
    refusal = Status(400, "'messages.2' : property 'reasoning' is unsupported")
    two_turns(server.model(calls(STOCK, reasoning="hm", wax="s"), refusal, "40", "ok"))
    assert own(server)[0].keys() == {"role", "content", "tool_calls", "wax"}


@pytest.mark.parametrize("said", ["Unsupported value: reasoning is always on", "The signature in 'wax' is stale"])
def test_an_error_that_only_mentions_a_field_does_not_drop_it(server, said):
    model = server.model({"content": "40", "reasoning": "hm", "wax": "s"}, Status(400, said), "ok")
    history = [HumanMessage("go"), model.invoke("go"), HumanMessage("more")]
    with pytest.raises(Exception, match=said):
        model.invoke(history)
    model.invoke(history)
    assert own(server)[0].keys() == {"role", "content", "reasoning", "wax"}


def test_an_answer_keeps_its_citations_and_metadata(server):
    events = [delta({"content": "40"}, citations=["a"]), delta({"annotations": CITED}, "stop", citations=["a", "b"])]
    agent = build_agent(server.model(Raw(events)))
    *_, (_, result) = agent.stream({"task": "go"}, stream_mode=["messages", "values"])
    answer = result["messages"][-1]
    assert answer.additional_kwargs["annotations"] == CITED
    assert (answer.response_metadata["citations"], answer.response_metadata["id"]) == (["a", "b"], "r")


@pytest.mark.parametrize(
    ("usage", "written", "details"),
    [
        ({"total_tokens": 150}, 50, {"cache_read": 0}),
        ({"total_tokens": 110, "completion_tokens_details": {"reasoning_tokens": 8}}, 10, {"cache_read": 0}),
        ({"num_cached_tokens": 32}, 10, {"cache_read": 32}),
        ({"prompt_tokens_details": {"cache_write_tokens": 90}}, 10, {"cache_read": 0, "cache_creation": 90}),
    ],
)
def test_usage_counts_thinking_once_and_the_cache(server, usage, written, details):
    usage = {"prompt_tokens": 100, "completion_tokens": 10, **usage}
    model = server.model(Raw([delta({"content": "40"}, "stop", usage=usage)]))
    counts = model.invoke("go", stream=True).usage_metadata
    assert (counts["output_tokens"], counts["input_token_details"]) == (written, details)
