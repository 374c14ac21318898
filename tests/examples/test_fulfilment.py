"""The order that lasts days, on a clock that skips them."""

import json
from datetime import timedelta

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from examples.fulfilment import Shop, build
from tests.kit import THREAD
from wayline.testing import Clock


@pytest.fixture
def order():
    with Clock() as clock:
        yield Order(clock)


class Order:
    def __init__(self, clock):
        self.clock, self.shop, self.saver = clock, Shop(), InMemorySaver()
        self.agent = build(self.shop, self.saver)
        self.agent.invoke({"inputs": {"order": "A7"}}, THREAD)

    def after(self, days=0, event=None):
        if event:
            self.agent.send_event(THREAD, event, id=event)
        self.clock.advance(timedelta(days=days))
        return self.agent.invoke(None, THREAD)


def test_a_paid_order_ships_and_each_parcel_goes_its_own_way(order):
    order.after(event="paid")
    order.after(days=1, event="paid")  # the payment provider sends its message twice
    order.after(days=2, event="delivered A7-2")
    assert order.shop.log[-1] == "mailed A7: A7-2 has arrived."
    (approval,) = order.after(days=9)["__interrupt__"]
    result = order.agent.invoke(Command(resume={approval.id: {"type": "approve"}}), THREAD)
    assert json.loads(result["answer"]) == ["A7-1 is lost, and refunded", "A7-2 is delivered"]
    assert sorted(order.shop.log) == [
        "mailed A7: A7-2 has arrived.",
        "refunded A7-1",
        "reserved A7",
        "shipped A7-1",
        "shipped A7-2",
    ]


def test_an_unpaid_order_gets_one_reminder_and_is_released_if_the_user_says_so(order):
    order.after(days=3)
    (question,) = order.after(days=3)["__interrupt__"]
    assert order.agent.invoke(Command(resume={question.id: False}), THREAD)["answer"] == "Not shipped."
    assert order.shop.log == ["reserved A7", "mailed A7: We have not had your payment yet.", "released A7"]


def test_a_refund_that_nobody_approves_is_not_paid(order):
    for days, event in (0, "paid"), (1, None), (10, None):
        order.after(days, event)
    assert json.loads(order.after(days=2)["answer"]) == [f"A7-{n} is lost, and not refunded" for n in (1, 2)]
    assert not any("refunded" in line for line in order.shop.log)
