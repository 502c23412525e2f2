"""A model of pydantic-ai's, with the settings that a connection's options come to."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic_ai.models import Model

# Options that pydantic-ai has a setting for, and that setting's name.
COMMON_SETTINGS = {
    "max_tokens": "max_tokens",
    "temperature": "temperature",
    "top_p": "top_p",
    "top_k": "top_k",
    "seed": "seed",
    "stop": "stop_sequences",
    "presence_penalty": "presence_penalty",
    "frequency_penalty": "frequency_penalty",
}
# For a Claude whose own limit is unknown, or that refuses a limit which its context has no room for.
REPLY_TOKENS = 16_384


@dataclass(frozen=True)
class ModelClient:
    model: Model[Any]
    settings: Mapping[str, Any]


def settings_from(options: Mapping[str, Any], names: Mapping[str, str], rest: str) -> dict[str, Any]:
    """The options in `names` as the settings that it names. The others go in the setting `rest`."""
    named = {names[name]: value for name, value in options.items() if name in names}
    if isinstance(named.get("stop_sequences"), str):
        named["stop_sequences"] = [named["stop_sequences"]]
    others = {name: value for name, value in options.items() if name not in names}
    return named | ({rest: others} if others else {})


def fit_to_claude(options: Mapping[str, Any], profile: Mapping[str, Any]) -> dict[str, Any]:
    """The options with a `max_tokens`, which Claude requires, and thinking as the model takes it."""
    fitted, thinking = dict(options), options.get("thinking")
    budget = thinking.get("budget_tokens") if isinstance(thinking, Mapping) else None
    if budget and profile.get("anthropic_disallows_budget_thinking"):
        warnings.warn(
            "This model takes no thinking budget, so it decides itself how long to think.", stacklevel=1
        )
        fitted["thinking"] = {"type": "adaptive"}
    most = profile.get("anthropic_max_output_tokens")
    if not most or profile.get("anthropic_rejects_max_tokens_beyond_context_window"):
        # Thinking is paid for out of max_tokens, which must be the larger of the two.
        most = REPLY_TOKENS + (budget if isinstance(budget, int) else 0)
    return {"max_tokens": most, **fitted}
