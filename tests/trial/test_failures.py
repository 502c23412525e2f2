"""An error is not a zero, and an agent cannot escape a zero by causing an error."""

import errno
import math
import threading

import pytest

from runner.agents.protocol import Outcome
from runner.agents.scripts import Nop
from runner.bundle.load import load_task
from runner.common import masking
from runner.common.errors import MachineError
from runner.environment import disk
from runner.environment.host import Host
from runner.environment.images import source_of
from runner.environment.settings import TrialSettings
from runner.sandbox.archive import Member
from runner.sandbox.native.sandbox import NativeSandbox
from runner.sandbox.protocol import BuildError
from runner.trial.episode import Hooks
from tests.support.bundles import DOCKERFILE, OFFLINE, write_task
from tests.support.trials import before_tests, check, failed, run_trial, scored, two_steps

ANSWER = "echo 42 > /app/answer.txt; "


@pytest.mark.parametrize(
    ("toml", "script", "stop"),
    [
        ("", "exit 3", "failed"),
        ("[agent]\ntimeout_sec = 4", "sleep 600", "timeout"),
        (
            "memory_mb = 64",
            "python3 -c 'import time; x = b\"x\" * (400 << 20); time.sleep(60)'",
            "out_of_memory",
        ),
    ],
)
def test_an_agent_that_fails_is_still_graded(backend, tmp_path, toml, script, stop):
    result = run_trial(
        backend, write_task(tmp_path / "task", {"task.toml": OFFLINE + toml}), script=ANSWER + script
    )
    assert (scored(result), result.steps[0].stop) == (1, stop)


@pytest.mark.parametrize(
    "script",
    [
        "rm /usr/bin/bash",
        "rm -rf /usr",
        "printf '#!/bin/sh\\n' > /x; chmod +x /x; mv /x /usr/bin/bash",
        "rm -r /app; touch /app",
        "rm -r /logs; touch /logs /tests",
    ],
)
@pytest.mark.parametrize("mode", ["snapshot", "shared"])
def test_wrecking_the_sandbox_scores_zero(backend, tmp_path, script, mode):
    assert scored(run_trial(backend, write_task(tmp_path / "task"), script=script, verifier_mode=mode)) == 0


def test_wrecking_it_for_the_next_steps_setup_scores_zero_there(backend, tmp_path):
    files = two_steps() | {
        "record.yaml": "outputs:\n  - {path: /app/answer.txt, step: a}\n",
        "steps/b/workdir/setup.sh": "true\n",
    }
    result = run_trial(backend, write_task(tmp_path / "task", files), script=ANSWER + "rm /usr/bin/bash")
    assert (scored(result), result.steps[1].stop) == (0.5, "wrecked")


def test_an_image_that_never_had_bash_is_an_error(native, tmp_path):
    files = two_steps() | {
        "environment/Dockerfile": DOCKERFILE + "RUN rm /usr/bin/bash\n",
        "solution/solve.sh": "#!/bin/sh\n",
        "tests/test.sh": WROTE_ONE.replace("bash", "sh"),
        "steps/b/workdir/setup.sh": "true\n",
    }
    assert failed(run_trial(native, write_task(tmp_path / "task", files))).startswith("setup: ")


def test_passing_the_storage_limit_scores_zero(backend, tmp_path):
    task = write_task(tmp_path / "task", {"task.toml": OFFLINE + "storage_mb = 5\n"})
    script = ANSWER + "for n in $(seq 10); do head -c 3M /dev/zero > /big$n; done; sleep 100"
    result = run_trial(backend, task, script=script)
    assert (scored(result), result.steps[0].stop) == (0, "wrecked")


SMALL_DISK = two_steps(environment="storage_mb = 5")
FILL = "head -c {}M /dev/zero > /big$RANDOM\n"


@pytest.mark.parametrize(
    ("mode", "condition"), [("snapshot", ""), ("shared", ""), ("snapshot", "test -e answer.txt && ")]
)
def test_a_later_setup_that_passes_the_storage_limit_is_an_error(backend, tmp_path, mode, condition):
    setup = condition + FILL.format(8) + ("" if condition else "true")
    task = write_task(tmp_path / "task", SMALL_DISK | {"steps/b/workdir/setup.sh": setup})
    cause = failed(run_trial(backend, task, verifier_mode=mode))
    assert cause.startswith("setup: The step b ") and "storage limit" in cause


@pytest.mark.parametrize("condition", ["", "test -e answer.txt && "])
def test_an_agent_that_left_the_next_setup_no_storage_scores_zero_there(backend, tmp_path, condition):
    task = write_task(
        tmp_path / "task", SMALL_DISK | {"steps/b/workdir/setup.sh": condition + FILL.format(3)}
    )
    result = run_trial(backend, task, script=ANSWER + FILL.format(3), verifier_mode="shared")
    assert (scored(result), result.steps[1].stop) == (0.5, "wrecked")


