"""`chat_model`: a provider's model, an OpenAI-compatible endpoint, or a model that runs in this process."""

import os
import re
from pathlib import Path
from typing import Any

import openai
from langchain_core.language_models import BaseChatModel

from wayline import extras
from wayline.engine.model.profile import RETRIES
from wayline.engine.model.usage import PRICES, as_weak
from wayline.models import embedded
from wayline.models.endpoint import Endpoint
from wayline.models.providers import default_name, provider_model, split_name
from wayline.state.errors import AuthorError

__all__ = ["chat_model"]

OPENAI_DEFAULT = "gpt-6-luna"
_OPENAI_URL = re.compile(r"https://(\w+\.)?api\.openai\.com(/|$)")
_CHAT_ONLY = {"seed", "stop", "stop_sequences", "n", "logprobs", "logit_bias", "frequency_penalty", "presence_penalty"}
"""Options that the Responses API does not have."""


def chat_model(
    model: str | os.PathLike[str] | None = None,
    *,
    base_url: str | None = None,
    api_key: str | None = None,
    prices: tuple[float, float] | None = None,
    context_tokens: int | None = None,
    max_retries: int = 3,
    **options: Any,
) -> BaseChatModel:
    """A LangChain chat model. With no endpoint or key given or in the environment, it is the embedded model.

    Args:
        model: `provider:model`, as in LangChain. Or the endpoint's name for the model (default: `OPENAI_MODEL`, or
            the only one it serves). Or, to run in this process, a `.gguf` file or `hf:owner/repository`.
        base_url: An OpenAI-compatible endpoint (default: `OPENAI_BASE_URL`), or the named provider's address.
        api_key: Default: `OPENAI_API_KEY`, or the named provider's own variable.
        prices: Dollars per million (input, output) tokens, for a model that the price list does not know.
        context_tokens: The model's context size. Prompts are trimmed to it. Otherwise it is learned from errors.
        max_retries: How often an agent retries after a 429, a 5xx or a dropped connection.
        **options: Any option of the provider's LangChain class, such as `temperature`, `max_tokens` and
            `use_responses_api`. For an endpoint, also `send_reasoning=False` if it refuses its own reasoning back,
            and `grammar=True` for a small model on llama.cpp.
    """
    name = os.fspath(model or os.environ.get("OPENAI_MODEL") or "")
    url = base_url or os.environ.get("OPENAI_BASE_URL") or os.environ.get("OPENAI_API_BASE")
    key = api_key or os.environ.get("OPENAI_API_KEY")
    if not (name or url or key):
        name = default_name()
    provider, name = (None, name) if url and not model else split_name(name, has_url=bool(url))
    options["metadata"] = {**options.get("metadata", {}), RETRIES: max_retries}
    if prices:
        options["metadata"][PRICES] = tuple(prices)
    if provider not in (None, "openai"):
        _check_url(base_url)
        return provider_model(provider, name, base_url, api_key, context_tokens, options)
    if provider is None and _is_embedded(name, url, key, is_url_given=bool(base_url)):
        return _embedded(name, context_tokens, options)
    is_openai = not url or bool(_OPENAI_URL.match(url))
    if is_openai and not key:
        raise AuthorError(
            f"No endpoint or key is set for {name or OPENAI_DEFAULT!r}. For OpenAI, set OPENAI_API_KEY or give "
            "api_key=. For a compatible server, set OPENAI_BASE_URL or give base_url=. For another provider, "
            'name it, as in "anthropic:claude-sonnet-5-5" or "ollama:qwen3:8b".'
        )
    _check_url(url)
    key = key or "unused"
    name = name or (_only_model(url, key) if url and not is_openai else OPENAI_DEFAULT)
    use_responses = options.pop("use_responses_api", None)
    if use_responses or (use_responses is None and is_openai and _suits_responses(name, options)):
        return provider_model("openai", name, url, key, context_tokens, options)
    return _endpoint(name, url, key, context_tokens, options)


def _check_url(url: str | None) -> None:
    if url and not url.startswith(("http://", "https://")):
        raise AuthorError("The base URL must start with http:// or https://, as in http://localhost:11434/v1.")


def _is_embedded(name: str, url: str | None, key: str | None, *, is_url_given: bool) -> bool:
    is_file = name.endswith(".gguf") and (not url or (not is_url_given and Path(name).expanduser().exists()))
    return name.startswith("hf:") or is_file or (not url and not key and (not name or "/" in name))


def _suits_responses(name: str, options: dict[str, Any]) -> bool:
    """OpenAI's audio and search models, and a few options, exist only on chat completions."""
    given = {key for key, value in {**options, **options.get("model_kwargs", {})}.items() if value is not None}
    return not given & _CHAT_ONLY and not re.search("-audio|-search-", name)


def _embedded(name: str, context_tokens: int | None, options: dict[str, Any]) -> Endpoint:
    if not name and not extras.has("local"):
        raise AuthorError(
            "No model is set up. Either set OPENAI_API_KEY, ANTHROPIC_API_KEY or GOOGLE_API_KEY, or OPENAI_BASE_URL "
            f"for an endpoint, or get the embedded model with {extras.install_command('local')}."
        )
    name = name.removeprefix("hf:") or embedded.DEFAULT
    url, key, native_tools = embedded.serve(name)
    options = {"max_tokens": 512, "native_tools": native_tools, "grammar": native_tools is False or None, **options}
    options["metadata"] = {PRICES: (0.0, 0.0), **options["metadata"]}
    options.pop("use_responses_api", None)
    return _endpoint(name, url, key, context_tokens or embedded.CONTEXT - options["max_tokens"], options)


def _endpoint(name: str, url: str | None, key: str, context_tokens: int | None, options: dict[str, Any]) -> Endpoint:
    if context_tokens:
        options = {**options, "profile": {**(options.get("profile") or {}), "max_input_tokens": context_tokens}}
    if "temperature" not in {*options, *(options.get("extra_body") or ()), *options.get("model_kwargs", ())}:
        options = {**options, "temperature": 0, "is_temperature_default": True}
    if options.get("grammar") or name == embedded.DEFAULT:
        options = as_weak(options)
    settings = {"timeout": 600, **options, "model": name, "base_url": url, "api_key": key}
    return Endpoint(**settings, max_retries=0, use_responses_api=False)


def _only_model(url: str, key: str) -> str:
    try:
        with openai.OpenAI(base_url=url, api_key=key, timeout=5, max_retries=0) as client:
            names = [model.id for model in client.models.list()]
    except (openai.OpenAIError, AttributeError, TypeError, ValueError):
        names = []  # many servers ignore the name, and the first call will say what is wrong with the rest
    if len(names) > 1:
        raise AuthorError(
            f"The endpoint serves several models. Name one, or set OPENAI_MODEL: {', '.join(names[:20])}."
        )
    return names[0] if names else "default"
