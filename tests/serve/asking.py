"""A graph that asks a question of each type, all at once."""

from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import TypedDict

from langgraph.graph import END, START

from wayline import NodeRuntime, Workflow


@dataclass
class Parcel:
    weight: int


TYPES = {
    "Ship?": bool,
    "How?": ["air", "<img src=x onerror=alert(1)>"],
    "Which dock?": list(range(10, 20)),
    "How many?": int,
    "How heavy?": float,
    "Price?": Decimal,
    "When?": date,
    "Name?": str,
    "Tip?": int | None,
    "Parcel?": Parcel,
}
Answers = TypedDict("Answers", dict.fromkeys(["task", *TYPES], str), total=False)


def asking(question, type):
    def ask(state: Answers, runtime: NodeRuntime):
        return {question: repr(runtime.ask_user(question, type))}

    return ask


flow = Workflow(Answers)
for number, each in enumerate(TYPES.items()):
    flow.add_node(f"ask{number}", asking(*each)).add_edge(START, f"ask{number}").add_edge(f"ask{number}", END)
survey = flow.compile()
