"""Where a job's trials run: on this machine, or on a cluster that keeps the same protocol."""

from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

from runner.bundle.task import Task
from runner.job.settings import JobSettings
from runner.records.trial import TrialResult
from runner.sandbox.backends import open_backend
from runner.sandbox.protocol import Progress
from runner.trial.context import Context
from runner.trial.live import LiveTrial
from runner.trial.run import Hooks
from runner.trial.settings import TrialSettings
from runner.trial.spec import TrialSpec
from runner.trial.support import refusal, unenforced


class Executor(Protocol):
    @property
    def backend_name(self) -> str: ...

    def refusal(self, task: Task, settings: TrialSettings) -> str | None:
        """Why the task cannot run here, if it cannot."""

    def warnings(self, tasks: Mapping[str, Task], settings: TrialSettings) -> list[str]: ...

    def at_once(self, tasks: Mapping[str, Task], settings: JobSettings) -> int:
        """How many trials to run at a time."""

    def run(self, spec: TrialSpec, folder: Path, hooks: Hooks, saved: TrialResult | None) -> TrialResult:
        """Run one trial, or regrade `saved`, leaving its files in `folder`. Called from many threads."""

    def close(self) -> None:
        """Also ends whatever is in progress. May be repeated."""


class LocalExecutor:
    def __init__(self, settings: JobSettings, progress: Progress) -> None:
        self.context = Context(open_backend(settings.backend, settings.trial.backend_options()), progress)

    @property
    def backend_name(self) -> str:
        return self.context.backend.name

    def refusal(self, task: Task, settings: TrialSettings) -> str | None:
        return refusal(task, self.context.backend, settings)

    def warnings(self, tasks: Mapping[str, Task], settings: TrialSettings) -> list[str]:
        abilities = self.context.backend.abilities
        names = sorted({name for task in tasks.values() for name in unenforced(task, abilities, settings)})
        return [f"This machine cannot enforce {', '.join(names)}. `runner doctor` says why."] if names else []

    def at_once(self, tasks: Mapping[str, Task], settings: JobSettings) -> int:
        return settings.parallel

    def run(self, spec: TrialSpec, folder: Path, hooks: Hooks, saved: TrialResult | None) -> TrialResult:
        if saved is None:
            return LiveTrial(self.context, spec, folder, hooks).run()
        from runner.trial.replay import Replay

        return Replay(self.context, spec, folder, saved, hooks).run()

    def close(self) -> None:
        self.context.backend.close()


def open_executor(settings: JobSettings, progress: Progress) -> Executor:
    if settings.ray:
        from runner.job.cluster import RayExecutor

        return RayExecutor(settings, progress)
    return LocalExecutor(settings, progress)
