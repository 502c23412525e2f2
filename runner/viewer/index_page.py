"""The first page: the jobs, test reports and tasks in the folder. It reads no trial, so it is quick."""

import os
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path

from runner.common.errors import InputError
from runner.records.job import load_job
from runner.records.test_report import SuiteSummary, load_report
from runner.viewer.folder import Folder, NotFound, entries
from runner.viewer.jobs import is_plain_job, trial_folders
from runner.viewer.render import Query, paged, render

DEPTH = 5
UNSEARCHED = ("node_modules", "__pycache__", "venv")
# The stored report starts with these keys, so other JSON files need not be parsed.
REPORT_MARK = b'"agent_config_path"'


@dataclass(frozen=True)
class JobRow:
    name: str
    started_at: datetime
    finished: int
    running: bool
    # None for a job of Harbor's, and for a validation.
    planned: int | None = None
    tasks: int | None = None
    agents: list[str] | None = None
    validation: bool = False


@dataclass
class Contents:
    jobs: list[Path] = field(default_factory=list)
    tasks: list[Path] = field(default_factory=list)
    reports: list[Path] = field(default_factory=list)


def index_page(folder: Folder, query: Query) -> str:
    found = Contents()
    _search(folder, folder.root, DEPTH, found)
    jobs = paged(
        sorted(found.jobs, key=lambda job: _modified(job / "config.json"), reverse=True), query.one("page")
    )
    rows, reports, problems = [], [], []
    for path in jobs.rows:
        try:
            rows.append(_job_row(folder, path))
        except InputError as error:
            problems.append(str(error))
    for path in sorted(found.reports, key=_modified, reverse=True):
        try:
            reports.append((folder.name(path), *_report_row(path, _modified(path))))
        except InputError as error:
            problems.append(str(error))
    return render(
        "index.html",
        root=folder.root,
        query=query,
        page=jobs,
        jobs=rows,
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


def _modified(path: Path) -> datetime:
    return datetime.fromtimestamp(os.path.getmtime(path) if os.path.exists(path) else 0, UTC)


def _job_row(folder: Folder, path: Path) -> JobRow:
    job = load_job(path)
    name, finished = folder.name(path), len(trial_folders(path)[0])
    if plan := job.plan:
        return JobRow(name, plan.started_at, finished, job.running, plan.size(), len(plan.tasks), plan.agents)
    return JobRow(name, _modified(path / "config.json"), finished, job.running, validation=job.is_validation)


@lru_cache(maxsize=1024)
def _report_row(path: Path, modified: datetime) -> tuple[str, bool, SuiteSummary, datetime]:
    report = load_report(path)
    return report.agent_name, report.scripted, report.summary, modified
