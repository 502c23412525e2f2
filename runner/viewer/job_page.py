"""The page of one job or several, served or as a file to share."""

from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from runner.records.frames import duration, flag_kinds, unusual_stop
from runner.records.job import Job
from runner.records.trial import TrialResult
from runner.report import tables
from runner.report.merge import Merged, merge
from runner.report.model import Report, build_report, passed
from runner.report.scan.findings import ScanFinding
from runner.viewer.chart import cost_chart, score_range
from runner.viewer.findings import KINDS
from runner.viewer.folder import Folder
from runner.viewer.jobs import Jobs, are_comparable, trial_folders
from runner.viewer.reasons import why
from runner.viewer.render import Query, paged, render
from runner.viewer.tries import earlier_tries
from runner.viewer.validation import read_validation

# These narrow the list of trials only. A mean over the failures alone would mislead.
SHOW: dict[str, Callable[[TrialResult], bool]] = {
    "full score": passed,
    "below full score": lambda trial: trial.score is not None and not passed(trial),
    "errors": lambda trial: trial.status == "error",
    "cancelled": lambda trial: trial.status == "cancelled",
    "stopped early": lambda trial: unusual_stop(trial) is not None,
    "failed a gate": lambda trial: any(metric.gate_passed is False for metric in trial.scoring),
    "tampering": lambda trial: trial.tampered,
}
ANY = "any"
TRIALS_IN_A_FILE = 2_000
MOST_CHANGED = 20

Findings = Mapping[Path | None, list[ScanFinding]]


def job_page(folder: Folder, jobs: Jobs, query: Query) -> str:
    chosen = jobs.chosen(query.get("at", []))
    running = tuple(job for job in chosen if job.running)
    words, mix = query.one("q").strip().casefold(), bool(query.one("mix"))
    agents, merged, report = _narrowed(chosen, running, mix, words, query.one("agent"), query.one("baseline"))
    scanned = chosen if query.one("finding") else ()
    unscanned = sum(job.scan.advance(job) for job in scanned)
    findings = ChainMap(*(job.scan.found for job in chosen))
    validation = read_validation(chosen[0].dir) if len(chosen) == 1 and chosen[0].is_validation else None
    checked = [task for task in validation.tasks if query.finds(task.task)] if validation else []
    return render(
        "job.html",
        **_figures(report),
        grid=paged(list(tables.grid(report).items()), query.one("rows")),
        trials=paged(_listed(merged.trials, query, findings), query.one("page")),
        extra=[],
        changed=paged(report.changed_scores, query.one("changed"), MOST_CHANGED),
        query=query,
        name=folder.name,
        all_agents=agents,
        shows=list(SHOW),
        flags=[ANY, *sorted({kind for row in report.agents for kind in row.flags})],
        finding_kinds=[ANY, *KINDS],
        findings=lambda trial: _findings(trial, query, findings),
        unscanned=unscanned,
        scan_warnings=[line for job in scanned for line in job.scan.scanner.warnings()],
        owners=_owners(folder, chosen),
        comparable=are_comparable(chosen),
        validation=validation,
        checked=paged(checked, query.one("checked")),
        job=chosen[0].dir,
        tries=paged([path for job in chosen for path in earlier_tries(job.dir)], query.one("tries")),
        running=bool(running),
        in_progress=[job.dir / name for job in running for name in trial_folders(job.dir)[1]],
        live=bool(running or report.unfinished or unscanned),
    )


@lru_cache(maxsize=1)
def _narrowed(
    jobs: tuple[Job, ...], running: tuple[Job, ...], mix: bool, words: str, agent: str, baseline: str
) -> tuple[list[str], Merged, Report]:
    """All the agents' names, and the trials and figures that the filters leave.

    They are kept, so that turning a page is quick. `running` is in the key since the warnings depend on it.
    """
    everything = merge(jobs, mix_versions=mix)
    merged = everything.only(
        lambda task, own: words in task.casefold() and (not agent or own in (agent, baseline))
    )
    return everything.agents, merged, build_report(merged, baseline if baseline in merged.agents else None)


def _listed(trials: list[TrialResult], query: Query, findings: Findings) -> list[TrialResult]:
    wanted, task, by = SHOW.get(query.one("show"), lambda _: True), query.one("task"), query.one("by")
    listed = [t for t in trials if wanted(t) and task in ("", t.task) and by in ("", t.agent)]
    if flag := query.one("flag"):
        listed = [trial for trial in listed if any(flag in (ANY, one.kind) for one in trial.flags)]
    if query.one("finding"):
        listed = [trial for trial in listed if _findings(trial, query, findings)]
    return listed


def _findings(trial: TrialResult, query: Query, findings: Findings) -> list[ScanFinding]:
    return [one for one in findings.get(trial.dir, ()) if query.one("finding") in (ANY, one.kind)]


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
        validation=None,
        changed=tables.changed_scores_table(report, TRIALS_IN_A_FILE, tables.within_jobs(report.jobs)),
    )


def _figures(report: Report) -> dict[str, Any]:
    ranked = sorted(report.agents, key=lambda row: (not row.score, -row.score.mean if row.score else 0))
    report = replace(report, agents=ranked)
    costs = [row.cost_usd for row in report.agents if row.cost_usd is not None]
    return {
        "title": " + ".join(Path(job).name for job in report.jobs),
        "report": report,
        "tables": tables,
        "score_range": score_range(report),
        "chart": cost_chart(report),
        "cost": sum(costs) if costs else None,
        "duration": duration,
        "caveats": _caveats,
        "why": why,
    }


def _caveats(trial: TrialResult) -> list[str]:
    found = [name for name in ("failed a gate", "tampering") if SHOW[name](trial)]
    found += [kind for kind in flag_kinds(trial) if kind not in found]
    return [f"agent: {stop}", *found] if (stop := unusual_stop(trial)) else found


def _owners(folder: Folder, jobs: Sequence[Job]) -> dict[str, str]:
    """For each task, a job that says where its bundle is."""
    return {
        task: folder.name(job.dir)
        for job in jobs
        for task in ([task.name for task in job.plan.tasks] if job.plan else {t.task for t in job.trials})
    }
