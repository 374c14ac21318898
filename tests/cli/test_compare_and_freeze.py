import json


def test_compare_then_freeze_then_run(wayline, server, tmp_path):
    def answer(body):
        asked = body["messages"][-1]["content"].split()[-1]
        if "Python program" in body["messages"][0]["content"]:
            return f"```python\ncalculator('{asked} * 2')\n```"
        return str(int(asked) * 2) if "Results" in body["messages"][-1]["content"] else "No idea."

    server.script = answer
    (tmp_path / "tasks.csv").write_text("task,expected\nDouble 21,42\nDouble 35,70\n")
    compared = wayline(
        "compare", "tasks.csv", "--strategy", "direct,rewoo", "--save", "runs.jsonl", "--out", "report.csv"
    )
    assert compared.returncode == 0, compared.stderr
    assert "100%" in compared.stdout and "too small" in compared.stdout and (tmp_path / "report.csv").exists()
    for file in ("plan.yaml", "plan.py"):
        assert wayline("freeze", "runs.jsonl", "--agent", "rewoo", "-o", file).returncode == 0
        result = json.loads(wayline("run", "Double 8", "--plan", file, "--json", "--thread", file).stdout)
        assert (result["answer"], result["usage"]["model_calls"]) == ("16", 0)
    assert "calculator" in wayline("freeze", "plan.yaml").stdout
    assert wayline("freeze", "runs.jsonl", "--agent", "rewoo", "-o", "upper.PY").returncode == 0
    assert (tmp_path / "upper.PY").read_text() == (tmp_path / "plan.py").read_text()


FLOW = """
from dataclasses import dataclass
from langgraph.graph import START, StateGraph

@dataclass
class Page:
    page: str
    relevant: bool = False

def grade(state, runtime):
    return {"relevant": runtime.context["topic"] in state.page}

flow = StateGraph(Page).add_node(grade).add_edge(START, "grade")
"""


def test_a_graph_with_inputs_and_context_is_run_again_only_after_an_edit(wayline, tmp_path):
    row = '"{""page"": ""On cats""}","{""topic"": ""cats""}","{""relevant"": true}"'
    (tmp_path / "tasks.csv").write_text(f"id,Inputs,Context,Expected\n1,{row}\n")
    for source, accuracy, runs in [(FLOW, 1, 1), (FLOW, 1, 1), (FLOW.replace(" in ", " not in "), 0, 2)]:
        (tmp_path / "flow.py").write_text(source)
        compared = wayline("compare", "tasks.csv", "flow.py:flow", "--json")
        assert json.loads(compared.stdout)["rows"][0]["accuracy"] == accuracy
        assert len((tmp_path / "tasks.csv.runs.jsonl").read_text().splitlines()) == runs
