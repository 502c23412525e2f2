"""A supervisor, and often its init, serves one sandbox after another. Nothing may pass between them."""

import os
import re
import signal
import socket
from contextlib import closing
from pathlib import Path

import pytest

from runner.sandbox.native import store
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
SEND_A_PACKET = 'import socket; socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", ("127.0.0.1", 9))'
LITTER = """
ipcmk -Q; touch /dev/shm/x /tmp/x; echo 1.2.3.4 x >> /etc/hosts; echo 500 > /proc/self/oom_score_adj
for _ in $(seq 60); do /bin/true; done; setsid sleep 1004 >/dev/null 2>&1 &
"""
only_as_root = pytest.mark.skipif(os.geteuid() != 0, reason="Only root may look inside an init.")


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


def init_of(sandbox):
    return int(re.search(r"Pid:\s+(\d+)", Path(f"/proc/self/fdinfo/{sandbox.parts.pidfd}").read_text())[1])


def until_an_init_is_used_again(start, use):
    """What `use` gave in two sandboxes of one init. On a busy machine a new init may be made instead."""
    found = {}
    for _ in range(20):
        sandbox = start()
        init, result = init_of(sandbox), use(sandbox)
        sandbox.end()
        if init in found:
            return found[init], result
        found[init] = result
    pytest.fail("No init was used twice.")


def test_an_init_that_is_used_again_shows_nothing_of_its_last_sandbox(start):
    def look_and_litter(sandbox):
        seen = sh(sandbox, f"{TRACES}; cat /proc/self/oom_score_adj; wc -l < /proc/mounts; cat /etc/hosts")
        pids = sh(sandbox, "echo $(($$ < 50)); grep -l sleep /proc/[0-9]*/comm; true")
        sh(sandbox, LITTER, by_agent=True)
        return seen, pids

    first, second = until_an_init_is_used_again(start, look_and_litter)
    assert first == second
    assert second[1] == "1"


@only_as_root
def test_an_init_that_is_used_again_keeps_no_descriptor_of_its_last_sandbox(start):
    def count_and_use(sandbox):
        for command in ("true", "sleep 1005 &", "true"):
            sh(sandbox, command, by_agent=True)
        init = init_of(sandbox)
        sandbox.end()
        # The three standard ones, the hub's namespace and the socket for requests.
        eventually(lambda: not os.path.exists(f"/proc/{init}") or len(os.listdir(f"/proc/{init}/fd")) == 5)

    until_an_init_is_used_again(start, count_and_use)


@pytest.mark.parametrize("trace", [LEAVE_A_CONNECTION, SEND_A_PACKET], ids=["connection", "packet"])
def test_a_network_that_carried_traffic_is_not_used_again(start, trace):
    first = start()
    init = init_of(first)
    python(first, trace)
    first.end()
    second = start()
    assert init_of(second) != init
    assert sh(second, "awk '/lo:/ { print $3 }' /proc/net/dev") == "0"


def test_a_network_that_still_has_a_socket_is_not_used_again(start):
    first = start()
    with first._init.ask("listen", 7000) as channel:
        channel.receive()
        listener = socket.socket(fileno=channel.take_fds()[0])
    first.end()
    with listener:
        python(start(), LEAVE_A_CONNECTION)


@pytest.mark.parametrize("change", ["chmod 600 /proc/net/tcp", "chmod 700 /proc/net/stat /proc/net/"])
def test_a_network_whose_files_were_closed_is_not_used_again(start, change):
    look = "stat -c %a /proc/net/ /proc/net/tcp /proc/net/stat"
    first = start()
    usual = sh(first, look)
    assert sh(first, f"{change}; {look}") != usual
    first.end()
    assert sh(start(), look) == usual


def test_a_python_that_cannot_spawn_forks(native, image, monkeypatch):
    as_condas = "import os\ndef refuse(*a, **k): raise NotImplementedError\nos.posix_spawn = refuse\n"
    monkeypatch.setattr(store, "_BOOT", as_condas + store._BOOT)
    with closing(Runtime()) as runtime:
        sandbox = runtime.start(native.store.find(image.id).layers, SandboxSpec(image))
        assert sh(sandbox, "echo alive") == "alive"


@only_as_root
def test_an_init_whose_settings_were_changed_is_not_used_again(start):
    first = start()
    usual = sh(first, "cat /proc/self/oom_score_adj")
    Path(f"/proc/{init_of(first)}/oom_score_adj").write_text("900")
    first.end()
    assert sh(start(), "cat /proc/self/oom_score_adj") == usual != "900"


def test_an_init_that_was_killed_while_idle_is_replaced(start):
    first = start()
    init = init_of(first)
    first.end()
    os.kill(init, signal.SIGKILL)
    assert sh(start(), "echo alive") == "alive"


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
    # The launcher, and the one supervisor and init that can be used again.
    eventually(lambda: len(descendants(runtime.store._process.pid)) == 3)
