"""A task may ask for the host's variables. It gets them only if the user agrees."""

import os
import re
from collections.abc import Callable, Iterable

from runner.bundle.task import Task
from runner.bundle.templates import requested_variables
from runner.common.errors import InputError
from runner.common.files import read_text

# Given the names of the variables, says whether to pass them on.
Consent = Callable[[list[str]], bool]
COMPOSE_VARIABLE = re.compile(r"\$\$|\$\{?([A-Za-z_][A-Za-z0-9_]*)")


def runs_solution(agent: str) -> bool:
    """Whether the agent gets the variables under `[solution.env]`."""
    return agent == "oracle" or agent.startswith("trap:")


def agreed_variables(tasks: Iterable[Task], consent: Consent, *, oracle: bool = True) -> tuple[str, ...]:
    wanted: set[str] = set()
    for task in tasks:
        requested = requested_variables(task, oracle=oracle)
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
    return tuple(names)
