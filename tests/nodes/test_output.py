import json
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Annotated, Generic, Literal, TypeVar

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import AfterValidator, BaseModel, Field, HttpUrl, RootModel
from typing_extensions import TypedDict

from tests.kit import roles, said
from wayline import Budget, Plan, ToolPolicy, Workflow, build_agent, node
from wayline.engine.model.output import Output
from wayline.state.errors import AuthorError, ReplyError
from wayline.state.strategy import STRATEGIES
from wayline.testing import ScriptedModel, call

T = TypeVar("T")
QUOTE = "It opened on 4 May 1932."


class Finding(BaseModel):
    quote: str = Field(description="Verbatim sentence of the source")
    year: int


class Page(BaseModel, Generic[T]):
    items: list[T]


class Tree(BaseModel):
    name: str
    children: list["Tree"] = []


class Boxed(BaseModel):
    value: int


class Lenient(BaseModel):
    total: int = 0


@dataclass
class Due:
    on: date
    amount: Decimal


class Row(TypedDict):
    name: str


FOUND = {"quote": QUOTE, "year": 1932}
VALUES = [
    (Finding, FOUND, Finding(**FOUND)),
    (list[Finding], [FOUND], [Finding(**FOUND)]),
    (list[Finding], [], []),
    (Page[Finding], {"items": [FOUND]}, Page[Finding](items=[FOUND])),
    (RootModel[list[str]], ["red"], RootModel[list[str]](["red"])),
    (Tree, {"name": "a", "children": [{"name": "b"}]}, Tree(name="a", children=[Tree(name="b")])),
    (Boxed, {"value": 3}, Boxed(value=3)),
    (Due, {"on": "2026-05-04", "amount": "19.90"}, Due(date(2026, 5, 4), Decimal("19.90"))),
    (Row, {"name": "Ann"}, {"name": "Ann"}),
    (dict[str, int], {"value": 1}, {"value": 1}),
    (tuple[int, str], [1, "a"], (1, "a")),
    (bool, False, False),
    (int, 0, 0),
    (Literal["spam", "ham"], "ham", "ham"),
    (HttpUrl, "https://example.com/a", HttpUrl("https://example.com/a")),
    (Finding | None, None, None),
    (Annotated[int, AfterValidator(lambda euros: euros * 100)], 5, 500),
]


@ToolPolicy(read_only=True)
def fetch(words: int = 0) -> str:
    """Fetch the page."""
    return f"{'filler ' * words}{QUOTE} {'filler ' * words}"


@pytest.mark.parametrize(("wanted", "data", "value"), VALUES)
@pytest.mark.parametrize("written", ["{}", '{{"value": {}}}', "```json\n{}\n```"], ids=["bare", "wrapped", "fenced"])
@pytest.mark.parametrize("tools", [[], [fetch]], ids=["no tools", "tools"])
def test_any_type_comes_from_the_working_model_in_one_call(wanted, data, value, written, tools):
    with ScriptedModel([written.format(json.dumps(data))]) as model:
        result = build_agent(model, tools, output=wanted).invoke("Find it.")
    assert (result["output"], type(result["output"]), result["stop_reason"]) == (value, type(value), "done")
    assert result["answer"] == result["messages"][-1].text == (data if isinstance(data, str) else json.dumps(data))


@pytest.mark.parametrize(("wanted", "data", "value"), VALUES)
def test_a_node_asks_for_any_type(wanted, data, value):
    model = ScriptedModel([json.dumps(data)])
    flow = Workflow(TypedDict("State", {"got": object}))
    flow.add_node("ask", lambda state, runtime: {"got": runtime.ask("Find it.", output=wanted, model=model)})
    assert flow.set_entry_point("ask").set_finish_point("ask").compile().invoke({})["got"] == value


def reader(messages):
    """Play each role. It can quote only what it is sent, and gives the type only if it is shown the schema."""
    system, seen = messages[0].text, said(messages)
    if '"route"' in system:
        return {"route": "react"}
    if "Python program" in system:
        return "page = fetch(500)"
    if '"steps"' in system:
        return {"steps": [{"id": "E1", "goal": "Find the year."}]}
    if QUOTE not in seen and "tools" in system:
        return call("fetch", words=500)
    return json.dumps([FOUND if QUOTE in seen else {"quote": "Made up.", "year": 0}]) if "Verbatim" in seen else "1932"


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_every_strategy_sees_the_sources_and_takes_no_more_calls_for_a_type(run, strategy):
    task = "When did it open?" + (f" {QUOTE}" if STRATEGIES[strategy].start == "answer" else "")
    typed = run(build_agent(ScriptedModel(reader), [fetch], strategy=strategy, output=list[Finding]), task)
    assert (typed["output"], typed["stop_reason"]) == ([Finding(**FOUND)], "done")
    if STRATEGIES[strategy].start == "answer":
        assert roles(typed) == ["solver"]
    else:
        assert roles(typed) == roles(run(build_agent(ScriptedModel(reader), [fetch], strategy=strategy), task))


