"""The providers that speak OpenAI's Responses or Chat Completions API."""

from typing import Any
from urllib.parse import urlsplit

import openai
from pydantic_ai.profiles.openai import OpenAIModelProfile
from pydantic_ai.providers.azure import AzureProvider
from pydantic_ai.providers.deepseek import DeepSeekProvider
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai.providers.openrouter import OpenRouterProvider

from runner.models.providers.base import Connection
from runner.models.providers.client import COMMON_SETTINGS, ModelClient, settings_from
from runner.models.providers.compatible import (
    CompatibleChatModel,
    CompatibleOpenRouterModel,
    CompatibleResponsesModel,
    QuickCompletions,
)
from runner.models.providers.transport import NO_KEY, http_client

# Chat Completions' options that Responses spells otherwise or lacks.
_RESPONSES_SETTINGS = COMMON_SETTINGS | {
    "max_completion_tokens": "max_tokens",
    "reasoning_effort": "openai_reasoning_effort",
    "verbosity": "openai_text_verbosity",
    "logprobs": "openai_logprobs",
    "top_logprobs": "openai_top_logprobs",
    "store": "openai_store",
}
# `CompatibleChatModel` returns reasoning itself. No text holds these tags, so <think> stays as written.
_VERBATIM = OpenAIModelProfile(openai_chat_send_back_thinking_parts=False, thinking_tags=("\0<", "\0>"))


def open_openai(connection: Connection, name: str) -> ModelClient:
    """Responses at OpenAI itself, and Chat Completions at any other address."""
    if f".{urlsplit(connection.url).hostname}".endswith(".api.openai.com"):
        return open_responses(connection, name)
    return _any_server(connection, name, connection.url, {"max_tokens": "max_tokens"})


def open_local(connection: Connection, name: str) -> ModelClient:
    """vLLM or Ollama. The latter knows `max_tokens` by that name alone, so it is sent as it is."""
    return _any_server(connection, name, f"{connection.url.removesuffix('/v1')}/v1", {})


def open_responses(connection: Connection, name: str) -> ModelClient:
    return _responses(connection, name, OpenAIProvider(openai_client=_client(connection, connection.url)))


def open_azure(connection: Connection, name: str) -> ModelClient:
    """Azure's v1 API. Not every model there has Responses, so only those that need it get it."""
    url = connection.url
    url = url if url.endswith("/v1") else f"{url.removesuffix('/openai')}/openai/v1"
    if (OpenAIProvider.model_profile(name) or {}).get("openai_chat_function_tools_require_reasoning_off"):
        return _responses(connection, name, AzureProvider(openai_client=_client(connection, url)))  # type: ignore[call-overload]
    return _any_server(connection, name, url, {"max_tokens": "max_tokens"})


def open_deepseek(connection: Connection, name: str) -> ModelClient:
    provider = DeepSeekProvider(openai_client=_client(connection, connection.url))
    model = CompatibleChatModel(name, provider=provider, profile=_VERBATIM)
    return ModelClient(model, {"extra_body": dict(connection.options)})


def open_openrouter(connection: Connection, name: str) -> ModelClient:
    # The library refuses a name with no vendor in it. That is for the server to say.
    if "/" not in name:
        return _any_server(connection, name, connection.url, {})
    provider = OpenRouterProvider(openai_client=_client(connection, connection.url))
    model = CompatibleOpenRouterModel(name, provider=provider, profile=_VERBATIM)
    return ModelClient(model, {"extra_body": dict(connection.options), "cache": connection.prompt_caching})


def _any_server(connection: Connection, name: str, url: str, settings: dict[str, str]) -> ModelClient:
    """Chat Completions with nothing assumed from the model's name, which such a server chooses freely."""
    provider = OpenAIProvider(openai_client=_client(connection, url))
    model = CompatibleChatModel(name, provider=provider, profile=lambda _: _VERBATIM)
    return ModelClient(model, settings_from(connection.options, settings, "extra_body"))


def _responses(connection: Connection, name: str, provider: Any) -> ModelClient:
    settings = settings_from(connection.options, _RESPONSES_SETTINGS, "extra_body")
    # Responses would otherwise keep every conversation in the user's account.
    return ModelClient(CompatibleResponsesModel(name, provider=provider), {"openai_store": False} | settings)


def _client(connection: Connection, url: str) -> openai.AsyncOpenAI:
    client = openai.AsyncOpenAI(
        base_url=url,
        api_key=connection.key or NO_KEY,
        default_query=connection.query,
        max_retries=0,
        http_client=http_client(openai.DefaultAsyncHttpxClient),
    )
    client.chat.completions = QuickCompletions(client)  # type: ignore[misc]
    return client
