"""An agent's settings as data that is the same in every process. Saved results are used only while it is unchanged."""

import functools
import re
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType, MethodType
from typing import Any

from langchain_core.language_models import BaseLanguageModel
from langchain_core.runnables import Runnable, RunnableSequence, RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.runnables.configurable import DynamicRunnable
from langchain_core.tools import BaseTool
from langgraph.pregel import Pregel

from wayline.engine.model.profile import name_of
from wayline.engine.model.setup import Setup
from wayline.graphs.compiled import Graph
from wayline.state.values import digest

_DEPTH = 8
"""How far settings are followed into the objects and functions that they hold."""
_CONSTANTS = (str, bytes, int, float, type(None))
_MODEL_OPTIONS = (
    *("temperature", "top_p", "top_k", "seed", "n", "logit_bias", "stop", "stop_sequences"),
    *("frequency_penalty", "presence_penalty", "repeat_penalty"),
    *("max_tokens", "max_output_tokens", "num_predict", "num_ctx", "verbosity"),
    *("reasoning", "reasoning_effort", "effort", "thinking", "thinking_budget", "thinking_level", "output_config"),
    *("native_tools", "grammar", "send_reasoning", "format", "model_kwargs", "extra_body"),
)
"""As the providers' LangChain classes name them."""


def fingerprint(agent: Pregel[Any, Any, Any, Any]) -> list[list[object]]:
    return [_settings(setup) for setup in (agent.setups() if isinstance(agent, Graph) else [])]


def _settings(setup: Setup) -> list[object]:
    plan = setup.plan, setup.plan_is_fixed
    usual = [setup.strategy, setup.instructions, *plan, setup.protocol, setup.budget, setup.prompts]
    approval = [setup.needs_approval, setup.approval_rules, setup.approve_plan]
    output = [setup.output.model_json_schema(), describe(setup.output)] if setup.output else None
    models = [setup.model, dict(sorted(setup.models.items()))]
    added = [[describe(vars(each)), describe(type(each))] for each in (*setup.nodes, *setup.middleware.given)]
    if setup.library:
        added.append([[plan.to_data() for plan in setup.library.plans], setup.library.learns])
    others = map(describe, (models, approval, setup.judge, setup.max_tools))
    return [*usual, setup.tools.listing(), output, *others, *added]


def _options(model: BaseLanguageModel[Any]) -> dict[str, object]:
    """Return the options that shape a model's replies, and not its address, its key or its counters."""
    named = {name: getattr(model, name, None) for name in _MODEL_OPTIONS}
    return {name: value for name, value in named.items() if value not in (None, {}, [])}


def describe(value: object, depth: int = _DEPTH) -> object:
    """Describe data by its content, code by what it does, and any other object by its type, as its state may change."""
    if isinstance(value, _CONSTANTS):
        return value
    if depth == 0:
        return None
    inner = functools.partial(describe, depth=depth - 1)
    match value:
        case BaseLanguageModel():
            return [name_of(value), describe(_options(value))]
        case RunnableBindingBase():
            return inner([value.bound, value.kwargs, value.config.get("configurable")])
        case RunnableWithFallbacks():
            return inner(list(value.runnables))
        case RunnableSequence():
            return inner(value.steps)
        case DynamicRunnable():
            return inner([value.default, (value.config or {}).get("configurable")])
        case BaseTool():
            return [value.name, value.description]
        case re.Pattern():
            return value.pattern
        case Mapping():
            return [[inner(key), inner(item)] for key, item in value.items()]
        case list() | tuple():
            return [*map(inner, value)]
        case set() | frozenset():
            return sorted(digest(inner(item)) for item in value)
        case functools.partial():
            return inner([value.func, value.args, value.keywords])
        case MethodType():
            return inner(value.__func__)
        case FunctionType():
            return [inner(part) for part in _parts(value)]
        case CodeType():
            return [value.co_code.hex(), value.co_names, [*map(inner, value.co_consts)]]
        case type():
            return [
                value.__qualname__,
                *(inner(each) for each in vars(value).values() if isinstance(each, FunctionType)),
            ]
    if hasattr(value, "__dataclass_fields__"):
        return [type(value).__qualname__, inner(getattr(value, "__dict__", None))]
    if isinstance(value, Runnable):
        return name_of(value)
    return inner(type(value)) if callable(value) else type(value).__qualname__


def _parts(function: FunctionType) -> Iterator[object]:
    """Yield a function's code, and the constants and functions that it uses. A list or a dict may be a log or cache."""
    yield from (function.__code__, function.__defaults__, function.__kwdefaults__)
    for cell in function.__closure__ or ():
        try:
            held = cell.cell_contents
        except ValueError:  # not assigned yet
            continue
        if isinstance(held, (*_CONSTANTS, tuple, FunctionType, BaseLanguageModel)):
            yield held
    for name in _names(function.__code__):
        held = function.__globals__.get(name)
        is_helper = isinstance(held, FunctionType) and held.__module__ == function.__module__
        if is_helper or isinstance(held, (str, int, float, tuple, BaseLanguageModel)):
            yield held


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
