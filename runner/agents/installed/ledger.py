"""One step's account with the model: what was used, and whether the agent must stop."""

import threading
from collections.abc import Callable, Sequence

from runner.agents.installed.transcript import Transcript
from runner.agents.installed.upstream import Call, Failure
from runner.agents.prices import Meter, priced
from runner.agents.protocol import AgentError
from runner.agents.spec import AgentSpec
from runner.models.messages import Reply
from runner.models.messages import Stop as ReplyStop
from runner.records.trial import Stop, Usage


class Ledger:
    def __init__(
        self,
        spec: AgentSpec,
        transcript: Transcript,
        spend: Callable[[Usage], None],
        earlier: "Ledger | None",
    ) -> None:
        self.spec, self.transcript, self._spend = spec, transcript, spend
        self._lock = threading.Lock()
        self._turns = 0
        # These three cover the whole trial.
        self.meter: Meter = earlier.meter if earlier else Meter(spec.max_trial_cost)
        self.heard: bool = earlier.heard if earlier else False
        # The program made this call before the model had any say.
        self.first_answered: Call | None = earlier.first_answered if earlier else None
        # The latest failure since the last reply, and how many there have been.
        self.failure: Failure | None = None
        self.failures = 0
        self.last_stop = ReplyStop.FINISHED
        self.notes: list[str] = []
        # `over` is set with either of the other two.
        self.limit: Stop | None = None
        self.error: AgentError | None = None
        self.over = threading.Event()

    def admit(self) -> bool:
        """Take a turn, if the limits leave one. Taken in advance, so that parallel calls cannot overrun."""
        with self._lock:
            if self.meter.empty:
                self.limit = self.limit or "budget"
            elif self.spec.max_turns is not None and self._turns >= self.spec.max_turns:
                self.limit = self.limit or "turns"
            if self.limit or self.error:
                self.over.set()
                return False
            self._turns += 1
            return True

    def return_turn(self) -> None:
        with self._lock:
            self._turns -= 1

    def answered(self, call: Call, names: Sequence[str], reply: Reply) -> None:
        with self._lock:
            self.first_answered = self.first_answered or call
            self.failure, self.failures = None, 0
            self.last_stop = self.last_stop if names else reply.stop
        self.transcript.answered(names, reply, self.charge(reply), whole=True)

    def cut_short(self, names: Sequence[str], reply: Reply) -> None:
        """What the provider counted before a stream broke is billed all the same."""
        if reply.usage:
            self.transcript.answered(names, reply, self.charge(reply), whole=False)

    def charge(self, reply: Reply) -> Usage:
        usage = priced(self.spec, reply.usage)
        try:
            self.meter.charge(usage, self._spend)
        except AgentError as error:
            self.abort(error)
        return usage

    def failed(self, failure: Failure) -> None:
        with self._lock:
            self.failure = failure
            self.failures += 1

    def note(self, text: str) -> None:
        with self._lock:
            if text not in self.notes and len(self.notes) < 10:
                self.notes.append(text)

    def abort(self, error: AgentError) -> None:
        self.error = self.error or error
        self.over.set()
