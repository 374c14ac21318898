"""An order's fulfilment, which lasts days and needs no model: it waits for the payment, and then for each parcel.

python examples/fulfilment.py    # plays one order through, on a clock that skips the days
wayline serve examples/fulfilment.py:build
"""

from dataclasses import dataclass, field
from datetime import timedelta

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from wayline import Plan, ToolPolicy, ask_user, build_agent, parallel, sleep, wait_for
from wayline.testing import Clock, ScriptedModel


@dataclass
class Shop:
    """Stands for a warehouse, a carrier and a mail service."""

    log: list[str] = field(default_factory=list)

    def reserve(self, order: str) -> list[str]:
        """Set an order's goods aside, and return its parcels."""
        self.log.append(f"reserved {order}")
        return [f"{order}-1", f"{order}-2"]

    def release(self, order: str) -> None:
        """Put an order's goods back on the shelf."""
        self.log.append(f"released {order}")

    def ship(self, parcel: str) -> None:
        """Hand a parcel to the carrier."""
        self.log.append(f"shipped {parcel}")

    def mail(self, order: str, text: str) -> None:
        """Write to an order's customer."""
        self.log.append(f"mailed {order}: {text}")

    @ToolPolicy(needs_approval=True, approval_timeout=timedelta(days=2))
    def refund(self, parcel: str) -> None:
        """Pay a parcel's price back."""
        self.log.append(f"refunded {parcel}")


_shop = Shop()
# A plan finds its tools by name. These are for editors and type checkers.
reserve, release, ship, mail, refund = _shop.reserve, _shop.release, _shop.ship, _shop.mail, _shop.refund


def fulfil(order: str) -> list[str] | str:
    def is_paid() -> bool:
        try:
            wait_for("paid", timeout=timedelta(days=3))
        except TimeoutError:
            return False
        return True

    def deliver(parcel: str) -> str:
        ship(parcel)
        try:
            wait_for(f"delivered {parcel}", timeout=timedelta(days=10))
        except TimeoutError:
            try:
                refund(parcel)
            except (TimeoutError, PermissionError):  # nobody approved it, or somebody rejected it
                return f"{parcel} is lost, and not refunded"
            return f"{parcel} is lost, and refunded"
        mail(order, f"{parcel} has arrived.")
        return f"{parcel} is delivered"

    parcels = reserve(order)
    if not is_paid():
        mail(order, "We have not had your payment yet.")
        if not is_paid() and not ask_user(f"{order} is still not paid. Ship it anyway?", bool):
            release(order)
            return "Not shipped."
    sleep(timedelta(hours=2))  # the customer may still ring to change the address
    return parallel(deliver(parcel) for parcel in parcels)


def build(shop: Shop = _shop, checkpointer: InMemorySaver | None = None):
    tools = [shop.reserve, shop.release, shop.ship, shop.mail, shop.refund]
    no_model = ScriptedModel([])  # a fixed plan with given inputs calls none
    return build_agent(no_model, tools, plan=Plan.from_python(fulfil), checkpointer=checkpointer)


if __name__ == "__main__":
    agent, config = build(checkpointer=InMemorySaver()), {"configurable": {"thread_id": "A7"}}

    def go_on(input=None):
        result = agent.invoke(input, config)
        for line in [each.value["description"] for each in result.get("__interrupt__", ())] or [result["answer"]]:
            print(f"Day {clock.skipped.days:2}: {line}")
        return result

    with Clock() as clock:
        go_on({"inputs": {"order": "A7"}})
        clock.advance(timedelta(days=3))
        go_on()
        agent.send_event(config, "paid", {"amount": 40}, id="evt_1")
        go_on()
        clock.advance(timedelta(hours=2))
        go_on()
        agent.send_event(config, "delivered A7-2")
        go_on()
        clock.advance(timedelta(days=10))
        (approval,) = go_on()["__interrupt__"]
        go_on(Command(resume={approval.id: {"type": "approve"}}))
    print(*_shop.log, sep="\n")
