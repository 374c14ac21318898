"""Compaction, and what goes back to a provider as a conversation grows."""

import itertools
import json

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.memory import InMemorySaver

from tests.kit import THREAD, Shop, assert_sendable, plan, records, roles, said, step
from tests.mock_server import MockServer, Status, calls, tool_call
from wayline import Budget, ToolPolicy, build_agent
from wayline.engine.model.prompts import Prompts
from wayline.errors import AuthorError
from wayline.testing import ScriptedModel, call

RULE = "Never give a discount to Olsen & Sons."
SMALL = {"max_input_tokens": 3000}


def is_summary(text):
    return Prompts.summary in text


@ToolPolicy(read_only=True)
def order(number: int) -> str:
    """An order's history."""
    return f"Order {number}: " + "shipped and signed for, " * 40


def clerk(body):
    """It writes notes that forget everything, so what survives is Wayline's doing."""
    messages = body["messages"]
    if is_summary(messages[0]["content"]):
        return "Orders were looked up."
    number = len(json.dumps(messages))
    has_looked = messages[-1]["role"] == "tool" or messages[-1]["content"].startswith("Observation")
    if "tools" in body:
        return "It was shipped." if has_looked else calls(tool_call("order", json.dumps({"number": number}), id=None))
    action = {"answer": "It was shipped."} if has_looked else {"tool": "order", "args": {"number": number}}
    return json.dumps({"thought": "", "action": action})


@pytest.mark.parametrize(
    ("settings", "protocol"), [({"context_tokens": 16_000}, "auto"), ({}, "auto"), ({"context_tokens": 16_000}, "json")]
)
@pytest.mark.slow
def test_two_hundred_turns_keep_the_first_rule_and_mostly_extend(settings, protocol):
    def limited(body):
        too_long = len(json.dumps(body["messages"])) > 80_000
        return Status(400, "maximum context length exceeded") if too_long else clerk(body)

    with MockServer() as server:
        agent = build_agent(server.model(limited, **settings), [order], protocol=protocol)
        messages, compactions = [], 0
        for turn in range(200):
            result = agent.invoke({"messages": messages, "task": RULE if not turn else f"Where is order {turn}?"})
            messages, compactions = result["messages"], compactions + len(records(result, "compaction"))
            assert result["stop_reason"] == "done"
    sent = [body["messages"] for body in server.requests]
    extend = sum(after[: len(before)] == before for before, after in itertools.pairwise(sent))
    assert RULE in json.dumps(sent[-1]) and len(messages) == 800 and messages[0].content == RULE
    assert 3 <= compactions <= 8 and extend / (len(sent) - 1) >= 0.95


def mailer(count):
    numbers = itertools.count()

    def reply(messages):
        if is_summary(messages[0].text):
            return "Notes."
        number = next(numbers)
        return [call("mail", to=f"p{number}"), call("order", number=number)] if number < count else "Sent."

    return reply


def test_a_long_task_is_compacted_in_its_middle_and_every_write_survives(run):
    model = ScriptedModel(mailer(25), profile=SMALL)
    agent = build_agent(model, [order, *Shop().tools], budget=Budget(model_calls=50), checkpointer=InMemorySaver())
    result = run(agent, f"{RULE} Mail everyone.", THREAD)
    last = model.requests[-1]
    shown = said(last) + json.dumps([m.tool_calls for m in last if m.type == "ai"])
    assert result["stop_reason"] == "done" and len(result["messages"]) == 77 and len(last) < 40
    assert last[1].text.endswith(f"{RULE} Mail everyone.") and all(f"p{n}" in shown for n in range(25))
    assert roles(result).count("summary") == len(records(result, "compaction")) >= 2
    assert result["usage"].model_calls == len(model.requests)
    for request in model.requests:
        assert_sendable(request)


def test_a_planner_keeps_the_first_rule_and_earlier_plans_writes():
    def reply(messages):
        if is_summary(messages[0].text):
            return "Notes."
        to = messages[-1].text.rpartition(" ")[2]
        return plan(step("E1", "mail", to=to), answer="Sent. " + "All is well. " * 30)

    model = ScriptedModel(reply, profile=SMALL)
    agent = build_agent(model, Shop().tools, strategy="rewoo", checkpointer=InMemorySaver())
    for turn in range(30):
        agent.invoke(f"{RULE if not turn else ''} Mail p{turn}", THREAD)
    last = said(model.requests[-1])
    assert "summarised" in last and RULE in last and all(f"p{n}" in last for n in range(30))


