"""Tables and files go from tool to tool as what they are."""

import io
import json
import sqlite3
import subprocess
import sys
import zipfile
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command
from matplotlib.figure import Figure
from pydantic import BaseModel

from tests.kit import THREAD, plan, records, step
from wayline import Plan, ToolPolicy, build_agent
from wayline.engine.tools.schemas import kinds_of
from wayline.engine.tools.tool import Toolbox
from wayline.state import frames, tables
from wayline.testing import ScriptedModel, call
from wayline.tools import file_tools


def decide(agent, **decision):
    [asked] = agent.get_state(THREAD).interrupts
    return agent.invoke(Command(resume={asked.id: decision or {"type": "approve"}}), THREAD)


def sales(count=3000):
    numbers = np.arange(count)
    return pd.DataFrame(
        {
            "region": pd.Categorical(np.where(numbers % 2, "West", "East")),
            "amount": np.where(numbers == 1, np.nan, numbers * 1.0),
            "day": pd.Timestamp("2026-01-01", tz="Europe/Paris") + pd.to_timedelta(numbers % 30, "D"),
        }
    )


class Desk:
    """Tools over one table. `got` has what they were given."""

    def __init__(self, frame=None):
        self.frame, self.got = sales() if frame is None else frame, []

    @ToolPolicy(read_only=True)
    def load(self) -> pd.DataFrame:
        """Load the sales."""
        return self.frame

    @ToolPolicy(read_only=True)
    def total(self, table: pd.DataFrame) -> float:
        """Sum the amounts."""
        self.got.append(table)
        return float(table["amount"].sum())

    def send(self, table: pd.DataFrame, to: str = "ann") -> str:
        """Send a table."""
        self.got.append(table)
        return f"sent to {to}"

    def upload(self, rows: list[dict], to: str = "ann") -> int:
        """Upload rows."""
        self.got.append(rows)
        return len(rows)

    @property
    def tools(self):
        return [self.load, self.total, self.send, self.upload]

    def assert_got_the_frame(self, times=1):
        assert len(self.got) == times
        for frame in self.got:
            pd.testing.assert_frame_equal(frame, self.frame)


def run(program, tools, **options):
    agent = build_agent(ScriptedModel([]), tools, plan=Plan.from_python(program), **options)
    result = agent.invoke("Go.", THREAD)
    assert result.get("stop_reason") == "done", result.get("stop_detail")
    return result


def last_name(messages):
    return tables.names_in(messages[-1].content)[0]


def passing_on(name, parameter="table", **others):
    """A model that loads the table, gives its name to a tool, and answers with that tool's result."""

    def reply(messages):
        results = [message for message in messages if message.type == "tool"]
        if len(results) == 1:
            return call(name, **{parameter: last_name(results)}, **others)
        return results[-1].content if results else call("load")

    return ScriptedModel(reply)


@pytest.fixture
def rows_made(monkeypatch):
    """The sizes of the parts of tables that were turned into rows."""
    sizes, cells = [], frames.cells
    monkeypatch.setattr(frames, "cells", lambda frame: sizes.append(len(frame)) or cells(frame))
    return sizes


@pytest.mark.parametrize("saver", [lambda: None, InMemorySaver], ids=["no checkpointer", "checkpointer"])
@pytest.mark.parametrize(
    "program",
    [
        "table = load()\nanswer = total(table)",
        "answer = total(load())",
        "for n in range(1):\n    table = load()\n    if table and len(table) == 3000:\n        answer = total(table)",
        "def get():\n    return load()\ndef use(it):\n    return total(table=it)\nanswer = use(get())",
        "found = [load() for n in range(1)]\nanswer = sum(total(each) for each in found)",
        "found = []\nfound.append(load())\nfor each in found:\n    answer = total(each)",
        "found = {'a': 1}\nfound['b'] = load()\nanswer = found['a'] * total(found['b'])",
        "table = load()\nif table is not None:\n    answer = total(table)",
    ],
)
def test_a_program_hands_a_table_on_without_making_its_rows(program, saver, rows_made):
    desk = Desk()
    assert run(program, desk.tools, checkpointer=saver())["answer"] == "4498499.0"
    desk.assert_got_the_frame()
    assert max(rows_made) == 5


