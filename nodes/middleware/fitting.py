"""Fit a list of middleware to an agent, or refuse it. A guard that could not hold must not be let through."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from langchain.agents.middleware import AgentMiddleware

from wayline.nodes.middleware import kinds
from wayline.nodes.middleware.hook_nodes import hook_nodes
from wayline.nodes.middleware.hooks import AnyMiddleware, having
from wayline.nodes.middleware.model_calls import ModelCalls
from wayline.nodes.middleware.reviews import EachCall
from wayline.nodes.middleware.tool_calls import meter_tools, wrap_call
from wayline.nodes.middleware.turns import wrap_turn
from wayline.nodes.setup import Middleware, Setup
from wayline.nodes.tools.toolbox import Toolbox
from wayline.state.errors import AuthorError


def checked(given: object) -> list[AnyMiddleware]:
    if not isinstance(given, Sequence):
        raise AuthorError("middleware is a list. For one, write [middleware].")
    for middleware in given:
        if not isinstance(middleware, AgentMiddleware):
            raise AuthorError(
                f"{middleware!r} is not middleware. Give an instance of LangChain's AgentMiddleware, or a function "
                "with one of its decorators, such as @wrap_tool_call."
            )
    for name, count in Counter(middleware.name for middleware in given).items():
        if count > 1:
            raise AuthorError(f"Two middleware are named {name!r}. Leave one out, or give its class another name.")
    return list(given)


def fitted(setup: Setup, given: Sequence[AnyMiddleware]) -> Setup:
    for middleware in given:
        if setup.has_plans and (problem := kinds.problem_under_plans(middleware)):
            raise AuthorError(
                f"{middleware.name} cannot be used under {setup.strategy.name!r}: it {problem}, or use 'react'."
            )
    if any(isinstance(middleware, kinds.SEARCHES_TOOLS) for middleware in given):
        setup = replace(setup, max_tools=None)
    each_call = [EachCall(m) if isinstance(m, kinds.ASKS_PEOPLE) else m for m in given]
    around_turns = having("wrap_model_call", given)
    sees_calls = around_turns or having("before_model", given) or having("after_model", given)
    own_tools = Toolbox.of(tool for middleware in given for tool in getattr(middleware, "tools", ())).keys()
    metering = (partial(meter_tools, own_tools),) if own_tools else ()
    fit = Middleware(
        tuple(given),
        tool_names=frozenset(own_tools),
        tool_wrappers=(*_tool_wrappers(each_call if setup.has_plans else given), *metering),
        wrappers_below=_tool_wrappers([m for m in each_call if not isinstance(m, kinds.SEARCHES_TOOLS)]),
        model_wrapper=ModelCalls(given, setup.tools, setup.has_plans) if sees_calls else None,
        turn_wrapper=partial(wrap_turn, around_turns) if sees_calls else None,
        **hook_nodes(given, setup),
    )
    return replace(setup, middleware=fit)


def _tool_wrappers(given: Sequence[AnyMiddleware]) -> tuple[Callable[..., Any], ...]:
    wrappers = having("wrap_tool_call", given)
    return (partial(wrap_call, wrappers),) if wrappers else ()
