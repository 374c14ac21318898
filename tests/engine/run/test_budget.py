import itertools
import threading

import pytest

from tests.kit import Shop, assert_sendable, plan, roles, said, step
from wayline import Budget, Step, build_agent
from wayline.engine.model.usage import PRICES
from wayline.errors import AuthorError
from wayline.testing import ScriptedModel, call


def tireless(**options):
    """Calls a tool for ever, until it is asked for its best answer."""
    numbers = itertools.count()
    return ScriptedModel(
        lambda messages: "so far" if "stopped early" in said(messages) else call("add", a=next(numbers), b=1), **options
    )


def test_the_default_budget_is_finite_and_keeps_a_call_for_the_answer(run):
    result = run(build_agent(model := tireless(), Shop().tools), "go")
    assert (result["stop_reason"], result["answer"]) == ("budget", "so far")
    assert len(model.requests) == result["usage"].model_calls == 30
    assert "30 model calls" in result["stop_detail"]
    assert "add(a=28, b=1) -> 29" in said(model.requests[-1])
    assert_sendable(result["messages"])


def test_parallel_agent_steps_share_one_budget(run):
    fixed = plan(*(Step(id=f"E{n}", goal=f"goal {n}") for n in range(6)))
    result = run(build_agent(model := tireless(), Shop().tools, plan=fixed, budget=Budget(model_calls=10)), "go")
    assert len(model.requests) == result["usage"].model_calls == 10
    assert (result["stop_reason"], result["answer"], roles(result).count("solver")) == ("budget", "so far", 1)
    assert "add(a=0, b=1) -> 1" in said(model.requests[-1])


@pytest.mark.parametrize(
    ("limit", "detail"), [({"tool_calls": 2}, "2 tool calls"), ({"tokens": 500}, "500 tokens"), ({"usd": 0.5}, "$0.5")]
)
def test_each_limit_stops_the_run(run, limit, detail):
    model = tireless(metadata={PRICES: (1000, 1000)})
    result = run(build_agent(model, (shop := Shop()).tools, budget=Budget(**limit)), "go")
    assert (result["stop_reason"], result["answer"]) == ("budget", "so far")
    assert detail in result["stop_detail"]
    assert len(shop.log) == result["usage"].tool_calls <= limit.get("tool_calls", 5)


def test_the_time_limit_ends_a_hung_tool(run):
    def hang() -> str:
        return threading.Event().wait()

    result = run(build_agent(ScriptedModel([call("hang"), "so far"]), [hang], budget=Budget(seconds=0.5)), "go")
    assert (result["stop_reason"], result["answer"]) == ("budget", "so far")


def test_a_plan_that_just_fits_is_done(run):
    model = ScriptedModel([plan(step("E1", "stock", sku="K7")), "40"])
    assert (
        run(build_agent(model, Shop().tools, strategy="rewoo", budget=Budget(model_calls=2)), "go")["stop_reason"]
        == "done"
    )


def test_with_no_call_left_the_answer_is_what_was_found(run):
    agent = build_agent(
        ScriptedModel(), Shop().tools, plan=plan(step("E1", "stock", sku="K7")), budget=Budget(model_calls=0)
    )
    result = run(agent, "go")
    assert result["stop_reason"] == "budget" and "-> 40" in result["answer"]


@pytest.mark.parametrize("limit", [-1, "3", float("nan"), True])
def test_a_bad_limit_is_refused(limit):
    with pytest.raises(AuthorError, match="tokens="):
        Budget(tokens=limit)
