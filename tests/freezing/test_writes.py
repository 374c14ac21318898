"""A frozen plan makes the writes that its task means, or is refused."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from tests.kit import THREAD, said
from wayline import Plan, ToolPolicy, build_agent, freeze
from wayline.engine.plans.generalizing import Example, generalized
from wayline.errors import AuthorError
from wayline.testing import ScriptedModel, call
from wayline.tools import calculator

AMOUNTS = {
    "north": [900, 10, 700],
    "south": [650, 30, 800],
    "east": [40, 600, 20, 2000],
    "west": [5, 501],
    "one": [999],
}
CHASE = """
late = [i for i in overdue({region!r}) if i["amount"] > {limit}]
for invoice in late:
    remind(invoice["id"])
answer = f"Reminded {{len(late)}}."
"""
GOOD = """```python
def chase(region: str, limit: float):
    "Remind the invoices over a limit."
    for invoice in overdue(region):
        if invoice["amount"] > limit:
            remind(invoice["id"])
```"""


class Books:
    def __init__(self, amounts=AMOUNTS):
        self.amounts, self.written = amounts, []
        self.tools = [ToolPolicy(read_only=True)(self.overdue), self.remind, self.check_in, self.room, calculator]

    def overdue(self, region: str) -> list[dict]:
        """The overdue invoices."""
        return [{"id": f"{region[0].upper()}{n + 1}", "amount": each} for n, each in enumerate(self.amounts[region])]

    def remind(self, invoice: str, urgent: bool = False) -> str:
        """Send a reminder."""
        self.written.append(invoice)
        return "sent"

    def check_in(self, guest: str) -> str:
        """Check a guest in."""
        return "ok"

    def room(self, guest: str) -> int:
        """A guest's room."""
        return 100 + len(guest)


def ran(task, *script, **options):
    return build_agent(ScriptedModel(script), Books().tools, **options).invoke(task)


def task_for(region, limit):
    return f"Remind the {region} invoices over {limit}."


def by_program(region, limit, program=CHASE):
    return ran(task_for(region, limit), program.format(region=region, limit=limit), "Done.", strategy="hybrid")


def by_react(region, limit):
    late = [call("remind", invoice=i["id"]) for i in Books().overdue(region) if i["amount"] > limit]
    return ran(task_for(region, limit), call("overdue", region=region), *late, "Done.")


def reminded(plan, amounts=AMOUNTS, **inputs):
    books = Books(amounts)
    result = build_agent(ScriptedModel(lambda _: "Done."), books.tools, plan=plan).invoke({"inputs": inputs})
    assert result["stop_reason"] == "done"
    return books.written


@pytest.fixture(scope="module")
def chase():
    return freeze([by_program("north", 500), by_program("west", 100)], name="chase")


def test_programs_become_a_function_with_typed_inputs(chase):
    assert "def chase(region: str, amount: " in chase.to_python() and chase.description
    assert chase.task == "Remind the #region invoices over #amount." and set(chase.tools) == {"overdue", "remind"}
    assert Plan.parse(chase.to_yaml()) == chase


@settings(max_examples=15, deadline=None)
@given(st.lists(st.integers(0, 1000), max_size=6), st.integers(0, 1000))
def test_the_function_keeps_its_rule_on_any_list(chase, amounts, limit):
    wanted = [f"X{n + 1}" for n, amount in enumerate(amounts) if amount > limit]
    assert reminded(chase, {"x": amounts}, region="x", amount=limit) == wanted


@pytest.mark.parametrize(
    ("program", "solver_calls"),
    [("room({0!r})", 0), ("parallel(check_in({0!r}), room({0!r}))", 1)],
    ids=["one call", "calls side by side"],
)
def test_a_restated_result_is_the_answer_only_if_the_last_line_gives_it(program, solver_calls):
    runs = [
        ran(f"Give me the room of {guest}.", program.format(guest), number, strategy="hybrid")
        for guest, number in [("Ann", "103"), ("Maria", "105")]
    ]
    frozen = build_agent(ScriptedModel(["104"]), Books().tools, plan=freeze(runs))
    result = frozen.invoke({"inputs": {"guest": "Omar"}})
    assert (result["answer"], result["usage"].model_calls) == ("104", solver_calls)


@pytest.mark.parametrize("ending", ["answer = {!r}", "if True:\n    return {!r}\nremind('X1')"])
def test_answers_that_follow_no_template_are_left_to_the_solver(ending):
    program = "def look(who):\n    return room(who)\nnumber = look({!r})\n" + ending
    runs = [
        ran(f"Give me the room of {guest}.", program.format(guest, answer), "Done.", strategy="hybrid")
        for guest, answer in [("Ann", "A fine one."), ("Maria", "See above!")]
    ]
    books, model = Books(), ScriptedModel(["104"])
    result = build_agent(model, books.tools, plan=freeze(runs)).invoke({"inputs": {"given_who": "Omar"}})
    assert (result["answer"], books.written) == ("104", []) and "-> 104" in said(model.requests[0])


