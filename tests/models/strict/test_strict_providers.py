"""Whole conversations through the real clients, against servers that enforce each provider's rules."""

import asyncio
import itertools
import json

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from pydantic import BaseModel, Field

from tests.models.strict.brain import facts
from tests.models.strict.providers import PROVIDERS, serving
from wayline import Budget, Strategy, ToolPolicy, build_agent
from wayline.state.strategy import STRATEGIES

pytestmark = pytest.mark.parametrize("provider", PROVIDERS)

VALUES = {"lamp": 34, "desk": 120, "chair": 55, "code": 7041, "receipt": 900, **{f"box{n}": n for n in range(20)}}
FILLER = "Nothing of note here. "
WAYS = ["stream", "ainvoke", "astream", "invoke"]
THREAD = {"configurable": {"thread_id": "1"}}


@ToolPolicy(read_only=True)
def look_up(name: str) -> str:
    """Look a thing up."""
    return f"{name} is {VALUES[name]}. " + (FILLER * 70 if name.startswith("box") else "")


@ToolPolicy(read_only=True)
def manual() -> str:
    """The manual, which has the code."""
    return f"{FILLER * 400}The code is {VALUES['code']}. {FILLER * 50}"


def order(item: str) -> str:
    """Order an item."""
    return f"Ordered a {item}. The receipt is {VALUES['receipt']}."


class Fact(BaseModel):
    name: str = Field(max_length=20)
    value: int = Field(ge=0)
    note: str | None = None


class Report(BaseModel):
    facts: list[Fact]


class Conversation:
    """One thread. Each call enters the agent in the next of the four ways."""

    def __init__(self, model, start="stream", **settings):
        tools, budget = [look_up, manual, order], Budget(model_calls=100)
        self.agent = build_agent(model, tools, budget=budget, checkpointer=InMemorySaver(), **settings)
        self.ways = itertools.islice(itertools.cycle(WAYS), WAYS.index(start), None)
        self.trace = []

    def send(self, input):
        way, modes = next(self.ways), ["custom", "messages", "values"]

        async def astream():
            return [part async for part in self.agent.astream(input, THREAD, stream_mode=modes)]

        if way == "invoke":
            return self.agent.invoke(input, THREAD)
        if way == "ainvoke":
            return asyncio.run(self.agent.ainvoke(input, THREAD))
        parts = list(self.agent.stream(input, THREAD, stream_mode=modes)) if way == "stream" else asyncio.run(astream())
        result, shown = [part for mode, part in parts if mode == "values"][-1], ""
        for token in (part for mode, part in parts if mode == "custom" and part.kind == "token"):
            shown = token.text if token.reset else shown + token.text
        assert "__interrupt__" in result or shown == result["answer"]
        return result

    def ask(self, task, finds, decision=None):
        result = self.send({"task": task})
        while pending := result.get("__interrupt__"):
            result = self.send(Command(resume={pending[0].id: decision or {"type": "approve"}}))
        assert result["stop_reason"] == "done", result["stop_detail"]
        assert facts(result["answer"]) == {name: str(VALUES[name]) for name in finds.split()}
        self.trace += result["trace"]
        return result

    def records(self, kind, field):
        return [getattr(record, field) for record in self.trace if record.kind == kind]


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_every_strategy_with_a_judge_an_output_a_long_result_an_approval_and_a_second_turn(provider, strategy):
    has_tools = STRATEGIES[strategy].start != "answer"
    start = WAYS[list(STRATEGIES).index(strategy) % 4]
    with serving(provider) as (_, model):
        chat = Conversation(model, start, strategy=strategy, judge="It is checked.", output=Report, approve=["order"])
        if has_tools:
            result = chat.ask("Find lamp and desk, then code, then receipt.", "lamp desk code receipt")
            assert chat.records("observation", "decision").count("approve") == 1
            assert strategy == "rewoo" or "read_result" in chat.records("observation", "tool")
        else:
            result = chat.ask("My lamp is 34, and my chair is 55. Find lamp.", "lamp")
        assert chat.records("verdict", "passed") == [False, True]
        assert [(fact.name, fact.value) for fact in result["output"].facts[:1]] == [("lamp", 34)]
        assert not [text for text in chat.records("repair", "text") if "answer again" in text]

        assert [(fact.name, fact.value) for fact in chat.ask("Find chair.", "chair")["output"].facts] == [("chair", 55)]


def test_a_provider_that_can_holds_reacts_last_turn_to_the_schema(provider):
    with serving(provider) as (server, model):
        result = Conversation(model, output=Report).ask("Find lamp.", "lamp")
    assert result["usage"].model_calls == 2 and isinstance(result["output"], Report)
    marks = {"claude": '"format": {"type": "json_schema"', "gemini": "responseJsonSchema", "openai": '"json_schema"'}
    sent = json.dumps(server.requests[-1])
    assert marks[provider] in sent if provider in marks else "json_schema" not in sent


@pytest.mark.parametrize("start", ["stream", "invoke"])
def test_all_that_was_signed_goes_back_while_the_conversation_only_grows(provider, start):
    """Dropping all reasoning breaks few rules, but it would make the model worse."""
    with serving(provider) as (server, model):
        chat = Conversation(model, start, approve=["order"])
        edit = {"type": "edit", "edited_action": {"name": "order", "args": {"item": "desk"}}}
        chat.ask("Find lamp and desk, then receipt.", "lamp desk receipt", edit)
        earlier = list(server.signatures)
        chat.ask("Find chair.", "chair")
        assert [signature for signature in earlier if signature not in json.dumps(server.requests[-1])] == []
        assert 0 < server.streams < len(server.requests)


def test_auto_answers_directly_after_tools_goes_back_to_them_and_escalates(provider):
    with serving(provider) as (_, model):
        chat = Conversation(model, strategy=Strategy.named("auto", escalate_after=2))
        chat.ask("Find lamp and desk.", "lamp desk")
        chat.ask("Find desk.", "desk")
        chat.ask("Find chair.", "chair")
        assert chat.records("route", "to") == ["react", "direct", "react"]
        assert not chat.records("plan", "plan")
        chat.ask("Find box1, then box2, then box3.", "box1 box2 box3")
        assert chat.records("plan", "plan")
        chat.ask("Find receipt.", "receipt")


@pytest.mark.parametrize("is_declared", [True, False], ids=["declared", "learned"])
def test_a_small_context_is_compacted_between_turns_and_inside_a_tool_loop(provider, is_declared):
    options = {"profile": {"max_input_tokens": 2500}} if is_declared else {}
    with serving(provider, context=2500, **options) as (server, model):
        chat = Conversation(model)
        chat.ask("My lamp is 34. Find box0.", "box0")
        for n in range(1, 8):
            chat.ask(f"Find box{n}.", f"box{n}")
        assert "summary" in chat.records("model", "role")

        boxes, chat.trace = [f"box{n}" for n in range(8, 16)], []
        chat.ask(f"Find {', then '.join(boxes)}, then lamp.", " ".join([*boxes, "lamp"]))
        assert "summary" in chat.records("model", "role")
        assert chat.records("call", "args") == [{"name": box} for box in boxes]  # nothing was forgotten
        assert server.overflows == 0 if is_declared else server.overflows > 0
