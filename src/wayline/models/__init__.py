"""`chat_model`: an OpenAI-compatible endpoint, or a model that runs in this process."""

import os
from pathlib import Path
from typing import Any

import openai

from wayline import extras
from wayline.models import embedded
from wayline.models.endpoint import Endpoint
from wayline.nodes.model.prices import PRICES
from wayline.state.errors import AuthorError

__all__ = ["chat_model"]

OPENAI_DEFAULT = "gpt-6-luna"
_NO_REASONING_WITH_TOOLS = ("gpt-6-luna", "gpt-6-sol")
"""On OpenAI's chat completions, these take tools and a temperature only with reasoning off."""


def chat_model(
    model: str | os.PathLike[str] | None = None,
    *,
    base_url: str | None = None,
    api_key: str | None = None,
    prices: tuple[float, float] | None = None,
    context_tokens: int | None = None,
    max_retries: int = 3,
    **options: Any,
) -> Endpoint:
    """A LangChain chat model. With no endpoint given or in the environment, it is the embedded model.

    Args:
        model: The endpoint's name for the model (default: `OPENAI_MODEL`, or the only one it serves). Or, to run
            in this process, a `.gguf` file or `hf:owner/repository`.
        base_url: An OpenAI-compatible endpoint. Default: `OPENAI_BASE_URL`.
        api_key: Default: `OPENAI_API_KEY`.
        prices: Dollars per million (input, output) tokens, for a model that the price list does not know.
        context_tokens: The model's context size. Prompts are trimmed to it. Otherwise it is learned from errors.
        max_retries: How often an agent retries after a 429, a 5xx or a dropped connection.
        **options: `send_reasoning=False` for servers that refuse their own reasoning back, `grammar=True` for a
            small model on llama.cpp, and any of `ChatOpenAI`'s options, such as `temperature` (default 0),
            `max_tokens` and `extra_body`.
    """
    name = os.fspath(model or os.environ.get("OPENAI_MODEL") or "")
    url = base_url or os.environ.get("OPENAI_BASE_URL") or os.environ.get("OPENAI_API_BASE")
    key = api_key or os.environ.get("OPENAI_API_KEY")
    is_file = name.endswith(".gguf") and (not url or (not base_url and Path(name).expanduser().exists()))
    if name.startswith("hf:") or is_file or (not url and not key and (not name or "/" in name)):
        if not name and not extras.has("local"):
            raise AuthorError(
                "No model is set up. Either set OPENAI_BASE_URL, OPENAI_API_KEY and OPENAI_MODEL for an endpoint, "
                f"or get the embedded model with {extras.install_command('local')}."
            )
        name = name.removeprefix("hf:") or embedded.DEFAULT
        url, key, native_tools = embedded.serve(name)
        options = {"max_tokens": 512, "native_tools": native_tools, "grammar": native_tools is False or None, **options}
        prices, context_tokens = prices or (0.0, 0.0), context_tokens or embedded.CONTEXT - options["max_tokens"]
    elif not url and not key:
        raise AuthorError(
            f"No endpoint is set for {name!r}. Give base_url= and api_key=, or set OPENAI_BASE_URL and OPENAI_API_KEY."
        )
    if url and not url.startswith(("http://", "https://")):
        raise AuthorError("The base URL must start with http:// or https://, as in http://localhost:11434/v1.")
    if prices:
        options["metadata"] = {**options.get("metadata", {}), PRICES: tuple(prices)}
    if context_tokens:
        options["profile"] = {"max_input_tokens": context_tokens}
    key = key or "unused"
    name = name or (_only_model(url, key) if url else OPENAI_DEFAULT)
    if name.startswith(_NO_REASONING_WITH_TOOLS) and "api.openai.com" in (url or "api.openai.com"):
        options = {"reasoning_effort": "none", **options}
    settings = {"timeout": 600, "temperature": 0, **options, "model": name, "base_url": url, "api_key": key}
    return Endpoint(**settings, retries=max_retries, max_retries=0, use_responses_api=False)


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
