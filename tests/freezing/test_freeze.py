import ast
import json
import re

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from benchmarks.freeze_recovery import nestful_recovery
from tests.kit import THREAD, plan, records, roles, said, step
from wayline import Plan, ToolPolicy, build_agent, freeze
from wayline.errors import AuthorError
from wayline.state.programs.text import read_program
from wayline.testing import ScriptedModel, call
from wayline.tools import calculator

DEGREES = {"Oslo": 4, "Bern": 4, "Cairo": 27, "Lima": 19, "New York": 12, "北京": 11}
sent = []


@ToolPolicy(read_only=True)
def weather(city: str) -> dict:
    return {"city": city, "celsius": DEGREES[city]}


@ToolPolicy(read_only=True)
def search(query: str) -> str:
    return "nothing of use"


def page(to: str, text: str) -> str:
    sent.append((to, text))
    return "ok"


TOOLS = [weather, calculator, search, page]


def body(frozen):
    return list(map(ast.unparse, read_program(frozen.program).body))


def past(task, *script, **settings):
    return build_agent(ScriptedModel(script), TOOLS, **settings).invoke({"task": task})


def warmer(one, other, *detours, swap=False):
    lookups = [call("weather", city=city) for city in ((other, one) if swap else (one, other))]
    sums = call("calculator", expression=f"{DEGREES[one]} - {DEGREES[other]}")
    return past(
        f"How much warmer is {one} than {other}?",
        *detours,
        *lookups,
        sums,
        f"{one} is {DEGREES[one] - DEGREES[other]} warmer.",
    )


@pytest.fixture(scope="module")
def frozen():
    return freeze(
        [
            warmer("Cairo", "Oslo", call("weather", city="Kairo"), call("search", query="heat")),
            warmer("Lima", "北京", swap=True),
        ]
    )


def test_results_become_references_and_the_task_becomes_inputs(frozen):
    assert body(frozen) == [
        "result_1 = weather(city=city)",
        "result_2 = weather(city=city_2)",
        """result_3 = calculator(expression=f"{result_1['celsius']} - {result_2['celsius']}")""",
        "return f'{city} is {result_3} warmer.'",
    ]
    assert frozen.task == "How much warmer is #city than #city_2?"
    assert any("dead end" in note for note in frozen.notes)
    assert Plan.parse(frozen.to_yaml()) == frozen


def test_an_argument_that_the_task_has_in_the_plural_is_an_input():
    runs = [
        past(f"Find some {word}.", call("search", query=query), "nothing of use")
        for word, query in [("bolts", "bolt"), ("boxes", "box")]
    ]
    frozen = freeze(runs)
    assert (frozen.task, body(frozen)[0]) == ("Find some #query.", "result_1 = search(query=query)")
    assert any("singular" in note for note in frozen.notes)


@pytest.mark.parametrize(
    "input", [{"inputs": {"city": "New York", "city_2": "Oslo"}}, {"task": "How much warmer is New York than Oslo?"}]
)
def test_given_inputs_or_the_same_wording_take_no_model_call(run, frozen, input):
    result = run(build_agent(ScriptedModel(), TOOLS, plan=frozen), input)
    assert (result["answer"], result["stop_reason"]) == ("New York is 8 warmer.", "done")


def test_another_wording_is_read_by_one_call_and_answered_by_the_solver(run, frozen):
    with ScriptedModel([{"city": "Lima", "city_2": "Oslo"}, "15"]) as model:
        result = run(build_agent(model, TOOLS, plan=frozen), "By how many degrees does Lima beat Oslo?")
    assert roles(result) == ["inputs", "solver"] and "-> 15" in said(model.requests[1])


def test_a_bare_result_is_not_the_answer_to_another_wording(run):
    made = freeze(past("What is 6 times 7?", call("calculator", expression="6 * 7"), "42"))
    with ScriptedModel([{"number": 3, "number_2": 5}, "No."]) as model:
        result = run(build_agent(model, TOOLS, plan=made), "Is 3 times 5 even?")
    assert roles(result) == ["inputs", "solver"] and "-> 15" in said(model.requests[1])


