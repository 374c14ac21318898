"""What a small model may write, and that all of it can be read."""

import json
import re
from typing import Literal, TypedDict

import pytest
import regex
from hypothesis import given
from hypothesis import strategies as st
from pydantic import create_model

from tests.kit import records
from tests.mock_server import Raw, Status
from wayline import Plan, Step, Strategy, ToolPolicy, build_agent, freeze
from wayline.events import Observation
from wayline.models.grammar import is_small
from wayline.models.grammar.programs import MOST_STEPS, plan_grammar
from wayline.models.grammar.replies import turn_grammar
from wayline.models.grammar.traits import computes, writes
from wayline.nodes import Toolbox
from wayline.state.values import plain
from wayline.tools import calculator, search_tool

READS = ToolPolicy(read_only=True)


@READS
def price(item: str) -> float:
    return {"lamp": 34, "rug": 115}[item]


@READS
def order(id: str) -> dict:
    return {"item": "lamp", "count": 3}


@READS
def buyer(id: str) -> str:
    return "Mira"


TOOLS = Toolbox.of([price, order, buyer, calculator])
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


def lines(*calls, given=None, answer="E1"):
    given = given or ('"lamp" is an item' if calls[0].startswith("price") else '"A7" is an order, "lamp" is an item')
    steps = (f"E{n} = {call}" for n, call in enumerate(calls, 1))
    return "\n".join([f"# Given: {given}", *steps, f"answer = {answer}"])


@pytest.mark.parametrize(
    ("text", "allowed"),
    [
        (lines('order(id="A7")', 'price(item=E1["item"])', answer='(E1["count"] + 2) * E2 / 12'), True),
        (lines('order(id="A7")', 'llm(f"What is {E1}?")', "price(item=E2)"), True),
        (lines('order(id="A7")', 'llm(f"What is {E2}?")'), False),
        (lines(*['price(item="lamp")'] * MOST_STEPS), True),
        (lines(*['price(item="lamp")'] * (MOST_STEPS + 1)), False),
        (lines('price(item="lamp")', given='"sofa" is an item', answer="2 * E1"), False),
        (lines('price(item="lamp")', given='"A7" is an order', answer="2 * E1"), False),
        (lines('price(item="lamp")', 'price(item="sofa")'), False),
        ("# Given: nothing\nanswer = 2 * 2", True),
        (lines('price(item="lamp")'), False),
        (lines('price(item="lamp")', answer="2 * E1"), True),
        (lines("price(item=E2)", 'order(id="A7")'), False),
        (lines('price(item="lamp")', 'price(item=E1["item"])'), False),
        (lines('price(item="lamp")', "price(item=E1)"), False),
        (lines('buyer(id="A7")', given='"A7" is a buyer', answer="E1 * 2"), False),
        (lines('price(item="lamp")', answer="E1 + 5"), False),
        (lines('price(item="lamp")', 'react(f"Do something with {E1}.")'), False),
    ],
)
def test_a_questions_grammar_allows_only_what_could_run(text, allowed):
    assert allows(plan_grammar(TOOLS, ["llm"], TASK), text) == allowed
    assert not allowed or Plan.from_python(text)


def test_text_is_made_a_number_before_it_is_computed_with():
    @READS
    def fee(city: str) -> str: ...

    grammar = plan_grammar(Toolbox.of([fee]), [], "The fee for Oslo, plus five?")
    plans = [lines('fee(city="Oslo")', given='"Oslo" is a city', answer=f"{e} + 5") for e in ("float(E1)", "E1")]
    assert [allows(grammar, plan) for plan in plans] == [True, False]


def test_declared_fields_are_the_only_ones():
    @READS
    def typed(id: str) -> create_model("Order", item=str): ...

    grammar = plan_grammar(Toolbox.of([typed, price]), [], TASK)
    plans = [lines('typed(id="A7")', f'price(item=E1["{f}"])', given='"A7" is a typed') for f in ("item", "name")]
    assert [allows(grammar, plan) for plan in plans] == [True, False]


def test_a_parameter_named_expression_makes_no_calculator():
    def schedule(expression: str) -> str: ...

    assert [computes(tool) for tool in Toolbox.of([schedule, calculator]).values()] == [False, True]


