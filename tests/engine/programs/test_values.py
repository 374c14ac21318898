"""Values keep their types from tool to program to tool, whatever comes in between."""

import json
import subprocess
import sys
from datetime import date, datetime
from decimal import Decimal
from typing import Annotated, Literal
from zoneinfo import ZoneInfo

import httpx
import pandas as pd
import pytest
from langchain.agents.middleware import PIIMiddleware, wrap_tool_call
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from pydantic import BaseModel, Field, PlainSerializer, SecretStr

from tests.conftest import ROOT
from tests.engine.programs.typed import Declined, Level, Line, Point, Slot, Status
from tests.kit import THREAD, records, said
from wayline import Plan, ToolPolicy, build_agent, llm
from wayline.errors import AuthorError, PlanError
from wayline.testing import ScriptedModel

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256))
RATE, CODES = Decimal("0.19"), {"DE": (Decimal(1), date(2026, 1, 1))}
Label = Literal["bug", "other"]


class Till:
    def __init__(self):
        self.got = []

    @ToolPolicy(read_only=True)
    def price(self, sku: str) -> Decimal:
        """A price."""
        return {"a": Decimal(40), "b": Decimal(25)}[sku]

    @ToolPolicy(read_only=True)
    def lines(self) -> list[Line]:
        """The order's lines."""
        return [Line(sku="a", price=40, dueOn=date(2026, 3, 1)), Line(sku="b", price=25, status=Status.PAID)]

    def keep(self, value) -> None:
        """Keep anything."""
        self.got.append(value)

    def add(self, line: Line) -> None:
        """Add a line."""
        self.got.append(line)

    def charge(self, amount: Decimal) -> Decimal:
        """Charge."""
        if amount > 1000:
            raise Declined("too much")
        self.got.append(amount)
        return amount

    def agent(self, program, *tools, replies=(), **options):
        self.model = ScriptedModel(replies or (lambda messages: "Solved."))
        plan = program and Plan.from_python(program)
        return build_agent(
            self.model, [self.price, self.lines, self.keep, self.add, self.charge, *tools], plan=plan, **options
        )

    def run(self, program, *tools, inputs=None, **options):
        result = self.agent(program, *tools, **options).invoke({"task": "go", "inputs": inputs or {}})
        assert result["stop_reason"] == "done", result["stop_detail"]
        return self.got


@pytest.fixture
def till():
    return Till()


def approving(agent, result, **decision):
    return agent.invoke(Command(resume={result["__interrupt__"][0].id: {"type": "approve", **decision}}), THREAD)


@pytest.mark.parametrize("program", ["keep(price('a') + price('b'))", "a = price('a')\nb = price('b')\nkeep(a + b)"])
def test_prices_add_up(till, run, program):
    result = run(till.agent(program), "go")
    assert repr(till.got) == "[Decimal('65')]"
    assert result["ledger"][0].args == {"value": "65"}  # which is what people and models are shown


def test_a_plain_call_passes_on_a_result_and_its_parts(till):
    @ToolPolicy(read_only=True)
    def order() -> dict:
        return {"total": Decimal(5), "id": "5"}

    program = "o = order()\nkeep(o)\nkeep([o['total'], {'id': o['id']}])"
    assert not any(step.code for step in till.agent(program, order).setup.plan.steps)
    assert till.run(program, order) == [{"total": Decimal(5), "id": "5"}, [Decimal(5), {"id": "5"}]]


def test_a_parameter_that_refuses_a_value_gets_its_plain_data(till):
    def note(text: str, fields: dict) -> None:
        till.got += [text, fields]

    schema = {"type": "object", "properties": {"anything": {}}}
    as_json = StructuredTool(
        name="as_json", description="", args_schema=schema, func=lambda anything: till.got.append(anything)
    )
    got = till.run("line = lines()[0]\nnote(line.due, line)\nas_json([line.price, (1, 2)])", note, as_json)
    fields = {"sku": "a", "price": Decimal(40), "dueOn": date(2026, 3, 1), "status": "open"}
    assert got == ["2026-03-01", fields, ["40", [1, 2]]]


def test_an_object_is_also_read_as_a_dict(till):
    program = "l = lines()[0]\nkeep([l.due, l['dueOn'], l['due'], l.get('x', 1), 'sku' in l, list({**l}), str(l)])"
    day, line = date(2026, 3, 1), till.lines()[0]
    assert till.run(program) == [[day, day, day, 1, True, ["sku", "price", "dueOn", "status"], str(line)]]


