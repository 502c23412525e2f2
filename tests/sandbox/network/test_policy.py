"""The address guard, as a pure function: nothing here opens a socket."""

from ipaddress import ip_address

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.sandbox.network.policy import Policy, as_address, canonical


def allows(mode, hosts, host, resolved=None):
    return Policy.of(mode, hosts).refusal(canonical(host), resolved and as_address(resolved)) is None


@pytest.mark.parametrize(
    ("entry", "host", "expected"),
    [
        ("example.test", "EXAMPLE.test.", True),
        ("Example.Test.", "example.test", True),
        ("example.test", "www.example.test", False),
        ("example.test", "example.test.evil.test", False),
        ("*.example.test", "a.b.example.test", True),
        ("*.example.test", "example.test", False),
        ("*.example.test", "badexample.test", False),
        ("bücher.test", "xn--bcher-kva.test", True),
        ("10.1.2.3", "10.1.2.3", True),
        ("10.1.0.0/16", "10.1.200.3", True),
        ("10.1.0.0/16", "10.2.0.1", False),
        ("10.1.0.0/16", "::ffff:10.1.0.1", True),
        ("10.1.0.0/16", "unlisted.test", False),
        ("*.3", "10.1.2.3", False),
        ("2001:db8::/32", "2001:DB8::1", True),
    ],
)
def test_an_allowlist_admits_only_what_it_names(entry, host, expected):
    assert allows("allowlist", [entry], host) is expected


HOST_ONLY = [
    "127.0.0.1", "127.9.9.9", "::1", "0.0.0.0", "::", "169.254.169.254", "fe80::1", "fe80::1%eth0",
    "::ffff:127.0.0.1", "fd00:ec2::254", "100.100.100.200", "2130706433", "0x7f.1", "0177.0.0.1", "0",
]  # fmt: skip


@pytest.mark.parametrize("address", HOST_ONLY)
def test_the_hosts_own_addresses_must_be_listed_as_such(address):
    assert not allows("public", [], address)
    assert not allows("public", [], "rebound.test", address)
    assert not allows("allowlist", ["rebound.test", "*.test"], "rebound.test", address)
    assert not allows("allowlist", ["0.0.0.0/0", "::/0"], address)
    assert allows("allowlist", [address], address)
    assert allows("allowlist", ["named.test", address], "named.test", address)
    assert not allows("no-network", [address], address)


def test_localhost_is_refused_by_name_unless_listed():
    assert not allows("public", [], "localhost")
    assert not allows("public", [], "app.localhost")
    assert allows("allowlist", ["localhost"], "localhost", "127.0.0.1")
    assert not allows("allowlist", ["localhost"], "localhost", "169.254.169.254")


@pytest.mark.parametrize("address", ["10.0.0.5", "172.16.3.4", "192.168.1.1", "fd12::1", "203.0.113.9"])
def test_private_and_public_addresses_pass(address):
    assert allows("public", [], "mirror.test", address)
    assert allows("allowlist", ["mirror.test"], "mirror.test", address)
    assert not allows("allowlist", [], address)


@given(st.ip_addresses(v=4))
def test_every_spelling_of_an_address_is_the_same_host(address):
    spellings = [str(int(address)), hex(int(address)), f"::ffff:{address}", f"{address}."]
    assert {ip_address(canonical(spelling)) for spelling in spellings} == {address}


@pytest.mark.parametrize("host", ["", "a b", "a\x1b[2J", "a..b", "a/b", "%6cocalhost", "x" * 64, "a\n"])
def test_what_is_no_host_is_refused(host):
    with pytest.raises(ValueError, match="not a host name"):
        canonical(host)


@pytest.mark.parametrize(
    ("listed", "own"),
    [
        (["example.com", "0.0.0.0/0"], ["localhost", "127.0.0.1", "::1"]),
        (["127.0.0.1"], ["localhost", "::1"]),
        (["LocalHost", "::1"], ["127.0.0.1"]),
        (["127.0.0.0/8"], ["localhost", "::1"]),
    ],
)
def test_a_listed_loopback_address_is_no_longer_the_sandboxs_own(listed, own):
    assert Policy.of("allowlist", listed).own_hosts() == [*own, "0.0.0.0"]
