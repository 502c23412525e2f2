"""Harbor's job files (`-c`), read into our settings. Every key that has no effect here is named."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from runner.common.errors import InputError
from runner.common.files import read_json
from runner.job.selection import select_tasks
from runner.job.settings import job_settings

# Harbor's key, and ours.
JOB_KEYS = {
    "job_name": "job_name",
    "jobs_dir": "jobs_dir",
    "n_attempts": "attempts",
    "orchestrator.n_concurrent_trials": "parallel",
    "n_concurrent_trials": "parallel",
    "orchestrator.retry.max_retries": "retries",
    "retry.max_retries": "retries",
    "environment.type": "backend",
}
TRIAL_KEYS = {
    "timeout_multiplier": "timeout_multiplier",
    "environment.override_cpus": "override_cpus",
    "environment.override_memory_mb": "override_memory_mb",
    "environment.override_storage_mb": "override_storage_mb",
}
AGENT_KEYS = {
    "name": "name",
    "import_path": "name",
    "model_name": "model",
    "base_url": "base_url",
    "kwargs": "options",
    "resume_trajectory": "resume_trajectory",
}


def read_job_files(paths: Sequence[Path]) -> tuple[dict[str, Any], list[str]]:
    """Values for `job_settings`, with a later file overriding an earlier, and the warnings."""
    values: dict[str, Any] = {"trial": {}}
    warnings = []
    for path in paths:
        document = _document(path)
        found = _take(document, JOB_KEYS) | _tasks(document, path) | {"trial": _take(document, TRIAL_KEYS)}
        if agents := [_agent(entry) for entry in _tables(document, "agents", path)]:
            found["agents"] = agents
        job_settings(found, path)
        values |= found | {"trial": values["trial"] | found["trial"]}
        document.pop("schema_version", None)
        warnings += [f"{path}: the key {key} has no effect in runner." for key in _left_over(document, "")]
    return values, warnings


def _document(path: Path) -> dict[str, Any]:
    from runner.common.yaml_files import read_yaml

    document = read_json(path) if path.suffix.lower() == ".json" else read_yaml(path)
    if not isinstance(document, dict):
        raise InputError(f"{path} is not a job file. It needs keys such as `tasks:` and `agents:`.")
    return document


def _take(table: dict[str, Any], keys: dict[str, str]) -> dict[str, Any]:
    """Remove the keys that we honour, so that what is left can be named."""
    taken = {}
    for theirs, ours in keys.items():
        *parents, last = theirs.split(".")
        inner: Any = table
        for parent in parents:
            inner = inner.get(parent) if isinstance(inner, dict) else None
        if isinstance(inner, dict) and (value := inner.pop(last, None)) is not None:
            taken[ours] = value
    return taken


def _tables(document: dict[str, Any], key: str, path: Path) -> list[dict[str, Any]]:
    entries = document.get(key) or []
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise InputError(f"{path}: {key} must be a list of tables. Start each entry with `- ` and a key.")
    # Copied, since YAML's aliases can make two entries the same object.
    document[key] = [dict(entry) for entry in entries]
    return list(document[key])


def _agent(entry: dict[str, Any]) -> dict[str, Any]:
    agent = _take(entry, AGENT_KEYS)
    return {"name": "model" if "model" in agent else "oracle", **agent}


def _tasks(document: dict[str, Any], path: Path) -> dict[str, Any]:
    places = []
    for key in ("tasks", "datasets"):
        for index, entry in enumerate(_tables(document, key, path)):
            if entry.get("git_url") or entry.get("repo") or not entry.get("path"):
                raise InputError(
                    f"{path}: {key}[{index}] is not a local folder. Download it, and give its `path`."
                )
            keys = {"task_names": "include", "exclude_task_names": "exclude", "n_tasks": "most_tasks"}
            chosen = job_settings(
                {"paths": [entry.pop("path")], **_take(entry, keys)}, f"{path}: {key}[{index}]"
            )
            places += [task.path for task in select_tasks(chosen).values()]
    return {"paths": places} if places else {}


def _left_over(value: object, key: str) -> Iterator[str]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _left_over(inner, f"{key}.{name}".lstrip("."))
    elif isinstance(value, list) and all(isinstance(inner, dict) for inner in value):
        for index, inner in enumerate(value):
            yield from _left_over(inner, f"{key}[{index}]")
    elif value is not None:
        yield key
