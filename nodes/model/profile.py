"""What a model can do: declared where that is known, and otherwise learned from its replies."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, cast

from langchain_core.language_models import LanguageModelInput, LanguageModelLike
from langchain_core.runnables import Runnable

from wayline.nodes.model.reply import Reply

_SLOT = "_wayline_profile"
RETRIES, NATIVE_TOOLS = "wayline_retries", "wayline_native_tools"
"""Keys in the `metadata` of a provider's own client, which has no field for these settings of `chat_model`."""
Bound = tuple[Runnable[LanguageModelInput, Any], Mapping[str, Any]]
"""A model, and the options to invoke it with."""


@dataclass(eq=False)
class ModelProfile:
    model: LanguageModelLike = field(repr=False)
    native_tools: bool | None = None
    """Whether native tool calls work. `None` until it has shown."""
    grammar: bool | None = None
    """Whether it is a small model on llama.cpp, which does best under a grammar. `None` until it has shown."""
    json_forms: dict[str, int] = field(default_factory=dict, repr=False)
    """For each schema, by its digest, the first way of asking for JSON that the endpoint accepted."""
    context_tokens: int | None = None
    is_context_declared: bool = False
    token_ratio: float = 1.0
    """Reported prompt tokens over our estimate."""
    retries: int = 3
    bindings: dict[tuple[object, ...], tuple[Bound, object]] = field(default_factory=dict, repr=False)
    """Binding tools is slow, so each set of them is bound once. An entry keeps its tools alive, for their ids."""

    def learn_from(self, reply: Reply) -> None:
        about = reply.message.response_metadata
        if self.grammar is None and about.get("llama_cpp"):
            self.grammar = is_small(about.get("model_name", "")) and not reply.reasoning

    def __reduce__(self) -> tuple[type[None], tuple[()]]:
        return type(None), ()  # a deep copy of the model starts with no profile


def profile_of(model: LanguageModelLike) -> ModelProfile:
    """It is kept on the model, so all agents that share the model learn together, and it goes when the model does."""
    profile = vars(model).get(_SLOT)
    if profile is None or profile.model is not model:  # a shallow copy may differ in any setting
        profile = vars(model)[_SLOT] = _declared(model)
    return cast("ModelProfile", profile)


def _declared(model: LanguageModelLike) -> ModelProfile:
    given = getattr(model, "metadata", None) or {}
    profile = ModelProfile(model, given.get(NATIVE_TOOLS), retries=getattr(model, "retries", given.get(RETRIES, 3)))
    profile.context_tokens = (getattr(model, "profile", None) or {}).get("max_input_tokens")
    profile.is_context_declared = profile.context_tokens is not None
    if hasattr(model, "native_tools"):  # made by `chat_model`
        profile.native_tools, profile.grammar = model.native_tools, getattr(model, "grammar", None)
    return profile


def is_small(name: str) -> bool:
    """Whether a model's name says that it has at most 3 billion weights, as `SmolLM2-1.7B` does."""
    size = re.search(r"[-_](\d+(?:\.\d+)?)([bm])(?![a-z0-9])", name.rpartition("/")[2], re.I)
    return bool(size and (size[2] in "mM" or float(size[1]) <= 3))


def name_of(model: LanguageModelLike) -> str:
    return str(getattr(model, "model_name", None) or getattr(model, "model", None) or type(model).__name__)
