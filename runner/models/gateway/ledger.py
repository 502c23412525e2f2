"""One step's account with the model: what was used, and whether the agent must stop."""

import threading
import time
from collections.abc import Callable, Sequence
from typing import Protocol

from runner.common.errors import AgentError
from runner.models.downtime import Downtime
from runner.models.failures import ProviderDown
from runner.models.gateway.upstream import UpstreamFailure, UpstreamRequest
from runner.models.gateway.wire_format import ModelInput
from runner.models.messages import Reply
from runner.models.prices import CostMeter, Price, priced
from runner.records.trial import Stop, Usage


class Observer(Protocol):
    """Is told of each request and reply. `names` are those of the subagent that asked, if one did."""

    def asked(self, names: Sequence[str], instructions: str, new_inputs: Sequence[ModelInput]) -> None: ...

    def answered(self, names: Sequence[str], reply: Reply, usage: Usage, *, whole: bool) -> None: ...


class Ledger:
    """Counts a step's turns, cost and failures. `earlier` is the ledger of the trial's previous step."""

    def __init__(
        self,
        observer: Observer,
        spend: Callable[[Usage], None],
        earlier: "Ledger | None" = None,
        *,
        model: str | None = None,
        price: Price | None = None,
        max_turns: int | None = None,
        max_trial_cost: float | None = None,
        step_seconds: float | None = None,
    ) -> None:
        self.observer, self._spend = observer, spend
        self._model, self._price, self._max_turns = model, price, max_turns
        self._lock = threading.Lock()
        self._turns = 0
        # These three cover the whole trial.
        self.meter: CostMeter = earlier.meter if earlier else CostMeter(max_trial_cost)
        self.heard: bool = earlier.heard if earlier else False
        # The program made this call before the model had any say.
        self.first_answered: UpstreamRequest | None = earlier.first_answered if earlier else None
        # The latest failure since the last reply, and how many there have been.
        self.failure: UpstreamFailure | None = None
        self.failures = 0
        self.failed_at = 0.0
        self.downtime = Downtime(step_seconds)
        self._answered_at = 0.0
        self.last_stop: Stop = "finished"
        self.notes: list[str] = []
        # `over` is set with either of the other two.
        self.limit: Stop | None = None
        self.error: AgentError | None = None
        self.over = threading.Event()

    def admit(self) -> bool:
        """Take a turn, if the limits leave one. Taken in advance, so that parallel calls cannot overrun."""
        with self._lock:
            if self.meter.over_limit:
                self.limit = self.limit or "budget"
            elif self._max_turns is not None and self._turns >= self._max_turns:
                self.limit = self.limit or "turns"
            if self.limit or self.error:
                self.over.set()
                return False
            self._turns += 1
            return True

    def return_turn(self) -> None:
        with self._lock:
            self._turns -= 1

    def answered(self, call: UpstreamRequest, names: Sequence[str], reply: Reply) -> None:
        with self._lock:
            self.first_answered = self.first_answered or call
            self.failure, self.failures = None, 0
            self._answered_at = time.monotonic()
            self.last_stop = self.last_stop if names else reply.stop
        self.observer.answered(names, reply, self.charge(reply), whole=True)

    def cut_short(self, names: Sequence[str], reply: Reply) -> None:
        """Count what the provider reported before a stream broke, since that is billed too."""
        if reply.usage:
            self.observer.answered(names, reply, self.charge(reply), whole=False)

    def charge(self, reply: Reply) -> Usage:
        usage = priced(reply.usage, self._model, self._price)
        try:
            self.meter.charge(usage, self._spend)
        except AgentError as error:
            self.abort(error)
        return usage

    def failed(self, failure: UpstreamFailure) -> None:
        with self._lock:
            self.failure, self.failed_at = failure, time.monotonic()
            self.failures += 1

    def lost_time(self, start: float, end: float, cause: str) -> None:
        """Count a wait as downtime, but not while the provider was answering the agent's other requests."""
        if (start := max(start, self._answered_at)) < end:
            self.downtime.add(start, end, cause)

    def note(self, text: str) -> None:
        with self._lock:
            if text not in self.notes and len(self.notes) < 10:
                self.notes.append(text)

    def abort(self, error: AgentError) -> None:
        self.error = self.error or error
        self.over.set()


class CallTimer:
    """Tells the ledger how much of one call's time went to failures and silence."""

    def __init__(self, ledger: Ledger, silence: str) -> None:
        self._ledger, self._silence = ledger, silence
        self._started = self._progressed = time.monotonic()
        # The latest of the failures that have come since the call last made progress.
        self._trouble: str | None = None

    def failed(self, failure: UpstreamFailure) -> None:
        self._ledger.failed(failure)
        self._trouble = str(failure)

    def progressed(self) -> None:
        self._progressed = time.monotonic()
        if self._trouble:
            self._ledger.lost_time(self._started, self._progressed, self._trouble)
            self._trouble = None

    def ended_in(self, failure: UpstreamFailure) -> None:
        # The ledger has dropped a failure that was found to be the request's own.
        if isinstance(failure.error, ProviderDown) and self._ledger.failure is not None:
            self._ledger.lost_time(self._started, time.monotonic(), str(failure))

    def abandoned(self) -> None:
        self._ledger.lost_time(self._progressed, time.monotonic(), self._trouble or self._silence)
