"""Which tasks differ from a commit, for `--changed-since`."""

import os
import subprocess
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from runner.bundle.contents import CACHES, NOT_THE_TASK
from runner.bundle.task import Task
from runner.common.errors import InputError, MachineError


def changed_since(tasks: Iterable[Task], ref: str) -> list[Task]:
    """Those with an edit, committed or not, to anything that their digest covers."""
    changes = cache(lambda repository: _changed_files(repository, ref))
    return [task for task in tasks if any(_concerns(task, file) for file in changes(_repository(task)))]


def _concerns(task: Task, file: Path) -> bool:
    if file.is_relative_to(task.path):
        return file == task.path or file.relative_to(task.path).parts[0] not in NOT_THE_TASK
    # By its place and not by `task.conventions`, since deleting it is a change too.
    if file == task.path.parent / "CONVENTIONS.md":
        return not (task.path / "CONVENTIONS.md").exists()
    return any(file.is_relative_to(folder) for folder in task.uses.values())


def _repository(task: Task) -> Path:
    top = _git(task.path, ["rev-parse", "--show-toplevel"], f"{task.path} must be in a git repository")
    return Path(top.removesuffix("\n")).resolve()


def _changed_files(repository: Path, ref: str) -> list[Path]:
    need = f"{ref!r} must be a commit of {repository} (a shallow clone may have to fetch it)"
    commit = _git(repository, ["rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}"], need)
    names = _git(repository, ["diff", "--name-only", "--no-renames", "-z", commit.strip(), "--"], need)
    names += _git(repository, ["ls-files", "--others", "--exclude-standard", "-z"], need)
    return [repository / name for name in names.split("\0") if name and CACHES.isdisjoint(name.split("/"))]


def _git(folder: Path, arguments: list[str], need: str) -> str:
    try:
        done = subprocess.run(["git", "-C", folder, *arguments], capture_output=True, check=False)
    except FileNotFoundError:
        raise MachineError("--changed-since needs git. Install it.") from None
    if done.returncode:
        raise InputError(f"For --changed-since, {need}. git said: {os.fsdecode(done.stderr).strip()}")
    return os.fsdecode(done.stdout)
