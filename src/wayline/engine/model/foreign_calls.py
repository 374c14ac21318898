"""Hold the model calls that other people's code makes to the run's budget: middleware, own nodes, other graphs."""

import time
import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractContextManager, asynccontextmanager
from dataclasses import dataclass, replace
from typing import Any, cast

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import LanguageModelLike
from langchain_core.messages import AIMessage, AnyMessage, HumanMessage
from langchain_core.outputs import LLMResult
from langchain_core.runnables.config import RunnableConfig, ensure_config, merge_configs, var_child_runnable_config

from wayline.engine.model.profile import WEAK
from wayline.engine.model.recording import kept_request
from wayline.engine.model.usage import usage_of
from wayline.engine.run.entries import Spent, WeakModel
from wayline.engine.run.meter import OutOfBudget
from wayline.engine.run.scope import RUN, Run, Scope
from wayline.engine.run.sync_async import run_blocking
from wayline.state.budget import Usage
from wayline.state.requests import as_data
from wayline.state.trace import ModelCall

OnEnd = Callable[[BaseException | None], None]
_WATCHER = "wayline_watcher"


@asynccontextmanager
async def watched(scope: Scope, role: str, on_end: OnEnd = lambda error: None) -> AsyncIterator[Scope]:
    """Inside this, any LangChain chat model that is called is metered. Past the budget, it raises `OutOfBudget`.

    The scope that it gives has the config for a graph or a tool. Plain code inherits that config from the context.
    `on_end` gets each call's error, or None if it worked, since the code inside may catch an error and go on.
    """
    watcher = _Watcher(scope, role, on_end)
    callbacks = merge_configs(scope.config, {"callbacks": [watcher]})["callbacks"]
    metadata = {**scope.config.get("metadata", {}), _WATCHER: watcher.id}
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
    model: LanguageModelLike
    messages: list[AnyMessage]
    at: float


class _Watcher(BaseCallbackHandler):
    raise_error = True
    run_inline = True

    def __init__(self, scope: Scope, role: str, on_end: OnEnd) -> None:
        self.scope, self.role, self.id = scope, role, uuid.uuid4().hex
        self._on_end = on_end
        self.spent: list[Usage] = []
        self._begun: dict[uuid.UUID, _Begun] = {}

    def on_chat_model_start(self, serialized: Any, messages: Any, *, run_id: uuid.UUID, **kwargs: Any) -> None:
        self._begin(run_id, kwargs.get("metadata") or {}, messages[0])

    def on_chain_start(self, serialized: Any, inputs: Any, *, run_id: uuid.UUID, **kwargs: Any) -> None:
        """LangChain's decision models, which classify, report as chains."""
        if kwargs.get("run_type") == "llm":
            self._begin(run_id, kwargs.get("metadata") or {}, [HumanMessage(str(inputs))])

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
        if "wayline_role" in about or about.get(_WATCHER, self.id) != self.id:
            return
        self.scope.run.stop.check()
        counted = self.scope.run.meter.model_call(may_use_reserve=False)
        try:
            counted.__enter__()
        except OutOfBudget as refusal:
            self._on_end(refusal)
            raise
        model = cast("LanguageModelLike", _Described(about.get("ls_model_name", ""), about))
        self._begun[run_id] = _Begun(counted, model, messages, time.time())

    def _end(self, run_id: uuid.UUID, reply: AIMessage) -> None:
        if (begun := self._begun.pop(run_id, None)) is None:
            return
        begun.counted.__exit__(None, None, None)
        self._on_end(None)
        usage = usage_of(begun.model, begun.messages, reply)
        self.scope.run.meter.add(replace(usage, model_calls=0))
        self.spent.append(usage)
        call = ModelCall(role=self.role, usage=usage, at=begun.at, seconds=time.time() - begun.at)
        described = cast("_Described", begun.model)
        call.model, call.weak = described.model_name, bool(described.metadata.get(WEAK))
        if self.scope.run.keeps_details and begun.messages:
            call.request, call.reply = kept_request(self.scope, self.role, begun.messages), as_data(reply)
        self.scope.log(call)
