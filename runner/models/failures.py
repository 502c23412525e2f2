"""The ways in which a provider fails, and which of them a server's answer is."""

import json
import re
from typing import Any

from runner.common.errors import AgentError

LONGEST_MESSAGE = 1000


class ProviderError(AgentError):
    """The provider gave no reply. The message quotes the server, and never holds the key."""

    # The pause that the server asked for, in seconds.
    retry_after = 0.0


class ProviderDown(ProviderError):
    """Rate limits, server errors or silence outlasted the backoff. The trial may be tried again."""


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


def _any_of(*patterns: str) -> str:
    """Left for `re` to compile on first use, since every run imports this module."""
    return "(?i)" + "|".join(patterns)


# Few servers give these a status or a code of their own, so their words have to be read.
_FILTERED = _any_of(
    r"content.?filter(?!_error)|content.?(management.)?policy|ResponsibleAIPolicy",  # Azure, Anthropic
    r"flagged|moderation|(cyber|bio)_policy|limited access to this content",  # OpenAI, OpenRouter
    r"PROHIBITED_CONTENT|blocked the request|blocked (by|due to|for) (\w+ ){0,2}(safety|guardrail)",  # Gemini
    r"Content Exists Risk|data.?inspection.?failed|(inappropriate|sensitive) content",  # DeepSeek, Qwen, Z.ai
    r"violates (\w+ )?(usage|safety) (guidelines|polic)|considered high risk",  # xAI, Moonshot
)
_KEY_OR_QUOTA = _any_of(
    r"insufficient.(quota|balance|credits)|credit.balance|billing_|exceeded_current_quota",
    r"spend(ing)?.(limit|cap)|usage.limits?.(reached|exceeded)|specified (\w+ )?API usage limits",
    r"budget.(has been )?exceeded|credits are depleted|quotaId\W+\w*PerDay|ServiceQuotaExceeded",
    r"(out of|no remaining|not enough) credits|free-models-per-day|(billing|monthly) (hard )?limit",
    r"API_KEY_INVALID|invalid_api_key|enable billing",
)
_CONTEXT = _any_of(
    r"context.?(length|window|size|limit).?(has been |is |was )?exceeded|exceed_context_size",
    r"(exceed(s|ed)?|(longer|larger|greater) than) [\w' ]{0,40}context (length|window|size|limit)",
    r"exceeds? (the )?(available |model's )?context|context length is only|context (length of only|overflow)",
    r"maximum (context|model|prompt|input|allowed input) length|max_model_len|max_seq_len",
    r"(prompt|input)( is |.)too.long|prompt exceeds max|request_too_large|reduce the length of the messages",
    r"input token count|input tokens exceed|exceeded model token limit|range of input length",
    r"input length \(\d+ tokens\) exceeds|too many (input|total text) (tokens|bytes)",
    r"context (window |length )?(exceeds|is full)|(not|n't) fit (in|into|within) [\w' ]{0,30}context",
    r"(conversation|history|messages|sequence)( is| are)? too long|max_prompt_tokens|tokens_limit_reached",
    r"\b(prompt|input|sequence|total) (tokens?|length)\b[\w ()=,]{0,40} exceed|tokens in the prompt cannot",
    r"prompt ?超长|(输入|上下文)(长度)?(超过|超出|过长)",
    # vLLM and TGI take the prompt from the limit, and complain about what is left.
    r"max_tokens must be at least 1, got -\d|`inputs` (tokens \+ `max_new_tokens`|must have less than)",
)
# These name an option or a rate, so they are no verdict on the conversation, whatever else they say.
_OPTION_OR_RATE = _any_of(
    r"(unknown|unrecognized|unsupported|unexpected) (request )?(parameter|argument|field|keyword)",
    r"extra inputs are not permitted|cannot be greater than max_model_len|per min|\bTPM\b",
)
# For an error that comes with no status of its own: by a word in its `code` or `type`.
_STATUS_WORDS = {
    "authentication": 401, "permission": 403, "not_found": 404, "rate_limit": 429, "slow_down": 429,
    "invalid": 400, "badrequest": 400, "api_error": 500,
}  # fmt: skip
# Chat Completions' `finish_reason`, when the server gave up part way.
_GAVE_UP = ("error", "abort", "insufficient_system_resource", "network_error")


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
    """The failure that an answer stands for. With a status of 2xx, `body` holds an error that decides.

    The message quotes `body`, so mask the key first.
    """
    error = error_in(body)
    said = f"HTTP {status} from {host}: {' '.join(_message(error, body).split())[:LONGEST_MESSAGE]}"
    inside = status < 300
    if inside:
        # The rest of such a body may be the model's own text, which must not be searched.
        status, body = status_of(error or {}), json.dumps(error)
    # Some servers escape quotes and signs in JSON.
    words = f"{body} {_message(error, '')}"
    permanent = inside or status < 500
    of_content = status != 429 and not re.search(_OPTION_OR_RATE, words)
    if of_content and permanent and status not in (401, 402, 404) and re.search(_FILTERED, words):
        return ContentRefused(said)
    if status in (401, 402) or (permanent and re.search(_KEY_OR_QUOTA, words)):
        return KeyRefused(f"the key was refused or its quota is spent. {said}")
    if of_content and re.search(_CONTEXT, words):
        return ContextFull(said)
    if status == 403:
        return KeyRefused(f"the key was refused or its quota is spent. {said}")
    return ProviderDown(said) if status in (408, 409, 424, 429, 498) or status >= 500 else BadRequest(said)


def error_in(body: str) -> dict[str, Any] | None:
    """The error that a JSON body reports, wherever its server puts one. None if it reports none."""
    try:
        document = json.loads(body)
    except (ValueError, RecursionError):
        return None
    document = _first(document)
    choice = _first(document.get("choices"))
    if error := document.get("error") or choice.get("error"):
        return error if isinstance(error, dict) else {"message": error}
    if choice.get("finish_reason") in _GAVE_UP:
        return {"message": f"the server gave up part way, with finish_reason {choice['finish_reason']}"}
    return document if "error" in (document.get("object"), document.get("type")) else None


def status_of(error: dict[str, Any]) -> int:
    """The HTTP status that an error inside a 200 or a stream stands for. An unknown one counts as passing."""
    names = [str(error.get(field)).lower() for field in ("code", "status", "status_code", "type")]
    numbers = (int(name) for name in names if re.fullmatch(r"[45][0-9][0-9]", name))
    by_word = (status for name in names for word, status in _STATUS_WORDS.items() if word in name)
    return next(numbers, None) or next(by_word, 503)


def _first(value: object) -> dict[str, Any]:
    """An object, or the first of a list of them."""
    first = value[0] if isinstance(value, list) and value else value
    return first if isinstance(first, dict) else {}


def _message(error: dict[str, Any] | None, body: str) -> str:
    if not error or not error.get("message"):
        return body
    # OpenRouter's own message is only "Provider returned error".
    return f"{error['message']} {_first(error.get('metadata')).get('raw') or ''}"
