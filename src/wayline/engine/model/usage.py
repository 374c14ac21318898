"""Hold model calls to the budget and count their tokens and cost, also those that middleware and users' nodes make."""

from __future__ import annotations

import functools
import ipaddress
import re
import time
import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractContextManager, asynccontextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, cast
from urllib.parse import urlsplit

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import LanguageModelLike
from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, UsageMetadata
from langchain_core.outputs import LLMResult
from langchain_core.runnables.config import RunnableConfig, ensure_config, merge_configs, var_child_runnable_config

from wayline.engine.model.context import CutByServer, fills_a_context, was_cut
from wayline.engine.model.exchange import CallModel, Reply, Request, estimate, has_media, size_of
from wayline.engine.model.profile import WEAK, api_of, name_of, profile_of, unbound, url_of
from wayline.engine.model.recording import kept_request
from wayline.engine.run.entries import Spent, WeakModel
from wayline.engine.run.meter import METERED_FOR, TOOL_CALL, WATCHER, OutOfBudget, Tallies
from wayline.engine.run.scope import RUN, Run, Scope
from wayline.engine.run.sync_async import run_blocking
from wayline.state.budget import Usage
from wayline.state.requests import as_data
from wayline.state.trace import ModelCall, Repair
from wayline.state.values import as_text, count_tokens

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation


PRICES = "usd_per_million_tokens"
"""The key, in a model's `metadata`, of the user's own (input, output) prices."""
_ONLY_HOSTED = re.compile(r"gpt-\d|o\d|claude|gemini|grok", re.I)
"""Nobody runs these at home, so a local address that serves one is a proxy."""
_OLLAMA = re.compile(r":(11434|latest|[\d.x]+[bm])\b", re.I)
"""Its port, or one of its tags."""


def price(
    model: LanguageModelLike,
    input_tokens: int,
    output_tokens: int,
    cached_tokens: int = 0,
    *,
    cache_writes: int = 0,
    hour_cache_writes: int = 0,
) -> float | None:
    """Return one call's dollars, or None if the price is unknown. Each count of cached tokens is part of the input."""
    if own := (getattr(model, "metadata", None) or {}).get(PRICES):
        return float(input_tokens * own[0] + output_tokens * own[1]) / 1e6
    if api_of(model) == "ollama" or not (listed := _listed(name_of(model).removeprefix("models/"), url_of(model))):
        return None
    import genai_prices

    cached = min(cached_tokens, input_tokens)
    written = min(cache_writes + hour_cache_writes, input_tokens - cached)
    usage = genai_prices.Usage(
        input_tokens=input_tokens,
        output_tokens=output_tokens,
        cache_read_tokens=cached or None,
        cache_write_tokens=written or None,
        cache_write_1h_tokens=min(hour_cache_writes, written) or None,
    )
    return float(listed.model.calc_price(usage, listed.provider).total_price)


def _is_self_hosted(name: str, url: str) -> bool:
    if _OLLAMA.search(f"{name} {url}") or name.endswith(".gguf"):
        return True
    if not url or _ONLY_HOSTED.match(name):
        return False
    host = urlsplit(url).hostname or ""
    try:
        return not ipaddress.ip_address(host).is_global
    except ValueError:
        return "." not in host or host.endswith((".local", ".localhost", ".internal", ".lan", ".svc"))


@functools.cache
def _listed(name: str, url: str) -> PriceCalculation | None:
    """Find the model's entry in the price list that ships with genai-prices: by its host, else by its name."""
    if _is_self_hosted(name, url):
        return None
    import genai_prices  # slow to import

    probe = genai_prices.Usage(input_tokens=1000, output_tokens=1000)
    for host in dict.fromkeys([url or None, None]):
        try:
            found = genai_prices.calc_price(probe, name, provider_api_url=host)
        except LookupError:
            continue
        return found if found.total_price else None  # an entry without prices is not a free model
    return None


async def metered(inner: CallModel, scope: Scope, request: Request) -> Reply:
    """Hold one call to the budget, and record it in the journal and the trace."""
    scope.run.stop.check()
    meter, began = scope.run.meter, time.time()
    with meter.model_call(may_use_reserve=request.reserve):
        reply = await inner(scope, request)
    usage = _usage_of(request, reply)
    is_cut = _was_cut(request, reply, scope.run.tallies)
    if not usage.estimated and not is_cut:
        reply = _checked_against(usage.input_tokens, request, reply, scope.run.tallies)
    meter.add(replace(usage, model_calls=0))
    is_weak = profile_of(request.model).is_weak
    if is_weak and not scope.run.journal.get(WeakModel):
        await scope.run.journal.append(WeakModel())
    await scope.run.journal.append(Spent(usage=usage), meter)
    seconds = time.time() - began
    call = ModelCall(role=request.role, usage=usage, reasoning=reply.reasoning, at=began, seconds=seconds)
    call.model, call.refused, call.weak = name_of(unbound(request.model)), bool(reply.refusal), is_weak
    if scope.run.keeps_details:
        call.request = kept_request(scope, request.role, request.messages, request.tools, request.schema)
        call.reply = as_data(reply.message)
    scope.log(call)
    if is_cut:
        call.rejected = str(cut := CutByServer(usage.input_tokens))
        scope.run.show_answer("")
        raise cut
    for text in dict.fromkeys(reply.repairs):
        scope.log(Repair(text=text))
    return reply


