"""What is known about a model: its price, and what its endpoint has turned out to accept."""

import functools
import re
import weakref
from dataclasses import dataclass, field
from typing import Any, cast

from langchain_core.language_models import LanguageModelLike

PRICES = "usd_per_million_tokens"
"""The key, in a model's `metadata`, of the user's own (input, output) prices."""


@dataclass
class Facts:
    native_tools: bool | None = None
    """Whether native tool calls work. `None` until it has shown."""
    grammar: bool | None = None
    """Whether it is a small model on llama.cpp, which plans best under a grammar. `None` until it has shown."""
    json_form: int = 0
    """The first way of asking for JSON that the endpoint accepts."""
    context_tokens: int | None = None
    token_ratio: float = 1.0
    """Reported prompt tokens over our estimate."""
    bound: dict[tuple[int, ...], tuple[Any, Any]] = field(default_factory=dict)
    """Bindings of tools, which are slow to make."""


_facts: dict[int, Facts] = {}


def facts_of(model: LanguageModelLike) -> Facts:
    """Kept for the model object, so that all the agents that share it learn together."""
    if id(model) not in _facts:
        limit = (getattr(model, "profile", None) or {}).get("max_input_tokens")
        known = (
            {name: getattr(model, name, None) for name in ("native_tools", "grammar")}
            if hasattr(model, "native_tools")
            else {}
        )
        _facts.setdefault(id(model), Facts(**cast("Any", known), context_tokens=limit))
        weakref.finalize(model, _facts.pop, id(model), None)
    return _facts[id(model)]


def is_small(name: str) -> bool:
    """Whether a model's name says that it has at most 3 billion weights, as `SmolLM2-1.7B` does."""
    size = re.search(r"[-_](\d+(?:\.\d+)?)([bm])(?![a-z0-9])", name.rpartition("/")[2], re.I)
    return bool(size and (size[2] in "mM" or float(size[1]) <= 3))


def name_of(model: LanguageModelLike) -> str:
    return str(getattr(model, "model_name", None) or getattr(model, "model", None) or type(model).__name__)


def price(model: LanguageModelLike, input_tokens: int, output_tokens: int, cached_tokens: int = 0) -> float | None:
    """Dollars for one call, or None if the price is unknown."""
    if own := (getattr(model, "metadata", None) or {}).get(PRICES):
        return float(input_tokens * own[0] + output_tokens * own[1]) / 1e6
    if not (listed := _listed(name_of(model), getattr(model, "openai_api_base", None))):
        return None
    import genai_prices

    cached = min(cached_tokens, input_tokens) or None
    usage = genai_prices.Usage(input_tokens=input_tokens, output_tokens=output_tokens, cache_read_tokens=cached)
    return float(listed.model.calc_price(usage, listed.provider).total_price)


@functools.cache
def _listed(name: str, url: str | None) -> Any:
    """The model's entry in the price list that ships with genai-prices: by its host, else by its name."""
    import genai_prices  # slow to import

    probe = genai_prices.Usage(input_tokens=1000, output_tokens=1000)
    for host in dict.fromkeys([url, None]):
        try:
            found = genai_prices.calc_price(probe, name, provider_api_url=host)
        except LookupError:
            continue
        return found if found.total_price else None  # an entry without prices is not a free model
    return None
