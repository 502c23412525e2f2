"""Which bundles a job runs."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

import tomli

from runner.bundle.load import find_tasks
from runner.bundle.notices import BundleError
from runner.bundle.task import Task
from runner.common.errors import InputError
from runner.common.files import read_text
from runner.job.settings import JobSettings


def select_tasks(settings: JobSettings) -> dict[str, Task]:
    """The tasks that pass the filters, by the name under which the job lists them.

    One that does not load stops the job before it starts: a mean over the rest would mislead.
    """
    tasks, broken = find_wanted(settings)
    if broken:
        hint = "\nFix what is named above, or leave those bundles out with -x." if tasks else ""
        raise InputError("\n".join(map(str, broken)) + hint)
    return tasks


def find_wanted(settings: JobSettings) -> tuple[dict[str, Task], list[BundleError]]:
    """The tasks that pass the filters, and the fault of each bundle that might, but does not load."""
    if not settings.paths:
        raise InputError("No task was named. Give a bundle, a folder of bundles, or a job file with -c.")
    tasks, errors = find_tasks(settings.paths, recursive=settings.recursive)
    broken = [error for error in errors if _may_be_wanted(settings, error.path)]
    rows = (row for task in tasks for row in task.rows())
    tasks = [task for task in rows if _is_wanted(settings, task)][: settings.most_tasks]
    if not tasks and not broken:
        raise InputError(
            "No task passes the filters. -i and -x take globs on a bundle's folder or name, or on a row's id."
        )
    names = Counter(task.name for task in tasks)
    return {task.name if names[task.name] == 1 else _place(task): task for task in tasks}, broken


def bundles_of(tasks: Iterable[Task]) -> list[Task]:
    """One task for each bundle. What holds of one row's image, scripts and variables holds of all."""
    return list({task.path: task for task in tasks}.values())


def _place(task: Task) -> str:
    return f"{task.path}/{task.row.id}" if task.row else str(task.path)


def _is_wanted(settings: JobSettings, task: Task) -> bool:
    names = [task.path.name, task.bundle.name]
    if task.row:
        if task.path in settings.rows and task.row.id not in settings.rows[task.path]:
            return False
        names += [task.name, task.row.id, f"{task.path.name}/{task.row.id}"]
    return _passes(settings, *names)


def _may_be_wanted(settings: JobSettings, broken: Path) -> bool:
    """Whether the filters could pass a bundle that does not load."""
    if not broken.is_dir():
        return True
    try:
        name = tomli.loads(read_text(broken / "task.toml")).get("task", {}).get("name", broken.name)
    except (InputError, ValueError, RecursionError, AttributeError):
        # Its name cannot be read, so -i may have meant it.
        return not _matches(settings.exclude, [broken.name])
    names = [broken.name, str(name)]
    # -i may have meant one of its rows.
    return not _matches(settings.exclude, names) if _has_table(broken) else _passes(settings, *names)


def _has_table(broken: Path) -> bool:
    try:
        return bool(re.search(r"(?m)^table *:", read_text(broken / "record.yaml")))
    except InputError:
        return False


def _passes(settings: JobSettings, *names: str) -> bool:
    included = not settings.include or _matches(settings.include, names)
    return included and not _matches(settings.exclude, names)


def _matches(globs: list[str], names: Sequence[str]) -> bool:
    return any(name == glob or fnmatchcase(name, glob) for name in names for glob in globs)
