"""What a large job or review prints stays short, and keeps what a person needs."""

from types import SimpleNamespace

from runner.authoring.review import review_tasks
from runner.cli.jobs import JobProgress
from runner.cli.progress import Bar
from runner.cli.review import print_review
from runner.job.settings import JobSettings
from runner.records.job import load_job
from runner.records.trial import Flag, StepResult
from tests.support.bundles import write_task
from tests.support.made_jobs import made_trial, write_job


def test_a_job_of_400_trials_ends_with_its_means_and_a_few_trials(tmp_path, capsys):
    missed = [StepResult(name="main", status="graded", reward=0.5, reasons=["wrong\n" * 30])]
    trials = [made_trial(f"t{n:03}", score=None) for n in range(100)]
    trials += [made_trial(f"t{n:03}", score=0.5, steps=missed) for n in range(100, 399)]
    trials += [
        made_trial("last", score=0.2, flags=[Flag(kind="suspect_changes", step="main", detail="Odd.")])
    ]
    job = load_job(write_job(tmp_path / "job", [], planned=trials))
    progress = JobProgress(SimpleNamespace(plan=job.plan, settings=JobSettings()), Bar())
    for trial in trials:
        progress.warning(f"{trial.task}/task.toml:1: an unknown key")
        progress.trial_finished(trial, earlier=False)
    progress.warning("Memory cannot be limited here.")
    progress.summary.show(job)
    out, err = capsys.readouterr()
    assert len((out + err).splitlines()) < 70
    assert ["x", "400", "300", "100", "0.499"] in [line.split() for line in out.splitlines()]
    assert "suspect_changes: Odd." in out and "too slow" in out and "--by task" in out
    assert "[400/400] 300 graded, 100 errors" in err and "Memory cannot be limited" in err
    assert progress.held_back() == ["warning: 397 more of: an unknown key"]
    assert "mean of 0.3742" in progress.summary.under_min_mean(job.plan, 0.4)[0]


def test_a_large_review_shows_a_few_of_each_finding(tmp_path, capsys):
    for n in range(14):
        files = {"instruction.md": f"Write 42 to /app/answer.txt, for customer {n}.\n"}
        write_task(
            tmp_path / f"t{n:02}", files | ({"environment/Dockerfile": "FROM python\n"} if n > 8 else {})
        )
    result = review_tasks([tmp_path])
    print_review(result, in_full=False)
    brief = capsys.readouterr().out
    assert brief.count("  warning untagged-base") == 3 and "2 more warning untagged-base" in brief
    assert "t08" not in brief and "14 draft. --all lists" in brief
    print_review(result, in_full=True)
    assert capsys.readouterr().out.count("  warning untagged-base") == 5
