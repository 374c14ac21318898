"""What a small model may write, and that all of it can be read."""

import json
import re
from typing import Literal

import pytest
import regex
from hypothesis import given
from hypothesis import strategies as st
from pydantic import create_model

from tests.kit import records
from tests.mock_server import Raw, Status
from wayline import Plan, build_agent
from wayline.errors import PlanError
from wayline.nodes import Toolbox
from wayline.nodes.llm import grammars
from wayline.nodes.llm.facts import is_small
from wayline.nodes.llm.plan_lines import read_lines
from wayline.state.values import plain
from wayline.tools import calculator


def price(item: str) -> float:
    return {"lamp": 34, "rug": 115}[item]


def order(id: str) -> dict:
    return {"item": "lamp", "count": 3}


def buyer(id: str) -> str:
    return "Mira"


def ship(items: list[str], speed: Literal["slow", "it's urgent"] = "slow", count: int = 1) -> str:
    return "shipped"


TOOLS = Toolbox.of([price, order, buyer, ship, calculator])
TASK = "What do 2 lamps and order A7 cost?"


def allows(grammar, text):
    """GBNF as a recursive regular expression. An undefined or misnamed rule fails to compile."""

    def piece(match):
        if match[0][0] == '"':
            return f"(?:{regex.escape(json.loads(match[0]))})"
        return match[0] if match[0][0] in "[{" else f"(?&{match[0].replace('-', '_')})" if match[0].strip() else ""

    token = r'"(?:[^"\\]|\\.)*"|\[(?:[^\]\\]|\\.)*\]|\{[\d,]+\}|[a-z][a-z0-9-]*| '
    rules = [line.split(" ::= ", 1) for line in grammar.strip().split("\n")]
    assert all(re.fullmatch(r"[a-z0-9-]+", name) for name, _ in rules)
    defined = "".join(f"(?P<{name.replace('-', '_')}>{re.sub(token, piece, rule)})" for name, rule in rules)
    return bool(regex.fullmatch(f"(?(DEFINE){defined})(?&root)", text))


def lines(*calls, given=None):
    given = given or {"price": 'item "lamp"', "ship": 'items "lamps"'}.get(
        calls[0].partition("(")[0], 'id "A7", item "lamp"'
    )
    return "\n".join([f"Given: {given}", *(f"E{n} = {call}" for n, call in enumerate(calls, 1)), "Answer: E1"])


@pytest.mark.parametrize(
    ("text", "allowed"),
    [
        (lines('order(id="A7")', "price(item=E1.item)", "calculator(expression=(E1.count + 2) * E2 / 12)"), True),
        (lines('ship(items=["a"], speed="it\'s urgent")', "llm: What is E1?", "ship(items=[E2], count=3)"), True),
        (lines(*['price(item="lamp")'] * grammars.MOST_STEPS), True),
        (lines(*['price(item="lamp")'] * (grammars.MOST_STEPS + 1)), False),
        (lines('price(item="lamp")', given='item "sofa"'), False),
        (lines('price(item="lamp")', given='id "A7"'), False),
        (lines('price(item="lamp")', 'price(item="sofa")'), False),
        (lines("calculator(expression=2 * 2)", given='item "lamp"'), False),
        (lines("calculator(expression=2 * 2)", given='item "2"'), True),
        (lines('price(item="lamp")'), False),
        (lines("price(item=E2)", 'order(id="A7")'), False),
        (lines('price(item="lamp")', "price(item=E1.item)"), False),
        (lines('buyer(id="A7")', "calculator(expression=E1 * 2)"), False),
        (lines('price(item="lamp")', "calculator(expression=E1 + 5)"), False),
        (lines('price(item="lamp")', "agent: Do something."), False),
    ],
)
def test_a_plans_grammar_allows_only_what_could_run(text, allowed):
    assert allows(grammars.for_plan(TOOLS, ("tool", "llm"), TASK), text) == allowed
    assert not allowed or not Plan.from_data(read_lines(text)).problems()


def test_a_number_is_no_name_where_a_tool_takes_several_things():
    def refund(item: str, amount: float): ...

    grammar = grammars.for_plan(Toolbox.of([price, refund]), ("tool",), TASK)
    plans = [lines('price(item="lamp")', f"refund(item={item}, amount=E1)") for item in ('"lamp"', "E1")]
    assert [allows(grammar, plan) for plan in plans] == [True, False]


def test_tools_that_say_little_of_themselves_are_not_held_to_it():
    def calculate_fee(city: str) -> str: ...

    grammar = grammars.for_plan(Toolbox.of([calculate_fee, calculator]), ("tool",), "The fee for Oslo, plus five?")
    assert allows(grammar, lines('calculate_fee(city="Oslo")', "calculator(expression=E1 + 5)", given='city "Oslo"'))
    assert allows(grammar, "Given: nothing\nAnswer: no tool is needed")


def test_declared_fields_are_the_only_ones():

    def typed(id: str) -> create_model("Order", item=str): ...

    grammar = grammars.for_plan(Toolbox.of([typed, price]), ("tool",), TASK)
    assert [allows(grammar, lines('typed(id="A7")', f"price(item=E1.{f})")) for f in ("item", "name")] == [True, False]


