"""How much a model can be sent, from genai-prices' list. Nothing is fetched."""

from runner.models.providers.vendors import price_list_name


def context_tokens(model: str) -> int | None:
    """The size of the context of `provider/name`, if it is listed."""
    import genai_prices

    provider, _, name = model.partition("/")
    try:
        return genai_prices.calc_price(
            genai_prices.Usage(), name, provider_id=price_list_name(provider)
        ).model.context_window
    except (LookupError, ValueError):
        return None
