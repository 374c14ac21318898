"""The end of the model chain: mark what to cache, hand the request to LangChain, and listen to the reply."""

from dataclasses import replace
from functools import partial
from typing import Any, cast

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableBinding, RunnableConfig
from langchain_core.runnables.config import merge_configs
from langchain_core.tools import BaseTool, StructuredTool
from langgraph.constants import TAG_NOSTREAM

from wayline.engine.model.claude import (
    with_caching,
)
from wayline.engine.model.profile import Bound, name_of, profile_of
from wayline.engine.model.provider_errors import Refused
from wayline.engine.model.reply import Reply, read_reply
from wayline.engine.model.request import Request
from wayline.engine.model.streaming import tap_for
from wayline.engine.run.scope import Scope
from wayline.engine.run.sync_async import TimeUp, within

GRACE = 15.0
"""Seconds that the call for the best answer so far may take beyond the time budget."""


async def send(scope: Scope, request: Request) -> Reply:
    if request.settings:
        request = replace(request, options={**request.options, **request.settings})
    request = with_caching(request)
    (model, options), tap = _bound(request), tap_for(scope.run, request)
    tags = [] if request.verbatim and scope.run.is_top_level and not request.is_hidden else [TAG_NOSTREAM]
    own: RunnableConfig = {"callbacks": [tap], "metadata": {"wayline_role": request.role}, "tags": tags}
    config = merge_configs(scope.config, own)
    seconds = scope.run.meter.seconds_left()
    if seconds is not None and request.reserve:
        seconds += GRACE
    try:
        message = await within(
            seconds,
            partial(model.invoke, request.messages, config, **options),
            partial(model.ainvoke, request.messages, config, **options),
        )
    except TimeUp:
        tap.closed = True
        raise scope.run.meter.out_of_time() from None
    reply = read_reply(message if isinstance(message, AIMessage) else AIMessage(message), tap.calls())
    profile = profile_of(request.model)
    profile.is_weak |= tap.saw_weak_model
    profile.learn_from(reply)
    return reply


def _bound(request: Request) -> Bound:
    """What to invoke for the request's tools and options."""
    if not request.tools:
        return request.model, request.options
    bindings, key = (
        profile_of(request.model).bindings,
        (*map(id, request.tools), repr((request.options, request.tool_extras))),
    )
    if binding := bindings.get(key):
        return binding[0]
    try:
        bound = cast("BaseChatModel", request.model).bind_tools(
            [_with_extras(request, tool) for tool in request.tools], **request.options
        )
    except (NotImplementedError, AttributeError, TypeError) as error:
        raise Refused(f"The model {name_of(request.model)} does not support tool calls.") from error
    if len(bindings) > 32:
        bindings.clear()
    found: Bound = bound, {}
    if isinstance(bound, RunnableBinding) and not (bound.config or bound.config_factories):
        found = bound.bound, bound.kwargs  # the binding would only merge the config again, on every call
    bindings[key] = found, request.tools
    return found


def _with_extras(request: Request, declaration: dict[str, Any]) -> dict[str, Any] | BaseTool:
    """Providers' clients read `extras` only from a LangChain tool."""
    function = declaration.get("function", {})
    if not (extras := request.tool_extras.get(function.get("name", ""))):
        return declaration
    return StructuredTool(
        name=function["name"], description=function["description"], args_schema=function["parameters"], extras=extras
    )