def test_a_program_names_the_classes_of_its_tools(till):
    program = """
paid = [line for line in lines() if line.status is Status.PAID and isinstance(line, Line)]
add(paid[0])
add(Line(sku="c", price="1.5", status=Status("paid")))
try:
    Line(sku="d", price=-1)
except ValueError:
    keep([each.name for each in Status])
"""
    assert till.run(program) == [till.lines()[1], Line(sku="c", price="1.5", status=Status.PAID), ["OPEN", "PAID"]]
    assert till.got[1].model_fields_set == {"sku", "price", "status"}


def test_a_changed_object_is_validated_again(till):
    result = till.agent("line = lines()[0]\nline.price = -5\nadd(line)").invoke("go")
    assert (till.got, result["stop_reason"]) == ([], "failed") and "greater than or equal to 0" in result["stop_detail"]


def test_no_other_class_can_be_made(till):
    with pytest.raises(PlanError, match="ChatOpenAI"):
        till.agent("answer = ChatOpenAI()")
    first = "from tests.engine.programs.typed import Slot\nkeep(Slot(1))"
    till.agent(None, replies=[first, "answer = 'no'"], strategy="hybrid").invoke("go")
    assert till.got == [] and "Slot" in said(till.model.requests[1])


def test_a_function_brings_its_classes_and_constants(till):
    def fetch(url: str) -> str:
        raise httpx.ConnectError("no route")

    def plan():
        try:
            charge(Decimal(5000))  # noqa: F821
        except Declined as error:
            keep([type(error).__name__, str(error), Point(RATE), Level.HIGH + 1, CODES])  # noqa: F821
        try:
            fetch("x")
        except httpx.TimeoutException:
            keep("slow")  # noqa: F821
        except httpx.TransportError:
            keep("down")  # noqa: F821

    assert till.run(plan, fetch) == [["Declined", "too much", Point(RATE), 4, CODES], "down"]


def test_a_planner_names_an_exception_with_no_import(till):
    program = "try:\n    charge(5000)\nexcept Declined:\n    keep('declined')"
    till.agent(None, replies=[program, "Solved."], strategy="hybrid").invoke("go")
    assert till.got == ["declined"]
    with pytest.raises(PlanError, match="Declinde is not defined"):
        till.agent(program.replace("Declined", "Declinde"))


def test_an_uncaught_exception_is_named_by_its_own_class(till):
    result = till.agent("for n in [5000]:\n    charge(n)").invoke("go")
    assert result["stop_detail"] == "Line 2, `charge(n)`: Declined: too much"


def test_a_constant_that_has_changed_is_refused(till):
    opted_out = []

    def plan(to: str):
        return "skipped" if to in opted_out else keep(to)  # noqa: F821

    agent = till.agent(plan)
    opted_out.append("ann")
    with pytest.raises(PlanError, match="opted_out has changed"):
        agent.invoke({"inputs": {"to": "ann"}})
    assert till.got == []


@pytest.mark.parametrize("program", ["who = find()\norders(who)", "answer = [orders(find())]"])
def test_none_does_not_become_a_default(till, program):
    @ToolPolicy(read_only=True)
    def find() -> str | None:
        return None

    @ToolPolicy(read_only=True)
    def orders(account: str = "*") -> None:
        till.got.append(account)

    assert (till.agent(program, find, orders).invoke("go")["stop_reason"], till.got) == ("failed", [])


# Inputs


@pytest.mark.parametrize(
    ("annotation", "given", "wanted"),
    [
        (": Decimal", "40.10", Decimal("40.10")),
        (": Optional[int]", "40", 40),
        (": int | None = 5", None, None),
        (": float", 5, 5),
        (": date", "2026-03-01", date(2026, 3, 1)),
        (": dict[int, Decimal]", {"7": "1"}, {7: Decimal(1)}),
        (": set[str]", ["a"], {"a"}),
        (": Status", "paid", Status.PAID),
        (": list[Line]", [{"sku": "a", "price": 1}], [Line(sku="a", price=1)]),
        (": datetime", *[datetime(2026, 3, 1, tzinfo=ZoneInfo("Asia/Tokyo"))] * 2),
        ("", {1: (Decimal(2), "#E1")}, {1: (Decimal(2), "#E1")}),
        (": bytes", PNG, PNG),
    ],
)
@pytest.mark.parametrize("body", ["keep(it)", "keep([it][0])"])
def test_an_input_has_the_type_that_it_is_annotated_with(till, annotation, given, wanted, body):
    assert repr(till.run(f"def plan(it{annotation}):\n    {body}", inputs={"it": given})) == repr([wanted])


