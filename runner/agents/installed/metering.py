"""Counting the steps of a program whose model is behind the gateway, and saying how each ended."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from runner.agents.installed.transcript import Transcript
from runner.agents.protocol import Assignment, Outcome
from runner.agents.spec import AgentSpec
from runner.common.errors import AgentError
from runner.models.failures import ContentRefused, ContextFull, as_trial_error, no_reply_in_time
from runner.models.gateway.ledger import Ledger
from runner.models.gateway.server import Gateway
from runner.models.providers import find_connection
from runner.models.providers.base import Connection
from runner.sandbox.protocol import Exit

# How long a program that has reached a limit gets to leave by itself, which spares the servers it started.
GRACE_SECONDS = 10


class MeteredModel:
    """One trial's model, which the gateway serves only during a `step`."""

    def __init__(self, spec: AgentSpec, gateway: Gateway) -> None:
        self._spec, self._gateway = spec, gateway
        # That of the latest step.
        self.ledger: Ledger | None = None

    @contextmanager
    def step(self, assignment: Assignment, transcript: Transcript, *, web: bool) -> Iterator[Ledger]:
        self.ledger = Ledger(
            transcript,
            assignment.spend,
            self.ledger,
            model=self._spec.model,
            price=self._spec.price,
            max_turns=self._spec.max_turns,
            max_trial_cost=self._spec.max_trial_cost,
            step_seconds=assignment.seconds_left(),
        )
        with self._gateway.open(self.ledger, web=web):
            yield self.ledger

    def outcome(self, assignment: Assignment, ended: Exit, last_output: str) -> Outcome:
        """How the latest step ended. Raises AgentError if that was not the program's doing."""
        assert self.ledger
        if Outcome.of(ended).stop != "finished" and not (self.ledger.error or self.ledger.limit):
            # It may have given up, or run out of time, during an outage.
            self._gateway.confirm_outage(self.ledger, assignment.cancel, timed_out=ended.timed_out)
        return _outcome(self._spec.name, self.ledger, ended, last_output)


def _outcome(name: str, ledger: Ledger, ended: Exit, last_output: str) -> Outcome:
    failure, notes = ledger.failure, ledger.notes
    if ledger.error:
        raise ledger.error
    if ledger.limit:
        return Outcome(ledger.limit, notes=notes)
    outcome = replace(Outcome.of(ended), notes=notes)
    refused = failure is not None and isinstance(failure.error, ContentRefused)
    if failure and ledger.first_answered is None and not refused:
        raise as_trial_error(failure.error)
    if failure and (refused or outcome.stop != "finished"):
        notes.append(f"The provider rejected the last request. {failure}")
        if refused and (ledger.first_answered is None or not ended.timed_out):
            return replace(outcome, stop="refusal")
        if isinstance(failure.error, ContextFull) and outcome.stop == "failed":
            return replace(outcome, stop="context")
    if ended.timed_out and not ledger.heard:
        raise no_reply_in_time(name)
    if ledger.first_answered is None and not ended.timed_out:
        how = "ran out of memory" if ended.out_of_memory else f"exited with code {ended.code}"
        raise AgentError(f"{name} {how} before its model had answered. Its last output:\n{last_output}")
    if outcome.stop in ("finished", "failed") and ledger.last_stop != "finished":
        return replace(outcome, stop=ledger.last_stop)
    return outcome


def connection_of(provider: str, spec: AgentSpec) -> Connection:
    wants_bearer = provider == "anthropic" and not os.environ.get("ANTHROPIC_API_KEY", "").strip()
    token = os.environ.get("ANTHROPIC_AUTH_TOKEN") if wants_bearer else None
    connection = find_connection(provider, os.environ, base_url=spec.base_url, key=token)
    return replace(connection, bearer=bool(token))
