"""What a model's calls cost."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

from langchain_core.language_models import LanguageModelLike

from wayline.nodes.model.profile import name_of

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation

PRICES = "usd_per_million_tokens"
"""The key, in a model's `metadata`, of the user's own (input, output) prices."""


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
def _listed(name: str, url: str | None) -> PriceCalculation | None:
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
