"""Models' prices, from the list that ships inside genai-prices. Nothing is fetched."""

from runner.models.messages import Usage


def listed_cost(provider: str, model: str, usage: Usage) -> float | None:
    """In dollars. None for a model that is not listed."""
    import genai_prices

    counted = genai_prices.Usage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens,
    )
    try:
        return float(genai_prices.calc_price(counted, model, provider_id=provider).total_price)
    except (LookupError, ValueError):
        return None