def test_a_default_has_that_type_too(till):
    assert till.run("def plan(a: Decimal = '1.5', b=(1, 2)):\n    keep([a * 2, b])") == [[Decimal(3), (1, 2)]]


def test_an_input_of_another_type_is_refused(till):
    def plan(slot: Slot):
        return slot.start.year

    assert till.agent(plan).invoke({"inputs": {"slot": {"start": "2026-01-01T09:00"}}})["answer"] == "2026"
    with pytest.raises(AuthorError, match=r"'slot' must be of the type Slot \(start"):
        till.agent(plan).invoke({"inputs": {"slot": {"start": "soon"}}})


# llm()

OWN_CLASSES = """
from dataclasses import dataclass
from enum import Enum
from typing import TypedDict
from pydantic import BaseModel, Field

class Mood(Enum):
    GOOD = "good"

@dataclass
class Verdict:
    mood: Mood
    amount: Decimal
    def doubled(self):
        return self.amount * 2

class Row(TypedDict):
    on: date

class Score(BaseModel):
    points: int = Field(ge=1, description="From 1")
"""


@pytest.mark.parametrize(
    ("code", "reply", "wanted"),
    [
        ("llm('?', Decimal)", "19.99", Decimal("19.99")),
        ("llm('?', dict[int, date])", {"1": "2026-03-01"}, {1: date(2026, 3, 1)}),
        ("llm('?', list[Line])", [{"sku": "a", "price": "2"}], [Line(sku="a", price=2)]),
        ("llm('?', Status | None)", "paid", Status.PAID),
        ("llm('?', [line.price for line in lines()])", "25", Decimal(25)),
        ("llm('?', {'a': 1, 'b': 2}.keys())", "b", "b"),
        ("[llm('?', kind) for kind in [bool]]", True, [True]),
        (
            "[(v := llm('?', Verdict)).doubled(), v.mood is Mood.GOOD]",
            {"mood": "good", "amount": 2},
            [Decimal(4), True],
        ),
        ("llm('?', Row)", {"on": "2026-03-01"}, {"on": date(2026, 3, 1)}),
        ("llm('?', Score).points + Score(points='2').points", {"points": 3}, 5),
    ],
)
def test_llm_takes_any_type_and_a_resume_gets_the_same(till, code, reply, wanted):
    program = f"{OWN_CLASSES}\nkeep({code})\nanswer = 'ok'"
    replies = ['{"value": [[]]}', json.dumps({"value": reply})]
    agent = till.agent(program, replies=replies, approve=["keep"], checkpointer=InMemorySaver())
    assert approving(agent, agent.invoke("go", THREAD))["stop_reason"] == "done"
    assert repr(till.got) == repr([wanted])


def test_llm_takes_the_types_around_a_function(till):
    def plan():
        keep([llm("?", Slot), llm("?", Label)])  # noqa: F821

    got = till.run(plan, replies=['{"value": {"start": "2026-01-01T09:00"}}', "bug", "Solved."])
    assert got == [[Slot(datetime(2026, 1, 1, 9)), "bug"]]


# Files and tables


def test_a_file_is_its_bytes_and_a_model_is_still_shown_it(till):
    @ToolPolicy(read_only=True)
    def photo() -> bytes:
        return PNG

    program = "data = photo()\nprompt = f'What is {data}?'\nkeep([len(data), data[::-1], llm(prompt)])"
    agent = till.agent(program, photo, replies=["A cat.", "Solved."], approve=["keep"], checkpointer=InMemorySaver())
    approving(agent, agent.invoke("go", THREAD))
    assert till.got == [[len(PNG), PNG[::-1], "A cat."]]
    assert "image" in [block["type"] for block in till.model.requests[0][-1].content]


def test_a_tables_cells_keep_their_types(till):
    @ToolPolicy(read_only=True)
    def ledger() -> pd.DataFrame:
        return pd.DataFrame({"amount": [Decimal(40), None, Decimal(25)], "on": [date(2026, 1, 1)] * 3})

    assert till.run("keep([sum(r['amount'] or 0 for r in ledger()), ledger()[0]['on'].year])", ledger) == [[65, 2026]]


# What comes in between


def test_an_edit_keeps_the_types(till):
    agent = till.agent("keep({'total': price('a')})", approve=["keep"], checkpointer=InMemorySaver())
    edit = {"type": "edit", "edited_action": {"name": "keep", "args": {"value": {"total": "12.50"}}}}
    approving(agent, agent.invoke("go", THREAD), **edit)
    assert till.got == [{"total": Decimal("12.50")}]


