"""A small model agrees to almost anything, so its choice and its next plan are both checked."""

import json

import pytest

from tests.engine.plans.books import NONE, REFUND, SEND, Books, picks
from tests.models.test_grammars import allows
from wayline import build_agent


def run(server, task, *replies):
    books, model = Books(), server.model(*replies, grammar=True)
    return books, build_agent(model, books.tools, plans=[REFUND, SEND]).invoke(task)


def test_it_can_give_only_a_near_plan_and_values_of_the_task(server):
    chosen = json.dumps(picks("send_money", amount=12.5, to="Lee Chan"))
    books, _ = run(server, "Please transfer 12.5 dollars to Lee Chan, thanks", chosen)
    assert books.writes == [("transfer", "Lee Chan", 12.5)]
    grammar = server.requests[0]["grammar"]
    assert allows(grammar, chosen) and allows(grammar, json.dumps(NONE))
    others = [picks("send_money", amount=125, to="Lee"), picks("send_money", amount=12.5, to="Chan, thanks")]
    assert not any(allows(grammar, json.dumps(other)) for other in [*others, picks("refund_order", order="Lee")])


@pytest.mark.parametrize("task", ["Refund order C3 tomorrow.", "Cancel order C3.", "Refund order C3 partly"])
def test_another_word_stops_the_plan_and_the_same_write_by_the_planner(server, task):
    planned = 'E1 = refund(order="C3")'
    books, result = run(server, task, json.dumps(picks("refund_order", order="C3")), planned, "Nothing was done.")
    assert (books.writes, result["stop_reason"]) == ([], "failed") and "refund_order" in result["stop_detail"]
