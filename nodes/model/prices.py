"""What a model's calls cost."""

from __future__ import annotations

import functools
import ipaddress
import re
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from langchain_core.language_models import LanguageModelLike

from wayline.nodes.model.clients import api_of, url_of
from wayline.nodes.model.profile import name_of

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation

PRICES = "usd_per_million_tokens"
"""The key, in a model's `metadata`, of the user's own (input, output) prices."""
_ONLY_HOSTED = re.compile(r"gpt-\d|o\d|claude|gemini|grok", re.I)
"""Nobody runs these at home, so a local address that serves one is a proxy."""
_OLLAMA = re.compile(r":(11434|latest|[\d.x]+[bm])\b", re.I)
"""Its port, or one of its tags."""


def price(
    model: LanguageModelLike,
    input_tokens: int,
    output_tokens: int,
    cached_tokens: int = 0,
    *,
    cache_writes: int = 0,
    hour_cache_writes: int = 0,
) -> float | None:
    """Dollars for one call, or None if the price is unknown. Each count of cached tokens is part of the input."""
    if own := (getattr(model, "metadata", None) or {}).get(PRICES):
        return float(input_tokens * own[0] + output_tokens * own[1]) / 1e6
    if api_of(model) == "ollama" or not (listed := _listed(name_of(model).removeprefix("models/"), url_of(model))):
        return None
    import genai_prices

    cached = min(cached_tokens, input_tokens)
    written = min(cache_writes + hour_cache_writes, input_tokens - cached)
    usage = genai_prices.Usage(
        input_tokens=input_tokens,
        output_tokens=output_tokens,
        cache_read_tokens=cached or None,
        cache_write_tokens=written or None,
        cache_write_1h_tokens=min(hour_cache_writes, written) or None,
    )
    return float(listed.model.calc_price(usage, listed.provider).total_price)


def _is_self_hosted(name: str, url: str) -> bool:
    if _OLLAMA.search(f"{name} {url}") or name.endswith(".gguf"):
        return True
    if not url or _ONLY_HOSTED.match(name):
        return False
    host = urlsplit(url).hostname or ""
    try:
        return not ipaddress.ip_address(host).is_global
    except ValueError:
        return "." not in host or host.endswith((".local", ".localhost", ".internal", ".lan", ".svc"))


@functools.cache
def _listed(name: str, url: str) -> PriceCalculation | None:
    """The model's entry in the price list that ships with genai-prices: by its host, else by its name."""
    if _is_self_hosted(name, url):
        return None
    import genai_prices  # slow to import

    probe = genai_prices.Usage(input_tokens=1000, output_tokens=1000)
    for host in dict.fromkeys([url or None, None]):
        try:
            found = genai_prices.calc_price(probe, name, provider_api_url=host)
        except LookupError:
            continue
        return found if found.total_price else None  # an entry without prices is not a free model
    return None
