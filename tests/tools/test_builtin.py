import os
import sqlite3
from contextlib import closing

import pytest

from wayline import Plan, build_agent
from wayline.errors import AuthorError
from wayline.testing import ScriptedModel, call
from wayline.tools import calculator, file_tools, search_tool, sqlite_tool


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("0.1 + 0.2", 0.3),
        ("2 * 3^2", 18),
        ("5 - -3", 8),
        ("round(sqrt(2), 2)", 1.41),
        ("（6×2）÷4", 3),
        ("max([1, 3])", 3),
    ],
)
def test_calculator(expression, value):
    assert calculator(expression) == value


@pytest.mark.parametrize(
    "expression", ["__import__('os')", "(1).real", "9**9**9", "'a' * 9", "1,000 + 1", "x", "", "(" * 900, "(-1) ** 0.5"]
)
def test_calculator_refuses_all_else(expression):
    with pytest.raises(ValueError, match=r"not|too large"):
        calculator(expression)


@pytest.fixture
def database(tmp_path):
    path = tmp_path / "a ? b.db"
    connection = sqlite3.connect(path)
    connection.executescript("CREATE TABLE t (n INTEGER, s TEXT); INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c')")
    connection.close()
    return path


def test_sql_gives_the_schema_and_limits_rows(database):
    tool = sqlite_tool(database, max_rows=2)
    assert "t(n INTEGER, s TEXT)" in tool.description
    result = tool.invoke({"query": "SELECT n, n FROM t"})
    assert result["rows"] == [{"n": 1, "n_2": 1}, {"n": 2, "n_2": 2}] and "first 2 rows" in result["note"]


@pytest.mark.parametrize(
    "query",
    ["DELETE FROM t", "SELECT 1; DROP TABLE t", "ATTACH '{0}' AS x", "VACUUM INTO '{0}'", "PRAGMA user_version = 3"],
)
def test_sql_cannot_write(database, tmp_path, query):
    before = database.read_bytes()
    with pytest.raises(ValueError, match="Write one SELECT"):
        sqlite_tool(database).invoke({"query": query.format(tmp_path / "new.db")})
    assert database.read_bytes() == before and not (tmp_path / "new.db").exists()


def test_sql_stops_an_endless_query(database):
    endless = "WITH RECURSIVE c(x) AS (SELECT 1 UNION ALL SELECT x + 1 FROM c) SELECT count(*) FROM c"
    with pytest.raises(TimeoutError):
        sqlite_tool(database, seconds=0.05).invoke({"query": endless})


def test_sql_names_a_missing_file(tmp_path):
    with pytest.raises(AuthorError, match="Check the path"):
        sqlite_tool(tmp_path / "none.db")


@pytest.mark.parametrize(
    "expression", ["200 * 10% - 5", "200*10%-5", "10 % - 5", "15% of 80", "80 * 15%", "max(1,000, 2)"]
)
def test_the_calculator_takes_no_percentage_for_a_remainder(expression):
    assert [calculator(remainder) for remainder in ("7 % 4", "7%4", "7 % -4")] == [3, 3, -1]
    with pytest.raises(ValueError, match=r"fraction|no commas"):
        calculator(expression)


def test_sql_reads_virtual_tables_and_cannot_write_them(database):
    with closing(sqlite3.connect(database)) as connection:
        connection.executescript("CREATE VIRTUAL TABLE docs USING fts5(body); INSERT INTO docs VALUES ('red fox')")
    tool, before = sqlite_tool(database), database.read_bytes()
    assert tool.invoke("SELECT body FROM docs WHERE docs MATCH 'fox'")["rows"] == [{"body": "red fox"}]
    assert tool.invoke("SELECT sum(value) AS n FROM json_each('[1, 2]')")["rows"] == [{"n": 3}]
    with pytest.raises(ValueError, match="Write one SELECT"):
        tool.invoke("WITH one AS (SELECT 1) DELETE FROM docs")
    assert database.read_bytes() == before


def test_a_loop_of_links_is_no_way_out(tmp_path):
    (root := tmp_path / "root").mkdir()
    (tmp_path / "secret").write_text("s")
    (root / "loop").symlink_to("loop")
    (root / "link").symlink_to(tmp_path)
    _, read_file, write_file = file_tools(root)
    for attempt in (lambda: read_file("loop/../link/secret"), lambda: write_file("loop/../link/new", "")):
        with pytest.raises(PermissionError):
            attempt()


