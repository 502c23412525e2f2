"""A supervisor serves one sandbox after another. Nothing may pass between them."""

import os
import signal
from contextlib import closing

import pytest

from runner.sandbox.native.runtime import Runtime
from runner.sandbox.protocol import SandboxSpec
from tests.support.processes import descendants
from tests.support.sandboxes import eventually, python, sh, sleepers

TRACES = "grep -c : /proc/net/tcp; ipcs | grep -c 0x; ls /dev/shm /tmp | wc -w; true"
LEAVE_A_CONNECTION = """
import socket
server = socket.create_server(("127.0.0.1", 7000))
socket.create_connection(("127.0.0.1", 7000)).close()
server.accept()[0].close()
"""


@pytest.fixture
def runtime():
    with closing(Runtime()) as runtime:
        yield runtime


@pytest.fixture
def start(native, runtime, image):
    return lambda **spec: runtime.start(native.store.find(image.id).layers, SandboxSpec(image, **spec))


def test_the_next_sandbox_finds_no_trace_of_the_last(start):
    first = start()
    clean = sh(first, TRACES)
    python(first, LEAVE_A_CONNECTION)
    sh(first, "ipcmk -Q; touch /dev/shm/x /tmp/x; setsid sleep 1001 >/dev/null 2>&1 &")
    assert all(now != then for now, then in zip(sh(first, TRACES).split(), clean.split(), strict=True))
    first.end()
    second = start()
    assert second.parts.supervisor is first.parts.supervisor
    assert sh(second, TRACES) == clean
    assert sleepers(start(beside=second)) == []


def test_a_verifier_that_outlives_its_agent_sees_no_later_sandbox(start):
    agent = start()
    verifier = start(beside=agent)
    agent.end()
    later = start()
    sh(later, "setsid sleep 1002 >/dev/null 2>&1 &")
    eventually(lambda: sleepers(later))
    assert sleepers(verifier) == []


def test_each_sandbox_gets_the_network_that_it_asks_for(start):
    for network in ("none", "host", "none", "host"):
        sandbox = start(network=network)
        is_the_hosts = sh(sandbox, "readlink /proc/self/ns/net") == os.readlink("/proc/self/ns/net")
        assert is_the_hosts == (network == "host")
        sandbox.end()


def test_a_supervisor_that_was_killed_while_idle_is_replaced(runtime, start):
    first = start()
    first.end()
    _, supervisor, *_ = descendants(runtime.store._process.pid)
    os.kill(supervisor, signal.SIGKILL)
    eventually(lambda: not os.path.exists(f"/proc/{supervisor}"))
    assert sh(start(), "echo alive") == "alive"


def test_sandboxes_on_the_hosts_network_leave_no_supervisors_behind(runtime, start):
    start().end()
    for _ in range(5):
        start(network="host").end()
    # The launcher, and the one supervisor that can be used again.
    eventually(lambda: len(descendants(runtime.store._process.pid)) == 2)
