"""A model may read a shortened result of a built-in tool, and code never computes on one."""

import sqlite3
from contextlib import closing

import pytest

from tests.kit import plan, records, step
from wayline import Strategy, ToolPolicy, build_agent, node
from wayline.testing import ScriptedModel, call
from wayline.tools import file_tools, sqlite_tool

SOME, ALL = "SELECT n FROM t WHERE n <= 200", "SELECT n FROM t"


@pytest.fixture
def sql(tmp_path):
    with closing(sqlite3.connect(tmp_path / "t.db")) as database, database:
        database.execute("CREATE TABLE t (n INTEGER)")
        database.executemany("INSERT INTO t VALUES (?)", [(n,) for n in range(1, 10_002)])
    return sqlite_tool(tmp_path / "t.db")


@ToolPolicy(read_only=True)
def count(rows: list) -> int:
    """Counts rows."""
    return len(rows)


def summing(query):
    return f"found = sql({query!r})\nanswer = sum(row['n'] for row in found['rows'])"


@pytest.mark.parametrize("program", [summing(SOME), f"answer = sum(row['n'] for row in sql({SOME!r})['rows'])"])
def test_a_program_gets_every_row(run, sql, program):
    result = run(build_agent(ScriptedModel([program]), [sql], strategy="hybrid"), "Sum")
    assert (result["answer"], result["usage"].tool_calls) == ("20100", 1)


def test_a_program_can_hold_as_many_rows_as_the_limit(sql):
    agent = build_agent(ScriptedModel([summing(f"{ALL} LIMIT 10000")]), [sql], strategy="hybrid")
    assert agent.invoke("Sum")["answer"] == "50005000"


def test_past_the_limit_the_planner_is_told_to_aggregate_and_no_repair_fetches_a_part(run, sql):
    with ScriptedModel([summing(ALL), summing("SELECT sum(n) AS n FROM t")]) as model:
        assert run(build_agent(model, [sql], strategy="hybrid"), "Sum")["answer"] == "50015001"
    assert "over 10,000 rows. Aggregate in SQL" in model.requests[1][-1].text


def test_a_repaired_query_gives_the_program_every_row(run, sql):
    model = ScriptedModel([summing(SOME.replace("FROM", "FORM")), call("sql", query=SOME), "Fixed.", "ok"])
    run(build_agent(model, [sql], strategy="hybrid"), "Sum")
    assert "\n20100\n" in model.requests[-1][-1].text  # after a repair, the solver checks the program's answer


def test_a_model_still_reads_the_first_rows(run, sql):
    react = build_agent(ScriptedModel([call("sql", query=ALL), "ok"]), [sql])
    first = plan(step("E1", "sql", query=ALL), step("E2", "count", rows=["#E1.rows[0]"]))
    steps = build_agent(ScriptedModel([first, "ok"]), [sql, count], strategy="rewoo")
    for agent in (react, steps):
        value = records(run(agent, "Look"), "observation")[0].value
        assert len(value["rows"]) == 50 and "first 50 rows" in value["note"]


def test_a_later_tool_of_a_plan_gets_every_row(run, sql):
    steps = plan(step("E1", "sql", query=SOME), step("E2", "count", rows="#E1.rows"), answer="#E2")
    written = build_agent(ScriptedModel([steps]), [sql, count], strategy="rewoo")
    fixed = build_agent(ScriptedModel(), [sql, count], plan=steps)
    assert [run(agent, "Count")["answer"] for agent in (written, fixed)] == ["200", "200"]


def escalating(sql, *plans):
    model = ScriptedModel([{"route": "react"}, call("sql", query=SOME), call("count", rows=[]), *plans])
    return build_agent(model, [sql, count], strategy=Strategy.named("auto", escalate_after=1))


def test_rows_that_a_model_read_are_no_variable_of_a_later_program(run, sql):
    agent = escalating(sql, "answer = sum(row['n'] for row in E1['rows'])", summing(SOME))
    assert run(agent, "Sum")["answer"] == "20100"


def test_rows_that_a_model_read_are_fetched_again_for_a_later_tool(run, sql):
    agent = escalating(sql, {"steps": [{"id": "E2", "tool": "count", "args": {"rows": "#E1.rows"}}], "answer": "#E2"})
    assert run(agent, "Count")["answer"] == "200"


def test_a_node_gets_every_row(run, sql):
    @node(after="answer")
    def recount(state, runtime):
        return {"answer": str(len(runtime.call("sql", {"query": SOME})["rows"]))}

    assert run(build_agent(ScriptedModel(["?"]), [sql], nodes=[recount]), "Count")["answer"] == "200"


def test_the_planner_is_told_the_shape_and_cannot_count_its_fields(run, sql):
    wrong, right = (f"found = sql({SOME!r})\nanswer = len({part})" for part in ("found", "found['rows']"))
    model = ScriptedModel([wrong, right, right])
    agent = build_agent(model, [sql], strategy="hybrid")
    assert [run(agent, "Count")["answer"] for _ in range(2)] == ["200", "200"]
    assert "len(found['rows'])" in model.requests[1][-1].text
    listing = model.requests[2][-1].text
    assert "-> {rows: list[dict[<column>, str|float|None]], note?: str}" in listing


def test_a_program_gets_every_file(run, tmp_path):
    for number in range(510):
        (tmp_path / f"{number}.txt").touch()
    tools = file_tools(tmp_path, write=False)
    assert tools[0]()[500:] == ["… and 10 more; list a subfolder"]
    agent = build_agent(ScriptedModel(["answer = len(list_files())"]), tools, strategy="hybrid")
    assert run(agent, "Count")["answer"] == "510"
