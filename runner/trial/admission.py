"""What is settled before any trial starts: the user's consent, and whether this machine can run the task."""

import os
import re
from collections.abc import Callable, Iterable

from runner.agents.spec import AgentSpec
from runner.bundle.task import Environment, Task
from runner.bundle.templates import requested_variables
from runner.common.errors import InputError, MachineError, RunnerError
from runner.common.files import read_text
from runner.environment.host import Host
from runner.environment.images import compose_of, environments_of
from runner.environment.settings import TrialSettings
from runner.environment.support import missing_user
from runner.sandbox.protocol import Backend
from runner.trial.advice import explain

# Given the names of the host's variables that tasks ask for, says whether to pass them on.
Consent = Callable[[list[str]], bool]
COMPOSE_VARIABLE = re.compile(r"\$\$|\$\{?([A-Za-z_][A-Za-z0-9_]*)")


def admit(
    tasks: Iterable[Task], agents: Iterable[AgentSpec], settings: TrialSettings, consent: Consent
) -> TrialSettings:
    """Check the settings against the tasks, and add the host's variables that the user agrees to."""
    wanted, with_solution = set[str](), any(agent.runs_solution for agent in agents)
    for task in tasks:
        for step in task.steps:
            task.verifier_mode(step, settings.verifier_mode)
        if any(step.criteria for step in task.steps):
            check_judge(task, settings)
        requested = requested_variables(task, oracle=with_solution)
        if missing := [name for name, required in requested.items() if required and name not in os.environ]:
            raise InputError(
                f"{task.path / 'task.toml'} needs {', '.join(missing)} from the host. Export it first."
            )
        wanted.update(requested)
        if compose := task.environment.compose:
            wanted.update(set(COMPOSE_VARIABLE.findall(read_text(compose))) - set(task.environment.env))
    names = sorted(wanted & os.environ.keys())
    if names and not consent(names):
        raise InputError(
            f"The tasks ask for these variables of the host: {', '.join(names)}. Pass them on with -y."
        )
    return settings.model_copy(update={"host_variable_names": tuple(names)})


def check_judge(task: Task, settings: TrialSettings) -> None:
    """Raise InputError if the task's judge has no model, or that has no key."""
    from runner.grading.judge_model import judge_connection

    judge_connection(task, settings)


def refusal(task: Task, backend: Backend, settings: TrialSettings) -> str | None:
    """Why this machine cannot run the task, if it cannot."""
    if cause := missing_user(task, backend.abilities):
        return cause
    causes = (_refusal(environment, backend, settings) for environment in environments_of(task, settings))
    return next(filter(None, causes), None)


def _refusal(environment: Environment, backend: Backend, settings: TrialSettings) -> str | None:
    if environment.os != "linux" or environment.tpu:
        return f"it needs {'a TPU' if environment.tpu else 'Windows containers'}, which no back end provides."
    if environment.gpus and not backend.abilities.gpus:
        return "it needs a GPU. Use -e docker on an engine that has the NVIDIA runtime."
    if compose := compose_of(environment, settings):
        try:
            backend.check_compose(compose)
        except RunnerError as error:
            return explain(error)
    return None


def check_runs_here(name: str, task: Task, host: Host, settings: TrialSettings) -> None:
    if cause := refusal(task, host.backend, settings):
        raise MachineError(cannot_run_here(name, cause))


def cannot_run_here(name: str, cause: str) -> str:
    return f"{name} cannot run here: {cause}"
