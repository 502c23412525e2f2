"""Google's Gemini API."""

import httpx2
from pydantic_ai.models.google import GoogleModel
from pydantic_ai.providers.google import GoogleProvider

from runner.models.failures import BadRequest
from runner.models.providers.base import Connection
from runner.models.providers.client import COMMON_SETTINGS, ModelClient, settings_from
from runner.models.providers.transport import NO_KEY, http_client

_SETTINGS = COMMON_SETTINGS | {
    "reasoning_effort": "thinking",
    "thinking_config": "google_thinking_config",
    "safety_settings": "google_safety_settings",
    "logprobs": "google_logprobs",
    "top_logprobs": "google_top_logprobs",
}


def open_google(connection: Connection, name: str) -> ModelClient:
    # pydantic-ai would drop any other in silence.
    if unknown := [option for option in connection.options if option not in _SETTINGS]:
        raise BadRequest(f"google has no option {unknown[0]!r}. It takes: {', '.join(_SETTINGS)}.")
    provider = GoogleProvider(
        api_key=connection.key or NO_KEY,
        base_url=connection.url.removesuffix("/v1beta"),
        http_client=http_client(httpx2.AsyncClient),
    )
    settings = settings_from(connection.options, _SETTINGS, "extra_body")
    return ModelClient(GoogleModel(name, provider=provider), settings | {"max_retries": 0})
