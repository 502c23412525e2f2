"""A provider's failure as a trial's error."""

from runner.agents.protocol import AgentError, KeyRefused, ProviderDown
from runner.models.providers import base


def blame(error: base.ProviderError) -> AgentError:
    """For a failure that is not the agent's doing."""
    if isinstance(error, base.KeyRefused):
        return KeyRefused(str(error))
    if isinstance(error, base.Unavailable):
        return ProviderDown(str(error))
    return AgentError(f"The model's server rejected the request. {error}")


def never_heard(name: str) -> ProviderDown:
    """A server that takes requests and answers none would otherwise read as a model that scores 0."""
    return ProviderDown(
        f"The step's time ran out before {name} heard from its model. "
        "Check the server, or allow more time with --timeout-multiplier."
    )
