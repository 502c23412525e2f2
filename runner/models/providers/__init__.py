"""Models' APIs behind one interface. A vendor's SDK is imported only when its provider is opened."""

import os
import threading
from collections.abc import Mapping
from dataclasses import asdict
from urllib.parse import urlsplit

from runner.common.errors import InputError
from runner.models.providers.base import Connection, Provider

KEY_VARIABLES = {"anthropic": "ANTHROPIC_API_KEY", "openai": "OPENAI_API_KEY", "ollama": None}
DEFAULT_URLS = {
    "anthropic": "https://api.anthropic.com",
    "openai": "https://api.openai.com/v1",
    "ollama": "http://localhost:11434",
}


_lock = threading.Lock()
_providers: dict[str, Provider] = {}


def find_connection(
    provider: str, environment: Mapping[str, str], *, base_url: str | None = None, key: str | None = None
) -> Connection:
    """Fill in from the provider's variables what was not given. With a `base_url`, a key is optional."""
    if provider not in KEY_VARIABLES:
        raise InputError(f"{provider!r} is not a provider. Use one of {', '.join(KEY_VARIABLES)}.")
    variable, url_variable = KEY_VARIABLES[provider], f"{provider.upper()}_BASE_URL"
    key = (key or "").strip() or environment.get(variable or "", "").strip() or None
    if variable and not key and not base_url:
        raise InputError(f"{variable} is not set. Set it in the environment.")
    if key and not (key.isascii() and key.isprintable() and " " not in key):
        raise InputError(f"The key for {provider} holds a space or an unusual character. Copy it again.")
    url = (base_url or "").strip() or environment.get(url_variable, "").strip() or DEFAULT_URLS[provider]
    if not _is_http(url):
        source = "The base URL" if base_url else url_variable
        raise InputError(f"{source} is not an HTTP address. Write it like http://localhost:8000.")
    return Connection(provider, url, key)


def _is_http(url: str) -> bool:
    try:
        parts = urlsplit(url)
        plain = url.isprintable() and " " not in url
        return plain and parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def open_provider(connection: Connection) -> Provider:
    """Open one for a whole run, share it among threads, and close it."""
    url = (connection.base_url or DEFAULT_URLS[connection.provider]).rstrip("/")
    if connection.provider == "anthropic":
        from runner.models.providers.anthropic_api import AnthropicProvider

        return AnthropicProvider(connection, url.removesuffix("/v1"))
    from runner.models.providers.openai_api import OpenAIProvider

    return OpenAIProvider(
        connection, f"{url.removesuffix('/v1')}/v1" if connection.provider == "ollama" else url
    )


def shared_provider(connection: Connection) -> Provider:
    """The one provider for this connection. All trials share it, since a client is slow to make."""
    with _lock:
        key = repr(asdict(connection))
        if key not in _providers:
            _providers[key] = open_provider(connection)
        return _providers[key]


def connect(model: str | None, base_url: str | None) -> tuple[Connection, str]:
    """How to reach `provider/name`, and the name."""
    provider, _, name = (model or "").partition("/")
    if not name:
        raise InputError(f"-m is {model!r}. Write provider/model; for any compatible server, openai/NAME.")
    return find_connection(provider, os.environ, base_url=base_url), name