def test_arithmetic_goes_to_the_calculator_so_that_the_run_can_be_frozen(server):
    script = obeying(lines('order(id="A7")', '2 * E1["count"]', answer="E2"))
    result = small_hybrid(server, script, [price, order, calculator]).invoke(TASK)
    assert result["answer"] == "6" and list(freeze(result).tools) == ["order", "calculator"]


class Parcel(TypedDict):
    code: str
    value: int


@READS
def parcels() -> list[Parcel]:
    """The parcels in the depot."""
    return [{"code": "P7", "value": 90}, {"code": "P8", "value": 20}]


@READS
def weight(parcel: str) -> float:
    """A parcel's weight."""
    return 32


def book_van(parcel: str) -> str:
    """Book a van."""
    return "booked"


def label(parcel: str, speed: Literal["slow", "it's urgent"] = "slow", copies: int = 1) -> str:
    """Prints a label."""
    return "printed"


DEPOT = [parcels, weight, book_van, label]
ONCE = '# Goal: book_van, once\nbook_van(parcel="P7")'
IF = '# Goal: book_van, if\nif weight(parcel="P7") > 50:\n    book_van(parcel="P7")'
ELSE = IF + '\nelse:\n    label(parcel="P7")'
LABEL = '# Goal: label, once\nlabel(parcel="P7", speed="it\'s urgent", copies=2)'
BOTH = LABEL + IF.removeprefix("# Goal: book_van, if")
ALL = '# Goal: book_van, for all\nfor item in parcels():\n    book_van(parcel=item["code"])'
SOME = '# Goal: book_van, for some\nfor item in parcels():\n    if item["value"] > 50:\n'
SOME += '        book_van(parcel=item["code"])'
NONE = "# Goal: none\npass"
TOTAL = '# Goal: parcels\n# Given: nothing\nE1 = parcels()\nanswer = sum(item["value"] for item in E1)'


@pytest.mark.parametrize(
    ("task", "open", "closed"),
    [
        ("Book a van for P7.", [ONCE, ALL, TOTAL], [ONCE.replace("P7", "P8"), IF.replace("50", "'50'")]),
        ("If P7 is over 50 kg, book a van.", [IF, ELSE, SOME], [IF.replace("50", "40")]),
        ("如果P7超过50公斤，就订车。", [IF], [ONCE.replace("P7", "P8")]),
        ("Print 2 labels for P7. If it is over 50 kg, book a van.", [LABEL, BOTH], [LABEL.replace("2", "3")]),
        ("Vans for parcels worth over 50.", [SOME], [SOME.replace("value", "worth"), SOME.replace("code", "value")]),
        ("What does P7 weigh?", [], ['# Goal: weight\n# Given: nothing\nE1 = book_van(parcel="P7")\nanswer = E1']),
    ],
)
def test_a_write_takes_only_real_fields_and_values_of_the_task(task, open, closed):
    grammar = plan_grammar(Toolbox.of(DEPOT), ["llm", "react"], task)
    assert [text for text in [NONE, *open, *closed] if allows(grammar, text)] == [NONE, *open]
    assert all(map(Plan.from_python, [NONE, *open]))


def test_a_tool_is_a_write_unless_it_is_marked_whatever_its_words():
    def get_next(queue: str) -> str:
        """Returns the next job."""

    @READS
    def book_list() -> list: ...

    tools = Toolbox.of([*DEPOT, get_next, book_list, buyer])
    assert [name for name, tool in tools.items() if writes(tool)] == ["book_van", "label", "get_next"]


def test_where_no_tool_is_marked_a_question_can_still_chain_their_results():
    def carrier(order: str) -> str: ...

    def delay(carrier: str) -> str: ...

    program = lines('carrier(order="A7")', "delay(carrier=E1)", given='"A7" is an order', answer="E2")
    assert allows(plan_grammar(Toolbox.of([carrier, delay]), [], "Why is A7 late?"), f"# Goal: delay\n{program}")


