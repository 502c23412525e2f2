"""Reading a provider's HTTP error: what kind of failure it is, and how long to wait."""

import json
import random
import re

from runner.models.providers.base import BadRequest, ContextFull, KeyRefused, ProviderError, Unavailable

LONGEST_PAUSE = 120.0

_QUOTA = re.compile(r"insufficient_quota|credit balance|billing_|specified (\w+ )?API usage limits", re.I)
_CONTEXT = re.compile(
    r"context_length_exceeded|exceed_context_size|prompt is too long|maximum context length"
    r"|maximum model length|exceeds? (the )?(available |model's )?context|request_too_large",
    re.I,
)


def name_failure(status: int, body: str, host: str) -> ProviderError:
    """The message quotes `body`, so mask the key in it first."""
    said = f"HTTP {status} from {host}: {' '.join(_message(body).split())[:500]}"
    if status in (401, 402, 403) or (status < 500 and _QUOTA.search(body)):
        return KeyRefused(f"the key was refused or its quota is spent. {said}")
    if status != 429 and _CONTEXT.search(body):
        return ContextFull(said)
    return Unavailable(said) if status in (408, 409, 429) or status >= 500 else BadRequest(said)


def _message(body: str) -> str:
    try:
        error = json.loads(body)["error"]
        return str(error["message"] if isinstance(error, dict) else error)
    except (ValueError, LookupError, TypeError):
        return body


def pause_before_retry(planned: float, retry_after: str) -> float:
    """What the server's Retry-After header asks for, or else about the planned pause."""
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", retry_after):
        return min(float(retry_after), LONGEST_PAUSE)
    return planned * random.uniform(0.75, 1.25)
