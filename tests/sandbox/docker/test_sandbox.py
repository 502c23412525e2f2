"""What the Docker back end must get right beyond the conformance suite."""

import hashlib
import os
import threading

from hypothesis import given
from hypothesis import strategies as st

from runner.sandbox.docker.containers import container
from runner.sandbox.docker.containers.execution import ExitReport, OutputParser, ProcessStart
from runner.sandbox.protocol import SandboxSpec
from tests.support.engines import opened, switchboard
from tests.support.sandboxes import eventually, fetch, python, run, sh, sleepers

MARK = "\x1emark"


@given(
    st.lists(st.sampled_from([b"\x1e", b"\x1ema", b"\x1emark x", b"\n", b" 1", b"\xff"])), st.integers(1, 40)
)
def test_output_is_told_from_the_wrappers_lines_however_it_is_cut(pieces, size):
    printed = b"".join(pieces)
    stream = f"{MARK} 7 99\n".encode() + printed + f"{MARK} 3 0 1 0 1\nlater".encode()
    notes = OutputParser(MARK)
    assert b"".join(notes.feed(stream[at : at + size]) for at in range(0, len(stream), size)) == printed
    assert (notes.start, notes.report) == (ProcessStart(tick=99, pid=7), ExitReport(3, 0, 1, 0, 1))


def test_the_wrapper_does_not_show(start):
    sandbox = start()
    assert sh(sandbox, ["printenv", "a.b"], env={"a.b": "odd"}) == "odd"
    assert "RUNNER" not in sh(sandbox, ["env"])
    sh(sandbox, "true needle; sleep 1000 &")
    assert sh(sandbox, ["sh", "-c", "cat /proc/*/cmdline 2>&1 | grep -ac 'needl[e]' || true"]) == "0"
    assert sh(sandbox, ["sh", "-c", "echo ${#1} ${#2}", "sh", "a" * 90_000, "b" * 90_000]) == "90000 90000"


def test_a_timeout_needs_no_program_of_the_sandbox(start):
    sandbox = start()
    sh(sandbox, "sleep 1001 &")
    sh(sandbox, "for name in sh kill ps; do cp --remove-destination /bin/true /bin/$name; done")
    odd_name = "cp /bin/sleep $'/a) Z 1\\n) 1'; (exec -a sleep $'/a) Z 1\\n) 1' 1003) & "
    assert run(sandbox, odd_name + "env -i setsid sleep 1002 & wait", timeout=1).timed_out
    assert sleepers(sandbox) == [1001]


def test_kill_agent_catches_a_process_that_keeps_changing_its_pid(start):
    sandbox = start()
    hop = "import os\nwhile True:\n open('/count', 'a').write('x')\n os.fork() and os._exit(0)\n os.setsid()"
    python(sandbox, hop, by_agent=True)
    eventually(lambda: len(fetch(sandbox, "/count")["count"][1]) > 3)
    sandbox.kill_agent()
    assert not sandbox.busy()
    assert sh(sandbox, "a=$(wc -c </count); sleep 0.2; echo $((a - $(wc -c </count)))") == "0"


def test_ports_work_in_an_image_with_no_python(start, tiny):
    sandbox = start(tiny, ports={7000: lambda connection: connection.sendall(connection.recv(10).upper())})
    assert sh(sandbox, ["nc", "127.0.0.1", "7000"], stdin=b"quiet") == "QUIET"


def test_a_stalled_connection_holds_up_no_other_and_loses_nothing(start):
    data, go_on = os.urandom(8 << 20), threading.Event()

    def flood(connection):
        connection.sendall(data)

    def count(connection):
        go_on.wait()
        connection.sendall(str(len(connection.makefile("rb").read())).encode())

    source = """
import hashlib, socket, threading
slow = socket.create_connection(("127.0.0.1", 7001))
threading.Thread(target=lambda: (slow.sendall(bytes(30 << 20)), slow.shutdown(socket.SHUT_WR))).start()
print(hashlib.sha256(socket.create_connection(("127.0.0.1", 7000)).makefile("rb").read()).hexdigest())
socket.create_connection(("127.0.0.1", 7002))
print(slow.makefile().read())
"""
    sandbox = start(ports={7000: flood, 7001: count, 7002: lambda _: go_on.set()})
    assert python(sandbox, source).split() == [hashlib.sha256(data).hexdigest(), str(30 << 20)]


def test_a_quiet_sandbox_makes_no_needless_call(tiny, monkeypatch):
    with switchboard() as board:
        monkeypatch.setenv("DOCKER_HOST", board.address)
        with opened() as backend:
            board.requests.clear()
            sandbox = backend.start(SandboxSpec(tiny))
            sh(sandbox, ["true"])
            assert not sandbox.busy()
            calls = [request.partition("?")[0].rpartition("/")[2] for request in board.requests]
            assert calls == ["create", "archive", "attach", "start", "exec", "start"]


def test_a_server_prints_on_when_its_output_is_no_longer_read(start, monkeypatch):
    monkeypatch.setattr(container, "MOST_DRAINED", 0)
    sandbox = start()
    sh(sandbox, "(until [ -e /go ]; do sleep 0.02; done; seq 1000000 && seq 1000000 && touch /done) &")
    sh(sandbox, "touch /go")
    eventually(lambda: run(sandbox, "test -e /done").code == 0)
