"""Models that go through their provider's own LangChain package."""

import importlib
import os
import re
from typing import Any

from langchain.chat_models.base import _BUILTIN_PROVIDERS, init_chat_model
from langchain_core.language_models import BaseChatModel
from pydantic import ValidationError

from wayline import extras
from wayline.engine.model.profile import NATIVE_TOOLS
from wayline.state.errors import AuthorError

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


def default_name() -> str:
    return next((name for variable, name in DEFAULTS.items() if os.environ.get(variable)), "")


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
