"""An analyst over a table. Its tools take and return DataFrames, and the model sees only their shape and first rows.

python examples/analyst.py                  # on made-up sales
python examples/analyst.py orders.csv "Chart the revenue by country." "And which is the smallest?"

It needs pandas and matplotlib, and saves charts in the current folder.
"""

import base64
import random
import sys
from pathlib import Path
from typing import Annotated, Literal, TypedDict

import pandas as pd
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AnyMessage, HumanMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, add_messages
from matplotlib.figure import Figure

from wayline import CompiledWorkflow, ToolPolicy, Workflow, build_agent, chat_model

QUESTIONS = ["Which region sold the most? Chart the sales by region.", "And which sold the least?"]


class Chat(TypedDict):
    messages: Annotated[list[AnyMessage], add_messages]


def sample_sales(count: int = 2000) -> pd.DataFrame:
    pick = random.Random(0)
    return pd.DataFrame(
        {
            "region": pick.choices(["North", "East", "South", "West"], [2, 4, 1, 3], k=count),
            "product": pick.choices(["tea", "coffee", "cocoa"], k=count),
            "month": [f"2026-{pick.randint(1, 12):02}" for _ in range(count)],
            "amount": [pick.randint(5, 95) for _ in range(count)],
        }
    )


@ToolPolicy(read_only=True)
def rows_where(table: pd.DataFrame, column: str, test: Literal["==", "<", ">"], value: float | str) -> pd.DataFrame:
    """The rows whose cell in a column passes a test."""
    cells = table[column]
    passes = cells == value if test == "==" else cells < value if test == "<" else cells > value
    return table[passes].reset_index(drop=True)


@ToolPolicy(read_only=True)
def summarize(table: pd.DataFrame, by: str, column: str, how: Literal["sum", "mean", "count"] = "sum") -> pd.DataFrame:
    """One row for each value of `by`, with that value and the aggregate under the name in `how`, largest first."""
    groups = table.groupby(by, dropna=False)[column].agg(how).sort_values(ascending=False)
    return groups.reset_index(name=how)


@ToolPolicy(read_only=True)
def bar_chart(table: pd.DataFrame, labels: str, values: str, title: str) -> Figure:
    """Draws two columns of a small table as bars, for the user to see."""
    figure = Figure()
    table.plot.bar(x=labels, y=values, title=title, legend=False, ax=figure.add_subplot())
    return figure


def build(data: pd.DataFrame, model: BaseChatModel | None = None) -> CompiledWorkflow[Chat, Chat, None]:
    @ToolPolicy(read_only=True)
    def load() -> pd.DataFrame:
        """The user's table."""
        return data

    def apologize(state: Chat) -> Chat:
        return {"messages": [AIMessage(f"I could not work that out. The columns are {', '.join(data.columns)}.")]}

    columns = ", ".join(f"{name} ({kind})" for name, kind in data.dtypes.items())
    analyst = build_agent(
        model or chat_model(),
        [load, rows_where, summarize, bar_chart],
        strategy="hybrid",
        instructions=f"Answer from the user's table, whose columns are {columns}.",
    )
    chat = {"messages": "messages"}
    flow = Workflow(Chat)
    flow.add_agent("analyze", analyst, inputs=chat, into=chat, on_stop="apologize")
    flow.add_node(apologize)
    flow.add_edge(START, "analyze").add_edge("analyze", END).add_edge("apologize", END)
    return flow.compile(InMemorySaver())  # the thread keeps the tables for the next question


def main(arguments: list[str], model: BaseChatModel | None = None) -> None:
    graph = build(pd.read_csv(arguments[0]) if arguments else sample_sales(), model)
    thread: RunnableConfig = {"configurable": {"thread_id": "1"}}
    for number, question in enumerate(arguments[1:] or QUESTIONS, 1):
        result = graph.invoke({"messages": [HumanMessage(question)]}, thread)
        print(f"> {question}\n{result['messages'][-1].text}")
        for count, chart in enumerate(result.get("attachments", {}).values(), 1):
            path = Path(f"chart-{number}-{count}.png")
            path.write_bytes(base64.b64decode(chart["base64"]))
            print(f"Saved {path}.")


if __name__ == "__main__":
    main(sys.argv[1:])
