"""What stops a job, or one of its tasks, before the plan is done: money, disk, and edits."""

import errno
import os
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from runner.bundle.contents import NOT_THE_TASK, digest_of, walk
from runner.bundle.task import Task
from runner.common import limits, paths
from runner.common.errors import InputError, MachineError
from runner.records.store import SPEND


class JobBudget:
    """What a job has spent, over all its runs. Each charge is on disk at once, so a kill loses none."""

    def __init__(self, job: Path, most: float | None) -> None:
        self._path, self._most, self._lock = job / SPEND, most, threading.Lock()
        self.spent = sum(map(_dollars, self._path.read_bytes().split())) if self._path.exists() else 0.0

    def charge(self, dollars: float) -> None:
        with self._lock:
            self.spent += dollars
            with self._path.open("a") as file:
                file.write(f"{dollars:.9f}\n")

    def why_spent(self) -> str | None:
        if self._most is None or self.spent < self._most:
            return None
        return (
            f"The job has spent ${self.spent:.4g} of its ${self._most:g}. Resume it with a higher --max-cost."
        )


def _dollars(line: bytes) -> float:
    try:
        return max(0.0, float(line))
    except ValueError:
        return 0.0


def check_disk(job: Path) -> None:
    least = limits.FREE_DISK_BYTES
    for folder in (job, paths.home()):
        if folder.exists() and (free := shutil.disk_usage(folder).free) < least.value:
            raise MachineError(
                f"Only {free // limits.MIB:,} MiB are free at {folder}, so no new trial starts. Make room "
                f"(`runner image prune` may help) or lower {least.variable}, then run `runner resume {job}`."
            )


@contextmanager
def naming_a_full_disk(job: Path) -> Iterator[None]:
    """Turn a write that fails for lack of room into an error that says where, and how to go on."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        # A failed write names no file, so the disk with less room is taken for the cause.
        places = [folder for folder in (job, paths.home()) if folder.exists()] or [job.parent]
        full = min(places, key=lambda folder: shutil.disk_usage(folder).free)
        disk = next(folder for folder in (full, *full.parents) if os.path.ismount(folder))
        go_on = f"`runner resume {job}`" if (job / "config.json").exists() else "the job again"
        raise MachineError(
            f"{error.strerror}: the disk at {disk}, which holds {full}, is full. Finished trials are kept. "
            f"Make room, then run {go_on}."
        ) from None


class EditWatch:
    """Trials read a bundle from disk as they go, so an edit would mix two tasks under one digest."""

    def __init__(self) -> None:
        self._unchanged: dict[Path, int | None] = {}
        # Trials that end together would otherwise each read the whole bundle.
        self._lock = threading.Lock()

    def edited(self, task: Task, current: int | None) -> bool:
        """`current` is the task's `signature` now."""
        with self._lock:
            if current is not None and self._unchanged.get(task.path) == current:
                return False
            with suppress(InputError):
                if digest_of(task.path, task.uses, task.conventions) == task.digest:
                    self._unchanged[task.path] = current
                    return False
            return True


def signature(task: Task) -> int | None:
    """Changes whenever a file of the task is written to, and costs no reading. None if one has gone."""
    try:
        entries = [
            entry for folder in (task.path, *task.uses.values()) for _, entry in walk(folder, NOT_THE_TASK)
        ]
        stats = [
            (one.path, one.stat(follow_symlinks=False))
            for one in entries
            if not one.is_dir(follow_symlinks=False)
        ]
        stats += [("", os.stat(task.conventions))] if task.conventions else []
    except (InputError, OSError):
        return None
    return hash(tuple((path, stat.st_size, stat.st_ctime_ns) for path, stat in stats))