def test_a_date_and_a_time_inside_a_text_are_worked_out_and_the_rest_stays():
    runs = [("May 3 at 9", "2024-05-03 09:00"), ("June 7 at 11", "2024-06-07 11:00")]
    examples = [Example(f"Say that we meet on {words}.", f"tell('We meet: {moment}. Come!')") for words, moment in runs]
    found = generalized(examples, {"tell": {"parameters": ["text"], "read_only": False}})
    assert found.inputs == [{"date": moment} for _, moment in runs]


def test_a_program_of_another_shape_is_checked_by_replay():
    other = "for i in overdue({region!r}):\n    if {limit} < i['amount']:\n        remind(i['id'])"
    plan = freeze([by_program("north", 500), by_program("west", 100), by_program("east", 30, other)])
    assert reminded(plan, region="south", amount=700) == ["S3"]
    with pytest.raises(AuthorError, match="none of their programs repeats"):
        freeze([by_program("north", 500), by_program("east", 30, other.replace("<", ">"))])


def test_a_call_that_needed_approval_still_does():
    model = ScriptedModel([CHASE.format(region="one", limit=500), "Done."])
    agent = build_agent(model, Books().tools, strategy="hybrid", approve=["remind"], checkpointer=InMemorySaver())
    asked = agent.invoke(task_for("one", 500), THREAD)["__interrupt__"][0]
    result = agent.invoke(Command(resume={asked.id: {"type": "approve"}}), THREAD)
    assert Plan.from_python(freeze(result).to_python()).approve == ["remind"]
    guarded = GOOD.replace("def chase", "# wayline approve: remind\ndef chase")
    assert freeze([result, by_react("east", 30)], model=ScriptedModel([guarded])).approve == ["remind"]


@pytest.mark.parametrize(
    ("runs", "why"),
    [
        (lambda: [by_react("north", 500), by_react("south", 500)], "takes an item of a list"),
        (lambda: [by_react("one", 500)], "takes an item of a list"),
        (lambda: [by_react("north", 500), by_react("south", 500), by_react("west", 900)], "share no shape"),
        (lambda: [ran("Remind them", call("remind", invoice="Z9"), "Done.")], "neither in the task nor in a result"),
        (
            lambda: [ran("Remind N1 for north", call("overdue", region="north"), call("remind", invoice="N1"), "Ok")],
            "may have decided",
        ),
        (
            lambda: [
                ran("If Ann has a room, remind N1", call("room", guest="Ann"), call("remind", invoice="N1"), "Ok")
            ],
            "No argument comes from room",
        ),
        (
            lambda: [
                ran("Remind A1", call("remind", invoice="A1"), "Ok"),
                ran("Remind B2", call("remind", invoice="B2", urgent=True), "Ok"),
            ],
            "do not repeat run 2",
        ),
    ],
)
def test_without_a_model_a_guess_at_a_write_is_refused(runs, why):
    with pytest.raises(AuthorError, match=f"{why}.*model="):
        freeze(runs())


def notifying(task, found, answer="Done."):
    @ToolPolicy(read_only=True)
    def parcel(order: str) -> dict:
        return {"email": "ann@example.org", **found}

    def notify(email: str) -> str:
        return "sent"

    script = [call("parcel", order="A7"), call("notify", email="ann@example.org"), answer]
    return build_agent(ScriptedModel(script), [parcel, notify]).invoke(task)


@pytest.mark.parametrize(
    ("task", "found"),
    [
        ("Notify the buyer of A7 if it is overdue.", {"late": True}),
        ("Notify the buyer of A7, should it be stuck.", {"state": "stuck"}),
        ("Benachrichtige zu A7, falls das Gewicht zu hoch ist.", {"gewicht": 31}),
        ("Notify the buyer of A7 from 30 kg up.", {"weight": 31}),
    ],
)
def test_a_result_that_may_have_decided_on_a_write_is_found_in_any_wording(task, found):
    with pytest.raises(AuthorError, match="may have decided whether to make notify"):
        freeze(notifying(task, found))


def test_a_figure_that_both_runs_happened_to_read_is_not_frozen_into_a_write():
    @ToolPolicy(read_only=True)
    def bill(who: str) -> dict:
        return {"id": f"{who[0]}-7", "text": "Owes 40 dollars."}

    def pay(id: str, amount: int) -> str:
        return "paid"

    def paid(who):
        script = [call("bill", who=who), call("pay", id=f"{who[0]}-7", amount=40), "Paid."]
        return build_agent(ScriptedModel(script), [bill, pay]).invoke(f"Pay {who}")

    with pytest.raises(AuthorError, match=r"40 in pay.* came from a result"):
        freeze([paid("Ann"), paid("Bo")])


def test_no_word_is_taken_for_a_condition_and_the_plan_says_that_it_tests_none():
    plan = freeze(notifying("Notify the buyer of A7. How many days until it arrives?", {"days": 3}, "In 3 days."))
    assert plan.inputs == {"order": "text"} and "notify(email=result_1['email'])" in plan.program
    assert all("tests no condition" in text for text in (plan.description, " ".join(plan.notes)))