@pytest.mark.parametrize(
    ("program", "answer"),
    [
        (IF, 'I changed nothing. I looked up:\nweight(parcel="P7") -> 32'),
        (ELSE, 'I made these calls:\nlabel(parcel="P7") -> printed'),
    ],
)
def test_the_answer_tells_of_the_branch_that_was_taken(server, run, program, answer):
    agent = small_hybrid(server, obeying(program), DEPOT, approve={"label": False})
    result = run(agent, "If P7 is over 50 kg, book a van, or else label it.")
    assert (result["answer"], result["stop_reason"]) == (answer, "done")


def test_a_task_with_nothing_to_do_is_done(server):
    script = obeying(NONE, "Thought: I changed nothing.\nFinal Answer: All right.")
    result = small_hybrid(server, script, DEPOT).invoke("Don't book the van.")
    assert (result["stop_reason"], result["ledger"]) == ("done", [])


def test_react_can_propose_a_write():
    turn = 'Thought: Given: "P7" is a parcel. Go.\nAction: book_van(parcel="P7")'
    assert allows(turn_grammar(Toolbox.of(DEPOT), "Book a van for P7."), turn)


@given(st.text(max_size=30))
def test_no_task_breaks_a_grammar(task):
    assert allows(turn_grammar(TOOLS, plain(task)), 'Thought: Given: nothing. Look.\nAction: price(item="x")')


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
    grammar = turn_grammar(
        TOOLS, TASK, [seen("price", "down", "failed", item=each) for each in ("lamps", "r]g")], opens=False
    )
    assert allows(grammar, f'Thought: Hmm.\nAction: price(item="{item}")') == allowed
    assert allows(grammar, f'Thought: Hmm.\nAction: buyer(id="{item}")')


def seen(tool, value, status="done", **args):
    return Observation(id="1", tool=tool, args=args, value=value, status=status)


def obeying(*replies):
    """A server's script, which fails if a reply is not one that the request's grammar allows."""
    left = list(replies)

    def reply(body):
        assert "grammar" not in body or allows(body["grammar"], left[0]), left[0]
        return left.pop(0)

    return reply


def small_hybrid(server, script, tools, **settings):
    return build_agent(server.model(script, grammar=True, native_tools=False), tools, strategy="hybrid", **settings)


def test_a_small_model_plans_and_repairs_under_grammars(server, run):
    @READS
    def price(item: str) -> float:
        if item.endswith("s"):
            raise ValueError("write the singular")
        return 34

    script = obeying(
        lines('price(item="lamps")', answer="2 * E1"),
        'Thought: Given: "lamps" is an item. Try one.\nAction: price(item="lamp")',
        "Thought: A lamp is 34.\nFinal Answer: 34",
    )
    result = run(small_hybrid(server, script, [price, order, calculator]), TASK)
    assert [seen.value for seen in records(result, "observation")][1:] == [34, 68]
    assert (result["answer"], result["stop_reason"]) == ("68", "done")


def test_a_name_that_a_tool_does_not_know_is_replanned_as_another_kind(server):
    wrong = lines('price(item="A7")', given='"A7" is an item')
    right = lines('order(id="A7")', 'price(item=E1["item"])', given='"A7" is an order')
    result = small_hybrid(server, obeying(wrong, right, "34"), [price, order]).invoke({"task": "What is A7 worth?"})
    first, second, _ = server.requests
    assert result["stop_reason"] == "done" and first["messages"] == second["messages"]
    assert not allows(second["grammar"], wrong)
    assert not allows(second["grammar"], lines('order(id="A7")', 'price(item="A7")', given='"A7" is an order'))


def test_a_name_is_tried_in_the_errors_spelling_but_never_as_another_name(server):
    @ToolPolicy(read_only=True)
    def stock(item: str) -> int:
        if item not in ("Lamp", "York"):
            raise ValueError(f"{item} is none of Lamp, York")
        return 5

    def ask(item):
        plan = lines(f'stock(item="{item}")', given=f'"{item}" is an item')
        model = server.model(obeying(plan, "5"), grammar=True, native_tools=False)
        agent = build_agent(model, [stock], strategy=Strategy.named("hybrid", max_replans=0))
        result = agent.invoke({"task": f"Any {item}?"})
        return [seen.args["item"] for seen in records(result, "observation")], result["stop_reason"]

    assert ask("lamps") == (["lamps", "Lamp"], "done")
    assert ask("New York") == (["New York"], "failed")


