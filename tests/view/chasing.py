"""A program with a loop and a branch, and a run of it. `python -m tests.view.chasing` draws docs/program.svg."""

from wayline import Plan, ToolPolicy, build_agent, draw
from wayline.testing import ScriptedModel

CHASE = '''\
def chase(region: str, limit: float = 500):
    """Remind the customers whose overdue invoices are over a limit."""
    late = [i for i in overdue(region) if i["amount"] > limit]
    customers = [customer(i["customer"]) for i in late]
    for invoice, who in zip(late, customers):
        if llm(f"Is this a dispute? {who['notes']}", bool):
            react(f"Look into the dispute over {invoice['id']}")
        else:
            remind(who["email"], invoice["id"])
    return f"Chased {len(late)} invoices."
'''


@ToolPolicy(read_only=True)
def overdue(region: str) -> list[dict]:
    """The overdue invoices of a region."""
    return [{"id": f"I{n}", "customer": f"c{n}", "amount": 400 + 100 * n} for n in range(14)]


@ToolPolicy(read_only=True)
def customer(id: str) -> dict:
    """A customer's record."""
    return {"email": f"{id}@example.com", "notes": "Pays late."}


def remind(email: str, invoice: str) -> str:
    """Send a reminder."""
    return "sent"


def chased():
    model = ScriptedModel(lambda messages: "false")
    agent = build_agent(model, [overdue, customer, remind], plan=Plan.from_python(CHASE))
    return agent.invoke({"task": "Chase the overdue invoices in the East.", "inputs": {"region": "East"}})


if __name__ == "__main__":
    chased()  # the first run also times imports
    draw(chased()).save("docs/program.svg")
