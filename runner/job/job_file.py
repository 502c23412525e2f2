"""Harbor's job files (`-c`), read into our settings. Every key that has no effect here is named."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from runner.bundle.datasets import Checkouts, dataset, repo_folder
from runner.bundle.task import Task
from runner.common.errors import InputError
from runner.common.files import parse_json, read_text
from runner.common.strict import MOST_WARNINGS
from runner.job.selection import find_wanted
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
    "compact": "compact",
}
FILTER_KEYS = {"task_names": "include", "exclude_task_names": "exclude", "n_tasks": "most_tasks"}
SOURCE_KEYS = {
    "registry.url": "registry_url",
    "registry.path": "registry_path",
    "ref": "version",
    **{key: key for key in ("path", "git_url", "git_commit_id", "name", "version", "repo")},
    **{key: key for key in ("registry_url", "registry_path")},
}
# These hold text, even where it looks like a number or like true or false.
TEXT_KEYS = {
    "job_name",
    "jobs_dir",
    "agents.model_name",
    *(
        f"{kind}.{key}"
        for kind in ("tasks", "datasets")
        for key in (*SOURCE_KEYS, "task_names", "exclude_task_names")
    ),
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
        unused = list(_left_over(document, ""))
        warnings += [f"{path}: the key {key} has no effect in runner." for key in unused[:MOST_WARNINGS]]
        if more := unused[MOST_WARNINGS:]:
            warnings.append(f"{path}: nor have {len(more):,} more keys.")
    return values, warnings


def _document(path: Path) -> dict[str, Any]:
    from runner.common.yaml_files import parse_yaml

    text, is_json = read_text(path), path.suffix.lower() == ".json"
    document = parse_json(text, path) if is_json else parse_yaml(text, path, text_keys=TEXT_KEYS)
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
    chosen, broken, checkouts = list[Task](), list[Path](), Checkouts()
    for key in ("tasks", "datasets"):
        for index, entry in enumerate(_tables(document, key, path)):
            where = f"{path}: {key}[{index}]"
            source = _take(entry, SOURCE_KEYS)
            try:
                folders = _folders({name: str(value) for name, value in source.items()}, checkouts)
            except InputError as error:
                raise InputError(f"{where}: {error}") from None
            tasks, errors = find_wanted(job_settings({"paths": folders, **_take(entry, FILTER_KEYS)}, where))
            if absent := [str(error) for error in errors if not error.path.is_dir()]:
                raise InputError(f"{where}: {' '.join(absent)}")
            chosen += tasks.values()
            # They stay in the job, so that its run or its dry run names them all together.
            broken += [error.path for error in errors]
    rows = defaultdict(set)
    for task in chosen:
        if task.row:
            rows[task.path].add(task.row.id)
    places = list(dict.fromkeys([*(task.path for task in chosen), *broken]))
    return {"paths": places, "rows": rows} if places else {}


def _folders(source: dict[str, str], checkouts: Checkouts) -> Sequence[str | Path]:
    """Where the tasks of one entry are, once they have been fetched."""
    name, path, repo = source.get("name"), source.get("path"), source.get("repo")
    if name and path:
        raise InputError("it has both a `name` and a `path`. Keep one.")
    if name:
        wanted = f"{name}@{source.get('version', '')}".removesuffix("@")
        url, file = source.get("registry_url"), source.get("registry_path")
        return dataset(wanted, registry_url=url, registry_path=file, repo=repo)
    if repo:
        return [repo_folder(repo, path)]
    if not path:
        raise InputError("it does not say where its tasks are. Give it a `path` or a `name`.")
    if url := source.get("git_url"):
        return [checkouts.folder(url, source.get("git_commit_id"), path)]
    if "git_commit_id" in source:
        raise InputError("it has a `git_commit_id` and no `git_url`. Add the URL.")
    return [path]


def _left_over(value: object, key: str) -> Iterator[str]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _left_over(inner, f"{key}.{name}".lstrip("."))
    elif isinstance(value, list) and all(isinstance(inner, dict) for inner in value):
        for index, inner in enumerate(value):
            yield from _left_over(inner, f"{key}[{index}]")
    elif value is not None:
        yield key