@pytest.mark.parametrize("protocol", ["json", "text"])
def test_written_protocols_give_the_type_in_their_last_turn(protocol):
    last = {"action": {"answer": {"value": False}}} if protocol == "json" else "Final Answer: false"
    result = build_agent(ScriptedModel([last]), [fetch], protocol=protocol, output=bool).invoke("Is it new?")
    assert (result["output"], result["stop_reason"]) == (False, "done")


@pytest.mark.parametrize("reply", ["It is short.\nFinal Answer: [1]", {"thought": "It is short.", "value": [1]}])
def test_a_chain_of_thought_ends_in_the_type(reply):
    assert build_agent(ScriptedModel([reply]), strategy="cot", output=list[int]).invoke("List.")["output"] == [1]


def test_a_programs_answer_is_checked_with_no_model_call(run):
    program = "answer = [{'quote': fetch().strip(), 'year': 1932}]"
    fixed = run(build_agent(ScriptedModel([]), [fetch], plan=Plan.from_python(program), output=list[Finding]), "When?")
    model = ScriptedModel([program])
    written = run(build_agent(model, [fetch], strategy="rewoo", output=list[Finding]), "When?")
    assert fixed["output"] == written["output"] == [Finding(**FOUND)]
    assert roles(written) == ["planner"] and "Verbatim" in model.requests[0][0].text


def test_the_solver_mends_a_programs_answer_from_the_whole_results():
    model = ScriptedModel(["page = fetch(500)\nanswer = {'year': page.count('filler')}", FOUND])
    result = build_agent(model, [fetch], strategy="rewoo", output=Finding).invoke("When?")
    assert result["output"] == Finding(**FOUND) and QUOTE in said(model.requests[-1])


def test_an_invalid_value_is_mended_with_the_sources_and_the_error():
    model = ScriptedModel([call("fetch", words=500), {"quote": QUOTE, "year": "May"}, FOUND])
    result = build_agent(model, [fetch], output=Finding).invoke("When?")
    assert (result["output"], json.loads(result["answer"])) == (Finding(**FOUND), FOUND)
    assert "valid integer" in said(model.requests[-1]) and f"filler {QUOTE} filler" in said(model.requests[-1])


@pytest.mark.parametrize("tools", [[], [fetch]])
def test_a_model_that_never_gives_the_type_fails(run, tools):
    result = run(build_agent(ScriptedModel(lambda messages: "forty"), tools, output=int), "Count.")
    assert (result["output"], result["stop_reason"], len(roles(result))) == (None, "failed", 4)


@pytest.mark.parametrize("strategy", ["react", "direct", "rewoo"])
@pytest.mark.parametrize("reply", [{"value": "CANNOT: No page."}, "CANNOT: No page."])
@pytest.mark.parametrize("wanted", [Lenient, str, dict[str, str]])
def test_a_model_can_say_that_it_has_no_value(strategy, reply, wanted):
    script = ["page = fetch()"] * (strategy == "rewoo") + [reply] * 2
    result = build_agent(ScriptedModel(script), [fetch], strategy=strategy, output=wanted).invoke("When?")
    assert (result["output"], result["stop_reason"]) == (None, "failed") and "No page." in result["stop_detail"]


@pytest.mark.parametrize("is_weak", [False, True])
def test_a_weak_model_is_not_offered_that(server, is_weak):
    build_agent(server.model('{"value": ["red"]}', grammar=is_weak), output=list[str]).invoke("Which colours?")
    assert ("CANNOT" in json.dumps(server.requests[0])) != is_weak


def test_a_solver_with_no_value_asks_for_a_new_plan():
    script = ["page = fetch()", {"value": "CANNOT: Too short."}, "page = fetch(3)", FOUND]
    assert build_agent(ScriptedModel(script), [fetch], strategy="hybrid", output=Finding).invoke("?")["output"].year


@pytest.mark.parametrize(
    ("wanted", "reply"),
    [
        (Lenient, '{"error": "not found"}'),
        (Lenient, '{"value": {"sum": 3}}'),
        (str, '{"value": 5}'),
        (Lenient | None, '{"value": {"total": "many"}}'),
        (list[Lenient], '[{"error": "not found"}]'),
        (Finding, 'None. It would look like {"quote": "...", "year": 0}, sorry.'),
        (list[int], "[1,"),
    ],
)
def test_a_reply_of_another_kind_is_no_value(wanted, reply):
    with pytest.raises(ReplyError, match="does not fit"):
        Output(wanted).read(reply)


