"""Ask for prompt caching where it has to be asked for: Claude caches only up to a mark."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from langchain_core.language_models import BaseChatModel, LanguageModelLike
from langchain_core.messages import AnyMessage

from wayline.nodes.model.clients import api_of, unbound, url_of
from wayline.nodes.model.profile import name_of
from wayline.nodes.model.request import Request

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


def _blocks(message: AnyMessage) -> list[dict[str, Any]]:
    content = [message.content] if isinstance(message.content, str) else message.content
    return [{"type": "text", "text": block} if isinstance(block, str) else block for block in content]


def _marked_at_end(message: AnyMessage) -> AnyMessage:
    *others, last = _blocks(message)
    return message.model_copy(update={"content": [*others, {**last, **_MARK}]})


def _opens_with_tools(message: AnyMessage) -> bool:
    return any(block.get("text", "").startswith(_LISTING) for block in _blocks(message)[:1])


def _marked_after_tools(message: AnyMessage) -> AnyMessage:
    first, *others = _blocks(message)
    tools, gap, task = first["text"].partition("\n\n")
    after = [{**first, "text": task}] if task.strip() else []
    return message.model_copy(update={"content": [{"type": "text", "text": tools + gap, **_MARK}, *after, *others]})
