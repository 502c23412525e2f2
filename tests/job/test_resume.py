"""A job survives whatever stops it."""

import json
import os
import random
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from runner.common.cancel import Cancel
from runner.job.planning import plan_job
from runner.job.running import JobObserver, run_job
from runner.job.settings import job_settings
from runner.records import store
from runner.records.job import load_job, slot_of
from runner.sandbox.native.backend import NativeBackend
from runner.sandbox.protocol import SandboxError
from tests.support.bundles import DOCKERFILE, write_task
from tests.support.cli import RUNNER, runner, runner_json
from tests.support.processes import command_lines
from tests.support.sandboxes import eventually
from tests.support.trials import check, two_steps

pytestmark = pytest.mark.usefixtures("native")


def started(*arguments):
    return subprocess.Popen(
        [*RUNNER, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )


def results(job):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in job.glob("*/result.json")}


def new_job(tmp_path, *arguments, files=None, expect=0):
    task = write_task(tmp_path / "task", files)
    runner("run", task, "-o", tmp_path, "--job-name", "job", *arguments, expect=expect)
    return tmp_path / "job"


@pytest.mark.slow
def test_fifty_kills_lose_nothing_and_double_nothing(tmp_path):
    job, chance, finished = tmp_path / "job", random.Random(0), {}
    command = ["run", write_task(tmp_path / "task"), "-k", 300, "-n", 2, "-o", tmp_path, "--job-name", "job"]
    for kill in range(50):
        process = started(*command)
        # From the moment that the job is taken up, so that kills land in the resuming as well as in trials.
        eventually(lambda process=process: process.poll() is not None or store.is_running(job), 300)
        eventually((job / "config.json").exists, 300)
        if kill == 10:
            # A busy machine may finish no trial in the pauses below, which would leave nothing to lose.
            eventually(lambda: results(job), 300)
        time.sleep(chance.uniform(0, 0.25))
        process.kill()
        process.wait()
        assert finished.items() <= results(job).items()
        finished, command = results(job), ["resume", job]
    runner("resume", job, expect=0)
    assert finished and finished.items() <= results(job).items()
    loaded = load_job(job)
    assert sorted(map(slot_of, loaded.trials)) == sorted(loaded.plan.slots())
    assert (len(results(job)), loaded.problems, {trial.score for trial in loaded.trials}) == (300, [], {1})


def processes_with(marker):
    return [line for line in command_lines() if marker.encode() in line]


@pytest.mark.slow
@pytest.mark.parametrize("signum", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_no_process_or_mount_and_finished_results_whole(backend, tmp_path, signum):
    marker, job = f"600.{random.SystemRandom().randrange(10**12)}", tmp_path / "job"
    write_task(tmp_path / "set/a")
    write_task(tmp_path / "set/b", {"solution/solve.sh": f"(setsid sleep {marker} &); sleep {marker}"})
    process = started(
        "run", tmp_path / "set", "-k", 2, "-n", 1, "-e", backend.name, "-o", tmp_path, "--job-name", "job"
    )
    eventually(lambda: len(processes_with(marker)) >= 2, 300)
    process.send_signal(signum)
    assert process.wait() == (-signum if signum == signal.SIGKILL else 130)
    eventually(lambda: not processes_with(marker), 300)
    assert os.environ["RUNNER_HOME"] not in Path("/proc/self/mountinfo").read_text()
    trials = load_job(job).to_json()["trials"]
    assert [(one["status"], one["score"]) for one in trials] == [("graded", 1)] + [("cancelled", None)] * 3


@pytest.mark.slow
def test_two_runners_cannot_write_one_job(tmp_path):
    job = new_job(tmp_path)
    with store.writing(job):
        assert "Another runner" in runner("resume", job, expect=2).stderr
    again = runner("run", tmp_path / "task", "-o", tmp_path, "--job-name", "job", expect=2)
    assert "runner resume" in again.stderr


@pytest.mark.slow
def test_torn_and_foreign_files_are_named_and_the_rest_loads(tmp_path):
    job = new_job(tmp_path, "-k", 3)
    torn, copied, _ = sorted(results(job))
    torn.write_text(torn.read_text()[:200])
    shutil.copytree(copied.parent, job / "z-copy")
    (job / "notes.txt").write_text("mine")
    loaded = load_job(job)
    assert len(loaded.trials) == 2
    assert [
        name in problem
        for name, problem in zip(("notes.txt", str(torn), "z-copy"), loaded.problems, strict=True)
    ] == [True] * 3
    assert [one["score"] for one in runner_json("resume", job, expect=0)["trials"]] == [1, 1, 1]
    assert (job / "notes.txt").exists() and (job / "tries" / torn.parent.name).is_dir()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["config.json", "*/result.json"])
def test_a_newer_format_is_refused_by_name_and_never_run_again(tmp_path, name):
    job = new_job(tmp_path)
    (file,) = job.glob(name)
    file.write_text(file.read_text().replace('"format": 1', '"format": 99'))
    before = results(job)
    assert "format 99" in runner("resume", job, expect=2).stderr
    assert results(job) == before


