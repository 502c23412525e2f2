"""Means by category: by the value that one key of `[metadata]` has in each task."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from runner.bundle.table import column_name
from runner.common.errors import InputError
from runner.common.text import count, listed
from runner.records.job import Job
from runner.records.metadata import Metadata, stored_metadata
from runner.records.trial import TrialResult
from runner.report.merge import Merged
from runner.report.model import Counts, count_trials, score_sample
from runner.report.statistics import Estimate, estimate


@dataclass(frozen=True)
class CategorySummary(Counts):
    # None for the tasks that lack the key.
    category: str | None
    agent: str
    score: Estimate | None
    score_with_errors_as_zero: Estimate | None


def by_category(jobs: Sequence[Job], merged: Merged, key: str, warnings: list[str]) -> list[CategorySummary]:
    """A task whose value is a list, such as its tags, counts in each of those categories."""
    known: dict[str, Metadata] = {}
    for job in jobs:
        known |= {merged.task_names[version]: found for version, found in _metadata(job).items()}
    lost = []
    if unknown := sorted(set(merged.task_names.values()) - known.keys()):
        lost.append(
            f"The metadata of {count(len(unknown), 'task')} ({listed(unknown)}) is not stored with the job, "
            "and the task is no longer where it was."
        )
    warnings += lost
    keys = sorted({name for found in known.values() for name in found})
    # A table's columns are stored in lower case.
    if key not in keys and column_name(key) in keys:
        key = column_name(key)
    if key not in keys:
        hint = f"Choose from: {listed(keys, 30)}." if keys else "Add it to [metadata] in each task.toml."
        raise InputError(" ".join([f"No task here has metadata.{key}.", *lost, hint]))

    def categories(task: str) -> Sequence[str | None]:
        value = known.get(task, {}).get(key) or []
        return [value] if isinstance(value, str) else list(dict.fromkeys(value)) or [None]

    trials: dict[tuple[str | None, str], list[TrialResult]] = defaultdict(list)
    missing: dict[tuple[str | None, str], int] = defaultdict(int)
    for trial in merged.trials:
        for category in categories(trial.task):
            trials[category, trial.agent].append(trial)
    for slot in merged.missing:
        for category in categories(slot.task):
            missing[category, slot.agent] += 1
    cells = sorted({*trials, *missing}, key=lambda one: (*_order(one[0]), merged.agents.index(one[1])))
    return [
        CategorySummary(
            **count_trials(trials[cell], missing[cell]),
            category=cell[0],
            agent=cell[1],
            score=estimate(score_sample(trials[cell])),
            score_with_errors_as_zero=estimate(score_sample(trials[cell], errors_as_zero=True)),
        )
        for cell in cells
    ]


def _order(category: str | None) -> tuple[bool, int, str]:
    """Level 2 comes before level 10, and the tasks with no category last."""
    return category is None, len(category) if category and category.isdecimal() else 0, category or ""


def _metadata(job: Job) -> dict[tuple[str, str], Metadata]:
    """By task and digest. Harbor's jobs, and ours from before it was stored, need the task's own folder."""
    from runner.bundle.load import load_task

    planned = job.plan.tasks if job.plan else []
    found = {(task.name, task.digest): task.metadata for task in planned if task.metadata is not None}
    paths = {(task.name, task.digest): task.path for task in planned if task.metadata is None}
    if not job.plan:
        paths = {(trial.task, trial.digest): trial.task_path for trial in job.trials if trial.task_path}
    loaded = {}
    for path in set(paths.values()):
        with suppress(InputError):
            task = load_task(Path(path))
            loaded[path] = task, {row.name: row for row in task.rows()}
    for (name, digest), path in paths.items():
        if path in loaded:
            task, rows = loaded[path]
            found[name, digest] = stored_metadata(rows.get(name, task).config.metadata)
    return found
