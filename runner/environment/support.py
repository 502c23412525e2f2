"""Which of a task's users and limits a back end can provide."""

from runner.bundle.task import Task
from runner.common import limits
from runner.environment.settings import TrialSettings
from runner.sandbox.protocol import Abilities, Resources

GET_SECOND_USER = "Install uidmap and add your user to /etc/subuid and /etc/subgid, or use -e docker."
NO_SECOND_USER = "it needs the user {user}, and sandboxes here have only root. " + GET_SECOND_USER
# The shared folder that runs an agent's code as a second user, apart from the tests.
KIT = "verifiers/code"


def is_root(user: str | None) -> bool:
    return all(part in ("", "0", "root") for part in (user or "").split(":"))


def missing_user(task: Task, abilities: Abilities) -> str | None:
    users = [
        user for step in task.steps for user in (step.agent.user, step.verifier.user) if not is_root(user)
    ]
    if users and not abilities.second_user:
        return NO_SECOND_USER.format(user=users[0])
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
    names = set(limits_in_force(settings.resources(task.environment), abilities)) - set(abilities.limits)
    if KIT in task.uses and not abilities.second_user:
        names.add("a second user for the agent's code (so that code can read the tests)")
    return names