def _usage_of(request: Request, reply: Reply) -> Usage:
    """Return the counts that the server reported, or else our estimate."""
    counts = reply.message.usage_metadata
    if counts and counts["input_tokens"]:
        return _reported(request, counts)
    read = estimate(request.messages) + _tool_tokens(request)
    written = estimate([reply.message]) + count_tokens(reply.reasoning)
    usd = price(request.model, read, written)
    return Usage(model_calls=1, input_tokens=read, output_tokens=written, usd=usd, estimated=True)


def _reported(request: Request, counts: UsageMetadata) -> Usage:
    read, written = counts["input_tokens"], counts["output_tokens"]
    if api_of(request.model) != "google":  # its client has counted them, and its total holds its own tools' results
        written = max(written, counts.get("total_tokens", 0) - read)  # some count thinking only in the total
    details = counts.get("input_token_details", {})

    def tokens(*kinds: str) -> int:
        """OpenAI's client puts the service tier before each name."""
        return sum(count for kind, count in details.items() if kind.endswith(kinds) and isinstance(count, int))

    cached, for_an_hour = tokens("cache_read"), tokens("ephemeral_1h_input_tokens")
    stored = max(tokens("ephemeral_5m_input_tokens"), tokens("cache_creation") - for_an_hour)
    usd = price(request.model, read, written, cached, cache_writes=stored, hour_cache_writes=for_an_hour)
    return Usage(model_calls=1, input_tokens=read, output_tokens=written, cached_tokens=cached, usd=usd)


def _tool_tokens(request: Request) -> int:
    return count_tokens(as_text(request.tools)) if request.tools else 0


def _was_cut(request: Request, reply: Reply, tallies: Tallies) -> bool:
    """Return whether the server has silently cut the prompt."""
    if not (counts := reply.message.usage_metadata) or _refuses_long_prompts(unbound(request.model)):
        return False
    details = counts.get("input_token_details", {})
    cached = sum(count for kind, count in details.items() if "cache" in kind and isinstance(count, int))
    return was_cut(request, counts["input_tokens"], cached, tallies)


def _refuses_long_prompts(model: LanguageModelLike) -> bool:
    """Return whether the model is served by its maker, whose API gives an error where others cut the prompt."""
    api, url = api_of(model), url_of(model)
    return api in ("openai", "anthropic", "google") and url.removeprefix("https://") in ("", "api.anthropic.com")


def _checked_against(read: int, request: Request, reply: Reply, tallies: Tallies) -> Reply:
    """The prompt size that a server reports shows whether it has dropped the tools, and how good our estimates are."""
    profile, expected = profile_of(request.model), tallies.sum("tokens", size_of, request.messages)
    is_comparable = expected > 500 and read > expected / 2 and not fills_a_context(request, read)
    if is_comparable and not tallies.sum("media", lambda one: has_media([one]), request.messages):
        profile.token_ratio = min(read / expected, 3.0)
    if profile.native_tools or reply.calls or (tools := _tool_tokens(request)) <= max(40, 0.3 * expected):
        return reply
    least = expected + min(0.4 * tools, 100 + 0.3 * expected)  # OpenAI bills tools at a third of their JSON
    return replace(reply, dropped_tools=(0.6 * expected <= read or tools > 400) and read < least)


OnEnd = Callable[[BaseException | None], None]


@asynccontextmanager
async def watched(
    scope: Scope, role: str, on_end: OnEnd = lambda error: None, *, may_use_reserve: bool = False
) -> AsyncIterator[Scope]:
    """Inside this, any LangChain chat model that is called is metered. Past the budget, it raises `OutOfBudget`.

    So are the tool calls of a graph that is invoked. The scope that it gives has the config for a graph or a tool.
    Plain code inherits that config from the context.
    `on_end` gets each call's error, or None if it worked, since the code inside may catch an error and go on.
    """
    watcher = _Watcher(scope, role, on_end, may_use_reserve)
    callbacks = merge_configs(scope.config, {"callbacks": [watcher]})["callbacks"]
    metadata = {**scope.config.get("metadata", {}), WATCHER: watcher.id}
    config: RunnableConfig = {**scope.config, "callbacks": callbacks, "metadata": metadata}
    token = var_child_runnable_config.set(config)
    try:
        yield replace(scope, config=config)
    finally:
        var_child_runnable_config.reset(token)
        if watcher.spent:  # a callback cannot wait, so the journal learns of them here
            await scope.run.journal.append(Spent(usage=sum(watcher.spent, Usage())), scope.run.meter)