ROW_READERS = [
    "len(t)",
    "[t[0], t[1], t[-1], t[2:4], t[::-1000], t[5000:]]",
    "sum(r['amount'] for r in t if r['amount'] is not None)",
    "[r for r in t if r['amount'] == 7]",
    "len(json.dumps(t, default=str))",
    "len(json.dumps({'all': [t]}, default=str))",
    "f'{t}'.count('West') + str([t]).count('East')",
    "len(t + t) + len(t * 2) + len([*t]) + len(list(t))",
    "[t == [], bool(t), not t, t[7] in t, isinstance(t, list), t.index(t[9])]",
    "max(t, key=lambda r: r['amount'] or 0)",
    "sorted(t, key=lambda r: r['day'])[-1]",
    "next(n for n in range(9) if t[n]['amount'] == 4)",
    "[len(each) for each in map(lambda each: each, [t])]",
    "dict(collections.Counter(r['region'] for r in t))",
    "len({**{'a': t}}['a']) + len({'a': t}.get('a')) + len((t or [])[1:])",
    "[k for k, _ in itertools.groupby([0, 2, 3], key=lambda n: t[n]['region'])]",
    "list(itertools.islice((t[n]['day'] for n in range(9)), 2))",
    "len(copy.deepcopy(t)) + len(list(itertools.chain(t, t)))",
]
CHANGES = [
    "t.append({'amount': 1})",
    "t += [{'amount': 1}]",
    "t[0]['amount'] = 5",
    "t[0]['amount'] += 5",
    "row = t[2500]\nrow['amount'] = 5",
    "t[3] = {'amount': 9}",
    "del t[2]",
    "t.sort(key=lambda r: r['day'])",
    "t.pop()",
    "def region(n):\n    return t[n]['region']\nt = [k for k, _ in itertools.groupby([0, 1], key=region)]",
    "for r in t:\n    r['amount'] = 1",
    "other = t\nother.clear()",
    "first, *t = t",
    "box = [0] * 99\nsize = len(str(box))\nbox.append(t)\nt = json.loads(json.dumps(box, default=str))[-1][1:]",
    "class Box:\n    pass\nbox = Box()\nbox.rows = t\nbox.rows.pop()",
    "match t:\n    case [first, *rest]:\n        t = rest",
]


@pytest.mark.parametrize("count", [12, 3000])
@pytest.mark.parametrize("code", [f"answer = {e}" for e in ROW_READERS] + [f"{c}\nanswer = t" for c in CHANGES])
def test_in_a_program_a_table_is_a_list_of_rows(code, count):
    frame, code = sales(count), code.replace("2500", str(count - 2))
    rows = [
        {"region": r.region, "amount": None if np.isnan(r.amount) else r.amount, "day": r.day.to_pydatetime()}
        for r in frame.itertuples()
    ]
    program = f"import collections, copy, itertools, json\nt = load()\n{code}"
    exec(program, python := {"load": lambda: rows})  # noqa: S102
    desk = Desk(frame)
    run(f"{program}\nanswer = upload([{{'it': answer}}])", desk.tools)
    assert desk.got == [[{"it": python["answer"]}]]


@pytest.mark.slow
def test_a_program_can_read_200_000_rows():
    frame = sales(200_000).assign(order=lambda table: "A" + table.index.astype(str), units=1)
    program = "t = load()\nunits = sum(row['units'] for row in t)\nanswer = [units, send(t)]"
    assert run(program, Desk(frame).tools)["answer"] == '[200000, "sent to ann"]'


def test_reading_one_row_makes_only_those_near_it(rows_made):
    desk = Desk()
    assert run("t = load()\nanswer = [t[-1]['amount'], total(t)]", desk.tools)["answer"] == "[2999.0, 4498499.0]"
    desk.assert_got_the_frame()
    assert sum(rows_made) < 500