@given(st.dictionaries(st.text(), st.lists(st.text() | st.integers(-(2**40), 2**40))), st.booleans())
def test_a_value_is_read_as_it_was_written(value, is_wrapped):
    wanted = Output(dict[str, list[str | int]])
    assert wanted.read(json.dumps({"value": value} if is_wrapped else value)).value == value
    assert wanted.check(value).value == value


@pytest.mark.parametrize("wanted", [object(), ScriptedModel.bind, type("Opaque", (), {}), "Finding", 3])
def test_what_is_no_type_is_refused_when_the_agent_is_built(wanted):
    with pytest.raises(AuthorError, match="TypeAdapter"):
        build_agent(ScriptedModel([]), output=wanted)


def test_a_stopped_run_has_no_output():
    agent = build_agent(ScriptedModel([call("fetch"), "1932"]), [fetch], output=int, budget=Budget(tool_calls=0))
    result = agent.invoke("When?")
    assert (result["output"], result["stop_reason"]) == (None, "budget")


def test_a_judge_gets_the_value_and_the_best_attempt_is_validated_once():
    cents = Annotated[int, AfterValidator(lambda euros: euros * 100)]
    model = ScriptedModel(["7", "Lesson.", "5", "Lesson.", "6"])
    result = build_agent(model, output=cents, judge=lambda value: value / 1000).invoke("How much?")
    assert (result["output"], result["passed"]) == (700, False)


@pytest.mark.parametrize("strategy", ["react", "plan_execute", "hybrid"])
def test_a_judge_sees_the_whole_sources(strategy):
    judge = ScriptedModel([{"feedback": "", "score": 10, "passed": True}])
    build_agent(ScriptedModel(reader), [fetch], strategy=strategy, judge=judge).invoke("When?")
    assert said(judge.requests[0]).count(QUOTE) == 1


def test_the_solver_gets_each_source_once():
    model = ScriptedModel(["pages = {str(n): {'text': fetch(n)} for n in range(100, 104)}", "They agree."])
    build_agent(model, [fetch], strategy="rewoo").invoke("What do they say?")
    assert said(model.requests[-1]).count(QUOTE) == 4


def test_tokens_add_up_to_the_values_json():
    agent = build_agent(ScriptedModel([{"value": [1, 2]}]), [fetch], output=list[int])
    modes = list(agent.stream("List.", stream_mode=["custom", "messages"]))
    assert [event.text for mode, event in modes if mode == "custom" and event.kind == "token"] == ["[1, 2]"]


def test_a_node_that_replaces_the_output_replaces_the_answer():
    blank = node(after="answer", name="blank")(
        lambda state: {"output": state["output"].model_copy(update={"quote": ""})}
    )
    result = build_agent(ScriptedModel([FOUND]), output=Finding, nodes=[blank]).invoke("When?")
    assert result["output"].quote == "" and QUOTE not in result["answer"] + result["messages"][-1].text


def test_a_nodes_own_answer_is_typed_without_the_sources():
    own = node(after="answer", name="own")(lambda state: {"answer": "It was 1932."})
    model = ScriptedModel([call("fetch"), FOUND, {"quote": "", "year": 1932}])
    result = build_agent(model, [fetch], output=Finding, nodes=[own]).invoke("When?")
    assert result["output"].quote == "" and QUOTE not in said(model.requests[-1])


@pytest.mark.parametrize(
    ("wanted", "answer", "value"),
    [
        (Decimal, "'12345678901234567.89'", Decimal("12345678901234567.89")),
        (str, """'"hi"'""", '"hi"'),
        (str | None, "'None'", "None"),
        (int | str, "'7'", "7"),
        (bool, "False", False),
        (list[int], "[]", []),
        (list[int], "'[1, 2]'", [1, 2]),
    ],
)
def test_a_programs_value_is_taken_as_it_is(wanted, answer, value):
    agent = build_agent(ScriptedModel([]), plan=Plan.from_python(f"answer = {answer}"), output=wanted)
    assert repr(agent.invoke("Go.")["output"]) == repr(value)


def test_a_node_can_replace_the_output_with_none():
    hide = node(after="answer", name="hide")(lambda state: {"output": None})
    result = build_agent(ScriptedModel([FOUND]), output=Finding | None, nodes=[hide]).invoke("When?")
    assert (result["output"], result["answer"], result["stop_reason"]) == (None, "null", "done")


def test_a_value_that_looks_like_a_call_is_not_run():
    action = {"name": "fetch", "arguments": {}}
    result = build_agent(ScriptedModel([action, {"value": action}]), [fetch], output=dict).invoke("Suggest a call.")
    assert (result["output"], result["usage"].tool_calls) == (action, 0)
