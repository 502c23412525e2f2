"""Anthropic's Messages API."""

import anthropic
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.providers.anthropic import AnthropicProvider

from runner.models.providers.base import Connection
from runner.models.providers.client import ModelClient, fit_to_claude, settings_from
from runner.models.providers.transport import NO_KEY, http_client

_SAMPLING = ("temperature", "top_p", "top_k")
_SETTINGS = {name: name for name in ("max_tokens", *_SAMPLING)} | {"thinking": "anthropic_thinking"}


def open_anthropic(connection: Connection, name: str) -> ModelClient:
    key = connection.key or NO_KEY
    client = anthropic.AsyncAnthropic(
        base_url=connection.url.removesuffix("/v1"),
        api_key=None if connection.bearer else key,
        auth_token=key if connection.bearer else None,
        default_query=connection.query,
        max_retries=0,
        http_client=http_client(anthropic.DefaultAsyncHttpxClient),
    )
    model = AnthropicModel(name, provider=AnthropicProvider(anthropic_client=client))
    settings = settings_from(fit_to_claude(connection.options, model.profile), _SETTINGS, "extra_body")
    if settings.keys() & _SAMPLING and not model.profile.get("anthropic_disallows_sampling_settings"):
        # Later versions of the API refuse them even for a model that has them.
        settings["extra_headers"] = {"anthropic-version": "2023-06-01"}
    if connection.prompt_caching:
        # Marks on blocks, which compatible servers know better than the newer field for a whole request.
        settings |= {"anthropic_cache_instructions": True, "anthropic_cache_messages": True}
    return ModelClient(model, settings)