@pytest.mark.parametrize("count", [4, 3000])
def test_a_table_that_was_read_still_goes_on_as_its_frame(count):
    desk = Desk(sales(count))
    run("t = load()\ndays = {row['day'] for row in t}\nanswer = total(t)", desk.tools)
    desk.assert_got_the_frame()


def test_rows_that_a_program_picked_become_a_frame():
    desk = Desk()
    assert run("answer = total([r for r in load() if r['region'] == 'East'][:3])", desk.tools)["answer"] == "6.0"


def test_tables_go_inside_other_values():
    class Report(BaseModel, arbitrary_types_allowed=True):
        table: pd.DataFrame

    desk = Desk()

    def both() -> dict:
        return {"name": "q1", "parts": [desk.frame], "report": Report(table=desk.frame)}

    def join(parts: list[pd.DataFrame], named: dict[str, pd.DataFrame], extra: pd.DataFrame | None = None) -> int:
        desk.got += [*parts, *named.values(), extra]
        return 1

    run("b = both()\nanswer = join(b['parts'], {b['name']: b['parts'][0]}, b['report']['table'])", [both, join])
    desk.assert_got_the_frame(3)


def test_a_parameter_for_rows_gets_rows_and_has_them_checked():
    class Sale(BaseModel):
        amount: float

    def book(rows: list[Sale]) -> int:
        return len(rows)

    desk = Desk()
    assert run("t = load()\nanswer = upload(t)", desk.tools)["answer"] == "3000"
    assert desk.got[0][1] == {"region": "West", "amount": None, "day": pd.Timestamp("2026-01-02", tz="Europe/Paris")}
    result = build_agent(passing_on("book", "rows"), [desk.load, book]).invoke("Book them.")
    assert "rows.1.amount" in result["answer"] and result["ledger"] == []


@pytest.mark.parametrize("wrap", [lambda f: f, tool, lambda f: tool(f).model_copy(update={"handle_tool_error": True})])
def test_a_model_sees_a_part_that_says_so_and_passes_the_name_on(wrap):
    desk = Desk()

    def load() -> pd.DataFrame:
        """Load."""
        return desk.frame

    def total(table: pd.DataFrame) -> float:
        """Sum."""
        return desk.total(table)

    result = build_agent(passing_on("total"), [wrap(load), wrap(total)]).invoke("Total?")
    shown = result["messages"][2].content
    assert "not the whole table: it shows 5 of 3,000 rows" in shown and "float64" in shown and len(shown) < 1000
    assert result["answer"] == "4498499.0"
    desk.assert_got_the_frame()


def test_a_parameter_for_rows_offers_a_name_where_a_tool_returns_a_table():
    def offered(tools):
        return Toolbox.of(tools)["upload"].declaration["function"]["parameters"]["properties"]

    desk = Desk()
    assert kinds_of(offered(desk.tools)["rows"]) == {"string", "array"}
    assert kinds_of(offered([desk.upload])["rows"]) == {"array"}
    assert offered(desk.tools)["to"] == offered([desk.upload])["to"]


def test_a_model_sees_a_small_table_whole_and_a_wide_one_in_part():
    def seen(frame):
        return run("answer = len(load())", Desk(frame).tools)["trace"]

    [small] = records({"trace": seen(sales(30))}, "observation")
    assert len(small.value["rows"]) == 30 and "note" not in small.value
    [wide] = records({"trace": seen(pd.DataFrame([["x" * 999] * 50]))}, "observation")
    assert "1 of 1 rows and 40 of 50 columns" in wide.value["note"]
    assert "899 more characters" in wide.value["first_rows"][0]["0"]


def test_a_model_can_read_on_in_a_table():
    def reply(messages):
        if messages[-1].type != "tool":
            return call("load")
        return call("read_result", id=last_name(messages), start=2998) if len(messages) < 5 else messages[-1].content

    answer = build_agent(ScriptedModel(reply), Desk().tools).invoke("The last two?")["answer"]
    assert [json.loads(line)["amount"] for line in answer.splitlines()] == [2998, 2999]


