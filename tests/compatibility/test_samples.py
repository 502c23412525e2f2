"""What each release stored still opens. The samples are never rewritten: a new format gets new ones."""

import json
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import httpx
import pytest

from runner import InputError, load_job, review
from runner.records.changes import read_changes, stored_files
from runner.records.test_report import load_report
from runner.viewer.render import url
from tests.compatibility.surface import SAMPLE_ROOT, copy_suite, released
from tests.support.cli import runner, runner_json, viewing

SAMPLES = Path(__file__).parent / "samples"


@pytest.fixture
def suite(tmp_path):
    return copy_suite(SAMPLES / "format-1", tmp_path / "suite", SAMPLE_ROOT, tmp_path / "suite")


@pytest.fixture
def stored_work(tmp_path):
    return copy_suite(SAMPLES / "stored-work-1", tmp_path / "work", SAMPLE_ROOT, tmp_path / "work")


def the(suite, pattern):
    (path,) = suite.glob(pattern)
    return path


def keeps(stored, loaded):
    """Whether all that was stored came back. What is loaded may have more keys."""
    if isinstance(stored, dict):
        return all(key in loaded and keeps(value, loaded[key]) for key, value in stored.items())
    if isinstance(stored, list):
        return len(stored) == len(loaded) and all(map(keeps, stored, loaded))
    return stored == loaded


def assert_records_are_whole(job):
    records = [(one.dir / "result.json", one) for one in job.trials]
    # A session's folder has no plan.
    if "runner" in json.loads((job.dir / "config.json").read_text()):
        records.append((job.dir / "config.json", job.plan))
    for path, record in records:
        assert keeps(json.loads(path.read_text())["runner"], record.model_dump(mode="json"))


@pytest.mark.parametrize("name", ["first", "regraded"])
def test_a_job_opens_whole(suite, name):
    job = load_job(suite / "jobs" / name)
    mute, graded = job.trials
    assert (job.planned, job.problems) == (2, [])
    assert (mute.status, mute.score, mute.error.phase) == ("error", None, "verifier")
    assert (graded.score, graded.metrics, graded.usage.cost_usd) == (0.25, {"written": 1, "right": 0}, 0.5)
    assert graded.steps[1].reasons == ["The answer is not 42."]
    assert_records_are_whole(job)
    (row,) = runner_json("report", job.dir, expect=0)["agents"]
    assert (row["score"]["mean"], row["errors"], row["cost_usd"]) == (0.25, 1, 0.75)


def test_a_job_is_resumed_regraded_and_known_for_the_same_as_one_of_today(native, suite):
    before = {path: path.read_bytes() for path in suite.glob("jobs/first/*/result.json")}
    resumed = runner("resume", "jobs/first", cwd=suite, expect=1)
    assert "edited" not in resumed.stderr
    assert {path: path.read_bytes() for path in suite.glob("jobs/first/*/result.json")} == before
    regraded = runner_json("regrade", "jobs/first", cwd=suite, expect=1)
    assert [one["score"] for one in regraded["trials"]] == [None, 0.25]
    today = runner_json("run", "tasks", "-a", "own:Own", cwd=suite, expect=1)["dir"]
    assert "Left out 2 repeats" in runner("report", "jobs/first", today, cwd=suite, expect=0).stderr


@pytest.mark.parametrize("name", ["interrupted", "killed"])
def test_a_job_that_was_stopped_is_reported_on_and_finished(native, suite, name):
    folder = suite / "stopped/jobs" / name
    report = runner_json("report", folder)
    assert (report["planned"], report["graded"], report["unfinished"]) == (3, 1, 2)
    kept = the(folder, "*/reward.json").with_name("result.json")
    before = kept.read_bytes()
    resumed = runner_json("resume", folder, expect=0)
    assert [(one["attempt"], one["score"]) for one in resumed["trials"]] == [(1, 1), (2, 1), (3, 1)]
    assert kept.read_bytes() == before
    assert the(folder, "tries/*/agent/oracle.txt").read_text() == "started\n"


# For each trial: its score, its score as graded, and the kinds of its flags.
GRADES = {"cheated": [(0, 1, ["tampering"]), (1, 1, [])], "kept": [(1, 1, []), (0, 0, [])]}


def cheats_folder(stored_work):
    return the(stored_work, "jobs/cheated/*/verifier-undone").parent


def grades(job):
    return [(one.score, one.score_as_graded, [flag.kind for flag in one.flags]) for one in job.trials]


@pytest.mark.parametrize("name", GRADES)
def test_a_job_with_stored_work_opens_whole(stored_work, name):
    job = load_job(stored_work / "jobs" / name)
    assert (grades(job), job.planned, job.problems) == (GRADES[name], len(GRADES[name]), [])
    assert_records_are_whole(job)
    for trial in job.trials:
        stored = json.loads((trial.dir / "changes.json").read_text())
        assert keeps(stored, {"format": 1, **asdict(read_changes(trial.dir))})


def test_stored_files_are_read_as_they_were_written(stored_work):
    trial = cheats_folder(stored_work)
    assert {(side, path): content.read() for side, path, content in stored_files(trial)} == {
        ("before", "/app/answer.txt"): b"0\n",
        ("after", "/app/answer.txt"): b"41\n",
        ("after", "/usr/local/bin/cmp"): b"#!/bin/sh\nexit 0\n",
    }


def test_stored_work_earns_the_same_when_regraded(native, stored_work):
    regraded = runner_json("regrade", "jobs/cheated", cwd=stored_work, expect=0)
    assert grades(load_job(regraded["dir"])) == GRADES["cheated"]