@pytest.mark.parametrize(
    ("task", "read"),
    [
        ("Is it raining?", {"city": "Cairo", "city_2": "Oslo"}),
        ("How warm is Lima?", {"city": "Lima", "city_2": None}),
        ("How much warmer is Lima than Oslo and Cairo?", {"city": "Lima", "city_2": "Oslo"}),
        ("How much warmer is Lima than Oslo in 1990?", {"city": "Lima", "city_2": "Oslo"}),
    ],
)
def test_a_task_that_does_not_fit_is_planned_afresh_or_refused(frozen, task, read):
    with ScriptedModel([read, plan(step("E1", "search", query="x")), "fresh"]) as model:
        result = build_agent(model, TOOLS, plan=frozen, strategy="hybrid").invoke({"task": task})
    assert (result["answer"], [o.tool for o in records(result, "observation")]) == ("fresh", ["search"])
    result = build_agent(ScriptedModel([read, "no"]), TOOLS, plan=frozen, strategy="rewoo").invoke({"task": task})
    assert (result["stop_reason"], result["usage"].tool_calls) == ("failed", 0)


def test_a_value_that_never_varied_is_not_used_for_another():
    runs = [past(f"Page {who} about Oslo", call("page", to=who, text="OSL"), "Paged.") for who in ("Ann", "Bo")]
    model = ScriptedModel([{"plan": "pager", "inputs": {"to": "Cy"}}, {"steps": []}, "fresh"])
    assert (
        build_agent(model, TOOLS, plan=freeze(runs, name="pager")).invoke("Page Cy about Lima")["usage"].tool_calls == 0
    )


def test_inputs_do_not_outlive_their_task_and_are_never_references(frozen):
    agent = build_agent(
        ScriptedModel(lambda messages: "CANNOT: no"), TOOLS, plan=frozen, strategy="rewoo", checkpointer=InMemorySaver()
    )
    result = agent.invoke({"inputs": {"city": "#E2", "city_2": "Oslo"}}, THREAD)
    assert {call.args["city"] for call in records(result, "call")} == {"#E2", "Oslo"}
    assert agent.invoke("How much warmer is Cairo than Lima?", THREAD)["answer"] == "Cairo is 8 warmer."
    with pytest.raises(AuthorError, match="'city_2' is missing; there is no input 'town'"):
        agent.invoke({"inputs": {"city": "Oslo", "town": "Lima"}}, THREAD)


@pytest.mark.parametrize(
    ("city", "solver", "answer"),
    [("Cai-ro", [], "Cai-ro is 23 warmer."), ("Kairo", ["Cairo is, by 23."], "Cairo is, by 23.")],
    ids=["another spelling", "what may be another city"],
)
def test_a_failed_step_of_a_frozen_plan_is_repaired(frozen, city, solver, answer):
    with ScriptedModel([call("weather", city="Cairo"), "27", *solver]) as model:
        agent = build_agent(model, TOOLS, plan=frozen, strategy="hybrid")
        result = agent.invoke(f"How much warmer is {city} than Oslo?")
    assert result["answer"] == answer


