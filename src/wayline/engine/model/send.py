"""The end of the model chain: mark what to cache, hand the request to LangChain, and listen to the reply."""

from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar, cast
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel, LanguageModelLike
from langchain_core.messages import AIMessage, AIMessageChunk, AnyMessage, ToolCallChunk
from langchain_core.runnables import RunnableBinding, RunnableConfig
from langchain_core.runnables.config import merge_configs
from langchain_core.tools import BaseTool, StructuredTool
from langgraph.constants import TAG_NOSTREAM

from wayline.engine.model.pieces import Filter, WithoutReasoning
from wayline.engine.model.profile import WEAK, Bound, api_of, name_of, profile_of, unbound, url_of
from wayline.engine.model.provider_errors import Refused
from wayline.engine.model.reply import Reply, read_reply
from wayline.engine.model.request import ReplyWatcher, Request
from wayline.engine.run.scope import Run, Scope
from wayline.engine.run.sync_async import TimeUp, within

T = TypeVar("T")


class Tap(BaseCallbackHandler):
    """Keeps the raw pieces of tool calls, if anything makes the model stream. Notes whether a weak client ran."""

    run_inline = True

    def __init__(self) -> None:
        self.pieces: list[AIMessageChunk] = []
        self.closed = self.saw_weak_model = False

    def on_chat_model_start(self, *args: Any, metadata: dict[str, Any] | None = None, **kwargs: Any) -> None:
        """Without this, LangChain would render the whole history as text for `on_llm_start`."""
        self.saw_weak_model |= bool(metadata and metadata.get(WEAK))

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, **kwargs: Any) -> None:
        if getattr(getattr(chunk, "message", None), "tool_call_chunks", None):
            self.pieces.append(chunk.message)

    def calls(self) -> Sequence[ToolCallChunk]:
        return (self.pieces[0] + self.pieces[1:]).tool_call_chunks if self.pieces else ()


class _Streamer(Tap):
    """Passes on the reply's pieces. Having the two `tap_` methods is what makes LangChain stream."""

    def __init__(self, watcher: ReplyWatcher) -> None:
        super().__init__()
        self._watcher, self._reply = watcher, WithoutReasoning()
        watcher.on_start()

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, **kwargs: Any) -> None:
        super().on_llm_new_token(token, chunk=chunk)
        if not self.closed and (piece := chunk.text if chunk else token):
            text, starts_over = self._reply.read(piece)
            if starts_over:
                self._watcher.on_start()
            self._watcher.on_text(text)

    def tap_output_iter(self, run_id: UUID, output: Iterator[T]) -> Iterator[T]:
        return output

    def tap_output_aiter(self, run_id: UUID, output: AsyncIterator[T]) -> AsyncIterator[T]:
        return output


class _AnswerWatcher:
    """Shows the run's listener the part of a reply that is the answer."""

    def __init__(self, run: Run, visible: Callable[[], Filter]) -> None:
        self._run, self._visible = run, visible

    def on_start(self) -> None:
        self._answer_in, self._is_first = self._visible(), True

    def on_text(self, piece: str) -> None:
        show = self._run.show_answer if self._is_first else self._run.add_to_answer
        self._is_first = False
        show(self._answer_in(piece))


def tap_for(run: Run, request: Request) -> Tap:
    """The model is made to stream only if someone wants the text early."""
    if request.watcher:
        return _Streamer(request.watcher)
    if request.visible and run.streams_answer and not request.is_hidden:
        return _Streamer(_AnswerWatcher(run, request.visible))
    return Tap()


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
