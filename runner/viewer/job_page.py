"""The page of one job or several, served or as a file to share."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from runner.records.frames import duration, flag_kinds, unusual_stop
from runner.records.job import Job
from runner.records.trial import TrialResult
from runner.report import tables
from runner.report.flags import changed_score
from runner.report.merge import merge
from runner.report.model import Report, build_report, passed
from runner.viewer.chart import cost_chart, score_range
from runner.viewer.folder import Folder, NotFound
from runner.viewer.jobs import Jobs, trial_folders
from runner.viewer.render import Query, paged, render

# These narrow the list of trials only. A mean over the failures alone would mislead.
SHOW: dict[str, Callable[[TrialResult], bool]] = {
    "full score": passed,
    "below full score": lambda trial: trial.score is not None and not passed(trial),
    "errors": lambda trial: trial.status == "error",
    "stopped early": lambda trial: unusual_stop(trial) is not None,
    "failed a gate": lambda trial: any(metric.gate_passed is False for metric in trial.scoring),
    "tampering": lambda trial: trial.tampered,
}
TRIALS_IN_A_FILE = 2_000


def job_page(folder: Folder, jobs: Jobs, query: Query) -> str:
    chosen = [jobs.get(name) for name in query.get("at", [])]
    if not chosen:
        raise NotFound("No job was chosen. Tick one or more in the list.")
    everything = merge(chosen, mix_versions=bool(query.one("mix")))
    words, agent, baseline = query.one("q").strip().casefold(), query.one("agent"), query.one("baseline")
    merged = everything.only(
        lambda task, own: words in task.casefold() and (not agent or own in (agent, baseline))
    )
    report = build_report(merged, baseline if baseline in merged.agents else None)

    wanted, task, by = SHOW.get(query.one("show"), lambda _: True), query.one("task"), query.one("by")
    listed = [t for t in merged.trials if wanted(t) and task in ("", t.task) and by in ("", t.agent)]
    running = [job for job in chosen if job.running]
    return render(
        "job.html",
        **_figures(report),
        grid=paged(list(tables.grid(report).items()), query.one("rows")),
        trials=paged(listed, query.one("page")),
        extra=[],
        query=query,
        name=folder.name,
        all_agents=everything.agents,
        shows=list(SHOW),
        owners=_owners(folder, chosen),
        running=bool(running),
        in_progress=[job.dir / name for job in running for name in trial_folders(job.dir)[1]],
        live=bool(running or report.unfinished),
    )


def standalone_page(report: Report, trials: list[TrialResult], extra: Sequence[tables.Table] = ()) -> str:
    """The page as one file, with styles and no script, logs or files. Full scores are listed last."""
    grid = list(tables.grid(report).items())
    return render(
        "job.html",
        **_figures(report),
        grid=paged(grid, "", len(grid) or 1),
        trials=paged(sorted(trials, key=passed), "", TRIALS_IN_A_FILE),
        extra=extra,
        standalone=True,
        running=False,
    )


def _figures(report: Report) -> dict[str, Any]:
    costs = [row.cost_usd for row in report.agents if row.cost_usd is not None]
    return {
        "title": " + ".join(Path(job).name for job in report.jobs),
        "report": report,
        "tables": tables,
        "changed": tables.changed_scores_table(report, TRIALS_IN_A_FILE, tables.within_jobs(report.jobs)),
        "score_range": score_range(report),
        "chart": cost_chart(report),
        "cost": sum(costs) if costs else None,
        "duration": duration,
        "caveats": _caveats,
        "why": _why,
    }


def _caveats(trial: TrialResult) -> list[str]:
    found = [name for name in ("failed a gate", "tampering") if SHOW[name](trial)]
    found += [kind for kind in flag_kinds(trial) if kind not in found]
    return [f"agent: {stop}", *found] if (stop := unusual_stop(trial)) else found


def _why(trial: TrialResult) -> str:
    """The first reason for which the trial did not get a full score."""
    if passed(trial):
        return ""
    if change := changed_score(trial):
        return change.why
    reasons = (reason for step in trial.steps for reason in step.reasons)
    text = f"{trial.error.kind}: {trial.error.cause}" if trial.error else next(reasons, "")
    return text if len(text) <= 140 else f"{text[:140]}..."


def _owners(folder: Folder, jobs: list[Job]) -> dict[str, str]:
    """For each task, a job that says where its bundle is."""
    return {
        task: folder.name(job.dir)
        for job in jobs
        for task in ([task.name for task in job.plan.tasks] if job.plan else {t.task for t in job.trials})
    }