def test_a_write_that_fails_leaves_the_old_file(tmp_path):
    (path := tmp_path / "a.sh").write_text("old")
    path.chmod(0o755)
    *_, write_file = file_tools(tmp_path)
    with pytest.raises(UnicodeEncodeError):
        write_file("a.sh", "\ud800")
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])
    write_file("a.sh", "new")
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", 0o755)


def test_a_file_that_could_not_be_written_may_be_tried_again(tmp_path):
    (tmp_path / "a").mkdir()
    write = call("write_file", path="a", text="new")

    def once_the_way_is_clear(messages):
        (tmp_path / "a").rmdir()
        return write

    agent = build_agent(
        ScriptedModel([write, once_the_way_is_clear, "Done."]), file_tools(tmp_path, approve_writes=False)
    )
    assert [write.status for write in agent.invoke("Write.")["ledger"]] == ["failed", "done"]


@pytest.mark.parametrize("query", ['SELECT sum("m") FROM t', "SELECT n FROM t WHERE \"z\" = 'a'", 'SELECT"a ""b`"'])
def test_sql_takes_no_misspelt_name_for_text(database, query):
    with pytest.raises(ValueError, match=r"no such column.*single quotes"):
        sqlite_tool(database).invoke(query)


def test_sql_takes_double_quotes_around_names_and_inside_texts(database):
    query = """SELECT sum("n"), 'a "b" it''s' AS "x ""y" /* "c */ FROM "t" WHERE [s] <> '"' -- "d" """
    assert sqlite_tool(database).invoke(query)["rows"] == [{'sum("n")': 6, 'x "y': 'a "b" it\'s'}]


def test_sql_loses_no_column_to_another_of_its_name(database):
    (row,) = sqlite_tool(database).invoke("SELECT 1 AS a, 2 AS a_3, 3 AS a")["rows"]
    assert list(row.values()) == [1, 2, 3]


def test_a_folder_that_cannot_be_read_is_not_left_out_in_silence(tmp_path, monkeypatch):
    (tmp_path / "locked").mkdir()
    (tmp_path / "a.txt").touch()
    scandir = os.scandir

    def refusing(path):
        if str(path).endswith("locked"):
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refusing)  # the tests may run as root, who can read any folder
    tools = file_tools(tmp_path, write=False)
    assert tools[0]() == ["a.txt", "… locked cannot be read"]
    result = build_agent(ScriptedModel([]), tools, plan=Plan.from_python("answer = len(list_files())")).invoke("Go.")
    assert result["stop_reason"] == "failed" and "locked cannot be read" in result["stop_detail"]


@pytest.fixture
def notes(tmp_path):
    for number in range(20):
        (tmp_path / f"{number}.txt").write_text(f"refund {number}")
    return tmp_path


@pytest.mark.parametrize(
    "count", ["len(hits)", "len({hit['title'] for hit in hits})", "sum(1 for _ in hits)", "len(hits) > 5"]
)
def test_a_program_cannot_take_the_best_matches_for_all(notes, count):
    plan = Plan.from_python(f"hits = search('refund')\nanswer = {count}")
    with pytest.raises(AuthorError, match="only the best 3 matches"):
        build_agent(ScriptedModel([]), [search_tool(notes)], plan=plan)
    whole = build_agent(ScriptedModel([]), [search_tool(notes, results=20)], plan=plan)
    assert whole.invoke({"inputs": {}})["answer"] in ("20", "true")


def test_the_planner_is_told_that_a_search_gives_only_the_best_matches(notes):
    model = ScriptedModel(["answer = f'The top {len(search(task))}'"])
    assert build_agent(model, [search_tool(notes)], strategy="hybrid").invoke("refund")["answer"] == "The top 3"
    assert "only the best 3 matches" in model.requests[0][-1].text


def test_a_program_may_walk_and_test_the_best_matches(notes):
    program = (
        "hits = search('refund')\nif len(hits) and len(hits) > 1:\n    answer = list(range(len(hits)))[: len(hits[:3])]"
    )
    agent = build_agent(ScriptedModel([]), [search_tool(notes)], plan=Plan.from_python(program))
    assert agent.invoke({"inputs": {}})["answer"] == "[0, 1, 2]"
