"""Make a request fit its model's context, or refuse it. The question itself is never shortened.

What may give way is worked examples, tools' results and the conversation before the task.
"""

import re
from dataclasses import replace

from langchain_core.messages import AnyMessage

from wayline.engine.model.briefing import without_oldest_results
from wayline.engine.model.exchange import (
    BACKGROUND,
    CallModel,
    Reply,
    Request,
    estimate,
    has_media,
    size_of,
    start_of_turn,
    text_of,
)
from wayline.engine.model.profile import name_of, profile_of, unbound
from wayline.engine.model.provider_errors import Overflow
from wayline.engine.run.meter import Tallies
from wayline.engine.run.scope import Scope
from wayline.state.errors import ReplyError
from wayline.state.trace import Repair
from wayline.state.values import as_text, count_tokens, head_and_tail

_MOST_SHRINKS = 5


class QuestionTooLong(ReplyError):
    """A question does not fit the model's context. Whoever asked it fails, as after any call with no usable reply."""


class CutByServer(Overflow):
    """The server answered a prompt of which it had read only a part."""

    def __init__(self, read: int) -> None:
        super().__init__(
            f"The server read only {read:,} tokens of it. Raise the server's context size "
            "(Ollama: OLLAMA_CONTEXT_LENGTH or num_ctx; llama.cpp: --ctx-size)."
        )
        self.read = read


async def fit_context(inner: CallModel, scope: Scope, request: Request) -> Reply:
    """Trim the request to the context, and further after each overflow, until only the question is left."""
    profile = profile_of(request.model)
    size, shrinks = profile.context_tokens, 0
    fitted = _fitted(scope, request, size)
    is_tight = fitted is not request and profile.is_context_declared  # a size that was learned is only a guess
    if size and is_tight and estimate(fitted.messages) * min(profile.token_ratio, 1) > size:
        raise _too_long(fitted, f"The context holds {size:,}.")
    while True:
        try:
            reply = await inner(scope, fitted)
            break
        except Overflow as overflow:
            if scope.can_compact and scope.can_compact():
                raise
            sent = estimate(fitted.messages)
            size = max(256, int(sent * profile.token_ratio * 0.6))
            size = min(size, overflow.read) if isinstance(overflow, CutByServer) else size
            fitted, shrinks = _fitted(scope, request, size), shrinks + 1
            if shrinks > _MOST_SHRINKS or not _is_worth_sending(estimate(fitted.messages), sent, overflow):
                raise _too_long(fitted, str(overflow)) from overflow
            scope.log(Repair(text="The prompt was too long for the model, so it is sent again shorter."))
    if shrinks and not profile.is_context_declared and _is_mostly_text(request):
        profile.context_tokens = max(size or 0, estimate(fitted.messages))
    return reply


def _is_worth_sending(tokens: int, sent: int, overflow: Overflow) -> bool:
    """Return whether a shorter request may fit. A server that cuts is not given another that it might cut unseen."""
    return tokens <= overflow.read if isinstance(overflow, CutByServer) else tokens < sent


def _too_long(request: Request, reason: str) -> QuestionTooLong:
    return QuestionTooLong(
        f"The question does not fit the context of {name_of(unbound(request.model))}: it has about "
        f"{estimate(request.messages):,} tokens. {reason} Ask it in parts, or use a model with a larger context."
    )


def _is_mostly_text(request: Request) -> bool:
    """Say whether an overflow of this request shows how much text fits. If not, others must not be cut for it."""
    return not has_media(request.messages) and count_tokens(as_text(request.tools)) < estimate(request.messages)


def _fitted(scope: Scope, request: Request, size: int | None) -> Request:
    """Return the request itself if it fits, and else a copy that is trimmed as far as it needs and may be."""
    if size is None:
        return request
    limit = int(size * 0.9 / profile_of(request.model).token_ratio)
    if (tokens := estimate(request.messages)) <= limit:
        return request
    if request.is_all_question:
        return replace(request)
    task = scope.run.state.values().get("goal") if scope.run.state else None
    messages = _trimmed(request.messages, limit, request.opening or request.task, task)
    if estimate(messages) < tokens:
        scope.log(Repair(text=f"Trimmed the prompt to fit a context of about {size:,} tokens."))
    return replace(request, messages=messages)


