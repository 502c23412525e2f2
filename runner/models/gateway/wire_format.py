"""What the gateway has to know of a provider's wire format.

Requests come from inside the sandbox, so their shape is never trusted: a function here may raise any of
MALFORMED, and the request is then refused.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from runner.models.messages import Reply

MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError, OverflowError)
Json = dict[str, Any]


@dataclass(frozen=True)
class ModelInput:
    """Something that the model is told."""

    kind: Literal["system", "user", "result"]
    text: str
    call_id: str = ""
    failed: bool = False


class ReplyReader(Protocol):
    """Puts a reply together from a stream's events, or from the one document of an answer with no stream."""

    complete: bool
    # The error that the stream itself reported.
    error: Json | None

    def feed(self, event: Json) -> None: ...

    def reply(self) -> Reply:
        """All that has arrived so far."""


@dataclass(frozen=True)
class WireFormat:
    """One API. The defaults are OpenAI's."""

    # Where the program asks for a reply.
    path: str
    # Why a request may not be sent, given whether the task lets the provider use the web.
    why_refused: Callable[[Json, bool], str | None]
    instructions: Callable[[Json], str]
    # What a request adds after the model's last reply.
    new_inputs: Callable[[Json], Sequence[ModelInput]]
    reader: Callable[[], ReplyReader]
    # The request with whatever the gateway needs in order to count the reply.
    for_provider: Callable[[Json], Json] = lambda body: body
    # The other paths that are forwarded, which cost nothing.
    free_paths: Sequence[str] = ()
    # The provider's own path for one of ours, after that of its base URL.
    upstream_path: Callable[[str, str], str] = lambda base, path: base + path.removeprefix("/v1")
    key_header: str = "authorization"
