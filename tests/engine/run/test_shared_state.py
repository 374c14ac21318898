"""State keys that several agents, or several calls side by side, work on."""

import operator
import threading
from typing import Annotated, TypedDict

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.prebuilt import ToolRuntime
from langgraph.types import Command

from tests.kit import THREAD
from wayline import ToolPolicy, build_agent
from wayline.errors import AuthorError
from wayline.testing import ScriptedModel, call


class Basket(TypedDict):
    goods: Annotated[list[str], operator.add]
    buyer: str


@pytest.mark.parametrize("pauses", [False, True])
def test_a_subagent_with_its_callers_schema_works_on_the_callers_values(run, pauses):
    seen = []

    def buy(item: str, runtime: ToolRuntime) -> Command:
        """Buy an item."""
        seen.append((runtime.state["goods"], runtime.state["buyer"]))
        return Command(update={"goods": [item], "buyer": item})

    script = [call("buy", item="jam"), call("buy", item="oil"), "Added."]
    shopper = build_agent(ScriptedModel(script), [buy], name="shopper", description="Shops.", state_schema=Basket)
    options = {"state_schema": Basket, "approve": ["buy"] * pauses, "checkpointer": InMemorySaver()}
    lead = build_agent(ScriptedModel([call("shopper", task="Shop."), "Done."]), [shopper], **options)
    result = run(lead, {"task": "Shop.", "goods": ["tea"], "buyer": "Ann"}, THREAD)
    while asked := result.get("__interrupt__"):
        result = run(lead, Command(resume={asked[0].id: {"type": "approve"}}), THREAD)
    assert (result["goods"], result["buyer"]) == (["tea", "jam", "oil"], "oil")
    assert seen == [(["tea"], "Ann"), (["tea", "jam"], "jam")]


def shopping(read_only, both_have_read=None):
    class Cart(TypedDict):
        items: list[str]

    @ToolPolicy(read_only=read_only)
    def put(item: str, runtime: ToolRuntime) -> Command:
        """Put an item in the cart."""
        if both_have_read:
            both_have_read.wait(10)
        return Command(update={"items": [*runtime.state["items"], item]})

    model = ScriptedModel([[call("put", item="jam"), call("put", item="tea")], "Both are in."])
    return build_agent(model, [put], state_schema=Cart)


def test_two_writes_of_one_reply_both_update_a_key(run):
    assert run(shopping(read_only=False), {"task": "Shop.", "items": []})["items"] == ["jam", "tea"]


def test_an_update_that_would_undo_one_beside_it_is_refused(run):
    with pytest.raises(AuthorError, match="put sets 'items', which another call has set while it ran"):
        run(shopping(True, threading.Barrier(2)), {"task": "Shop.", "items": []})
