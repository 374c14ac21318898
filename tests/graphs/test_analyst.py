"""examples/analyst.py, run as its user would."""

import pandas as pd
import pytest

from examples import analyst
from tests.kit import said
from wayline.testing import ScriptedModel

FIRST = """
totals = summarize(load(), "region", "amount")
chart = bar_chart(totals, "region", "sum", "Sales by region")
answer = f"{totals[0]['region']} sold {totals[0]['sum']}."
"""


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_it_charts_a_csv_and_follows_up_on_the_table_that_it_made(tmp_path, capsys):
    def reply(messages):
        if "least" not in (asked := said(messages)):
            return "East sold the most." if "Results:" in asked else FIRST
        return "answer = rows_where(totals, 'sum', '<', 5000)[-1]['region']"

    sales = pd.DataFrame({"region": ["East", "East", "West"] * 3000, "amount": [2, 3, 1] * 3000})
    sales.to_csv("sales.csv", index=False)
    model = ScriptedModel(reply, profile={"image_inputs": False})
    analyst.main(["sales.csv", "Which sold the most?", "And the least?"], model)
    assert capsys.readouterr().out.splitlines() == [
        "> Which sold the most?",
        "East sold the most.",
        "Saved chart-1-1.png.",
        "> And the least?",
        "West",
    ]
    assert (tmp_path / "chart-1-1.png").read_bytes().startswith(b"\x89PNG")
    assert "East sold 15000." in said(model.requests[1])
    assert max(len(said(request)) for request in model.requests) < 5000


def test_it_runs_on_its_sample(capsys):
    analyst.main([], ScriptedModel(lambda messages: "answer = len(rows_where(load(), 'region', '==', 'East'))"))
    assert capsys.readouterr().out.splitlines()[1] == str((analyst.sample_sales()["region"] == "East").sum())


def test_it_names_the_columns_when_the_agent_finds_no_answer(capsys):
    tries = [f"answer = summarize(load(), 'country{n}', 'amount')[0]" for n in range(3)]
    analyst.main([], ScriptedModel(lambda messages: tries.pop() if tries else "CANNOT: there is no country"))
    assert "The columns are region, product, month, amount." in capsys.readouterr().out


@pytest.mark.parametrize("how", ["sum", "mean", "count"])
def test_a_column_can_be_summarized_by_itself(how):
    assert list(analyst.summarize(pd.DataFrame({"n": [1, 1, None]}), "n", "n", how).columns) == ["n", how]