def test_a_redaction_keeps_the_other_types_and_leaves_no_key_in_the_note(till):
    @ToolPolicy(read_only=True)
    def owed() -> dict:
        return {"rows": [{"to": "ann@x.org", "sum": Decimal(4)}], "by": {"bo@x.org": Decimal(1), "n": "1"}}

    @wrap_tool_call
    def redact(request, handler):
        message = handler(request)
        return message.model_copy(update={"content": message.content.replace("ann@", "").replace("bo@", "")})

    result = till.agent("keep(owed()['rows'])", owed, middleware=[redact]).invoke("go")
    assert till.got == [[{"to": "x.org", "sum": Decimal(4)}]]
    assert "@" not in str([vars(each) for each in records(result, "observation")])


def test_the_next_program_has_the_types_of_variables_and_of_restated_writes(till):
    first = "total = price('a') + 1\nskus = {'a'}\nold = lines()\npaid = [charge(total)]\nint('x')"
    second = "keep([charge(total) * 2, skus | {'b'}, old[0].status.name])\nanswer = 'ok'"
    till.agent(None, replies=[first, second, "Solved."], strategy="hybrid").invoke("go")
    assert till.got == [Decimal(41), [Decimal(82), {"a", "b"}, "OPEN"]]
    assert "total = Decimal('41')" in said(till.model.requests[1])


def test_a_later_task_has_them_too(till):
    replies = ["total = price('a')\nanswer = f'{total}'", "keep(total + total)\nanswer = 'ok'"]
    agent = till.agent(None, replies=replies, strategy="hybrid", checkpointer=InMemorySaver())
    agent.invoke("Look.", THREAD)
    agent.invoke("Twice that.", THREAD)
    assert till.got == [Decimal(80)] and "total = Decimal('40')" in said(till.model.requests[1])


def test_a_subagents_output_has_its_type(till):
    model = ScriptedModel(['{"value": {"sku": "a", "price": "2"}}'])
    reader = build_agent(model, name="reader", description="Reads a line.", output=Line)
    assert till.run("keep(reader('Read.').price * 2)", reader) == [Decimal(4)]


def test_a_result_that_a_person_has_checked_has_its_type(till):
    def pay() -> Decimal:
        raise TimeoutError

    agent = till.agent("keep(pay() * 2)", pay, checkpointer=InMemorySaver())
    write = agent.invoke("go", THREAD)["ledger"][0]
    agent.resolve_write(THREAD, write.key, happened=True, result=Decimal(7))
    agent.retry_failed(THREAD)
    assert till.got == [Decimal(14)]


def test_an_answer_keeps_its_long_integers(till):
    assert (
        till.agent("answer = {'n': [2**70], 'p': price('a')}").invoke("go")["answer"]
        == f'{{"n": [{2**70}], "p": "40"}}'
    )


IN_A_PROCESS = """
import sys
from langgraph.checkpoint.sqlite import SqliteSaver
from tests.engine.programs.test_values import THREAD, Till, approving

till = Till()
with SqliteSaver.from_conn_string(sys.argv[1]) as saver:
    program = "keep([lines(), list({s for s in 'abcdef'}), set('uvwxyz')])"
    agent = till.agent(program, approve=["keep"], checkpointer=saver)
    if waiting := agent.get_state(THREAD).interrupts:
        approving(agent, {"__interrupt__": waiting})
        assert till.got == [[till.lines(), list("abcdef"), set("uvwxyz")]], till.got
        print("resumed")
    else:
        agent.invoke("go", THREAD)
"""


@pytest.mark.slow
def test_another_process_goes_on_with_the_same_values(tmp_path, monkeypatch):
    for hash_seed in "12":
        monkeypatch.setenv("PYTHONHASHSEED", hash_seed)
        printed = subprocess.check_output([sys.executable, "-c", IN_A_PROCESS, tmp_path / "db"], cwd=ROOT, text=True)
    assert printed == "resumed\n"


@pytest.mark.parametrize("restated", ["10.1", "Decimal('10.1')", "'10.100'", "Decimal('1.01E+1')"])
def test_an_equal_amount_is_the_same_write_after_a_replan(till, restated):
    writes = "from decimal import Decimal\ncharge({0})\nadd({{'sku': 'a', 'price': {0}}})\n"
    replies = [writes.format("Decimal('10.10')") + "int('x')", writes.format(restated) + "charge(10.11)", "Done."]
    till.agent(None, replies=replies, strategy="hybrid").invoke("Charge.")
    assert till.got == [Decimal("10.10"), Line(sku="a", price=Decimal("10.10")), Decimal("10.11")]


