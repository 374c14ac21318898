"""`HumanInTheLoopMiddleware` for calls that are in no reply of the model's: a plan's, and a subagent's."""

import copy
from collections.abc import Callable
from typing import Any

from langchain.agents.middleware import HumanInTheLoopMiddleware, ToolCallRequest
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.runtime import get_runtime


class EachCall(HumanInTheLoopMiddleware[Any, Any, Any]):
    """Shows the middleware each call as a reply of its own, so it asks in its usual shapes."""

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
