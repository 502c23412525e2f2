"""`runner run` on bundles with a compose file, and on an engine that dies."""

import json
import signal
import subprocess
import uuid

import pytest

from tests.support.bundles import write_task
from tests.support.cli import RUNNER, runner
from tests.support.engines import TINY, switchboard, things_of
from tests.support.sandboxes import eventually

pytestmark = pytest.mark.usefixtures("with_compose")


def test_privileges_are_refused_before_anything_runs(tmp_path):
    compose = "services: {main: {cap_add: [SYS_PTRACE]}}"
    task = write_task(tmp_path / "task", {"environment/docker-compose.yaml": compose})
    done = runner("run", task, "-e", "docker", "--dry-run", expect=3)
    assert "services.main.cap_add" in done.stdout + done.stderr
    runner("run", task, "-e", "docker", "--dry-run", "--allow-privileged", expect=0)


def test_an_interrupted_run_leaves_nothing(docker, tmp_path):
    label = uuid.uuid4().hex
    compose = f"services: {{db: {{image: '{TINY}', command: sleep 1000, labels: [t{label}=1]}}}}"
    files = {"environment/docker-compose.yaml": compose, "solution/solve.sh": "#!/bin/bash\nsleep 1000\n"}
    task = write_task(tmp_path / "task", files)
    with subprocess.Popen([*RUNNER, "run", task, "-e", "docker", "-o", tmp_path / "jobs"]) as process:
        (service,) = eventually(lambda: docker.engine.labelled("containers", f"t{label}"))
        process.send_signal(signal.SIGINT)
    assert process.returncode == 130
    assert things_of(docker.engine, service["Labels"]["runner.owner"]) == []


def test_an_engine_that_dies_under_a_trial_gives_an_error_and_no_score(docker, tmp_path, monkeypatch):
    task = write_task(tmp_path / "task", {"solution/solve.sh": "#!/bin/bash\nsleep 1000\n"})
    argv = [*RUNNER, "run", task, "-e", "docker", "-o", tmp_path / "jobs", "--json", "--max-retries", "0"]
    with switchboard() as board:
        monkeypatch.setenv("DOCKER_HOST", board.address)
        with subprocess.Popen(argv, stdout=subprocess.PIPE) as process:
            start, *_ = eventually(
                lambda: [request for request in board.requests if request.endswith("/exec")]
            )
            board.die()
            (trial,) = json.load(process.stdout)["trials"]
    docker.engine.remove("containers", start.split("/")[-2])
    assert (process.returncode, trial["status"], trial["score"]) == (1, "error", None)
    assert "connection to the Docker engine broke" in str(trial["error"])
