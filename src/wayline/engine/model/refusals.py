"""A provider's refusal of one request's content: it fails the part of a run that asked, and not the whole run."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import TypeVar

from langchain_core.messages import AnyMessage, HumanMessage

from wayline.engine.model.chain import call_model
from wayline.engine.model.exchange import Refusal, Request
from wayline.engine.model.provider_errors import Blocked, Refused
from wayline.engine.run.branches import once
from wayline.engine.run.entries import Result
from wayline.engine.run.scope import Scope
from wayline.state.errors import ProviderError, ReplyError
from wayline.state.trace import Repair

T = TypeVar("T")


@asynccontextmanager
async def blocked_as_refusal(scope: Scope) -> AsyncIterator[None]:
    """Raise `Refusal`, as for a model that declines, in place of a provider's error about what one request says."""
    try:
        yield
    except (Blocked, Refused) as error:
        if isinstance(error, Refused):
            request, error.request = error.request, None  # so that no caller further out asks again
            if not (request and await _takes_other_content(scope, request)):
                raise
        raise Refusal(str(error)) from error


async def _takes_other_content(scope: Scope, request: Request) -> bool:
    """Return whether the endpoint answers the same request with a harmless question in it.

    Some providers give one status and one type to a filtered text, a bad setting and an empty account.
    """
    scope.log(Repair(text="The endpoint refused a request. Asking it a harmless question, to see if it takes any."))
    messages: list[AnyMessage] = [message for message in request.messages if message.type == "system"]
    messages.append(HumanMessage("Say OK."))
    try:
        await call_model(scope, replace(request, messages=messages, visible=None, verbatim=False, watcher=None))
    except ProviderError:
        return False
    return True


async def reply_once(scope: Scope, ask: Callable[[Scope], Awaitable[T]]) -> T:
    """Ask a model once in this branch. A `ReplyError` is stored like a reply, so a resume raises it again.

    `retry_failed` asks afresh.
    """
    journal, key = scope.run.journal, scope.branch("failure").key

    async def ask_or_note_failure(own: Scope) -> T:
        try:
            async with blocked_as_refusal(own):
                return await ask(own)
        except ReplyError as error:
            await journal.append(Result(key=key, value=str(error), records=own.records))
            raise

    if (failure := journal.get(Result, key)) and failure.seq > journal.retried_at:
        scope.records.extend(failure.records)
        raise ReplyError(failure.value)
    return await once(scope, ask_or_note_failure)