def test_an_unmarked_call_is_kept_in_its_place_whatever_its_name():
    runs = [
        ran(f"Welcome {who}", call("check_in", guest=who), call("room", guest=who), f"Room {100 + len(who)}")
        for who in ("Ann", "Bo")
    ]
    assert [(step.tool, step.after) for step in freeze(runs).steps] == [("check_in", []), ("room", ["result_1"])]


@pytest.mark.parametrize(
    ("wholes", "expression"), [((100, 100), "{number} * 100 / 100"), ((100, 250), "{number} * {number_2} / 100")]
)
def test_a_formula_keeps_its_own_number(wholes, expression):
    runs = [
        ran(f"What is {part} percent of {whole}?", call("calculator", expression=f"{part} * {whole} / 100"), "So.")
        for part, whole in zip((15, 20), wholes, strict=True)
    ]
    assert f"calculator(expression=f'{expression}')" in freeze(runs).program


@pytest.mark.parametrize(
    "inputs", ["", '\n```json\n{"inputs": [{"region": "north", "limit": 500}, {"region": "west", "limit": 100}]}\n```']
)
def test_a_model_writes_the_program_for_react_runs(inputs):
    plan = freeze([by_react("north", 500), by_react("west", 100)], model=ScriptedModel([GOOD + inputs]))
    assert (plan.name, plan.task) == ("chase", "Remind the #region invoices over #limit.")
    assert reminded(plan, region="east", limit=500) == ["E2", "E4"]


@pytest.mark.parametrize(
    ("body", "told"),
    [
        ("for i in overdue(region):\n        remind(i['id'])", "which the run did not"),
        ("remind(overdue(region)[0]['id'])", "leaves out"),
        ("found = overdue(region)\n    for n in (0, 0, 2):\n        remind(found[n]['id'])", "repeats"),
        ("found = overdue(region)\n    remind(found[0]['id'])\n    remind(found[2]['id'])", "by their position"),
        ("for id in ['N1', 'N3'] if region == 'north' else ['S1', 'S3']:\n        remind(id)", "came from a tool"),
        ("delete_all()", "delete_all"),
    ],
)
def test_a_program_that_is_wrong_or_copies_the_runs_is_sent_back(body, told):
    runs, bad = [by_react("north", 500), by_react("south", 500)], f"```python\ndef chase(region: str):\n    {body}\n```"
    with ScriptedModel([bad, GOOD]) as model:
        assert reminded(freeze(runs, model=model), region="east", limit=500) == ["E2", "E4"]
    assert told in said(model.requests[1][-1:])
    with pytest.raises(AuthorError, match="no program that repeats the runs"):
        freeze(runs, model=ScriptedModel([bad] * 3))


def test_a_message_is_one_input_although_it_holds_another():
    def mail(to: str, text: str) -> str:
        """Send a mail."""
        return "sent"

    runs = [
        build_agent(ScriptedModel([f"answer = mail({who!r}, {text!r})"]), [mail], strategy="hybrid").invoke(
            f"Mail {who} saying '{text}'"
        )
        for who, text in [("Ann", "Hey Ann, lunch?"), ("Bo", "Hi Bo. All done.")]
    ]
    assert freeze(runs).task == "Mail #to saying '#text'"


def test_a_word_that_stayed_fixed_must_be_in_the_task():
    program = "way = 'over'" + CHASE.replace('i["amount"] > {limit}', "(i['amount'] > {limit}) == (way == 'over')")
    plan, books = freeze([by_program("north", 500, program), by_program("west", 100, program)]), Books()
    model = ScriptedModel([{"plan": plan.name, "inputs": dict(zip(plan.inputs, ("east", 50), strict=True))}, "No."])
    result = build_agent(model, books.tools, plan=plan, strategy="rewoo").invoke("Remind the east invoices under 50.")
    assert "made for over" in result["stop_detail"] and not books.written


@settings(max_examples=60, deadline=None)
@given(st.lists(st.tuples(st.text(min_size=1, max_size=8), st.integers(-5, 2000)), min_size=1, max_size=3))
def test_a_merged_program_gives_back_each_example_or_is_refused(values):
    def called(text, function=None, /, **inputs):
        made = []
        names = {"pay": lambda *args: made.append(args)}
        exec(text, names)  # noqa: S102 - CPython is the reference
        if function:
            names[function](**inputs)
        return made

    examples = [Example(f"Pay {amount} to {who}.", f"pay({who!r}, {amount})") for who, amount in values]
    try:
        found = generalized(examples, {"pay": {"parameters": ["to", "amount"], "read_only": False}})
    except AuthorError:
        return
    for example, inputs in zip(examples, found.inputs, strict=True):
        assert called(found.plan.to_python(), found.plan.name, **inputs) == called(example.program)
