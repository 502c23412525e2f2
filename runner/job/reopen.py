"""Going back to a job that is on disk: to finish it, or to grade its outputs again."""

import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from runner.bundle.task import Task
from runner.common.errors import InputError
from runner.job.planning import PlannedJob, TaskLoader, check_agents, judge_warnings
from runner.job.selection import bundles_of
from runner.job.settings import JobSettings, job_settings
from runner.records.job import load_job
from runner.records.metadata import stored_metadata
from runner.records.plan import Plan
from runner.records.trial import now
from runner.trial.admission import Consent, admit


def plan_resume(folder: Path, changes: Mapping[str, Any], consent: Consent) -> PlannedJob:
    """`changes` holds settings that cannot change a result, such as how many trials run at once."""
    plan, settings = _saved(folder, changes)
    if plan.has_agent_objects and not plan.regrade_of:
        raise InputError(f"{folder} was run with an agent object, which was not saved. Start a new job.")
    planned, loader = PlannedJob(plan, settings, {}), TaskLoader()
    for entry in plan.tasks:
        try:
            task = loader.load(entry)
        except InputError as error:
            planned.warnings.append(f"{entry.path} no longer loads: {error}")
            continue
        if task.digest == entry.digest:
            planned.tasks[entry.name] = task
        else:
            planned.warnings.append(f"{entry.path} has been edited since the job began.")
    planned.warnings = list(dict.fromkeys([*planned.warnings, *judge_warnings(settings, planned.tasks)]))
    _check_consent(planned, consent)
    if not plan.regrade_of:
        fingerprints, notices = check_agents(settings, planned.tasks)
        planned.warnings += notices
        for label, before, today in zip(plan.agents, plan.agent_fingerprints, fingerprints, strict=True):
            if before != today:
                raise InputError(
                    f"The agent {label} has changed since the job began. Undo that, or start a new job."
                )
    return planned


def plan_regrade(folder: Path, changes: Mapping[str, Any], consent: Consent) -> PlannedJob:
    old, settings = _saved(folder, {"jobs_dir": folder.resolve().parent, "max_cost": None, **changes})
    loader = TaskLoader()
    tasks = {planned.name: loader.load(planned) for planned in old.tasks}
    for entry in old.tasks:
        if (row := tasks[entry.name].row) and row.question_hash != entry.question_hash:
            raise InputError(
                f"{entry.path}: the row {row.id} now asks another question than the agent answered. "
                "Put that question back under its id, or start a new job."
            )
    plan = old.model_copy(
        update={
            "id": str(uuid.uuid4()),
            "started_at": now(),
            "regrade_of": str(folder.resolve()),
            "tasks": [planned.model_copy(update=_as_it_is_now(tasks[planned.name])) for planned in old.tasks],
        }
    )
    trial = admit(bundles_of(tasks.values()), (), settings.trial, consent)
    warnings = [str(one) for task in bundles_of(tasks.values()) for one in task.warnings]
    warnings += judge_warnings(settings, tasks)
    return PlannedJob(plan, settings.model_copy(update={"trial": trial}), tasks, warnings)


def _as_it_is_now(task: Task) -> dict[str, Any]:
    return {"digest": task.digest, "metadata": stored_metadata(task.config.metadata)}


def _saved(folder: Path, changes: Mapping[str, Any]) -> tuple[Plan, JobSettings]:
    job = load_job(folder)
    if job.is_validation:
        raise InputError(f"{folder} holds the trials of a validation. Run `runner validate` again instead.")
    plan = job.plan
    if plan is None:
        raise InputError(
            f"{folder} has no plan to run: it is a job of Harbor's, or a session's keep_in folder. "
            "`runner report` reads it; to run its tasks, use `runner run`."
        )
    old, new = plan.settings.get("trial", {}), changes.get("trial", {})
    trial = {**old, **new}
    if len({str(one.get("judge_model")).partition("/")[0] for one in (old, trial)}) > 1:
        # Another provider's key must not go to the old one's address.
        trial["judge_base_url"] = new.get("judge_base_url")
    return plan, job_settings({**plan.settings, **changes, "trial": trial}, folder / "config.json")


def _check_consent(planned: PlannedJob, consent: Consent) -> None:
    """A job folder may come from someone else, so what it says was agreed is asked again."""
    names = list(planned.settings.trial.host_variable_names)
    if unset := set(names) - set(planned.settings.trial.host_variables()):
        raise InputError(f"The job was started with {', '.join(sorted(unset))} set. Export it again first.")
    if names and not consent(names):
        raise InputError(f"The job passes on these variables of the host: {', '.join(names)}. Agree with -y.")
