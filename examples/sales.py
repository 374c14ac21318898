"""A workflow: fixed nodes load the figures and spot a fall, an agent finds the cause, a fixed node reports.

python examples/sales.py [data.sql]
wayline run examples/sales.py:build
"""

import sqlite3
import sys
from contextlib import closing
from pathlib import Path
from typing import Any, TypedDict

from langchain_core.language_models import BaseChatModel
from langgraph.graph import END, START

from wayline import Budget, ToolPolicy, Workflow, build_agent, chat_model

DATA = Path(__file__).with_suffix(".sql")
CHANGES = """
    SELECT region, product, sum(iif(month = latest, revenue, 0)) AS now,
        sum(iif(month = previous, revenue, 0)) AS before
    FROM sales, (SELECT max(month) AS latest FROM sales),
        (SELECT max(month) AS previous FROM sales WHERE month < (SELECT max(month) FROM sales))
    GROUP BY region, product
"""


class Sales(TypedDict, total=False):
    changes: dict[str, float]
    region: str | None
    cause: str
    report: str


def build(model: BaseChatModel | None = None, data: Path = DATA) -> Any:
    def query(sql: str, *values: str) -> list[Any]:
        with closing(sqlite3.connect(":memory:")) as database:
            database.executescript(data.read_text(encoding="utf-8"))
            return database.execute(sql, values).fetchall()

    @ToolPolicy(read_only=True)
    def worst_product(region: str) -> str:
        """The product whose sales fell most in a region."""
        if rows := query(f"SELECT product FROM ({CHANGES}) WHERE region LIKE ? ORDER BY now - before", region):
            return str(rows[0][0])
        raise ValueError(f"there is no region {region!r}")

    @ToolPolicy(read_only=True)
    def what_happened(region: str, product: str) -> str:
        """Why a product's sales changed in a region."""
        if rows := query("SELECT note FROM events WHERE region LIKE ? AND product LIKE ?", region, product):
            return " ".join(note for (note,) in rows)
        raise ValueError(f"there are no notes on {product!r} in {region!r}")

    def load_kpis(state: Sales) -> Sales:
        return {
            "changes": dict(query(f"SELECT region, 1.0 * sum(now) / sum(before) - 1 FROM ({CHANGES}) GROUP BY region"))
        }

    def spot_fall(state: Sales) -> Sales:
        region = min(state["changes"], key=state["changes"].__getitem__)
        return {"region": region if state["changes"][region] < -0.1 else None}

    def ask_a_person(state: Sales) -> Sales:
        return {"cause": "The agent found no cause. Someone should look into it."}

    def write_report(state: Sales) -> Sales:
        lines = [f"  {region:<6}{change:+7.1%}" for region, change in state["changes"].items()]
        finding = f"{state['region']} fell. {state['cause']}" if state["region"] else "No region fell by over 10%."
        return {"report": "\n".join(["Revenue against the month before:", *lines, finding])}

    analyst = build_agent(model or chat_model(), [worst_product, what_happened], strategy="hybrid")
    task = "Which product fell most in the region {region}, and what happened to it?"

    flow = Workflow(Sales)
    flow.add_node(load_kpis)
    flow.add_node(spot_fall)
    flow.add_agent("investigate", analyst, task=task, into="cause", on_stop="ask_a_person")
    flow.add_node(ask_a_person)
    flow.add_node(write_report)
    flow.add_edge(START, "load_kpis")
    flow.add_edge("load_kpis", "spot_fall")
    flow.add_conditional_edges(
        "spot_fall", lambda s: "a fall" if s["region"] else "none", {"a fall": "investigate", "none": "write_report"}
    )
    flow.add_edge("investigate", "write_report")
    flow.add_edge("ask_a_person", "write_report")
    flow.add_edge("write_report", END)
    return flow.compile(budget=Budget(model_calls=10))


if __name__ == "__main__":
    graph = build(data=Path(sys.argv[1])) if sys.argv[1:] else build()
    result = graph.invoke({})
    print(result["report"], result["usage"], sep="\n\n")
