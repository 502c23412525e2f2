"""The vendors' token counts and stop reasons, for the gateway, which must not load their SDKs."""

from collections.abc import Mapping
from typing import Any

from runner.records.trial import Stop, Usage

ANTHROPIC_STOPS: dict[str, Stop] = {
    "max_tokens": "token_limit",
    "refusal": "refusal",
    "model_context_window_exceeded": "context",
}


def anthropic_usage(usage: Mapping[str, Any] | None) -> Usage | None:
    if not usage:
        return None
    fresh, output, read, written = (
        int(usage.get(f"{kind}_tokens") or 0)
        for kind in ("input", "output", "cache_read_input", "cache_creation_input")
    )
    return Usage(
        input_tokens=fresh + read + written,
        output_tokens=output,
        cached_tokens=read,
        cache_write_tokens=written,
    )


def openai_usage(usage: Mapping[str, Any] | None, input_key: str, output_key: str) -> Usage | None:
    """Chat Completions and Responses differ only in what they call the two counts."""
    if not usage:
        return None
    details = usage.get(f"{input_key}_details") or {}
    return Usage(
        input_tokens=int(usage.get(input_key) or 0),
        output_tokens=int(usage.get(output_key) or 0),
        cached_tokens=int(details.get("cached_tokens") or 0),
        cache_write_tokens=int(details.get("cache_write_tokens") or 0),
    )
