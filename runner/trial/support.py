"""Whether a back end can run a task as its author meant, known before anything starts."""

from runner.bundle.task import Environment, Task
from runner.common import limits
from runner.common.errors import RunnerError
from runner.sandbox.protocol import Abilities, Backend, Resources
from runner.trial.images import compose_of, environments_of
from runner.trial.settings import TrialSettings

NO_SECOND_USER = (
    "it needs the user {user}, and sandboxes here have only root. "
    "Install uidmap and add your user to /etc/subuid and /etc/subgid, or use -e docker."
)


def is_root(user: str | None) -> bool:
    return all(part in ("", "0", "root") for part in (user or "").split(":"))


def missing_user(task: Task, abilities: Abilities) -> str | None:
    users = [
        user for step in task.steps for user in (step.agent.user, step.verifier.user) if not is_root(user)
    ]
    if users and not abilities.second_user:
        return NO_SECOND_USER.format(user=users[0])
    return None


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
        if not backend.abilities.compose:
            return (
                f"it has a compose file ({compose.file.name}), which the {backend.name} back end cannot run "
                "here. Use -e docker, with Docker's compose plug-in installed."
            )
        from runner.sandbox.docker.compose.project import check

        try:
            check(compose.file, compose.variables, settings.backend_options())
        except RunnerError as error:
            return str(error)
    return None


def limits_in_force(resources: Resources, abilities: Abilities) -> dict[str, str]:
    """Each limit that was asked for, and how it is kept."""
    asked = {
        "cpus": resources.cpus,
        "memory_mb": resources.memory_mb,
        "storage_mb": resources.storage_mb,
        "processes": limits.PROCESSES.value,
    }
    return {
        name: f"{value:.10g} ({abilities.limits.get(name, 'not enforced')})"
        for name, value in asked.items()
        if value
    }


def unenforced(task: Task, abilities: Abilities, settings: TrialSettings) -> set[str]:
    return set(limits_in_force(settings.resources(task.environment), abilities)) - set(abilities.limits)
