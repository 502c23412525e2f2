"""Models' APIs behind one interface, on pydantic-ai. It and a vendor's SDK load when a provider is opened."""

import importlib.util
import os
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import urlsplit

from runner.common.errors import InputError
from runner.models.providers.base import Connection, Provider
from runner.models.providers.vendors import VENDORS, Vendor


def find_connection(
    provider: str, environment: Mapping[str, str], *, base_url: str | None = None, key: str | None = None
) -> Connection:
    """Fill in from the provider's variables what was not given. With a `base_url`, a key is optional."""
    if provider not in VENDORS:
        raise InputError(f"{provider!r} is not a provider. Use one of {', '.join(VENDORS)}.")
    vendor = VENDORS[provider]
    _require_sdk(provider, vendor)
    found = {name: value for name in vendor.variables if (value := environment.get(name, "").strip())}
    key = (key or "").strip() or next((found[name] for name in vendor.key_variables if name in found), None)
    if vendor.needs_key and not key and not base_url:
        raise InputError(f"{vendor.key_variables[0]} is not set. Set it in the environment.")
    if key and not (key.isascii() and key.isprintable() and " " not in key):
        raise InputError(f"The key for {provider} holds a space or an unusual character. Copy it again.")
    url = (base_url or "").strip() or found.get(vendor.url_variable) or vendor.default_url
    if vendor.needs_url and not url:
        raise InputError(f"{vendor.url_variable} is not set. Set it in the environment, or give a base URL.")
    if url and not _is_http(url):
        source = "The base URL" if base_url else vendor.url_variable
        raise InputError(f"{source} is not an HTTP address. Write it like http://localhost:8000.")
    others = {name: found[name] for name in vendor.other_variables if name in found}
    return Connection(provider, url or None, key, variables=others)


def _require_sdk(provider: str, vendor: Vendor) -> None:
    if vendor.extra is None:
        return
    extra, module = vendor.extra
    with suppress(ModuleNotFoundError):
        if importlib.util.find_spec(module):
            return
    raise InputError(
        f"The provider {provider} needs an extra. Install it with: pip install 'task-bundle-runner[{extra}]'"
    )


def _is_http(url: str) -> bool:
    try:
        parts = urlsplit(url)
        plain = url.isprintable() and " " not in url
        return plain and parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def open_provider(connection: Connection, *models: str) -> Provider:
    """A provider owns no thread or socket, so one may be opened for each trial and simply dropped.

    `models` are made ready now. The first takes seconds of imports, which no step's time should pay for.
    """
    from runner.models.providers.provider import ModelProvider

    return ModelProvider(connection, models)


def connect(model: str | None, base_url: str | None) -> tuple[Connection, str]:
    """How to reach `provider/name`, and the name."""
    provider, _, name = (model or "").partition("/")
    if not name:
        raise InputError(f"-m is {model!r}. Write provider/model; for any compatible server, openai/NAME.")
    return find_connection(provider, os.environ, base_url=base_url), name
