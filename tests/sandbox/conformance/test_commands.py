import hashlib
import os
import select
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from runner.sandbox.protocol import Command, SandboxError
from tests.support.sandboxes import eventually, python, run, sh, sleepers


def test_exit_codes_are_those_of_a_shell(sandbox):
    assert run(sandbox, "exit 7").code == 7
    assert run(sandbox, "kill -TERM $$").code == 143
    assert run(sandbox, ["no-such-program"]).code == 127
    assert run(sandbox, ["/etc/passwd"]).code == 126
    for options in ({"cwd": "/no-such-place"}, {"user": "no-such-user"}):
        ran = run(sandbox, ["true"], **options)
        assert ran.code in (126, 127)
        assert "no-such" in ran.text


def test_output_is_merged_and_raw(sandbox):
    ran = run(sandbox, r"printf 'a\377\0'; printf b >&2; printf c >/dev/stdout")
    assert sorted(ran.raw) == sorted(b"a\xff\0bc")


@pytest.mark.parametrize("leaves", ["", "sleep 60 &"])
def test_standard_error_can_be_had_apart(sandbox, leaves):
    out, errors = bytearray(), bytearray()
    script = f"{leaves} cat; head -c 300000 /dev/zero >&2; printf b; printf 'e\\377' >/dev/stderr; exit 3"
    command = Command(["sh", "-c", script], stdin=b"a", output=out.extend, error_output=errors.extend)
    assert sandbox.run(command).code == 3
    assert (out, errors) == (b"ab", bytes(300000) + b"e\xff")


def test_input_from_a_socket_is_passed_on_as_it_comes(sandbox):
    ours, theirs = socket.socketpair()
    ours.settimeout(60)
    command = Command(["sh", "-c", "cat; exit 3"], stdin=theirs, output=theirs.sendall, timeout=60)
    with ThreadPoolExecutor() as pool, theirs, ours, ours.makefile("rb") as echoed:
        running = pool.submit(sandbox.run, command)
        for message in (b"a\0\xff\n", os.urandom(1 << 20) + b"\n"):
            pool.submit(ours.sendall, message)
            assert echoed.read(len(message)) == message
        assert run(sandbox, "sleep 60", timeout=0.1).timed_out and not running.done()
        ours.shutdown(socket.SHUT_WR)
        assert running.result().code == 3


def test_a_command_may_exit_while_its_input_is_open(sandbox):
    ours, theirs = socket.socketpair()
    with theirs, ours:
        ours.sendall(b"unread")
        assert run(sandbox, "exit 4", stdin=theirs).code == 4


def test_standard_error_alone_is_kept_at_a_timeout(sandbox):
    errors = bytearray()
    command = Command(["sh", "-c", "echo a; echo b >&2; sleep 60"], error_output=errors.extend, timeout=1)
    assert sandbox.run(command).timed_out
    assert errors == b"b\n"


def test_arguments_arrive_untouched(sandbox):
    words = ["two words", "$HOME", "'", "", "é\n*"]
    assert run(sandbox, ["printf", "[%s]", *words]).raw.decode() == "".join(f"[{word}]" for word in words)


def test_output_arrives_while_the_command_runs(sandbox):
    seen = threading.Event()
    waiting = ["sh", "-c", "echo ready; until [ -e go ]; do sleep 0.02; done"]
    with ThreadPoolExecutor() as pool:
        running = pool.submit(sandbox.run, Command(waiting, output=lambda _: seen.set(), timeout=120))
        assert seen.wait(60)
        sh(sandbox, "touch go")
        assert running.result().code == 0


def test_large_input_and_output_pass_whole(sandbox):
    data = os.urandom(3 << 20)
    assert hashlib.sha256(run(sandbox, ["cat"], stdin=data).raw).digest() == hashlib.sha256(data).digest()
    assert run(sandbox, ["true"], stdin=data).code == 0
    assert sh(sandbox, ["wc", "-c"]) == "0"


def test_variables_layer_and_none_come_from_the_host(start, image, monkeypatch):
    monkeypatch.setenv("HOST_ONLY", "secret")
    layered = replace(image, env={**image.env, "A": "image", "B": "image", "C": "image"})
    sandbox = start(layered, env={"B": "spec", "C": "spec"})
    assert sh(sandbox, "echo $A $B $C $HOME $HOST_ONLY", env={"C": "command"}) == "image spec command /root"


def test_working_directory(start):
    assert sh(start(), ["pwd"]) == "/app"
    sandbox = start(workdir="/not/there/yet")
    assert sh(sandbox, ["pwd"]) == "/not/there/yet"
    assert sh(sandbox, ["pwd"], cwd="/tmp") == "/tmp"


def test_users(second_user, start, image):
    sandbox = start(replace(image, user="nobody"))
    assert sh(sandbox, "echo $(id -un) $HOME") == "nobody /nonexistent"
    assert run(sandbox, "touch /etc/mine").code == 1
    sh(sandbox, "groupadd -g 2000 crew && useradd -m -u 1500 -G crew ada", user="root")
    assert sh(sandbox, "echo $(id -u) $HOME $(id -Gn)", user="ada") == "1500 /home/ada ada crew"
    assert sh(sandbox, "echo $(id -u) $(id -g)", user="1500:crew") == "1500 2000"
    assert sh(sandbox, "echo $(id -u) $(id -g)", user="4321:99") == "4321 99"
    assert sh(sandbox, "su ada -c 'id -un'", user="0") == "ada"


