"""Graphs whose runs are hard to show: a wide workflow, a wide plan, a long loop, a replan and a failure."""

import operator
import time
from typing import Annotated, TypedDict

from langgraph.graph import END, START

from wayline import Plan, Step, ToolPolicy, Workflow, build_agent
from wayline.testing import ScriptedModel, call

REMINDED = []
CHASE = """\
late = [i for i in overdue("north") if i["amount"] > 500]
people = [customer(i["customer"]) for i in late]
for invoice, who in zip(late, people):
    if who["disputes"]:
        print("skipped", invoice["id"])
    else:
        remind(who["email"], invoice["id"])
"""
SUMMARY = "Sent **8 reminders** for the north.\n\n| Invoice | Why not |\n|---|---|\n| `N-3`, `N-8` | In dispute |"


@ToolPolicy(read_only=True)
def overdue(region: str) -> list[dict]:
    """List a region's overdue invoices."""
    time.sleep(0.04)
    return [{"id": f"N-{n}", "customer": f"c{n}", "amount": 420 + 90 * n} for n in range(11)]


@ToolPolicy(read_only=True)
def customer(id: str) -> dict:
    """Look up a customer."""
    time.sleep(0.02)
    if id == "gone":
        raise LookupError("there is no customer 'gone'")
    return {"email": f"{id}@example.com", "disputes": id in ("c3", "c8")}


def remind(email: str, invoice: str) -> str:
    """Send a reminder."""
    REMINDED.append(invoice)
    return f"sent to {email}"


TOOLS = [overdue, customer, remind]


def model(*replies):
    def slowly(reply):
        return lambda messages: time.sleep(0.08) or reply

    return ScriptedModel([slowly(reply) for reply in replies])


def chase(**settings):
    return build_agent(model(CHASE, SUMMARY), TOOLS, strategy="hybrid", **settings)


def loop(calls=500, **settings):
    program = f'for n in range({calls}):\n    sent = remind("ann@example.com", f"N-{{n}}")\nanswer = sent'
    return build_agent(model(program), TOOLS, strategy="rewoo", **settings)


def replan(**settings):
    first = 'who = customer("gone")\nremind(who["email"], "N-1")'
    second = 'who = customer("c1")\nanswer = remind(who["email"], "N-1")'
    return build_agent(
        model("not a plan (", first, "CANNOT: no such customer", second), TOOLS, strategy="hybrid", **settings
    )


def wide_plan(**settings):
    steps = [Step(id=f"E{n}", tool="customer", args={"id": f"c{n}"}) for n in range(1, 21)]
    steps += [
        Step(id=f"E{20 + n}", tool="remind", args={"email": f"#E{n}.email", "invoice": f"N-{n}"}) for n in range(1, 7)
    ]
    steps += [Step(id=f"E{n}", tool="overdue", args={"region": "north"}, after=[f"E{n - 1}"]) for n in range(27, 31)]
    return build_agent(model(Plan(steps=steps), "Six reminders were sent."), TOOLS, strategy="rewoo", **settings)


class Claim(TypedDict, total=False):
    claim: str
    amount: int
    notes: Annotated[list[str], operator.add]
    finding: str
    letter: str


def claims(**settings):
    def step(name):
        return lambda state: time.sleep(0.02) or {"notes": [f"{name} done"]}

    def pay(state):
        if state["amount"] < 0:
            raise ValueError("an amount cannot be negative")
        return {"notes": [f"paid {state['amount']}"]}

    def investigate(messages):
        return "Nothing unusual." if messages[-1].type == "tool" else call("customer", id="c1")

    flow = Workflow(Claim)
    checks = ["check_policy", "check_history", "check_documents"]
    for name in ("intake", *checks, "score", "escalate", "reject", "archive", "notify"):
        flow.add_node(name, step(name))
    flow.add_node("pay", pay)
    flow.add_agent(
        "investigate", build_agent(ScriptedModel(investigate), TOOLS), task="Look into {claim}.", into="finding"
    )
    flow.add_agent(
        "write_letter", build_agent(ScriptedModel(lambda _: "Dear Ann, …")), task="Tell: {finding}", into="letter"
    )
    for start, end in [
        (START, "intake"),
        *(("intake", check) for check in checks),
        (checks, "score"),
        ("escalate", "notify"),
    ]:
        flow.add_edge(start, end)
    flow.add_conditional_edges("score", lambda state: "usual", {"usual": "investigate", "large": "escalate"})
    flow.add_conditional_edges("investigate", lambda state: "valid", {"valid": "pay", "fraud": "reject"})
    for start, end in [
        ("pay", "write_letter"),
        ("reject", "write_letter"),
        ("write_letter", "notify"),
        ("notify", "archive"),
    ]:
        flow.add_edge(start, end)
    return flow.add_edge("archive", END).compile(**settings)
