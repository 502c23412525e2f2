import re
import shlex
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
import typer

from runner.cli.main import app
from runner.common.errors import InputError
from runner.job.planning import plan_job
from runner.job.settings import job_settings
from runner.records.job import load_job, slot_of
from runner.records.store import write_plan
from runner.report.categories import by_category
from runner.report.gate import gate_means, shortfalls
from runner.report.junit import to_junit
from runner.report.merge import merge
from runner.report.model import build_report
from tests.support.bundles import write_task
from tests.support.cli import runner
from tests.support.made_jobs import add_trials, harbor_result, made_trial, write_harbor_job, write_job


def test_junit_has_a_case_for_each_trial(tmp_path):
    odd = "<a>\x1b\uffff&"
    trials = [made_trial("pass"), made_trial(odd, score=0.9999), made_trial("error", score=None)]
    job = write_job(tmp_path / "job", trials, planned=[*trials, made_trial("late")])
    root = ElementTree.fromstring(to_junit(merge([load_job(job)])))
    outcomes = {case.get("name"): case[0].tag for case in root.iter("testcase")}
    assert outcomes == {
        "pass": "system-out",
        "<a>\\x1b\ufffd&": "failure",
        "error": "error",
        "late": "skipped",
    }
    for node in (root, root[0]):
        assert [node.get(key) for key in ("tests", "failures", "errors", "skipped")] == ["4", "1", "1", "1"]
    assert root.find(".//failure").get("message") == "score 0.999"
    assert root.find(".//error").get("type") == "VerifierTimeoutError"


def test_junit_gives_harbors_attempts_names_of_their_own(tmp_path):
    job = write_harbor_job(tmp_path / "job", [harbor_result("a", {"reward": 1}) for _ in range(2)], planned=2)
    root = ElementTree.fromstring(to_junit(merge([load_job(job)])))
    assert [case.get("name") for case in root.iter("testcase")] == ["a", "a #2"]


def test_the_gate_takes_the_reports_mean_with_errors_as_zero(tmp_path):
    trials = [made_trial("a", seed=seed, attempt=attempt) for seed in (0, 1) for attempt in (1, 2)]
    trials += [made_trial("b", score=0.5), made_trial("b", score=None, attempt=2)]
    means = gate_means((slot_of(trial), trial.score) for trial in trials)
    (row,) = build_report(merge([load_job(write_job(tmp_path / "job", trials))])).agents
    assert means == {"x": row.score_with_errors_as_zero.mean} == {"x": 0.625}
    assert not shortfalls(means, 0.625) and not shortfalls({"x": 0.1 + 0.7}, 0.8)
    assert "mean of 0.9999, under --min-mean 1" in shortfalls({"x": 0.99999}, 1)[0]


@pytest.mark.slow
def test_report_writes_its_file_before_the_gate_fails_and_unfinished_trials_cannot_pass_it(tmp_path):
    job = write_job(tmp_path / "job", [made_trial("a")], planned=[made_trial("a"), made_trial("b")])
    done = runner("report", job, "--junit", "-o", tmp_path / "out.xml", "--min-mean", 0.6, expect=1)
    assert "x has a mean of 0.5" in done.stderr
    assert ElementTree.parse(tmp_path / "out.xml").getroot().get("tests") == "2"
    runner("report", job, "--min-mean", 0.5, expect=0)


def test_means_by_category_come_from_the_job_after_the_tasks_have_gone(tmp_path):
    tables = {
        "a": 'level = 10\ntags = ["x", "y"]\nmade = 2026-01-02\nodd = nan\n[metadata.source]\nopen = true',
        "b": 'level = 2\ntags = ["y"]',
        "c": "",
    }
    for name, table in tables.items():
        write_task(tmp_path / "tasks" / name, {"task.toml": f"[metadata]\n{table}\n"})
    planned = plan_job(job_settings({"paths": [tmp_path / "tasks"]}), lambda names: False).plan
    scores = zip(planned.tasks, (1, 0.5, None), strict=True)
    trials = [
        made_trial(one.name, "oracle", score, digest=one.digest, task_path=one.path) for one, score in scores
    ]
    old = write_job(tmp_path / "old", trials)
    (job := tmp_path / "job").mkdir()
    write_plan(job, planned)
    add_trials(job, trials)

    def means(folder, key):
        jobs = [load_job(folder)]
        found = by_category(jobs, merge(jobs), key, [])
        return [(one.category, one.score_with_errors_as_zero.mean) for one in found]

    assert means(old, "level") == [("2", 0.5), ("10", 1), (None, 0)]
    shutil.rmtree(tmp_path / "tasks")
    assert means(job, "level") == [("2", 0.5), ("10", 1), (None, 0)]
    assert means(job, "tags") == [("x", 1), ("y", 0.75), (None, 0)]
    assert means(job, "source.open")[0] == ("true", 1)
    with pytest.raises(InputError, match=r"Choose from: level, made, odd, source\.open, tags"):
        means(job, "levle")
    with pytest.raises(InputError, match="no longer where it was"):
        means(old, "level")


@pytest.mark.slow
def test_with_a_floor_on_the_mean_an_error_counts_0_and_does_not_itself_fail_the_run(tmp_path):
    write_task(tmp_path / "tasks/sound")
    write_task(tmp_path / "tasks/broken", {"tests/test.sh": "#!/bin/bash\nexit 1\n"})
    runner("run", "tasks", "--min-mean", 0.5, cwd=tmp_path, expect=0)
    done = runner("run", "tasks", "--min-mean", 0.6, "--job-name", "low", cwd=tmp_path, expect=1)
    assert "oracle has a mean of 0.5, under --min-mean 0.6" in done.stderr
    assert "under --min-mean 0.6" in runner("resume", "jobs/low", cwd=tmp_path, expect=1).stderr


def test_every_command_of_the_example_workflow_parses():
    workflow = (Path(__file__).parents[2] / "examples/ci/github-actions.yml").read_text()
    lines = re.findall(r"^ +(?:- )?(?:run: )?runner ([^|\n]+)", workflow, re.MULTILINE)
    assert {line.split()[0] for line in lines} == {"review", "validate", "run", "compare", "report", "scan"}
    group = typer.main.get_command(app)
    for name, *arguments in map(shlex.split, lines):
        group.get_command(typer.Context(group), name).make_context(name, arguments)
