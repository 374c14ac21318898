"""Claude binds its thinking to the tools and messages before it, and refuses it after anything else.

So each such reply notes what it was written after, and its thinking goes back only after the very same. Other
providers' reasoning is not bound, and some insist on it, so it is left alone.
"""

import hashlib
from dataclasses import replace

from langchain_core.language_models import LanguageModelLike
from langchain_core.messages import AIMessage, AnyMessage
from pydantic_core import to_json

from wayline.engine.model.profile import name_of
from wayline.engine.model.provider_errors import Refused
from wayline.engine.model.reply import Reply
from wayline.engine.model.request import CallModel, Request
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