def test_a_write_is_never_given_arguments_that_no_model_wrote(server):
    def delete_user(name: str) -> str:
        raise ValueError(f"no user {name}; known: Jon")

    plan = '# Goal: delete_user, once\ndelete_user(name="Jones")'
    model = server.model(obeying(plan, "Unknown."), grammar=True, native_tools=False)
    strategy = Strategy.named("hybrid", max_replans=0)
    result = build_agent(model, [delete_user], strategy=strategy, approve={"delete_user": False}).invoke("Drop Jones.")
    assert ([write.args for write in result["ledger"]], result["stop_reason"]) == ([{"name": "Jones"}], "failed")


def test_a_plural_that_a_tool_does_not_know_is_replanned_in_the_singular(server):
    plans = [lines(f'price(item="{item}")', given=f'"{item}" is an item') for item in ("lamps", "lamp")]
    assert (
        small_hybrid(server, obeying(*plans, "34"), [price, order]).invoke({"task": "Lamps? Any lamps?"})["answer"]
        == "34"
    )
    assert not allows(server.requests[1]["grammar"], lines('order(id="lamps")', given='"lamps" is an order'))


def test_a_replan_knows_the_fields_that_were_returned(server):
    plans = {field: lines('order(id="A7")', f'price(item=E1["{field}"])') for field in ("name", "item", "count")}
    result = small_hybrid(server, obeying(plans["name"], plans["item"], "34"), [price, order]).invoke({"task": TASK})
    assert [seen.tool for seen in records(result, "observation")][-2:] == ["order", "price"]
    assert [allows(server.requests[1]["grammar"], plan) for plan in plans.values()] == [False, True, False]


def test_a_failure_that_no_grammar_explains_is_shown_to_the_planner(server):
    @READS
    def quote(item: str) -> float:
        raise RuntimeError("the service is down")

    script = obeying(lines('quote(item="lamp")', given='"lamp" is an item'), lines('price(item="lamp")'), "34")
    model = server.model(script, grammar=True, native_tools=False)
    agent = build_agent(model, [quote, price], strategy=Strategy.named("hybrid", repair=False))
    assert agent.invoke({"task": "How dear is a lamp?"})["stop_reason"] == "done"
    assert "the service is down" in server.requests[1]["messages"][-1]["content"]


@pytest.mark.parametrize(
    ("thought", "allowed"), [("lowest: lamp", True), ("highest: rug", True), ("lowest: rug", False)]
)
def test_a_small_solver_picks_an_end_and_cannot_get_the_order_wrong(server, thought, allowed):
    script = obeying(
        lines('price(item="rug")', 'price(item="lamp")'), "Thought: Cheaper means the lowest: lamp.\nFinal Answer: lamp"
    )
    assert small_hybrid(server, script, [price]).invoke({"task": "Is a rug or a lamp cheaper?"})["answer"] == "lamp"
    assert allows(server.requests[1]["grammar"], f"Thought: Dearer means the {thought}.\nFinal Answer: x") == allowed


def test_a_solver_whose_grammar_is_refused_answers_without_it(server):
    plan = Plan(steps=[Step(id="E1", tool="calculator", args={"expression": "2 * 3"})])
    model = server.model(Status(400, "failed to parse grammar"), "6", grammar=True)
    assert build_agent(model, [calculator], strategy="rewoo", plan=plan).invoke({"task": "Twice 3?"})["answer"] == "6"
    assert ["grammar" in body for body in server.requests] == [True, False]


def test_a_small_model_is_shown_how_to_follow_the_best_passage(server, tmp_path):
    (tmp_path / "tower.txt").write_text("The tower was designed by Lund.")
    (tmp_path / "architect.txt").write_text("Lund came from Varde.")
    script = obeying(
        lines('search(query="tower")', "search(query=f\"tower {E1[0]['text']}\")", given="nothing"), "Varde"
    )
    small_hybrid(server, script, [search_tool(tmp_path)]).invoke({"task": "Home of the tower's maker?"})
    planner, solver = (body["messages"] for body in server.requests)
    assert "{E1[0]['text']}" in planner[2]["content"] and "Lund came from Varde." in solver[-1]["content"]


