"""Attach a list of middleware to an agent, or refuse it. A guard that could not hold must not be let through."""

import copy
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from langchain.agents.middleware import AgentMiddleware, HumanInTheLoopMiddleware, ToolCallRequest
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.runtime import get_runtime

from wayline.engine.model.setup import Middleware, Setup
from wayline.engine.tools.tool import Toolbox
from wayline.nodes.middleware import hooks
from wayline.nodes.middleware.hook_nodes import hook_nodes
from wayline.nodes.middleware.hooks import AnyMiddleware, with_hook
from wayline.nodes.middleware.model_calls import ModelCalls, wrap_turn
from wayline.nodes.middleware.tool_calls import meter_tools, wrap_call
from wayline.state.errors import AuthorError


def check_middleware(given: object) -> list[AnyMiddleware]:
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


def attach_middleware(setup: Setup, given: Sequence[AnyMiddleware]) -> Setup:
    for middleware in given:
        if setup.has_plans and (problem := hooks.problem_under_plans(middleware)):
            raise AuthorError(
                f"{middleware.name} cannot be used under {setup.strategy.name!r}: it {problem}, or use 'react'."
            )
    if any(isinstance(middleware, hooks.SEARCHES_TOOLS) for middleware in given):
        setup = replace(setup, max_tools=None)
    each_call = [EachCall(m) if isinstance(m, hooks.ASKS_PEOPLE) else m for m in given]
    around_turns = with_hook("wrap_model_call", given)
    sees_calls = around_turns or with_hook("before_model", given) or with_hook("after_model", given)
    own_tools = Toolbox.of(tool for middleware in given for tool in getattr(middleware, "tools", ())).keys()
    metering = (partial(meter_tools, own_tools),) if own_tools else ()
    fit = Middleware(
        tuple(given),
        tool_names=frozenset(own_tools),
        tool_wrappers=(*_tool_wrappers(each_call if setup.has_plans else given), *metering),
        wrappers_below=_tool_wrappers([m for m in each_call if not isinstance(m, hooks.SEARCHES_TOOLS)]),
        model_wrapper=ModelCalls(given, setup.tools, setup.has_plans) if sees_calls else None,
        turn_wrapper=partial(wrap_turn, around_turns) if sees_calls else None,
        **hook_nodes(given, setup),
    )
    return replace(setup, middleware=fit)


def _tool_wrappers(given: Sequence[AnyMiddleware]) -> tuple[Callable[..., Any], ...]:
    wrappers = with_hook("wrap_tool_call", given)
    return (partial(wrap_call, wrappers),) if wrappers else ()


class EachCall(HumanInTheLoopMiddleware[Any, Any, Any]):
    """Shows `HumanInTheLoopMiddleware` each call of a plan as a reply of its own, so it asks in its usual form."""

    def __init__(self, given: HumanInTheLoopMiddleware[Any, Any, Any]) -> None:
        self._given = copy.copy(given)
        self._given.edit_notice = self.edit_notice = None  # it would go before a result that a plan takes as data

    @property
    def name(self) -> str:
        return self._given.name

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        reviewed = self._reviewed(request)
        return reviewed if isinstance(reviewed, ToolMessage) else self._given.wrap_tool_call(reviewed, handler)

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        reviewed = self._reviewed(request)
        return reviewed if isinstance(reviewed, ToolMessage) else await self._given.awrap_tool_call(reviewed, handler)

    def _reviewed(self, request: ToolCallRequest) -> ToolCallRequest | ToolMessage:
        reply = AIMessage("", tool_calls=[request.tool_call])
        state: Any = {**request.state, "messages": [*request.state["messages"], reply]}
        update = self._given.after_model(state, get_runtime()) or {}
        answers = [message for message in update.pop("messages", []) if isinstance(message, ToolMessage)]
        return answers[0] if answers else request.override(state={**state, **update})