@pytest.mark.parametrize("name", ["stored:table:" + "0" * 20, "sales"])
def test_a_wrong_name_runs_nothing(name):
    desk = Desk()
    result = build_agent(ScriptedModel([call("send", table=name), "No."]), desk.tools).invoke("Send it.")
    assert result["messages"][2].status == "error" and desk.got == []


def test_a_plan_of_steps_passes_a_table_on_and_writes_all_of_it_into_a_text():
    def save(text: str) -> int:
        return len(json.loads(text.removeprefix("Sales: ")))

    desk = Desk()
    steps = [step("E1", "load"), step("E2", "total", table="#E1"), step("E3", "save", text="Sales: #E1")]
    agent = build_agent(ScriptedModel([plan(*steps, answer="#E2 #E3")]), [*desk.tools, save], strategy="rewoo")
    assert agent.invoke("Go.")["answer"] == "4498499.0 3000"
    desk.assert_got_the_frame()


def test_a_change_in_place_reaches_no_other_step():
    frame = pd.DataFrame({"amount": [1.0, 2.0], "tags": [["a"], []]})
    desk = Desk(frame.copy())

    def spoil(table: pd.DataFrame) -> int:
        table.loc[0, "amount"] = 100
        table["tags"][1].append("b")
        del table["tags"]
        desk.frame.loc[1, "amount"] = 100
        return 1

    run("t = load()\nspoil(t)\nanswer = send(t)", [*desk.tools, spoil])
    assert desk.got[0].to_dict("list") == {"amount": [1, 2], "tags": [["a"], []]}


@pytest.mark.parametrize("saver", [lambda: None, InMemorySaver], ids=["no checkpointer", "checkpointer"])
def test_a_name_stands_for_a_tables_content(saver):
    changed = sales()
    changed.loc[2000, "amount"] = 0
    flags = [pd.DataFrame({"x": pd.Series(["a"] * 2000 + [last], dtype=object)}) for last in (1, True)]
    given = iter([sales(), sales(), changed, sales().astype({"region": str}), *flags])

    def load() -> pd.DataFrame:
        return next(given)

    result = run("answer = len([load() for n in range(6)])", [load], checkpointer=saver())
    names = [each.value["table"] for each in records(result, "observation")]
    assert names[0] == names[1] and len(set(names)) == 5


def test_a_table_keeps_its_name_after_a_subagent_was_given_it():
    desk = Desk()
    inner = build_agent(ScriptedModel(["Fine."]), name="checker", description="Checks a table.")
    fresh = tool("fresh", description="Load.")(lambda: sales())
    result = run("t = load()\nchecker(f'Check {t}.')\nanswer = len(fresh())", [desk.load, fresh, inner])
    assert len(tables.names_in([each.value for each in records(result, "observation")])) == 1


def test_a_program_that_starts_over_does_not_send_the_same_table_twice():
    desk = Desk()
    desk_load = ToolPolicy(read_only=True)(tool("load", description="Load.")(lambda: sales()))
    model = ScriptedModel(["send(load())\nint('x')", "answer = send(load())"])
    assert build_agent(model, [desk_load, desk.send], strategy="hybrid").invoke("Send.")["answer"] == "sent to ann"
    desk.assert_got_the_frame()


@pytest.mark.parametrize("forms", [("t", "list(t)"), ("[dict(row) for row in t]", "t")])
def test_a_table_and_a_list_of_its_rows_are_the_same_write(forms):
    desk = Desk()
    first, second = (f"t = load()\nanswer = upload({form})" for form in forms)
    model = ScriptedModel([f"{first}\nint('x')", f"{second}\nupload(t[::-1])\nupload({forms[1]}, 'bob')", "Sent."])
    assert build_agent(model, desk.tools, strategy="hybrid").invoke("Send.")["answer"] == "Sent."
    assert [rows[0]["amount"] for rows in desk.got] == [0, 2999, 0]


def test_the_next_program_has_the_table_of_the_last():
    desk = Desk()
    model = ScriptedModel(["for n in [1]:\n    t = load()\nreplan('look')", "answer = [len(t), total(t)]"])
    assert build_agent(model, desk.tools, strategy="hybrid").invoke("Go.")["answer"] == "[3000, 4498499.0]"
    desk.assert_got_the_frame()