def test_a_small_model_on_llama_cpp_is_noticed_and_a_refused_grammar_is_given_up(server):
    choices = [{"delta": {"content": "Hello."}, "finish_reason": "stop"}]
    first = Raw([{"model": "tiny-1.7B.gguf", "timings": {"predicted_n": 2}, "choices": choices}, "[DONE]"])
    model = server.model(first, Status(400, "failed to parse grammar"), *['{"steps": []}', "None."] * 2)
    list(build_agent(model, strategy="direct").stream({"task": "Hi"}, stream_mode="custom"))
    for _ in range(2):
        assert build_agent(model, [price], strategy="rewoo").invoke({"task": TASK})["answer"] == "None."
    assert ["grammar" in body for body in server.requests] == [False, True, False, False, False, False]


@pytest.mark.parametrize(
    ("result", "text", "allowed"),
    [
        (None, 'Given: "A7" is an order. Look.\nAction: order(id="A7")', True),
        (None, 'Given: "A7" is an order. Look.\nAction: price(item="A7")', False),
        ("34", 'Add.\nAction: calculator(expression="2 * 34 / 12")', True),
        ("34", 'Add.\nAction: calculator(expression="34 + 10")', False),
    ],
)
def test_a_turn_starts_from_what_is_given_and_adds_only_what_it_has_seen(result, text, allowed):
    calls = [seen("price", result, item="lamp")] * bool(result)
    assert allows(turn_grammar(TOOLS, TASK, calls, opens=not calls), f"Thought: {text}") == allowed


def test_react_takes_its_turn_again_after_an_unknown_name_and_answers_only_after_seeing_the_error(server):
    @READS
    def stock(item: str) -> int:
        raise ValueError(f"{item} is unknown. Try Rug")

    wrong = 'Thought: Given: "A7" is an item. Look.\nAction: stock(item="A7")'
    script = obeying(
        wrong, "Thought: Given: nothing. Guess.\nFinal Answer: 5", "Thought: It failed.\nFinal Answer: Unknown."
    )
    model = server.model(script, grammar=True, native_tools=False)
    assert build_agent(model, [stock, order]).invoke({"task": "How many of A7?"})["answer"] == "Unknown."
    first, again, last = server.requests
    assert first["messages"] == again["messages"] and "A7 is unknown" in last["messages"][-1]["content"]
    assert allows(again["grammar"], 'Thought: Given: "A7" is an order. Look.\nAction: order(id="A7")')
    assert not allows(again["grammar"], wrong)
    assert not allows(last["grammar"], 'Thought: Hmm.\nAction: order(id="Rug")')


@pytest.mark.parametrize(("task", "allowed"), [("What are they together?", False), ("What is each?", True)])
def test_figures_are_combined_by_the_calculator_and_not_in_the_models_head(task, allowed):
    calls = [seen("price", 34, item="lamp"), seen("price", 115, item="rug")]
    assert allows(turn_grammar(TOOLS, task, calls, opens=False), "Thought: Done.\nFinal Answer: 140") == allowed


def test_a_small_model_reads_search_results_as_prose_and_each_once(server):
    @READS
    def search(query: str) -> list:
        return [{"title": "Tower", "text": "Built by Lund."}, {"title": query, "text": "Born in Varde."}]

    script = obeying(
        lines('search(query="tower")', 'llm(f"{E1} Who?")', 'search(query=f"on {E2}")', given="nothing"),
        "Lund",
        "Varde",
    )
    result = build_agent(server.model(script, grammar=True), [search], strategy="rewoo").invoke({"task": "Born where?"})
    step, solver = (body["messages"][-1]["content"] for body in server.requests[1:])
    assert step.startswith("About Tower: Built by Lund.\n") and result["answer"] == "Varde"
    assert solver.count("Built by Lund") == 1 and "About on Lund: Born in Varde." in solver
