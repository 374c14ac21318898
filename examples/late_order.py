"""The README's graph: two fixed nodes, and between them an agent that finds out why an order is late.

python examples/late_order.py
wayline run examples/late_order.py:build --input '{"order": "A7"}' --report demo.html
wayline draw examples/late_order.py:build --open-agents -o docs/late_order.svg
"""

from typing import TypedDict

from langgraph.graph import END, START

from wayline import ToolPolicy, Workflow, build_agent, chat_model


@ToolPolicy(read_only=True)
def carrier(order: str) -> str:
    """The carrier that has an order."""
    return {"A7": "Northpost", "B2": "Citylink"}[order]


@ToolPolicy(read_only=True)
def delay(carrier: str) -> str:
    """What is delaying a carrier."""
    return {"Northpost": "Snow has closed its depot until Friday.", "Citylink": ""}[carrier]


class Ticket(TypedDict, total=False):
    order: str
    is_late: bool
    cause: str
    reply: str


def check(state: Ticket) -> Ticket:
    return {"is_late": state["order"] == "A7"}


def write_reply(state: Ticket) -> Ticket:
    return {"reply": f"Sorry, your order is late. {state['cause']}" if state["is_late"] else "It is on time."}


def build(strategy: str = "react"):
    agent = build_agent(chat_model(), [carrier, delay], strategy=strategy)
    flow = Workflow(Ticket).add_node(check).add_node(write_reply)
    flow.add_agent("investigate", agent, task="What is delaying the carrier of order {order}?", into="cause")
    flow.add_edge(START, "check").add_edge("investigate", "write_reply").add_edge("write_reply", END)
    routes = {"late": "investigate", "on time": "write_reply"}
    flow.add_conditional_edges("check", lambda state: "late" if state["is_late"] else "on time", routes)
    return flow.compile()


if __name__ == "__main__":
    print(build().invoke({"order": "A7"})["reply"])
