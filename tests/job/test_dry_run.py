"""`--dry-run` names every task that would fail, and a full disk is named too."""

import errno
from pathlib import Path

import pytest

from runner.common.errors import MachineError
from runner.job.dry_run import dry_run
from runner.job.guards import naming_a_full_disk
from runner.job.job_file import read_job_files
from runner.job.settings import job_settings
from runner.sandbox.protocol import ImageSource
from tests.support.bundles import BASE, write_task

ABSENT = "example.invalid/absent:1"


def test_every_task_that_would_fail_is_listed_with_its_cause(native, tmp_path):
    tasks = {
        "plain": {},
        "one": {"task.toml": '[verifier.env]\nA = "${UNSET_ONE}"', "solution/solve.sh": None},
        "two": {"task.toml": '[environment.env]\nA = "${UNSET_TWO}"'},
        "broken": {"task.toml": "="},
        "gpu": {"task.toml": "[environment]\ngpus = 1"},
        "base": {"environment/Dockerfile": f"FROM {ABSENT}"},
    }
    for name, files in tasks.items():
        write_task(tmp_path / "set" / name, files)
    (tmp_path / "job.yaml").write_text(f"datasets: [{{path: {tmp_path}/set}}]\nn_attempts: 2")
    found = dry_run(job_settings(read_job_files([tmp_path / "job.yaml"])[0]), print)
    causes = {name.rpartition("/")[2]: cause for name, cause in found.refused.items()}
    assert set(causes) == set(tasks) - {"plain"}
    assert "UNSET_ONE" in causes["one"] and "has no solution" in causes["one"]
    assert "UNSET_TWO" in causes["two"] and "not valid TOML" in causes["broken"]
    assert "GPU" in causes["gpu"] and ABSENT in causes["base"]
    assert (found.planned, found.error.exit_code) == (10, 2)


def test_the_base_that_counts_is_that_of_the_stage_which_compose_builds(native, tmp_path):
    def refused(target):
        build = f"{{context: ., dockerfile: Stages, target: {target}}}"
        files = {
            "environment/Dockerfile": None,
            "environment/Stages": f"FROM {BASE} AS first\nFROM {ABSENT} AS last\n",
            "environment/docker-compose.yaml": f"services: {{main: {{build: {build}}}}}",
        }
        return dry_run(
            job_settings({"paths": [write_task(tmp_path, files)], "backend": "native"}), print
        ).refused

    assert not refused("first")
    assert ABSENT in str(refused("last"))


def test_only_a_base_that_is_needed_and_cannot_be_had_is_refused(backend, tmp_path, monkeypatch):
    def refused(dockerfile, **trial):
        task = write_task(tmp_path, {"environment/Dockerfile": dockerfile})
        return bool(
            dry_run(job_settings({"paths": [task], "backend": backend.name, "trial": trial}), print).refused
        )

    assert refused(f"ARG B={ABSENT}\nFROM $B AS tools\nFROM {BASE}\nCOPY --from=tools /a /a")
    assert not refused(f"FROM {ABSENT} AS unused\nFROM {BASE}")
    assert not refused(f"FROM {ABSENT}", replace_images={ABSENT: "stand-in"})
    assert not refused(f"FROM {backend.build(ImageSource(BASE), print).id}")
    monkeypatch.setenv("RUNNER_PULL", "missing")
    assert not refused(f"FROM {ABSENT}")


def test_a_full_disk_is_named_with_the_way_to_go_on(tmp_path):
    (tmp_path / "config.json").touch()
    named = pytest.raises(MachineError, match=f"the disk at /.* `runner resume {tmp_path}`")
    with named, naming_a_full_disk(tmp_path):
        Path("/dev/full").write_text("result")
    with pytest.raises(PermissionError), naming_a_full_disk(tmp_path):
        raise OSError(errno.EACCES, "Permission denied")
