"""The first page: the jobs, test reports and tasks in the folder. It reads few trials, so it is quick."""

import os
from collections import Counter
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import lru_cache
from pathlib import Path

from runner.common.errors import InputError
from runner.records import store
from runner.records.job import load_job
from runner.records.test_report import SuiteSummary, load_report
from runner.records.trial import Status
from runner.viewer.folder import Folder, NotFound, entries, read_unlinked_trial
from runner.viewer.jobs import Stamp, is_plain_job, modified, stamp, started_at, trial_folders
from runner.viewer.render import Query, paged, render
from runner.viewer.validation import read_validation

DEPTH = 5
UNSEARCHED = ("node_modules", "__pycache__", "venv")
# The stored report starts with these keys, so other JSON files need not be parsed.
REPORT_MARK = b'"agent_config_path"'


@dataclass(frozen=True)
class JobRow:
    name: str
    started_at: datetime
    running: bool
    # Graded, or ended in an error. A cancelled trial is not finished.
    finished: int
    errors: int
    cancelled: int
    # None for a job of Harbor's, and for a validation.
    planned: int | None = None
    tasks: int | None = None
    agents: list[str] | None = None
    # For a validation, its verdict.
    validation: str | None = None


@dataclass
class Contents:
    jobs: list[Path] = field(default_factory=list)
    tasks: list[Path] = field(default_factory=list)
    reports: list[Path] = field(default_factory=list)


def index_page(folder: Folder, query: Query) -> str:
    found = Contents()
    _search(folder, folder.root, DEPTH, found)
    found.jobs.sort(key=lambda job: modified(job / "config.json"), reverse=True)
    jobs = paged(found.jobs, query.one("page"))
    rows, reports, problems = [], [], []
    for path in jobs.rows:
        try:
            rows.append(_job_row(folder, path))
        except InputError as error:
            problems.append(str(error))
    for path in sorted(found.reports, key=modified, reverse=True):
        try:
            reports.append((folder.name(path), *_report_row(path, modified(path))))
        except InputError as error:
            problems.append(str(error))
    return render(
        "index.html",
        root=folder.root,
        query=query,
        page=jobs,
        jobs=sorted(rows, key=lambda row: row.started_at.timestamp(), reverse=True),
        reports=reports,
        tasks=[folder.name(path) for path in found.tasks],
        problems=problems,
        live=True,
    )


def _search(folder: Folder, path: Path, depth: int, found: Contents) -> None:
    if is_plain_job(path):
        found.jobs.append(path)
    elif os.path.lexists(path / "task.toml"):
        found.tasks.append(path)
    else:
        for entry in entries(path):
            if entry.name.startswith(".") or entry.name in UNSEARCHED:
                continue
            if entry.is_dir(follow_symlinks=False) and depth:
                _search(folder, Path(entry.path), depth - 1, found)
            elif entry.name.lower().endswith(".json") and looks_like_report(folder, Path(entry.path)):
                found.reports.append(Path(entry.path))


def looks_like_report(folder: Folder, path: Path) -> bool:
    try:
        with folder.open(path) as file:
            return REPORT_MARK in file.read(4096)
    except NotFound:
        return False


def _job_row(folder: Folder, path: Path) -> JobRow:
    """A job at rest is counted once, since that takes a look at each of its trials' folders."""
    if store.is_running(path):
        return _read_job_row(folder.name(path), path, running=True)
    stamps = tuple(stamp(path / name) for name in ("", "config.json", "result.json", store.VALIDATION))
    return _resting_job_row(folder.name(path), path, stamps)


@lru_cache(maxsize=1024)
def _resting_job_row(name: str, path: Path, stamps: tuple[Stamp, ...]) -> JobRow:
    return _read_job_row(name, path, running=False)


def _read_job_row(name: str, path: Path, *, running: bool) -> JobRow:
    job = load_job(path)
    ours = bool(job.plan or job.is_validation)
    statuses = Counter(_status(f"{path}/{trial}", ours=ours) for trial in trial_folders(path)[0])
    finished = statuses["graded"] + statuses["error"]
    row = JobRow(name, started_at(job), running, finished, statuses["error"], statuses["cancelled"])
    if plan := job.plan:
        return replace(row, planned=plan.size(), tasks=len(plan.tasks), agents=plan.agents)
    if job.is_validation:
        found = read_validation(path)
        verdict = "unfinished" if found.ok is None else "passed" if found.ok else "failed"
        return replace(row, validation=verdict, tasks=len(found.tasks) or None)
    return row


def _status(trial: str, *, ours: bool) -> Status | None:
    """Most trials were graded, which the names of their files show without reading any."""
    if os.path.lexists(f"{trial}/reward.json") if ours else not os.path.lexists(f"{trial}/exception.txt"):
        return "graded"
    try:
        return read_unlinked_trial(Path(trial)).status
    except InputError:
        return None


@lru_cache(maxsize=1024)
def _report_row(path: Path, written: datetime) -> tuple[str, bool, SuiteSummary, datetime]:
    report = load_report(path)
    return report.agent_name, report.scripted, report.summary, written
