"""Pass one model call through every `wrap_model_call`."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

from langchain.agents.middleware import ExtendedModelResponse, ModelRequest, ModelResponse
from langchain_core.messages import AIMessage, AnyMessage, SystemMessage
from langchain_core.runnables import ensure_config
from langgraph.constants import TAG_NOSTREAM

from wayline.engine.model.messages import arrange, text_of
from wayline.engine.model.reply import Refusal
from wayline.engine.model.request import Request
from wayline.engine.run import internals
from wayline.engine.run.live_state import update_of
from wayline.engine.run.scope import Scope
from wayline.nodes.middleware.hooks import AnyMiddleware, Inner, run_wrapper
from wayline.state.errors import AuthorError, ProviderError, ReplyError

Send = Callable[[Request, ModelRequest[Any]], Awaitable[AIMessage]]
"""Makes the call. It gets the request as middleware has changed it, in our form and in LangChain's."""


async def through_wrappers(
    wrappers: Sequence[AnyMiddleware], scope: Scope, request: Request, tools: list[Any], send: Send
) -> AIMessage:
    """Middleware is shown only the user's part of the system message, so a new prompt leaves Wayline's rules alone."""
    seen = ModelRequest(
        model=cast("Any", request.model),
        messages=without_system(request),
        system_message=SystemMessage(request.instructions) if request.instructions else None,
        tools=tools,
        state=cast("Any", scope.run.live.values()),
        runtime=internals.runtime(scope.config),
    )
    tries = _Tries(request, send)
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
    if tries.given_up:
        raise tries.refusal or ReplyError(f"{tries.given_up} gave up: {text_of(replies[0])}")
    if tries.refusal:
        raise tries.refusal
    return replies[0]


def without_system(request: Request) -> list[AnyMessage]:
    return [message for message in request.messages if message.type != "system"]


def rewritten(request: Request, instructions: str | None, messages: Sequence[AnyMessage]) -> Request:
    """The request with other instructions and messages, and the same rules."""
    system = "".join(text_of(message) for message in request.messages[:1] if message.type == "system")
    rules = system.removeprefix(request.instructions or "").removeprefix("\n\n")
    places = {id(message): at for at, message in enumerate(without_system(request))}
    is_same_shape = len(places) == len(messages)
    task, opening = (
        messages[places[id(mark)]] if is_same_shape and id(mark) in places else None
        for mark in (request.task, request.opening)
    )
    whole = arrange([instructions, rules], messages)
    return replace(request, messages=whole, instructions=instructions, task=task, opening=opening)


class _Tries:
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
        """Middleware gets the provider's own error, which its `retry_on` names, and a refusal as a reply."""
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
    scope: Scope, middleware: AnyMiddleware, inner: Inner, tries: _Tries, request: ModelRequest[Any]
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
