"""What Claude's options need, whichever provider serves it."""

import warnings
from collections.abc import Mapping
from typing import Any

# For a model whose own limit is unknown, or that refuses a limit which its context has no room for.
REPLY_TOKENS = 16_384


def fit_to_claude(options: Mapping[str, Any], profile: Mapping[str, Any]) -> dict[str, Any]:
    """The options with a `max_tokens`, which the API requires, and thinking as the model takes it."""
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
