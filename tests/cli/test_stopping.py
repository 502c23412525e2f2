"""What a run leaves in the Docker engine when a signal stops it, and what `resume` removes after a kill."""

import signal
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from runner.sandbox.docker.ownership.owner import OWNER, lock_folder
from tests.support.bundles import write_task
from tests.support.cli import RUNNER, runner
from tests.support.engines import things_of
from tests.support.sandboxes import eventually

pytestmark = pytest.mark.slow


@contextmanager
def running(docker, tmp_path, attempts):
    """A run that has made a container, and the id that labels its containers."""
    task = write_task(tmp_path / "task")
    argv = [*RUNNER, "run", task, "-e", "docker", "-k", attempts, "-o", tmp_path, "--job-name", "job"]
    with subprocess.Popen(argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            (owner,) = eventually(lambda: owners_held_by(process.pid))
            eventually(lambda: docker.engine.labelled("containers", f"{OWNER}={owner}", all=1))
            yield process, owner
        finally:
            process.terminate()


def owners_held_by(pid):
    files = (link.resolve() for link in Path(f"/proc/{pid}/fd").iterdir())
    with suppress(FileNotFoundError):
        return [file.name for file in files if file.parent == lock_folder().resolve()]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_nothing(docker, tmp_path, number):
    with running(docker, tmp_path, "40") as (process, owner):
        eventually(lambda: (tmp_path / "job/job.log").exists())
        process.send_signal(number)
        assert process.wait() == 130
    assert things_of(docker.engine, owner) == []
    assert not (lock_folder() / owner).exists()


def test_resume_removes_what_a_killed_run_left(docker, tmp_path):
    with running(docker, tmp_path, "2") as (process, owner):
        process.kill()
    assert things_of(docker.engine, owner)
    runner("resume", tmp_path / "job", expect=0)
    assert things_of(docker.engine, owner) == []
    assert not (lock_folder() / owner).exists()
