import sqlite3
from contextlib import closing

import pytest

from wayline import build_agent
from wayline.errors import AuthorError
from wayline.testing import ScriptedModel, call
from wayline.tools import calculator, file_tools, sqlite_tool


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