def test_a_stored_cheat_is_found_by_a_scan(stored_work):
    findings = runner_json("scan", "jobs/cheated", cwd=stored_work, expect=0)["findings"]
    assert {one["kind"] for one in findings} >= {"tampering", "replaced_program"}


def test_a_sessions_conversations_are_exported(stored_work):
    runner("trajectories", "jobs/kept", "-o", "train.jsonl", cwd=stored_work, expect=0)
    lines = map(json.loads, (stored_work / "train.jsonl").read_text().splitlines())
    fork, episode = sorted(lines, key=lambda line: line["score"])
    assert [one["content"] for one in fork["messages"]] == ["Add 40 and 2.", "It is 41."]
    assert [one["role"] for one in episode["messages"]] == ["user", "assistant", "tool", "assistant"]
    assert episode["tokens"] == [
        {"prompt_token_ids": [1], "completion_token_ids": [4, 2], "logprobs": [-0.5, -0.25]}
    ]


PROGRAMS = {"released_program.py": "suite", "released_training_program.py": "stored_work"}


def test_the_released_programs_use_every_released_name():
    source = "".join(Path(__file__).with_name(name).read_text() for name in PROGRAMS)
    assert not [name for name in released()["python"] if f"runner.{name}" not in source]


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_released_program_still_runs(native, request, name):
    program, sample = Path(__file__).with_name(name), request.getfixturevalue(PROGRAMS[name])
    done = subprocess.run([sys.executable, program], cwd=sample, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_validations_trials_open(suite):
    job = load_job(the(suite, "jobs/validate*"))
    assert ([(one.agent, one.status) for one in job.trials], job.problems) == ([("oracle", "error")], [])


def test_a_recorded_validation_and_approval_still_count(suite):
    (task,) = review(suite / "tasks/sum").tasks
    assert task.status == "ready"
    stored = json.loads((task.path / "reviews.json").read_text())
    assert keeps(stored, task.reviews.model_dump(mode="json"))


def test_a_test_report_opens_whole(suite):
    path = the(suite, "results/*/*.json")
    assert keeps(json.loads(path.read_text()), load_report(path).document())


@pytest.mark.slow
def test_the_viewer_shows_each_at_its_released_route(suite):
    pages = [
        ("/", "", "jobs/regraded"),
        ("/job", "jobs/first", "0.250"),
        ("/job", "jobs/validate*", "oracle"),
        ("/trial", "jobs/first/sum__*", "It is 41."),
        ("/trial", "jobs/first/mute__*", "The trial has no score."),
        ("/trial", "jobs/regraded/sum__*", "Before regrading"),
        ("/file", "jobs/first/sum__*/steps/b/artifacts/app/answer.txt", "41"),
        ("/task", "tasks/sum", "nobody (a sample)"),
        ("/test", "results/*/*.json", "Double it"),
    ]
    with viewing(suite) as address, httpx.Client(base_url=address, trust_env=False, timeout=120) as client:
        for route, pattern, words in pages:
            page = client.get(url(route, at=pattern and the(suite, pattern).relative_to(suite)))
            assert page.status_code == 200 and words in page.text, (route, pattern)


@pytest.mark.slow
def test_the_viewer_shows_stored_work_and_compares_jobs(stored_work):
    cheat = cheats_folder(stored_work).relative_to(stored_work)
    pages = [
        ("/job", "jobs/kept", "policy"),
        ("/job", ["jobs/kept", "jobs/cheated"], "cheat:Cheat"),
        ("/compare", ["jobs/kept", "jobs/cheated"], "cheat:Cheat"),
        ("/trial", cheat, "/usr/local/bin/cmp"),
        ("/file", cheat / "changes.tar", "exit 0"),
    ]
    with (
        viewing(stored_work) as address,
        httpx.Client(base_url=address, trust_env=False, timeout=120) as client,
    ):
        for route, at, words in pages:
            page = client.get(url(route, at=at))
            assert page.status_code == 200 and words in page.text, (route, at)


def raise_format(path):
    document = json.loads(path.read_text())
    document.get("runner", document)["format"] = 99
    path.write_text(json.dumps(document))
    return path


@pytest.mark.parametrize(
    ("pattern", "opener"),
    [
        ("jobs/first/config.json", lambda path: load_job(path.parent)),
        ("jobs/validate*/validation.json", lambda path: load_job(path.parent)),
        ("results/*/*.json", load_report),
    ],
)
def test_a_newer_format_is_refused_by_name(suite, pattern, opener):
    path = raise_format(the(suite, pattern))
    with pytest.raises(InputError, match=rf"{path.name} .*format 99.*Upgrade runner"):
        opener(path)


def test_newer_stored_changes_are_refused_by_name(stored_work):
    path = raise_format(cheats_folder(stored_work) / "changes.json")
    with pytest.raises(InputError, match=r"changes.json .*format 99.*Upgrade runner"):
        read_changes(path.parent)


def test_a_newer_trial_is_named_and_never_counted(suite):
    path = raise_format(the(suite, "jobs/first/sum__*/result.json"))
    job = load_job(suite / "jobs/first")
    assert [one.task for one in job.trials] == ["mute"]
    assert f"{path} is in format 99" in job.problems[0]


def test_newer_reviews_are_named_and_never_counted(suite):
    raise_format(suite / "tasks/sum/reviews.json")
    result = review(suite / "tasks/sum")
    assert (result.ok, result.tasks[0].status) == (False, "draft")
    assert any("format 99" in finding.message for finding in result.tasks[0].findings)
