"""What replies cost, at the user's price or else genai-prices', and how much a model can be sent.

That library's list is used as it was installed. Nothing is fetched.
"""

import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from runner.common.errors import AgentError
from runner.models.providers.vendors import VENDORS
from runner.records.trial import Usage

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation

# Dollars for a million tokens: input, output, and optionally cached input.
Price = Sequence[float]
# A user's price has no rate for cache writes. The providers that report them add a quarter.
CACHE_WRITE_FACTOR = 1.25


def _look_up(provider: str, model: str, usage: Usage) -> "PriceCalculation | None":
    import genai_prices

    counted = genai_prices.Usage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cached_tokens,
        cache_write_tokens=usage.cache_write_tokens,
    )
    # A user's class may name a provider that is not in the table.
    listed_as = (provider in VENDORS and VENDORS[provider].priced_as) or provider
    try:
        return genai_prices.calc_price(counted, model, provider_id=listed_as)
    except (LookupError, ValueError):
        return None


def listed_cost(provider: str, model: str, usage: Usage) -> float | None:
    """In dollars. None for a model that is not listed."""
    found = _look_up(provider, model, usage)
    return float(found.total_price) if found else None


def context_tokens(provider: str, model: str) -> int | None:
    """The size of a model's context, if it is listed."""
    found = _look_up(provider, model, Usage())
    return found.model.context_window if found else None


def has_price(model: str | None, price: Price | None) -> bool:
    return priced(Usage(input_tokens=1, output_tokens=1), model, price).cost_usd is not None


def priced(tokens: Usage | None, model: str | None, price: Price | None) -> Usage:
    """One reply's usage as it is stored. `model` is `provider/name`, and a `price` beats the listed one.

    The cost is None if the server gave no counts or the model's price is unknown.
    """
    if tokens is None:
        return Usage()
    # Servers report odd counts, and none may make a reply cheaper than free.
    read, written = max(0, tokens.cached_tokens), max(0, tokens.cache_write_tokens)
    total, output = max(tokens.input_tokens, read + written), max(0, tokens.output_tokens)
    usage = Usage(input_tokens=total, cached_tokens=read, output_tokens=output)
    provider, _, name = (model or "").partition("/")
    if price is not None:
        input_rate, output_rate, *rest = price
        fresh = total - read - written + written * CACHE_WRITE_FACTOR
        cached_rate = rest[0] if rest else input_rate
        usage.cost_usd = (fresh * input_rate + read * cached_rate + output * output_rate) / 1_000_000
    elif name:
        usage.cost_usd = listed_cost(provider, name, usage.model_copy(update={"cache_write_tokens": written}))
    return usage


class CostMeter:
    """What one trial has spent, against --max-trial-cost. Any thread may charge it."""

    def __init__(self, limit: float | None) -> None:
        self._limit, self._spent, self._lock = limit, 0.0, threading.Lock()

    @property
    def over_limit(self) -> bool:
        return self._limit is not None and self._spent >= self._limit

    def charge(self, usage: Usage, spend: Callable[[Usage], None]) -> None:
        """Count one reply, here and in the step's `spend`. Raises AgentError if the limit cannot hold."""
        with self._lock:
            self._spent += usage.cost_usd or 0.0
        spend(usage)
        if usage.cost_usd is None and self._limit is not None:
            raise AgentError("A reply came with no token counts or cost, so --max-trial-cost cannot be kept.")
