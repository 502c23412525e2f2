"""`--dry-run`: what a job would run, and every cause for which a task of it would fail to start."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any

from runner.agents.choose import make_agent
from runner.agents.protocol import Agent
from runner.bundle.task import Task
from runner.common.errors import InputError, MachineError, RunnerError
from runner.common.text import count
from runner.environment.bases import check_bases
from runner.environment.settings import TrialSettings
from runner.job.executor import Executor, LocalExecutor, open_executor
from runner.job.planning import plan_tasks
from runner.job.selection import bundles_of, find_wanted
from runner.job.settings import JobSettings
from runner.sandbox.protocol import Progress
from runner.trial.admission import admit
from runner.trial.advice import explain


@dataclass(frozen=True)
class DryRun:
    backend: str
    # The trials of all the `tasks`, which are those that load.
    planned: int
    tasks: list[str]
    agents: list[str]
    # The causes, by task. A bundle that does not load goes by its folder.
    refused: dict[str, str]
    warnings: list[str]
    # What the command ends with, if any task is refused.
    error: RunnerError | None

    def to_json(self) -> dict[str, Any]:
        refused = [{"task": task, "cause": cause} for task, cause in self.refused.items()]
        return {"backend": self.backend, "planned": self.planned, "tasks": self.tasks, "refused": refused}


def dry_run(settings: JobSettings, progress: Progress) -> DryRun:
    tasks, broken = find_wanted(settings)
    if not tasks and all(not error.path.is_dir() for error in broken):
        raise InputError("\n".join(map(str, broken)))
    agents = [make_agent(spec) for spec in settings.agents]
    faults = {task.path: list(_input_faults(task, settings, agents)) for task in bundles_of(tasks.values())}
    bad_input = bool(broken) or any(faults.values())
    sound = {name: task for name, task in tasks.items() if not faults[task.path]}
    planned = plan_tasks(sound, settings, lambda names: True)
    trial = planned.settings.trial
    with closing(open_executor(planned.settings, progress)) as executor:
        for task in bundles_of(tasks.values()):
            faults[task.path] += _machine_faults(task, trial, executor)
        backend, warnings = executor.backend_name, executor.warnings(sound, trial)
    refused = {str(error.path): str(error) for error in broken}
    refused |= {name: " ".join(faults[task.path]) for name, task in tasks.items() if faults[task.path]}
    kind = InputError if bad_input else MachineError
    return DryRun(
        backend=backend,
        planned=planned.plan.size_with(len(tasks) * len(set(settings.seeds or [0]))),
        tasks=list(tasks),
        agents=planned.plan.agents,
        refused=refused,
        warnings=[*planned.warnings, *warnings],
        error=kind(f"This machine would refuse {count(len(refused), 'task')}.") if refused else None,
    )


def _input_faults(task: Task, settings: JobSettings, agents: list[Agent]) -> Iterator[str]:
    checks: list[Callable[[], object]] = [
        partial(admit, [task], settings.agents, settings.trial, lambda names: True),
        *(partial(agent.check, task) for agent in agents),
    ]
    for check in checks:
        try:
            check()
        except InputError as error:
            yield explain(error)


def _machine_faults(task: Task, settings: TrialSettings, executor: Executor) -> list[str]:
    try:
        if cause := executor.refusal(task, settings):
            return [cause]
        # A cluster's nodes each have a store of their own.
        if isinstance(executor, LocalExecutor):
            check_bases(task, executor.host.backend, settings)
    except RunnerError as error:
        return [explain(error)]
    return []
