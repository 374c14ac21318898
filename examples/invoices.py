"""Chasing overdue invoices, with a person's approval for each large reminder. The records are made up.

wayline run examples/invoices.py:build --input '{"inputs": {"region": "East"}}'
wayline serve examples/invoices.py:build
"""

from typing import Any

from langchain_core.language_models import BaseChatModel
from typing_extensions import TypedDict

from wayline import Plan, ToolPolicy, build_agent, chat_model


class Invoice(TypedDict):
    id: str
    amount: float
    note: str
    disputed: bool


@ToolPolicy(read_only=True)
def overdue(region: str) -> list[Invoice]:
    """The overdue invoices of a region."""
    return [
        {"id": "A1", "amount": 900, "note": "Sorry, we will pay next week.", "disputed": False},
        {"id": "A2", "amount": 40, "note": "We forgot.", "disputed": False},
        {"id": "A3", "amount": 700, "note": "We dispute this invoice: the goods never came.", "disputed": True},
        {"id": "A4", "amount": 2500, "note": "The payment is planned for Friday.", "disputed": False},
    ]


def remind(invoice: str, amount: float) -> str:
    """Send a reminder for an invoice."""
    return f"Sent a reminder of {amount:g} for {invoice}."


# wayline task: Chase the overdue invoices in the #region.
def chase(region: str, limit: float = 500) -> str:
    sent = []
    for invoice in overdue(region):
        if invoice["amount"] > limit and not invoice["disputed"]:
            remind(invoice["id"], invoice["amount"])
            sent.append(invoice["id"])
    return f"Reminded: {', '.join(sent)}"


def build(model: BaseChatModel | None = None) -> Any:
    return build_agent(
        model or chat_model(),
        [overdue, remind],
        plan=Plan.from_python(chase),
        approve={"remind": lambda call: call.args["amount"] > 1000},
    )
