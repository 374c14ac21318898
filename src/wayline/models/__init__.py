"""`chat_model`: a provider's model, an OpenAI-compatible endpoint, or a model that runs in this process."""

import importlib
import os
import re
from pathlib import Path
from typing import Any

import openai
from langchain.chat_models.base import _BUILTIN_PROVIDERS, init_chat_model
from langchain_core.language_models import BaseChatModel
from pydantic import ValidationError

from wayline import extras
from wayline.engine.model.profile import NATIVE_TOOLS, RETRIES
from wayline.engine.model.usage import PRICES, as_weak
from wayline.models import embedded
from wayline.models.endpoint import Endpoint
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
        name = next((default for variable, default in DEFAULTS.items() if os.environ.get(variable)), "")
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


DEFAULTS = {
    "ANTHROPIC_API_KEY": "anthropic:claude-sonnet-5-5",
    "GOOGLE_API_KEY": "google_genai:gemini-3.8-flash",
    "GEMINI_API_KEY": "google_genai:gemini-3.8-flash",
}
"""With no model named and nothing set for OpenAI, the first of these keys that is set chooses the model."""
_EXTRAS = {"anthropic": "anthropic", "google_genai": "google", "ollama": "ollama"}
_ENDPOINTS_OWN = ("send_reasoning", "grammar", "native_tools")
_FAMILIES = {"claude-": "anthropic", "gemini-": "google_genai"}
_OLLAMA_TAG = re.compile(r"(latest|[\d.x]+[bm])(-.*)?", re.I)
_NO_REASONING = re.compile(r"(ft:)?(chat)?gpt-[34]|.*-chat")
_ANTHROPIC_LOGINS = ("API_KEY", "AUTH_TOKEN", "PROFILE", "FEDERATION_RULE_ID")


def split_name(name: str, has_url: bool) -> tuple[str | None, str]:
    """Split a name into its provider and its model. An endpoint's own name, such as `qwen3:8b`, has no provider."""
    provider, colon, model = name.partition(":")
    if colon and provider in _BUILTIN_PROVIDERS and not (has_url and _OLLAMA_TAG.fullmatch(model)):
        if not model:
            raise AuthorError(f"{name!r} names no model. Write the model's name after the colon.")
        return provider, model
    is_bare = not has_url and not name.endswith(".gguf") and "/" not in name
    return next((owner for start, owner in _FAMILIES.items() if is_bare and name.startswith(start)), None), name


def provider_model(
    provider: str, name: str, url: str | None, key: str | None, context_tokens: int | None, given: dict[str, Any]
) -> BaseChatModel:
    """Make the provider's LangChain client. The `given` options are the user's, and win over every default."""
    options = {option: value for option, value in given.items() if option not in _ENDPOINTS_OWN}
    options |= {option: value for option, value in {"base_url": url, "api_key": key}.items() if value}
    if given.get("native_tools") is not None:
        options["metadata"][NATIVE_TOOLS] = given["native_tools"]
    fields = _client_class(provider).model_fields
    known = {*fields, *(field.alias for field in fields.values())}
    ours = {"max_retries": 0, "timeout": 600}  # the agent retries, so the client must not
    options = {**{key: value for key, value in ours.items() if key in known}, **options}
    if provider == "openai":
        options = _for_responses(name, options)
    elif provider == "ollama":
        options = _for_ollama(options, context_tokens)
    elif provider == "anthropic":
        _require_anthropic_key(options)
    try:
        model: BaseChatModel = init_chat_model(name, model_provider=provider, **options)
    except Exception as error:  # each client has its own class for a missing key
        raise AuthorError(f"The model {provider}:{name} cannot be set up. {_without_input(error)}") from None
    if context_tokens:
        model.profile = {**(model.profile or {}), "max_input_tokens": context_tokens}
    return model


def _client_class(provider: str) -> type[BaseChatModel]:
    module, name, _ = _BUILTIN_PROVIDERS[provider]
    try:
        found: type[BaseChatModel] = getattr(importlib.import_module(module), name)
    except ImportError as error:
        package = module.partition(".")[0].replace("_", "-")
        command = extras.install_command(_EXTRAS[provider]) if provider in _EXTRAS else f"pip install {package}"
        raise AuthorError(f"Models from {provider} need the package {package}: {command}.") from error
    return found


def _without_input(error: Exception) -> str:
    """Describe an error without the input that pydantic quotes, which holds the key."""
    if not isinstance(error, ValidationError):
        return str(error)
    return " ".join(": ".join([*map(str, fault["loc"]), fault["msg"]]) for fault in error.errors())


def _for_responses(name: str, options: dict[str, Any]) -> dict[str, Any]:
    """A model that reasons refuses a temperature. Its reasoning comes back encrypted, in case it is not stored."""
    effort = options.get("reasoning_effort") or (options.get("reasoning") or {}).get("effort")
    if effort == "none" or _NO_REASONING.match(name):
        return {"temperature": 0, **options, "use_responses_api": True}
    include = dict.fromkeys([*(options.get("include") or ()), "reasoning.encrypted_content"])
    return {**options, "include": list(include), "use_responses_api": True}


def _for_ollama(given: dict[str, Any], context_tokens: int | None) -> dict[str, Any]:
    """`ChatOllama` has names of its own for the usual options, and silently ignores the usual ones."""
    options = {"temperature": 0, **given}
    if context_tokens:
        options.setdefault("num_ctx", context_tokens)  # or the server cuts prompts to its own default
    client = {"timeout": options.pop("timeout", 600), **(options.get("client_kwargs") or {})}
    if key := options.pop("api_key", None):
        client["headers"] = {"Authorization": f"Bearer {key}", **client.get("headers", {})}
    if "max_tokens" in options:
        options.setdefault("num_predict", options.pop("max_tokens"))
    if "base_url" in options:
        options["base_url"] = options["base_url"].rstrip("/").removesuffix("/v1")
    return {**options, "client_kwargs": client}


def _require_anthropic_key(options: dict[str, Any]) -> None:
    """Raise if no key is set, which Anthropic's client would only say at the first call."""
    is_given = any(name.endswith(("api_key", "auth_token", "credentials")) for name in options)
    variables = ["LANGSMITH_GATEWAY", *(f"ANTHROPIC_{login}" for login in _ANTHROPIC_LOGINS)]
    if not is_given and not any(map(os.environ.get, variables)):
        raise AuthorError("Anthropic's models need a key. Set ANTHROPIC_API_KEY, or give api_key=.")