@pytest.mark.parametrize("count", [3000, 4])
def test_a_follow_up_has_the_table_of_the_last_task(count):
    desk, model = (
        Desk(sales(count)),
        ScriptedModel(["t = load()\nanswer = len(t)", "answer = total(t) + t[-1]['amount']"]),
    )
    agent = build_agent(model, desk.tools, strategy="hybrid", checkpointer=InMemorySaver())
    messages = agent.invoke("How many?", THREAD)["messages"]
    answer = agent.invoke({"messages": messages, "task": "And the sum?"}, THREAD)["answer"]
    assert float(answer) == desk.frame["amount"].sum() + count - 1


def paused(desk, name="send", parameter="table", approve=None):
    model = passing_on(name, parameter)
    agent = build_agent(model, desk.tools, approve=approve or [name], checkpointer=InMemorySaver())
    return agent, agent.invoke("Send it.", THREAD)["__interrupt__"][0].value


def test_a_person_sees_the_shape_and_approves_that_content():
    desk = Desk()
    agent, question = paused(desk, approve={"send": lambda call: len(call.args["table"]) == 3000})
    assert question["args"]["table"]["row_count"] == 3000 and "5 of 3,000 rows" in question["description"]
    assert "The rule" not in question["description"]
    assert question["description"].startswith(
        f'Approval is needed for send(table="{question["args"]["table"]["table"]}")'
    )
    desk.frame.loc[9, "amount"] = -1
    decide(agent)
    pd.testing.assert_frame_equal(desk.got[0], sales())


def test_a_person_can_edit_the_other_arguments_and_not_the_summary():
    def edit(change):
        desk = Desk()
        agent, question = paused(desk, "upload", "rows")
        args = {"rows": question["args"]["rows"] | change, "to": "bob"}
        decision = {"type": "edit", "edited_action": {"name": "upload", "args": args}}
        return decide(agent, **decision)["answer"], desk.got

    answer, got = edit({})
    assert answer.endswith("3000") and len(got) == 1
    answer, got = edit({"first_rows": []})
    assert "was edited" in answer and got == []


def test_an_edit_may_come_back_through_a_browsers_json():
    desk = Desk(pd.DataFrame({"amount": [np.inf], "id": [2**60 + 1]}))
    agent, question = paused(desk)
    table = question["args"]["table"] | {"rows": [{"amount": None, "id": float(2**60)}]}
    decide(agent, type="edit", edited_action={"name": "send", "args": {"table": table, "to": "bob"}})
    desk.assert_got_the_frame()


def sender(saver, desk):
    program = Plan.from_python("t = load()\nif t[1]['amount'] is None:\n    answer = send(t)")
    return build_agent(ScriptedModel([]), desk.tools, plan=program, approve=["send"], checkpointer=saver)


def resume_sending(path):
    desk = Desk(pd.DataFrame())
    with SqliteSaver.from_conn_string(path) as saver:
        print(decide(sender(saver, desk))["answer"])
    pd.testing.assert_frame_equal(desk.got[0], sales().set_index("day"))


def test_a_table_is_stored_once_and_resumes_in_a_new_process(tmp_path):
    path = str(tmp_path / "threads.db")
    with SqliteSaver.from_conn_string(path) as saver:
        sender(saver, Desk(sales().set_index("day"))).invoke("Send it.", THREAD)
    code = f"from tests.engine.calls.test_tables import resume_sending; resume_sending({path!r})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "sent to ann"
    with closing(sqlite3.connect(path)) as database:
        stored = "select count(*) from checkpoints where checkpoint_ns like 'wayline:stored:table:%'"
        assert database.execute(stored).fetchone() == (1,)


def test_a_table_goes_into_a_subagent_and_comes_out_of_it():
    desk = Desk()

    def reply(messages):
        assert "5 of 3,000 rows" in messages[1].text
        return last_name(messages[:2]) if messages[-1].type == "tool" else call("total", table=last_name(messages))

    inner = build_agent(ScriptedModel(reply), [desk.total], name="checker", description="Checks a table.")
    run("t = load()\nanswer = send(checker(f'Check {t}.'))", [*desk.tools, inner])
    desk.assert_got_the_frame(2)