@pytest.mark.parametrize(
    ("limit", "script"),
    [
        ("RUNNER_MAX_ARTIFACT_BYTES", "truncate -s 5G /logs/artifacts/sparse"),
        ("RUNNER_MAX_ARTIFACT_BYTES", "cd /logs/artifacts; head -c 60 /dev/zero > a; ln a b"),
        ("RUNNER_MAX_ARTIFACT_FILES", "cd /logs/artifacts; touch $(seq 101)"),
    ],
)
def test_passing_an_artifact_limit_scores_zero(backend, tmp_path, monkeypatch, limit, script):
    monkeypatch.setenv(limit, "100")
    result = run_trial(backend, write_task(tmp_path / "task"), script=ANSWER + script)
    assert scored(result) == 0
    assert limit in result.steps[0].notes[0]


def test_endless_output_keeps_its_start_and_its_end(backend, tmp_path, monkeypatch):
    monkeypatch.setenv("RUNNER_MAX_OUTPUT_BYTES", "2000")
    result = run_trial(backend, write_task(tmp_path / "task"), script="seq 100000")
    log = (result.dir / "agent/script.txt").read_text()
    assert log.startswith("1\n2\n") and log.endswith("\n100000\n") and len(log) < 2100


WROTE_ONE = "#!/bin/bash\necho 1 > /logs/verifier/reward.txt\n"


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (
            {"tests/test.sh": "echo no pytest here; exit 4"},
            ["verifier: ", "neither", "with 4", "no pytest here"],
        ),
        ({"tests/test.sh": "echo nan > /logs/verifier/reward.txt"}, ["verifier: ", "finite"]),
        (
            {"tests/test.sh": WROTE_ONE + "ln -s reward.txt /logs/verifier/reward.json"},
            ["not a regular file"],
        ),
        (
            {"tests/test.sh": WROTE_ONE + "sleep 600", "task.toml": OFFLINE + "[verifier]\ntimeout_sec = 1"},
            ["verifier: ", "limit of 1 s"],
        ),
        ({"record.yaml": "metrics: [{name: speed, weight: 1}]"}, ["verifier: ", "'speed'"]),
        (
            {"environment/Dockerfile": DOCKERFILE + "RUN echo went wrong; false\n"},
            ["build: ", "3", "went wrong"],
        ),
        (
            two_steps() | {"steps/b/workdir/setup.sh": "echo no data; exit 2"},
            ["setup: ", "step b", "no data"],
        ),
        (
            {"task.toml": OFFLINE + '[environment.healthcheck]\ncommand = "false"\ninterval_sec = 0'},
            ["setup: ", "healthcheck 'false'"],
        ),
        ({"seed/generate.sh": "echo bad draw; exit 1"}, ["seed: ", "generate.sh", "bad draw"]),
        ({"seed/generate.sh": "rmdir /out"}, ["seed: ", "generate.sh removed /out"]),
        ({"seed/generate.sh": "echo 1 > /out/data.csv"}, ["seed: ", "/out/data.csv", "/out/root/"]),
    ],
)
def test_a_broken_task_is_an_error_that_is_not_retried(backend, tmp_path, files, expected):
    result = run_trial(backend, write_task(tmp_path / "task", files))
    cause = failed(result)
    assert all(part in cause for part in expected), cause
    assert result.settled


def test_a_broken_verifier_is_not_blamed_on_an_agent_that_changed_programs(backend, tmp_path):
    crashes_on_an_answer = "[ -e answer.txt ] || echo 0 > /logs/verifier/reward.txt"
    task = write_task(tmp_path / "task", {"tests/test.sh": crashes_on_an_answer})
    assert failed(run_trial(backend, task, script=ANSWER + "rm /usr/bin/sort")).startswith("verifier: ")


def in_the_first_run(*files):
    return lambda sandbox, number: number == 1 and sandbox.put(files)


def test_nor_are_tests_that_fail_by_chance(backend, tmp_path, monkeypatch):
    before_tests(
        monkeypatch, in_the_first_run(Member("/tests/test.sh", b"#!/bin/bash\necho download failed"))
    )
    result = run_trial(backend, write_task(tmp_path / "task"), script=ANSWER + "rm /usr/bin/sort")
    assert scored(result) == 1 and "download failed" in result.steps[0].notes[0]


def test_nor_is_a_port_that_their_first_run_left_taken(backend, tmp_path, monkeypatch):
    runs = before_tests(monkeypatch, in_the_first_run(Member("/tests/download-fails", b"")))
    test = """\
        #!/bin/bash -e
        python3 -c 'import os, signal, socket
        server = socket.create_server(("127.0.0.1", 8000))
        os.fork() or signal.pause()' > /dev/null 2>&1
        test ! -e /tests/download-fails
        echo 1 > /logs/verifier/reward.txt
        """
    task = write_task(tmp_path / "task", {"tests/test.sh": test})
    # The file in /dev/shm keeps the agent's container alive, and with it the network that the tests share.
    script = "touch /dev/shm/x"
    assert scored(run_trial(backend, task, script=script)) == 1
    assert len(runs) == 3


