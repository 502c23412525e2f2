"""The ways in which a provider fails, which of them an HTTP error is, and how long to wait after it."""

import json
import random
import re

from runner.common.errors import AgentError

LONGEST_PAUSE = 120.0

_QUOTA = re.compile(r"insufficient_quota|credit balance|billing_|specified (\w+ )?API usage limits", re.I)
_CONTEXT = re.compile(
    r"context_length_exceeded|exceed_context_size|prompt is too long|maximum context length"
    r"|maximum model length|exceeds? (the )?(available |model's )?context|request_too_large",
    re.I,
)


class ProviderError(AgentError):
    """The provider gave no reply. The message never holds the key."""


class ProviderDown(ProviderError):
    """Rate limits or server errors outlasted the backoff. The trial may be tried again."""


class Unreachable(ProviderDown):
    """The connection could not be made or was lost, on every try."""


class KeyRefused(ProviderError):
    """The key is refused or its quota is spent, so no other request will work and a job stops."""


class BadRequest(ProviderError):
    """The server will never accept this request: an unknown model or option, for example."""


class ContextFull(BadRequest):
    """The conversation no longer fits the model. The loop turns this into the stop `context`."""


class ContentRefused(BadRequest):
    """A content filter blocked the request. The loop turns this into the stop `refusal`."""


def as_trial_error(error: ProviderError) -> AgentError:
    """The failure as a trial reports it: a rejected request is a plain AgentError that says so."""
    if isinstance(error, KeyRefused | ProviderDown):
        return error
    return AgentError(f"The model's server rejected the request. {error}")


def no_reply_in_time(agent: str) -> ProviderDown:
    """The error for a server that took requests and answered none, which must not read as a score of 0."""
    return ProviderDown(
        f"The step's time ran out before {agent} heard from its model. "
        "Check the server, or allow more time with --timeout-multiplier."
    )


def classify_failure(status: int, body: str, host: str) -> ProviderError:
    """The failure that an HTTP error stands for. Its message quotes `body`, so mask the key first."""
    said = f"HTTP {status} from {host}: {' '.join(_message(body).split())[:500]}"
    if status in (401, 402, 403) or (status < 500 and _QUOTA.search(body)):
        return KeyRefused(f"the key was refused or its quota is spent. {said}")
    if status != 429 and _CONTEXT.search(body):
        return ContextFull(said)
    return ProviderDown(said) if status in (408, 409, 429) or status >= 500 else BadRequest(said)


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