def test_an_edited_task_is_never_mixed_with_its_old_results(tmp_path):
    for name in "ab":
        write_task(tmp_path / "set" / name)
    job = tmp_path / "job"
    full = {"RUNNER_MIN_FREE_BYTES": str(1 << 60)}
    low_disk = runner("run", tmp_path / "set", "-o", tmp_path, "--job-name", "job", env=full, expect=3)
    assert "are free" in low_disk.stderr and not results(job)
    (tmp_path / "set/a/instruction.md").write_text("Another question.")
    resumed = runner("resume", job, "--json", expect=2)
    assert "a has changed" in resumed.stderr
    assert [one["status"] for one in json.loads(resumed.stdout)["trials"]] == ["cancelled", "graded"]


def run_in_process(tmp_path, observer, **values):
    settings = job_settings({"paths": [write_task(tmp_path / "task")], "jobs_dir": tmp_path, **values})
    return run_job(plan_job(settings, bool), observer, Cancel())


def test_an_edit_while_the_job_runs_stops_that_task(tmp_path):
    class Editor(JobObserver):
        def trial_finished(self, trial, *, earlier):
            (tmp_path / "task/tests/test.sh").write_text("echo 0 > /logs/verifier/reward.txt")

    ended = run_in_process(tmp_path, Editor(), attempts=3, parallel=1)
    assert [trial.score for trial in ended.job.trials] == [1, None]
    assert "has changed" in str(ended.stopped)


def test_an_edit_that_is_undone_within_a_trial_voids_it(tmp_path):
    class Editor(JobObserver):
        def step_finished(self, slot, step):
            write_task(tmp_path / "task")

    (trial,) = run_in_process(tmp_path, Editor(), retries=0).job.trials
    assert (trial.score, trial.error.retryable) == (None, True)


@pytest.mark.parametrize(("retries", "status"), [(0, "error"), (1, "graded")])
def test_a_fault_of_the_machine_is_tried_again_and_the_try_is_kept(tmp_path, monkeypatch, retries, status):
    def fail_once(*_):
        monkeypatch.undo()
        raise SandboxError("The machine hiccuped.")

    monkeypatch.setattr(NativeBackend, "start", fail_once)
    job = run_in_process(tmp_path, JobObserver(), retries=retries).job
    assert [trial.status for trial in job.trials] == [status]
    assert runner_json("resume", job.dir, expect=0)["trials"][0]["score"] == 1
    assert [store.read_trial(one).error.cause for one in (job.dir / "tries").iterdir()] == [
        "The machine hiccuped."
    ]


def test_resume_gives_no_second_chance(tmp_path):
    job = new_job(
        tmp_path,
        "-a",
        "oracle",
        "-a",
        "nop",
        files={"tests/test.sh": "[ -e answer.txt ] || echo 0 > /logs/verifier/reward.txt"},
        expect=1,
    )
    before = results(job)
    runner("resume", job, expect=1)
    assert results(job) == before


SEPARATE = {"record.yaml": "outputs: [{path: /app/answer.txt}]\n"}


@pytest.mark.slow
def test_regrade_shows_which_scores_changed(tmp_path):
    job = new_job(tmp_path, "-a", "oracle", "-a", "nop", files=SEPARATE)
    before = results(job)
    write_task(
        tmp_path / "task", {"solution/solve.sh": "false", "tests/test.sh": check("grep 43 answer.txt")}
    )
    printed = runner("regrade", job, "--job-name", "again", expect=0).stdout
    assert "1 score changed" in printed and "oracle: 1.0 -> 0.0" in printed
    write_task(tmp_path / "task")
    assert [one["score"] for one in runner_json("regrade", tmp_path / "again")["trials"]] == [1, 0]
    assert results(job) == before


@pytest.mark.slow
def test_regrade_names_what_has_no_result(tmp_path):
    job = new_job(tmp_path, "-k", 2, files=SEPARATE)
    torn = min(results(job))
    torn.write_text("{")
    warned = runner("regrade", job, expect=1).stderr
    assert f"{torn} is torn" in warned and "no result for 1 trial" in warned


STOPS_EARLY = two_steps("min_reward = 2") | SEPARATE


@pytest.mark.slow
@pytest.mark.parametrize(
    ("before", "after", "cause"),
    [
        (SEPARATE, {"record.yaml": "outputs: [{path: /app/other}]"}, "now needs /app/other"),
        (SEPARATE, {"seed/generate.sh": "mkdir /out/root; touch /out/root/x"}, "seed's data has changed"),
        (
            SEPARATE | {"environment/Dockerfile": DOCKERFILE + "ARG SEED\n"},
            {"environment/Dockerfile": DOCKERFILE + "ARG SEED\nRUN date > /x\n"},
            "seed's data",
        ),
        (STOPS_EARLY, two_steps(), "never ran it"),
    ],
)
def test_what_cannot_be_regraded_is_an_error(tmp_path, before, after, cause):
    job = new_job(tmp_path, files=before)
    write_task(tmp_path / "task", after)
    (trial,) = runner_json("regrade", job, expect=1)["trials"]
    assert trial["score"] is None and cause in trial["error"]["cause"]


@pytest.mark.slow
@pytest.mark.parametrize("after", [{}, SEPARATE])
def test_a_plain_bundle_is_regraded_too_even_once_it_lists_outputs(tmp_path, after):
    job = new_job(tmp_path)
    write_task(tmp_path / "task", after)
    assert "0 scores changed" in runner("regrade", job, expect=0).stdout
