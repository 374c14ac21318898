import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from langgraph.types import Interrupt

from tests.kit import Shop, plan, said, step
from wayline import Plan, Step, build_agent
from wayline.engine.run.branches import Schedule
from wayline.errors import PlanError
from wayline.serve.decisions import with_buttons
from wayline.state.references import resolve
from wayline.testing import ScriptedModel

RESULTS = {"E1": 5, "E2": 'a "b" #E1', "E10": {"rows": [{"qty": 3}], "a b": 1, "温度": 7}, "E3": '{"x": [1]}'}


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({"rows": [{"qty": "#E1"}], "memo": "per #E2"}, {"rows": [{"qty": 5}], "memo": 'per a "b" #E1'}),
        ("#E10.rows[0].qty", 3),
        ("#E10.rows[-1]", {"qty": 3}),
        ('#E10["a b"]', 1),
        ("#E1 and #E10.rows.", '5 and [{"qty": 3}].'),
        ("用#E1查询#E10.温度的值", "用5查询7的值"),
        ("#E3.x[0]", 1),
        ("#general #1 #E1E1E1 ##E1", "#general #1 #E1E1E1 #E1"),
    ],
)
def test_references_resolve_in_one_pass(value, expected):
    assert resolve(value, RESULTS) == expected


@pytest.mark.parametrize("reference", ["#E10.row", "#E10.rows[1]", "#E1.x"])
def test_a_missing_field_says_what_is_there(reference):
    with pytest.raises(PlanError, match=r"does not exist: #E.* holds"):
        resolve(reference, RESULTS)


def test_a_plan_file_may_have_capital_keys_and_a_file_extension_after_a_reference():
    read = Plan.from_data({"Steps": [{"Tool": "name"}, {"Tool": "save", "Args": {"path": "#E1.csv"}}]})
    assert resolve(read.steps[1].args, {"E1": "orders"}) == {"path": "orders.csv"}


def test_a_tool_that_changes_a_part_of_a_result_changes_no_other_steps_part():
    resolve("#E3.x", RESULTS).append(2)
    assert resolve("#E3.x", RESULTS) == [1]


def test_dependencies_are_references_plus_after():
    steps = [step("E1", "a"), step("E2", "a"), step("E3", "a", after=["E2"], x=[{"y": "#E1.z"}])]
    assert plan(*steps).dependencies() == {"E1": [], "E2": [], "E3": ["E1", "E2"]}


CLEAN = plan(step("E1", "search", input="a [b] c"), Step(id="E2", prompt="Sum up #E1"))


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(CLEAN.to_data()),
        f"Here it is:\n```json\n{json.dumps(CLEAN.to_data(), indent=2)}\n```\nDone.",
        json.dumps(CLEAN.to_data()["steps"]),
        yaml.safe_dump(CLEAN.to_data()),
        "steps:\n- tool: search  # first\n  args: {input: 'a [b] c'}\n- prompt: 'Sum up #E1'",
        'Plan: look.\n#E1 = search["a [b] c"]\nPlan: think about #E1.\n- **#E2** = LLM[Sum up #E1]',
    ],
)
def test_every_form_reads_the_same(text):
    assert Plan.parse(text) == CLEAN


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no whole step"),
        ("{}", "steps: Field required"),
        ('{"steps": [{"title": "查价"}]}', "steps.0.title: Extra inputs"),
        ('{"steps": [{"tool": "a", "goal": "b"}]}', "exactly one of tool, prompt and goal"),
        ('{"steps": [{"tool": "a", "args": {"x": 12', "cut off"),
        ('{"version": 3, "steps": []}', "format version 3"),
        ("steps:\n- tool: a\n- prompt: Sum up #E1", "line 3, #E1 starts a comment"),
        ("steps:\n- tool: a\n  tool: b", "given twice"),
        ("steps:\n- &a {tool: a}\n- *a", "aliases"),
        ("#E1 = a[#E2]", "refers to E2"),
    ],
)
def test_a_bad_text_names_the_cause(text, message):
    with pytest.raises(PlanError, match=message):
        Plan.parse(text)


def test_yaml_keeps_lookalikes_as_text():
    args = (
        Plan.parse("steps:\n- tool: a\n  args: {country: no, at: 12:30, zip: 01234, day: 2026-01-02, n: 3}")
        .steps[0]
        .args
    )
    assert args == {"country": "no", "at": "12:30", "zip": "01234", "day": "2026-01-02", "n": 3}


def test_a_cut_off_plan_is_reported_and_does_not_run():
    with pytest.warns(UserWarning, match="cut off in step E2"):
        cut = Plan.parse("#E1 = a[x]\n#E2 = a[the rest of")
    assert ([s.id for s in cut.steps], cut.problems()) == (["E1"], ["Step E2 is cut off. Write it out in full."])


@pytest.mark.parametrize(
    "rest",
    [
        "\n#E2: mail[ann]",
        "\n#E2 mail ann",
        "\n#E2: mail(ann)",
        "\n#E1: mail(ann)",
        "\nE2 = mail[ann]",
        "\n2. **E2** = mail(ann)",
        "\n# E2 = mail(ann)",
        "\n#send = mail(ann)",
        "\nmail[ann]",
        " and mail[ann]",
        "\nPlan: Tell her. #E2 -> mail[ann]\n#E3 = stock[M2]",
    ],
)
def test_a_step_that_cannot_be_read_is_not_left_out(rest):
    with pytest.raises(PlanError, match=r"mail.*looks like a step"):
        Plan.parse(f"Plan: Count them.\n#E1 = stock[K7]{rest}")


