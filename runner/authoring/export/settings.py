"""The `task.toml` of an exported bundle."""

import hashlib
import json
import re
import shlex
from typing import Any

from runner.authoring.export.instance import AGENT, HISTORY, PENDING, Instance, stays_separate
from runner.bundle.task import Step, Task
from runner.grading.artifacts import ALWAYS

Table = dict[str, Any]


def settings_of(instance: Instance, *, drop_image: bool) -> Table:
    """What was loaded, which already has Harbor's spelling of the network mode and no unknown keys."""
    task = instance.task
    document = task.config.model_dump(exclude_unset=True, exclude_none=True)
    if package := document.get("task"):
        if strategy := package.pop("multi_step_reward_strategy", None):
            document["multi_step_reward_strategy"] = strategy
        package["name"] = copy_name(package["name"], task, instance.seed)
    if task.row:
        # TOML has no null, which a list or an object in a row may hold.
        nested = {key: value for key, value in task.row.metadata.items() if isinstance(value, list | dict)}
        document["metadata"] |= {
            key: json.dumps(one) for key, one in nested.items() if "null" in json.dumps(one)
        }
    if drop_image:
        document.get("environment", {}).pop("docker_image", None)
    for step, table in zip(task.steps, document.get("steps") or [document], strict=True):
        _amend(instance, step, table)
    return document


def copy_name(name: str, task: Task, seed: int | None) -> str:
    """The name, followed by the row and the seed."""
    if task.row:
        slug = re.sub(r"[^a-z0-9_]+", "-", task.row.id.lower())[:64].strip("-")
        # Two ids that differ only in what was dropped, or in letter case, must not share a folder.
        suffix = "" if slug == task.row.id else f"-{hashlib.sha256(task.row.id.encode()).hexdigest()[:8]}"
        name = f"{name}-{slug}{suffix}"
    return name if seed is None else f"{name}-seed-{seed}"


def _amend(instance: Instance, step: Step, table: Table) -> None:
    verifier = table.setdefault("verifier", {})
    seed = {} if instance.seed is None else {"RUNNER_SEED": str(instance.seed)}
    verifier["env"] = {**verifier.get("env", {}), "RUNNER_STEP": step.name, **seed}
    if stays_separate(step):
        crossing = [*instance.collected(step), *([HISTORY] if instance.keeps_history else [])]
        declared = {ALWAYS, *(artifact.source for artifact in step.artifacts)}
    else:
        verifier["environment_mode"] = "shared"
        crossing, declared = [output.path for output in step.outputs], {one.source for one in step.artifacts}
    if more := [{"source": path} for path in dict.fromkeys(crossing) if path not in declared]:
        table["artifacts"] = [*table.get("artifacts", ()), *more]
    if instance.keeps_history:
        verifier["user"] = "root"
        hook = {"command": _history_hook(instance, step), "user": "root"}
        verifier["collect"] = [*verifier.get("collect", ()), hook]
    if instance.demotes(step):
        table.setdefault("agent", {})["user"] = AGENT


def _history_hook(instance: Instance, step: Step) -> str:
    """Run between the agent and the tests: file the last step's outputs, and set aside this one's."""
    steps, commands = instance.task.steps, []
    if index := steps.index(step):
        commands.append(f"mv {PENDING} {shlex.quote(f'{HISTORY}/{steps[index - 1].name}')}")
    if step != steps[-1]:
        paths = shlex.join(instance.collected(step))
        commands.append(
            f"mkdir -m 700 {PENDING} && "
            f"{{ find {paths} -type f -exec cp --parents {{}} {PENDING} ';' 2>/dev/null || true; }}"
        )
    return " && ".join(commands)
