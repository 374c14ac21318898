"""Task files as spreadsheets and people write them give the right tasks, or a message with the cause."""

import json
import random

import pytest

from wayline import scorers
from wayline.comparing.tasks import read_tasks
from wayline.errors import AuthorError


@pytest.fixture
def read(tmp_path):
    def read(name, text):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return [(task["task"], task["expected"]) for task in read_tasks(tmp_path / name)]

    return read


@pytest.mark.parametrize("row", [",Total,7", "Total,,7", "Grand total:,2,7", ",合计,7", "SUM"])
def test_a_total_row_is_left_out_with_a_warning(read, row):
    with pytest.warns(UserWarning, match="Line 4 of the tasks is a total row"):
        found = read("a.csv", f"topic,task,expected\nTotal,Add 1 and 2,3\n,Total of 1 and 3,4\n{row}\n")
    assert found == [("Add 1 and 2", "3"), ("Total of 1 and 3", "4")]


@pytest.mark.parametrize("scorer", [scorers.contains, scorers.exact, scorers.f1, scorers.number()])
def test_scientific_notation_matches_the_number(scorer):
    draw = random.Random(42)
    for value in [1234.5, 391, 1e-05, *(draw.randint(-99999, 99999) / 10 ** draw.randint(0, 4) for _ in range(50))]:
        assert scorer(f"{value:.5f}", f"{value:.4E}") == scorer(f"{value:.4e}", value) == 1
        assert scorer(f"{value + 1:.5f}", f"{value:.4E}") == 0


def test_a_code_is_not_scientific_notation():
    assert scorers.contains("It is A1E3, or 550e8400.", 1000) == scorers.contains("It is 1.2E+03.", 1.2) == 0
    assert scorers.contains("Seat 1E3, ticket 550e8400.", "1e3") == scorers.contains("It is 550e8400.", "550e8400") == 1


@pytest.mark.parametrize(
    ("delimiter", "cell", "expected"),
    [
        (";", "1,2345E+03", "1.2345E+03"),
        (";", "−3,25", "-3.25"),
        (";", "1.200.000,5", "1200000.5"),
        (";", "1\u00a0200\u00a0000", "1200000"),
        (",", "1'200.5", "1200.5"),
        (",", "1,234", "1,234"),
        (",", "192.168.100.200", "192.168.100.200"),
        (",", "(1, 2)", "(1, 2)"),
        (",", "2024-02-01", "2024-02-01"),
    ],
)
def test_numbers_in_cells(read, delimiter, cell, expected):
    assert read("a.csv", f'task{delimiter}expected\nHow\u00a0much?{delimiter}"{cell}"') == [("How much?", expected)]


def test_a_date_that_a_spreadsheet_may_have_rewritten_gives_a_warning(read):
    with pytest.warns(UserWarning, match="Line 2 of the tasks expects the date 01/02/2024"):
        assert read("a.csv", "task,expected\nWhen?,01/02/2024") == [("When?", "01/02/2024")]


def test_many_columns_are_read(read):
    others = "".join(f",column {n}" for n in range(20_000))
    assert read("a.csv", f"task,expected{others}\na,b{others}".replace(",", "\t")) == [("a", "b")]


def nested(levels):
    return f'{{"task": "a", "expected": {"[" * levels}1{"]" * levels}}}'


REFUSED = [
    ("a.csv", "task,expected\na,(3.25)", "line 2: .3.25. could be a negative number"),
    ("a.csv", "task;expected\na;3,25-", "line 2: 3,25- could be a negative number"),
    ("a.csv", "task;expected\na;1.200.000", "line 2: 1.200.000 could be one number"),
    ("a.csv", "task,expected\na,1 200 000", "line 2: 1 200 000 could be one number"),
    ("a.csv", "task,expected\na,#DIV/0!", "line 2: #DIV/0! is a spreadsheet's error"),
    ("a.csv", "task,expected,task\na,b,c", "line 1: 'task' is named twice"),
    ("a.csv", f"task,expected\n{'a' * 200_000},b", "line 2: a cell has over 131,072 characters"),
    ("a.csv", "a" * 200_000, "line 1: a cell has over 131,072 characters"),
    ("a.json", nested(100_000), "line 1: this is nested too deeply"),
    ("a.jsonl", f"{nested(1)}\n{nested(500)}", "line 2: this is nested too deeply"),
    ("a.yaml", nested(500), "deep nesting"),
    ("a.yaml", "- " * 2000 + "a", "deep nesting"),
    ("a.yaml", f"task: a\nexpected:\n{'- ' * 150}a", "deep nesting"),
    ("a.yaml", "- expected:\u00a0b\n  task: a", "no-break space"),
    ("a.json", f'{{"task": "a", "expected": {"9" * 5000}}}', "line 1: a number has too many digits"),
    ("a.jsonl", '\n{"task": "a", "expected": 1, "task": "b"}', "line 2: the key 'task' is given twice"),
    ("a.json", f"[{nested(1)},\n]", "no comma after the last item"),
    ("a.json", f"// mine\n{json.dumps([])}", "line 1: this is not JSON .it allows no comments"),
]


@pytest.mark.parametrize(("name", "text", "message"), REFUSED, ids=[message for _, _, message in REFUSED])
def test_what_cannot_be_read_for_sure_is_refused(read, name, text, message):
    with pytest.raises(AuthorError, match=message):
        read(name, text)