def test_a_step_is_not_taken_for_a_python_comment():
    with pytest.raises(PlanError, match="mixes Python"):
        Plan.parse("#E1 = stock[K7]\nE2 = mail('ann')")


def test_the_prose_of_a_text_plan_may_speak_of_its_steps():
    text = "Plan: Get #E1 [all].\n#E1 = a[b[x] #E7x]\n#E1: Use #E1[0] or rows[0] in c[#E1].\n#E2 = c[#E1]."
    assert [each.tool for each in Plan.parse(text).steps] == ["a", "c"]


def mailing(text, **more):
    steps = [Step(id="draft", prompt="Write."), step("E100", "stock", sku="K7"), step("alert", "mail", to=text)]
    return Plan(steps=[Step(id="generate", prompt="Think."), *steps], inputs={"customer": "text"}, **more)


@pytest.mark.parametrize(
    ("text", "meant"),
    [("#darft", "draft"), ("Hi: #Draft.body", "draft"), ("#custmer", "customer"), ("#taks", "task"), ("#e100", "E100")],
)
def test_a_misspelt_reference_is_refused(text, meant):
    for wrong in (mailing(text), mailing("ann", answer=text)):
        with pytest.raises(PlanError, match=f"refers to nothing. Did you mean #{meant}"):
            build_agent(ScriptedModel(), Shop().tools, plan=wrong)


@pytest.mark.parametrize("text", ["#general", "#alerts", "#A100", "##Drafts", "#customer"])
def test_other_names_and_an_input_stay_text(text):
    shop, model = Shop(), ScriptedModel(lambda messages: "ok")
    build_agent(model, shop.tools, plan=mailing(text)).invoke({"inputs": {"customer": "#drafts"}})
    assert ("mail", text.replace("#customer", "#drafts")) in shop.log


def test_a_planner_is_told_of_its_misspelt_reference():
    def written(to):
        return plan(step("E1", "stock", sku="K7"), step("E2", "mail", to=to), answer="#E2").to_data()

    shop, model = Shop(), ScriptedModel([written("#e1"), written("#tasks"), "Sent."])
    build_agent(model, shop.tools, strategy="rewoo").invoke("Mail the count.")
    assert "Did you mean #E1?" in said(model.requests[1])
    assert [entry for entry in shop.log if entry[0] == "mail"] == [("mail", "#tasks")]


@given(st.data())
def test_the_schedule_starts_exactly_the_steps_whose_inputs_succeeded(data):
    needs = {}
    for n in range(data.draw(st.integers(1, 12))):
        needs[str(n)] = data.draw(st.lists(st.sampled_from(sorted(needs)), unique=True)) if needs else []
    schedule, running, ended = Schedule(needs), [], {}
    while schedule.ready or running:
        running += [schedule.ready.popleft() for _ in range(len(schedule.ready))]
        ready = {id for id in needs if id not in ended and all(ended.get(n) == "done" for n in needs[id])}
        assert sorted(running) == sorted(ready)
        id = running.pop(data.draw(st.integers(0, len(running) - 1)))
        ended[id] = data.draw(st.sampled_from(["done", "done", "failed"]))
        if ended[id] == "done":
            schedule.succeed(id)
        else:
            for skipped in schedule.fail(id):
                assert skipped not in ended
                ended[skipped] = "skipped"
    assert ended.keys() == needs.keys()
    assert all((ended[id] == "skipped") == any(ended[n] != "done" for n in needs[id]) for id in needs)


def test_deeply_nested_blocks_are_refused_before_they_are_all_scanned():
    with pytest.raises(PlanError, match="deep nesting"):
        Plan.parse("steps:\n" + "- " * 100)


def test_a_step_that_python_cannot_say_is_refused_and_not_changed():
    split = Plan(steps=[Step(id="E1", goal="Count the stock.", expand=True)])
    with pytest.raises(PlanError, match=r"E1 cannot be written as Python\. It has expand=True.*YAML"):
        split.to_python()
    question = Interrupt({"type": "plan_approval", "plan": split.to_data()})
    assert Plan.parse(with_buttons(question)["action_requests"][0]["args"]["plan"]) == split


def test_every_other_field_of_a_step_shows_in_its_python():
    steps = {
        "tool": {"tool": "pay"},
        "args": {"tool": "pay", "args": {"amount": 1}},
        "again": {"tool": "pay", "again": True},
        "approve": {"tool": "pay", "approve": True},
        "after": {"tool": "pay", "after": ["E1"]},
        "id": {"tool": "pay", "id": "paid"},
        "prompt": {"prompt": "Pay."},
        "goal": {"goal": "Pay."},
        "agent": {"goal": "Pay.", "agent": "clerk"},
    }
    only_of_programs = {"code", "statements", "line", "sets", "types"}
    assert {*steps, "expand", *only_of_programs} == set(Step.model_fields)
    plans = [Plan(steps=[Step(id="E1", tool="look"), Step(**{"id": "E2", **fields})]) for fields in steps.values()]
    assert len({each.to_python() for each in plans}) == len(steps)