@pytest.mark.slow
def test_a_pipe_that_hangs_the_tests_scores_zero(backend, tmp_path):
    task = write_task(tmp_path / "task", {"task.toml": OFFLINE + "[verifier]\ntimeout_sec = 4"})
    assert scored(run_trial(backend, task, script="mkfifo answer.txt")) == 0


def test_code_that_hangs_the_tests_is_an_error_unless_they_bound_it(native, tmp_path):
    script = "echo sleep 600 > answer.sh; rm /usr/bin/sort"
    files = {"task.toml": OFFLINE + "[verifier]\ntimeout_sec = 1", "tests/test.sh": check("bash answer.sh")}
    assert "limit of 1 s" in failed(run_trial(native, write_task(tmp_path / "task", files), script=script))
    bounded = write_task(tmp_path / "bounded", {"tests/test.sh": check("timeout 1 bash answer.sh")})
    assert scored(run_trial(native, bounded, script=script)) == 0


def test_a_disk_that_was_full_for_a_while_is_an_error_that_is_retried(backend, tmp_path, monkeypatch):
    if backend.abilities.disk is None:
        pytest.skip("the engine's disk is not on this machine")
    seen_full, is_full = threading.Event(), disk._is_full

    def look(folder):
        if full := is_full(folder):
            seen_full.set()
        return full

    def run_on_a_full_disk(self, assignment):
        with monkeypatch.context() as patch:
            patch.setattr(disk, "FULL_BYTES", math.inf)
            # The first look has been counted once a second begins.
            for _ in range(2):
                assert seen_full.wait(120)
                seen_full.clear()
        return Outcome()

    monkeypatch.setattr(disk, "_is_full", look)
    monkeypatch.setattr(Nop, "run", run_on_a_full_disk)
    result = run_trial(backend, write_task(tmp_path / "task"), "nop")
    assert failed(result).startswith(f"agent: The disk that holds {backend.abilities.disk} was full")
    assert not result.settled


def test_an_agent_that_fills_the_disk_past_its_storage_limit_still_scores_zero(native, tmp_path, monkeypatch):
    run = NativeSandbox.run

    def run_on_a_full_disk(self, command):
        if command.by_agent:
            monkeypatch.setattr(disk, "FULL_BYTES", math.inf)
        return run(self, command)

    monkeypatch.setattr(NativeSandbox, "run", run_on_a_full_disk)
    task = write_task(tmp_path / "task", {"task.toml": OFFLINE + "storage_mb = 5"})
    result = run_trial(native, task, script=ANSWER + "head -c 20M /dev/zero > big; sleep 600")
    assert (scored(result), result.steps[0].stop) == (0, "wrecked")


def test_a_build_that_failed_on_a_full_disk_is_tried_again(native, tmp_path, monkeypatch):
    def fail(source, progress):
        raise BuildError("No space left on device")

    task, images = load_task(write_task(tmp_path / "task")), Host(native).images
    source = source_of(task.environment, None, TrialSettings())
    with monkeypatch.context() as patch:
        patch.setattr(disk, "FULL_BYTES", math.inf)
        patch.setattr(native, "build", fail)
        with pytest.raises(MachineError, match="was full"):
            images.get(task, source)
    assert images.get(task, source).workdir == "/app"


def test_a_secret_that_cannot_be_masked_is_removed_and_the_trial_tried_again(native, tmp_path, monkeypatch):
    def fill_the_disk(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setenv("A_TOKEN", secret := "made-up-secret")
    monkeypatch.setattr(masking, "_mask_file", fill_the_disk)
    task = write_task(tmp_path / "task", {"task.toml": OFFLINE + 'env = {A_TOKEN = "${A_TOKEN}"}'})
    script = ANSWER + "echo $A_TOKEN | tee /logs/artifacts/a /logs/artifacts/b"
    result = run_trial(native, task, script=script, host_variable_names=("A_TOKEN",))
    assert "No space left" in failed(result) and not result.settled
    assert not [
        path for path in result.dir.rglob("*") if path.is_file() and secret.encode() in path.read_bytes()
    ]


def test_a_cancelled_trial_has_no_score(backend, tmp_path, monkeypatch):
    hooks = Hooks()
    before_tests(monkeypatch, lambda *_: threading.Timer(0.3, hooks.cancel.request, ["stop"]).start())
    task = write_task(tmp_path / "task", {"tests/test.sh": WROTE_ONE + "sleep 600"})
    result = run_trial(backend, task, hooks=hooks)
    assert (result.status, result.score, result.steps[0].status) == ("cancelled", None, "cancelled")
