"""What a model is and can do: its API, address and keys, and abilities that are declared or learned from replies."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, cast

from langchain_core.language_models import LanguageModelInput, LanguageModelLike
from langchain_core.runnables import Runnable, RunnableBinding
from pydantic import SecretStr

from wayline.engine.model.exchange import Reply

Api = Literal["openai", "anthropic", "google", "ollama", "other"]
_KNOWN_BY: dict[Api, str] = {
    "openai": "openai_api_base",
    "anthropic": "anthropic_api_url",
    "google": "google_api_key",
    "ollama": "num_predict",
}
"""A setting that only that API's client has."""


def api_of(model: LanguageModelLike) -> Api:
    return next((api for api, setting in _KNOWN_BY.items() if hasattr(model, setting)), "other")


def unbound(model: LanguageModelLike) -> LanguageModelLike:
    """The model inside `.bind(...)` and `.with_config(...)`."""
    return unbound(model.bound) if isinstance(model, RunnableBinding) else model


def url_of(model: LanguageModelLike) -> str:
    """Empty if the client goes by its own default."""
    urls = (getattr(model, setting, None) for setting in ("openai_api_base", "anthropic_api_url", "base_url"))
    return next((url for url in urls if url and isinstance(url, str)), "")


def key_variable(model: LanguageModelLike) -> str:
    """The environment variable that the client reads its key from, if that is known."""
    if api_of(model) == "ollama":
        return "OLLAMA_API_KEY"
    variables = getattr(unbound(model), "lc_secrets", {}).values()
    return next((variable for variable in variables if variable.endswith("_API_KEY")), "")


def keys_of(model: LanguageModelLike) -> list[str]:
    """Every secret that the client may send, but for those too short to be one, as `EMPTY` is."""
    client = unbound(getattr(model, "runnable", model))
    keys = [value.get_secret_value() for value in vars(client).values() if isinstance(value, SecretStr)]
    keys.append(os.environ.get(key_variable(client), ""))
    for headers in (
        getattr(client, "default_headers", None),
        getattr(client, "additional_headers", None),
        (getattr(client, "client_kwargs", None) or {}).get("headers"),
    ):
        for name, value in (headers or {}).items():
            if name.lower().endswith(("authorization", "key")):
                keys.append(str(value).removeprefix("Bearer "))
    keys += [key for fallback in getattr(model, "fallbacks", ()) for key in keys_of(fallback)]
    return [key for key in keys if len(key) > 5]


_SLOT = "_wayline_profile"
RETRIES, NATIVE_TOOLS = "wayline_retries", "wayline_native_tools"
"""Keys in the `metadata` of a provider's own client, which has no field for these settings of `chat_model`."""
WEAK = "wayline_weak"
"""A key in a client's `metadata`, which callbacks are given however the client is wrapped. See `is_weak`."""
Bound = tuple[Runnable[LanguageModelInput, Any], Mapping[str, Any]]
"""A model, and the options to invoke it with."""


@dataclass(eq=False)
class ModelProfile:
    model: LanguageModelLike = field(repr=False)
    native_tools: bool | None = None
    """Whether native tool calls work. `None` until it has shown."""
    dialect: Callable[..., Any] | None = None
    """Makes the `Dialect` that the model brings for itself, from a `Setup`. `None` if it brings none, or none yet."""
    is_weak: bool = False
    """Whether the model is too weak to be trusted with a write. Read it after a reply, which may be what shows it."""
    json_forms: dict[str, int] = field(default_factory=dict, repr=False)
    """For each schema, by its digest, the first way of asking for JSON that the endpoint accepted."""
    schema_beside_tools: bool = False
    """Whether the provider can hold a reply to a schema, and still let the model call tools instead."""
    refused_beside_tools: set[str] = field(default_factory=set, repr=False)
    """The digests of the schemas for which it would not."""
    context_tokens: int | None = None
    is_context_declared: bool = False
    token_ratio: float = 1.0
    """Reported prompt tokens over our estimate."""
    retries: int = 3
    bindings: dict[tuple[object, ...], tuple[Bound, object]] = field(default_factory=dict, repr=False)
    """Binding tools is slow, so each set of them is bound once. An entry keeps its tools alive, for their ids."""

    def learn_from(self, reply: Reply | None) -> None:
        """Let a client that has `update_profile` say what it is. With no reply, it says what it was told."""
        if update := getattr(_first_client(self.model), "update_profile", None):
            update(self, reply)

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
    profile = ModelProfile(model, given.get(NATIVE_TOOLS), retries=given.get(RETRIES, 3))
    profile.context_tokens = (getattr(model, "profile", None) or {}).get("max_input_tokens")
    profile.is_context_declared = profile.context_tokens is not None
    profile.schema_beside_tools = _takes_schema_beside_tools(model)
    if hasattr(model, "native_tools"):  # made by `chat_model`
        profile.native_tools = model.native_tools
    profile.is_weak = bool((getattr(_first_client(model), "metadata", None) or {}).get(WEAK))
    profile.learn_from(None)
    return profile


def _takes_schema_beside_tools(model: LanguageModelLike) -> bool:
    """A local server's decoding would rule out every call, and OpenAI's chat API takes only strict tools with it."""
    is_able = api_of(model) in ("anthropic", "google") or bool(getattr(model, "use_responses_api", False))
    return is_able and bool((getattr(model, "profile", None) or {}).get("structured_output"))


def _first_client(model: LanguageModelLike) -> LanguageModelLike:
    """Return the client that is tried first, inside any bindings, retries and fallbacks."""
    inner = vars(model).get("bound") or vars(model).get("runnable")
    return _first_client(inner) if isinstance(inner, Runnable) else model


def name_of(model: LanguageModelLike) -> str:
    return str(getattr(model, "model_name", None) or getattr(model, "model", None) or type(model).__name__)
