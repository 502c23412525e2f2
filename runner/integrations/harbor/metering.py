"""How a Harbor agent reaches its model, is counted and is judged: by the gateway, or by its own report."""

import socket
import threading
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any

from runner.agents.installed.metering import GRACE_SECONDS, MeteredModel, connection_of
from runner.agents.installed.transcript import Transcript
from runner.agents.protocol import Assignment, Outcome
from runner.agents.spec import AgentSpec
from runner.agents.trajectory import TrajectoryWriter
from runner.common.background import in_background
from runner.common.errors import AgentError
from runner.environment.scope import Scope
from runner.models import failures
from runner.models.gateway.chat_api import CHAT
from runner.models.gateway.messages_api import MESSAGES
from runner.models.gateway.responses_api import RESPONSES
from runner.models.gateway.server import Gateway
from runner.models.prices import CostMeter, priced
from runner.models.providers.vendors import VENDORS
from runner.records.from_harbor import STOPS
from runner.records.trial import Usage
from runner.sandbox.network.http import hang_up
from runner.sandbox.protocol import ConnectionHandler, Exit

# The providers that the gateway can stand in for, and what Harbor is to call each.
GATEWAY_PROVIDERS = {
    "anthropic": "anthropic",
    "openai": "openai",
    "openrouter": "openrouter",
    "deepseek": "deepseek",
    "vllm": "openai",
    "ollama": "openai",
}
# By the names of Harbor's exceptions, as its own error policy goes.
_STOPS = {name: stop for name, stop in STOPS.items() if stop not in ("failed", "timeout")}
_FAULTS: dict[str, type[AgentError]] = {
    "AgentAuthenticationError": AgentError,
    "AuthenticationError": AgentError,
    "ModelNotFoundError": AgentError,
    "UnsupportedModelParametersError": AgentError,
    "ApiUsageLimitError": AgentError,
    "NetworkConnectionError": failures.ProviderDown,
    "ApiError": failures.ProviderDown,
    # LiteLLM's and the vendors' SDKs'.
    "APIConnectionError": failures.ProviderDown,
    "RateLimitError": failures.ProviderDown,
    "InternalServerError": failures.ProviderDown,
    "ServiceUnavailableError": failures.ProviderDown,
    "APIError": AgentError,
}


class GatewayMeter:
    """The agent gets the gateway's address and a placeholder. Both work on the host and in the sandbox."""

    def __init__(self, spec: AgentSpec, *, in_sandbox: bool) -> None:
        self._in_sandbox = in_sandbox
        provider, _, name = (spec.model or "").partition("/")
        self._provider = GATEWAY_PROVIDERS[provider]
        connection = connection_of(provider, spec)
        if provider != self._provider:
            connection = replace(connection, base_url=f"{connection.url.removesuffix('/v1')}/v1")
        first, *others = [MESSAGES] if provider == "anthropic" else [CHAT, RESPONSES]
        self._gateway = Gateway(first, connection, name, lambda headers: (), *others)
        self._model = MeteredModel(spec, self._gateway)
        self._model_name, self.secrets = f"{self._provider}/{name}", connection.secrets
        # Until `listen`, the settings serve only to check the agent's options.
        self._port = 1

    def settings(self) -> dict[str, Any]:
        """Fields of Harbor's `AgentConfig`."""
        return {
            "model_name": self._model_name,
            "base_url": f"http://127.0.0.1:{self._port}{'' if self._provider == 'anthropic' else '/v1'}",
            "env": {VENDORS[self._provider].key_variables[0]: self._gateway.token},
        }

    def listen(self, scope: Scope) -> Mapping[int, ConnectionHandler]:
        """Serve the host's loopback until the trial ends. Returns the ports that the sandbox needs."""
        listener = scope.enter_context(socket.create_server(("127.0.0.1", 0)))
        scope.callback(hang_up, listener)
        self._port = listener.getsockname()[1]
        # With --host-network the two loopbacks may be one, on which only one of them can listen.
        if scope.settings.host_network and self._in_sandbox:
            listener.close()
            return {self._port: self._gateway.handle}
        clients: set[socket.socket] = set()
        scope.callback(lambda: hang_up(*clients.copy()))

        def serve(client: socket.socket) -> None:
            with closing(client):
                clients.add(client)
                self._gateway.handle(client)
                clients.remove(client)

        def accept() -> None:
            while True:
                threading.Thread(target=serve, args=[listener.accept()[0]], daemon=True).start()

        in_background(accept)
        return {} if scope.settings.host_network else {self._port: self._gateway.handle}

    @contextmanager
    def step(self, assignment: Assignment, record: TrajectoryWriter, context: Any) -> Iterator[None]:
        web = assignment.step.agent.network.mode == "public"
        with self._model.step(assignment, Transcript(record, (), resumed=False), web=web):
            yield

    @property
    def grace(self) -> float:
        """How long a program gets to leave by itself, once the step `is_over`."""
        ledger = self._model.ledger
        return GRACE_SECONDS if self._in_sandbox and ledger and not ledger.error else 0

    def is_over(self) -> bool:
        return bool(self._model.ledger and self._model.ledger.over.is_set())

    def settle(self) -> None:
        """Every reply has been charged as it passed."""

    def outcome(
        self, assignment: Assignment, error: BaseException | None, *, timed_out: bool, acted: bool
    ) -> Outcome:
        ended = Exit(int(error is not None), timed_out)
        return self._model.outcome(assignment, ended, repr(error)[-2000:] if error else "(none)")


