"""Giving a container the network that each of its phases is allowed, and no more."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Literal

from runner.bundle.task import Network
from runner.sandbox.archive import Member
from runner.sandbox.protocol import Abilities, ConnectionHandler, Sandbox, ServiceProxy

if TYPE_CHECKING:
    from runner.sandbox.network.relay import Relay, RelayFailure

HOSTS = "/etc/hosts"


class NetworkAccess:
    """How one container is connected. Only the relay can change the rules while it runs."""

    def __init__(
        self,
        baseline: Network,
        phases: Sequence[Network],
        abilities: Abilities,
        host_network: bool,
        log: Callable[[str], None],
    ) -> None:
        self.network: Literal["none", "open", "host"] = "none"
        self.ports: dict[int, ConnectionHandler] = {}
        self.files: list[Member] = []
        self.service_proxy: ServiceProxy | None = None
        self._baseline = self._current = baseline
        self._trust: dict[str, str] = {}
        self._relay: Relay | None = None
        modes = {network.mode for network in (baseline, *phases)}
        if modes == {"no-network"}:
            return
        from runner.sandbox.image import host_settings
        from runner.sandbox.network import relay

        # Behind a proxy that re-signs TLS, nothing inside could reach a host without the same trust.
        trust = host_settings.ca_settings()
        self._trust = dict(trust.variables)
        self.files = [Member(path, content, 0o644) for path, content in trust.files.items()]
        if modes == {"public"} and (host_network or abilities.open_network):
            self.network = "host" if host_network else "open"
        else:
            self._relay = relay.Relay(log)
            self.ports = {relay.PORT: self._relay.handle}
            self._allow(baseline)
            if modes == {"public"}:
                self.service_proxy = ServiceProxy(self.ports, self.env(), self.files)

    def env(self) -> dict[str, str]:
        """The variables of a container: certificates, and the way to the relay."""
        return {**self._trust, **self._proxy_env(self._baseline, ())}

    def service_env(self, sandbox: Sandbox, phase: Network | None = None) -> dict[str, str]:
        """What a command needs beyond the container's own variables, in `phase` or else the current one.

        It reaches compose services directly, and a loopback address that the phase lists by the relay.
        """
        needed = self._proxy_env(phase or self._current, sandbox.services)
        return {} if needed == self._proxy_env(self._baseline, ()) else needed

    def _proxy_env(self, network: Network, services: Iterable[str]) -> dict[str, str]:
        if self._relay is None:
            return {}
        from runner.sandbox.network.policy import Policy
        from runner.sandbox.network.relay import proxy_env

        return proxy_env(Policy.of(network.mode, network.allowed_hosts), services)

    @contextmanager
    def phase(self, network: Network) -> Iterator[None]:
        self._allow(network)
        try:
            yield
        finally:
            self._allow(self._baseline)

    def take_failures(self) -> "list[RelayFailure]":
        """The connections that the relay refused or could not make since this was last called."""
        return self._relay.take_failures() if self._relay else []

    def close(self) -> None:
        self._allow(Network("no-network"))

    def _allow(self, network: Network) -> None:
        self._current = network
        if self._relay:
            self._relay.allow(network.mode, network.allowed_hosts)
