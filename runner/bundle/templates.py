"""`${VAR}` and `${VAR:-default}`: how a task asks for the host's variables."""

import re
from collections.abc import Iterator, Mapping

from runner.bundle.task import Task
from runner.common.errors import InputError

TEMPLATE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)(?::-([^}]*))?\}")
_WHOLE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)(?::-(.*))?\}", re.DOTALL)


def requested_variables(task: Task, *, oracle: bool = True) -> dict[str, bool]:
    """Each host variable that the task asks for, and whether it is required (some use has no default)."""
    requested: dict[str, bool] = {}
    for match in _templates(task, oracle):
        requested[match[1]] = requested.get(match[1], False) or match[2] is None
    return dict(sorted(requested.items()))


def _templates(task: Task, oracle: bool) -> Iterator[re.Match[str]]:
    tables = [task.environment.env, task.config.solution.env if oracle else {}]
    for step in task.steps:
        tables += [step.verifier.env, step.verifier.separate.environment.env]
    yield from filter(None, (_WHOLE.fullmatch(value) for table in tables for value in table.values()))
    for server in task.environment.mcp_servers:
        for value in server.headers.values():
            yield from TEMPLATE.finditer(value)


def resolve_env(table: Mapping[str, str], host: Mapping[str, str]) -> dict[str, str]:
    """An `env` table with its templates filled in. Only a value that is wholly a template is one."""
    return {
        name: _value(match, host) if (match := _WHOLE.fullmatch(value)) else value
        for name, value in table.items()
    }


def resolve_headers(headers: Mapping[str, str], host: Mapping[str, str]) -> dict[str, str]:
    """An MCP server's headers, in which a template may be part of a value."""
    return {name: TEMPLATE.sub(lambda match: _value(match, host), value) for name, value in headers.items()}


def _value(match: re.Match[str], host: Mapping[str, str]) -> str:
    value = host.get(match[1], match[2])
    if value is None:
        raise InputError(f"task.toml asks for the variable {match[1]}, which is not set. Export it first.")
    return value
