"""Middleware around every model call that is not a turn of ReAct: planner, steps, solver, judge and the rest.

Such a call has a prompt of its own rather than the conversation. So `before_model` and `after_model` are shown that
prompt as `messages`, and what they change in it lasts for the one call.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar, cast

from langchain.agents.middleware import ModelRequest
from langchain_core.messages import AIMessage, AnyMessage
from langchain_core.tools import BaseTool
from langgraph.graph.message import add_messages

from wayline.nodes.middleware import kinds
from wayline.nodes.middleware.hooks import AnyMiddleware, Hook, having, run_hook
from wayline.nodes.middleware.model_wrappers import rewritten, through_wrappers, without_system
from wayline.nodes.middleware.toolboxes import all_shown, chosen
from wayline.nodes.model.messages import text_of
from wayline.nodes.model.reply import Reply, read_reply
from wayline.nodes.model.request import Request
from wayline.nodes.runtime.live_state import as_messages
from wayline.nodes.runtime.meter import OutOfBudget
from wayline.nodes.runtime.scope import Scope
from wayline.nodes.tools.toolbox import Toolbox
from wayline.state.errors import ReplyError

T = TypeVar("T")
Attempt = Callable[[Scope, Request, Callable[[Reply], Any]], Awaitable[Any]]
Choose = Callable[[Toolbox, str | None], Toolbox]
"""Which tools to list, given those that middleware allows and the instructions that it leaves."""


@dataclass(frozen=True)
class ModelCalls:
    given: Sequence[AnyMiddleware]
    tools: Toolbox
    has_plans: bool

    async def __call__(
        self,
        attempt: Attempt,
        scope: Scope,
        request: Request,
        parse: Callable[[Reply], T],
        choose: Choose | None = None,
    ) -> T:
        given = [middleware for middleware in self.given if kinds.concerns(middleware)]
        # Without plans, the hooks around `respond` are nodes of the graph, and must not run here too.
        has_nodes = not self.has_plans and request.role == "solver" and _node(scope) == "respond"
        if not has_nodes and (before := having("before_model", given)):
            messages = await _through_hooks(scope, before, "before_model", without_system(request))
            request = rewritten(request, request.instructions, messages)
        read: list[tuple[AIMessage, T]] = []
        withheld: frozenset[str] = frozenset()

        def accept(reply: Reply) -> AIMessage:
            read.append((reply.message.model_copy(deep=True), parse(replace(reply, withheld=withheld))))
            return reply.message

        async def send(request: Request, seen: ModelRequest[Any]) -> AIMessage:
            nonlocal withheld
            if offer := request.offer:
                allowed = chosen([tool for tool in seen.tools if self._is_known(tool)], every)
                withheld = frozenset(every.keys() - allowed.keys())
                tools = choose(allowed, request.instructions) if choose else allowed
                request = replace(request, offer=replace(offer, tools=tools))
                if offer.refit and tools != offer.tools:
                    request = offer.refit(request, tools)
            return cast("AIMessage", await attempt(scope, request, accept))

        every = self.tools if request.offer else Toolbox()
        wrappers = [middleware for middleware in having("wrap_model_call", given) if kinds.wraps(middleware, request)]
        reply = await through_wrappers(wrappers, scope, request, all_shown(every), send)
        after = [m for m in having("after_model", given) if not has_nodes and kinds.reviews(m, request)]
        if after:
            reply = _last_reply(await _through_hooks(scope, after, "after_model", [*without_system(request), reply]))
        for message, value in reversed(read):
            if (message.content, message.tool_calls) == (reply.content, reply.tool_calls):
                return value
        return parse(replace(read_reply(reply), withheld=withheld))

    def _is_known(self, tool: BaseTool | dict[str, Any]) -> bool:
        """A plan is checked against the agent's tools, so it cannot use one that middleware adds to a request."""
        return isinstance(tool, dict) or tool.name in self.tools


def _node(scope: Scope) -> str:
    return str(scope.config["metadata"]["langgraph_node"])


async def _through_hooks(
    scope: Scope, given: Sequence[AnyMiddleware], hook: Hook, messages: list[AnyMessage]
) -> list[AnyMessage]:
    """The messages as the hooks leave them. A hook that would end the run, or ask again, makes this call fail."""
    messages = cast("list[AnyMessage]", as_messages([message.model_copy() for message in messages]))
    for middleware in given:
        update = await run_hook(scope, middleware, hook, {**scope.run.live.values(), "messages": messages})
        jump, changes = update.pop("jump_to", None), update.pop("messages", [])
        messages = cast("list[AnyMessage]", add_messages(cast("Any", messages), changes))
        if not isinstance(middleware, kinds.REDACTS):  # its state is about the conversation's messages
            await scope.run.live.update(scope.key, update, middleware.name)
        if (jump, hook) in (("end", "before_model"), ("model", "after_model")):
            said = text_of(messages[-1]) if changes else ""
            error = OutOfBudget if isinstance(middleware, kinds.LIMITS) else ReplyError
            raise error(f"{middleware.name} stopped the call. {said}".strip())
        if jump:
            break
    return messages


def _last_reply(messages: list[AnyMessage]) -> AIMessage:
    reply = messages[-1] if messages else None
    if not isinstance(reply, AIMessage):
        raise ReplyError("Middleware left no reply.")
    return reply