def test_a_value_that_is_written_another_way_is_the_same_write(till):
    def book(at: datetime, seats: set[int], rates: list[float] | None) -> None:
        """Book."""
        till.got.append(at.hour)

    again = "book('2027-01-01T09:00+00:00', [2, 1], [1.5, 2.0])\nbook('2027-01-01T10:00Z', [2, 1], [1.5, 2])"
    replies = ["book('2027-01-01T09:00:00Z', {1, 2}, [str(1.5) + '0', 2])\nint('x')", again, "Done."]
    till.agent(None, book, replies=replies, strategy="hybrid").invoke("Book.")
    assert till.got == [9, 10]


class Payout(BaseModel):
    fee: Annotated[Decimal, PlainSerializer(lambda fee: f"{fee:.2f}")] = Decimal(1)
    key: SecretStr | None = None
    dry_run: bool = Field(default=False, exclude=True)


@pytest.mark.parametrize("fields", [{}, {"fee": "1.001"}, {"key": "sk-1"}, {"dry_run": True}])
@pytest.mark.parametrize("code", ["send(payout())", "one = payout()\nsend(one)", "[send(each) for each in [payout()]]"])
def test_a_model_that_its_json_alters_is_not_passed_on(till, fields, code):
    def payout() -> Payout:
        """The next payout."""
        return Payout(**fields)

    def send(payout: Payout) -> None:
        """Send it."""
        till.got.append(payout)

    result = till.agent(f"keep(payout().fee * 2)\n{code}", payout, send).invoke("go")
    assert till.got == [Decimal(2)] + ([] if fields else [Payout()])
    assert all(f"alters {name}," in result["stop_detail"] for name in fields)
    assert "sk-1" not in str(result)


def test_a_persons_response_has_the_type_that_the_tool_returns(till):
    agent = till.agent("keep(charge(10) * 2)", approve=["charge"], checkpointer=InMemorySaver())
    approving(agent, agent.invoke("go", THREAD), type="respond", message="10.10")
    assert till.got == [Decimal("20.20")]


def test_a_resolved_result_has_the_type_that_the_tool_returns(till):
    def refund() -> Decimal:
        """Refund."""
        raise TimeoutError

    agent = till.agent("keep(refund() * 2)", refund, checkpointer=InMemorySaver())
    agent.invoke("go", THREAD)
    agent.resolve_write(THREAD, agent.unknown_writes(THREAD)[0].key, happened=True, result="10.10")
    agent.retry_failed(THREAD)
    assert till.got == [Decimal("20.20")]


def test_a_cached_result_has_the_type_that_the_tool_returns(till):
    cache = {}

    @wrap_tool_call
    def cached(request, handler):
        if request.tool_call["name"] == "keep" or request.tool_call["name"] not in cache:
            cache[request.tool_call["name"]] = handler(request)
        return cache[request.tool_call["name"]]

    for _ in range(2):
        till.run("keep([price('a') * 2, lines()[0]])", middleware=[cached])
    assert till.got == [[Decimal(80), till.lines()[0]]] * 2


def test_a_redaction_merges_no_keys_or_items(till):
    def owed():
        """What each person owes."""
        return {"ann@example.org": Decimal(100), "bob@example.org": Decimal(5)}, {"ann@example.org", "bob@example.org"}

    redaction = PIIMiddleware("email", apply_to_tool_results=True)
    code = "sums, people = owed()\nkeep([sum(sums.values()), len(people)])"
    assert till.run(code, owed, middleware=[redaction]) == [[Decimal(105), 2]]


def test_a_models_amount_keeps_all_its_digits(till):
    code = "from decimal import Decimal\nkeep([llm('?', Decimal), llm('?', tuple[float, Decimal])])"
    till.run(code, replies=["12345678901234567.89", '{"value": [0.5, 10.10]}', "Solved."])
    assert repr(till.got) == "[[Decimal('12345678901234567.89'), (0.5, Decimal('10.10'))]]"


def test_a_caught_error_is_no_variable_of_the_run(till):
    result = till.agent("try:\n    charge(5000)\nexcept Exception as error:\n    seen = 1").invoke("go")
    assert [each.code.variables for each in result["trace"] if getattr(each, "code", None)] == [{"seen": 1}]
