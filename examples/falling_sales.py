"""A plan written as Python. The loop and the condition are fixed, and a ReAct step looks into each fall.

The figures are made up, in sales.sql.

python examples/falling_sales.py
wayline run examples/falling_sales.py:build "Why did sales fall?"
"""

import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

from langchain_core.language_models import BaseChatModel

from wayline import Budget, Plan, ToolPolicy, build_agent, chat_model, react

DATA = Path(__file__).with_name("sales.sql")
CHANGES = """
    SELECT region, product, sum(iif(month = '2026-11', revenue, 0)) AS now,
        sum(iif(month = '2026-10', revenue, 0)) AS before
    FROM sales GROUP BY region, product
"""


def query(sql: str, *values: str) -> list[Any]:
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript(DATA.read_text(encoding="utf-8"))
        if rows := database.execute(sql, values).fetchall():
            return [row[0] for row in rows]
    raise ValueError(f"there is nothing on {' and '.join(values)}")


def regions() -> list[str]:
    """The names of all regions."""
    return query("SELECT DISTINCT region FROM sales")


def growth(region: str) -> float:
    """A region's revenue against the month before, in percent."""
    sql = f"SELECT round(100.0 * sum(now) / sum(before) - 100, 1) FROM ({CHANGES}) WHERE region LIKE ? GROUP BY region"
    return float(query(sql, region)[0])


def worst_product(region: str) -> str:
    """The product whose sales fell most in a region."""
    return str(query(f"SELECT product FROM ({CHANGES}) WHERE region LIKE ? ORDER BY now - before", region)[0])


def what_happened(region: str, product: str) -> str:
    """What happened to a product in a region."""
    return " ".join(query("SELECT note FROM events WHERE region LIKE ? AND product LIKE ?", region, product))


def explain_falls() -> str:
    """Report each region's growth, and the cause of any fall of over 10%."""
    lines = []
    for region in regions():
        change = growth(region)
        lines.append(f"{region}: {change:+.1f}%")
        if change < -10:
            product = worst_product(region)
            lines.append("  " + react(f"What happened to the product {product} in the region {region}?"))
    return "\n".join(lines)


def build(model: BaseChatModel | None = None) -> Any:
    return build_agent(
        model or chat_model(),
        [regions, growth, worst_product, what_happened],
        plan=Plan.from_python(explain_falls),
        tool_policy=ToolPolicy(read_only=True),
        budget=Budget(model_calls=10),
    )


if __name__ == "__main__":
    result = build().invoke({"task": "Why did sales fall?"})
    print(result["answer"], result["usage"], sep="\n\n")
