"""What a small model may write when it chooses a saved plan."""

import json

from tests.engine.plans.books import NONE, REFUND, SEND, Books, picks
from tests.models.test_grammars import allows
from wayline import build_agent


def run(server, task, *replies):
    books, model = Books(), server.model(*replies, grammar=True)
    return books, build_agent(model, books.tools, plans=[REFUND, SEND], approve={"transfer": False}).invoke(task)


def test_it_can_give_only_a_near_plan_and_values_of_the_task(server):
    chosen = json.dumps(picks("send_money", amount=12.5, to="Lee Chan"))
    books, _ = run(server, "Please transfer 12.5 dollars to Lee Chan, thanks", chosen)
    assert books.writes == [("transfer", "Lee Chan", 12.5)]
    grammar = server.requests[0]["grammar"]
    assert allows(grammar, chosen) and allows(grammar, json.dumps(NONE))
    others = [picks("send_money", amount=125, to="Lee"), picks("send_money", amount=12.5, to="Chan, thanks")]
    assert not any(allows(grammar, json.dumps(other)) for other in [*others, picks("refund_order", order="Lee")])
