"""Middleware around model calls: a turn of ReAct, which it sees as native calls, and every other role's call.

A planner's, solver's or judge's call has a prompt of its own rather than the conversation. So `before_model` and
`after_model` are shown that prompt as `messages`, and what they change in it lasts for the one call.
"""

import uuid
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar, cast

from langchain.agents.middleware import ExtendedModelResponse, ModelRequest, ModelResponse
from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, SystemMessage
from langchain_core.runnables import ensure_config
from langchain_core.tools import BaseTool
from langgraph.constants import TAG_NOSTREAM
from langgraph.graph.message import add_messages

from wayline.engine.model.dialects.base import TurnRequest
from wayline.engine.model.exchange import Refusal, Reply, Request, arrange, landmarks, read_reply, text_of
from wayline.engine.model.setup import Setup
from wayline.engine.run import internals
from wayline.engine.run.live_state import as_messages, update_of
from wayline.engine.run.meter import OutOfBudget
from wayline.engine.run.scope import Scope
from wayline.engine.tools.tool import Toolbox
from wayline.nodes.middleware import hooks
from wayline.nodes.middleware.hook_nodes import with_notes
from wayline.nodes.middleware.hooks import (
    AnyMiddleware,
    Hook,
    Inner,
    as_langchain_tools,
    as_toolbox,
    run_hook,
    run_wrapper,
    with_hook,
)
from wayline.nodes.react import PROBLEMS, WITHHELD, all_tools, new_call_id, take_turn, tools_to_send
from wayline.state.errors import AuthorError, ProviderError, ReplyError
from wayline.state.values import wire_name

T = TypeVar("T")
Attempt = Callable[[Scope, Request, Callable[[Reply], Any]], Awaitable[Any]]
Choose = Callable[[Toolbox, str | None], Toolbox]
"""Which tools to list, given those that middleware allows and the instructions that it leaves."""


@dataclass(frozen=True)
class ModelCalls:
    """Runs middleware's hooks and wrappers around a model call that is no turn of ReAct."""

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
        given = [middleware for middleware in self.given if hooks.applies_outside_turns(middleware)]
        # Without plans, the hooks around `respond` are nodes of the graph, and must not run here too.
        node = scope.config["metadata"]["langgraph_node"]
        has_nodes = not self.has_plans and request.role == "solver" and node == "respond"
        if not has_nodes and (before := with_hook("before_model", given)):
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
                # A plan is checked against the agent's tools, so it cannot use one that middleware adds to a request.
                allowed = as_toolbox(
                    [tool for tool in seen.tools if isinstance(tool, dict) or tool.name in every], every
                )
                withheld = frozenset(every.keys() - allowed.keys())
                tools = choose(allowed, request.instructions) if choose else allowed
                request = replace(request, offer=replace(offer, tools=tools))
                if offer.refit and tools != offer.tools:
                    request = offer.refit(request, tools)
            return cast("AIMessage", await attempt(scope, request, accept))

        every = self.tools if request.offer else Toolbox()
        wrappers = [
            middleware for middleware in with_hook("wrap_model_call", given) if hooks.wraps_call(middleware, request)
        ]
        reply = await through_wrappers(wrappers, scope, request, as_langchain_tools(every), send)
        after = [m for m in with_hook("after_model", given) if not has_nodes and hooks.sees_reply(m, request)]
        if after:
            messages = await _through_hooks(scope, after, "after_model", [*without_system(request), reply])
            if not messages or not isinstance(messages[-1], AIMessage):
                raise ReplyError("Middleware left no reply.")
            reply = messages[-1]
        for message, value in reversed(read):
            if (message.content, message.tool_calls) == (reply.content, reply.tool_calls):
                return value
        return parse(replace(read_reply(reply), withheld=withheld))


async def _through_hooks(
    scope: Scope, given: Sequence[AnyMiddleware], hook: Hook, messages: list[AnyMessage]
) -> list[AnyMessage]:
    """Return the messages as the hooks leave them. A hook that would end the run or ask again fails this call."""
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


async def wrap_turn(wrappers: Sequence[AnyMiddleware], setup: Setup, scope: Scope, asked: TurnRequest) -> AIMessage:
    """Take a ReAct turn inside `wrap_model_call`. It sees all tools, and a search narrows down those it leaves."""
    every, made = all_tools(setup, asked.state), list[AIMessage]()

    async def send(request: Request, seen: ModelRequest[Any]) -> AIMessage:
        allowed = as_toolbox(seen.tools, every)
        own = setup if request.model is asked.request.model else replace(setup, models={"executor": request.model})
        tools = tools_to_send(setup, asked.state, allowed, request.instructions)
        turn = TurnRequest(_as_conversation(request, seen, asked), tools, asked.state, seen.tool_choice)
        reply = await take_turn(own, scope.but(model_wrapper=None), turn)
        made.append(_without_withheld(reply, allowed.plus(tools), every, setup))
        return made[-1]

    reply = await through_wrappers(wrappers, scope, asked.request, as_langchain_tools(every), send)
    for original in made:
        reply = with_notes(reply, original)
    if not reply.tool_calls and not reply.text.strip():
        raise ReplyError("Middleware gave an empty reply.")
    calls = [{**call, "id": call["id"] or new_call_id()} for call in reply.tool_calls]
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
    """Mark a reply's calls of tools that middleware removed, so that none runs and no error or search names it."""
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


