"""A first command is spawned, a second forked, and an agent's later ones forked ahead. None may differ."""

import re
from pathlib import Path

import pytest

from tests.support.sandboxes import eventually, run, sh

STATE = """
grep -E '^(Uid|Gid|Groups|Umask|Sig(Pnd|Blk|Ign)|ShdPnd|Cap|Seccomp|Cpus_allowed)' /proc/self/status
cat /proc/self/cgroup /proc/self/limits; ls /proc/self/fd; env | sort; pwd; cat
"""
# The spare is the only process but init that has the launcher's name.
FIND = "grep -lx runner-sandbox /proc/[0-9]*/comm | cut -d/ -f3 | grep -vx 1"


def agent(sandbox, command, **options):
    return sh(sandbox, command, by_agent=True, **options)


def signal_the_next_spare(sandbox, name):
    """Returns once a background job of the agent's has sent the signal."""
    agent(sandbox, ":")
    job = f"until pid=$({FIND}); do sleep 0.01; done; kill -{name} $pid; echo $pid > /tmp/spare"
    agent(sandbox, f"exec >/dev/null 2>&1; ({job}) &")
    eventually(lambda: not sandbox.busy())


@pytest.mark.parametrize("user", ["root", "nobody"])
def test_a_command_starts_in_the_same_state_as_a_forked_one(sandbox, user):
    states = [agent(sandbox, STATE, user=user, stdin=b"input", env={"A": "b"}) for _ in range(4)]
    # glibc's posix_spawn leaves ignored the two signals that it keeps for its own use, 32 and 33.
    states = [re.sub(r"(SigIgn:\t0{7})[01][08]", r"\g<1>00", state) for state in states]
    for state in states[1:]:
        assert state.splitlines() == states[0].splitlines()


def test_init_is_outside_the_limits_again_once_it_has_spawned_a_command(sandbox):
    if not (files := sandbox.parts.group.entrances):
        pytest.skip("There are no cgroups here.")
    pid = sh(sandbox, "setsid sleep 1003 >/dev/null 2>&1 & echo $!")
    assert [len(Path(file).read_text().split()) for file in files] == [1] * len(files)
    sh(sandbox, f"kill {pid}")
    eventually(lambda: not any(Path(file).read_text() for file in files))


def test_a_command_that_the_spare_took_is_timed_out_with_all_that_it_started(sandbox):
    signal_the_next_spare(sandbox, "0")
    ran = run(sandbox, "echo $$; cat /tmp/spare; setsid sleep 1001 & wait", by_agent=True, timeout=0.5)
    own, spare = ran.text.split()
    assert ran.timed_out and own == spare
    assert not sandbox.busy()


@pytest.mark.parametrize("name", ["KILL", "TERM", "STOP", "PIPE"])
def test_a_signal_to_the_spare_does_not_reach_the_next_command(sandbox, name):
    signal_the_next_spare(sandbox, name)
    assert agent(sandbox, "test -s /tmp/spare && echo 42", timeout=20).strip() == "42"


def test_a_command_too_long_for_the_spare_still_runs(sandbox):
    signal_the_next_spare(sandbox, "0")
    assert agent(sandbox, f"printf {'x' * 100_000} | wc -c").strip() == "100000"


def test_no_verifier_sees_the_spare_or_runs_in_it(start):
    shared, watched = start(), start()
    signal_the_next_spare(shared, "0")
    assert run(shared, "test $$ = $(cat /tmp/spare) || test -e /proc/$(cat /tmp/spare)").code == 1
    signal_the_next_spare(watched, "0")
    # Its own init, and the agent's.
    assert len(sh(start(beside=watched), FIND).split()) == 2


def test_a_command_does_not_lose_its_parent_when_an_earlier_ones_job_ends(sandbox):
    for command in (":", "sleep 0.1 &"):
        agent(sandbox, command)
    assert run(sandbox, ["setpriv", "--pdeathsig", "KILL", "sleep", "0.4"], by_agent=True).code == 0
