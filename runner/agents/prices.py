"""What a model's replies cost, at the price that the user gave or else the listed one."""

import threading
from collections.abc import Callable

from runner.agents.protocol import AgentError
from runner.agents.spec import AgentSpec
from runner.models import messages
from runner.models.prices import listed_cost
from runner.records.trial import Usage

MILLION = 1_000_000
# A price given by hand has no rate for cache writes. Anthropic, which alone reports them, adds a quarter.
CACHE_WRITE_FACTOR = 1.25


def has_price(spec: AgentSpec, model: str | None = None) -> bool:
    return priced(spec, messages.Usage(1, 1), model).cost_usd is not None


def priced(spec: AgentSpec, tokens: messages.Usage | None, model: str | None = None) -> Usage:
    """One reply's usage. Its cost is None if the server gave no counts or the model's price is unknown.

    `model` is `provider/name`, and defaults to the spec's. The spec's `price` applies to every model.
    """
    if tokens is None:
        return Usage()
    # Servers report odd counts, and none may make a reply cheaper than free.
    read, written = max(0, tokens.cache_read_tokens), max(0, tokens.cache_write_tokens)
    total, output = max(tokens.input_tokens, read + written), max(0, tokens.output_tokens)
    if spec.price is None:
        provider, _, name = (model or spec.model or "").partition("/")
        cost = listed_cost(provider, name, messages.Usage(total, output, read, written)) if name else None
    else:
        input_rate, output_rate, *rest = spec.price
        fresh = total - read - written + written * CACHE_WRITE_FACTOR
        cost = (
            fresh * input_rate + read * (rest[0] if rest else input_rate) + output * output_rate
        ) / MILLION
    return Usage(input_tokens=total, cached_tokens=read, output_tokens=output, cost_usd=cost)


class Meter:
    """What one trial has spent, against --max-trial-cost. Any thread may charge it."""

    def __init__(self, limit: float | None) -> None:
        self._limit, self._spent, self._lock = limit, 0.0, threading.Lock()

    @property
    def empty(self) -> bool:
        return self._limit is not None and self._spent >= self._limit

    def charge(self, usage: Usage, spend: Callable[[Usage], None]) -> None:
        """Count one reply, here and in the step's `spend`. Raises AgentError if the limit cannot hold."""
        with self._lock:
            self._spent += usage.cost_usd or 0.0
        spend(usage)
        if usage.cost_usd is None and self._limit is not None:
            raise AgentError("A reply came with no token counts or cost, so --max-trial-cost cannot be kept.")