def _trimmed(messages: list[AnyMessage], limit: int, opening: AnyMessage | None, task: str | None) -> list[AnyMessage]:
    """Drop the worked examples before the `opening`, then earlier tasks' results, then shorten the longest background.

    No exchange of the conversation is dropped: where there is enough of it to matter, it is compacted first.
    """
    excess = estimate(messages) - limit
    head = [message for message in messages[:1] if message.type == "system"]
    at = next((i for i, message in enumerate(messages) if message is opening), len(head))
    examples = messages[len(head) : at]
    while examples and (excess > 0 or examples[0].type != "human"):
        excess -= size_of(examples.pop(0))
    kept = [*head, *examples, *(without_oldest_results(message, excess) for message in messages[at:])]
    excess = estimate(kept) - limit
    return _shortened(kept, _background(kept, task), excess) if excess > 0 else kept


def _background(messages: list[AnyMessage], task: str | None) -> list[list[str]]:
    """Return, for each message, the texts in it that are no part of the question.

    From the task's turn on, a user's message is all question, but for the texts that its notes name.
    """
    said = {at: m for at, m in enumerate(messages) if m.type == "human" and BACKGROUND not in m.response_metadata}
    asks_task = [at for at, message in said.items() if task and text_of(message).rstrip().endswith(task)]
    turn = start_of_turn(messages, max(asks_task, default=0))
    found: list[list[str]] = []
    for at, message in enumerate(messages):
        if message.type == "system" or not isinstance(message.content, str):
            found.append([])
        elif message.type == "human" and at >= turn:
            found.append([text for text in message.response_metadata.get(BACKGROUND, ()) if text in message.content])
        else:
            found.append([message.content])
    return found


def _shortened(messages: list[AnyMessage], background: list[list[str]], excess: int) -> list[AnyMessage]:
    """Cut the middle out of each background text over one common cap, so that parallel results share the room."""
    sizes = [count_tokens(text) for texts in background for text in texts]
    cap = max(sizes, default=0)
    while cap > 64 and sum(max(0, size - cap - 16) for size in sizes) < excess:
        cap = cap * 9 // 10

    def cut(message: AnyMessage, texts: list[str]) -> AnyMessage:
        for text in texts:
            if (size := count_tokens(text)) > cap:
                content = text_of(message).replace(text, head_and_tail(text, len(text) * cap // size), 1)
                message = message.model_copy(update={"content": content})
        return message

    return [cut(message, texts) for message, texts in zip(messages, background, strict=True)]


_CJK = "\u2e80-\u9fff\uac00-\ud7af"
_WORD = re.compile(rf"[{_CJK}]{{1,3}}|[0-9]{{1,3}}|[^\s\x00-@\[-`{{-\x7f{_CJK}]{{1,16}}")
"""A word, or as much of a number or of unspaced text as one token holds under the most thrifty tokenizers."""
_SMALLEST_CONTEXT = 1000


def was_cut(request: Request, read: int, cached: int, tallies: Tallies) -> bool:
    """Return whether the prompt size that a server reports shows that it has left out part of the prompt.

    Our estimate can be three times too high, so it proves nothing alone. A cut shows as a count that stops exactly at
    the size of a context, or as fewer tokens than the prompt has words.
    """
    messages, ratio = request.messages, min(profile_of(request.model).token_ratio, 1)
    expected = tallies.sum("tokens", size_of, messages)
    if not _SMALLEST_CONTEXT < read < 0.9 * expected:
        return False
    if fills_a_context(request, read) and read < 0.9 * expected * ratio:
        return True
    return read + cached < 0.9 * tallies.sum("words", _words, messages) and not _is_only_the_new_part(messages, read)


def fills_a_context(request: Request, read: int) -> bool:
    """Return whether a count is the model's context size or a power of two, or one short of that."""
    known = profile_of(request.model).context_tokens
    return any(size == known or (size >= 2048 and size.bit_count() == 1) for size in (read, read + 1))


def _is_only_the_new_part(messages: list[AnyMessage], read: int) -> bool:
    """Return whether a count fits what was added since the last request. Some servers leave out what was cached."""
    last_reply = max((at for at, message in enumerate(messages) if message.type == "ai"), default=0)
    new_parts = [messages[last_reply:], messages[last_reply + 1 :]] if last_reply else []  # the reply may be cached too
    return any(0.9 * sum(map(_words, part)) <= read <= 2 * estimate(part) for part in new_parts)


def _words(message: AnyMessage) -> int:
    """Count a message's words. Those of a system message do not count, since it is the likeliest to be cached."""
    return 0 if message.type == "system" else len(_WORD.findall(text_of(message)))
