"""Finding the jobs in the folder on show, and reading each trial again only when it has changed."""

import os
import threading
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

from runner.common.errors import InputError
from runner.common.files import read_json
from runner.records import store
from runner.records.job import Job, is_job, load_job, read_trials
from runner.records.trial import TrialResult
from runner.report.lean import made_lean
from runner.viewer.findings import JobScan
from runner.viewer.folder import Folder, NotFound, entries, read_unlinked_trial

KEPT = 8

# When a file was last written, and its size. None if it is not there.
Stamp = tuple[int, int] | None


def is_plain_job(path: Path) -> bool:
    """Whether it is a job folder whose own files are not links."""
    own = ("config.json", "result.json", store.VALIDATION)
    return not any(os.path.islink(path / name) for name in own) and is_job(path)


def is_trial(path: Path) -> bool:
    """Whether it is the folder of a trial that has a result, ours or Harbor's."""
    try:
        return os.path.isfile(path / "result.json") and "task" in dict(read_json(path / "config.json"))
    except (InputError, TypeError, ValueError):
        return False


def job_of(trial: Path) -> Path | None:
    """The job of a trial's folder, or of an earlier try's. None for any other folder."""
    job = trial.parent.parent if trial.parent.name == store.TRIES else trial.parent
    return job if store.TRIAL_NAME.match(trial.name) and is_plain_job(job) else None


def trial_folders(job: Path) -> tuple[list[str], list[str]]:
    """The names of a job's trial folders: those with a result, and those without one yet."""
    ended: list[str] = []
    started: list[str] = []
    for entry in entries(job):
        if entry.is_dir(follow_symlinks=False) and store.TRIAL_NAME.fullmatch(entry.name):
            (ended if os.path.lexists(f"{entry.path}/result.json") else started).append(entry.name)
    return ended, started


def job_above(folder: Folder, path: Path) -> Path | None:
    """The job that a path is in, or None if the folder on show is one trial with no job around it.

    Only such files are served, since the rest of the folder may be a project.
    """
    for parent in reversed(path.parents):
        if parent.is_relative_to(folder.root) and is_plain_job(parent):
            return parent
    if is_trial(folder.root):
        return None
    raise NotFound(f"{folder.name(path)} is not part of a job.")


def modified(path: Path) -> datetime:
    return datetime.fromtimestamp(os.path.getmtime(path) if os.path.exists(path) else 0, UTC)


def started_at(job: Job) -> datetime:
    return job.plan.started_at if job.plan else modified(job.dir / "config.json")


def are_comparable(jobs: Sequence[Job]) -> bool:
    """Whether they are two jobs to set side by side, and not two shards of one."""
    shards = {job.plan.shard for job in jobs if job.plan and job.plan.shard[1] > 1}
    return len(jobs) == 2 and len(shards) < 2


def stamp(path: str | Path) -> Stamp:
    try:
        found = os.lstat(path)
    except OSError:
        return None
    return found.st_mtime_ns, found.st_size


class ShownJob(Job):
    """A job as it was at one moment. It shares with the `earlier` reading each trial that is unchanged."""

    def __init__(self, path: Path, stamps: dict[str, Stamp], earlier: "ShownJob | None") -> None:
        super().__init__(path, load_job(path).plan)
        self.stamps = stamps
        self.scan: JobScan = earlier.scan if earlier else JobScan()
        self._unchanged: dict[str, TrialResult] = {
            trial.dir.name: trial
            for trial in (earlier.trials if earlier else ())
            if earlier and trial.dir and earlier.stamps.get(trial.dir.name) == stamps.get(trial.dir.name)
        }

    def _read(self, problems: list[str]) -> Iterator[TrialResult]:
        return read_trials(self.dir, self.plan, problems, self._read_trial)

    def _read_trial(self, folder: Path) -> TrialResult:
        return self._unchanged.pop(folder.name, None) or made_lean(read_unlinked_trial(folder))


class Jobs:
    """The jobs that were last asked for. One that has not changed is the same object each time."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._lock = threading.Lock()
        self._read: dict[Path, ShownJob] = {}

    def get(self, name: str) -> ShownJob:
        path = self._folder.locate(name)
        if not is_plain_job(path):
            raise NotFound(f"{name} is not a job.")
        with self._lock:
            stamps = {entry.name: stamp(f"{entry.path}/result.json") for entry in entries(path)}
            stamps["config.json"] = stamp(path / "config.json")
            job = self._read.pop(path, None)
            if not job or job.stamps != stamps:
                job = ShownJob(path, stamps, job)
                # Read now, under the lock, so that two requests do not both do it.
                _ = job.trials
            self._read[path] = job
            if len(self._read) > KEPT:
                del self._read[next(iter(self._read))]
        return job

    def chosen(self, names: list[str]) -> tuple[ShownJob, ...]:
        if not names:
            raise NotFound("No job was chosen. Tick one or more in the list.")
        return tuple(dict.fromkeys(map(self.get, names)))