@given(st.text(max_size=30))
def test_no_task_breaks_a_grammar(task):
    assert allows(grammars.for_turn(TOOLS, plain(task)), 'Thought: Given nothing. Look.\nAction: price(item="x")')


@given(st.text(alphabet='E12 =(),."[]-*\\\nx#:{}', max_size=40))
def test_any_arguments_are_read_or_refused(text):
    try:
        steps = read_lines(f"E1 = f({text})")["steps"]
    except PlanError:
        return
    assert json.dumps(steps)


def test_lines_become_steps_with_references():
    text = lines('f(a="E1 stays", b=[1, True])', "g(c=E1[0].name, d=2 * (E1.x - 1))", "llm: Is E2 like #E1?")
    assert str(Plan.from_data(read_lines(text))).splitlines() == [
        'E1 = f(a="E1 stays", b=[1, true])',
        'E2 = g(c="#E1[0].name", d="2 * (#E1.x - 1)")',
        "E3 = llm: Is #E2 like #E1?",
    ]


@pytest.mark.parametrize(
    ("name", "small"),
    [("a/SmolLM2-1.7B-Instruct.gguf", True), ("smol-360M", True), ("Qwen3-30B-A3B", False), ("model-7b/x.gguf", False)],
)
def test_a_models_size_is_read_from_its_name(name, small):
    assert is_small(name) == small


@pytest.mark.parametrize(
    ("item", "allowed"), [("lamps", False), ("r]g", False), ("lamp", True), ("lampshade", True), ("x", True)]
)
def test_a_spent_call_cannot_be_written_again(item, allowed):
    grammar = grammars.for_turn(TOOLS, TASK, "", [("price", {"item": "lamps"}), ("price", {"item": "r]g"})])
    assert allows(grammar, f'Thought: Hmm.\nAction: price(item="{item}")') == allowed
    assert allows(grammar, f'Thought: Hmm.\nAction: buyer(id="{item}")')


def obeying(*replies):
    """A server's script, which fails if a reply is not one that the request's grammar allows."""
    left = list(replies)

    def reply(body):
        assert "grammar" not in body or allows(body["grammar"], left[0]), left[0]
        return left.pop(0)

    return reply


def test_a_small_model_plans_and_acts_under_grammars(server, run):
    script = obeying(
        lines('price(item="lamps")', "calculator(expression=2 * E1)"),
        'Thought: Given item "lamps". Try one.\nAction: price(item="lamp")',
        "Thought: A lamp is 34.\nFinal Answer: 34",
        "68",
    )
    model = server.model(script, grammar=True, native_tools=False)
    result = run(build_agent(model, [price, order, calculator], strategy="hybrid"), TASK)
    assert [seen.value for seen in records(result, "observation")][1:] == [34, 68] and result["stop_reason"] == "done"
    assert ["grammar" in body for body in server.requests] == [True, True, True, False]


def test_a_small_model_on_llama_cpp_is_noticed_and_a_refused_grammar_is_given_up(server):
    choices = [{"delta": {"content": "Hello."}, "finish_reason": "stop"}]
    first = Raw([{"model": "tiny-1.7B.gguf", "timings": {"predicted_n": 2}, "choices": choices}, "[DONE]"])
    model = server.model(first, Status(400, "failed to parse grammar"), *['{"steps": []}', "None."] * 2)
    list(build_agent(model, strategy="direct").stream({"task": "Hi"}, stream_mode="custom"))
    for _ in range(2):
        assert build_agent(model, [price], strategy="rewoo").invoke({"task": TASK})["answer"] == "None."
    assert ["grammar" in body for body in server.requests] == [False, True, False, False, False, False]


@pytest.mark.parametrize(
    ("seen", "text", "allowed"),
    [
        (None, 'Given id "A7". Look.\nAction: order(id="A7")', True),
        (None, 'Given id "A7". Look.\nAction: price(item="A7")', False),
        ("34", 'Add.\nAction: calculator(expression="2 * 34 / 12")', True),
        ("34", 'Add.\nAction: calculator(expression="34 + 10")', False),
    ],
)
def test_a_turn_starts_from_what_is_given_and_adds_only_what_it_has_seen(seen, text, allowed):
    assert allows(grammars.for_turn(TOOLS, TASK, seen), f"Thought: {text}") == allowed


def test_a_small_model_reads_search_results_as_prose_and_each_once(server):
    def search(query: str) -> list:
        return [{"title": "Tower", "text": "Built by Lund."}, {"title": query, "text": "Born in Varde."}]

    script = obeying(
        lines('search(query="tower")', "llm: E1 Who?", 'search(query="on #E2")', given="nothing"), "Lund", "Varde"
    )
    result = build_agent(server.model(script, grammar=True), [search], strategy="rewoo").invoke({"task": "Born where?"})
    step, solver = (body["messages"][-1]["content"] for body in server.requests[1:])
    assert step.startswith("About Tower: Built by Lund.\n") and result["answer"] == "Varde"
    assert solver.count("Built by Lund") == 1 and "About on Lund: Born in Varde." in solver
