"""Which hosts a sandbox may reach. Nothing here touches the network."""

import re
import socket
from collections.abc import Iterable
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import Literal, Self

Mode = Literal["no-network", "allowlist", "public"]
Address = IPv4Address | IPv6Address
Network = IPv4Network | IPv6Network

# These lead to the machine itself or to its cloud's metadata service, whose last two are not link-local.
HOST_ONLY = tuple(
    ip_network(network)
    for network in (
        "127.0.0.0/8", "::1", "0.0.0.0/8", "::", "169.254.0.0/16", "fe80::/10",
        "fd00:ec2::254", "100.100.100.200",
    )
)  # fmt: skip
_NAME = re.compile(r"[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*")
_NUMBERS = re.compile(r"[0-9a-fx.]+")


def as_address(host: str) -> Address | None:
    """The address that `host` spells, in any of the ways that a resolver accepts, such as `0x7f.1`."""
    try:
        address = IPv4Address(socket.inet_aton(host)) if _NUMBERS.fullmatch(host) else ip_address(host)
    except (OSError, ValueError):
        return None
    if isinstance(address, IPv6Address):
        return address.ipv4_mapped or IPv6Address(int(address))
    return address


def canonical(host: str) -> str:
    """The one spelling of a host that is checked, logged and connected to. Raises ValueError."""
    host = host.lower().removesuffix(".")
    if (address := as_address(host)) is not None:
        return str(address)
    if len(host) > 253 or not _NAME.fullmatch(host):
        raise ValueError("not a host name")
    return host


def _is_localhost(name: str) -> bool:
    return name == "localhost" or name.endswith(".localhost")


@dataclass(frozen=True)
class Policy:
    mode: Mode = "no-network"
    names: tuple[str, ...] = ()
    networks: tuple[Network, ...] = ()

    @classmethod
    def of(cls, mode: Mode, hosts: Iterable[str] = ()) -> Self:
        names, networks = [], []
        for entry in hosts:
            entry = entry.strip().lower().removesuffix(".")
            try:
                networks.append(ip_network(as_address(entry) or entry, strict=False))
            except ValueError:
                names.append(entry.encode("idna", "strict").decode() if not entry.isascii() else entry)
        return cls(mode, tuple(names), tuple(networks))

    def refusal(self, host: str, resolved: Address | None = None) -> str | None:
        """Why the canonical `host` may not be reached, at its `resolved` address if that is known."""
        if self.mode == "no-network":
            return "the task has no network in this phase"
        literal = as_address(host)
        if self.mode == "allowlist" and not self._lists(host, literal):
            return "it is not in the task's allowed_hosts"
        address = literal or resolved
        if _is_localhost(host):
            if host in self.names and (address is None or address.is_loopback):
                return None
            address = address or IPv4Address("127.0.0.1")
        if address is None or self._may_dial(address):
            return None
        return f"{address} is local to the machine that runs the task, and is not in the task's allowed_hosts"

    def own_hosts(self) -> list[str]:
        """The names by which a sandbox means its own loopback. One that the policy lists means the host's."""
        return [*(host for host in ("localhost", "127.0.0.1", "::1") if self.refusal(host)), "0.0.0.0"]

    def _lists(self, host: str, literal: Address | None) -> bool:
        # A name never matches an address entry: to look up unlisted names would let data out through DNS.
        if literal is not None:
            return any(literal in network for network in self.networks)
        return any(host.endswith(name[1:]) if name.startswith("*.") else host == name for name in self.names)

    def _may_dial(self, address: Address) -> bool:
        # A wide entry such as 0.0.0.0/0 does not count as listing the host-only addresses inside it.
        return all(
            any(address in listed and listed.prefixlen >= zone.prefixlen for listed in self.networks)
            for zone in HOST_ONLY
            if address in zone
        )