@pytest.mark.parametrize(("count", "shown"), [(1000, "999.0"), (1001, "5 of 1,001 rows")])
def test_llm_gets_a_tables_rows_unless_they_are_too_many(count, shown):
    model = ScriptedModel(["Sales."])
    program = Plan.from_python("answer = llm(f'Describe {load()}')")
    build_agent(model, Desk(sales(count)).tools, plan=program).invoke("Go.")
    assert shown in model.requests[0][-1].text


def test_wayline_works_without_pandas():
    code = """
import sys
sys.modules.update(pandas=None, numpy=None, matplotlib=None)
from wayline import Plan, build_agent
from wayline.testing import ScriptedModel
def get() -> bytes: return b"\\xff\\0"
def size(data: bytes) -> int: return len(data)
print(build_agent(ScriptedModel([]), [get, size], plan=Plan.from_python("answer = size(get())")).invoke("Go")["answer"])
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "2"


def zipped():
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo("a.txt"), "a")
    return data.getvalue()


FILES = [zipped(), b"\x89PNG\r\n\x1a\n\xff", b"caf\xe9", "café\r\n".encode(), b"\0\1", b"\xff", b""]


@pytest.mark.parametrize("data", FILES, ids=range(len(FILES)))
@pytest.mark.parametrize("returned", [bytes, bytearray, io.BytesIO])
def test_bytes_of_any_kind_reach_a_tool_and_a_file_unchanged(data, returned, tmp_path):
    got = []

    def fetch() -> dict:
        return {"files": [returned(data)]}

    def take(one: bytes, many: list[bytes]) -> str:
        got.extend([one, *many])
        return "/w== stays"

    program = "files = fetch()['files']\nwrite_file('it', files[0])\nanswer = take(files[0], files)"
    result = run(program, [fetch, take, *file_tools(tmp_path, approve_writes=False)], checkpointer=InMemorySaver())
    assert got == [data, data] and (tmp_path / "it").read_bytes() == data and result["answer"] == "/w== stays"


@pytest.mark.parametrize(
    "form",
    [lambda data: {"type": "image", "base64": data, "mime_type": "image/png"}, "data:image/png;base64,{}".format],
)
def test_write_file_saves_a_content_block_as_its_bytes(form, tmp_path):
    def chart():
        return form("/wABAg==")

    run("it = chart()\nanswer = write_file('c.png', it)", [chart, *file_tools(tmp_path, approve_writes=False)])
    assert (tmp_path / "c.png").read_bytes() == b"\xff\0\1\2"


@pytest.mark.parametrize("pick", [lambda axes: axes, lambda axes: axes.figure], ids=["axes", "figure"])
def test_a_figure_is_a_png(pick, tmp_path):
    def chart():
        return pick(Figure(figsize=(1, 1)).subplots())

    result = run("answer = write_file('c.png', chart())", [chart, *file_tools(tmp_path, approve_writes=False)])
    assert [block["mime_type"] for block in result["attachments"].values()] == ["image/png"]
    assert (tmp_path / "c.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("takes_images", [True, False])
def test_a_chart_is_shown_only_to_a_model_that_takes_images(takes_images):
    def chart() -> Figure:
        return Figure(figsize=(1, 1))

    model = ScriptedModel([call("chart"), "Drawn."], profile={"image_inputs": takes_images})
    result = build_agent(model, [chart]).invoke("Draw.")
    assert result["answer"] == "Drawn." and len(result["attachments"]) == 1
    assert ("base64" in model.requests[1][-1].content[-1]) is takes_images


def test_a_series_has_none_for_what_is_missing_and_comes_back_by_annotation():
    def sums() -> pd.Series:
        return pd.Series({"a": 1.0, "b": np.nan})

    def count(values: pd.Series) -> int:
        return int(values.count())

    assert run("s = sums()\nanswer = [s, count(s)]", [sums, count])["answer"] == '[{"a": 1.0, "b": null}, 1]'