class ReportMeter:
    """The agent reaches its model by itself, and is believed about what it used."""

    secrets: tuple[str, ...] = ()

    def __init__(self, spec: AgentSpec, *, in_sandbox: bool) -> None:
        self._spec, self._in_sandbox = spec, in_sandbox
        self._meter, self._lock = CostMeter(spec.max_trial_cost), threading.Lock()
        self._has_reported = False

    def settings(self) -> dict[str, Any]:
        return {"model_name": self._spec.model, "base_url": self._spec.base_url}

    def listen(self, scope: Scope) -> Mapping[int, ConnectionHandler]:
        return {}

    @contextmanager
    def step(self, assignment: Assignment, record: TrajectoryWriter, context: Any) -> Iterator[None]:
        self._spend, self._context, self._charged = assignment.spend, context, Usage()
        record.user(assignment.step.prompt)
        yield

    def is_over(self) -> bool:
        self.settle()
        return self._meter.over_limit

    def settle(self) -> None:
        """Charge what the agent's `AgentContext` has gained. An agent may fill its fields one by one."""
        with self._lock:
            context, before = self._context, self._charged
            now = Usage(
                input_tokens=max(context.n_input_tokens or 0, before.input_tokens),
                cached_tokens=max(context.n_cache_tokens or 0, before.cached_tokens),
                output_tokens=max(context.n_output_tokens or 0, before.output_tokens),
            )
            if now == Usage() and not context.cost_usd:
                return
            now.cost_usd = context.cost_usd
            if self._spec.price or not now.cost_usd:
                listed = priced(now, self._spec.model, self._spec.price).cost_usd
                now.cost_usd = context.cost_usd if listed is None else listed
            if now != before:
                self._charged, self._has_reported = now, True
                self._meter.charge(_difference(now, before), self._spend)

    def outcome(
        self, assignment: Assignment, error: BaseException | None, *, timed_out: bool, acted: bool
    ) -> Outcome:
        if timed_out:
            return Outcome("timeout")
        if error is None:
            return Outcome()
        if self._meter.over_limit:
            return Outcome("budget")
        said = f"{self._spec.name} raised {repr(error)[:2000]}"
        for name in (kind.__name__ for kind in type(error).__mro__):
            if name in _STOPS:
                return Outcome(_STOPS[name])
            if name in _FAULTS:
                raise _FAULTS[name](f"{said}. See agent/traceback.txt.")
        # For a program in the sandbox, even a launch that failed is a command.
        if not (self._has_reported if self._in_sandbox else acted):
            raise AgentError(f"{said} before it had done any work. See agent/traceback.txt.")
        return Outcome("failed", 1)


def _difference(now: Usage, before: Usage) -> Usage:
    return Usage(
        input_tokens=now.input_tokens - before.input_tokens,
        cached_tokens=now.cached_tokens - before.cached_tokens,
        output_tokens=now.output_tokens - before.output_tokens,
        cost_usd=None if now.cost_usd is None else now.cost_usd - (before.cost_usd or 0),
    )
