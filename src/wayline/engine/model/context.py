"""Fit a request to the model's context: by its known size, and again when the provider says that it is too long."""

from dataclasses import replace

from langchain_core.messages import AnyMessage

from wayline.engine.model.briefing import without_oldest_results
from wayline.engine.model.messages import estimate, has_media, size_of, text_of
from wayline.engine.model.profile import profile_of
from wayline.engine.model.provider_errors import Overflow
from wayline.engine.model.reply import Reply
from wayline.engine.model.request import CallModel, Request
from wayline.engine.run.scope import Scope
from wayline.state.trace import Repair
from wayline.state.values import as_text, count_tokens, head_and_tail

_MOST_SHRINKS = 5


async def fit_context(inner: CallModel, scope: Scope, request: Request) -> Reply:
    profile = profile_of(request.model)
    size, shrinks = profile.context_tokens, 0
    while True:
        fitted = _fitted(scope, request, size)
        try:
            reply = await inner(scope, fitted)
        except Overflow:
            if (shrinks := shrinks + 1) > _MOST_SHRINKS or (scope.can_compact and scope.can_compact()):
                raise
            size = max(256, int(estimate(fitted.messages) * profile.token_ratio * 0.6))
            scope.log(Repair(text="The prompt was too long for the model, so it is sent again shorter."))
            continue
        if shrinks and not profile.is_context_declared and _is_mostly_text(request):
            profile.context_tokens = size
        return reply


def _is_mostly_text(request: Request) -> bool:
    """Say whether an overflow of this request shows how much text fits. If not, others must not be cut for it."""
    return not has_media(request.messages) and count_tokens(as_text(request.tools)) < estimate(request.messages)


def _fitted(scope: Scope, request: Request, size: int | None) -> Request:
    if size is None:
        return request
    limit = int(size * 0.9 / profile_of(request.model).token_ratio)
    messages = fit(request.messages, limit, request.opening or request.task)
    if messages is request.messages:
        return request
    scope.log(Repair(text=f"Trimmed the prompt to fit a context of about {size:,} tokens."))
    return replace(request, messages=messages)


def fit(messages: list[AnyMessage], limit: int, opening: AnyMessage | None) -> list[AnyMessage]:
    """Drop the worked examples before the `opening`, then earlier tasks' results, then shorten the longest texts.

    No exchange of the conversation is dropped: where there is enough of it to matter, it is compacted first.
    """
    excess = estimate(messages) - limit
    if excess <= 0:
        return messages
    head = [message for message in messages[:1] if message.type == "system"]
    at = next((i for i, message in enumerate(messages) if message is opening), len(head))
    examples = messages[len(head) : at]
    while examples and (excess > 0 or examples[0].type != "human"):
        excess -= size_of(examples.pop(0))
    kept = [*head, *examples, *(without_oldest_results(message, excess) for message in messages[at:])]
    excess = estimate(kept) - limit
    return _shorten(kept, excess) if excess > 0 else kept


def _shorten(messages: list[AnyMessage], excess: int) -> list[AnyMessage]:
    """Cut the middle out of every text over one common cap, so that parallel results share the room."""
    sizes = [0 if m.type == "system" or not isinstance(m.content, str) else size_of(m) for m in messages]
    cap = max(sizes)
    while cap > 64 and sum(max(0, size - cap - 16) for size in sizes) < excess:
        cap = cap * 9 // 10

    def cut(message: AnyMessage, size: int) -> AnyMessage:
        text = text_of(message)
        return message.model_copy(update={"content": head_and_tail(text, len(text) * cap // size)})

    return [cut(message, size) if size > cap else message for message, size in zip(messages, sizes, strict=True)]
