"""One model call, as a chain of links. Every model call comes through `ask`."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar, cast

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage

from wayline.engine.model import provider_errors
from wayline.engine.model.claude import keep_thinking_valid
from wayline.engine.model.context import fit_context
from wayline.engine.model.media import show_media
from wayline.engine.model.messages import with_lead
from wayline.engine.model.profile import api_of, name_of, profile_of, unbound
from wayline.engine.model.reply import Refusal, Reply
from wayline.engine.model.request import CallModel, Request
from wayline.engine.model.send import send
from wayline.engine.model.usage import metered
from wayline.engine.run import telemetry
from wayline.engine.run.scope import Run, Scope, chain
from wayline.engine.run.sync_async import sleep
from wayline.engine.run.withheld import has_withheld, revealed
from wayline.state.errors import ReplyError
from wayline.state.requests import as_data
from wayline.state.trace import ModelCall, Repair
from wayline.state.values import as_text, clip, map_text

LONGEST_WAIT = 120.0
_MOST_STALE = 100
"""As many connections as the clients keep alive."""


async def retry(inner: CallModel, scope: Scope, request: Request) -> Reply:
    retries = stale = 0
    while True:
        try:
            return await inner(scope, request)
        except Exception as error:
            if _is_from_an_old_loop(error) and (stale := stale + 1) <= _MOST_STALE:
                continue
            if not provider_errors.is_from_provider(error):
                raise
            failure, wait = (
                provider_errors.provider_error(request.model, error),
                provider_errors.retry_wait(error, retries),
            )
            if wait is not None:
                scope.run.meter.check_time(wait)
            if wait is None or wait > LONGEST_WAIT or retries >= profile_of(request.model).retries:
                raise failure from (None if provider_errors.echoes_key(request.model, error) else error)
        retries += 1
        scope.run.show_answer("")
        scope.log(Repair(text=f"Trying again in {wait:.1f} s. {failure}"))
        await sleep(wait)


def _is_from_an_old_loop(error: BaseException) -> bool:
    """A client keeps connections that an earlier `asyncio.run` opened. Each fails once, and is then dropped."""
    return any(
        isinstance(each, RuntimeError) and str(each) == "Event loop is closed" for each in (error, error.__cause__)
    )


_PROVIDERS = {"google": "gcp.gemini"}
_ENDINGS = ("finish_reason", "stop_reason", "done_reason", "status")


async def in_span(inner: CallModel, scope: Scope, request: Request) -> Reply:
    if (parent := scope.run.span) is None:
        return await inner(scope, request)
    name, api = name_of(model := unbound(request.model)), api_of(request.model)
    provider = type(model).__name__ if api == "other" else _PROVIDERS.get(api, api)
    asked = {"gen_ai.provider.name": provider, "gen_ai.request.model": name, "wayline.role": request.role}
    with telemetry.current(telemetry.start("chat", name, asked, parent)) as span:
        if has_content := telemetry.wants_content():
            span.set_attribute("gen_ai.input.messages", telemetry.as_content(list(map(_in_parts, request.messages))))
        reply = await inner(scope, request)
        about, counts = reply.message.response_metadata, reply.message.usage_metadata
        ending = next((str(about[key]) for key in _ENDINGS if about.get(key)), None)
        found: dict[str, Any] = {
            "gen_ai.response.model": about.get("model_name"),
            "gen_ai.response.id": about.get("id"),
            "gen_ai.response.finish_reasons": [ending] if ending else None,
        }
        if counts:
            found["gen_ai.usage.input_tokens"] = counts["input_tokens"]
            found["gen_ai.usage.output_tokens"] = counts["output_tokens"]
            found["gen_ai.usage.cache_read.input_tokens"] = counts.get("input_token_details", {}).get("cache_read")
        if has_content:
            written = _in_parts(reply.message) | {"finish_reason": ending or "stop"}
            found["gen_ai.output.messages"] = telemetry.as_content([written])
        span.set_attributes({key: value for key, value in found.items() if value is not None})
        return reply


def _in_parts(message: AnyMessage) -> dict[str, Any]:
    data, parts = as_data(message), list[dict[str, Any]]()
    if "tool_call_id" in data:
        parts.append({"type": "tool_call_response", "id": data["tool_call_id"], "response": data["content"]})
    elif message.text:
        parts.append({"type": "text", "content": str(message.text)})
    for call in data.get("tool_calls", ()):
        parts.append({"type": "tool_call", "id": call["id"], "name": call["name"], "arguments": call["args"]})
    return {"role": data["role"], "parts": parts}


async def show_errors(inner: CallModel, scope: Scope, request: Request) -> Reply:
    if has_withheld(scope.run):
        request = replace(request, messages=[_with_errors(scope.run, message) for message in request.messages])
    return await inner(scope, request)


def _with_errors(run: Run, message: AnyMessage) -> AnyMessage:
    content = map_text(message.content, partial(revealed, run))
    return message if content == message.content else message.model_copy(update={"content": content})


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
