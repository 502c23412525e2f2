"""Where a job's trials run: on this machine, or on a cluster that keeps the same protocol."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from runner.bundle.task import Task
from runner.environment.host import open_host
from runner.environment.settings import TrialSettings
from runner.environment.support import unenforced
from runner.job.settings import JobSettings
from runner.records.trial import TrialResult
from runner.sandbox.protocol import Progress
from runner.trial.admission import refusal
from runner.trial.spec import TrialSpec

if TYPE_CHECKING:  # What runs a trial is imported while the back end starts.
    from runner.trial.episode import Hooks


class Executor(Protocol):
    @property
    def backend_name(self) -> str: ...

    def refusal(self, task: Task, settings: TrialSettings) -> str | None:
        """Why the task cannot run here, if it cannot."""

    def warnings(self, tasks: Mapping[str, Task], settings: TrialSettings) -> list[str]: ...

    def at_once(self, tasks: Mapping[str, Task], settings: JobSettings) -> int:
        """How many trials to run at a time."""

    def run(self, spec: TrialSpec, folder: Path, hooks: "Hooks", saved: TrialResult | None) -> TrialResult:
        """Run one trial, leaving its files in `folder`. Called from many threads.

        The work of `saved`, a trial of another job or an earlier try of this one, takes the agent's place.
        """

    def close(self) -> None:
        """Also ends whatever is in progress. May be repeated."""


class LocalExecutor:
    def __init__(self, settings: JobSettings, progress: Progress) -> None:
        self.host = open_host(settings.backend, settings.trial, progress)

    @property
    def backend_name(self) -> str:
        return self.host.backend.name

    def refusal(self, task: Task, settings: TrialSettings) -> str | None:
        return refusal(task, self.host.backend, settings)

    def warnings(self, tasks: Mapping[str, Task], settings: TrialSettings) -> list[str]:
        abilities = self.host.backend.abilities
        names = sorted({name for task in tasks.values() for name in unenforced(task, abilities, settings)})
        return [f"This machine cannot enforce {', '.join(names)}. `runner doctor` says why."] if names else []

    def at_once(self, tasks: Mapping[str, Task], settings: JobSettings) -> int:
        return settings.parallel

    def run(self, spec: TrialSpec, folder: Path, hooks: "Hooks", saved: TrialResult | None) -> TrialResult:
        from runner.trial.regrade import regrade_trial
        from runner.trial.run import run_trial

        if saved is None:
            return run_trial(self.host, spec, folder, hooks)
        return regrade_trial(self.host, spec, folder, saved, hooks, go_on=saved.job_id == spec.job_id)

    def close(self) -> None:
        self.host.backend.close()


def open_executor(settings: JobSettings, progress: Progress) -> Executor:
    if settings.ray:
        from runner.job.cluster import RayExecutor

        return RayExecutor(settings, progress)
    return LocalExecutor(settings, progress)