def as_weak(options: dict[str, Any]) -> dict[str, Any]:
    """Return a chat model's options, changed to mark the model as too weak to be trusted with a write."""
    callbacks = merge_configs({"callbacks": options.get("callbacks")}, {"callbacks": [_WeakReporter()]})["callbacks"]
    return {**options, "metadata": {**options.get("metadata", {}), WEAK: True}, "callbacks": callbacks}


class _WeakReporter(BaseCallbackHandler):
    """Tells the run that a weak model has had a say, when any code inside the run calls that model by itself."""

    def on_chat_model_start(self, serialized: Any, messages: Any, **kwargs: Any) -> None:
        run: Run | None = ensure_config().get("configurable", {}).get(RUN)
        if run and "wayline_role" not in (kwargs.get("metadata") or {}) and not run.journal.get(WeakModel):
            run_blocking(run.journal.append(WeakModel()))


@dataclass(frozen=True)
class _Described:
    """What a callback is told of a model, under the names that its price is looked up by."""

    model_name: str
    metadata: dict[str, Any]


@dataclass(frozen=True)
class _Begun:
    counted: AbstractContextManager[None]
    model: _Described
    messages: list[AnyMessage]
    at: float


class _Watcher(BaseCallbackHandler):
    raise_error = True
    run_inline = True

    def __init__(self, scope: Scope, role: str, on_end: OnEnd, may_use_reserve: bool) -> None:
        self.scope, self.role, self.id = scope, role, uuid.uuid4().hex
        self._on_end, self._may_use_reserve = on_end, may_use_reserve
        self.spent: list[Usage] = []
        self._begun: dict[uuid.UUID, _Begun] = {}

    def on_chat_model_start(self, serialized: Any, messages: Any, *, run_id: uuid.UUID, **kwargs: Any) -> None:
        self._begin(run_id, kwargs.get("metadata") or {}, messages[0])

    def on_chain_start(self, serialized: Any, inputs: Any, *, run_id: uuid.UUID, **kwargs: Any) -> None:
        """LangChain's decision models, which classify, report as chains."""
        if kwargs.get("run_type") == "llm":
            self._begin(run_id, kwargs.get("metadata") or {}, [HumanMessage(str(inputs))])

    def on_tool_start(self, *args: Any, **kwargs: Any) -> None:
        """Count a call that another's graph makes. The tool chain counts its own, and whatever such a tool calls."""
        self.scope.run.stop.check()
        about, place = kwargs.get("metadata") or {}, self.scope.config.get("metadata", {})
        is_in_a_graph = about.get("langgraph_checkpoint_ns") != place.get("langgraph_checkpoint_ns")
        if not is_in_a_graph or about.get(WATCHER) != self.id or about.get(METERED_FOR) == self.id:
            return
        try:
            self.scope.run.meter.take_tool_call()
        except OutOfBudget as refusal:
            self._on_end(refusal)
            raise
        self.spent.append(TOOL_CALL)

    def on_llm_end(self, response: LLMResult, *, run_id: uuid.UUID, **kwargs: Any) -> None:
        reply = getattr(response.generations[0][0], "message", None)
        self._end(run_id, reply if isinstance(reply, AIMessage) else AIMessage(""))

    def on_chain_end(self, outputs: Any, *, run_id: uuid.UUID, **kwargs: Any) -> None:
        if run_id in self._begun:
            self._end(run_id, AIMessage("", usage_metadata=getattr(outputs, "usage", None)))

    def on_llm_error(self, error: BaseException, *, run_id: uuid.UUID, **kwargs: Any) -> None:
        if begun := self._begun.pop(run_id, None):
            self._on_end(error)
            begun.counted.__exit__(type(error), error, error.__traceback__)

    on_chain_error = on_llm_error

    def _begin(self, run_id: uuid.UUID, about: dict[str, Any], messages: list[AnyMessage]) -> None:
        """Wayline's own calls are metered by their chain, and another's by the innermost watcher alone."""
        if "wayline_role" in about or about.get(WATCHER, self.id) != self.id:
            return
        self.scope.run.stop.check()
        counted = self.scope.run.meter.model_call(may_use_reserve=self._may_use_reserve)
        try:
            counted.__enter__()
        except OutOfBudget as refusal:
            self._on_end(refusal)
            raise
        self._begun[run_id] = _Begun(counted, _Described(about.get("ls_model_name", ""), about), messages, time.time())

    def _end(self, run_id: uuid.UUID, reply: AIMessage) -> None:
        if (begun := self._begun.pop(run_id, None)) is None:
            return
        begun.counted.__exit__(None, None, None)
        self._on_end(None)
        usage = _usage_of(Request(cast("LanguageModelLike", begun.model), "", begun.messages), Reply(reply, ""))
        self.scope.run.meter.add(replace(usage, model_calls=0))
        self.spent.append(usage)
        call = ModelCall(role=self.role, usage=usage, at=begun.at, seconds=time.time() - begun.at)
        call.model, call.weak = begun.model.model_name, bool(begun.model.metadata.get(WEAK))
        if self.scope.run.keeps_details and begun.messages:
            call.request, call.reply = kept_request(self.scope, self.role, begun.messages), as_data(reply)
        self.scope.log(call)
