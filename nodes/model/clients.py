"""What a LangChain model says of itself: its API, its address and its keys. No provider's package is imported."""

import os
from typing import Literal

from langchain_core.language_models import LanguageModelLike
from langchain_core.runnables import RunnableBinding
from pydantic import SecretStr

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
