"""A job folder, ours or Harbor's, opened for reading."""

import os
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from runner.common import limits
from runner.common.errors import InputError
from runner.common.files import read_json
from runner.records import store
from runner.records.plan import Plan, Slot
from runner.records.trial import TrialResult

if TYPE_CHECKING:
    import pandas


def slot_of(trial: TrialResult) -> Slot:
    return Slot(trial.task, trial.seed, trial.attempt, trial.agent)


class Job:
    """The trials are read on first use. docs/reference/python.md says which attributes are public."""

    dir: Path

    def __init__(self, folder: Path, plan: Plan | None) -> None:
        self.dir = folder
        self.name = folder.name
        # None for a job of Harbor's, a session's kept trials, and a validation.
        self.plan = plan

    @property
    def trials(self) -> list[TrialResult]:
        """Every trial that has a result, by task, seed, attempt and agent."""
        return self._contents[0]

    @property
    def problems(self) -> list[str]:
        """A message for each torn or foreign file. The rest of the job is read all the same."""
        return self._contents[1]

    @property
    def planned(self) -> int:
        if self.plan:
            return self.plan.size()
        try:
            return max(
                int(read_json(self.dir / "result.json", limits.CASE_FILE_BYTES)["n_total_trials"]),
                len(self.trials),
            )
        except (InputError, KeyError, TypeError, ValueError):
            return len(self.trials)

    @property
    def running(self) -> bool:
        return store.is_running(self.dir)

    @property
    def is_validation(self) -> bool:
        return self.plan is None and (self.dir / store.VALIDATION).is_file()

    def to_dataframe(self) -> "pandas.DataFrame":
        """A row for each trial that has a result."""
        from runner.records.frames import trials_frame

        return trials_frame(self.trials)

    def to_json(self) -> dict[str, Any]:
        """The job as `--json` prints it. A planned trial that never finished is `cancelled`."""
        finished = {slot_of(trial) for trial in self.trials}
        slots = self.plan.slots() if self.plan else ()
        unfinished = [
            TrialResult(**slot._asdict(), status="cancelled") for slot in slots if slot not in finished
        ]
        trials = sorted([*self.trials, *unfinished], key=self._order)
        return {"dir": str(self.dir), "trials": [trial.to_json() for trial in trials]}

    @cached_property
    def _contents(self) -> tuple[list[TrialResult], list[str]]:
        problems: list[str] = []
        return sorted(self._read(problems), key=self._order), problems

    def _read(self, problems: list[str]) -> Iterator[TrialResult]:
        return read_trials(self.dir, self.plan, problems)

    def _order(self, trial: TrialResult) -> tuple[str, int, int, int]:
        agent = self.plan.agents.index(trial.agent) if self.plan else 0
        return trial.task, trial.seed or 0, trial.attempt, agent


def is_job(folder: Path) -> bool:
    # A trial has a config.json too, with one `task` in place of a job's `tasks` or `datasets`.
    try:
        config = read_json(folder / "config.json", limits.CASE_FILE_BYTES)
    except InputError:
        return (folder / store.LOCK).is_file() and (folder / "config.json").exists()
    return (
        isinstance(config, dict)
        and "task" not in config
        and any(key in config for key in ("runner", "tasks", "datasets", "job_name", "agents"))
    )


def load_job(path: str | os.PathLike[str]) -> Job:
    """Open a job folder. Raises InputError if it is not one."""
    folder = Path(os.path.expanduser(path)).resolve()
    if not is_job(folder):
        raise InputError(f"{path} is not a job folder. Name one of the folders that a run made under jobs/.")
    return Job(folder, store.read_plan(folder))


def read_trials(
    job: Path, plan: Plan | None, problems: list[str], read: Callable[[Path], TrialResult] = store.read_trial
) -> Iterator[TrialResult]:
    """The results that count, one at a time. Each file that is left out is named in `problems`."""
    tasks = {task.name: (task.digest, set(task.seeds)) for task in plan.tasks} if plan else {}
    seen: set[Slot] = set()
    for name in sorted(os.listdir(job)):
        folder = job / name
        if name in store.JOB_FILES or name.startswith("."):
            continue
        if not os.path.lexists(f"{folder}/result.json"):
            if not store.TRIAL_NAME.fullmatch(name):
                problems.append(f"{folder} is no part of the job, and is left out.")
            continue
        try:
            trial = read(folder)
        except InputError as error:
            problems.append(str(error))
            continue
        if plan:
            digest, seeds = tasks.get(trial.task, (None, ()))
            planned = trial.seed in seeds and trial.agent in plan.agents and trial.attempt <= plan.attempts
            if trial.digest != digest or not planned or trial.job_id != plan.id:
                problems.append(f"{folder} is a trial of another job, and is left out.")
                continue
            if slot_of(trial) in seen:
                problems.append(f"{folder} is a copy of another trial of the job, and is left out.")
                continue
            seen.add(slot_of(trial))
        yield trial