def test_judgement_becomes_an_llm_step_and_side_effects_keep_order_and_approval():
    script = [
        call("weather", city="Oslo"),
        call("page", to="Ann", text="Wear a coat today, it is going to be cold"),
        call("weather", city="Lima"),
        "19",
    ]
    agent = build_agent(ScriptedModel(script), TOOLS, approve=["page"], checkpointer=InMemorySaver())
    asked = agent.invoke("Advise Ann on Oslo, then check Lima", THREAD)["__interrupt__"][0]
    made = freeze(agent.invoke(Command(resume={asked.id: {"type": "approve"}}), THREAD))
    assert [re.findall(r"(\w+)\(", line) for line in body(made)] == [["weather"], ["page", "llm"], ["weather"], []]
    assert made.approve == ["page"]
    assert "coat" not in made.to_yaml()
    model = ScriptedModel(
        [{"plan": made.name, "inputs": {"city": "Cairo", "to": "Bo", "city_2": "Oslo"}}, "Wear a hat"]
    )
    result = build_agent(model, TOOLS, plan=made, checkpointer=InMemorySaver()).invoke(
        "Advise Bo on Cairo, then check Oslo", THREAD
    )
    assert result["__interrupt__"][0].value["args"] == {"to": "Bo", "text": "Wear a hat"}
    assert "Advise Bo on Cairo" in said(model.requests[1]) and "27" in said(model.requests[1])


def test_a_planned_run_freezes_too():
    first = plan(step("E1", "weather", city="Lima"), step("E2", "calculator", expression="#E1.celsius * 3"))
    made = freeze(past("What is 3 times the heat of Lima?", first, "57", strategy="rewoo"))
    assert made.inputs == {"number": "number", "city": "text"}
    result = build_agent(ScriptedModel(), TOOLS, plan=made).invoke("What is 5 times the heat of Oslo?")
    assert result["answer"] == "20"


def test_a_name_inside_an_argument_is_an_input_after_one_run():
    made = freeze(past("How big is Oslo?", call("search", query="size of Oslo"), "Big."))
    result = build_agent(ScriptedModel(["Huge."]), TOOLS, plan=made).invoke("How big is New York?")
    assert records(result, "observation")[0].args == {"query": "size of New York"}


def test_results_that_are_equal_in_one_run_are_told_apart_by_another():
    made = freeze([warmer("Oslo", "Bern"), warmer("Cairo", "Lima")])
    assert "{result_1['celsius']} - {result_2['celsius']}" in made.program


def test_an_answer_that_compares_results_is_left_to_the_solver():
    runs = [
        past(f"Which is warmer, {a} or {b}?", call("weather", city=b), call("weather", city=a), f"{a}, {DEGREES[a]}")
        for a, b in [("Cairo", "Oslo"), ("Lima", "Bern")]
    ]
    result = build_agent(ScriptedModel(["Lima"]), TOOLS, plan=freeze(runs)).invoke("Which is warmer, Oslo or Lima?")
    assert result["answer"] == "Lima"


@settings(max_examples=25, deadline=None)
@given(st.text(max_size=6), st.text(max_size=6), st.booleans())
def test_any_key_and_any_wording_give_a_program_that_does_the_same_for_another_value(key, wording, is_json):
    @ToolPolicy(read_only=True)
    def find(name: str):
        found = {key: f"id{name.lower()}7"}
        return json.dumps(found) if is_json else found

    def looked_for(who):
        script = [call("find", name=who), call("search", query=f"{wording} id{who.lower()}7"), "No."]
        return build_agent(ScriptedModel(script), [find, search]).invoke(f"Look for {who}")

    made = freeze([looked_for("Ann"), looked_for("Bo")])
    assume("llm(" not in made.program)
    result = build_agent(ScriptedModel(["No."]), [find, search], plan=made).invoke({"inputs": {"name": "Cy"}})
    assert records(result, "observation")[1].args == {"query": f"{wording} idcy7"}


def test_what_cannot_be_frozen_is_refused():
    with pytest.raises(AuthorError, match="share no shape"):
        freeze([warmer("Cairo", "Oslo"), past("Find x", call("search", query="x"), "none")])
    with pytest.raises(AuthorError, match="nothing to freeze"):
        freeze([past("go", "", "", "", "")])


def test_nestful_references_are_recovered(data):
    gold, recovered, invented = nestful_recovery(data("dag_nestful"))
    assert recovered >= 0.95 * gold and invented <= 0.01 * gold
