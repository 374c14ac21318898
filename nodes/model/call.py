"""Make one model call. Every one comes through here."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar, cast

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage

from wayline.nodes.model.context import fit_context
from wayline.nodes.model.errors_shown import show_errors
from wayline.nodes.model.media import show_media
from wayline.nodes.model.messages import with_lead
from wayline.nodes.model.reply import Refusal, Reply
from wayline.nodes.model.request import CallModel, Request
from wayline.nodes.model.retry import retry
from wayline.nodes.model.send import send
from wayline.nodes.model.spans import in_span
from wayline.nodes.model.thinking import keep_thinking_valid
from wayline.nodes.model.usage import metered
from wayline.nodes.runtime.chain import chain
from wayline.nodes.runtime.scope import Scope
from wayline.state.errors import ReplyError
from wayline.state.trace import ModelCall, Repair
from wayline.state.values import as_text, clip

T = TypeVar("T")
TRIES = 3
"""How many replies a model may give to one request before it is given up on."""

call_model = chain(fit_context, keep_thinking_valid, show_media, retry, metered, in_span, show_errors, end=send)


async def ask(
    scope: Scope, request: Request, parse: Callable[[Reply], T], *, through: CallModel = call_model, tries: int = TRIES
) -> T:
    """Call until `parse` accepts a reply. Each mistake goes back to the model, and the last one is raised.

    A refusal is raised at once.
    """
    attempt = partial(_until_accepted, through, tries)
    if scope.run.model_wrapper:
        return cast("T", await scope.run.model_wrapper(attempt, scope, request, parse))
    return await attempt(scope, request, parse)


async def _until_accepted(
    through: CallModel, tries: int, scope: Scope, request: Request, parse: Callable[[Reply], T]
) -> T:
    if offer := request.offer:
        *earlier, last = request.messages
        request = replace(request, messages=[*earlier, with_lead(last, offer.listing(offer.tools))])
    request = replace(request, task=request.task or request.messages[-1])
    while True:
        reply = await through(scope, request)
        try:
            if reply.refusal:
                tries = 1
                raise Refusal(reply.refusal, reply.message)
            return parse(reply)
        except ReplyError as error:
            tries -= 1
            _mark_rejected(scope, request, str(error))
            scope.run.show_answer("")
            scope.log(Repair(text=f"{'Sent back to' if tries else 'Gave up on'} the {request.role}: {error}"))
            if not tries:
                raise
            said = reply.text or " ".join(as_text(call.args) for call in reply.calls) or "(nothing)"
            correction: list[AnyMessage] = [AIMessage(clip(said, 4000)), HumanMessage(str(error))]
            request = replace(request, messages=[*request.messages, *correction])


def _mark_rejected(scope: Scope, request: Request, why: str) -> None:
    for record in reversed(scope.records):
        if isinstance(record, ModelCall) and (record.path, record.role) == (scope.run.path, request.role):
            record.rejected = why
            return