def test_ordinary_programs_work(sandbox):
    source = """
import multiprocessing, pty, socket, threading
thread = threading.Thread(target=pty.openpty); thread.start(); thread.join()
socket.create_server(("localhost", 80)).close()
socket.gethostbyname(socket.gethostname())
with multiprocessing.Pool(2) as pool:
    print(pool.map(abs, [-1, -2]))
"""
    assert python(sandbox, source) == "[1, 2]"
    assert sh(sandbox, "yes | head -1; umask") == "y\n0022"


def test_a_background_process_outlives_its_command_and_may_print(sandbox):
    assert not sandbox.busy()
    sh(sandbox, "(until [ -e go ]; do sleep 0.02; done; head -c 1000000 /dev/zero && touch done) &")
    assert sandbox.busy()
    sh(sandbox, "touch go")
    eventually(lambda: run(sandbox, "test -e done").code == 0)
    eventually(lambda: not sandbox.busy())


def test_a_timeout_ends_detached_children_and_spares_earlier_servers(sandbox):
    sh(sandbox, "setsid sleep 1001 >/dev/null 2>&1 &", by_agent=True)
    hiding = "(setsid env -i sleep 1002 >/dev/null 2>&1 &); trap '' TERM; echo started; sleep 1003"
    ran = run(sandbox, hiding, timeout=1.5, by_agent=True)
    assert (ran.timed_out, ran.code) == (True, 137)
    assert sleepers(sandbox) == [1001]
    assert not run(sandbox, ["true"], timeout=60).timed_out


def test_kill_agent_ends_what_the_agent_left_and_keeps_its_files(sandbox):
    sh(sandbox, "setsid sleep 1001 >/dev/null 2>&1 &")
    sh(sandbox, "echo kept > file; (setsid env -i sleep 1002 >/dev/null 2>&1 &)", by_agent=True)
    eventually(lambda: sleepers(sandbox) == [1001, 1002])
    sandbox.kill_agent()
    assert sleepers(sandbox) == [1001]
    assert sh(sandbox, "cat file") == "kept"


def test_the_entrypoint_runs_only_when_asked(start, image):
    script = 'echo "$WHO $*" > /tmp/entered; exec "$@"'
    entering = replace(image, entrypoint=("sh", "-c", script, "entrypoint"))
    assert run(start(entering), "test -e /tmp/entered").code == 1
    sandbox = start(entering, run_entrypoint=True, env={"WHO": "spec"})
    eventually(lambda: run(sandbox, "cat /tmp/entered").text == "spec sh -c sleep infinity")
    eventually(lambda: not sandbox.busy())


def test_a_server_of_the_entrypoint_counts_as_busy_and_is_not_the_agents(start, image):
    serving = replace(image, entrypoint=("sh", "-c", 'sleep 1001 & exec "$@"', "entrypoint"))
    sandbox = start(serving, run_entrypoint=True)
    eventually(lambda: sleepers(sandbox) == [1001])
    sandbox.kill_agent()
    assert sandbox.busy()
    assert sleepers(sandbox) == [1001]


def test_commands_run_side_by_side(sandbox):
    with ThreadPoolExecutor(8) as pool:
        outputs = pool.map(lambda number: sh(sandbox, f"echo {number}"), range(8))
    assert list(outputs) == [str(number) for number in range(8)]


def test_end_interrupts_a_command_and_may_be_repeated(sandbox):
    started = threading.Event()
    with ThreadPoolExecutor() as pool:
        command = Command(["sh", "-c", "echo; sleep 1000"], output=lambda _: started.set())
        running = pool.submit(sandbox.run, command)
        assert started.wait(60)
        sandbox.end()
        with pytest.raises(SandboxError):
            running.result()
    sandbox.end()
    with pytest.raises(SandboxError):
        run(sandbox, ["true"])


def read_until(terminal, wanted):
    """With `wanted` None, read to the end."""
    seen = b""
    while wanted is None or wanted not in seen:
        assert select.select([terminal], [], [], 60)[0], seen
        if not (data := os.read(terminal.fileno(), 4096)):
            assert wanted is None, seen
            break
        seen += data
    return seen


def test_a_terminal_has_a_size_and_job_control(sandbox):
    terminal = sandbox.terminal(Command(["bash", "--norc", "-i"]), 30, 100)

    def type_and_expect(keys, wanted):
        os.write(terminal.fileno(), keys)
        return read_until(terminal, wanted)

    type_and_expect(b"stty size\n", b"30 100")
    terminal.resize(40, 120)
    type_and_expect(b"until [ \"$(stty size)\" != '30 100' ]; do sleep 0.02; done; stty size\n", b"40 120")
    os.write(terminal.fileno(), b"sleep 1001\n")
    eventually(lambda: sleepers(sandbox) == [1001])
    type_and_expect(b"\x1a", b"Stopped")
    type_and_expect(b"kill -9 %1; wait; setsid sleep 1002 & echo $((6 * 7))x\n", b"42x")
    os.write(terminal.fileno(), b"exit 5\nexit 5\n")
    read_until(terminal, None)
    assert terminal.wait() == 5
