"""`claude.max_budget_usd` and `claude.fallback_model`, where our own loop runs the conversation."""

from dataclasses import dataclass, replace

from runner.agents.loop import Event, OverBudget
from runner.common.deadline import Deadline
from runner.models.failures import ProviderDown, Unreachable
from runner.models.messages import Reply, UserMessage
from runner.models.prices import listed_cost
from runner.models.providers.base import Provider, Request
from runner.records.trial import Usage


def cost(model: str, usage: Usage) -> float | None:
    return listed_cost("anthropic", model, usage)


@dataclass
class CaseBudget:
    """Adds up what one case costs, and ends its turn once that passes `dollars`."""

    dollars: float
    # Its price is used for a reply from a model that the list does not have.
    model: str
    spent: float = 0.0

    def observe(self, event: Event) -> None:
        message = event.message
        if isinstance(message, Reply) and message.usage:
            self.spent += cost(message.model, message.usage) or cost(self.model, message.usage) or 0
        if isinstance(message, Reply | UserMessage) and self.spent > self.dollars:
            raise OverBudget


@dataclass(frozen=True)
class FallbackProvider:
    """A provider that asks another model when the first is overloaded."""

    provider: Provider
    model: str

    def complete(self, request: Request, deadline: Deadline) -> Reply:
        try:
            return self.provider.complete(request, deadline)
        except ProviderDown as error:
            if isinstance(error, Unreachable) or deadline.seconds_left == 0:
                raise
        return self.provider.complete(replace(request, model=self.model), deadline)

    def close(self) -> None:
        self.provider.close()