Send = Callable[[Request, ModelRequest[Any]], Awaitable[AIMessage]]
"""Makes the call. It gets the request as middleware has changed it, in our form and in LangChain's."""


async def through_wrappers(
    wrappers: Sequence[AnyMiddleware], scope: Scope, request: Request, tools: list[Any], send: Send
) -> AIMessage:
    """Send a request through the wrappers. They see only the user's instructions, so Wayline's rules stay intact."""
    seen = ModelRequest(
        model=cast("Any", request.model),
        messages=without_system(request),
        system_message=SystemMessage(request.instructions) if request.instructions else None,
        tools=tools,
        state=cast("Any", scope.run.live.values()),
        runtime=internals.runtime(scope.config),
    )
    tries = _ModelTries(request, send)
    handler: Inner = tries.send
    for middleware in reversed(wrappers):
        handler = partial(_layer, scope, middleware, handler, tries)
    try:
        response = await handler(seen)
    except Exception as error:
        if ours := next((failure for failure in tries.failures if failure.__cause__ is error), None):
            raise ours from error
        raise
    replies = [message for message in response.result if isinstance(message, AIMessage)]
    if len(response.result) != 1 or not replies:
        raise AuthorError("A wrap_model_call must give one AIMessage. To add others, use after_model.")
    if tries.refusal:
        raise tries.refusal
    if tries.given_up:
        raise ReplyError(f"{tries.given_up} gave up: {text_of(replies[0])}")
    return replies[0]


def without_system(request: Request) -> list[AnyMessage]:
    return [message for message in request.messages if message.type != "system"]


def rewritten(request: Request, instructions: str | None, messages: Sequence[AnyMessage]) -> Request:
    """Return the request with other instructions and messages, and with Wayline's own rules unchanged."""
    system = "".join(text_of(message) for message in request.messages[:1] if message.type == "system")
    rules = system.removeprefix(request.instructions or "").removeprefix("\n\n")
    places = {id(message): at for at, message in enumerate(without_system(request))}
    is_same_shape = len(places) == len(messages)
    task, opening = (
        messages[places[id(mark)]] if is_same_shape and id(mark) in places else None
        for mark in (request.task, request.opening)
    )
    if task is None and messages:  # nothing tells the worked examples from the question any more, so none is dropped
        opening = messages[0]
    whole = arrange([instructions, rules], messages)
    return replace(request, messages=whole, instructions=instructions, task=task, opening=opening)


class _ModelTries:
    """The innermost handler, and what went wrong in it."""

    def __init__(self, request: Request, send: Send) -> None:
        self._request, self._send = request, send
        self.failures: list[ProviderError] = []
        self.refusal: Refusal | None = None
        """Set if the last try was refused."""
        self.is_hidden = False
        self.given_up = ""
        """The middleware that made a reply of a failure, if no later try worked."""

    async def send(self, seen: ModelRequest[Any]) -> ModelResponse[Any]:
        """Make the call. Middleware gets the provider's own error, for its `retry_on`, and a refusal as a reply."""
        self.refusal, self.given_up = None, ""
        try:
            return ModelResponse([await self._send(self._changed(seen), seen)])
        except Refusal as refusal:
            self.refusal = refusal
            return ModelResponse([refusal.message or AIMessage("")])
        except ProviderError as failure:
            self.failures.append(failure)
            error = failure.__cause__ or failure
        raise error

    def _changed(self, seen: ModelRequest[Any]) -> Request:
        if seen.response_format is not None:
            raise AuthorError("Middleware cannot set response_format. Give the type as build_agent(output=...).")
        request = rewritten(self._request, seen.system_prompt, seen.messages)
        return replace(
            request,
            model=seen.model,
            options=request.options if seen.model is request.model else {},
            settings=seen.model_settings,
            is_hidden=self.is_hidden,
        )


def _is_hidden() -> bool:
    """Whether a wrapper has tagged the calls inside it as not for streaming, as redaction does."""
    config = ensure_config()
    return TAG_NOSTREAM in [*config["tags"], *getattr(config["callbacks"], "inheritable_tags", ())]


async def _layer(
    scope: Scope, middleware: AnyMiddleware, inner: Inner, tries: _ModelTries, request: ModelRequest[Any]
) -> ModelResponse[Any]:
    has_failed = False

    async def handler(request: ModelRequest[Any]) -> Any:
        nonlocal has_failed
        tries.is_hidden = tries.is_hidden or _is_hidden()
        has_failed = True  # and stays so if `inner` raises
        response = await inner(request)
        has_failed = False
        return response

    response = await run_wrapper(scope, middleware, "wrap_model_call", request, handler)
    if has_failed:
        tries.given_up = middleware.name
    if isinstance(response, ExtendedModelResponse):
        if command := response.command:
            if command.goto or command.graph:
                raise AuthorError(f"{middleware.name}.wrap_model_call gave a Command with a goto. It may only update.")
            await scope.run.live.update(scope.key, update_of(command), middleware.name)
        response = response.model_response
    if not isinstance(response, AIMessage | ModelResponse):
        raise AuthorError(f"{middleware.name}.wrap_model_call returned {response!r}. Return handler(request).")
    return ModelResponse([response]) if isinstance(response, AIMessage) else response
