"""The one interface that every provider has, and how one is reached."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol
from urllib.parse import parse_qsl, unquote, unquote_plus, urlsplit

from runner.common.deadline import Deadline
from runner.common.masking import secrets_in
from runner.models.downtime import Downtime
from runner.models.messages import Message, Reply
from runner.models.providers.vendors import VENDORS

LONGEST_REQUEST = 1800.0


@dataclass(frozen=True)
class ToolSpec:
    name: str
    description: str
    # A JSON Schema of type `object`.
    parameters: Mapping[str, Any]


@dataclass(frozen=True)
class Request:
    model: str
    instructions: str
    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    # The step's, to which the provider adds the time that this request loses.
    downtime: Downtime = field(default_factory=Downtime, compare=False)


class Provider(Protocol):
    """Gets a model's reply to a request. Safe to share among threads."""

    def complete(self, request: Request, deadline: Deadline) -> Reply: ...

    def close(self) -> None: ...


@dataclass(frozen=True)
class Connection:
    """Where a provider is, and what goes with every request to it."""

    provider: str
    base_url: str | None = field(default=None, repr=False)
    key: str | None = field(default=None, repr=False)
    # Anthropic only: send the key as a bearer token, as gateways expect.
    bearer: bool = False
    # The values of the provider's further variables, such as AWS_REGION.
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    # Fields of the request's body: max_tokens, logprobs, thinking and so on.
    options: Mapping[str, Any] = field(default_factory=dict)
    # For the providers that cache only when asked.
    prompt_caching: bool = False
    # The pause before each retry, in seconds. A server's Retry-After can lengthen it.
    backoff: Sequence[float] = (0.5, 1, 2, 4, 8, 16, 30)
    # Give up on a server that cannot be reached after this many retries, if the backoff lasts that long.
    reconnects: int = 7

    @property
    def url(self) -> str:
        """The address without its query. It is empty if the provider's SDK is to choose."""
        return (self.base_url or VENDORS[self.provider].default_url).partition("?")[0].rstrip("/")

    @property
    def query(self) -> dict[str, str]:
        return dict(parse_qsl(urlsplit(self.base_url or "").query))

    @property
    def host(self) -> str:
        """What messages call the server."""
        return urlsplit(self.url).netloc.rpartition("@")[2] or self.provider

    @property
    def secrets(self) -> list[str]:
        found = (self.key, *secrets_in_url(self.base_url or ""), *secrets_in(self.variables))
        return [secret for secret in found if secret]


def secrets_in_url(url: str) -> list[str]:
    """An address's password and the values in its query, where a key may go by any name."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return [url]
    fields = [field.split("=", 1) for field in parts.query.split("&") if not field.startswith("api-version=")]
    spellings = [read(field[-1]) for field in fields for read in (unquote, unquote_plus, str)]
    return [secret for secret in dict.fromkeys([unquote(parts.password or ""), *spellings]) if secret]
