"""What requests to Claude need: marks for its prompt cache, and thinking that is still valid.

Claude binds its thinking to the tools and messages before it, and refuses it after anything else. So each reply notes
what it was written after, and its thinking goes back only after the very same. Other providers' reasoning is not bound,
and some insist on it, so it is left alone.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from langchain_core.language_models import BaseChatModel, LanguageModelLike
from langchain_core.messages import AIMessage, AnyMessage
from pydantic_core import to_json

from wayline.engine.model.exchange import CallModel, Reply, Request, blocks_of
from wayline.engine.model.profile import api_of, name_of, unbound, url_of
from wayline.engine.model.provider_errors import Refused
from wayline.engine.run.scope import Scope
from wayline.state.trace import Repair

BOUND_TO = "thinking_bound_to"
_BLOCKS = ("thinking", "redacted_thinking", "reasoning", "reasoning_content")
_FIELDS = ("reasoning_content", "reasoning_details", "send_back")
"""Where a compatible server's reply keeps it."""


def binds_thinking(model: LanguageModelLike) -> bool:
    return "claude" in name_of(model).lower() or type(model).__name__.startswith("ChatAnthropic")


async def keep_thinking_valid(inner: CallModel, scope: Scope, request: Request) -> Reply:
    if not binds_thinking(request.model):
        return await inner(scope, request)
    try:
        return await _call(inner, scope, request, keeps_any=True)
    except Refused as error:
        if "Invalid `signature`" not in str(error):
            raise
    scope.log(Repair(text="The provider refused the model's earlier thinking, so the call is sent again without it."))
    return await _call(inner, scope, request, keeps_any=False)


async def _call(inner: CallModel, scope: Scope, request: Request, *, keeps_any: bool) -> Reply:
    before = hashlib.blake2b(to_json(request.tools, fallback=str), digest_size=16)
    messages: list[AnyMessage] = []
    for message in request.messages:
        is_valid = keeps_any and message.response_metadata.get(BOUND_TO) == before.hexdigest()
        messages.append(_without_thinking(message) if isinstance(message, AIMessage) and not is_valid else message)
        before.update(_as_sent(messages[-1]))
    reply = await inner(scope, replace(request, messages=messages))
    reply.message.response_metadata[BOUND_TO] = before.hexdigest()
    return reply


def _as_sent(message: AnyMessage) -> bytes:
    calls = [(call["id"], call["name"], call["args"]) for call in getattr(message, "tool_calls", ())]
    return repr((message.type, message.content, calls, bool(message.additional_kwargs))).encode(errors="replace")


def _without_thinking(message: AIMessage) -> AIMessage:
    content = message.content
    if isinstance(content, list):
        content = [block for block in content if isinstance(block, str) or block.get("type") not in _BLOCKS]
    extra = {key: value for key, value in message.additional_kwargs.items() if key not in _FIELDS}
    return message.model_copy(update={"content": content, "additional_kwargs": extra})


_KEY = "cache_control"


_MARK = {_KEY: {"type": "ephemeral"}}


_LISTING = "Tools:\n"
"""How the paragraph opens that a planner is given before each task."""


def with_caching(request: Request) -> Request:
    """Mark the system prompt, a planner's tools, and the end of a conversation. That is three of the four allowed.

    A write to the cache costs extra, so the end of a prompt that nothing will follow is not marked.
    """
    if not _needs_marks(request.model) or _has_own_marks(request):
        return request
    first, *rest = request.messages
    has_system = first.type == "system"
    messages = [_marked_at_end(first) if has_system else first, *rest]
    if request.role == "planner":
        listed = [n for n, message in enumerate(messages) if message.type == "human" and _opens_with_tools(message)]
        if listed:
            messages[listed[-1]] = _marked_after_tools(messages[listed[-1]])
        return replace(request, messages=messages)
    is_conversation = bool(request.tools) or any(message.type == "ai" for message in rest)
    if has_system and not is_conversation:
        return replace(request, messages=messages)
    return replace(request, messages=messages, options={**request.options, **_moving_mark(request)})


def _needs_marks(model: LanguageModelLike) -> bool:
    """A model with fallbacks gets none, since another provider's client may be given the same request."""
    client = unbound(model)
    if "claude" not in name_of(client).lower() or not isinstance(client, BaseChatModel):
        return False
    return api_of(client) == "anthropic" or hasattr(client, "openrouter_api_base") or "openrouter.ai" in url_of(client)


def _has_own_marks(request: Request) -> bool:
    client = unbound(request.model)
    settings = [getattr(client, "model_kwargs", None), getattr(client, "extra_body", None), request.options]
    settings.append(getattr(request.model, "kwargs", None))  # from `.bind(...)`
    return _holds_mark(
        [settings, request.tools, request.tool_extras, [message.content for message in request.messages]]
    )


def _holds_mark(value: object) -> bool:
    if isinstance(value, Mapping):
        return _KEY in value or any(_holds_mark(inner) for key, inner in value.items() if key != "properties")
    return isinstance(value, list | tuple) and any(map(_holds_mark, value))


def _moving_mark(request: Request) -> dict[str, Any]:
    """At the top of a request, a mark stands for one on its last block."""
    if api_of(request.model) != "openai":
        return _MARK
    given = request.options.get("extra_body") or getattr(request.model, "kwargs", {}).get("extra_body")
    return {"extra_body": {**(given or getattr(request.model, "extra_body", None) or {}), **_MARK}}


def _marked_at_end(message: AnyMessage) -> AnyMessage:
    *others, last = blocks_of(message)
    return message.model_copy(update={"content": [*others, {**last, **_MARK}]})


def _opens_with_tools(message: AnyMessage) -> bool:
    return any(block.get("text", "").startswith(_LISTING) for block in blocks_of(message)[:1])


def _marked_after_tools(message: AnyMessage) -> AnyMessage:
    first, *others = blocks_of(message)
    tools, gap, task = first["text"].partition("\n\n")
    after = [{**first, "text": task}] if task.strip() else []
    return message.model_copy(update={"content": [{"type": "text", "text": tools + gap, **_MARK}, *after, *others]})
