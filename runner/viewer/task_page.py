"""The page of one task: what it asks, how it is scored, and how it has been checked."""

import os
from collections.abc import Callable
from pathlib import Path

from runner.bundle.load import inspect_task
from runner.bundle.steps import drop_canary
from runner.bundle.task import Task
from runner.common import paths
from runner.common.errors import InputError
from runner.common.files import read_text
from runner.records.job import Job
from runner.viewer.folder import Folder, NotFound
from runner.viewer.jobs import Jobs
from runner.viewer.render import Query, render

# Gives what `runner review` says of a task. Reviewing is a layer above this one, so it is passed in.
Reviewer = Callable[[Path], object]


def task_page(folder: Folder, jobs: Jobs, review: Reviewer, query: Query) -> str:
    """A bundle in the folder (`at`), or the one that a job ran (`job` and `name`)."""
    job, edited = None, False
    if "job" in query:
        job = jobs.get(query.one("job"))
        task, edited = _task_of(folder, job, query.one("name"))
    else:
        path = folder.locate(query.one("at"))
        if not os.path.lexists(path / "task.toml"):
            raise NotFound(f"{query.one('at')} is not a task.")
        task = inspect_task(path)
    if os.path.islink(task.path / "reviews.json"):
        raise NotFound(f"The reviews.json of {task.name} is a link. Put the file itself there.")
    return render(
        "task.html",
        task=task,
        job=job,
        query=query,
        edited=edited,
        review=review(task.path),
        conventions=drop_canary(read_text(task.conventions)) if task.conventions else "",
    )


def _task_of(folder: Folder, job: Job, name: str) -> tuple[Task, bool]:
    """The bundle, and whether it has changed since the job ran.

    A job may come from anyone, and can name any path. So a bundle outside the usual folders is shown
    only if it is the very one that ran.
    """
    known = {task.name: (task.path, task.digest) for task in job.plan.tasks} if job.plan else {}
    known = known or {trial.task: (trial.task_path, trial.digest) for trial in job.trials}
    place, digest = known.get(name, ("", ""))
    absent = NotFound(
        f"The bundle of {name} is not here as it ran. Start `runner view` in a folder that holds the bundle."
    )
    if not place or "\0" in place or not os.path.isfile(Path(place, "task.toml")):
        raise absent
    path = Path(place).resolve()
    usual = any(path.is_relative_to(root) for root in (folder.root, Path.cwd(), paths.bundled() / "tasks"))
    try:
        task = inspect_task(path)
        same = task.digest == digest
    except InputError:
        if usual:
            raise
        raise absent from None
    if not (usual or same):
        raise absent
    row = next((entry.row for entry in job.plan.tasks if entry.name == name), None) if job.plan else None
    if task.table and row in task.table.rows:
        task = task.for_row(row)
    # Harbor's checksum is not our digest, so it says nothing about edits.
    return task, bool(job.plan) and not same
