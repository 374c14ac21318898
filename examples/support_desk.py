"""A support desk: a prompt for each user, redaction, approval above an amount, and a hand-off.

python examples/support_desk.py
"""

from dataclasses import dataclass
from typing import Any

from langchain.agents.middleware import ModelRequest, PIIMiddleware, dynamic_prompt
from langchain_core.language_models import BaseChatModel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from wayline import ToolPolicy, build_agent, build_team, chat_model


@dataclass
class Customer:
    name: str


@dynamic_prompt
def for_customer(request: ModelRequest[Customer]) -> str:
    return f"You work at a shop's support desk. The customer is {request.runtime.context.name}."


@ToolPolicy(needs_approval=lambda call: call.args["amount"] > 100)
def refund(order: str, amount: float) -> str:
    """Pay an amount back for an order."""
    return f"Refunded {amount:g} for order {order}."


def build(model: BaseChatModel | None = None) -> Any:
    model = model or chat_model()
    shared: dict[str, Any] = {"middleware": [for_customer, PIIMiddleware("email")], "context_schema": Customer}
    desk = build_agent(model, name="desk", description="Answers general questions.", **shared)
    billing = build_agent(model, [refund], name="billing", description="Makes refunds.", **shared)
    return build_team([desk, billing], checkpointer=InMemorySaver())


if __name__ == "__main__":
    team, thread, ann = build(), {"configurable": {"thread_id": "1"}}, Customer("Ann")
    result = team.invoke({"task": "I am ann@example.org. Please refund 250 for order A7."}, thread, context=ann)
    while questions := result.get("__interrupt__"):
        decisions = {
            q.id: {"type": "approve" if input(f"{q.value['args']} [y/n] ") == "y" else "reject"} for q in questions
        }
        result = team.invoke(Command(resume=decisions), thread, context=ann)
    print(f"{result['holder']}: {result['answer']}")
