import csv
import io

import pytest

from runner.cli.summary import Summary
from runner.records.job import load_job
from runner.records.trial import Flag, StepResult
from runner.report import spreadsheet
from runner.report.junit import to_junit
from runner.report.markdown import to_markdown
from runner.report.merge import merge
from runner.report.model import build_report
from runner.viewer.job_page import standalone_page
from tests.support.made_jobs import made_trial, write_job

WHY = "With the hook undone the tests give 0."


@pytest.fixture
def job(tmp_path):
    step = StepResult(name="main", status="graded", reward=0, rewards_as_graded={"reward": 1}, logs="undone")
    lowered = made_trial(
        "a",
        score=0.0,
        score_as_graded=1,
        steps=[step],
        flags=[Flag(kind="tampering", step="main", detail=WHY)],
    )
    doubts = [Flag(kind="suspect_changes", step=name, detail="No oracle.") for name in ("one", "two")]
    return load_job(write_job(tmp_path / "job", [lowered, made_trial("b", flags=doubts), made_trial("c")]))


def test_flags_are_counted_by_trial_in_the_figures_and_the_frame(job):
    report = build_report(merge([job]))
    (row,) = report.agents
    assert (row.flagged, row.flags, row.scores_changed) == (2, {"tampering": 1, "suspect_changes": 1}, 1)
    assert [task.flagged for task in report.tasks] == [1, 1, 0]
    (cells,) = csv.DictReader(io.StringIO(spreadsheet.agents_csv(report)))
    assert (cells["flagged"], cells["flag.tampering"], cells["scores_changed"]) == ("2", "1", "1")
    frame = job.to_dataframe()
    assert list(frame["flags"]) == ["tampering", "suspect_changes", ""]
    assert (list(frame["score_as_graded"]), frame["flag_details"][0]) == ([1, 1, 1], WHY)


def test_every_format_says_why_a_score_changed_and_names_both_logs(job, capsys):
    merged, summary = merge([job]), Summary(None)
    report = build_report(merged)
    for trial in job.trials:
        summary.add(trial)
    summary.show(job)
    printed = capsys.readouterr().out
    assert "2 flagged" in printed and "score 0.0 (first graded 1.0)" in printed
    name = job.trials[0].dir.name
    markdown = to_markdown(report).replace("\\_", "_")
    for text in (printed, markdown, str(report.to_json()), to_junit(merged), standalone_page(report, [])):
        assert WHY in text and f"{name}/verifier" in text and f"{name}/undone" in text


def test_a_stand_in_base_is_not_pooled_with_the_real_one_in_silence(tmp_path):
    stand_in = {"replaced_images": {"python:3.11": "stand-in"}}
    real = load_job(write_job(tmp_path / "real", [made_trial("a", seed=0)]))
    same_task = load_job(write_job(tmp_path / "same", [made_trial("a", seed=1, **stand_in)]))
    other_task = load_job(write_job(tmp_path / "other", [made_trial("b", **stand_in)]))
    resumed = write_job(tmp_path / "resumed", [made_trial(seed=0), made_trial(seed=1, **stand_in)])
    assert merge([real, same_task]).agents == ["x (real)", "x (same)"]
    for jobs in ([real, same_task], [real, other_task], [load_job(resumed)]):
        assert "1 of 2 graded trials ran on a replaced base image (stand-in for" in merge(jobs).warnings[-1]
    assert merge([same_task, other_task]).warnings == []


def test_the_job_that_is_left_out_is_named(tmp_path):
    jobs = [load_job(write_job(tmp_path / name, [made_trial()])) for name in ("monday", "tuesday")]
    (warning,) = merge(jobs).warnings
    assert f"1 of {jobs[1].dir}" in warning and f"runner compare {jobs[0].dir} {jobs[1].dir}" in warning
