"""`runner shell`, on a real pseudo-terminal and with piped input."""

import os
import select
import signal
import subprocess
import termios

import pytest

from tests.support.bundles import write_task
from tests.support.cli import RUNNER, runner
from tests.support.trials import check, two_steps

SEEDED = two_steps(first="min_reward = 1") | {
    "record.yaml": "outputs:\n  - {path: /app/answer.txt, step: a}\n",
    "seed/generate.sh": """\
        mkdir -p /out/root/app /out/private /out/steps/b/workdir; cd /out
        echo given-$RUNNER_SEED > root/app/given; echo later > steps/b/workdir/later; echo key > private/key
        """,
    "tests/test.sh": check("grep -x 42 /app/answer.txt"),
    "traps/wrong/solve.sh": "echo 41 > /app/answer.txt\n",
}
LOOK = (
    "cat given later answer.txt /tests/private/key /history/a/app/answer.txt /solution/solve.sh 2>/dev/null"
)


class Window:
    """The command on a terminal of its own, as a person would have it."""

    def __init__(self, *arguments):
        self.outer, self.inner = os.openpty()
        termios.tcsetwinsize(self.inner, (30, 100))
        self.settings = termios.tcgetattr(self.inner)
        command = ["setsid", "--ctty", "--wait", *RUNNER, "shell", *map(str, arguments)]
        self.process = subprocess.Popen(command, stdin=self.inner, stdout=self.inner, stderr=self.inner)

    def expect(self, wanted):
        seen = b""
        while wanted not in seen:
            assert select.select([self.outer], [], [], 120)[0], seen
            seen += os.read(self.outer, 4096)

    def type(self, keys, wanted=b""):
        os.write(self.outer, keys)
        self.expect(wanted)

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self.outer)
        os.close(self.inner)


@pytest.fixture
def window(backend, tmp_path):
    opened = Window(write_task(tmp_path / "task"), "-e", backend.name)
    opened.expect(b"/app# ")
    yield opened
    opened.close()


def test_the_terminal_has_a_size_and_job_control_and_is_left_as_it_was(window):
    window.type(b"stty size\n", b"30 100")
    termios.tcsetwinsize(window.outer, (40, 120))
    window.type(b"until [ \"$(stty size)\" != '30 100' ]; do sleep 0.05; done; stty size\n", b"40 120")
    window.type(b"sh -c 'echo $((6 * 7))a; exec sleep 1000'\n", b"42a")
    window.type(b"\x1a", b"Stopped")
    window.type(b"bg; jobs\n", b"Running")
    window.type(b"kill -9 %1; wait; sh -c 'echo $((6 * 7))b; exec sleep 1000'\n", b"42b")
    window.type(b"\x03", b"/app# ")
    window.type(b"echo status-$?\n", b"status-130")
    window.type(b"exit 7\n")
    assert window.process.wait(120) == 7
    assert termios.tcgetattr(window.inner) == window.settings


def test_a_signal_closes_the_shell_and_restores_the_terminal(window):
    assert termios.tcgetattr(window.inner) != window.settings
    window.process.send_signal(signal.SIGTERM)
    assert window.process.wait(120) == 130
    assert termios.tcgetattr(window.inner) == window.settings


@pytest.mark.parametrize(
    ("flags", "seen"),
    [
        ("", "given-0"),
        ("--seed 3 --step b", "given-3 later 42"),
        ("--after trap:wrong --verifier", "given-0 41 key"),
    ],
)
def test_it_opens_at_the_point_that_was_asked_for(tmp_path, flags, seen):
    task = write_task(tmp_path / "task", SEEDED)
    assert runner("shell", task, *flags.split(), stdin=LOOK).stdout.split() == seen.split()


def test_piped_input_can_run_the_tests_and_gives_the_exit_code(backend, tmp_path):
    task = write_task(tmp_path / "task", SEEDED)
    script = "/tests/test.sh 2>/dev/null; cat /logs/verifier/reward.txt /history/a/app/answer.txt\n"
    script += "echo $RUNNER_STEP $RUNNER_SEED; exit 9\n"
    flags = ["--step", "b", "--verifier", "--seed", 2, "-e", backend.name]
    done = runner("shell", task, *flags, stdin=script, cwd=tmp_path, expect=9)
    assert done.stdout.split() == ["1", "42", "b", "2"]
    assert os.listdir(tmp_path) == ["task"]


def test_after_an_agent_its_work_is_there_and_the_seed_is_not(tmp_path):
    script = "cat answer.txt; echo seed=$RUNNER_SEED"
    done = runner("shell", write_task(tmp_path / "task", SEEDED), "--after", "oracle", stdin=script, expect=0)
    assert done.stdout.split() == ["42", "seed="]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "files", "code", "message"),
    [
        ("--step c", {}, 2, "Its steps are: a, b."),
        ("--after trap:other", {}, 2, "Its traps are: wrong."),
        ("--step b --after trap:wrong", {}, 1, "min_reward asks for 1"),
        ("", {"steps/a/workdir/setup.sh": "echo no database; exit 1"}, 1, "no database"),
    ],
)
def test_a_point_that_cannot_be_reached_is_explained(tmp_path, flags, files, code, message):
    task = write_task(tmp_path / "task", SEEDED | files)
    done = runner("shell", task, *flags.split(), stdin="echo opened", expect=code)
    assert message in done.stderr
    assert not done.stdout
