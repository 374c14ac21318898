"""Middleware around model calls: a turn of ReAct, which it sees as native calls, and every other role's call.

A planner's, solver's or judge's call has a prompt of its own rather than the conversation. So `before_model` and
`after_model` are shown that prompt as `messages`, and what they change in it lasts for the one call.
"""

import uuid
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar, cast

from langchain.agents.middleware import ModelRequest
from langchain_core.messages import AIMessage, AnyMessage, HumanMessage
from langchain_core.tools import BaseTool
from langgraph.graph.message import add_messages

from wayline.engine.model.dialects.asking import TurnRequest
from wayline.engine.model.messages import text_of
from wayline.engine.model.reply import Reply, read_reply
from wayline.engine.model.request import Request, landmarks
from wayline.engine.model.setup import Setup
from wayline.engine.run.live_state import as_messages
from wayline.engine.run.meter import OutOfBudget
from wayline.engine.run.scope import Scope
from wayline.engine.tools.tool import wire_name
from wayline.engine.tools.toolbox import Toolbox
from wayline.nodes.middleware import hooks
from wayline.nodes.middleware.conversation import with_notes
from wayline.nodes.middleware.hooks import AnyMiddleware, Hook, all_shown, chosen, having, run_hook
from wayline.nodes.middleware.model_wrappers import rewritten, through_wrappers, without_system
from wayline.nodes.turns import PROBLEMS, WITHHELD, all_tools, take_turn, tools_to_send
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
        given = [middleware for middleware in self.given if hooks.concerns(middleware)]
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
        wrappers = [middleware for middleware in having("wrap_model_call", given) if hooks.wraps(middleware, request)]
        reply = await through_wrappers(wrappers, scope, request, all_shown(every), send)
        after = [m for m in having("after_model", given) if not has_nodes and hooks.reviews(m, request)]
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
        if not isinstance(middleware, hooks.REDACTS):  # its state is about the conversation's messages
            await scope.run.live.update(scope.key, update, middleware.name)
        if (jump, hook) in (("end", "before_model"), ("model", "after_model")):
            said = text_of(messages[-1]) if changes else ""
            error = OutOfBudget if isinstance(middleware, hooks.LIMITS) else ReplyError
            raise error(f"{middleware.name} stopped the call. {said}".strip())
        if jump:
            break
    return messages


def _last_reply(messages: list[AnyMessage]) -> AIMessage:
    reply = messages[-1] if messages else None
    if not isinstance(reply, AIMessage):
        raise ReplyError("Middleware left no reply.")
    return reply


async def wrap_turn(wrappers: Sequence[AnyMiddleware], setup: Setup, scope: Scope, asked: TurnRequest) -> AIMessage:
    """Middleware chooses among all the tools. If it leaves too many, a search chooses among those."""
    every, made = all_tools(setup, asked.state), list[AIMessage]()

    async def send(request: Request, seen: ModelRequest[Any]) -> AIMessage:
        allowed = chosen(seen.tools, every)
        own = setup if request.model is asked.request.model else replace(setup, models={"executor": request.model})
        tools = tools_to_send(setup, asked.state, allowed, request.instructions)
        turn = TurnRequest(_as_conversation(request, seen, asked), tools, asked.state, seen.tool_choice)
        reply = await take_turn(own, scope.but(model_wrapper=None), turn)
        made.append(_without_withheld(reply, allowed.plus(tools), every, setup))
        return made[-1]

    reply = await through_wrappers(wrappers, scope, asked.request, all_shown(every), send)
    for original in made:
        reply = with_notes(reply, original)
    if not reply.tool_calls and not reply.text.strip():
        raise ReplyError("Middleware gave an empty reply.")
    calls = [{**call, "id": call["id"] or uuid.uuid4().hex[:9]} for call in reply.tool_calls]
    is_used = any(message.id == reply.id for message in asked.state["messages"])  # as a cache's reply may be
    return reply.model_copy(
        update={"id": str(uuid.uuid4()) if is_used or not reply.id else reply.id, "tool_calls": calls}
    )


def _as_conversation(request: Request, seen: ModelRequest[Any], asked: TurnRequest) -> Request:
    if not any(message.type == "human" for message in request.messages):  # trimmed away, but providers need one
        request = rewritten(
            request, request.instructions, [HumanMessage(asked.state["goal"]), *without_system(request)]
        )
    extras = {wire_name(tool.name): tool.extras for tool in seen.tools if isinstance(tool, BaseTool) and tool.extras}
    return replace(request, **landmarks(request.messages), tool_extras=extras)


def _without_withheld(reply: AIMessage, allowed: Toolbox, every: Toolbox, setup: Setup) -> AIMessage:
    """A tool that middleware took out of the request does not run, and no error or search names it."""
    if not (withheld := [name for name in every if name not in allowed]):
        return reply
    notes = reply.response_metadata
    for call in reply.tool_calls:
        tool = every.find(call["name"]) or allowed.find(call["name"])
        if tool is None or tool.name in withheld:
            notes[PROBLEMS] = {**notes.get(PROBLEMS, {}), call["id"]: allowed.unknown(call["name"])}
        elif setup.catalog and tool.name == setup.catalog.finder_name:
            notes[WITHHELD] = withheld
    return reply
