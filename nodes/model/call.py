"""Make one model call, under the budget. Every model call comes through here."""

import time
import warnings
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar, cast

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import LanguageModelLike
from langchain_core.messages import AIMessage, AIMessageChunk, AnyMessage, HumanMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import merge_configs
from langgraph.constants import TAG_NOSTREAM

from wayline.nodes.model import failures
from wayline.nodes.model.context import estimate, fit
from wayline.nodes.model.profile import Facts, facts_of, is_small, name_of, price
from wayline.nodes.model.reply import Reply, read_reply, split_reasoning
from wayline.nodes.runtime.effects import TimeUp, sleep, within
from wayline.nodes.runtime.meter import OutOfBudget
from wayline.nodes.runtime.scope import Scope
from wayline.state.budget import Usage
from wayline.state.errors import ReplyError
from wayline.state.trace import ModelCall, Repair
from wayline.state.values import as_text, clip, count_tokens

T = TypeVar("T")
TRIES = 3
"""How many replies a model may give to one request before it is given up on."""
GRACE = 15.0
"""Seconds that the call for the best answer so far may take beyond the time budget."""


@dataclass(frozen=True)
class Request:
    model: LanguageModelLike
    role: str
    messages: list[AnyMessage]
    task: AnyMessage | None = None
    """The message that trimming must keep. By default, the last one from the user."""
    tools: Sequence[dict[str, Any]] = ()
    options: dict[str, Any] = field(default_factory=dict)
    reserve: bool = False
    """Whether this call may be the one that the budget keeps back."""
    visible: Callable[[str], str] | None = None
    """For a call that may write the answer: the answer so far, given the reply so far."""
    verbatim: bool = False
    """The reply is the answer as it stands, so LangGraph's `messages` stream may carry it."""
    hear: Callable[[str], None] | None = None
    """Gets an empty text before each try, and then the reply so far as it is written."""


async def ask(
    scope: Scope,
    request: Request,
    parse: Callable[[Reply], T],
    send: Callable[[Scope, Request], Any] | None = None,
    tries: int = TRIES,
) -> T:
    """Call until `parse` accepts a reply. Each mistake goes back to the model, and the last one is raised."""
    request = replace(request, task=request.task or request.messages[-1])
    while True:
        reply: Reply = await (send or call_model)(scope, request)
        try:
            return parse(reply)
        except ReplyError as error:
            tries -= 1
            scope.show_answer("")
            scope.log(Repair(text=f"{'Sent back to' if tries else 'Gave up on'} the {request.role}: {error}"))
            if not tries:
                raise
            said = reply.text or " ".join(as_text(call.args) for call in reply.calls) or "(nothing)"
            request = replace(
                request, messages=[*request.messages, AIMessage(clip(said, 4000)), HumanMessage(str(error))]
            )


async def call_model(scope: Scope, request: Request) -> Reply:
    scope.check_wanted()
    meter, began = scope.run.meter, time.time()
    meter.take_model_call(reserve=request.reserve)
    try:
        reply, sent = await _send(scope, request)
    except Exception:
        meter.add(Usage(model_calls=-1))
        raise
    usage = _account(request, reply, sent)
    meter.add(replace(usage, model_calls=0))
    await scope.run.journal.write(None, {}, (meter, usage))
    scope.log(
        ModelCall(role=request.role, usage=usage, reasoning=reply.reasoning, at=began, seconds=time.time() - began)
    )
    for text in dict.fromkeys(reply.repairs):
        scope.log(Repair(text=text))
    return reply


async def _send(scope: Scope, request: Request) -> tuple[Reply, list[AnyMessage]]:
    """Send, with waits for what will pass and a shorter prompt for what does not fit."""
    meter, facts, model = scope.run.meter, facts_of(request.model), request.model
    bound, retries, shrinks = _bind(request, facts), 0, 0
    while True:
        messages = _fitted(scope, request, facts)
        tap = _tap(scope, request)
        own: RunnableConfig = {"callbacks": [tap], "metadata": {"wayline_role": request.role}}
        config = merge_configs(
            scope.config, own, {"tags": [TAG_NOSTREAM] * (not (request.verbatim and scope.run.speaks))}
        )
        left = meter.seconds_left()
        try:
            message = await within(
                None if left is None else left + GRACE * request.reserve,
                partial(bound.invoke, messages, config),
                partial(bound.ainvoke, messages, config),
            )
            return read_reply(message if isinstance(message, AIMessage) else AIMessage(message), tap.calls()), messages
        except TimeUp:
            tap.closed = True
            meter.check_time(0.01)
            raise OutOfBudget("The time budget ran out.") from None
        except Exception as error:
            if not failures.is_from_provider(error):
                raise
            failure, wait = failures.provider_error(model, error), failures.retry_wait(error, retries)
            if failures.is_overflow(error) and shrinks < 5:
                shrinks += 1
                facts.context_tokens = max(256, int(estimate(messages) * facts.token_ratio * 0.6))
                scope.log(Repair(text="The prompt was too long for the model, so it is sent again shorter."))
                continue
            if wait is not None:
                meter.check_time(wait)
            if wait is None or retries >= getattr(model, "retries", 3) or wait > failures.LONGEST_WAIT:
                raise failure from (None if "***" in str(failure) else error)
        retries += 1
        scope.show_answer("")
        scope.log(Repair(text=f"Trying again in {wait:.1f} s. {failure}"))
        await sleep(wait)
        scope.check_wanted()


