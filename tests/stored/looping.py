"""The user's program that `loop.sql` and `program.yaml` came from. Like those files, it must not change."""

from tests.stored.graphs import refund, total
from wayline import Plan, build_agent
from wayline.testing import ScriptedModel

PROGRAM = """\
# wayline approve: refund
def plan(first: str = "A7"):
    paid = []
    for order in [first, "B2"]:
        paid.append(refund(order, total(order)))
    return f"Made {len(paid)} refunds."
"""
INPUT = {"task": "Refund both.", "inputs": {"first": "A7"}}
CONFIG = {"configurable": {"thread_id": "loop"}}


def agent(text, saver):
    return build_agent(ScriptedModel(), [total, refund], plan=Plan.parse(text), checkpointer=saver)
