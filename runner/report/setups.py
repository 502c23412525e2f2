"""What differs between how two jobs were run, apart from their results."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from runner.common.text import count, listed
from runner.records.job import Job
from runner.report.merge import task_versions

UNSET = "not set"


@dataclass(frozen=True)
class SetupDifference:
    setting: str
    base: str
    new: str


def edited_tasks(base: Job, new: Job) -> set[str]:
    """The tasks of both jobs whose files differ. Harbor's checksum cannot be compared with our digest."""
    before, after = dict(task_versions(base)), dict(task_versions(new))
    return {
        task
        for task in before.keys() & after.keys()
        if before[task] != after[task] and (":" in before[task]) == (":" in after[task])
    }


def setup_differences(
    base: Job, new: Job, agents: tuple[str, str], tasks: Collection[str]
) -> list[SetupDifference]:
    """`agents` names one agent of each job, and `tasks` those that both jobs have."""
    before, after = _observed(base, agents[0], tasks), _observed(new, agents[1], tasks)
    if base.plan and new.plan:
        before, after = before | _saved(base, agents[0]), after | _saved(new, agents[1])
    found = [
        SetupDifference(key, before.get(key, UNSET), after.get(key, UNSET))
        for key in before | after
        if before.get(key) != after.get(key)
    ]
    old_seeds, new_seeds = _seeds(base, tasks), _seeds(new, tasks)
    if reseeded := sorted(task for task, seeds in old_seeds.items() if new_seeds.get(task, seeds) != seeds):
        first = reseeded[0]
        where = first if len(reseeded) == 1 else f"{count(len(reseeded), 'task')}, such as {first}"
        shown = (listed(seeds[first], 10) or UNSET for seeds in (old_seeds, new_seeds))
        found.append(SetupDifference(f"seeds of {where}", *shown))
    if edited := sorted(edited_tasks(base, new).intersection(tasks)):
        found.append(SetupDifference("task files", count(len(edited), "task"), f"edited: {listed(edited)}"))
    return found


def _observed(job: Job, agent: str, tasks: Collection[str]) -> dict[str, str]:
    """What the trials say of how they ran, which Harbor's have too."""
    seen: dict[str, set[str]] = defaultdict(set, agent={agent})
    for trial in job.trials:
        if trial.agent == agent and trial.task in tasks:
            seen["agent.version"].add(trial.agent_version)
            seen["agent.model"].add(trial.model or "")
            seen["backend"].add(trial.backend)
            for old, replacement in trial.replaced_images.items():
                seen[f"replacement for {old}"].add(replacement)
    return {key: listed(sorted(known)) for key, values in seen.items() if (known := values - {""})}


def _saved(job: Job, agent: str) -> dict[str, str]:
    plan = job.plan
    assert plan
    index = plan.agents.index(agent)
    own: dict[str, object] = next(iter((plan.settings.get("agents") or [])[index:]), {})
    settings = {
        # The name of a script is its path, which differs from one checkout to the next.
        "agent": {key: value for key, value in own.items() if key != "name"},
        "agent's files": "".join(plan.agent_fingerprints[index : index + 1]).rpartition(":")[2][:12],
        **(plan.settings.get("trial") or {}),
        **{key: plan.settings.get(key) for key in ("parallel", "retries", "max_cost")},
        "attempts": plan.attempts,
        "shard": plan.shard[1] > 1 and "/".join(map(str, plan.shard)),
        "regrade of": plan.regrade_of and Path(plan.regrade_of).name,
    }
    return dict(_flattened(settings.items(), ""))


def _flattened(settings: Iterable[tuple[str, object]], prefix: str) -> Iterator[tuple[str, str]]:
    """Each setting that is set, under its dotted name."""
    for key, value in settings:
        if isinstance(value, dict):
            yield from _flattened(value.items(), f"{prefix}{key}.")
        elif value is not False and value not in (None, "", []):
            yield prefix + key, value if isinstance(value, str) else json.dumps(value)


def _seeds(job: Job, tasks: Collection[str]) -> dict[str, list[int]]:
    planned = job.plan.tasks if job.plan else ()
    return {
        task.name: sorted(seed for seed in task.seeds if seed is not None)
        for task in planned
        if task.name in tasks
    }