def _bind(request: Request, facts: Facts) -> Any:
    model = cast("Any", request.model)
    if not request.tools:
        return model.bind(**request.options) if request.options else model
    key = (*map(id, request.tools), len(request.options))
    if key not in facts.bound:
        if len(facts.bound) > 32:
            facts.bound.clear()
        try:  # the entry keeps the declarations alive, so that their ids stay theirs
            facts.bound[key] = model.bind_tools(list(request.tools), **request.options), request.tools
        except (NotImplementedError, AttributeError, TypeError) as error:
            raise failures.Refused(f"The model {name_of(model)} does not support tool calls.") from error
    return facts.bound[key][0]


def _fitted(scope: Scope, request: Request, facts: Facts) -> list[AnyMessage]:
    if facts.context_tokens is None:
        return request.messages
    messages = fit(request.messages, int(facts.context_tokens * 0.9 / facts.token_ratio), request.task)
    if messages is not request.messages:
        scope.log(Repair(text=f"Trimmed the prompt to fit a context of about {facts.context_tokens:,} tokens."))
    return messages


def _account(request: Request, reply: Reply, sent: list[AnyMessage]) -> Usage:
    """Count the call. The reported prompt size also shows what a server has silently left out."""
    facts, reported = facts_of(request.model), reply.message.usage_metadata
    if facts.grammar is None and (about := reply.message.response_metadata).get("llama_cpp"):
        facts.grammar = is_small(about.get("model_name", "")) and not reply.reasoning
    prompt = reported["input_tokens"] if reported else 0
    expected = estimate(sent)
    schemas = count_tokens(as_text(request.tools)) if request.tools and not (prompt and facts.native_tools) else 0
    if prompt and expected > 2000 and 1000 < prompt < expected / 2:
        warning = (
            f"The server read {prompt:,} tokens of a prompt of about {expected:,}, so it has cut the prompt. "
            "Raise its context size (Ollama: OLLAMA_CONTEXT_LENGTH or num_ctx; llama.cpp: --ctx-size)."
        )
        warnings.warn(warning, stacklevel=2)
        reply.repairs.append(warning)
    elif prompt and schemas > max(40, 0.3 * expected) and not reply.calls:
        reply.dropped_tools = (0.6 * expected <= prompt or schemas > 400) and prompt < expected + 0.4 * schemas
    if expected > 500 and prompt > expected / 2:
        facts.token_ratio = min(prompt / expected, 3.0)
    if not reported or not prompt:
        written = estimate([reply.message]) + count_tokens(reply.reasoning)
        usd = price(request.model, expected + schemas, written)
        return Usage(model_calls=1, input_tokens=expected + schemas, output_tokens=written, usd=usd, estimated=True)
    written, cached = reported["output_tokens"], reported.get("input_token_details", {}).get("cache_read") or 0
    usd = price(request.model, prompt, written, cached)
    return Usage(model_calls=1, input_tokens=prompt, output_tokens=written, cached_tokens=cached, usd=usd)


def _tap(scope: Scope, request: Request) -> "_Tap":
    if request.hear:
        request.hear("")
        return _Streamer(request.hear)
    if (visible := request.visible) and scope.run.speaks and scope.run.audience.listener:
        return _Streamer(lambda text: scope.show_answer(visible(text)))
    return _Tap()


class _Tap(BaseCallbackHandler):
    """Keeps the raw pieces of tool calls, if anything makes the model stream."""

    run_inline = True

    def __init__(self) -> None:
        self.pieces: list[AIMessageChunk] = []
        self.closed = False

    def on_chat_model_start(self, *args: Any, **kwargs: Any) -> None:
        """Without this, LangChain would render the whole history as text for `on_llm_start`."""

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, **kwargs: Any) -> None:
        if getattr(getattr(chunk, "message", None), "tool_call_chunks", None):
            self.pieces.append(chunk.message)

    def calls(self) -> Sequence[Any]:
        return (self.pieces[0] + self.pieces[1:]).tool_call_chunks if self.pieces else ()


class _Streamer(_Tap):
    """Passes on the reply so far. Having the two `tap_` methods is what makes LangChain stream."""

    def __init__(self, hear: Callable[[str], None]) -> None:
        super().__init__()
        self.hear, self.text = hear, ""

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, **kwargs: Any) -> None:
        super().on_llm_new_token(token, chunk=chunk)
        if not self.closed and (piece := chunk.text if chunk else token):
            self.text += piece
            head, mark, tail = self.text.rpartition("<")
            maybe_tag = mark and ">" not in tail and len(tail) < 12
            self.hear(split_reasoning(head if maybe_tag else self.text)[1])

    def tap_output_iter(self, run_id: Any, output: Iterator[T]) -> Iterator[T]:
        return output

    def tap_output_aiter(self, run_id: Any, output: AsyncIterator[T]) -> AsyncIterator[T]:
        return output
