"""Tools that move money, and plans that use them."""

from wayline import Plan, ToolPolicy

REFUND = Plan.from_python('''
# wayline task: Refund order #order.
def refund_order(order: str):
    """Refund one order in full."""
    return refund(order)
''')
SEND = Plan.from_python('''
# wayline task: Transfer #amount dollars to #to.
def send_money(amount: float, to: str):
    """Transfer an amount in dollars."""
    return transfer(to, amount)
''')
CHASE = Plan.from_python('''
import math

def is_over(invoice, least):
    return math.floor(invoice["amount"]) > least

def chase(least: int):
    """Remind the customers who have not paid an invoice over an amount."""
    late = [invoice for invoice in invoices() if is_over(invoice, least)]
    for invoice in late:
        remind(invoice["id"])
    return f"Reminded {len(late)}."
''')


def picks(name, **inputs):
    return {"plan": name, "inputs": inputs}


NONE = picks(None)


class Books:
    def __init__(self):
        self.writes, self.is_down = [], False

        @ToolPolicy(read_only=True)
        def invoices() -> list[dict]:
            """The open invoices."""
            return [{"id": "I1", "amount": 900}, {"id": "I2", "amount": 40}, {"id": "I3", "amount": 600}]

        def remind(invoice: str) -> str:
            """Send a reminder."""
            self.writes.append(("remind", invoice))
            return "sent"

        def refund(order: str) -> str:
            """Refund an order."""
            if self.is_down:
                raise ValueError("refunds need a reason now")
            self.writes.append(("refund", order))
            return f"refunded {order}"

        def transfer(to: str, amount: float) -> str:
            """Send dollars."""
            self.writes.append(("transfer", to, amount))
            return "sent"

        self.tools = [invoices, remind, refund, transfer]
