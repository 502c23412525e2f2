"""How a validation looks: its progress, its tables, and what went wrong."""

import itertools
from collections import Counter
from pathlib import Path

from rich.console import Console
from rich.table import Table
from rich.text import Text

from runner.authoring.validate.results import Check, TaskValidation, Validation
from runner.authoring.validate.run import ValidationObserver
from runner.authoring.validate.settings import ValidationSettings
from runner.cli.output import cell, console, table
from runner.cli.progress import Bar
from runner.cli.trial_text import title
from runner.common.text import count
from runner.records.trial import TrialResult

# Words and not ticks, which a log or an ASCII terminal would lose.
MARKS = {
    "passed": ("ok", "green"),
    "failed": ("FAIL", "bold red"),
    "warning": ("warn", "yellow"),
    "skipped": ("skip", "dim"),
}
# With more tasks than this, there is one row for each task and not for each seed.
MOST_DETAILED = 4
MOST_SEED_ROWS = 20


class ValidationProgress(ValidationObserver):
    def __init__(self, bar: Bar) -> None:
        self._bar, self._trials = bar, itertools.count(1)

    def warning(self, message: str) -> None:
        self._bar.line(f"warning: {message}", "yellow")

    def progress(self, line: str) -> None:
        self._bar.line(line, "dim")

    def started(self, tasks: int, checks: int, backend: str, folder: Path) -> None:
        self._bar.line(f"Validating {count(tasks, 'task')} on the {backend} back end, in {folder}")
        self._bar.start(checks)

    def trial_finished(self, trial: TrialResult) -> None:
        self._bar.describe(f"checks, after {count(next(self._trials), 'trial')}: {title(trial)}")

    def check_finished(self, task: str, check: Check) -> None:
        self._bar.advance("checks")
        if not self._bar.live or check.status == "failed":
            self._bar.line(f"{task.rpartition('/')[2]}: {check.name} {check.status}")


def print_validation(result: Validation, settings: ValidationSettings) -> None:
    out = console()
    if not result.tasks:
        out.print(cell(f"No task has changed since {settings.changed_since}."))
        return
    detailed = len(result.tasks) <= MOST_DETAILED
    for task in result.tasks:
        if detailed or any(check.problems for check in task.checks):
            _print_task(out, task, detailed=detailed)
    if not detailed:
        names = dict.fromkeys(check.name for task in result.tasks for check in task.checks)
        grid = table("Task", *names)
        for task in result.tasks:
            found = {check.name: check.status for check in task.checks}
            grid.add_row(cell(task.task), *(_mark(found.get(name)) for name in names))
        out.print("", grid)
    statuses = Counter[str](check.status for task in result.tasks for check in task.checks)
    checks = ", ".join(f"{statuses[status]:,} {status}" for status in MARKS if statuses[status])
    passed = f"{sum(task.ok for task in result.tasks):,} of {count(len(result.tasks), 'task')} passed"
    out.print(cell(f"\n{passed}. Checks: {checks}.", "bold green" if result.ok else "bold red"))
    if settings.record and (recorded := sum(task.error is None for task in result.tasks)):
        out.print(cell(f"Recorded in the reviews.json of {count(recorded, 'task')}."))
    if result.dir:
        out.print(cell(f"Trials: {result.dir}"), soft_wrap=True)


def _print_task(out: Console, task: TaskValidation, *, detailed: bool) -> None:
    out.print(cell(f"\n{task.task}", "bold"), soft_wrap=True)
    if task.error and all(check.status == "skipped" for check in task.checks[1:]):
        out.print(_mark("failed") + cell(f" {task.error}"), soft_wrap=True)
        return
    if detailed and task.seeds:
        out.print(_seed_table(task))
        out.print()
    for check in task.checks:
        if detailed or check.problems:
            heading = _mark(check.status)
            heading.pad_right(5 - len(heading))
            detail = check.detail.replace("\n", "\n" + " " * 16)
            out.print(heading + cell(f"{check.name:11}", "bold") + cell(detail), soft_wrap=True)


def _seed_table(task: TaskValidation) -> Table:
    grid = table("Seed", *(check.name for check in task.checks))
    troubled = {problem.seed for check in task.checks for problem in check.problems}
    shown = set(sorted(task.seeds, key=lambda seed: seed not in troubled)[:MOST_SEED_ROWS])
    for seed in (seed for seed in task.seeds if seed in shown):
        grid.add_row(cell(seed), *(_mark(check.by_seed.get(seed)) for check in task.checks))
    if hidden := len(task.seeds) - len(shown):
        grid.add_row(cell(f"and {hidden:,} more", "dim"))
    return grid


def _mark(status: str | None) -> Text:
    return cell(*MARKS[status]) if status else cell("-", "dim")
