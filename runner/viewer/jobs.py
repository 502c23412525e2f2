"""Finding the jobs in the folder on show, and reading each one again only when it has changed."""

import os
import threading
from pathlib import Path

from runner.records import store
from runner.records.job import Job, is_job, load_job
from runner.viewer.folder import Folder, NotFound, entries

KEPT = 8


def is_plain_job(path: Path) -> bool:
    """Whether it is a job folder whose own files are not links."""
    return not any(os.path.islink(path / name) for name in ("config.json", "result.json")) and is_job(path)


def trial_folders(job: Path) -> tuple[list[str], list[str]]:
    """The names of a job's trial folders: those with a result, and those without one yet."""
    finished: list[str] = []
    started: list[str] = []
    for entry in entries(job):
        if entry.is_dir(follow_symlinks=False) and store.TRIAL_NAME.fullmatch(entry.name):
            (finished if os.path.lexists(f"{entry.path}/result.json") else started).append(entry.name)
    return finished, started


def job_above(folder: Folder, path: Path) -> Path:
    """The job that a path is in. Only such files are served: the rest of the folder may be a project."""
    for parent in reversed(path.parents):
        if parent.is_relative_to(folder.root) and is_plain_job(parent):
            return parent
    raise NotFound(f"{folder.name(path)} is not part of a job.")


class Jobs:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._lock = threading.Lock()
        self._read: dict[Path, tuple[int, Job]] = {}

    def get(self, name: str) -> Job:
        path = self._folder.locate(name)
        if not is_plain_job(path):
            raise NotFound(f"{name} is not a job.")
        with self._lock:
            stamp = _stamp(path)
            known = self._read.pop(path, None)
            job = known[1] if known and known[0] == stamp else _without_links(load_job(path))
            self._read[path] = stamp, job
            if len(self._read) > KEPT:
                del self._read[next(iter(self._read))]
        return job


def _stamp(job: Path) -> int:
    def state(path: str) -> object:
        try:
            found = os.lstat(path)
        except OSError:
            return path
        return path, found.st_mtime_ns, found.st_size

    results = (state(f"{entry.path}/result.json") for entry in entries(job))
    return hash((state(f"{job}/config.json"), *results))


def _without_links(job: Job) -> Job:
    islink = os.path.islink
    linked = {t.dir for t in job.trials if t.dir and (islink(t.dir) or islink(f"{t.dir}/result.json"))}
    if linked:
        job.trials[:] = [trial for trial in job.trials if trial.dir not in linked]
        job.problems.extend(f"{path} is reached through a link, and is left out." for path in sorted(linked))
    return job
