"""The one interface that every provider has, and how one is reached."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol
from urllib.parse import unquote, urlsplit

from runner.common.deadline import Deadline
from runner.models.downtime import Downtime
from runner.models.messages import Message, Reply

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
    # Put in the request's body as they are: temperature, max_tokens, logprobs, thinking and so on.
    options: Mapping[str, Any] = field(default_factory=dict)
    # Anthropic only, which requires a limit: the longest reply, unless `options` has max_tokens.
    answer_tokens: int = 4096
    # Anthropic only; the others cache unasked.
    prompt_caching: bool = False
    # The pause before each retry, in seconds. A server's Retry-After replaces it.
    backoff: Sequence[float] = (0.5, 1, 2, 4, 8, 16, 30)
    # Give up on a server that cannot be reached after this many retries, if the backoff lasts that long.
    reconnects: int = 7

    @property
    def secrets(self) -> list[str]:
        password = unquote(urlsplit(self.base_url or "").password or "")
        return [secret for secret in (self.key, password) if secret]