def test_a_summary_that_fails_does_not_end_the_run():
    critic = ScriptedModel(lambda messages: "")
    model = ScriptedModel(mailer(12), profile=SMALL)
    result = build_agent(model, [order, *Shop().tools], models={"summary": critic}).invoke("Mail everyone.")
    assert result["stop_reason"] == "done" and critic.requests
    assert "could not be summarised" in said(model.requests[-1]) and 'mail(to="p0")' in said(model.requests[-1])


def test_a_history_of_several_contexts_is_summarised_in_parts():
    history = [m for n in range(60) for m in (HumanMessage(f"Fact {n}."), AIMessage("I see. " * 100))]
    model = ScriptedModel(lambda messages: "Notes." if is_summary(messages[0].text) else "Hi.", profile=SMALL)
    result = build_agent(model, strategy="direct").invoke({"messages": history, "task": "Hello."})
    seen = said(message for request in model.requests for message in request)
    assert roles(result).count("summary") > 3 and "cut to fit" not in seen
    assert all(f"Fact {n}." in seen for n in range(60))


class Claude(ScriptedModel):
    model_name: str = "claude-test"
    offered: list = []  # noqa: RUF012

    def bind_tools(self, tools, **options):
        self.offered.append(tools)
        return self


def thinks(reply, signature):
    content = [{"type": "thinking", "thinking": "", "signature": signature}]
    content += [{"type": "text", "text": reply, "citations": [{"url": "u"}]}] if isinstance(reply, str) else []
    return AIMessage(content, tool_calls=getattr(reply, "tool_calls", []), response_metadata={"id": signature})


def signatures(messages):
    return [block["signature"] for m in messages if m.type == "ai" for block in m.content if "signature" in block]


def test_thinking_goes_back_until_what_it_was_bound_to_changes(run):
    script = [thinks(call("stock", sku="K7"), "a"), thinks("40", "b"), thinks("41", "c"), thinks("42", "d"), "43"]
    model, saver = Claude(script), InMemorySaver()
    first = run(build_agent(model, Shop().tools, checkpointer=saver), "go", THREAD)
    assert (first["answer"], first["messages"][-1].content) == ("40", script[1].content)
    run(build_agent(model, Shop().tools, checkpointer=saver), "more", THREAD)
    for _ in range(2):
        run(build_agent(model, Shop().tools, instructions="Be brief.", checkpointer=saver), "more", THREAD)
    assert list(map(signatures, model.requests)) == [[], ["a"], ["a", "b"], [], ["d"]]


def test_a_paused_turn_is_continued_and_kept_as_one(run):
    search = {"type": "web_search_20250305", "name": "web_search"}
    paused = AIMessage([{"type": "server_tool_use", "id": "s"}], response_metadata={"stop_reason": "pause_turn"})
    model = Claude([paused, "Found."])
    result = run(build_agent(model, [search]), "go")
    assert model.offered[0] == [search] and model.requests[1][-1].content == paused.content
    assert result["messages"][-1].content == [*paused.content, {"type": "text", "text": "Found."}]
    assert (result["answer"], result["usage"].model_calls) == ("Found.", 2)


@pytest.mark.parametrize(
    "settings", [{"strategy": "rewoo"}, {"protocol": "json"}, {"tool_policy": ToolPolicy(needs_approval=True)}]
)
def test_a_providers_tool_is_refused_where_it_cannot_work(settings):
    with pytest.raises(AuthorError, match="runs web_search itself"):
        build_agent(ScriptedModel(), [{"type": "web_search"}], **settings)


@pytest.mark.parametrize("strategy", ["rewoo", "hybrid"])
def test_old_results_give_way_before_the_newest_turns(strategy):
    @ToolPolicy(read_only=True)
    def rows(page: int) -> str:
        """A page of rows."""
        return f"Page {page}: " + "a row, " * 260

    def reply(messages):
        if is_summary(messages[0].text):
            return "Notes."
        if messages[0].text.startswith(Prompts.solver):
            return "Looked. " * 20
        return plan(step("E1", "rows", page=turn)) if strategy == "rewoo" else f"rows(page={turn})"

    model = ScriptedModel(reply)
    model.profile = {"max_input_tokens": 4000}
    agent, messages = build_agent(model, [rows], strategy=strategy), []
    tasks = [f"Question {turn}: " + "please look closely, " * 20 for turn in range(9)]
    for turn, task in enumerate(tasks):
        model.requests.clear()
        result = agent.invoke({"messages": messages, "task": task})
        messages = result["messages"]
        for text in (request[-1].text for request in model.requests):
            assert all(earlier.strip() in text for earlier in tasks[: turn + 1])
            assert not turn or f"Page {turn - 1}: " in text
            assert "cut to fit" not in text
    assert any("Trimmed" in record.text for record in records(result, "repair"))
